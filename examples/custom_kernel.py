"""An activation written in WGSL and its gradient, in a training loop: python examples/custom_kernel.py"""

import asyncio

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu import nn, optim

STEPS = 200

# The snake function, x + sin²(a x) / a, helps a network to learn things that repeat.
snake = pw.custom_op(
    "snake",
    """
    fn element(index: u32) -> f32 {
      let wave = sin(a * x(index));
      return x(index) + wave * wave / a;
    }
    """,
    shape=lambda x, a: x.shape,
    gradient=lambda g, out, x, a: g * (1 + pw.sin(2 * a * x)),
    reference=lambda x, a: x + pw.sin(a * x) ** 2 / a,  # for machines without WebGPU
)

pw.manual_seed(0)
first, second = nn.Linear(1, 32), nn.Linear(32, 1)
optimizer = optim.Adam([*first.parameters(), *second.parameters()], lr=0.02)


def step():
    x = pw.rand(128, 1) * 6 - 3
    optimizer.zero_grad()
    loss = F.mse_loss(second(snake(first(x), a=3.0)), pw.sin(4 * x))
    loss.backward()
    optimizer.step()
    return loss


async def main():
    for number in range(1, STEPS + 1):
        loss = step()
        if number == 1 or number % 20 == 0:
            print(f"step {number}  loss {await loss.numpy_async():.4f}")


asyncio.run(main())
