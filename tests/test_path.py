"""`fit_path`."""

import pickle

import numpy as np
import pytest
from optimality import Judge
from penalised_cases import correlated, draw_labels, problem
from scipy import sparse

import fastlogreg as flr


def rows(n_rows=300, n_columns=10, classes=2):
    rng = np.random.default_rng(1)
    X = correlated(rng, n_rows, n_columns)
    return X, draw_labels(rng, X, classes)


def assert_near_optima(X, y, path, points, **options):
    for at in points:
        model, strength = path.models[at], path.strengths[at]
        options |= {"l1": strength * path.l1_ratio, "l2": strength * (1 - path.l1_ratio)}
        judge, best = Judge(X, y, **options), flr.fit(X, y, init=model, tol=1e-12, **options)
        assert judge.violation(best.coef, best.intercept) < 1e-5
        reached = judge.objective(path.coefs[at], path.intercepts[at])
        assert reached <= judge.objective(best.coef, best.intercept) * (1 + 1e-7)
        assert model.objective == pytest.approx(reached, rel=1e-9)
        assert model.converged


@pytest.mark.parametrize("seed", range(100, 150))
def test_every_point_is_near_its_optimum(seed):
    X, y, options = problem(seed)
    l1, l2 = options.pop("l1"), options.pop("l2")
    path = flr.fit_path(X, y, l1_ratio=l1 / (l1 + l2), strengths=20, **options)
    assert_near_optima(X, y, path, [0, 1, 9, 19], **options)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(40, 3000), (400, 2500), (20_000, 60)])
def test_screening_misses_no_column(shape, order):
    X, y = rows(*shape)
    X = np.asarray(X, order=order)
    path = flr.fit_path(X, y, strengths=40)
    assert_near_optima(X, y, path, range(3, 40, 6))
    assert np.array_equal(path.coefs, flr.fit_path(X, y, strengths=40, n_threads=1).coefs)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
@pytest.mark.parametrize("shape", [(60, 15, 2), (50, 700, 2), (60, 15, 4), (50, 700, 3)])
def test_an_old_hessian_does_not_end_a_point_early(shape, l1_ratio):
    X, y = rows(*shape)
    strengths = 10 * np.cumprod([1, 0.9, 0.999, 0.03, 0.999, 0.95, 0.3, 0.999])
    path = flr.fit_path(X, y, l1_ratio=l1_ratio, strengths=strengths)
    assert_near_optima(X, y, path, range(1, 8))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0.3},
        {"scale_penalty": True},
        {"penalty_factor": np.arange(10.0)},
        {"bounds": (0, None)},
        {"fit_intercept": False},
        {"class_weight": "balanced"},
    ],
)
def test_the_top_is_the_least_strength_that_zeroes_all(classes, options):
    path = flr.fit_path(*rows(classes=classes), strengths=2, min_ratio=0.999, **options)
    penalised = path.coefs[..., options.get("penalty_factor", np.ones(10)) > 0]
    assert not penalised[0].any()
    assert penalised[1].any()


def test_an_outlier_that_ties_the_classes_together_does_not_end_a_descent_early():
    X, y, options = problem(420, shapes=((40, 3), (300, 12), (30, 80), (60, 600), (25, 8)))
    rng = np.random.default_rng(420)
    X[rng.integers(60), rng.integers(600)] = 10 ** rng.uniform(2, 9)
    del options["l1"]
    steps = rng.choice([1, 0.999, 0.9, 0.7, 0.3, 0.03], 8)
    strengths = options.pop("l2") * 30 * np.cumprod(steps)
    path = flr.fit_path(X, y, l1_ratio=0, strengths=strengths, **options)
    assert_near_optima(X, y, path, [7], **options)


@pytest.mark.parametrize(("shape", "most"), [((200, 15), 140), ((9000, 60), 130), ((50, 700), 190)])
def test_most_points_are_foreseen_and_take_one_step(shape, most):
    assert sum(model.n_iter for model in flr.fit_path(*rows(*shape)).models) <= most


@pytest.mark.parametrize(
    ("seed", "l1_ratio", "strengths"),
    [
        pytest.param(1250, 0, 100, id="a Hessian that only foreseen steps have used"),
        pytest.param(5400, 1, 100, id="the same in the compiled loop"),
        pytest.param(5117, 1, 100, id="a saturating outlier"),
        pytest.param(8197, 0.5, 15, id="a level valley behind a zero"),
    ],
)
def test_a_small_gain_hides_no_gap(seed, l1_ratio, strengths):
    shapes = (40, 3), (300, 12), (30, 80), None, None, (3000, 40), None, None, None
    (X, y, options), rng = problem(seed, shapes), np.random.default_rng(seed)
    oddity = rng.integers(5) if isinstance(X, np.ndarray) else None
    if oddity == 0:
        X[rng.integers(len(X)), rng.integers(X.shape[1])] = 10 ** rng.uniform(2, 7)
    elif oddity == 1:
        X[:, 0] = (y == y[0]) & (np.arange(len(y)) < 8)
    del options["l1"], options["l2"]
    path = flr.fit_path(X, y, l1_ratio=l1_ratio, strengths=strengths, **options)
    tight = flr.fit_path(X, y, l1_ratio=l1_ratio, strengths=strengths, tol=1e-12, **options)
    gaps = [a.objective / b.objective - 1 for a, b in zip(path.models, tight.models, strict=True)]
    assert_near_optima(X, y, path, [np.argmax(gaps)], **options)


