"""The device "meta": shapes and dtypes, with no values."""

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import nn


def test_a_huge_model_takes_no_memory_and_gives_its_shapes():
    with pw.device("meta"):
        model = nn.Sequential(nn.Embedding(10**7, 10**4), nn.TransformerEncoderLayer(10**4, 10))
        out = model(pw.zeros(8, 2, dtype=pw.long))
    out.sum().backward()
    assert (out.shape, out.dtype, out.device) == ((8, 2, 10**4), pw.float32, "meta")
    assert model[0].weight.grad.is_meta and "device='meta'" in repr(out)
    assert pw.compile(pw.matmul)(out.detach(), model[0].weight.detach().T).shape == (8, 2, 10**7)


def test_blocks_nest():
    with pw.device("meta"):
        with pw.device("cpu"):
            assert pw.ones(1).is_cpu
        assert pw.get_default_device() == "meta"
    assert not pw.ones(1).is_meta


@pytest.mark.parametrize("read", [pw.Tensor.item, pw.Tensor.numpy, pw.Tensor.cpu, pw.Tensor.nonzero, bool])
def test_a_read_raises(read):
    with pytest.raises(pw.Error, match="no values"):
        read(pw.ones(1).to("meta"))


def test_it_cannot_be_the_device_of_a_whole_program():
    with pytest.raises(pw.Error, match="without values"):
        pw.set_device("meta")
