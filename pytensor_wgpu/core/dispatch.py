"""Passes ops from tensors to backends: each is run now, deferred, or added to the active recording.

An op that a backend has no kernel for is replaced by its composed form.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar

import numpy as np

from ..backends.base import Backend
from ..backends.scheduler import yield_point, yielding
from ..backends.select import PLACEMENT
from ..errors import DeviceError, DTypeError, ShapeError
from ..ir.dtypes import DType
from ..ir.graph import Attrs, Graph, Input, Node, Operand, Scalar, Spec, Value
from ..ir.layout import Layout, Shape, dense
from ..ir.ops import OPS
from . import tensor as tensor_module  # still loading: the class is looked up on use
from .modes import autocast, host_examples, is_grad_enabled, no_grad
from .pending import pending_graph
from .recording import Recording, active_recording, recording_into, write_condition
from .storage import Storage

if TYPE_CHECKING:
    from .tensor import Tensor

Form = TypeVar("Form", bound=Callable[..., Any])

_new = object.__new__

# While a backward pass is tracked, it is called as `(op, inputs, results, attrs)` after each primitive.
primitive_observer: ContextVar[Callable[..., None] | None] = ContextVar("primitive_observer", default=None)
observing_primitives = primitive_observer.get


def composed_form(op: str) -> Callable[[Form], Form]:
    """Defines `op` by other ops, as `form(*inputs, **attrs)`, for backends with no kernel of their own."""

    def register(form: Form) -> Form:
        OPS[op].composed_form = form
        return form

    return register


def is_tensor(thing: object) -> TypeGuard[Tensor]:
    """Whether `thing` is a tensor, or a parameter."""
    return isinstance(thing, tensor_module.Tensor)


def expect_tensors(op: str, *things: object) -> None:
    for thing in things:
        if not isinstance(thing, tensor_module.Tensor):
            raise DTypeError(
                f"{op}: expected a tensor, got {type(thing).__name__}; make one with pw.tensor(...)"
            )


def wrap(storage: Storage, layout: Layout | None = None) -> Tensor:
    tensor = _new(tensor_module.Tensor)
    tensor._storage = storage
    tensor._layout = dense(storage.data.shape) if layout is None else layout
    return tensor


def alias(tensor: Tensor, layout: Layout | None = None) -> Tensor:
    """A tensor on the same storage, unknown to autograd."""
    if recording := active_recording():
        recording.watch_tensor(tensor)
    other = _new(tensor_module.Tensor)
    other._storage, other._layout = tensor._storage, layout or tensor._layout
    if tensor._data_version is not None:
        other._data_version = tensor._data_version
    return other


def owns_storage(tensor: Tensor) -> bool:
    real = tensor if tensor._pairs is None else tensor._pairs
    return real._layout.covers(real._storage.data.size)


def packed(tensor: Tensor) -> Tensor:
    """The tensor itself if it is a whole storage in order, or else a copy that is."""
    return tensor if owns_storage(tensor) else emit("copy", [tensor], tensor._layout.shape, tensor.dtype)


def operand(tensor: Tensor) -> Operand:
    recording = active_recording()
    if recording is None:
        return Operand(tensor._storage.memory, tensor._layout)
    recording.watch_tensor(tensor)
    return Operand(recording.value_of(tensor._storage), tensor._layout)


def shared_backend(op: str, inputs: Sequence[Tensor | Scalar]) -> Backend:
    first = None
    for each in inputs:
        if not isinstance(each, Scalar) and (other := each._storage.backend) is not first:
            if first is not None:
                places = f"{first.name} and {other.name}"
                if first.name == other.name:
                    places = "two WebGPU devices, opened with different settings"
                raise DeviceError(f"{op}: the tensors are on {places}; move one with .to(device)")
            first = other
    assert first is not None
    return first


def moved(tensor: Tensor, backend: Backend) -> Tensor:
    """The tensor, or a copy on that backend that is unknown to autograd. What is repeated travels once."""
    if tensor._storage.backend is backend:
        return tensor
    shape, strides, offset = tensor._layout
    distinct = tuple(size if stride else min(size, 1) for size, stride in zip(shape, strides, strict=True))
    array = alias(tensor, Layout(distinct, strides, offset))._read()
    return wrap(uploaded(array, tensor.dtype, backend), dense(distinct).expanded(shape))


def _together(inputs: Sequence[Tensor | Scalar], error: DeviceError) -> tuple[list[Tensor | Scalar], Backend]:
    choose = host_examples.get().choose if host_examples.get() else PLACEMENT.choose
    if choose is None:
        raise error
    backend = choose([each for each in inputs if not isinstance(each, Scalar)])
    return [each if isinstance(each, Scalar) else moved(each, backend) for each in inputs], backend


def is_deferring(backend: Backend) -> bool:
    """Whether ops on it join a pending graph now."""
    return backend.defers and active_recording() is None


def emit_many(
    op: str,
    inputs: Sequence[Tensor | Scalar],
    results: Sequence[Spec],
    on: Backend | None = None,
    **attrs: Any,
) -> list[Tensor]:
    """Applies a primitive op, whose arguments its caller has checked. Autograd is the caller's job too."""
    if (observer := observing_primitives()) and is_grad_enabled():
        with no_grad():
            made = emit_many(op, inputs, results, on, **attrs)
        observer(op, inputs, made, attrs)
        return made
    try:
        backend = on or shared_backend(op, inputs)
    except DeviceError as error:
        inputs, backend = _together(inputs, error)
    recording = active_recording()
    if backend.defers and recording is None:
        return [wrap(each) for each in pending_graph(backend).add(op, inputs, attrs, tuple(results))]
    operands: list[Input] = [each if isinstance(each, Scalar) else operand(each) for each in inputs]
    if recording:
        values = recording.add(op, operands, attrs, results)
        return [wrap(recording.new_storage(backend, value)) for value in values]
    yield_point()
    if backend.supports(op, operands, attrs):
        return [wrap(Storage(backend, memory)) for memory in backend.run(op, operands, attrs, results)]
    return run_composed(op, inputs, attrs, results)


