"""Data frames and their columns as arrays."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np

from ._inputs import as_real
from ._plain_frames import float_type, native_frame
from ._types import Array, Names

# Sparse columns stay sparse if no more than this share of the whole frame is stored.
_SPARSE_SHARE = 0.25
_MAX_LISTED = 10
# What Arrow and Parquet make of the index of a filtered or shuffled pandas frame.
_STORED_INDEX = "__index_level_0__"

_ENCODE = "Encode it as numbers, as get_dummies or to_dummies does, or drop it."
_COUNT = "Turn it into a number, such as a count of days, or drop it."
_REFUSED: dict[Any, tuple[str, str]] = {
    nw.String: ("text", _ENCODE),
    nw.Categorical: ("categorical values", _ENCODE),
    nw.Enum: ("categorical values", _ENCODE),
    nw.Date: ("dates", _COUNT),
    nw.Datetime: ("dates", _COUNT),
    nw.Time: ("times", _COUNT),
    nw.Duration: ("durations", _COUNT),
}
_TEXT = (nw.String, nw.Categorical, nw.Enum)
# NumPy has no such types.
_WIDE = (nw.Decimal, nw.Int128, nw.UInt128)


def _listed(names: Sequence[str]) -> str:
    others = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(map(repr, names[:_MAX_LISTED])) + others


def _require_distinct(name: str, labels: Sequence[Any]) -> None:
    if len(set(labels)) < len(labels):
        repeated = [label for label, count in Counter(labels).items() if count > 1]
        raise ValueError(f"{name} has duplicate column names: {_listed(repeated)}. Rename them.")


def as_frame(name: str, value: Any) -> Any:
    """A narwhals frame, or `value` itself if narwhals does not know its kind."""
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(value, arrow.RecordBatch):
        value = arrow.Table.from_batches([value])
    try:
        frame = nw.from_native(value, pass_through=True)
    except nw.exceptions.DuplicateError:
        is_arrow = nw.dependencies.is_pyarrow_table(value)
        _require_distinct(name, list(value.column_names if is_arrow else value.columns))
        raise
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame, whose rows have no set order. Collect it first.")
    return frame


def _positions(names: Names, wanted: Names) -> list[int]:
    places = {name: place for place, name in enumerate(names)}
    if missing := [name for name in wanted if name not in places]:
        raise ValueError(
            f"X is missing {len(missing)} of the columns that were fitted: {_listed(missing)}. "
            "A data frame's columns are matched by name."
        )
    return [places[name] for name in wanted]


def _numbers(name: str, column: nw.Series[Any]) -> Array:
    """A column's values, with NaN for nulls."""
    kind = type(column.dtype)
    # narwhals judges pandas objects by the first few, and takes nulls for text.
    loose = kind in (nw.Object, nw.Unknown) or isinstance(
        getattr(column.to_native(), "dtype", None), np.dtypes.ObjectDType
    )
    if not (loose or kind is nw.Boolean or kind.is_numeric()):
        held, advice = _REFUSED.get(kind, (f"{kind.__name__} values", _ENCODE))
        raise TypeError(f"X's column {name!r} must hold real numbers, but holds {held}. {advice}")
    values = (column.cast(nw.Float64) if kind in _WIDE else column).to_numpy()
    try:
        return as_real(f"X's column {name!r}", values)
    except TypeError as error:
        raise TypeError(f"{str(error).rstrip('.')}. {_ENCODE}") from None


def _stored(column: nw.Series[Any]) -> Any:
    """The pandas SparseArray behind a column, if it leaves out zeros."""
    values: Any = getattr(column.to_native(), "array", None)
    sparse = hasattr(values, "sp_index") and values.dtype.kind in "fiub"
    return values if sparse and np.isreal(values.fill_value) and values.fill_value == 0 else None


