"""A CSR matrix, read where it lies."""

import copy
import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._kernels.sparse import (
    GREATEST,
    LAST_ROW,
    MERGED_SQUARES,
    MINUS_LEAST,
    MINUS_SMALLEST,
    REPEATED,
    ROWS,
    SQUARES,
    TERMS,
    add_pair_products,
    complete,
    scatter,
    survey,
)
from .._linalg import padded_widths
from .._threads import parallel_map, threads_for
from .._types import Array, Floats, PerRow
from .table import NOTHING, ROW_COST, Operands, Table, describe, kernel_dtype, non_finite, part

# An entry's scattered reads and writes cost about as much as this many elements of a dense X.
_ENTRY_COST = 5
_CHUNK_ENTRIES = 2**15
# A pass over fewer entries than this ends before a second thread could help.
_SHARED_ENTRIES = 2**17
# Each chunk sums a whole gradient, so it has at least this many entries for each column.
# Past the second number of chunks, it has as many for each column and class.
_ENTRIES_PER_SUM, _AMPLE_CHUNKS = 8, 32
_BLOCK = 64
_SURVEY_PASSES = 3
_PAIR_CYCLES = 1.1
_PRIVATE_GRAM_BYTES, _MAX_GROUPS = 2**25, 64
_PAIRS_PER_CALL = 2**24
_NO_COLUMNS = np.empty(0, np.int64)


def damaged(cause: str) -> ValueError:
    return ValueError(f"X is a damaged sparse matrix: {cause}.")


@dataclass(slots=True)
class Survey:
    """The stored entries of each column."""

    filled: Floats  # the share of rows that have one
    full: Array  # whether each row has just one
    least: Floats
    greatest: Floats
    smallest: Floats  # in size, zero aside


