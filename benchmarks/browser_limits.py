"""Checks in Chromium, at real size and under a browser's default limits, what the tests check in miniature.

A weight past the 128 MiB binding takes a step, in buffers and in textures. W3 trains in half precision.
"""

from in_chromium import parser, python_in, site_and_pages

LARGE_WEIGHT = """
import numpy as np, pytensor_wgpu as pw
pw.set_device("webgpu", limits="spec")
layer = pw.nn.Linear(4096, 8448, bias=False, storage={storage!r})
weight = await layer.weight.numpy_async()
x = pw.randn(2, 4096).requires_grad_()
y = layer(x)
(y.square().sum() / 2).backward()
pw.optim.SGD(layer.parameters(), lr=0.1).step()

inputs, rows = await x.numpy_async(), slice(None, None, 97)
outputs = inputs @ weight.T
stepped = weight[rows] - 0.1 * outputs.T[rows] @ inputs
pairs = [(y, outputs), (x.grad, outputs @ weight), (layer.weight[rows], stepped)]
errors = [abs(await found.numpy_async() - right).max() / abs(right).max() for found, right in pairs]
assert max(errors) < 1e-4, errors
shards = [f"{{each.storage}} of {{each.nbytes >> 20}} MiB" for each in pw.shards(layer.weight)]
print(f"{{weight.nbytes >> 20}} MiB in {{shards}}: all three within {{max(errors):.1e}} of NumPy")
"""
HALF_PRECISION = """
import numpy as np, pytensor_wgpu as pw
pw.set_device("webgpu", limits="spec")
pw.manual_seed(0)
model = pw.models.GPT(65, 64, 4, 4, 128)
optimizer, scaler = pw.optim.AdamW(model.parameters(), lr=1e-3), pw.GradScaler()
ids, labels = pw.randint(65, (16, 64)), pw.randint(65, (16 * 64,))

@pw.compile
def step():
    optimizer.zero_grad()
    with pw.autocast():
        loss = pw.functional.cross_entropy(model(ids).flatten(0, 1), labels)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    return loss

losses = [round(float(await step().numpy_async()), 3) for _ in range({steps})]
assert np.isfinite(losses).all() and losses[-1] < losses[0], losses
assert all([np.isfinite(await each.numpy_async()).all() for each in model.parameters()])
print("W3 under autocast:", losses)
"""

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--steps", type=int, default=10, help="in half precision")
    options = arguments.parse_args()
    with site_and_pages(options.hardware) as (site, new_page), new_page() as page:
        python = python_in(page, site)
        for storage in ("buffer", "texture"):
            print(python(LARGE_WEIGHT.format(storage=storage)), flush=True)
        print(python(HALF_PRECISION.format(steps=options.steps)))
