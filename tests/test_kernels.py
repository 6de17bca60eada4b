"""Every kernel against the reference. test_cpu_targets.py runs this file again on other CPUs."""

import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlogreg as flr
from fastlogreg import reference
from fastlogreg._matrices import multiply


def around(*sizes):
    return [size + step for size in sizes for step in (-1, 0, 1)]


ROWS = sorted({1, 2, 6, *around(4, 8, 12, 16, 32, 48, 64, 128, 256, 512, 1024, 2048, 4096)})
COLUMNS = [*range(71), *around(128, 256, 512)]
DTYPES = ["f8", "f4", "f2", "g", ">f8", ">f4", "i1", "u1", "i4", "i8", ">i2", "?"]


def framed(values, order):
    """A view with poison on every side, which any stray read lets into the result."""
    poison = np.nan if values.dtype.kind == "f" else 99
    frame = np.full([size + 6 for size in values.shape], poison, values.dtype, order)
    inside = frame[(slice(3, -3),) * values.ndim]
    inside[...] = values
    return inside


def unaligned(values, order):
    memory = np.empty(values.nbytes + 1, np.uint8)
    moved = np.ndarray(values.shape, values.dtype, memory, offset=1, order=order)
    moved[...] = values
    return moved


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


def mapped(values):
    with tempfile.TemporaryFile() as file:
        # The spare byte is because an empty file cannot be mapped.
        file.write(values.tobytes() + b"\0")
        file.flush()
        return np.memmap(file, values.dtype, "r", shape=values.shape)


