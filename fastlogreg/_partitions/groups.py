"""Gather small batches into groups, since the Python around a batch can outlast its sums.

Groups follow from shapes and types alone, so each read has the same ones.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from .._alignment import require_aligned
from .._data.samples import owner_of
from .._data.stacked_table import Stack
from .._inputs import optional_per_row
from .._labels import as_labels
from .._reading import read_matrix
from .._storages import Given
from .._types import Array, Names
from .batch import Batch, located, read_batch
from .draws import stack

# A group has at most this many values, and half as many as came before it.
_GROUP_VALUES = 3_300_000
# The vectors of a pass take about this many for each row, and Python's objects for each batch.
_ROW_VALUES, _BATCH_VALUES = 4, 256
# A sparse group is a copy, which pays for a batch with up to this many entries and 8 a column.
_SPARSE_ENTRIES = 2**17
# Blocks with fewer values than this are quicker to copy than to sweep one by one.
_LEAST_BLOCK = 2**12
_PROBED_ROWS = 4


class OverwrittenError(Exception):
    """The iterator may have written over a batch that was not yet done with."""


class Addresses:
    """Where batches began in memory. Probes can miss a refill, as when most rows are zero."""

    def __init__(self) -> None:
        self._owners: WeakValueDictionary[int, Array] = WeakValueDictionary()

    def reused(self, arrays: Iterable[Array | None]) -> bool:
        """Note a batch, and say whether it lies on an earlier one that has not been freed."""
        own = {
            each.ctypes.data: owner_of(each) for each in arrays if each is not None and each.size
        }
        found = any(address in self._owners for address in own)
        self._owners.update(own)
        return found


def _arrays(X: Any) -> tuple[Array, ...]:
    return (X,) if type(X) is np.ndarray else (X.indptr, X.indices, X.data)


def _probe(X: Any) -> bytes:
    return b"".join([each[:: 1 + len(each) // _PROBED_ROWS].tobytes() for each in _arrays(X)])


@dataclass(slots=True)
class Group:
    """One batch, or the `members` that were gathered, whose outcomes are joined when it is read."""

    name: str
    given: Given
    names: Names | None = None
    probe: bytes | None = None  # of an X that is held where the iterator left it
    members: Sequence["Group"] = ()

    def read(self, n_threads: int | None) -> Batch:
        given = self.given
        if parts := [each.given for each in self.members]:
            given = Given(given.X, np.concatenate([each.y for each in parts]))
            if parts[0].sample_weight is not None:
                given.sample_weight = np.concatenate([each.sample_weight for each in parts])
        batch = read_batch(given, n_threads)
        batch.table.names = batch.table.names or self.names
        return batch

    def require_intact(self) -> None:
        if any(each.probe and each.probe != _probe(each.given.X) for each in self.members):
            raise OverwrittenError

    def suspect(self) -> None:
        """A fault in batches that were held in place is the data's only if their copies have it."""
        if self.members and self.members[0].probe is not None:
            raise OverwrittenError from None

    @contextmanager
    def blamed(self, action: Callable[[Batch], object]) -> Iterator[None]:
        """Name the batch at fault, which the `action` finds among the members."""
        try:
            with located(self.name), np.errstate(all="ignore"):
                yield
        except (TypeError, ValueError) as error:
            self.suspect()
            fault = error
        else:
            return
        for member in self.members:
            with located(member.name), np.errstate(all="ignore"):
                action(member.read(1))
        raise fault


def _count_values(X: Any) -> float:
    """Infinite for a batch that is best left alone."""
    if len(getattr(X, "shape", ())) != 2:
        return math.inf
    n_rows, n_features = X.shape
    if not hasattr(type(X), "tocsr"):
        entries = n_rows * n_features
    elif (entries := X.nnz) > _SPARSE_ENTRIES + 8 * n_features:
        return math.inf
    return entries + _ROW_VALUES * n_rows + _BATCH_VALUES


def _member(name: str, given: Given) -> tuple[Group, tuple[Any, ...]]:
    """The batch as arrays, and what it must have in common with its group."""
    require_aligned(X=given.X, y=given.y, sample_weight=given.sample_weight)
    X, names = read_matrix(given.X, 1)
    y, weights = as_labels(given.y, X.shape[0]), given.sample_weight
    if weights is not None:
        weights = optional_per_row("sample_weight", weights, len(y))
    kind = type(X) is np.ndarray, X.shape[1], X.dtype, names, y.dtype.kind, weights is None
    return Group(name, Given(X, y, weights), names), kind


def _kept(values: Any, leading: Any, copies: bool) -> Any:
    """A view keeps its whole array alive, so a group may be part of one larger array alone."""
    if type(values) is not np.ndarray:
        return values.copy() if copies and values is not None else values
    owner = owner_of(values)
    pins = owner.nbytes > 2 * values.nbytes and owner is not owner_of(leading)
    return values.copy("K") if copies or pins else values


def _hold(member: Group, leading: Given, refills: bool, used: Addresses | None) -> None:
    """Make it fit to be kept while the iterator goes on."""
    own, first = member.given, used is not None
    if used and not refills and used.reused((*_arrays(own.X), own.y, own.sample_weight)):
        raise OverwrittenError
    own.X = _kept(own.X, leading.X, refills)
    member.probe = None if refills else _probe(own.X)
    # A few rows would not show that labels were overwritten. On later reads, the fingerprint does.
    own.y = _kept(own.y, leading.y, refills or first)
    own.sample_weight = _kept(own.sample_weight, leading.sample_weight, refills or first)


def _one_view(blocks: list[Array]) -> Array | None:
    """The rows of them all, if they follow each other in one array."""
    first, n_rows = blocks[0], 0
    owner, start = owner_of(first), first.ctypes.data
    for block in blocks:
        follows = block.ctypes.data == start + n_rows * first.strides[0]
        if not (follows and block.strides == first.strides and owner_of(block) is owner):
            return None
        n_rows += len(block)
    if not owner.flags.forc:
        return None
    skipped = start - owner.ctypes.data
    return np.ndarray((n_rows, first.shape[1]), first.dtype, owner, skipped, first.strides)


def _joined(members: list[Group], n_values: float) -> Group:
    first, blocks = members[0], [each.given.X for each in members]
    if type(blocks[0]) is not np.ndarray or n_values < _LEAST_BLOCK * len(blocks):
        X = stack(blocks)
    elif (X := _one_view(blocks)) is None:
        X = Stack(blocks)
    name = first.name + f" or the next {len(members) - 1}" * (len(members) > 1)
    return Group(name, Given(X, None), first.names, None, members)


def in_groups(
    batches: Iterable[tuple[str, Given]], refills: bool, used: Addresses | None
) -> Iterator[Group]:
    """If the iterator `refills` its buffers, the batches are copied. A first read has `used`."""
    members: list[Group] = []
    kind, held, room, seen = None, 0.0, 0.0, 0.0
    for name, given in batches:
        count, member, own = _count_values(given.X), None, None
        if 2 * count <= min(_GROUP_VALUES, seen / 2):
            with located(name):
                member, own = _member(name, given)
        if members and (own != kind or held + count > room):
            yield _joined(members, held)
            members = []
        if member is None:
            yield Group(name, given)
        else:
            if not members:
                kind, held, room = own, 0.0, min(_GROUP_VALUES, seen / 2)
            members.append(member)
            _hold(member, members[0].given, refills, used)
            held += count
        seen += count
    if members:
        yield _joined(members, held)
