"""Checks on arrays, made once at the door."""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ._data.table import NOTHING, describe
from ._options import as_number
from ._sparse_inputs import as_csr
from ._types import Array, MatrixLike

# Up to this many elements are converted once; more are converted a chunk at a time, on each use.
SMALL_COPY = 2**20
# Under this, products of weights and small probabilities would lose digits.
LEAST_TOTAL_WEIGHT = 1e-200


def is_frame(value: Any) -> bool:
    # Asking a lazy frame itself for its columns would make it work them out.
    return hasattr(value.__class__, "columns")


def as_array(name: str, value: ArrayLike) -> Array:
    """Any array, but none that hides entries or that NumPy would misread."""
    if type(value) is np.ndarray:
        return value
    parts = value if isinstance(value, list | tuple) else (value,)
    masked = any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, parts)))
    if masked and any(map(np.ma.is_masked, parts)):
        raise ValueError(f"{name} has masked entries. Drop or fill them first.")
    if hasattr(value, "tocsr"):
        raise TypeError(f"{name} is sparse, but only X may be. Pass {name}.toarray().")
    if value is None:
        raise TypeError(f"{name} is required, but is None.")
    if hasattr(value.__class__, "to_pylist") and getattr(value, "null_count", None):
        # Arrow's own conversion turns a dictionary's nulls into its last value.
        return np.array(cast("Any", value).to_pylist(), object)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None


def is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)  # noqa: PLR0124 - true of NaN and NaT
    except TypeError:  # pandas.NA has no truth value
        return True


def _objects_as_floats(array: Array) -> Array:
    try:
        return array.astype(np.float64)
    except TypeError:
        missing = np.vectorize(is_missing, [bool])(array)
        return np.where(missing, np.nan, array).astype(np.float64)


def as_real(name: str, value: ArrayLike) -> Array:
    """An array of booleans, integers or floats, with no copy if it is one already."""
    array = as_array(name, value)
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.kind == "O":
        odd = {kind for kind in map(type, array.flat) if issubclass(kind, _NOT_REAL)}
        try:
            if not odd:
                return _objects_as_floats(array)
        except (TypeError, ValueError, OverflowError) as error:
            raise TypeError(f"{name} must hold real numbers: {error}") from None
        array = np.asarray(next(entry for entry in array.flat if type(entry) in odd))
    held = {"c": "complex values", "M": "dates", "m": "durations", "V": "records"}
    raise TypeError(
        f"{name} must hold real numbers, but holds {held.get(array.dtype.kind, 'text')}."
    )


# Objects that astype(float) would turn into a number without a word.
_NOT_REAL = (str, bytes, complex, np.complexfloating, np.datetime64, np.timedelta64)


def as_matrix(X: MatrixLike, *, allow_empty: bool = False, keep_csc: bool = False) -> Any:
    """X as an array, or as a CSR matrix if it is sparse. `read_matrix` takes data frames too."""
    sparse = type(X) is not np.ndarray and hasattr(X, "tocsr")
    matrix: Any = X if sparse else as_real("X", cast("ArrayLike", X))
    if matrix.ndim != 2:
        advice = " Use X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row."
        raise ValueError(
            f"X must have rows and columns, but its shape is {matrix.shape}."
            + (advice if matrix.ndim == 1 and matrix.size else "")
        )
    if not matrix.shape[0] and not allow_empty:
        raise ValueError("X has no rows.")
    return as_csr(matrix, keep_csc) if sparse else matrix


def one_per_row(name: str, array: Array, n_rows: int, rows_of: str = "X") -> Array:
    """A vector with an entry for each row. A column vector counts."""
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim == 0 and array.dtype.kind == "U":
        raise ValueError(f"{name} is one string. Pass the column itself, not its name.")
    if array.ndim != 1:
        raise ValueError(f"{name} must have one value per row, but its shape is {array.shape}.")
    if len(array) != n_rows:
        raise ValueError(f"{name} has {len(array)} values, but {rows_of} has {n_rows} rows.")
    return array


