// One ONNX model on onnxruntime-web's WebGPU provider. encoders.py serves the files that this fetches.

let ort, session, pixels, shape;
const bytesOf = async (name) => (await fetch(name)).arrayBuffer();

export async function load(build, inputShape) {
  ort = await import(`./${build}`);
  ort.env.wasm.numThreads = 1;
  [pixels, shape] = [new Float32Array(await bytesOf("pixels.bin")), inputShape];
  const model = new Uint8Array(await bytesOf("model.onnx"));
  session = await ort.InferenceSession.create(model, { executionProviders: ["webgpu"], logSeverityLevel: 3 });
}

export async function frames(count) {
  const ms = [];
  let output;
  for (let n = 0; n < count; n++) {
    const start = performance.now();
    const results = await session.run({ [session.inputNames[0]]: new ort.Tensor("float32", pixels, shape) });
    output = results[session.outputNames[0]].data;
    ms.push(performance.now() - start);
  }
  return { ms, output: Array.from(output), ...self.counts };
}
