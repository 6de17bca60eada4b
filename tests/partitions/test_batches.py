"""`Batches` gives the optimum of all its rows, however they are cut."""

import threading
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fit import cases
from fit.oracle import Case, UndecidedError
from scipy import sparse

import fastlogreg as flr
from fastlogreg._partitions import reader
from fastlogreg._partitions.draws import class_chances
from fastlogreg._problem import Problem
from fastlogreg._storages import Given

from .helpers import Counted, assert_same, batches, make_case


def in_batches(case, X=None, **options):
    X = case.X if X is None else X
    return {
        "X": batches(X, case.y, case.sample_weight, **options),
        "y": None,
        "sample_weight": None,
    }


def three_classes(n_rows=3000, n_features=4):
    X = make_case(n_rows, n_features).X
    return X, cases.draw_classes(np.random.default_rng(0), X, 3)


@pytest.mark.parametrize("seed", range(60))
def test_random_problems_end_as_the_oracle_says(seed, small_sample):
    small_sample([16, 100, 1000][seed % 3])
    if seed % 2:
        case, options = cases.random_stored_case(seed, (30, 600), (1, 6), (3, 5))
    else:
        case, tol = cases.random_case(seed, (10, 2000), (1, 8))
        options = {"tol": tol}
    case = replace(case, offset=None)
    try:
        separated = case.separated
    except UndecidedError:
        return
    options |= in_batches(case, options.get("X"), count=3 + seed % 7, seed=seed)
    (cases.assert_separated if separated else cases.assert_optimal)(case, **options)


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_few_reads_and_each_is_counted(order):
    case = make_case(250_000, 28, bias=-2.0)
    rows = np.argsort(case.y) if order == "sorted" else slice(None)
    source = Counted(case.X[rows], case.y[rows], count=20)
    model = flr.fit(flr.Batches(source))
    assert model.n_passes == source.calls <= 6
    assert_same(model, flr.fit(case.X, case.y))


def test_a_small_source_is_read_no_more_often():
    case = make_case(300, 5)
    model = flr.fit(flr.Batches(source := Counted(case.X, case.y)))
    assert model.n_iter > model.n_passes == source.calls == 5


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
def test_columns_that_the_sample_misses(stored, small_sample):
    small_sample(3000)
    case = make_case(60_000, 6)
    X, y, rare = case.X, case.y, [7, 20_000, 20_001, 59_999]
    X[:, :2] = 0.0, 1e9
    X[rare, 0], X[[5, 6, 40_000], 1] = 1.0, 1e9 + 1
    y[rare], y[[5, 6, 40_000]] = (1, 1, 1, 0), (0, 0, 1)
    # Constant in each batch, but not in all of them together.
    X[:, 2] = np.arange(len(y)) >= len(y) - 3
    y[-3:] = 1, 1, 0
    parts = [slice(0, 30_000), slice(30_000, -3), slice(-3, None)]
    source = flr.Batches(lambda: ((stored(X[rows]), y[rows]) for rows in parts))
    cases.assert_optimal(Case(X, y), X=source, y=None)

    y[[5, 6]] = 1
    with pytest.warns(flr.SeparationWarning, match="column 1 of X"):
        assert not flr.fit(source).converged


def test_separation_that_takes_the_linear_programme(small_sample, monkeypatch):
    from fastlogreg._solvers.smooth import separation

    small_sample(100)
    case = make_case(3000, 4)
    X, y = case.X, case.y
    X[:, :2] = 0.0
    X[[10, 1500, 2990], :2], y[[10, 1500, 2990]] = [[1, -2], [-2, 5], [3, -1]], 1
    real, calls = separation._separates, []
    # The fit's own direction would do, so it is turned down.
    monkeypatch.setattr(
        separation,
        "_separates",
        lambda *given: calls.append(1) or (len(calls) > 1 and real(*given)),
    )
    cases.assert_separated(case, **in_batches(case))
    assert len(calls) > 1


def test_the_bound_from_a_sample_holds_on_all_rows(small_sample):
    small_sample(2000)
    case = make_case(40_000, 3, bias=-3.0)
    case = replace(case, sample_weight=np.random.default_rng(0).lognormal(size=40_000))
    given = Given(in_batches(case)["X"], None)
    sample = Problem(given, 0.0, True, 1, None).data.sample(1)
    weight_of = dict(zip(case.X[:, 0].tolist(), case.sample_weight.tolist(), strict=True))
    own = np.array([weight_of.pop(value) for value in sample.table.X[:, 0].tolist()])
    assert 1800 < sample.n_rows < 2200
    assert (sample.outcomes.weights <= own).all()
    share = sample.outcomes.class_totals[1] / sample.total_weight
    assert share == pytest.approx(np.average(case.y, weights=case.sample_weight), rel=0.25)


