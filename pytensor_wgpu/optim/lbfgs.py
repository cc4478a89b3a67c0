"""L-BFGS. Vectors stay on the device; numbers are read back once for each direction and each loss."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..core import Tensor
from ..core.modes import enable_grad, no_grad
from ..core.ops.joining import cat, stack
from ..core.pairs import as_real
from ..core.recording import stop_recording
from ..errors import ArgumentError
from ..ir.dtypes import DType, summed_as
from .optimizer import Optimizer, Params

SUFFICIENT_DECREASE, CURVATURE = 1e-4, 0.9  # the constants of the two Wolfe conditions
MIN_CURVATURE = 1e-10  # a step with less is left out of the history
MIN_BRACKET = 1e-9


class _Point(NamedTuple):
    """What is known at the step length `t` along a direction."""

    t: float
    loss: float
    grad: Tensor
    largest: float  # of the gradient's elements, in size
    slope: float = 0.0  # along the direction


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum()


class LBFGS(Optimizer):
    """A quasi-Newton method for full batches. `step(closure)` runs several iterations.

    Args:
        lr: the step length, or the first one that the line search tries.
        max_iter: the most iterations in a step.
        max_eval: the most calls of the closure in a step; `1.25 * max_iter` by default.
        tolerance_grad: a step ends when no element of the gradient is larger.
        tolerance_change: a step ends when the loss, or every parameter, changes by less.
        history_size: how many pairs of vectors estimate the curvature.
        line_search_fn: None or "strong_wolfe".
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    def _check_group(self, group: Mapping[str, Any]) -> None:
        if not group["lr"] >= 0 or not group["history_size"] >= 1:
            raise ArgumentError(
                f"LBFGS: needs lr >= 0 and history_size >= 1, got {group['lr']} and {group['history_size']}"
            )
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise ArgumentError(
                f"LBFGS: line_search_fn must be None or 'strong_wolfe', got {group['line_search_fn']!r}"
            )

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ArgumentError("LBFGS: it takes one group of parameters, since it treats them as one vector")
        super().add_param_group(param_group)

    @property
    def _params(self) -> list[Tensor]:
        return list(map(as_real, self.param_groups[0]["params"]))

    def _state_dtype(self, param: Tensor) -> DType:
        return summed_as(as_real(param).dtype)

    def _evaluate(self, closure: Callable[[], Any], t: float, direction: Tensor | None) -> tuple[Any, _Point]:
        with enable_grad():
            loss = closure()
        grad = cat([(p.new_zeros(p.shape) if p.grad is None else p.grad).flatten() for p in self._params])
        grad = grad.to(summed_as(grad.dtype))
        numbers = [grad.abs().max(), *([] if direction is None else [_dot(grad, direction)])]
        if not isinstance(loss, Tensor):
            if loss is None:
                raise ArgumentError("LBFGS: the closure must return the loss")
            return loss, _Point(t, float(loss), grad, *stack(numbers).tolist())
        value, *rest = stack([loss.to(grad.device, grad.dtype).reshape(()), *numbers]).tolist()
        return loss, _Point(t, value, grad, *rest)

    def _move(self, start: Sequence[Tensor], t: float, direction: Tensor) -> None:
        parts = direction.split([each.numel() for each in self._params])
        for param, old, part in zip(self._params, start, parts, strict=True):
            param.copy_(old + t * part.view(param.shape))

    @no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """`closure` clears the gradients, computes the loss, calls backward and returns the loss.

        This returns the first such loss.
        """
        if not callable(closure):
            raise ArgumentError("LBFGS: step needs a closure that computes the loss and its gradients")
        stop_recording("L-BFGS reads its losses back")
        group = self.param_groups[0]
        state = self.state[group["params"][0]]
        self._check_group(group)
        lr, tolerance = float(group["lr"]), group["tolerance_change"]
        first_loss, here = self._evaluate(closure, 0.0, None)
        calls = 1
        state["func_evals"] = state.get("func_evals", 0) + 1
        state.setdefault("n_iter", 0)
        if here.largest <= group["tolerance_grad"]:
            return first_loss
        for iteration in range(1, int(group["max_iter"]) + 1):
            slope, reach = _turn(state, here.grad, group["history_size"])
            t = lr if state["n_iter"] else lr * min(1.0, 1.0 / float(here.grad.abs().sum()))
            state.update(n_iter=state["n_iter"] + 1, t=t, prev_flat_grad=here.grad, prev_loss=here.loss)
            if slope > -tolerance:
                break
            direction, is_last, used = state["d"], iteration == group["max_iter"], 0
            if group["line_search_fn"]:
                start = here._replace(t=0.0, slope=slope)
                here, used = self._search(closure, start, t, direction, reach, group["max_eval"] - calls)
                state["t"] = t = here.t
            else:
                self._move(self._params, t, direction)
                if not is_last:
                    here, used = self._evaluate(closure, t, None)[1], 1
            calls += used
            state["func_evals"] += used
            if (
                calls >= group["max_eval"]
                or here.largest <= group["tolerance_grad"]
                or abs(t) * reach <= tolerance
                or abs(here.loss - state["prev_loss"]) < tolerance
            ):
                break
        return first_loss

    def _search(
        self, closure: Callable[[], Any], start: _Point, t: float, direction: Tensor, reach: float, limit: int
    ) -> tuple[_Point, int]:
        weights = [each.clone() for each in self._params]

        def probe(t: float) -> _Point:
            self._move(weights, t, direction)
            return self._evaluate(closure, t, direction)[1]

        best, calls = _strong_wolfe(probe, start, t, reach, limit)
        self._move(weights, best.t, direction)
        return best, calls


