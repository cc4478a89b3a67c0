"""Reverse-mode autograd: ops note how to pass a gradient back, and `backward.py` follows the notes.

A grad function points to the grad functions and leaves that fed it, never to its own result, so there are no
reference cycles and memory is freed the moment the last tensor goes.

A rule is written in tracked ops, so that it can be differentiated in turn (`second_order.py`). Of floats, it
saves only its op's inputs and results, tracked tensors, and those that it declares `constant`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

from ..errors import GradientError
from ..ir.dtypes import DType
from . import tensor as tensor_module  # still loading: the class is looked up on use
from .anomaly import keeps_traces, user_trace
from .dispatch import alias, is_tensor
from .modes import is_grad_enabled
from .recording import active_recording

if TYPE_CHECKING:
    from .tensor import Tensor

Hook: TypeAlias = "Callable[[Tensor], Tensor | None]"
Rule: TypeAlias = "Callable[..., Sequence[Tensor | None]]"

_clock = itertools.count()


class GradFn:
    """One op's backward: `rule(*result_gradients, *saved)` gives a gradient, or None, for each parent."""

    # Few grad functions set these.
    links: Sequence[Origin | int | None] = ()  # of each saved tensor: its origin, or which result it is
    recompute: Callable[[list[Any]], list[Any]] | None = None  # from what is saved to what the rule takes
    trace = ""  # the lines that ran the op, while anomalies are detected
    is_custom = False  # a user's rule, which may run a backward pass of its own over what it saved
    is_once_differentiable = False
    is_piecewise_linear = False

    def __init__(
        self,
        op: str,
        parents: Sequence[Origin | None],
        rule: Rule,
        saved: Sequence[Any] = (),
        results: int = 1,
    ) -> None:
        self.op = op
        self.parents = parents
        self.rule = rule
        self.results = results
        self.saved: list[Any] | None = list(saved)
        self.versions: list[int | None] = [None] * len(saved)
        for n, each in enumerate(saved):
            if isinstance(each, tensor_module.Tensor):
                self.saved[n], self.versions[n] = alias(each), version_of(each)
        self.dtypes: list[DType] = []  # of the results, where their gradients may come in another
        self.hooks: dict[int, dict[int, Hook]] = {}
        self.retainers: dict[int, Hook] = {}  # for `retain_grad`; they run after the hooks
        self.time = next(_clock)
        recording = active_recording()
        self.path = recording.path if recording else ""
        if keeps_traces.get():
            self.trace = user_trace()

    def __repr__(self) -> str:
        return f"<gradient of {self.op}>"

    def name(self) -> str:
        """The op's name as PyTorch would spell it, as in "MulBackward0". The ops themselves may differ."""
        return f"{self.op}Backward" if self.is_custom else f"{self.op.title().replace('_', '')}Backward0"

    @property
    def next_functions(self) -> tuple[tuple[GradFn | AccumulateGrad | None, int], ...]:
        """Where each gradient goes: a grad function, and which of its results."""
        return tuple(
            each if isinstance(each, Result) else (None if each is None else AccumulateGrad(each), 0)
            for each in self.parents
        )

    def register_hook(self, hook: Callable[..., Any]) -> NoReturn:
        """Our ops are not always PyTorch's, so such a hook could see other gradients than it expects."""
        raise GradientError(
            "a grad_fn takes no hooks here; use Tensor.register_hook or Module.register_full_backward_hook"
        )

    def link(self, saved: Sequence[Any], results: Sequence[Tensor], inputs: Sequence[Any]) -> None:
        """Notes where the saved tensors came from. A result is noted by number, since it points here."""
        self.links = links = []
        for each, version in zip(saved, self.versions, strict=False):
            link: Origin | int | None = None
            if version is None:
                pass
            elif each is results[0]:
                link = 0
            elif len(results) > 1 and (own := [n for n, result in enumerate(results) if each is result]):
                link = own[0]
            elif (link := each._source if each._base is None else each._current_source()) is None:
                if each._requires_grad:
                    link = each
                elif _may_hide_a_term(each, inputs):
                    self.is_once_differentiable = True
            links.append(link)

    def checked(self) -> list[Any]:
        """What was saved, if it is still there and unchanged."""
        if self.saved is None:
            raise GradientError(
                f"backward: the tensors that {self.op} saved were freed by an earlier backward(). Pass "
                "retain_graph=True to that call, or detach() what is carried from one step to the next."
            )
        for each, version in zip(self.saved, self.versions, strict=True):
            if version is not None and version_of(each) != version:
                raise GradientError(
                    f"backward: a tensor of shape {each._layout.shape} that {self.op} saved for its "
                    "gradient has since been changed in place. Use an op that makes a new tensor, or clone() "
                    "it first."
                )
        return self.saved

    def unpack(self, linked: bool = False) -> list[Any]:
        """The rule's saved arguments. If `linked`, gradients flow through them as through the originals."""
        saved = self.checked() if self.recompute is None else self.recompute(self.checked())
        return list(map(self._linked, saved, self.links)) if linked and self.links else saved

    def _linked(self, saved: Any, link: Origin | int | None) -> Any:
        if link is None or not saved.dtype.is_floating_point:
            return saved
        if isinstance(link, int):
            link = Result(self, link)
        elif not isinstance(link, Result):
            if link._storage is saved._storage and link._layout == saved._layout:
                return link
            link = Result(GradFn("saved", [link], lambda g: [g]), 0)  # the leaf has other `.data` now
        twin = alias(saved)
        twin._source = link
        return twin


