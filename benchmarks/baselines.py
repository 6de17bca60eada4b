"""What a pass and the single functions are measured against. Each returns the call to time."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numba
import numpy as np

from .workloads import LEARNING_RATE, trial_coef

_pool = cache(ThreadPoolExecutor)


@numba.njit(nogil=True, fastmath=True)
def _sum(values):
    # In the array's own type: widening float32 would make the floor slower than memory.
    total = values.dtype.type(0)
    for index in range(len(values)):
        total += values[index]
    return total


def read(data, threads):
    """Read X and y once: the floor under any pass."""
    shares = [np.array_split(array.ravel("K"), threads) for array in (data.X, data.y)]

    def share(index):
        return sum(_sum(parts[index]) for parts in shares)

    def call():
        others = _pool(threads).map(share, range(1, threads))
        return share(0) + sum(others)

    return call


def sklearn_pass(data, threads):
    from sklearn._loss import HalfBinomialLoss
    from sklearn.linear_model._linear_loss import LinearModelLoss

    loss = LinearModelLoss(HalfBinomialLoss(), fit_intercept=True)
    # A float64 point would make it convert a float32 X.
    theta = np.append(trial_coef(data), 0).astype(data.X.dtype)
    return partial(loss.loss_gradient, theta, data.X, data.y, n_threads=threads)


def _mean_loss(y, margins):
    return np.mean(np.logaddexp(0, margins) - y * margins)


def numpy_descend(data, steps):
    """The same steps as `gradient_descent`, with the same history of the cost."""

    def call():
        X, y = data.X, data.y
        coef, intercept, history = np.zeros(X.shape[1]), 0.0, []
        for _ in range(steps):
            margins = X @ coef + intercept
            history.append(_mean_loss(y, margins))
            residuals = 1 / (1 + np.exp(-margins)) - y
            coef -= LEARNING_RATE * (residuals @ X) / len(y)
            intercept -= LEARNING_RATE * residuals.mean()
        return coef, intercept, history

    return call


def scipy_sigmoid(data):
    from scipy.special import expit

    return partial(expit, data.X[:, 0])


def numpy_log_loss(data):
    return partial(_mean_loss, data.y, data.X[:, 0])


def sklearn_predict_proba(data):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression()
    model.coef_ = np.atleast_2d(trial_coef(data))
    if data.is_sparse:
        # As its own lbfgs leaves them; SciPy would otherwise copy them for every product.
        model.coef_ = np.asfortranarray(model.coef_)
    model.intercept_, model.classes_ = np.zeros(len(model.coef_)), np.arange(data.n_classes)
    return partial(model.predict_proba, data.X)
