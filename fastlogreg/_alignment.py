"""Refuse labelled arguments that would be paired up in different orders."""

from typing import Any

import numpy as np

from ._inputs import is_frame
from ._types import Names


def _pandas_index(value: Any) -> Any:
    if hasattr(value.__class__, "to_dask_array"):
        # A Dask series beside an X in memory is computed anyway. A frame must not be.
        return value.index.compute() if value.ndim == 1 else None
    return value.index if hasattr(value.__class__, "iloc") else None


def misordered(name: str, other: str, note: str = "") -> ValueError:
    return ValueError(
        f"{name}'s index holds the labels of {other} in another order. Reindex {name} to match "
        f"or, to pair them by position, pass {name}.to_numpy().{note}"
    )


def _require_order(name: str, index: Any, other: str, labels: Any) -> None:
    if index is None or (len(index), index.nlevels) != (len(labels), labels.nlevels):
        return
    if index.equals(labels):
        return
    # A subset's index beside a fresh one is common, and hashing both takes as long as a fit.
    if {index.dtype.kind, labels.dtype.kind} <= {"i", "u"} and index.max() != labels.max():
        return
    if index.isin(labels).all() and labels.isin(index).all():
        raise misordered(name, other)


def require_aligned(**per_row: Any) -> None:
    """Refuse pandas arguments, given by name, whose indexes differ only in their order."""
    seen: dict[str, Any] = {}
    for name, value in per_row.items():
        if value is None or type(value) is np.ndarray or (index := _pandas_index(value)) is None:
            continue
        for other, labels in seen.items():
            _require_order(name, index, f"{other}'s rows", labels)
        seen[name] = index


def require_column_order(name: str, value: Any, names: Names | None) -> None:
    """The same for a pandas Series with a value for each of X's columns, or a frame of them."""
    if names and (index := _pandas_index(value)) is not None and value.ndim == 1:
        given = index.to_flat_index().map(str)
        _require_order(name, given, "X's columns", type(given)(names))
    elif names and is_frame(value):
        own = tuple(map(str, getattr(value, "column_names", None) or value.columns))
        if own != names and sorted(own) == sorted(names):
            raise ValueError(f"{name} has X's columns in another order. Reorder them to match.")
