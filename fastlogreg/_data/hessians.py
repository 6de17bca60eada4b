"""Choose the rows that matter most to a Hessian."""

from collections.abc import Callable

import numpy as np

from .._kernels.sweep import MARGINS
from .._kernels.thinning import thin
from .._types import Array, Floats
from .dense_table import DenseTable
from .in_memory import InMemoryData, Kind
from .rows import Outcomes
from .table import NOTHING, padded

# Kept rows cost 32 bytes each at the peak, and this many are as good as all.
_MAX_ROWS = 2**19
# Copying a row takes as long as sweeping this many, in row order and in column order.
_COPY_COST = 3, 16


def choose_rows(
    data: InMemoryData,
    curvatures_of: Callable[[slice | None], Floats],
    n_rows: int,
    scale: Floats,
    on_kept: Callable[[slice, Array, Floats], None] | None = None,
) -> tuple[Array, Floats]:
    """The rows to keep, in order, and the weights that make their sum of curvatures unbiased.

    `on_kept` is told each run of rows, the places of its kept ones and their own curvatures.
    """
    exact = min(2 * n_rows, _MAX_ROWS) >= data.n_rows
    if exact and not on_kept:
        return np.arange(data.n_rows), curvatures_of(None)
    share = min(n_rows, _MAX_ROWS) / data.n_rows
    center = None if data.sparse and not data.stored_center.any() else padded(data.stored_center)

    def choose(stratum: slice) -> tuple[Array, Floats]:
        curvatures = curvatures_of(stratum)
        rows, weights = np.arange(len(curvatures)), curvatures.copy()
        if not exact:
            lengths = data.table.sweep(MARGINS, scale, shift=center, rows=stratum, squared=True)
            kept = thin(curvatures, lengths, share * len(lengths), rows, weights)
            rows, weights = rows[:kept], weights[:kept].copy()
        if on_kept:
            on_kept(stratum, rows, curvatures[rows])
        return rows + stratum.start, weights

    rows, weights = zip(*data.table.map_strata(choose, data.n_outputs), strict=True)
    return np.concatenate(rows), np.concatenate(weights)


def kept_in(rows: Array, stratum: slice) -> slice:
    """Which of the kept rows lie in that run."""
    return slice(*rows.searchsorted((stratum.start, stratum.stop)))


def around(data: Kind, stratum: slice, places: Array) -> tuple[Kind, slice, Array | slice]:
    """Data, a run of it, and where those places of the stratum lie in that run.

    Few rows of a dense X are quicker to copy than the others are to sweep.
    """
    table, count, given = data.table, len(places), data.outcomes
    if count == (length := stratum.stop - stratum.start):
        return data, stratum, slice(None)
    if table.sparse or not 0 < count * _COPY_COST[table.runs_down] <= length:
        return data, stratum, places
    weights, offsets = (
        each if each is NOTHING else each[stratum][places]
        for each in (given.weights, given.offsets)
    )
    copy = DenseTable(table.X[stratum.start + places], 1)
    outcomes = Outcomes(NOTHING, weights, offsets, given.class_totals)
    return data.holding(copy, outcomes), slice(0, count), slice(None)
