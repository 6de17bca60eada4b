"""Print what a pipeline pays for the estimators, for data frames, for labels and for prediction."""

import argparse
import math
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse
from sklearn import linear_model

import fastlogreg as flr

from .compare import _duration, _print_cells, add_scale_option, prepare_process
from .datasets import generate, many_classes, text
from .judge import Judge
from .peers import search_all
from .timing import burst, race

# One row's call is too short for the clock, so this many are timed together.
_CALLS = 100


def estimators(options):
    tall = max(1000, int(2_000_000 * options.scale))
    weighted = generate(tall // 4, 10, weighted=True)
    for name, data in {
        "tiny": generate(100, 2),
        "small": generate(1000, 20),
        "small, 5 classes": many_classes(1000, 20, 5),
        "medium": generate(20_000, 50),
        "narrow, weighted": weighted,
        "tall": generate(tall, 28),
    }.items():
        core = partial(flr.fit, data.X, data.y, l2=1.0, sample_weight=data.weights)
        shell = partial(flr.LogisticRegression().fit, data.X, data.y, data.weights)
        bare, wrapped = race([core, shell], options.rounds)
        yield {
            "Workload": name,
            "Shape": "{:,} x {:,}".format(*data.X.shape),
            "`fit`": _duration(bare),
            "Estimator": _duration(wrapped),
            "Extra": f"{1e3 * (wrapped - bare):.2f} ms, {wrapped / bare - 1:.0%}",
        }


def _mixed(column, at):
    """float64, float32, integer and boolean columns in turn, all of much the same size."""
    return (column, column.astype("f4"), np.rint(2 * column).astype("i8"), column > 0)[at % 4]


def _framed(make, mixed, X):
    return make({f"x{at}": _mixed(column.copy(), at * mixed) for at, column in enumerate(X.T)})


_FRAMES = {
    name + ", mixed" * mixed: partial(_framed, make, mixed)
    for name, make in (("pandas", pd.DataFrame), ("Polars", pl.DataFrame), ("Arrow", pa.table))
    for mixed in (False, True)
}


def frames(options):
    """Each peer gets the frame, at the loosest tolerance that serves it on the same values."""
    data = generate(max(1000, int(2_000_000 * options.scale)), 28, order="F")
    for types in "float64", "mixed":
        columns = {
            f"x{at}": _mixed(column, at) if types == "mixed" else column
            for at, column in enumerate(data.X.T)
        }
        same = replace(data, X=np.column_stack(list(columns.values())))
        fit = partial(flr.fit, y=data.y, l2=1.0)
        model = fit(same.X)
        judge = Judge(same, model.coef, model.intercept)
        searches = search_all(same, judge, burst(partial(fit, same.X)), 1.5, 60, options.peer)
        searches = [search for search in searches if search.seconds < math.inf]
        del judge
        for library in pd, pl:
            frame = library.DataFrame(columns)
            fit(frame)  # column-major kernels may need loading
            peers = [
                partial(each.peer.estimator(same, each.tol).fit, frame, data.y) for each in searches
            ]
            seconds, *times = race([partial(fit, frame), *peers], options.rounds, warm=True)
            yield {
                "Frame": f"{library.__name__}, {types}",
                "Shape": "{:,} x {:,}".format(*frame.shape),
                "fastlogreg": _duration(seconds),
                "Fastest peer": searches[np.argmin(times)].peer.name,
                "Peer's time": _duration(min(times)),
                "Speed-up": f"{min(times) / seconds:.1f}x",
            }


def _repeat(predict, row):
    for _ in range(_CALLS):
        predict(row)


def rows(options):
    for name, data, hold in (
        ("28 columns", generate(1000, 28), np.asarray),
        ("768 float32 columns", generate(1000, 768, "float32"), np.asarray),
        ("100 columns, 10 classes", many_classes(1000, 100, 10), np.asarray),
        ("28 columns, CSR", generate(1000, 28), sparse.csr_array),
        *((f"28 columns, {name}", generate(1000, 28), hold) for name, hold in _FRAMES.items()),
    ):
        X = hold(data.X)
        models = flr.fit(X, data.y, l2=1.0), linear_model.LogisticRegression().fit(X, data.y)
        calls = [partial(_repeat, model.predict_proba, X[:1]) for model in models]
        ours, theirs = (seconds / _CALLS for seconds in race(calls, options.rounds))
        yield {
            "One row of": name,
            "`Model.predict_proba`": _duration(ours),
            "scikit-learn": _duration(theirs),
            "Speed-up": f"{theirs / ours:.1f}x",
        }


def _speed_up(options, ours, *theirs):
    seconds, *others = race([ours, *theirs], options.rounds)
    return f"{min(others) / seconds:.1f}x"


def predictions(options):
    """Against scikit-learn, on shapes that nothing was tuned on."""
    dense = _FRAMES | {
        "pandas, a block a column": partial(_framed, partial(pd.DataFrame, copy=False), False),
        "int64": lambda X: X.astype(np.int64),
        "bool": lambda X: X > 0,
    }
    for data in (
        generate(45_000, 22),
        generate(700_000, 11),
        generate(7000, 260),
        many_classes(150_000, 60, 4),
        text(90_000, 30_000, 35),
    ):
        X, y, found = data.X, data.y, {}
        methods = "predict", "decision_function", "predict_log_proba"
        holds = {"CSC": sparse.csc_matrix} if data.is_sparse else dense
        for name, hold in holds.items():
            held = hold(X)
            models = [
                fit(held[:500], y[:500])
                for fit in (partial(flr.fit, l2=1.0), linear_model.LogisticRegression().fit)
            ]
            found[name] = _speed_up(options, *(partial(m.predict_proba, held) for m in models))
        models = [each.LogisticRegression().fit(X[:500], y[:500]) for each in (flr, linear_model)]
        others = {
            name: _speed_up(options, *(partial(getattr(m, name), X) for m in models))
            for name in methods
        }
        yield {
            "Shape": "{:,} x {:,}, {} classes".format(*X.shape, len(models[0].classes_)),
            "`Model.predict_proba`": "; ".join(map(" ".join, found.items())),
            "The estimator, on the array": "; ".join(map(" ".join, others.items())),
        }


def labels(options):
    """The time of a fit, over its time with whole numbers as labels."""
    for data in generate(600_000, 16), many_classes(300_000, 16, 5):
        words = np.char.add("class ", data.y.astype(int).astype(str))
        held = {
            "NumPy text": words,
            "objects": words.astype(object),
            "list": words.tolist(),
            "pandas text": pd.Series(words),
            "pandas category": pd.Series(words, dtype="category"),
            "Polars text": pl.Series(words),
            "Arrow text": pa.chunked_array([words]),
        }
        calls = [partial(flr.fit, data.X, y, l2=1.0) for y in (data.y, *held.values())]
        plain, *others = race(calls, options.rounds)
        row = {
            "Shape": f"{len(words):,} x 16, {len(set(words))} classes",
            "`fit`": _duration(plain),
        }
        yield row | {name: f"{each / plain:.2f}" for name, each in zip(held, others, strict=True)}


def validation(options):
    """`LogisticRegressionCV` at its defaults, against the faster of two solvers."""
    warnings.simplefilter("ignore", FutureWarning)
    for data, scoring in (
        (generate(700, 13), "accuracy"),
        (generate(35_000, 26), "neg_log_loss"),
        (generate(9000, 19), "roc_auc"),
        (generate(9000, 19), "f1"),
        (many_classes(5000, 15, 3), "accuracy"),
    ):
        estimators = [flr.LogisticRegressionCV(scoring=scoring)] + [
            linear_model.LogisticRegressionCV(scoring=scoring, solver=solver)
            for solver in ("lbfgs", "newton-cholesky")
        ]
        yield {
            "Shape": "{:,} x {:,}, {} classes".format(*data.X.shape, len(set(data.y))),
            "Score": scoring,
            "Speed-up": _speed_up(options, *(partial(e.fit, data.X, data.y) for e in estimators)),
        }


def main():
    tables = {
        table.__name__: table
        for table in (estimators, frames, rows, predictions, labels, validation)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", action="append", choices=tables, help="print this table alone")
    add_scale_option(parser)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contender gets")
    parser.add_argument("--peer", action="append", help="time this peer alone; may be repeated")
    options = parser.parse_args()
    print(prepare_process())
    for name in options.table or tables:
        print(f"\n### {name}\n")
        for at, row in enumerate(tables[name](options)):
            if not at:
                _print_cells(row)
                _print_cells(["---"] * len(row))
            _print_cells(row.values())


if __name__ == "__main__":
    main()
