"""A fitted model."""

import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._kernels.softmax import LOG_PROBABILITIES, PROBABILITIES
from ._kernels.sweep import MARGINS
from ._prediction import predict
from ._solvers.objective import StopReason
from ._types import Array, Floats, MatrixLike, Names, PathLike


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """A fitted model.

    With two classes, sigmoid(x @ coef + intercept) is the chance of `classes[1]`. With more, `coef`
    has a row and `intercept` an entry for each class, and the chances are their margins' softmax.

    Each prediction method takes rows X, the `offset` that a model fitted with one requires, and
    `n_threads`. Non-finite rows are an error. A data frame's columns are matched to
    `feature_names`, if the model has them.
    """

    coef: Floats
    intercept: Any
    classes: Array
    feature_names: Names | None = None
    objective: float
    history: Floats
    n_iter: int
    n_passes: float
    converged: bool
    stop_reason: StopReason
    requires_offset: bool = False

    def __repr__(self) -> str:
        used: Any = np.atleast_2d(self.coef).any(axis=0)
        features = f"{len(used)} feature{'s' * (len(used) != 1)}"
        if not used.all():
            features += f" ({np.count_nonzero(used)} used)"
        ending = "converged" if self.converged else f"not converged ({self.stop_reason})"
        return (
            f"<Model: {features}{' and an offset' * self.requires_offset}, classes "
            f"{reprlib.repr(self.classes.tolist())}, objective {self.objective:.6g}, {ending} at "
            f"step {self.n_iter}>"
        )

    def save(self, path: PathLike) -> None:
        """Write every field to one file, for `load`. Only a whole file replaces an old one."""
        from ._saving import save

        save(self, path)

    def decision_function(
        self, X: MatrixLike, *, offset: ArrayLike | None = None, n_threads: int | None = None
    ) -> Floats:
        """The margins: the log-odds of `classes[1]`, or a column for each of three or more."""
        return predict(self, X, offset, n_threads, MARGINS)

    def predict_proba(
        self, X: MatrixLike, *, offset: ArrayLike | None = None, n_threads: int | None = None
    ) -> Floats:
        """The probabilities, with a column for each of `classes`."""
        return predict(self, X, offset, n_threads, PROBABILITIES)

    def predict_log_proba(
        self, X: MatrixLike, *, offset: ArrayLike | None = None, n_threads: int | None = None
    ) -> Floats:
        """The logarithms of the probabilities, finite even where those round to zero."""
        return predict(self, X, offset, n_threads, LOG_PROBABILITIES)

    def predict(
        self, X: MatrixLike, *, offset: ArrayLike | None = None, n_threads: int | None = None
    ) -> Array:
        """Each row's likeliest class. A tie goes to the second of two, or the first of more."""
        return predict(self, X, offset, n_threads, MARGINS, labels=True)
