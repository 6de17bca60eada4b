"""Robust and clustered covariances."""

import functools

import numpy as np

from ..._data.clusters import cluster_middle
from ..._linalg import PRECISION
from ..._matrices import factor_without, multiply, symmetric
from ..._types import Array, Floats
from .likelihood import Likelihood
from .whitening import Whitening, remeasure


def sandwich_root(
    likelihood: Likelihood,
    values: Floats,
    inverse: Whitening,
    n_rows: float,
    clusters: Array | None,
) -> Floats:
    """R for which R @ R.T is H⁻¹ M H⁻¹, where M sums the outer products of the scores."""
    rows, root, n_threads = likelihood.rows(values), inverse.root, likelihood.data.n_threads
    size, rank = len(root), int((~inverse.dropped).sum())
    if n_rows <= rank:
        raise ValueError(
            f"Robust errors need more rows than estimates, but X has {n_rows:.0f} rows with "
            f"weight for {rank}."
        )
    if clusters is None:
        middle = symmetric(likelihood.gram(rows.squared_residuals)[1])
        for _ in range(2):
            middle = multiply(middle.T, root, n_threads, triangular=True)
        products = likelihood.products(rows.squared_residuals)
        remeasure(middle, root, inverse.weak, products, n_threads)
    else:
        middle = likelihood.sum_parts(functools.partial(cluster_middle, rows, root, clusters))
        count = int(clusters.max()) + 1
        middle *= count / (count - 1) * (n_rows - 1) / (n_rows - rank)
    factor = factor_without(
        middle, inverse.dropped, np.zeros(size), PRECISION[np.float64], n_threads
    )
    # With few clusters the middle has no full rank.
    factor.upper[:size][factor.lost] = 0.0
    return multiply(root, factor.upper[:size, :size].T, n_threads)