def optional_per_row(name: str, value: ArrayLike | None, n_rows: int, rows_of: str = "X") -> Array:
    """Weights or offsets. A single number stands for every row."""
    if value is None:
        return NOTHING
    array = as_real(name, value)
    if array.ndim == 0:
        array = np.broadcast_to(array, n_rows)
    return one_per_row(name, array, n_rows, rows_of)


def optional_offsets(offset: ArrayLike | None, n_rows: int, outputs: int) -> Array:
    """An offset for each row or, with three or more classes, for each row and class."""
    if offset is None or outputs == 1:
        return optional_per_row("offset", offset, n_rows)
    array = as_real("offset", offset)
    if array.shape not in ((), (n_rows, outputs)):
        raise ValueError(
            f"offset must have a value for each row and class, {(n_rows, outputs)}, but its shape "
            f"is {array.shape}."
        )
    return np.broadcast_to(array, (n_rows, outputs))


def require_each(name: str, values: Array, valid: Callable[[Array], Array], rule: str) -> None:
    """Name the first value that breaks the rule."""
    step = max(1, SMALL_COPY // math.prod(values.shape[1:]))
    for start in range(0, len(values), step):
        if not (fine := valid(run := values[start : start + step])).all():
            at = tuple(np.argwhere(~fine)[0])
            raise ValueError(
                f"{name} must be {rule}, but is {describe(run[at])} at row {start + at[0]}."
            )


def require_unit_interval(y: Array, rule: str = "between 0 and 1") -> None:
    require_each("y", y, lambda part: (part >= 0) & (part <= 1), rule)


def require_class_indices(y: Array, classes: int) -> None:
    rule = f"a class index from 0 to {classes - 1}"
    require_each(
        "y", y, lambda part: (part >= 0) & (part < classes) & (part == np.floor(part)), rule
    )


def require_finite_offsets(offsets: Array) -> None:
    require_each("offset", offsets, np.isfinite, "finite")


def require_weights(weights: Array, total: float) -> None:
    require_each(
        "sample_weight",
        weights,
        lambda part: (part >= 0) & (part < math.inf),
        "finite and not negative",
    )
    if total == 0:
        raise ValueError("sample_weight is zero in every row.")
    if total < LEAST_TOTAL_WEIGHT:
        raise ValueError(
            f"sample_weight is too small: its sum is under {LEAST_TOTAL_WEIGHT:g}. Rescale it."
        )
    if not total < math.inf:
        raise ValueError("sample_weight is too large: its sum overflows. Rescale it.")


def as_parameters(
    coef: ArrayLike, intercept: Any, n_features: int, names: tuple[str, str] = ("coef", "intercept")
) -> Array:
    """The intercept, then the coefficients, in a new vector, or in a row for each class."""
    values = as_real(names[0], coef)
    if values.ndim not in (1, 2) or values.shape[-1] != n_features:
        raise ValueError(f"{names[0]} has shape {values.shape}, but X has {n_features} columns.")
    parameters = np.empty((*values.shape[:-1], 1 + n_features))
    parameters[..., 1:] = values
    if values.ndim == 1:
        parameters[0] = as_number(names[1], intercept)
    elif len(values) < 2:
        raise ValueError(
            f"{names[0]} has shape {values.shape}: pass a row for each class or, for two, a vector."
        )
    else:
        intercepts = as_real(names[1], intercept)
        if intercepts.shape not in ((), (len(values),)):
            raise ValueError(
                f"{names[1]} has shape {intercepts.shape}, but there are {len(values)} classes."
            )
        parameters[:, 0] = intercepts
    if np.count_nonzero(finite := np.isfinite(parameters)) < finite.size:
        at = tuple(np.argwhere(~finite)[0])
        name, place = (names[0], f" at column {at[-1] - 1}") if at[-1] else (names[1], "")
        raise ValueError(f"{name} must be finite, but is {describe(parameters[at])}{place}.")
    return parameters
