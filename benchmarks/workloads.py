"""The table of workloads: what data each takes, and what fastlogreg does with it."""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import fastlogreg as flr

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


def trial_coef(data):
    """A point whose margins are of order one, as they are during a fit."""
    n_columns = data.X.shape[1]
    return np.random.default_rng(0).standard_normal(n_columns) / n_columns**0.5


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
    model = replace(fit(data)(), coef=trial_coef(data), intercept=0.0)
    return partial(model.predict_proba, data.X)


def _generated(group, name, n_rows, n_columns, *layout, prepare=fit, **options):
    # A few rows are separable, and then have no optimum without a penalty.
    fewest = 10_000 if options.get("l2") == 0 else 100

    def load(scale):
        return generate(max(fewest, round(n_rows * scale)), n_columns, *layout, **options)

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


def _table(name, *source, **options):
    return Workload("tables", name, lambda scale: public_table(*source, **options), fit)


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
    Workload("tables", "golub", lambda scale: golub(), fit),
    *(_generated("shapes", f"{n}x{d}-{order}", n, d, "float64", order) for n, d, order in _SHAPES),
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
