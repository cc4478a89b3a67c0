"""Noise takes the shape of two moons, as a denoiser learns: python examples/diffusion.py"""

import asyncio

import numpy as np

import pytensor_wgpu as pw

STEPS = 2000
SHAPE = "moons"  # or circle, blobs, xor, spiral

data = pw.data.load(SHAPE, task="generation", size=4000, noise=0.03)
trainer = pw.Trainer([{"type": "Diffusion", "name": "diffusion", "width": 48}], data, steps=STEPS)
real = data.validation.inputs[:600]


def picture(points):
    counts = np.histogram2d(-points[:, 1], points[:, 0], (18, 38), [(-2.4, 2.4)] * 2)[0]
    return ["".join(" .:+#"[min(int(count), 4)] for count in row) for row in counts]


async def main():
    for until in (1, STEPS // 10 + 1, STEPS):
        report = await trainer.fit_async(until)
        drawn = await trainer.look(lambda model: model.diffusion.sample(len(real)))
        distance = np.linalg.norm(drawn[:, None] - real, axis=-1).min(1).mean()
        print(f"step {report['steps']:4}  loss {report['val_loss']:.3f}")
        for left, right in zip(picture(drawn), picture(real), strict=True):
            print(f"|{left}|{right}|")
        print(f"samples, {distance:.3f} from the data".center(40) + "data".center(39) + "\n")


asyncio.run(main())
