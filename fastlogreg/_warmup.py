"""`warmup`: compile ahead of the first call."""

import itertools
from typing import Any

import numpy as np

from ._data.low_rank import condensed
from ._data.pieces import Pieces
from ._fit import fit
from ._gradient_descent import gradient_descent
from ._kernels.sparse import TERMS, product_lengths
from ._losses import log_loss, loss_and_gradient
from ._sigmoid import sigmoid
from ._types import Array

_FLOATS: tuple[Any, ...] = (np.float64, np.float32)
_INDICES: tuple[Any, ...] = (np.int32, np.int64)
# Rows, columns and the columns' distance from zero. Each takes a route with kernels of its own.
_PROBLEMS = (
    (200, 3, 0.0),
    (200, 3, 1000.0),  # centred as it is read
    (30_000, 2, 0.0),  # a thinned Hessian
    (600, 100, 0.0),  # float32 panels
    (20, 300, 0.0),  # the row space
)
# Sparse rows, columns, the share that is stored, the classes, and the first column's distance.
_SPARSE_PROBLEMS = (
    (400, 40, 0.05, 2, 0.0),  # a Hessian from pairs of entries
    (600, 100, 1.0, 2, 0.0),  # float32 panels
    (200, 3, 1.0, 3, 0.0),  # the softmax, and float64 panels
    (600, 2100, 0.1, 2, 0.0),  # the search for fields
    (20, 2100, 1.0, 2, 1e4),  # a centred column with gaps
)


class _Compressed:
    """As much of a CSR matrix as a fit reads: importing SciPy's adds a warning filter."""

    format, ndim = "csr", 2

    def __init__(self, dense: Array, index_type: Any) -> None:
        rows, columns = dense.nonzero()
        self.shape, self.dtype = dense.shape, dense.dtype
        self.data, self.indices = dense[rows, columns], columns.astype(index_type)
        self.indptr = rows.searchsorted(np.arange(len(dense) + 1))

    def tocsr(self) -> "_Compressed":
        return self


def _call_each(X: Any, y: Array) -> None:
    # One thread, so that none is left behind. The penalty makes sure of an optimum, and so of no
    # warning: silencing one would change the filters of the host's other threads.
    model = fit(X, y, l2=1.0, n_threads=1)
    gradient_descent(X, y, l2=1.0, init=model, callback=lambda _: True, n_threads=1)
    loss_and_gradient(X, y, model.coef, model.intercept, n_threads=1)
    model.predict_proba(X, n_threads=1)
    model.predict(X, n_threads=1)
    log_loss(y, logits=model.decision_function(X, n_threads=1))


def _warm_lasso(generator: np.random.Generator) -> None:
    from ._path import fit_path

    for dtype in _FLOATS:
        X, y = generator.standard_normal((20, 500)).astype(dtype), np.arange(20) % 2
        fit(X, y, l1=1.0, n_threads=1)
        fit_path(X, y, strengths=2, n_threads=1)
        fit(X[:, :3], np.arange(20) % 3, l1=1.0, n_threads=1)
    # A free column keeps a path out of the compiled loop.
    X, y = generator.standard_normal((200, 3)), np.arange(200) % 2
    fit_path(X, y, strengths=9, min_ratio=0.1, penalty_factor=[0, 1, 1], n_threads=1)


def _warm_on_no_rows() -> None:
    """A fit would need SciPy to reach these."""
    from ._kernels.coordinates import STEPS, descend
    from ._kernels.selection import keep_columns

    vector, matrix, starts = np.empty(0), np.empty((0, 0)), np.zeros(2, np.int64)
    for dtype, index_type in itertools.product(_FLOATS, _INDICES):
        values, places = np.empty(0, dtype), np.empty(0, np.int32)
        rows = values, np.empty(0, index_type), starts, vector, TERMS
        keep_columns(rows, places, values, places, starts[:0])
        product_lengths(rows, matrix, matrix, vector)
        if index_type is np.int32:  # only 2^31 rows need the other
            moves = np.empty((STEPS, 0))
            descend(rows, matrix, matrix, matrix, matrix, 0.0, 0.0, starts[:0], matrix, moves)


def warmup() -> None:
    """Compile every CPU kernel that any call can need, and store it in the disk cache.

    Without this, each kernel is compiled when first needed. Run it while building an image, or
    in a server before it forks its workers. With a full cache it only loads the kernels.
    """
    from ._inference import infer

    for dtype in _FLOATS:
        sigmoid(np.zeros(1, dtype))
        log_loss([0], logits=np.zeros((1, 3), dtype))
        Pieces([np.zeros(1)], (1, 1), dtype).whole(1)
    sigmoid(0.0)
    generator = np.random.default_rng(0)
    for dtype, (n_rows, n_features, center) in itertools.product(_FLOATS, _PROBLEMS):
        # Correlated, or the diagonal would serve them all.
        values = generator.standard_normal((n_rows, n_features))
        values += generator.standard_normal((n_rows, 1))
        y = generator.random(n_rows) < sigmoid(values[:, 0])
        rows = (values + center).astype(dtype)
        _call_each(rows, y)
        _call_each(np.asfortranarray(rows), y)
    # The softmax reads a dense X with any strides.
    for dtype, shape in itertools.product(_FLOATS, ((200, 3), (2000, 40))):
        _call_each(generator.standard_normal(shape, dtype), np.arange(shape[0]) % 3)
    condensed(generator.standard_normal((4, 4)), 2, 1)
    _warm_lasso(generator)
    _warm_on_no_rows()
    rows, y = generator.standard_normal((200, 3)), np.arange(200) % 2
    infer(rows, y, clusters=np.arange(200) % 7, n_threads=1).model.predict_proba(rows[:1])
    infer(rows[:, [0, 0]], y, n_threads=1)  # collinear columns take the general route

    for dtype, index_type, (n_rows, n_features, share, classes, center) in itertools.product(
        _FLOATS, _INDICES, _SPARSE_PROBLEMS
    ):
        values = generator.standard_normal((n_rows, n_features)).astype(dtype)
        values[:, 0] += center
        stored = generator.random(values.shape) < share
        stored[0, 0] = False
        X = _Compressed(values * stored, index_type)
        _call_each(X, np.arange(n_rows) % classes)
