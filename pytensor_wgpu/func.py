"""Transforms of functions, like `torch.func`. Arguments and results may be nested in tuples, lists and dicts.

They run on the tape, so `vmap` is a loop, and a Jacobian takes a backward pass for each of its rows.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from .autograd.functional import jacobians_of, pull_back, push_forward
from .core import Tensor, tape
from .core.dispatch import expect_tensors
from .core.generator import State, state_filters
from .core.modes import enable_grad, is_grad_enabled, setting
from .core.nested import map_leaves
from .core.ops.checks import expect_choice, expect_floats
from .core.ops.joining import stack
from .core.second_order import stand_in
from .errors import ArgumentError, GradientError, ShapeError
from .nn import Module

__all__ = [
    "grad", "grad_and_value", "vjp", "jvp", "jacrev", "jacfwd", "hessian", "vmap", "functional_call",
    "stack_module_state",
]  # fmt: skip

Function = Callable[..., Any]
ArgNums = int | tuple[int, ...]


def _leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def _rebuilt(tree: Any, leaves: Iterable[Any]) -> Any:
    rest = iter(leaves)
    return map_leaves(lambda _: next(rest), tree)


def _matching(op: str, tree: Any, like: Any) -> list[Any]:
    """The leaves of `tree` in the order of those of `like`."""
    if isinstance(like, dict) and isinstance(tree, dict) and tree.keys() == like.keys():
        return [x for key in like for x in _matching(op, tree[key], like[key])]
    if isinstance(like, tuple | list) and isinstance(tree, tuple | list) and len(tree) == len(like):
        return [x for pair in zip(tree, like, strict=True) for x in _matching(op, *pair)]
    if isinstance(tree, tuple | list | dict):
        raise ArgumentError(f"{op} is nested in another way than the tensors that it goes with")
    return [tree] * len(_leaves(like))


class _Call:
    """One tracked call of a function, with the arguments at `argnums` as its inputs."""

    def __init__(
        self, op: str, func: Function, args: Sequence[Any], kwargs: Any, argnums: ArgNums, has_aux: bool
    ) -> None:
        numbers, args = (argnums,) if isinstance(argnums, int) else tuple(argnums), list(args)
        if not numbers or not all(-len(args) <= n < len(args) for n in numbers):
            raise ArgumentError(f"{op}: argnums {argnums} does not fit {len(args)} positional arguments")
        chosen = tuple(args[n] for n in numbers)
        expect_floats(op, *_leaves(chosen))
        self._is_tracked, self._start = is_grad_enabled(), tape.GradFn(op, [], list).time
        chosen = map_leaves(stand_in, chosen)
        for n, each in zip(numbers, chosen, strict=True):
            args[n] = each
        with enable_grad():
            returned = func(*args, **kwargs)
        if has_aux and not (isinstance(returned, tuple) and len(returned) == 2):
            raise GradientError(f"{op}: with has_aux, the function must return a pair")
        self.primals = chosen[0] if isinstance(argnums, int) else chosen
        self.output, aux = returned if has_aux else (returned, None)
        self.inputs, self.outputs = _leaves(chosen), _leaves(self.output)
        expect_tensors(op, *self.outputs)
        self.creates_graph = self._reaches_outside(self.outputs)
        self.value, self.aux = self._released(self.output), [self._released(aux)] if has_aux else []

    def _reaches_outside(self, things: Sequence[Any]) -> bool:
        """Whether a backward pass outside this call could have a use for them."""
        pending = [tape.origin_of(each) for each in things] if self._is_tracked else []
        seen: set[tape.GradFn] = set()
        while pending:
            if (origin := pending.pop()) is None:
                continue
            if not isinstance(origin, tape.Result) or origin.grad_fn.time < self._start:
                return True
            if origin.grad_fn not in seen:
                seen.add(origin.grad_fn)
                pending += origin.grad_fn.parents
        return False

    def _released(self, tree: Any) -> Any:
        return map_leaves(
            lambda x: x.detach() if isinstance(x, Tensor) and not self._reaches_outside([x]) else x, tree
        )

    def product(self, multiply: Function, vectors: Sequence[Tensor]) -> list[Tensor]:
        is_tracked = is_grad_enabled() and (self.creates_graph or any(map(tape.needs_grad, vectors)))
        return multiply(self.outputs, self.inputs, vectors, is_tracked)


def grad_and_value(func: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Function:
    """As `grad(func, argnums, has_aux)`, but the new function gives the gradient and what `func` returned."""

    @functools.wraps(func, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        call = _Call("grad", func, args, kwargs, argnums, has_aux)
        if not isinstance(call.output, Tensor) or call.output.ndim:
            raise GradientError("grad: the function must return a tensor of shape (); see jacrev and vjp")
        found = _rebuilt(call.primals, call.product(pull_back, [call.output.new_ones(())]))
        return found, (call.value, *call.aux) if has_aux else call.value

    return transformed


def grad(func: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Function:
    """The function that gives the gradient of the scalar `func` by its arguments at `argnums`.

    With `has_aux`, `func` returns a pair, and the second part comes back beside the gradient.
    """
    both = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        found, value = both(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return transformed


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> Any:
    """`func(*primals)`, and a function from its gradient to theirs. `has_aux` is as in `grad`."""
    call = _Call("vjp", func, primals, {}, tuple(range(len(primals))), has_aux)

    def pull(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        vectors = _matching("vjp: the gradient", cotangents, call.output)
        if create_graph is None:
            return _rebuilt(call.primals, call.product(pull_back, vectors))
        return _rebuilt(call.primals, pull_back(call.outputs, call.inputs, vectors, create_graph))

    return call.value, pull, *call.aux


def jvp(func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False) -> Any:
    """`func(*primals)`, and its Jacobian times `tangents`. It needs the second derivatives of its ops.

    With `strict`, a result that does not depend on them is an error. `has_aux` is as in `grad`.
    """
    if not isinstance(primals, tuple):
        raise ArgumentError(f"jvp: primals must be a tuple, got {type(primals).__name__}")
    call = _Call("jvp", func, primals, {}, tuple(range(len(primals))), has_aux)
    vectors = _matching("jvp: tangents", tangents, primals)
    found = call.product(functools.partial(push_forward, strict=strict), vectors)
    return call.value, _rebuilt(call.output, found), *call.aux


def jacrev(
    func: Function, argnums: ArgNums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """The function that gives the Jacobian of `func`. See `grad`. `chunk_size` changes nothing."""

    @functools.wraps(func, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        call = _Call("jacrev", func, args, kwargs, argnums, has_aux)
        found = map_leaves(
            lambda y: _rebuilt(call.primals, jacobians_of(y, call.inputs, call.creates_graph)), call.output
        )
        return (found, *call.aux) if has_aux else found

    return transformed


def jacfwd(
    func: Function, argnums: ArgNums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """`jacrev(func, argnums, has_aux=has_aux)`. `func` runs once, whatever `randomness` is."""
    return jacrev(func, argnums, has_aux=has_aux)


def hessian(func: Function, argnums: ArgNums = 0) -> Function:
    """The function that gives the second derivatives of `func` by its arguments at `argnums`."""
    return jacrev(jacrev(func, argnums), argnums)


def vmap(
    func: Function, in_dims: Any = 0, out_dims: Any = 0, randomness: str = "error", *, chunk_size: Any = None
) -> Function:
    """The function that calls `func` on each slice along `in_dims`, and stacks the results along `out_dims`.

    It is a loop, so `chunk_size` changes nothing. An argument whose dim is None goes to each call whole.
    `randomness` says what the calls draw: "different" numbers, the "same" ones, or none, on pain of "error".
    """
    expect_choice("vmap", "randomness", randomness, ("error", "different", "same"))

    @functools.wraps(func, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        pairs = list(zip(_leaves(args), _matching("vmap: in_dims", in_dims, args), strict=True))
        expect_tensors("vmap", *(x for x, dim in pairs if dim is not None))
        sizes = {x.size(dim) for x, dim in pairs if dim is not None}
        if len(sizes) != 1 or 0 in sizes:
            raise ShapeError(f"vmap: the mapped dimensions must have one size above 0, got {sorted(sizes)}")
        count, returned = sizes.pop(), []
        columns = [[x] * count if dim is None else x.unbind(dim) for x, dim in pairs]
        first_states: dict[Tensor, State] = {}
        for n, row in enumerate(zip(*columns, strict=True)):
            with _drawing(randomness, first_states, is_first=not n):
                returned.append(func(*_rebuilt(args, row), **kwargs))
        is_wrapped = isinstance(returned[0], Tensor) and isinstance(out_dims, tuple)
        dims = _matching("vmap: out_dims", out_dims, returned[:1] if is_wrapped else returned[0])
        results = zip(zip(*map(_leaves, returned), strict=True), dims, strict=True)
        return _rebuilt(returned[0], [each[0] if dim is None else stack(each, dim) for each, dim in results])

    return transformed


@contextmanager
def _drawing(randomness: str, first_states: dict[Tensor, State], is_first: bool) -> Iterator[None]:
    copies = {live: (key.clone(), draws.clone()) for live, (key, draws) in first_states.items()}

    def choose(state: State) -> State:
        if randomness == "error":
            raise ArgumentError(
                "vmap: the function draws random numbers; pass randomness='different' or 'same'"
            )
        if randomness == "same" and is_first and state[0] not in first_states:
            first_states[state[0]] = state[0].clone(), state[1].clone()
        return copies.get(state[0], state)

    with setting(state_filters, (*state_filters.get(), choose)):
        yield


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)`, with the tensors of `parameter_and_buffer_dicts` in place of its own.

    With `tie_weights`, a tensor also replaces those that are tied to the one that it names. With `strict`,
    the names must be exactly those of the module's parameters and buffers.
    """
    dicts = parameter_and_buffer_dicts
    items = [item for each in ([dicts] if isinstance(dicts, Mapping) else dicts) for item in each.items()]
    given, places = dict(items), dict(_places(module, ""))
    if len(given) < len(items):
        raise ArgumentError("functional_call: a name appears in more than one of the dicts")
    if tie_weights:
        tied: dict[int, Tensor] = {}
        for name, tensor in given.items():
            if name in places and tied.setdefault(id(places[name][2]), tensor) is not tensor:
                raise ArgumentError(f"functional_call: {name} is tied to a weight that got another tensor")
        given |= {name: tied[id(own)] for name, (_, _, own) in places.items() if id(own) in tied}
    if strict and given.keys() != places.keys():
        missing, unexpected = sorted(places.keys() - given.keys()), sorted(given.keys() - places.keys())
        raise ArgumentError(f"functional_call: {missing} are missing, and {unexpected} are unexpected")
    with ExitStack() as undo:
        for name, tensor in given.items():
            table, key = places[name][:2] if name in places else _other_place(module, name)
            # Through `dict`, so that the module does not count as changed: all is put back.
            undo.callback(*((dict.__setitem__, table, key, table[key]) if key in table else (table.pop, key)))
            dict.__setitem__(table, key, tensor)
        return module(*(() if args is None else args if isinstance(args, tuple) else (args,)), **kwargs or {})


def _places(module: Module, prefix: str) -> Iterator[tuple[str, tuple[dict[str, Any], str, Tensor]]]:
    """Each parameter and buffer by each of its names, with the dict and the key that hold it."""
    module._guard_module()
    for table in (module._parameters, module._buffers):
        yield from ((prefix + key, (table, key, each)) for key, each in table.items() if each is not None)
    for key, child in module._modules.items():
        if child is not None:
            yield from _places(child, f"{prefix}{key}.")


def _other_place(module: Module, name: str) -> tuple[dict[str, Any], str]:
    """For a plain attribute, or a parameter that is None."""
    path, _, key = name.rpartition(".")
    owner = module.get_submodule(path)
    return next((x for x in (owner._parameters, owner._buffers) if key in x), vars(owner)), key


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like `models`, stacked, for `vmap` over `functional_call`."""
    if len({type(each) for each in models}) != 1:
        raise ArgumentError("stack_module_state: expected one or more models of one class")

    def stacked(states: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        return {
            name: stack([state[name].detach() for state in states]).requires_grad_(first.requires_grad)
            for name, first in states[0].items()
        }

    parameters = stacked([dict(each.named_parameters()) for each in models])
    return parameters, stacked([dict(each.named_buffers()) for each in models])
