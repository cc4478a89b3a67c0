// How a browser times dispatches. This is one function, which adds two methods to the connection of browser.js.
(function timers({ device, decoded, encode, submit, inOrder, startReading, polled, alone, failureOf }) {
  const COPY = 1;
  const nanoseconds = () => BigInt(Math.round(performance.now() * 1e6));

  return {
    // On macOS 26, timestamps are zero unless they are resolved after the work that wrote them has ended.
    async submitAndTime(json) {
      const dispatches = decoded(json);
      const [count, size] = [2 * dispatches.length, 16 * dispatches.length];
      const { QUERY_RESOLVE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
      const querySet = device.createQuerySet({ type: "timestamp", count });
      const times = device.createBuffer({ size, usage: QUERY_RESOLVE | COPY_SRC });
      const staging = device.createBuffer({ size, usage: MAP_READ | COPY_DST });
      const run = (resolve) => {
        const [ended, at] = startReading(4, resolve); // which also brings any error
        const encoder = device.createCommandEncoder();
        dispatches.forEach((dispatch, n) => {
          const timestampWrites = { querySet, beginningOfPassWriteIndex: 2 * n, endOfPassWriteIndex: 2 * n + 1 };
          encode(encoder, [dispatch], { timestampWrites });
        });
        submit([[COPY, times, ended, 0, at, 4]], encoder);
      };
      try {
        const outcome = await new Promise((resolve) => inOrder(() => run(resolve)));
        if (outcome.kind) return outcome;
        const encoder = device.createCommandEncoder();
        encoder.resolveQuerySet(querySet, 0, count, times, 0);
        submit([[COPY, times, staging, 0, 0, size]], encoder);
        await polled(staging.mapAsync(GPUMapMode.READ));
        return new Uint8Array(staging.getMappedRange()).slice();
      } catch (error) {
        return await failureOf(error);
      } finally {
        for (const each of [querySet, times, staging]) each.destroy();
      }
    },

    submitAndTimeOnHost(json) {
      const dispatches = decoded(json);
      const time = async () => {
        const times = [];
        for (const commands of [[], ...dispatches.map((each) => [each])]) {
          times.push(nanoseconds());
          submit(commands);
          await polled(device.queue.onSubmittedWorkDone());
          times.push(nanoseconds());
        }
        return new Uint8Array(BigInt64Array.from(times.slice(2)).buffer); // the first wait was for earlier work
      };
      return alone(() => time().catch(failureOf));
    },
  };
});
