"""Exact sums over all rows of one part of two-class data, for `Data.sum_parts`.

Vectors and matrices are in standard units: those of the columns (1, (x - center) * scale). Each
row counts for its weight times `share`, which is one over the weight of all the parts.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from .._kernels.elementwise import probabilities
from .._kernels.gram import add_outer_products
from .._kernels.sparse import product_lengths
from .._kernels.sweep import COMBINATION, CURVATURE, GRADIENT, LOSS, LOSS_SUM, MARGINS, PRODUCT
from .._kernels.vectors import dot, in_units
from .._linalg import gram, gram_row_cycles, padded_widths
from .._matrices import RightFactor
from .._threads import parallel_map
from .._types import Array, Floats
from .binary import BinaryData
from .protocol import Columns, Data
from .rows import Computed
from .sparse_table import SparseTable
from .table import NOTHING, Table, part

# A run of rows stays in cache for its several sweeps.
_RUN_ELEMENTS, _LEAST_RUN = 2**19, 2048
# Past this width, threads share one Gram matrix, which takes this many rows at a time.
_WIDE, _WIDE_RUN = 512, 2**18
_MAX_GROUPS, _GROUP_BYTES = 64, 2**25
# Smaller panels would stay in L2, but threads then lose more in waiting for the GIL.
_PANEL_BYTES, _LEAST_PANEL = 2**20, 64
# Rows under this share of stored entries are multiplied an entry at a time.
_MOSTLY_ZEROS = 0.1

# The weight of each of those rows in a Gram matrix.
Weigh = Callable[[BinaryData, slice], Floats]


def to_standard(columns: Columns, parameters: Floats) -> Floats:
    values = parameters / np.where(columns.scale, columns.scale, np.inf)
    values[0] += dot(columns.center, parameters)
    return values


def from_standard(columns: Columns, values: Floats) -> Floats:
    in_units(columns.center, columns.scale, columns.width, False, parameters := values.copy())
    return parameters


def _standard_gradient(columns: Columns, gradient: Floats) -> Floats:
    in_units(columns.center, columns.scale, columns.width, True, gradient)
    return gradient


def sum_runs(
    function: Callable[[slice], Floats], count: int, step: int, size: int, threads: int
) -> Floats:
    """Add up the `size` values that `function` gives for each run of at most `step` rows."""
    if (runs := -(-count // step)) <= 1:
        return function(slice(0, count))
    # An even number keeps a pair of cores level.
    groups = max(1, min(runs + runs % 2, _MAX_GROUPS, _GROUP_BYTES // (8 * size)))
    runs = -(-runs // groups) * groups

    def add(values: Iterator[Floats]) -> Floats:
        total = next(values)
        for each in values:
            total += each
        return total

    def sum_group(group: int) -> Floats:
        indices = range(group * runs // groups, (group + 1) * runs // groups)
        return add(function(slice(count * at // runs, count * (at + 1) // runs)) for at in indices)

    return add(iter(parallel_map(sum_group, groups, threads)))


def _sum_cached(data: BinaryData, function: Callable[[slice], Floats], size: int) -> Floats:
    step = max(_LEAST_RUN, _RUN_ELEMENTS // data.table.row_cost)
    return sum_runs(function, data.n_rows, step, size, data.table.threads(4))


def _sweep_weighted(
    data: BinaryData, mode: int, parameters: Floats, rows: slice, weights: Floats
) -> Floats:
    given = Computed(lambda at: weights[at.start - rows.start : at.stop - rows.start])
    sums = data.table.sweep(mode, parameters, weights=given, shift=data._kernel_shift, rows=rows)
    return _standard_gradient(data.features, sums[GRADIENT:])


@dataclass(frozen=True, eq=False)
class Rows:
    """What each row contributes at one point."""

    parameters: Floats  # as solvers hold them
    share: float

    def weights(self, data: BinaryData, rows: slice) -> Floats:
        given = data.outcomes.weights
        size = rows.stop - rows.start
        return self.share * (np.ones(size) if given is NOTHING else part(given, rows))

    def curvatures(self, data: BinaryData, rows: slice) -> Floats:
        return self.share * data._sweep(CURVATURE, self.parameters, rows)

    def chances(self, data: BinaryData, rows: slice) -> Floats:
        """1 - p and p, each accurate when tiny."""
        margins = data._sweep(MARGINS, self.parameters, rows)
        if data.outcomes.offsets is not NOTHING:
            margins += data.outcomes.offsets[rows]
        probabilities(margins, both := np.empty(2 * len(margins)), False)
        return both.reshape(-1, 2).T

    def residuals(self, data: BinaryData, rows: slice) -> Floats:
        return self.share * data.row_residuals(self.parameters, rows)

    def squared_residuals(self, data: BinaryData, rows: slice) -> Floats:
        return np.square(self.residuals(data, rows))

    def loss_and_gradient(self, data: BinaryData, rows: slice | None = None) -> Floats:
        sums = self.share * data._sweep(LOSS, self.parameters, rows)
        _standard_gradient(data.features, sums[GRADIENT:])
        sums[GRADIENT - 1] = sums[LOSS_SUM]
        return sums[GRADIENT - 1 :]


def gram_sums(
    weigh: Weigh, before: Callable[[BinaryData, slice], Floats] | None, data: BinaryData
) -> Floats:
    """The sums of `before`, then a flat matrix whose upper triangle is Σ weight * outer(x, x)."""
    table, size = data.table, data.features.width
    units, wide = (data.stored_center, data.features.scale[1:]), size > _WIDE

    def run(rows: slice) -> Floats:
        first = NOTHING if before is None else before(data, rows)
        picked, weights = np.arange(rows.start, rows.stop), weigh(data, rows)

        def fill(at: slice, panel: Array) -> None:
            table.gather(picked[at], weights[at], *units, panel)

        if isinstance(table, SparseTable) and table.pair_cycles < gram_row_cycles(size, False):
            matrix = table.pair_products(picked, weights, *units)
        elif wide:
            matrix = gram(fill, len(picked), size, np.float64, data.n_threads)
        else:
            matrix = np.zeros((padded_widths(size, np.float64)[0],) * 2)
            for _, panel in panels(table, picked, weights, *units):
                add_outer_products(panel, 0, size, False, matrix)
        return np.concatenate((first, matrix[:size, :size]), axis=None)

    if wide:
        return sum_runs(run, data.n_rows, _WIDE_RUN, size * size, 1)
    return _sum_cached(data, run, size * size)


def gram_products(weigh: Weigh, vectors: Floats, data: BinaryData) -> Floats:
    """That matrix times each vector, by way of the margins, which keeps twice the digits."""
    directions = [from_standard(data.features, vector) for vector in vectors]

    def run(rows: slice) -> Floats:
        weights = weigh(data, rows)
        products = [_sweep_weighted(data, PRODUCT, each, rows, weights) for each in directions]
        return np.concatenate(products)

    return _sum_cached(data, run, vectors.size)


def panels(
    table: Table, rows: Array, weights: Floats, center: Floats, scale: Floats
) -> Iterator[tuple[slice, Floats]]:
    """`table.gather` a few rows at a time, with their place among `rows`."""
    stride = padded_widths(1 + table.n_features, np.float64)[1]
    height = max(_LEAST_PANEL, _PANEL_BYTES // (8 * stride))
    buffer = np.zeros((min(height, len(rows)), stride))
    for start in range(0, len(rows), height):
        at, panel = slice(start, start + height), buffer[: len(rows) - start]
        table.gather(rows[at], weights[at], center, scale, panel)
        yield at, panel


def is_mostly_zeros(data: Data | Table) -> bool:
    return data.n_entries < _MOSTLY_ZEROS * data.n_rows * data.n_features


def squared_lengths(table: Table, rows: slice, center: Floats, root: RightFactor) -> Floats:
    """|(1, x - center) @ root|² for each row."""
    lengths = np.empty(rows.stop - rows.start)
    if is_mostly_zeros(table):
        stored = table.softmax_operands(rows, center if center.any() else None)[1]
        product_lengths(stored, root.padded, np.empty_like(root.padded[:1]), lengths)
        return lengths
    picked, units = np.arange(rows.start, rows.stop), (center, np.ones_like(center))
    for at, panel in panels(table, picked, np.ones(len(picked)), *units):
        product = root.after(panel)
        np.einsum("ij,ij->i", product, product, out=lengths[at])
    return lengths


def leverage_pull(point: Rows, root: Floats, data: BinaryData) -> Floats:
    """Σ leverage * (p - 1/2) * x, which is the gradient of -log(det(Hessian)) / 2."""
    factor = RightFactor(root * data.features.scale[:, None], triangular=True)

    def run(rows: slice) -> Floats:
        first, second = point.chances(data, rows)
        curvatures = point.weights(data, rows) * first * second
        lengths = squared_lengths(data.table, rows, data.stored_center, factor)
        # A row without weight may lie too far out to be squared.
        pulls = np.where(curvatures > 0, curvatures * lengths, 0.0) * (second - first) / 2
        return _sweep_weighted(data, COMBINATION, point.parameters, rows, pulls)

    return _sum_cached(data, run, len(root))
