import datetime
import decimal
import itertools
import tracemalloc
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastlogreg as flr
from fastlogreg import _labels, _plain_frames
from fastlogreg._data import pieces
from fastlogreg._reading import read_matrix

# Each turns an Arrow table into a frame of its own kind.
KINDS = {
    "pandas": lambda table: table.to_pandas(),
    "nullable pandas": lambda table: table.to_pandas().convert_dtypes(),
    "arrow-backed pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "chunked polars": lambda table: pl.concat(
        [pl.from_arrow(table[:1]), pl.from_arrow(table[1:])], rechunk=False
    ),
    "arrow": lambda table: table,
    "chunked arrow": lambda table: pa.concat_tables([table[:1], table[1:]]),
    "record batch": lambda table: pa.record_batch(
        [column.combine_chunks() for column in table.columns], table.column_names
    ),
}
TYPES = ["f8", "f4", "i8", "u8", "i2", "u1", "?"]


@pytest.fixture(params=KINDS)
def frame_of(request):
    return lambda columns: KINDS[request.param](pa.table(columns))


@pytest.fixture(params=["short", "tall"])
def either_route(request, monkeypatch):
    if request.param == "tall":
        monkeypatch.setattr(_plain_frames, "_SHORT", 1)
        monkeypatch.setattr(_plain_frames, "_SMALL", 0)
        monkeypatch.setattr(_plain_frames, "_LEAST_CHUNK", 1)
        monkeypatch.setattr(pieces, "_COPY_ELEMENTS", 7)
        monkeypatch.setattr(pieces, "_RUN_ELEMENTS", 0)
        monkeypatch.setattr(pieces, "_LEAST_RUN", 64)


@pytest.fixture(scope="module")
def mixed(make_rows):
    """Columns by name, the same as a matrix, and labels."""
    X, y = make_rows(200, 4)
    columns = {
        "age": (10 * X[:, 0]).astype(int),
        "dose": X[:, 1],
        "smoker": X[:, 2] > np.median(X[:, 2]),
        "score": X[:, 3].astype("f4"),
    }
    return columns, np.array(list(columns.values()), float).T, y


@pytest.mark.usefixtures("either_route")
def test_a_frame_gives_the_bits_of_its_matrix(frame_of, mixed):
    columns, X, y = mixed
    frame, expected = frame_of(columns), flr.fit(X, y)
    model = flr.fit(frame, y)
    assert model.feature_names == tuple(columns)
    assert_array_equal(model.coef, expected.coef)
    assert_array_equal(model.predict_proba(frame), expected.predict_proba(X))
    assert flr.gradient_descent(frame, y).feature_names == tuple(columns)
    ours, theirs = (flr.loss_and_gradient(each, y, np.ones(4)) for each in (frame, X))
    assert_array_equal(np.hstack(ours), np.hstack(theirs))


@settings(max_examples=60)
@given(
    st.sampled_from(list(KINDS)),
    st.lists(st.sampled_from(TYPES), min_size=1, max_size=5),
    st.integers(0, 9),
    st.randoms(use_true_random=False),
)
def test_any_columns_in_any_order_keep_their_values(kind, types, n_rows, random):
    columns = {
        f"x{at}": np.array([random.uniform(0, 200) for _ in range(n_rows)]).astype(dtype)
        for at, dtype in enumerate(types)
    }
    wanted = tuple(random.sample(list(columns), random.randint(1, len(columns))))
    frame, expected = KINDS[kind](pa.table(columns)), [columns[name] for name in wanted]
    with mock.patch.multiple(
        _plain_frames, _SHORT=random.choice([1, 99]), _SMALL=0, _LEAST_CHUNK=1
    ):
        for predicting in False, True:
            matrix, names = read_matrix(
                frame, names=wanted, allow_empty=True, predicting=predicting
            )
            if isinstance(matrix, pieces.Pieces):
                matrix = np.vstack([matrix.rows(slice(0, 1)), matrix.rows(slice(1, n_rows))])
            assert names == wanted
            assert_array_equal(matrix, np.array(expected, float).T)