def in_records(values):
    records = np.zeros(values.shape, [("tag", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "framed C": lambda values: framed(values, "C"),
    "framed F": lambda values: framed(values, "F"),
    "unaligned C": lambda values: unaligned(values, "C"),
    "unaligned F": lambda values: unaligned(values, "F"),
    "strided rows": lambda values: values.repeat(2, axis=0)[::2],
    "strided columns": lambda values: values.repeat(2, axis=-1)[..., ::2],
    "strided F": lambda values: np.asfortranarray(values.repeat(2, axis=0))[::2],
    "reversed rows": lambda values: values[::-1].copy()[::-1],
    "reversed columns": lambda values: values[..., ::-1].copy()[..., ::-1],
    "reversed F": lambda values: np.asfortranarray(values[..., ::-1])[..., ::-1],
    "broadcast row": lambda values: np.broadcast_to(values[:1], values.shape),
    "broadcast column": lambda values: np.broadcast_to(values[..., :1].copy(), values.shape),
    "read-only": read_only,
    "memmap": mapped,
    "record field": in_records,
}

each_storage = pytest.mark.parametrize(
    ("dtype", "order"), [(dtype, order) for dtype in ("f8", "f4") for order in "CF"]
)


def random_values(rng, shape, dtype):
    kind, values = np.dtype(dtype).kind, 2 * rng.normal(size=shape)
    return {"b": values > 0, "u": np.abs(values)}.get(kind, values).astype(dtype)


def random_case(n_rows, n_features, dtype, layout, seed=0):
    rng = np.random.default_rng(seed)
    X = LAYOUTS[layout](random_values(rng, (n_rows, n_features), dtype))
    coef = rng.normal(size=n_features) / np.sqrt(max(1, n_features))
    return X, rng.integers(2, size=n_rows).astype(float), coef, rng.normal()


def random_extras(n_rows):
    rng = np.random.default_rng(n_rows)
    weights = rng.uniform(1, 3, n_rows) * (np.arange(n_rows) % 5 != 3)
    return {"sample_weight": weights, "offset": rng.normal(size=n_rows)}


@st.composite
def cases(draw, columns=COLUMNS):
    """(X, y, coef, intercept), and the per-row keywords, each array stored its own way."""
    n_rows, n_features = draw(st.sampled_from(ROWS)), draw(st.sampled_from(columns))
    dtypes = st.sampled_from(DTYPES[:2]) | st.sampled_from(DTYPES)
    layouts, seed = st.sampled_from(list(LAYOUTS)), draw(st.integers(0, 2**32))
    X, y, coef, intercept = random_case(n_rows, n_features, draw(dtypes), draw(layouts), seed)
    if draw(st.booleans()):
        y = np.random.default_rng(seed).random(n_rows)

    def stored(values):
        return LAYOUTS[draw(layouts)](values.astype(draw(dtypes)))

    extras = {
        name: stored(np.abs(values))
        for name, values in random_extras(n_rows).items()
        if draw(st.booleans())
    }
    return (X, stored(y), coef * draw(st.sampled_from([1, 0, 30])), intercept), extras


def check_loss_and_gradient(*arguments, n_threads=None, **keywords):
    actual = np.hstack(flr.loss_and_gradient(*arguments, n_threads=n_threads, **keywords))
    expected = np.hstack(reference.loss_and_gradient(*arguments, **keywords))
    # Kernels widen float32 as they read it, so one tolerance serves every dtype.
    assert_allclose(actual, expected, rtol=1e-11, atol=1e-12, err_msg=f"X is {arguments[0].shape}")
    return actual


def check_predictions(model, X, offset=None, n_threads=None):
    margins = np.asarray(X, float) @ model.coef + model.intercept
    margins += 0 if offset is None else np.asarray(offset, float)
    both = np.column_stack((-margins, margins))
    keywords = {"offset": offset, "n_threads": n_threads}
    assert_allclose(model.decision_function(X, **keywords), margins, rtol=1e-12, atol=1e-12)
    assert_allclose(model.predict_proba(X, **keywords), reference.sigmoid(both), 1e-11, 1e-300)
    logarithms = model.predict_log_proba(X, **keywords)
    assert_allclose(logarithms, reference.log_sigmoid(both), 1e-11, 1e-300)
    assert_array_equal(model.predict(X, **keywords), margins >= 0)
    return logarithms


@settings(max_examples=200)
@given(case=cases(), l2=st.sampled_from([0.0, 2.5]), n_threads=st.sampled_from([None, 1, 3]))
def test_loss_and_gradient(case, l2, n_threads):
    arguments, extras = case
    check_loss_and_gradient(*arguments, l2=l2, n_threads=n_threads, **extras)


@given(case=cases(columns=[1]))
def test_log_loss(case):
    (X, y, _, _), extras = case
    keywords = {"logits": X[:, 0], "sample_weight": extras.get("sample_weight")}
    assert_allclose(flr.log_loss(y, **keywords), reference.log_loss(y, **keywords), rtol=1e-13)


@given(case=cases(), n_threads=st.sampled_from([None, 1, 3]))
def test_predictions(make_model, case, n_threads):
    (X, _, coef, intercept), extras = case
    check_predictions(make_model(coef, intercept), X, extras.get("offset"), n_threads)


@pytest.mark.parametrize("name", ["sigmoid", "log_sigmoid"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("out_dtype", ["f8", "f4"])
def test_elementwise_fills_each_length_and_no_more(name, dtype, out_dtype):
    margins = np.random.default_rng(0).permutation(np.sinh(np.linspace(-7.4, 7.4, 130)))
    limits = np.finfo(out_dtype)
    for length in range(130):
        z = margins[:length].astype(dtype)
        out = framed(np.zeros(length, out_dtype), "C")
        getattr(flr, name)(z, out=out)
        assert_allclose(out, getattr(reference, name)(z), 6 * limits.eps, limits.tiny)
        assert np.isnan(out.base).sum() == out.base.size - length


@each_storage
def test_every_small_shape(make_model, dtype, order):
    shapes = [(n_rows, n_features) for n_rows in range(1, 71) for n_features in (1, 9, 33)]
    shapes += [(n_rows, n_features) for n_rows in (3, 71) for n_features in COLUMNS]
    for n_rows, n_features in shapes:
        X, y, coef, intercept = random_case(n_rows, n_features, dtype, f"framed {order}")
        extras = {name: framed(values, "C") for name, values in random_extras(n_rows).items()}
        check_loss_and_gradient(X, framed(y, "C"), coef, intercept)
        check_loss_and_gradient(X, y, coef, intercept, **extras)
        check_predictions(make_model(coef, intercept), X, extras["offset"])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_dtype_in_every_layout(make_model, layout):
    for dtype in DTYPES:
        for shape in [(1, 1), (1, 5), (5, 1), (5, 0), (67, 13)]:
            X, y, coef, intercept = random_case(*shape, dtype, layout)
            check_loss_and_gradient(X, y, coef, intercept)
            check_predictions(make_model(coef, intercept), X)


@pytest.mark.parametrize("layout", ["framed C", "framed F", "strided columns", "strided F"])
@pytest.mark.parametrize("n_features", [0, 3, 12, 13, 56, 300])
def test_row_counts_around_chunks(layout, n_features):
    # A chunk is about 2**17 / (columns + 8) rows, rounded up to a block of one of these sizes.
    rows = 2**17 // (n_features + 8)
    chunks = {-(-rows // block) * block for block in (16, 32, 64, 512, 1024, 2048)}
    X, y, coef, intercept = random_case(2 * max(chunks) + 5, n_features, "f8", layout)
    for n_rows in [*around(*chunks), *(2 * chunk + 5 for chunk in chunks)]:
        extras = random_extras(n_rows) if n_rows % 2 else {}
        check_loss_and_gradient(X[:n_rows], y[:n_rows], coef, intercept, **extras)


@each_storage
@pytest.mark.parametrize("shape", [(2100, 2100), (131, 4100), (4200, 300)], ids=str)
def test_wide_tables_in_short_and_long_blocks(make_model, dtype, order, shape):
    X, y, coef, intercept = random_case(*shape, dtype, f"framed {order}")
    check_loss_and_gradient(X, y, coef, intercept)
    check_predictions(make_model(coef, intercept), X)


@pytest.mark.parametrize("shape", [(140_003, 2), (33_001, 29), (2051, 515), (35, 20_001)])
@pytest.mark.parametrize(("dtype", "layout"), [("f8", "C"), ("f4", "F"), ("i1", "reversed F")])
def test_thread_counts_give_the_same_bits(make_model, shape, dtype, layout):
    X, y, coef, intercept = random_case(*shape, dtype, layout)
    model, extras = make_model(coef, intercept), random_extras(len(X))
    sums = check_loss_and_gradient(X, y, coef, intercept, n_threads=1, **extras)
    logarithms = check_predictions(model, X, extras["offset"], 1)
    for n_threads in (2, 3, 64):
        again = flr.loss_and_gradient(X, y, coef, intercept, n_threads=n_threads, **extras)
        assert_array_equal(np.hstack(again), sums)
        again = model.predict_log_proba(X, offset=extras["offset"], n_threads=n_threads)
        assert_array_equal(again, logarithms)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("margin", [0.0, 40.0, 700.0])
def test_long_runs_of_one_loss_neither_overflow_nor_vanish(order, margin):
    X, y = np.ones((100_003, 2), order=order), np.ones(100_003)
    expected = np.log1p(np.exp(-margin))
    assert_allclose(flr.loss_and_gradient(X, y, [margin, 0])[0], expected, rtol=1e-13)
    assert_allclose(flr.log_loss(y, logits=margin * y), expected, rtol=1e-13)


@pytest.mark.parametrize("order", "CF")
def test_float32_rows_are_summed_in_float64(order):
    X = np.full((500_000, 2), 0.1, np.float32, order)
    gradient = flr.loss_and_gradient(X, np.zeros(len(X)), [0, 0])[1]
    assert_allclose(gradient, float(X[0, 0]) / 2, rtol=1e-12)


@each_storage
def test_a_nan_is_seen_in_every_position(dtype, order):
    X, y, coef, _ = random_case(37, 11, dtype, order)
    for row, column in np.ndindex(X.shape):
        X[row, column] = np.nan
        with pytest.raises(ValueError, match=f"NaN at row {row}, column {column}\\b"):
            flr.loss_and_gradient(X, y, coef)
        X[row, column] = 0


def check_fit(X, y, shift=0.0, **keywords):
    model = flr.fit(X, y, tol=1e-12, **keywords)
    centred = np.asarray(X, float) - shift
    optimum = reference.fit(centred, y, **keywords)
    keywords.pop("fit_intercept", None)
    least = reference.loss_and_gradient(centred, y, *optimum, **keywords)[0]
    intercept = model.intercept + shift * model.coef.sum()
    reached = reference.loss_and_gradient(centred, y, model.coef, intercept, **keywords)[0]
    assert model.converged
    assert_allclose([reached, model.objective], least, rtol=1e-11)


@each_storage
@pytest.mark.parametrize("shift", [0.0, 1000.0], ids=["centred", "far from zero"])
@pytest.mark.parametrize(
    "shape",
    [(61, 1), (203, 7), (257, 16), (515, 33), (1030, 101), (30, 300), (290, 310), (170_001, 2)],
    ids=str,
)
def test_fit(make_rows, dtype, order, shift, shape):
    X, y = make_rows(*shape)
    X = framed((X + shift).astype(dtype), order)
    check_fit(X, y, shift, l2=1.0, **random_extras(len(X)))
    if len(X) > 10 * X.shape[1]:
        check_fit(X, y, shift)


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if "broadcast" not in name])
def test_fit_takes_every_dtype_in_every_layout(make_rows, layout):
    X, y = make_rows(150, 5)
    for dtype in DTYPES:
        values = X.mean(axis=0) < X if dtype == "?" else 4 * (X - X.min())
        check_fit(LAYOUTS[layout](values.astype(dtype)), y, l2=0.1, fit_intercept=dtype != "i4")


@each_storage
@pytest.mark.parametrize("shape", [(5, 1), (67, 3), (130, 13), (2051, 37)], ids=str)
@pytest.mark.parametrize(("standardize", "shift"), [(False, 0), (True, 0), (True, 1000)])
def test_gradient_descent(make_rows, dtype, order, shape, standardize, shift):
    X, y = make_rows(*shape)
    X, y[:2] = framed((X + shift).astype(dtype), order), (0, 1)
    for extras in ({}, random_extras(len(X))):
        keywords = {"learning_rate": 0.02, "standardize": standardize, "max_iter": 5, **extras}
        with pytest.warns(flr.ConvergenceWarning, match="max_iter"):
            model = flr.gradient_descent(X, y, l2=0.5, **keywords)
        coef, intercept, history = reference.gradient_descent(X, y, l2=0.5, **keywords)
        assert_allclose(model.history, history, rtol=1e-11)
        assert_allclose([model.intercept, *model.coef], [intercept, *coef], rtol=1e-9, atol=1e-13)


def check_stored(make_model, X, dense, classes, seed=0, size=1, extras=True):
    """The loss, the gradient and each prediction from X, against the reference on `dense`."""
    rng, (n_rows, n_features) = np.random.default_rng(seed), dense.shape
    outputs = (classes,) if classes > 2 else ()
    coef = size * rng.normal(size=(*outputs, n_features)) / np.sqrt(max(1, n_features))
    y, intercept = rng.integers(classes, size=n_rows), rng.normal(size=outputs)[()]
    offset = rng.normal(size=(n_rows, *outputs)) if extras else None
    weights = random_extras(n_rows)["sample_weight"] if extras else None
    keywords = {"l2": 2.5 * extras, "sample_weight": weights, "offset": offset}
    actual = flr.loss_and_gradient(X, y, coef, intercept, **keywords)
    expected = reference.loss_and_gradient(dense, y, coef, intercept, **keywords)
    for found, wanted in zip(actual, expected, strict=True):
        assert_allclose(found, wanted, rtol=1e-11, atol=1e-12, strict=True)

    margins = np.asarray(dense, float) @ coef.T + intercept + (offset if extras else 0)
    loss = flr.log_loss(y, logits=margins, sample_weight=weights)
    assert_allclose(loss, reference.log_loss(y, logits=margins, sample_weight=weights), 1e-13)
    by_class = margins if outputs else np.column_stack((0 * margins, margins))
    model, logarithms = make_model(coef, intercept, range(classes)), reference.log_softmax(by_class)
    assert_allclose(model.decision_function(X, offset=offset), margins, 1e-12, 1e-12, strict=True)
    assert_allclose(model.predict_proba(X, offset=offset), np.exp(logarithms), 1e-11, 1e-300)
    assert_allclose(model.predict_log_proba(X, offset=offset), logarithms, 1e-11, 1e-300)
    assert_array_equal(model.predict(X, offset=offset), by_class.argmax(axis=1))


@pytest.mark.parametrize("triangular", [False, True])
def test_matrix_products_around_strips_and_bands(triangular):
    rng = np.random.default_rng(0)
    for n_rows, width in [(1, 1), (7, 9), (9, 17), (97, 25), (200, 33), (5, 137), (131, 270)]:
        left, right = rng.normal(size=(n_rows, width)), rng.normal(size=(width, width))
        right = np.triu(right) if triangular else right
        product = multiply(left, right, 1, triangular=triangular)
        assert_allclose(product, left @ right, atol=1e-12)
        assert_array_equal(multiply(left, right, 3, triangular=triangular), product)


def compressed(dense):
    """CSR with poison around its arrays, in the one pair of types that this file compiles."""
    X = sparse.csr_array(dense.astype(float))
    X.data, X.indices = framed(X.data, "C"), framed(X.indices.astype(np.int32), "C")
    return X


@pytest.mark.parametrize("classes", range(2, 31))
def test_each_class_count_around_blocks_and_registers(make_model, classes):
    rng = np.random.default_rng(classes)
    for n_rows in (1, 2, *around(4, 8, 64, 128)):
        dense = random_values(rng, (n_rows, rng.integers(18)), "f8")
        dense *= rng.random(dense.shape) < 0.6
        for X in (framed(dense, "C"), framed(dense, "F"), compressed(dense)):
            check_stored(make_model, X, dense, classes, extras=n_rows % 2 == 0)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n_features", [0, 1, 9, 127, 128, 129, 300])
def test_float32_slabs_around_their_width(make_model, order, n_features):
    for n_rows, classes in (1, 3), (64, 13), (67, 5):
        dense = random_values(np.random.default_rng(n_rows), (n_rows, n_features), "f4")
        for X in framed(dense, order), np.asarray(dense, order=order):
            check_stored(make_model, X, dense, classes)


@given(case=cases(), classes=st.integers(3, 30), size=st.sampled_from([1, 0, 30]))
def test_softmax_on_any_dtype_and_layout(make_model, case, classes, size):
    (X, *_), extras = case
    check_stored(make_model, X, X, classes, size=size, extras=bool(extras))


@pytest.mark.parametrize("order", "CF")
def test_a_chunk_that_is_converted_in_steps_has_the_same_bits(order):
    X, rng = random_case(1500, 600, "i1", order)[0], np.random.default_rng(0)
    y, coef = rng.integers(20, size=1500), rng.normal(size=(20, 600)) / 50
    whole = flr.loss_and_gradient(X.astype(float), y, coef, n_threads=1)
    expected = reference.loss_and_gradient(X, y, coef)
    for found, bits, value in zip(flr.loss_and_gradient(X, y, coef), whole, expected, strict=True):
        assert_array_equal(found, bits)
        assert_allclose(found, value, 1e-11, 1e-14)


@settings(max_examples=60)
@given(
    shape=st.tuples(st.sampled_from(ROWS), st.sampled_from(COLUMNS)),
    classes=st.just(2) | st.integers(3, 30),
    share=st.sampled_from([0.1, 0, 0.01, 1]),
    size=st.sampled_from([1, 30]),
    extras=st.booleans(),
)
def test_sparse_rows(make_model, shape, classes, share, size, extras):
    rng = np.random.default_rng(shape)
    dense = random_values(rng, shape, "f8") * (rng.random(shape) < share)
    check_stored(make_model, compressed(dense), dense, classes, size=size, extras=extras)


@pytest.mark.parametrize(
    ("shape", "share", "classes"),
    [((4001, 41), 0.1, 2), ((2001, 41), 1, 2), ((301, 5), 0.7, 5), ((41, 2101), 0.01, 2)],
    ids=["pairs", "panels", "softmax", "products"],
)
def test_sparse_fits_end_with_no_gradient(shape, share, classes):
    rng = np.random.default_rng(0)
    dense, y = rng.normal(size=shape) * (rng.random(shape) < share), np.arange(shape[0]) % classes
    model = flr.fit(compressed(dense), y, l2=1.0, tol=1e-14)
    _, *gradients = reference.loss_and_gradient(dense, y, model.coef, model.intercept, l2=1.0)
    assert_allclose(np.append(*gradients), 0, atol=1e-7)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("index", [-1, 3, 2**31 - 1, -(2**31)])
def test_a_stray_index_is_never_followed(make_model, index, classes):
    X, y = compressed(np.ones((6, 3))), np.arange(6) % classes
    X.indices[7] = index
    coef = np.ones((classes, 3) if classes > 2 else 3)
    for call in (
        lambda: flr.fit(X, y),
        lambda: flr.loss_and_gradient(X, y, coef),
        lambda: make_model(coef, 0.0, range(classes)).predict_proba(X),
    ):
        with pytest.raises(ValueError, match=f"row 2 has the column index {index},"):
            call()
