"""Labels, class weights, offsets, tolerances, starts, limits and the callback."""

from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import fastlogreg as flr

from .cases import SHAPES, assert_optimal, assert_within_tol, fit, fit_recording, make, on_route
from .oracle import Case

CLASSES = {
    "bool": np.array([False, True]),
    "signs": np.array([-1, 1]),
    "float signs": np.array([-1.0, 1.0]),
    "one and two": np.array([1, 2], np.uint8),
    "float32": np.array([0, 1], np.float32),
    "beyond float64": np.array([2**62, 2**62 + 1]),
    "str": np.array(["no", "yes"]),
    "bytes": np.array([b"no", b"yes"]),
    "object": np.array(["no", "yes"], object),
    "dates": np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
}


@pytest.mark.parametrize("container", [np.asarray, list])
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("kind", CLASSES)
def test_labels_of_any_type_are_sorted_into_classes(kind, first, container):
    case, classes = on_route("tiny"), CLASSES[kind]
    case.y[0] = first
    model = flr.fit(case.X, container(classes[case.y.astype(int)]))
    assert_array_equal(model.classes, classes)
    assert_within_tol(case, model)
    assert_array_equal(model.predict(case.X), classes[1 * (case.optimum.margins >= 0)])


@pytest.mark.parametrize("dtype", ["category", "string", "boolean", "Int64"])
def test_pandas_labels(dtype):
    pd, case = pytest.importorskip("pandas"), on_route("tiny")
    assert_within_tol(case, flr.fit(case.X, pd.Series(case.y.astype(int)).astype(dtype)))


@pytest.mark.parametrize("route", SHAPES)
def test_proportions_equal_their_trials_one_by_one(route):
    case, rng = on_route(route), np.random.default_rng(1)
    trials = rng.integers(1, 6, len(case.y))
    wins = rng.binomial(trials, expit(case.X[:, 0]))
    model = assert_optimal(replace(case, y=wins / trials, sample_weight=trials))
    assert_array_equal(model.classes, [0, 1])
    X = np.vstack([case.X.repeat(wins, axis=0), case.X.repeat(trials - wins, axis=0)])
    assert_allclose(
        model.coef, flr.fit(X, np.arange(len(X)) < wins.sum(), l2=case.l2).coef, 0, 1e-4
    )


@pytest.mark.parametrize("values", [(0.3, 0.3), (0.25, 0.75), (0.0, 0.5)])
def test_one_or_two_fractions_are_proportions_not_classes(values):
    model = assert_optimal(Case(make(40, 2)[0], np.tile(values, 20)))
    assert_array_equal(model.classes, [0, 1])


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0.5, 1.5, 0, 1], {}, "between 0 and 1"),
        ([0.5, -0.5, 0, 1], {}, "between 0 and 1"),
        ([0.5, 0.2, 0, 1], {"class_weight": "balanced"}, "class_weight"),
        ([1, 1, 1, 1], {}, "one class"),
        ([0, 1, np.nan, 1], {}, "finite"),
        ([0, 1, 0, 1], {"class_weight": {2: 1.0}}, "class_weight"),
        ([0, 1, 0, 1], {"tol": -1.0}, "tol"),
        ([0, 1, 0, 1], {"max_iter": -1}, "max_iter"),
        ([0, 1, 0, 1], {"init": ([0, 0], 0)}, "init"),
        ([0, 1, 0, 1], {"init": ([np.nan], 0)}, "init"),
    ],
)
def test_bad_arguments(y, options, message):
    with pytest.raises(ValueError, match=message):
        flr.fit(np.arange(4.0)[:, None], y, **options)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("route", SHAPES)
def test_one_non_finite_value_is_an_error_on_every_route(route, value):
    case = on_route(route)
    case.X[-2, 1] = value
    with pytest.raises(ValueError, match=f"row {len(case.y) - 2}, column 1"):
        fit(case)


@pytest.mark.parametrize("route", SHAPES)
def test_class_weights_multiply_row_weights(route):
    case = replace(on_route(route, bias=-1.0), l2=3.0)
    weights, labels = np.linspace(0.5, 2, len(case.y)), np.where(case.y, "yes", "no")
    share = np.average(case.y, weights=weights)
    for class_weight, (no, yes) in [
        ("balanced", (0.5 / (1 - share), 0.5 / share)),
        ({"yes": 7}, (1, 7)),
    ]:
        model = flr.fit(case.X, labels, l2=3.0, sample_weight=weights, class_weight=class_weight)
        assert_within_tol(replace(case, sample_weight=weights * np.where(case.y, yes, no)), model)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("mean", "spread"), [(0, 1), (-50, 1), (0, 30)])
@pytest.mark.parametrize("route", SHAPES)
def test_offsets(route, mean, spread, fit_intercept):
    case = on_route(route)
    offset = np.random.default_rng(1).normal(mean, spread, len(case.y))
    assert_optimal(replace(case, offset=offset, fit_intercept=fit_intercept))


def test_an_offset_is_a_known_part_of_the_margin_and_is_required_to_predict():
    case = on_route("tiny")
    offset = 2 * case.X[:, 0] + 3
    model = flr.fit(case.X, case.y, offset=offset)
    assert_allclose(model.coef, case.optimum.coef - [2, 0, 0, 0], atol=1e-10)
    assert_allclose(model.decision_function(case.X, offset=offset), case.optimum.margins, 0, 1e-10)
    with pytest.raises(ValueError, match="offset"):
        model.predict(case.X)


