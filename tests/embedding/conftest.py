import os
import time

import pytest

from .hosts import PACKAGE, TIMEOUT, Install


@pytest.fixture
def cold(tmp_path):
    """An install that has compiled nothing."""
    return Install(tmp_path / "site").copy_from(PACKAGE)


@pytest.fixture(scope="session")
def warm(tmp_path_factory):
    """An install on which warmup() has run: once, for all of xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    install = Install((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "warm")
    done = install.root / "done"
    try:
        install.root.mkdir()
    except FileExistsError:
        deadline = time.monotonic() + TIMEOUT
        while not done.exists():
            assert time.monotonic() < deadline
            time.sleep(0.2)
    else:
        try:
            assert install.copy_from(PACKAGE).run("flr.warmup()") == ""
        finally:
            done.touch()
    return install


@pytest.fixture(scope="session")
def expected(warm):
    """`threaded_answer()` from an undisturbed process, on one thread."""
    return warm.run("print(answer(*problem(120_000, 8), n_threads=1))")
