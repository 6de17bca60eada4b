"""Sparse input: every format and oddity gives the dense answer, and damage is an error."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlogreg as flr
from fastlogreg import reference
from fastlogreg._data.sparse_table import SparseTable

PREDICTIONS = ["decision_function", "predict_proba", "predict_log_proba", "predict"]
CALLS = ["fit", "gradient_descent", "loss_and_gradient", *PREDICTIONS]
each_class_count = pytest.mark.parametrize("classes", [2, 4])


def table(n_rows=60, n_features=8):
    """Small whole numbers, exact in any dtype, with empty rows and columns at both ends."""
    rng = np.random.default_rng(0)
    dense = rng.integers(1, 5, (n_rows, n_features)) * (rng.random((n_rows, n_features)) < 0.4)
    dense[[0, 9, -1]], dense[:, [0, -1]] = 0, 0
    return dense.astype(float)


def coefficients(classes, n_features):
    return np.random.default_rng(1).normal(size=(classes, n_features))[0 if classes == 2 else ...]


def descend(X, y, module=flr, **options):
    return module.gradient_descent(X, y, l2=1.0, learning_rate=0.1, max_iter=5, **options)


def assert_dense_answer(X, dense, classes):
    y, weights = np.arange(len(dense)) % classes, 1.0 + np.arange(len(dense)) % 3
    before, options = pickle.dumps(vars(X)), {"l2": 1.0, "sample_weight": weights}
    model = flr.fit(X, y, tol=1e-15, **options)
    coef, intercept = reference.fit(dense, y, **options)
    assert_allclose(np.append(model.coef, model.intercept), np.append(coef, intercept), atol=1e-6)
    for name in PREDICTIONS:
        assert_allclose(getattr(model, name)(X), getattr(model, name)(dense), atol=1e-12)
    coef = coefficients(classes, dense.shape[1])
    actual = flr.loss_and_gradient(X, y, coef, **options)
    expected = reference.loss_and_gradient(dense, y, coef, **options)
    for found, wanted in zip(actual, expected, strict=True):
        assert_allclose(found, wanted, atol=1e-12)
    # Standardised steps show whether the columns' means and spreads are right.
    steps = [descend(each, y, callback=lambda at: at.iteration == 3) for each in (X, dense)]
    assert_allclose(steps[0].coef, steps[1].coef, atol=1e-12)
    # This covers the cached flags too, such as has_sorted_indices.
    assert pickle.dumps(vars(X)) == before


@each_class_count
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("name", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_every_format(name, kind, classes):
    assert_dense_answer(getattr(sparse, f"{name}_{kind}")(table()), table(), classes)


def shuffled(X):
    owners = np.repeat(np.arange(len(X.indptr) - 1), np.diff(X.indptr))
    order = np.lexsort((np.random.default_rng(0).random(len(owners)), owners))
    return type(X)((X.data[order], X.indices[order], X.indptr), X.shape)


def duplicated(X):
    parts = np.column_stack((X.data + 3, np.full(len(X.data), -3.0))).ravel()
    return shuffled(type(X)((parts, X.indices.repeat(2), 2 * X.indptr), X.shape))


def with_zeros(X):
    full = type(X)(X.toarray() + 1)
    full.data -= 1
    return full


def changed(change, names=("data", "indices", "indptr")):
    def apply(X):
        for name in names:
            setattr(X, name, change(getattr(X, name)))
        return X

    return apply


def typed(*dtypes):
    def apply(X):
        X.data, X.indices, X.indptr = map(np.ndarray.astype, (X.data, X.indices, X.indptr), dtypes)
        return X

    return apply


ODDITIES = {
    "unsorted": shuffled,
    "duplicates": duplicated,
    "explicit zeros": with_zeros,
    "no entries": lambda X: type(X)(X.shape),
    "only zeros": changed(np.zeros_like, ["data"]),
    "read-only": lambda X: changed(lambda a: np.frombuffer(a.tobytes(), a.dtype))(duplicated(X)),
    "strided": changed(lambda a: a.repeat(2)[::2]),
    "spare room": changed(lambda a: np.append(a, a[:3] + 99), ["data", "indices"]),
    **{
        " ".join(dtypes): typed(*dtypes)
        for dtypes in [
            ("f4", "i4", "i4"),
            ("f4", "i8", "i8"),
            ("f8", "i8", "i8"),
            ("f8", "i4", "i8"),
            ("f4", "i8", "i4"),
            ("g", "i4", "i4"),
            ("i8", "i4", "i4"),
            ("u1", "i8", "i8"),
            ("?", "i4", "i4"),
        ]
    },
}


@each_class_count
@pytest.mark.parametrize("store", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("oddity", ODDITIES)
def test_every_oddity(oddity, store, classes):
    X = ODDITIES[oddity](store(table()))
    assert_dense_answer(X, copy.deepcopy(X).toarray().astype(float), classes)


@each_class_count
@pytest.mark.parametrize("name", ["csr", "csc", "coo"])
def test_repeated_boolean_entries_are_true_once(name, classes):
    X = sparse.csr_array(table() > 0).asformat("csc" if name == "csc" else "csr")
    X = type(X)((X.data.repeat(2), X.indices.repeat(2), 2 * X.indptr), X.shape).asformat(name)
    assert_dense_answer(X, X.toarray().astype(float), classes)


@pytest.fixture
def call(make_model):
    def run(name, X, classes):
        y, coef = np.arange(X.shape[0]) % classes, coefficients(classes, X.shape[1])
        if name in PREDICTIONS:
            return getattr(make_model(coef, 0.0, range(classes)), name)(X)
        return getattr(flr, name)(X, y, *[coef] * (name == "loss_and_gradient"))

    return run


def put(name, at, value):
    return lambda X: getattr(X, name).put(at, value)


DAMAGE = {
    "index too large": put("indices", 5, 60),
    "index negative": put("indices", 5, -1),
    "index that wraps to 1 in 32 bits": put("indices", 5, 2**32 + 1),
    "indptr starts late": put("indptr", 0, 1),
    "indptr negative": put("indptr", 3, -5),
    "indptr falls": put("indptr", 3, 10**6),
    "indptr ends past the entries": put("indptr", -1, 10**6),
    "indptr short": changed(lambda a: a[:-1], ["indptr"]),
    "data short": changed(lambda a: a[:-1], ["data"]),
    "indices short": changed(lambda a: a[:-1], ["indices"]),
    "indices not integers": changed(lambda a: a + 0.5, ["indices"]),
}


@each_class_count
@pytest.mark.parametrize("store", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_a_clear_error(call, damage, store, classes):
    X = typed("f8", "i8", "i8")(store(table()))
    DAMAGE[damage](X)
    for name in CALLS:
        with pytest.raises(ValueError, match=r"^X is a damaged sparse matrix"):
            call(name, X, classes)


@pytest.mark.parametrize("index", [-1, 60])
@pytest.mark.parametrize(("name", "array"), [("coo", "row"), ("coo", "col"), ("bsr", "indices")])
def test_a_stray_index_in_other_formats(call, name, array, index):
    X = sparse.coo_array(table()).asformat(name)
    getattr(X, array)[5] = index
    with pytest.raises(ValueError, match=r"^X is a damaged sparse matrix.* out of range"):
        call("fit", X, 2)


@each_class_count
@pytest.mark.parametrize("store", [sparse.csr_array, sparse.csc_matrix, np.asarray])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_non_finite_entry_is_named(call, value, store, classes):
    dense = table()
    dense[41, 3] = value
    for name in CALLS:
        with pytest.raises(ValueError, match=r"^X .*row 41.*column 3"):
            call(name, store(dense), classes)


def test_what_is_no_table_of_real_numbers(call):
    with pytest.raises(TypeError, match=r"^X must hold real numbers, but holds complex"):
        call("fit", sparse.csr_array(table() * 1j), 2)
    with pytest.raises(ValueError, match=r"^X must have rows and columns"):
        flr.fit(sparse.coo_array(np.ones(2)), [0, 1])
    with pytest.raises(TypeError, match=r"^y is sparse"):
        flr.fit(table(), sparse.csr_array(np.ones((60, 1))))


@each_class_count
def test_no_rows_give_no_predictions(call, classes):
    assert call("predict_proba", sparse.csr_array((0, 8)), classes).shape == (0, classes)


def one_hot(n_rows, n_features, per_row, classes, dtype=np.float64, index_type=np.int32):
    """`per_row` categorical features, and labels that depend on the first."""
    rng, levels = np.random.default_rng(0), n_features // per_row
    columns = rng.integers(levels, size=(n_rows, per_row)) + levels * np.arange(per_row)
    X = sparse.csr_array(
        (np.ones(columns.size, dtype), columns.ravel(), per_row * np.arange(n_rows + 1)),
        (n_rows, n_features),
    )
    y = np.where(rng.random(n_rows) < 0.3, columns[:, 0], rng.integers(classes, size=n_rows))
    return typed(dtype, index_type, index_type)(X), y % classes


@each_class_count
@pytest.mark.parametrize("kind", ["plain", "duplicates", "one missing", "missing but weightless"])
@pytest.mark.parametrize(("n_features", "l2"), [(30, 0.0), (30, 1.0), (2100, 1.0)])
def test_a_timestamp_among_one_hot_columns(n_features, l2, kind, classes):
    X, y = one_hot(1500, n_features, 3, classes)
    times = 1.7e9 + np.round(1e3 * (y + 3 * np.random.default_rng(1).normal(size=len(y))))
    weights = np.ones(len(y))
    if "missing" in kind:
        times[7], weights[7] = 0, kind == "one missing"
    X = sparse.hstack((X, times[:, None]), "csr")
    dense = flr.fit(X.toarray(), y, l2=l2, sample_weight=weights)
    model = flr.fit(duplicated(X) if kind == "duplicates" else X, y, l2=l2, sample_weight=weights)
    assert (model.converged, dense.converged) == (True, True)
    assert_allclose(model.objective, dense.objective, rtol=2e-10)
    assert_allclose(model.predict_proba(X[8:]), dense.predict_proba(X[8:]), atol=2e-4)
    assert model.n_passes <= 20 + 3 * dense.n_passes


def peak_bytes(function, X, y):
    # The first call compiles, and the compiler's memory is not the function's.
    function(*one_hot(3000, 3000, 30, y.max() + 1, X.dtype, X.indices.dtype))
    tracemalloc.start()
    try:
        function(X, y)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def use(X, y, n_threads):
    model = flr.fit(X, y, l2=100.0, n_threads=n_threads)
    assert model.converged
    descend(X, y, callback=lambda at: at.iteration == 1, n_threads=n_threads)
    flr.loss_and_gradient(X, y, model.coef, n_threads=n_threads)
    model.predict(X, n_threads=n_threads)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_million_columns_on_many_threads(monkeypatch, classes):
    monkeypatch.setattr(flr._threads, "_MAX_WORKERS", 64)
    X, y = one_hot(20_000, 10**6, 10, classes)
    # A solver holds a few dozen vectors. One more for each thread would break the bound.
    vector = 8 * 10**6 * (classes if classes > 2 else 1)
    assert peak_bytes(lambda X, y: use(X, y, 64), X, y) < 60 * vector


@pytest.mark.parametrize(
    ("n_features", "classes", "dtype", "index_type"),
    [(3000, 2, "f8", "i4"), (200, 2, "f4", "i8"), (3000, 3, "f4", "i4")],
)
def test_csr_is_not_copied(n_features, classes, dtype, index_type):
    X, y = one_hot(40_000, n_features, 100, classes, dtype, index_type)
    assert peak_bytes(lambda X, y: use(X, y, 2), X, y) < min(X.data.nbytes, X.indices.nbytes)


@each_class_count
def test_csc_is_read_where_it_lies(monkeypatch, classes):
    X, y = one_hot(30_000, 300, 20, classes)
    coef, rng = coefficients(classes, 300), np.random.default_rng(0)
    options = {"l2": 2.0, "sample_weight": y + 1, "offset": rng.normal(size=(X @ coef.T).shape)}
    expected, X = flr.loss_and_gradient(X, y, coef, 0.5, **options), X.tocsc()
    monkeypatch.setattr(sparse.csc_array, "tocsr", None)
    one, three = (flr.loss_and_gradient(X, y, coef, 0.5, n_threads=n, **options) for n in (1, 3))
    for found, again, wanted in zip(one, three, expected, strict=True):
        assert_allclose(found, wanted, atol=1e-14, strict=True)
        assert_array_equal(found, again)


@pytest.mark.parametrize("n_features", [200, 3000])
def test_a_timestamp_with_gaps_takes_no_copy(n_features):
    X, y = one_hot(40_000, n_features, 100, 2)
    times = (1.7e9 + np.arange(len(y))) * (np.arange(len(y)) % 50 > 0)
    X = sparse.hstack((X, times[:, None]), "csr")
    use(X[:3000], y[:3000], 2)
    assert peak_bytes(lambda X, y: use(X, y, 2), X, y) < X.indices.nbytes


@each_class_count
def test_a_small_matrix_is_not_densified(monkeypatch, classes):
    X, y = sparse.csr_array(table()), np.arange(60) % classes
    monkeypatch.setattr(sparse.csr_array, "toarray", None)
    assert flr.fit(X, y, l2=1.0).converged


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_a_margin_has_the_same_bits_wherever_its_row_lies(make_model, dtype):
    X = sparse.csr_array(table(300, 40).astype(dtype))
    model = make_model(coefficients(2, 40))
    alone = [model.decision_function(X[row : row + 2])[0] for row in range(300)]
    assert_array_equal(model.decision_function(X), alone)


def click_log(classes=2, hashed=False, n_rows=12_000):
    """Ten fields of 3 to 5,000 Zipf levels. Hashing mixes them, and gives each level a sign."""
    rng, sizes = np.random.default_rng(0), np.geomspace(3, 5000, 10).round().astype(int)
    columns = ((sizes + 1.0) ** rng.random((n_rows, 10))).astype(int) - 1 + sizes.cumsum() - sizes
    values, width = np.ones(columns.shape), sizes.sum()
    if hashed:
        values = rng.choice([-1.0, 1.0], width)[columns]
        columns = rng.integers(width, size=width)[columns]
    starts = 10 * np.arange(n_rows + 1)
    X = sparse.csr_array((values.ravel(), columns.ravel(), starts), (n_rows, width))
    margins = X @ rng.normal(0, 0.5, (width, classes))
    return X, (margins + rng.gumbel(size=margins.shape)).argmax(axis=1)


@pytest.mark.parametrize(
    ("classes", "hashed", "dtype", "options"),
    [
        (2, False, "f8", {}),
        (2, True, "f8", {}),
        (3, True, "f8", {}),
        (2, False, "?", {"fit_intercept": False}),
        (2, True, "i1", {"sample_weight": np.arange(12_000) % 3}),
    ],
)
def test_one_hot_fields_save_half_the_passes(monkeypatch, classes, hashed, dtype, options):
    X, y = click_log(classes, hashed)
    X.data = X.data.astype(dtype)
    model, threaded = (flr.fit(X, y, l2=1.0, n_threads=count, **options) for count in (1, 3))
    assert_array_equal(model.coef, threaded.coef)
    monkeypatch.setattr("fastlogreg._solvers.smooth.block_plan.find_fields", lambda *_: None)
    plain = flr.fit(X, y, l2=1.0, **options)
    assert (model.converged, plain.converged) == (True, True)
    assert_allclose(model.objective, plain.objective, rtol=1e-10)
    assert model.n_passes < plain.n_passes / 2


def test_a_long_sum_of_equal_weights_keeps_its_accuracy():
    table, rows = SparseTable(sparse.csr_array(np.ones((21_000, 1))), 1), np.arange(21_000)
    products = table.pair_products(rows, np.full(21_000, 1 / 21_000), np.zeros(1), np.ones(1))
    assert_allclose(products[:2, :2], 1.0, rtol=1e-15)


def test_proportions():
    y, trials = np.linspace(0, 1, 60), np.arange(1, 61)
    model = flr.fit(sparse.csr_array(table()), y, l2=1.0, sample_weight=trials)
    assert_allclose(model.coef, reference.fit(table(), y, l2=1, sample_weight=trials)[0], atol=1e-5)
    assert_array_equal(model.classes, [0, 1])
