"""Special functions, as in `torch.special`: gamma, error and Bessel functions, and terms of entropies."""

from __future__ import annotations

from .core.boundary import guard_ops
from .core.ops.derived import logit
from .core.ops.reductions import logsumexp
from .core.ops.softmax import log_softmax, softmax
from .core.ops.special import (
    digamma,
    entr,
    erfc,
    erfcx,
    erfinv,
    i0,
    i0e,
    i1,
    i1e,
    lgamma,
    log_ndtr,
    mvlgamma,
    ndtr,
    ndtri,
    polygamma,
    sinc,
    xlog1py,
    xlogy,
)
from .core.ops.unary import erf, exp2, expm1, log1p, round, sigmoid

__all__ = [
    "gammaln", "multigammaln", "digamma", "psi", "polygamma", "erf", "erfc", "erfcx", "erfinv", "ndtr",
    "ndtri", "log_ndtr", "i0", "i0e", "i1", "i1e", "expit", "logit", "entr", "xlogy", "xlog1py", "exp2",
    "expm1", "log1p", "sinc", "round", "softmax", "log_softmax", "logsumexp",
]  # fmt: skip

gammaln, multigammaln, psi, expit = lgamma, mvlgamma, digamma, sigmoid

globals().update(guard_ops(globals(), __all__))
