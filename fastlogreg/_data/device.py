"""Rows on a GPU.

Passes, samples and Hessians stay on the device. The rare work, such as the search for a separating
direction, is inherited: it runs on the host, on values that the table copies there.
"""

import math
from typing import Any, Self, cast

import numpy as np

from .._kernels.class_pairs import from_pair_products
from .._kernels.cuda.hessian import DEPTH, TILE, dual_moves, gram_for, thin
from .._kernels.cuda.toolkit import RESIDENT_BLOCKS
from .._kernels.softmax import PROBABILITIES
from .._kernels.sweep import COMBINATION, CURVATURE, GRADIENT, MARGINS, PRODUCT
from .._kernels.thinning import ROUNDS
from .._linalg import PRECISION, padded_widths
from .._types import Array, Floats, PerRow
from .binary import BinaryData
from .device_array import ABSENT, DeviceArray, by_thread, strided
from .device_table import DeviceSweep, DeviceTable
from .in_memory import InMemoryData
from .protocol import Hessian, LocalCurvature, TwoClassData, dual_bound
from .rows import Outcomes
from .samples import is_worth
from .softmax import SoftmaxData, solve_intercept_block
from .table import NOTHING, Table

# What an H100 should do in a cycle of the host, in which plans count, and the cost of a launch.
_BYTES_PER_CYCLE, _MULTIPLY_ADDS_PER_CYCLE, _LAUNCH_CYCLES = 800, 2000, 300e3
# Each class adds this share of the time it takes to read X.
_CLASS_COST = 0.3
# A sample is one row in this many. Under this size, a launch costs as much as a sample saves.
_PERIOD, _SAMPLED_BYTES = 9, 2**29
# Rounds of resident blocks that a Hessian is cut into, to keep the multiprocessors level.
_GRAM_ROUNDS = 2


