"""`Batches`: rows that are read a batch at a time, and again for each pass."""

import functools
import time
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import product
from typing import Any, cast

import numpy as np

from ._model import Model
from ._partitions.batch import (
    Batch,
    Fingerprint,
    Place,
    T,
    add_found,
    count_rows,
    is_empty,
    located,
    read_batch,
)
from ._partitions.losses import summed_loss_and_gradient
from ._partitions.opening import Visit, open_source
from ._storages import Given, Opened
from ._types import Array, Floats

# Summing X costs as much as a pass. Past this many entries in a read, that is skipped for an array
# that has stayed in the same memory, as it is in a fit on one array.
_ALWAYS_SUMMED = 2**23
# Enough to tell apart the rows of one column-major array, whose bounds overlap.
_OVERLAP_WORK = 1000
# Hiding a quicker read than this many seconds costs more than it saves. No result depends on it.
_SLOW_READ = 1e-3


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


def _refuse_per_row(given: Given) -> None:
    for name in ("y", "sample_weight"):
        if getattr(given, name) is not None:
            raise ValueError(f"{name} comes with each batch when X is Batches. Leave it out.")
    if given.offset is not None:
        raise ValueError("offset is not supported with Batches.")


def _owner(batch: Batch) -> Array:
    """The array that owns the memory of X's values."""
    owner = batch.arrays()[0]
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return owner


def _overlap(arrays: list[Array], others: list[Array]) -> bool:
    work = cast("Any", _OVERLAP_WORK)
    return any(np.may_share_memory(*pair, work) for pair in product(arrays, others))


class _OverwrittenError(Exception):
    """The iterator has written over a batch that was being computed."""


class _Reader:
    """The iterator runs in the caller's thread, since a database cursor may be bound to it."""

    def __init__(self, batches: Batches, n_threads: int | None) -> None:
        self._batches, self._n_threads, self._caller_errors = batches, n_threads, np.geterr()
        self._seen: dict[int, tuple[Fingerprint, weakref.ref[Array]]] = {}
        self._count: int | None = None  # of the batches with rows, once they have been read
        self._refills = False  # whether the iterator writes a batch over the last one
        self.reads = 0

    def _changed(self, how: str) -> ValueError:
        return ValueError(
            f"The iterator for pass {self.reads} {how}. make_iterator must return a fresh iterator "
            "of the same batches, in the same order, each time that it is called: turn off any "
            "shuffling or random change."
        )

    def _read(self) -> Iterator[tuple[Batch, Place, float]]:
        """Each batch that has rows, and the seconds that it took to read."""
        count, rows, asked = 0, 0, time.perf_counter()
        for name, item in _items(self._batches):
            with located(name):
                if is_empty(given := _as_given(item)):
                    continue
                batch = read_batch(given, self._n_threads)
            if count == self._count:
                raise self._changed("has more batches than the first")
            rows += batch.table.n_rows
            yield batch, Place(name, count, batch.table.n_rows / rows), time.perf_counter() - asked
            count, asked = count + 1, time.perf_counter()
        if count < (self._count or 0):
            raise self._changed(
                f"ends after {count} of {self._count} batches" if count else "is spent"
            )

    def _visit(self, visit: Visit[T], batch: Batch, place: Place, entries: int) -> T | None:
        """`entries` are those of X that this pass has read before."""
        if self._count is None:
            self._seen[place.number] = batch.fingerprint(), weakref.ref(_owner(batch))
        else:
            before, owner = self._seen[place.number]
            unmoved = owner() is _owner(batch) and not self._refills
            if not batch.matches(before, thorough=not unmoved or entries < _ALWAYS_SUMMED):
                raise self._changed(f"yields other data than the first, in {place.name}")
        with located(place.name), np.errstate(all="ignore"):
            return visit(batch, place)

    def _results(self, visit: Visit[T]) -> Generator[T | None]:
        first, entries = self._count is None, 0
        last: list[Array] = []
        pending: list[Future[T | None]] = []
        with ThreadPoolExecutor(1, "fastlogreg") as pool:
            for batch, place, seconds in self._read():
                if first and not self._refills:
                    self._refills, last = _overlap(batch.arrays(), last), batch.arrays()
                    if self._refills and pending:
                        raise _OverwrittenError
                if pending:
                    yield pending.pop().result()
                task = functools.partial(self._visit, visit, batch, place, entries)
                entries += batch.table.n_entries
                # The first two batches show whether reading ahead would overwrite anything.
                safe = not self._refills and not (first and place.number == 0)
                if safe and self._n_threads != 1 and seconds >= _SLOW_READ:
                    pending.append(pool.submit(task))
                else:
                    yield task()
            yield from (each.result() for each in pending)

    def read(self, visit: Visit[T], add: Callable[[T, T], T]) -> T | None:
        self.reads += 1
        try:
            # Solvers run with NumPy's warnings off, and the iterator must not.
            with np.errstate(**self._caller_errors), closing(self._results(visit)) as results:
                total = functools.reduce(functools.partial(add_found, add), results, None)
        except _OverwrittenError:
            return self.read(visit, add)
        self._count = len(self._seen)
        return total


def open_rows(given: Given, fit_intercept: bool, n_threads: int | None) -> Opened:
    _refuse_per_row(given)
    return open_source(_Reader(given.X, n_threads), given, fit_intercept, n_threads)


def loss_and_gradient(
    given: Given, coef: Any, intercept: Any, l2: float, n_threads: int | None
) -> tuple[float, Floats, Any]:
    def fold(function: Callable[[Given], T | None], add: Callable[[T, T], T]) -> T | None:
        total = None
        for name, item in _items(given.X):
            with located(name):
                if not is_empty(batch := _as_given(item)):
                    total = add_found(add, total, function(batch))
        return total

    _refuse_per_row(given)
    return summed_loss_and_gradient(fold, coef, intercept, l2, n_threads)


def predict(
    model: Model, X: Batches, offset: Any, n_threads: int | None, mode: int, labels: bool
) -> Array:
    if count_rows(offset) is not None:
        raise ValueError("offset must be a single number when X is Batches.")
    none = np.empty((0, np.shape(model.coef)[-1]))
    results = [model._predict(none, offset, n_threads, mode, labels)]
    for name, item in _items(X):
        with located(name):
            rows = _as_given(item).X if isinstance(item, tuple | list) else item
            if count_rows(rows) != 0:
                results.append(model._predict(rows, offset, n_threads, mode, labels))
    return np.concatenate(results)
