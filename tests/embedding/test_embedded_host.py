"""What the host sees: its state, its imports, its signals and its memory."""

import os

import pytest

from .hosts import linux_only, posix_only

STATE = """
import gc, logging, multiprocessing, os, pickle, random, signal, sys, warnings
import numba, numpy as np
from numba.np.ufunc import parallel
np.random.seed(0)

def state():
    return {
        "environment": dict(os.environ),
        "numba": {key: repr(value) for key, value in vars(numba.config).items() if key.isupper()},
        "threading layer": parallel._is_initialized,
        "filters": list(warnings.filters),
        "random": (random.getstate(), pickle.dumps(np.random.get_state())),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "numpy": (np.geterr(), np.get_printoptions()),
        "interpreter": (sys.getswitchinterval(), sys.getrecursionlimit(), gc.isenabled()),
        "handlers": (signal.getsignal(signal.SIGINT), list(logging.root.handlers)),
    }

before = state()
changes = lambda: [name for name, value in state().items() if value != before[name]]
import fastlogreg as flr
assert not changes(), changes()
from embedded import *
"""


def test_loading_and_fitting_change_no_global_state(warm):
    assert warm.run("flr.warmup(); threaded_answer(); print(changes())", prelude=STATE) == "[]"


def test_compiling_changes_no_global_state(cold):
    # Numba's compiler imports this, and in older SciPy that adds a warning filter.
    prelude = "import scipy.linalg" + STATE
    assert cold.run("print(compiles_sigmoid(), changes())", prelude=prelude) == "True []"


def test_no_input_changes(warm):
    script = """
        changed = []
        for shape in ((200, 3), (100_000, 6), (30, 400)):
            for layout in ((np.float64, "C", 0), (np.float32, "F", 1000)):
                X, y = problem(*shape, *layout)
                y, weights, offset = y * 1.0, np.linspace(0, 2, len(y)), np.linspace(-1, 1, len(y))
                coef = np.full(shape[1], 1e-6)
                inputs = (X, y, weights, offset, coef)
                copies = [each.copy() for each in inputs]
                given = {"sample_weight": weights, "offset": offset, "l2": 1}
                model = flr.fit(X, y, class_weight="balanced", **given)
                flr.fit(X, y, init=(coef, 0), **given)
                flr.gradient_descent(
                    X, y, init=(coef, 0), callback=lambda at: at.iteration == 2, **given
                )
                flr.loss_and_gradient(X, y, coef, **given)
                flr.log_loss(y, logits=offset, sample_weight=weights)
                flr.sigmoid(X), flr.log_sigmoid(offset)
                model.predict(X, offset=offset), model.predict_proba(X, offset=offset)
                for array, copy in zip(inputs, copies):
                    changed.append(not (np.array_equal(array, copy) and array.flags.writeable))
        print(set(changed))
    """
    assert warm.run(script) == "{False}"


def test_import_is_light(warm):
    script = """
        import sys, threading, numba
        before = set(sys.modules)
        import fastlogreg
        added = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(added - sys.stdlib_module_names - {"numba", "numpy"}, threading.active_count())
    """
    assert warm.run(script, prelude="") == "{'fastlogreg'} 1"


def test_import_leaves_numbas_array_code_for_the_first_compilation(warm):
    # It alone adds a tenth to the time that importing Numba takes.
    script = "import sys, fastlogreg; print('numba.np.arrayobj' in sys.modules)"
    assert warm.run(script, prelude="") == "False"


def test_a_warm_fit_imports_no_linear_algebra(warm):
    assert warm.run("threaded_answer(); print('scipy.linalg' in sys.modules)") == "False"


@pytest.mark.parametrize(("name", "file"), [("plot", "plot/__init__"), ("reference", "reference")])
def test_modules_are_imported_on_first_use(cold, name, file):
    (cold.root / f"fastlogreg/{file}.py").write_text("MARK = 1\n")
    script = f"print('fastlogreg.{name}' in sys.modules, flr.{name}.MARK, hasattr(flr, 'absent'))"
    assert cold.run(script) == "False 1 False"