class _OnDevice(InMemoryData):
    """What is the same for any number of classes."""

    def __init__(
        self, X: Any, outcomes: Outcomes, fit_intercept: bool, n_threads: int | None
    ) -> None:
        if isinstance(X, np.ndarray):  # the row space
            X = DeviceTable(DeviceArray.upload(cast("DeviceArray", outcomes.labels).gpu, X))
        super().__init__(X, outcomes, fit_intercept, n_threads)

    def _hold(self, table: Table, outcomes: Outcomes) -> None:
        self._device = cast("DeviceTable", table)
        held = map(self._device.hold, (outcomes.labels, outcomes.weights, outcomes.offsets))
        super()._hold(table, Outcomes(*held, outcomes.class_totals))  # type: ignore[call-arg]

    def pass_cycles(self) -> float:
        reads = max(1.0, _CLASS_COST * self.n_outputs)
        row_bytes = max(32, self.n_features) * self._device.X.dtype.itemsize
        return _LAUNCH_CYCLES + self.n_rows * row_bytes * reads / _BYTES_PER_CYCLE

    def hessian_row_cycles(self, single: bool) -> float:
        tiles = -(-len(self.columns.scale) // TILE)
        return tiles * (tiles + 1) / 2 * TILE**2 / _MULTIPLY_ADDS_PER_CYCLE

    def _at(self, mode: int, parameters: Floats, weights: PerRow = NOTHING) -> DeviceArray:
        """The values of a sweep; margins come bare."""
        offsets = NOTHING if mode == MARGINS else self.outcomes.offsets
        return DeviceSweep(
            self._device, mode, parameters, NOTHING, weights, offsets, self._kernel_shift
        ).on_device()

    def _bends(self, parameters: Floats) -> tuple[Any, DeviceArray]:
        """The `weights` and `held` that the Hessian's kernels take."""
        if self.n_outputs > 1:
            return self.outcomes.weights, self._at(PROBABILITIES, parameters)
        ones = self._device.hold(np.broadcast_to(1.0, self.n_rows))
        return self._at(CURVATURE, parameters, self.outcomes.weights), ones

    def _thin(self, weights: Any, held: DeviceArray, n_rows: int, scale: Floats) -> DeviceArray:
        """About `n_rows` rows, each with the share of the weight that it stands for."""
        lengths, rate, gpu = None, math.inf, self._device.gpu
        if 2 * n_rows < self.n_rows:
            sweep = DeviceSweep(
                self._device, MARGINS, scale, shift=self.stored_center, squared=True
            )
            lengths, rate = sweep.on_device(), 0.0

        def run(starts: Any = ABSENT, kept: Any = ABSENT) -> DeviceArray:
            rows = strided(weights), held, strided(lengths), self.n_rows, self.n_outputs
            rates = rate, n_rows / self.n_rows, self.total_weight
            return by_thread(gpu, thin, self.n_rows, 3, *rows, *rates, starts, kept)

        found = run()
        for _ in range(0 if lengths is None else ROUNDS):
            certain, rest, _ = found.add_up().tolist()
            if not (wanted := (n_rows - certain) / max(rest, 1e-300)) > 1.1 * rate:
                break
            rate = wanted
            found = run()
        ends = np.asarray(found.view(columns=2)).cumsum()
        kept = DeviceArray.empty(gpu, (int(ends[-1]), 2))
        run(DeviceArray.upload(gpu, np.concatenate(([0.0], ends))), kept)
        return kept

    def _gram(self, kept: DeviceArray, held: DeviceArray, width: int) -> Floats:
        """The Hessian of those rows in the first `width` parameters of each output."""
        table, size = self._device, self.n_outputs * width
        pitch, tiles = padded_widths(size, np.float64)[0], -(-size // TILE)
        blocks = _GRAM_ROUNDS * RESIDENT_BLOCKS * table.gpu.multiprocessors
        wanted = max(1, 2 * blocks // (tiles * (tiles + 1)))
        span = DEPTH * max(1, -(-len(kept) // (wanted * DEPTH)))
        squares = DeviceArray.empty(table.gpu, (max(1, -(-len(kept) // span)), pitch * pitch))
        units = DeviceArray.upload(
            table.gpu, np.array((self.stored_center, self.features.scale[1:]))
        )
        table.gpu.launch(
            gram_for(table.X.dtype.itemsize),
            len(squares) * (-(-pitch // TILE)) ** 2,
            *(table.readable, units, kept, len(kept), held, width, size, pitch, span, squares),
        )
        matrix = squares.add_up().reshape(pitch, pitch)
        if self.n_outputs > 1:
            from_pair_products(matrix, self.n_outputs, width)
        return matrix

    def hessian(self, parameters: Floats, n_rows: int, scale: Floats, single: bool) -> Hessian:
        weights, held = self._bends(parameters)
        kept = self._thin(weights, held, n_rows, scale)

        def dual_gap(parameters: Floats, step: Floats, total_weight: float) -> float:
            mode = CURVATURE if self.n_outputs == 1 else PROBABILITIES
            room = self._at(mode, parameters, self.outcomes.weights)
            args = kept, len(kept), self.n_outputs, held, self._at(MARGINS, step), room
            found = np.asarray(by_thread(kept.gpu, dual_moves, len(kept), 2, *args))
            return dual_bound(found[:, 0].sum() * total_weight, found[:, 1].max() * total_weight)

        def build(single: bool) -> Hessian:
            matrix = self._gram(kept, held, self.features.width)
            count = self.n_rows if 2 * n_rows >= self.n_rows else len(kept)
            return Hessian(matrix, PRECISION[np.float64], count, dual_gap)

        return self._checked_hessian(build, False)

    def curvature(self, parameters: Floats) -> LocalCurvature:
        weights, held = self._bends(parameters)

        def product(vector: Floats) -> Floats:
            self.count_passes(1)
            sweep = DeviceSweep(
                self._device, PRODUCT, vector, weights=weights, shift=self._kernel_shift, held=held
            )
            return sweep.sums()[1].ravel() / self.total_weight

        def solve_intercepts(slopes: Floats) -> Floats:
            matrix = self._gram(self._thin(weights, held, self.n_rows, NOTHING), held, 1)
            return solve_intercept_block(matrix, slopes, self.n_threads)

        return LocalCurvature(product, solve_intercepts)

    def _mean_offset(self) -> Any:
        offsets = cast("DeviceArray", self.outcomes.offsets)
        if offsets.dtype.kind != "f":
            return super()._mean_offset()
        steps = offsets.strided.down, offsets.strided.across
        table = DeviceTable(offsets.laid_out((self.n_rows, offsets.width), steps))
        unused = np.zeros(1 + offsets.width)
        _, (sums,) = DeviceSweep(table, COMBINATION, unused, weights=self.outcomes.weights).sums()
        return sums[1:].reshape(offsets.shape[1:]) / self.total_weight

    def sample(self, least_rows: int) -> Self | None:
        """A view of evenly spaced rows. In column order, that would take as long to read as all."""
        X, given, rows = self._device.X, self.outcomes, slice(_PERIOD // 2, None, _PERIOD)
        small = X.size * X.dtype.itemsize < _SAMPLED_BYTES or self.n_rows < _PERIOD * least_rows
        if small or abs(X.strided.down) < abs(X.strided.across):
            return None
        labels, weights, offsets = (
            self._device.hold(each, rows) for each in (given.labels, given.weights, given.offsets)
        )
        _, totals, squares = labels.tally(weights, 0, len(given.class_totals))
        if not is_worth(least_rows, totals, squares, self.n_outputs):
            return None
        table = cast("Table", DeviceTable(X.view(rows)))
        return self._with(table, Outcomes(labels, weights, offsets, tuple(totals.tolist())))


class DeviceBinary(_OnDevice, BinaryData):
    def _curved(self, parameters: Floats) -> tuple[Floats, Floats]:
        curvatures, shift = self._sweep(CURVATURE, parameters), self._kernel_shift
        sums = self.table.sweep(COMBINATION, parameters, weights=curvatures, shift=shift)
        return curvatures, sums[GRADIENT:]

    def _choose(self, parameters: Floats, n_rows: int, scale: Floats) -> tuple[Array, Floats]:
        rows, weights = np.asarray(self._thin(*self._bends(parameters), n_rows, scale)).T
        return rows.astype(np.int64), weights.copy()


class DeviceSoftmax(_OnDevice, SoftmaxData):
    def _sweep(
        self, mode: int, parameters: Floats, weights: PerRow = NOTHING, *, bare: bool = False
    ) -> Any:
        given = self.outcomes
        offsets = NOTHING if bare else given.offsets
        return DeviceSweep(
            self._device, mode, parameters, given.labels, weights, offsets, self._kernel_shift
        )

    def marginals(self, parameters: Floats) -> list[tuple[TwoClassData, Floats]]:
        curvatures = self._at(CURVATURE, parameters, self.outcomes.weights)
        # At zero, a binary row's curvature is a quarter of its weight, so the total is a quarter.
        totals, origin = (self.total_weight / 4, 0.0), np.zeros(self.features.width)
        columns = (curvatures.view(columns=at) for at in range(self.n_outputs))
        return [
            (self._as(DeviceBinary, self.table, Outcomes(NOTHING, each, NOTHING, totals)), origin)
            for each in columns
        ]
