"""Split a problem's rows into folds. A fold is a weight for each row, so X is never copied."""

import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from ._alignment import require_aligned
from ._data.in_memory import InMemoryData
from ._data.rows import Outcomes, class_sums
from ._data.table import NOTHING, part
from ._inputs import as_array, is_missing, one_per_row, optional_per_row
from ._options import as_count
from ._outcomes import class_factors, with_ghosts
from ._problem import Problem
from ._storages import Given
from ._types import Array, Floats

Folds = int | Iterable[Any] | Any


@dataclass(slots=True)
class Fold:
    problem: Problem  # on the training rows
    share: float  # of the whole problem's weight
    test: Array  # the held-out rows, as given
    test_weights: Floats  # zero for a class that the fold has not trained on


def _stratified(count: int, labels: Floats, weights: Floats, seed: Any) -> Array:
    """Deal the shuffled rows out by label, so that each fold gets its share of every class."""
    rows = np.arange(len(labels)) if weights is NOTHING else np.flatnonzero(weights)
    if count > len(rows):
        raise ValueError(f"folds is {count}, but only {len(rows)} rows have weight.")
    try:
        rows = np.random.default_rng(seed).permutation(rows)
    except (TypeError, ValueError) as error:
        raise type(error)(f"seed is not valid: {error}") from None
    # Small integers sort in linear time. Proportions fall in bands.
    keys = (labels * (1 if labels.max() > 1 else 100)).astype(np.uint16)
    numbers = np.full(len(labels), -1)
    numbers[rows[np.argsort(keys[rows], kind="stable")]] = np.arange(len(rows)) % count
    return numbers


def _as_rows(side: str, given: Any, n_rows: int) -> Array:
    rows = as_array(f"folds' {side} rows", given)
    if rows.dtype == bool and rows.shape == (n_rows,):
        rows = np.flatnonzero(rows)
    if not rows.size:
        raise ValueError(f"folds has a split with no {side} rows.")
    if rows.dtype.kind not in "iu" or rows.ndim != 1:
        raise TypeError(f"folds' {side} rows must be row numbers or a mask over X's {n_rows} rows.")
    if len(rows) == n_rows > 2 and rows.max() <= 1:
        raise TypeError(f"folds' {side} rows look like a mask of 0 and 1. Make it boolean.")
    if not 0 <= rows.min() <= rows.max() < n_rows:
        row = rows.min() if rows.min() < 0 else rows.max()
        raise ValueError(f"folds names the {side} row {row}, but X has {n_rows} rows.")
    return rows.astype(np.intp, copy=False)


def _named_folds(folds: Any, n_rows: int) -> Array:
    names = one_per_row("folds", as_array("folds", folds), n_rows)
    if any(map(is_missing, distinct := set(names.tolist()))):
        raise ValueError("folds has a missing value.")
    if len(distinct) < 2:
        raise ValueError("folds must name at least two folds.")
    return np.unique(names.astype(str) if names.dtype == object else names, return_inverse=True)[1]


class Splitter:
    def __init__(self, problem: Problem, given: Given, folds: Folds, seed: Any) -> None:
        self._problem, self._class_weight = problem, given.class_weight
        self._data = data = cast("InMemoryData", problem.data)
        n_rows, rows = data.n_rows, slice(0, data.n_rows)
        self.labels = part(data.outcomes.labels, rows)
        self._weights = part(optional_per_row("sample_weight", given.sample_weight, n_rows), rows)
        # Either each row's fold, or the pairs of training and test rows.
        self._numbers, self._pairs = NOTHING, []
        if isinstance(folds, numbers.Number):
            count = as_count("folds", folds, least=2)
            self._numbers = _stratified(count, self.labels, part(data.outcomes.weights, rows), seed)
        else:
            if hasattr(type(folds), "get_n_splits"):
                folds = cast("Any", folds).split(given.X, given.y)
            if isinstance(folds, str) or not isinstance(folds, Iterable):
                raise TypeError(
                    "folds must be a count, each row's fold, or pairs of training and test rows."
                )
            splits = folds if hasattr(folds, "__array__") else list(folds)
            first = next(iter(splits), None)
            if isinstance(first, tuple | list | np.ndarray):
                if any(len(pair) != 2 for pair in splits):
                    raise ValueError("folds must hold pairs of training and test rows.")
                self._pairs = [
                    (_as_rows("training", train, n_rows), _as_rows("test", test, n_rows))
                    for train, test in splits
                ]
            else:
                require_aligned(X=given.X, folds=splits)
                self._numbers = _named_folds(splits, n_rows)
        self.count = len(self._pairs) or int(self._numbers.max()) + 1

    def __iter__(self) -> Iterator[Fold]:
        for index in range(self.count):
            if self._pairs:
                train, test = self._pairs[index]
                counts = np.bincount(train, minlength=self._data.n_rows)
            else:
                counts, test = self._numbers != index, np.flatnonzero(self._numbers == index)
            yield self._fold(counts.astype(np.float64), test)

    def _fold(self, weights: Floats, test: Array) -> Fold:
        data, labels, classes = self._data, self.labels, self._problem.classes
        test_weights = np.ones(len(test))
        if self._weights is not NOTHING:
            weights, test_weights = weights * self._weights, self._weights[test]
        totals = class_sums(labels, weights, len(classes))
        if not (seen := totals > 0).any():
            raise ValueError("folds has a split whose training rows have no weight.")
        if self._class_weight is not None or not seen.all():
            chosen = {} if self._class_weight is None else self._class_weight
            factors = seen * class_factors(chosen, classes.tolist(), totals.tolist())
            by_row = factors[np.ceil(labels).astype(np.intp)]
            weights, test_weights = weights * by_row, test_weights * by_row[test]
            if not seen.all():
                test_weights *= seen.sum() > 1
                usable = part(data.outcomes.weights, slice(0, len(labels)))
                weights = with_ghosts(labels, weights, ~seen, usable)
            totals = class_sums(labels, weights, len(classes))
        outcomes = Outcomes(labels, weights, data.outcomes.offsets, tuple(totals.tolist()))
        fold: Any = type(data)(data.table, outcomes, data.fit_intercept, data.n_threads)
        share = fold.total_weight / data.total_weight
        return Fold(self._problem.on(fold), share, test, test_weights)
