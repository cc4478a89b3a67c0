"""The end of lowering: each call becomes a shader, uniforms and a grid, and scratch values share memory."""

from __future__ import annotations

import math
import struct
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from ....ir.dtypes import float16, float32, int32
from ....ir.graph import Operand, Scalar, Value, Variable
from ....ir.layout import Layout, coalesce
from ...scheduler import yielding
from ..kernels.elementwise import ELEMENTWISE
from ..shaders import Access, Binding, Shader, Variant, shader_for
from ..target import WORD, Target, Tiled, aligned, element_bytes
from ..tasks import POSITION, WGSL_TYPES, Call, Setup, ceil_div, in_memory
from .splitting import TILE_PITCH, within_tile

Chunk = tuple[Value, int]
SCRATCH_PITCH = 1024  # elements in a row of a scratch texture
KEPT_FORMS = 2048
EXPONENT_MASK = 0x7F800000  # of a float32; wgsl/arithmetic.wgsl says why it is a uniform
Field = tuple[str, str, float | Variable]
Typed = tuple[Variable, str]  # with its format for `struct`
_FORMATS = {"u32": "I", "i32": "i", "f32": "f"}


class Draft(NamedTuple):
    """A launch but for one thing: which of its scratch values lie in textures."""

    call: Call
    setup: Setup
    chunks: dict[str, Chunk]  # by operand
    bundle: int | None = None  # see bundling.py

    def distinct_chunks(self) -> tuple[Chunk, ...]:
        return tuple(dict.fromkeys(self.chunks.values()))

    def names_of(self, chunk: Chunk) -> list[str]:
        return [name for name, each in self.chunks.items() if each == chunk]

    def is_packed(self, chunk: Chunk) -> bool:
        wide = self.setup.wide
        return all(name in wide and self.call.packs(name, wide[name]) for name in self.names_of(chunk))


class Uniforms(NamedTuple):
    data: bytes
    variables: tuple[tuple[int, Typed], ...] = ()  # each with its word in `data`


class Launch(NamedTuple):
    variant: Variant
    shader: Shader
    uniforms: Uniforms
    chunks: tuple[Chunk, ...]  # one for each of the shader's buffers and textures
    grid: tuple[int, int]
    work: int
    bundle: int | None
    # For the profiler:
    name: str
    path: str
    flops: int
    nbytes: int
    draft: Draft | None = None  # for the tuner, if it has several tilings


def drafted(call: Call, target: Target) -> Draft:
    call, chunks = _within_chunks(call, target)
    call = _coalesced(call, target)
    return Draft(call, call.kernel.setup(call, target), chunks)


class _Form(NamedTuple):
    """What launches have in common if they differ only in their memory, offsets and numbers."""

    variant: Variant
    counts: dict[str, int]  # the first uniforms
    format: str  # of all the uniforms, for `struct`


_forms: dict[Hashable, _Form] = {}


def _form_of(draft: Draft, textures: Collection[Value], target: Target) -> _Form:
    """Remembered, since layers repeat, and so do the updates in the plans for each length of input."""
    call, setup, chunks, _ = draft
    numbers: dict[Chunk, int] = {}
    operands = [
        (name, x.dtype)
        if isinstance(x, Scalar)
        else (name, x.value.dtype, x.layout.strides, x.layout.offset % 4, x.value is POSITION)
        for name, x in call.operands.items()
    ]
    bindings = [numbers.setdefault(chunk, len(numbers)) for chunk in chunks.values()]
    key = (
        (target, setup.template, call.kernel.axes, call.shape, call.written, call.prologue, call.epilogue),
        (*operands, *bindings, *[(type(value) is Tiled, value in textures) for value, _ in numbers]),
        tuple(setup.options.items()),
        tuple(setup.wide.items()),
        tuple([(name, isinstance(x, float | Variable)) for name, x in setup.uniforms.items()]),
    )
    if (form := _forms.get(key)) is None:
        if len(_forms) >= KEPT_FORMS:
            _forms.clear()
        form = _forms[key] = _new_form(draft, textures, target)
    return form


