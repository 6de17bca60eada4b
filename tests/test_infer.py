"""`infer` gives the numbers that R, statsmodels and plain NumPy give."""

import math
from unittest import mock

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special, stats

import fastlogreg as flr
from fastlogreg._data import clusters as cluster_sums
from fastlogreg._solvers.inference import firth as firth_solver
from fastlogreg._solvers.inference import small_likelihood


def with_ones(X):
    return np.column_stack((np.ones(len(X)), X))


def glm(design, y, fit_options=(), **options):
    model = sm.GLM(y, design, sm.families.Binomial(), **options)
    return model.fit(start_params=model.fit(tol=1e-13).params, **dict(fit_options))


def assert_same_table(actual, estimates, errors, tol=1e-9):
    assert_allclose(actual.std_errors, errors, rtol=tol)
    assert_allclose((actual.estimates - estimates) / errors, 0 * errors, atol=tol)


def penalised_loss(design, y, theta, firth, weights=1.0, offset=0.0):
    margins = design @ theta + offset
    loss = (weights * (np.logaddexp(0, margins) - y * margins)).sum()
    curvatures = weights * special.expit(margins) * special.expit(-margins)
    return loss - firth * np.linalg.slogdet(design.T * curvatures @ design)[1] / 2


def least_loss(loss, start, held):
    """The minimum over the parameters that are not held at their start."""
    free = ~np.isin(np.arange(len(start)), held)

    def over_free(values):
        theta = start.copy()
        theta[free] = values
        return loss(theta)

    return optimize.minimize(over_free, start[free], method="Nelder-Mead", tol=1e-8).fun


def assert_published(actual, printed):
    """R stops early, so its figures hold to 1e-4, or to their last digit."""
    for value, figure in zip(np.ravel(actual), printed.split(), strict=True):
        digit = 10.0 ** -len(figure.partition(".")[2])
        assert value == pytest.approx(float(figure), rel=1e-4, abs=0.51 * digit)


TABLES = {
    "binary.csv": (
        "admit",
        "gre, gpa, rank == 2, rank == 3, rank == 4",
        "-3.989979 0.002264 0.804038 -0.675443 -1.340204 -1.551464",
        "1.139951 0.001094 0.331819 0.316490 0.345306 0.417832",
        {"null_deviance": "499.98", "deviance": "458.52", "aic": "470.52"},
    ),
    "Default.csv.gz": (
        "default",
        "balance, income, student == 'Yes'",
        "-10.87 0.005737 0.000003033 -0.6468",
        "0.4923 0.0002319 0.000008203 0.2363",
        {"deviance": "1571.5"},
    ),
    "SAheart.csv": (
        "chd",
        "sbp, tobacco, ldl, famhist == 'Present', obesity, alcohol, age",
        "-4.1295997 0.0057607 0.0795256 0.1847793 0.9391855 -0.0345434 0.0006065 0.0425412",
        "0.9641558 0.0056326 0.0262150 0.0574115 0.2248691 0.0291053 0.0044550 0.0101749",
        {"deviance": "483.17"},
    ),
    "stata_lbw_glm.csv": (
        "low",
        "age, lwt, race == 'black', race == 'other', smoke, ptl, ht, ui",
        "0.4612239 -0.0271003 -0.0151508 1.262647 0.8620792 0.9233448 0.5418366 1.832518 0.7585135",
        "1.20459 0.0364504 0.0069259 0.5264101 0.4391532 0.4008266 0.346249 0.6916292 0.4593768",
        {"log_likelihood": "-100.72399557"},
    ),
}


@pytest.mark.parametrize("file", TABLES)
def test_published_tables(public_data, file):
    label, columns, estimates, errors, figures = TABLES[file]
    frame = pd.read_csv(public_data / file)
    X = pd.DataFrame({each: frame.eval(each, engine="python") for each in columns.split(", ")})
    table = flr.infer(X, frame[label])
    assert table.names == ("intercept", *X)
    assert_published(table.estimates, estimates)
    assert_published(table.std_errors, errors)
    assert_published([getattr(table, name) for name in figures], " ".join(figures.values()))


def test_published_exams(exams):
    table = flr.infer(*exams)
    assert_published([table.deviance / 200, *table.estimates], "0.203 -25.161 0.206 0.201")


