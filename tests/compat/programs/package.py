"""What large packages do: build on "meta", define ops, and ask PyTorch's private modules."""

import math

import torch
import torch.utils._pytree as pytree
from torch import nn


def show(*tensors):
    for each in tensors:
        print([f"{x:.4f}" if isinstance(x, float) else x for x in each.flatten().tolist()])


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Dropout(0.0), nn.Linear(4, 2))


with torch.device("meta"):
    assigned, filled = network(), network()
    out = assigned(torch.randn(5, 3))
out.sum().backward()
print(out.shape, out.device.type, assigned[0].weight.grad.is_meta, torch.ones(1).is_meta)
state = {name: torch.arange(p.numel()).view(p.shape).sin() for name, p in filled.named_parameters()}
assigned.load_state_dict(state, assign=True)
filled.to_empty(device=torch.get_default_device()).load_state_dict(state)
x = torch.arange(6.0).view(2, 3).cos()
show(assigned(x), filled(x))


@torch.library.custom_op("example::scaled_sine", mutates_args=())
def scaled_sine(x: torch.Tensor, scale: float = 2.0) -> torch.Tensor:
    return x.sin() * scale


def remember(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])
    ctx.scale = inputs[1]


# Not the true derivative, so that the output shows which one was used.
scaled_sine.register_autograd(
    lambda ctx, g: (g * ctx.saved_tensors[0] * ctx.scale, None), setup_context=remember
)
torch.library.register_fake("example::scaled_sine", lambda x, scale=2.0: torch.empty_like(x))
library = torch.library.Library("example", "FRAGMENT")
library.define("cube(Tensor x) -> Tensor")
library.impl("cube", lambda x: x**3, "CompositeImplicitAutograd")
y = scaled_sine(assigned(x)) + torch.ops.example.scaled_sine.default(assigned(x), scale=0.5)
torch.ops.example.cube(y).sum().backward()
norm = nn.utils.get_total_norm([p.grad for p in assigned.parameters()])
nn.utils.clip_grads_with_norm_(assigned.parameters(), 0.5, norm)
show(y, norm, assigned[0].weight.grad)
print(scaled_sine(out).shape)

# Two tensors swap their values through their bytes.
a, b = x.clone(), x * -1.001
for target, source in ((a, b), (b, a), (a, b)):
    target.view(torch.uint8).bitwise_xor_(source.view(torch.uint8))
halves = torch.tensor([[1.5, -2.0, 0.25, 3.0]]).half()
show(a, b, halves.view(torch.int32), halves.view(torch.float32), halves.view(torch.uint8).view(torch.int16))

# Buckets of distances, where the logarithm of 0 is cast and then masked out.
distance = torch.arange(12)
far = 4 + (torch.log(distance / 4) / math.log(5) * 4).long()
show(torch.where(distance < 4, distance, far))

first, second = torch.futures.Future(), torch.futures.Future()
total = torch.futures.collect_all([first, second]).then(lambda both: sum(f.value() for f in both.wait()))
second.set_result(2)
print(total.done())
first.set_result(3)
print(total.wait())

print(
    pytree._dict_unflatten(*pytree._dict_flatten({"a": 1})), pytree._get_node_type([]), pytree.tree_is_leaf(x)
)
print(torch._C._nn._parse_to("cpu", torch.half, True)[1:], x.layout == torch.sparse_coo, x.is_inference())
for dtype in (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz):
    print(torch.finfo(dtype).max, torch.finfo(dtype).eps, math.log2(torch.finfo(dtype).tiny))
print(torch.iinfo(torch.uint16).max, "USE_MKL" in torch.__config__.show())
