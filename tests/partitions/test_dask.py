"""Dask collections, on the threaded scheduler and on a cluster of worker processes."""

import itertools
import os
import signal
import threading

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, wait
from fit import cases
from scipy import sparse

import fastlogreg as flr

from .helpers import assert_same, make_case

CASE = make_case(6000, 4)
X, Y, WEIGHTS = CASE.X, CASE.y, np.arange(6000) % 3
FRAME = pd.DataFrame(X, columns=list("abcd"))


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, scheduler_kwargs={"dashboard": False}, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def on_cluster(client):
    # By name: a restarted worker is sent the configuration, and a client cannot be pickled.
    with client.as_current(), dask.config.set(scheduler="distributed"):
        yield client


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    if request.param == "cluster":
        request.getfixturevalue("on_cluster")


def unknown(values, chunks):
    lazy = da.from_array(values, (chunks, *values.shape[1:]))
    return lazy[da.ones(len(values), dtype=bool, chunks=(chunks,))]


def framed(values, count):
    return dd.from_pandas(values if values is FRAME else pd.Series(values), npartitions=count)


LAYOUTS = {
    "alike": lambda: (da.from_array(X, (700, 4)), da.from_array(Y, 700)),
    "column chunks": lambda: (da.from_array(X, (2500, 3)), da.from_array(Y[:, None], 2500)),
    "y unlike X": lambda: (da.from_array(X, (2500, 4)), da.from_array(Y, 1100)),
    "empty chunks": lambda: (
        da.from_array(X, ((0, 3000, 0, 3000, 0), 4)),
        da.from_array(Y, ((0, 10, 0, 2990, 3000, 0),)),
    ),
    "y in memory": lambda: (unknown(X, 2500), Y.tolist()),
    "unknown sizes": lambda: (unknown(X, 2500), unknown(Y, 2500)),
    "unknown and unlike": lambda: (unknown(X, 2500), unknown(Y, 2200)),
    "unknown and fewer": lambda: (unknown(X, 2500), unknown(Y, 6000)),
    "sparse": lambda: (da.from_array(X, (2500, 2)).map_blocks(sparse.csr_matrix), Y),
    "frame": lambda: (framed(FRAME, 3), framed(Y, 3)),
    "frame unlike y": lambda: (framed(FRAME, 3), framed(Y, 5)),
    "frame and array": lambda: (framed(FRAME, 3), da.from_array(Y, 2500)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, small_sample):
    small_sample(500)
    lazy, labels = LAYOUTS[layout]()
    chunks = getattr(lazy, "chunks", None)
    assert_same(flr.fit(lazy, labels), flr.fit(FRAME if "frame" in layout else X, Y))
    assert getattr(lazy, "chunks", None) is chunks


@pytest.mark.parametrize("layout", ["unknown and unlike", "frame and array", "y in memory"])
def test_layouts_on_a_cluster(layout, on_cluster):
    assert_same(flr.fit(*LAYOUTS[layout]()), flr.fit(FRAME if "frame" in layout else X, Y))


@pytest.mark.parametrize("classes", [2, 3])
def test_weights_offsets_and_penalties(classes, scheduler, small_sample):
    small_sample(3000)
    y = np.sort(cases.draw_classes(np.random.default_rng(0), X, classes))
    offset = X[:, 0] ** 2 if classes == 2 else X[:, :3] ** 2
    lazy, labels = da.from_array(X, (2500, 4)), da.from_array(y, 2500)
    per_row = {"sample_weight": WEIGHTS, "offset": offset}
    spread = {name: da.from_array(each, 2000) for name, each in per_row.items()}
    for options in ({"l2": 3.0, "class_weight": "balanced"}, {"l1": 20.0}):
        model = flr.fit(lazy, labels, **spread, **options)
        assert_same(model, flr.fit(X, y, **per_row, **options))
    point = model.coef, model.intercept
    found = flr.loss_and_gradient(lazy, labels, *point, l2=1.0, **spread)
    for one, other in zip(
        found, flr.loss_and_gradient(X, y, *point, l2=1.0, **per_row), strict=True
    ):
        np.testing.assert_allclose(one, other, atol=1e-13)
    chances = model.predict_proba(lazy, offset=spread["offset"]).compute()
    np.testing.assert_allclose(chances, model.predict_proba(X, offset=offset), rtol=1e-12)


@pytest.mark.parametrize("classes", [2, 3])
def test_one_number_for_every_row(classes):
    y, options = np.arange(6000) % classes, {"offset": 0.5, "sample_weight": 2, "l2": 9.0}
    assert_same(flr.fit(da.from_array(X, (2500, 4)), y, **options), flr.fit(X, y, **options))


def test_gradient_descent_infer_and_separation(scheduler, small_sample):
    small_sample(2000)
    lazy, labels = da.from_array(X, (3000, 4)), da.from_array(Y, 3000)
    options = {"callback": lambda step: step.iteration == 3}
    np.testing.assert_allclose(
        flr.gradient_descent(lazy, labels, **options).history,
        flr.gradient_descent(X, Y, **options).history,
    )
    found, expected = flr.infer(lazy, labels), flr.infer(X, Y)
    np.testing.assert_allclose(found.std_errors, expected.std_errors, rtol=1e-9)
    np.testing.assert_allclose(*(each.conf_int(0.9, "profile") for each in (found, expected)))
    rare = np.column_stack((X, (Y == 1) & (np.arange(6000) % 500 < 2)))
    with pytest.warns(flr.SeparationWarning, match="column 4 of X"):
        flr.fit(da.from_array(rare, (3000, 5)), labels)


def test_a_frame_is_loaded_once_a_pass_and_prediction_loads_nothing():
    loads, whole = [], FRAME.assign(label=np.array(["no", "yes"])[Y.astype(int)])

    def load(start):
        loads.append(start)
        return whole[start : start + 2000]

    frame = dd.from_map(load, [0, 2000, 4000], meta=whole[:0])
    frame = frame[frame.a > -1]
    model, kept = flr.fit(frame[list("abcd")], frame.label), whole[whole.a > -1]
    assert_same(model, flr.fit(kept[list("abcd")], kept.label))
    assert len(loads) == 3 * model.n_passes

    loads.clear()
    predicted, chances = model.predict(frame), model.predict_proba(frame)
    assert isinstance(predicted, da.Array)
    assert chances.shape[1] == 2
    assert not loads
    assert (predicted.compute() == model.predict(kept)).all()
    assigned = frame.assign(chance=chances[:, 1]).compute()
    np.testing.assert_allclose(assigned.chance, model.predict_proba(kept)[:, 1], rtol=1e-12)


def test_parquet_with_columns_to_spare(tmp_path):
    framed(FRAME, 4).assign(y=framed(Y, 4), note="text").to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    assert_same(model := flr.fit(frame[["a", "b"]], frame.y), flr.fit(FRAME[["a", "b"]], Y))
    assert model.predict(frame[["b", "a"]]).npartitions == frame.npartitions


def test_errors():
    lazy, labels = LAYOUTS["alike"]()
    spoiled, calls = X.copy(), itertools.count()
    spoiled[1500, 2] = np.nan
    for message, call in {
        "In partition 2: X contains NaN at row 100, column 2": lambda: flr.fit(
            da.from_array(spoiled, (700, 4)), labels
        ),
        "rows differ from those of the first pass": lambda: flr.fit(
            lazy.map_blocks(lambda rows: rows + next(calls)), labels
        ),
        "y has 5999 values, but X has 6000 rows": lambda: flr.fit(unknown(X, 700), labels[1:]),
        "y has 5 values": lambda: flr.fit(lazy, Y[:5]),
        "y has a missing label": lambda: flr.fit(lazy[:3], ["a", np.nan, "b"]),
        "y is required": lambda: flr.fit(lazy),
        "X must have rows and columns": lambda: flr.fit(labels, labels),
        "X must be a Dask array or data frame": lambda: flr.fit(dask.delayed(X), Y),
        r"offset must have one value per row, but its shape is \(6000, 4\)": lambda: flr.fit(
            lazy, labels, offset=lazy
        ),
        "X has 3 columns, but the model": lambda: flr.fit(X, Y).predict(lazy[:, 1:]),
        "fit_path needs X in this process's memory": lambda: flr.fit_path(lazy, labels),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_one_value_that_is_drawn_anew_is_noticed():
    (lazy, labels), calls = LAYOUTS["alike"](), itertools.count()

    def imputed(rows):
        rows = rows.copy()
        rows[1, 0] = next(calls)
        return rows

    with pytest.raises(ValueError, match="rows differ from those of the first pass"):
        flr.fit(filled := lazy.map_blocks(imputed, meta=X[:0]), labels)
    assert flr.fit(filled.persist(), labels).converged


def test_an_index_in_another_order_is_refused():
    rows = FRAME.sample(frac=1, random_state=0)
    y = pd.Series(Y)[rows.index]
    resorted, kept = (dd.from_pandas(rows, 3, sort=sort) for sort in (True, False))
    lazy_y, model = dd.from_pandas(y, 5, sort=False), flr.fit(FRAME, Y)
    for call in (
        lambda: flr.fit(resorted, y),
        lambda: flr.fit(resorted, lazy_y),
        lambda: flr.fit(resorted, Y, sample_weight=y + 1),
        lambda: flr.fit(FRAME, lazy_y),
        lambda: model.predict(resorted, offset=y),
    ):
        with pytest.raises(ValueError, match="index holds the labels of X's rows in another order"):
            call()
    for labels in y, lazy_y, y.set_axis(y.index.sort_values() + 1):
        assert_same(flr.fit(kept, labels), model)


def block(number):
    case = make_case(100_000, 14, seed=0)
    return np.column_stack((np.roll(case.X, number, axis=0), np.roll(case.y, number)))


def generated(count):
    blocks = [da.from_delayed(dask.delayed(block)(at), (100_000, 15), float) for at in range(count)]
    return da.concatenate(blocks)


def bytes_sent(dask_worker):
    return dask_worker.transfer_outgoing_bytes_total


def pool_threads():
    return [each.name for each in threading.enumerate() if each.name.startswith("fastlogreg")]


def test_rows_stay_on_workers_that_start_no_threads(on_cluster):
    wait(table := generated(16).persist())
    before = sum(on_cluster.run(bytes_sent).values())
    model = flr.fit(table[:, :-1], table[:, -1])
    case = make_case(100_000, 14, seed=0)
    assert_same(model, flr.fit(case.X, case.y))
    assert model.n_passes <= 6
    assert sum(on_cluster.run(bytes_sent).values()) - before < table.nbytes / 2
    assert not any(on_cluster.run(pool_threads).values())


def test_a_worker_killed_in_mid_fit_changes_no_bit(on_cluster):
    wait(table := generated(4).persist())
    expected, pids = flr.fit(table[:, :-1], table[:, -1]), on_cluster.run(os.getpid)
    holder = next(address for address, keys in on_cluster.has_what().items() if keys)

    def kill(step):
        if step.iteration == 1:
            os.kill(pids[holder], getattr(signal, "SIGKILL", signal.SIGTERM))

    model = flr.fit(table[:, :-1], table[:, -1], callback=kill)
    assert holder not in on_cluster.nthreads()
    assert model.history.tolist() == expected.history.tolist()
    assert model.coef.tolist() == expected.coef.tolist()
    # A cluster that is closed while the worker restarts can hang.
    on_cluster.wait_for_workers(2, timeout=120)
