"""Beyond its inputs and its result, a call holds under 5% of X, or 32 MB."""

import tracemalloc

import numpy as np
import pytest

import fastlogreg as flr

# Each thread has its own scratch space, so the bound is for a stated number of them.
THREADS = 2

# Rows, columns, dtype and layout. Each would break the bound if copied as kernels read it.
STORAGES = [
    (400_000, 28, "f8", "C"),
    (400_000, 28, "f8", "F"),
    (400_000, 28, "f4", "C"),
    (400_000, 28, "f4", "F"),
    (400_000, 28, "f8", "strided"),
    (400_000, 28, "f8", "memmap"),
    (400_000, 28, "i1", "F"),
    (400_000, 28, "f2", "C"),
    (5_000_000, 2, "f4", "C"),
    (20_000, 300, "f8", "F"),
]


def extra_bytes(function):
    # The first call compiles, and the compiler's memory is not the function's.
    function()
    tracemalloc.start()
    try:
        result = function()
        return tracemalloc.get_traced_memory()[1] - getattr(result, "nbytes", 0)
    finally:
        tracemalloc.stop()


def allowance(X):
    return max(0.05 * X.nbytes, 32e6)


@pytest.fixture(scope="module", params=STORAGES, ids=str)
def rows(request, tmp_path_factory):
    n_rows, n_features, dtype, layout = request.param
    rng = np.random.default_rng(0)
    X = rng.integers(-9, 10, (n_rows, n_features), np.int8)
    y = X[:, 0] > rng.integers(-20, 20, n_rows, np.int8)
    X = X.astype(dtype, "F" if layout == "F" else "C")
    if layout == "memmap":
        file = tmp_path_factory.mktemp("rows") / "X.npy"
        np.save(file, X)
        X = np.load(file, mmap_mode="r")
    # Vectors that kernels cannot read as they lie, so that converting them whole would show.
    vectors = {"sample_weight": np.ones(n_rows, "f4"), "offset": np.zeros(n_rows, "f4")}
    return X.repeat(2, axis=1)[:, ::2] if layout == "strided" else X, y, vectors


def test_loss_and_gradient(rows):
    X, y, vectors = rows
    coef = np.zeros(X.shape[1])
    extra = extra_bytes(lambda: flr.loss_and_gradient(X, y, coef, n_threads=THREADS, **vectors))
    assert extra < allowance(X)


def test_predictions(rows, make_model):
    X, _, vectors = rows
    model = make_model(np.ones(X.shape[1]))
    keywords = {"offset": vectors["offset"], "n_threads": THREADS}
    for name in ("decision_function", "predict_proba", "predict_log_proba", "predict"):
        method = getattr(model, name)
        assert extra_bytes(lambda method=method: method(X, **keywords)) < allowance(X), name


def test_fit(rows):
    X, y, vectors = rows
    assert extra_bytes(lambda: flr.fit(X, y, n_threads=THREADS, **vectors)) < allowance(X)


@pytest.mark.filterwarnings("ignore::fastlogreg.ConvergenceWarning")
def test_gradient_descent(rows):
    X, y, vectors = rows
    keywords = {"max_iter": 2, "n_threads": THREADS, **vectors}
    assert extra_bytes(lambda: flr.gradient_descent(X, y, **keywords)) < allowance(X)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize("shape", [(10_000_000,), (2, 5_000_000)])
def test_elementwise_functions(monkeypatch, dtype, shape):
    monkeypatch.setenv("NUMBA_NUM_THREADS", str(THREADS))
    z = np.ones(shape, dtype)
    assert extra_bytes(lambda: flr.sigmoid(z)) < allowance(z)
    assert extra_bytes(lambda: flr.log_sigmoid(z[..., ::-1])) < allowance(z)
    assert extra_bytes(lambda: flr.log_loss(z.ravel(), logits=z.ravel())) < allowance(z)


def test_sigmoid_in_place():
    z = np.ones(10_000_000)
    assert extra_bytes(lambda: flr.sigmoid(z, out=z).size) < allowance(z)


def test_many_classes_convert_a_few_rows_at_a_time(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", str(THREADS))
    logits, y = np.zeros((4000, 3000), "f4"), np.arange(4000) % 100
    assert extra_bytes(lambda: flr.log_loss(y, logits=logits)) < allowance(logits)
    X, coef = np.ones((12_000, 700), "u1"), np.zeros((100, 700))
    assert extra_bytes(lambda: flr.loss_and_gradient(X, y.repeat(3), coef)) < allowance(X)