def test_small_classes_leave_their_part_of_the_sample_to_others():
    counts = np.array([1000.0, 10, 0, 4000])
    np.testing.assert_allclose(class_chances(counts, 210) * counts, [100, 10, 0, 100])
    assert (class_chances(counts, 1e4) == 1).all()


@pytest.mark.parametrize("class_weight", [None, "balanced", {"b": 3.0}])
def test_a_class_may_first_appear_in_the_last_batch(class_weight, small_sample):
    small_sample(500)
    X, y = three_classes()
    order = np.argsort(y, kind="stable")
    X, y = X[order], np.array(["c", "b", "a longer one"])[y[order]]
    edges = [0, 10, *np.flatnonzero(y[1:] != y[:-1]) + 1, len(y)]
    parts = [(X[a:b], y[a:b].tolist()) for a, b in pairwise(edges)]
    model = flr.fit(flr.Batches(lambda: parts), class_weight=class_weight)
    assert_same(model, flr.fit(X, y, class_weight=class_weight))


def test_proportions_after_batches_of_whole_labels():
    case, rng = make_case(900, 3), np.random.default_rng(1)
    X, y, trials = case.X, case.y, rng.integers(1, 9, 900)
    y[600:] = rng.binomial(trials[600:], 0.3) / trials[600:]
    parts = [(X[:600], y[:600].astype(int), trials[:600]), (X[600:], y[600:], trials[600:])]
    assert_same(flr.fit(flr.Batches(lambda: parts)), flr.fit(X, y, sample_weight=trials))


def test_batches_of_every_kind_together(small_sample):
    small_sample(200)
    case = make_case(1400, 3)
    X, y, names = case.X.astype(np.float32).astype(float), case.y, ["a", "b", "c"]
    X[:, 0] = np.rint(X[:, 0] * 100) + 2**23
    X[250, 0] = 0.0
    kinds = [
        np.asfortranarray,
        sparse.csr_matrix,
        sparse.coo_array,
        lambda rows: rows.astype(np.float32),
        lambda rows: pd.DataFrame(rows, columns=names),
        lambda rows: pl.DataFrame(rows, names),
        lambda rows: pa.record_batch(list(rows.T), names),
    ]
    weights = np.repeat([1.0, 2, 0, 1, 1, 3, 1], 200)

    def make_iterator():
        yield pd.DataFrame(), []
        for at, kind in enumerate(kinds):
            rows = slice(200 * at, 200 * at + 200)
            yield [kind(X[rows]), y[rows], weights[rows]][: 2 + (weights[rows.start] != 1)]
        yield np.empty(0), np.empty(0)

    expected = flr.fit(pd.DataFrame(X, columns=names), y, sample_weight=weights)
    assert_same(flr.fit(flr.Batches(make_iterator)), expected)


def test_parquet(tmp_path):
    case = make_case(5000, 3)
    frame = pd.DataFrame(case.X, columns=["a", "b", "c"])
    labels = np.array(["no", "yes"])[case.y.astype(int)]
    frame.assign(label=labels).to_parquet(path := tmp_path / "rows.parquet")

    def read():
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(batch_size=2400):
                yield batch.drop_columns("label"), batch["label"]

    model = flr.fit(flr.Batches(read), l2=1.0)
    assert_same(model, flr.fit(frame, labels, l2=1.0))
    assert (model.predict(flr.Batches(read)) == model.predict(frame)).all()


@pytest.mark.parametrize(("classes", "stored"), [(2, sparse.csr_array), (3, np.asarray)])
def test_too_wide_for_a_square(classes, stored, small_sample):
    small_sample(60)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2100)) * (rng.random((300, 2100)) < 0.1)
    y, weights = np.arange(300) % classes, rng.random(300)
    model = flr.fit(batches(stored(X), y, weights, count=3), l2=30.0)
    assert_same(model, flr.fit(X, y, sample_weight=weights, l2=30.0))
    with pytest.raises(ValueError, match="l1"):
        flr.fit(batches(stored(X), y), l1=1.0)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_gradient_descent_takes_the_same_steps(classes, fit_intercept, small_sample):
    small_sample(100)
    X, y = three_classes(500, 3)
    X, y, weights = X * [1, 100, 0] + [50, 0, 3], y % classes, np.arange(500) % 4
    options = {"learning_rate": 0.1, "callback": lambda step: step.iteration == 5, "l2": 1.0}
    options["fit_intercept"] = fit_intercept
    model = flr.gradient_descent(batches(X, y, weights), **options)
    expected = flr.gradient_descent(X, y, sample_weight=weights, **options)
    np.testing.assert_allclose(model.history, expected.history, rtol=1e-12)


