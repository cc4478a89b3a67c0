"""Functions that NumPy lacks."""

import math

import numpy as np

# erfc(z) = t exp(P(t) - z²) with t = 1 / (1 + z/2), to a relative 1.2e-7 (Numerical Recipes, 6.2).
_ERFC_FIT = (
    *(0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807),
    *(-0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223),
)
_ERF_SERIES = tuple(2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(6))[
    ::-1
]
_GELU_SCALE, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


def _polynomial(coefficients: tuple[float, ...], x: np.ndarray) -> np.ndarray:
    total = np.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total *= x
        total += coefficient
    return total


def _erfc_of_magnitude(x: np.ndarray) -> np.ndarray:
    if x.dtype == np.float64:
        return np.vectorize(math.erfc, otypes=[np.float64])(np.abs(x))
    t = 1 / (1 + 0.5 * np.abs(x))
    return t * np.exp(_polynomial(_ERFC_FIT, t) - x * x)


def erf(x: np.ndarray) -> np.ndarray:
    far = np.copysign(1 - _erfc_of_magnitude(x), x)
    return (
        far if x.dtype == np.float64 else np.where(np.abs(x) < 0.5, x * _polynomial(_ERF_SERIES, x * x), far)
    )


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _normal_cdf(x: np.ndarray) -> np.ndarray:
    tail = 0.5 * _erfc_of_magnitude(x * math.sqrt(0.5))
    return np.abs((x >= 0) - tail)


def gelu(x: np.ndarray) -> np.ndarray:
    return x * _normal_cdf(x)


def gelu_slope(x: np.ndarray) -> np.ndarray:
    return _normal_cdf(x) + x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def _gelu_gate(x: np.ndarray) -> np.ndarray:
    return sigmoid(x * (_GELU_SCALE + _GELU_SCALE * _GELU_CUBIC * x * x))  # (1 + tanh(u)) / 2 = sigmoid(2u)


def gelu_tanh(x: np.ndarray) -> np.ndarray:
    return x * _gelu_gate(x)


def gelu_tanh_slope(x: np.ndarray) -> np.ndarray:
    x = np.clip(x, -20, 20)  # flat beyond, and x² cannot overflow
    gate = _gelu_gate(x)
    return gate + x * gate * (1 - gate) * (_GELU_SCALE + 3 * _GELU_SCALE * _GELU_CUBIC * x * x)
