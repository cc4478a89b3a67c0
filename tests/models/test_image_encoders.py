"""Each family gives what timm or the transformers library gives, for the folders that those save."""

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu import models
from pytensor_wgpu.files import hub
from pytensor_wgpu.models.pretrained import describe, mobilenet, resnet, vit
from tests.models.image_oracles import import_timm, make_transformers, output_of, write_timm

SMALL_VIT = {"embed_dim": 12, "depth": 2, "num_heads": 3, "img_size": 32, "dynamic_img_size": True}
SMALL_RESNET = {"layers": [1, 2, 1, 1], "channels": [16, 16, 32, 32]}
VIT = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 3, "image_size": 24, "patch_size": 4}
RESNET = {"embedding_size": 6, "hidden_sizes": [10, 20], "depths": [1, 2]}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def assert_near(ours, theirs):
    theirs = theirs.detach().numpy()
    assert np.abs(theirs).max() > 1e-6
    np.testing.assert_allclose(ours.detach().numpy(), theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())


def assert_agrees(folder, theirs, *shapes):
    """In the outputs, and in the gradients of the images, which pass through every layer."""
    ours = models.load_pretrained(folder)
    for shape in shapes:
        images = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        x, their_x = pw.tensor(images, requires_grad=True), torch.tensor(images, requires_grad=True)
        y, their_y = ours(x), output_of(theirs, their_x)
        assert_near(y, their_y)
        y.sin().sum().backward()
        their_y.sin().sum().backward()
        assert_near(x.grad, their_x.grad)
    assert ours.description.parameters == sum(param.numel() for param in ours.parameters())
    return ours


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("mobilenetv3_small_050", {"num_classes": 0}),
        slow("tf_mobilenetv3_large_075", {}),
        slow("tf_mobilenetv3_small_minimal_100", {"in_chans": 1}),
        slow("mobilenetv3_large_100", {"bn_eps": 0.1}),
        slow("mobilenetv2_035", {}),
        slow("mobilenetv2_110d", {"pad_type": "same"}),
        ("resnet18", SMALL_RESNET | {"in_chans": 1, "act_layer": "silu"}),
        ("resnext50_32x4d", SMALL_RESNET | {"cardinality": 2}),
        ("vit_tiny_patch16_224", SMALL_VIT | {"patch_size": 8, "mlp_ratio": 1.5, "qkv_bias": False}),
        ("deit_tiny_patch16_224", SMALL_VIT | {"global_pool": "avg", "reg_tokens": 2}),
        ("vit_small_patch14_reg4_dinov2", SMALL_VIT | {"patch_size": 4, "num_classes": 0}),
    ],
)
def test_gives_what_timm_gives(tmp_path, architecture, options):
    theirs, channels = (
        write_timm(tmp_path, architecture, **{"num_classes": 5} | options),
        options.get("in_chans", 3),
    )
    sides = [(32, 32), (16, 48)] if "depth" in options else [(37, 32)]
    ours = assert_agrees(tmp_path, theirs, *[(2, channels, *each) for each in sides])
    assert set(ours.state_dict()) == set(theirs.state_dict())
    for name, param in theirs.named_parameters():
        assert_near(ours.get_parameter(name).grad, param.grad)
    images = torch.randn(1, channels, 32, 32)
    features = theirs.forward_head(theirs.forward_features(images), pre_logits=True)
    assert_near(models.load_pretrained(tmp_path, classifier=False)(pw.tensor(images.numpy())), features)
    assert features.shape == (1, ours.width)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("MobileNetV2ForImageClassification", {"depth_multiplier": 0.25, "num_labels": 3}),
        slow(
            "MobileNetV2Model",
            {
                "depth_multiplier": 0.275,
                "finegrained_output": False,
                "tf_padding": False,
                "expand_ratio": 2.5,
            },
        ),
        slow(
            "MobileNetV2Model",
            {"depth_multiplier": 0.3, "depth_divisible_by": 4, "min_depth": 6, "hidden_act": "hardswish"},
        ),
        ("ResNetForImageClassification", RESNET | {"downsample_in_bottleneck": True, "hidden_act": "gelu"}),
        ("ResNetModel", RESNET | {"layer_type": "basic", "downsample_in_first_stage": True}),
        ("ViTForImageClassification", VIT | {"intermediate_size": 7, "hidden_act": "gelu_new"}),
        ("ViTModel", VIT | {"intermediate_size": 7, "qkv_bias": False, "pooler_output_size": 5}),
        ("ViTModel", VIT | {"made_with": {"add_pooling_layer": False, "use_mask_token": True}}),
        ("Dinov2Model", VIT | {"use_swiglu_ffn": True, "layer_norm_eps": 0.1}),
        ("Dinov2ForImageClassification", VIT | {"mlp_ratio": 2, "num_labels": 1}),
        ("Dinov2WithRegistersForImageClassification", VIT | {"num_register_tokens": 2}),
    ],
)
def test_gives_what_transformers_gives(tmp_path, name, settings):
    theirs = make_transformers(name, **settings)
    theirs.save_pretrained(tmp_path)
    sides = [(24, 24), (14, 32)] if "patch_size" in settings else [(37, 32)]
    ours = assert_agrees(tmp_path, theirs, *[(2, 3, *each) for each in sides])
    images = pw.randn(1, 3, 24, 24)
    bare = models.load_pretrained(tmp_path, classifier=False)(images)
    assert bare.shape == (1, ours.width) and pw.equal(bare, ours.features(images))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_reads_halves_in_shards(tmp_path, dtype):
    theirs = make_transformers("ResNetForImageClassification", **RESNET)
    theirs.to(dtype).save_pretrained(tmp_path, max_shard_size="2KB")
    assert not (tmp_path / hub.WEIGHTS).exists()
    assert_agrees(tmp_path, theirs.float(), (1, 3, 16, 16))


