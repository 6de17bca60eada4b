"""Fast logistic regression: Numba kernels behind a thin NumPy API."""

from importlib import import_module as _import_module
from types import ModuleType as _ModuleType

from ._fit import fit
from ._functions import log_loss, log_sigmoid, loss_and_gradient, sigmoid
from ._gradient_descent import gradient_descent
from ._model import Model
from ._problem import Iteration
from ._warmup import warmup
from ._warnings import ConvergenceWarning, SeparationWarning

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "Iteration",
    "Model",
    "SeparationWarning",
    "fit",
    "gradient_descent",
    "log_loss",
    "log_sigmoid",
    "loss_and_gradient",
    "sigmoid",
    "warmup",
]

# Imported on first use, and kept out of __all__ and dir(): plot needs matplotlib.
_LAZY_MODULES = ("plot", "reference")


def __getattr__(name: str) -> _ModuleType:
    if name in _LAZY_MODULES:
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
