"""A small network learns to tell two spirals apart: python examples/spiral.py"""

import asyncio

import numpy as np

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu import nn, optim

STEPS = 600
POINTS = 400

pw.manual_seed(0)
labels = pw.arange(POINTS) % 2
radius = pw.rand(POINTS).sqrt()
angle = 3 * pw.pi * radius + pw.pi * labels
points = pw.stack([radius * angle.cos(), radius * angle.sin()], 1)
points = 3 * points + 0.05 * pw.randn(POINTS, 2)

model = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 2))
optimizer = optim.AdamW(model.parameters(), lr=0.02)


def step(x, y):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    return loss


async def classes_of(x):
    with pw.no_grad():
        return (await model(x).numpy_async()).argmax(1)


async def main():
    for number in range(1, STEPS + 1):
        loss = step(points, labels)
        if number == 1 or number % 25 == 0:  # reading back is the only wait, so do it now and then
            print(f"step {number:4}  loss {await loss.numpy_async():.4f}")

    x, y = np.meshgrid(np.linspace(-3, 3, 48), np.linspace(3, -3, 22))
    plane = await classes_of(pw.tensor(np.stack([x.ravel(), y.ravel()], 1)))
    for row in plane.reshape(x.shape):
        print("".join(".#"[each] for each in row))
    print(f"accuracy {np.mean(await classes_of(points) == await labels.numpy_async()):.1%}")


asyncio.run(main())
