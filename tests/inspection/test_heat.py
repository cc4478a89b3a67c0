"""Heat maps, against PyTorch and on pictures whose class is decided by one patch."""

import io
from asyncio import run

import numpy as np
import pytest
import torch
from PIL import Image

import pytensor_wgpu as pw
from pytensor_wgpu import nn
from pytensor_wgpu.data import Upload
from pytensor_wgpu.inspection import Inspector
from tests.models.image_oracles import import_timm, randomised

from .patches import on_patch, patched

IMAGES = np.random.default_rng(0).normal(size=(10, 3, 8, 12)).astype(np.float32)


def cnn(kit):
    return kit.Sequential(
        *(kit.Conv2d(3, 4, 3, 2, 1), kit.BatchNorm2d(4), kit.ReLU(inplace=True), kit.MaxPool2d(2)),
        *(kit.Flatten(), kit.Linear(24, 5), kit.Tanh(), kit.Dropout(), kit.Linear(5, 3)),
    )


def with_weights_of(theirs, ours):
    ours.load_state_dict({name: x.numpy() for name, x in theirs.state_dict().items()})
    return ours.requires_grad_(False)


def log_odds(logits, target):
    odds = logits.double().softmax(-1)[0, target]
    return (odds / (1 - odds)).log()


def assert_heat(found, heat, score, shares):
    expected = (heat + (score - heat.sum()) * shares).detach().numpy()
    assert np.ptp(expected) > 1e-4
    np.testing.assert_allclose(found.heat, expected, atol=2e-3 * np.abs(expected).max())


def uploads_of(pictures, labels):
    def png(pixels):
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
        return file.getvalue()

    return [Upload(f"{labels[at]}/{at}.png", png(each)) for at, each in enumerate(pictures)]


@pytest.mark.parametrize(
    ("backend", "target"),
    [("cpu", None), ("cpu", 2), ("cpu", "amount"), pytest.param("webgpu", 1, marks=pytest.mark.long)],
)
def test_the_heat_of_frozen_layers_is_pytorchs_gradient_times_output(request, backend, target):
    backend == "cpu" or request.getfixturevalue("webgpu")
    torch.manual_seed(0)
    theirs = cnn(torch.nn).eval()
    ours = with_weights_of(theirs, cnn(nn))
    ours[-1].requires_grad_(True)
    targets = IMAGES[:, :, 0, 0] if target == "amount" else np.arange(10) % 3
    inspector = Inspector(pw.Trainer(ours, (IMAGES, targets)))
    found = run(inspector.heat_map(1, 1 if target == "amount" else target, part="train"))

    maps = theirs[:3](torch.tensor(inspector.trainer.data.train.inputs[1:2]))
    outputs = theirs[3:](maps)
    number = {None: int(outputs.argmax()), "amount": 1}.get(target, target)
    score = outputs[0, 1] if target == "amount" else log_odds(outputs, number)
    assert (found.layer, found.target) == ("2", number)
    assert_heat(found, (torch.autograd.grad(score, maps)[0] * maps)[0].sum(0), score, 1 / 24)


def test_without_convolutions_the_pixels_are_weighed():
    model = nn.Sequential(nn.Flatten(), nn.Linear(288, 2, bias=False))
    found = run(Inspector(pw.Trainer(model, (IMAGES, np.arange(10) % 2))).heat_map(0, 1))
    against, pro = model[1].weight.numpy().reshape(2, 3, 8, 12)
    assert found.layer == ""
    np.testing.assert_allclose(found.heat, ((pro - against) * found.inputs).sum(0), atol=1e-5)


def test_the_heat_of_a_cnn_trained_from_nothing_lies_on_the_patch():
    pictures, labels, masks = patched(70, 16)
    layers = [{"type": "Conv2d", "out_channels": 6, "kernel_size": 3, "padding": 1}, "ReLU"]
    layers += [{"type": "MaxPool2d", "kernel_size": 4}, "Flatten", {"type": "Linear", "out_features": 2}]
    trainer = pw.Trainer(layers, pw.data.load(uploads_of(pictures[:64], labels)), steps=40, lr=0.01)
    trainer.fit(progress=False)
    inspector = Inspector(trainer)
    for picture, label, mask in zip(pictures[64:], labels[64:], masks[64:], strict=True):
        found = run(inspector.heat_map(picture))
        seen = np.lib.stride_tricks.sliding_window_view(np.pad(mask, 1), (3, 3)).any(
            (2, 3)
        )  # a seventh of all
        warm = found.heat.clip(0)
        assert found.target == label and seen.flat[warm.argmax()] and warm[seen].sum() > warm[~seen].sum()
        np.testing.assert_allclose(
            run(inspector.heat_map(picture, str(1 - label))).heat, -found.heat, atol=1e-5
        )


@pytest.mark.long
@pytest.mark.parametrize("pooling", ["token", "mean"])
def test_the_heat_of_a_vision_transformer_is_as_computed_with_timm(pooling):
    sizes = {"patch_size": 4, "depth": 2, "num_classes": 3}
    pool = {"token": "token", "mean": "avg"}[pooling]
    theirs = import_timm().models.VisionTransformer(8, embed_dim=8, num_heads=2, global_pool=pool, **sizes)
    theirs = randomised(theirs).eval()
    ours = with_weights_of(
        theirs, pw.models.ViT(image_size=8, hidden_size=8, heads=2, pooling=pooling, **sizes)
    )
    ours.head.requires_grad_(True)
    found = run(Inspector(pw.Trainer(ours, (IMAGES[..., :8], np.arange(10) % 3))).heat_map(0, 2))

    earlier = theirs.blocks[0](theirs._pos_embed(theirs.patch_embed(torch.tensor(found.inputs[None]))))
    final = theirs.norm(theirs.blocks[1](earlier))
    score = log_odds(theirs.forward_head(final), 2)
    entering, leaving = (each[0] for each in torch.autograd.grad(score, [earlier, final]))
    shares = entering[1:].norm(dim=1) / entering[1:].norm(dim=1).sum()
    heat = final[0, 1:] @ leaving[0] * shares if pooling == "token" else (final[0] * leaving)[1:].sum(1)
    assert_heat(found, heat.view(2, 2), score, shares.view(2, 2))


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("timm/mobilenetv3_small_100.lamb_in1k", 7),
        ("timm/resnet18.a1_in1k", 7),
        ("timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", 14),
        ("facebook/dinov2-small", 16),
    ],
)
def test_the_heat_of_a_pretrained_encoder_lies_on_the_patch(name, side):
    pictures, labels, masks = patched(14, 256)
    data = pw.data.load(uploads_of(pictures[:10], labels), encoder=f"hf:{name}")
    trainer = pw.Trainer(None, data, device="cpu", steps=50)
    trainer.fit(progress=False)
    inspector, results = Inspector(trainer), []
    for picture, label, mask in zip(pictures[10:], labels[10:], masks[10:], strict=True):
        found = run(inspector.heat_map(picture))
        framed = data.preprocessor.pixels(data.preprocessor.encode(255 * mask.astype(np.uint8))[0])
        assert found.heat.shape == (side, side) and found.target == label
        results.append(on_patch(found.heat, framed[..., 0] > 127))
    hits, density = np.mean(results, 0)
    # Each cell of a ResNet sees the whole picture, so its hottest is not always over the patch.
    assert hits >= (0.75 if "resnet" in name else 1) and density > 2.5