def test_published_o_rings(public_data):
    frame = pd.read_csv(public_data / "orings.csv")
    table = flr.infer(frame[["temperature"]], frame["damaged"] / 6, sample_weight=6)
    assert_published([table.estimates, table.std_errors], "11.66299 -0.21623 3.29626 0.05318")
    assert_published([table.null_deviance, table.deviance, table.aic], "38.898 16.912 33.675")


def test_published_firth(public_data):
    frame = pd.read_csv(public_data / "endometrial.csv")
    X, y = frame[["NV", "PI", "EH"]], frame["HG"]
    with pytest.raises(ValueError, match=r"separated.* column 'NV' of X.*firth=True"):
        flr.infer(X, y)
    table = flr.infer(X, y, firth=True)
    assert_published(table.estimates, "3.77456 2.92927 -0.03475 -2.60416")
    assert_published(table.std_errors, "1.48869 1.55076 0.03958 0.77602")
    assert_published(
        table.conf_int(0.95, "profile"),
        "1.08254 7.20928 0.60972 7.85463 -0.12446 0.04046 -4.36518 -1.23272",
    )


STORAGES = [np.asarray, np.asfortranarray, sparse.csr_array]


@settings(max_examples=30)
@given(st.integers(0, 999), st.integers(1, 20), st.sampled_from(STORAGES), *[st.booleans()] * 4)
def test_against_statsmodels(make_rows, seed, width, store, intercept, counts, shifted, shares):
    X, y = make_rows(300, width, seed)
    rng, design = np.random.default_rng(seed), with_ones(X) if intercept else X
    weights = rng.integers(1, 6, 300) if counts or shares else np.ones(300, int)
    offset = rng.normal(size=300) if shifted else None
    y = rng.binomial(weights, 0.3 + 0.4 * y) / weights if shares else y
    options = {"var_weights" if shares else "freq_weights": weights, "offset": offset}
    table = flr.infer(store(X), y, sample_weight=weights, offset=offset, fit_intercept=intercept)
    peer = glm(design, y, **options)
    assert_same_table(table, peer.params, peer.bse)
    assert_allclose(table.covariance, peer.cov_params(), rtol=1e-7, atol=1e-12)
    assert_allclose(table.p_values, peer.pvalues, rtol=1e-6)
    assert_allclose(table.conf_int(0.9), peer.conf_int(0.1), atol=1e-8)
    assert_allclose(table.odds_ratio_conf_int(), np.exp(peer.conf_int()), rtol=1e-8)

    margins = offset if shifted else np.zeros(300)
    null = margins + (glm(design[:, :1], y, **options).params[0] if intercept else 0.0)
    trials, repeats = (weights, 1) if shares else (1, weights)
    saturated, fitted, least = (
        (repeats * stats.binom.logpmf(np.rint(y * trials), trials, p)).sum()
        for p in (y, peer.mu, special.expit(null))
    )
    rank, ratio = design.shape[1], 2 * (fitted - least)
    expected = {
        "log_likelihood": fitted,
        "deviance": 2 * (saturated - fitted),
        "null_deviance": 2 * (saturated - least),
        "aic": 2 * rank - 2 * fitted,
        "bic": rank * np.log(weights.sum()) - 2 * fitted,
        "mcfadden_r2": 1 - fitted / least,
        "lr_statistic": ratio,
        "lr_p_value": stats.chi2.sf(ratio, width),
    }
    assert {name: getattr(table, name) for name in expected} == pytest.approx(expected, rel=1e-8)
    predicted = peer.get_prediction(design, offset=offset).conf_int(alpha=0.2)
    assert_allclose(table.predict_interval(store(X), 0.8, offset=offset), predicted, rtol=1e-7)


@pytest.mark.parametrize("store", STORAGES)
def test_sandwiches_against_statsmodels(make_rows, store):
    X, y = make_rows(500, 6)
    groups, model = np.random.default_rng(0).integers(40, size=500), sm.Logit(y, with_ones(X))
    peer = model.fit(disp=False, tol=1e-13, cov_type="HC0")
    assert_same_table(flr.infer(store(X), y, covariance="robust"), peer.params, peer.bse)
    for each in (groups, groups % 3):
        peer = model.fit(disp=False, tol=1e-13, cov_type="cluster", cov_kwds={"groups": each})
        table = flr.infer(store(X), y, clusters=each)
        assert_same_table(table, peer.params, peer.bse)
        assert_allclose(table.covariance, peer.cov_params(), atol=1e-11)
        margins, errors = with_ones(X) @ peer.params, with_ones(X) @ peer.cov_params()
        reach = stats.norm.isf(0.025) * np.sqrt((errors * with_ones(X)).sum(axis=1))
        assert_allclose(table.predict_interval(store(X))[:, 1], special.expit(margins + reach))


