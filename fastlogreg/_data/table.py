"""X, cut into chunks by its shape alone, so that sums agree on any thread count."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from .._kernels.sweep import (
    GRADIENT,
    MARGINS,
    NO_NARROW_LABELS,
    PADDING,
    PRODUCT,
    add_chunks,
    sweep,
)
from .._threads import allowed_threads, parallel_map, useful_threads
from .._types import Array, Floats, PerRow

T = TypeVar("T")
Operands = tuple[Any, Any, Any, Any, Any, int, int]

NOTHING = np.empty(0)
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

# The pointwise maths of a row costs about as much as this many elements of X.
ROW_COST = 8
# A task is at most this long, so that Ctrl-C is seen soon.
_TASK_ELEMENTS = 2**23
# More tasks level the threads, but their Python contends for the GIL unless they are long.
_TASKS_PER_THREAD, _SHARE_ELEMENTS = 4, 2**21
# Rows in a task that converts a vector over them; the copy stays in cache.
_CONVERTED_ROWS = 2**15
# Rows in a task that sweeps them more than once, or works on the result, while they are in cache.
_STRATUM_ELEMENTS, _STRATUM_ROWS = 2**19, 2048
# A second thread costs a pass two wake-ups, so its elements count for this share of other work.
_PASS_WORK = 0.4
_NO_SUMS = np.empty((1, 0))


def kernel_dtype(values: Array) -> type[np.floating]:
    """The float type in which kernels read these values."""
    return np.float32 if values.dtype.char in "ef" else np.float64


def is_kernel_vector(values: PerRow, dtype: np.dtype[Any] = _FLOAT64) -> bool:
    return isinstance(values, np.ndarray) and values.dtype == dtype and values.flags.contiguous


def part(values: PerRow, rows: slice) -> Floats:
    """Those rows of a vector, as kernels take them."""
    return values if values is NOTHING else np.ascontiguousarray(values[rows], np.float64)


def padded(values: Floats) -> Floats:
    return np.concatenate((values, np.zeros(PADDING)))


class Table(ABC):
    sparse = False
    runs_down = False  # whether a column's values lie together, and not a row's
    names: tuple[str, ...] | None = None  # of a data frame's columns
    X: Any
    n_threads: int | None
    n_rows: int
    n_features: int
    n_entries: int
    dtype: type[np.floating]  # as kernels read it
    row_cost: int  # in elements of a dense X
    in_place: bool  # or else converted a chunk at a time
    _chunk: int
    _blocks: tuple[int, int]  # the rows of one that is used once, and twice

    @abstractmethod
    def _operands(self, rows: slice, shift: Floats | None, squared: bool) -> Operands:
        """The arguments of the `sweep` kernel that stand for those rows."""

    @abstractmethod
    def softmax_operands(self, rows: slice, shift: Floats | None) -> tuple[Any, Any]:
        """The same for `softmax_sweep`."""

    @abstractmethod
    def softmax_converts(self, shift: Floats | None) -> bool: ...

    @abstractmethod
    def chunk_for(self, outputs: int) -> int:
        """The rows that share one partial gradient with that many values for each feature."""

    @abstractmethod
    def dense_rows(self, rows: Array | slice) -> Floats: ...

    @abstractmethod
    def gather(
        self, rows: Array, weights: Floats, center: Floats, scale: Floats, panel: Array
    ) -> None:
        """Fill the panel with those rows, as sqrt(weight) * (1, x - center) * scale."""

    @abstractmethod
    def require_finite(self) -> None:
        """Name the first non-finite value. Call it once a sum has shown that there may be one."""

    @cached_property
    def _most_threads(self) -> int:
        """Asking the host takes a twentieth of a short pass, so it is done once."""
        return allowed_threads(self.n_threads)

    def threads(self, cost: int = 1) -> int:
        useful = useful_threads(_PASS_WORK * self.n_rows * self.row_cost * cost)
        return useful if useful == 1 else min(useful, self._most_threads)

    def cost_of(self, outputs: int) -> int:
        """The time of a pass with that many margins a row, in passes with one."""
        return 1 + outputs // 3 + ROW_COST * (outputs - 1) // self.row_cost

    def longest_task(self, converts_vectors: bool) -> int:
        longest = _TASK_ELEMENTS // self.row_cost
        return min(longest, _CONVERTED_ROWS) if converts_vectors else longest

    def _task_ends(self, chunks: range, longest: int, threads: int, cost: int) -> list[int]:
        count, most = len(chunks), max(1, longest // chunks.step)
        shares = min(_TASKS_PER_THREAD, 1 + self.n_rows * self.row_cost * cost // _SHARE_ELEMENTS)
        tasks = max(1 if threads == 1 else threads * shares, -(-count // most))
        tasks = min(count, tasks + -tasks % threads)
        return [*(chunks[count * index // tasks] for index in range(tasks)), chunks.stop]

    def sum_chunks(
        self,
        run: Callable[[slice], Floats],
        rows: slice | None,
        chunk: int,
        longest: int,
        cost: int = 1,
    ) -> Floats:
        """Add up, in order, the rows that `run` returns: one for each chunk that it was given.

        That is on all rows, or on `rows` in this thread. A task has one chunk, or `longest` rows.
        """
        first, last = (0, self.n_rows) if rows is None else (rows.start, rows.stop)
        if last - first <= chunk:
            return run(slice(first, last))[0]
        threads = self.threads(cost) if rows is None else 1
        ends = self._task_ends(range(first, last, chunk), longest, threads, cost)
        parts = parallel_map(lambda at: run(slice(*ends[at : at + 2])), len(ends) - 1, threads)
        total = np.zeros(parts[0].shape[1])
        for sums in parts:
            add_chunks(sums, total)
        return total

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
        squared: bool = False,
        out: Floats | None = None,
    ) -> Floats:
        """Run the kernel on all rows, or on `rows` in this thread. `shift` comes padded.

        Returns the row of sums or, in the modes that have one, the value of each row, in any `out`.
        """
        first, last = (0, self.n_rows) if rows is None else (rows.start, rows.stop)
        results = (np.empty(last - first) if mode >= MARGINS else NOTHING) if out is None else out
        chunk = self._chunk
        width = GRADIENT + 1 + PADDING + (0 if mode >= MARGINS and self.sparse else self.n_features)
        narrow: PerRow = NO_NARROW_LABELS
        if is_kernel_vector(labels, _FLOAT32):
            labels, narrow = NOTHING, labels

        def run(here: slice) -> Floats:
            sums = np.empty((1 - (here.start - here.stop) // chunk, width))
            sweep(
                *self._operands(here, shift, squared),
                mode,
                parameters,
                chunk,
                self._blocks[mode <= PRODUCT],
                part(labels, here),
                narrow[here],
                part(weights, here),
                part(offsets, here),
                results[here.start - first : here.stop - first],
                sums,
            )
            return sums[:-1, :-PADDING] if mode < MARGINS else _NO_SUMS

        longest = 0
        if self.in_place and last - first > chunk:
            longest = self.longest_task(not all(map(is_kernel_vector, (labels, weights, offsets))))
        sums = self.sum_chunks(run, rows, chunk, longest)
        return results if mode >= MARGINS else sums

    def map_strata(self, function: Callable[[slice], T], outputs: int = 1) -> list[T]:
        """`function` on each of a fixed set of runs of rows, which fit in cache."""
        cost, least = self.cost_of(outputs), min(_STRATUM_ROWS, max(self._chunk, self.n_rows // 8))
        count = -(-self.n_rows // max(least, _STRATUM_ELEMENTS // (self.row_cost * cost)))
        if self.sparse and count > 3:
            count //= 2  # its rows are smaller than their cost
        if 1 < count < self.n_rows:
            count += count % 2  # keeps a pair of cores level

        def run(index: int) -> T:
            return function(slice(self.n_rows * index // count, self.n_rows * (index + 1) // count))

        return [run(0)] if count == 1 else parallel_map(run, count, self.threads(cost))


def describe(value: float) -> str:
    return "NaN" if np.isnan(value) else str(value)


def column_label(column: int, names: tuple[str, ...] | None) -> str:
    return f"column {column}" + (f" ({names[column]!r})" if names else "")


def non_finite(
    value: str, row: int, column: int, names: tuple[str, ...] | None = None
) -> ValueError:
    value = "a null or NaN" if names and value == "NaN" else value
    return ValueError(
        f"X contains {value} at row {row}, {column_label(column, names)}. "
        "Drop or fill such values first."
    )
