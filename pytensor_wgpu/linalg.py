"""Linear algebra, as in `torch.linalg`: batched, for real and complex matrices, with gradients.

WebGPU has no kernels for decompositions. So solvers, inverses, determinants, `qr`, `svd`, the eigenvalue
functions and `matrix_exp` read their matrices back, and compute in NumPy in double precision. Like any read,
that stops a `pw.compile` recording. Products and the other norms stay on the device.
"""

from __future__ import annotations

from .core.boundary import guard_ops
from .core.linalg.decompositions import (
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    lstsq,
    matrix_exp,
    matrix_rank,
    pinv,
    qr,
    slogdet,
    svd,
    svdvals,
)
from .core.linalg.host import LinAlgError
from .core.linalg.products import (
    cond,
    cross,
    diagonal,
    householder_product,
    matrix_norm,
    matrix_power,
    multi_dot,
    norm,
    vecdot,
    vector_norm,
)
from .core.linalg.solving import (
    cholesky,
    cholesky_ex,
    inv,
    inv_ex,
    lu,
    lu_factor,
    lu_factor_ex,
    lu_solve,
    solve,
    solve_ex,
    solve_triangular,
)
from .core.ops.matmul import matmul

__all__ = [
    "norm", "vector_norm", "matrix_norm", "cond", "matmul", "multi_dot", "vecdot", "cross", "diagonal",
    "matrix_power", "matrix_exp", "householder_product", "solve", "solve_ex", "solve_triangular", "inv",
    "inv_ex", "pinv", "lstsq", "cholesky", "cholesky_ex", "lu", "lu_factor", "lu_factor_ex", "lu_solve", "qr",
    "svd", "svdvals", "eigh", "eigvalsh", "eig", "eigvals", "det", "slogdet", "matrix_rank", "LinAlgError",
]  # fmt: skip

globals().update(guard_ops(globals(), __all__))
