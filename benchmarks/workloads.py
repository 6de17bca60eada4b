"""The table of workloads: what data each takes, and what fastlogreg does with it."""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import fastlogreg as flr

from . import datasets
from .datasets import Data, generate, golub, public_table

# The share of each generated workload's rows to keep, for a quick check that the suite runs.
SCALE = float(os.environ.get("FASTLOGREG_BENCH_SCALE", "1"))

# Far more than any cache holds, so that a pass streams from memory.
PASS_BYTES = 450_000_000
LEARNING_RATE = 0.1


@dataclass(frozen=True)
class Workload:
    group: str
    name: str
    # Makes the data, from the scale.
    load: Callable[[float], Data]
    # Does all that is not to be timed, and returns the call that is.
    prepare: Callable[[Data], Callable[[], object]]

    @property
    def key(self):
        return f"{self.group}/{self.name}"

    @property
    def is_fit(self):
        return self.prepare is fit


def trial_coef(data):
    """A point whose margins are of order one, as they are during a fit."""
    # The size of a sparse matrix is its count of non-zeros.
    per_row = data.X.size / len(data.y)
    return np.random.default_rng(0).standard_normal(data.coef_shape) / per_row**0.5


def fit(data, **options):
    return partial(flr.fit, data.X, data.y, l2=data.l2, sample_weight=data.weights, **options)


def descend(data, steps=20):
    options = {"learning_rate": LEARNING_RATE, "standardize": False, "tol": 0, "max_iter": steps}
    return partial(flr.gradient_descent, data.X, data.y, **options)


def _one_pass(data):
    return partial(flr.loss_and_gradient, data.X, data.y, trial_coef(data))


def _sigmoid(data):
    return partial(flr.sigmoid, data.X[:, 0])


def _log_loss(data):
    return partial(flr.log_loss, data.y, logits=data.X[:, 0])


def _predict_proba(data):
    # Only the model's form is kept, so one row of each class is enough to fit.
    rows = np.unique(data.y, return_index=True)[1]
    model = fit(Data(data.X[rows], data.y[rows]))()
    model = replace(model, coef=trial_coef(data), intercept=0 * model.intercept)
    return partial(model.predict_proba, data.X)


def _scaled(make, fewest, n_rows, *shape, **options):
    return lambda scale: make(max(fewest, round(n_rows * scale)), *shape, **options)


def _generated(group, name, n_rows, n_columns, *layout, prepare=fit, **options):
    # A few rows are separable, and then have no optimum without a penalty.
    fewest = 10_000 if options.get("l2") == 0 else 100
    load = _scaled(generate, fewest, n_rows, n_columns, *layout, **options)
    return Workload(group, name, load, prepare)


def _pass(n_columns, dtype, order):
    n_rows = PASS_BYTES // (n_columns * np.dtype(dtype).itemsize)
    name = f"{n_columns}-{dtype}-{order}"
    # scikit-learn's loss takes labels of X's type only.
    return _generated(
        "passes", name, n_rows, n_columns, dtype, order, prepare=_one_pass, label_dtype=dtype
    )


def _function(name, n_rows, n_columns, prepare):
    return _generated("functions", name, n_rows, n_columns, prepare=prepare, label_dtype="float64")


def _public(group, name, read, *source, **options):
    return Workload(group, name, lambda scale: read(*source, **options), fit)


def _table(name, *source, **options):
    return _public("tables", name, public_table, *source, **options)


def _drawn(group, name, make, *shape):
    # Enough rows for every class to turn up.
    return Workload(group, name, _scaled(make, 500, *shape), fit)


_SHAPES = (
    (100, 1, "C"),
    (100, 20_000, "C"),
    (500, 20_000, "F"),
    (1_000, 1_000, "C"),
    (2_000, 10_000, "C"),
    (5_000, 2_000, "F"),
    (10_000, 5, "C"),
    (20_000, 3_000, "C"),
    (30_000, 200, "F"),
    (1_000_000, 100, "F"),
    (20_000_000, 1, "C"),
    (20_000_000, 4, "C"),
)

