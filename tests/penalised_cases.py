"""Seeded penalised problems that cross the options with awkward data."""

import numpy as np
from scipy import sparse


def correlated(rng, n_rows, n_columns):
    shared = rng.standard_normal((n_rows, 3)) @ rng.standard_normal((3, n_columns))
    return (shared * rng.choice([0.0, 1.0, 3.0]) + rng.standard_normal((n_rows, n_columns))) / 2


def draw_labels(rng, X, classes):
    coef = rng.standard_normal((X.shape[1], classes)) * (rng.random((X.shape[1], 1)) < 0.4)
    margins = X @ coef
    margins = 2 * (margins - margins.mean(axis=0)) / (margins.std() or 1.0)
    y = np.argmax(margins + rng.gumbel(size=margins.shape), axis=1)
    y[:classes] = np.arange(classes)
    return y


def problem(seed, shapes=((40, 3), (300, 12), (30, 80), (2000, 30), (120, 500))):
    """X, y and keywords for `fit`. An optimum always exists."""
    rng = np.random.default_rng(seed)

    def maybe(chance=0.3):
        return rng.random() < chance

    n_rows, n_columns = shapes[rng.integers(len(shapes))]
    classes = rng.choice([2, 2, 2, 3, 4])
    X, is_sparse = correlated(rng, n_rows, n_columns), maybe()
    if is_sparse:
        X *= rng.random(X.shape) < np.maximum(0.5 / np.arange(1, n_columns + 1), 2 / n_rows)
    if maybe(0.2):
        X[:, -3:] = rng.integers(3, size=(n_rows, 1)) == np.arange(3)
    y = draw_labels(rng, X, classes)
    options = {"fit_intercept": not maybe(0.15), "scale_penalty": maybe()}
    if maybe():
        X *= 10 ** rng.uniform(-2, 3, n_columns)
    if maybe(0.2) and options["fit_intercept"]:
        X[:, 0] = 1.7e9 + 1e4 * rng.standard_normal(n_rows)
    if maybe(0.2):
        X[:, 1] = X[:, 2] * rng.choice([1.0, -2.0])
    if maybe(0.15) and (options["fit_intercept"] or not options["scale_penalty"]):
        X[:, 2] = rng.choice([0.0, 3.0])
    if maybe():
        weights = rng.lognormal(size=n_rows) * (rng.random(n_rows) < 0.9)
        options["sample_weight"] = np.where(np.arange(n_rows) < classes, 1.0, weights)
    if maybe(0.2):
        options["offset"] = rng.standard_normal((n_rows, classes)[: 1 + (classes > 2)])
    if maybe():
        options["penalty_factor"] = rng.lognormal(size=n_columns)
        if n_rows >= 300 and not is_sparse:
            options["penalty_factor"][rng.integers(n_columns - 3, size=2)] = 0.0
    if maybe():
        spreads = np.where(X.std(axis=0) > 1e-9, X.std(axis=0), 1.0)
        lower = rng.choice([-np.inf, -0.2, 0.0, 0.01], n_columns) / spreads
        upper = np.maximum(lower, rng.choice([np.inf, np.inf, 0.3, 0.0], n_columns) / spreads)
        options["bounds"] = (0.0, None) if maybe() else (lower, upper)
    if classes == 2 and maybe(0.1):
        y = 0.8 * y + 0.15 * rng.random(n_rows)
    strength, share = np.sqrt(n_rows) * 10 ** rng.uniform(-2.5, 0), rng.choice([1, 1, 1, 0.5, 0])
    options |= {"l1": strength * share, "l2": strength * (1 - share)}
    X = X.astype(np.float32) if maybe(0.15) else X
    if is_sparse:
        return sparse.csr_array(X), y, options
    return np.asfortranarray(X) if maybe() else X, y, options
