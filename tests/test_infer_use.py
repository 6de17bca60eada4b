"""What `infer` refuses, and how its result prints, converts, draws and travels."""

import gc
import pickle
import re
import tracemalloc
from xml.etree import ElementTree

import narwhals
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlogreg as flr
from fastlogreg._inference import estimation

NAMES = ["<b>a</b> & $\\frac$", "名前\x1b[2J\n", "twice"]


@pytest.fixture(scope="module")
def table(make_rows):
    X, y = make_rows(n_features=2)
    labels = np.where(y, "<yes>", "<no>")
    return flr.infer(np.column_stack((X, 2 * X[:, 0])), labels, feature_names=NAMES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l2": 1.0}, "l2"),
        ({"l1": 1.0}, "l1"),
        ({"bounds": (0, 1)}, "bounds"),
        ({"class_weight": "balanced"}, "class_weight"),
        ({"covariance": "HC3"}, "covariance must be"),
        ({"firth": "yes"}, "firth must be"),
        ({"firth": True, "covariance": "robust"}, "firth=True does not go with robust"),
        ({"firth": True, "clusters": np.arange(200)}, "firth=True does not go with clusters"),
        ({"sample_weight": 1.5}, "fractional.*covariance='robust'"),
        ({"sample_weight": 1e-12}, "fractional"),
        ({"y": np.linspace(0, 1, 200)}, "proportions.*trials"),
        ({"y": np.linspace(0, 1, 200), "covariance": "robust"}, "proportions.*trials"),
        ({"y": np.arange(200) % 3}, "two classes, but y has 3"),
        ({"y": None}, "y is required"),
        ({"clusters": np.arange(199)}, "clusters has 199 values"),
        ({"clusters": np.ones((200, 2))}, "clusters must have one value per row"),
        ({"clusters": np.ones(200)}, "only one cluster"),
        ({"clusters": ["a"] * 199 + [np.nan]}, r"missing label \(nan\) at row 199"),
        ({"clusters": pd.array([None] + [1] * 199, "Int64")}, "missing label.* row 0"),
        ({"clusters": np.r_[np.ones(9), np.nan, np.zeros(190)]}, r"label \(nan\) at row 9"),
        ({"clusters": [{}] * 200}, "clusters must hold one label"),
        ({"feature_names": "abc"}, "feature_names must be a sequence"),
        ({"feature_names": ["a"]}, "feature_names has 1 names"),
        ({"X": np.full((200, 2), np.nan), "firth": True}, "NaN at row 0"),
        ({"X": type("OnGpu", (), {"__cuda_array_interface__": {}})()}, "GPU"),
        ({"X": sparse.eye_array(200, 100_000).tocsr()}, "100,000 columns.*80.0 GB"),
        (
            {"X": [[0], [1]], "y": [0.2, 0.6], "sample_weight": 5, "covariance": "robust"},
            "more rows than estimates",
        ),
    ],
)
def test_refusals(make_rows, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        flr.infer(**dict(zip("Xy", make_rows(), strict=True)) | options)


def test_clusters_in_another_order_are_refused(make_rows):
    X, y = make_rows()
    with pytest.raises(ValueError, match="clusters's index"):
        flr.infer(pd.DataFrame(X), y, clusters=pd.Series(np.arange(200) % 9)[::-1])


@pytest.mark.parametrize("firth", [False, True])
def test_an_unfinished_fit_gives_no_table(make_rows, firth):
    X, y = make_rows()
    with pytest.raises(RuntimeError, match="max_iter"):
        flr.infer(X, y, firth=firth, max_iter=1)
    with pytest.raises(RuntimeError, match="callback"):
        flr.infer(X, y, firth=firth, callback=lambda _: True)
    expected = flr.infer(X, y, firth=firth)
    table = flr.infer(X, y, firth=firth, init=([900, 0, 0], 0))
    assert_allclose(table.z_values, expected.z_values)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_rows", [100, 50_000])
def test_separation_names_its_columns(make_rows, n_rows, store):
    X, y = make_rows(n_rows)
    X[:, 1] = 0
    X[np.flatnonzero(y)[:3], 1] = 1
    with pytest.raises(ValueError, match=r"by column 'b' of X.*firth=True"):
        flr.infer(store(X), y, feature_names=["a", "b", "c"])
    assert np.abs(flr.infer(store(X), y, firth=True).estimates).max() < 10


def test_separation_that_the_general_solver_misses(make_rows, monkeypatch):
    X, y = make_rows()
    X[:, 1] = y * (np.arange(200) < 9)
    real = estimation.solve

    def stalls(data, ridge, *others):
        result = real(data, 1e-6, *others)
        result.stop_reason, result.converged = "stalled", False
        return result

    monkeypatch.setattr(estimation, "solve", stalls)
    with pytest.raises(ValueError, match="by column 1 of X"):
        flr.infer(X, y)


def test_more_columns_than_rows(make_rows):
    X, y = make_rows(10, 30)
    with pytest.raises(ValueError, match="separated"):
        flr.infer(X, y)
    table = flr.infer(X, y, firth=True)
    assert table.aliased.tolist() == [False] * 10 + [True] * 21
    assert_allclose(table.model.predict_proba(X)[:, 1], 0.25 + y / 2)


def test_bad_arguments_of_the_result(table, make_rows):
    for call, message in [
        (lambda: table.conf_int(95), "level must be between"),
        (lambda: table.conf_int(method="exact"), "method must be"),
        (lambda: table.conf_int(terms="absent"), "terms names 'absent'"),
        (lambda: table.conf_int(terms=1), "terms names '1'"),
        (lambda: table.predict_interval(np.ones((2, 2))), "X has 2 columns"),
        (lambda: table.predict_interval([[0, 1, np.nan]]), "NaN at row 0"),
        (lambda: flr.infer(*make_rows(), covariance="robust").conf_int(0.9, "profile"), "robust"),
        (lambda: flr.infer(*make_rows(), offset=1).predict_interval(np.ones((1, 3))), "offset"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert table.predict_interval(np.empty((0, 3))).shape == (0, 2)


def test_intervals_match_a_frame_by_name(make_rows):
    X, y = make_rows()
    frame = pd.DataFrame(X, columns=list("abc"))
    table = flr.infer(frame, y)
    assert_allclose(table.predict_interval(frame[list("cab")]), table.predict_interval(X))
    assert_array_equal(table.conf_int(terms=["c", "a"]), table.conf_int()[[3, 1]])


@pytest.mark.parametrize("firth", [False, True])
@pytest.mark.parametrize("changed", range(4))
@pytest.mark.parametrize("value", [0.123, np.nan])
def test_profiles_refuse_changed_rows(make_rows, firth, changed, value):
    X, y, weights, offset = arrays = (*make_rows(), np.ones(200), np.zeros(200))
    table = flr.infer(X, y, firth=firth, sample_weight=weights, offset=offset)
    wald = table.conf_int()
    arrays[changed].flat[77] = value
    with pytest.raises(ValueError, match="has changed since the fit"):
        table.conf_int(method="profile")
    assert_array_equal(table.conf_int(), wald)


def test_a_pickle_holds_no_rows(make_rows):
    table = flr.infer(*make_rows(5000))
    gc.collect()
    bounds = table.conf_int(method="profile")
    pickled = pickle.dumps(table)
    assert len(pickled) < 5000
    loaded = pickle.loads(pickled)
    assert str(loaded) == str(table)
    assert_array_equal(loaded.conf_int(method="profile"), bounds)
    assert_array_equal(loaded.predict_interval([[1, 2, 3]]), table.predict_interval([[1, 2, 3]]))
    with pytest.raises(ValueError, match="before pickling"):
        loaded.conf_int(0.9, "profile")


def test_the_printed_table():
    table = flr.infer(
        [[0, 0], [0, 0], [1, 1], [1, 1]],
        ["no", "yes"] * 2,
        sample_weight=[3000, 1000, 1000, 3000],
        feature_names=["dose", "copy"],
    )
    assert str(table).splitlines() == [
        "Logistic regression of y = 'yes' on 4 rows: classical errors, Wald intervals",
        "",
        "           estimate  std. error       z          p     2.5%    97.5%  odds ratio",
        "intercept   -1.0986    0.036515  -30.09  7.23e-199  -1.1702  -1.0270     0.33333",
        "dose         2.1972    0.051640   42.55    <1e-300   2.0960   2.2984      9.0000",
        "copy        aliased",
        "",
        "Deviance 8997.36, null deviance 11090.35, log-likelihood -4498.68",
        "AIC 9001.36, BIC 9015.34 (n = 8,000), McFadden's R2 0.1887",
        "Likelihood ratio against the null model 2092.99 on 1 df, p <1e-300",
        "Aliased, as combinations of earlier columns: copy",
    ]


def test_the_table_says_what_its_weights_leave_in_doubt(make_rows):
    X, y = make_rows()
    assert "not whole" in str(flr.infer(X, 0.1 + y / 3, sample_weight=2))
    text = str(flr.infer(X, y, sample_weight=0.5, clusters=np.arange(200) % 9))
    assert re.search(r"No AIC.*\n9 clusters, with the correction", text)


def test_names_stay_text(table):
    assert all(map(str.isprintable, str(table).split("\n")))
    page = ElementTree.fromstring(table._repr_html_())
    assert "y = '<yes>'" in page.find(".//caption").text
    names = [row[0].text for row in page.find(".//tbody")]
    assert names == ["intercept", NAMES[0], "名前\\x1b[2J\\n", "twice"]


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_frames(table, backend):
    frame = narwhals.from_native(table.to_frame(0.9, "profile", backend=backend))
    assert str(frame.implementation) == backend
    assert frame["name"].to_list() == ["intercept", *NAMES]
    assert_array_equal(frame["p_value"].to_numpy(), table.p_values)
    assert_array_equal(frame["odds_ratio_upper"], table.odds_ratio_conf_int(0.9, "profile")[:, 1])


def test_forest_plot(make_rows):
    X, y = make_rows(n_features=2)
    table = flr.infer(np.column_stack((X, X[:, 0])), y, feature_names=[NAMES[0], "b", "c"])
    ax = table.forest_plot(0.9, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert [each.get_text() for each in ax.get_yticklabels()] == [NAMES[0], "b", "c (aliased)"]
    assert ax.get_xscale() == "log"
    assert_array_equal(ax.lines[-1].get_xdata(), table.odds_ratios[1:])
    assert_allclose(ax.collections[0].get_segments()[1][:, 0], table.odds_ratio_conf_int(0.9)[2])
    with pytest.raises(ValueError, match="odds ratio of 'x1' is too far"):
        flr.infer(X * [1, 1e-9], y).forest_plot(ax=ax)


@pytest.mark.parametrize("options", [{}, {"firth": True}, {"covariance": "robust"}])
def test_no_copy_of_X(make_rows, options):
    X, y = make_rows(100_000, 40)
    flr.infer(X[:20_000], y[:20_000], **options)
    tracemalloc.start()
    try:
        flr.infer(X, y, n_threads=2, **options)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 3
    finally:
        tracemalloc.stop()


def test_wide_separation_names_the_level_and_not_its_siblings():
    levels = np.arange(21_000) // 10
    y = (np.arange(21_000) % 3 == 0) & (levels != 7)
    with pytest.raises(ValueError, match="by column 7 of X"):
        flr.infer(sparse.eye_array(2100).tocsr()[levels], y)


def test_batches_are_read_few_times(make_rows):
    X, y = make_rows(400_000, 8)  # too many for the sample, which would stand in for the source
    X[:, 3], X[:, 5] = X[:, 0] - X[:, 1], X[:, 5] * 1e3 + 1.7e9
    shares, trials, reads = (y + (X[:, 2] > 0)) / 3, np.full(len(y), 3), []

    def read():
        reads.append(None)
        return zip(*(np.split(each, [7, 25_000]) for each in (X, shares, trials)), strict=True)

    table, expected = flr.infer(flr.Batches(read)), flr.infer(X, shares, sample_weight=trials)
    assert str(table) == str(expected)
    assert len(reads) <= 12
    reads.clear()
    assert_allclose(table.conf_int(method="profile"), expected.conf_int(method="profile"), 1e-7)
    assert len(reads) <= 10
    X[30_000, 0] += 1
    with pytest.raises(ValueError, match="changed"):
        table.conf_int(0.9, "profile")
