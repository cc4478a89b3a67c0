"""The work that is timed. Each builds in this library or, from the same lines, in PyTorch.

W1   matmul, as W1-512 for 512³
W2   MLP 784-256-10, ReLU, cross-entropy, Adam, batch 128
W3   GPT: vocabulary 65, context 64, batch 16, 4 layers, 4 heads, width 128, AdamW; also at other sizes
W4   MLP 2-8-8-1, tanh, squared error, Adam, batch 32
CNN  two 3 × 3 convolutions of 16 and 32 channels with pooling, on 64 images of 28 × 28, Adam

ResNet      three residual blocks with batch norm, on 128 images of 32 × 32, AdamW
GPT-7M      as W3, at context 128, batch 32, 6 heads and width 384
attention   both passes of causal attention, with heads of width 64
generation  greedy tokens from a GPT with a K/V cache, each read back

The largest repeat a few examples to fill their batch. NumPy then finds the same result from those few.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..models import GPT, Sampler

Step = Callable[[], Any]

# Vocabulary, context, batch, layers, heads and width.
GPT_SIZES = {
    "W3": (65, 64, 16, 4, 4, 128),
    "W3-odd": (65, 50, 7, 4, 4, 96),
    "W3-large": (65, 128, 16, 5, 8, 256),
    "GPT-7M": (65, 128, 32, 4, 6, 384),
}
RESNET_BATCH = 128
ATTENTION_SIZES = {"attention": (2, 4, 256), "attention-large": (8, 12, 1024)}  # batch, heads and length
# Vocabulary, tokens to write, layers, heads and width.
GENERATION_SIZES = {"generation": (1024, 16, 4, 4, 128), "generation-large": (8192, 64, 8, 8, 512)}


def gpt(nn: Any, vocabulary: int, context: int, layers: int, heads: int, width: int) -> Any:
    F = nn.functional

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.before_attention, self.before_mlp = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.merge = nn.Linear(width, 3 * width, False), nn.Linear(width, width, False)
            self.up, self.down = nn.Linear(width, 4 * width, False), nn.Linear(4 * width, width, False)

        def forward(self, x: Any) -> Any:
            parts = self.qkv(self.before_attention(x)).chunk(3, -1)
            q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.merge(mixed.transpose(1, 2).flatten(2))
            return x + self.down(F.gelu(self.up(self.before_mlp(x)), approximate="tanh"))

    class Transformer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
            self.blocks = nn.Sequential(*(Block() for _ in range(layers)))
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary, False)

        def forward(self, ids: Any) -> Any:
            return self.head(self.norm(self.blocks(self.tokens(ids) + self.positions.weight))).flatten(0, 1)

    return Transformer()


def resnet(nn: Any) -> Any:
    """Three residual blocks of 64, 128 and 256 channels."""

    def normed(inputs: int, outputs: int, size: int, stride: int) -> Any:
        convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs: int, outputs: int, stride: int) -> None:
            super().__init__()
            self.first, self.second = normed(inputs, outputs, 3, stride), normed(outputs, outputs, 3, 1)
            self.shortcut = nn.Identity() if stride == 1 else normed(inputs, outputs, 1, stride)

        def forward(self, x: Any) -> Any:
            return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()

    blocks = Block(64, 64, 1), Block(64, 128, 2), Block(128, 256, 2)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 10)
    return nn.Sequential(normed(3, 64, 3, 1), nn.ReLU(), *blocks, *head)


def attention(lib: Any, compiled: bool, q: Any, k: Any, v: Any, upstream: Any) -> Step:
    leaves = [each.requires_grad_() for each in (q, k, v)]

    def step() -> Any:
        mixed = lib.nn.functional.scaled_dot_product_attention(*leaves, is_causal=True)
        return lib.autograd.grad(mixed, leaves, upstream)

    run = lib.compile(step) if compiled and lib.__name__ != "torch" else step
    return lambda: run()[0]


def generation(lib: Any, vocabulary: int, count: int, layers: int, heads: int, width: int) -> Step:
    """Through the library's own sampler, so each step must be awaited."""
    sampler = Sampler(GPT(vocabulary, 2 * count, layers, heads, width, bias=False, tie_embeddings=False))

    async def step() -> Any:
        tokens = [each async for each in sampler.generate_async([1], count, temperature=0)]
        return lib.tensor(tokens, device="cpu")

    return step


