"""A tiny model of the GPT-2 family, written by the transformers library."""

import json

import torch
import transformers

from pytensor_wgpu.data import BPETokenizer

TEXT = "the cat sat on the mat. the dog sat on the log. " * 30


def write_gpt2(folder, shard_size="1GB", **settings):
    saved = BPETokenizer.train(TEXT, 264).to_json()
    sizes = {"n_positions": 16, "n_embd": 16, "n_layer": 2, "n_head": 2, "vocab_size": 264}
    config = transformers.GPT2Config(**sizes | {"bos_token_id": 263, "eos_token_id": 263} | settings)
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(config).eval()
    for param in model.parameters():  # zeros and ones would hide a misplaced bias or gain
        torch.nn.init.normal_(param, std=0.4)
    model.save_pretrained(folder, max_shard_size=shard_size)
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(saved["vocab"])}))
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *saved["merges"]]), "utf-8")
    return model
