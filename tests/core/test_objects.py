"""A tensor's memory, subclasses, pickles and printing, and the keywords that every op takes."""

import copy
import pickle

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import nn


@pytest.mark.parametrize("dtype", [pw.float32, pw.bfloat16, pw.int64, pw.bool], ids=str)
def test_a_pickle_keeps_values_dtype_device_and_attributes(device, dtype):
    x = pw.arange(6).view(2, 3).to(dtype).T
    x.note = ["mine"]
    for twin in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x), copy.copy(x)):
        assert (twin.tolist(), twin.dtype, twin.device, twin.note) == (x.tolist(), dtype, device, ["mine"])


def test_a_pickled_model_keeps_its_parameters_and_their_ties():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    twin, x = pickle.loads(pickle.dumps(model)), pw.randn(3, 2)
    assert twin[1].weight is twin[0].weight
    assert (type(twin[0].weight), twin[0].weight.requires_grad) == (nn.Parameter, True)
    assert twin(x).tolist() == model(x).tolist()


def test_subclasses_are_made_as_in_pytorch():
    class Tagged(pw.Tensor):
        def __new__(cls, data, tag):
            return super().__new__(cls, data)

        def __init__(self, data, tag):
            super().__init__()
            self.tag = tag

    class Hooked(pw.Tensor):
        @classmethod
        def __torch_function__(cls, *arguments):
            return NotImplemented

    made, leaf = Tagged([1, 2], "a"), pw.ones(2, requires_grad=True)
    assert (type(made), made.tag, (made * 2).tolist()) == (Tagged, "a", [2, 4])
    leaf.as_subclass(Tagged).sum().backward()
    assert leaf.grad.tolist() == [1, 1]
    with pytest.raises(pw.Error, match="Hooked overrides ops through __torch_function__"):
        leaf.as_subclass(Hooked)


def test_data_ptr_tells_where_tensors_start(device):
    x = pw.ones(2, 3)
    start = x.data_ptr()
    x += 1
    assert start == x.data_ptr() == x.T.data_ptr() == x[1].data_ptr() - 12 != x.clone().data_ptr()
    assert (x[1].storage_offset(), x.is_cpu, x.get_device()) == (3, device == "cpu", -(device == "cpu"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.unsqueeze_(0),
        lambda x: x.resize_(4),
        lambda x: x.as_strided((2,), (1,), 0),
        lambda x: x * x.storage_offset(),
        lambda x: pw.add(x, 1, out=x),
    ],
)
def test_compile_sees_an_arguments_shape_and_storage(change):
    def outcomes(function):
        rows = [pw.arange(9.0).view(3, 3)[n] for n in (1, 1, 0, 1)]
        return [(function(row).tolist(), row.tolist()) for row in rows]

    assert outcomes(pw.compile(change)) == outcomes(change)


def test_the_other_operand_may_answer():
    class Doubler:
        def __rmatmul__(self, x):
            return x * 2

    assert ((pw.ones(2) @ Doubler()).tolist(), [0] * pw.tensor(2)) == ([2, 2], [0, 0])


def test_print_options():
    x = pw.tensor([1.23456, 2e-6])
    try:
        pw.set_printoptions(precision=2, sci_mode=False)
        assert repr(x) == "tensor([1.23, 0.00])"
        pw.set_printoptions(threshold=3, edgeitems=1)
        assert repr(pw.arange(5)) == "tensor([0, ..., 4])"
    finally:
        pw.set_printoptions(profile="default")
    assert repr(x[:1]) == "tensor([1.2346])"


@pytest.mark.parametrize(("low", "high"), [(0, 2**31), (-(2**31), 2**31), (0, 2**32), (5, 2**63 - 1)])
def test_wide_ranges_of_integers_are_uniform(webgpu, low, high):
    drawn = pw.randint(low, high, (8000,), device="cpu" if high > 2**31 else webgpu).numpy()
    assert low <= drawn.min() <= drawn.max() < high
    assert np.abs(np.histogram(drawn, 8, (float(low), float(high)))[0] - 1000).max() < 120
    assert abs((drawn % 2).mean() - 0.5) < 0.03


def test_fills_have_their_distributions():
    x = pw.empty(20_000)
    np.testing.assert_allclose(x.exponential_(4).mean(), 0.25, rtol=0.03)
    np.testing.assert_allclose(x.log_normal_(1, 0.5).log().std(), 0.5, rtol=0.03)
    np.testing.assert_allclose(x.cauchy_(1, 2).quantile(pw.tensor([0.25, 0.75])), [-1, 3], atol=0.15)
    assert x.random_(2, 5).unique().tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: pw.exp(x, out=x.long()), "float32 result cannot be stored in out, of int64"),
        (lambda x: pw.max(x, 0, out=x), "out must be a tuple of 2"),
        (lambda x: pw.exp(x, out=3), "cannot be written to out"),
        (lambda x: x.sum(dims=0), "^sum: there is no argument 'dims'"),
        (lambda x: x.exp(memory_format=pw.channels_last), "no argument 'memory_format'"),
        (lambda x: x.exp(1), "at most 1 positional"),
        (lambda x: pw.zeros(2, layout="sparse"), "only layout is pw.strided"),
        (lambda x: x.clone(memory_format=pw.channels_last), "needs 4 dimensions"),
        (lambda x: x.requires_grad_().t_(), "a leaf that requires a gradient"),
        (lambda x: x.as_strided((2, 2), (1, 1)).zero_(), "elements overlap"),
        (lambda x: x.as_strided((3, 3), (3, 1)), "do not fit 6 elements"),
        (lambda x: x.masked_scatter(x > 0, x[0]), "too few elements"),
        (lambda x: x.repeat_interleave(pw.tensor([1, 2]), 0, output_size=4), "do not add up"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(pw.Error, match=message):
        mistake(pw.ones(2, 3))
