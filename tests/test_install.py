"""The package fits when installed away from the checkout. pip fetches the build backend."""

import os
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

FIT = """
import fastlogreg as flr
from fastlogreg import plot, reference
print(flr.__file__)
print(f"{flr.fit([[0]] * 4 + [[1]] * 4, [0, 0, 0, 1, 0, 1, 1, 1]).coef[0]:.3f}")
"""

pytestmark = pytest.mark.skipif(not find_spec("pip"), reason="pip is not installed")


@pytest.fixture
def source(tmp_path):
    """A copy of the working tree, so that uncommitted changes are tested too."""
    copy = tmp_path / "source"
    litter = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "fastlogreg", copy / "fastlogreg", ignore=litter)
    for file in filter(Path.is_file, ROOT.iterdir()):
        # In a worktree, .git is a file that leads back to the real repository.
        if file.name != ".git":
            shutil.copy(file, copy)
    return copy


@pytest.fixture
def check_install(python_in_tmp, tmp_path):
    def check(requirement):
        site = tmp_path / "site"
        python_in_tmp("-m", "pip", "install", "--no-deps", "--target", site, requirement)
        file, log_odds_ratio = python_in_tmp("-c", FIT, PYTHONPATH=str(site)).stdout.splitlines()
        assert Path(file).is_relative_to(site)
        assert log_odds_ratio == "2.197"
        assert (site / "fastlogreg" / "py.typed").exists()

    return check


def test_from_a_wheel(python_in_tmp, tmp_path, source, check_install):
    python_in_tmp("-m", "pip", "wheel", "--no-deps", source)
    (wheel,) = tmp_path.glob("fastlogreg-*-py3-none-any.whl")
    check_install(wheel)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_from_a_git_url(monkeypatch, source, check_install):
    # A hook's GIT_DIR would point these commands at the real repository.
    for name in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"):
        monkeypatch.delenv(name, raising=False)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    for command in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        subprocess.run([*git, *command], cwd=source, env=environment, check=True)
    check_install(f"git+{source.as_uri()}")
