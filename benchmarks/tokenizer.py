"""Seconds to learn 8,000 merges from a sample of a large text, and to encode all of it, as `train` does.

A text file that is too small is made up to size. Repeating it would flatter the encoder, which remembers
words; so its words are shuffled, and some are spliced into new ones, as a real corpus keeps bringing them.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import pytensor_wgpu as pw

NEW_WORDS = 0.05  # of all: more than in English prose


def write_corpus(seed_text: str, path: Path, size: int) -> None:
    random, words = np.random.default_rng(0), np.array(seed_text.split(), object)
    with path.open("wb") as file:
        while file.tell() < size:
            drawn = random.choice(words, 200_000)
            new = random.choice(len(drawn), int(NEW_WORDS * len(drawn)), replace=False)
            drawn[new] = [
                a[:4] + b[-4:] for a, b in zip(drawn[new], random.choice(words, len(new)), strict=True)
            ]
            file.write("".join(" ".join(line) + "\n" for line in drawn.reshape(-1, 10)).encode())


def timed(path: Path, merges: int) -> dict[str, float]:
    starts: dict[str, float] = {}

    def note(stage: str, done: int, total: int) -> None:
        starts.setdefault(stage, time.perf_counter())

    begin = time.perf_counter()
    data = pw.data.load(path, tokenizer="bpe", vocab_size=257 + merges, progress=note)
    end = time.perf_counter()
    return {
        "megabytes": round(path.stat().st_size / 1e6),
        "merges": data.tokenizer.vocab_size - 257,
        "tokens": data.details["tokens"],
        "learning_s": round(starts["Tokenising"] - begin, 1),
        "encoding_s": round(end - starts["Tokenising"], 1),
        "total_s": round(end - begin, 1),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--megabytes", type=float, default=200)
    parser.add_argument("--merges", type=int, default=8000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PYTENSOR_WGPU_CACHE"] = folder  # so that no earlier run's work is found
        corpus, wanted = options.text, int(options.megabytes * 1e6)
        if corpus.stat().st_size < wanted:
            write_corpus(corpus.read_text("utf-8"), corpus := Path(folder, "corpus.txt"), wanted)
        print(json.dumps(timed(corpus, options.merges)))
