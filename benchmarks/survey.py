"""Print the speed-up of each function through each interface, on shapes that nothing is tuned on.

The fastest peer and its loosest good tolerance are found on a float64 array. That peer then gets
the same input as fastlogreg, or the array where it takes no such input.
"""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import fastlogreg as flr

from . import datasets
from .compare import _duration, _print_cells, prepare_process
from .judge import Judge
from .peers import search_all
from .timing import burst, race

SHAPES = {
    "300x7": partial(datasets.generate, 300, 7),
    "6000x35": partial(datasets.generate, 6000, 35, kind="raw"),
    "80000x14": partial(datasets.generate, 80_000, 14),
    "3000x400": partial(datasets.generate, 3000, 400),
    "600000x45": partial(datasets.generate, 600_000, 45),
    "1200x900": partial(datasets.generate, 1200, 900),
    "800x2500": partial(datasets.generate, 800, 2500),
    "4000x70, uncorrelated": partial(datasets.uncorrelated, 4000, 70),
    "35000x350, uncorrelated": partial(datasets.uncorrelated, 35_000, 350),
    "35000x350, uncorrelated, no penalty": partial(datasets.uncorrelated, 35_000, 350, l2=0.0),
    "150x4, 3 classes": partial(datasets.many_classes, 150, 4, 3),
    "9000x24, 4 classes": partial(datasets.many_classes, 9000, 24, 4),
    "120000x40, 6 classes": partial(datasets.many_classes, 120_000, 40, 6),
    "3500x130, 15 classes": partial(datasets.many_classes, 3500, 130, 15),
    "7000x320 embeddings, 30 classes": partial(
        datasets.many_classes, 7000, 320, 30, kind="embeddings"
    ),
    "2500x6000, sparse": partial(datasets.text, 2500, 6000, 30),
    "9000x12000, sparse, 7 classes": partial(datasets.text, 9000, 12_000, 35, 7),
    "60000x50000, sparse, hashed": partial(datasets.hashed, 60_000, 50_000, 14),
    "40000x15000, sparse": partial(datasets.text, 40_000, 15_000, 25),
}
DENSE = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "Polars": pl.DataFrame,
}
SPARSE = {"CSR": sparse.csr_matrix, "CSC": sparse.csc_matrix}
_BATCH_ROWS = 100_000


def _ratio(ours, theirs):
    seconds, peer_seconds = race([ours, theirs], 2)
    return f"{peer_seconds / seconds:.1f}x"


def _batches(data):
    runs = [slice(at, at + _BATCH_ROWS) for at in range(0, len(data.y), _BATCH_ROWS)]
    parts = [(data.X[run], data.y[run]) for run in runs]
    return flr.Batches(lambda: iter(parts))


def fastest_peer(data):
    """fastlogreg's time, and the search that found the fastest peer."""
    fit = partial(flr.fit, data.X, data.y, l2=data.l2)
    tight, seconds = fit(tol=1e-13), burst(fit)
    searches = search_all(data, Judge(data, tight.coef, tight.intercept), seconds, 1, 20, None)
    return seconds, min(searches, key=lambda search: search.seconds)


def _row(data):
    fit, (seconds, best) = partial(flr.fit, l2=data.l2), fastest_peer(data)
    fits, predictions = [], []
    for name, store in (SPARSE if data.is_sparse else DENSE).items():
        X = store(data.X)
        theirs = partial(best.peer.fit, replace(data, X=X), best.tol)
        fits.append(f"{name} {_ratio(partial(fit, X, data.y), theirs)}")
        models = fit(X, data.y), LogisticRegression(max_iter=1).fit(X, data.y)
        predictions.append(f"{name} {_ratio(*(partial(m.predict_proba, X) for m in models))}")
    fits.append(
        f"estimator {_ratio(partial(flr.LogisticRegression().fit, data.X, data.y), best.call)}"
    )
    if len(data.y) > _BATCH_ROWS:
        fits.append(f"batches {_ratio(partial(fit, _batches(data)), best.call)}")
    return _duration(seconds), best.peer.name, ", ".join(fits), ", ".join(predictions)


def print_table(description, makers, headings, cells_of):
    """A row for each maker whose name starts with one on the command line."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", default=[""], help=f"starts of: {'; '.join(makers)}")
    wanted = tuple(parser.parse_args().names)
    print(prepare_process(), end="\n\n")
    _print_cells(headings)
    _print_cells(["---"] * len(headings))
    for name, make in makers.items():
        if name.startswith(wanted):
            _print_cells((name, *cells_of(make())))


def main():
    headings = "Shape", "`fit`", "Fastest peer", "Speed-up of `fit`", "Of `predict_proba`"
    print_table(__doc__, SHAPES, headings, _row)


if __name__ == "__main__":
    main()
