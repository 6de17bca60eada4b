"""Products with a CSC matrix, read where it lies as the CSR of its transpose."""

from typing import Any

import numpy as np

from .._kernels.sweep import COMBINATION, GRADIENT, MARGINS
from .._types import Array, Floats
from .softmax_table import SoftmaxSweep
from .sparse_table import SparseTable
from .table import NOTHING


def is_csc(X: Any) -> bool:
    return getattr(X, "format", None) == "csc"


def csc_margins(X: Any, coef: Array, offsets: Array, n_threads: int | None) -> Floats | None:
    """X @ coef.T + offsets. None leaves an empty or faulty X to CSR, which names the fault."""
    if 0 in X.shape:
        return None
    columns, n_rows = SparseTable(X, n_threads), X.shape[0]
    if coef.ndim == 1:
        margins = columns.sweep(COMBINATION, np.zeros(1 + n_rows), weights=coef)[GRADIENT + 1 :]
    else:
        unused = np.zeros(len(coef)), np.empty((len(coef), n_rows))
        sweep = SoftmaxSweep(columns, COMBINATION, unused, offsets=coef.T)
        margins = sweep.sums_by_feature()[1][1:]
    if offsets is not NOTHING:
        with np.errstate(all="ignore"):
            margins += offsets
    return margins if np.isfinite(margins).all() else None


def csc_gradient(X: Any, residuals: Floats, n_threads: int | None) -> Floats:
    """residuals.T @ X"""
    columns = SparseTable(X, n_threads)
    if residuals.ndim == 1:
        return columns.sweep(MARGINS, np.append(0.0, residuals))
    return SoftmaxSweep(columns, MARGINS, (np.zeros(residuals.shape[1]), residuals.T)).values().T
