"""The package's maths in plain NumPy: slow, unchecked, and short enough to verify by eye.

Arguments mean what they do in the package. X is dense, and all is done in float64. Labels are in
[0, 1] or, for the softmax, class indices; `coef` then has a row for each class.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = [
    "fit",
    "gradient_descent",
    "hessian",
    "log_loss",
    "log_sigmoid",
    "log_softmax",
    "loss_and_gradient",
    "sigmoid",
]

Floats = NDArray[np.float64]


def _floats(values: ArrayLike) -> Floats:
    return np.asarray(values, np.float64)


def _weights(sample_weight: ArrayLike | None, n_rows: int) -> Floats:
    return np.ones(n_rows) * _floats(1 if sample_weight is None else sample_weight)


def _margins(X: Floats, coef: ArrayLike, intercept: ArrayLike, offset: ArrayLike | None) -> Floats:
    return X @ _floats(coef).T + _floats(intercept) + _floats(0 if offset is None else offset)


def _zeros(X: Floats, y: ArrayLike) -> Floats:
    """The intercept and then the coefficients: in a row for each class, if a label exceeds 1."""
    last = _floats(y).max()
    return np.zeros((int(last) + 1, 1 + X.shape[1]) if last > 1 else 1 + X.shape[1])


def _joined(intercept: ArrayLike, coef: Floats) -> Floats:
    return np.concatenate((_floats(intercept)[..., None], coef), axis=-1)


def _plain(intercept: Floats) -> Any:
    return intercept if intercept.ndim else float(intercept)


def sigmoid(z: ArrayLike) -> Floats:
    """1 / (1 + exp(-z)), arranged so that no exponent is positive."""
    z = _floats(z)
    return _floats(np.exp(np.minimum(z, 0)) / (1 + np.exp(-np.abs(z))))


def log_sigmoid(z: ArrayLike) -> Floats:
    """-log(1 + exp(-z)), arranged so that no exponent is positive."""
    z = _floats(z)
    return _floats(np.minimum(z, 0) - np.log1p(np.exp(-np.abs(z))))


def log_softmax(z: ArrayLike) -> Floats:
    """z - log(sum(exp(z))) in each row, arranged so that no exponent is positive."""
    z = _floats(z)
    z = z - z.max(axis=1, keepdims=True)
    # The top class adds exactly 1 to the sum, which would round the others away.
    others = np.exp(np.sort(z, axis=1)[:, :-1]).sum(axis=1, keepdims=True)
    return _floats(z - np.log1p(others))


def log_loss(y: ArrayLike, *, logits: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
    """The weighted mean of -y log(p) - (1 - y) log(1 - p), or of -log(p[y]), for finite logits."""
    y, z = _floats(y), _floats(logits)
    if z.ndim == 2:
        losses = -log_softmax(z)[np.arange(len(y)), y.astype(int)]
    else:
        losses = -y * log_sigmoid(z) - (1 - y) * log_sigmoid(-z)
    return float(np.average(losses, weights=_weights(sample_weight, len(y))))


def loss_and_gradient(
    X: ArrayLike,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: ArrayLike = 0.0,
    *,
    l2: float = 0.0,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> tuple[float, Floats, Any]:
    """The objective J, its gradient in `coef` and its derivative in `intercept`."""
    X, y, coef = _floats(X), _floats(y), _floats(coef)
    w, z = _weights(sample_weight, len(X)), _margins(X, coef, intercept, offset)
    J = log_loss(y, logits=z, sample_weight=w) + l2 / 2 * np.vdot(coef, coef) / w.sum()
    # Both are p - y, but do not cancel as p nears y.
    if z.ndim == 2:
        log_p, own = log_softmax(z).T, np.arange(len(coef))[:, None] == y
        residuals = w * np.where(own, np.expm1(log_p), np.exp(log_p))
    else:
        residuals = w * ((1 - y) * sigmoid(z) - y * sigmoid(-z))
    by_intercept = _plain(residuals.sum(axis=-1) / w.sum())
    return float(J), (residuals @ X + l2 * coef) / w.sum(), by_intercept


def hessian(
    X: ArrayLike,
    coef: ArrayLike,
    intercept: ArrayLike = 0.0,
    *,
    l2: float = 0.0,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Floats:
    """The second derivatives of J, class by class, intercept first. Labels play no part in them."""
    X = _floats(X)
    w, z = _weights(sample_weight, len(X)), _margins(X, coef, intercept, offset)
    design = np.column_stack((np.ones(len(X)), X))
    if z.ndim == 2:
        p = np.exp(log_softmax(z)).T
        curvatures = p[:, None] * (np.eye(len(p))[:, :, None] - p)
    else:
        curvatures = (sigmoid(z) * sigmoid(-z))[None, None]
    blocks = [[(design.T * (w * each)) @ design for each in row] for row in curvatures]
    penalty = np.diag(([0.0] + [l2] * X.shape[1]) * len(blocks))
    return _floats((np.block(blocks) + penalty) / w.sum())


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
) -> tuple[Floats, Any, Floats]:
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
            centred,
            y,
            theta[..., 1:] / spread,
            theta[..., 0],
            l2=l2,
            sample_weight=w,
            offset=offset,
        )
        return J, _joined(by_intercept, by_coef / spread)

    theta = _zeros(X, y)
    J, gradient = evaluate(theta)
    history = [J]
    for _ in range(max_iter):
        step = learning_rate * gradient
        theta -= step
        J, gradient = evaluate(theta)
        history.append(J)
        if np.abs(step).sum() < tol:
            break
    coef = theta[..., 1:] / spread
    return coef, _plain(theta[..., 0] - coef @ mean), np.array(history)


def fit(
    X: ArrayLike,
    y: ArrayLike,
    *,
    l2: float = 0.0,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    max_iter: int = 100,
) -> tuple[Floats, Any]:
    """(coef, intercept) by Newton's method with step halving, where there is one optimum."""
    X = _floats(X)

    def evaluate(theta: Floats) -> tuple[float, Floats]:
        J, by_coef, by_intercept = loss_and_gradient(
            X, y, theta[..., 1:], theta[..., 0], l2=l2, sample_weight=sample_weight, offset=offset
        )
        return J, _joined(by_intercept, by_coef)

    theta = _zeros(X, y)
    width = theta.shape[-1]
    free = (np.arange(theta.size) % width > 0) | fit_intercept
    for _ in range(max_iter):
        J, gradient = evaluate(theta)
        H = hessian(
            X, theta[..., 1:], theta[..., 0], l2=l2, sample_weight=sample_weight, offset=offset
        )
        if theta.ndim == 2:
            # Moving all classes together changes no probability. This keeps their sum at zero.
            H += np.kron(np.ones((len(theta), len(theta))), np.diag(H.diagonal()[:width]))
        step = np.zeros_like(theta)
        step.flat[free] = np.linalg.solve(H[free][:, free], gradient.flat[free])
        # This close, rounding hides any fall in J, and a full step squares the error.
        if np.vdot(gradient, step) <= 1e-13 * J:
            theta -= step
            return theta[..., 1:], _plain(theta[..., 0])
        while evaluate(theta - step)[0] > J:
            step /= 2
        theta -= step
    raise RuntimeError(f"Newton's method found no optimum in {max_iter} steps.")
