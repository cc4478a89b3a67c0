"""Hooks, the loading protocol and the module's own tables, each beside PyTorch's."""

import copy
from collections import OrderedDict

import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu import nn
from pytensor_wgpu.nn.hooks import EVERY_MODULE
from tests.compiling import counted
from tests.nn.oracle import floats

pytestmark = pytest.mark.filterwarnings("ignore:Full backward hook")


def agrees(program):
    """`program(library)` gives plain values."""
    assert program(pw) == program(torch)


def listed(gradients):
    return [None if each is None else each.tolist() for each in gradients]


@pytest.mark.parametrize("requires_grad", [True, False])
def test_backward_hooks_see_and_change_gradients(requires_grad):
    def program(lib):
        class Pair(lib.nn.Module):
            def forward(self, x, factor, y):
                return x * self.gain * factor, y + x, "note"

        layer, seen = Pair(), []
        layer.gain = lib.nn.Parameter(lib.tensor([2.0, 3.0]))
        layer.register_full_backward_pre_hook(lambda module, out: (out[0] * 10, *out[1:]))
        layer.register_full_backward_hook(lambda module, *both: seen.extend(map(listed, both)))
        if requires_grad:
            layer.register_full_backward_hook(lambda module, into, out: (-into[0], *into[1:]), prepend=True)
        x = lib.tensor([1.0, 4.0], requires_grad=requires_grad)
        first, second, _ = layer(x, 2, lib.ones(2))
        (first.sum() + 5 * second.sum()).backward()
        return seen, listed([x.grad, layer.gain.grad])

    agrees(program)


def test_a_backward_hook_must_keep_the_shapes():
    layer = nn.Tanh()
    layer.register_backward_hook(lambda module, into, out: (pw.ones(3),))
    with pytest.raises(pw.Error, match="keep a gradient's shape"):
        layer(pw.ones(2, requires_grad=True)).sum().backward()


def test_a_hook_can_run_when_forward_fails():
    def program(lib):
        layer, seen = lib.nn.Linear(2, 2), []
        layer.register_forward_hook(lambda module, args, out: seen.append("usual"))
        layer.register_forward_hook(lambda module, args, out: seen.append(out), always_call=True)
        with pytest.raises(RuntimeError):
            layer(lib.ones(3))
        return seen

    agrees(program)


def test_overrides_and_hooks_take_part_in_saving_and_loading():
    def program(lib):
        seen = []

        class Renamed(lib.nn.Linear):
            _version = 3

            def _load_from_state_dict(self, state, prefix, metadata, *rest):
                seen.append(metadata["version"])
                state[prefix + "weight"] = state.pop(prefix + "kernel")
                super()._load_from_state_dict(state, prefix, metadata, *rest)

            def get_extra_state(self):
                return {"calls": 7}

            def set_extra_state(self, state):
                seen.append(state)

        def rename(module, state, prefix, metadata):
            state[prefix + "kernel"] = state.pop(prefix + "weight") * 0 + 2

        model = lib.nn.Sequential(Renamed(2, 1), lib.nn.BatchNorm1d(1))
        model[0].register_state_dict_pre_hook(lambda module, prefix, keep_vars: seen.append(prefix))
        model[0].register_state_dict_post_hook(rename)
        model[1].register_load_state_dict_pre_hook(lambda module, state, *_: seen.append(sorted(state)))
        model.register_load_state_dict_post_hook(lambda module, keys: keys.unexpected_keys.remove("1.spare"))
        state = model.state_dict()
        state.update({"1.spare": 0, "2.weight": 0})
        del state["1.bias"]
        keys = model.load_state_dict(state, strict=False)
        with pytest.raises(RuntimeError, match=r"1\.bias"):
            model.load_state_dict(state)
        return list(state), seen, repr(keys).lstrip("_"), model[0].weight.tolist()

    agrees(program)


def test_assign_takes_the_given_tensors():
    layer, weight = nn.Linear(2, 1).requires_grad_(False), pw.ones(1, 2, dtype=pw.float16)
    layer.load_state_dict({"weight": weight}, strict=False, assign=True)
    weight += 1
    assert isinstance(layer.weight, nn.Parameter) and not layer.weight.requires_grad
    assert layer.weight.dtype is pw.float16 and layer.weight.tolist() == [[2, 2]]
    with pytest.raises(pw.Error, match=r"'bias' has shape \(3,\)"):
        layer.load_state_dict({"weight": weight, "bias": pw.ones(3)}, assign=True)


def test_a_batch_norm_loads_a_file_without_its_counter():
    state = {key: x for key, x in nn.BatchNorm1d(2).state_dict().items() if key != "num_batches_tracked"}
    assert repr(nn.BatchNorm1d(2).load_state_dict(state)) == "<All keys matched successfully>"


