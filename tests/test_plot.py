import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.collections import PathCollection
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlogreg as flr
from fastlogreg import plot, reference

AWKWARD = ["_hidden", "$5 to $10", r"$\notacommand$", r"a\$b <c> & d"]


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def fitted(make_rows):
    X, y = make_rows(100, 2)
    return flr.fit(X, y), X, y


def drawn_text(ax):
    """The strings in the rendered picture. Typeset maths comes in pieces, so it matches none."""
    picture = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(picture, format="svg")
    return {text.text for text in ElementTree.fromstring(picture.getvalue()).findall(".//{*}text")}


def boundary_points(ax):
    (line,) = [each for each in ax.collections if isinstance(each, ContourSet) and not each.filled]
    return line.get_paths()[0].vertices


def test_each_function_returns_the_given_axes_or_new_ones(fitted, ax):
    pyplot.switch_backend("agg")
    for function, arguments in [
        (plot.decision_boundary, fitted),
        (plot.cost_history, fitted[:1]),
        (plot.sigmoid_curve, ()),
        (plot.cost_curves, ()),
    ]:
        assert function(*arguments, ax=ax) is ax
        assert not pyplot.get_fignums()
        new = function(*arguments)
        assert new.get_xlabel() in drawn_text(new)
        pyplot.close(new.figure)


def test_points_are_split_by_class(fitted, ax):
    _, X, y = fitted
    plot.decision_boundary(*fitted, ax=ax)
    scatters = [each for each in ax.collections if isinstance(each, PathCollection)]
    for label, scatter in zip((0, 1), scatters, strict=True):
        assert_array_equal(scatter.get_offsets(), X[y == label])


@pytest.mark.parametrize("coef", [[1, -2], [1, 0], [0, 1]])
def test_the_boundary_is_where_the_margin_is_zero(make_model, fitted, ax, coef):
    model = make_model(coef, 0.2, requires_offset=True)
    plot.decision_boundary(model, *fitted[1:], offset=0.5, ax=ax)
    assert_allclose(model.decision_function(boundary_points(ax), offset=0.5), 0, atol=1e-12)


def test_a_feature_map_curves_the_boundary(make_model, ax):
    model = make_model([0, 0, 1, 1], -1.0)
    X, y = [[-2, -2], [0, 0], [2, 2]], [1, 0, 1]
    plot.decision_boundary(model, X, y, feature_map=lambda P: np.hstack((P, P**2)), ax=ax)
    assert_allclose(np.hypot(*boundary_points(ax).T), 1, atol=1e-3)


def test_one_point_and_no_boundary_in_view(make_model, ax):
    plot.decision_boundary(make_model([1, 1], 50.0), [[0, 3]], [1], ax=ax)
    assert [each.filled for each in ax.collections if isinstance(each, ContourSet)] == [True]
    assert ax.get_xlim()[0] < 0 < ax.get_xlim()[1]


@pytest.mark.parametrize("names", [AWKWARD, AWKWARD[::-1]])
def test_given_names_stay_literal(fitted, ax, names):
    plot.decision_boundary(*fitted, feature_names=names[:2], class_names=names[2:], ax=ax)
    assert set(names) <= drawn_text(ax)


def test_names_from_the_data_stay_literal(fitted, ax):
    _, X, y = fitted
    frame, labels = pd.DataFrame(X, columns=AWKWARD[2:]), np.where(y, *AWKWARD[:2])
    plot.decision_boundary(flr.fit(frame, labels), frame, labels, ax=ax)
    assert set(AWKWARD) <= drawn_text(ax)


def test_histories_share_a_legend_with_the_callers_lines(fitted, ax):
    ax.axhline(0.5, label="goal")
    for label in AWKWARD:
        plot.cost_history(fitted[0], label=label, ax=ax)
    assert {"goal", *AWKWARD} <= drawn_text(ax)
    assert_array_equal(ax.lines[-1].get_xydata(), list(enumerate(fitted[0].history)))


