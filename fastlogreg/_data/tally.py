"""Sums over one part's outcomes, which need no column of X."""

from typing import NamedTuple

import numpy as np

from .._kernels.sweep import CURVATURE, GRADIENT, LOSS, LOSS_SUM
from .._threads import map_slices
from .._types import Array, Floats
from .binary import BinaryData
from .dense_table import DenseTable
from .table import NOTHING, part

_STEP = 2**15
# A count may be off by this share, as the result of arithmetic.
_WHOLE = 1e-9
# Successes may be this far from whole, as when a proportion was rounded for print.
_WHOLE_SUCCESSES = 0.05


class Tally(NamedTuple):
    """Counts of rows that have weight, then two sums over them."""

    rows: float
    fractional_weights: float = 0
    proportions: float = 0
    without_trials: float = 0
    fractional_successes: float = 0
    saturated_loss: float = 0
    log_binomials: float = 0


def _count(values: Array) -> int:
    return int(np.count_nonzero(values))


def _tally_run(labels: Floats, weights: Floats) -> Tally:
    between = (labels > 0) & (labels < 1)
    if weights is NOTHING:
        count = _count(between)
        return Tally(len(labels), proportions=count, without_trials=count)
    fractional = _count(np.abs(weights - np.rint(weights)) > _WHOLE * weights)
    tally = Tally(_count(weights), fractional)
    if not (between := between & (weights > 0)).any():
        return tally
    from scipy.special import betaln

    shares, trials = labels[between], weights[between]
    successes, failures = trials * shares, trials * (1 - shares)
    return tally._replace(
        proportions=len(shares),
        fractional_successes=_count(np.abs(successes - np.rint(successes)) > _WHOLE_SUCCESSES),
        saturated_loss=-(successes * np.log(shares) + failures * np.log1p(-shares)).sum(),
        log_binomials=-(np.log1p(trials) + betaln(successes + 1, failures + 1)).sum(),
    )


def tally_sums(data: BinaryData) -> Floats:
    """The fields of a `Tally`."""
    given = data.outcomes

    def run(rows: slice) -> Tally:
        return _tally_run(given.labels[rows], part(given.weights, rows))

    return np.array(map_slices(run, data.n_rows, _STEP, data.n_threads), np.float64).sum(axis=0)


def intercept_sums(intercept: float, data: BinaryData) -> Floats:
    """The loss, slope and curvature of the model with no coefficients."""
    table, given = DenseTable(np.empty((data.n_rows, 0)), data.n_threads), data.outcomes
    parameters = np.array([intercept])

    def run(rows: slice) -> tuple[float, float, float]:
        vectors = given.weights, given.offsets
        sums = table.sweep(LOSS, parameters, given.labels, *vectors, rows=rows)
        curvatures = table.sweep(CURVATURE, parameters, NOTHING, *vectors, rows=rows)
        return sums[LOSS_SUM], sums[GRADIENT], curvatures.sum()

    return np.sum(table.map_strata(run), axis=0)
