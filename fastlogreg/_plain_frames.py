"""Frames of plain numbers, read by each library's own quickest calls.

narwhals' work on each column would often take most of the time.
"""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import narwhals as nw
import numpy as np

from ._data.pieces import Pieces
from ._inputs import as_real
from ._types import Array

# Up to this many rows, copying a frame whole is quicker than finding where each column lies.
# pandas takes several times as long as the others to hand over a column.
_SHORT, _PANDAS_FACTOR = 2**12, 4
# The same holds up to this many values, whose copy stays in cache.
_SMALL = 2**22
# A column whose chunks have fewer rows than this is joined by its library.
_LEAST_CHUNK = 512
# The types that NumPy has too, by their names in Polars and in Arrow, in lower case.
_PLAIN = {"boolean": "?", "bool": "?", "float": "f4", "double": "f8"} | {
    name: name for name in (np.dtype(code).name for code in "bhiqBHIQfd")
}


def float_type(types: Iterable[Any]) -> type[np.floating]:
    """float32 if a column has it and it holds all the others exactly."""
    return np.float32 if np.result_type(np.bool_, *types) == np.float32 else np.float64


def _plain_type(names: Iterable[str]) -> type[np.floating] | None:
    """The same for types named by Polars or Arrow, or None unless NumPy has them all too."""
    held = [_PLAIN.get(name.lower()) for name in names]
    return None if None in held or not held else float_type(held)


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
        return X.to_numpy(float_type(held), **({"na_value": np.nan} if nullable else {}))
    if positions is None and len(types) == 1 and not nullable:
        # Two conversions overlap only if neither is a copy.
        head = X.iloc[:1]
        if np.may_share_memory(head.to_numpy(), head.to_numpy()):
            return X.to_numpy()
    columns = [X.iloc[:, at] for at in positions] if positions else [each for _, each in X.items()]
    return _from_columns(columns, float_type(held), _pandas_chunks)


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
    """The frame, its labels, and a function that reads its columns if they are all plain."""
    found = nw.dependencies
    if (pandas := found.get_pandas()) and isinstance(X, pandas.DataFrame):
        return X, X.columns.tolist(), _from_pandas
    if (polars := found.get_polars()) and isinstance(X, polars.DataFrame):
        return X, X.columns, _from_polars
    if (arrow := found.get_pyarrow()) and isinstance(X, arrow.Table | arrow.RecordBatch):
        table = X if isinstance(X, arrow.Table) else arrow.Table.from_batches([X])
        return table, table.schema.names, _from_arrow
    return None
