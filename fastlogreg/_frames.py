"""Data frames and their columns as arrays."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from ._data.pieces import Pieces
from ._inputs import as_real
from ._types import Array, Names

# Up to this many rows, copying a frame whole is quicker than finding where each column lies.
# pandas takes several times as long as the others to hand over a column.
_SHORT, _PANDAS_FACTOR = 2**12, 4
# So it is up to this many values, whose copy stays in cache.
_SMALL = 2**21
# A column whose chunks have fewer rows than this is joined by its library.
_LEAST_CHUNK = 512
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


def _plain_type(names: Iterable[str]) -> type[np.floating] | None:
    """The same for types named by Polars or Arrow, or None unless NumPy has them all too."""
    held = [_PLAIN.get(name.lower()) for name in names]
    return None if None in held or not held else _float_type(held)


def _is_short(shape: tuple[int, int], factor: int = 1) -> bool:
    return shape[0] <= factor * _SHORT or shape[0] * shape[1] <= _SMALL


def _chunks(column: Any) -> list[Any]:
    """Those of an Arrow or Polars column."""
    by_arrow = hasattr(type(column), "num_chunks")
    count = column.num_chunks if by_arrow else column.n_chunks()
    if not 1 < count <= len(column) // _LEAST_CHUNK:
        return [column.to_numpy()]
    return list(map(np.asarray, column.chunks if by_arrow else column.get_chunks()))


def _from_columns(columns: list[Any], dtype: type, chunks: Any = _chunks) -> Array | Pieces:
    shape = len(columns[0]), len(columns)
    if not _is_short(shape):
        # Booleans with nulls come as objects.
        return Pieces([as_real("X", each) for at in columns for each in chunks(at)], shape, dtype)
    joined = [column.to_numpy() for column in columns]
    return np.concatenate(joined, dtype=dtype, casting="unsafe").reshape(shape, order="F")


def _pandas_chunks(column: Any) -> list[Any]:
    if hasattr(column.dtype, "pyarrow_dtype"):
        return _chunks(column.array.__arrow_array__())
    return [column.to_numpy()]


def _from_pandas(X: Any, positions: list[int] | None, any_type: bool) -> Array | Pieces | None:
    if (short := _is_short(X.shape, _PANDAS_FACTOR)) and positions is not None:
        X, positions = X.take(positions, axis=1), None
    # Asking for the types takes longer than a row's prediction. Several columns come read-only
    # only as the view of one NumPy array.
    row = X.to_numpy() if any_type and len(X) == 1 else None
    if row is not None and row.size > 1 and not row.flags.writeable and row.dtype.kind in "fiub":
        return row
    types = set((X.dtypes if positions is None else X.dtypes.iloc[positions]).tolist())
    held = [getattr(each, "numpy_dtype", each) for each in types]
    if not (held and all(isinstance(each, np.dtype) and each.kind in "fiub" for each in held)):
        return None
    nullable = not all(isinstance(each, np.dtype) for each in types)
    if row is not None and not nullable:
        return row.astype(np.float64, copy=False)
    if short:
        return X.to_numpy(_float_type(held), **({"na_value": np.nan} if nullable else {}))
    if positions is None and len(types) == 1 and not nullable:
        # Two conversions overlap only if neither is a copy.
        head = X.iloc[:1]
        if np.may_share_memory(head.to_numpy(), head.to_numpy()):
            return X.to_numpy()
    columns = (
        [each for _, each in X.items()]
        if positions is None
        else [X.iloc[:, at] for at in positions]
    )
    return _from_columns(columns, _float_type(held), _pandas_chunks)


def _from_polars(X: Any, positions: list[int] | None, any_type: bool) -> Array | Pieces | None:
    if any_type and X.height == 1:
        row = X.row(0)
        row = row if positions is None else [row[at] for at in positions]
        if set(map(type, row)) <= {float, int, bool}:
            return np.array([row], np.float64)
    X = X if positions is None else X[:, positions]
    names = [kind.__name__ for kind in set(map(type, X.dtypes))]
    if names in (["Float32"], ["Float64"]):
        with contextlib.suppress(RuntimeError):  # a copy is needed
            return X.to_numpy(allow_copy=_is_short(X.shape))
    return _from_columns(X.get_columns(), dtype) if (dtype := _plain_type(names)) else None


def _from_arrow(X: Any, positions: list[int] | None, any_type: bool) -> Array | Pieces | None:
    X = X if positions is None else X.select(positions)
    if any_type and _is_short(X.shape) and len(batches := X.to_batches()) == 1:
        with contextlib.suppress(TypeError, ValueError, NotImplementedError):  # as for booleans
            return np.asarray(batches[0].to_tensor(null_to_nan=True, row_major=False))
    names = map(str, {each.id: each for each in X.schema.types}.values())
    return _from_columns(X.columns, dtype) if (dtype := _plain_type(names)) else None


def native_frame(X: Any) -> tuple[Any, list[Any], Callable[..., Any]] | None:
    """The frame, its labels, and its library's way to read plain numbers.

    narwhals' own work on each column would often take most of the time.
    """
    found = nw.dependencies
    if (pandas := found.get_pandas()) and isinstance(X, pandas.DataFrame):
        return X, X.columns.tolist(), _from_pandas
    if (polars := found.get_polars()) and isinstance(X, polars.DataFrame):
        return X, X.columns, _from_polars
    if (arrow := found.get_pyarrow()) and isinstance(X, arrow.Table | arrow.RecordBatch):
        table = X if isinstance(X, arrow.Table) else arrow.Table.from_batches([X])
        return table, table.schema.names, _from_arrow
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
        found = series.unique().to_native()
    labels = np.asarray(found)
    if not 2 <= len(labels) <= most or not all(isinstance(label, str) for label in labels):
        return None
    if not by_pandas:
        text, places = series.cast(nw.String), range(len(labels))
        codes = text.replace_strict(labels.tolist(), places, return_dtype=nw.UInt16).to_numpy()
    return labels, codes
