import contextlib
import dataclasses
import datetime as dt
import enum
import json
import os
import pickle
import struct
import uuid
import zlib
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastlogreg as flr

# Never write these anew: they stand for the files that users already have.
VERSION_1 = Path(__file__).with_name("saved") / "version-1.model"
VERSION_1_OBJECTS = VERSION_1.with_name("version-1-objects.model")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")

# Two labels of each kind that is held as objects.
OBJECTS = [
    ("no", "yes\0\ud800"),
    (False, True),
    (-1, 2**80),
    (b"", b"\xff\0"),
    (("a", 0.1), ("a", float("inf"))),
    (np.int8(1), np.uint64(2)),
    (np.str_("a"), np.str_("b")),
    (dt.date(1, 1, 1), dt.date(2024, 2, 29)),
    (dt.time(1), dt.time(2, 3, 4, 5)),
    (dt.datetime(2024, 1, 1, tzinfo=dt.UTC), dt.datetime(2024, 7, 1, tzinfo=ZoneInfo("CET"))),
    (dt.timedelta(-1, 2, 3), dt.timedelta(1)),
    (uuid.UUID(int=1), uuid.UUID(int=2)),
    (pd.Interval(0.0, 0.5), pd.Interval(0.5, np.inf)),
    (pd.Period("2024-01", "M"), pd.Period("2024-02", "M")),
    (pd.Timedelta(1, "ns"), pd.Timedelta(1, "D")),
    (pd.Timestamp(1, tz="UTC"), pd.Timestamp("2024-07-01", tz=ZoneInfo("Asia/Tokyo"))),
]
ARRAYS = [
    np.array([False, True]),
    *(np.array([1, 100], dtype) for dtype in ("i1", "u2", ">i4", "f2", "f4", "f8", "g")),
    np.array([2**64 - 2, 2**64 - 1], "u8"),
    np.array([-0.0, 1e300]),
    np.array(["", "spåm 🙂"], "U20"),
    np.array([b"a", b"\xff"]),
    np.array(["a", "b\0"], np.dtypes.StringDType()),
    *(np.array([-5, 7], dtype) for dtype in ("M8[D]", "M8[ns]", ">M8[15m]", "m8[s]")),
]


def objects(labels):
    return np.fromiter(labels, object)


def assert_same(loaded, model):
    for field in dataclasses.fields(model):
        ours, theirs = getattr(loaded, field.name), getattr(model, field.name)
        assert type(ours) is type(theirs), field.name
        assert_array_equal(ours, theirs, field.name, strict=True)
    assert list(map(repr, loaded.classes)) == list(map(repr, model.classes))


def rewritten(content, change):
    """The file with another header, and with sizes and a checksum to match."""
    size, count = struct.unpack_from("<QQ", content, 16)
    header = change(json.loads(content[32 : 32 + size]))
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    whole = content[:16] + struct.pack("<QQ", len(text), count) + text + content[32 + size : -4]
    return whole + struct.pack("<I", zlib.crc32(whole))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("n_features", [0, 1, 3])
def test_every_field_and_prediction_comes_back(make_rows, path, n_classes, n_features):
    X = pd.DataFrame(make_rows()[0], columns=['"\n', "ü", ""])
    X, y = X.iloc[:, :n_features], np.arange(200) % n_classes
    model = flr.fit(X, y, l2=1, offset=0.5)
    model.save(path)
    for loaded in flr.load(path), flr.load(str(path)), pickle.loads(pickle.dumps(model)):
        assert_same(loaded, model)
        for rows in X, X[:1]:
            assert_array_equal(*(m.predict_proba(rows, offset=0) for m in (loaded, model)))
    assert os.listdir(path.parent) == ["model"]


@pytest.mark.parametrize("classes", [*ARRAYS, *map(objects, OBJECTS)], ids=ascii)
def test_labels_come_back_with_their_type(path, classes):
    model = flr.fit(np.eye(2), classes, l2=1)
    assert model.classes.dtype.char == classes.dtype.char
    model.save(path)
    assert_same(flr.load(path), model)


def test_binned_labels_come_back(path):
    model = flr.fit(np.eye(4), pd.cut(pd.Series([1, 2, 3, 4]), 2), l2=1)
    model.save(path)
    assert_same(flr.load(path), model)


@given(st.lists(st.floats(), min_size=2, max_size=6), st.data())
def test_any_numbers_and_names_keep_their_bits(tmp_path_factory, make_model, numbers, data):
    names = tuple(data.draw(st.text()) for _ in numbers[1:])
    path = tmp_path_factory.getbasetemp() / "any.model"
    make_model(numbers[1:], numbers[0], feature_names=names).save(path)
    loaded = flr.load(path)
    assert np.append(loaded.intercept, loaded.coef).tobytes() == np.array(numbers).tobytes()
    assert loaded.feature_names == names


