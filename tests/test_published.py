"""Real data gives the results that others have printed."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastlogreg as flr
from fastlogreg import reference

each_fit = pytest.mark.parametrize("fit", [flr.fit, flr.gradient_descent])


def assert_prints_as(actual, printed):
    """Each value is within one unit of its printed figure's last digit."""
    for value, figure in zip(actual, printed.split(), strict=True):
        assert value == pytest.approx(float(figure), abs=10.0 ** -len(figure.partition(".")[2]))


@pytest.mark.parametrize("module", [flr, reference])
@pytest.mark.parametrize(
    ("intercept", "coef", "printed"),
    [
        (0, [0, 0], "0.693 -0.1000 -12.0092 -11.2628"),
        (-24, [0.2, 0.2], "0.218 0.043 2.566 2.647"),
    ],
)
def test_exam_costs_and_gradients(exams, module, intercept, coef, printed):
    J, by_coef, by_intercept = module.loss_and_gradient(*exams, coef, intercept)
    assert_prints_as([J, by_intercept, *by_coef], printed)


@each_fit
def test_exam_optimum(exams, fit):
    X, y = exams
    model = fit(X, y)
    assert model.converged
    assert_prints_as([model.objective, model.intercept, *model.coef], "0.203 -25.161 0.206 0.201")
    assert model.predict_proba([[45, 85]])[0, 1] == pytest.approx(0.775, abs=0.002)
    assert np.mean(model.predict(X) == y) == 0.89


def test_thirty_steps_on_the_exams(exams):
    keywords = {"learning_rate": 20, "max_iter": 30, "tol": 0}
    with pytest.warns(flr.ConvergenceWarning, match="max_iter"):
        model = flr.gradient_descent(*exams, **keywords)
    for coef, intercept, history in [
        (model.coef, model.intercept, model.history),
        reference.gradient_descent(*exams, **keywords),
    ]:
        assert_prints_as([intercept, *coef], "-25.5773731958 0.2095947706 0.2048800528")
        assert_prints_as(history[:3], "0.6931 0.2165 0.2113")
        assert len(history) == 31


@each_fit
def test_microchips(public_data, fit):
    u, v, y = np.loadtxt(public_data / "ex2data2.txt", delimiter=",", unpack=True)
    X = np.column_stack([u ** (n - k) * v**k for n in range(1, 7) for k in range(n + 1)])
    assert_prints_as([flr.loss_and_gradient(X, y, np.ones(27), 1, l2=10)[0]], "3.16")
    assert round(np.mean(fit(X, y, l2=1).predict(X) == y), 3) == 0.831


# The label, the columns, the intercept and coefficients, and the deviance.
TABLES = {
    "binary.csv": (
        "admit",
        "gre, gpa, rank == 2, rank == 3, rank == 4",
        "-3.989979 0.002264 0.804038 -0.675443 -1.340204 -1.551464",
        458.52,
    ),
    "Default.csv.gz": (
        "default",
        "balance, income, student == 'Yes'",
        "-10.87 0.005737 0.000003033 -0.6468",
        1571.5,
    ),
    "SAheart.csv": (
        "chd",
        "sbp, tobacco, ldl, famhist == 'Present', obesity, alcohol, age",
        "-4.1295997 0.0057607 0.0795256 0.1847793 0.9391855 -0.0345434 0.0006065 0.0425412",
        483.17,
    ),
    "stata_lbw_glm.csv": (
        "low",
        "age, lwt, race == 'black', race == 'other', smoke, ptl, ht, ui",
        "0.4612239 -0.0271003 -0.0151508 1.262647 0.8620792 0.9233448 0.5418366 1.832518 0.7585135",
        2 * 100.72399557,
    ),
}


@each_fit
@pytest.mark.parametrize("file", TABLES)
def test_coefficient_tables(public_data, file, fit):
    label, columns, printed, deviance = TABLES[file]
    frame = pd.read_csv(public_data / file)
    X = np.column_stack([frame.eval(column, engine="python") for column in columns.split(", ")])
    model = fit(X, frame[label])
    for value, figure in zip([model.intercept, *model.coef], printed.split(), strict=True):
        # The programs that printed these stop early too.
        if value != pytest.approx(float(figure), rel=1e-4):
            assert_prints_as([value], figure)
    assert_allclose(2 * len(X) * model.objective, deviance, rtol=4e-5)


@each_fit
def test_proportions_of_o_rings(public_data, fit):
    frame = pd.read_csv(public_data / "orings.csv")
    model = fit(frame[["temperature"]], frame["damaged"] / 6, sample_weight=6)
    assert_allclose([model.intercept, *model.coef], [11.66299, -0.21623], rtol=1e-4)


def test_endometrial_data_has_no_optimum(public_data):
    frame = pd.read_csv(public_data / "endometrial.csv")
    with pytest.warns(flr.SeparationWarning, match="column 'NV' of X"):
        model = flr.fit(frame[["NV", "PI", "EH"]], frame["HG"])
    assert (model.converged, model.stop_reason) == (False, "separation")
