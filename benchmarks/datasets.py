"""Seeded data with correlated columns, and the public tables."""

import csv
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import sparse

# Elements generated at a time, so that a process's peak memory is little more than X.
_BLOCK = 2**19


class MissingDataError(NotImplementedError):
    """A public table is absent. asv skips a benchmark whose setup raises the base class."""


@dataclass(frozen=True)
class Data:
    # A sparse matrix and not a sparse array, which LIBLINEAR refuses.
    X: np.ndarray | sparse.csr_matrix
    # Class indices.
    y: np.ndarray
    weights: np.ndarray | None = None
    l2: float = 1.0

    @property
    def total_weight(self):
        return len(self.y) if self.weights is None else self.weights.sum()

    @property
    def is_sparse(self):
        return sparse.issparse(self.X)

    @cached_property
    def n_classes(self):
        return int(self.y.max()) + 1

    @property
    def coef_shape(self):
        return self.X.shape[1:] if self.n_classes == 2 else (self.n_classes, self.X.shape[1])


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


def _standardize(margins):
    # A margin with a standard deviation of 2 is a strong signal whose classes still overlap.
    margins -= margins.mean(axis=0)
    margins *= 2 / margins.std(axis=0)
    return margins


def _label(X, n_classes):
    """X with labels from a softmax model of it, which for two classes is the logistic one."""
    rng = np.random.default_rng([1, X.shape[1]])
    margins = _standardize(X @ rng.standard_normal((X.shape[1], n_classes)))
    if n_classes == 2:
        margins[:, 0] = 0
    return Data(X, np.argmax(margins + rng.gumbel(size=margins.shape), axis=1))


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

    _standardize(margins)
    y = np.empty(n_rows, label_dtype)
    for start in range(0, n_rows, _BLOCK):
        part = margins[start : start + _BLOCK]
        y[start : start + _BLOCK] = part + rng.logistic(size=len(part)) > 4.5 * (kind == "raw")
    if sort:
        by_label = np.argsort(y, kind="stable")
        for column in (y, *X.T):
            column[:] = column[by_label]
    return Data(X, y, rng.lognormal(size=n_rows) if weighted else None, l2)


def many_classes(n_rows, n_columns, n_classes, **options):
    return _label(generate(n_rows, n_columns, **options).X, n_classes)


def uncorrelated(n_rows, n_columns, n_classes=2, l2=1.0):
    """The peers' best case: they need no preconditioner."""
    X = np.random.default_rng([2, n_columns]).standard_normal((n_rows, n_columns))
    return replace(_label(X, n_classes), l2=l2)


def _zipf(quantiles, n_levels):
    """Ranks from 0, each with a chance of about 1 / (rank + 1)."""
    return ((n_levels + 1.0) ** quantiles).astype(np.int64) - 1


def _sparse_rows(columns, values, n_columns):
    starts = np.arange(0, columns.size + 1, columns.shape[1])
    X = sparse.csr_matrix((values.ravel(), columns.ravel(), starts), (len(columns), n_columns))
    X.sum_duplicates()
    return X


def _stack(make_rows, n_rows, per_row):
    step = _BLOCK // per_row
    blocks = [make_rows(min(step, n_rows - start)) for start in range(0, n_rows, step)]
    return sparse.vstack(blocks, "csr")


def text(n_rows, n_columns, per_row, n_classes=2):
    """Unit rows like TF-IDF, with Zipf columns that are correlated through 50 topics."""
    rng = np.random.default_rng([0, n_columns])
    places, n_ranks = np.arange(per_row), n_columns - per_row
    # A vocabulary is in no order of frequency, which matters to the cache.
    column_of = rng.permutation(n_columns)

    def make_rows(count):
        ranks = _zipf(rng.random((count, per_row)), n_ranks)
        # A quarter of the words come from a ranking that starts at the topic's own words.
        topics = rng.integers(1, 51, (count, 1)) * (n_ranks // 51)
        ranks = np.sort((ranks + topics * (rng.random(ranks.shape) < 0.25)) % n_ranks)
        # A repeat moves to the next free rank, so that every row keeps its count of non-zeros.
        ranks = np.maximum.accumulate(ranks - places, axis=1) + places
        values = np.log(ranks + 2) * rng.geometric(0.7, ranks.shape)
        values /= np.linalg.norm(values, axis=1, keepdims=True)
        return _sparse_rows(column_of[ranks], values, n_columns)

    return _label(_stack(make_rows, n_rows, per_row), n_classes)


def hashed(n_rows, n_columns, n_fields):
    """Like click logs: correlated fields of 4 to 10 million Zipf levels, one-hot and hashed."""
    rng = np.random.default_rng([0, n_columns])
    n_levels = np.geomspace(4, 1e7, n_fields).round()
    prime = 2**31 - 1
    slopes, shifts = rng.integers(1, prime, (2, n_fields))

    def make_rows(count):
        own, shared = rng.random((count, n_fields)), rng.random((count, 1))
        levels = _zipf(np.where(rng.random(own.shape) < 0.25, shared, own), n_levels)
        columns = (levels * slopes + shifts) % prime % n_columns
        return _sparse_rows(columns, np.ones(columns.shape), n_columns)

    return _label(_stack(make_rows, n_rows, n_fields), 2)


def _path(name):
    folder = os.environ.get("FASTLOGREG_DATA")
    if not folder or not Path(folder, name).exists():
        raise MissingDataError(f"set FASTLOGREG_DATA to a folder that holds {name}")
    return Path(folder, name)


def _read(name, **options):
    import pandas as pd

    return pd.read_csv(_path(name), **options)


def _indices(labels):
    return np.unique(np.asarray(labels), return_inverse=True)[1].astype(np.int64)


def _encode(features, labels):
    """One indicator for every level of each text column, and the numbers as they are."""
    import pandas as pd

    X = np.ascontiguousarray(pd.get_dummies(features).to_numpy(np.float64))
    return Data(X, _indices(labels))


def public_table(name, label, drop=(), categories=(), **options):
    frame = _read(name, **options).astype(dict.fromkeys(categories, str))
    return _encode(frame.drop(columns=[label, *drop]), frame[label])


def libsvm_table(name):
    from sklearn.datasets import load_svmlight_file

    X, labels = load_svmlight_file(_path(name))
    # Rebuilding narrows the reader's 64-bit indices, which some peers refuse.
    return Data(sparse.csr_matrix((X.data, X.indices, X.indptr), X.shape), _indices(labels))


def sms_spam():
    from sklearn.feature_extraction.text import TfidfVectorizer

    options = {"sep": "\t", "header": None, "quoting": csv.QUOTE_NONE, "na_filter": False}
    frame = _read("SMSSpamCollection.gz", **options)
    return Data(sparse.csr_matrix(TfidfVectorizer().fit_transform(frame[1])), _indices(frame[0]))


def mnist():
    data = public_table("mnist_5k.csv.gz", 784, header=None)
    return Data(data.X / 255, data.y)


def golub():
    """The file has a row for each gene, and a column for each patient among others."""
    genes = _read("golub_data_set_ALL_AML_train.csv.gz").filter(regex=r"^\d+$")
    cancers = _read("golub_actual.csv", index_col="patient")["cancer"]
    return _encode(genes.T, cancers[genes.columns.astype(int)])