def test_a_sandwich_squares_the_weights_and_ignores_their_scale(make_rows):
    X, y = make_rows()
    weights = np.random.default_rng(0).lognormal(size=200)
    peer = glm(with_ones(X), y, {"cov_type": "HC0"}, var_weights=weights)
    for scale in (1.0, 1e-120, 1e250):
        table = flr.infer(X, y, sample_weight=scale * weights, covariance="robust")
        assert_same_table(table, peer.params, peer.bse)
    table = flr.infer(X, y, sample_weight=weights, clusters=np.arange(200))
    assert_same_table(table, peer.params, peer.bse * math.sqrt(200 / 196))
    assert np.isnan([table.aic, table.bic, table.lr_statistic, table.lr_p_value]).all()
    whole = flr.infer(X, y, sample_weight=np.ceil(1e4 * weights), covariance="robust")
    assert np.isnan([whole.aic, whole.lr_p_value]).all()
    assert flr.infer(X, y, covariance="robust").aic == flr.infer(X, y).aic


def test_clusters_of_any_type_and_number(make_rows, monkeypatch):
    X, y = make_rows()
    groups = np.arange(200) * 7 % 60
    expected = flr.infer(X, y, clusters=groups).std_errors
    monkeypatch.setattr(cluster_sums, "_BAND_BYTES", 8 * 4 * 7)
    for labels in (
        (groups * 4 - 120).astype(np.int8),
        groups.astype(np.uint64) + np.uint64(2**63 - 30),
        groups * 10**15,
        groups / 3,
        groups.astype("M8[D]"),
        [f"g{each}" for each in groups],
        pd.Series(groups.astype(str), dtype="category"),
    ):
        table = flr.infer(X, y, clusters=labels)
        assert_allclose(table.std_errors, expected, rtol=1e-12)
        assert table.n_clusters == 60


@pytest.mark.parametrize("firth", [False, True])
def test_counts_and_trials_are_repeated_rows(make_rows, firth):
    X, y = make_rows(60)
    counts = np.arange(60) % 4
    expected = flr.infer(X.repeat(counts, 0), y.repeat(counts), firth=firth)
    table = flr.infer(np.where(counts[:, None], X, 1e30), y, sample_weight=counts, firth=firth)
    assert_same_table(table, expected.estimates, expected.std_errors)
    assert_allclose([table.bic, table.lr_statistic], [expected.bic, expected.lr_statistic])
    assert_allclose(table.conf_int(method="profile"), expected.conf_int(method="profile"))
    expected = flr.infer(X.repeat(3, 0), np.column_stack((y, y, 1 - y)).ravel(), firth=firth)
    table = flr.infer(X, (1 + y) / 3, sample_weight=3, firth=firth)
    assert_same_table(table, expected.estimates, expected.std_errors)
    assert table.lr_statistic == pytest.approx(expected.lr_statistic)


@pytest.mark.parametrize("n_rows", [200, 60_000])
def test_an_error_that_is_rounding_alone_is_nan(make_rows, n_rows):
    _, y = make_rows(n_rows)
    # The first two arms are one cluster each, and the third is three.
    groups = np.arange(n_rows) % 5
    table = flr.infer(np.column_stack((groups == 1, groups > 1)), y, clusters=groups)
    assert np.isnan(table.p_values).tolist() == [True, True, False]
    assert np.isfinite(table.estimates).all()
    assert "no residual: intercept, x0" in str(table)
    assert "no more clusters than" in str(flr.infer(groups[:, None] > 0, y, clusters=groups > 2))
    rows = [[0], [1], [1], [1]], [0.2, 0.4, 0.5, 0.7]
    errors = flr.infer(*rows, sample_weight=10, covariance="robust").std_errors
    assert np.isnan(errors).tolist() == [True, False]


