"""`Batches`: rows that are read a batch at a time, and again for each pass."""

import contextlib
import functools
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import product
from typing import Any, cast

import numpy as np

from ._cpu_limits import default_threads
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

# Batches computed at once, so that one's Python overlaps another's kernels. With only a few
# batches, a lane would often idle.
_LANES, _BATCHES_FOR_LANES = 2, 8
# Summing X costs as much as a pass. Past this many entries in a read, that is skipped for an array
# that has stayed in the same memory, as it is in a fit on one array.
_ALWAYS_SUMMED = 2**23
# Enough to tell apart the rows of one column-major array, whose bounds overlap.
_OVERLAP_WORK = 1000
_SAME = (
    "make_iterator must return a fresh iterator of the same batches, in the same order, each time "
    "that it is called: turn off any shuffling or random change."
)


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


def _home(batch: Batch) -> tuple[Any, int]:
    """The array that owns X's memory, and X's address."""
    owner = values = batch.arrays()[0]
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return owner, values.ctypes.data


def _overlap(one: Batch, other: Batch) -> bool:
    pairs = product(one.arrays(), other.arrays())
    return any(np.may_share_memory(*pair, cast("Any", _OVERLAP_WORK)) for pair in pairs)


class _Reader:
    """The iterator runs in the caller's thread, since a database cursor may be bound to it."""

    def __init__(self, batches: Batches, n_threads: int | None) -> None:
        self._batches, self._n_threads, self._caller_errors = batches, n_threads, np.geterr()
        self._seen: list[tuple[Fingerprint, weakref.ref[Array], int]] = []
        self._refills = False  # whether the iterator writes a batch over a recent one
        self.reads = 0

    def _read(self, n_threads: int | None) -> Iterator[tuple[Batch, Place]]:
        count = rows = 0
        for name, item in _items(self._batches):
            with located(name):
                if is_empty(given := _as_given(item)):
                    continue
                batch = read_batch(given, n_threads)
            rows += batch.table.n_rows
            if self.reads > 1 and count == len(self._seen):
                raise ValueError(f"Pass {self.reads} has more batches than the first. {_SAME}")
            yield batch, Place(name, count, batch.table.n_rows / rows)
            count += 1
        if count < len(self._seen):
            cause = f"ended after {count} of {len(self._seen)} batches" if count else "is spent"
            raise ValueError(f"The iterator for pass {self.reads} {cause}. {_SAME}")

    def _first(self, visit: Visit[T]) -> Generator[T | None]:
        """Reading ahead waits until this has shown that it overwrites nothing."""
        recent: deque[Batch] = deque(maxlen=_LANES)
        for batch, place in self._read(self._n_threads):
            self._refills = self._refills or any(_overlap(batch, each) for each in recent)
            recent.append(batch)
            owner, address = _home(batch)
            self._seen.append((batch.fingerprint(), weakref.ref(owner), address))
            yield _visited(visit, batch, place)

    def _again(self, visit: Visit[T]) -> Generator[T | None]:
        def checked(batch: Batch, place: Place, entries: int) -> T | None:
            (before, owner, address), now = self._seen[place.number], _home(batch)
            unmoved = owner() is now[0] and address == now[1] and not self._refills
            if not batch.matches(before, thorough=not unmoved or entries < _ALWAYS_SUMMED):
                raise ValueError(
                    f"Pass {self.reads} yields other data than the first, in {place.name}. {_SAME}"
                )
            return _visited(visit, batch, place)

        threads, entries = self._n_threads or default_threads(), 0
        ahead = not self._refills and self._n_threads != 1
        lanes = min(threads, _LANES) if ahead and len(self._seen) >= _BATCHES_FOR_LANES else 1
        pending: deque[Future[T | None]] = deque()
        with ThreadPoolExecutor(lanes, "fastlogreg") as pool:
            for batch, place in self._read(threads // lanes):
                if ahead:
                    pending.append(pool.submit(checked, batch, place, entries))
                else:
                    yield checked(batch, place, entries)
                entries += batch.table.n_entries
                if len(pending) > lanes:
                    yield pending.popleft().result()
            yield from (each.result() for each in pending)

    def read(self, visit: Visit[T], add: Callable[[T, T], T]) -> T | None:
        self.reads += 1
        # Solvers run with NumPy's warnings off, and the iterator must not.
        with np.errstate(**self._caller_errors):
            results = self._first(visit) if self.reads == 1 else self._again(visit)
            with contextlib.closing(results):
                return functools.reduce(functools.partial(add_found, add), results, None)


def _visited(visit: Visit[T], batch: Batch, place: Place) -> T | None:
    with located(place.name), np.errstate(all="ignore"):
        return visit(batch, place)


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
