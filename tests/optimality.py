"""Judge a penalised fit in plain NumPy, sharing nothing with the package."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import log_softmax


@dataclass
class Judge:
    """Takes `fit`'s keywords. Labels are class indices or proportions."""

    X: object
    y: np.ndarray
    l1: float = 0.0
    l2: float = 0.0
    penalty_factor: object = None
    scale_penalty: bool = False
    bounds: object = None
    sample_weight: object = None
    offset: object = None
    fit_intercept: bool = True

    def __post_init__(self):
        X = np.asarray(self.X.toarray() if sparse.issparse(self.X) else self.X, np.float64)
        weights = np.ones(len(X)) if self.sample_weight is None else self.sample_weight
        self.shares = weights / weights.sum()
        # A value of the column itself, so that a constant leaves exactly zero.
        first = X[np.argmax(weights)]
        mean = first + self.shares @ (X - first)
        deviations = np.sqrt(self.shares @ (X - mean) ** 2)
        self.center = mean * self.fit_intercept
        self.centred = X - self.center
        self.spreads = np.sqrt(self.shares @ self.centred**2)
        factors = (1.0 if self.penalty_factor is None else self.penalty_factor) / weights.sum()
        scales = deviations if self.scale_penalty else np.ones(X.shape[1])
        self.lassos, self.ridges = self.l1 * factors * scales, self.l2 * factors * scales**2
        lower, upper = self.bounds or (None, None)
        self.lower = np.asarray(-np.inf if lower is None else lower)
        self.upper = np.asarray(np.inf if upper is None else upper)

    def _losses(self, coef, intercept):
        margins = self.centred @ coef.T + (intercept + coef @ self.center)
        margins = margins if self.offset is None else margins + self.offset
        if coef.ndim == 2:
            logs, targets = log_softmax(margins, axis=1), self.y[:, None] == np.arange(len(coef))
            return -(logs * targets).sum(axis=1), np.exp(logs) - targets
        losses = self.y * np.logaddexp(0, -margins) + (1 - self.y) * np.logaddexp(0, margins)
        return losses, np.exp(-np.logaddexp(0, -margins)) - self.y

    def objective(self, coef, intercept):
        penalty = self.lassos * np.abs(coef) + self.ridges * coef**2 / 2
        return self.shares @ self._losses(coef, intercept)[0] + penalty.sum()

    def violation(self, coef, intercept):
        """The worst miss of the optimality conditions, in standardised columns."""
        assert (coef >= self.lower).all()
        assert (coef <= self.upper).all()
        assert self.fit_intercept or not np.any(intercept)
        residuals = self._losses(coef, intercept)[1].T * self.shares
        slopes = residuals @ self.centred + self.ridges * coef
        up = -slopes - np.where(coef >= 0, self.lassos, -self.lassos)
        down = slopes - np.where(coef <= 0, self.lassos, -self.lassos)
        misses = np.maximum(up * (coef < self.upper), down * (coef > self.lower))
        misses /= np.sqrt(self.spreads**2 + self.ridges + 1e-300)
        level = np.abs(residuals.sum(axis=-1)).max() * self.fit_intercept
        return max(misses.max(initial=0.0), level)