def version_of(tensor: Tensor) -> int:
    """Counts the writes that autograd minds. Those through `.data` have a count of their own."""
    own = tensor._data_version
    return tensor._storage.version - tensor._storage.data_writes if own is None else own[0]


def _may_hide_a_term(saved: Tensor, inputs: Sequence[Any]) -> bool:
    """Whether an untracked tensor might have been computed from the op's inputs."""
    for each in inputs:
        if each is saved:
            return False
    return saved._storage.data.dtype.is_floating_point and not saved._is_constant


class AccumulateGrad:
    """Stands for a leaf, its `variable`, among `next_functions`."""

    next_functions = ()

    def __init__(self, variable: Tensor) -> None:
        self.variable = variable

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AccumulateGrad) and other.variable is self.variable

    def __hash__(self) -> int:
        return id(self.variable)

    def name(self) -> str:
        return "AccumulateGrad"


class Result(NamedTuple):
    grad_fn: GradFn
    position: int


Origin: TypeAlias = "Result | Tensor"  # where a tensor's gradient goes: to an op, or into a leaf's `.grad`


def needs_grad(thing: object) -> bool:
    return is_grad_enabled() and is_tensor(thing) and thing.requires_grad


def origin_of(thing: Any) -> Origin | None:
    return _origin(thing) if is_grad_enabled() else None


def _origin(thing: Any) -> Origin | None:
    if not isinstance(thing, tensor_module.Tensor):
        return None
    if source := thing._source if thing._base is None else thing._current_source():
        return source
    if not thing._requires_grad:
        return None
    # A weight that has just been made or updated: a new step begins, and each step should be one plan.
    if (graph := thing._storage.pending) and graph.has_changed(thing._storage):
        graph.flush()
    return thing


def track_many(
    name: str, results: Sequence[Tensor], inputs: Sequence[Any], rule: Rule, *saved: Any
) -> GradFn | None:
    """Tracks an op whose gradients are computed together. Unused results get None for a gradient."""
    parents = list(map(origin_of, inputs))
    if all(parent is None for parent in parents):
        return None
    grad_fn = GradFn(name, parents, rule, saved, len(results))
    grad_fn.dtypes = [result.dtype for result in results]
    if saved and results:
        grad_fn.link(saved, results, inputs)
    for position, result in enumerate(results):
        if result.dtype.is_floating_point:
            result._source = Result(grad_fn, position)
    return grad_fn


def track(name: str, result: Tensor, *edges: tuple[Any, ...], inputs: Sequence[Any] = ()) -> Tensor:
    """Tracks an op by one edge per input, `(input, derivative, *saved)`, and returns its result.

    `derivative(gradient, *saved)` runs only if that input needs a gradient. It must take tensors through
    `saved` and not through its closure, so that they are checked for changes and freed after use.
    `inputs` lists all of the op's, if some have no edge.
    """
    if not is_grad_enabled():
        return result
    parents, derivatives = [], Edges()
    saved: list[Any] = []
    for edge in edges:
        if (origin := _origin(edge[0])) is not None:
            parents.append(origin)
            derivatives.append((edge[1], len(saved), len(saved) + len(edge) - 2))
            saved += edge[2:]
    if parents and (dtype := result._storage.data.dtype).is_floating_point:
        grad_fn = GradFn(name, parents, derivatives, saved)
        if saved:
            grad_fn.link(saved, (result,), inputs or [edge[0] for edge in edges])
        grad_fn.dtypes.append(dtype)
        result._source = Result(grad_fn, 0)
    return result


class Edges(list[tuple[Any, int, int]]):
    """A rule with one derivative for each parent, and the range of the saved values that it takes."""

    __slots__ = ()

    def __call__(self, gradient: Tensor, *saved: Any) -> list[Tensor | None]:
        return [derivative(gradient, *saved[start:end]) for derivative, start, end in self]

    def only(self, wanted: Sequence[bool]) -> Edges:
        return Edges(x if keep else (lambda g: None, 0, 0) for x, keep in zip(self, wanted, strict=True))


def constant(tensor: Tensor) -> Tensor:
    """Declares that a second derivative needs no term through this untracked tensor, which a rule saves or
    returns: it does not vary with the op's inputs, or the rule computes it again when grad mode is on."""
    tensor._is_constant = True
    return tensor


def piecewise_linear(result: Tensor) -> Tensor:
    """Makes the second derivative of the op that gave `result` zero, as in PyTorch, and not absent."""
    if source := result._source:
        source.grad_fn.is_piecewise_linear = True
    return result


def expect_like(name: str, gradient: Any, like: Tensor) -> None:
    if not (
        is_tensor(gradient)
        and gradient._layout.shape == like._layout.shape
        and gradient._storage.data.dtype is like._storage.data.dtype
        and gradient._storage.backend is like._storage.backend
    ):
        wanted, found = (
            f"{x.dtype} of shape {x.shape} on {x.device}" if is_tensor(x) else type(x).__name__
            for x in (like, gradient)
        )
        raise GradientError(f"{name} must be None or a tensor of {wanted}, got {found}")


class HookHandle:
    """Returned by every `register_*_hook`."""

    def __init__(self, hooks: dict[int, Any], hook: Callable[..., Any]) -> None:
        self._hooks = hooks
        self._key = next(_clock)
        hooks[self._key] = hook

    def remove(self) -> None:
        self._hooks.pop(self._key, None)

    def __enter__(self) -> HookHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()
