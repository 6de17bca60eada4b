"""Open rows that are in this process's memory."""

from typing import Any

import numpy as np

from ._alignment import require_aligned
from ._data.binary import BinaryData
from ._data.in_memory import table_for
from ._data.pieces import Pieces
from ._data.softmax import SoftmaxData
from ._data.table import Table, kernel_dtype
from ._inputs import as_matrix, is_frame
from ._outcomes import read_outcomes
from ._storages import Given, Opened
from ._types import MatrixLike, Names

# An X of another type or layout is converted once if the copy is no larger than this.
_COPY_BYTES = 24e6


def read_matrix(
    X: MatrixLike,
    n_threads: int | None = None,
    *,
    names: Names | None = None,
    allow_empty: bool = False,
    predicting: bool = False,
    keep_csc: bool = False,
) -> tuple[Any, Names | None]:
    """Any X in memory as an array or a CSR matrix, with a data frame's column names.

    Given `names`, a data frame yields just those columns, in that order. Nulls become NaN. For
    `predicting`, a frame may stay in `Pieces`, and CSC as it is.
    """
    found = None
    if type(X) is not np.ndarray and is_frame(X):
        from ._frames import read_frame

        X, found = read_frame(X, names, predicting)
        if isinstance(X, Pieces):
            return X if predicting else X.whole(n_threads), found
    return as_matrix(X, allow_empty=allow_empty, keep_csc=keep_csc or predicting), found


def named_table(matrix: Any, names: Names | None, n_threads: int | None) -> Table:
    """A table whose errors name the columns."""
    table = table_for(matrix, n_threads)
    table.names = names
    return table


def open_rows(given: Given, fit_intercept: bool, n_threads: int | None) -> Opened:
    require_aligned(X=given.X, y=given.y, sample_weight=given.sample_weight, offset=given.offset)
    matrix, names = read_matrix(given.X, n_threads)
    dtype = kernel_dtype(matrix)
    classes, outcomes = read_outcomes(
        given.y, given.sample_weight, given.class_weight, given.offset, matrix.shape[0], n_threads
    )
    dense = isinstance(matrix, np.ndarray)
    if (
        dense
        and (matrix.dtype != dtype or not matrix.flags.forc)
        and 8 * matrix.size <= _COPY_BYTES
    ):
        matrix = matrix.astype(dtype)
    storage = BinaryData if outcomes.n_outputs == 1 else SoftmaxData
    data = storage(named_table(matrix, names, n_threads), outcomes, fit_intercept, n_threads)
    return Opened(data, classes, names, dtype is np.float32, given.offset is not None)