@pytest.mark.parametrize("n_rows", [1, 2])
def test_no_type_is_rounded_to_fit_another(frame_of, n_rows):
    extremes = {"f4": 0.1, "i4": 2**31 - 1, "u8": 2**64 - 1, "i8": -(2**53), "i2": -1, "?": True}
    for pair in itertools.combinations(extremes, 2):
        columns = {name: np.full(n_rows, extremes[name], name) for name in pair}
        matrix = read_matrix(frame_of(columns), predicting=True)[0]
        assert_array_equal(matrix.astype(float), np.array([*columns.values()], float).T)


def test_pieces_of_any_type_and_stride():
    records = np.zeros(6, "u1,f8")
    records["f1"] = values = np.arange(6) * 25.0
    columns = [values.astype(each) for each in (*"bhiqBHIQefdg?", ">f8")]
    columns += [(-values).astype(each)[::-1] for each in "bhiqfd"] + [records["f1"]]
    cut = [each for column in columns for each in (column[:2], column[:0], column[2:])]
    held = pieces.Pieces(cut, (6, len(columns)), np.float64)
    assert_array_equal(held.whole(1), expected := np.array(columns, float).T)
    for first in range(6):
        assert_array_equal(held.rows(slice(first, min(first + 2, 6))), expected[first : first + 2])