def test_rows_without_weight_count_in_no_cluster(make_rows):
    X, y = make_rows()
    groups = np.arange(200) // 10
    kept = (groups % 5 != 0) & (np.arange(200) % 7 > 0)
    expected = flr.infer(X[kept], y[kept], clusters=groups[kept])
    table = flr.infer(X, y, clusters=groups, sample_weight=kept)
    assert_same_table(table, expected.estimates, expected.std_errors)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("firth", [False, True])
def test_profiles_and_firth_against_a_plain_minimiser(make_rows, firth, intercept):
    X, y = make_rows(30, 2, seed=3)
    if firth:
        X[:, 0] = y * (np.arange(30) < 12)
    design, offset = with_ones(X) if intercept else X, np.sin(np.arange(30))
    table = flr.infer(X, y, firth=firth, offset=offset, fit_intercept=intercept)

    def loss(theta):
        return penalised_loss(design, y, theta, firth, offset=offset)

    least = loss(table.estimates)
    assert least_loss(loss, table.estimates, []) == pytest.approx(least, abs=1e-11)
    for at, bounds in enumerate(table.conf_int(0.99, "profile")):
        assert bounds[0] < table.estimates[at] < bounds[1]
        for bound in bounds:
            slopes = table.covariance[at] / table.covariance[at, at]
            start = table.estimates + (bound - table.estimates[at]) * slopes
            rise = 2 * (least_loss(loss, start, [at]) - least)
            assert rise == pytest.approx(stats.chi2.isf(0.01, 1), abs=1e-6)
    zero = np.zeros(design.shape[1])
    null = least_loss(loss, zero, [1, 2]) if intercept else loss(zero)
    assert table.lr_statistic == pytest.approx(2 * (null - least), abs=1e-6)


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 9), *[st.booleans()] * 4)
def test_small_problems_agree_with_the_general_solver(
    make_rows, seed, width, firth, intercept, weighted, aliased
):
    X, y = make_rows(90 + seed % 200, width, seed)
    rng = np.random.default_rng(seed)
    X = np.column_stack((X, 0 * y + 3, X[:, 0])) if aliased else X
    options = {"sample_weight": rng.integers(4, size=len(y)), "offset": X[:, 0]} if weighted else {}

    def figures():
        table = flr.infer(X, y, firth=firth, fit_intercept=intercept, **options)
        bounds = table.conf_int(method="profile", terms=table.names[:2]).ravel()
        return [*table.estimates, *table.std_errors, *bounds, table.lr_statistic, table.deviance]

    compiled = figures()
    with mock.patch.object(small_likelihood, "step_cost", return_value=math.inf):
        assert_allclose(compiled, figures(), rtol=1e-7, atol=1e-8)


def test_firth_searches_once_where_that_is_proven_enough(make_rows):
    real = small_likelihood.descend
    with mock.patch.object(small_likelihood, "descend", side_effect=real) as searches:
        flr.infer(*make_rows(300, 4), firth=True).conf_int(method="profile")
    # The design, the estimates, the check of the rows, and ten bounds.
    assert searches.call_count == 13


