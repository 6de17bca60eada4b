"""A dense X, read where it lies if its rows or its columns are contiguous floats."""

from typing import Any

import numpy as np

from .._kernels.gram import gather
from .._kernels.sweep import MAX_BLOCK
from .._types import Array, Floats
from .table import ROW_COST, Operands, Table, describe, kernel_dtype, non_finite

_FLOAT_TYPES = (np.dtype(np.float64), np.dtype(np.float32))
_CHUNK_ELEMENTS = 2**17
# Rows in a chunk for each class, which keeps the partial gradients far smaller than X.
_ROWS_PER_OUTPUT = 64
# The CPU follows this many columns of a column-major X as streams, in blocks with short runs.
_FEW_COLUMNS, _STREAMED_RUN_BYTES = 12, 256
# More are quickest to read in long runs, but a block that is used twice must stay in cache, unless
# all of X does. Past a width, its runs would be so short that reading long ones twice is quicker.
_CACHED_BLOCK_BYTES, _CACHED_TABLE_BYTES = 2**20, 2**24
_SHORTEST_RUN_BYTES, _MANY_COLUMNS = 512, 4096


def _orient(X: Array) -> tuple[bool, bool]:
    """Whether X runs down its columns, and whether kernels can read it where it lies."""
    down, across = X.strides
    n_rows, n_features = X.shape
    if n_features <= 1 or n_rows <= 1:
        transposed = n_rows > 1 and (n_features == 0 or down == X.itemsize)
    else:
        transposed = abs(down) < abs(across)
    contiguous = (down if transposed else across) == X.itemsize or X.shape[not transposed] <= 1
    return transposed, (contiguous or X.size == 0) and X.dtype in _FLOAT_TYPES


class DenseTable(Table):
    def __init__(self, X: Array, n_threads: int | None) -> None:
        self.X, self.n_threads = X, n_threads
        self.n_rows, self.n_features = n_rows, n_features = X.shape
        self.n_entries, self.row_cost = X.size, n_features + ROW_COST
        transposed, self.in_place = _orient(X)
        self.dtype, self._transposed = kernel_dtype(X), transposed or None
        self.runs_down, self._oriented = transposed, X.T if transposed else X

        size = 4 if self.dtype is np.float32 else 8
        row_bytes = n_features * size
        if not transposed:
            # A block stays in L1 or L2, and is short enough that memory never idles for long.
            once = twice = 128 if row_bytes < 32 else 32 if row_bytes <= 256 else 16
            least = min(256, max(32, n_rows // 16))
        elif n_features <= _FEW_COLUMNS:
            least = once = twice = _STREAMED_RUN_BYTES // size
        else:
            once = twice = MAX_BLOCK
            if n_features <= _MANY_COLUMNS and n_rows * row_bytes > _CACHED_TABLE_BYTES:
                cached = _CACHED_BLOCK_BYTES // row_bytes & -64
                twice = min(max(cached, _SHORTEST_RUN_BYTES // size), MAX_BLOCK)
            least = 512 if not self.in_place else 2 * once if n_rows > 64 * once else once
            least = min(least, max(256, (n_rows + 1) // 2))
        self._blocks = once, twice
        rows = max(least, _CHUNK_ELEMENTS // self.row_cost)
        if n_rows > rows:
            # An even number of equal chunks keeps a pair of cores level.
            rows = max(least, -(-n_rows // (2 * -(-n_rows // (2 * rows)))))
        self._chunk = (rows + 31) & -32

    def chunk_for(self, outputs: int) -> int:
        rows = max(_ROWS_PER_OUTPUT * outputs, 4 * _CHUNK_ELEMENTS // (self.row_cost * outputs))
        return min(rows, max(4 * _ROWS_PER_OUTPUT, -(-self.n_rows // 2)))

    def _readable(self, rows: slice | Array) -> Array:
        """A converted copy of those rows, oriented like the table."""
        values = self.X[rows]
        dtype = np.float32 if values.itemsize <= 2 else self.dtype  # exact, and half the bytes
        return np.ascontiguousarray(values.T if self._transposed else values, dtype)

    def _operands(self, rows: slice, shift: Floats | None, squared: bool) -> Operands:
        table, skipped = (
            (self._oriented, 0) if self.in_place else (self._readable(rows), rows.start)
        )
        start, stop = rows.start - skipped, rows.stop - skipped
        return table, None, self._transposed, shift, squared or None, start, stop

    def softmax_operands(self, rows: slice, shift: Floats | None) -> tuple[Any, Any]:
        values = self.X[rows] if self.in_place else self.X[rows].astype(np.float64, copy=False)
        return values if shift is None else values - shift[: self.n_features], None

    def softmax_converts(self, shift: Floats | None) -> bool:
        return shift is not None or not (self.in_place or self.X.dtype == np.float64)

    def dense_rows(self, rows: Array | slice) -> Floats:
        return self.X[rows].astype(np.float64, copy=False)

    def gather(
        self, rows: Array, weights: Floats, center: Floats, scale: Floats, panel: Array
    ) -> None:
        table = self._oriented
        if not self.in_place:
            table, rows = self._readable(rows), np.arange(len(rows))
        gather(table, self._transposed, rows, weights, center, scale, panel)

    def require_finite(self) -> None:
        for start in range(0, self.n_rows, self._chunk):
            values = self.dense_rows(slice(start, start + self._chunk))
            if not (finite := np.isfinite(values)).all():
                row, column = np.argwhere(~finite)[0]
                raise non_finite(describe(values[row, column]), start + row, column, self.names)
