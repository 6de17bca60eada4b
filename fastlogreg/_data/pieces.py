"""A matrix whose columns lie apart in memory, as a data frame's do."""

from collections.abc import Callable, Sequence

import numpy as np

from .._kernels.pieces import TYPES, copy_runs
from .._threads import map_slices
from .._types import Array
from .dense_table import DenseTable
from .table import ROW_COST, T, Table

_CODES = {dtype: code for code, dtype in enumerate(TYPES)} | {np.dtype(bool): len(TYPES) - 1}
# Several huge pages, so that no two threads wait for the same one to be cleared.
_COPY_ELEMENTS = 2**20
# A run stays in the last cache, and is long enough to outweigh its Python.
_RUN_ELEMENTS, _LEAST_RUN = 2**20, 512


class Pieces:
    def __init__(self, vectors: Sequence[Array], shape: tuple[int, int], dtype: type) -> None:
        """Laid end to end, the vectors are the matrix in Fortran order."""
        self.shape, self._dtype = shape, dtype
        # The kernel has their addresses alone, so this keeps them alive.
        self._vectors = held = [
            each if each.dtype in _CODES and each.flags.aligned else each.astype(dtype)
            for each in vectors
        ]
        starts = np.cumsum([0, *map(len, held)], dtype=np.int64)
        assert starts[-1] == shape[0] * shape[1]
        self._layout = (
            starts,
            np.array([each.ctypes.data for each in held], np.uint64).view(np.int64),
            np.array([each.strides[0] // each.itemsize for each in held], np.int64),
            np.array([_CODES[each.dtype] for each in held], np.int64),
        )

    def rows(self, run: slice) -> Array:
        """A copy of those rows."""
        out: Array = np.empty((self.shape[1], run.stop - run.start), self._dtype)
        copy_runs(*self._layout, run.start, self.shape[0], out)
        return out.T

    def map_runs(
        self, function: Callable[[Table, slice], T], n_threads: int | None, outputs: int
    ) -> list[T]:
        """`function` on a copy of each run of rows, while that is in cache."""
        n_rows, cost = self.shape[0], self.shape[1] + ROW_COST * outputs
        pairs = -(-n_rows // (2 * max(_LEAST_RUN, _RUN_ELEMENTS // cost)))

        def run(rows: slice) -> T:
            return function(DenseTable(self.rows(rows), 1), rows)

        return map_slices(run, n_rows, -(-n_rows // (2 * pairs)), n_threads, cost)

    def whole(self, n_threads: int | None) -> Array:
        out: Array = np.empty((1, self.shape[0] * self.shape[1]), self._dtype)

        def copy(run: slice) -> None:
            copy_runs(*self._layout, run.start, 0, out[:, run])

        map_slices(copy, out.size, _COPY_ELEMENTS, n_threads)
        return out.reshape(self.shape, order="F")
