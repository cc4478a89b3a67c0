"""The line search of `torch.optim.lbfgs`, which packages for minimisation borrow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...core import Tensor
from ...optim import lbfgs

__all__ = ["_cubic_interpolate", "_strong_wolfe"]


def _cubic_interpolate(x1: Any, f1: Any, g1: Any, x2: Any, f2: Any, g2: Any, bounds: Any = None) -> float:
    unused: Any = None
    a, b = (lbfgs._Point(float(x), float(f), unused, 0, float(g)) for x, f, g in [(x1, f1, g1), (x2, f2, g2)])
    low, high = sorted((a.t, b.t)) if bounds is None else map(float, bounds)
    return lbfgs._cubic_minimum(a, b, low, high)


def _strong_wolfe(
    obj_func: Callable[..., Any],
    x: Any,
    t: Any,
    d: Tensor,
    f: Any,
    g: Tensor,
    gtd: Any,
    c1: float = lbfgs.SUFFICIENT_DECREASE,
    c2: float = lbfgs.CURVATURE,
    tolerance_change: float = lbfgs.MIN_BRACKET,
    max_ls: int = 25,
) -> tuple[float, Tensor, float, int]:
    """The loss, gradient and step length that it finds, and the number of calls of `obj_func`."""

    def probe(t: float) -> lbfgs._Point:
        loss, grad = obj_func(x, t, d)
        return lbfgs._Point(t, float(loss), grad.clone(), 0, float(grad.dot(d)))

    start, reach = lbfgs._Point(0, float(f), g.clone(), 0, float(gtd)), float(d.abs().max())
    best, calls = lbfgs._strong_wolfe(probe, start, float(t), reach, max_ls, c1, c2, tolerance_change)
    return best.loss, best.grad, best.t, calls
