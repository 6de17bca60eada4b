"""sigmoid, log_sigmoid, log_loss and loss_and_gradient against exact values."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlogreg as flr
from fastlogreg import reference

EXACT = {
    "sigmoid": lambda z: 1 / (1 + mpmath.exp(-z)),
    "log_sigmoid": lambda z: -mpmath.log1p(mpmath.exp(-z)),
}
each_function = pytest.mark.parametrize("function", [flr.sigmoid, flr.log_sigmoid])


def whole_range(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    least, most = float(limits.smallest_subnormal), float(limits.max)
    # exp changes its power of two at odd multiples of log(2) / 2.
    seams = (np.arange(1, -3 * np.log(least), 14) * np.log(2) / 2).astype(dtype)
    sizes = np.concatenate(
        [
            [0, least, most],
            np.geomspace(least, most / 2, 300),
            rng.uniform(0, 2, 1000),
            rng.uniform(0, 40, 1000),
            rng.uniform(0, -np.log(least), 500),
            np.linspace(-np.log(float(limits.tiny)) - 1, -np.log(least) + 2, 300),
            np.nextafter(seams, dtype(0)),
            np.nextafter(seams, dtype(np.inf)),
        ]
    ).astype(dtype)
    return np.concatenate((sizes, -sizes))


def ulps(actual, exact):
    """The error in units of the last place of `actual`'s type, subnormals included."""
    limits = np.finfo(type(actual))
    exponent = max(mpmath.frexp(exact)[1] - 1, limits.minexp) if exact else limits.minexp
    return float(mpmath.ldexp(abs(float(actual) - exact), int(limits.nmant - exponent)))


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("module", [flr, reference])
def test_within_four_ulp(module, name, dtype):
    z = whole_range(dtype)
    with mpmath.workprec(120):
        errors = [
            ulps(actual, EXACT[name](mpmath.mpf(float(margin))))
            for margin, actual in zip(z, getattr(module, name)(z), strict=True)
        ]
    assert np.max(errors) <= 4, z[np.argmax(errors)]


@pytest.mark.parametrize("label", [0, 1, 0.25])
@pytest.mark.parametrize("weight", [None, 2.0])
def test_loss_is_within_four_ulp(label, weight):
    for margin in whole_range(np.float64)[3::7].tolist():
        if abs(margin) > 1e307:
            continue
        loss = flr.log_loss([label], logits=[margin], sample_weight=weight)
        with mpmath.workprec(120):
            z, log_sigmoid = mpmath.mpf(margin), EXACT["log_sigmoid"]
            exact = -label * log_sigmoid(z) - (1 - label) * log_sigmoid(-z)
            assert ulps(np.float64(loss), exact) <= 4, margin


@pytest.mark.parametrize("classes", [3, 7, 300])
@pytest.mark.parametrize("spread", [0, 1e-17, 0.1, 3, 300])
def test_the_softmax_loss_is_within_a_few_ulp(classes, spread):
    for logits in spread * np.random.default_rng(0).normal(size=(8, classes)):
        label = logits.argmax()
        loss = flr.log_loss([label], logits=[logits])
        with mpmath.workprec(120):
            gaps = np.delete(logits, label) - logits[label]
            exact = mpmath.log1p(mpmath.fsum(map(mpmath.exp, gaps)))
            assert ulps(np.float64(loss), exact) <= 8


def test_both_tails_keep_their_size():
    tiny = 4.248354255291589e-18
    assert flr.log_sigmoid(-800) == -800
    assert flr.log_loss([1, 0], logits=[-800, 800]) == 800
    assert_allclose(flr.log_sigmoid(40), -tiny, rtol=1e-15)
    assert_allclose(flr.log_loss([1, 0], logits=[40, -40]), tiny, rtol=1e-15)
    J, by_coef, by_intercept = flr.loss_and_gradient([[2.0]], [1], [20.0])
    assert_allclose([J, *by_coef, by_intercept], [tiny, -2 * tiny, -tiny], rtol=1e-15)


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "g"])
def test_infinities_give_the_limits_and_nan_stays(dtype):
    z = np.tile(np.array([-np.inf, np.inf, np.nan, -0.0], dtype), 11)
    with np.errstate(all="raise"):
        assert_array_equal(flr.sigmoid(z), [0, 1, np.nan, 0.5] * 11)
        assert_allclose(flr.log_sigmoid(z), [-np.inf, 0, np.nan, -np.log(2)] * 11)