_SPARSE_AND_CLASSES = (
    _drawn("sparse", "text", datasets.text, 300_000, 100_000, 60),
    _drawn("sparse", "hashed", datasets.hashed, 1_000_000, 1_000_000, 30),
    _public("sparse", "a9a", datasets.libsvm_table, "a9a.gz"),
    _public("sparse", "w8a", datasets.libsvm_table, "w8a.gz"),
    _public("sparse", "sms-spam", datasets.sms_spam),
    _drawn("classes", "dense-10", datasets.many_classes, 200_000, 100, 10),
    _public("classes", "letter", public_table, "letter-recognition.data.gz", 0, header=None),
    _public("classes", "mnist", datasets.mnist),
    _drawn("classes", "text-20", datasets.text, 11_000, 100_000, 150, 20),
)

_ALL = (
    *(
        _pass(n_columns, dtype, order)
        for n_columns in (2, 4, 8, 28, 100, 768, 2000)
        for dtype in ("float64", "float32")
        for order in "CF"
    ),
    _function("gradient_descent", 2_000_000, 28, descend),
    _function("sigmoid", 10_000_000, 1, _sigmoid),
    _function("log_loss", 10_000_000, 1, _log_loss),
    _function("predict_proba", 2_000_000, 28, _predict_proba),
    _generated("fits", "tall", 2_000_000, 28),
    _generated("fits", "raw", 500_000, 60, kind="raw"),
    _generated("fits", "embeddings", 100_000, 768, "float32", kind="embeddings"),
    _generated("fits", "small", 1_000, 20),
    _generated("fits", "tall-sorted", 2_000_000, 28, sort=True),
    _generated("fits", "tall-weighted", 2_000_000, 28, weighted=True),
    _generated("fits", "tall-unpenalised", 2_000_000, 28, l2=0.0),
    _generated("fits", "raw-sorted", 500_000, 60, kind="raw", sort=True),
    _generated("fits", "raw-weighted", 500_000, 60, kind="raw", weighted=True),
    _generated("fits", "raw-unpenalised", 500_000, 60, kind="raw", l2=0.0),
    _table("adult", "adult-train.csv.gz", 14, header=None),
    _table("bank", "bank-additional-full.csv.gz", "y", sep=";"),
    _table(
        "credit-card",
        "UCI_Credit_Card.csv.gz",
        "default_payment_next_month",
        drop=["ID"],
        categories=["SEX", "EDUCATION", "MARRIAGE"],
    ),
    _table("magic04", "magic04.data.gz", "label"),
    _table("spambase", "spambase.data.gz", 57, header=None),
    _table("Default", "Default.csv.gz", "default", drop=["rownames"]),
    _table("SAheart", "SAheart.csv", "chd", drop=["row.names"]),
    # The label is a threshold on bwt.
    _table("lbw", "stata_lbw_glm.csv", "low", drop=["id", "bwt"]),
    _table("binary", "binary.csv", "admit", categories=["rank"]),
    _table("endometrial", "endometrial.csv", "HG"),
    _table("ex2data1", "ex2data1.txt", 2, header=None),
    _table("ex2data2", "ex2data2.txt", 2, header=None),
    _public("tables", "golub", golub),
    *(_generated("shapes", f"{n}x{d}-{order}", n, d, "float64", order) for n, d, order in _SHAPES),
    *_SPARSE_AND_CLASSES,
    *(replace(each, group="predictions", prepare=_predict_proba) for each in _SPARSE_AND_CLASSES),
)
WORKLOADS = {workload.key: workload for workload in _ALL}

_SMALL_DATA = """
import numpy as np
rng = np.random.default_rng(0)
X = rng.standard_normal((1000, 20)) + rng.standard_normal((1000, 1))
y = X[:, 0] + rng.logistic(size=1000) > 0
"""
_FIRST_FIT = _SMALL_DATA + "import fastlogreg\nfastlogreg.fit(X, y, l2=1.0)"
_EMPTY_CACHE = """
import os, tempfile
cache = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = cache.name
"""
_SKLEARN_FIT = _SMALL_DATA + (
    "from sklearn.linear_model import LogisticRegression\nLogisticRegression().fit(X, y)"
)

# Whole programs: fastlogreg's, its peer's name, and the peer's.
STARTUP = {
    "startup/import": ("import fastlogreg", "import numba", "import numba"),
    "startup/warm-fit": (_FIRST_FIT, "scikit-learn", _SKLEARN_FIT),
    "startup/cold-fit": (_EMPTY_CACHE + _FIRST_FIT, "scikit-learn", _SKLEARN_FIT),
}


def run_program(source):
    subprocess.run([sys.executable, "-c", source], check=True)