def _sparse(names: Names, columns: list[nw.Series[Any]], n_rows: int) -> Any:
    """A sparse matrix, if the frame is mostly sparse columns."""
    stored = list(map(_stored, columns))
    entries = sum(n_rows if each is None else each.npoints for each in stored)
    if entries >= _SPARSE_SHARE * n_rows * len(columns):
        return None
    from scipy.sparse import csc_array

    rows, values = [], []
    for name, column, each in zip(names, columns, stored, strict=True):
        rows.append(np.arange(n_rows) if each is None else each.sp_index.to_int_index().indices)
        values.append(_numbers(name, column) if each is None else each.sp_values)
    data = np.concatenate(values, dtype=float_type({each.dtype for each in values}))
    starts = np.cumsum([0, *map(len, rows)])
    return csc_array((data, np.concatenate(rows), starts), (n_rows, len(columns)))


def _gathered(names: Names, columns: list[nw.Series[Any]], n_rows: int) -> Array:
    """The one copy, in Fortran order."""
    kinds = {type(column.dtype) for column in columns}
    narrow = {nw.Float32, nw.Boolean, nw.Int8, nw.UInt8, nw.Int16, nw.UInt16}
    dtype = np.float32 if nw.Float32 in kinds and kinds <= narrow else np.float64
    matrix = np.empty((n_rows, len(columns)), dtype, "F")
    for name, column, out in zip(names, columns, matrix.T, strict=True):
        out[:] = _numbers(name, column)
    return matrix


def read_frame(X: Any, wanted: Names | None, any_type: bool) -> tuple[Any, Names | None]:
    """An array, `Pieces` or a sparse matrix of the `wanted` columns, or of all, and their names.

    A fit's tolerance follows the float type. To a prediction, `any_type` that is exact will do.
    """
    if not (shortcut := native_frame(X)):
        if not isinstance(frame := as_frame("X", X), nw.DataFrame):
            return X, None
        shortcut = native_frame(X := frame.to_native()) or (X, frame.columns, lambda *_: None)
    X, labels, convert = shortcut
    names, positions = tuple(labels), None
    if names != wanted:
        _require_distinct("X", names := tuple(map(str, labels)))
        if wanted is not None and wanted != names:
            positions, names = _positions(names, wanted), wanted
            labels = [labels[at] for at in positions]
        if _STORED_INDEX in names:
            raise ValueError(
                f"X's column {_STORED_INDEX!r} is a pandas index, not a feature. Drop it."
            )
    if (matrix := convert(X, positions, any_type)) is None:
        frame = as_frame("X", X)
        columns = list(map(frame.get_column, labels))
        if (matrix := _sparse(names, columns, len(frame))) is None:
            matrix = _gathered(names, columns, len(frame))
    return matrix, names


def only_column(name: str, value: Any) -> Any:
    """A frame's one column. Its own type survives there, as it may not in a matrix."""
    frame = as_frame(name, value)
    if isinstance(frame, nw.DataFrame) and frame.shape[1] == 1:
        return next(frame.iter_columns()).to_native()
    return value


def text_codes(value: Any, most: int) -> tuple[Array, Array] | None:
    """The distinct values and each row's place among them, for 2 to `most` strings and no nulls.

    Its own library finds them many times faster than NumPy does among Python objects.
    """
    series = nw.from_native(value, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series) or series.dtype not in _TEXT:
        return None
    if by_pandas := series.implementation.is_pandas():
        # pandas 2 counts the unused values of an Arrow dictionary, and misreads its nulls.
        if series.dtype != nw.String and hasattr(value.dtype, "pyarrow_dtype"):
            return None
        # Objects that only begin as text may not even be hashable.
        try:
            codes, found = value.factorize(use_na_sentinel=False)
        except TypeError:
            return None
    elif series.null_count():
        return None
    else:
        found = (distinct := series.unique()).to_native()
    labels = np.asarray(found)
    if not 2 <= len(labels) <= most or not all(isinstance(label, str) for label in labels):
        return None
    if not by_pandas:
        text, places = series.cast(nw.String), range(len(labels))
        codes = text.replace_strict(distinct.to_list(), places, return_dtype=nw.UInt16).to_numpy()
    return labels, codes
