// timing.py for JavaScript. javascript.py defines STEPS_PER_SAMPLE and GPT_SIZES from that file.

export const normal = (length, deviation = 1) =>
  Float32Array.from(
    { length },
    () => deviation * Math.sqrt(-2 * Math.log(1 - Math.random())) * Math.cos(2 * Math.PI * Math.random()),
  );

export async function measure(workload, step, read, seconds) {
  async function sample(steps) {
    const start = performance.now();
    let result;
    for (let n = 0; n < steps; n++) result = step();
    if (!Number.isFinite(await read(result))) throw new Error(`the result of ${workload} is not finite`);
    return (performance.now() - start) / steps;
  }
  const first = await sample(1);
  for (let n = 0; n < 2; n++) await sample(1);
  const samples = [];
  const end = performance.now() + 1000 * seconds;
  while (samples.length < 3 || performance.now() < end) samples.push(await sample(STEPS_PER_SAMPLE[workload]));
  samples.sort((a, b) => a - b);
  const median = (samples[(samples.length - 1) >> 1] + samples[samples.length >> 1]) / 2;
  return { workload, first_ms: first, ms: median, best_ms: samples[0] };
}