@pytest.mark.parametrize("kind", ["pandas", "arrow-backed pandas", "chunked polars", "arrow"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_prediction_never_copies_a_tall_frame(kind, n_classes, make_model, monkeypatch):
    monkeypatch.setattr(pieces, "_RUN_ELEMENTS", 2**14)
    monkeypatch.setattr(_plain_frames, "_SMALL", 0)
    rng, shape = np.random.default_rng(0), (n_classes,) * (n_classes > 2)
    X, offset = rng.integers(-9, 9, (20_000, 30)), rng.normal(size=(20_000, *shape))
    frame = KINDS[kind](pa.table({f"x{at}": X[:, at].astype("dfq"[at % 3]) for at in range(30)}))
    model = make_model(rng.normal(size=(*shape, 30)), np.zeros(shape), range(n_classes))
    assert_allclose(
        model.predict_proba(frame, offset=offset), model.predict_proba(X, offset=offset)
    )
    expected = model.predict(X)  # also loads its kernels, which would count
    tracemalloc.start()
    labels = model.predict(frame, n_threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(labels, expected)
    assert peak < 0.2 * X.nbytes


@pytest.mark.usefixtures("either_route")
def test_prediction_matches_columns_by_name(frame_of, mixed):
    columns, X, y = mixed
    model = flr.fit(pd.DataFrame(columns), y)
    shuffled = {"note": ["a", None] * 100} | dict(reversed(columns.items()))
    assert_array_equal(model.predict_proba(frame_of(shuffled)), model.predict_proba(X))
    del shuffled["age"], shuffled["score"]
    with pytest.raises(ValueError, match=r"missing 2 of the columns.*'age', 'score'"):
        model.predict(frame_of(shuffled))


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize(
    "labels",
    [range(4), [7, "a", 2.5, None], pd.MultiIndex.from_product([["a", "b"], [1, 2]])],
    ids=["numbers", "mixed", "two levels"],
)
def test_names_that_are_not_text_are_matched_too(mixed, labels):
    columns, X, y = mixed
    frame = pd.DataFrame(columns).set_axis(labels, axis=1)
    model = flr.fit(frame, y)
    assert model.feature_names == tuple(map(str, labels))
    assert_array_equal(model.decision_function(frame.iloc[:, ::-1]), model.decision_function(X))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(np.eye(2), columns=["1", "1"]),
        pd.DataFrame(np.eye(2), columns=[1, "1"]),
        pa.table([[0, 1], [1, 0]], names=["1", "1"]),
    ],
)
def test_duplicate_names_are_refused(frame):
    with pytest.raises(ValueError, match="duplicate column names: '1'"):
        flr.fit(frame, [0, 1], l2=1)


@pytest.mark.parametrize(
    ("values", "held"),
    [
        (pa.array(["1", "2"]), "text"),
        (pa.array(["a", "b"]).dictionary_encode(), "categorical"),
        (pa.array([datetime.datetime(2020, 1, 1)] * 2), "dates"),
        (pa.array([datetime.timedelta(1)] * 2), "durations"),
        (pa.array([datetime.date(2020, 1, 1)] * 2), "date"),
        (pa.array([[1.0, 2.0]] * 2), ""),
    ],
)
def test_other_columns_are_named_with_advice(frame_of, values, held, make_model):
    with pytest.raises(TypeError, match=f"column 'odd' must hold real numbers.*{held}.*drop it"):
        flr.fit(frame := frame_of({"x": [1.0, 2.0], "odd": values}), [0, 1], l2=1)
    for rows in frame, frame[:1]:
        with pytest.raises(TypeError, match="column 'odd' must hold real numbers"):
            make_model([1, 1]).predict(rows)


@pytest.mark.parametrize(
    "values",
    [pd.Categorical([1, 2]), [1j, 2j], [1, "2"], pd.period_range("2020", periods=2)],
    ids=["numbered categories", "complex", "text among numbers", "periods"],
)
def test_pandas_columns_that_only_look_like_numbers(values, make_model):
    with pytest.raises(TypeError, match="column 'odd' must hold real numbers"):
        flr.fit(frame := pd.DataFrame({"odd": values}), [0, 1], l2=1)
    with pytest.raises(TypeError, match="column 'odd' must hold real numbers"):
        make_model([1]).predict(frame[1:])


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("name", ["age", "dose", "smoker"])
def test_a_null_is_named_with_its_column(frame_of, mixed, name):
    columns, _, y = mixed
    model = flr.fit(frame_of(columns), y)
    frame = frame_of(columns | {name: pa.array(columns[name], mask=np.arange(200) == 101)})
    for call in (
        lambda: flr.fit(frame, y),
        lambda: flr.fit(frame, np.arange(200) % 3),
        lambda: flr.gradient_descent(frame, y),
        lambda: flr.loss_and_gradient(frame, y, model.coef),
        lambda: model.predict(frame),
    ):
        with pytest.raises(
            ValueError, match=rf"null or NaN at row 101, column . \('{name}'\). Drop"
        ):
            call()


def test_decimals_and_wide_integers(frame_of):
    prices = [decimal.Decimal("1.25"), decimal.Decimal("-3.50")]
    assert read_matrix(frame_of({"price": prices}))[0].tolist() == [[1.25], [-3.5]]
    wide = pl.DataFrame({"id": pl.Series([2**100], dtype=pl.Int128)})
    assert read_matrix(wide)[0].tolist() == [[2.0**100]]


def test_a_column_of_nothing_but_nulls_is_named(frame_of):
    with pytest.raises(ValueError, match=r"null or NaN at row 0, column 1 \('empty'"):
        flr.fit(frame_of({"x": [0, 1], "empty": [None, None]}), [0, 1], l2=1)


def test_a_stored_pandas_index_is_no_feature():
    table = pa.Table.from_pandas(pd.DataFrame({"x": [0, 1, 2]}, index=[5, 9, 6]))
    with pytest.raises(ValueError, match="is a pandas index"):
        flr.fit(table, [0, 1, 1], l2=1)
    assert len(flr.fit(table.select(["x"]), [0, 1, 1], l2=1).predict(table)) == 3


def test_a_lazy_frame_is_refused():
    frame = pl.DataFrame({"x": [0, 1]})
    for X, y, name in (frame.lazy(), [0, 1], "X"), (frame, frame.lazy(), "y"):
        with pytest.raises(TypeError, match=f"{name} is a lazy frame.*Collect"):
            flr.fit(X, y, l2=1)


def test_sparse_pandas_columns_stay_sparse():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300), "town": rng.integers(20, size=300)})
    sparse, dense = (pd.get_dummies(frame, columns=["town"], sparse=s) for s in (True, False))
    sparse["gaps"] = pd.arrays.SparseArray(np.arange(300) % 2 + 1, fill_value=1)
    dense["gaps"] = np.arange(300) % 2 + 1
    assert read_matrix(sparse)[0].format == "csr"
    y = rng.random(300) < 0.5
    assert_allclose(flr.fit(sparse, y, l2=1).coef, flr.fit(dense, y, l2=1).coef, atol=1e-6)
    assert_array_equal(read_matrix(sparse.iloc[:, :2])[0], dense.iloc[:, :2].to_numpy(float))


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_one_block_of_floats_is_not_copied(dtype):
    X = np.ones((10, 3), dtype, "F")
    for frame in pd.DataFrame(X, copy=False), pl.from_numpy(X):
        assert np.shares_memory(read_matrix(frame)[0], X)


