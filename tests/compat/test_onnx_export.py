"""`torch.onnx.export`, checked by ONNX's checker and run by onnxruntime."""

import io

import einops
import numpy as np
import onnx
import onnxruntime
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import nn
from pytensor_wgpu.compat.pytorch.onnx import Dim, TrainingMode, export, is_in_onnx_export


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(9, 4), nn.Dropout()

    def forward(self, query, keys, *, scale=1.0, bias=None):
        scores = self.dropout(query) @ einops.rearrange(self.embedding(keys), "n d -> d n") * scale
        return scores if bias is None else scores + bias, query.sum(1)


def exported(model, args, **options):
    export(model, args, file := io.BytesIO(), **options)
    onnx.checker.check_model(onnx.load_from_string(file.getvalue()), full_check=True)
    return onnxruntime.InferenceSession(file.getvalue())


def check(session, model, *args, **kwargs):
    tensors = [x.numpy() for x in (*args, *kwargs.values()) if isinstance(x, pw.Tensor)]
    feeds = dict(zip([each.name for each in session.get_inputs()], tensors, strict=True))
    for got, wanted in zip(session.run(None, feeds), model.eval()(*args, **kwargs), strict=True):
        np.testing.assert_allclose(got, wanted.numpy(), atol=1e-5)


def shapes(session):
    return {each.name: each.shape for each in (*session.get_inputs(), *session.get_outputs())}


def test_named_axes_are_free_apart_although_the_example_has_them_equal():
    model = Scorer()
    names = {"input_names": ["q", "k"], "output_names": ["scores"]}
    axes = {"q": {0: "rows"}, "k": [0], "scores": {0: "rows"}}
    session = exported(model, (pw.randn(3, 4), pw.arange(3)), dynamic_axes=axes, opset_version=18, **names)
    keys = "k_dynamic_axes_0"
    assert shapes(session) == {"q": ["rows", 4], "k": [keys], "scores": ["rows", keys], "output_1": ["rows"]}
    assert model.training
    check(session, model, pw.randn(5, 4), pw.arange(2))


def test_keywords_and_dynamic_shapes(webgpu):
    model, args, count = Scorer(), (pw.randn(2, 4), pw.arange(3).int()), Dim("count", min=1)
    kwargs, free = {"scale": 0.5, "bias": pw.randn(3)}, {"query": None, "keys": {0: count}, "bias": [count]}
    session = exported(model, args, kwargs=kwargs, dynamic_shapes=free, dynamo=True)
    assert shapes(session)["bias"] == ["count"]
    check(session, model, args[0], pw.arange(6).int(), scale=0.5, bias=pw.randn(6))
    check(exported(model, (*args, kwargs)), model, *args, **kwargs)


def test_sizes_that_cannot_differ_are_tied():
    args, free = (pw.randn(2, 4), pw.arange(3)), (None, {0: Dim.AUTO}, {0: Dim.AUTO})
    with pytest.warns(UserWarning, match="must be equal"):
        session = exported(model := Scorer(), args, kwargs={"bias": pw.randn(3)}, dynamic_shapes=free)
    check(session, model, args[0], pw.arange(5), bias=pw.randn(5))


def test_one_tensor_has_a_fixed_shape_by_default(tmp_path):
    def model(x):
        return x * 2 if is_in_onnx_export() else x

    with pytest.warns(UserWarning, match="opset 18, not 11"):
        export(model, pw.ones(2), opset_version=11, do_constant_folding=True).save(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert shapes(session) == {"x": [2], "output": [2]} and not is_in_onnx_export()
    assert session.run(None, {"x": np.ones(2, np.float32)})[0].tolist() == [2, 2]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"training": TrainingMode.TRAINING}, "evaluation mode"),
        ({"export_params": False}, "holds the weights"),
        ({"custom_opsets": {"mine": 1}}, "no custom_opsets"),
        ({"input_names": ["a", "b", "c"]}, "3 input_names for 2"),
        ({"output_names": ["a", "b", "c"]}, "3 output names"),
        ({"output_names": ["query"]}, "name of its own"),
        ({"dynamic_axes": {"keys": [1]}}, "no dimension 1"),
        ({"dynamic_axes": {"query": {0: "n"}, "keys": {0: "n"}}}, "both 2 and 3"),
        ({"dynamic_axes": {"query": {1: "width"}}}, "width cannot be free"),
        ({"dynamic_axes": {"query": [0, 1], "keys": [0]}}, "at most 2"),
        ({"dynamic_shapes": {"x": None}}, "follow the model's arguments"),
    ],
)
def test_what_cannot_be_exported_is_refused(options, message, tmp_path):
    with pytest.raises(pw.Error, match=message):
        export(Scorer(), (pw.randn(2, 4), pw.arange(3)), tmp_path / "m.onnx", **options)
    assert not list(tmp_path.iterdir())
