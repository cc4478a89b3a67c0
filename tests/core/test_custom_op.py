import numpy as np
import pytest

import pytensor_wgpu as pw

SHIFTED = """
// Each row turned left by one, times a number, plus a row.
fn element(index: u32) -> f32 {
  let width = x_shape[1];
  let column = index % width;
  return x(index - column + (column + 1u) % width) * factor + row(column);
}
"""


def shifted_op(**options):
    return pw.custom_op(
        "shifted",
        SHIFTED,
        lambda x, row, factor=2.0: x.shape,
        lambda g, out, x, row, factor: (g.roll(1, 1) * factor, g.sum(0)),
        **options,
    )


def by_other_ops(x, row, factor):
    return x.roll(-1, 1) * factor + row


@pytest.mark.parametrize("compiled", [False, True])
def test_values_and_gradients(device, compiled):
    def run(op, x, row):
        out = op(x.T * 1, row[::2], factor=3.0).tanh()
        return out.detach(), *pw.autograd.grad(out.sum(), [x, row])

    inputs = pw.randn(5, 7).requires_grad_(), pw.randn(10).requires_grad_()
    found = (pw.compile(run) if compiled else run)(shifted_op(reference=by_other_ops), *inputs)
    for ours, right in zip(found, run(by_other_ops, *inputs), strict=True):
        np.testing.assert_allclose(ours.numpy(), right.numpy(), atol=1e-5)


def test_other_dtypes_and_shapes(webgpu):
    source = "fn element(i: u32) -> i32 { return i32(x(i)) * step + i32(out_shape[0]); }"
    op = pw.custom_op("stretch", source, lambda x, step: (len(x) + 1,), dtype=pw.int32)
    assert op(pw.tensor([1.0, 2.0]).half(), 10).tolist() == [13, 23, 23]  # past its end, x repeats


def test_a_shader_error_points_at_the_users_line(webgpu):
    op = pw.custom_op(
        "typo", "fn element(i: u32) -> f32 {\n  let a = x(i);\n  return b;\n}", lambda x: x.shape
    )
    with pytest.raises(pw.Error, match=r":3:10[\s\S]*   3   return b;\n   4 }$"):
        op(pw.ones(2))
    assert (pw.ones(1) + 1).item() == 2


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: pw.custom_op("f", "fn main() {}", lambda x: x.shape), "must define `fn element"),
        (lambda: pw.custom_op("f", SHIFTED, lambda p: p.shape), "cannot have the parameter p"),
        (lambda: shifted_op()(pw.ones(2, 2), pw.ones(2)), "give custom_op a `reference`"),
        (lambda: shifted_op()(pw.ones(2, 2)), "shifted: missing a required argument: 'row'"),
        (lambda: shifted_op()(pw.ones(2, 2), "row"), "shifted: expected a tensor or a number"),
        (
            lambda: shifted_op(reference=lambda *xs: xs[1])(pw.ones(2, 2), pw.ones(2)),
            r"shifted: .* shape \(2, 2\)",
        ),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(pw.Error, match=message):
        mistake()


@pytest.mark.parametrize(
    ("gradient", "message"),
    [(None, "has no gradient"), (lambda g, *_: (g, g), "2 results for 1"), (lambda g, *_: g[0], "of shape")],
)
def test_a_missing_or_wrong_gradient(gradient, message):
    op = pw.custom_op("f", SHIFTED, lambda x: x.shape, gradient, reference=lambda x: x)
    with pytest.raises(pw.Error, match=message):
        op(pw.ones(2, requires_grad=True)).sum().backward()
