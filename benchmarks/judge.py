"""How far a model is from the optimum, in float64 NumPy that shares nothing with a contender."""

import numpy as np

# Elements converted to float64 at a time.
_BLOCK = 2**22


class Judge:
    def __init__(self, data, coef, intercept):
        """`coef` and `intercept` only start the search for the optimum, and must be near it."""
        self._data = data
        self.optimum = self._newton(coef.astype(np.float64), float(intercept))

    def gap(self, coef, intercept):
        """(J - J*) / J*, cut off at rounding, and infinite for a broken model."""
        gap = self._objective(coef.astype(np.float64), float(intercept)) / self.optimum - 1
        return max(gap, 1e-16) if np.isfinite(gap) else np.inf

    def _blocks(self, X):
        data, step = self._data, max(X.shape[1], _BLOCK // X.shape[1])
        for start in range(0, len(X), step):
            rows = slice(start, start + step)
            weights = 1.0 if data.weights is None else data.weights[rows]
            yield X[rows].astype(np.float64, copy=False), data.y[rows], weights

    def _objective(self, coef, intercept):
        total = self._data.l2 / 2 * (coef @ coef)
        for X, y, weights in self._blocks(self._data.X):
            wrongness = (1 - 2 * y) * (X @ coef + intercept)
            losses = np.maximum(wrongness, 0) + np.log1p(np.exp(-np.abs(wrongness)))
            total += np.sum(weights * losses)
        return total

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
        raise RuntimeError("Newton's method found no optimum near the model that it was given.")