class SparseTable(Table):
    """A `shift` is taken from stored entries alone, so it suits only columns stored in each row."""

    sparse = True
    # The columns of `with_full_columns`, and the place of each column among them.
    _completed = _slot_of = _NO_COLUMNS
    # Until a survey of all rows finds no entry repeated.
    _squares = MERGED_SQUARES

    def __init__(self, X: Any, n_threads: int | None) -> None:
        """X is a SciPy CSR matrix, or a CSC one to be read transposed. `indptr` was checked."""
        self.X, self.n_threads = X, n_threads
        self.n_rows, self.n_features = X.shape[::-1] if X.format == "csc" else X.shape
        self._values, self._indices = X.data, X.indices
        self._starts = X.indptr.astype(np.int64, order="C", copy=False)
        self.n_entries, self.dtype = int(self._starts[-1]), kernel_dtype(X.data)
        self.row_cost = ROW_COST + _ENTRY_COST * self.n_entries // max(1, self.n_rows)
        self.in_place = self._native = all(
            each.dtype in types and each.flags.c_contiguous
            for each, types in ((X.data, (self.dtype,)), (X.indices, (np.int32, np.int64)))
        )
        self._blocks, self._chunk = (_BLOCK, _BLOCK), self.chunk_for(1)

    def chunk_for(self, outputs: int) -> int:
        entries = max(_CHUNK_ENTRIES, max(_ENTRIES_PER_SUM, outputs) * self.n_features)
        chunks = max(1, self.n_entries // entries, self.n_rows // entries)
        lean = self.n_entries // max(1, _ENTRIES_PER_SUM * outputs * self.n_features)
        chunks = min(chunks, max(_AMPLE_CHUNKS, lean)) if outputs > 1 else chunks
        # An even number, and so at least two, keeps a pair of cores busy.
        chunks += chunks % 2 * (self.n_entries * outputs > _SHARED_ENTRIES)
        return max(1, -(-self.n_rows // chunks))

    def _rows(self, rows: slice, shift: Floats | None, wanted: int = TERMS) -> tuple[Any, ...]:
        """Those rows, as the kernels of `sparse` take them."""
        values, indices = self._values, self._indices
        starts = self._starts[rows.start : rows.stop + 1]
        if not self._native:
            entries = slice(starts[0], starts[-1])
            values, indices, starts = values[entries], indices[entries], starts - starts[0]
            if values.dtype == bool:
                # Repeated truths are one truth, as in SciPy.
                merged = type(self.X)(
                    (values, indices, starts), (len(starts) - 1, self.n_features), copy=True
                )
                merged.sum_duplicates()
                values, indices, starts = (
                    merged.data,
                    merged.indices,
                    merged.indptr.astype(np.int64),
                )
            values = np.ascontiguousarray(values, self.dtype)
            indices = np.ascontiguousarray(
                indices, np.int32 if indices.dtype == np.int32 else np.int64
            )
        if len(self._completed):
            size = starts[-1] - starts[0] + len(self._completed) * (len(starts) - 1)
            given = values, indices, starts, NOTHING, TERMS
            values, indices, starts = np.zeros(size), np.zeros(size, np.int64), starts.copy()
            complete(given, self._completed, self._slot_of, values, indices, starts)
        return values, indices, starts, NOTHING if shift is None else shift, wanted

    def picked(self, rows: Array, shift: Floats = NOTHING) -> tuple[tuple[Any, ...], Array]:
        """Rows as kernels take them, and where those wanted lie among them."""
        table = self
        if not self.in_place:
            table, rows = SparseTable(self.X[rows], 1), np.arange(len(rows))
            table._completed, table._slot_of = self._completed, self._slot_of
        return table._rows(slice(0, table.n_rows), shift if shift.any() else None), rows

    def _operands(self, rows: slice, shift: Floats | None, squared: bool) -> Operands:
        wanted = self._squares if squared else TERMS
        return None, self._rows(rows, shift, wanted), True, None, None, 0, rows.stop - rows.start

    def softmax_operands(self, rows: slice, shift: Floats | None) -> tuple[Any, Any]:
        return None, self._rows(rows, shift)

    def softmax_converts(self, shift: Floats | None) -> bool:
        return not self.in_place

    def dense_rows(self, rows: Array | slice) -> Floats:
        return self.X[rows].toarray().astype(np.float64, copy=False)

    def values_at(self, rows: Array, columns: Array) -> Floats:
        """A few rows of some columns."""
        places, values = (
            np.zeros(self.n_features, np.int64),
            np.zeros((len(rows), 2 + len(columns))),
        )
        places[columns] = 1 + np.arange(len(columns))
        scatter(*self.picked(rows), np.ones(len(rows)), np.ones(self.n_features), places, values)
        return values[:, 2:]

    def gather(
        self, rows: Array, weights: Floats, center: Floats, scale: Floats, panel: Array
    ) -> None:
        panel[: len(rows)] = 0.0
        scatter(*self.picked(rows, center), weights, scale, _NO_COLUMNS, panel)

    @functools.cached_property
    def pair_cycles(self) -> float:
        """The cost of a row in `pair_products`."""
        lengths = np.diff(self._starts)
        return 20 + _PAIR_CYCLES * float(np.mean(lengths * (lengths + 8.0)))

    def pair_products(self, rows: Array, weights: Floats, center: Floats, scale: Floats) -> Floats:
        """What `gram` would make of `gather`'s rows, from the stored entries alone."""
        width, cycles = padded_widths(1 + self.n_features, np.float64)[0], self.pair_cycles
        affordable = min(_PRIVATE_GRAM_BYTES // (8 * width**2), len(rows) * cycles / width**2 / 16)
        groups = max(1, min(_MAX_GROUPS, int(affordable), int(len(rows) * cycles / 2**19)))
        step = max(1, int(_PAIRS_PER_CALL / cycles))
        # Equal weights would all round the same way in a long sum. As powers of two, none does.
        unit = math.frexp(weights.max(initial=0.0))[0] or 1.0

        def sum_group(group: int) -> Floats:
            half, last = np.zeros((width, width)), len(rows) * (group + 1) // groups
            for first in range(len(rows) * group // groups, last, step):
                run = slice(first, min(first + step, last))
                add_pair_products(*self.picked(rows[run], center), weights[run] / unit, scale, half)
            return half

        threads = threads_for(len(rows) * cycles, self.n_threads)
        half, *others = parallel_map(sum_group, groups, threads)
        for other in others:
            half += other
        half *= unit
        return half + half.T

    def survey(self, weights: PerRow) -> Survey:
        """One read of the rows that have weight. It refuses any entry that is not valid."""
        chunk = 2 * self._chunk if self.n_rows >= 4 * self._chunk else self._chunk
        chunk = max(chunk, self.n_rows // _MAX_GROUPS)

        def run(index: int) -> tuple[Floats, int]:
            rows = slice(index * chunk, min(self.n_rows, (index + 1) * chunk))
            found, given = np.empty((self.n_features, LAST_ROW + 1)), part(weights, rows)
            if (row := survey(self._rows(rows, None), given, found)) >= 0:
                self._refuse(rows.start + row)
            return found, len(given[given > 0]) if len(given) else rows.stop - rows.start

        parts = parallel_map(run, -(-self.n_rows // chunk), self.threads(_SURVEY_PASSES))
        (found, *others), weighted = zip(*parts, strict=True)
        counts = sum((other[:, ROWS] for other in others), found[:, ROWS].copy())
        for other in others:
            np.maximum(found, other, out=found)
        if sum(weighted) == self.n_rows and not found[:, REPEATED].any():
            self._squares = SQUARES
        filled = counts / sum(weighted)
        full = (filled == 1) & (found[:, REPEATED] == 0)
        return Survey(
            filled, full, -found[:, MINUS_LEAST], found[:, GREATEST], -found[:, MINUS_SMALLEST]
        )

    def with_full_columns(self, columns: Array) -> "SparseTable":
        """The same matrix, read a chunk at a time so that each row has one entry for each."""
        table = copy.copy(self)
        table.in_place, table._completed = False, columns
        table._slot_of = np.full(self.n_features, -1)
        table._slot_of[columns] = np.arange(len(columns))
        return table

    def _refuse(self, row: int) -> None:
        entries = slice(self._starts[row], self._starts[row + 1])
        for column, value in zip(self._indices[entries], self._values[entries], strict=True):
            if not 0 <= column < self.n_features:
                raise damaged(
                    f"row {row} has the column index {column}, which is out of range for "
                    f"{self.n_features} columns"
                )
            if not np.isfinite(value):
                raise non_finite(describe(value), row, column, self.names)

    def require_finite(self) -> None:
        self.survey(NOTHING)
