"""Print what a pipeline pays for the estimators, for data frames and for one row's prediction."""

import argparse
import math
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn import linear_model

import fastlogreg as flr

from .compare import _duration, _print_cells, add_scale_option, prepare_process
from .datasets import generate, many_classes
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
    named = partial(pd.DataFrame, columns=[f"x{at}" for at in range(28)])
    for name, data, hold in (
        ("28 columns", generate(1000, 28), np.asarray),
        ("768 float32 columns", generate(1000, 768, "float32"), np.asarray),
        ("100 columns, 10 classes", many_classes(1000, 100, 10), np.asarray),
        ("28 columns, CSR", generate(1000, 28), sparse.csr_array),
        ("28 columns, pandas", generate(1000, 28), named),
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


def main():
    tables = {table.__name__: table for table in (estimators, frames, rows)}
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
