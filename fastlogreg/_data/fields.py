"""Find the categorical fields behind one-hot columns, hashed or not.

A field's columns add up to a column of ones. Moving them all against the intercept changes almost
no margin, so only the penalty holds that direction, and a diagonal takes it for a stiff one.
What is found here steers the route alone.
"""

import math
from dataclasses import dataclass

import numpy as np

from .._kernels.fields import COVERAGE, FIELD_WIDTH, assign_fields, deal_rows
from .._kernels.sparse import scatter
from .._kernels.thinning import GOLDEN
from .._linalg import gram
from .._types import Array, Floats
from .in_memory import InMemoryData
from .protocol import Data
from .sparse_table import SparseTable

_MAX_FIELDS = 128
_LEAST_COVERAGE = 0.25
# A usual value this far from its column's spread shows outliers, or no variation.
_ODD = 1e3
# A column is placed by at least this many of its rows. Popular ones meet fields that are still
# thin, and get up to the second number times the root of their share.
_EVIDENCE, _MOST_EVIDENCE = 12, 1000
# A quick trial on a few rows saves the search where there are no fields.
_LEAST_ROWS, _TRIAL_ROWS = 500, 4096
# The most rows read as evidence, for each row of the trial and of X: a few passes' worth.
_TRIAL_EFFORT, _EFFORT = 8, 8
_ENTRIES_PER_CALL = 2**16


@dataclass(slots=True)
class Fields:
    members: Array  # the parameters of one class that belong to a field
    field_of: Array  # of each member, from 0
    factors: Floats  # what makes each member's column an indicator
    covariance: Floats  # of the fields' sums of indicators, in a padded upper triangle
    count: int


def find_fields(data: Data, n_rows: int) -> Fields | None:
    """The fields whose levels show in about `n_rows` rows, if X is sparse and has any."""
    if not isinstance(data, InMemoryData) or not isinstance(table := data.table, SparseTable):
        return None
    if (n_rows := min(n_rows, table.n_rows)) < _LEAST_ROWS:
        return None
    rows = _scattered(n_rows, table.n_rows)
    trial = rows[: min(_TRIAL_ROWS, n_rows // 2)]
    effort = min(_TRIAL_EFFORT * len(trial), table.n_rows // 2)
    if _colour(table, trial, effort)[0] < _LEAST_COVERAGE:
        return None
    _, coverage, field_of, values = _colour(table, rows, _EFFORT * table.n_rows)
    kept = (coverage >= _LEAST_COVERAGE) & (np.bincount(field_of, minlength=len(coverage)) > 1)
    kept[0] = False
    members = np.flatnonzero(kept[field_of])
    sizes = np.abs(values[members]) * data.features.scale[1 + members]
    members = members[(sizes > 1 / _ODD) & (sizes < _ODD)]
    if not len(members):
        return None
    count = int(kept.sum())
    field_of, factors = (kept.cumsum() - 1).clip(0)[field_of], np.zeros(table.n_features)
    factors[members] = 1 / values[members]
    rows.sort()

    def fill(run: slice, panel: Array) -> None:
        panel[:] = 0.0
        weights = np.full(len(panel), 1 / n_rows)
        scatter(*table.picked(rows[run]), weights, factors, field_of, panel)

    products = gram(fill, n_rows, 1 + count, np.float64, table.n_threads)
    means, covariance = products[0, 1:] * data.fit_intercept, np.zeros_like(products)
    covariance[:-1, :-1] = products[1:, 1:] - np.outer(means, means)
    return Fields(1 + members, field_of[members], factors[members], covariance, count)


def _scattered(count: int, n_rows: int) -> Array:
    """Distinct rows, of which the first few are spread over all the data too."""
    stride = round(GOLDEN * n_rows)
    while math.gcd(stride, n_rows) > 1:
        stride += 1
    return np.arange(count) * stride % n_rows


def _colour(table: SparseTable, rows: Array, effort: int) -> tuple[float, Floats, Array, Floats]:
    """Place columns, the most popular first, until `effort` rows have been read as evidence.

    Returns the entries in a row that were placed convincingly, each field's share of the rows, and
    each column's field and usual value.
    """
    step = _MOST_EVIDENCE + _ENTRIES_PER_CALL * table.n_rows // max(1, table.n_entries)
    starts, room, field_of = np.zeros((3, table.n_features), np.int64)

    def deal(out: Array) -> Array:
        for first in range(0, len(rows), step):
            run = rows[first : first + step]
            deal_rows(*table.picked(run), run, starts, room, out)
        return out

    deal(starts)
    columns = np.flatnonzero(room <= -_EVIDENCE)
    columns = columns[np.argsort(room[columns], kind="stable")]
    shares = -room[columns] / len(rows)
    counts = np.minimum(_EVIDENCE / shares, _MOST_EVIDENCE * np.sqrt(shares))
    counts = counts.astype(np.int64).clip(_EVIDENCE, -room[columns])
    edges = np.concatenate(((0,), counts.cumsum()))
    last = int(edges.searchsorted(effort, "right")) - 1
    starts[columns], room[columns[:last]] = edges[:-1], counts[:last]
    evidence = deal(np.zeros(edges[last], np.int64))

    fields, values = np.zeros((1 + _MAX_FIELDS, FIELD_WIDTH)), np.zeros(table.n_features)
    first, convincing = 0, 0.0
    while first < last:
        run = slice(first, min(last, int(edges.searchsorted(edges[first] + step))))
        readable = table.picked(evidence[edges[run.start] : edges[run.stop]])
        convincing += assign_fields(
            *readable, columns[run], counts[run], shares[run], fields, field_of, values
        )
        first = run.stop
    return convincing, fields[:, COVERAGE], field_of, values
