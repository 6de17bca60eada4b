"""For cases whose lead is under 2x, print the lead that their unavoidable work alone would have.

That work is timed bare, with no checks, no logistic maths and no solver. A fit's is its passes, so
only a method with fewer of them could beat it.
"""

from dataclasses import replace
from functools import partial

import numba
import numpy as np
import polars as pl

import fastlogreg as flr
from fastlogreg._cpu_limits import default_threads

from . import baselines, datasets, functions, survey
from .compare import _duration
from .peers import TARGET_GAP
from .timing import race


@numba.njit
def _copy(values):
    return values.copy()


@numba.njit
def _same(value):
    return value


@numba.njit(nogil=True, fastmath=True)
def _gather_and_scatter(values, indices, starts, coef, gradient):
    for row in range(len(starts) - 1):
        margin, entries = 0.0, range(np.uint64(starts[row]), np.uint64(starts[row + 1]))
        for at in entries:
            margin += values[at] * coef[np.uint32(indices[at])]
        for at in entries:
            gradient[np.uint32(indices[at])] += values[at] * margin


def _bare_pass(data):
    X = data.X
    if data.is_sparse:
        return partial(_gather_and_scatter, X.data, X.indices, X.indptr, *np.zeros((2, X.shape[1])))
    reads = [baselines.read(data, count) for count in {1, default_threads()}]
    return reads[np.argmin(race(reads, 1))]


def _call(z):
    bare = partial(_same if isinstance(z, float) else _copy, z)
    return (
        "a call of an empty kernel",
        bare,
        1,
        [partial(each, z) for each in functions.sigmoids(z)],
    )


def _pass(data):
    work = "a gather and a scatter" if data.is_sparse else "a read"
    return work, _bare_pass(data), 1, functions.passes(data)


def _products(data, gradient):
    X, coef = data.X.astype(np.float64), np.ones((data.X.shape[1], data.n_classes))
    bare = (lambda: X.T @ (X @ coef)) if gradient else (lambda: X @ coef)
    contenders = functions.passes if gradient else functions.predictions
    return "the float64 products, in BLAS", bare, 1, contenders(data)


def _frame(data):
    frame = pl.DataFrame(data.X)
    calls = [partial(each.func, frame) for each in functions.predictions(data)]
    read = _bare_pass(data)
    return "Polars' conversion, and a read", lambda: (frame.to_numpy(), read()), 1, calls


def _fit(data):
    fit = partial(flr.fit, data.X, data.y, l2=data.l2)
    passes, calls = fit().n_passes, (fit, survey.fastest_peer(data)[1].call)
    return (
        f"{passes:.0f} bare passes",
        _bare_pass(data),
        passes,
        calls,
        partial(fit, tol=TARGET_GAP),
    )


def _stored(make, name):
    data = make()
    return replace(data, X=survey.DENSE[name](data.X))


_WIDE, _MANY = functions.TABLES["2500x1500"], functions.TABLES["4000x300, 100 classes"]
CASES = {
    "sigmoid, a scalar": lambda: _call(0.3),
    "sigmoid, 10 values": lambda: _call(np.linspace(-3, 3, 10)),
    "pass, 2500x1500": lambda: _pass(_WIDE()),
    "pass, 2500x1500, float32": lambda: _pass(_stored(_WIDE, "float32")),
    "pass, 2500x1500, F": lambda: _pass(_stored(_WIDE, "F")),
    "pass, 3000x5000, sparse": lambda: _pass(functions.TABLES["3000x5000, sparse"]()),
    "pass, 100 classes": lambda: _products(_MANY(), True),
    "pass, 100 classes, float32": lambda: _products(_stored(_MANY, "float32"), True),
    "prediction, 100 classes": lambda: _products(_MANY(), False),
    "prediction, 100 classes, float32": lambda: _products(_stored(_MANY, "float32"), False),
    "prediction, 800x2500, Polars": lambda: _frame(survey.SHAPES["800x2500"]()),
    "fit, 2500x6000, sparse": lambda: _fit(survey.SHAPES["2500x6000, sparse"]()),
    "fit, sms-spam": lambda: _fit(datasets.sms_spam()),
    "fit, 4000x70, uncorrelated": lambda: _fit(datasets.uncorrelated(4000, 70)),
    "fit, 35000x350, uncorrelated": lambda: _fit(datasets.uncorrelated(35_000, 350)),
    "fit, 1200x900, float32": lambda: _fit(_stored(survey.SHAPES["1200x900"], "float32")),
}


def _row(work, bare, times, contenders, *loosely):
    floor, ours, *others = race([bare, *contenders, *loosely], 3)
    peer = min(others[: len(contenders) - 1])
    at_peers_gap = f"{peer / others[-1]:.1f}x" if loosely else ""
    return (
        _duration(ours),
        f"{peer / ours:.1f}x",
        at_peers_gap,
        work,
        f"{peer / floor / times:.1f}x",
    )


def main():
    headings = "Case", "fastlogreg", "Speed-up", "At `tol=1e-6`", "Unavoidable work", "Its speed-up"
    survey.print_table(__doc__, CASES, headings, lambda case: _row(*case))


if __name__ == "__main__":
    main()
