import huggingface_hub
import numpy as np
import pytest
import torch
from PIL import Image

import pytensor_wgpu as pw
from pytensor_wgpu.compat.vision import models
from tests.models.image_oracles import import_timm, write_timm

RESNETS = [name for name in models.__all__ if "ResNe" in name and name.endswith("_Weights")]


@pytest.mark.long
def test_a_resnet_gets_timms_copy_of_its_weights(tmp_path, monkeypatch):
    theirs, asked = write_timm(tmp_path, "resnet18"), set()

    def download(repository, file, **options):
        asked.add(repository)
        return tmp_path / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    images = torch.randn(1, 3, 32, 32)
    wanted = theirs(images).detach().numpy()
    for options in [
        {"weights": models.ResNet18_Weights.DEFAULT},
        {"weights": "DEFAULT"},
        {"pretrained": True},
    ]:
        ours = models.resnet18(**options)
        assert ours.training
        found = ours.eval()(pw.tensor(images.numpy())).detach().numpy()
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())
    ours.load_state_dict(models.ResNet18_Weights.IMAGENET1K_V1.get_state_dict(progress=False))
    assert asked == {"timm/resnet18.tv_in1k"}


@pytest.mark.parametrize("name", RESNETS)
def test_timm_says_that_each_copy_is_torchvisions(name):
    for weights in getattr(models, name):
        published = import_timm().get_pretrained_cfg(weights.value.removeprefix("hf:timm/"))
        assert published.origin_url == "https://github.com/pytorch/vision"
        assert published.hf_hub_id == weights.value.removeprefix("hf:")


def test_the_weights_bring_their_preprocessing():
    pixels = np.full((300, 400, 3), 255, np.uint8)
    white = (1 - np.array([0.485, 0.456, 0.406])) / [0.229, 0.224, 0.225]
    assert models.ResNet50_Weights.DEFAULT is models.ResNet50_Weights.IMAGENET1K_V2
    for image in (Image.fromarray(pixels), pw.tensor(pixels).permute(2, 0, 1)):
        found = models.ResNet50_Weights.DEFAULT.transforms()(image).numpy()
        np.testing.assert_allclose(found, np.broadcast_to(white[:, None, None], (3, 224, 224)), rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.resnet18(weights="IMAGENET1K_V2"), "one of ResNet18_Weights"),
        (lambda: models.resnet18(weights=models.ResNet34_Weights.DEFAULT), "one of ResNet18_Weights"),
        (lambda: models.resnet18(weights="DEFAULT", num_classes=2), "replace `fc`"),
        (lambda: models.ResNet18_Weights.DEFAULT.meta, "names of ImageNet's classes"),
        (lambda: models.mobilenet_v2(weights="DEFAULT"), "load_pretrained"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(pw.Error, match=message):
        call()