@pytest.mark.parametrize("weight", [None, 3.0])
@pytest.mark.parametrize(
    ("y", "logits", "expected"),
    [
        ([1, 0], [np.inf, -np.inf], 0),
        ([0, 1], [np.inf, 0], np.inf),
        ([1, 1], [-np.inf, 0], np.inf),
        ([0.5], [np.inf], np.inf),
        ([1, 0], [np.nan, 0], np.nan),
    ],
)
def test_loss_of_non_finite_logits(y, logits, expected, weight):
    with np.errstate(all="raise"):
        assert_array_equal(flr.log_loss(y, logits=logits, sample_weight=weight), expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda: flr.log_loss([0, 0], logits=[1e10, 1e10], sample_weight=1e300),
        lambda: flr.log_loss([1, 1], logits=[[1e308, 0, 0]] * 2),
        lambda: flr.loss_and_gradient([[1.0]], [1], [1e200], l2=1),
        lambda: flr.loss_and_gradient([[1.0]], [1], [1.0], l2=1e300, sample_weight=1e-100),
    ],
)
def test_finite_inputs_never_give_an_infinite_loss(call):
    with pytest.raises(ValueError, match=r"too large: .* overflows"):
        call()


@each_function
def test_long_doubles_past_float64_give_the_limits(function):
    z = np.finfo(np.longdouble).max * np.array([-1, 1], np.longdouble)
    assert_allclose(np.exp(function(z)), np.exp(function([-np.inf, np.inf])))


def test_columns_of_logits_named_for_classes_must_be_in_order():
    logits = pd.DataFrame({1: [0.0, 5.0], 0: [5.0, 0.0]})
    with pytest.raises(ValueError, match="named for the class indices, in another order"):
        flr.log_loss([0, 1], logits=logits)
    assert_allclose(flr.log_loss([0, 1], logits=logits[[0, 1]]), np.log1p(np.exp(-5)))


def test_zero_weight_cancels_an_infinite_loss():
    assert_allclose(flr.log_loss([0, 1], logits=[np.inf, 0], sample_weight=[0, 1]), np.log(2))


def test_nan_logit_shows_even_at_zero_weight():
    assert np.isnan(flr.log_loss([0, 1], logits=[np.nan, 0], sample_weight=[0, 1]))


@each_function
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_no_floating_point_warnings(function, dtype):
    z = whole_range(dtype)
    with np.errstate(all="raise"):
        results = [function(z), function(z[::2]), function(z, out=np.empty(len(z), np.float16))]
    assert not any(np.isnan(result).any() for result in results)


def test_loss_and_gradient_is_silent_where_it_underflows():
    with np.errstate(all="raise"):
        J, by_coef, _ = flr.loss_and_gradient([[1.0], [-9.0], [9.0]], [1, 0, 1], [730.0])
    assert 0 < J < 1e-310
    assert -1e-310 < by_coef[0] < 0


@each_function
@pytest.mark.parametrize("shape", [(0,), (3, 0), (1,), (2, 3, 4), (600_001,), (3, 300_001)])
@pytest.mark.parametrize("order", "CF")
def test_any_shape(function, shape, order):
    z = np.random.default_rng(0).normal(size=shape).copy(order)
    expected = getattr(reference, function.__name__)(z)
    assert_allclose(function(z), expected, rtol=2e-15, strict=True)
    assert_allclose(function(z[..., ::-2]), expected[..., ::-2], rtol=2e-15, strict=True)


@pytest.mark.parametrize(
    ("given", "returned"),
    [("f8", "f8"), ("f4", "f4"), ("f2", "f4"), (">f4", "f4"), ("i1", "f8"), ("?", "f8")],
)
def test_result_dtype(given, returned):
    expected = np.array([0.5, 0.7310585786300049], returned)
    assert_allclose(flr.sigmoid(np.array([0, 1], given)), expected, strict=True)


