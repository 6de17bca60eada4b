"""The GPU against the reference and the CPU. pytest runs this file only when it is named.

tests/test_gpu.py runs it on the simulator, and benchmarks/gpu.py on hardware, with far more rows.
"""

import functools
import gc
import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastlogreg as flr
from fastlogreg import _cuda, _gpu, _reading, reference
from fastlogreg._data import device
from fastlogreg._data.device_array import DeviceArray
from fastlogreg._data.protocol import gain_range
from fastlogreg._kernels.cuda.toolkit import THREADS
from fastlogreg._solvers.smooth import block_plan, costs, plan, route
from fastlogreg._storages import Given

simulator = sys.modules.get(f"{__package__}.simulator")
simulated = pytest.mark.skipif(not simulator, reason="it looks inside the simulated driver")
# Enough for a block to take several tiles.
ROWS = 41 if simulator else 300_007
PANEL = 4 * THREADS
TIGHT = {"rtol": 1e-10, "atol": 1e-12}


class Foreign:
    """Another library's array, which has the interface and nothing else."""

    def __init__(self, values, view=lambda whole: whole, **changes):
        whole = np.array(values, order="C")
        self.memory, part = DeviceArray.upload(_gpu.gpu_for(), whole), view(whole)
        self.memory.gpu.finish()
        address = self.memory.strided.address + part.ctypes.data - whole.ctypes.data
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": part.shape,
            "typestr": part.dtype.str,
            "data": (address if part.size else 0, True),
            "strides": None if part.flags.c_contiguous else part.strides,
            "stream": None,
        } | changes


def on_gpu(**arrays):
    return {name: Foreign(values) for name, values in arrays.items()}


def problem(n_rows=ROWS, n_features=2, classes=2, dtype=float, extras=False):
    rng = np.random.default_rng([n_rows, n_features, classes])
    X = rng.normal(size=(n_rows, n_features)) + 0.5 * rng.normal(size=(n_rows, 1))
    coef = rng.normal(size=(classes, n_features)) / np.sqrt(4 + 4 * n_features)
    y = np.argmax(X @ coef.T + rng.gumbel(size=(n_rows, classes)), axis=1)
    rows = {"X": X.astype(dtype), "y": y}
    if extras:
        rows["sample_weight"] = rng.uniform(0.5, 2, n_rows) * (np.arange(n_rows) % 7 != 3)
        rows["offset"] = 0.3 * rng.normal(size=(n_rows, classes)[: 1 + (classes > 2)])
    return rows, {"coef": coef if classes > 2 else coef[0], "intercept": 0.2}


def assert_same_sums(found, expected):
    for each, wanted in zip(found, expected, strict=True):
        assert np.shape(each) == np.shape(wanted)
        assert_allclose(each, wanted, **TIGHT)


def assert_same_model(found, expected, tol=1e-9):
    assert (found.converged, found.stop_reason) == (expected.converged, expected.stop_reason)
    assert found.objective == pytest.approx(expected.objective, rel=tol)
    assert_allclose(found.coef, expected.coef, rtol=1e-3, atol=30 * tol**0.5)
    assert_array_equal(found.classes, expected.classes, strict=True)


