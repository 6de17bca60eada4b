"""Fast logistic regression: Numba kernels behind a thin NumPy API."""

from ._fit import fit
from ._functions import log_loss, log_sigmoid, loss_and_gradient, sigmoid
from ._gradient_descent import gradient_descent
from ._model import Model
from ._problem import Iteration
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
]
