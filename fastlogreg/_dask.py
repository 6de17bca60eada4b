"""Dask arrays and data frames. Each pass is one round of tasks, which run where the rows are."""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import dask.array as da
import numpy as np

from . import _prediction
from ._partitions.batch import Fingerprint, Place, T, add_found, is_empty, read_batch
from ._partitions.losses import summed_loss_and_gradient
from ._partitions.opening import Visit, open_source
from ._partitions.task_graph import TaskGraph, new_name
from ._prediction import Fitted
from ._storages import Given, Opened
from ._types import Array, Floats

# Dask's own threads fill the cores.
_TASK_THREADS = 1

Seen = tuple[list[Fingerprint | None], T | None]


def _first_visit(visit: Visit[T], thorough: bool, given: Given, place: Place) -> Seen[T]:
    if is_empty(given):
        return [None], None
    batch = read_batch(given, _TASK_THREADS)
    return [batch.fingerprint(thorough=thorough)], visit(batch, place)


def _add_seen(add: Callable[[T, T], T], first: Seen[T], second: Seen[T]) -> Seen[T]:
    return first[0] + second[0], add_found(add, first[1], second[1])


def _later_visit(
    visit: Visit[T], thorough: bool, given: Given, note: tuple[Place, Fingerprint | None]
) -> T | None:
    place, before = note
    batch = None if is_empty(given) else read_batch(given, _TASK_THREADS)
    if (batch and batch.fingerprint(thorough=thorough)) != before:
        raise ValueError(
            "the rows differ from those of the first pass, as they may after a shuffle or a random "
            "step. Call persist() on the collection, or write it to disk first."
        )
    return visit(batch, place) if batch else None


class _Source:
    def __init__(self, partitions: TaskGraph) -> None:
        self._partitions, count = partitions, partitions.count
        self._seen: list[Fingerprint | None] = []
        lengths = np.nan_to_num(partitions.lengths["X"], nan=1.0)
        shares = (lengths / max(1, lengths.sum())).tolist()
        self._places = [Place(f"partition {at}", at, shares[at]) for at in range(count)]

    @property
    def reads(self) -> int:
        return self._partitions.reads

    def read(self, visit: Visit[T], add: Callable[[T, T], T]) -> T | None:
        # Summing X costs as much as a pass, and values that are stored cannot change.
        fold, thorough = self._partitions.fold, not self._partitions.is_stored("X")
        if self._seen:
            notes = list(zip(self._places, self._seen, strict=True))
            return fold(functools.partial(_later_visit, visit, thorough), add, notes)
        first = functools.partial(_first_visit, visit, thorough)
        add_both = functools.partial(_add_seen, add)
        self._seen, result = cast("Seen[T]", fold(first, add_both, self._places))
        return result


def open_rows(given: Given, fit_intercept: bool, n_threads: int | None) -> Opened:
    if given.y is None:
        raise TypeError("y is required, but is None.")
    return open_source(_Source(TaskGraph(given, n_threads)), given, fit_intercept, n_threads)


def _unless_empty(function: Callable[[Given], T], given: Given, _: None) -> T | None:
    return None if is_empty(given) else function(given)


def loss_and_gradient(
    given: Given, coef: Any, intercept: Any, l2: float, n_threads: int | None
) -> tuple[float, Floats, Any]:
    partitions = TaskGraph(given, n_threads)

    def fold(function: Callable[[Given], T | None], add: Callable[[T, T], T]) -> T | None:
        visit = functools.partial(_unless_empty, function)
        return partitions.fold(visit, add, [None] * partitions.count)

    return summed_loss_and_gradient(fold, coef, intercept, l2, _TASK_THREADS)


def _predict(model: Fitted, mode: int, labels: bool, empty: Array, given: Given, _: None) -> Array:
    if is_empty(given):
        return empty
    return _prediction.predict(model, given.X, given.offset, _TASK_THREADS, mode, labels)


def predict(
    model: Fitted, X: Any, offset: Any, n_threads: int | None, mode: int, labels: bool
) -> da.Array:
    # Optimising may merge a frame's partitions, and the result could not then be assigned to it.
    partitions = TaskGraph(Given(X, None, offset=offset), n_threads, optimize=False)
    none = X._meta
    if isinstance(X, da.Array):
        none = np.empty((0, np.shape(model.coef)[-1] if math.isnan(X.shape[1]) else X.shape[1]))
    # Wrong columns are an error now, not when the result is computed.
    empty = _prediction.predict(model, none, None if offset is None else 0.0, 1, mode, labels)
    name, function = new_name("predict"), functools.partial(_predict, model, mode, labels, empty)
    keys = [(name, number, 0)[: 1 + empty.ndim] for number in range(partitions.count)]
    tasks = partitions.tasks(keys, function, [None] * len(keys))
    graph = partitions.graph | {task.key: task for task in tasks}
    chunks = (tuple(partitions.lengths["X"]), *((each,) for each in empty.shape[1:]))
    return da.Array(graph, name, chunks, meta=empty)
