"""Dense matrices of one type and width, read where they lie as the rows of one."""

from bisect import bisect_left, bisect_right
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from .._types import Array
from .dense_table import DenseTable


class Stack:
    """As much of an array as a table needs. A run of rows within one block is a view."""

    def __init__(self, blocks: list[Array]) -> None:
        self.blocks, self.starts = blocks, list(accumulate(map(len, blocks), initial=0))
        self.shape, self.dtype = (self.starts[-1], blocks[0].shape[1]), blocks[0].dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Array:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        if isinstance(rows, slice):
            start, stop, step = rows.indices(len(self))
            at = bisect_right(self.starts, start) - 1
            if step == 1 and start < stop <= self.starts[at + 1]:
                return self.blocks[at][start - self.starts[at] : stop - self.starts[at], columns]
            rows = np.arange(start, stop, step)
        if (rows[1:] < rows[:-1]).any():
            rising, places = np.unique(rows, return_inverse=True)
            return self[rising, columns][places]
        cuts = enumerate(pairwise(rows.searchsorted(self.starts).tolist()))
        runs = [self.blocks[at][rows[a:b] - self.starts[at]] for at, (a, b) in cuts if a < b]
        return np.concatenate(runs or [self.blocks[0][:0]])[:, columns]


def blocks_of(values: Stack | Array) -> list[Array]:
    return values.blocks if isinstance(values, Stack) else [values]


class StackedTable(DenseTable):
    def __init__(self, X: Stack, n_threads: int | None) -> None:
        super().__init__(max(X.blocks, key=len), n_threads)
        self.X, self.in_place = X, False
        self.n_rows, self.n_entries = len(X), len(X) * self.n_features

    def _task_ends(self, chunks: range, longest: int, threads: int, cost: int) -> list[int]:
        """Each block is a task, so that none is copied."""
        first, last, starts = chunks.start, chunks.stop, self.X.starts
        return [first, *starts[bisect_right(starts, first) : bisect_left(starts, last)], last]
