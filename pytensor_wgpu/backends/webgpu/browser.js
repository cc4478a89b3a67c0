// The JavaScript half of browser.py, which evaluates this file to one function.
// Python knows GPU objects by number, and sends commands as a JSON array of numbers, so that a whole step
// crosses over in one call and no proxy outlives it. Promises never reject: they resolve to a `Failure`.
(async function connect(limitNames, featureNames, timers) {
  const [DISPATCH, COPY, RECORDING] = [0, 1, 2];
  const SMALL_READ = 2 ** 16; // reads share staging buffers of this size, which are kept
  const FRAME_MS = 16;
  const [MAX_BACKLOG, MAX_BACKLOG_BYTES] = [1024, 2 ** 26]; // calls and bytes that wait for a compiler

  class Failure {
    constructor(kind, message, source = "") {
      Object.assign(this, { kind, message: String(message), source });
    }
  }

  if (!navigator.gpu) return new Failure(isSecureContext ? "unsupported" : "insecure", location.origin);
  let adapter, device;
  const camelCase = (name) => name.replace(/-(.)/g, (_, letter) => letter.toUpperCase()).replace("2d", "2D");
  try {
    const options = { powerPreference: "high-performance" };
    adapter = await navigator.gpu.requestAdapter(options);
    adapter ??= await navigator.gpu.requestAdapter({ ...options, featureLevel: "compatibility" });
    if (!adapter) return new Failure("no adapter", "");
    const names = limitNames.split(" ").map(camelCase);
    device = await adapter.requestDevice({
      requiredLimits: Object.fromEntries(names.map((name) => [name, adapter.limits[name]])),
      requiredFeatures: featureNames.split(" ").filter((name) => adapter.features.has(name)),
    });
  } catch (error) {
    return new Failure("refused", error.message);
  }

  const objects = new Map();
  let lastId = 0;
  const keep = (object) => (objects.set(++lastId, object), lastId);

  // Errors gather in scopes, and the next read-back collects them.
  const SCOPES = ["internal", "out-of-memory", "validation"];
  let firstFailure = null;
  let isInBackground = false; // the tuner's work, which shares no errors with a run
  const openScopes = () => SCOPES.forEach((kind) => device.pushErrorScope(kind));
  async function failureSoFar() {
    const early = firstFailure;
    firstFailure = null;
    const popped = SCOPES.map(() => device.popErrorScope().catch(() => null));
    openScopes();
    const [validation, memory, internal] = await Promise.all(popped);
    if (memory) return new Failure("memory", memory.message); // validation errors follow from this one
    const error = internal ?? validation;
    return early ?? (error && new Failure("refused", error.message));
  }
  openScopes();
  const lost = device.lost.then(({ reason, message }) =>
    reason === "destroyed" ? "it was destroyed" : message || "the browser gave no reason",
  );

  // Pipelines compile in the background, side by side, since a blocking compile stops the whole browser
  // from drawing. Meanwhile calls to the queue wait here, in order.
  const compiling = new Set();
  let unstarted = [];
  const backlog = [];
  let isHeld = false; // they also wait while the host times some kernels
  let backlogBytes = 0;
  function inOrder(call, nbytes = 0) {
    backlog.push(call);
    backlogBytes += nbytes;
    if (backlog.length > MAX_BACKLOG || backlogBytes > MAX_BACKLOG_BYTES) {
      // Python is not yielding, so no compile can report back.
      startCompiles();
      for (const pipeline of compiling) pipeline.compiled = device.createComputePipeline(pipeline.descriptor);
      compiling.clear();
    }
    drain();
  }
  function drain() {
    while (backlog.length && !compiling.size && !isHeld) {
      try {
        backlog.shift()();
      } catch (error) {
        firstFailure ??= error instanceof Failure ? error : new Failure("refused", error.message);
      }
    }
    if (!backlog.length) backlogBytes = 0;
  }
  async function alone(work) {
    await new Promise((resolve) => inOrder(() => resolve((isHeld = true))));
    try {
      return await work();
    } finally {
      isHeld = false;
      drain();
    }
  }

  const TEXEL = "rgba32float";
  const WORD_TEXEL = "rgba32uint";
  const TEXTURE_BINDINGS = {
    texture: { texture: { sampleType: "unfilterable-float" } },
    "storage-texture": { storageTexture: { access: "write-only", format: TEXEL } },
    "word-texture": { texture: { sampleType: "uint" } },
    "storage-word-texture": { storageTexture: { access: "write-only", format: WORD_TEXEL } },
  };
  const layouts = new Map();
  function layoutFor(kinds) {
    if (!layouts.has(kinds)) {
      const entries = kinds.split(" ").map((type, binding) => ({
        binding,
        visibility: GPUShaderStage.COMPUTE,
        ...(TEXTURE_BINDINGS[type] ?? { buffer: { type } }),
      }));
      const group = device.createBindGroupLayout({ entries });
      layouts.set(kinds, { group, layout: device.createPipelineLayout({ bindGroupLayouts: [group] }) });
    }
    return layouts.get(kinds);
  }

  // The longest go first, so that the compiler's threads end together.
  function startCompiles() {
    const waiting = unstarted.sort((a, b) => b.code.length - a.code.length);
    unstarted = [];
    for (const pipeline of waiting) compile(pipeline);
    if (waiting.length) device.queue.submit([]); // or the browser holds them back until Python yields
  }

  async function compile(pipeline) {
    const { code, layout } = pipeline;
    device.pushErrorScope("validation"); // these are reported below, with the source
    const module = device.createShaderModule({ code });
    device.popErrorScope().catch(() => null);
    pipeline.descriptor = { layout, compute: { module, entryPoint: "main" } };
    try {
      pipeline.compiled = await device.createComputePipelineAsync(pipeline.descriptor);
    } catch (error) {
      const { messages } = await module.getCompilationInfo();
      const lines = messages.map(({ lineNum, message }) => `line ${lineNum}: ${message}`);
      pipeline.failure = new Failure("shader", lines.join("\n") || error.message, code);
    }
    compiling.delete(pipeline);
    pipeline.finish();
    drain();
  }

  const decoded = (json) =>
    JSON.parse(json).flatMap(([kind, a, b, ...rest]) => {
      if (kind === RECORDING) return objects.get(a);
      return [[kind, objects.get(a), objects.get(b), ...rest]];
    });

  function encode(encoder, commands, passOptions) {
    let pass = null;
    let current = null;
    for (const [kind, a, b, x, y, z] of commands) {
      if (kind === DISPATCH) {
        if (a.failure) throw a.failure;
        if (!pass) [pass, current] = [encoder.beginComputePass(passOptions), null];
        if (a !== current) pass.setPipeline((current = a).compiled);
        pass.setBindGroup(0, b);
        pass.dispatchWorkgroups(x, y);
        continue;
      }
      pass?.end();
      pass = null;
      encoder.copyBufferToBuffer(a, x, b, y, z);
    }
    pass?.end();
  }

  function submit(commands, encoder = device.createCommandEncoder()) {
    encode(encoder, commands);
    device.queue.submit([encoder.finish()]);
  }

  // Firefox looks for finished work only every 100 ms, and at each submit. So where even a read of nothing is
  // slow, empty submits go out while any read waits: often at first, and less often the longer it takes.
  const [SLOW_READ_MS, MAX_POLL_MS] = [40, 20];
  async function isReadSlow() {
    const buffer = device.createBuffer({ size: 4, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
    const mapped = buffer.mapAsync(GPUMapMode.READ).catch(() => false);
    const isSlow = await Promise.race([mapped, new Promise((resolve) => setTimeout(resolve, SLOW_READ_MS, true))]);
    buffer.destroy();
    return isSlow;
  }
  const needsPolling = (await isReadSlow()) || (await isReadSlow()); // the first may come just before a tick
  let [waits, pollTimer] = [0, 0];
  function pollAfter(ms) {
    clearTimeout(pollTimer);
    pollTimer = setTimeout(() => {
      device.queue.submit([]);
      pollAfter(Math.min(1.25 * ms, MAX_POLL_MS));
    }, ms);
  }
  function polled(promise) {
    if (!needsPolling) return promise;
    waits++;
    pollAfter(1);
    return promise.finally(() => --waits || clearTimeout(pollTimer));
  }

  // A read copies into the open batch. That is mapped at once if no other is on its way, and otherwise
  // within a frame, so that any number of reads cost one round trip a frame and none waits for another.
  const idleStaging = [];
  let openBatch = null;
  let batchesOnTheirWay = 0;
  function batchWithRoom(nbytes) {
    if (openBatch && openBatch.used + nbytes > openBatch.staging.size) send(openBatch);
    if (!openBatch) {
      const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
      const kept = nbytes <= SMALL_READ && idleStaging.pop();
      const staging = kept || device.createBuffer({ size: Math.max(nbytes, SMALL_READ), usage });
      const batch = (openBatch = { staging, used: 0, reads: [] });
      if (batchesOnTheirWay) setTimeout(send, FRAME_MS, batch);
      else queueMicrotask(() => send(batch));
    }
    return openBatch;
  }
  function startReading(nbytes, resolve) {
    const batch = batchWithRoom(nbytes);
    const start = batch.used;
    batch.used += nbytes;
    batch.reads.push({ start, end: batch.used, resolve, isInBackground });
    return [batch.staging, start];
  }
  async function send(batch) {
    if (!batch || batch !== openBatch) return;
    openBatch = null;
    batchesOnTheirWay++;
    const { staging, used, reads } = batch;
    const mapping = polled(staging.mapAsync(GPUMapMode.READ, 0, used)).catch(lossOrRefusal);
    const takesErrors = reads.some((read) => !read.isInBackground);
    const [earlier, unmapped] = await Promise.all([takesErrors ? failureSoFar() : null, mapping]);
    let failure = unmapped?.kind === "lost" ? unmapped : (earlier ?? unmapped);
    try {
      const bytes = failure ? null : new Uint8Array(staging.getMappedRange(0, used));
      for (const { start, end, resolve } of reads) resolve(failure ?? bytes.slice(start, end));
    } catch (error) {
      failure = error instanceof RangeError ? new Failure("memory", error.message) : await lossOrRefusal(error);
      for (const { resolve } of reads) resolve(failure);
    }
    if (failure || staging.size > SMALL_READ || idleStaging.length >= 8) staging.destroy();
    else idleStaging.push((staging.unmap(), staging));
    if (--batchesOnTheirWay === 0) send(openBatch);
  }
  // News of a loss may come just after the errors that it causes.
  const lossOrRefusal = (error) =>
    Promise.race([
      lost.then((reason) => new Failure("lost", reason)),
      new Promise((resolve) => setTimeout(resolve, 500, new Failure("refused", error.message))),
    ]);
  const failureOf = (error) => (error instanceof Failure ? (firstFailure ??= error) : lossOrRefusal(error));

  const { vendor, architecture, description, isFallbackAdapter } = adapter.info ?? {};
  const name = description || [vendor, architecture].filter(Boolean).join(" ") || "this browser's GPU";

  // The kernels that were fastest on this adapter. Storage may be blocked, which only means that they are forgotten.
  const noteAddress = () => new URL(`/tuned/${encodeURIComponent(name)}`, location.origin);
  const withNotes = (use) =>
    Promise.resolve()
      .then(() => caches.open("pytensor-wgpu adapters 1"))
      .then(use)
      .catch(() => "");
  const tuned = await withNotes(async (notes) => (await notes.match(noteAddress()))?.text() ?? "");
  // A new version of the browser brings a new shader compiler, so it is checked anew.
  const checkAddress = () => new URL(`/checked/${encodeURIComponent(`${name} ${navigator.userAgent}`)}`, location.origin);
  const checked = await withNotes(async (notes) => (await notes.match(checkAddress()))?.text() ?? "");
  const tilingsAddress = () => new URL(checkAddress().href.replace("/checked/", "/tilings/"));
  const tilings = await withNotes(async (notes) => (await notes.match(tilingsAddress()))?.text() ?? "");

  return {
    lost,
    rememberTilings: (choices) => void withNotes((notes) => notes.put(tilingsAddress(), new Response(choices))),
    rememberCheck: (version) => void withNotes((notes) => notes.put(checkAddress(), new Response(version))),
    rememberKernels: (kernels) => void withNotes((notes) => notes.put(noteAddress(), new Response(kernels))),
    about: JSON.stringify({
      name,
      tuned,
      tilings,
      checked,
      features: featureNames.split(" ").filter((name) => device.features.has(name)),
      isFallback: Boolean(isFallbackAdapter ?? adapter.isFallbackAdapter),
      limits: Object.fromEntries(limitNames.split(" ").map((name) => [name, device.limits[camelCase(name)]])),
    }),
    objectCount: () => objects.size,
    destroy: () => device.destroy(),

    release(id) {
      const object = objects.get(id);
      objects.delete(id);
      if (object.destroy) inOrder(() => object.destroy(), object.size ?? 0);
    },

    createBuffer(size) {
      const { STORAGE, UNIFORM, COPY_SRC, COPY_DST } = GPUBufferUsage;
      return keep(device.createBuffer({ size, usage: STORAGE | UNIFORM | COPY_SRC | COPY_DST }));
    },

    createTexture(width, height, ofWords) {
      const usage = GPUTextureUsage.TEXTURE_BINDING | GPUTextureUsage.STORAGE_BINDING;
      const texture = device.createTexture({ size: [width, height], format: ofWords ? WORD_TEXEL : TEXEL, usage });
      return keep({ view: texture.createView(), size: 16 * width * height, destroy: () => texture.destroy() });
    },

    write(id, array) {
      const buffer = objects.get(id);
      const view = array.getBuffer("u8");
      try {
        const bytes = compiling.size || isHeld ? view.data.slice() : view.data;
        inOrder(() => device.queue.writeBuffer(buffer, 0, bytes), bytes.length);
      } finally {
        view.release();
      }
    },

    createPipeline(code, kinds, inBackground) {
      const pipeline = { code, ...layoutFor(kinds) };
      pipeline.finished = new Promise((resolve) => (pipeline.finish = resolve));
      if (!inBackground) compiling.add(pipeline);
      if (unstarted.push(pipeline) === 1) queueMicrotask(startCompiles);
      return keep(pipeline);
    },

    async compiled(id) {
      const pipeline = objects.get(id);
      await pipeline.finished;
      return pipeline.failure;
    },

    beginBackground() {
      openScopes();
      inOrder(() => (isInBackground = true));
    },

    async endBackground() {
      inOrder(() => (isInBackground = false));
      const errors = await Promise.all(SCOPES.map(() => device.popErrorScope().catch(() => null)));
      return errors.findLast(Boolean)?.message ?? "";
    },

    createBindGroup(pipeline, resources) {
      const entries = JSON.parse(resources).map(([id, offset, size], binding) => ({
        binding,
        resource: objects.get(id).view ?? { buffer: objects.get(id), offset, size },
      }));
      return keep(device.createBindGroup({ layout: objects.get(pipeline).group, entries }));
    },

    record: (json) => keep(decoded(json)),

    submit(json) {
      const commands = decoded(json);
      startCompiles();
      inOrder(() => submit(commands));
    },

    submitAndRead(json, spans) {
      const commands = decoded(json);
      const sources = JSON.parse(spans).map(([id, offset, size]) => [objects.get(id), offset, size]);
      const read = (resolve) => {
        const nbytes = sources.reduce((sum, [, , size]) => sum + size, 0);
        let [staging, at] = startReading(nbytes, resolve);
        for (const [buffer, offset, size] of sources) {
          commands.push([COPY, buffer, staging, offset, at, size]);
          at += size;
        }
        submit(commands);
      };
      return new Promise((resolve) => inOrder(() => read(resolve)));
    },

    ...timers?.({ device, decoded, encode, submit, inOrder, startReading, polled, alone, failureOf }),
  };
});
