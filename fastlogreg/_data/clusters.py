"""The middle of a clustered sandwich, for rows that are all in memory."""

import functools

import numpy as np

from .._kernels.matrices import add_rows
from .._matrices import cross_product, multiply
from .._types import Array, Floats
from .binary import BinaryData
from .information import Rows, panels, sum_runs

# Clusters may be as many as rows, so only a band of their scores is held at a time.
_BAND_BYTES = 2**22
_RUN_ELEMENTS = 2**21


def cluster_middle(point: Rows, root: Floats, clusters: Array, data: BinaryData) -> Floats:
    """The upper triangle of Σ outer(score @ root), where a score is one cluster's gradient."""
    table, size, count = data.table, len(root), int(clusters.max()) + 1
    residuals = np.concatenate(table.map_strata(functools.partial(point.residuals, data)))
    band, units = _BAND_BYTES // (8 * size), (data.stored_center, data.features.scale[1:])

    def band_middle(first: int, members: Array) -> Floats:
        height = min(band, count - first)

        def run(here: slice) -> Floats:
            scores, rows = np.zeros((height, size)), members[here]
            given, targets = residuals[rows], clusters[rows] - first
            for at, panel in panels(table, rows, given * given, *units):
                add_rows(panel, np.sign(given[at]), targets[at], scores)
            return scores

        step = _RUN_ELEMENTS // size
        scores = sum_runs(run, len(members), step, height * size, table.threads())
        whitened = multiply(scores, root, data.n_threads, triangular=True)
        return cross_product(whitened, data.n_threads)

    # NumPy sorts narrow integers by radix.
    bands = (clusters // band).astype(np.min_scalar_type(count // band))
    members = np.split(bands.argsort(kind="stable"), np.bincount(bands).cumsum()[:-1])
    return sum(map(band_middle, range(0, count, band), members), np.zeros((size, size)))
