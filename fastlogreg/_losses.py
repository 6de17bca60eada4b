"""The log-loss and its gradient."""

import math
import numbers
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ._alignment import require_aligned, require_column_order
from ._data.csc import csc_gradient, csc_margins, is_csc
from ._data.in_memory import table_for
from ._data.softmax_table import SoftmaxSweep
from ._data.table import Table, kernel_dtype, part
from ._inputs import (
    LEAST_TOTAL_WEIGHT,
    as_parameters,
    as_real,
    is_frame,
    one_per_row,
    optional_offsets,
    optional_per_row,
    require_class_indices,
    require_finite_offsets,
    require_unit_interval,
    require_weights,
)
from ._kernels.elementwise import Totals, softmax_room, softmax_rows, sum_losses
from ._kernels.softmax import LOSS_ALONE
from ._kernels.sweep import GRADIENT, LOSS, LOSS_SUM, OFFSET_FLAG, RANGE_FLAG, RESIDUALS, WEIGHT_SUM
from ._kernels.vectors import add_ridge, dot
from ._options import as_number, as_threads
from ._reading import named_table, read_matrix
from ._sparse_inputs import as_csr
from ._storages import Given, other_storage
from ._threads import map_slices
from ._types import Array, Floats, MatrixLike

# Logits in a task. Any converted copy stays in cache.
_STEP = 2**16


def require_outcomes(totals: Floats | Totals, outputs: int, y: Any, weights: Any) -> None:
    """Name any fault in labels or weights that a sweep's totals show."""
    if totals[RANGE_FLAG] != 0 or not LEAST_TOTAL_WEIGHT <= totals[WEIGHT_SUM] < math.inf:
        if outputs == 1:
            require_unit_interval(y)
        else:
            require_class_indices(y, outputs)
        require_weights(weights, totals[WEIGHT_SUM])


