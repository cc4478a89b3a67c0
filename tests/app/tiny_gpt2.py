"""A pretrained model's folder, small enough to upload, in the hub's layout."""

import json

import safetensors.numpy

import pytensor_wgpu as pw


def files():
    saved = pw.data.BPETokenizer.train("the cat sat on the mat. " * 20, 264).to_json()
    sizes = {"vocab_size": len(saved["vocab"]), "n_layer": 2, "n_head": 2, "n_embd": 16}
    model = pw.models.GPT(block_size=16, **sizes)
    weights = {name: value.numpy() for name, value in model.transformer.state_dict().items()}
    weights |= {name: value.T.copy() for name, value in weights.items() if ".c_" in name}
    return {
        "config.json": json.dumps({"model_type": "gpt2", "n_positions": 16, **sizes}).encode(),
        "model.safetensors": safetensors.numpy.save(weights),
        "vocab.json": json.dumps({token: number for number, token in enumerate(saved["vocab"])}).encode(),
        "merges.txt": "\n".join(["#version: 0.2", *saved["merges"]]).encode(),
    }
