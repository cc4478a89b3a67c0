import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import optim

# With heads of 2 rows: each parameter's shape, and the rows of each of its blocks.
BLOCKS = {
    "wte.weight": ((3, 4), [[0], [1], [2]]),
    "attn.c_attn.weight": ((8, 4), [[0, 1], [2, 3], [4, 5], [6], [7]]),  # 2 query heads, and 1 of keys
    "k_proj.weight": ((4, 3), [[0, 1], [2, 3]]),
    "conv.weight": ((2, 2, 3), [[0], [1]]),
    "norm.weight": ((3,), [[0], [1], [2]]),
}


def draws(seed):
    random = np.random.default_rng(seed)
    return {name: random.standard_normal(shape, np.float32) for name, (shape, _) in BLOCKS.items()}


def by_the_paper(name, steps):
    weight, blocks = draws(0)[name].astype(float), BLOCKS[name][1]
    mean, squares = np.zeros_like(weight), np.zeros(len(blocks))
    for step in range(1, steps + 1):
        grad = draws(step)[name]
        weight, mean = weight * (1 - 0.1 * 0.2), 0.8 * mean + 0.2 * grad
        for n, rows in enumerate(blocks):
            squares[n] = 0.9 * squares[n] + 0.1 * np.mean(grad[rows] ** 2)
            weight[rows] -= (
                0.1 * mean[rows] / (1 - 0.8**step) / (np.sqrt(squares[n] / (1 - 0.9**step)) + 0.01)
            )
    return weight


@pytest.mark.parametrize("wrap", [lambda step: step, pw.compile], ids=["eager", "compiled"])
def test_follows_the_paper_across_saving_and_loading(device, wrap):
    params = {name: pw.nn.Parameter(pw.tensor(array)) for name, array in draws(0).items()}

    def run(optimizer, steps):
        @wrap
        def step(grads):
            for name, param in params.items():
                param.grad = grads[name]
            optimizer.step()

        for seed in steps:
            step({name: pw.tensor(array) for name, array in draws(seed).items()})

    first = optim.AdamMini(params.items(), 0.1, (0.8, 0.9), 0.01, 0.2, head_size=2)
    run(first, [1, 2])
    second = optim.AdamMini(params.items(), head_size=2)
    second.load_state_dict(first.state_dict())
    run(second, [3, 4])
    for name, param in params.items():
        np.testing.assert_allclose(param.numpy(), by_the_paper(name, 4), atol=1e-5, err_msg=name)
        assert second.state[param]["exp_avg_sq"].numel() == len(param)


def test_refuses_adamws_state():
    weight = pw.nn.Parameter(pw.ones(2, 3))
    weight.grad, other = pw.ones(2, 3), optim.AdamW([weight])
    other.step()
    with pytest.raises(pw.Error, match=r"exp_avg_sq has shape \(2, 3\)"):
        optim.AdamMini([weight]).load_state_dict(other.state_dict())