@pytest.fixture(autouse=True)
def _never_small(monkeypatch):
    """A problem that small would be solved on the host."""
    monkeypatch.setattr(costs, "_SMALL_HESSIAN", 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("n_features", [0, 3, PANEL // 2 + 1, PANEL + 1])
def test_a_pass_agrees_with_the_reference(n_features, classes, dtype):
    n_rows = min(ROWS, 20 * ROWS // (1 + n_features) + 7)
    rows, point = problem(n_rows, n_features, classes, dtype, extras=n_features % 2)
    found = flr.loss_and_gradient(**on_gpu(**rows), **point, l2=0.7)
    assert_same_sums(found, reference.loss_and_gradient(**rows, **point, l2=0.7))


VIEWS = {
    "column order": lambda whole: whole.reshape(whole.shape[::-1]).T,
    "reversed": lambda whole: whole[::-1, ::-1],
    "strided": lambda whole: whole[1::2, ::3],
    "broadcast": lambda whole: np.broadcast_to(whole[:1], whole.shape),
}


@settings(max_examples=8 if simulator else 200)
@given(
    st.integers(2, 20 if simulator else 3000),
    st.integers(1, PANEL + 9),
    st.sampled_from([2, 2, 3]),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from(sorted(VIEWS)),
)
def test_any_shape_and_strides(n_rows, n_features, classes, dtype, layout):
    whole = problem(n_rows, n_features, dtype=dtype)[0]["X"]
    X = VIEWS[layout](whole)
    rows, point = problem(*X.shape, classes, extras=True)
    found = flr.loss_and_gradient(**rows | {"X": Foreign(whole, VIEWS[layout])}, **point)
    assert_same_sums(found, reference.loss_and_gradient(**rows | {"X": X}, **point))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "i4", "u8", "f2", "f4"])
def test_vectors_of_any_type(dtype):
    rows, point = problem(9)
    y, weights = rows["y"].astype(dtype), (1 + rows["y"]).astype(dtype)
    column = Foreign(np.column_stack((weights, y)), lambda whole: whole[:, 1:])
    found = flr.loss_and_gradient(
        Foreign(rows["X"]), column, **on_gpu(**point), **on_gpu(sample_weight=weights, offset=0.5)
    )
    expected = reference.loss_and_gradient(**rows, **point, sample_weight=weights, offset=0.5)
    assert_same_sums(found, expected)


@pytest.mark.parametrize("classes", [2, 3])
def test_tiny_and_huge_losses_keep_their_digits(classes):
    X, coef = np.eye(3)[:classes], np.eye(3)[:classes] * 300
    X, y, coef = (X, np.arange(3), coef) if classes > 2 else (X - X[::-1], [1, 0], coef[0])
    for sign in (1, -1):
        found = flr.loss_and_gradient(Foreign(X), y, sign * coef)
        expected = flr.loss_and_gradient(X, y, sign * coef)
        assert found[0] == pytest.approx(expected[0], rel=1e-13, abs=0)
        assert_allclose(found[1], expected[1], rtol=1e-13)


def test_results_repeat_from_any_thread():
    rows, point = problem(extras=True)
    rows = on_gpu(**rows)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: flr.loss_and_gradient(**rows, **point), range(3)))
    assert len(set(map(pickle.dumps, results))) == 1


@pytest.mark.parametrize(("classes", "dtype"), [(2, np.float32), (3, np.float64)])
def test_solvers_see_what_they_see_on_the_cpu(classes, dtype):
    rows, _ = problem(classes=classes, dtype=dtype, extras=True)
    rows["X"][:, 0] += 1000  # centred as it is read
    gpu = _cuda.open_rows(Given(**on_gpu(**rows)), True, None).data
    cpu = _reading.open_rows(Given(**rows), True, None).data
    at, step = 0.2 * np.random.default_rng(0).normal(size=(2, len(cpu.columns.scale)))
    step = cpu.columns.level(step)

    def seen(data):
        hessian = data.hessian(at, data.n_rows, data.features.scale, False)
        curvature, (marginal, point) = data.curvature(at), data.marginals(at)[-1]
        moments = marginal.curvature_moments(point)
        return (
            data.shift,
            data.null_model()[0],
            *data.loss_and_gradient(at),
            np.triu(hessian.matrix),
            hessian.dual_gap(at, step / 10, data.total_weight),
            curvature.product(step),
            curvature.solve_intercepts(step[:: data.features.width]),
            *(moments.mass, moments.mean, moments.variance),
            gain_range(data, step),
        )

    assert_same_sums(seen(gpu), seen(cpu))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_hessian_of_several_tiles_and_spans(dtype):
    rows, point = problem(150 if simulator else 20_011, 17 if simulator else 150, dtype=dtype)
    data = _cuda.open_rows(Given(**on_gpu(**rows)), False, None).data
    size, scale = data.features.width, data.features.scale
    found = data.hessian(np.append(0.2, point["coef"]), data.n_rows, scale, True).matrix
    expected = reference.hessian(rows["X"], **point) * np.outer(scale, scale)
    assert_allclose(found[:size, :size], np.triu(expected), **TIGHT)
    assert not found[size:].any()
    assert not found[:, size:].any()


def test_a_thinned_hessian_is_unbiased_and_keeps_rare_rows():
    rows, _ = problem(6 * ROWS)
    rows["X"][:, 1] = np.arange(6 * ROWS) == 17
    data = _cuda.open_rows(Given(**on_gpu(**rows)), True, None).data
    scale = data.features.scale * [1, 1, ROWS]
    thinned, exact = (data.hessian(np.zeros(3), n, scale, False) for n in (2 * ROWS, 6 * ROWS))
    assert thinned.n_rows == pytest.approx(2 * ROWS, rel=0.2)
    assert thinned.matrix[2, 2] == pytest.approx(exact.matrix[2, 2])
    assert_allclose(thinned.matrix.diagonal(), exact.matrix.diagonal(), rtol=2 / ROWS**0.5)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ({"dtype": np.float32}, {}),
        ({"extras": True}, {"l2": 2.0, "fit_intercept": False}),
        ({"classes": 3, "extras": True, "n_features": 1}, {"l2": 0.5}),
        ({"n_features": 0}, {}),
    ],
)
def test_fit_finds_the_optimum(shape, options):
    rows, _ = problem(**shape)
    model = flr.fit(**on_gpu(**rows), **options)
    assert model.converged
    assert_same_model(model, flr.fit(**rows, **options), 1e-8 if "dtype" in shape else 1e-10)


