"""A table's columns, for solvers that work on a few of them or on one at a time."""

from typing import Any

import numpy as np

from .._kernels.gram import TILE_ROWS
from .._kernels.selection import add_combinations, keep_columns
from .._kernels.sweep import MARGINS
from .._linalg import padded_widths
from .._threads import map_slices
from .._types import Array, Floats
from .dense_table import DenseTable
from .softmax_table import SoftmaxSweep
from .sparse_table import SparseTable
from .table import Table

# A whole number of tiles, whose sums stay in L2.
_COMBINED_COLUMNS = 992
# Up to this many, `add_combinations` beats a sweep of the transpose, whose result lies across.
_FEW_COMBINATIONS = 32


def select_columns(table: Table, features: Array) -> Table:
    if isinstance(table, SparseTable):
        return _select_sparse(table, features)
    X = table.X
    if table.runs_down:
        out = np.empty((len(features), table.n_rows), table.dtype)

        def copy_columns(run: slice) -> None:
            out[run] = X.T[features[run]]

        step = 1 + 2**17 // table.n_rows
        map_slices(copy_columns, len(features), step, table.n_threads, table.n_rows)
        return DenseTable(out.T, table.n_threads)

    out = np.empty((table.n_rows, len(features)), table.dtype)

    def copy_rows(run: slice) -> None:
        if X.dtype == out.dtype:
            # Any mode but "raise" writes straight to `out`.
            X[run].take(features, 1, out[run], "clip")
        else:
            out[run] = X[run].take(features, 1)

    step = 1 + 2**18 // table.row_cost
    map_slices(copy_rows, table.n_rows, step, table.n_threads, 8 * len(features))
    return DenseTable(out, table.n_threads)


def _select_sparse(table: SparseTable, features: Array) -> SparseTable:
    places = np.full(table.n_features, -1, np.int32)
    places[features] = np.arange(len(features))
    starts = np.zeros(table.n_rows + 1, np.int64)

    def keep(run: slice) -> tuple[Array, Array, slice]:
        rows, ends = table.softmax_operands(run, None)[1], starts[1:][run]
        room = rows[2][-1] - rows[2][0]
        values, indices = np.empty(room, rows[0].dtype), np.empty(room, np.int32)
        keep_columns(rows, places, values, indices, ends)
        return values[: ends[-1]].copy(), indices[: ends[-1]].copy(), run

    values, indices, runs = zip(*table.map_strata(keep), strict=True)
    for run in runs:
        starts[1:][run] += starts[run.start]
    if starts[-1] < 2**31:
        starts = starts.astype(np.int32)
    kept = np.concatenate(values), np.concatenate(indices), starts
    return SparseTable(type(table.X)(kept, (table.n_rows, len(features))), table.n_threads)


def combine_rows(table: Table, residuals: Floats) -> Floats:
    """residuals.T @ X for a wide, dense X, in one read."""
    X, count = table.X, residuals.shape[1]
    if table.runs_down or not table.in_place or count > _FEW_COMBINATIONS:
        transpose = DenseTable(X.T, table.n_threads)
        sums = SoftmaxSweep(transpose, MARGINS, (np.zeros(count), residuals.T)).values()
        return np.ascontiguousarray(sums.T)
    whole = np.zeros((table.n_rows, -(-count // TILE_ROWS) * TILE_ROWS))
    whole[:, :count] = residuals
    out = np.zeros((whole.shape[1], padded_widths(table.n_features, np.float64)[1]))

    def combine(run: slice) -> None:
        add_combinations(X[:, run], whole, run.start, out)

    map_slices(combine, table.n_features, _COMBINED_COLUMNS, table.n_threads, table.n_rows)
    return out[:count, : table.n_features]


def by_column(table: Table) -> tuple[Any, Array, Array]:
    """A column of ones and then the table's: values, row indices (none if dense) and starts."""
    n_rows = table.n_rows
    if not table.sparse:
        values = np.ones((1 + table.n_features, n_rows), table.dtype)

        def copy(run: slice) -> None:
            values[1:, run] = table.X[run].T

        table.map_strata(copy)
        return values.ravel(), np.empty(0, np.int32), np.arange(len(values) + 1) * n_rows
    if not table.in_place:
        table = select_columns(table, np.arange(table.n_features))
    columns = table.X.tocsc()
    columns.sum_duplicates()
    index_type = np.int32 if n_rows < 2**31 else np.int64
    return (
        np.concatenate((np.ones(n_rows), columns.data), dtype=table.dtype),
        np.concatenate((np.arange(n_rows), columns.indices), dtype=index_type),
        np.append(0, columns.indptr.astype(np.int64) + n_rows),
    )
