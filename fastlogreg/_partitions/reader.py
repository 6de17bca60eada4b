"""Read batches again and again: check that they stay the same, and keep the cores busy."""

import functools
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from typing import Any, cast

import numpy as np

from .._cpu_limits import default_threads
from .._data.samples import owner_of
from .._storages import Given
from .._threads import parallel_map
from .._types import Array
from .batch import (
    Batch,
    Fingerprint,
    Place,
    T,
    add_found,
    count_rows,
    located,
    read_batch,
)
from .opening import Visit

# Summing X costs as much as a pass. Past this many entries in a read, that is skipped for a batch
# at rest: one that stays in the same memory, and is trusted like the array of any other fit.
_ALWAYS_SUMMED = 2**23
# Enough to tell apart the rows of one column-major array, whose bounds overlap.
_OVERLAP_WORK = 1000
# Hiding a quicker read than this many seconds costs more than it saves. No result depends on it.
_SLOW_READ = 1e-3
# Batches at rest with fewer entries than the first number are computed in groups.
_SHARED_OUT, _GROUP_PER_THREAD = 2**23, 8
# A group's results are held together, and each may be a square of the parameters.
_GROUPED_PARAMETERS = 256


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


class Reader:
    """The iterator runs in the caller's thread, since a database cursor may be bound to it."""

    def __init__(
        self, batches: Callable[[], Iterator[tuple[str, Given]]], n_threads: int | None
    ) -> None:
        self._batches, self._n_threads, self._caller_errors = batches, n_threads, np.geterr()
        self._threads = n_threads or default_threads()
        self._seen: list[_Seen] = []
        self._first = True
        self._refills = False  # whether the iterator writes batches over earlier ones
        self.reads = self.n_parameters = 0

    def _changed(self, how: str) -> ValueError:
        return ValueError(
            f"The iterator for pass {self.reads} {how}. make_iterator must return a fresh iterator "
            "of the same batches, in the same order, each time that it is called: turn off any "
            "shuffling or random change."
        )

    def _placed(self) -> Iterator[tuple[Given, Place, bool]]:
        """Each batch, and whether the iterator was slow to give it."""
        count, rows, asked = 0, 0, time.perf_counter()
        for name, given in self._batches():
            if count == len(self._seen) and not self._first:
                raise self._changed("has more batches than the first")
            rows += (own := count_rows(given.X) or 1)
            yield given, Place(name, count, own / rows), time.perf_counter() - asked >= _SLOW_READ
            count, asked = count + 1, time.perf_counter()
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
        entries = 0
        with ThreadPoolExecutor(1, "fastlogreg") as pool:
            for given, place, slow in self._placed():
                small = self._at_rest(given.X, place) and given.X.size < _SHARED_OUT
                if small and not pending and self.n_parameters <= _GROUPED_PARAMETERS:
                    group.append((given, place))
                    if len(group) == _GROUP_PER_THREAD * self._threads:
                        yield from self._side_by_side(visit, group)
                    continue
                with located(place.name):
                    arrays = (batch := read_batch(given, self._n_threads)).arrays()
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
