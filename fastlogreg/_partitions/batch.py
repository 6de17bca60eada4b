"""One batch of rows: its checks, and the fingerprint that shows it to be the same on each read."""

import math
import zlib
from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._alignment import require_aligned
from .._data.rows import class_sums
from .._data.stacked_table import Stack, StackedTable, blocks_of
from .._data.table import NOTHING, Table, part
from .._inputs import as_real, optional_per_row
from .._labels import read_labels
from .._reading import named_table, read_matrix
from .._storages import Given
from .._threads import map_slices
from .._types import Array, Floats, Names

T = TypeVar("T")

_PROBED_ROWS = 32
_SUM_ELEMENTS = 2**19
_WORDS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


class Fingerprint(NamedTuple):
    outline: int  # the shape, the names, the outcomes and some rows of X
    values: int | None  # all of X, unless that was skipped

    def differs(self, other: "Fingerprint") -> bool:
        return self.outline != other.outline or len({self.values, other.values} - {None}) > 1


class Place(NamedTuple):
    """What a source tells of a batch."""

    name: str  # for messages
    number: int
    share: float  # of the sample, which it may fill


@dataclass(slots=True)
class Batch:
    table: Table
    classes: Array  # its own, which `labels` index
    labels: Array
    counts: list[int] | None  # None for proportions
    weights: Floats
    offset: Array | None  # its shape is checked once the classes are known

    def totals(self, weights: Array) -> Floats:
        """The sum of the weights in each of its classes."""
        if weights is NOTHING and self.counts is not None:
            return np.array(self.counts, np.float64)
        rows, count = slice(None), len(self.classes)
        return class_sums(part(self.labels, rows), part(weights, rows), count)[:count]

    def values(self) -> Any:
        """Those that X stores."""
        return self.table.X.data if self.table.sparse else self.table.X

    def others(self) -> list[Array]:
        """The other arrays that may be views of the caller's memory. The labels come last."""
        places = [self.table.X.indices, self.table.X.indptr] if self.table.sparse else []
        given = (each for each in (self.weights, self.offset) if each is not None and each.size)
        return [*places, *given, self.labels]

    def fingerprint(self, *, thorough: bool) -> Fingerprint:
        """Sums of bits show any changed value, and evenly spaced rows a change of order."""
        table, values = self.table, self.values()
        *others, labels = map(np.atleast_1d, self.others())
        if self.counts is None:
            others.append(labels)
        sums = [_sum_words(each, table.n_threads) for each in others]
        header = table.X.shape, table.names, self.classes.tolist(), sums
        outline = zlib.crc32(repr(header).encode())
        for each in values, *others:
            probed = _as_words(each[:: 1 + len(each) // _PROBED_ROWS])
            outline = zlib.crc32(probed.tobytes(), outline)
        if len(self.classes) <= 2:
            labels = np.packbits(labels if labels.dtype == bool else labels > 0)
        blocks = blocks_of(values) if thorough else []
        whole = sum(_sum_words(each, table.n_threads) for each in blocks) % 256 ** min(
            8, values.dtype.itemsize
        )
        return Fingerprint(zlib.crc32(labels.data, outline), whole if thorough else None)


def _as_words(values: Array) -> Array:
    # A long double has padding, which holds anything.
    values = values if values.itemsize <= 8 else values.astype(np.float64)
    return values.view(_WORDS[values.itemsize])


def _sum_words(values: Array, n_threads: int | None) -> int:
    """The sums wrap around, so they are exact in any order, and so in any layout."""

    def run(rows: slice) -> int:
        words = _as_words(values[rows])
        return int(np.add.reduce(words, None, words.dtype))

    width = math.prod(values.shape[1:])
    return sum(map_slices(run, len(values), 1 + _SUM_ELEMENTS // (1 + width), n_threads, width))


def count_rows(values: Any) -> int | None:
    """None for a single number, or for anything else that has no length."""
    if hasattr(values, "shape"):
        return int(values.shape[0]) if values.shape else None
    return len(values) if isinstance(values, Sized) else None


def is_empty(given: Given) -> bool:
    """A batch without rows is skipped unread, since its columns and types are often arbitrary."""
    if count_rows(given.X) != 0:
        return False
    if count := count_rows(given.y):
        raise ValueError(f"y has {count} values, but X has 0 rows.")
    return True


def read_batch(given: Given, n_threads: int | None) -> Batch:
    require_aligned(X=given.X, y=given.y, sample_weight=given.sample_weight, offset=given.offset)
    table: Table
    if isinstance(given.X, Stack):
        table = StackedTable(given.X, n_threads)
    else:
        table = named_table(*read_matrix(given.X, n_threads), n_threads)
    labels = read_labels(given.y, table.n_rows, n_threads)
    weights = optional_per_row("sample_weight", given.sample_weight, table.n_rows)
    offset = None if given.offset is None else as_real("offset", given.offset)
    return Batch(table, *labels, part(weights, slice(None)), offset)


def require_same_names(names: Names | None, others: Names | None, place: str) -> None:
    for at, (name, other) in enumerate(zip(names or (), others or (), strict=False)):
        if name != other:
            raise ValueError(
                f"X's column {at} is {other!r} in {place}, but {name!r} before it. All need the "
                "same columns in the same order."
            )


class located:  # noqa: N801 - as a generator, it would take longer than a small batch's checks
    """Say which batch an error's rows are counted in."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if kind in (TypeError, ValueError):
            error.args = (f"In {self._name}: {error}",)


def add_found(add: Callable[[T, T], T], first: T | None, second: T | None) -> T | None:
    """None stands for a batch that adds nothing."""
    if first is None or second is None:
        return second if first is None else first
    with np.errstate(all="ignore"):
        return add(first, second)
