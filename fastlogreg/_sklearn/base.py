"""What the two estimators share: their options in the core's terms, and prediction."""

import copy
import inspect
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import sklearn.exceptions
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .. import _warnings
from .._cpu_limits import default_threads
from .._fit import fit
from .._inputs import is_frame
from .._model import Model
from .._options import as_count, as_flag, as_number
from .._plain_frames import native_frame
from .._types import Array, Floats
from .inputs import checked_rows

_SOLVERS = ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")
_LEAST_MAX_ITER = inspect.signature(fit).parameters["max_iter"].default
# scikit-learn's default, which `fit`'s own meets, and the tighter of `fit`'s two.
_USUAL_TOL, _USUAL_GAP = 1e-4, 1e-10
_WORDS = {
    "l2 > 0": "C < inf",
    "pass this model as init": "use warm_start",
    ", with no penalty_factor of 0 on those columns": "",
}


class ConvergenceWarning(_warnings.ConvergenceWarning, sklearn.exceptions.ConvergenceWarning):
    """Either library's filters catch it."""


class SeparationWarning(ConvergenceWarning, _warnings.SeparationWarning):
    """Either library's filters catch it."""


def in_own_words(held: list[_warnings.ConvergenceWarning]) -> Iterator[ConvergenceWarning]:
    """The core's warnings as scikit-learn's too."""
    for warning in held:
        message = str(warning)
        for core, own in _WORDS.items():
            message = message.replace(core, own)
        separated = isinstance(warning, _warnings.SeparationWarning)
        yield (SeparationWarning if separated else ConvergenceWarning)(message)


def as_strength(name: str, C: Any) -> float:
    if isinstance(C, float | np.floating) and np.inf == C:
        return 0.0
    if (C := as_number(name, C)) <= 0:
        raise ValueError(f"{name} must be positive, but is {C}.")
    return 1 / C


def require_choice(name: str, value: Any, choices: tuple[str | None, ...]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}.")


class LinearClassifier(ClassifierMixin, BaseEstimator):
    coef_: Any
    intercept_: Floats
    classes_: Array

    def _threads(self) -> int | None:
        if self.n_jobs is None:
            return None
        if not as_count("n_jobs", self.n_jobs, least=-(2**31)):
            raise ValueError("n_jobs must not be 0.")
        return self.n_jobs if self.n_jobs > 0 else max(1, default_threads() + 1 + self.n_jobs)

    def _options(self) -> dict[str, Any]:
        """The keywords of `fit`. Those that only pick scikit-learn's route are just checked."""
        require_choice("solver", self.solver, _SOLVERS)
        as_flag("dual", self.dual)
        as_number("intercept_scaling", self.intercept_scaling, least=0)
        tol = as_number("tol", self.tol, least=0)
        return {
            "fit_intercept": self.fit_intercept,
            # Its tol bounds the gradient, and the gap goes as the square of that.
            "tol": None if tol >= _USUAL_TOL else min(tol * tol, _USUAL_GAP),
            "max_iter": max(as_count("max_iter", self.max_iter, least=0), _LEAST_MAX_ITER),
            "progress": bool(self.verbose),
            "n_threads": self._threads(),
        }

    def _keep(self, X: Any, classes: Array, coef: Floats, intercept: Any) -> None:
        """Set the fitted attributes, once nothing can fail."""
        if type(X) is np.ndarray and not hasattr(self, "feature_names_in_"):
            self.n_features_in_ = X.shape[1]
        else:
            validate_data(self, X, skip_check_array=True)
        self.classes_, self.coef_ = classes, np.atleast_2d(coef)
        self.intercept_ = np.atleast_1d(intercept)

    def _parameters(self) -> tuple[Array, Any]:
        """The attributes, which callers may have changed, in a `Model`'s shapes."""
        coef = self.coef_.toarray() if sparse.issparse(self.coef_) else np.atleast_2d(self.coef_)
        return (
            (coef[0], np.ravel(self.intercept_)[0]) if len(coef) == 1 else (coef, self.intercept_)
        )

    def _has_fitted_columns(self, X: Any) -> bool:
        if (names := getattr(self, "feature_names_in_", None)) is not None:
            return (known := native_frame(X)) is not None and known[1] == list(names)
        return not is_frame(X) and X.shape[1] == getattr(self, "n_features_in_", None)

    def _predict(self, method: Any, X: Any) -> Any:
        # scikit-learn's checks take ten times as long as a row, so they run only if they may fail.
        if not hasattr(self, "coef_"):
            check_is_fitted(self)
        if not self._has_fitted_columns(X := checked_rows(self, X)):
            validate_data(self, X, skip_check_array=True, reset=False)
        (coef, intercept), classes = self._parameters(), np.asarray(self.classes_)
        if method is Model.predict and coef.ndim == 1:
            # Mirrored, so that a margin of 0 gives the first class.
            coef, intercept, classes = -1.0 * coef, -1.0 * intercept, classes[::-1]
        return method(_bare_model(coef, intercept, classes), X, n_threads=self._threads())

    def decision_function(self, X: Any) -> Floats:
        """The margins: the log-odds of `classes_[1]`, or a column for each of three or more."""
        return self._predict(Model.decision_function, X)

    def predict(self, X: Any) -> Array:
        """Each row's likeliest class. A tie goes to the first."""
        return self._predict(Model.predict, X)

    def predict_proba(self, X: Any) -> Floats:
        """The probabilities, with a column for each of `classes_`."""
        return self._predict(Model.predict_proba, X)

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithms of the probabilities, finite even where those round to zero."""
        return self._predict(Model.predict_log_proba, X)

    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Hold `coef_` as an array again."""
        check_is_fitted(self)
        self.coef_ = np.atleast_2d(self._parameters()[0])
        return self

    def _converted(self, kind: Any, has_l1: bool, **changed: Any) -> Any:
        """One of scikit-learn's estimators, with this fit and options that it can refit with."""
        options = self.get_params(deep=False) | changed
        # Its liblinear solves another problem, and only that and saga take an L1 penalty.
        if has_l1 or self.solver == "liblinear":
            options["solver"] = "saga" if has_l1 else "lbfgs"
        del options["penalty"], options["dual"]
        converted = kind(**options)
        fitted = {name: value for name, value in vars(self).items() if name.endswith("_")}
        vars(converted).update(copy.deepcopy(fitted))
        return converted

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _bare_model(coef: Array, intercept: Any, classes: Array) -> Model:
    """A model to predict with, which has no history."""
    return Model(
        coef=coef,
        intercept=intercept,
        classes=classes,
        objective=np.nan,
        history=np.empty(0),
        n_iter=0,
        n_passes=0.0,
        converged=True,
        stop_reason="converged",
    )