@posix_only
@pytest.mark.parametrize("n_threads", [1, 2])
def test_ctrl_c_ends_a_fit_and_the_next_call_works(warm, expected, n_threads):
    script = f"""
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        X, y = problem(200_000, 8)
        answer(X, y, {n_threads})
        for delay in np.linspace(0.001, 0.03, 100):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                while True:
                    flr.fit(X, y, n_threads={n_threads})
            except KeyboardInterrupt:
                pass
        print(threaded_answer())
    """
    assert warm.run(script) == expected


@posix_only
@pytest.mark.parametrize("shape", [(2_000_000, 28), (20_000, 1000), (1000, 20_000)])
def test_a_large_fit_answers_signals_within_half_a_second(warm, shape):
    # In CPU time, which a busy machine does not stretch.
    script = f"""
        import signal
        flr.warmup()
        X, y = problem(*{shape}, np.float32)
        times = [time.thread_time()]
        signal.signal(signal.SIGALRM, lambda *_: times.append(time.thread_time()))
        signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
        flr.fit(X, y, l2=1, n_threads=1)
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(np.diff([*times, time.thread_time()]).max())
    """
    assert float(warm.run(script)) < 0.5


def test_a_callbacks_exception_reaches_the_caller_and_the_next_call_works(warm, expected):
    script = """
        def fail(record):
            if record.iteration == 1:
                raise error

        before, caught = np.geterr(), []
        for method in (flr.fit, flr.gradient_descent):
            for error in (ValueError(), StopIteration(), KeyboardInterrupt()):
                try:
                    method(*problem(120_000, 8), n_threads=2, callback=fail)
                except BaseException as raised:
                    caught.append(raised is error)
        print(sum(caught), np.geterr() == before, threaded_answer())
    """
    assert warm.run(script) == f"6 True {expected}"


@linux_only
def test_ten_thousand_fits_leak_nothing(warm):
    script = """
        import gc
        small, large = problem(100, 3), problem(120_000, 8)

        def held_after(fits):
            for index in range(fits):
                X, y = small if index % 50 else large
                flr.fit(X, y, n_threads=2).predict_proba(X)
            gc.collect()
            with open("/proc/self/statm") as file:
                resident = int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            counts = [len(os.listdir(f"/proc/self/{name}")) for name in ("task", "fd")]
            return np.array([resident, sys.getallocatedblocks(), *counts])

        before = held_after(500)
        print(*held_after(10_000) - before)
    """
    resident, objects, threads, files = map(int, warm.run(script).split())
    assert resident < 16e6
    assert objects < 5000
    assert threads == files == 0


@pytest.mark.skipif(
    not os.environ.get("FASTLOGREG_TEST_HUGE"), reason="set FASTLOGREG_TEST_HUGE=1; needs 9 GB"
)
def test_more_than_two_to_the_31_elements(warm):
    # A block of rows, repeated, has the block's optimum. The last copy has other labels, so that
    # an index that wraps changes the answer.
    script = """
        block, labels = problem(4096, 512, np.float32)
        copies = 2**31 // block.size + 8
        memory = np.empty(copies * block.size, np.float32)
        y = np.concatenate([np.tile(labels, copies - 1), ~labels])
        small = np.vstack([block, 2 * block]), np.concatenate([labels, ~labels])
        weights = np.repeat([copies - 1, 1], len(block))
        best = flr.fit(*small, sample_weight=weights, l2=1e5)
        wanted = flr.loss_and_gradient(*small, best.coef / 2, sample_weight=weights)
        for order in "CF":
            X = memory.reshape((len(y), -1), order=order)
            for start in range(0, len(y), len(block)):
                X[start : start + len(block)] = block
            X[-len(block) :] *= 2
            found = flr.loss_and_gradient(X, y, best.coef / 2)
            np.testing.assert_allclose(np.hstack(found), np.hstack(wanted), atol=1e-7)
            model = flr.fit(X, y, l2=1e5)
            assert model.converged and abs(model.objective / best.objective - 1) < 1e-7
            last = best.decision_function(X)[-len(block) :]
            np.testing.assert_allclose(last, best.decision_function(2 * block), atol=1e-5)
        tail = flr.sigmoid(memory[-1000:])
        assert np.array_equal(flr.sigmoid(memory, out=memory)[-1000:], tail)
        print(memory.size > 2**31)
    """
    assert warm.run(script) == "True"
