"""What smaller packages do: pick a backend by class, pose as a tensor, call aten, borrow a line search."""

import copy
import multiprocessing
import pickle
import urllib

import torch
import torch.nn.functional as F
from fixed import normal
from torch.optim.lbfgs import _cubic_interpolate, _strong_wolfe


def show(*tensors):
    for each in tensors:
        print(tuple(each.shape), [f"{x:.4f}" for x in each.flatten().tolist()])


x = normal(3, 4)
things = [x, torch.nn.Parameter(x), x.shape, x.dtype, torch.bool, torch.device("cpu")]
print([type(each) for each in things], type(x * 1j).__module__)
for copies in (pickle.loads(pickle.dumps(things)), copy.deepcopy(things)):
    print([type(each).__name__ for each in copies], copies[2:], torch.equal(copies[1], x))
print(pickle.loads(pickle.dumps(x * 1j)).dtype, torch.typename(3), torch.typename(torch.Size([])))

print(multiprocessing.connection.__name__, urllib.request.__name__)  # PyTorch has imported them


class LowRank:
    def __init__(self, left, right):
        self.left, self.right, self.shape = left, right, torch.Size([len(left), len(right)])

    def dim(self):
        return 2

    def size(self, dim):
        return self.shape[dim]

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is torch.cat:
            return "joined"
        if func not in (F.linear, torch.matmul, torch.sin):
            return NotImplemented
        return func(*(a.left.outer(a.right) if isinstance(a, cls) else a for a in args), **kwargs or {})


weight = LowRank(normal(2).requires_grad_(), normal(4))
F.linear(x, weight).square().sum().backward()
show(weight.left.grad, torch.matmul(weight, x.T), torch.sin(weight))
print(torch.cat([x, weight]), torch.nn.init._calculate_fan_in_and_fan_out(weight))
try:
    torch.cos(weight)
except TypeError:
    print("not taken")

aten = torch.ops.aten
show(aten.slice(x, 1, 0, -1, 2), aten.slice.Tensor(x, 0, 1), aten.add.Tensor(x, x, alpha=2))
show(aten.where.self(x > 0, x, -x), aten.sum.dim_IntList(x, [1], True), aten.cat.default([x, x], 1))
show(aten.index.Tensor(x, [None, torch.tensor([3, 0])]), aten.constant_pad_nd(x, [1, 0], 2.0))
show(aten.sigmoid_backward(x, x), aten.tanh_backward(x, x), aten.gelu(x), aten.transpose.int(x, 0, 1))
print({aten.mm.default: 1}[aten.mm.default], aten.add.Tensor is aten.add.Scalar, aten.mm.default)
try:
    torch.ops.load_library("absent.so")
except OSError:
    print("no library")

leaf = x.clone().requires_grad_()
out = leaf.select_scatter(leaf[0].square(), 0, 2).slice_scatter(leaf[:, :2].sin(), 1, 1, None, 2)
out = torch.diagonal_scatter(out, leaf[:, 0], 1).sinh_()
out.sum().backward()
show(out, leaf.grad, torch.log1p_(x.abs()), x.clone().greater_(0), x.abs().xlogy_(x.abs()), x.msort())
print(torch.empty_strided((2, 3), (1, 2)).stride(), (x * 1j).isreal().any().item(), x.is_conj())


def along(start, t, direction):
    point = start + t * direction
    return float(point.pow(4).sum()), 4 * point**3


start = normal(5)
loss, gradient = along(start, 0, start)
found = _strong_wolfe(along, start, 1.0, -gradient, loss, gradient, -gradient.dot(gradient), c2=0.1)
print(f"{found[0]:.4f} {found[2]:.4f}", found[3])
print(f"{_cubic_interpolate(*torch.tensor([0.0, 1.0, -2.0, 1.0, 0.5, 1.5])):.4f}")
