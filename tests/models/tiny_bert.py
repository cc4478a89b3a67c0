"""A BERT with random weights, as sentence-transformers saves one, for tests that need no hub."""

import json
import string
from functools import cache

import numpy as np
from safetensors.numpy import save

GOOD = ["good", "great", "lovely", "tasty", "kind"]
BAD = ["bad", "awful", "cold", "rude", "slow"]
THINGS = ["food", "service", "room", "staff", "soup", "view", "bread", "waiter"]
_LETTERS = string.ascii_lowercase + string.digits
VOCAB = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "was", "and", "very", "##ly", "##ness"),
    *(*GOOD, *BAD, *THINGS, *string.punctuation, *_LETTERS, *(f"##{each}" for each in _LETTERS)),
]


@cache
def bert_files(width=16, layers=2, positions=64):
    """Its files by name."""
    shapes = {
        "embeddings.word_embeddings": (len(VOCAB), width),
        "embeddings.position_embeddings": (positions, width),
        "embeddings.token_type_embeddings": (2, width),
        "embeddings.LayerNorm": (width,),
    }
    block = dict.fromkeys(("self.query", "self.key", "self.value", "output.dense"), (width, width))
    block = {f"attention.{name}": shape for name, shape in block.items()}
    block |= {"intermediate.dense": (2 * width, width), "output.dense": (width, 2 * width)}
    block |= {"attention.output.LayerNorm": (width,), "output.LayerNorm": (width,)}
    shapes |= {f"encoder.layer.{n}.{name}": shape for n in range(layers) for name, shape in block.items()}
    random, weights = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        spread = 1 if "word" in name else 0.1
        weights[f"{name}.weight"] = random.normal(len(shape) == 1, spread, shape).astype(np.float32)
        if not name.endswith("_embeddings"):
            weights[f"{name}.bias"] = random.normal(0, 0.1, shape[0]).astype(np.float32)
    steps = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    contents = {
        "config.json": {
            "model_type": "bert",
            "vocab_size": len(VOCAB),
            "hidden_size": width,
            "num_hidden_layers": layers,
            "num_attention_heads": 2,
            "intermediate_size": 2 * width,
            "max_position_embeddings": positions,
        },
        "modules.json": [
            {"path": path, "type": f"sentence_transformers.models.{x}"} for path, x in steps.items()
        ],
        "1_Pooling/config.json": {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True},
        "tokenizer_config.json": {"do_lower_case": True, "tokenizer_class": "BertTokenizer"},
    }
    files = {name: json.dumps(content).encode() for name, content in contents.items()}
    return files | {"vocab.txt": "\n".join([*VOCAB, ""]).encode(), "model.safetensors": save(weights)}


def write_bert(folder, **sizes):
    for name, content in bert_files(**sizes).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def reviews(count=120, seed=0):
    """Pairs of a text and "pos" or "neg", which a head on the random encoder can learn."""
    random, pairs = np.random.default_rng(seed), []
    for place in range(count):
        words = GOOD if place % 2 else BAD
        parts = [
            f"the {random.choice(THINGS)} was {random.choice(words)}" for _ in range(random.integers(2, 5))
        ]
        pairs.append((" and ".join(parts).capitalize() + ".", "pos" if place % 2 else "neg"))
    return pairs


def reviews_csv(count=120, seed=0):
    return "".join(f"{text},{label}\n" for text, label in [("text", "label"), *reviews(count, seed)])


def mixed_csv(count=120, seed=0):
    """Two texts, a number and a category, which all add to the score. Some of the cons are empty."""
    random, lines = np.random.default_rng(seed), ["pros,stars,cons,city,score"]
    for place in range(count):
        (pros, liked), (cons, disliked) = (reviews(2, [seed, place, n])[random.integers(2)] for n in range(2))
        cons, disliked = (cons, disliked) if place % 7 else ("", "")
        stars, city = random.integers(1, 6), random.choice(["Oslo", "Rome"])
        score = stars + 2 * (city == "Rome") + 2 * (liked == "pos") - 2 * (disliked == "neg")
        lines.append(f"{pros},{stars},{cons},{city},{score + random.normal(0, 0.1):.2f}")
    return "\n".join(lines) + "\n"