def emit(
    op: str,
    inputs: Sequence[Tensor | Scalar],
    shape: Shape,
    dtype: DType,
    on: Backend | None = None,
    **attrs: Any,
) -> Tensor:
    try:
        backend = on or shared_backend(op, inputs)
    except DeviceError as error:
        inputs, backend = _together(inputs, error)
    # The commonest case is spared a call.
    if backend.defers and active_recording() is None and not observing_primitives():
        return wrap(pending_graph(backend).add(op, inputs, attrs, ((shape, dtype),))[0], dense(shape))
    return emit_many(op, inputs, [(shape, dtype)], backend, **attrs)[0]


def uploaded(array: np.ndarray, dtype: DType, backend: Backend) -> Storage:
    if is_deferring(backend):
        pending_graph(backend).make_room(dtype.device_bytes * array.size)
    return Storage(backend, backend.upload(array, dtype))


def upload_into(target: Tensor, array: np.ndarray) -> None:
    """Gives a whole storage new values, with no op and whatever is being recorded."""
    storage = target._storage
    storage.backend.overwrite(storage.memory, array)
    storage.version += 1


def run_composed(
    op: str,
    inputs: Sequence[Tensor | Scalar],
    attrs: Attrs,
    results: Sequence[Spec],
    form: Callable[..., Any] | None = None,
) -> list[Tensor]:
    """Like a kernel, the form computes in float32 whatever its operands are stored as."""
    form, widens = form or OPS[op].composed_form, not OPS[op].keeps_float16
    assert form is not None, f"{op} has neither a kernel nor a composed form"
    with no_grad(), autocast(enabled=False):
        given = (
            x.number if isinstance(x, Scalar) else x.float() if widens and x.dtype.is_half else x
            for x in inputs
        )
        made = form(*given, **attrs)
        found = []
        for each, (shape, dtype) in zip(made if isinstance(made, tuple) else [made], results, strict=True):
            if each.shape != shape:  # a user's own op can get this wrong
                raise ShapeError(
                    f"{attrs.get('name', op)}: expected a result of shape {shape}, got {each.shape}"
                )
            found.append(alias(packed(each.to(dtype))))
    return found