def _turn(state: dict[str, Any], grad: Tensor, size: int) -> list[float]:
    """Sets the next direction, and gives the loss's slope along it and the size of its largest element."""
    if not state["n_iter"]:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
    else:
        # The latest pair nearly always joins the history, so one read-back serves for that and the slope.
        y, s = grad - state["prev_flat_grad"], state["d"] * state["t"]
        curvature = _dot(y, s)
        latest = {"old_dirs": y, "old_stps": s, "ro": 1.0 / curvature}
        grown: dict[str, Any] = {key: [*state[key], each][-size:] for key, each in latest.items()}
        grown["H_diag"] = curvature / _dot(y, y)
        direction = _direction(grown, grad)
        found, *numbers = stack([curvature, _dot(grad, direction), direction.abs().max()]).tolist()
        if found > MIN_CURVATURE:
            state.update(grown, d=direction)
            return numbers
    state["d"] = direction = _direction(state, grad)
    return stack([_dot(grad, direction), direction.abs().max()]).tolist()


def _direction(history: Mapping[str, Any], grad: Tensor) -> Tensor:
    """The two-loop recursion: the estimate of the inverse Hessian, times the negative gradient."""
    pairs = list(zip(history["old_dirs"], history["old_stps"], history["ro"], strict=True))
    q, weights = -grad, []
    for y, s, ro in reversed(pairs):
        weights.append(_dot(s, q) * ro)
        q = q - weights[-1] * y
    q = q * history["H_diag"]
    for y, s, ro in pairs:
        q = q + (weights.pop() - _dot(y, q) * ro) * s
    return q


def _cubic_minimum(a: _Point, b: _Point, low: float, high: float) -> float:
    """Where the cubic with the two points' losses and slopes is least, between `low` and `high`."""
    a, b = (a, b) if a.t <= b.t else (b, a)
    middle = (low + high) / 2
    if a.t == b.t:
        return middle
    d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t)
    if not (square := d1 * d1 - a.slope * b.slope) >= 0:
        return middle
    d2 = math.sqrt(square)
    if not (divisor := b.slope - a.slope + 2 * d2):
        return high if b.slope + d2 - d1 < 0 else low
    t = b.t - (b.t - a.t) * (b.slope + d2 - d1) / divisor
    return middle if math.isnan(t) else min(max(t, low), high)


def _strong_wolfe(
    probe: Callable[[float], _Point],
    start: _Point,
    t: float,
    reach: float,
    limit: int,
    c1: float = SUFFICIENT_DECREASE,
    c2: float = CURVATURE,
    min_bracket: float = MIN_BRACKET,
) -> tuple[_Point, int]:
    """A point that is low and flat enough, or the best after `limit` retries; and the number of calls."""

    def is_too_high(point: _Point) -> bool:
        return point.loss > start.loss + c1 * point.t * start.slope

    def is_flat(point: _Point) -> bool:
        return abs(point.slope) <= -c2 * start.slope

    # Longer and longer steps, until two points enclose such a one.
    previous, point, tries = start, probe(t), 0
    while tries < limit:
        if is_too_high(point) or (tries > 1 and point.loss >= previous.loss):
            break
        if is_flat(point):
            return point, tries + 1
        if point.slope >= 0:
            break
        t = _cubic_minimum(previous, point, point.t + 0.01 * (point.t - previous.t), 10 * point.t)
        previous, point, tries = point, probe(t), tries + 1
    else:
        previous = start

    best, other = (previous, point) if previous.loss <= point.loss else (point, previous)
    was_near_an_end = False
    while tries < limit and abs(best.t - other.t) * reach >= min_bracket:
        low, high = sorted((best.t, other.t))
        t, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        is_near_an_end = min(high - t, t - low) < margin
        if is_near_an_end and (was_near_an_end or not low < t < high):  # the bracket would hardly shrink
            t, is_near_an_end = high - margin if high - t < t - low else low + margin, False
        point, tries, was_near_an_end = probe(t), tries + 1, is_near_an_end
        if is_too_high(point) or point.loss >= best.loss:
            best, other = (best, point) if best.loss <= point.loss else (point, best)
        elif is_flat(point):
            return point, tries + 1
        else:
            best, other = point, best if point.slope * (other.t - best.t) >= 0 else other
    return best, tries + 1