@pytest.mark.parametrize("classes", [2, 3])
def test_l1(classes, small_sample):
    small_sample(2000)
    X, y = three_classes(20_000, 8)
    model = flr.fit(batches(X, y % classes), l1=300.0, l2=1.0)
    expected = flr.fit(X, y % classes, l1=300.0, l2=1.0)
    assert_same(model, expected)
    assert ((model.coef == 0) == (expected.coef == 0)).all()
    assert (model.coef == 0).any()


@pytest.mark.parametrize("options", [{}, {"covariance": "robust"}, {"firth": True}])
def test_infer(options, small_sample):
    small_sample(300)
    case, weights = make_case(2000, 3), np.arange(2000) % 3
    found = flr.infer(batches(case.X, case.y, weights), **options)
    expected = flr.infer(case.X, case.y, sample_weight=weights, **options)
    np.testing.assert_allclose(found.estimates, expected.estimates, rtol=1e-9)
    np.testing.assert_allclose(found.std_errors, expected.std_errors, rtol=1e-9)


@pytest.mark.parametrize("classes", [2, 3])
def test_loss_and_prediction(classes):
    X, y = three_classes(400)
    y, weights = y % classes, np.repeat([0.0, 2.0], 200)
    model, source = flr.fit(X, y), batches(X, y, weights)
    found = flr.loss_and_gradient(source, None, model.coef, model.intercept, l2=2.0)
    expected = flr.loss_and_gradient(
        X, y, model.coef, model.intercept, l2=2.0, sample_weight=weights
    )
    for one, other in zip(found, expected, strict=True):
        assert type(one) is type(other)
        np.testing.assert_allclose(one, other, rtol=1e-11)
    bare = flr.Batches(lambda: np.array_split(X, 3))
    for method in (model.predict, model.predict_proba, model.decision_function):
        np.testing.assert_allclose(method(source), method(X), rtol=1e-13)
        np.testing.assert_allclose(method(bare, offset=1), method(X, offset=1), rtol=1e-13)
    assert model.predict_proba(flr.Batches(list)).shape == (0, classes)


def test_the_same_bits_on_any_thread_count_and_schedule(small_sample, monkeypatch):
    small_sample(2000)
    case = make_case(100_000, 10)
    models = [flr.fit(batches(case.X, case.y, count=12), n_threads=count) for count in (1, 2, 5)]
    for limit in ("_SLOW_READ", "_ALWAYS_SUMMED"):
        monkeypatch.setattr(reader, limit, 0)
        models.append(flr.fit(batches(case.X, case.y, count=12), n_threads=2))
    assert len({model.coef.tobytes() for model in models}) == 1


def test_the_next_batch_is_read_while_this_one_is_computed(read_ahead):
    case, threads, computing, read = make_case(300, 2), set(), threading.Event(), threading.Event()
    armed = False

    def make_iterator():
        threads.add(threading.current_thread())
        yield case.X[:150], case.y[:150]
        if armed and computing.wait(10):
            read.set()
        yield case.X[150:], case.y[150:]

    def wait_for_the_reader(part):
        computing.set()
        return int(read.wait(10))

    data = Problem(Given(flr.Batches(make_iterator), None), 0.0, True, 1, None).data
    armed = True
    assert data.sum_parts(wait_for_the_reader) == 2
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("buffers", [1, 2, 3])
@pytest.mark.parametrize("wrap", [np.asarray, lambda rows: pd.DataFrame(rows, copy=False)])
@pytest.mark.parametrize("fresh", [0, 5])
@pytest.mark.parametrize("limit", ["_SLOW_READ", "_ALWAYS_SUMMED"])
def test_an_iterator_may_refill_its_buffers(buffers, wrap, fresh, limit, monkeypatch):
    monkeypatch.setattr(reader, limit, 0)
    case, ring = make_case(12_000, 4), np.empty((buffers, 1000, 5))

    def make_iterator():
        for at in range(12):
            rows, buffer = slice(1000 * at, 1000 * at + 1000), ring[at % buffers]
            buffer = buffer.copy() if at < fresh else buffer
            buffer[:, :4], buffer[:, 4] = case.X[rows], case.y[rows]
            yield wrap(buffer[:, :4]), buffer[:, 4]
            yield np.empty((0, 4)), []

    assert_same(flr.fit(flr.Batches(make_iterator), n_threads=2), flr.fit(wrap(case.X), case.y))


def test_the_iterator_keeps_its_errors_and_no_thread_is_left(read_ahead):
    case = make_case(500, 2)

    def make_iterator():
        yield from source()
        if source.calls == 3:
            np.ones(1) / 0

    source, before = Counted(case.X, case.y), threading.active_count()
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        flr.fit(flr.Batches(make_iterator))
    assert threading.active_count() == before