@pytest.mark.parametrize("seed", [1, 5, 16])
def test_firth_looks_past_a_local_minimum(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    X = np.exp(1.5 * rng.normal(size=(rng.choice([12, 25, 60, 200]), rng.integers(1, 6))))
    margins = X @ rng.normal(size=X.shape[1]) * rng.choice([1, 3, 100])
    y = margins - np.median(margins) + rng.logistic(size=len(X)) > 0
    table = flr.infer(X, y, firth=True)
    assert (np.diff(table.conf_int(method="profile")) > 0).all()
    monkeypatch.setattr(firth_solver, "_RESTARTS", ())
    first, best = (
        penalised_loss(with_ones(X), y, each.estimates, True)
        for each in (flr.infer(X, y, firth=True), table)
    )
    assert best < first - 0.1


@pytest.mark.parametrize("cells", [(0, 5, 5, 0), (0, 1, 1, 0), (1, 9999, 0, 3), (7, 3, 2, 8)])
def test_firth_adds_a_half_to_each_cell_of_a_table(cells):
    table = flr.infer([[0], [0], [1], [1]], [0, 1, 0, 1], sample_weight=cells, firth=True)
    a, b, c, d = np.add(cells, 0.5)
    assert_allclose(table.estimates, np.log([b / a, a * d / (b * c)]), rtol=1e-10)


def numpy_table(X, y, estimates):
    """Newton's step, the classical errors and the robust ones."""
    design = with_ones(X)
    p = special.expit(design @ estimates)
    inverse = np.linalg.inv(design.T * (p * (1 - p)) @ design)
    scores = (design @ inverse) * (p - y)[:, None]
    return scores.sum(axis=0), np.sqrt(inverse.diagonal()), np.linalg.norm(scores, axis=0)


@pytest.mark.parametrize(
    ("n_rows", "width", "density"), [(600_000, 3, 1), (3000, 270, 1), (6000, 270, 0.04)]
)
def test_large_problems_are_exact_on_any_threads(make_rows, n_rows, width, density):
    X, y = make_rows(n_rows, width)
    X *= np.random.default_rng(0).random(X.shape) < density
    if width == 3:
        X[:, 2], y[:6] = np.arange(n_rows) < 6, [0, 1, 1, 1, 0, 1]
    stored = X if density == 1 else sparse.csr_array(X)
    table = flr.infer(stored, y, n_threads=1)
    step, errors, robust = numpy_table(X, y, table.estimates)
    assert_allclose(step / errors, 0, atol=1e-10)
    assert_allclose(table.std_errors, errors, rtol=1e-7)
    assert_allclose(flr.infer(stored, y, covariance="robust").std_errors, robust, rtol=1e-7)
    assert_array_equal(flr.infer(stored, y, n_threads=2).std_errors, table.std_errors)

    design, table = with_ones(X), flr.infer(stored, y, firth=True)
    p = special.expit(design @ table.estimates)
    leverages = p * (1 - p) * (design @ table.covariance * design).sum(axis=1)
    step = table.covariance @ design.T @ (y - p + leverages * (0.5 - p))
    assert_allclose(step / table.std_errors, 0, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"firth": True}, {"clusters": np.arange(200) % 30}])
@pytest.mark.parametrize("store", STORAGES)
def test_units_change_nothing(make_rows, store, options):
    X, y = make_rows(200, 4)
    X[:, 0] = np.rint(1000 * X[:, 0])
    units = np.array([1, 1e-140, 1e140, 1])
    plain = flr.infer(X, y, **options)
    raw = flr.infer(store(X * units + [1.7e12, 0, 0, 0]), y, **options)
    assert_allclose(raw.z_values[1:], plain.z_values[1:], rtol=1e-9)
    method = "wald" if "clusters" in options else "profile"
    bounds = raw.conf_int(method=method)
    assert_allclose(bounds[1:] * units[:, None], plain.conf_int(method=method)[1:], rtol=1e-7)
    assert_allclose(bounds[0, ::-1], -1.7e12 * bounds[1], rtol=1e-5)
    intervals = raw.predict_interval(store(X * units + [1.7e12, 0, 0, 0]))
    assert_allclose(intervals, plain.predict_interval(X), rtol=1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"firth": True}, {"covariance": "robust"}, {"clusters": np.arange(400) % 30}]
)
@pytest.mark.parametrize("gap", [2.0**-10, 2.0**-20, 2.0**-29])
def test_nearly_collinear_columns_keep_their_digits(make_rows, gap, options):
    X, y = make_rows(400, 3)
    X = np.rint(X * 1024)
    plain = flr.infer(X, y, **options)
    near = np.column_stack((X[:, 0], X[:, 0] + gap * X[:, 1], X[:, 2]))
    table = flr.infer(np.column_stack((near, near[:, 1])), y, **options)
    assert table.aliased.tolist() == [False] * 4 + [True]
    assert_allclose(table.z_values[[0, 2, 3]], plain.z_values[[0, 2, 3]], rtol=1e-10 + 1e-14 / gap)


