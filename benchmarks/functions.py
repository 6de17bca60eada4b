"""Print the speed-up of the single functions, at each size and on each kind of input.

Each is raced against every peer that gives its result, and the fastest of those counts.
"""

import argparse
from functools import partial

import numpy as np
from scipy import sparse, special
from sklearn._loss import HalfBinomialLoss, HalfMultinomialLoss
from sklearn.linear_model._linear_loss import LinearModelLoss

import fastlogreg as flr
from fastlogreg._cpu_limits import default_threads

from . import baselines, datasets
from .compare import _duration, prepare_process
from .timing import race
from .workloads import _predict_proba, trial_coef

# scikit-learn's OpenMP threads can lose more by contending with those of BLAS than they gain.
_THREADS = {1, default_threads()}
SIZES = (10, 1000, 30_000, 1_000_000)
VECTORS = {
    "float64": lambda z: z,
    "float32": lambda z: z.astype(np.float32),
    "strided": lambda z: z.repeat(2, axis=0)[::2],
}
DENSE = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
}
SPARSE = {"CSR": sparse.csr_matrix, "CSC": sparse.csc_matrix}
TABLES = {
    "32x10": partial(datasets.generate, 32, 10),
    "256x300": partial(datasets.generate, 256, 300),
    "7000x45": partial(datasets.generate, 7000, 45),
    "2500x1500": partial(datasets.generate, 2500, 1500),
    "300000x3": partial(datasets.generate, 300_000, 3),
    "64x20, 3 classes": partial(datasets.many_classes, 64, 20, 3),
    "50000x30, 5 classes": partial(datasets.many_classes, 50_000, 30, 5),
    "8000x500, 12 classes": partial(datasets.many_classes, 8000, 500, 12),
    "4000x300, 100 classes": partial(datasets.many_classes, 4000, 300, 100),
    "3000x5000, sparse": partial(datasets.text, 3000, 5000, 20),
    "60000x25000, sparse": partial(datasets.text, 60_000, 25_000, 35),
    "20000x10000, sparse, 7 classes": partial(datasets.text, 20_000, 10_000, 35, 7),
}


def sigmoids(z):
    return flr.sigmoid, special.expit, lambda z: 1 / (1 + np.exp(-z))


def _log_sigmoids(z):
    return flr.log_sigmoid, special.log_expit, lambda z: -np.logaddexp(0, -z)


def _log_losses(z):
    classes = z.shape[1] if z.ndim == 2 else 2
    y = np.random.default_rng(0).integers(classes, size=len(z)).astype(z.dtype)
    loss = HalfMultinomialLoss(n_classes=classes) if z.ndim == 2 else HalfBinomialLoss()
    peers = [lambda z, n=n: loss(y, np.ascontiguousarray(z), n_threads=n) for n in _THREADS]
    if z.ndim == 1:
        peers.append(partial(baselines._mean_loss, y))
    return lambda z: flr.log_loss(y, logits=z), *peers


def passes(data):
    coef, y, many = trial_coef(data), data.y.astype(data.X.dtype), data.n_classes > 2
    loss = HalfMultinomialLoss(n_classes=data.n_classes) if many else HalfBinomialLoss()
    # A float64 point would make scikit-learn convert a float32 X.
    point = np.insert(coef, coef.shape[-1], 0, axis=-1).astype(data.X.dtype, order="F")
    theirs = LinearModelLoss(loss, fit_intercept=True).loss_gradient
    return (
        partial(flr.loss_and_gradient, data.X, y, coef),
        *(partial(theirs, point, data.X, y, n_threads=n) for n in _THREADS),
    )


def predictions(data):
    theirs = baselines.sklearn_predict_proba(data)
    # As a fit on this X would leave them.
    model = theirs.func.__self__
    model.coef_ = model.coef_.astype(data.X.dtype)
    model.intercept_ = model.intercept_.astype(data.X.dtype)
    return _predict_proba(data), theirs


def _cell(name, calls):
    ours, *peers = race(calls, 1)
    return f"{name} {_duration(ours)} {min(peers) / ours:.1f}x"


def _vector_rows(contenders, columns=()):
    if contenders is not _log_losses:
        yield "scalar", [_cell("float", [partial(each, 0.3) for each in contenders(0.3)])]
    for size in SIZES:
        z = 3 * np.random.default_rng(0).standard_normal((size, *columns))
        stored = {name: store(z) for name, store in VECTORS.items()}
        calls = {name: [partial(each, z) for each in contenders(z)] for name, z in stored.items()}
        yield "x".join(map(str, z.shape)), [_cell(*each) for each in calls.items()]


def _table_rows(contenders, wanted):
    for shape, make in TABLES.items():
        if shape.startswith(wanted):
            data = make()
            stores = (SPARSE if data.is_sparse else DENSE).items()
            yield (
                shape,
                [
                    _cell(name, contenders(datasets.Data(store(data.X), data.y)))
                    for name, store in stores
                ],
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", default=[""], help="starts of their names")
    parser.add_argument("--shapes", nargs="*", default=[""], help=f"starts of: {'; '.join(TABLES)}")
    options = parser.parse_args()
    tables = {
        "sigmoid": _vector_rows(sigmoids),
        "log_sigmoid": _vector_rows(_log_sigmoids),
        "log_loss": _vector_rows(_log_losses),
        "log_loss, 5 classes": _vector_rows(_log_losses, (5,)),
        "loss_and_gradient": _table_rows(passes, tuple(options.shapes)),
        "predict_proba": _table_rows(predictions, tuple(options.shapes)),
    }
    print(prepare_process())
    print("\n| Function | Shape | Time and speed-up |\n|---|---|---|")
    for name, rows in tables.items():
        for shape, cells in rows if name.startswith(tuple(options.functions)) else ():
            print(f"| {name} | {shape} | {', '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