def _new_form(draft: Draft, textures: Collection[Value], target: Target) -> _Form:
    call, setup, chunks, _ = draft
    distinct, counts = draft.distinct_chunks(), _counts(call, setup)
    accesses = tuple(
        _access(call, setup, name, distinct.index(chunks[name]) if name in chunks else None)
        for name in call.operands
    )
    fields = dict.fromkeys(counts, "u32") | {name: type for name, type, _ in _numbers(call, setup)}
    variant = Variant(
        setup.template,
        tuple(setup.options.items()),
        tuple(fields.items()),
        tuple(_binding(draft, chunk, chunk[0] in textures, target) for chunk in distinct),
        accesses,
        len(call.outer),
        call.kernel.axes,
        call.prologue,
        call.epilogue,
        target.long_words,
    )
    return _Form(_shared(variant), counts, "<" + "".join(_FORMATS[type] for type in fields.values()))


@lru_cache(maxsize=2048)
def _shared(variant: Variant) -> Variant:
    """The first of equal ones, so that the plans for many shapes keep one copy."""
    return variant


def variant_of(draft: Draft, textures: Collection[Value], target: Target) -> Variant:
    return _form_of(draft, textures, target).variant


def launch(draft: Draft, textures: Collection[Value], target: Target) -> Launch:
    call, setup, chunks, bundle = draft
    form = _form_of(draft, textures, target)
    shader = shader_for(form.variant)
    nbytes = sum(
        setup.touched.get(name, min(_positions(x.layout), x.value.size)) * element_bytes(x.value.dtype)
        for name, x in call.strided()
        if name in chunks
    )
    return Launch(
        form.variant,
        shader,
        _packed(call, setup, form),
        draft.distinct_chunks(),
        target.grid(setup.workgroups),
        call.kernel.work(call.shape),
        bundle,
        _title(call, shader),
        call.path,
        call.kernel.flops(call.shape),
        nbytes,
        draft if len(call.kernel.tilings(call, target)) > 1 else None,
    )


@lru_cache(maxsize=4096)
def _positions(layout: Layout) -> int:
    return layout.unexpanded().size


def _packed(call: Call, setup: Setup, form: _Form) -> Uniforms:
    counts = form.counts | {f"{name}_offset": x.layout.offset % 2**32 for name, x in call.strided()}
    numbers = [x for _, _, x in _numbers(call, setup)]
    variables = [(word, x) for word, x in enumerate(numbers, len(counts)) if isinstance(x, Variable)]
    return Uniforms(
        struct.pack(form.format, *counts.values(), *[0 if isinstance(x, Variable) else x for x in numbers]),
        tuple([(word, (x, form.format[1 + word])) for word, x in variables]),
    )


def _title(call: Call, shader: Shader) -> str:
    """As "matmul_workgroup (add, gelu)"."""
    steps = (function.rpartition("_")[0] for _, function, _ in call.prologue.lines + call.epilogue.lines)
    fused = [name for name in dict.fromkeys(steps) if name != "copy" or call.kernel is ELEMENTWISE]
    return f"{shader.name} ({', '.join(fused[:4])}{', …' * (len(fused) > 4)})" if fused else shader.name


def _coalesced(call: Call, target: Target) -> Call:
    """With the fewest outer dimensions, but at least one."""
    strided = dict(call.strided())
    layouts = [each.layout for each in strided.values()]
    if call.kernel is ELEMENTWISE:  # neighbouring threads should write neighbouring elements
        order = sorted(range(len(call.shape)), key=lambda dim: -call.stride(min(call.written), dim))
        layouts = [layout.permuted(order) for layout in layouts]
    layouts = coalesce(layouts, keep_last=len(call.kernel.axes))
    fours = [dim for dim, n in enumerate(layouts[0].shape) if n % 4 == 0]
    if call.kernel is ELEMENTWISE and fours and not target.cooperative:
        # Finding an element costs a software adapter more than loading it out of order, so take four at once.
        layouts = [layout.moved_last(fours[-1]) for layout in layouts]
    if len(layouts[0].shape) == len(call.kernel.axes):
        layouts = [layout.inserted(0) for layout in layouts]
    merged = {
        name: Operand(x.value, layout) for (name, x), layout in zip(strided.items(), layouts, strict=True)
    }
    return call.with_operands(layouts[0].shape, {**call.operands, **merged})


