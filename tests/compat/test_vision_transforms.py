"""torchvision's transforms: on tensors, they must agree with Pillow, with PyTorch or with a formula."""

import colorsys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import pytensor_wgpu as pw
from pytensor_wgpu.compat.alias import names_of
from pytensor_wgpu.compat.vision import ops

T, F, v2 = (SimpleNamespace(**names_of(f"torchvision.transforms{x}")) for x in ("", ".functional", ".v2"))
PIXELS = np.random.default_rng(0).integers(20, 230, (18, 23, 3), dtype=np.uint8)
PICTURE, BYTES = Image.fromarray(PIXELS), PIXELS.transpose(2, 0, 1)
FLOATS = BYTES / np.float32(255)
CORNERS = [[0, 0], [22, 0], [22, 17], [0, 17]]

# The function, its arguments, and by how many levels Pillow's integer arithmetic may differ.
CASES = [
    ("resize", (7,), 1),
    ("resize", ([9], Image.BILINEAR, 10), 1),
    ("resize", ((9, 11), T.InterpolationMode.BICUBIC), 1),
    ("resize", ((36, 46), T.InterpolationMode.NEAREST), 0),
    ("pad", ((1, 2, -3, 0), (1, 2, 3)), 0),
    ("pad", ((1, 2), 0, "symmetric"), 0),
    ("pad", ((2, -1, 0, 3), 0, "reflect"), 0),
    ("crop", (-2, 15, 30, 6), 0),
    ("center_crop", ((21, 8),), 0),
    ("hflip", (), 0),
    ("vflip", (), 0),
    ("rotate", (33, Image.NEAREST, False, (3, 4), (9, 8, 7)), 0),
    ("affine", (21, (2, -1), 1.3, (10, -5)), 0),
    ("perspective", (CORNERS, [[2, 1], [19, 3], [21, 14], [1, 16]], Image.NEAREST), 0),
    ("rgb_to_grayscale", (3,), 1),
    ("adjust_brightness", (1.5,), 1),
    ("adjust_contrast", (0.4,), 1),
    ("adjust_saturation", (1.6,), 1),
    ("adjust_sharpness", (1.7,), 1),
    ("adjust_gamma", (0.6,), 1),
    ("invert", (), 0),
    ("posterize", (3,), 0),
    ("solarize", (100,), 0),
    ("autocontrast", (), 1),
    ("equalize", (), 0),
]


def agree_with_pillow(name, arguments, levels):
    expected = F.pil_to_tensor(getattr(F, name)(PICTURE, *arguments)).numpy()
    made = getattr(F, name)(pw.tensor(BYTES[None]), *arguments)
    assert made.dtype is pw.uint8 and made.shape == (1, *expected.shape), name
    assert np.abs(made.numpy().astype(int) - expected).max() <= levels, name


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_a_tensor_changes_as_pillows_image_does(case):
    agree_with_pillow(*case)


@pytest.mark.long
def test_so_does_a_tensor_on_webgpu(webgpu):
    for case in CASES:
        agree_with_pillow(*case)


def test_sizes_and_directions():
    assert [F.resize(PICTURE, 9).size, F.resize(PICTURE, 9, max_size=10).size] == [(11, 9), (10, 8)]
    assert np.array_equal(F.center_crop(PICTURE, (4, 4)), PIXELS[7:11, 10:14])
    assert np.array_equal(F.pad(PICTURE, (1, 2), 0, "edge"), np.pad(PIXELS, ((2, 2), (1, 1), (0, 0)), "edge"))
    assert np.array_equal(F.ten_crop(PICTURE, 5)[7], PIXELS[-5:, :-6:-1])
    square = pw.tensor(BYTES[:, :6, :8])
    assert np.array_equal(F.rotate(square, 90, expand=True), np.rot90(square.numpy(), axes=(1, 2)))
    assert np.array_equal(F.affine(square, 0, (2, 1), 1, 0)[:, 1:, 2:], square[:, :-1, :-2])


