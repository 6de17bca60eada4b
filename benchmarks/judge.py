"""How far a model is from the optimum, in float64 NumPy that shares nothing with a contender."""

from functools import partial

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit, logsumexp, softmax

# Elements converted to float64 at a time.
_BLOCK = 2**22
# Multiplications by X's entries in one solve by conjugate gradients, and limits on its steps.
_CG_WORK, _CG_STEPS = 10**9, (40, 2_000)
_LOST = "Newton's method found no optimum near the model that it was given."


def needs_tight_start(data):
    """Whether the judge's steps are truncated, so that they may fall short of the optimum."""
    return data.is_sparse or data.n_classes > 2


class Judge:
    def __init__(self, data, coef, intercept):
        """`coef` and `intercept` only start the search for the optimum, and must be near it."""
        self._data = data
        search = self._newton_cg if needs_tight_start(data) else self._newton
        self.optimum = search(*self._widen(coef, intercept))

    def gap(self, coef, intercept):
        """(J - J*) / J*, cut off at rounding, and infinite for a broken model."""
        gap = self._objective(*self._widen(coef, intercept)) / self.optimum - 1
        if gap < -1e-9:
            raise RuntimeError(f"A model beat the supposed optimum by {-gap:.0e}.")
        return max(gap, 1e-16) if np.isfinite(gap) else np.inf

    def _widen(self, coef, intercept):
        """In float64, with any classes on the last axis."""
        shape = self._data.coef_shape
        coef = np.ascontiguousarray(np.reshape(coef, shape).T, np.float64)
        return coef, np.reshape(intercept, shape[:-1]).astype(np.float64)

    def _blocks(self, X):
        data, step = self._data, max(X.shape[1], _BLOCK // X.shape[1])
        if data.is_sparse:
            # Slicing would cost more than the product, and the non-zeros are few.
            yield X, data.y, 1.0 if data.weights is None else data.weights
            return
        for start in range(0, X.shape[0], step):
            rows = slice(start, start + step)
            weights = 1.0 if data.weights is None else data.weights[rows]
            yield X[rows].astype(np.float64, copy=False), data.y[rows], weights

    def _objective(self, coef, intercept):
        total = self._data.l2 / 2 * np.vdot(coef, coef)
        for X, y, weights in self._blocks(self._data.X):
            margins = X @ coef + intercept
            if margins.ndim == 2:
                losses = logsumexp(margins - margins[np.arange(len(y)), y, None], axis=1)
            else:
                wrongness = (1 - 2 * y) * margins
                losses = np.maximum(wrongness, 0) + np.log1p(np.exp(-np.abs(wrongness)))
            total += np.sum(weights * losses)
        return total

    def _newton_cg(self, coef, intercept):
        theta = np.vstack([np.reshape(intercept, (1, -1)), coef.reshape(len(coef), -1)])

        def objective_at(theta):
            return self._objective(*self._widen(theta[1:].T, theta[0]))

        objective = objective_at(theta)
        for _ in range(5):
            theta = theta - self._truncated_step(theta)
            before, objective = objective, objective_at(theta)
            if abs(before - objective) < 1e-11 * objective:
                return min(before, objective)
        raise RuntimeError(_LOST)

    def _truncated_step(self, theta):
        """Newton's step from products with the Hessian; theta's first row is the intercept."""
        data, n_outputs = self._data, theta.shape[1]
        X = data.X.astype(np.float64, copy=False)
        weights = 1.0 if data.weights is None else data.weights[:, None]

        def gather(X, per_row, penalised):
            per_row = weights * per_row
            return np.vstack([per_row.sum(axis=0), X.T @ per_row + data.l2 * penalised]).ravel()

        margins = X @ theta[1:] + theta[0]
        if n_outputs == 1:
            p, targets = expit(margins), data.y[:, None]
        else:
            p, targets = softmax(margins, axis=1), data.y[:, None] == np.arange(n_outputs)

        def product(vector):
            vector = vector.reshape(theta.shape)
            moved = p * (X @ vector[1:] + vector[0])
            return gather(X, moved - p * moved.sum(axis=1, keepdims=True), vector[1:])

        diagonal = gather(X.power(2) if data.is_sparse else X**2, p * (1 - p), 1.0)
        operator = partial(LinearOperator, (theta.size, theta.size), dtype=np.float64)
        step, _ = cg(
            operator(product),
            gather(X, p - targets, theta[1:]),
            rtol=1e-3,
            maxiter=int(np.clip(_CG_WORK // ((X.size + len(theta)) * n_outputs), *_CG_STEPS)),
            M=operator(lambda vector: vector / diagonal),
        )
        return step.reshape(theta.shape)

    def _newton(self, coef, intercept):
        table, basis = self._data.X, None
        if table.shape[1] > len(table):
            # The optimum lies in the span of the rows, where the Hessian is only n x n.
            basis, triangle = np.linalg.qr(table.T.astype(np.float64))
            table, coef = triangle.T, coef @ basis
        theta = np.append(intercept, coef)
        ridge = np.append(0.0, np.full(len(coef), self._data.l2))
        for _ in range(20):
            gradient, hessian = ridge * theta, np.diag(ridge)
            for X, y, weights in self._blocks(table):
                design = np.column_stack([np.ones(len(X)), X])
                p = (1 + np.tanh(design @ theta / 2)) / 2
                gradient += (weights * (p - y)) @ design
                design *= np.sqrt(weights * p * (1 - p))[:, None]
                hessian += design.T @ design
            step = np.linalg.solve(hessian, gradient)
            objective = self._objective(theta[1:] if basis is None else basis @ theta[1:], theta[0])
            decrease = gradient @ step / 2
            # This close, the quadratic model's own error is below rounding.
            if decrease < 1e-9 * objective:
                return objective - decrease
            theta -= step
        raise RuntimeError(_LOST)