def _within_chunks(call: Call, target: Target) -> tuple[Call, dict[str, Chunk]]:
    operands, chunks = dict(call.operands), {}
    for name, operand in call.strided():
        value, layout = operand
        if isinstance(value, Tiled):
            number, layout = within_tile(operand, target)
        elif not in_memory(operand):
            continue
        elif value.size <= target.capacity:
            chunks[name] = value, 0
            continue
        else:
            number, offset = divmod(layout.offset, target.chunk_length(value))
            layout = layout._replace(offset=offset)
        operands[name], chunks[name] = Operand(value, layout), (value, number)
    return call.with_operands(call.shape, operands), chunks


def _binding(draft: Draft, chunk: Chunk, is_scratch_texture: bool, target: Target) -> Binding:
    value, is_written = chunk[0], not draft.call.written.isdisjoint(draft.names_of(chunk))
    pitch = TILE_PITCH if isinstance(value, Tiled) else SCRATCH_PITCH if is_scratch_texture else 0
    if value.dtype is float16 and target.has_f16:
        type = "f16"
    else:
        type = WGSL_TYPES[value.dtype] if element_bytes(value.dtype) == WORD else value.dtype.name
    is_raw = any(name in draft.setup.raw for name in draft.names_of(chunk))
    return Binding(type, draft.is_packed(chunk), is_written, pitch, is_raw)


def _access(call: Call, setup: Setup, name: str, binding: int | None) -> Access:
    source, is_wide = call.operands[name], name in setup.wide
    type = WGSL_TYPES[source.dtype]
    if isinstance(source, Scalar):
        return Access(name, type, "number", None, is_wide, repeats=True, is_fixed=True)
    kind = "position" if source.value is POSITION else "buffer"
    repeats = is_wide and call.stride(name, setup.wide[name]) == 0
    is_fixed = not any(source.layout.strides) and name in (*call.prologue.loads, *call.epilogue.loads)
    return Access(name, type, kind, binding, is_wide, repeats, is_fixed)


