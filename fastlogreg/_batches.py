"""`Batches`: rows that are read a batch at a time, and again for each pass."""

import functools
import time
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from typing import Any, cast

import numpy as np

from ._cpu_limits import default_threads
from ._data.samples import owner_of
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
from ._threads import parallel_map
from ._types import Array, Floats

# Summing X costs as much as a pass. Past this many entries in a read, that is skipped for an array
# that has stayed in the same memory, as it is in a fit on one array.
_ALWAYS_SUMMED = 2**23
# Enough to tell apart the rows of one column-major array, whose bounds overlap.
_OVERLAP_WORK = 1000
# Hiding a quicker read than this many seconds costs more than it saves. No result depends on it.
_SLOW_READ = 1e-3
# Batches at rest with fewer entries than the first number are computed in groups.
_SHARED_OUT, _GROUP_PER_THREAD = 2**23, 8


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


def _overlap(arrays: list[Array], others: list[Array]) -> bool:
    work = cast("Any", _OVERLAP_WORK)
    return any(np.may_share_memory(*pair, work) for pair in product(arrays, others))


class _OverwrittenError(Exception):
    """The iterator may have written over a batch that was not yet done with."""


@dataclass(slots=True)
class _Seen:
    fingerprint: Fingerprint | None
    owner: weakref.ref[Array]  # of X
    entries_before: int


class _Reader:
    """The iterator runs in the caller's thread, since a database cursor may be bound to it."""

    def __init__(self, batches: Batches, n_threads: int | None) -> None:
        self._batches, self._n_threads, self._caller_errors = batches, n_threads, np.geterr()
        self._threads = n_threads or default_threads()
        self._seen: list[_Seen] = []
        self._first = True
        self._refills = False  # whether the iterator writes batches over earlier ones
        self.reads = 0

    def _changed(self, how: str) -> ValueError:
        return ValueError(
            f"The iterator for pass {self.reads} {how}. make_iterator must return a fresh iterator "
            "of the same batches, in the same order, each time that it is called: turn off any "
            "shuffling or random change."
        )

    def _with_rows(self) -> Iterator[tuple[Given, Place]]:
        count = rows = 0
        for name, item in _items(self._batches):
            with located(name):
                if is_empty(given := _as_given(item)):
                    continue
            if count == len(self._seen) and not self._first:
                raise self._changed("has more batches than the first")
            rows += (own := count_rows(given.X) or 1)
            yield given, Place(name, count, own / rows)
            count += 1
        if count < (wanted := len(self._seen)):
            raise self._changed(f"ends after {count} of {wanted} batches" if count else "is spent")

    def _at_rest(self, values: Any, place: Place) -> bool:
        """Whether X's values lie where they first did, and need not be summed again."""
        if self._first or self._refills or not isinstance(values, np.ndarray):
            return False
        seen = self._seen[place.number]
        return seen.entries_before >= _ALWAYS_SUMMED and seen.owner() is owner_of(values)

    def _visit(self, visit: Visit[T], batch: Batch, place: Place, thorough: bool) -> T | None:
        seen, now = self._seen[place.number], batch.fingerprint(thorough=thorough)
        if seen.fingerprint and seen.fingerprint.differs(now):
            raise self._changed(f"yields other data than the first, in {place.name}")
        if thorough or not seen.fingerprint:
            seen.fingerprint = now
        with located(place.name), np.errstate(all="ignore"):
            return visit(batch, place)

    def _side_by_side(self, visit: Visit[T], group: list[tuple[Given, Place]]) -> list[T | None]:
        """A thread for each batch spares the Python of sharing each one out. Empties the group."""

        def run(index: int) -> T | None:
            given, place = group[index]
            return self._visit(visit, read_batch(given, 1), place, False)

        try:
            return parallel_map(run, len(group), self._threads)
        except (TypeError, ValueError):
            raise _OverwrittenError from None  # or else the same fault shows when it is read again
        finally:
            group.clear()

    def _results(self, visit: Visit[T]) -> Generator[T | None]:
        """Either a batch is pending on the other thread, or a group waits to be filled."""
        pending: list[Future[T | None]] = []
        group: list[tuple[Given, Place]] = []
        last: list[Array] = []
        entries, asked = 0, time.perf_counter()
        with ThreadPoolExecutor(1, "fastlogreg") as pool:
            for given, place in self._with_rows():
                if not pending and self._at_rest(given.X, place) and given.X.size < _SHARED_OUT:
                    group.append((given, place))
                    if len(group) == _GROUP_PER_THREAD * self._threads:
                        yield from self._side_by_side(visit, group)
                    asked = time.perf_counter()
                    continue
                with located(place.name):
                    batch = read_batch(given, self._n_threads)
                slow, arrays = time.perf_counter() - asked >= _SLOW_READ, batch.arrays()
                thorough = not self._at_rest(arrays[0], place)
                if self._first:
                    self._seen.append(_Seen(None, weakref.ref(owner_of(arrays[0])), entries))
                    self._refills = self._refills or _overlap(arrays, last)
                    if self._refills and pending:
                        raise _OverwrittenError
                    thorough = slow or entries < _ALWAYS_SUMMED
                    last, entries = arrays, entries + batch.table.n_entries
                yield from [pending.pop().result()] if pending else self._side_by_side(visit, group)
                # The first two batches show whether reading ahead would overwrite anything.
                safe = not self._refills and not (self._first and place.number == 0)
                if slow and safe and self._n_threads != 1:
                    pending.append(pool.submit(self._visit, visit, batch, place, thorough))
                else:
                    yield self._visit(visit, batch, place, thorough)
                asked = time.perf_counter()
            yield from [pending.pop().result()] if pending else self._side_by_side(visit, group)

    def read(self, visit: Visit[T], add: Callable[[T, T], T]) -> T | None:
        self.reads += 1
        if self._first:
            self._seen.clear()
        try:
            # Solvers run with NumPy's warnings off, and the iterator must not.
            with np.errstate(**self._caller_errors), closing(self._results(visit)) as results:
                total = functools.reduce(functools.partial(add_found, add), results, None)
            self._first = False
            return total
        except _OverwrittenError:
            self._refills = True
        return self.read(visit, add)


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