def test_floats_follow_their_formulas():
    image = F.to_tensor(PICTURE)
    assert np.array_equal(image, FLOATS) and np.array_equal(F.convert_image_dtype(image, pw.uint8), BYTES)
    assert F.to_pil_image(pw.tensor(BYTES)) == F.to_pil_image(PIXELS) == PICTURE

    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in PIXELS.reshape(-1, 3) / 255]
    turned = np.reshape([colorsys.hsv_to_rgb((h - 0.2) % 1, s, v) for h, s, v in hsv], PIXELS.shape)
    np.testing.assert_allclose(F.adjust_hue(image, -0.2).permute(1, 2, 0), turned, atol=1e-5)
    assert np.abs(np.array(F.adjust_hue(PICTURE, -0.2)) - 255 * turned).max() < 8  # Pillow's hue is a byte

    weights = torch.exp(-0.5 * (torch.arange(-1.0, 2)[:, None] / 0.5) ** 2 - 0.5 * torch.arange(-2.0, 3) ** 2)
    padded = torch.nn.functional.pad(torch.tensor(FLOATS[:, None]), (2, 2, 1, 1), "reflect")
    blurred = torch.conv2d(padded, (weights / weights.sum())[None, None])[:, 0]
    np.testing.assert_allclose(F.gaussian_blur(image, (5, 3), (1, 0.5)), blurred, atol=1e-6)
    assert (
        np.abs(F.to_tensor(F.gaussian_blur(PICTURE, (5, 3), (1, 0.5))).numpy() - blurred.numpy()).max()
        < 0.002
    )


def test_normalizing_is_the_same_with_and_without_a_gradient():
    mean, std, image = [0.1, 0.2, 0.3], [0.5, 0.25, 2], pw.tensor(FLOATS, requires_grad=True)
    (made := T.Normalize(mean, std)(image)).sum().backward()
    assert made.tolist() == F.normalize(image.detach(), mean, std).tolist()
    np.testing.assert_allclose(made.permute(1, 2, 0), (PIXELS / 255 - mean) / std, atol=1e-6)
    assert image.grad[:, 0, 0].tolist() == [2, 4, 0.5]


RANDOM = {
    "RandomCrop": ((20, 9), 1, True),
    "RandomResizedCrop": (8,),
    "RandomHorizontalFlip": (),
    "RandomRotation": (40,),
    "RandomAffine": (10, (0.2, 0.1), (0.8, 1.2), 5),
    "RandomPerspective": (),
    "ColorJitter": (0.4, 0.4, 0.4, 0.1),
    "RandomGrayscale": (0.5,),
    "GaussianBlur": (3,),
    "RandomErasing": (0.7, (0.1, 0.3), (0.5, 2), (1, 2, 3)),
    "RandomSolarize": (99,),
    "RandAugment": (4,),
    "TrivialAugmentWide": (),
}


@pytest.mark.parametrize("name", RANDOM)
def test_a_random_transform_follows_the_seed_and_treats_an_examples_images_alike(name):
    first, second, image = (
        getattr(T, name)(*RANDOM[name]),
        getattr(v2, name)(*RANDOM[name]),
        v2.ToImage()(PIXELS),
    )
    made = [first(image).tolist() for _ in range(8)]
    assert any(each != made[0] for each in made)
    pw.manual_seed(0)
    for expected in made:
        one, other = second(image, {"image": v2.ToImage()(PICTURE), "label": pw.tensor(3)})
        assert one.tolist() == other["image"].tolist() == expected and other["label"] == 3


def test_drawn_boxes_keep_to_their_ranges():
    boxes = np.array([T.RandomResizedCrop.get_params(PICTURE, (0.3, 0.5), (1, 2)) for _ in range(200)])
    (top, left, height, width), area = boxes.T, 18 * 23
    assert (top.min(), left.min(), (top + height).max(), (left + width).max()) == (0, 0, 18, 23)
    assert 0.27 < (height * width).min() / area < 0.33 and 0.47 < (height * width).max() / area < 0.54
    assert (width >= height).all() and (width / height).max() > 1.8
    assert T.RandomResizedCrop.get_params(PICTURE, (2, 3), (0.5, 1)) == (0, 2, 18, 18)
    assert {T.RandomCrop.get_params(PICTURE, (17, 23)) for _ in range(30)} == {(0, 0, 17, 23), (1, 0, 17, 23)}