def _counts(call: Call, setup: Setup) -> dict[str, int]:
    """The first members of the shader's `Params`: sizes, offsets and strides."""
    rank, axes = len(call.outer), call.kernel.axes
    # Where threads take four elements of the last outer dimension, it counts in fours.
    units = [4 if dim == call.last_outer and dim in setup.wide.values() else 1 for dim in range(rank)]
    sizes = [n // unit for n, unit in zip(call.outer, units, strict=True)]
    counts = {"count": math.prod(sizes), "exponent_mask": EXPONENT_MASK}
    counts |= {f"size{dim}": sizes[dim] for dim in range(1, rank)}
    counts |= {f"{axis}_count": call.length(axis) for axis in axes}
    # An axis of several dimensions numbers them.
    parts = {
        dim: f"{x}{axes[: dim - rank].count(x)}" for dim, x in enumerate(axes, rank) if axes.count(x) > 1
    }
    counts |= {f"{part}_size": call.shape[dim] for dim, part in parts.items()}
    for name, (_, layout) in call.strided():
        counts[f"{name}_offset"] = layout.offset
        counts |= {f"{name}_stride{dim}": layout.strides[dim] * units[dim] for dim in range(rank)}
        counts |= {f"{name}_{parts.get(dim, x)}": layout.strides[dim] for dim, x in enumerate(axes, rank)}
        if name in setup.wide:
            counts[f"{name}_lane"] = layout.strides[setup.wide[name]]
    return {name: n % 2**32 for name, n in counts.items()}


def _numbers(call: Call, setup: Setup) -> list[Field]:
    """Name, type and value of the other members."""
    fields: list[Field] = []
    for name, source in call.operands.items():
        if isinstance(source, Scalar):
            stays = source.dtype.is_floating_point or isinstance(source.number, Variable)
            number = source.number if stays else int(source.number)
            fields.append((name, WGSL_TYPES[source.dtype], number))
    return fields + [
        (name, "f32" if isinstance(x, float | Variable) else "u32", x) for name, x in setup.uniforms.items()
    ]


class Recipe(NamedTuple):
    """Blocks are numbered: first the chunks of the outside memory, then the scratch, then its parts."""

    launches: list[Launch]
    blocks: list[tuple[int, ...]]  # of each launch
    scratch: list[Value]
    parts: list[tuple[int, int, int]]  # the number of a block, an offset and a size
    packs: list[list[int]]  # outside memories, by their places, that should share a buffer


def at_once(launches: Sequence[Launch]) -> Iterator[list[int]]:
    """The launches' numbers: a bundle's together, and any other alone."""
    for bundle, numbers in groupby(range(len(launches)), lambda number: launches[number].bundle):
        together = list(numbers)
        yield from ([number] for number in together) if bundle is None else [together]


def with_shared_scratch(
    launches: list[Launch],
    outside: Sequence[Value],
    textures: Collection[Value],
    packs: Sequence[Sequence[Value]],
    target: Target,
) -> Recipe:
    given = [(value, n) for value in outside for n in range(len(target.chunk_sizes(value)))]
    numbers = {chunk: number for number, chunk in enumerate(given)}
    places = {value: place for place, value in enumerate(outside)}
    within: dict[Chunk, tuple[Chunk, int, int]] = {}
    for pack in (each for each in packs if each[0] not in places):
        sizes = [aligned(value.size * WORD) for value in pack]
        whole, offset = Value((sum(sizes) // WORD,), int32), 0
        for value, size in zip(pack, sizes, strict=True):
            within[value, 0] = (whole, 0), offset, size
            offset += size

    lifetimes: dict[Chunk, range] = {}
    for time, together in yielding(enumerate(at_once(launches))):
        for used in (chunk for number in together for chunk in launches[number].chunks):
            if (chunk := within[used][0] if used in within else used) not in numbers:
                lifetimes[chunk] = range(lifetimes[chunk].start if chunk in lifetimes else time, time + 1)
    scratch, slots = _by_lifetime(lifetimes, textures, target)
    numbers |= {chunk: len(given) + slot for chunk, slot in slots.items()}
    numbers |= {chunk: number for number, chunk in enumerate(within, len(given) + len(scratch))}
    return Recipe(
        launches,
        [tuple(numbers[chunk] for chunk in each.chunks) for each in launches],
        scratch,
        [(numbers[whole], offset, size) for whole, offset, size in within.values()],
        [[places[value] for value in pack] for pack in packs if pack[0] in places],
    )


def _by_lifetime(
    lifetimes: dict[Chunk, range], textures: Collection[Value], target: Target
) -> tuple[list[Value], dict[Chunk, int]]:
    """Largest first, each into the smallest block of its kind that is free for all its life."""
    nbytes = {(x, n): target.chunk_sizes(x)[n] * element_bytes(x.dtype) for x, n in lifetimes}
    scratch: list[Value] = []
    slots: dict[Chunk, int] = {}
    busy: list[int] = []  # a bit for each time
    kinds: dict[bool, list[int]] = {False: [], True: []}  # the slots of buffers, and of textures
    for chunk in sorted(lifetimes, key=lambda chunk: -nbytes[chunk]):
        life = ((1 << len(lifetimes[chunk])) - 1) << lifetimes[chunk].start
        is_texture = chunk[0] in textures
        slots[chunk] = slot = next((n for n in reversed(kinds[is_texture]) if not busy[n] & life), len(busy))
        if slot == len(busy):
            words = ceil_div(nbytes[chunk], WORD)
            shape = (ceil_div(words, SCRATCH_PITCH), SCRATCH_PITCH)
            scratch.append(Tiled(shape, float32) if is_texture else Value((words,), int32))
            kinds[is_texture].append(slot)
            busy.append(0)
        busy[slot] |= life
    return scratch, slots
