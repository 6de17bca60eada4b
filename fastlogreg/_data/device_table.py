"""A dense X on a GPU, read where it lies, with any strides."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .._kernels.cuda.memory import READABLE
from .._kernels.cuda.sweep import sweep_for, tiling_for
from .._kernels.cuda.toolkit import RESIDENT_BLOCKS, THREADS
from .._kernels.sweep import GRADIENT, MARGINS
from .._threads import map_slices
from .._types import Array, Floats, PerRow
from .dense_table import DenseTable
from .device_array import ALL, DeviceArray, strided
from .table import NOTHING, Table, describe, non_finite

T = TypeVar("T")

# Very many parameters get fewer blocks, so that their partial sums stay under this.
_ROOM_BYTES = 2**28
# Values that the host works on at a time, where it needs one for each row and class.
_STRATUM_VALUES = 2**18


@Table.register
class DeviceTable:
    """As much of a `Table` as data classes use. Vectors over the rows may be on either side."""

    sparse, n_threads = False, 1

    def __init__(self, X: DeviceArray, names: tuple[str, ...] | None = None) -> None:
        self.X, self.gpu, self.dtype, self.names = X, X.gpu, X.dtype.type, names
        (self.n_rows, self.n_features), self.n_entries = X.shape, X.size
        # Kernels read at least one column.
        self.readable = X
        if not X.width:
            self.readable = DeviceArray.upload(X.gpu, np.zeros(1, X.dtype)).laid_out(
                X.shape, (0, 0)
            )
        self._room: dict[str, DeviceArray] = {}

    def hold(self, values: PerRow, rows: slice = ALL) -> Any:
        """Those rows of a vector or a matrix, on the device and in a type that kernels read."""
        if values is NOTHING:
            return values
        if isinstance(values, DeviceArray) and values.dtype in READABLE:
            return values if rows is ALL else values.view(rows)
        found = values[slice(0, self.n_rows) if rows is ALL else rows]
        return DeviceArray.upload(
            self.gpu, found if found.dtype in READABLE else found.astype(float)
        )

    def room(self, name: str, shape: tuple[int, int]) -> DeviceArray:
        """Working memory that lasts from one pass to the next."""
        if name not in self._room or self._room[name].size < shape[0] * shape[1]:
            self._room.pop(name, None)
            self._room[name] = DeviceArray.empty(self.gpu, shape)
        return self._room[name].laid_out(shape)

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
    ) -> Floats:
        sweep = DeviceSweep(
            self, mode, parameters, labels, weights, offsets, shift, squared=squared
        )
        if mode >= MARGINS:
            return sweep.values(rows)[:, 0]
        totals, (gradient,) = sweep.sums()
        return np.concatenate((totals, gradient))

    def map_strata(self, function: Callable[[slice], T], outputs: int = 1) -> list[T]:
        return map_slices(function, self.n_rows, max(1, _STRATUM_VALUES // outputs), 1)

    def dense_rows(self, rows: Array | slice) -> Floats:
        return self.X[rows].astype(np.float64, copy=False)

    def gather(
        self, rows: Array, weights: Floats, center: Floats, scale: Floats, panel: Array
    ) -> None:
        DenseTable(self.X[rows], 1).gather(np.arange(len(rows)), weights, center, scale, panel)

    def require_finite(self) -> None:
        # Zero times a value is zero, unless that value is not finite.
        margins = self.sweep(MARGINS, np.zeros(1 + self.n_features))
        for row in np.flatnonzero(margins)[:1]:
            column = int(np.argmin(np.isfinite(values := self.X[row : row + 1][0])))
            raise non_finite(describe(values[column]), row, column, self.names)


class DeviceSweep:
    """Sweeps in one mode at one point, which has the parameters of each output in turn."""

    def __init__(
        self,
        table: DeviceTable,
        mode: int,
        parameters: Floats,
        labels: PerRow = NOTHING,
        weights: PerRow = NOTHING,
        offsets: PerRow = NOTHING,
        shift: Floats | None = None,
        held: PerRow = NOTHING,
        *,
        squared: bool = False,
    ) -> None:
        self._table, self._mode, self._squared = table, mode, squared
        self._per_row, features = (labels, weights, offsets, held), table.n_features
        self._tiling = tiling_for(features, table.X.dtype.itemsize)
        self._outputs = parameters.size // (1 + features)
        laid_out = np.zeros((self._outputs + 1, 1 + self._tiling.padded))
        laid_out[:-1, : 1 + features] = parameters.reshape(self._outputs, -1)
        if shift is not None:
            laid_out[-1, 1 : 1 + features] = shift[:features]
        self._parameters = DeviceArray.upload(table.gpu, laid_out)

    def _run(self, out: DeviceArray | None, rows: slice = ALL) -> DeviceArray:
        """Start the kernel, and return its partial sums."""
        table, tiling, outputs = self._table, self._tiling, self._outputs
        count, many = len(range(table.n_rows)[rows]), outputs > 1
        width = GRADIENT + (self._mode < MARGINS) * outputs * (1 + tiling.padded)
        affordable = _ROOM_BYTES // (8 * (tiling.groups * width + outputs * THREADS))
        resident = RESIDENT_BLOCKS * THREADS // tiling.threads * table.gpu.multiprocessors
        blocks = max(1, min(-(-count // tiling.height), resident, affordable))
        sums = table.room("sums", (blocks * tiling.groups, width))
        margins = table.room("margins", (blocks * outputs, tiling.height)) if many else None
        X = table.readable if rows is ALL else table.readable.view(rows)
        per_row = [table.hold(each, rows) for each in self._per_row]
        table.gpu.launch(
            sweep_for(X.dtype.itemsize, many),
            blocks,
            *(X, count, table.n_features, outputs, tiling, self._mode, self._squared),
            *map(strided, (self._parameters, *per_row, out, margins, sums)),
            threads=tiling.threads,
        )
        return sums

    def sums(self) -> tuple[Floats, Floats]:
        """The totals that start a row of the CPU's sums, and the gradient of each output."""
        sums = self._run(None).add_up()
        gradient = sums[GRADIENT:].reshape(self._outputs, -1)[:, : 1 + self._table.n_features]
        return sums[:GRADIENT], np.ascontiguousarray(gradient)

    def fill(self, out: DeviceArray) -> Floats:
        """Write the values of each row, and return the totals."""
        return self._run(out).add_up()

    def on_device(self, rows: slice = ALL) -> DeviceArray:
        """The value of each row and output."""
        shape = len(range(self._table.n_rows)[rows]), self._outputs
        self._run(out := DeviceArray.empty(self._table.gpu, shape), rows)
        return out

    def values(self, rows: slice | None = None) -> Floats:
        return np.asarray(self.on_device(rows or ALL))
