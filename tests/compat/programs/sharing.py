"""Tensors and NumPy's arrays that share memory, and conversions that return the tensor itself."""

import numpy as np
import torch

array = np.zeros((2, 3), np.float32)
whole, column = torch.from_numpy(array), torch.as_tensor(array[:, 1])
before = whole + 1
array += 2
print(before, whole + 1, column)
column.mul_(3)
print(array.tolist(), whole[1])


def changed_and_dropped():
    values = np.arange(3)
    made = torch.from_numpy(values)
    values[0] = 7
    return made


print(changed_and_dropped())

precise = np.full(2, 0.1)
converted = torch.from_numpy(precise).float()
converted += 1
torch.from_numpy(precise)[0] = 0.5
print(converted, precise[0], precise[1] == 0.1)

order = torch.arange(6)
np.random.RandomState(0).shuffle(order.numpy())
seen = np.asarray(order[2:])
order += 10
print(order, seen.tolist())

weight = torch.nn.Parameter(torch.ones(2))
watched, optimizer = weight.detach().numpy(), torch.optim.SGD([weight], lr=0.25)
for _ in range(2):
    weight.sum().backward()
    optimizer.step()
print(watched.tolist())

counts = torch.zeros(3)
counts.cpu().numpy()[0] = 4
alias = counts.to("cpu")
counts += 1
alias[2] = 9
print(counts, alias, counts.sum().cpu())

large = np.zeros(50_000, np.float32)
data = torch.from_numpy(large)
large += 1
data[1] = 5
print(data.sum(), large[:2].tolist())

leaf = torch.nn.Parameter(torch.ones(2)).to(torch.device("cpu"))
(leaf * torch.arange(2) * torch.ones(2, dtype=torch.float64)).sum().backward()
print(isinstance(leaf, torch.nn.Parameter), leaf.grad, leaf.device, repr(leaf.device))
print(torch.arange(2) * torch.ones(2, dtype=torch.float64), leaf.to(float).dtype)
print(torch.arange(2).type(torch.Tensor))

pair = [leaf, torch.nn.Parameter(torch.ones(2))]
optimizer = torch.optim.Adam(pair, lr=0.1)
for _ in range(2):
    (pair[0] * pair[1]).sum().backward()
    torch.nn.utils.clip_grad_norm_(pair, 1.0)
    optimizer.step()
print(pair[0].data, pair[1] + 1)

state = torch.get_rng_state()
draws = torch.rand(2).tolist(), torch.rand(2, device="cpu").tolist()
torch.set_rng_state(state)
print(draws == (torch.rand(2).tolist(), torch.rand(2, device="cpu").tolist()))
