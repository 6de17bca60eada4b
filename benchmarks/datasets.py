"""Seeded data with correlated columns, and the public tables."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

# Elements generated at a time, so that a process's peak memory is little more than X.
_BLOCK = 2**19


class MissingDataError(NotImplementedError):
    """A public table is absent. asv skips a benchmark whose setup raises the base class."""


@dataclass(frozen=True)
class Data:
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None
    l2: float = 1.0

    @property
    def total_weight(self):
        return len(self.y) if self.weights is None else self.weights.sum()


def _correlated_blocks(rng, n_rows, n_columns, n_factors):
    """Rows of unit-variance columns: 80% shared factors, the k-th of variance 1/k, 20% noise."""
    loadings = rng.standard_normal((n_factors, n_columns))
    loadings /= np.sqrt(np.arange(1, n_factors + 1))[:, None]
    loadings = (loadings * 0.8**0.5 / np.linalg.norm(loadings, axis=0)).astype(np.float32)
    step = max(1, _BLOCK // n_columns)
    for start in range(0, n_rows, step):
        count = min(step, n_rows - start)
        block = rng.standard_normal((count, n_factors), np.float32) @ loadings
        block += 0.2**0.5 * rng.standard_normal(block.shape, np.float32)
        yield slice(start, start + count), block


def generate(
    n_rows,
    n_columns,
    dtype="float64",
    order="C",
    *,
    kind="plain",
    label_dtype="int64",
    sort=False,
    weighted=False,
    l2=1.0,
):
    """Correlated columns, and labels drawn from a logistic model of them.

    `kind` is "plain"; "raw", with normal, log-normal and indicator columns in thirds, units over
    six orders of magnitude and about 4% positives; or "embeddings", unit rows with a common mean.
    """
    rng = np.random.default_rng([0, n_columns])
    X, margins = np.empty((n_rows, n_columns), dtype, order), np.empty(n_rows, np.float32)
    coef, mean = rng.standard_normal((2, n_columns), np.float32)
    units = 10 ** rng.uniform(-1, 5, n_columns)
    thresholds = rng.uniform(0, 2.5, n_columns // 3)
    n_factors = min(n_columns, 256 if kind == "embeddings" else 32)
    for rows, block in _correlated_blocks(rng, n_rows, n_columns, n_factors):
        if kind == "raw":
            block[:, 1::3] = np.exp(block[:, 1::3])
            block[:, 2::3] = block[:, 2::3] > thresholds
        elif kind == "embeddings":
            block[:] += mean / 2
            block[:] /= np.linalg.norm(block, axis=1, keepdims=True)
        X[rows], margins[rows] = block, block @ coef
    if kind == "raw":
        X[:, 0::3] += 3
        units[2::3] = 1
        X *= units

    # A margin with a standard deviation of 2 is a strong signal whose classes still overlap.
    margins -= margins.mean()
    margins *= 2 / margins.std()
    y = np.empty(n_rows, label_dtype)
    for start in range(0, n_rows, _BLOCK):
        part = margins[start : start + _BLOCK]
        y[start : start + _BLOCK] = part + rng.logistic(size=len(part)) > 4.5 * (kind == "raw")
    if sort:
        by_label = np.argsort(y, kind="stable")
        for column in (y, *X.T):
            column[:] = column[by_label]
    return Data(X, y, rng.lognormal(size=n_rows) if weighted else None, l2)


def _read(name, **options):
    import pandas as pd

    folder = os.environ.get("FASTLOGREG_DATA")
    if not folder or not Path(folder, name).exists():
        raise MissingDataError(f"set FASTLOGREG_DATA to a folder that holds {name}")
    return pd.read_csv(Path(folder, name), **options)


def _encode(features, labels):
    """One indicator for every level of each text column, and the numbers as they are."""
    import pandas as pd

    X = np.ascontiguousarray(pd.get_dummies(features).to_numpy(np.float64))
    return Data(X, pd.factorize(labels, sort=True)[0].astype(np.int64))


def public_table(name, label, drop=(), categories=(), **options):
    frame = _read(name, **options).astype(dict.fromkeys(categories, str))
    return _encode(frame.drop(columns=[label, *drop]), frame[label])


def golub():
    """The file has a row for each gene, and a column for each patient among others."""
    genes = _read("golub_data_set_ALL_AML_train.csv.gz").filter(regex=r"^\d+$")
    cancers = _read("golub_actual.csv", index_col="patient")["cancer"]
    return _encode(genes.T, cancers[genes.columns.astype(int)])
