"""Which door an X goes through. Those for data outside this process's memory load on first use."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from ._data.protocol import Data
from ._types import Array, Floats

if TYPE_CHECKING:
    from ._prediction import Fitted


@dataclass(slots=True)
class Given:
    """A fit's data, as the caller passed it."""

    X: Any
    y: Any
    sample_weight: Any = None
    class_weight: Any = None
    offset: Any = None


@dataclass(slots=True)
class Opened:
    """The same, checked and encoded."""

    data: Data
    classes: Array
    feature_names: tuple[str, ...] | None
    single_precision: bool  # whether X is stored as float32
    has_offset: bool


class Storage(Protocol):
    """A module that serves the public functions for one kind of X."""

    def open_rows(self, given: Given, fit_intercept: bool, n_threads: int | None) -> Opened: ...

    def loss_and_gradient(
        self, given: Given, coef: Any, intercept: Any, l2: float, n_threads: int | None
    ) -> tuple[float, Floats, Any]: ...

    def predict(
        self, model: "Fitted", X: Any, offset: Any, n_threads: int | None, mode: int, labels: bool
    ) -> Any: ...


def _kind_of(X: Any, device: str | None) -> tuple[str, str] | None:
    """The module of X's door, and what to call X."""
    if device not in (None, "cpu", "cuda"):
        raise ValueError(f"device must be None, 'cpu' or 'cuda', not {device!r}.")
    # Asking a data frame for an attribute that it lacks is slow.
    if device is None and type(X).__module__.startswith(("pandas", "polars", "pyarrow", "scipy")):
        return None
    stored = getattr(X, "data", None) if hasattr(type(X), "tocsr") else X
    on_gpu = hasattr(stored, "__cuda_array_interface__")
    # xarray has this method too, and gives no graph when it holds a plain array.
    lazy = hasattr(type(X), "__dask_graph__")
    if lazy and (type(X).__module__.startswith("dask") or X.__dask_graph__() is not None):
        module, kind = "_dask", "a Dask collection"
    elif type(X).__module__ == f"{__package__}._batches":
        module, kind = "_batches", "Batches"
    elif on_gpu or device == "cuda":
        module, kind = "_cuda", "on a GPU" if on_gpu else "to go to a GPU"
    else:
        return None
    if device is not None and (device == "cuda") != (module == "_cuda"):
        raise ValueError(f"device is {device!r}, but X is {kind}. Leave device out.")
    return module, kind


def other_storage(X: Any, device: str | None = None) -> Storage | None:
    """The door for X, or None for an array, a sparse matrix or a data frame on this host."""
    found = None if device is None and type(X) is np.ndarray else _kind_of(X, device)
    return found and cast("Storage", import_module(f"{__package__}.{found[0]}"))


def require_in_memory(
    X: Any, name: str, device: str | None = None, *, streams: bool = False
) -> None:
    """Refuse the function or option of that name elsewhere, unless it serves `streams` of rows."""
    if (found := _kind_of(X, device)) and not (streams and found[0] != "_cuda"):
        raise ValueError(f"{name} needs X in this process's memory, but X is {found[1]}.")
