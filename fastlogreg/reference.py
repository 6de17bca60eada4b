"""The package's maths in plain NumPy: slow, unchecked, and short enough to verify by eye.

Arguments mean what they do in the package. Labels are in [0, 1], and all is done in float64.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = [
    "fit",
    "gradient_descent",
    "hessian",
    "log_loss",
    "log_sigmoid",
    "loss_and_gradient",
    "sigmoid",
]

Floats = NDArray[np.float64]


def _floats(values: ArrayLike) -> Floats:
    return np.asarray(values, np.float64)


def _weights(sample_weight: ArrayLike | None, n_rows: int) -> Floats:
    return np.ones(n_rows) * _floats(1 if sample_weight is None else sample_weight)


def _margins(X: Floats, coef: ArrayLike, intercept: float, offset: ArrayLike | None) -> Floats:
    return X @ _floats(coef) + intercept + _floats(0 if offset is None else offset)


def sigmoid(z: ArrayLike) -> Floats:
    """1 / (1 + exp(-z)), arranged so that no exponent is positive."""
    z = _floats(z)
    return _floats(np.exp(np.minimum(z, 0)) / (1 + np.exp(-np.abs(z))))


def log_sigmoid(z: ArrayLike) -> Floats:
    """-log(1 + exp(-z)), arranged so that no exponent is positive."""
    z = _floats(z)
    return _floats(np.minimum(z, 0) - np.log1p(np.exp(-np.abs(z))))


def log_loss(y: ArrayLike, *, logits: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
    """The weighted mean of -y log(p) - (1 - y) log(1 - p), for finite logits."""
    y, z = _floats(y), _floats(logits)
    losses = -y * log_sigmoid(z) - (1 - y) * log_sigmoid(-z)
    return float(np.average(losses, weights=_weights(sample_weight, len(y))))


def loss_and_gradient(
    X: ArrayLike,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: float = 0.0,
    *,
    l2: float = 0.0,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> tuple[float, Floats, float]:
    """The objective J, its gradient in `coef` and its derivative in `intercept`."""
    X, y, coef = _floats(X), _floats(y), _floats(coef)
    w, z = _weights(sample_weight, len(X)), _margins(X, coef, intercept, offset)
    J = log_loss(y, logits=z, sample_weight=w) + l2 / 2 * (coef @ coef) / w.sum()
    # This is p - y, but it does not cancel as p nears y.
    residuals = w * ((1 - y) * sigmoid(z) - y * sigmoid(-z))
    return float(J), (X.T @ residuals + l2 * coef) / w.sum(), float(residuals.sum() / w.sum())


def hessian(
    X: ArrayLike,
    coef: ArrayLike,
    intercept: float = 0.0,
    *,
    l2: float = 0.0,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Floats:
    """The second derivatives of J, with the intercept first. Labels play no part in them."""
    X = _floats(X)
    w, z = _weights(sample_weight, len(X)), _margins(X, coef, intercept, offset)
    design = np.column_stack((np.ones(len(X)), X))
    curvatures = w * sigmoid(z) * sigmoid(-z)
    penalty = np.diag([0.0] + [l2] * X.shape[1])
    return _floats(((design.T * curvatures) @ design + penalty) / w.sum())


def gradient_descent(
    X: ArrayLike,
    y: ArrayLike,
    *,
    learning_rate: float,
    standardize: bool = True,
    tol: float = 1e-10,
    max_iter: int = 10_000,
    l2: float = 0.0,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> tuple[Floats, float, Floats]:
    """(coef, intercept, history) from θ ← θ - learning_rate * ∇J, starting at zero.

    To standardize, no column may be constant, and weights count as repeated rows.
    """
    X = _floats(X)
    w = _weights(sample_weight, len(X))
    mean, spread = np.zeros(X.shape[1]), np.ones(X.shape[1])
    if standardize:
        mean = w @ X / w.sum()
        spread = np.sqrt(w @ (X - mean) ** 2 / (w.sum() - 1))
    centred = X - mean

    def evaluate(theta: Floats) -> tuple[float, Floats]:
        J, by_coef, by_intercept = loss_and_gradient(
            centred, y, theta[1:] / spread, theta[0], l2=l2, sample_weight=w, offset=offset
        )
        return J, np.append(by_intercept, by_coef / spread)

    theta = np.zeros(1 + X.shape[1])
    J, gradient = evaluate(theta)
    history = [J]
    for _ in range(max_iter):
        step = learning_rate * gradient
        theta -= step
        J, gradient = evaluate(theta)
        history.append(J)
        if np.abs(step).sum() < tol:
            break
    coef = theta[1:] / spread
    return coef, float(theta[0] - mean @ coef), np.array(history)


def fit(
    X: ArrayLike,
    y: ArrayLike,
    *,
    l2: float = 0.0,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    max_iter: int = 100,
) -> tuple[Floats, float]:
    """(coef, intercept) by Newton's method with step halving, where there is one optimum."""
    X = _floats(X)
    free = slice(0 if fit_intercept else 1, None)

    def evaluate(theta: Floats) -> tuple[float, Floats]:
        J, by_coef, by_intercept = loss_and_gradient(
            X, y, theta[1:], theta[0], l2=l2, sample_weight=sample_weight, offset=offset
        )
        return J, np.append(by_intercept, by_coef)

    theta = np.zeros(1 + X.shape[1])
    for _ in range(max_iter):
        J, gradient = evaluate(theta)
        H = hessian(X, theta[1:], theta[0], l2=l2, sample_weight=sample_weight, offset=offset)
        step = np.zeros_like(theta)
        step[free] = np.linalg.solve(H[free, free], gradient[free])
        # This close, rounding hides any fall in J, and a full step squares the error.
        if gradient @ step <= 1e-13 * J:
            theta -= step
            return theta[1:], float(theta[0])
        while evaluate(theta - step)[0] > J:
            step /= 2
        theta -= step
    raise RuntimeError(f"Newton's method found no optimum in {max_iter} steps.")
