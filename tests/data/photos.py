"""Pictures with edges and fine detail at every scale, as photos have, and their published preprocessing."""

import io

import numpy as np
from PIL import Image, ImageOps

from pytensor_wgpu.data import Upload


def photo(width, height, seed=0):
    random, total = np.random.default_rng(seed), np.zeros((height, width, 3), np.float32)
    for cell, weight in ((max(width, height) // 5, 0.55), (max(width, height) // 40, 0.3), (2, 0.15)):
        blocks = random.integers(0, 256, (height // max(cell, 1) + 2, width // max(cell, 1) + 2, 3), np.uint8)
        total += np.float32(weight) * np.asarray(
            Image.fromarray(blocks).resize((width, height), Image.NEAREST)
        )
    return Image.fromarray(total.astype(np.uint8))


def saved(image, kind="JPEG", **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def uploads(count=6, size=(120, 90)):
    return [Upload(f"{'ab'[n % 2]}/{n}.jpg", saved(photo(*size, n))) for n in range(count)]


def published(content, size=224, resize=256, interpolation=Image.BICUBIC):
    """torchvision's Resize and CenterCrop, which timm uses, on the whole decoded image."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")
    image = image.resize([int(resize * side / min(image.size)) for side in image.size], interpolation)
    left, top = (round((side - size) / 2) for side in image.size)
    return np.asarray(image.crop((left, top, left + size, top + size))).astype(int)