@pytest.mark.parametrize("version", [T, v2], ids=["v1", "v2"])
def test_transforms_combine(version):
    steps = [version.Lambda(lambda text: text + "a"), version.Lambda(lambda text: text + "b")]

    def results(transform):
        return {transform("") for _ in range(30)}

    assert results(version.Compose(steps)) == {"ab"} and results(version.RandomApply(steps)) == {"", "ab"}
    assert results(version.RandomOrder(steps)) == {"ab", "ba"}
    assert results(version.RandomChoice(steps, [0, 1])) == {"b"}


def test_a_v2_pipeline_changes_the_image_and_leaves_the_label():
    steps = [v2.ToImage(), v2.CenterCrop(4), v2.ToDtype(pw.float32, scale=True), v2.Normalize([0.5], [2])]
    image, label = v2.Compose(steps)(PICTURE, pw.tensor([7]))
    np.testing.assert_allclose(image, (FLOATS[:, 7:11, 10:14] - 0.5) / 2, atol=1e-7)
    assert label.tolist() == [7] and label.dtype is pw.int64


def test_boxes_and_layers():
    boxes = pw.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2], [4, 0, 5, 2]])
    np.testing.assert_allclose(ops.box_iou(boxes[:1], boxes), [[1, 1 / 3, 0]], atol=1e-7)
    np.testing.assert_allclose(ops.generalized_box_iou(boxes[:1], boxes), [[1, 1 / 3, -0.4]], atol=1e-7)
    distances = [[1, 1 / 3 - 1 / 13, -(3.5**2) / 29]]
    np.testing.assert_allclose(ops.distance_box_iou(boxes[:1], boxes), distances, atol=1e-6)
    unlike = (2 / np.pi * (np.arctan(1) - np.arctan(0.5))) ** 2
    complete = ops.complete_box_iou(boxes[:1], boxes[2:]).item()
    assert complete == pytest.approx(distances[0][2] - unlike**2 / (1 + unlike))
    assert ops.box_convert(ops.box_convert(boxes, "xyxy", "xywh"), "xywh", "cxcywh")[2].tolist() == [
        4.5,
        1,
        1,
        2,
    ]
    assert ops.nms(boxes, pw.tensor([0.2, 0.9, 0.5]), 0.3).tolist() == [1, 2]

    state = {name: pw.rand(3) for name in ("weight", "bias", "running_mean", "running_var")}
    (frozen := ops.FrozenBatchNorm2d(3)).load_state_dict(state)
    expected = pw.functional.batch_norm(image := pw.tensor(FLOATS[None]), **state)
    np.testing.assert_allclose(frozen(image), expected, atol=1e-5)
    rows = ops.StochasticDepth(0.75, "row")(pw.ones(400, 2))
    assert set(map(tuple, rows.tolist())) == {(0, 0), (4, 4)} and abs(rows.mean().item() - 1) < 0.3


def test_mistakes_are_named():
    image = pw.tensor(FLOATS)
    for action, message in [
        (lambda: F.resize(PIXELS, 4), "got ndarray; see ToTensor"),
        (lambda: F.to_tensor(image), "expected a PIL image or an array"),
        (lambda: F.normalize(PICTURE, 0, 1), "put ToTensor"),
        (lambda: F.normalize(image[:1], [0] * 3, [1] * 3), "a channel for each"),
        (lambda: F.normalize(image, 0, [1, 0, 1]), "must not be 0"),
        (lambda: F.resize(image, 4, T.InterpolationMode.LANCZOS), "a tensor's interpolation"),
        (lambda: F.equalize(image), "uint8"),
        (lambda: T.RandomCrop(20)(image), "pad_if_needed"),
        (lambda: T.Resize((1, 2, 3)), "1 or 2 numbers"),
        (lambda: T.ColorJitter(hue=0.6), "hue"),
        (lambda: T.GaussianBlur(4), "odd"),
        (lambda: T.RandomHorizontalFlip(2), "probability"),
        (lambda: v2.RandomCrop(2)(PICTURE, PICTURE.resize((4, 4))), "differ in size"),
        (lambda: list(pw.utils.data.DataLoader([PICTURE])), "add ToTensor"),
        (lambda: names_of("torchvision.models")["vgg16"](pretrained=True), "untrained.*load_pretrained"),
    ]:
        with pytest.raises(pw.Error, match=message):
            action()
