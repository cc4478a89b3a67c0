"""A character GPT in the style of a research repository: mixed precision, compile, and a checkpoint."""

import io
import math
import os
from dataclasses import asdict, dataclass

import numpy as np
import torch
import torch.distributed as dist
import torch.nn as nn
from fixed import initialise, rng
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

torch.backends.cuda.matmul.allow_tf32 = True
torch.backends.cudnn.benchmark = True
torch.set_float32_matmul_precision("high")
device = "cuda" if torch.cuda.is_available() else "cpu"


@dataclass
class Config:
    vocabulary: int
    width: int = 16
    heads: int = 2
    context: int = 8


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.heads = config.heads
        self.norm = nn.LayerNorm(config.width)
        self.qkv = nn.Linear(config.width, 3 * config.width, bias=False)
        self.mlp = nn.Sequential(nn.Linear(config.width, 32), nn.GELU(), nn.Linear(32, config.width))
        size = config.width // config.heads
        angles = torch.outer(
            torch.arange(config.context, dtype=torch.float64),
            100.0 ** -torch.linspace(0, 1, size // 2, dtype=torch.float64),
        ).float()
        self.register_buffer("turns", torch.polar(torch.ones_like(angles), angles), persistent=False)

    def rotate(self, x):
        pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2).contiguous())
        return torch.view_as_real(pairs * self.turns[: x.size(2)]).flatten(3)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(self.rotate(q), self.rotate(k), v, is_causal=True)
        return x + self.mlp(mixed.transpose(1, 2).reshape_as(x))


class Model(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.parts = nn.ModuleDict(
            {"tokens": nn.Embedding(config.vocabulary, config.width), "block": Block(config)}
        )
        self.head = nn.Linear(config.width, config.vocabulary, bias=False)
        self.head.weight = self.parts.tokens.weight

    def forward(self, ids):
        return self.head(self.parts.block(self.parts.tokens(ids)))


text = "the rain in spain stays mainly in the plain. " * 4
letters = sorted(set(text))
data = torch.from_numpy(np.array([letters.index(each) for each in text], np.int16)).long()
config = Config(len(letters))
model = initialise(Model(config)).to(device)
if int(os.environ.get("WORLD_SIZE", 1)) > 1:
    dist.init_process_group("gloo")
    model = DistributedDataParallel(model)
groups = [
    {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": 0.1},
    {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
]
optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=device == "cuda")
scaler = torch.amp.GradScaler(device, init_scale=256.0)

for step in range(12):
    for group in optimizer.param_groups:
        group["lr"] = 0.01 * (1 + math.cos(math.pi * step / 12))
    starts = torch.tensor(rng.integers(0, len(data) - config.context - 1, 4))
    x = torch.stack([data[i : i + config.context] for i in starts]).to(device, non_blocking=True)
    y = torch.stack([data[i + 1 : i + 1 + config.context] for i in starts]).to(device)
    loss = F.cross_entropy(model(x).view(-1, config.vocabulary), y.view(-1), ignore_index=-1)
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad(set_to_none=True)
    if step % 4 == 3:
        print(f"step {step}: loss {loss.item():.4f}, norm {norm:.4f}")

file = io.BytesIO()
torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "config": asdict(config)}, file)
file.seek(0)
checkpoint = torch.load(file, map_location=device, weights_only=True)
twin = Model(Config(**checkpoint["config"])).to(device).eval()
print(twin.load_state_dict(checkpoint["model"]))
twin = torch.compile(twin, backend="eager")
ids = data[None, : config.context].to(device)
with torch.inference_mode():
    for _ in range(6):
        ids = torch.cat((ids, twin(ids[:, -config.context :])[:, -1].argmax(-1, keepdim=True)), dim=1)
print("".join(letters[i] for i in ids[0]), ids.shape, ids.dtype)
with torch.no_grad(), torch.autocast(device, dtype=torch.bfloat16):
    print(model.head(model.parts.tokens(ids)).dtype)
