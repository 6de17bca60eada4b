"""Memory stays bounded, and mapped files are read in order."""

import sys
import tracemalloc

import numpy as np
import pytest

import fastlogreg as flr
from fastlogreg._data import samples
from fastlogreg._data.table import Table
from fastlogreg._partitions import groups

from .helpers import assert_same, make_case

UNDER_A_CAP = """
import resource
import numpy as np
import fastlogreg as flr

CAP = 500_000_000
rng = np.random.default_rng(0)
X = rng.normal(size=(60_000, 28))
y = X[:, 0] + rng.logistic(size=len(X)) > 0
expected, count = flr.fit(X, y), 1 + 4 * CAP // X.nbytes

resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
try:
    np.ones(CAP, bool)
    raise SystemExit("the cap does not hold")
except MemoryError:
    pass
model = flr.fit(flr.Batches(lambda: ((X.copy(), y.copy()) for _ in range(count))), n_threads=2)
assert model.converged and model.n_passes <= 8
assert abs(model.objective / expected.objective - 1) < 1e-10
"""


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA covers NumPy's arrays on Linux")
def test_data_four_times_the_memory_cap(python_in_tmp):
    python_in_tmp("-c", UNDER_A_CAP, OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="2")


def test_finding_separation_keeps_nothing_for_each_row(small_sample, monkeypatch):
    monkeypatch.setattr(groups, "_GROUP_VALUES", 120_000)
    small_sample(2000)
    case = make_case(10_000, 2)
    case.X[:, 1] = (case.y == 1) & (case.X[:, 1] > 2)

    def peak(count):
        tracemalloc.start()
        try:
            with pytest.warns(flr.SeparationWarning):
                flr.fit(flr.Batches(lambda: [(case.X, case.y)] * count), n_threads=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)
    assert peak(60) - peak(10) < 50 * len(case.y) / 2


@pytest.fixture
def mapped(tmp_path):
    case = make_case(400_000, 8)
    np.save(path := tmp_path / "X.npy", case.X)
    return np.load(path, mmap_mode="r"), case.y


@pytest.mark.parametrize("in_batches", [False, True])
def test_a_mapped_file_is_read_in_order(mapped, in_batches, monkeypatch):
    (X, y), runs, sum_chunks = mapped, [], Table.sum_chunks

    def recording(table, run, *options):
        def recorded(rows):
            if np.may_share_memory(table.X, X):
                runs.append((table.X[rows].ctypes.data, table.X[rows].nbytes))
            return run(rows)

        return sum_chunks(table, recorded, *options)

    expected = flr.fit(np.array(X), y)
    monkeypatch.setattr(Table, "sum_chunks", recording)
    source = flr.Batches(lambda: zip(np.split(X, 8), np.split(y, 8), strict=True))
    assert_same(flr.fit(*((source,) if in_batches else (X, y)), n_threads=1), expected)
    starts, sizes = np.array(runs).T
    assert sizes.sum() >= 3 * X.nbytes
    assert ((starts - X.ctypes.data) == (sizes.cumsum() - sizes) % X.nbytes).all()


def test_the_sample_of_a_mapped_file_does_not_grow_with_it(mapped, monkeypatch):
    from fastlogreg._reading import open_rows
    from fastlogreg._storages import Given

    monkeypatch.setattr(samples, "_SAMPLE_BYTES", 300_000)
    X, y = mapped
    sizes = [
        open_rows(Given(each, y), True, 1).data.sample(100).table.X.nbytes
        for each in (X[:], np.array(X))
    ]
    assert sizes[0] <= 300_000 < sizes[1]