@pytest.mark.parametrize("zero", [0, 0.0, False, np.float32(0), np.array(0.0)])
def test_a_scalar_gives_a_scalar(zero):
    assert isinstance(flr.sigmoid(zero), np.floating)
    assert flr.sigmoid(zero) == 0.5


VIEWS = {
    "same": lambda a: (a, a),
    "same, strided": lambda a: (a[::2], a[::2]),
    "one ahead": lambda a: (a[:-1], a[1:]),
    "one behind": lambda a: (a[1:], a[:-1]),
    "reversed": lambda a: (a, a[::-1]),
    "interleaved": lambda a: (a[::2], a[1::2]),
    "spread out": lambda a: (a[: len(a) // 2], a[::2]),
    "transposed": lambda a: (square := a.reshape(int(len(a) ** 0.5), -1), square.T),
    "broadcast": lambda a: (np.broadcast_to(a[0, ...], a.shape), a),
    "narrower": lambda a: (a, a.view(np.float32)[len(a) :]),
    "byte-swapped": lambda a: (a, a.view(a.dtype.newbyteorder())),
    "0-d": lambda a: (a[3, ...], a[3, ...]),
}


@each_function
@pytest.mark.parametrize("views", VIEWS)
@pytest.mark.parametrize("size", [10**2, 800**2])
def test_out_may_overlap_z(function, views, size):
    z, out = VIEWS[views](np.random.default_rng(0).normal(size=size))
    expected = function(z.copy()).astype(out.dtype)
    assert function(z, out=out) is out
    assert_array_equal(out, expected)


@each_function
@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", ">f8", "g"])
def test_strided_out_leaves_its_gaps(function, dtype):
    z, whole = np.linspace(-5, 5, 35).reshape(5, 7), np.full((10, 21), 9, dtype)
    function(z, out=whole[::2, ::3])
    assert_array_equal(whole[::2, ::3], function(z).astype(dtype))
    assert (whole == 9).sum() == whole.size - z.size


@each_function
@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.empty(4), ValueError, r"out has shape \(4,\)"),
        (np.empty(3, int), TypeError, "out must be .* floats"),
        ([0.0] * 3, TypeError, "out must be a NumPy array"),
        (np.broadcast_to(0.0, 3), ValueError, "out is read-only"),
    ],
)
def test_unusable_out(function, out, error, message):
    with pytest.raises(error, match=message):
        function(np.zeros(3), out=out)


def test_logits_go_by_keyword():
    with pytest.raises(TypeError, match="positional"):
        flr.log_loss([1], [0.9])


@pytest.mark.parametrize("module", [flr, reference])
def test_derivatives_match_finite_differences(make_rows, module):
    X, y = make_rows()
    keywords = {"l2": 3.0, "sample_weight": np.arange(len(y)) % 4, "offset": np.sin(X[:, 0])}

    def evaluate(theta):
        J, by_coef, by_intercept = module.loss_and_gradient(X, y, theta[1:], theta[0], **keywords)
        return np.hstack((J, by_intercept, by_coef))

    theta = np.array([0.3, -0.5, 0.2, 0.9])
    slopes = np.array([evaluate(theta + h) - evaluate(theta - h) for h in 1e-5 * np.eye(4)]) / 2e-5
    assert_allclose(slopes[:, 0], evaluate(theta)[1:], atol=1e-8)
    assert_allclose(slopes[:, 1:], reference.hessian(X, theta[1:], theta[0], **keywords), atol=1e-8)


@pytest.mark.parametrize("module", [flr, reference])
def test_a_weight_of_three_is_the_row_three_times(make_rows, module):
    X, y = make_rows()
    counts, coef = np.arange(len(y)) % 4, [1, -1, 0.5]
    weighted = module.loss_and_gradient(X, y, coef, l2=2, sample_weight=counts)
    repeated = module.loss_and_gradient(X.repeat(counts, axis=0), y.repeat(counts), coef, l2=2)
    assert_allclose(np.hstack(weighted), np.hstack(repeated), rtol=1e-12)


def test_reference_stands_alone(python_in_tmp):
    script = "import runpy, sys; runpy.run_path(sys.argv[1]); print('fastlogreg' in sys.modules)"
    assert python_in_tmp("-c", script, reference.__file__).stdout.strip() == "False"
