"""One formula applied in place to many tensors, as one op: what optimizers and clipping are made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

from ..backends.cpu.backend import Formula, view_of
from ..backends.select import CPU, PLACEMENT
from ..errors import DeviceError
from ..ir.dtypes import float32
from ..ir.graph import Graph, Operand, Value
from .dispatch import (
    composed_form,
    emit_many,
    expand,
    is_deferring,
    moved,
    operand,
    owns_storage,
    shared_backend,
    wrap,
    write,
)
from .modes import no_grad
from .ops.arithmetic import where
from .pending import pending_graph
from .recording import Recording, active_recording, recording_into, write_condition
from .tensor import Tensor


class Update(NamedTuple):
    """`function(coefficients, *tensors, *options)` gives new values for the last `changed` of the tensors.

    It is traced, so it may read nothing else.
    """

    function: Callable[..., Sequence[Tensor]]
    changed: int
    options: tuple[Any, ...] = ()
    is_elementwise: bool = True


def update_each(
    update: Update, coefficients: Tensor, rows: Sequence[int], members: Sequence[Sequence[Tensor]]
) -> None:
    """Each member is a list of tensors, and has a row of the matrix `coefficients`. Unknown to autograd."""
    tensors = [each for member in members for each in member]
    targets = [each for member in members for each in member[-update.changed :]]
    try:
        backend, flag = shared_backend("step", [coefficients, *tensors]), write_condition()
    except DeviceError:
        if not PLACEMENT.choose:
            raise
        _update_where_each_is(update, coefficients, rows, members)
        return
    storages = [each._storage for each in targets]
    are_apart = len({each._storage for each in tensors}) == len(tensors)
    is_on_numpy = backend is CPU and not active_recording()
    is_fused_on_numpy = is_on_numpy and are_apart and _are_plain(update, tensors)
    # One at a time, each sees what the earlier ones wrote, and NumPy holds the results of only one.
    if len(members) > 1 and (not are_apart or (is_on_numpy and not is_fused_on_numpy)):
        for row, member in zip(rows, members, strict=True):
            update_each(update, coefficients, [row], [member])
        return
    attrs: dict[str, Any] = {"update": update, "rows": tuple(rows), "is_gated": False}
    specs = tuple([(each._layout.shape, each._storage.data.dtype) for each in targets])
    if are_apart and is_deferring(backend) and all(map(owns_storage, targets)):
        inputs = [coefficients, *tensors] if flag is None else [coefficients, *tensors, flag]
        pending_graph(backend).add("foreach", inputs, attrs | {"is_gated": flag is not None}, specs, storages)
    elif is_fused_on_numpy:
        if flag is None or view_of(operand(flag)):
            formula = _formula(update, coefficients.shape[1], len(members[0]))
            operands = [
                [Operand(each._storage.memory, each._layout) for each in member] for member in members
            ]
            CPU.update_each(formula, operand(coefficients), list(zip(rows, operands, strict=True)))
    else:
        with no_grad():
            results = emit_many("foreach", [coefficients, *tensors], specs, **attrs)
        for target, result in zip(targets, results, strict=True):
            write(target, result)
        return
    for storage in storages:
        storage.version += 1


def _update_where_each_is(
    update: Update, coefficients: Tensor, rows: Sequence[int], members: Sequence[Sequence[Tensor]]
) -> None:
    """A PyTorch program's parameters may be on two devices here, where it has them on one."""
    copies = cache(partial(moved, coefficients))
    for row, member in zip(rows, members, strict=True):
        backend = member[-update.changed]._storage.backend
        local = [moved(each, backend) for each in member]
        update_each(update, copies(backend), [row], [local])
        for target, result in list(zip(member, local, strict=True))[-update.changed :]:
            if result is not target:
                write(target, result)


def _are_plain(update: Update, tensors: Sequence[Tensor]) -> bool:
    return update.is_elementwise and all(
        x._storage.data.dtype is float32 and owns_storage(x) for x in tensors
    )


@composed_form("foreach")
def _each_in_turn(
    coefficients: Tensor, *tensors: Tensor, update: Update, rows: Sequence[int], is_gated: bool
) -> tuple[Tensor, ...]:
    width, results = (len(tensors) - is_gated) // len(rows), list[Tensor]()
    numbers = {row: coefficients[row].unbind() for row in set(rows)}
    for n, row in enumerate(rows):
        member = tensors[n * width : (n + 1) * width]
        pairs = zip(
            update.function(numbers[row], *member, *update.options), member[-update.changed :], strict=True
        )
        results += [where(tensors[-1], new, old) if is_gated else new for new, old in pairs]
    return tuple(results)


@lru_cache(maxsize=64)
def _formula(update: Update, coefficients: int, width: int) -> Formula:
    arguments = [Value(shape, float32) for shape in [()] * coefficients + [(2,)] * width]
    recording = Recording()
    with recording_into(recording), no_grad():
        tensors = [wrap(recording.new_storage(CPU, value)) for value in arguments]
        made = update.function(tensors[:coefficients], *tensors[coefficients:], *update.options)
        results = [operand(each).value for each in made]
    return Formula(expand(Graph(arguments, [], recording.nodes, results, {}), CPU)[0])
