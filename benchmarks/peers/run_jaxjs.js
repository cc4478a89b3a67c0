// workloads.py in jax-js: the loss, its gradient and Adam, under one jit. An array moves when used, hence .ref.

import { defaultDevice, getWebGPUDevice, init, jit, lax, nn, numpy as np, tree, valueAndGrad } from "@jax-js/jax";
import { measure, normal } from "./timing.js";

const size = (shape) => shape.reduce((a, b) => a * b, 1);
const randn = (shape, deviation) => np.array(normal(size(shape), deviation), { shape });
const full = (shape, value) => np.array(new Float32Array(size(shape)).fill(value), { shape });
const randint = (high, length) =>
  np.array(Int32Array.from({ length }, () => Math.random() * high), { dtype: np.int32 });

const weight = (inputs, outputs) => randn([inputs, outputs], inputs ** -0.5);
const linear = (inputs, outputs) => [weight(inputs, outputs), full([outputs], 0)];
const apply = ([w, b], x) => np.dot(x, w).add(b);

function crossEntropy(logits, labels) {
  const hot = nn.oneHot(labels, logits.shape[1]);
  return nn.logSoftmax(logits).mul(hot).sum(1).mean().neg();
}

function training(parameters, lossOf, x, y, decay = 0) {
  const [leaves, structure] = tree.flatten(parameters);
  const update = jit((state, rate, x, y) => {
    const objective = (flat) => lossOf(tree.unflatten(structure, flat), x, y);
    const [loss, gradients] = valueAndGrad(objective)(state.map(([p]) => p.ref));
    const next = state.map(([p, m, v], n) => {
      m = m.mul(0.9).add(gradients[n].ref.mul(0.1));
      v = v.mul(0.999).add(np.square(gradients[n]).mul(0.001));
      return [p.mul(1 - 1e-3 * decay).sub(m.ref.mul(rate.ref).div(np.sqrt(v.ref).add(1e-8))), m, v];
    });
    rate.dispose();
    return [loss, next];
  });
  let state = leaves.map((p) => [p, full(p.shape, 0), full(p.shape, 0)]);
  let [count, loss] = [0, null];
  const step = () => {
    loss?.dispose();
    count++;
    const rate = (1e-3 * Math.sqrt(1 - 0.999 ** count)) / (1 - 0.9 ** count);
    [loss, state] = update(state, np.array(rate), x.ref, y.ref);
    return loss;
  };
  return [step, async (result) => (await result.ref.data())[0]];
}

function matmul(side) {
  const [a, b, product] = [randn([side, side]), randn([side, side]), jit(np.matmul)];
  async function drain(result) {
    await result.blockUntilReady();
    await getWebGPUDevice().queue.onSubmittedWorkDone();
    result.dispose();
    return 0;
  }
  return [() => product(a.ref, b.ref), drain];
}

function cnn() {
  const kernel = (inputs, outputs) => [randn([outputs, inputs, 3, 3], (9 * inputs) ** -0.5), full([outputs, 1, 1], 0)];
  function stage([w, b], x) {
    const y = nn.relu(lax.conv(x, w, [1, 1], "SAME").add(b));
    const [batch, channels, side] = y.shape;
    return np.max(y.reshape([batch, channels, side / 2, 2, side / 2, 2]), [3, 5]);
  }
  const lossOf = ([first, second, head], x, y) =>
    crossEntropy(apply(head, stage(second, stage(first, x)).reshape([64, 32 * 7 * 7])), y);
  return training([kernel(1, 16), kernel(16, 32), linear(32 * 7 * 7, 10)], lossOf, randn([64, 1, 28, 28]), randint(10, 64));
}

function gpt(V, T, B, layers, heads, C) {
  const layerNorm = () => [full([C], 1), full([C], 0)];
  const norm = ([scale, shift], x) => nn.standardize(x, -1).mul(scale).add(shift);
  const block = () => [layerNorm(), layerNorm(), weight(C, 3 * C), weight(C, C), weight(C, 4 * C), weight(4 * C, C)];
  function lossOf([tokens, positions, head, last, blocks], ids, labels) {
    let x = np.dot(nn.oneHot(ids, V), tokens).reshape([B, T, C]).add(positions).reshape([B * T, C]);
    for (const [beforeAttention, beforeMlp, qkv, merge, up, down] of blocks) {
      const parts = np.split(np.dot(norm(beforeAttention, x.ref), qkv), 3, 1);
      const [q, k, v] = parts.map((part) => part.reshape([B, T, heads, C / heads]));
      x = x.add(np.dot(nn.dotProductAttention(q, k, v, { isCausal: true }).reshape([B * T, C]), merge));
      x = x.ref.add(np.dot(nn.gelu(np.dot(norm(beforeMlp, x), up)), down));
    }
    return crossEntropy(np.dot(norm(last, x), head), labels);
  }
  const parameters = [weight(V, C), weight(T, C), weight(C, V), layerNorm(), Array.from({ length: layers }, block)];
  return training(parameters, lossOf, randint(V, B * T), randint(V, B * T), 0.01);
}

function build(workload) {
  if (workload.startsWith("W1-")) return matmul(Number(workload.slice(3)));
  if (workload === "CNN") return cnn();
  if (workload === "W2") {
    const lossOf = ([first, second], x, y) => crossEntropy(apply(second, nn.relu(apply(first, x))), y);
    return training([linear(784, 256), linear(256, 10)], lossOf, randn([128, 784]), randint(10, 128));
  }
  if (workload === "W4") {
    const points = normal(64);
    const products = Float32Array.from({ length: 32 }, (_, n) => points[2 * n] * points[2 * n + 1]);
    const lossOf = ([first, second, third], x, y) =>
      np.square(apply(third, np.tanh(apply(second, np.tanh(apply(first, x))))).sub(y)).mean();
    const [x, y] = [np.array(points, { shape: [32, 2] }), np.array(products, { shape: [32, 1] })];
    return training([linear(2, 8), linear(8, 8), linear(8, 1)], lossOf, x, y);
  }
  return gpt(...GPT_SIZES[workload]);
}

export async function timed(workload, seconds) {
  if (!(await init("webgpu")).includes("webgpu")) throw new Error("jax-js found no WebGPU adapter");
  defaultDevice("webgpu");
  const { description, architecture } = (await navigator.gpu.requestAdapter()).info;
  return { ...(await measure(workload, ...build(workload), seconds)), adapter: description || architecture };
}