def test_sigmoid_curve(ax):
    z, p = plot.sigmoid_curve(limit=3, ax=ax).lines[0].get_data()
    assert (z[0], z[-1]) == (-3, 3)
    assert_allclose(p, reference.sigmoid(z))
    with pytest.raises(ValueError, match="limit must be positive"):
        plot.sigmoid_curve(limit=0, ax=ax)


def test_cost_curves(ax):
    lines = {line.get_label()[:5]: line.get_data() for line in plot.cost_curves(ax=ax).lines}
    assert_allclose(lines["y = 1"][1], -np.log(lines["y = 1"][0]))
    assert_allclose(lines["y = 0"][1], -np.log1p(-lines["y = 0"][0]))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"X": np.ones((2, 3))}, "X must have two columns"),
        ({"X": [[0, 0], [1, np.nan]]}, "NaN at row 1, column 1"),
        ({"y": [0]}, "y has 1 values"),
        ({"y": ["a", "b"]}, "y is 'a' at row 0"),
        ({"class_names": "ab"}, "class_names must be two names"),
        ({"feature_names": ["a"]}, "feature_names must be two names"),
    ],
)
def test_bad_input_draws_nothing(make_model, ax, given, message):
    with pytest.raises(ValueError, match=message):
        plot.decision_boundary(make_model([1, 1]), **{"X": np.eye(2), "y": [0, 1]} | given, ax=ax)
    assert not ax.has_data()


def test_a_wider_model_asks_for_a_feature_map(make_model, ax):
    with pytest.raises(ValueError, match="feature_map"):
        plot.decision_boundary(make_model([1, 1, 1]), np.eye(2), [0, 1], ax=ax)


def test_without_matplotlib_the_error_names_the_extra(python_in_tmp):
    script = "import sys; sys.modules['matplotlib'] = None; from fastlogreg import plot"
    assert "fastlogreg[plot]" in python_in_tmp("-c", script, status=1).stderr.splitlines()[-1]


def test_a_boundary_takes_sparse_rows(fitted, ax):
    model, X, y = fitted
    plot.decision_boundary(model, sparse.coo_array(X), y, ax=ax)
    drawn = [each.get_offsets() for each in ax.collections if isinstance(each, PathCollection)]
    assert_array_equal(np.vstack(drawn), X[np.argsort(y, kind="stable")])


def test_a_boundary_refuses_many_classes(fitted, ax):
    X, y = fitted[1], np.arange(100) % 3
    with pytest.raises(ValueError, match="must have two classes to be drawn, but has 3"):
        plot.decision_boundary(flr.fit(X, y), X, y, ax=ax)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_coefficient_path_names_its_largest_lines_as_written(make_rows, classes):
    X, y = make_rows(300, 14)
    y[:40] = classes - 1
    names = ["$a$", "_b", r"$\bad{$", *"cdefghijklm"]
    found = flr.fit_cv(pd.DataFrame(X, columns=names), y, strengths=[3, 0, 30], l1_ratio=0.5)
    ax = plot.coefficient_path(found, ax=Figure().subplots())
    ax.figure.savefig(io.BytesIO())
    texts = [text.get_text() for text in ax.get_legend().get_texts()]
    assert len(texts) == 11
    largest = np.unravel_index(np.abs(found.path.coefs).argmax(), found.path.coefs.shape)
    assert texts[1].startswith(names[largest[-1]])
    np.testing.assert_array_equal(ax.lines[1].get_xdata(), [0, 3, 30])
    np.testing.assert_array_equal(
        ax.lines[1].get_ydata(), found.path.coefs[[1, 0, 2], *largest[1:]]
    )
    with pytest.raises(ValueError, match="feature_names has 1 names"):
        plot.coefficient_path(found.path, feature_names=["a"])


def test_the_validation_curve(make_rows):
    found = flr.fit_cv(*make_rows(), strengths=8, scoring="auc")
    ax = plot.validation_curve(found, ax=Figure().subplots())
    curve, choice = ax.lines
    np.testing.assert_array_equal(curve.get_ydata(), found.scores[::-1])
    assert (choice.get_xdata()[0], ax.get_ylabel()) == (found.strength, "held-out AUC")
    with pytest.raises(TypeError, match="must come from fit_cv"):
        plot.validation_curve(found.path)
