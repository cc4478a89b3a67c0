"""The preprocessing and class names of an image model's folder, what is fetched, and what is refused."""

import asyncio
import dataclasses
import json

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import pytensor_wgpu as pw
from pytensor_wgpu import models
from pytensor_wgpu.files import hub
from pytensor_wgpu.models.pretrained import Description, ImageInput, describe
from pytensor_wgpu.schema import structure
from tests.models.image_oracles import make_transformers
from tests.models.tiny_encoder import mobilenet_files

PREPROCESSOR = "preprocessor_config.json"
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
HALVES = [0.5] * 3
QUERY = "vit.encoder.layer.0.attention.attention.query.weight"


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 4}
    names = {"id2label": {0: "ant", 1: "bee"}}
    model = make_transformers("ViTForImageClassification", image_size=32, **sizes, **names)
    model.save_pretrained(folder)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def with_json(files, file="config.json", **changes):
    return files | {file: json.dumps(json.loads(files.get(file, "{}")) | changes).encode()}


def with_weights(files, **changes):
    weights = safetensors.numpy.load(files[hub.WEIGHTS]) | changes
    return files | {hub.WEIGHTS: safetensors.numpy.save({k: x for k, x in weights.items() if x is not None})}


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"size": 32, "do_resize": True}, ImageInput(32, 32, HALVES, HALVES, "bilinear")),
        (
            {
                "image_processor_type": "ViTImageProcessorFast",
                "size": {"height": 48, "width": 48},
                "resample": 3,
            },
            ImageInput(48, 48, HALVES, HALVES),
        ),
        (
            {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224, "crop_pct": 0.875} | IMAGENET,
            ImageInput(224, 256, *IMAGENET.values()),
        ),
        ({"image_processor_type": "ConvNextImageProcessor"}, ImageInput(384, 384, HALVES, HALVES)),
        (
            {
                "image_processor_type": "BitImageProcessor",
                "size": {"shortest_edge": 256, "longest_edge": None},
            }
            | {"crop_size": {"height": 224, "width": 224}, "rescale_factor": 1 / 255}
            | IMAGENET,
            ImageInput(224, 256, *IMAGENET.values()),
        ),
        (
            {"feature_extractor_type": "MobileNetV2FeatureExtractor", "crop_size": 96, "do_normalize": False},
            ImageInput(96, 256, [0] * 3, [1] * 3, "bilinear"),
        ),
        (
            {"do_rescale": False, "image_mean": 127.5, "image_std": [51, 51, 102]},
            ImageInput(32, 32, HALVES, [0.2, 0.2, 0.4], "bilinear"),
        ),
    ],
)
def test_reads_each_spelling_of_the_preprocessing(vit, given, wanted):
    found = describe(hub.ModelFiles(with_json(vit, PREPROCESSOR, **given)))
    assert (found.image, found.notes) == (wanted, [])


def test_a_missing_preprocessor_gets_the_familys_usual_and_a_note(vit):
    model = models.load_pretrained(vit)
    assert model.image_input == ImageInput(32, 32, HALVES, HALVES, "bilinear")
    assert "usual steps for a ViT: 32 pixels" in model.description.notes[0]
    resnet = describe(hub.ModelFiles({"config.json": b'{"model_type": "resnet"}'}))
    assert resnet.image == ImageInput(224, 256, *IMAGENET.values())
    assert (resnet.parameters, resnet.nbytes) == (23_508_032, 94_032_128)


def test_class_names_are_kept_if_there_are_some(vit):
    assert models.load_pretrained(vit).classes == ["ant", "bee"]
    assert models.load_pretrained(vit, classifier=False).classes is None
    assert models.load_pretrained(with_json(vit, id2label={"0": "LABEL_0", "1": "LABEL_1"})).classes is None
    named = with_json(mobilenet_files(), label_names=["a", "b", "c"])
    assert describe(hub.ModelFiles(named)).classes == ["a", "b", "c"]


def test_reads_timms_older_flat_config():
    config = {"architecture": "resnet18", "num_classes": 2, "input_size": [3, 90, 90], "crop_pct": 0.9}
    found = describe(hub.ModelFiles({"config.json": json.dumps(config).encode()}))
    assert (found.image.size, found.image.resize, found.arguments["num_classes"]) == (90, 100, 2)


def test_only_the_needed_files_are_fetched(vit, tmp_path):
    def fetched(files, **options):
        for name, content in (files | {"tokenizer.json": b"{}", "README.md": b""}).items():
            (tmp_path / name).write_bytes(content)
        return list(asyncio.run(models.fetch_pretrained(str(tmp_path), **options)))

    assert fetched(vit) == ["config.json", hub.WEIGHTS]
    assert fetched(with_json(vit, PREPROCESSOR, size=32)) == ["config.json", PREPROCESSOR, hub.WEIGHTS]
    assert fetched(mobilenet_files()) == ["config.json", hub.WEIGHTS]

    def refuse(description):
        raise MemoryError(description.parameters)

    stages = []
    with pytest.raises(MemoryError, match="1520931"):
        fetched({}, check=refuse, progress=lambda stage, *_: stages.append(stage))
    assert stages == ["Downloading config.json"]


