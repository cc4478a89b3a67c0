"""Small files such as a visitor might bring, each easy to learn from."""

import io
import zipfile

import numpy as np
from PIL import Image

MARKUP = "<img src=x onerror=alert(1)>"


def table(rows=120, first="length"):
    """A fruit is a melon if it is long."""
    draws = np.random.default_rng(0)
    lines = [f"{first},colour,fruit"]
    for row in range(rows):
        length = (30 if row % 2 else 5) + draws.normal()
        lines.append(f"{length:.2f},{draws.choice(['green', 'yellow'])},{'melon' if row % 2 else 'plum'}")
    return "\n".join(lines).encode()


def rows(header, row, count=60):
    return "\n".join([header, *map(row, range(count))]).encode()


def dated(count=60):
    """No day is above 12, so either part could be the month."""
    return rows(
        "born,size,label", lambda n: f"{n % 12 + 1}/{n % 5 + 2}/19{n + 10},{n % 7},{'ab'[n % 2]}", count
    )


def series():
    hours = np.arange(400)
    times = np.datetime64("2024-01-01T00:00") + hours.astype("timedelta64[h]")
    loads = 50 + 10 * np.sin(hours * np.pi / 6) + hours / 100
    return "\n".join(
        ["time,load", *(f"{time},{load:.3f}" for time, load in zip(times, loads, strict=True))]
    ).encode()


def text():
    return b"the quick brown fox jumps over the lazy dog. " * 200


def images():
    """A light bar on a dark ground, upright or level."""
    files = {}
    for number in range(40):
        pixels = np.zeros((8, 8), np.uint8)
        place = 2 + number // 2 % 3
        pixels[1:7, place : place + 1 + number // 6 % 2] = 175 + 2 * number
        Image.fromarray(pixels.T if number % 2 else pixels).save(png := io.BytesIO(), "PNG")
        files[f"{'level' if number % 2 else 'upright'}/{number}.png"] = png.getvalue()
    return files


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def photos(count=12, folder="fruit"):
    """Larger than any image that is learnt from nothing. A class has its own colour."""
    files, draws = {}, np.random.default_rng(count)
    for number in range(count):
        colour = [200, 40, 40] if number % 2 else [40, 200, 40]
        pixels = (colour + draws.integers(-40, 40, (9, 12, 3))).astype(np.uint8)
        Image.fromarray(pixels).resize((96, 72)).save(png := io.BytesIO(), "PNG")
        files[f"{folder}/{'ripe' if number % 2 else 'green'}/{number}.png"] = png.getvalue()
    return files
