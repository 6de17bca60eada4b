"""`loss_and_gradient` over batches, from the in-memory function on each."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._alignment import require_aligned, require_column_order
from .._data.table import NOTHING
from .._inputs import as_real, optional_per_row, require_weights
from .._losses import loss_and_gradient
from .._reading import read_matrix
from .._storages import Given
from .._types import Floats, Names
from .batch import require_same_names

# The sums of weight, loss, intercepts' slopes and coefficients' slopes; and the columns' names.
Sums = tuple[Floats, Names | None]


def _sums(coef: Any, intercept: Any, n_threads: int | None, given: Given) -> Sums | None:
    require_aligned(X=given.X, y=given.y, sample_weight=given.sample_weight, offset=given.offset)
    X, names = read_matrix(given.X, n_threads)
    weights = optional_per_row("sample_weight", given.sample_weight, X.shape[0])
    require_weights(weights, 1.0)
    if not (total := X.shape[0] if weights is NOTHING else weights.sum(dtype=np.float64)):
        return None
    options = {"sample_weight": given.sample_weight, "offset": given.offset}
    loss, by_coef, by_intercept = loss_and_gradient(
        X, given.y, coef, intercept, n_threads=n_threads, **options
    )
    return total * np.concatenate((1.0, loss, by_intercept, by_coef), axis=None), names


def _add(first: Sums, second: Sums) -> Sums:
    require_same_names(first[1], second[1], "a later batch")
    return first[0] + second[0], first[1] or second[1]


def summed_loss_and_gradient(
    fold: Callable[..., Sums | None], coef: Any, intercept: Any, l2: float, n_threads: int | None
) -> tuple[float, Floats, Any]:
    """`fold(function, add)` adds up the function of each batch that has rows."""
    if (found := fold(partial(_sums, coef, intercept, n_threads), _add)) is None:
        raise ValueError("X has no rows, or sample_weight is zero in every row.")
    require_column_order("coef", coef, found[1])
    sums, coef = found[0], as_real("coef", coef).astype(np.float64)
    require_weights(NOTHING, total := float(sums[0]))
    outputs = len(coef) if coef.ndim == 2 else 1
    by_intercept, by_coef = np.split(sums[2:], [outputs])
    return (
        float(sums[1] + l2 / 2 * np.square(coef).sum()) / total if l2 else float(sums[1]) / total,
        (by_coef.reshape(coef.shape) + l2 * coef) / total,
        by_intercept / total if outputs > 1 else float(by_intercept[0]) / total,
    )
