"""Take in a SciPy sparse matrix without trusting or changing it.

SciPy's own check rewrites the matrix, and its conversions follow any index that they are given.
"""

from typing import Any

import numpy as np

from ._data.sparse_table import damaged
from ._types import Array


def _require_starts(X: Any, count: int) -> None:
    starts, entries = X.indptr, min(len(X.data), len(X.indices))
    if starts.dtype.kind not in "iu" or X.indices.dtype.kind not in "iu":
        raise damaged("its indices are not integers")
    if starts.shape != (count + 1,):
        raise damaged(f"indptr has shape {starts.shape}, where {count + 1} values are needed")
    if starts[0] != 0 or starts[-1] > entries or np.count_nonzero(starts[1:] < starts[:-1]):
        raise damaged(f"indptr does not rise from 0 to at most its {entries} entries")


def _require_range(indices: Array, axis: str, count: int) -> None:
    for index in (indices.min(), indices.max()) if len(indices) else ():
        if not 0 <= index < count:
            raise damaged(f"the {axis} index {index} is out of range for {count} {axis}s")


def as_csr(X: Any, keep_csc: bool = False) -> Any:
    """X itself if it is CSR, whose column indices the kernels check as they go; else a copy.

    A CSC matrix that is kept has its row indices left to the kernels likewise.
    """
    if hasattr(X, "to_scipy_sparse"):  # PyData's COO, the usual block of a sparse Dask array
        X = X.to_scipy_sparse()
    if X.dtype.kind not in "fiub":
        held = "complex values" if X.dtype.kind == "c" else X.dtype
        raise TypeError(f"X must hold real numbers, but holds {held}.")
    n_rows, n_columns = X.shape
    if X.format == "csc":
        _require_starts(X, n_columns)
        if keep_csc and X.dtype != bool:
            return X
        _require_range(X.indices[: X.indptr[-1]], "row", n_rows)
    elif X.format == "coo":
        _require_range(X.row, "row", n_rows)
        _require_range(X.col, "column", n_columns)
    elif X.format == "bsr":
        _require_starts(X, n_rows // X.blocksize[0])
    matrix = X if X.format == "csr" else X.tocsr()
    _require_starts(matrix, n_rows)
    if not n_columns:
        _require_range(matrix.indices[: matrix.indptr[-1]], "column", 0)
    return matrix
