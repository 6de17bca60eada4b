"""Bad input gets an error that names the argument and the cause, from every public function."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastlogreg as flr

FITS = ["fit", "gradient_descent"]
PREDICTIONS = ["decision_function", "predict_proba", "predict_log_proba", "predict"]
PENALISED = [*FITS, "loss_and_gradient"]
TAKE_X = PENALISED + PREDICTIONS
TAKE_Y = [*PENALISED, "log_loss"]
NON_FINITE = [(np.nan, "NaN"), (np.inf, "inf"), (-np.inf, "-inf")]
TAKERS = [
    *[(name, argument) for name in TAKE_X for argument in ("X", "offset")],
    *[(name, argument) for name in TAKE_Y for argument in ("y", "sample_weight")],
    ("log_loss", "logits"),
    ("loss_and_gradient", "coef"),
]
N_ROWS = 200


def each(names):
    return pytest.mark.parametrize("name", names)


def changed(values, at, value):
    values = np.array(values)
    values[at] = value
    return values


@pytest.fixture
def valid(make_rows):
    X, y = make_rows(N_ROWS, 3)
    per_row = {"sample_weight": 1 + np.arange(N_ROWS) % 3.0, "offset": X[:, 0] / 9}
    return {"X": X, "y": y, "logits": X[:, 1], "coef": np.full(3, 0.5), **per_row}


@pytest.fixture
def call(valid, make_model):
    """Calls a public function by name, with valid values for the arguments that are not given."""

    def run(name, **given):
        if name in PREDICTIONS:
            model = make_model(given.pop("coef", valid["coef"]))
            return getattr(model, name)(**{"X": valid["X"]} | given)
        required = {"log_loss": ["y", "logits"], "loss_and_gradient": ["X", "y", "coef"]}
        return getattr(flr, name)(**{k: valid[k] for k in required.get(name, ["X", "y"])} | given)

    return run


def numbers(result):
    if isinstance(result, flr.Model):
        result = result.coef, result.intercept
    return np.hstack(result) if isinstance(result, tuple) else result


@each(TAKE_X)
@pytest.mark.parametrize(("value", "word"), NON_FINITE)
@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f8", "F"), ("f4", "F"), ("f2", "C")])
def test_non_finite_X(call, valid, name, value, word, dtype, order):
    for row, column in [(0, 0), (77, 1), (N_ROWS - 1, 2)]:
        X = changed(valid["X"], (row, column), value).astype(dtype, order)
        with pytest.raises(ValueError, match=f"X contains {word} at row {row}, column {column}"):
            call(name, X=X)


@pytest.fixture(scope="module")
def large(make_rows):
    return make_rows(400_003, 9)


@each(TAKE_X)
@pytest.mark.parametrize(("value", "word"), NON_FINITE[:2])
@pytest.mark.parametrize("layout", ["C", "F", "reversed"])
def test_non_finite_deep_in_a_large_X(call, large, name, value, word, layout):
    X, y = large
    X = X.copy("F" if layout == "F" else "C")[:, :: -1 if layout == "reversed" else 1]
    X[311_117, 7] = X[400_002, 0] = value
    given = ({"y": y} if name in TAKE_Y else {}) | ({} if name in FITS else {"coef": np.ones(9)})
    with pytest.raises(ValueError, match=f"X contains {word} at row 311117, column 7"):
        call(name, X=X, **given)


@each(PENALISED)
@pytest.mark.parametrize(("value", "word"), NON_FINITE)
@pytest.mark.parametrize("order", "CF")
def test_non_finite_X_in_a_row_of_no_weight(call, valid, name, value, word, order):
    X = changed(valid["X"], (77, 1), value).copy(order)
    with pytest.raises(ValueError, match=f"X contains {word} at row 77, column 1"):
        call(name, X=X, sample_weight=changed(valid["sample_weight"], 77, 0))


@each(["loss_and_gradient", *PREDICTIONS])
@pytest.mark.parametrize("coef", [0.0, 1.0, -1.0])
def test_infinite_X_whatever_its_coefficient(call, valid, name, coef):
    # The loss of a row that is infinitely right is zero, and must not hide it.
    with pytest.raises(ValueError, match="X contains inf at row 77, column 1"):
        call(name, X=changed(valid["X"], (77, 1), np.inf), coef=[1, coef, 1])


@each(FITS)
@pytest.mark.parametrize(
    "keywords", [{"max_iter": 0}, {"fit_intercept": False}, {"callback": lambda _: True}]
)
def test_nan_in_a_fit_that_takes_no_step_or_intercept(call, valid, name, keywords):
    with pytest.raises(ValueError, match="X contains NaN at row 77, column 1"):
        call(name, X=changed(valid["X"], (77, 1), np.nan), **keywords)


@each(FITS)
def test_nan_in_a_wide_X(call, make_rows, name):
    X, y = make_rows(20, 3000)
    with pytest.raises(ValueError, match="X contains NaN at row 13, column 2999"):
        call(name, X=changed(X, (13, 2999), np.nan), y=y, l2=1.0)


@pytest.mark.parametrize(("value", "word"), NON_FINITE)
@pytest.mark.parametrize(
    ("name", "argument"), [pair for pair in TAKERS if pair[1] not in ("X", "logits")]
)
def test_non_finite_vector(call, valid, name, argument, value, word):
    with pytest.raises(ValueError, match=f"^{argument} .* {word} at (row|column) 2\\b"):
        call(name, **{argument: changed(valid[argument], 2, value)})


@each(PENALISED)
@pytest.mark.parametrize("argument", ["y", "sample_weight", "offset"])
def test_nan_deep_in_a_large_vector(call, name, argument):
    y = np.arange(1_200_000) % 2.0
    given = {"X": np.ones((len(y), 3), np.float32), "y": y, argument: changed(y, 1_100_001, np.nan)}
    with pytest.raises(ValueError, match=f"^{argument} .* NaN at row 1100001"):
        call(name, **given)


@each(PENALISED)
@pytest.mark.parametrize("argument", ["y", "offset"])
def test_nan_vector_in_a_row_of_no_weight(call, valid, name, argument):
    weights = changed(valid["sample_weight"], 77, 0)
    with pytest.raises(ValueError, match=f"^{argument} .* NaN at row 77"):
        call(name, sample_weight=weights, **{argument: changed(valid[argument], 77, np.nan)})


@pytest.mark.parametrize(("name", "argument"), TAKERS)
def test_mismatched_lengths(call, valid, name, argument):
    short = valid[argument][:, :2] if name in PREDICTIONS and argument == "X" else None
    message = rf"(?=.*\b{argument}\b)(?=.*\b(199|2)\b).*\b(200|3)\b"
    with pytest.raises(ValueError, match=message):
        call(name, **{argument: valid[argument][:-1] if short is None else short})


@pytest.mark.parametrize(("name", "argument"), TAKERS)
@pytest.mark.parametrize("dtype", [complex, object])
def test_complex_values(call, valid, name, argument, dtype):
    with pytest.raises(TypeError, match=f"^{argument} .*complex"):
        call(name, **{argument: (valid[argument] + 1j).astype(dtype)})


@pytest.mark.parametrize(("name", "argument"), TAKERS)
def test_masked_entries(call, valid, name, argument):
    values = np.ma.array(valid[argument], mask=False)
    expected = numbers(call(name, **{argument: valid[argument]}))
    assert_array_equal(numbers(call(name, **{argument: values})), expected)
    values[1] = np.ma.masked
    with pytest.raises(ValueError, match=f"^{argument} has masked entries"):
        call(name, **{argument: values})


@each(TAKE_X)
def test_a_list_of_masked_rows(call, valid, name):
    X = np.ma.array(valid["X"], mask=False)
    X[1, 1] = np.ma.masked
    with pytest.raises(ValueError, match=r"^X has masked entries"):
        call(name, X=list(X))


@pytest.mark.parametrize("function", [flr.sigmoid, flr.log_sigmoid])
@pytest.mark.parametrize(
    ("z", "error", "cause"),
    [
        (1j, TypeError, "complex"),
        (["1.5"], TypeError, "text"),
        (None, TypeError, "None"),
        (np.ma.array([1, 2], mask=[0, 1]), ValueError, "masked"),
        ([[1, 2], [3]], ValueError, "rectangular"),
    ],
)
def test_bad_margins(function, z, error, cause):
    with pytest.raises(error, match=f"^z .*{cause}"):
        function(z)


@each(TAKE_X)
@pytest.mark.parametrize(
    ("X", "error", "cause"),
    [
        (np.ones(N_ROWS), ValueError, "reshape"),
        (np.ones((N_ROWS, 3, 1)), ValueError, "shape"),
        ([[1, 2, 3], [4]], ValueError, "rectangular"),
        (np.full((N_ROWS, 3), "1"), TypeError, "text"),
        (np.zeros((N_ROWS, 3), "M8[D]"), TypeError, "dates"),
        (None, TypeError, "None"),
    ],
)
def test_X_that_is_no_table_of_numbers(call, name, X, error, cause):
    with pytest.raises(error, match=f"^X .*{cause}"):
        call(name, X=X)


@each(TAKE_Y)
def test_no_rows(call, valid, name):
    argument = "logits" if name == "log_loss" else "X"
    with pytest.raises(ValueError, match=f"^{argument} has no rows"):
        call(name, y=[], **{argument: valid[argument][:0]})


@each(FITS)
@pytest.mark.parametrize("label", [0, 1.0, True, "spam"])
def test_one_class_in_a_fit(call, name, label):
    with pytest.raises(ValueError, match=f"^y has only one class, {label!r}"):
        call(name, y=[label] * N_ROWS)


@each(FITS)
def test_one_class_left_by_the_weights(call, valid, name):
    with pytest.raises(ValueError, match=r"^sample_weight leaves class 0"):
        call(name, sample_weight=valid["y"])
    with pytest.raises(ValueError, match=r"^class_weight leaves class 1"):
        call(name, class_weight={1: 0})


@each(FITS)
def test_labels_that_make_no_classes(call, valid, name):
    with pytest.raises(ValueError, match=r"^y has 4097 classes, and the most is 4096"):
        call(name, X=np.ones((4097, 1)), y=np.arange(4097))
    with pytest.raises(ValueError, match=r"^y has a missing label .* row 2"):
        call(name, y=["a", "b", None, "a"] * (N_ROWS // 4))
    with pytest.raises(ValueError, match=r"^y .* between 0 and 1 .* 1\.5 at row 7"):
        call(name, y=changed(valid["y"], 7, 1.5))
    with pytest.raises(ValueError, match=r"^class_weight .* proportions"):
        call(name, y=changed(valid["y"], 7, 0.5), class_weight="balanced")


@each(["log_loss", "loss_and_gradient"])
@pytest.mark.parametrize("label", [-1, 2, -1e-300, 1 + 2**-52])
def test_losses_take_one_class_but_never_re_encode(call, name, label):
    assert np.isfinite(numbers(call(name, y=np.ones(N_ROWS)))).all()
    with pytest.raises(ValueError, match=r"^y must be between 0 and 1, .* at row 199"):
        call(name, y=changed(np.ones(N_ROWS), -1, label))


@each(TAKE_Y)
@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (changed(np.ones(N_ROWS), 77, -1), "negative, but is -1.0 at row 77"),
        (changed(np.ones(N_ROWS), 199, -1e-300), "negative, .* at row 199"),
        (np.zeros(N_ROWS), "zero in every row"),
        (np.full(N_ROWS, 1e308), "overflows"),
        (np.ones((N_ROWS, 2)), "one value per row"),
    ],
)
def test_bad_weights(call, name, weights, cause):
    with pytest.raises(ValueError, match=f"^sample_weight .*{cause}"):
        call(name, sample_weight=weights)


@pytest.mark.parametrize(
    ("names", "option", "value", "error", "cause"),
    [
        (PENALISED, "l2", -1, ValueError, "at least 0"),
        (PENALISED, "l2", np.nan, ValueError, "finite"),
        (PENALISED, "l2", np.inf, ValueError, "finite"),
        (PENALISED, "l2", 1j, TypeError, "complex"),
        (TAKE_X, "n_threads", 0, ValueError, "at least 1"),
        (TAKE_X, "n_threads", 1.5, TypeError, "integer"),
        (FITS, "tol", -1, ValueError, "at least 0"),
        (FITS, "max_iter", -1, ValueError, "at least 0"),
        (FITS, "fit_intercept", "no", TypeError, "True or False"),
        (FITS, "callback", 3, TypeError, "callable"),
        (FITS, "class_weight", "even", ValueError, "balanced"),
        (FITS, "class_weight", {2: 1}, ValueError, "names 2"),
        (FITS, "class_weight", {1: -1}, ValueError, "at least 0"),
        (FITS, "init", [0, 0, 0], TypeError, "pair"),
        (FITS, "init", ([0, 0], 0), ValueError, "3 columns"),
        (FITS, "init", ([0, np.nan, 0], 0), ValueError, "NaN at column 1"),
        (["gradient_descent"], "learning_rate", 0, ValueError, "positive"),
        (["gradient_descent"], "learning_rate", np.inf, ValueError, "finite"),
        (["gradient_descent"], "standardize", "no", TypeError, "True or False"),
        (["loss_and_gradient"], "intercept", np.nan, ValueError, "finite"),
    ],
)
def test_bad_options(call, names, option, value, error, cause):
    for name in names:
        with pytest.raises(error, match=f"^{option}.*{cause}"):
            call(name, **{option: value})


@each(["loss_and_gradient", *PREDICTIONS])
def test_finite_values_that_overflow(call, name):
    with pytest.raises(ValueError, match=r"^X.* too large.* overflows"):
        call(name, X=np.full((N_ROWS, 3), 1e200), coef=[1e200] * 3)


@pytest.mark.parametrize(("name", "argument"), TAKERS)
def test_lists_and_column_vectors_work_and_nothing_is_changed(call, valid, name, argument):
    values, before = valid[argument], valid[argument].copy()
    expected = numbers(call(name, **{argument: values}))
    assert_array_equal(numbers(call(name, **{argument: values.tolist()})), expected)
    if argument not in ("X", "coef"):
        assert_array_equal(numbers(call(name, **{argument: values[:, None]})), expected)
    assert_array_equal(values, before)
