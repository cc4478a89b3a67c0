"""Image encoders as the layers of a spec, as source code, and as exported files."""

import io

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu import models, nn
from pytensor_wgpu.models import Spec, SpecError
from tests.export.running import as_graph, as_onnx, run_onnx, session_of
from tests.models.image_oracles import randomised
from tests.models.tiny_bert import bert_files
from tests.models.tiny_encoder import mobilenet_files

IMAGES = np.random.default_rng(0).normal(size=(3, 3, 18, 16)).astype(np.float32)
PRETRAINED = {"type": "MobileNet", "name": "encoder", "weight_init": "pretrained", "frozen": True}
VIT = {"type": "ViT", "patch_size": 4, "image_size": 12, "hidden_size": 6, "depth": 1}
ENCODERS = [
    pytest.param(
        {"type": "MobileNet", "multiplier": 0.1, "width": 8, "same_padding": True}, marks=pytest.mark.long
    ),
    {"type": "ResNet", "block": "bottleneck", "depths": [1, 1], "channels": [8, 16], "groups": 2},
    VIT | {"registers": 2, "layer_scale": True, "gated": True, "antialias": True, "pooling": "token+mean"},
]


def from_source(spec, library):
    namespace = {}
    exec(spec.to_python(library), namespace)
    return namespace["Model"]()


@pytest.mark.parametrize("entry", ENCODERS)
def test_every_export_gives_the_same(entry):
    spec = Spec([entry]).with_inputs(IMAGES)
    theirs = randomised(from_source(spec, "pytorch"))
    wanted = theirs(torch.tensor(IMAGES)).detach().numpy()
    ours, written = spec.build().eval(), from_source(spec, "pytensor_wgpu").eval()
    for model in (ours, written):
        model.load_state_dict({key: x.numpy() for key, x in theirs.state_dict().items()})
    x = pw.tensor(IMAGES)
    for found in [
        ours(x).detach().numpy(),
        written(x).detach().numpy(),
        run_onnx(session_of(as_onnx(ours, x[:2])), IMAGES)[0],
        pw.load_graph(io.BytesIO(as_graph(ours, x[:2])))(x).numpy(),
    ]:
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())


def test_pretrained_weights_must_be_given_and_must_be_the_layers():
    files, spec = mobilenet_files(), Spec([{"type": "Block", "layers": [PRETRAINED]}]).with_inputs(IMAGES)
    encoder, published = spec.build(files).block1.encoder, models.load_pretrained(files)
    assert encoder.image_input == published.image_input
    assert pw.equal(encoder(pw.tensor(IMAGES)), published.features(pw.tensor(IMAGES)))
    with nn.init.skip_init():
        assert spec.build().block1.encoder.description is None
    assert "random until load_state_dict" in spec.to_python("pytorch")
    for entry, source, message in [
        (PRETRAINED, None, r"none were given.*build\(pretrained="),
        (PRETRAINED | {"norm_eps": 0.5}, files, "its norm_eps is 0.5, but .* are for 1e-05"),
        (PRETRAINED | VIT, files, "it is a ViT, but the given files is a MobileNet"),
        (VIT, files, "no layer of it takes pretrained weights"),
    ]:
        with pytest.raises(SpecError, match=message):
            Spec([entry]).with_inputs(IMAGES).build(source)


def test_a_spec_may_change_what_the_weights_do_not_depend_on():
    published, ids = models.load_pretrained(bert_files()), pw.tensor([[2, 5, 3]])
    entry = (
        PRETRAINED
        | {"type": "BERT"}
        | published.description.arguments
        | {"pooling": "cls", "normalize": False}
    )
    model = Spec([entry]).with_inputs(ids).build(bert_files())
    assert pw.equal(model(ids), published.tokens(ids)[:, 0])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (VIT | {"depth": 2**20}, "depth must be a whole number from 1 to 64"),
        (VIT | {"patch_size": 17, "image_size": 17}, "H and W at least 17"),
        (VIT | {"patch_size": 13}, "image_size must be at least"),
        (VIT | {"prefix_positions": 2}, "at most 1 . registers"),
        ({"type": "ResNet", "depths": [2**20]}, "depths must be 1 to 6 counts"),
        ({"type": "ResNet", "groups": 2}, "are for the block"),
        ({"type": "MobileNet", "version": "v2", "depth_multiplier": 1e9}, "depth_multiplier must be"),
        ({"type": "MobileNet", "activation": "relu"}, "for V2 only"),
        ({"type": "MobileNet", "in_channels": 1}, r"\(N, 1, H, W\)"),
    ],
)
def test_a_strangers_arguments_are_bounded(entry, message):
    with pytest.raises(SpecError, match=message):
        Spec([entry]).with_inputs(IMAGES).summary()


def test_frozen_norms_keep_their_statistics_while_other_blocks_learn():
    model = models.ResNet(depths=[1, 1], channels=[4, 4], stem_channels=4).requires_grad_(False)
    assert not model.train().training
    model.block_list()[-1].requires_grad_(True)
    model.train()(pw.tensor(IMAGES))
    moved = [
        path for path, x in model.named_modules() if isinstance(x, nn.BatchNorm2d) and x.running_mean.any()
    ]
    assert moved == ["layer2.0.bn1", "layer2.0.bn2", "layer2.0.downsample.1"]