@pytest.mark.parametrize("shape", [(200, 15), (9000, 60)])
def test_uneven_and_repeated_strengths_mislead_no_step(shape):
    X, y = rows(*shape)
    steps = [1, 0.9, 0.9, 0.9, 1, 0.9, 0.9999, 0.9, 0.6, 0.9, 0.9, 0.9, 0.01, 0.9, 0.9, 0.9, 0]
    path = flr.fit_path(X, y, strengths=len(X) / 30 * np.cumprod(steps))
    assert_near_optima(X, y, path, range(len(steps)))


def test_the_strengths():
    X, y = rows()
    top = np.abs(X.T @ (y - y.mean())).max()
    np.testing.assert_allclose(flr.fit_path(X, y).strengths, np.geomspace(top, 1e-4 * top, 100))
    ridge = flr.fit_path(X, y, l1_ratio=0, strengths=3, min_ratio=0.01)
    np.testing.assert_allclose(ridge.strengths, [1000 * top, 100 * top, 10 * top])
    wide = flr.fit_path(*rows(20, 50)).strengths
    assert wide[-1] / wide[0] == pytest.approx(1e-2)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_default_path_reaches_columns_in_small_units(l1_ratio):
    X, y = rows(2000)
    X[:, np.argmax(np.abs(X.T @ (y - y.mean())))] *= 1e6
    last = flr.fit_path(X, y, l1_ratio=l1_ratio).models[-1]
    assert last.objective < 1.01 * flr.fit(X, y).objective


@pytest.mark.parametrize("classes", [2, 3])
def test_given_strengths_keep_their_order_and_may_be_zero(classes):
    X, y = rows(classes=classes)
    path = flr.fit_path(X, y, strengths=[1, 0, 30, 1], l1_ratio=0.5)
    assert path.strengths.tolist() == [1, 0, 30, 1]
    assert_near_optima(X, y, path, range(4))
    assert path.coefs.shape == (4, *path.models[0].coef.shape)
    assert np.array_equal(pickle.loads(pickle.dumps(path)).coefs[2], path.models[2].coef)


def test_no_signal_and_no_columns():
    for X in np.ones((6, 2)), np.empty((6, 0)):
        path = flr.fit_path(X, [0, 1, 1] * 2, strengths=3)
        assert not path.coefs.any()
        np.testing.assert_allclose(path.intercepts, np.log(2))


def test_a_wide_path_on_which_nothing_can_move():
    assert not flr.fit_path(*rows(100, 300), bounds=(0, 0), fit_intercept=False).coefs.any()


def test_a_path_ends_quickly_under_complete_separation():
    X, _ = rows()
    with pytest.warns(flr.SeparationWarning):
        path = flr.fit_path(X, X[:, 0] > 0, strengths=4, penalty_factor=np.arange(10) > 0)
    assert max(model.n_iter for model in path.models) < 50


def test_one_warning_serves_a_whole_path():
    X, y = rows()
    X[:, 0] = (y == 1) & (np.arange(len(y)) < 20)
    with pytest.warns(flr.SeparationWarning, match="column 0.*5 of the fits") as caught:
        path = flr.fit_path(X, y, strengths=5, penalty_factor=np.arange(10) > 0)
    assert [each.filename for each in caught] == [__file__]
    assert not any(model.converged for model in path.models)
    with pytest.warns(flr.SeparationWarning, match="1 of the fits"):
        assert flr.fit_path(X, y, strengths=[1, 0]).models[0].converged
    with pytest.warns(flr.ConvergenceWarning, match="max_iter"):
        flr.fit_path(X, y, strengths=3, max_iter=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l1_ratio": 1.5}, "l1_ratio must be at most 1"),
        ({"strengths": 0}, "strengths must be at least 1"),
        ({"strengths": 2.5}, "strengths must be a count or a list"),
        ({"strengths": []}, "strengths must be a count or a list"),
        ({"strengths": [1, -1]}, "strengths must be finite and not negative"),
        ({"strengths": [1], "min_ratio": 0.1}, "min_ratio needs a count"),
        ({"min_ratio": 0}, "min_ratio must be over 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        flr.fit_path(*rows(), **options)


@pytest.mark.parametrize("classes", [2, 3])
def test_unused_features_take_no_memory_until_coefs_is_read(classes):
    X, y = rows(classes=classes)
    wide = sparse.hstack((sparse.csr_array((len(X), 20_000)), sparse.csr_array(X)), "csr")
    path, narrow = (flr.fit_path(each, y, strengths=[9, 50, 2, 20]) for each in (wide, X))
    assert len(pickle.dumps(path)) < 8 * 20_000
    assert not path.coefs[..., :-10].any()
    np.testing.assert_allclose(path.coefs[..., -10:], narrow.coefs, atol=2e-3)
    assert np.array_equal([model.coef for model in path.models[::-1]], path.coefs[::-1])
    assert path.models[-1].intercept == pytest.approx(path.intercepts[3])
