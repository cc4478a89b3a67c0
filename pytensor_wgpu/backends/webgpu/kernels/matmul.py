"""Matrix products: tiles in workgroup memory for GPUs, and tiles in registers for software adapters."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from ....ir.dtypes import float16
from ....ir.graph import Node, Operand, Value
from ....ir.layout import Shape
from ....ir.quantization import Packing
from ..target import Target, Tiled
from ..tasks import Call, Contraction, Setup, Task, ceil_div, in_memory
from . import convolution_runs, matvec
from .elementwise import step
from .quantized import weight_operands, weight_options
from .reduce import reduce_terms
from .row_groups import MAX_THREAD_TERMS

# Rows and columns of a workgroup's tile, then of each thread's part of it; largest first.
SQUARE_TILE = (64, 64, 8, 4)
WORKGROUP_TILES = (
    (128, 64, 8, 8),
    (64, 128, 8, 8),
    SQUARE_TILE,
    (128, 32, 8, 4),
    (32, 128, 4, 8),
    (32, 32, 4, 4),
)
MAX_EPILOGUE_OPERANDS = 8  # for the largest tiles
SLAB_TERMS = 16  # DEPTH in the template
BUSY_WORKGROUPS = 96  # enough to fill a laptop's GPU; smaller tiles are taken to get this many
FULL_WORKGROUPS = 256  # two for each core of the largest cards; terms are split to get this many
SPLITTING_WORTH = 2**28  # multiply-adds, from which that repays another dispatch
SHORTEST_BLOCK = 256  # terms. Each block writes and reads the whole result once more.

# Rows and columns of a thread's tile, and the multiply-adds that make it worth its time to compile.
REGISTER_TILES = (
    (4, 4, 0),
    (8, 8, 2**19),
    (16, 8, 2**21),
    (8, 16, 2**21),
    (16, 12, 2**22),
    (16, 16, 2**22),
    (16, 32, 2**24),
)
LAST_TILE_WORTH = 2**27  # of the last tile, where compiling is slow: it doubles that, and saves a sixth
REGISTER_THREADS = 8  # one SIMD vector
BUSY_THREADS = 64
LOAD_COST = 16  # on a software adapter, in multiply-adds
SMALL_PRODUCT = 2**13  # multiply-adds; where compiling is slow, fewer share one shader for all layouts

# Threads share rows from this many multiply-adds, and with columns enough for most of a SIMD vector.
# Convolutions do not: their windows are dear to load, and a register tile loads them least.
SHARING_WORTH = 2**19
SHARING_COLUMNS = 24


class Tiling(NamedTuple):
    """How a GPU works through a product. All tilings add the terms in one order, and give the same bits."""

    tile: tuple[int, int, int, int]  # one of WORKGROUP_TILES
    prefetch: bool  # the next slab is loaded while this one is multiplied
    unroll: bool = False  # the loop over a slab takes two terms a turn

    @property
    def sums(self) -> int:
        """Of one thread."""
        return self.tile[2] * self.tile[3]

    @property
    def title(self) -> str:
        extras = [name for name, value in self._asdict().items() if value is True]
        return " ".join([f"{self.tile[0]}x{self.tile[1]}", *extras])


class Sizes(NamedTuple):
    matrices: int
    rows: int
    columns: int
    terms: int

    def tiles(self, rows: int, columns: int) -> int:
        return self.matrices * ceil_div(self.rows, rows) * ceil_div(self.columns, columns)


def _register_tile(sizes: Sizes, target: Target) -> tuple[int, int]:
    def time(tile: tuple[int, int]) -> int:
        rounds = ceil_div(sizes.tiles(*tile), 2 * REGISTER_THREADS)
        return rounds * (LOAD_COST * sum(tile) + math.prod(tile))

    tiles = REGISTER_TILES[:-1] if target.is_small(sizes, LAST_TILE_WORTH) else REGISTER_TILES
    return min(((m, n) for m, n, worth in tiles if math.prod(sizes) >= worth), key=time)


def _fitting_tiles(sizes: Sizes) -> list[tuple[int, int, int, int]]:
    """Those that the result fills more than half of, each way. The smallest always fits."""
    rows, columns = (max(2 * n - 1, WORKGROUP_TILES[-1][0]) for n in (sizes.rows, sizes.columns))
    return [x for x in WORKGROUP_TILES if x[0] <= rows and x[1] <= columns]


def _gpu_blocks(sizes: Sizes) -> int:
    """Into how many blocks the terms are split. That changes the sums, so it follows from the sizes alone."""
    blocks = BUSY_WORKGROUPS // sizes.tiles(*WORKGROUP_TILES[-1][:2])
    if math.prod(sizes) < SPLITTING_WORTH:
        return blocks
    tiles = sizes.tiles(*_fitting_tiles(sizes)[0][:2])
    # A laptop gains nothing where it is busy already, so there the extra traffic is kept lower.
    shortest = SHORTEST_BLOCK * (2 if tiles >= BUSY_WORKGROUPS else 1)
    return max(blocks, min(ceil_div(FULL_WORKGROUPS, tiles), sizes.terms // shortest))


def tilings(sizes: Sizes, target: Target) -> list[Tiling]:
    """Those that are worth timing for a product on a GPU. The first is the default of the target's style."""
    fitting = _fitting_tiles(sizes)
    allowed = [x for x in fitting if target.style != "small-tiles" or max(x) <= 64]
    tile = next((x for x in allowed if sizes.tiles(*x[:2]) >= BUSY_WORKGROUPS), fitting[-1])
    # Narrow tiles are only for narrow results.
    tiles = [x for x in fitting if x == tile or max(x) < 4 * min(x[:2]) or SQUARE_TILE not in fitting]
    # Beside 32 sums or more, Intel's registers have room for the next slab or a second term, but not both.
    ahead = {x: Tiling(x, prefetch=True, unroll=x[2] * x[3] < 32) for x in tiles}
    others = (each for x in tiles for each in (ahead[x], Tiling(x, prefetch=False, unroll=True)))
    return list(dict.fromkeys([ahead[tile], *others]))