@pytest.mark.parametrize("short", [0, 20_000])
def test_mixed_columns_are_copied_once(frame_of, short, monkeypatch):
    monkeypatch.setattr(_plain_frames, "_SHORT", short)
    monkeypatch.setattr(_plain_frames, "_SMALL", 0)
    frame = frame_of({f"x{at}": np.ones(20_000, TYPES[at % 7]) for at in range(21)})
    read_matrix(frame)
    tracemalloc.start()
    matrix, _ = read_matrix(frame, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * matrix.nbytes


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize(("other", "expected"), [("?", "f4"), ("i2", "f4"), ("i4", "f8")])
def test_float32_stays_if_it_holds_every_column(other, expected):
    columns = {"a": np.full(9, 0.5, "f4"), "b": np.ones(9, other)}
    for frame in pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns):
        assert read_matrix(frame)[0].dtype == expected


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize("classes", [["no", "yes"], [False, True], [3, 2**60 + 1]], ids=repr)
@pytest.mark.parametrize("categorical", [False, True])
def test_labels_keep_their_type(frame_of, mixed, classes, categorical, as_frame):
    _, X, y = mixed
    labels = pa.array([classes[int(each)] for each in y])
    frame = frame_of({"y": labels.dictionary_encode() if categorical else labels})
    model = flr.fit(X, frame if as_frame else frame["y"])
    assert repr(model.classes.tolist()) == repr(classes)
    assert_array_equal(model.coef, flr.fit(X, y).coef)


@pytest.mark.parametrize("categorical", [False, True])
@pytest.mark.parametrize(
    "words", [["z", "é\0"], ["b", "", "B", "a"], ["a"], ["a", "b", None]], ids=repr
)
def test_many_strings_are_encoded_like_few(frame_of, words, categorical, monkeypatch):
    labels = pa.array([*words * 1100, "unused"])
    y = frame_of({"y": (labels.dictionary_encode() if categorical else labels)[:-1]})["y"]

    def outcome():
        try:
            classes, indices, counts = _labels.read_labels(y, len(y), None)
        except ValueError as error:
            return str(error)
        return repr(classes), indices.tolist(), counts

    monkeypatch.setattr(_labels, "_FEW_LABELS", 0)
    many = outcome()
    monkeypatch.setattr(_labels, "_FEW_LABELS", len(y))
    assert many == outcome()


