"""Type names shared by every floor."""

import os
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
PathLike = str | bytes | os.PathLike[Any]
Names = tuple[str, ...]


class SparseMatrix(Protocol):
    """A SciPy sparse array or matrix."""

    def tocsr(self) -> Any: ...


class Frame(Protocol):
    """A pandas, Polars or Arrow table."""

    @property
    def columns(self) -> Any: ...


MatrixLike = ArrayLike | SparseMatrix | Frame


class PerRow(Protocol):
    """One number for each row: an array, or something that computes a slice when asked."""

    def __getitem__(self, rows: slice, /) -> Array: ...
