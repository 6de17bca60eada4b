"""Fast logistic regression: Numba kernels behind a thin NumPy API."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from ._fit import fit
from ._gradient_descent import gradient_descent
from ._losses import log_loss, loss_and_gradient
from ._model import Model
from ._run import Iteration
from ._sigmoid import log_sigmoid, sigmoid
from ._warmup import warmup
from ._warnings import ConvergenceWarning, SeparationWarning

if _TYPE_CHECKING:
    from ._batches import Batches
    from ._cross_validation import CrossValidation, fit_cv
    from ._inference import Inference, infer
    from ._path import RegularizationPath, fit_path
    from ._saving import load
    from ._sklearn import LogisticRegression as LogisticRegression
    from ._sklearn import LogisticRegressionCV as LogisticRegressionCV

__version__ = "0.1.0"

__all__ = [
    "Batches",
    "ConvergenceWarning",
    "CrossValidation",
    "Inference",
    "Iteration",
    "Model",
    "RegularizationPath",
    "SeparationWarning",
    "fit",
    "fit_cv",
    "fit_path",
    "gradient_descent",
    "infer",
    "load",
    "log_loss",
    "log_sigmoid",
    "loss_and_gradient",
    "sigmoid",
    "warmup",
]

# These load on first use, which keeps the import as quick as Numba's own. Those that need an extra
# stay out of __all__ and dir().
_LAZY_MODULES = ("plot", "reference")
_LAZY_NAMES = {
    "Batches": "_batches",
    "CrossValidation": "_cross_validation",
    "Inference": "_inference",
    "LogisticRegression": "_sklearn",
    "LogisticRegressionCV": "_sklearn",
    "RegularizationPath": "_path",
    "fit_cv": "_cross_validation",
    "fit_path": "_path",
    "infer": "_inference",
    "load": "_saving",
}


def __getattr__(name: str) -> _Any:
    if name in _LAZY_NAMES:
        return getattr(_import_module(f"{__name__}.{_LAZY_NAMES[name]}"), name)
    if name in _LAZY_MODULES:
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