def _sum_losses(
    table: Table, parameters: Floats, y: Array, weights: Array, offsets: Array, out: Any = None
) -> tuple[Floats, Floats]:
    """The totals of a sweep and its gradient, after naming any fault in labels or weights.

    Any `out` gets the residuals.
    """
    mode = LOSS if out is None else RESIDUALS
    if parameters.ndim == 1:
        sums = table.sweep(mode, parameters, y, weights, offsets, out=out)
        totals, gradient = sums[:GRADIENT], sums[GRADIENT:]
    else:
        totals, gradient = SoftmaxSweep(table, mode, parameters, y, weights, offsets).sums(out)
    require_outcomes(totals, parameters.size // parameters.shape[-1], y, weights)
    return totals, gradient


def objective_from(
    totals: Floats, gradient: Floats, parameters: Floats, l2: float, table: Any, offsets: Any
) -> tuple[float, Floats, Any]:
    """`loss_and_gradient`'s result from a sweep's sums, or the error that they show."""
    if totals[OFFSET_FLAG] != 0:
        require_finite_offsets(offsets)
    loss, total, flat = float(totals[LOSS_SUM]), float(totals[WEIGHT_SUM]), gradient.ravel()
    if l2:
        parameters[..., 0] = 0.0
        loss += add_ridge(np.full(flat.size, l2), parameters.ravel(), flat)
    with np.errstate(all="ignore"):
        loss, flat = loss / total, flat / total
    # A sum of squares is the quicker test, though it may overflow by itself.
    if not math.isfinite(loss) or not (math.isfinite(dot(flat, flat)) or np.isfinite(flat).all()):
        table.require_finite()
        raise ValueError(
            f"X, coef{', l2' if l2 else ''} or sample_weight is too large: the loss or its "
            "gradient overflows."
        )
    if parameters.ndim == 1:
        return loss, flat[1:], float(flat[0])
    gradient = flat.reshape(parameters.shape)
    return loss, gradient[:, 1:].copy(), gradient[:, 0].copy()


def _require_class_order(logits: Any) -> None:
    names = [str(name) for name in logits.columns if isinstance(name, str | numbers.Integral)]
    indices = [str(index) for index in range(len(names))]
    if names != indices and set(names) == set(indices):
        raise ValueError(
            "logits' columns are named for the class indices, in another order. Sort them or, to "
            "take them by position, pass an array."
        )


def _totals_of(margins: Array, labels: Array, weights: Array) -> Totals:
    outputs = margins.size // len(margins)

    def run(rows: slice) -> Totals:
        given = part(labels, rows), part(weights, rows)
        if outputs == 1:
            return sum_losses(part(margins, rows), *given)
        table, room = margins[rows], softmax_room(outputs)
        if table.strides[1] != table.itemsize or table.dtype != kernel_dtype(table):
            table = np.ascontiguousarray(table, np.float64)
        return softmax_rows(LOSS_ALONE, table, *given, room, room)

    total, *others = map_slices(run, len(margins), 1 + _STEP // outputs, None, 3 * outputs)
    return cast("Totals", tuple(map(sum, zip(total, *others, strict=True)))) if others else total


def log_loss(y: ArrayLike, *, logits: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
    """The weighted mean of log(1 + exp(z)) - y z, for labels y in [0, 1] and `logits` z.

    With a column of logits for each class, it is the softmax loss, and y holds class indices.
    Infinite logits give the limits, and a NaN among them gives NaN.
    """
    require_aligned(logits=logits, y=y, sample_weight=sample_weight)
    if is_frame(logits):
        _require_class_order(logits)
    margins, labels = as_real("logits", logits), as_real("y", y)
    if not (margins.ndim and labels.ndim):
        margins, labels = np.atleast_1d(margins, labels)
    n_rows = len(margins)
    if not n_rows:
        raise ValueError("logits has no rows.")
    if margins.ndim != 2 or margins.shape[1] < 2:
        margins = one_per_row("logits", margins, n_rows)
    labels = one_per_row("y", labels, n_rows, "logits")
    weights = optional_per_row("sample_weight", sample_weight, n_rows, "logits")
    totals = _totals_of(margins, labels, weights)
    require_outcomes(totals, margins.size // n_rows, labels, weights)
    # A zero weight hides a NaN from the sum.
    if totals[OFFSET_FLAG] != 0 and np.isnan(margins.max()):
        return math.nan
    if totals[OFFSET_FLAG] == 0 and totals[LOSS_SUM] == math.inf:
        raise ValueError("logits or sample_weight is too large: the sum of the losses overflows.")
    return totals[LOSS_SUM] / totals[WEIGHT_SUM]


def loss_and_gradient(
    X: MatrixLike,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: ArrayLike = 0.0,
    *,
    l2: float = 0.0,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    n_threads: int | None = None,
) -> tuple[float, Floats, Any]:
    """The objective J, its gradient in `coef` and its derivative in `intercept`, in one read of X.

    J = (sum of weight * loss + l2 / 2 * |coef|²) / sum of weights, for labels y in [0, 1]. With a
    row of `coef` for each class, the loss is the softmax's, and y holds class indices.
    """
    l2, n_threads = as_number("l2", l2, least=0), as_threads(n_threads)
    if storage := other_storage(X):
        given = Given(X, y, sample_weight, offset=offset)
        return storage.loss_and_gradient(given, coef, intercept, l2, n_threads)
    require_aligned(X=X, y=y, sample_weight=sample_weight, offset=offset)
    matrix, names = read_matrix(X, n_threads, keep_csc=True)
    require_column_order("coef", coef, names)
    n_rows, n_features = matrix.shape
    labels = one_per_row("y", as_real("y", y), n_rows)
    parameters = as_parameters(coef, intercept, n_features)
    weights = optional_per_row("sample_weight", sample_weight, n_rows)
    offsets = optional_offsets(offset, n_rows, parameters.size // (1 + n_features))

    margins = (
        csc_margins(matrix, parameters[..., 1:], offsets, n_threads) if is_csc(matrix) else None
    )
    if margins is None:
        table = named_table(as_csr(matrix) if is_csc(matrix) else matrix, names, n_threads)
        totals, gradient = _sum_losses(table, parameters, labels, weights, offsets)
    else:
        table, residuals = table_for(np.empty((n_rows, 0)), n_threads), np.empty(margins.shape)
        intercepts = parameters[..., :1]
        totals, gradient = _sum_losses(table, intercepts, labels, weights, margins, residuals)
        gradient = np.concatenate((gradient, csc_gradient(matrix, residuals, n_threads)), axis=-1)
    return objective_from(totals, gradient, parameters, l2, table, offsets)
