"""`LogisticRegression`, a shell over `fit`."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.utils.validation import check_is_fitted

from .._options import as_flag, as_ratio
from .._warnings import restated
from .base import LinearClassifier, as_strength, in_own_words, require_choice
from .inputs import read_training


class LogisticRegression(LinearClassifier):
    """scikit-learn's `LogisticRegression`, with the same parameters and attributes.

    Args:
        penalty: "l2", "l1", "elasticnet" or None: the older way to set `l1_ratio` and `C`.
        C: The inverse of the penalty's strength. `np.inf` is no penalty.
        l1_ratio: The share of the penalty that is L1.
        tol: A value under the default tightens the fit. No value loosens it.
        max_iter: A value over `fit`'s default raises that.
        verbose: Shows a progress bar.
        warm_start: Start from the last fit.
        n_jobs: The most threads to use. None is all that the process may.

    Any `solver`, `dual`, `intercept_scaling` and `random_state` gives the one optimum.
    """

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def _penalty(self) -> tuple[float, float]:
        """The strength and the share that is L1, where `penalty` overrules as in scikit-learn."""
        require_choice("penalty", self.penalty, ("l2", "l1", "elasticnet", None, "deprecated"))
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is 'elasticnet'.")
        strength = as_strength("C", self.C)
        ratio = 0.0 if self.l1_ratio is None else as_ratio("l1_ratio", self.l1_ratio)
        if self.penalty is None:
            return 0.0, 0.0
        return strength, {"l2": 0.0, "l1": 1.0}.get(self.penalty, ratio)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit dense, sparse or data frame rows X to the classes y."""
        (strength, ratio), options = self._penalty(), self._options()
        if self.l1_ratio not in (None, 0, ratio) or (
            self.penalty is None and self.C not in (1, np.inf)
        ):
            overruled = "l1_ratio" if self.penalty else "C and l1_ratio"
            warnings.warn(f"penalty={self.penalty!r} overrules {overruled}.", stacklevel=2)
        warm = as_flag("warm_start", self.warm_start) and hasattr(self, "coef_")
        rows = read_training(self, X, y, sample_weight, options["n_threads"])
        shape = len(rows.classes) if len(rows.classes) > 2 else 1, rows.X.shape[1]
        if warm and (last := np.shape(self.coef_)) != shape:
            raise ValueError(f"warm_start needs a coef_ of shape {shape}, but the last is {last}.")
        with restated(in_own_words):
            model = rows.fit(strength, ratio, self._parameters() if warm else None, options)
        self._keep(rows.X, rows.classes, model.coef, model.intercept)
        self.n_iter_ = np.array([model.n_iter], np.int32)
        return self

    def to_sklearn(self) -> Any:
        """This fit in scikit-learn's own class, for tools that ask for it, such as ONNX's."""
        check_is_fitted(self)
        strength, ratio = self._penalty()
        return self._converted(
            linear_model.LogisticRegression,
            strength * ratio > 0,
            C=self.C if strength else np.inf,
            l1_ratio=ratio if strength else 0.0,
            n_jobs=None,
        )