@pytest.mark.parametrize("l2", [0.0, 1.0])
@pytest.mark.parametrize("shape", [(30, 1), (100, 5), (1000, 20)], ids=str)
def test_small_problems_are_polished_to_rounding(shape, l2):
    case = Case(*make(*shape), l2)
    model, best = assert_optimal(case), case.optimum
    assert_allclose([model.intercept, *model.coef], [best.intercept, *best.coef], 0, 1e-11)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("route", SHAPES)
def test_every_tol_is_honoured_down_to_rounding(route, dtype):
    case = on_route(route)
    case = replace(case, X=case.X.astype(dtype))
    for tol in (1e-1, 1e-3, 1e-6, 1e-12, 1e-14, 1e-30, 0.0):
        assert assert_optimal(case, tol=tol).n_iter <= 300


@pytest.mark.parametrize("route", SHAPES)
def test_init_from_a_converged_model_finishes_in_two_passes(route):
    case = on_route(route)
    case = replace(case, X=case.X + 1000)
    model = fit(case)
    for init in (model, (model.coef, model.intercept)):
        assert assert_optimal(case, init=init).n_passes <= 2


@pytest.mark.parametrize("route", SHAPES)
def test_a_bad_init_still_converges(route):
    case = on_route(route)
    case.X[:, -1] = 2.0
    best, noise = case.optimum, np.random.default_rng(1).normal(size=case.X.shape[1])
    starts = [(-best.coef, 0), (3 * best.coef, 0), (best.coef, 500), (noise, -3)]
    for init in [*starts, (1e3 * noise, 0), (1e300 * noise, 1e300)]:
        assert assert_optimal(case, init=init).coef[-1] == 0


@pytest.mark.parametrize("route", ["tiny", "thinned", "sampled"])
def test_an_init_that_saturates_a_rare_column_recovers(route):
    case = on_route(route)
    case.X[:, -1] = 0
    case.X[:5, -1], case.y[:5] = 1, [1, 1, 1, 1, 0]
    for wrong in (-800, -40, 40, 800):
        assert_optimal(case, init=([*case.optimum.coef[:-1], wrong], case.optimum.intercept))


def test_init_cannot_bring_an_intercept_into_a_fit_without_one():
    case = replace(on_route("tiny", bias=1.0), fit_intercept=False)
    assert assert_optimal(case, init=(np.zeros(4), 1.0)).intercept == 0


@pytest.mark.parametrize("route", SHAPES)
def test_history_and_callback_hold_the_objective_on_all_rows(route):
    case, records = on_route(route), []
    case = replace(case, X=case.X + 1000)
    model = assert_optimal(case, callback=records.append)
    assert [record.iteration for record in records] == list(range(model.n_iter + 1))
    assert_array_equal([record.objective for record in records], model.history)
    exact = [float(case.objective(record.coef, record.intercept)) for record in records]
    assert_allclose(model.history, exact, rtol=1e-10)
    assert (np.diff(model.history) <= 1e-13 * model.history[1:]).all()
    assert model.history[-1] == model.objective
    assert_array_equal(records[-1].coef, model.coef)
    assert_array_equal(fit(case).coef, model.coef)


def test_records_are_frozen():
    records = []
    fit(on_route("tiny"), callback=records.append)
    with pytest.raises(FrozenInstanceError):
        records[0].objective = 0.0
    with pytest.raises(ValueError, match="read-only"):
        records[0].coef[0] = 0.0


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("route", SHAPES)
def test_true_from_the_callback_stops_without_a_warning(route, last):
    case = on_route(route)
    start = np.zeros(case.X.shape[1]), 0.0
    model = fit(case, init=start, callback=lambda record: record.iteration == last)
    assert (model.stop_reason, model.n_iter, model.converged) == ("callback", last, False)


@pytest.mark.parametrize("route", SHAPES)
def test_true_from_the_callback_at_the_optimum_is_converged(route):
    case = on_route(route)
    init = case.optimum.coef, case.optimum.intercept
    model = fit(case, init=init, callback=lambda record: True)
    assert (model.converged, model.n_iter) == (True, 0)


def test_an_error_in_the_callback_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        fit(on_route("tiny"), callback=lambda record: 1 / record.iteration)


@pytest.mark.parametrize("max_iter", [0, 1, 2, 5])
@pytest.mark.parametrize("route", SHAPES)
def test_max_iter_bounds_the_steps_and_the_flag_stays_true_to_the_gap(route, max_iter):
    case = on_route(route)
    model, warned = fit_recording(case, max_iter=max_iter)
    assert model.n_iter == len(model.history) - 1 <= max_iter
    if model.converged:
        assert warned == []
        assert_within_tol(case, model)
    else:
        assert (model.stop_reason, model.n_iter) == ("max_iter", max_iter)
        assert warned == [flr.ConvergenceWarning]
        assert_optimal(case, init=model)


@pytest.mark.parametrize("size", [0.01, 5.0])
def test_max_iter_0_returns_init(size):
    case, coef = on_route("tiny"), np.full(4, size)
    with pytest.warns(flr.ConvergenceWarning, match="max_iter"):
        model = fit(case, init=(coef, 0.25), max_iter=0)
    assert_allclose([*model.coef, model.intercept], [*coef, 0.25])
    assert_allclose(model.history, [float(case.objective(coef, 0.25))])
