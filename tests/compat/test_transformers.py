"""Hugging Face's transformers, which uses much of PyTorch, loads, trains and generates on this library."""

import json

import pytest

from .running import run

PROGRAM = """
import json, torch, transformers

model = transformers.AutoModelForCausalLM.from_pretrained(folder)
tokens = torch.tensor([[5, 9, 3, 17]])
loss = model(tokens, labels=tokens).loss
loss.backward()
generated = model.generate(tokens, max_new_tokens=4, do_sample=False)
found = [loss.item(), *model.model.embed_tokens.weight.grad[9].tolist(), *generated[0].tolist()]
"""


@pytest.mark.long
def test_a_llama_agrees(tmp_path):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=30, **sizes)).save_pretrained(tmp_path)
    exec(PROGRAM, theirs := {"folder": tmp_path})
    (tmp_path / "program.py").write_text(f"folder = '.'{PROGRAM}print(json.dumps(found))")
    result = run("--device", "cpu", "program.py", cwd=tmp_path, HF_HUB_OFFLINE="1")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == pytest.approx(theirs["found"], abs=1e-5)
