"""A transformer learns to write stories, one character at a time: python examples/character_gpt.py"""

import asyncio
import time

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu import optim

STEPS = 2000
SECONDS = 60  # it stops sooner on a slow device
BATCH, CONTEXT = 16, 32

pw.manual_seed(0)
data = pw.data.load("stories", tokenizer="char")  # or the path of your own text
tokenizer = data.tokenizer
text = pw.tensor(data.train.tokens.astype("int32"))

model = pw.models.GPT(tokenizer.vocab_size, CONTEXT, n_layer=2, n_head=4, n_embd=64)
optimizer = optim.AdamW(model.parameters(), lr=3e-3)


def step():
    starts = pw.randint(len(text) - CONTEXT, (BATCH, 1))  # on the device, so a step uploads nothing
    windows = text[starts + pw.arange(CONTEXT + 1)]  # (B, T + 1)
    logits = model(windows[:, :-1])  # (B, T, vocabulary)
    loss = F.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


async def write(prompt, length):
    print(f"\n{prompt}", end="")
    sampler = pw.models.Sampler(model, stride=CONTEXT // 2)
    async for token in sampler.generate_async(tokenizer.encode(prompt), length, temperature=0.7):
        print(tokenizer.decode([token]), end="", flush=True)
    print()


async def main():
    began = time.monotonic()
    for number in range(1, STEPS + 1):
        loss = step()
        if number == 1 or number % 10 == 0:
            print(f"step {number:4}  loss {await loss.numpy_async():.3f}")
            if time.monotonic() - began > SECONDS:
                break
    await write("One day", 200)


asyncio.run(main())
