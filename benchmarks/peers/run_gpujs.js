// W1 in gpu.js, on WebGL 2, with the kernel from its README. The inputs stay on the GPU.

import gpujs from "gpu.js";
import { measure, normal } from "./timing.js";

export async function timed(workload, seconds) {
  const side = Number(workload.slice("W1-".length));
  const gpu = new (gpujs.GPU ?? gpujs)({ mode: "webgl2" });
  const options = { output: [side, side], loopMaxIterations: side, pipeline: true };
  const upload = () =>
    gpu.createKernel("function (m) { return m[this.thread.y][this.thread.x]; }", options)(
      Array.from({ length: side }, () => normal(side)),
    );
  const [a, b] = [upload(), upload()];
  const product = gpu.createKernel(
    `function (a, b) {
      let sum = 0;
      for (let i = 0; i < ${side}; i++) sum += a[this.thread.y][i] * b[i][this.thread.x];
      return sum;
    }`,
    options,
  );
  const last = gpu.createKernel(`function (m) { return m[${side - 1}][${side - 1}]; }`, { output: [1] });
  return measure(workload, () => product(a, b), (result) => last(result)[0], seconds);
}