@pytest.mark.long
@pytest.mark.parametrize("names", [mobilenet._TIMM, resnet._TIMM, vit._TIMM])
def test_every_architecture_has_the_shapes_and_the_preprocessing_of_timm(tmp_path, names):
    timm = import_timm()
    for name in names:
        with torch.device("meta"):
            theirs = timm.create_model(name)
        timm.models._hub.save_config_for_hf(theirs, tmp_path / hub.CONFIG)
        ours, data = describe(hub.ModelFiles(tmp_path)), timm.data.resolve_model_data_config(theirs)
        assert dict(ours.shapes()) == {key: x.shape for key, x in theirs.state_dict().items()}, name
        size = data["input_size"][1]
        assert (ours.image.size, ours.image.resize) == (size, int(size / data["crop_pct"]))
        assert (tuple(ours.image.mean), tuple(ours.image.std)) == (data["mean"], data["std"])
        if ours.layer == "ViT":
            assert ours.arguments["heads"] == theirs.blocks[0].attn.num_heads


def test_a_vit_reports_its_attention(tmp_path):
    theirs = make_transformers("Dinov2Model", **VIT, attn_implementation="eager")
    theirs.save_pretrained(tmp_path)
    ours, images = models.load_pretrained(tmp_path), torch.randn(1, 3, 8, 8)
    with pw.nn.Collector(ours, attention=True) as found:
        ours(pw.tensor(images.numpy()))
    assert list(found.attention) == ["blocks.0.attn", "blocks.1.attn"]
    assert_near(found.attention["blocks.1.attn"], theirs(images, output_attentions=True).attentions[1])


@pytest.mark.long
@pytest.mark.parametrize(
    "name",
    [
        "timm/mobilenetv3_small_100.lamb_in1k",
        "timm/mobilenetv2_100.ra_in1k",
        "timm/resnet18.a1_in1k",
        "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
        "facebook/dinov2-small",
    ],
)
def test_the_published_models_agree_on_webgpu(webgpu, name):
    assert largest_difference(name) < 1e-3


def largest_difference(name):
    import transformers

    if name.startswith("timm/"):
        theirs = import_timm().create_model(f"hf-hub:{name}", pretrained=True).eval()
    else:
        kind = transformers.AutoConfig.from_pretrained(name).architectures[0]
        theirs = getattr(transformers, kind).from_pretrained(name)
    ours = models.load_pretrained(name)
    assert next(iter(ours.parameters())).device == "webgpu"
    if name in mobilenet.DEFAULT_IMAGE_ENCODER.name:
        assert ours.description.without_classifier() == mobilenet.DEFAULT_IMAGE_ENCODER
    torch.manual_seed(0)
    image = torch.nn.functional.interpolate(torch.randn(1, 3, 28, 28), ours.image_input.size, mode="bicubic")
    with torch.no_grad(), pw.no_grad():
        difference = np.abs(ours(pw.tensor(image.numpy())).numpy() - output_of(theirs, image).numpy()).max()
    print(f"{name}: {difference:.1e}")
    return difference
