"""Find each column's centre and spread: from a few rows of a dense X, or a pass over a sparse."""

import numpy as np

from .._threads import map_slices
from .._types import Array, Floats, PerRow
from .protocol import Columns
from .sparse_table import SparseTable
from .table import NOTHING, Table, column_label

_PROBE_ROWS, _QUARTILE = 17, 4
# The probed rows are kept only where X is this many times their size.
_PROBE_SHARE = 16
# A column whose probed rows spread less than this may be constant, so it is read further.
_FLAT = 1e-100
_SCAN_ELEMENTS = 2**17
# A sparse column this many spreads from zero must be centred, even if that slows each pass.
_TOO_FAR = 1e3
# Outliers aside, a sparse column's largest entry is within this many times its smallest.
_USUAL_RANGE, _WIDEST_RANGE = 1e6, 1e60
# Squares of values must not overflow, nor those of deviations vanish.
_LARGEST, _SMALLEST = 1e150, 1e-150


def _probe_rows(table: Table, weights: PerRow) -> Array:
    """Evenly spaced rows among those that have weight."""
    places = np.arange(1, 2 * _PROBE_ROWS, 2)
    rows = places * table.n_rows // (2 * _PROBE_ROWS)
    if weights is not NOTHING and not all(weights[row : row + 1][0] > 0 for row in rows.tolist()):

        def candidates(run: slice) -> Array:
            weighted = np.flatnonzero(weights[run])
            return run.start + weighted[:: 1 + len(weighted) // 256]

        weighted = np.concatenate(map_slices(candidates, table.n_rows, 2**16, table.n_threads))
        rows = weighted[places * len(weighted) // (2 * _PROBE_ROWS)]
    return rows


def _scan_flat(table: Table, weights: PerRow, center: Floats, spread: Floats) -> None:
    """Read on through the flat columns until each has shown a deviation, or the rows end."""
    flat, start, length = np.flatnonzero(spread < _FLAT), 0, 128
    while len(flat) and start < table.n_rows:
        rows = slice(start, start + length)
        values = table.X[rows, flat]
        if weights is not NOTHING:
            values = values[weights[rows] > 0]
        if (values != center[flat]).any():
            spread[flat] = np.maximum(spread[flat], np.abs(values - center[flat]).max(axis=0))
            flat = flat[spread[flat] < _FLAT]
        start, length = rows.stop, min(4 * length, 1 + _SCAN_ELEMENTS // max(1, len(flat)))


def describe_columns(table: Table, weights: PerRow, fit_intercept: bool) -> Columns:
    """The centre is a median, so one of the column's own values: a constant leaves exactly zero."""
    center = np.zeros(table.n_features)
    rows = table.dense_rows(_probe_rows(table, weights))
    probe = np.sort(rows if fit_intercept else np.abs(rows), axis=0)
    with np.errstate(all="ignore"):
        if fit_intercept:
            center = probe[_PROBE_ROWS // 2]
            spread = probe[-1 - _QUARTILE] - probe[_QUARTILE]
        else:
            spread = probe[-1 - _QUARTILE].copy()
        if not spread.min(initial=1.0) >= _FLAT:
            whole = np.maximum(probe[-1] - center, center - probe[0])
            spread = np.where(spread < _FLAT, whole, spread)
            _scan_flat(table, weights, center, spread)
    columns = _columns(table, center, spread)
    if table.n_rows >= _PROBE_SHARE * _PROBE_ROWS:
        columns.probe = rows
    return columns


def describe_sparse_columns(
    table: SparseTable, weights: PerRow, fit_intercept: bool
) -> tuple[SparseTable, Columns]:
    """Only a column far from zero gets a centre. The table returned stores it in every row."""
    found, center = table.survey(weights), np.zeros(table.n_features)
    largest = np.maximum(found.greatest, -found.least).clip(0.0)
    with np.errstate(all="ignore"):
        usual = np.maximum(_USUAL_RANGE * found.smallest, largest / _WIDEST_RANGE)
        spread, ranges = np.minimum(largest, usual), found.greatest - found.least
        if not fit_intercept or not len(common := np.flatnonzero(found.filled > 0.5)):
            return table, _columns(table, center, spread)
        far = common[found.full[common] & (ranges[common] < largest[common] / 2)]
        spread[far] = ranges[far] / 2
        center[far] = found.least[far] + spread[far]

        # Missing entries and outliers hide the rest from a range, but not from quartiles.
        probe = np.sort(table.values_at(_probe_rows(table, weights), common), axis=0)
        middle, between = probe[_PROBE_ROWS // 2], probe[-1 - _QUARTILE] - probe[_QUARTILE]
        hidden = (between > 0) & (np.abs(middle) > _TOO_FAR * between)
    far = common[hidden]
    center[far], spread[far] = middle[hidden], between[hidden]
    if not found.full[far].all():
        table = table.with_full_columns(far)
    return table, _columns(table, center, spread)


def _columns(table: Table, middle: Floats, spread: Floats) -> Columns:
    described = np.zeros((3, 1 + table.n_features))
    center, scale, noise = described[:, 1:]
    center[:] = middle
    with np.errstate(all="ignore"):
        size = np.abs(center) + spread
        np.divide(1.0, spread, out=scale, where=spread > 0)
    if not (size.max(initial=0.0) <= _LARGEST and scale.max(initial=0.0) <= 1 / _SMALLEST):
        table.require_finite()
        raise out_of_range(int(np.argmax((size > _LARGEST) | (scale > 1 / _SMALLEST))), table.names)
    np.multiply(size * scale, np.finfo(table.dtype).eps / 2, out=noise)
    described[1, 0] = 1.0
    return Columns(described[0], described[1], described[2], 1 + table.n_features)


def out_of_range(column: int, names: tuple[str, ...] | None = None) -> ValueError:
    return ValueError(
        f"X is out of range in {column_label(column, names)}: values must stay under {_LARGEST:g} "
        f"in size, and vary by more than {_SMALLEST:g} or not at all. Rescale that column."
    )