def write(target: Tensor, source: Tensor | Scalar) -> None:
    """Overwrites `target`, unknown to autograd. `source` has its dtype and broadcasts to its shape."""
    storage, layout = target._storage, target._layout
    if (PLACEMENT.choose or host_examples.get()) and not isinstance(source, Scalar):
        source = moved(source, storage.backend)
    shared_backend("copy_", [target, source])
    if target._data_version is not None:
        target._data_version[0] += 1
        storage.data_writes += 1
    if (flag := write_condition()) is not None:
        choices = [
            x if isinstance(x, Scalar) else alias(x, x._layout.expanded(layout.shape)) for x in (flag, source)
        ]
        source = emit("where", [*choices, target], layout.shape, target.dtype)
    if not isinstance(source, Scalar):
        source = alias(source, source._layout.expanded(layout.shape))
    recording = active_recording()
    if recording is None and storage.backend.defers:
        _defer_write(target, source)
        storage.version += 1
        return
    copied = source if isinstance(source, Scalar) else operand(source)
    storage.version += 1
    if recording is None:
        storage.backend.assign(operand(target), copied)
        return
    old = operand(target).value
    if owns_storage(target):
        (new,) = recording.add("copy", [copied], {}, [(layout.shape, old.dtype)])
    else:
        (new,) = recording.add("assign", [old.whole(), copied], {"layout": layout}, [(old.shape, old.dtype)])
    recording.overwrite(storage, new)


def _defer_write(target: Tensor, source: Tensor | Scalar) -> None:
    storage, graph = target._storage, pending_graph(target._storage.backend)
    spec = storage.data.shape, storage.data.dtype
    if not owns_storage(target):
        graph.add("write", [target, source], {}, (spec,), [storage])
    elif isinstance(source, Scalar) or not (owns_storage(source) and graph.replace(storage, source._storage)):
        graph.add("copy", [source], {}, ((target._layout.shape, spec[1]),), [storage])


def readable(tensor: Tensor) -> Operand:
    """The operand to read a tensor's values from. All that is pending runs first, and raises its errors."""
    if recording := active_recording():
        recording.before_read()
    tensor = tensor if tensor._layout.is_contiguous else packed(tensor)
    if tensor._storage.backend.defers:
        pending_graph(tensor._storage.backend).flush(submit=False)  # the read submits it
    return operand(tensor)


def expand(
    graph: Graph, backend: Backend, forms: Mapping[str, Callable[..., Any]] = {}
) -> tuple[Graph, list[Storage]]:
    """Replaces ops by their composed forms where needed. `forms` take the place of the table's.

    Also gives the constants that those forms brought in; in the new graph they follow the old one's state.
    """
    recording = Recording()
    renamed: dict[Value, Value] = {}
    nodes: list[Node] = []

    def current(value: Value) -> Value:
        return renamed.get(value, value)

    def add(node: Node) -> None:
        inputs = tuple(
            x if isinstance(x, Scalar) else Operand(current(x.value), x.layout) for x in node.inputs
        )
        if backend.supports(node.op, inputs, node.attrs):
            nodes.append(replace(node, inputs=inputs))
            return
        parts, results = trace(node, inputs)
        for part in parts:
            add(part)
        renamed.update(zip(node.outputs, map(current, results), strict=True))

    def trace(node: Node, inputs: Sequence[Input]) -> tuple[list[Node], list[Value]]:
        recording.nodes, recording.path = [], node.path
        tensors = [
            x if isinstance(x, Scalar) else wrap(recording.new_storage(backend, x.value), x.layout)
            for x in inputs
        ]
        specs = [(value.shape, value.dtype) for value in node.outputs]
        made = run_composed(node.op, tensors, node.attrs, specs, forms.get(node.op))
        results = [operand(each).value for each in made]
        return recording.nodes, results

    with recording_into(recording):
        for node in yielding(graph.nodes):
            add(node)
    expanded = Graph(
        graph.arguments,
        [*graph.state, *recording.initial.values()],
        nodes,
        [current(value) for value in graph.results],
        {state: current(value) for state, value in graph.writes.items()},
    )
    return expanded.without_dead_nodes(), list(recording.initial)
