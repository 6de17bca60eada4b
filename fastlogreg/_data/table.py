"""A dense X, cut into chunks by its shape alone, so that sums agree on any thread count."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from .._kernels.gram import gather
from .._kernels.sweep import GRADIENT, MARGINS, MAX_BLOCK, PADDING, sweep
from .._threads import parallel_map, threads_for
from .._types import Array, Floats, PerRow

T = TypeVar("T")

NOTHING = np.empty(0)
_FLOAT_TYPES = (np.dtype(np.float64), np.dtype(np.float32))

# The pointwise maths of a row costs about as much as this many elements of X.
ROW_COST = 8
_CHUNK_ELEMENTS = 2**17
# A task is at most this long, so that Ctrl-C is seen soon.
_TASK_ELEMENTS = 2**23
_TASKS_PER_THREAD = 4
# Rows in a task that converts a vector over them; the copy stays in cache.
_CONVERTED_ROWS = 2**15
# Rows in a task that sweeps them more than once, or works on the result, while they are in cache.
_STRATUM_ELEMENTS, _STRATUM_ROWS = 2**19, 2048
# A row-major block stays in L1 or L2. A column-major one needs long runs of each column instead,
# unless the columns are so few that the CPU follows them all as streams.
_ROW_MAJOR_BLOCK_BYTES = 2**13
_COLUMN_MAJOR_BLOCK_BYTES = 2**22
_FEW_COLUMNS = 12


def kernel_dtype(values: Array) -> type[np.floating]:
    """The float type in which kernels read these values."""
    return np.float32 if values.dtype.char in "ef" else np.float64


def is_kernel_vector(values: PerRow) -> bool:
    return (
        isinstance(values, np.ndarray)
        and values.dtype == _FLOAT_TYPES[0]
        and values.flags.contiguous
    )


def part(values: PerRow, rows: slice) -> Floats:
    """Those rows of a vector, as kernels take them."""
    return values if values is NOTHING else np.ascontiguousarray(values[rows], np.float64)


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


def padded(values: Floats) -> Floats:
    return np.concatenate((values, np.zeros(PADDING)))


class Table:
    def __init__(self, X: Array, n_threads: int | None) -> None:
        self.X, self.n_threads = X, n_threads
        self.n_rows, self.n_features = n_rows, n_features = X.shape
        transposed, self.in_place = _orient(X)
        self._transposed = transposed or None
        self._oriented = X.T if transposed else X
        self._width = GRADIENT + 1 + n_features + PADDING

        row_bytes = max(1, n_features * X.itemsize)
        if not transposed:
            self._block = 32 if 32 * row_bytes <= _ROW_MAJOR_BLOCK_BYTES else 16
            least = min(256, max(32, n_rows // 16))
        elif n_features <= _FEW_COLUMNS:
            least = self._block = 32
        else:
            self._block = min(MAX_BLOCK, max(512, _COLUMN_MAJOR_BLOCK_BYTES // row_bytes & -512))
            least = self._block * (2 if self.in_place and n_rows > 64 * self._block else 1)
        rows = max(least, _CHUNK_ELEMENTS // (n_features + ROW_COST))
        self._chunk = -(-rows // self._block) * self._block

    def threads(self) -> int:
        return threads_for(self.n_rows * (self.n_features + ROW_COST), self.n_threads)

    def _readable(self, rows: slice | Array) -> Array:
        """A converted copy of those rows, oriented like the table."""
        values = self.X[rows]
        return np.ascontiguousarray(values.T if self._transposed else values, kernel_dtype(values))

    def sweep(
        self,
        mode: int,
        parameters: Floats,
        labels: PerRow = NOTHING,
        weights: PerRow = NOTHING,
        offsets: PerRow = NOTHING,
        shift: Floats | None = None,
        *,
        rows: slice | None = None,
        out: Floats | None = None,
        squared: bool = False,
    ) -> Floats:
        """Run the kernel on all rows, or on `rows` in this thread. `shift` comes padded.

        Returns the row of sums or, in the modes that have one, the value of each row.
        """
        first, last = (0, self.n_rows) if rows is None else (rows.start, rows.stop)
        if out is None:
            out = np.empty(last - first) if mode >= MARGINS else NOTHING
        results, chunk = out, self._chunk
        chunks = -(-(last - first) // chunk)

        def run(index: int) -> Floats:
            start = first + index * span
            here = slice(start, min(start + span, last))
            table, skipped = (self._oriented, 0) if self.in_place else (self._readable(here), start)
            sums = np.zeros((1 - (start - here.stop) // chunk, self._width))
            sweep(
                table,
                self._transposed,
                shift,
                squared or None,
                mode,
                parameters,
                start - skipped,
                here.stop - skipped,
                chunk,
                self._block,
                part(labels, here),
                part(weights, here),
                part(offsets, here),
                results[start - first : here.stop - first],
                sums,
            )
            return sums[:-1] if mode < MARGINS else NOTHING

        if chunks <= 1:
            span = chunk
            sums = run(0)
            return results if mode >= MARGINS else sums[0, :-PADDING]

        threads = self.threads() if rows is None else 1
        longest = _TASK_ELEMENTS // (self.n_features + ROW_COST) if self.in_place else 0
        if not all(map(is_kernel_vector, (labels, weights, offsets))):
            longest = min(longest, _CONVERTED_ROWS)
        tasks = 1 if threads == 1 else threads * _TASKS_PER_THREAD
        span = chunk * max(1, min(-(-chunks // tasks), longest // chunk))
        partial = parallel_map(run, -((first - last) // span), threads)
        if mode >= MARGINS:
            return results
        with np.errstate(all="ignore"):
            total: Floats = np.add.reduce(np.concatenate(partial))[:-PADDING]
        return total

    def map_strata(self, function: Callable[[slice], T]) -> list[T]:
        """`function` on each of a fixed set of runs of rows, which fit in cache."""
        rows = max(_STRATUM_ROWS, _STRATUM_ELEMENTS // (self.n_features + ROW_COST))
        count = -(-self.n_rows // rows)

        def run(index: int) -> T:
            return function(slice(self.n_rows * index // count, self.n_rows * (index + 1) // count))

        return [run(0)] if count == 1 else parallel_map(run, count, self.threads())

    def gather(
        self, rows: Array, weights: Floats, center: Floats, scale: Floats, panel: Array
    ) -> None:
        """Fill the panel with those rows, as sqrt(weight) * (1, x - center) * scale."""
        table = self._oriented
        if not self.in_place:
            table, rows = self._readable(rows), np.arange(len(rows))
        gather(table, self._transposed, rows, weights, center, scale, panel)

    def require_finite(self) -> None:
        """Name the first non-finite value. Call it once a sum has shown that there may be one."""
        for start in range(0, self.n_rows, self._chunk):
            values = self._readable(slice(start, start + self._chunk))
            values = values.T if self._transposed else values
            if not (finite := np.isfinite(values)).all():
                row, column = np.argwhere(~finite)[0]
                raise ValueError(
                    f"X contains {describe(values[row, column])} at row {start + row}, column "
                    f"{column}. Drop or fill such values first."
                )


def describe(value: float) -> str:
    return "NaN" if np.isnan(value) else str(value)
