"""Time and peak memory from the start of `train` to its first step, for large tables and a large corpus.

For photos, whole commands are measured.

The files are made in a temporary folder. The corpus is read twice: the second time, it is in the cache.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

BLOCK = 10_000  # rows


def write_table(path: Path, rows: int) -> None:
    """12 columns: an id, a date, six numbers of which one has gaps, three categories and a class."""
    random = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("id,date,a,b,c,d,e,f,town,size,member,label\n")
        for start in range(0, rows, BLOCK):
            count = min(BLOCK, rows - start)
            numbers = random.normal(100, 30, (6, count)).round(2)
            columns = [
                np.arange(start, start + count),
                np.datetime64("2020-01-01") + random.integers(1500, size=count),
                *numbers[:5],
                np.where(random.random(count) < 0.1, "", numbers[5].astype(str)),
                random.choice([f"town {name}" for name in "abcdefghijklmnopqrst"], count),
                random.choice(["small", "medium", "large"], count),
                random.choice(["yes", "no"], count),
                np.where(numbers[0] + numbers[1] > 200, "high", "low"),
            ]
            cells = zip(*(column.astype(str).tolist() for column in columns), strict=True)
            file.writelines(",".join(row) + "\n" for row in cells)


def write_corpus(path: Path, text: Path, megabytes: int) -> None:
    """The text's lines, shuffled again and again."""
    random, lines = np.random.default_rng(0), text.read_bytes().splitlines(keepends=True)
    with path.open("wb") as file:
        while file.tell() < megabytes * 10**6:
            file.writelines(lines[number] for number in random.permutation(len(lines)))


def write_photos(folder: Path, source: Path, count: int, megapixels: float) -> None:
    """The source's JPEG files in their folders, enlarged and with a camera's noise, again and again."""
    random, contents = np.random.default_rng(0), []
    for path in sorted(source.rglob("*.jpg"), key=lambda each: each.name)[:10]:
        width = round((megapixels * 1e6 * 4 / 3) ** 0.5)
        pixels = np.asarray(Image.open(path).convert("RGB").resize((width, width * 3 // 4)))
        noisy = (pixels + random.integers(-4, 5, pixels.shape, np.int16)).clip(0, 255).astype(np.uint8)
        Image.fromarray(noisy).save(content := io.BytesIO(), "JPEG", quality=90)
        contents.append((path.parent.name, content.getvalue()))
    for number in range(count):
        label, jpeg = contents[number % len(contents)]
        (folder / label).mkdir(parents=True, exist_ok=True)
        (folder / label / f"{number}.jpg").write_bytes(jpeg)


def first_step(path: Path, flags: list[str]) -> str:
    """The whole command is timed, so its one validation batch and its checkpoint count too."""
    return measured(path, ["train", "--data", path.name, *flags, "--steps", "1", "--set", "val_batches=1"])


def measured(path: Path, arguments: list[str]) -> str:
    command = [sys.executable, "-m", "pytensor_wgpu", *arguments]
    environment = os.environ | {"PYTENSOR_WGPU_CACHE": str(path.parent / "cache")}
    started = time.perf_counter()
    with subprocess.Popen(
        command, cwd=path.parent, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(output)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    cpu = usage.ru_utime + usage.ru_stime
    return f"{time.perf_counter() - started:.1f} s ({cpu:.1f} s of CPU), {peak / 1e6:,.0f} MB at the peak"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[], help="such as 100000 1000000")
    parser.add_argument("--text", type=Path, help="a text file to make the corpus from")
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--tokenizer", default="char")
    parser.add_argument(
        "--photos", type=Path, help="a folder of JPEG files for each class, to make a set from"
    )
    parser.add_argument("--count", type=int, default=3000, help="of photos")
    parser.add_argument("--megapixels", type=float, default=0.3)
    parser.add_argument("--commands", nargs="+", default=["read", "train", "predict"], help="for photos")
    parser.add_argument("--device", default="webgpu")
    options = parser.parse_args()
    device = ["--device", options.device]
    with tempfile.TemporaryDirectory() as folder:
        for rows in options.rows:
            write_table(table := Path(folder, "table.csv"), rows)
            print(
                f"{rows:,} rows, {table.stat().st_size / 1e6:.0f} MB: {first_step(table, device)}", flush=True
            )
        if options.text:
            write_corpus(corpus := Path(folder, "corpus.txt"), options.text, options.megabytes)
            for turn in ("first", "second"):
                figures = first_step(corpus, [*device, "--tokenizer", options.tokenizer])
                print(f"{corpus.stat().st_size / 1e6:.0f} MB of text, {turn} time: {figures}", flush=True)
        if options.photos:
            write_photos(photos := Path(folder, "photos"), options.photos, options.count, options.megapixels)
            commands = {
                "read": ["inspect", "photos", "--set", "image_size=224"],
                "train": ["train", "--data", "photos", "--out", "run", *device],
                "predict": ["predict", "run", "photos", *device],
            }
            for name in options.commands:
                figures = measured(photos, commands[name])
                print(f"{options.count:,} photos of {options.megapixels:g} MP, {name}: {figures}", flush=True)
