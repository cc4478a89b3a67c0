"""Recurrent layers and their cells. All parameters start uniform within `±1 / sqrt(hidden_size)`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from .. import functional as F
from ..core import Tensor
from ..core.ops.checks import as_int, expect_choice, expect_floats
from ..core.ops.joining import cat, stack
from ..errors import ArgumentError, ShapeError
from ..functional.random import expect_probability
from ..ir.dtypes import DType
from . import init
from .module import Module
from .parameter import new_parameter
from .utils.rnn import PackedSequence

__all__ = ["LSTMCell", "GRUCell", "RNNCell", "LSTM", "GRU", "RNN", "RNNBase", "RNNCellBase"]

State = tuple[Tensor, ...]  # (h,) or (h, c)


def _lstm_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    input_gate, forget_gate, candidate, output_gate = (from_input + from_hidden).chunk(4, -1)
    cell = forget_gate.sigmoid() * state[1] + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell


def _gru_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    (x_reset, x_update, x_new), (h_reset, h_update, h_new) = from_input.chunk(3, -1), from_hidden.chunk(3, -1)
    candidate = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
    return (candidate + (x_update + h_update).sigmoid() * (state[0] - candidate),)


def _tanh_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return ((from_input + from_hidden).tanh(),)


def _relu_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return ((from_input + from_hidden).relu(),)


class _CellType(NamedTuple):
    gates: int
    states: int
    step: Callable[[Tensor, Tensor, State], State]


_LSTM, _GRU = _CellType(4, 2, _lstm_step), _CellType(3, 1, _gru_step)
_RNN_CELLS = {"tanh": _CellType(1, 1, _tanh_step), "relu": _CellType(1, 1, _relu_step)}
_MODES = {"LSTM": _LSTM, "GRU": _GRU, "RNN_TANH": _RNN_CELLS["tanh"], "RNN_RELU": _RNN_CELLS["relu"]}


class _Recurrent(Module):
    _cell_type: _CellType
    proj_size = 0

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.input_size = as_int(type(self).__name__, "input_size", input_size, 1)
        self.hidden_size = as_int(type(self).__name__, "hidden_size", hidden_size, 1)
        self.bias = bias

    def _add_weights(
        self, suffix: str, input_size: int, gates: int, device: str | None, dtype: DType | None
    ) -> None:
        rows = gates * self.hidden_size
        for name, width in (("weight_ih", input_size), ("weight_hh", self.proj_size or self.hidden_size)):
            self.register_parameter(name + suffix, new_parameter(rows, width, device=device, dtype=dtype))
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(
                name + suffix, new_parameter(rows, device=device, dtype=dtype) if self.bias else None
            )
        if self.proj_size:
            projection = new_parameter(self.proj_size, self.hidden_size, device=device, dtype=dtype)
            self.register_parameter(f"weight_hr{suffix}", projection)

    def reset_parameters(self) -> None:
        init.fan_in_uniform_(self.hidden_size, *self.parameters())

    def _expect_input(self, input: Tensor, layout: str, rank: int) -> None:
        expect_floats(type(self).__name__, input)
        if input.ndim not in (rank - 1, rank) or input.shape[-1] != self.input_size:
            raise ShapeError(
                f"{type(self).__name__}: expected ({layout}, {self.input_size}), with or without N, "
                f"got shape {input.shape}"
            )

    def _initial_state(self, input: Tensor, given: Any, batch: tuple[int, ...]) -> State:
        widths = (self.proj_size or self.hidden_size, self.hidden_size)[: self._cell_type.states]
        shapes = [(*batch, width) for width in widths]
        if given is None:
            return tuple(map(input.new_zeros, shapes))
        state = tuple(given) if isinstance(given, tuple | list) else (given,)
        expect_floats(type(self).__name__, *state)
        if [each.shape for each in state] != shapes:
            wanted = "a pair (h, c)" if self._cell_type.states == 2 else "a tensor"
            raise ShapeError(
                f"{type(self).__name__}: for an input of shape {input.shape}, the state must be {wanted} of "
                f"shape {' and '.join(map(str, shapes))}, got {' and '.join(str(x.shape) for x in state)}"
            )
        return state

    def _gate_inputs(self, x: Tensor, which: str) -> Tensor:
        return F.linear(x, getattr(self, f"weight_{which}"), getattr(self, f"bias_{which}"))


class RNNCellBase(_Recurrent):
    """The base of the recurrent cells. Its weights have `num_chunks * hidden_size` rows."""

    _repr_fields = "input_size hidden_size bias=?True"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, num_chunks, device, dtype)
        self.reset_parameters()


class _Cell(RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, self._cell_type.gates, device, dtype)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        self._expect_input(input, "N", 2)
        state = self._initial_state(input, hx, input.shape[:-1])
        state = self._cell_type.step(self._gate_inputs(input, "ih"), self._gate_inputs(state[0], "hh"), state)
        return state if len(state) == 2 else state[0]


class LSTMCell(_Cell):
    """One step of an `LSTM`: `(N, input_size)` and `(h, c)`, each `(N, hidden_size)`, to the next pair."""

    _cell_type = _LSTM


class GRUCell(_Cell):
    """One step of a `GRU`: `(N, input_size)` and the state `(N, hidden_size)` to the next state."""

    _cell_type = _GRU


class RNNCell(_Cell):
    """One step of an `RNN`: `(N, input_size)` and the state `(N, hidden_size)` to the next state."""

    _repr_fields = "input_size hidden_size bias=?True nonlinearity=?tanh"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: Literal["tanh", "relu"] = "tanh",
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        expect_choice("RNNCell", "nonlinearity", nonlinearity, _RNN_CELLS)
        self._cell_type = _RNN_CELLS[nonlinearity]
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = nonlinearity


class RNNBase(_Recurrent):
    """The base of the recurrent layers. `mode` is "LSTM", "GRU", "RNN_TANH" or "RNN_RELU"."""

    _repr_fields = (
        "input_size hidden_size proj_size=?0 num_layers=?1 bias=?True batch_first=?False dropout=?0.0 "
        "bidirectional=?False"
    )

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        expect_choice(type(self).__name__, "mode", mode, _MODES)
        self.mode, self._cell_type = mode, _MODES[mode]
        expect_probability(type(self).__name__, dropout)
        self.num_layers = as_int(type(self).__name__, "num_layers", num_layers, 1)
        self.batch_first, self.dropout, self.bidirectional = batch_first, float(dropout), bool(bidirectional)
        self.proj_size = as_int(type(self).__name__, "proj_size", proj_size, 0)
        if proj_size and (self._cell_type != _LSTM or proj_size >= hidden_size):
            raise ArgumentError(f"{type(self).__name__}: proj_size is for an LSTM, and less than hidden_size")
        for layer in range(num_layers):
            for suffix in self._suffixes(layer):
                width = (proj_size or hidden_size) * (1 + self.bidirectional) if layer else input_size
                self._add_weights(suffix, width, self._cell_type.gates, device, dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def flatten_parameters(self) -> None:
        """Does nothing. PyTorch programs call it to prepare the weights for cuDNN."""

    @property
    def _all_weights(self) -> list[list[str]]:
        kinds = [
            "weight_ih",
            "weight_hh",
            *["bias_ih", "bias_hh"] * bool(self.bias),
            *["weight_hr"] * bool(self.proj_size),
        ]
        suffixes = [suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        return [[kind + suffix for kind in kinds] for suffix in suffixes]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    @property
    def _flat_weights_names(self) -> list[str]:
        return [name for names in self._all_weights for name in names]

    def forward(self, input: Tensor, hx: Any = None) -> tuple[Any, Any]:
        if isinstance(input, PackedSequence):
            return self._forward_packed(input, hx)
        self._expect_input(input, "N, L" if self.batch_first else "L, N", 3)
        time = int(self.batch_first and input.ndim == 3)
        if not input.shape[time]:
            raise ShapeError(f"{type(self).__name__}: the sequence in shape {input.shape} is empty")
        batch = [input.shape[1 - time]] if input.ndim == 3 else []
        initial = self._initial_state(input, hx, (self.num_layers * (1 + self.bidirectional), *batch))
        x, state = self._run_layers(
            input, initial, lambda x: x.unbind(time), lambda steps: stack(steps, time)
        )
        return x, state if len(state) == 2 else state[0]

    def _forward_packed(self, input: PackedSequence, hx: Any) -> tuple[PackedSequence, Any]:
        self._expect_input(input.data, "steps", 2)
        sizes = input.batch_sizes.tolist()
        initial = self._initial_state(input.data, hx, (self.num_layers * (1 + self.bidirectional), sizes[0]))
        initial = _reordered(initial, None if hx is None else input.sorted_indices)
        x, state = self._run_layers(input.data, initial, lambda x: x.split(sizes), cat)
        state = _reordered(state, input.unsorted_indices)
        return input._replace(data=x), state if len(state) == 2 else state[0]

    def _run_layers(
        self, x: Tensor, initial: State, split: Callable[[Tensor], State], join: Callable[[Any], Tensor]
    ) -> tuple[Tensor, State]:
        """`split` cuts a sequence into its steps, and `join` puts them together."""
        states, final = zip(*(each.unbind() for each in initial), strict=True), []
        for layer in range(self.num_layers):
            x, directions = F.dropout(x, self.dropout, self.training) if layer else x, []
            for suffix in self._suffixes(layer):
                steps = split(self._gate_inputs(x, f"ih{suffix}"))  # one matmul for all steps
                outputs, last = self._run_direction(steps, suffix, next(states))
                directions.append(join(outputs))
                final.append(last)
            x = cat(directions, -1) if self.bidirectional else directions[0]
        return x, tuple(stack(each) for each in zip(*final, strict=True))

    def _run_direction(self, steps: State, suffix: str, state: State) -> tuple[list[Tensor], State]:
        order, outputs = -1 if suffix.endswith("reverse") else 1, []
        for from_input in steps[::order]:
            # In a packed sequence, only the longest examples take part in a late step.
            count = len(from_input) if from_input.ndim == 2 and len(from_input) < len(state[0]) else None
            active = state if count is None else tuple(each[:count] for each in state)
            active = self._cell_type.step(from_input, self._gate_inputs(active[0], f"hh{suffix}"), active)
            if self.proj_size:
                active = (F.linear(active[0], getattr(self, f"weight_hr{suffix}")), active[1])
            outputs.append(active[0])
            if count is not None:
                active = tuple(cat([new, old[count:]]) for new, old in zip(active, state, strict=True))
            state = active
        return outputs[::order], state


def _reordered(state: State, order: Tensor | None) -> State:
    return state if order is None else tuple(each.index_select(1, order) for each in state)


class _Gated(RNNBase):
    mode: str

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        settings = num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__(self.mode, input_size, hidden_size, *settings, device, dtype)


class LSTM(_Gated):
    """Reads a sequence step by step, with gates that control a long-term memory.

        i, f, g, o = split(weight_ih @ x + bias_ih + weight_hh @ h + bias_hh)
        c = σ(f) * c + σ(i) * tanh(g)
        h = σ(o) * tanh(c)

    Takes `(L, N, input_size)`, or `(N, L, input_size)` with `batch_first`, and optionally a state. Gives
    every step's `h`, `(L, N, directions * hidden_size)`, and the last `(h, c)`, each
    `(num_layers * directions, N, hidden_size)`. `dropout` acts between layers. With `proj_size`, a
    learned matrix narrows `h` to that size. A `PackedSequence` gives a `PackedSequence`.
    """

    mode = "LSTM"


class GRU(_Gated):
    """Reads a sequence step by step, with fewer gates than an LSTM.

        r, z, n = split(weight_ih @ x + bias_ih);  r', z', n' = split(weight_hh @ h + bias_hh)
        h = (1 - σ(z + z')) * tanh(n + σ(r + r') * n') + σ(z + z') * h

    The shapes are those of `LSTM`, with `h` alone for a state.
    """

    mode = "GRU"


class RNN(RNNBase):
    """Reads a sequence step by step, with no gates, so that it soon forgets.

        h = tanh(weight_ih @ x + bias_ih + weight_hh @ h + bias_hh)

    The shapes are those of `GRU`.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: Literal["tanh", "relu"] = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        expect_choice("RNN", "nonlinearity", nonlinearity, _RNN_CELLS)
        sizes = f"RNN_{nonlinearity.upper()}", input_size, hidden_size, num_layers
        super().__init__(*sizes, bias, batch_first, dropout, bidirectional, device=device, dtype=dtype)
        self.nonlinearity = nonlinearity
