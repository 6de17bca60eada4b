"""Whether pandas indexes that are never in one place hold the same labels in different orders."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from .._alignment import misordered

_WRAP = 2**64


class Order(NamedTuple):
    n_rows: int
    labels: int  # the sum of their hashes
    places: int  # the same, with each times its row's number


def order_of(block: Any) -> Order:
    hashes = import_module("pandas.util").hash_pandas_object(block.index).to_numpy()
    places = hashes * np.arange(len(hashes), dtype=np.uint64)
    return Order(len(hashes), int(hashes.sum()), int(places.sum()))


def _joined(blocks: Iterable[Order]) -> Order:
    n_rows = labels = places = 0
    for block in blocks:
        places += block.places + n_rows * block.labels
        n_rows, labels = n_rows + block.n_rows, labels + block.labels
    return Order(n_rows, labels % _WRAP, places % _WRAP)


def require_same_order(blocks: Mapping[str, Iterable[Order]]) -> None:
    """Given the blocks of each argument, by name."""
    whole = [(name, _joined(each)) for name, each in blocks.items()]
    for (other, first), (name, second) in combinations(whole, 2):
        if first[:2] == second[:2] and first != second:
            note = " Dask's from_pandas sorts the rows by their index, unless sort=False."
            raise misordered(name, f"{other}'s rows", note)
