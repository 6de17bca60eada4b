"""`Batches`: rows that are read a batch at a time, and again for each pass."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from . import _prediction
from ._partitions.batch import T, add_found, count_rows, is_empty, located
from ._partitions.losses import summed_loss_and_gradient
from ._partitions.opening import open_source
from ._partitions.reader import Reader
from ._prediction import Fitted
from ._storages import Given, Opened
from ._types import Array, Floats


class Batches:
    """Rows that need not fit in memory, to be passed as X.

    Args:
        make_iterator: Called once for each pass. It returns a fresh iterator of the same batches,
            each `(X, y)` or `(X, y, sample_weight)`. Each X is an array, a sparse matrix or a data
            frame. For prediction, a batch may be X alone.
    """

    def __init__(self, make_iterator: Callable[[], Iterable[Any]]) -> None:
        if not callable(make_iterator):
            raise TypeError(
                f"make_iterator must be callable, not {type(make_iterator).__name__}: a fit reads "
                "the batches several times. Pass a function that returns a fresh iterator."
            )
        self.make_iterator = make_iterator

    def __repr__(self) -> str:
        return f"Batches({self.make_iterator!r})"

    def __array__(self, *args: Any, **options: Any) -> Array:
        raise TypeError("X is Batches, but this needs its rows in memory.")


def _items(batches: Batches) -> Iterator[tuple[str, Any]]:
    iterator = batches.make_iterator()
    if not isinstance(iterator, Iterable) and not hasattr(iterator, "__getitem__"):
        raise TypeError(f"make_iterator must return an iterator, not {type(iterator).__name__}.")
    return ((f"batch {number}", item) for number, item in enumerate(iterator))


def _as_given(item: Any) -> Given:
    if isinstance(item, tuple | list) and len(item) in (2, 3):
        return Given(*item)
    found = (
        f"has {len(item)} items" if isinstance(item, tuple | list) else f"is {type(item).__name__}"
    )
    raise TypeError(f"a batch must be (X, y) or (X, y, sample_weight), but this one {found}.")


def _with_rows(batches: Batches) -> Iterator[tuple[str, Given]]:
    for name, item in _items(batches):
        with located(name):
            empty = is_empty(given := _as_given(item))
        if not empty:
            yield name, given


def _refuse_per_row(given: Given) -> None:
    for name in ("y", "sample_weight"):
        if getattr(given, name) is not None:
            raise ValueError(f"{name} comes with each batch when X is Batches. Leave it out.")
    if given.offset is not None:
        raise ValueError("offset is not supported with Batches.")


def open_rows(given: Given, fit_intercept: bool, n_threads: int | None) -> Opened:
    _refuse_per_row(given)
    reader = Reader(functools.partial(_with_rows, given.X), n_threads)
    opened = open_source(reader, given, fit_intercept, n_threads)
    reader.n_parameters = len(opened.data.columns.scale)
    return opened


def loss_and_gradient(
    given: Given, coef: Any, intercept: Any, l2: float, n_threads: int | None
) -> tuple[float, Floats, Any]:
    def fold(function: Callable[[Given], T | None], add: Callable[[T, T], T]) -> T | None:
        total = None
        for name, batch in _with_rows(given.X):
            with located(name):
                total = add_found(add, total, function(batch))
        return total

    _refuse_per_row(given)
    return summed_loss_and_gradient(fold, coef, intercept, l2, n_threads)


def predict(
    model: Fitted, X: Batches, offset: Any, n_threads: int | None, mode: int, labels: bool
) -> Array:
    if count_rows(offset) is not None:
        raise ValueError("offset must be a single number when X is Batches.")
    none = np.empty((0, np.shape(model.coef)[-1]))
    results = [_prediction.predict(model, none, offset, n_threads, mode, labels)]
    for name, item in _items(X):
        with located(name):
            rows = _as_given(item).X if isinstance(item, tuple | list) else item
            if count_rows(rows) != 0:
                results.append(_prediction.predict(model, rows, offset, n_threads, mode, labels))
    return np.concatenate(results)
