"""A bounded sample of rows whose number is not known until they end.

Each class gets an equal part of it, so rare ones are held whole. A row has a random key, and stays
while that is under its class's chance. Chances only fall, so samples can be joined and thinned.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.table import NOTHING
from .._labels import places_among
from .._types import Array, Floats
from .batch import Batch, Place

# About 100,000 rows of 28 columns. Their optimum and their Hessian then leave four passes.
_SAMPLE_BYTES = 24e6
_LEAST_ROWS = 256
_BYTES_BESIDE_X = 32


def sample_size(row_bytes: float) -> float:
    return max(_LEAST_ROWS, _SAMPLE_BYTES / (row_bytes + _BYTES_BESIDE_X))


def class_chances(counts: Floats, size: float) -> Floats:
    """Chances that keep `size` rows, with what small classes leave shared among the others."""
    rising = np.sort(counts)
    quota = ((size - rising.cumsum() + rising) / np.arange(len(counts), 0, -1)).max()
    return np.minimum(1.0, quota / np.maximum(counts, 1e-300))


def _row_chances(chances: Floats, labels: Array) -> Floats:
    if labels.dtype.kind != "f":
        return chances.take(labels)
    # A proportion lies between its two classes.
    return np.interp(labels, np.arange(len(chances)), chances)


def stack(matrices: Sequence[Any]) -> Any:
    """Sparse if any of them is."""
    if all(isinstance(each, np.ndarray) for each in matrices):
        return np.concatenate(matrices)
    from scipy import sparse

    def as_block(X: Any) -> Any:
        # SciPy would misplace the rows after any spare entries, which its constructor drops.
        ready = not isinstance(X, np.ndarray) and len(X.data) == len(X.indices) == X.indptr[-1]
        return X if ready else sparse.csr_array(X)

    return sparse.vstack(list(map(as_block, matrices)), "csr")


@dataclass(slots=True)
class Draw:
    X: Any
    y: Array  # as given, since the classes are not all known yet
    weights: Floats
    offsets: Array
    keys: Floats
    chances: Floats

    def thinned(self, classes: Array | None, chances: Floats) -> "Draw":
        """`classes` is None for proportions."""
        labels = self.y if classes is None else places_among(classes, self.y)
        lowered = np.minimum(self.chances, _row_chances(chances, labels))
        kept = np.flatnonzero(self.keys < lowered)
        vectors = self.y, self.weights, self.offsets, self.keys, lowered
        return Draw(_take(self.X, kept), *(each[kept] for each in vectors))


def _take(X: Any, rows: Array) -> Any:
    return X.take(rows, axis=0) if isinstance(X, np.ndarray) and X.flags.c_contiguous else X[rows]


def joined(draws: Sequence[Draw]) -> Draw:
    vectors = ((each.y, each.weights, each.offsets, each.keys, each.chances) for each in draws)
    return Draw(stack([each.X for each in draws]), *map(np.concatenate, zip(*vectors, strict=True)))


def draw(batch: Batch, offsets: Array, chances: Floats, place: Place) -> Draw:
    """Rows with weight, each with its class's chance. The same place gives the same rows."""
    table, weights, most = batch.table, batch.weights, chances.max()
    generator = np.random.default_rng(place.number)
    count = generator.binomial(table.n_rows, most)
    rows = np.sort(generator.choice(table.n_rows, count, replace=False, shuffle=False))
    keys, own = most * generator.random(count), _row_chances(chances, batch.labels[rows])
    kept = keys < own if weights is NOTHING else (keys < own) & (weights[rows] > 0)
    rows, labels = rows[kept], batch.labels[rows[kept]]
    return Draw(
        _take(table.X, rows).astype(table.dtype, copy=False),
        labels if batch.counts is None else batch.classes[labels.astype(np.intp)],
        np.ones(len(rows)) if weights is NOTHING else weights[rows],
        np.zeros(len(rows)) if offsets is NOTHING else offsets[rows],
        keys[kept],
        own[kept],
    )