def test_casts_go_through_apply():
    def program(lib):
        class Metric(lib.nn.Module):
            def _apply(self, fn, recurse=True):
                self.total = fn(self.total)
                return super()._apply(fn, recurse)

        model = lib.nn.Sequential(Metric(), lib.nn.BatchNorm1d(2))
        model[0].total, model[0].scratch = lib.zeros(1), lib.nn.Buffer(lib.zeros(1), persistent=False)
        casts = model.double, model.bfloat16, lambda: model.to("cpu", lib.half), lambda: model.type(lib.float)
        tensors = lambda: (model[0].total, model[0].scratch, model[1].weight)  # noqa: E731
        found = [[str(x.dtype).split(".")[-1] for x in cast() and tensors()] for cast in casts]
        return found, list(model.state_dict()), model[1].num_batches_tracked.is_floating_point()

    agrees(program)


def test_a_subclass_may_use_short_private_names():
    class Busy(nn.Linear):
        def __init__(self):
            super().__init__(1, 1)
            for name in ("_hooks", "_settings", "_run", "_compiled", "_training", "_set", "_register"):
                setattr(self, name, "mine")

    layer = Busy().eval()
    layer.register_forward_hook(lambda module, args, out: out * 0)
    assert pw.compile(layer)(pw.ones(1)).item() == 0 and layer._training == layer._hooks == "mine"


def test_constructors_call_the_overrides_that_pytorchs_call():
    def program(lib):
        class Metrics(lib.nn.ModuleDict):
            def update(self, predictions, targets):
                raise AssertionError

        class Closed(lib.nn.LayerNorm):
            def reset_parameters(self):
                lib.nn.init.constant_(self.weight, self.eps)

        return len(Metrics()), Closed(2, eps=0.5).weight.tolist()

    agrees(program)


def test_a_list_prints_equal_neighbours_once():
    agrees(lambda lib: repr(lib.nn.ModuleList([lib.nn.Tanh(), *[lib.nn.Sequential(lib.nn.ReLU())] * 3])))


def test_a_copy_has_its_own_tables_and_handles():
    layer = nn.Identity()
    layer.handle = layer.register_forward_hook(lambda module, args, out: -out)
    deep, shallow = copy.deepcopy(layer), copy.copy(layer)
    deep.handle.remove()
    shallow._forward_hooks.clear()
    assert [each(1) for each in (layer, deep, shallow)] == [-1, 1, 1]


DIRECT_CHANGES = {
    "parameter": lambda m: m[0]._parameters.update(weight=pw.ones(3, 3)),
    "child": lambda m: m._modules.__setitem__("1", nn.Sigmoid()),
    "children": lambda m: setattr(m, "_modules", OrderedDict(reversed(m._modules.items()))),
    "hook": lambda m: m[1]._forward_hooks.__setitem__(0, lambda module, args, out: -out),
    "weight norm": lambda m: nn.utils.weight_norm(m[0]).weight_g.mul_(2),
    "parametrization": lambda m: nn.utils.parametrize.register_parametrization(m[0], "weight", nn.ReLU()),
}


@pytest.mark.parametrize("change", DIRECT_CHANGES)
@pw.no_grad()
def test_a_compiled_function_follows_a_direct_change(change):
    model, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), pw.tensor(floats(8, 3))
    run, recordings = counted(model)
    before = run(x)
    DIRECT_CHANGES[change](model)
    assert not pw.allclose(run(x), before, atol=1e-3)
    assert pw.allclose(run(x), model(x), atol=1e-6) and len(recordings) == 2


def test_a_compiled_step_follows_backward_and_global_hooks():
    layer = nn.Identity()
    run, recordings = counted(lambda x: pw.autograd.grad(layer(y := x.detach().requires_grad_()).sum(), y)[0])
    found = [run(pw.ones(1)).item()]
    with layer.register_full_backward_hook(lambda module, into, out: (into[0] * 3,)):
        found += [run(pw.ones(1)).item() for _ in range(2)]
        with EVERY_MODULE.register_forward_hook(lambda module, args, out: -out):
            found += [run(pw.ones(1)).item()]
    assert [*found, run(pw.ones(1)).item()] == [1, 3, 3, -3, 1] and len(recordings) == 4


@pw.no_grad()
def test_compiling_in_place_follows_the_settings():
    layer = nn.LeakyReLU(0.5)
    layer.compile()
    assert [layer(-pw.ones(1)).item() for _ in range(2)] == [-0.5] * 2
    twin, layer.negative_slope = copy.deepcopy(layer), 2.0
    assert (layer(-pw.ones(1)).item(), twin(-pw.ones(1)).item()) == (-2, -0.5)
    assert layer._compiled_forward.explain().replays == 1
