"""Read batches again and again: check that they stay the same, and keep the cores busy."""

import functools
import math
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
from .._data.stacked_table import Stack, blocks_of
from .._storages import Given
from .._threads import parallel_map
from .._types import Array
from .batch import Batch, Fingerprint, Place, T, add_found, count_rows
from .groups import Addresses, Group, OverwrittenError, in_groups
from .opening import Visit

# Summing X costs as much as a pass. Past this many entries in a read, that is skipped for a batch
# at rest: one that stays in the same memory, and is trusted like the array of any other fit.
_ALWAYS_SUMMED = 2**23
# Enough to tell apart the rows of one column-major array, whose bounds overlap.
_OVERLAP_WORK = 1000
# Hiding a quicker read than this many seconds costs more than it saves. No result depends on it.
_SLOW_READ = 1e-3
# Groups at rest with fewer entries than the first number are computed side by side, in rounds.
_SHARED_OUT, _ROUND_PER_THREAD = 2**23, 8
# A round's results are held together, and each may be a square of the parameters.
_SHARED_PARAMETERS = 256


def _overlap(arrays: list[Array], others: list[Array]) -> bool:
    work = cast("Any", _OVERLAP_WORK)
    return any(np.may_share_memory(*pair, work) for pair in product(arrays, others))


@dataclass(slots=True)
class _Seen:
    fingerprint: Fingerprint | None
    owners: list[weakref.ref[Array]]  # of X's blocks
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
        self.reads = self.n_parameters = self._n_batches = 0

    def _changed(self, how: str) -> ValueError:
        return ValueError(
            f"The iterator for pass {self.reads} {how}. make_iterator must return a fresh iterator "
            "of the same batches, in the same order, each time that it is called: turn off any "
            "shuffling or random change."
        )

    def _counted(self) -> Iterator[tuple[str, Given]]:
        count = 0
        for count, batch in enumerate(self._batches(), 1):
            if count > self._n_batches and not self._first:
                raise self._changed("has more batches than the first")
            self._n_batches = max(self._n_batches, count)
            yield batch
        if count < (wanted := self._n_batches):
            raise self._changed(f"ends after {count} of {wanted} batches" if count else "is spent")

    def _placed(self, used: Addresses | None) -> Iterator[tuple[Group, Place, bool]]:
        """Each group, and whether the iterator was slow to give it."""
        rows, asked = 0, time.perf_counter()
        for number, group in enumerate(in_groups(self._counted(), self._refills, used)):
            if number == len(self._seen) and not self._first:
                raise self._changed(f"yields other data than the first, in {group.name}")
            rows += (own := count_rows(group.given.X) or 1)
            slow = time.perf_counter() - asked >= _SLOW_READ
            yield group, Place(group.name, number, own / rows), slow
            asked = time.perf_counter()

    def _at_rest(self, values: Any, place: Place) -> bool:
        """Whether X's values lie where they first did, and need not be summed again."""
        if self._first or self._refills or not isinstance(values, np.ndarray | Stack):
            return False
        seen = self._seen[place.number]
        return seen.entries_before >= _ALWAYS_SUMMED and all(
            owner() is owner_of(block)
            for owner, block in zip(seen.owners, blocks_of(values), strict=False)
        )

    def _visit(
        self, visit: Visit[T], group: Group, batch: Batch, place: Place, thorough: bool
    ) -> T | None:
        seen, now = self._seen[place.number], batch.fingerprint(thorough=thorough)
        if seen.fingerprint and seen.fingerprint.differs(now):
            group.suspect()
            raise self._changed(f"yields other data than the first, in {place.name}")
        if thorough or not seen.fingerprint:
            seen.fingerprint = now
        with group.blamed(lambda one: visit(one, place)):
            result = visit(batch, place)
        group.require_intact()
        return result

    def _side_by_side(self, visit: Visit[T], waiting: list[tuple[Group, Place]]) -> list[T | None]:
        """A thread for each group spares the Python of sharing each one out. Empties the list."""

        def run(index: int) -> T | None:
            group, place = waiting[index]
            return self._visit(visit, group, group.read(1), place, False)

        try:
            return parallel_map(run, len(waiting), self._threads)
        except (TypeError, ValueError):
            raise OverwrittenError from None  # or else the same fault shows when it is read again
        finally:
            waiting.clear()

    def _results(self, visit: Visit[T]) -> Generator[T | None]:
        """Either a group is pending on the other thread, or some are waiting for a round."""
        pending: list[Future[T | None]] = []
        waiting: list[tuple[Group, Place]] = []
        last: list[Array] = []
        entries, used = 0, Addresses() if self._first else None

        def earlier() -> list[T | None]:
            return [pending.pop().result()] if pending else self._side_by_side(visit, waiting)

        with ThreadPoolExecutor(1, "fastlogreg") as pool:
            for group, place, slow in self._placed(used):
                X = group.given.X
                small = self._at_rest(X, place) and math.prod(X.shape) < _SHARED_OUT
                if small and not pending and self.n_parameters <= _SHARED_PARAMETERS:
                    waiting.append((group, place))
                    if len(waiting) == _ROUND_PER_THREAD * self._threads:
                        yield from earlier()
                    continue
                with group.blamed(lambda _: None):
                    batch = group.read(self._n_threads)
                thorough = not self._at_rest(batch.values(), place)
                if used:
                    blocks = blocks_of(batch.values())
                    owners = [weakref.ref(owner_of(block)) for block in blocks]
                    self._seen.append(_Seen(None, owners, entries))
                    arrays = [*blocks, *batch.others()]
                    if not self._refills:
                        reused = not group.members and used.reused(arrays)
                        self._refills = reused or _overlap(arrays, last)
                        if self._refills and place.number > 1:  # the first is never held
                            raise OverwrittenError
                    thorough = slow or entries < _ALWAYS_SUMMED
                    # Gathered batches show for themselves whether they were overwritten.
                    last, entries = [] if group.members else arrays, entries + batch.table.n_entries
                yield from earlier()
                # The first two batches show whether reading ahead would overwrite anything.
                safe = not self._refills and not (self._first and place.number == 0)
                if slow and safe and self._n_threads != 1:
                    pending.append(pool.submit(self._visit, visit, group, batch, place, thorough))
                else:
                    yield self._visit(visit, group, batch, place, thorough)
            yield from earlier()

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
        except OverwrittenError:
            self._refills = True
        return self.read(visit, add)
