"""Small batches are gathered into groups, which nobody should be able to tell."""

import itertools
import weakref

import numpy as np
import pandas as pd
import pytest
from fit import cases
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlogreg as flr
from fastlogreg._data.stacked_table import Stack
from fastlogreg._partitions import groups, reader
from fastlogreg._storages import Given

from .helpers import assert_same, make_case

X = make_case(1200, 3).X
Y, WEIGHTS = cases.draw_classes(np.random.default_rng(0), X, 3), np.arange(1200) % 4
RUNS = [slice(at, at + 40) for at in range(0, 1200, 40)]
BY_COLUMN = np.asfortranarray(X)
HELD = {
    "slices": lambda rows: X[rows],
    "column-major slices": lambda rows: BY_COLUMN[rows],
    "copies": lambda rows: X[rows].copy("CF"[rows.start % 80 > 0]),
    "frames": lambda rows: pd.DataFrame(X[rows], columns=list("abc")),
    "sparse": lambda rows: sparse.csr_matrix(X[rows]),
}
each_route = pytest.mark.usefixtures("_any_route")


@pytest.fixture(params=["in place", "at rest", "read ahead", "copied"])
def _any_route(request, monkeypatch, small_sample):
    small_sample(200)
    monkeypatch.setattr(groups, "_LEAST_BLOCK", 1e9 if request.param == "copied" else 0)
    monkeypatch.setattr(reader, "_SLOW_READ", 0 if request.param == "read ahead" else 1e9)
    monkeypatch.setattr(reader, "_ALWAYS_SUMMED", 0 if request.param == "at rest" else 1e9)


@each_route
@pytest.mark.parametrize(("held", "classes"), [*zip(HELD, (2, 3, 3, 2, 2), strict=True)])
def test_the_optimum_of_all_rows(held, classes):
    y = np.array(["b", "a", "long"])[Y % classes]
    parts = [(HELD[held](rows), y[rows].tolist(), WEIGHTS[rows]) for rows in RUNS]
    expected = flr.fit(HELD[held](slice(0, None)), y, sample_weight=WEIGHTS)
    assert_same(flr.fit(flr.Batches(lambda: parts)), expected)


def test_long_variable_width_labels():
    y = np.array([letter * 20 for letter in "abc"], np.dtypes.StringDType())[Y]
    parts, expected = [(X[rows], y[rows]) for rows in RUNS], flr.fit(X, Y)
    for model in flr.fit(X, y), flr.fit(flr.Batches(lambda: parts)):
        assert_allclose(model.coef, expected.coef, atol=1e-4)


def test_one_sparse_matrix_with_spare_room_may_be_refilled():
    def make_iterator():
        block = sparse.csr_matrix(np.ones((40, 3)))
        block.data, block.indices = np.ones(130), np.resize(block.indices, 130)
        for rows in RUNS:
            block.data[:120] = X[rows].ravel()
            yield block, Y[rows]

    assert_same(flr.fit(flr.Batches(make_iterator)), flr.fit(X, Y))


@each_route
def test_inference():
    parts = [(X[rows].copy(), Y[rows] == 1) for rows in RUNS]
    found, expected = (
        flr.infer(*each, covariance="robust")
        for each in ([flr.Batches(lambda: parts)], (X, Y == 1))
    )
    assert_allclose(found.std_errors, expected.std_errors, rtol=1e-8)


@each_route
@pytest.mark.parametrize("refilled", ["X", "y", "weights", "blocks"])
def test_an_iterator_may_reuse_any_of_its_memory(refilled):
    columns = {"X": X, "y": (Y == 1).astype(float), "weights": WEIGHTS}

    def make_iterator():
        step = 120 if refilled == "blocks" else 40
        buffers = {name: each[:step].copy() for name, each in columns.items()}
        for start in range(0, 1200, step):
            block = {name: each[start : start + step] for name, each in columns.items()}
            for name in columns if refilled == "blocks" else [refilled]:
                buffers[name][:] = block[name]
                block[name] = buffers[name]
            for at in range(0, step, 40):
                yield [each[at : at + 40] for each in block.values()]
        for each in buffers.values():
            each.fill(0)

    expected = flr.fit(X, Y == 1, sample_weight=WEIGHTS)
    assert_same(flr.fit(flr.Batches(make_iterator), n_threads=2), expected)


@each_route
@pytest.mark.parametrize("buffers", [1, 2, 3, 10])
def test_a_refill_is_noticed_where_most_rows_are_zero(buffers):
    rare, ring = X * (np.arange(1200) % 40 == 7)[:, None], np.empty((buffers, 40, 3))

    def make_iterator():
        for at, rows in enumerate(RUNS):
            ring[at % buffers] = rare[rows]
            yield ring[at % buffers], Y[rows] == 1

    assert_same(flr.fit(flr.Batches(make_iterator), l2=1.0), flr.fit(rare, Y == 1, l2=1.0))


@each_route
@pytest.mark.parametrize(
    ("item", "value", "message"),
    [(0, np.inf, "X contains inf"), (1, np.nan, "y must be finite"), (2, -1, "sample_weight")],
)
def test_a_fault_is_placed_in_its_own_batch(item, value, message):
    parts = [[X[rows].copy(), Y[rows] * 1.0, np.ones(40)] for rows in RUNS]
    parts[23][item][7] = value
    with pytest.raises(ValueError, match=f"^In batch 23: {message}.* at row 7"):
        flr.fit(flr.Batches(lambda: parts))
    once = iter(parts)
    with pytest.raises(ValueError, match="must return a fresh iterator"):
        flr.fit(flr.Batches(lambda: once))


@each_route
def test_a_change_is_noticed():
    calls = itertools.count()

    def make_iterator():
        changed = X.copy()
        changed[1001, 1] = next(calls)
        return ((changed[rows].copy(), Y[rows]) for rows in RUNS)

    with pytest.raises(ValueError, match=r"other data than the first, in batch 19 or the next 8"):
        flr.fit(flr.Batches(make_iterator))


def test_groups_are_bounded_and_slices_are_not_copied(monkeypatch):
    monkeypatch.setattr(groups, "_GROUP_VALUES", 2700)
    monkeypatch.setattr(groups, "_LEAST_BLOCK", 0)
    batches = (("", Given(X[rows], Y[rows])) for rows in RUNS)
    found = [each.given.X for each in groups.in_groups(batches, False, None)]
    assert [len(each) // 40 for each in found] == [1, 1, 1, 1, 2, 3, 4, 5, 5, 5, 2]
    assert all(np.shares_memory(each, X) for each in found)
    assert_array_equal(np.concatenate(found), X)


def test_views_keep_few_of_their_wider_arrays_alive():
    shards, alive = [], []

    def make_iterator():
        for rows in RUNS:
            shard = np.column_stack((X[rows], Y[rows], np.ones((40, 50))))
            shards.append(weakref.ref(shard))
            alive.append(sum(each() is not None for each in shards))
            yield shard[:, :3], shard[:, 3], shard[:, 4]

    assert_same(flr.fit(flr.Batches(make_iterator)), flr.fit(X, Y))
    assert max(alive) <= 4


@given(st.slices(12).filter(lambda at: (at.step or 1) > 0), st.lists(st.integers(0, 11)))
def test_a_stack_is_indexed_like_an_array(run, rows):
    whole = X[:12]
    blocks = Stack([each.copy() for each in np.split(whole, [1, 5])])
    for key in run, np.array(rows, int), (run, np.array([2, 0])):
        assert_array_equal(blocks[key], whole[key], strict=True)