@pytest.mark.parametrize("options", [{}, {"firth": True}, {"covariance": "robust"}])
@pytest.mark.parametrize("store", [*STORAGES, np.float32])
@pytest.mark.parametrize("n_rows", [150, 40_000])
def test_collinear_columns_are_aliased_in_order(make_rows, n_rows, store, options):
    X, y = make_rows(n_rows, 3)
    (a, b, c), levels = X.T, np.eye(3)[np.arange(n_rows) % 3].T
    X = np.column_stack((a, 0 * a + 7, b, a / 3 - b, *levels, 0 * a, c, a))
    aliased = np.array([0, 0, 1, 0, 1, 0, 0, 1, 1, 0, 1], bool)
    table, expected = (flr.infer(store(each), y, **options) for each in (X, X[:, ~aliased[1:]]))
    assert_array_equal(table.aliased, aliased)
    assert_allclose(table.z_values[~aliased], expected.z_values, rtol=1e-7, atol=1e-9)
    assert_allclose(table.std_errors[~aliased], expected.std_errors, rtol=1e-7)
    assert np.isnan([table.estimates, table.p_values, *table.conf_int().T])[:, aliased].all()
    assert not table.model.coef[aliased[1:]].any()
    assert_allclose([table.aic, table.lr_df], [expected.aic, expected.lr_df])
    intervals = expected.predict_interval(store(X[:, ~aliased[1:]]))
    assert_allclose(table.predict_interval(store(X)), intervals, rtol=1e-7)
    unseen = np.isnan(table.predict_interval(store(X[0] + np.eye(10))))
    assert unseen[:, 0].tolist() == [True] * 8 + [False, True]


def test_a_huge_outlier_aliases_nothing(make_rows):
    X, y = make_rows()
    expected = flr.infer(X, y)
    table = flr.infer(np.vstack((X, 1e15 * expected.model.coef)), np.append(y, 1))
    assert_same_table(table, expected.estimates, expected.std_errors)


@pytest.mark.parametrize("size", [1e5, 1e15, 1e38])
def test_an_outlier_that_holds_its_coefficient_in_place(make_rows, size):
    X, y = make_rows()
    X[0, 0] = size * np.sign(flr.fit(X, y).coef[0]) * (1 - 2 * y[0])
    table = flr.infer(X, y)
    margins, design = table.model.decision_function(X), with_ones(X)
    hessian = design.T * (special.expit(margins) * special.expit(-margins)) @ design
    units = np.sqrt(hessian.diagonal())
    errors = np.sqrt(np.linalg.inv(hessian / units / units[:, None]).diagonal()) / units
    assert_allclose(table.std_errors, errors, rtol=1e-7)
    # The row lets go on one side, and on the other stops the coefficient at about zero.
    bounds, without = table.conf_int(method="profile"), flr.infer(X[1:, 1:], y[1:])
    assert np.abs(bounds[1]).min() < 10 / size < 0.01 < np.abs(bounds[1]).max()
    assert_allclose(bounds[2:], without.conf_int(method="profile")[1:], rtol=1e-3)


@pytest.mark.parametrize("size", [1.0, 30.0, 3000.0])
def test_the_null_model_under_wild_offsets(make_rows, size):
    X, y = make_rows()
    offset = size * X[:, 0] + 5 * size

    def loss(intercept):
        return penalised_loss(np.ones((200, 1)), y, np.array([intercept]), False, offset=offset)

    least = optimize.minimize_scalar(loss, (-size, size), tol=1e-13).fun
    assert flr.infer(X, y, offset=offset).null_deviance == pytest.approx(2 * least, rel=1e-10)


def test_a_model_with_no_features():
    table = flr.infer(np.empty((10, 0)), [1] * 3 + [0] * 7)
    assert_same_table(table, math.log(3 / 7), np.array([math.sqrt(1 / 3 + 1 / 7)]))
    assert (table.lr_df, math.isnan(table.lr_p_value)) == (0, True)


@pytest.mark.parametrize("count", [300, 700, 10**12])
def test_p_values_far_in_the_tail(count):
    table = flr.infer([[0], [0], [1], [1]], [0, 1, 0, 1], sample_weight=count * np.r_[3, 1, 1, 3])
    z = math.log(9) / math.sqrt(8 / 3 / count)
    p = mpmath.erfc(z / mpmath.sqrt(2))
    assert table.p_values[1] == pytest.approx(float(p), rel=1e-9, abs=0)
    assert table.log_p_values[1] == pytest.approx(float(mpmath.log(p)), rel=1e-12)
    moved = (table.conf_int(method="profile") - table.conf_int()) / table.std_errors[:, None]
    assert np.abs(moved).max() < max(1e-3, 1 / math.sqrt(count))
