import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from matplotlib.image import imread
from optimality import Judge

EXAMPLES = Path(__file__).parents[1] / "examples"
EXAMPLE = EXAMPLES / "admissions.py"


@pytest.fixture
def run_on_public_data(public_data, tmp_path, monkeypatch, capsys):
    """Returns an example's variables, and what it printed."""

    def run(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", [name, str(public_data)])
        return runpy.run_path(str(EXAMPLES / name)), capsys.readouterr().out

    return run


def test_the_credit_table_is_statsmodels(run_on_public_data):
    made, printed = run_on_public_data("credit.py")
    table, rows = made["table"], ~made["held_out"]
    design = sm.add_constant(made["X"][rows].astype(float))
    expected = sm.Logit(made["defaulted"][rows], design).fit(disp=False)
    np.testing.assert_allclose(table.estimates, expected.params, rtol=1e-7)
    np.testing.assert_allclose(table.std_errors, expected.bse, rtol=1e-7)
    assert re.search(r"^PAY_0 +0\.57", printed, re.MULTILINE)
    assert "Held-out log-loss 0.46" in printed
    assert made["lower"] < made["chance"] < made["upper"]


def test_the_spam_filter_is_tuned_and_accurate(run_on_public_data):
    made, printed = run_on_public_data("spam.py")
    classifier, test = made["classifier"], made["test"]
    assert classifier.Cs_[0] < classifier.C_[0] < classifier.Cs_[-1]
    assert np.mean(made["pipeline"].predict(test["text"]) == test["label"]) > 0.975
    assert re.search(r"Most like spam:.* txt ", printed)


def test_the_genes_are_few_and_known(run_on_public_data, tmp_path):
    made, printed = run_on_public_data("genes.py")
    X, search = made["X"], made["search"]
    y = (made["cancers"][X.index] == "AML").to_numpy()
    judge = Judge(X.to_numpy(), y * 1.0, l1=search.strength, scale_penalty=True)
    assert judge.violation(search.model.coef, search.model.intercept) < 1e-5
    assert 5 <= np.count_nonzero(search.model.coef) <= 20
    assert made["score"] < search.scores[0] / 2
    assert "Zyxin" in printed
    assert "CD33" in printed
    assert imread(tmp_path / "genes.png").std() > 0


def test_generated_students(python_in_tmp, tmp_path):
    result = python_in_tmp(EXAMPLE)
    assert "Warning" not in result.stderr
    assert re.search(r"1,000,000 .*\n.* \d+ ms, after a warm-up", result.stdout)
    assert result.stdout.count("(converged)") == 2
    assert imread(tmp_path / "admissions.png").std() > 0


def test_students_from_a_file(python_in_tmp, tmp_path, public_data):
    printed = python_in_tmp(EXAMPLE, public_data / "ex2data1.txt", "--output", "exams.svg").stdout
    for figure in ("-25.161 +0.206 * exam 1 +0.201", "cost 0.203", "accuracy 89%", "0.776"):
        assert figure in printed
    assert "not admitted" in (tmp_path / "exams.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("text", "cause"),
    [(None, "No such file"), ("1,2\n", "score,score,admitted"), ("1,2,1\n3,4,1\n", "one class")],
)
def test_an_unusable_file_is_explained(python_in_tmp, tmp_path, text, cause):
    if text is not None:
        (tmp_path / "students.csv").write_text(text)
    error = python_in_tmp(EXAMPLE, "students.csv", status=2).stderr
    assert re.search(f"cannot use students.csv: .*{cause}", error)