def test_files_of_version_1_open_whole():
    expected = flr.Model(
        coef=np.array([[0.1, -2.0], [0.0, 1 / 3], [-0.1, 5 / 3]]),
        intercept=np.array([1.5, -1.0, -0.5]),
        classes=np.array(["high", "low", "mittelgroß"]),
        feature_names=("age", "größe"),
        objective=0.25,
        history=np.array([1.0, 0.5, 0.25]),
        n_iter=2,
        n_passes=3.125,
        converged=False,
        stop_reason="max_iter",
        requires_offset=True,
    )
    assert_same(flr.load(VERSION_1), expected)
    binary = flr.load(VERSION_1_OBJECTS)
    assert (binary.coef.tolist(), binary.intercept, binary.feature_names) == ([2.0], -1.0, None)
    assert binary.classes.tolist() == list(zip(*OBJECTS, strict=True))


def test_every_truncation_and_flipped_bit_is_refused(path):
    content = VERSION_1.read_bytes()
    for at in range(len(content)):
        path.write_bytes(content[:at])
        with pytest.raises(ValueError, match="is truncated"):
            flr.load(path)
        path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        with pytest.raises(ValueError, match=r"is (damaged|truncated|not a fastlogreg)|newer"):
            flr.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pickle.dumps, "not a fastlogreg model"),
        (lambda content: content[:12] + b"\2" + content[13:], "version 2.*Upgrade"),
        (lambda content: content + b"\0", "damaged"),
        (lambda content: content[:16] + b"\xff" * 16 + content[32:], "truncated"),
    ],
)
def test_other_files_are_refused(path, change, message):
    path.write_bytes(change(VERSION_1.read_bytes()))
    with pytest.raises(ValueError, match=message):
        flr.load(path)


@pytest.mark.parametrize(
    "change",
    [
        b"[" * 100_000,
        b"9" * 100_000,
        b"\xff",
        {"n_features": 10**18},
        {"n_outputs": 1},
        {"converged": "no"},
        {"feature_names": "ab"},
        {"stop_reason": "tired"},
        {"classes": {"dtype": "<U99999999", "values": ["a", "b", "c"]}},
        {"classes": {"dtype": "(99999,99999)f8", "values": [1, 2, 3]}},
        {"classes": {"dtype": "object", "values": [["os.getcwd"], 1, 2]}},
    ],
    ids=lambda change: repr(change)[:40],
)
def test_an_invalid_header_with_a_good_checksum_is_refused(path, change):
    content = VERSION_1.read_bytes()
    path.write_bytes(
        rewritten(content, lambda old: old | change if type(change) is dict else change)
    )
    with pytest.raises(ValueError, match="its header is invalid"):
        flr.load(path)


words = st.sampled_from(["dtype", "values", "object", "<f2", "|b1", "<M8[s]", "builtins.tuple"])
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=2),
    max_leaves=6,
)


@given(st.data(), json_values)
def test_any_header_gives_a_usable_model_or_a_value_error(tmp_path_factory, data, value):
    def change(header):
        part = data.draw(st.sampled_from([header, header["classes"]]))
        part[data.draw(st.sampled_from(list(part)))] = value
        return header

    path, model = tmp_path_factory.getbasetemp() / "changed.model", None
    path.write_bytes(rewritten(VERSION_1.read_bytes(), change))
    with contextlib.suppress(ValueError):
        model = flr.load(path)
    assert model is None or model.predict([[1, 2]], offset=0).shape == (1,)


def test_what_could_not_be_loaded_is_not_saved(make_model, path):
    grade = enum.IntEnum("Grade", "LOW HIGH")
    with pytest.raises(TypeError, match="is a Grade"):
        flr.fit(np.eye(2), objects(grade), l2=1).save(path)
    with pytest.raises(ValueError, match="would not load: feature_names"):
        make_model([1, 2], feature_names=("a",)).save(path)
    assert not os.listdir(path.parent)


@pytest.mark.parametrize("error", [OSError(28, "No space left"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_failed_save_leaves_the_old_file_alone(make_model, path, monkeypatch, error, step):
    def fail(*_):
        raise error

    path.write_bytes(b"old")
    monkeypatch.setattr(os, step, fail)
    with pytest.raises(type(error)):
        make_model([1]).save(path)
    assert (path.read_bytes(), os.listdir(path.parent)) == (b"old", ["model"])


@posix_only
def test_saving_keeps_links_and_permissions(make_model, path):
    plain, link = path.with_name("plain"), path.with_name("link")
    plain.touch()
    make_model([1]).save(path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    make_model([2]).save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)
    assert flr.load(path).coef == [2]


def test_a_bad_path_is_named(make_model, path):
    with pytest.raises(FileNotFoundError, match="inner"):
        make_model([1]).save(path / "inner")
    with pytest.raises(ValueError, match="regular file"):
        make_model([1]).save(path.parent)
    with pytest.raises(TypeError, match="not int"):
        flr.load(0)


def test_the_repr_is_short(make_model):
    assert repr(make_model([1, 0, 2], classes=["no", "yes"])) == (
        "<Model: 3 features (2 used), classes ['no', 'yes'], objective 0, converged at step 0>"
    )
    assert "and an offset" in repr(flr.load(VERSION_1))
    assert "not converged (max_iter)" in repr(flr.load(VERSION_1))
    assert len(repr(make_model(np.ones((99, 999)), classes=["long" * 99] * 99))) < 300