def tiling_for(sizes: Sizes, target: Target) -> Tiling:
    """The one that a dispatch gets."""
    return target.tiling or tilings(sizes, target)[0]


class _Side(NamedTuple):
    """How one operand reaches its slab. See `wgsl/matmul_slabs.wgsl`."""

    name: str
    axis: str
    runs: object  # as vec4s: "along" the terms, "across" them, or None
    order: object  # in which threads load it, even where that is not as vec4s
    type: str
    lines: int
    span: int
    loads: int
    in_pairs: bool


def _side(call: Call, name: str, runs: object, tiling: Tiling, target: Target) -> _Side:
    rows, columns, own_rows, own_columns = tiling.tile
    axis, count, own = ("row", rows, own_rows) if name == "a" else ("column", columns, own_columns)
    threads = rows * columns // (own_rows * own_columns)
    term, line = (call.stride(name, call.innermost(each)) for each in ("term", axis))
    order = runs or ("along" if term == 1 or line != 1 else "across")
    in_pairs = order == "along" and count < threads
    loads = 2 if in_pairs else SLAB_TERMS * count // (4 * threads)
    source = call.operands[name]
    is_half = target.half_slabs and in_memory(source) and source.dtype is float16
    return _Side(name, axis, runs, order, "f16" if is_half else "f32", count, count // own, loads, in_pairs)


@dataclass(frozen=True)
class Matmul(Contraction):
    """A convolution's terms, and its rows or columns, each span several dimensions."""

    name = "matmul"
    combine = "add"
    needs_memory = ("words",)

    axes: tuple[str, ...] = ("row", "column", "term")
    packing: Packing | None = None  # of b, if it is a quantised weight
    row_axis: str = ""  # along which that weight's rows then follow one another

    @property
    def is_convolution(self) -> bool:
        return len(self.axes) > 3

    @property
    def reads_tiles(self) -> bool:  # type: ignore[override]
        return not self.is_convolution

    def _sizes(self, shape: Shape) -> Sizes:
        named = list(zip(["matrix"] * (len(shape) - len(self.axes)) + list(self.axes), shape, strict=True))
        axes = ("matrix", "row", "column", "term")
        return Sizes(*(math.prod(n for name, n in named if name == axis) for axis in axes))

    def work(self, shape: Shape) -> int:
        return math.prod(shape)

    def flops(self, shape: Shape) -> int:
        return 2 * math.prod(shape)

    def tilings(self, call: Call, target: Target) -> list[Tiling]:
        listed = tilings(self._sizes(call.shape), target) if target.is_tunable else []
        return list(dict.fromkeys(self._without_spills(each, call) for each in listed))

    def _without_spills(self, tiling: Tiling, call: Call) -> Tiling:
        """Intel's registers hold no long epilogue beside 64 sums, and only plain early loads of 128 lines."""
        if tiling.sums == 64 and len(call.epilogue.operands()) > MAX_EPILOGUE_OPERANDS:
            tiling = tiling._replace(tile=SQUARE_TILE)
        in_fours = all(self._wide_dim(call, name) is not None for name in "ab")
        in_buffers = not any(isinstance(x.value, Tiled) for _, x in call.strided())
        if max(tiling.tile) > 64 and not (in_fours and in_buffers):
            tiling = tiling._replace(prefetch=False, unroll=True)
        return tiling

    def _wide_dim(self, call: Call, name: str) -> int | None:
        """Along which an operand can be loaded as `vec4`s."""
        dims = map(call.innermost, ("term", "row" if name == "a" else "column"))
        return next((x for x in dims if call.packs(name, x, name == "b" and self.packing is not None)), None)

    def block_length(self, shape: Shape, target: Target) -> int:
        """A small result with many terms is split along them, to give the adapter enough threads."""
        sizes = self._sizes(shape)
        if target.cooperative:
            spare = _gpu_blocks(sizes)
        elif self.is_convolution:  # a filter's gradient sums over every place of every image
            spare = min(2 * BUSY_THREADS // sizes.tiles(16, 32), sizes.terms // 1024)
        else:
            spare = BUSY_THREADS // sizes.tiles(16, 16) // 2
        return min(max(sizes.terms // max(spare, 1), SHORTEST_BLOCK), MAX_THREAD_TERMS)

    def _term_steps(self, shape: Shape) -> dict[str, int]:
        """What one slab adds to the index of each of the terms' dimensions, but for carries."""
        inner = shape[len(shape) - self.axes.count("term") + 1 :]
        steps, rest = {}, SLAB_TERMS
        for dim, size in reversed(list(enumerate(inner, 1))):
            rest, steps[f"term{dim}_step"] = divmod(rest, size)
        return steps | {"term0_step": rest} if inner else {}

    def setup(self, call: Call, target: Target) -> Setup:
        sizes = self._sizes(call.shape)
        is_small = target.is_small(sizes, SMALL_PRODUCT)
        row, column, term = map(call.innermost, ("row", "column", "term"))
        runs_down = not (target.cooperative or is_small) and call.packs(min(call.written), row)
        fours = row if runs_down else column
        wide = (
            dict.fromkeys(call.epilogue.operands(), fours)
            if call.shape[fours] % 4 == 0 and not is_small
            else {}
        )
        options: dict[str, object] = {"wide_result": bool(wide), "runs_down": runs_down}
        options |= weight_options(self.packing, self.row_axis)
        for name, own in (("a", row), ("b", column)):
            dim = None if is_small else self._wide_dim(call, name)
            options[f"{name}_runs"] = {term: "along", own: "across", None: None}[dim]
            if dim is not None:
                wide[name] = dim
        if target.cooperative:
            tiling = self._without_spills(tiling_for(sizes, target), call)
            options |= tiling._asdict()
            options |= {name: _side(call, name, options[f"{name}_runs"], tiling, target) for name in "ab"}
            workgroups = sizes.tiles(*tiling.tile[:2])
            return Setup("matmul_workgroup.wgsl", workgroups, options, wide, self._term_steps(call.shape))

        if in_runs := convolution_runs.setup_for(call, target):
            return in_runs
        is_worth_sharing = math.prod(sizes) >= SHARING_WORTH and sizes.columns >= SHARING_COLUMNS
        if target.style == "shared-rows" and is_worth_sharing and not self.is_convolution:
            shared = (32 if sizes.rows > 16 else 16, 128)
            return Setup("matmul_shared_rows.wgsl", sizes.tiles(*shared), options | {"tile": shared}, wide)

        rows, columns = _register_tile(sizes, target)
        workgroups = ceil_div(sizes.tiles(rows, columns), REGISTER_THREADS)
        # A large tile's sums lie in memory, and four terms a turn visit them a quarter as often.
        in_fours = term in (wide.get("a"), wide.get("b")) or (sizes.terms % 4 == 0 and rows * columns > 64)
        options |= {"tile": (rows, columns), "threads": REGISTER_THREADS, "depth": 4 if in_fours else 1}
        rereads = {"a": ceil_div(sizes.columns, columns), "b": ceil_div(sizes.rows, rows)}
        vectors: tuple[str, ...] = ()
        if self.axes.count("term") > 1 and not target.compiles_slowly:  # windows; a copy may cost a shader
            # An image of few channels takes a load for each element, and a bias is loaded for every place.
            rereads = {name: n * (1 if name in wide else 4) for name, n in rereads.items()}
            per_row = (x for x in call.epilogue.loads if call.packs(x, row) and not call.stride(x, column))
            vectors = tuple(per_row) if runs_down else ()
            rereads |= dict.fromkeys(vectors, sizes.columns)
        return Setup("matmul_registers.wgsl", workgroups, options, wide, rereads=rereads, vectors=vectors)


MATMUL = Matmul()


def matmul(node: Node, target: Target) -> list[Task]:
    (a, b), (out,) = node.operands(), node.outputs
    *batch, rows, columns = out.shape
    shape, row = (*out.shape, a.layout.shape[-1]), len(batch)
    a = Operand(a.value, a.layout.inserted(row + 1, columns))
    b = Operand(b.value, b.layout.moved_last(row).inserted(row, rows))
    if out.dtype.is_floating_point and matvec.suits(shape, b):
        return [matvec.matvec(a, {"b": b}, out.whole())]
    if 1 in (rows, columns) or not out.dtype.is_floating_point:  # tiles gain nothing with a vector
        return [reduce_terms("add", step("mul", [a, b], Value(shape, out.dtype).whole()), out.whole())]
    return [Task(MATMUL, shape, {"a": a, "b": b}, result=out.whole())]


def quantized_matmul(node: Node, target: Target) -> list[Task]:
    (a, words), out = node.operands(), node.outputs[0].whole()
    packing, is_transposed = node.attrs["packing"], node.attrs["transposed"]
    rows, columns = out.layout.shape
    a = Operand(a.value, a.layout.inserted(1, columns))
    weight = {
        name: Operand(x.value, (x.layout if is_transposed else x.layout.moved_last(0)).inserted(0, rows))
        for name, x in weight_operands(words, packing).items()
    }
    if is_transposed and rows <= matvec.MAX_ROWS:
        return [matvec.matvec(a, weight, out, packing)]
    kernel = Matmul(packing=packing, row_axis="column" if is_transposed else "term")
    return [Task(kernel, a.layout.shape, {"a": a, **weight}, result=out)]