def test_what_is_unsupported_or_damaged_is_refused_by_name(vit):
    timm, huge = (
        mobilenet_files(),
        {"hidden_size": 2**14, "num_hidden_layers": 64, "intermediate_size": 2**16},
    )
    variance = {"bn1.running_var": -np.ones(16, np.float32)}
    for files, message in [
        (with_json(vit, model_type="swin"), "type 'swin'; only .*ViT and DINOv2"),
        (with_json(vit, model_type=["vit"]), r"type \['vit'\]"),
        (with_json(vit, architectures=["ViTForMaskedImageModeling"]), "is a 'ViTForMaskedImageModeling'"),
        (with_json(vit, architectures=["ViTModel"]), "classifier.bias is left over"),
        (with_json(vit, hidden_act="quick_gelu"), "activation 'quick_gelu'"),
        (with_json(vit, num_attention_heads=3), "heads=3 must divide"),
        (with_json(vit, num_hidden_layers=10**9), "num_hidden_layers must be a whole number from 1 to 64"),
        (with_json(vit, num_hidden_layers=2), r"encoder\.layer\.1\..* is missing"),
        (with_json(vit, **huge), r"cls_token is float32 of shape \(1, 1, 8\)"),
        (with_json(vit, image_size=[32, 64]), "only squares"),
        (with_json(vit, num_channels=4), "num_channels"),
        (with_json(vit, PREPROCESSOR, size={"longest_edge": 9}), "has the size"),
        (with_json(vit, PREPROCESSOR, image_std=[1, 0, 1]), r"preprocessing .* std\[1\]"),
        (with_json(vit, PREPROCESSOR, image_mean=[1, 1]), "one number for each"),
        (with_json(vit, PREPROCESSOR, do_flip_channel_order=True), "do_flip_channel_order"),
        (with_json(vit, PREPROCESSOR, image_processor_type="OwlViTImageProcessor"), "OwlViTImageProcessor"),
        (vit | {PREPROCESSOR: b"{"}, f"{PREPROCESSOR} .* not a JSON object"),
        (with_weights(vit, **{QUERY: None}), "query.weight is missing"),
        (with_weights(vit, **{QUERY: np.ones((8, 8), np.int8)}), "query.weight is int8"),
        (with_weights(vit, **{QUERY: np.full((8, 8), 1e39)}), "query.weight holds NaN or infinity"),
        (with_weights(vit, extra=np.ones(1)), "extra is left over"),
        (with_weights(timm, **variance), "negative variance"),
        (with_json(timm, architecture="mobilenetv4_conv_small"), "timm's 'mobilenetv4_conv_small'"),
        (with_json(timm, architecture="resnet50d"), "'resnet50d', which cannot be read"),
        (with_json(timm, architecture="convnext_tiny"), "type 'convnext_tiny'"),
        (with_json(timm, architecture="mobilenetv3_large_100"), r"blocks\.\d\.0\..* where floats"),
        (with_json(timm, global_pool="max"), "global_pool='max'"),
        (with_json(timm, model_args={"output_stride": 16}), "output_stride=16"),
        (with_json(timm, model_args={"act_layer": "gelu"}), "act_layer='gelu'"),
        (with_json(timm, model_args=[1]), "model_args must be an object"),
        (with_json(timm, num_classes=0), "classifier.bias is left over"),
        (with_json(timm, pretrained_cfg={"interpolation": "nearest"}), "interpolation cannot be 'nearest'"),
        ({"config.json": b'{"model_type": "mobilenet_v2", "output_stride": 8}'}, "output_stride"),
        (
            {"config.json": b'{"model_type": "resnet", "depths": [1]}', hub.WEIGHTS: vit[hub.WEIGHTS]},
            "1 depths",
        ),
    ]:
        with pytest.raises(pw.Error, match=message) as caught:
            models.load_pretrained(files)
        assert "the given files" in str(caught.value)


def test_a_stored_description_is_checked(vit):
    description = describe(hub.ModelFiles(vit))
    stored = json.loads(json.dumps(dataclasses.asdict(description)))
    assert structure(stored, Description) == description
    for change, message in [
        ({"layer": "Linear"}, "no family 'Linear'"),
        ({"layer": "GPT", "arguments": {}, "image": None}, "vocab_size"),
        ({"arguments": {"depth": 10**6}}, "depth must be"),
        ({"arguments": {"name": "x"}}, "no argument 'name'"),
        ({"image": None}, "takes images"),
        ({"image": stored["image"] | {"size": 10**6}}, "image.size"),
        ({"image": stored["image"] | {"resize": 8}}, "cannot be cut"),
    ]:
        with pytest.raises(pw.Error, match=message):
            structure(stored | change, Description)


def test_pictures_are_prepared_as_pillow_would(tmp_path):
    image = ImageInput(8, 10, *IMAGENET.values())
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 32, 3), np.uint8)).quantize()
    picture.save(tmp_path / "a.png")
    colours = picture.convert("RGB")
    cropped = np.asarray(colours.resize((16, 10), Image.BICUBIC))[1:9, 4:12]
    wanted = ((cropped / 255 - image.mean) / image.std).transpose(2, 0, 1)
    found = pw.data.prepare_images([tmp_path / "a.png", picture, np.asarray(colours)], image)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, np.stack([wanted] * 3), atol=1.01 / 255 / 0.224)  # one level
    assert pw.data.prepare_images(picture, ImageInput(8, 8, [0.5], [0.5])).shape == (1, 1, 8, 8)
    (tmp_path / "b.png").write_bytes(b"no picture")
    for pictures, model, message in [
        (tmp_path, image, "holds 2 files"),
        (tmp_path / "b.png", image, "b.png"),
        (np.ones((9, 9, 3)), image, "must be uint8"),
        (np.ones((3, 9, 9), np.uint8), image, r"of shape \(H, W\)"),
        (picture, models.ViT(hidden_size=3, depth=1), "from models.load_pretrained"),
    ]:
        with pytest.raises(pw.Error, match=message):
            pw.data.prepare_images(pictures, model)
