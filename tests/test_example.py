import re
from pathlib import Path

import pytest
from matplotlib.image import imread

EXAMPLE = Path(__file__).parents[1] / "examples" / "admissions.py"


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