def pytorch_generation(torch: Any, device: str | None, vocabulary: int, count: int, *sizes: int) -> Step:
    (layers, heads, width), F = sizes, torch.nn.functional
    model = gpt(torch.nn, vocabulary, count, *sizes).to(device)
    caches = torch.zeros(layers, 2, 1, heads, count, width // heads, device=device)

    @torch.no_grad()
    def step() -> Any:
        tokens = [1]
        for n in range(count):
            x = model.tokens.weight[tokens[-1]] + model.positions.weight[n]
            for block, cache in zip(model.blocks, caches, strict=True):
                qkv = block.qkv(block.before_attention(x)).view(3, 1, heads, 1, -1)
                cache[..., n : n + 1, :] = qkv[1:]
                x = x + block.merge(F.scaled_dot_product_attention(qkv[0], *cache[..., : n + 1, :]).flatten())
                x = x + block.down(F.gelu(block.up(block.before_mlp(x))))
            tokens.append(model.head(model.norm(x)).argmax().item())
        return torch.tensor(tokens[1:])

    return step


def training(lib: Any, compiled: bool, model: Any, loss_of: Any, kind: Any, x: Any, y: Any) -> Step:
    optimizer = kind(model.to(x.device).parameters(), lr=1e-3)

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = loss_of(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    run = lib.compile(step) if compiled and lib.__name__ != "torch" else step
    return lambda: run(x, y)


def build(
    workload: str, lib: Any, device: str | None = None, compiled: bool = True, is_reference: bool = False
) -> Step:
    """A function that takes one step, and gives a tensor to wait for. PyTorch runs eagerly.

    A reference does only as much as it takes to give the same last 64 values.
    """
    lib.manual_seed(0)
    nn, F, random = lib.nn, lib.nn.functional, np.random.default_rng(0)

    def normal(*shape: int) -> Any:
        return lib.tensor(random.standard_normal(shape, np.float32), device=device)

    def below(limit: int, *shape: int) -> Any:
        return lib.tensor(random.integers(limit, size=shape), device=device)

    def repeated(examples: Any, *times: int) -> Any:
        return examples if is_reference else examples.repeat(*times, *[1] * (examples.ndim - len(times)))

    def started(result: Any) -> Any:
        if lib.__name__ != "torch":
            lib.stats()  # runs what is pending: a result that is dropped before that is never computed
        return result

    trained = partial(training, lib, compiled)
    if workload.startswith("W1-"):
        side = int(workload.removeprefix("W1-"))
        a, b = normal(side, side), normal(side, side)
        return lambda: started((a[-1:] if is_reference else a) @ b)
    if workload == "add":
        a, b = normal(2**22), normal(2**22)
        return lambda: started(a + b)
    if workload == "W2":
        mlp = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
        return trained(mlp, F.cross_entropy, lib.optim.Adam, normal(128, 784), below(10, 128))
    if workload == "W4":
        mlp = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))
        x = normal(32, 2)
        return trained(mlp, F.mse_loss, lib.optim.Adam, x, x[:, :1] * x[:, 1:])
    if workload == "CNN":
        stages = [[nn.Conv2d(i, o, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)] for i, o in [(1, 16), (16, 32)]]
        cnn = nn.Sequential(*stages[0], *stages[1], nn.Flatten(), nn.Linear(32 * 7 * 7, 10))
        return trained(cnn, F.cross_entropy, lib.optim.Adam, normal(64, 1, 28, 28), below(10, 64))
    if workload == "ResNet":
        x, y = (repeated(each, RESNET_BATCH // 2) for each in (normal(2, 3, 32, 32), below(10, 2)))
        return trained(resnet(nn), F.cross_entropy, lib.optim.AdamW, x, y)
    if workload in ATTENTION_SIZES:
        batch, heads, length = ATTENTION_SIZES[workload]
        return attention(lib, compiled, *(repeated(normal(1, 1, length, 64), batch, heads) for _ in range(4)))
    if workload in GENERATION_SIZES:
        start = (
            partial(pytorch_generation, lib, device) if lib.__name__ == "torch" else partial(generation, lib)
        )
        return start(*GENERATION_SIZES[workload])
    vocabulary, context, batch, *sizes = GPT_SIZES[workload]
    if workload == "GPT-7M":
        ids, labels = (
            repeated(each, batch) for each in (below(vocabulary, 1, context), below(vocabulary, context))
        )
    else:
        ids, labels = below(vocabulary, batch, context), below(vocabulary, batch * context)
    return trained(gpt(nn, vocabulary, context, *sizes), F.cross_entropy, lib.optim.AdamW, ids, labels)
