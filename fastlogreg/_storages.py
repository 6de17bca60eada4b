"""Which door an X goes through. Those for data outside this process's memory load on first use."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from ._data.protocol import Data
from ._types import Array, Floats

if TYPE_CHECKING:
    from ._model import Model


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
        self, model: "Model", X: Any, offset: Any, n_threads: int | None, mode: int, labels: bool
    ) -> Any: ...


def other_storage(X: Any, device: str | None = None) -> Storage | None:
    """The door for X, or None for an array, a sparse matrix or a data frame on this host."""
    if device is None and type(X) is np.ndarray:
        return None
    if device not in (None, "cpu", "cuda"):
        raise ValueError(f"device must be None, 'cpu' or 'cuda', not {device!r}.")
    on_gpu = hasattr(X, "__cuda_array_interface__")
    if hasattr(type(X), "__dask_graph__"):
        module, kind = "_dask", "a Dask collection"
    elif type(X).__module__ == f"{__package__}._batches":
        module, kind = "_batches", "Batches"
    elif on_gpu or device == "cuda":
        module, kind = "_cuda", "on a GPU"
    else:
        return None
    if device is not None and (device == "cuda") != (module == "_cuda"):
        raise ValueError(f"device is {device!r}, but X is {kind}. Leave device out.")
    return cast("Storage", import_module(f"{__package__}.{module}"))