@pytest.mark.parametrize("hold", [list, np.array, lambda y: np.array(y, object), pd.Categorical])
@pytest.mark.parametrize(
    "values", [["z", "é"], ["b", "", "B"], ["a"], ["a", np.nan], ["a", 1], [7, 0, 3], [-1, 5, 9e3]]
)
def test_many_labels_in_any_container(hold, values):
    y = hold(values * 2001)
    try:
        classes = _labels.read_labels(y[: len(values)], len(values), None)[0]
    except (TypeError, ValueError) as error:
        with pytest.raises(type(error), match=str(error)[:20]):
            _labels.read_labels(y, len(y), None)
        return
    found, indices, counts = _labels.read_labels(y, len(y), None)
    assert_array_equal(found, classes, strict=True)
    assert found.tolist() == sorted(set(np.asarray(y).tolist()))
    assert_array_equal(found[indices.astype(int)], np.asarray(y))
    assert counts == [2001] * len(values)


@pytest.mark.parametrize("values", [["a", None, "b"], [True, None, False], [1, None, 0]], ids=repr)
def test_a_null_label_is_located(frame_of, values):
    for labels in pa.array(values), pa.array(values).dictionary_encode():
        with pytest.raises(ValueError, match=r"^y .* at row 1"):
            flr.fit(np.eye(3), frame_of({"y": labels})["y"], l2=1)


@pytest.mark.parametrize("name", ["y", "sample_weight", "offset"])
def test_an_index_in_another_order_is_refused(mixed, name):
    columns, X, y = mixed
    frame = pd.DataFrame(columns)
    arguments = {"y": pd.Series(y), "sample_weight": pd.Series(y + 1), "offset": pd.Series(X[:, 1])}
    model = flr.fit(frame, **arguments)
    elsewhere = arguments | {name: arguments[name].set_axis(range(1, 201))}
    assert_array_equal(flr.fit(frame, **elsewhere).coef, model.coef)
    arguments[name] = arguments[name][::-1]
    with pytest.raises(ValueError, match=f"{name}'s index holds the labels of X's rows in another"):
        flr.fit(frame, **arguments)
    with pytest.raises(ValueError, match="another order"):
        flr.fit(X, **arguments)
    with pytest.raises(ValueError, match="another order"):
        flr.loss_and_gradient(frame, coef=model.coef, **arguments)


def test_other_pandas_arguments_in_another_order_are_refused(mixed):
    columns, _, y = mixed
    frame, y = pd.DataFrame(columns), pd.Series(y)
    model = flr.fit(frame, y)
    with pytest.raises(ValueError, match="offset's index"):
        model.predict(frame, offset=y[::-1])
    with pytest.raises(ValueError, match="y's index"):
        flr.log_loss(y[::-1], logits=frame["dose"])
    coef = pd.Series(model.coef, model.feature_names)
    assert flr.loss_and_gradient(frame, y, coef, model.intercept)[0] == pytest.approx(
        model.objective
    )
    with pytest.raises(ValueError, match="coef's index holds the labels of X's columns"):
        flr.loss_and_gradient(frame, y, coef[::-1])


def test_a_frame_of_coefficients_in_another_order_is_refused(frame_of, mixed):
    columns, y = mixed[0], np.arange(200) % 3
    coef = frame_of({name: [0.0, 0.1, 0.2] for name in reversed(columns)})
    with pytest.raises(ValueError, match="coef has X's columns in another order"):
        flr.loss_and_gradient(frame_of(columns), y, coef)


def test_a_name_in_place_of_a_column_is_explained():
    frame = pd.DataFrame({"dose": [1, 2, 3, 4], "cured": [0, 1, 0, 1]})
    with pytest.raises(ValueError, match=r"^y is one string. Pass the column itself"):
        flr.fit(frame, "cured")
    with pytest.raises(ValueError, match=r"^clusters is one string"):
        flr.infer(frame[["dose"]], frame["cured"], clusters="ward")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_leaked_target_is_named_apart_from_the_other_columns(n_classes):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=500)
    frame = pd.DataFrame(rng.normal(size=(500, 15))).assign(leak=y + 0.1 * rng.normal(size=500))
    with pytest.warns(flr.SeparationWarning, match="by column 'leak' of X, and far less by"):
        flr.fit(frame, y)