def test_a_fit_that_starts_on_a_sample_leaves_the_rows_on_the_device(monkeypatch):
    for module, name in [
        (device, "_SAMPLED_BYTES"),
        (route, "_SAMPLED_ELEMENTS"),
        (route, "_LEAST_SAMPLE_ROWS"),
        (route, "_SAMPLE_ROWS_PER_COLUMN"),
    ]:
        monkeypatch.setattr(module, name, 2)
    rows, _ = problem(2 * ROWS, 1)
    lengths, download = [], DeviceArray.__array__
    monkeypatch.setattr(
        DeviceArray, "__array__", lambda self, *a, **k: lengths.append(len(self)) or download(self)
    )
    model = flr.fit(**on_gpu(**rows), l2=0.1)
    assert model.n_passes % 1
    assert 2 * ROWS not in lengths
    assert_same_model(model, flr.fit(**rows, l2=0.1))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_fit_without_a_factor(monkeypatch, classes):
    monkeypatch.setattr(plan, "can_factor", lambda data: False)
    monkeypatch.setattr(block_plan, "_LEAST_SKETCH", 1)
    rows, _ = problem(ROWS // 3 + 3, 2, classes)
    options = {"l2": 5.0, "tol": 1e-6}
    assert_same_model(flr.fit(**on_gpu(**rows), **options), flr.fit(**rows, **options), 1e-6)


def test_the_row_space():
    rows, _ = problem(5, 9)
    spaces = [
        door.open_rows(Given(**rows), True, None).data.row_space(np.full(10, 0.1))
        for door in (_cuda, _reading)
    ]
    at = np.linspace(-1, 1, spaces[1].data.features.width)
    assert_same_sums(*((*each.data.loss_and_gradient(at), each.expand(at)) for each in spaces))


def test_a_small_problem_and_a_host_array(monkeypatch):
    monkeypatch.undo()
    rows, _ = problem(30, extras=True)
    rows["y"], rows["X"] = np.array(["no", "yes"])[rows["y"]], rows["X"][::-1]
    assert_same_model(flr.fit(**rows, device="cuda"), flr.fit(**rows))


def test_separation_is_named():
    rows, _ = problem(ROWS // 3 + 3)
    rows["X"][:, 1] = (rows["y"] == 1) & (np.arange(len(rows["y"])) < 8)
    with pytest.warns(flr.SeparationWarning, match="column 1"):
        model = flr.fit(**on_gpu(**rows), init=([0, 15], 0), tol=1e-6)
    assert model.stop_reason == "separation"


def test_gradient_descent_takes_the_same_steps():
    rows, _ = problem(ROWS // 3 + 3, extras=True)
    options = {"learning_rate": 1.0, "max_iter": 3, "l2": 0.1}
    with warnings.catch_warnings(action="ignore", category=flr.ConvergenceWarning):
        found = flr.gradient_descent(**rows, **options, device="cuda")
        assert_allclose(found.history, flr.gradient_descent(**rows, **options).history, **TIGHT)


@pytest.mark.parametrize(
    ("y", "options"),
    [
        ([True, False, False, True], {}),
        ([-1, 1, 1, 1], {"class_weight": "balanced"}),
        (np.float32([7, 2, 3, 7]), {"class_weight": {2: 3.0}}),
        (np.int8([1, 2, 2, 1]), {"sample_weight": [1, 0, 2, 3]}),
        ([0.25, 0, 1, 0.5], {"sample_weight": 4}),
        ([0.5] * 4, {}),
        ([2**62, 2**62 + 1] * 2, {}),
        ([0, 10**6, 5, 5], {"sample_weight": [1, 2, 3, 4], "class_weight": "balanced"}),
    ],
)
def test_labels_mean_what_they_do_on_the_cpu(y, options):
    X, weights = (
        np.arange(4.0)[:, None],
        {"sample_weight": Foreign(options.get("sample_weight", 1))},
    )
    placed = options | (weights if "sample_weight" in options else {})
    gpu = _cuda.open_rows(Given(Foreign(X), Foreign(y), **placed), True, None)
    cpu = _reading.open_rows(Given(X, y, **options), True, None)
    assert_array_equal(gpu.classes, cpu.classes, strict=True)
    at = np.linspace(-1, 2, len(cpu.data.columns.scale)) ** 2
    assert_same_sums(
        *((each.data.null_model()[0], *each.data.loss_and_gradient(at)) for each in (gpu, cpu))
    )


@pytest.mark.parametrize("classes", [(False, True), np.int16([-3, 0, 9]), ("a", "b")])
def test_predictions_stay_on_the_device(make_model, classes):
    rows, point = problem(ROWS // 2, 3, len(classes), np.float32, extras=True)
    model = make_model(point["coef"], np.full(np.shape(point["coef"])[:-1], 0.2), classes)
    X, offset = rows["X"], rows["offset"]
    for name in ("decision_function", "predict_proba", "predict_log_proba", "predict"):
        found = getattr(model, name)(Foreign(X), offset=Foreign(offset))
        expected = getattr(model, name)(X, offset=offset)
        assert hasattr(found, "__cuda_array_interface__") == (expected.dtype.kind != "U")
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        if name == "predict":
            assert_array_equal(found, expected)
        else:
            assert_allclose(found, expected, **TIGHT)
        assert getattr(model, name)(Foreign(X[:0])).shape == expected[:0].shape


def test_classes_that_do_not_fit_coef_are_refused(make_model):
    with pytest.raises(ValueError, match="has 2 classes, but coef"):
        make_model([[1.0]] * 3).predict_proba(Foreign(np.ones((2, 1))))


def test_ties_go_where_they_do_on_the_cpu(make_model):
    X = Foreign(np.zeros((1, 1)))
    assert make_model([1.0]).predict(X)[0] == 1
    assert make_model([[1.0]] * 3, np.array([-1.0, 0, 0]), range(3)).predict(X)[0] == 1


def test_a_result_is_indexed_as_in_numpy():
    values = np.arange(12.0).reshape(4, 3)
    array = DeviceArray.upload(_gpu.gpu_for(), np.asfortranarray(values))
    for key in (-1, (0,), np.s_[:, 1], np.s_[1, 2], np.s_[::-2, [2, 0]], [3, 3], np.s_[4:]):
        assert_array_equal(array[key], values[key], strict=True)
    for key in (4, [True] * 4, ([0], [1]), (0, 0, 0), 0.5):
        with pytest.raises(IndexError):
            array[key]
    assert (array == values).all()
    assert_array_equal(list(array), values)
    with pytest.raises(TypeError, match=r"np\.asarray"):
        pickle.dumps(array)


def spoil(name, value, row=5):
    def change(rows):
        rows[name] = rows[name].astype(float)
        rows[name][(row, -1)[: rows[name].ndim]] = value

    return change


FAULTS = {
    "NaN": spoil("X", np.nan),
    "inf without weight": spoil("X", -np.inf, row=3),
    "label": spoil("y", -0.5),
    "missing label": spoil("y", np.nan),
    "negative weight": spoil("sample_weight", -1),
    "infinite weight": spoil("sample_weight", np.inf),
    "offset": spoil("offset", np.inf),
    "no weight": lambda rows: rows["sample_weight"].fill(0),
    "short y": lambda rows: rows.update(y=rows["y"][1:]),
    "wide offset": lambda rows: rows.update(offset=np.zeros((8, 5))),
    "vector X": lambda rows: rows.update(X=rows["X"][:, 0]),
    "no rows": lambda rows: rows.update(X=rows["X"][:0]),
}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("fault", FAULTS)
def test_faults_get_the_messages_of_the_cpu(make_model, fault, classes):
    rows, point = problem(8, 2, classes, extras=True)
    rows["y"] = np.arange(8) % classes
    FAULTS[fault](rows)
    model = make_model(point["coef"], np.zeros(np.shape(point["coef"])[:-1]), range(classes))
    calls = [lambda rows: flr.loss_and_gradient(**rows, **point)]
    if classes == 2:
        calls.append(lambda rows: flr.fit(**rows))
    if fault in ("NaN", "offset"):
        calls.append(lambda rows: model.predict(rows["X"], offset=rows["offset"]))
    for call in calls:
        with pytest.raises(ValueError, match=r"^(X|y|sample_weight|offset) ") as expected:
            call(rows)
        with pytest.raises(ValueError, match=r"^(X|y|sample_weight|offset) ") as found:
            call(on_gpu(**rows))
        assert str(found.value) == str(expected.value)


def test_what_the_gpu_does_not_take_is_refused_by_name():
    from scipy import sparse

    X, y = np.eye(4), [0, 1, 0, 1]
    misaligned = Foreign(X, lambda whole: whole.view("u1").ravel()[1:9].view(float)[:, None])
    for matrix, error, message in [
        (Foreign(X.astype("f2")), TypeError, "X is float16"),
        (X.astype(int), TypeError, "X is int64"),
        (Foreign(X.astype(complex)), TypeError, "X is on a GPU as complex128"),
        (sparse.csr_array(X), TypeError, "X is sparse"),
        (Foreign(X, mask=X), ValueError, "X has masked"),
        (Foreign(X[None]), ValueError, "X has too many dimensions"),
        (misaligned, ValueError, "X is not aligned"),
    ]:
        with pytest.raises(error, match=message):
            flr.fit(matrix, y, device="cuda")
    for option in ({"l1": 1.0}, {"bounds": (0, 1)}):
        with pytest.raises(ValueError, match=f"{next(iter(option))} .* on a GPU"):
            flr.fit(Foreign(X), y, **option)
    for function in (flr.fit_path, flr.fit_cv, flr.infer):
        with pytest.raises(ValueError, match=f"{function.__name__} .* on a GPU"):
            function(Foreign(X), y)
    with pytest.raises(ValueError, match="only one class, 1"):
        flr.fit(Foreign(X), Foreign([1] * 4))
    with pytest.raises(ValueError, match="device is 'cpu', but X is on a GPU"):
        flr.fit(Foreign(X), y, device="cpu")


def test_too_little_memory_is_named():
    with pytest.raises(MemoryError, match=r"too little free memory: 10,000,000 MB more are needed"):
        _gpu.gpu_for().allocate(10**13)
    assert flr.loss_and_gradient(Foreign([[1.0]]), [1], [0.0])[0] == pytest.approx(np.log(2))


@pytest.mark.skipif(bool(simulator), reason="it needs hardware")
@pytest.mark.parametrize("name", ["cupy", "torch"])
def test_another_library_on_a_stream_of_its_own(name):
    with warnings.catch_warnings(action="ignore"):
        library = pytest.importorskip(name)
    if name == "cupy":
        stream, adopt = library.cuda.Stream(non_blocking=True), library.asarray
    else:
        stream = library.cuda.stream(library.cuda.Stream())
        adopt = functools.partial(library.as_tensor, device="cuda")
    rows, _ = problem(n_features=9, dtype=np.float32)
    flr.fit(**on_gpu(**rows))  # compiling would hide a race
    with stream:
        X, y, ones = adopt(rows["X"]), adopt(rows["y"]), adopt(np.ones((4096, 4096), np.float32))
        for _ in range(20):
            ones = ones @ ones / len(ones)
        X = X * ones[0, 0]  # not ready until long after this line
        model = flr.fit(X, y)
        chances = adopt(model.predict_proba(X)).tolist()
    assert_same_model(model, flr.fit(**rows), 1e-8)
    assert_allclose(chances, model.predict_proba(rows["X"]), **TIGHT)


@simulated
def test_each_stream_is_waited_for_before_the_first_read():
    X, y, weights = Foreign([[1.0]], stream=77), Foreign([1], stream=2), Foreign([1.0], version=2)
    del weights.__cuda_array_interface__["stream"]
    (calls := simulator.driver.calls).clear()
    flr.loss_and_gradient(X, y, [0.0], sample_weight=weights)
    assert [call[1] for call in calls[:4]] == [77, 2, "all", "sweep"]
    assert calls[-1][0] == "wait"


@simulated
def test_work_runs_on_the_gpu_that_holds_x():
    driver = simulator.driver
    driver.contexts.append(1)
    X = Foreign([[1.0]])
    driver.contexts.pop()
    driver.calls.clear()
    flr.loss_and_gradient(X, [1], [0.0])
    assert {call[2] for call in driver.calls} == {1}
    assert not driver.contexts
    with pytest.raises(ValueError, match="y is on GPU 0, but X is on GPU 1"):
        flr.loss_and_gradient(X, Foreign([1]), [0.0])


@simulated
def test_x_is_uploaded_once_and_memory_is_given_back(monkeypatch):
    driver, (rows, _) = simulator.driver, problem(16)
    gc.collect()
    _gpu.gpu_for()._free_spare()
    monkeypatch.setattr(_gpu, "_REUSED_BYTES", 0)
    sources, upload, used = [], _gpu.Gpu.upload, driver.used
    monkeypatch.setattr(_gpu.Gpu, "upload", lambda *a: sources.append(a[1].shape) or upload(*a))
    gc.disable()  # it must not wait for the collector
    try:
        flr.fit(**rows, l2=10.0, device="cuda")
        assert driver.used == used
    finally:
        gc.enable()
    assert sources.count(rows["X"].shape) == 1
