"""What a camera might see: two kinds of things that move over a table. It needs no pytest."""

import io

import numpy as np
from PIL import Image, ImageDraw

SIZE = 320, 240


def frame(scene, number):
    """A ball or a chequered box, in another place in each frame. The left side is darker."""
    draws = np.random.default_rng([number, scene == "ball"])
    ground = np.linspace(110, 220, SIZE[0])[:, None] * [1, 0.95, 0.85] + draws.normal(0, 3, (*SIZE[::-1], 3))
    image = Image.fromarray(ground.clip(0, 255).astype(np.uint8))
    pen, x, y = ImageDraw.Draw(image), 160 + 35 * np.sin(number / 3), 120 + 25 * np.cos(number / 5)
    if scene == "ball":
        pen.ellipse([x - 60, y - 60, x + 60, y + 60], "orangered")
        pen.ellipse([x - 35, y - 40, x - 10, y - 20], "mistyrose")
    else:
        for row, column in np.ndindex(5, 5):
            left, top = x - 60 + 24 * column, y - 60 + 24 * row
            pen.rectangle([left, top, left + 24, top + 24], "navy" if (row + column) % 2 else "white")
    return image


def jpeg(scene, number, side=16):
    frame(scene, number).resize((side, side)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def write_video(path, scene, numbers):
    """For Chromium's fake camera, which opens the file anew whenever it starts."""
    parts = [b"YUV4MPEG2 W%d H%d F10:1 Ip A1:1 C420jpeg\n" % SIZE]
    for number in numbers:
        luma, *chroma = frame(scene, number).convert("YCbCr").split()
        parts += [b"FRAME\n", luma.tobytes(), *(each.reduce(2).tobytes() for each in chroma)]
    path.unlink(missing_ok=True)
    path.write_bytes(b"".join(parts))
