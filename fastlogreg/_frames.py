"""Data frames and their columns as arrays."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from ._inputs import as_real
from ._threads import parallel_map, threads_for
from ._types import Array, Names

# Up to this many rows, a library's own conversion beats a threaded one that takes each column.
_SHORT = 2**16
# pandas copies the columns that it selects, which is a second copy of no more rows than this.
_FEW_ROWS = 256
# The rows of a column that one task copies. This bounds any temporary that its library makes.
_RUN = 2**20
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
# The types that NumPy has too, by their names in Polars and in Arrow, in lower case.
_PLAIN = {"boolean": "?", "bool": "?", "float": "f4", "double": "f8"} | {
    name: name for name in (np.dtype(code).name for code in "bhiqBHIQfd")
}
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


def _float_type(types: Iterable[Any]) -> type[np.floating]:
    """float32 if a column has it and it holds all the others exactly."""
    return np.float32 if np.result_type(np.bool_, *types) == np.float32 else np.float64


def _from_pandas(X: Any, positions: list[int] | None) -> Array | None:
    if positions is not None:
        if len(X) > _FEW_ROWS:
            return None
        X = X.take(positions, axis=1)
    types = set(X.dtypes.tolist())
    held = [getattr(each, "numpy_dtype", each) for each in types]
    if not all(isinstance(each, np.dtype) and each.kind in "fiub" for each in held):
        return None
    nullable = not all(isinstance(each, np.dtype) for each in types)
    if len(X) <= _SHORT:
        return X.to_numpy(_float_type(held), **({"na_value": np.nan} if nullable else {}))
    if nullable or len(types) != 1:
        return None
    # Two conversions overlap only if neither is a copy.
    head = X.iloc[:1]
    return X.to_numpy() if np.may_share_memory(head.to_numpy(), head.to_numpy()) else None


def _stacked(columns: list[Any], types: Iterable[Any]) -> Array | None:
    """Short Polars or Arrow columns of types that NumPy has too."""
    held = [_PLAIN.get(str(each).lower()) for each in set(types)]
    if not columns or len(columns[0]) > _SHORT or None in held:
        return None
    by_column = np.empty((len(columns), len(columns[0])), _float_type(held))
    for at, column in enumerate(columns):
        by_column[at] = column.to_numpy()
    return by_column.T


def _from_polars(X: Any, positions: list[int] | None) -> Array | None:
    X = X if positions is None else X[:, positions]
    if len(types := set(X.dtypes)) == 1 and str(*types) in ("Float32", "Float64"):
        with contextlib.suppress(RuntimeError):  # a copy is needed
            return X.to_numpy(allow_copy=len(X) <= _SHORT)
    return _stacked(X.get_columns(), types)


def _from_arrow(X: Any, positions: list[int] | None) -> Array | None:
    X = X if positions is None else X.select(positions)
    return _stacked(X.columns, X.schema.types)


def _shortcut(X: Any) -> tuple[list[Any], Callable[[Any, list[int] | None], Array | None]] | None:
    """X's labels, and its library's way to a view, or to the copy of a short and plain frame.

    On a few rows or many columns, narwhals' own work would take most of the time.
    """
    found = nw.dependencies
    if (pandas := found.get_pandas()) and isinstance(X, pandas.DataFrame):
        return X.columns.tolist(), _from_pandas
    if (polars := found.get_polars()) and isinstance(X, polars.DataFrame):
        return X.columns, _from_polars
    if (arrow := found.get_pyarrow()) and isinstance(X, arrow.Table):
        return X.column_names, _from_arrow
    return None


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
    data = np.concatenate(values, dtype=_float_type({each.dtype for each in values}))
    starts = np.cumsum([0, *map(len, rows)])
    return csc_array((data, np.concatenate(rows), starts), (n_rows, len(columns)))


def _gathered(
    names: Names, columns: list[nw.Series[Any]], n_rows: int, n_threads: int | None
) -> Array:
    """The one copy, in Fortran order."""
    kinds = {type(column.dtype) for column in columns}
    narrow = {nw.Float32, nw.Boolean, nw.Int8, nw.UInt8, nw.Int16, nw.UInt16}
    dtype = np.float32 if nw.Float32 in kinds and kinds <= narrow else np.float64
    matrix, runs = np.empty((n_rows, len(columns)), dtype, "F"), -(-n_rows // _RUN)

    def copy(task: int) -> None:
        at, run = divmod(task, runs)
        rows = slice(run * _RUN, (run + 1) * _RUN)
        matrix[rows, at] = _numbers(names[at], columns[at] if runs == 1 else columns[at][rows])

    threads = threads_for(matrix.size, n_threads) if n_rows > _SHORT else 1
    parallel_map(copy, runs * len(columns), threads)
    return matrix


def read_frame(X: Any, n_threads: int | None, wanted: Names | None) -> tuple[Any, Names | None]:
    """A dense or sparse matrix of the `wanted` columns, or of all, and their names."""
    if not (shortcut := _shortcut(X)):
        if not isinstance(frame := as_frame("X", X), nw.DataFrame):
            return X, None
        shortcut = _shortcut(X := frame.to_native()) or (frame.columns, lambda *_: None)
    labels, convert = shortcut
    names, positions = tuple(map(str, labels)), None
    _require_distinct("X", names)
    if wanted is not None and wanted != names:
        positions, names = _positions(names, wanted), wanted
        labels = [labels[at] for at in positions]
    if _STORED_INDEX in names:
        raise ValueError(f"X's column {_STORED_INDEX!r} is a pandas index, not a feature. Drop it.")
    if (matrix := convert(X, positions)) is None:
        frame = as_frame("X", X)
        columns = list(map(frame.get_column, labels))
        if (matrix := _sparse(names, columns, len(frame))) is None:
            matrix = _gathered(names, columns, len(frame), n_threads)
    return matrix, names


def only_column(name: str, value: Any) -> Any:
    """A frame's one column. Its own type survives there, as it may not in a matrix."""
    frame = as_frame(name, value)
    if isinstance(frame, nw.DataFrame) and frame.shape[1] == 1:
        return next(frame.iter_columns()).to_native()
    return value


def text_codes(value: Any, most: int) -> tuple[Array, Array] | None:
    """The sorted labels and each row's index, for a series of 2 to `most` strings and no nulls.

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
        found = series.unique().to_native()
    labels = np.asarray(found)
    if not 2 <= len(labels) <= most or not all(isinstance(label, str) for label in labels):
        return None
    classes, places = np.unique(labels, return_inverse=True)
    if by_pandas:
        return classes, places.astype(np.uint16).take(codes)
    indices = range(len(classes))
    series = series.cast(nw.String).replace_strict(
        classes.tolist(), indices, return_dtype=nw.UInt16
    )
    return classes, series.to_numpy()
