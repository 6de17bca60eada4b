"""What `Batches` refuses, and how it says so."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastlogreg as flr
from fastlogreg._partitions import reader

from .helpers import batches, make_case

CASE = make_case(600, 3)
X, Y = CASE.X, CASE.y


def thirds():
    return [
        [X[at : at + 200].copy(), Y[at : at + 200].copy(), np.ones(200)] for at in (0, 200, 400)
    ]


def put(item, place, value):
    def change(parts):
        parts[1][item][place] = value

    return change


def swap_labels(parts):
    labels = parts[1][1]
    labels[1 + np.array([labels[1:7].argmin(), labels[1:7].argmax()])] = 1, 0


def replaced(item, function):
    def change(parts):
        parts[1][item] = function(parts[1][item])

    return change


OTHER = "yields other data than the first, in batch 1"
CHANGES = {
    "one value": (put(0, (101, 2), 0.5), OTHER),
    "one label": (put(1, 101, 1 - Y[301]), OTHER),
    "a new class": (put(1, 101, 2), OTHER),
    "one weight": (put(2, 101, 2), OTHER),
    "two labels swapped": (swap_labels, OTHER),
    "rows reversed": (replaced(0, lambda rows: rows[::-1]), OTHER),
    "columns reversed": (replaced(0, lambda rows: rows[:, ::-1]), OTHER),
    "negated": (replaced(0, np.negative), OTHER),
    "a column less": (replaced(0, lambda rows: rows[:, 1:]), OTHER),
    "shuffled": (lambda parts: parts.insert(1, parts.pop()), OTHER),
    "shorter": (list.pop, "ends after 2 of 3 batches"),
    "longer": (lambda parts: parts.append(parts[0]), "has more batches"),
}


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("later", [2, 4])
def test_other_data_on_a_later_pass(name, later, read_ahead):
    (change, message), parts, calls = CHANGES[name], thirds(), itertools.count(1)

    def make_iterator():
        if next(calls) == later:
            change(parts)
        return iter(parts)

    with pytest.raises(ValueError, match=f"pass {later} {message}"):
        flr.fit(flr.Batches(make_iterator))


@pytest.mark.parametrize("stored", [np.array, sparse.csr_array])
def test_a_batch_that_is_read_anew_is_always_checked_whole(stored, monkeypatch):
    monkeypatch.setattr(reader, "_ALWAYS_SUMMED", 0)
    values, calls = X.copy(), itertools.count(1)

    def make_iterator():
        values[301, 1] += next(calls) == 3
        yield stored(values), Y

    with pytest.raises(ValueError, match="pass 3 yields other data"):
        flr.fit(flr.Batches(make_iterator))


def test_an_array_that_stays_in_memory_is_still_probed(monkeypatch):
    monkeypatch.setattr(reader, "_ALWAYS_SUMMED", 0)
    parts = thirds()

    def rescale(step):
        parts[1][0] *= 2

    with pytest.raises(ValueError, match=OTHER):
        flr.fit(flr.Batches(lambda: parts), callback=rescale)


def test_a_spent_iterator():
    iterator = iter(thirds())
    with pytest.raises(ValueError, match=r"pass 2 is spent\. make_iterator must return a fresh"):
        flr.fit(flr.Batches(lambda: iterator))


def named(*names):
    return lambda rows: pd.DataFrame(rows, columns=list(names))


def with_fractions(parts):
    parts[0][1][0], parts[2][1][0] = 2, 0.5


def with_nan_and_no_weight(parts):
    parts[1][0][5, 1], parts[1][2][:] = np.nan, 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (replaced(0, lambda rows: rows[:, 1:]), "X has 2 columns in batch 1, but 3 in batch 0"),
        (put(0, (77, 2), np.inf), "In batch 1: X contains inf at row 77, column 2"),
        (with_nan_and_no_weight, "In batch 1: X contains NaN at row 5, column 1"),
        (put(1, 3, np.nan), "In batch 1: y must be finite, but is NaN at row 3"),
        (put(2, 3, -1), "In batch 1: sample_weight must be finite and not negative"),
        (replaced(1, lambda y: y[1:]), "In batch 1: y has 199 values, but X has 200 rows"),
        (replaced(0, lambda rows: rows[:0]), "In batch 1: y has 200 values, but X has 0 rows"),
        (replaced(1, lambda y: y.astype(str)), "y's labels in batch 1 cannot be sorted"),
        (with_fractions, "holds both fractions and 2"),
        (lambda parts: parts[1].append(0), r"In batch 1: a batch must be \(X, y\).* has 4 items"),
        (lambda parts: parts.append(X), "In batch 3: a batch must be.* is ndarray"),
        (lambda parts: [each[1].fill(1) for each in parts], "y has only one class, 1"),
        (lambda parts: [each[2].fill(0) for each in parts], "sample_weight is zero in every row"),
        (list.clear, "X has no rows"),
    ],
)
@pytest.mark.parametrize("sampled", [16, 1000])
def test_bad_batches(change, message, sampled, small_sample):
    small_sample(sampled)
    change(parts := thirds())
    with pytest.raises((ValueError, TypeError), match=message):
        flr.fit(flr.Batches(lambda: parts))


@pytest.mark.parametrize("names", ["abd", "acb"])
def test_other_column_names(names):
    source = flr.Batches(lambda: [(named(*"abc")(X), Y), (named(*names)(X), Y)])
    with pytest.raises(ValueError, match=r"X's column \d is '[dc]' in batch 1"):
        flr.fit(source)
    with pytest.raises(ValueError, match="same columns in the same order"):
        flr.loss_and_gradient(source, None, np.zeros(3))


def test_too_many_classes_are_refused_before_the_rows_end():
    endless = ((X, 600 * at + np.arange(600)) for at in itertools.count())
    with pytest.raises(ValueError, match="the most is 4096"):
        flr.fit(flr.Batches(lambda: endless))


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("y", lambda source: flr.fit(source, Y)),
        ("sample_weight", lambda source: flr.fit(source, sample_weight=Y)),
        ("offset", lambda source: flr.fit(source, offset=Y)),
        ("offset", lambda source: flr.fit(X, Y).predict(source, offset=Y)),
        ("bounds", lambda source: flr.fit(source, bounds=(0, None))),
        ("device", lambda source: flr.fit(source, device="cuda")),
        ("fit_cv", lambda source: flr.fit_cv(source, None)),
        ("clusters", lambda source: flr.infer(source, clusters=Y)),
        ("X is Batches", np.asarray),
    ],
)
def test_refused_by_name_before_any_read(name, call):
    with pytest.raises((ValueError, TypeError), match=f"^{name}"):
        call(source := batches(X, Y))
    assert source.make_iterator.calls == 0


def test_make_iterator_must_make_one():
    with pytest.raises(TypeError, match="make_iterator must be callable, not list"):
        flr.Batches(thirds())
    with pytest.raises(TypeError, match="make_iterator must return an iterator, not NoneType"):
        flr.fit(flr.Batches(lambda: None))
