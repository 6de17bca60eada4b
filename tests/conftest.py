import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import fastlogreg
from fastlogreg import reference

# Any example may be the one that waits for a kernel to compile, so none has a deadline.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("FASTLOGREG_DATA")
    if not folder:
        pytest.skip("FASTLOGREG_DATA does not name a folder of public data sets")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def exams(public_data):
    """Two exam scores, and admission."""
    table = np.loadtxt(public_data / "ex2data1.txt", delimiter=",")
    return table[:, :2], table[:, 2]


@pytest.fixture(scope="session")
def make_rows():
    """Makes seeded, correlated, off-centre columns, and labels that they do not separate."""

    def make(n_rows=200, n_features=3, seed=0):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n_rows, n_features)) + 0.5 * rng.normal(size=(n_rows, 1))
        margins = X @ rng.normal(size=n_features) / np.sqrt(max(1, n_features)) + 0.3
        y = (rng.random(n_rows) < reference.sigmoid(margins)).astype(float)
        return X * rng.uniform(0.5, 2, n_features) + rng.normal(size=n_features), y

    return make


@pytest.fixture(scope="session")
def make_model():
    """Makes a model with given parameters, which no fit need ever reach."""

    def make(coef, intercept=0.0, classes=(0, 1), **fields):
        return fastlogreg.Model(
            coef=np.array(coef, float),
            intercept=intercept,
            classes=np.array(classes),
            objective=0.0,
            history=np.zeros(1),
            n_iter=0,
            n_passes=0.0,
            converged=True,
            stop_reason="converged",
            **fields,
        )

    return make


@pytest.fixture
def python_in_tmp(tmp_path):
    """Runs Python in `tmp_path`, on the package under test, and checks its exit status."""

    def run(*arguments, status=0, **environment):
        package_parent = str(Path(fastlogreg.__file__).parents[1])
        result = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": package_parent} | environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run
