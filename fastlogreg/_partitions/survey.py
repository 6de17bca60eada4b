"""The first read: checks, classes, totals, the columns' ranges and a sample, all at once."""

from dataclasses import dataclass

import numpy as np

from .._data.columns import describe_columns, describe_sparse_columns
from .._data.sparse_table import SparseTable
from .._data.table import NOTHING, Table
from .._inputs import optional_offsets, require_finite_offsets, require_weights
from .._labels import places_among, require_class_count
from .._types import Array, Floats, Names
from .batch import Batch, Place, require_same_names
from .draws import Draw, class_chances, draw, joined, sample_size

# The sample is thinned at this many times its size, and joined up at this many draws.
_SLACK, _MAX_DRAWS = 2, 256
# Even if a single batch has rows, and a tiny share, the sample must not be empty.
_LEAST_DRAW = 32
_INDEX_BYTES = 4


@dataclass(slots=True)
class Survey:
    place: str  # of its first batch
    n_features: int
    names: Names | None
    single_precision: bool
    n_rows: int
    n_entries: int
    n_bytes: int
    classes: Array
    proportions: bool
    counts: Floats  # of each class's rows that have weight
    totals: Floats  # of their weights
    # Two rows that span each column's usual values. They agree only where a column is constant.
    ranges: Floats
    draws: list[Draw]

    @property
    def size(self) -> float:
        """The rows that the sample may hold."""
        return sample_size(self.n_bytes / self.n_rows)

    def thinned(self) -> list[Draw]:
        classes = None if self.proportions else self.classes
        chances = class_chances(self.counts, self.size)
        return [each.thinned(classes, chances) for each in self.draws]


def _ranges(table: Table, weights: Floats, fit_intercept: bool) -> Floats:
    if isinstance(table, SparseTable):
        columns = describe_sparse_columns(table, weights, fit_intercept)[1]
    else:
        columns = describe_columns(table, weights, fit_intercept)
    center, scale = columns.center[1:], columns.scale[1:]
    spread = np.divide(1.0, scale, out=np.zeros_like(scale), where=scale > 0)
    return np.array([center - spread, center + spread])


def survey_batch(fit_intercept: bool, batch: Batch, place: Place) -> Survey:
    table, weights, offset = batch.table, batch.weights, batch.offset
    require_weights(weights, 1.0)
    outputs = offset.shape[1] if offset is not None and offset.ndim == 2 else 1
    require_finite_offsets(offsets := optional_offsets(offset, table.n_rows, outputs))
    totals = batch.totals(weights)
    counts = totals if weights is NOTHING else batch.totals(weights > 0)
    n_bytes = table.n_entries * (np.dtype(table.dtype).itemsize + _INDEX_BYTES * table.sparse)
    ranges, draws = np.full((2, table.n_features), [[np.inf], [-np.inf]]), []
    if totals.any():
        ranges, size = _ranges(table, weights, fit_intercept), sample_size(n_bytes / table.n_rows)
        chances = class_chances(counts, max(_LEAST_DRAW, place.share * size))
        draws = [draw(batch, offsets, chances, place)]
    # Bad values show in the sums of the next read, unless it skips them or the sample is first.
    if not draws or not (table.sparse or np.isfinite(draws[0].X).all()):
        table.require_finite()
    return Survey(
        place.name,
        table.n_features,
        table.names,
        table.dtype is np.float32,
        table.n_rows,
        table.n_entries,
        n_bytes,
        batch.classes,
        batch.counts is None,
        counts,
        totals,
        ranges,
        draws,
    )


def _require_same_columns(first: Survey, second: Survey) -> None:
    if first.n_features != second.n_features:
        raise ValueError(
            f"X has {second.n_features} columns in {second.place}, but {first.n_features} in "
            f"{first.place}."
        )
    require_same_names(first.names, second.names, second.place)


def _united_classes(first: Survey, second: Survey) -> Array:
    one, other = first.classes, second.classes
    if one.dtype == other.dtype and np.array_equal(one, other):
        return one
    try:
        # NumPy would turn numbers among strings into text.
        sorted(labels := {*one.tolist(), *other.tolist()})
    except TypeError as error:
        raise TypeError(
            f"y's labels in {second.place} cannot be sorted among the earlier ones: {error}"
        ) from None
    if first.proportions or second.proportions:
        if odd := labels - {0, 1}:
            raise ValueError(
                f"y must be whole numbers (classes) or between 0 and 1 (proportions), but holds "
                f"both fractions and {min(odd)!r}."
            )
        return np.array([0, 1])
    if len(classes := np.union1d(one, other)) > 1:
        require_class_count(classes)
    return classes


def add_surveys(first: Survey, second: Survey) -> Survey:
    _require_same_columns(first, second)
    classes = _united_classes(first, second)
    counts, totals = sums = np.zeros((2, len(classes)))
    for each in (first, second):
        sums[:, places_among(classes, each.classes)] += each.counts, each.totals
    least, greatest = zip(first.ranges, second.ranges, strict=True)
    both = Survey(
        first.place,
        first.n_features,
        first.names or second.names,
        first.single_precision and second.single_precision,
        first.n_rows + second.n_rows,
        first.n_entries + second.n_entries,
        first.n_bytes + second.n_bytes,
        classes,
        first.proportions or second.proportions,
        counts,
        totals,
        np.array([np.minimum(*least), np.maximum(*greatest)]),
        first.draws + second.draws,
    )
    if sum(len(each.y) for each in both.draws) > _SLACK * both.size:
        both.draws = both.thinned()
    if len(both.draws) > _MAX_DRAWS:
        both.draws = [joined(both.draws)]
    return both
