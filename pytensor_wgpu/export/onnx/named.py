"""An ONNX file whose inputs, outputs and free sizes have the names that its author chose."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from warnings import warn

from ...errors import ArgumentError
from ..graphs.capture import Capture, FixedSize, Place, read_now, run_sync
from ..graphs.formulas import MAX_FREE_SIZES
from ..graphs.program import ExportedModel
from .builder import Builder
from .network import Network, supports

FreeSizes = Mapping[str, Sequence[Place]]  # by name, where each appears


def named_onnx(
    model: Callable[..., Any],
    arguments: tuple[Any, ...],
    keywords: Sequence[str],
    inputs: Sequence[str],
    outputs: Sequence[str],
    free: FreeSizes,
) -> bytes:
    """The last `arguments` are passed as `keywords`. `inputs` names every tensor among them all."""
    if len({*inputs, *outputs}) < len(inputs) + len(outputs):
        raise ArgumentError(f"each input and output needs a name of its own, got {[*inputs, *outputs]}")
    capture = Capture(
        model, arguments, keywords=keywords, for_training=False, read=read_now, supports=supports
    )
    graph, free = _graph(capture, free)
    b = Builder(list(free))
    network = Network(b, graph, capture.subject)
    slots = zip(inputs, network.program.inputs, strict=True)
    results = network([b.input(name, slot.dtype, slot.shape) for name, slot in slots])
    if len(outputs) > len(results):
        raise ArgumentError(f"there are {len(outputs)} output names, but the model gives {len(results)}")
    for n, (value, slot) in enumerate(results):
        default = "output" if len(results) == 1 else f"output_{n}"
        b.output(outputs[n] if n < len(outputs) else default, value, slot.dtype, slot.shape)
    return b.finish(type(capture.subject.root).__name__, {})


def _graph(capture: Capture, free: FreeSizes) -> tuple[ExportedModel, FreeSizes]:
    """Sizes that cannot vary apart, such as the batch under two names, are made one."""
    for name, places in free.items():
        if len(sizes := {capture.size_at(place) for place in places}) > 1:
            raise ArgumentError(f"the size {name!r} is both {min(sizes)} and {max(sizes)} in the example")
    alike: dict[tuple[int, int], list[str]] = {}
    for name, places in free.items():
        alike.setdefault((places[0][1], capture.size_at(places[0])), []).append(name)
    if len(alike) > MAX_FREE_SIZES:
        raise ArgumentError(f"at most {MAX_FREE_SIZES} sizes can be free, got {list(free)}; fix the others")
    if len(alike) < len(free) <= MAX_FREE_SIZES:
        with suppress(FixedSize):
            return run_sync(capture.graph_with(list(free.values()))), free
    tied = {names[0]: [place for name in names for place in free[name]] for names in alike.values()}
    try:
        graph = run_sync(capture.graph_with(list(tied.values())))
    except FixedSize as cause:
        raise FixedSize(f"{cause}, so {' and '.join(tied)} cannot be free; export a fixed size") from None
    for names in alike.values():
        if len(names) > 1:
            warn(f"in the exported model, the sizes {names} must be equal", stacklevel=4)
    return graph, tied
