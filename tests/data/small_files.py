"""Small files of each kind, made from a seed."""

import csv
import io
import json

import numpy as np

from pytensor_wgpu.data import Upload

WORDS = {"no": ["dull", "slow", "cold", "stale", "rude"], "yes": ["fine", "quick", "warm", "fresh", "kind"]}
FILLERS = ["the", "soup", "bread", "waiter", "room", "tea", "was", "and", "very", "rather", "today", "again"]


def sentences(count, seed=0):
    """Each with its label, which one of its words gives away."""
    rng, labels = np.random.default_rng(seed), [["no", "yes"][n % 2] for n in range(count)]
    return [(" ".join([*rng.choice(FILLERS, 7), rng.choice(WORDS[each])]), each) for each in labels]


def file(name, rows):
    """`rows` are dicts, in the format that the name says."""
    cells = [[json.dumps(x) if isinstance(x, list) else x for x in row.values()] for row in rows]
    if name.endswith(".jsonl"):
        return Upload(name, "\n".join(map(json.dumps, rows)).encode())
    if name.endswith(".json"):
        return Upload(name, json.dumps(rows, indent=1).encode())
    if name.endswith(".parquet"):
        import pyarrow
        from pyarrow import parquet

        parquet.write_table(pyarrow.Table.from_pylist(rows), buffer := io.BytesIO())
        return Upload(name, buffer.getvalue())
    if name.endswith(".xlsx"):
        import openpyxl

        book = openpyxl.Workbook()
        for row in [list(rows[0]), *cells]:
            book.active.append(row)
        book.save(buffer := io.BytesIO())
        return Upload(name, buffer.getvalue())
    csv.writer(text := io.StringIO()).writerows([list(rows[0]), *cells])
    return Upload(name, text.getvalue().encode())


def arrays(name, **named):
    np.savez(buffer := io.BytesIO(), **named)
    return Upload(name, buffer.getvalue())


def texts(count, folder="", seed=0, suffix=".txt"):
    return [
        Upload(f"{folder}{label}/{n}{suffix}", text.encode())
        for n, (text, label) in enumerate(sentences(count, seed))
    ]


def written(folder, uploads):
    for each in uploads:
        (folder / each.name).parent.mkdir(parents=True, exist_ok=True)
        (folder / each.name).write_bytes(each.content)
    return folder
