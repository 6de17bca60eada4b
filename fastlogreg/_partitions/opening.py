"""Turn a source of batches into the data that solvers take."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, cast

import numpy as np

from .._data.binary import BinaryData
from .._data.partitioned import HeldData, PartitionedData
from .._data.rows import Outcomes
from .._data.softmax import SoftmaxData
from .._data.sparse_table import SparseTable
from .._data.table import NOTHING, part
from .._inputs import optional_offsets, require_weights
from .._labels import places_among, require_class_count
from .._outcomes import combined_weights, weigh_classes
from .._reading import named_table
from .._storages import Given, Opened
from .._types import Array
from .batch import Batch, Place, T, count_rows, read_batch
from .draws import joined, stack
from .survey import Survey, add_surveys, survey_batch

_DESCRIBED_ROWS = 1024

Visit = Callable[[Batch, Place], T | None]


class Source(Protocol):
    @property
    def reads(self) -> int: ...

    def read(self, visit: Visit[T], add: Callable[[T, T], T]) -> T | None:
        """Add up `visit` of each batch that has rows, having checked that it is as it first was."""


@dataclass(frozen=True, eq=False)
class _Encoding:
    """What makes a batch a part. It holds no rows, since it goes out with each read."""

    like: HeldData
    classes: Array
    factors: list[float] | None

    def part(self, batch: Batch) -> HeldData:
        table, labels, like = batch.table, batch.labels, self.like
        places, totals = places_among(self.classes, batch.classes), np.zeros(len(self.classes))
        if places[-1] != len(places) - 1:
            labels = places.take(labels.astype(np.intp))
        totals[places] = batch.totals(batch.weights)
        totals *= self.factors or 1.0
        weights = combined_weights(labels, batch.weights, self.factors)
        offsets = optional_offsets(batch.offset, table.n_rows, like.n_outputs)
        # A sparse column is centred in its stored entries, so each row must have one.
        if isinstance(table, SparseTable) and len(far := np.flatnonzero(like.stored_center)):
            table = table if table.survey(NOTHING).full[far].all() else table.with_full_columns(far)
        rows = slice(0, table.n_rows)
        vectors = part(labels, rows), part(weights, rows), part(offsets, rows)
        return like.holding(table, Outcomes(*vectors, tuple(totals.tolist())))

    def visit(self, function: Callable[[Any], T], batch: Batch, place: Place) -> T | None:
        held = self.part(batch)
        return function(held) if held.total_weight > 0 else None


@dataclass(frozen=True, eq=False)
class _Parts:
    source: Source
    encoding: _Encoding

    @property
    def reads(self) -> int:
        return self.source.reads

    def sum(self, function: Callable[[Any], T], add: Callable[[T, T], T]) -> T:
        return cast("T", self.source.read(partial(self.encoding.visit, function), add))


def _describe(survey: Survey, X: Any, totals: list[float], fit_intercept: bool) -> HeldData:
    """Data without rows, in columns described by the sample X.

    The survey's ranges join it as two more rows, to show the columns that vary only outside it.
    """
    largest = np.finfo(X.dtype).max
    ranges = survey.ranges.clip(-largest, largest).astype(X.dtype)
    rows = stack([X[:: 1 + X.shape[0] // _DESCRIBED_ROWS], ranges])
    outcomes = Outcomes(NOTHING, NOTHING, NOTHING, tuple(totals))
    storage = BinaryData if outcomes.n_outputs == 1 else SoftmaxData
    described = storage(named_table(rows, survey.names, 1), outcomes, fit_intercept, 1)
    return described.holding(named_table(np.empty((0, X.shape[1])), None, 1), outcomes)


def open_source(source: Source, given: Given, fit_intercept: bool, n_threads: int | None) -> Opened:
    survey = source.read(partial(survey_batch, fit_intercept), add_surveys)
    if survey is None:
        raise ValueError("X has no rows.")
    require_class_count(classes := survey.classes)
    totals = survey.totals.tolist()
    require_weights(NOTHING, sum(totals))
    factors, totals = weigh_classes(given.class_weight, classes, totals, survey.proportions)

    drawn, offset = joined(survey.thinned()), given.offset
    encoding = _Encoding(_describe(survey, drawn.X, totals, fit_intercept), classes, factors)
    if hasattr(offset, "__dask_graph__") or count_rows(offset) is not None:
        whole = np.broadcast_to(0.0, (survey.n_rows, *drawn.offsets.shape[1:]))
        optional_offsets(whole, survey.n_rows, encoding.like.n_outputs)
        offset = drawn.offsets
    # Each row stands for one over its chance, scaled so that none outweighs itself.
    weights = drawn.weights * ((least := drawn.chances.min()) / drawn.chances)
    sample = encoding.part(read_batch(Given(drawn.X, drawn.y, weights, offset=offset), n_threads))
    sample.table.names = survey.names
    data = PartitionedData(
        _Parts(source, encoding), sample, least == 1, totals, survey.n_rows, survey.n_entries
    )
    return Opened(data, classes, survey.names, survey.single_precision, offset is not None)
