import copy

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu import nn


def make_tree(library):
    n = library.nn

    class Tree(n.Module):
        def __init__(self):
            super().__init__()
            self.first = n.Linear(2, 2)
            self.gain = n.Parameter(library.ones(2))
            self.register_buffer("count", library.tensor(3))
            self.register_buffer("scratch", library.zeros(2), persistent=False)
            self.register_parameter("absent", None)
            self.again = self.first
            self.named = n.ModuleDict({"b": n.Linear(2, 2), "a": n.BatchNorm1d(2)})
            self.named["b"].weight = self.first.weight
            self.stack = n.ModuleList([n.ReLU(), n.Sequential(n.Tanh(), n.Linear(2, 1))])
            self.loose = n.ParameterList([library.zeros(1), n.Parameter(library.ones(1))])
            self.nested = n.ParameterList([n.ParameterList([library.zeros(1)]), library.ones(1)])
            self.nested.append(n.ParameterList([self.nested[0][0], library.ones(2)]))
            self.table = n.ParameterDict({"z": library.zeros(1), "y": library.ones(1)})

    return Tree()


def values(module):
    return {key: each.tolist() for key, each in module.state_dict().items()}


@pytest.mark.parametrize("walk", ["named_parameters", "named_buffers", "named_modules", "named_children"])
def test_walks_in_pytorchs_order(walk):
    ours, theirs = ([name for name, _ in getattr(make_tree(each), walk)()] for each in (pw, torch))
    assert ours == theirs


def test_state_dict_has_pytorchs_keys_and_loads_in_place(device):
    ours, theirs = make_tree(pw), make_tree(torch)
    storage = ours.gain._storage
    ours.load_state_dict({key: each.numpy() for key, each in theirs.state_dict().items()})
    assert list(values(ours).items()) == list(values(theirs).items())
    assert ours.gain._storage is storage


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"table.z": np.zeros(2)}, r"'table.z' has shape \(2,\) where the model has \(1,\)"),
        ({"table.z": ["a"]}, "'table.z' is no array"),
        ({"named.a.num_batches_tracked": np.array(2**40)}, "num_batches_tracked"),
        ({"extra": np.zeros(1)}, "unexpected keys 'extra'"),
        ({"table.z": None}, "missing keys 'table.z'"),
    ],
)
def test_a_refused_load_changes_nothing(change, message):
    model = make_tree(pw)
    before = values(model)
    state = {key: each for key, each in (make_tree(pw).state_dict() | change).items() if each is not None}
    with pytest.raises(pw.Error, match=message):
        model.load_state_dict(state)
    assert values(model) == before


def test_loose_load_reports_keys_and_can_swap_own_weights():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    before, state = values(model), model.state_dict()
    keys = model.load_state_dict(
        {"0.weight": state["1.weight"], "1.weight": state["0.weight"], "x": 1}, False
    )
    assert keys == (["0.bias", "1.bias"], ["x"])
    assert (model[0].weight.tolist(), model[1].weight.tolist()) == (before["1.weight"], before["0.weight"])


def test_deepcopy_keeps_ties_and_shares_nothing():
    model = make_tree(pw)
    before, twin = values(model), copy.deepcopy(model)
    assert values(twin) == before and twin.named["b"].weight is twin.first.weight
    assert isinstance(twin.gain, nn.Parameter)
    twin.apply(lambda each: [nn.init.zeros_(p) for p in each.parameters(recurse=False)]).eval()
    assert values(model) == before != values(twin) and model.first.training


def test_soft_update_moves_tied_weights_once(device):
    own, source = make_tree(pw), make_tree(pw)
    source.count += 4
    wanted = 0.75 * own.first.weight.numpy() + 0.25 * source.first.weight.numpy()
    pw.compile(lambda: own.soft_update(source, 0.25) and None)()
    np.testing.assert_allclose(own.first.weight.numpy(), wanted, atol=1e-6)
    assert own.count.item() == 7
    with pytest.raises(pw.Error, match="has shape"):
        nn.Linear(2, 2).soft_update(nn.Linear(2, 3), 0.5)


def test_to_keeps_the_objects_and_the_optimizer(webgpu):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    optimizer, weight = pw.optim.Adam(model.parameters()), model[0].weight
    step = pw.compile(lambda x: (model(x).pow(3).sum().backward(), optimizer.step()))
    for place in ("webgpu", "cpu", "webgpu"):
        before = weight.tolist()
        model.to(place)
        step(pw.randn(4, 2, device=place))
        assert model[0].weight is weight and weight.tolist() != before
        assert {each.device for each in [*model.parameters(), *model.buffers(), weight.grad]} == {place}


def test_hooks_change_inputs_and_outputs_until_removed():
    layer, x = nn.Identity(), pw.tensor(1.0)
    with layer.register_forward_pre_hook(lambda module, args: args[0] + 1):
        layer.register_forward_hook(lambda module, args, out: out * 10)
        first = layer.register_forward_hook(
            lambda module, args, kw, out: out + 3, prepend=True, with_kwargs=True
        )
        assert layer(x).item() == 50
        first.remove()
        assert layer(x).item() == 20
    assert layer(x).item() == 10


def test_list_containers_act_as_lists():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.GELU()
    for container in (nn.Sequential(a, b), nn.ModuleList([a, b])):
        container.insert(1, c)
        assert list(container) == [a, c, b] and container[-1] is b
        assert type(container[1:]) is type(container) and list(container[1:].append(a)) == [c, b, a]
        del container[0]
        assert dict(container.named_children()) == {"0": c, "1": b}
        with pytest.raises(IndexError, match="out of range"):
            container[2]


def test_repr_shows_the_tree_and_the_arguments():
    model = nn.Sequential(nn.Linear(2, 3, bias=False), nn.Sequential(nn.Dropout(0.1)))
    assert repr(model).splitlines()[1:4] == [
        "  (0): Linear(in_features=2, out_features=3, bias=False)",
        "  (1): Sequential(",
        "    (0): Dropout(p=0.1, inplace=False)",
    ]


def test_mistakes_are_named():
    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    for make, message in [
        (Forgetful, r"super\(\).__init__\(\)"),
        (lambda: nn.Module()(1), "no forward"),
        (lambda: nn.Sequential(nn.ReLU), r"call it: ReLU\(...\)"),
        (lambda: nn.Sequential([nn.ReLU()]), "unpack"),
        (lambda: setattr(nn.Linear(1, 1), "weight", pw.zeros(1, 1)), "takes an nn.Parameter"),
        (lambda: nn.ModuleDict({"a.b": nn.ReLU()}), "without dots"),
    ]:
        with pytest.raises(pw.Error, match=message):
            make()


def test_reset_state_reaches_children():
    class Carrier(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("memory", pw.ones(2))

        def reset_state(self):
            self.memory.zero_()

    model = nn.Sequential(nn.Sequential(Carrier()))
    model.reset_state()
    assert model[0][0].memory.tolist() == [0, 0]
