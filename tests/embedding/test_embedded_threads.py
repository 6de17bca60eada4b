"""The pool, the default thread count, and the same bits on any number of threads."""

import os
import threading
import time
import weakref

import numpy as np
import pytest

from fastlogreg import _cpu_limits, _threads

from .hosts import TIMEOUT, linux_only


def test_sixteen_threads_from_a_cold_start(cold, expected):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        gate = threading.Barrier(16)

        def serve(_):
            gate.wait()
            return {threaded_answer() for _ in range(4)}

        with ThreadPoolExecutor(16) as pool:
            print(*set().union(*pool.map(serve, range(16))))
        assert 0 < len(workers()) <= os.cpu_count()
    """
    assert cold.run(script) == expected


@linux_only
def test_a_long_call_runs_while_another_thread_holds_the_gil(warm):
    script = """
        X, y, coef = np.ones((80_000, 100)), np.ones(80_000), np.zeros(100)
        flr.loss_and_gradient(X, y, coef, n_threads=1)
        start = time.thread_time()
        flr.loss_and_gradient(X, y, coef, n_threads=1)
        enough, done = (time.thread_time() - start) / 4, False

        def compute():
            while not done:
                flr.loss_and_gradient(X, y, coef, n_threads=1)
                time.sleep(1e-4)

        sys.setswitchinterval(1000)  # the GIL now moves only when its holder gives it up
        (thread := threading.Thread(target=compute)).start()
        clock = time.pthread_getcpuclockid(thread.ident)
        for _ in range(300):
            time.sleep(1e-3)
            before, until = time.clock_gettime(clock), time.monotonic() + 0.1
            while time.monotonic() < until:
                pass
            if overlapped := time.clock_gettime(clock) - before > enough:
                break
        done = True
        print(overlapped)
    """
    assert warm.run(script) == "True"


@pytest.mark.parametrize(
    ("shape", "l2"),
    [
        pytest.param((300, 4), 0, id="small"),
        pytest.param((11_000, 40), 0, id="thinned"),
        pytest.param((300_000, 12), 0, id="sampled"),
        pytest.param((30_000, 110), 1, id="single-panels"),
        pytest.param((4000, 540), 0, id="shared-panel"),
        pytest.param((800, 900), 1, id="condensed"),
        pytest.param((150, 9000), 1, id="row-space"),
        pytest.param((1200, 1500), 100, id="diagonal"),
    ],
)
def test_the_bits_depend_on_no_thread_count(warm, shape, l2):
    script = f"""
        from threadpoolctl import threadpool_limits
        flr._threads._MAX_WORKERS = 64  # as on a large machine
        for layout in ((np.float64, "C", 0), (np.float32, "F", 1000)):
            X, y = problem(*{shape}, *layout)
            answers = set()
            for n_threads, blas in ((1, 1), (1, 4), (2, 2), (3, 1), (7, 3), (64, 1), (None, 2)):
                with threadpool_limits(blas):
                    answers.add(answer(X, y, n_threads, {l2}))
            assert len(answers) == 1
            print(*answers)
    """
    assert warm.run(script, PYTHONHASHSEED=1) == warm.run(script, PYTHONHASHSEED=2)


@pytest.mark.parametrize(
    ("shape", "storage", "l2"),
    [
        pytest.param((20_000, 12), "4", 0, id="softmax-thinned"),
        pytest.param((200_000, 4), "3", 0, id="softmax-sampled"),
        pytest.param((100, 3000), "3", 1, id="softmax-row-space"),
        pytest.param((2000, 110), "20", 100, id="softmax-products"),
        pytest.param((30_000, 100), "2, np.int32", 0, id="sparse-pairs"),
        pytest.param((20_000, 20), "2, np.int64, 1", 0, id="sparse-panels"),
        pytest.param((3000, 2500), "2, np.int64, 0.03", 1, id="sparse-products"),
        pytest.param((20_000, 20), "3, np.int32, 0.4", 0, id="sparse-softmax"),
        pytest.param((3000, 800), "5, np.int32", 10, id="sparse-softmax-products"),
    ],
)
def test_the_bits_of_sparse_and_softmax_fits_depend_on_no_thread_count(warm, shape, storage, l2):
    script = f"""
        from threadpoolctl import threadpool_limits
        flr._threads._MAX_WORKERS = 64  # as on a large machine
        X, y = recast(problem(*{shape})[0], {storage})
        answers = set()
        for n_threads, blas in ((1, 1), (2, 4), (3, 1), (64, 2)):
            with threadpool_limits(blas):
                answers.add(answer(X, y, n_threads, {l2}))
        print(len(answers))
    """
    assert warm.run(script) == "1"


def test_descent_and_the_functions_depend_on_no_thread_count(warm):
    script = """
        flr._threads._MAX_WORKERS = 64
        X, y = problem(400_000, 4)
        weights, answers = np.abs(X[:, 1]), set()
        for count in (1, 2, 3, 7, 64):
            flr._threads.default_threads = lambda: count
            model = flr.gradient_descent(
                X, y, sample_weight=weights, offset=X[:, 2], callback=lambda at: at.iteration == 5
            )
            loss = flr.log_loss(y, logits=X[:, 0], sample_weight=weights)
            answers.add((model.coef.tobytes(), loss, flr.sigmoid(X).tobytes()))
        print(len(answers), len(workers()) > 7)
    """
    assert warm.run(script) == "1 True"


def test_blas_threads_stay_as_the_host_set_them(warm):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        from threadpoolctl import ThreadpoolController
        controller = ThreadpoolController()
        controller.limit(limits=3)
        before, seen = controller.info(), []
        X, y = problem(5000, 120)
        with ThreadPoolExecutor(4) as pool:
            watch = lambda _: seen.append(controller.info())
            list(pool.map(lambda _: flr.fit(X, y, callback=watch), range(8)))
        print(len(seen) >= 8, all(info == before for info in [*seen, controller.info()]))
    """
    assert warm.run(script) == "True True"


def test_one_thread_uses_one_core(warm):
    script = """
        problems = [problem(*shape) for shape in ((400_000, 12), (6000, 330), (150, 9000))]
        # BLAS workers spin for a moment after they start.
        elsewhere = lambda: time.process_time() - time.thread_time()
        before = -1
        while elsewhere() - before > 1e-3:
            before = elsewhere()
            time.sleep(0.5)
        before, start = elsewhere(), time.thread_time()
        for X, y in problems:
            answer(X, y, n_threads=1)
            flr.gradient_descent(X, y, n_threads=1, callback=lambda at: at.iteration == 2)
        print(workers(), elsewhere() - before < 0.05 * (time.thread_time() - start) + 0.05)
    """
    assert warm.run(script) == "[] True"


def test_a_large_fit_has_work_for_64_cores(warm):
    script = """
        from fastlogreg import _threads
        X, y = problem(2_000_000, 28)
        flr.fit(X, y, n_threads=1)

        class Alone:
            '''A pool that leaves each call to its caller, and times it.'''
            def offer(self, call, jobs):
                calls.append([len(jobs) + 1, time.thread_time()])
            def pop(self, *_):
                calls[-1][1] = time.thread_time() - calls[-1][1]
            demand = property(lambda self: self)

        _threads._pool, serial = Alone(), []
        for _ in range(5):
            calls, start = [], time.thread_time()
            flr.fit(X, y, n_threads=64)
            total = time.thread_time() - start
            serial.append(1 - sum(seconds for _, seconds in calls) / total)
        print(min(serial), sum(seconds for threads, seconds in calls if threads == 64) / total)
    """
    serial, on_all_cores = map(float, warm.run(script).split())
    # The aim is 0.1. These are shares of CPU time, which a busy machine still moves a little.
    assert serial < 0.25
    assert on_all_cores > 0.4


@pytest.fixture
def _eight_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(_cpu_limits, "cgroup_cores", lambda: None)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)


@pytest.mark.usefixtures("_eight_cores")
@pytest.mark.parametrize("name", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
@pytest.mark.parametrize(
    ("value", "count"), [("3", 3), ("4,2", 4), ("99", 8), ("", 8), ("0", 8), ("-1", 8), ("all", 8)]
)
def test_the_default_follows_the_environment(monkeypatch, name, value, count):
    monkeypatch.setenv(name, value)
    assert _cpu_limits.default_threads() == count


@pytest.mark.usefixtures("_eight_cores")
def test_the_least_limit_is_the_default_and_an_argument_overrides_it(monkeypatch):
    monkeypatch.setattr(_cpu_limits, "cgroup_cores", lambda: 3)
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert [_threads.threads_for(1e9, given) for given in (None, 6)] == [3, 6]


@linux_only
def test_the_default_follows_affinity(warm):
    script = """
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        answer(*problem(200_000, 8))
        print(workers())
    """
    assert warm.run(script) == "[]"


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100}


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "200 100"}, 2),
        ("0::/", {"cpu.max": "250 100"}, 3),
        ("0::/", {"cpu.max": "10 100"}, 1),
        ("0::/", {"cpu.max": "max 100"}, None),
        ("0::/", {"cpu.max": ""}, None),
        ("0::/a/b", {"a/cpu.max": "200 100", "a/b/cpu.max": "400 100"}, 2),
        ("0::/a/b", {"a/cpu.max": "max 100", "a/b/cpu.max": "400 100"}, 4),
        ("5:cpuset:/x\n4:cpu,cpuacct:/a", version_1("cpu/a", 300) | version_1("cpu/x", 100), 3),
        ("4:cpu,cpuacct:/a", version_1("cpu,cpuacct/a", 300), 3),
        ("4:cpu:/docker/unmounted\n0::/", version_1("cpu", 200), 2),
        ("4:cpu:/", version_1("cpu", -1), None),
        ("nonsense", {}, None),
        (None, {}, None),
    ],
)
def test_cgroup_quotas(tmp_path, groups, files, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert _cpu_limits.cgroup_cores(tmp_path) == cores


def on_two_threads(function):
    """function(index) for 0 and 1, which are sure to run at once."""
    gate = threading.Barrier(2, timeout=TIMEOUT)

    def task(index):
        gate.wait()
        return function(index)

    return _threads.parallel_map(task, 2, 2)


def test_workers_take_the_callers_numpy_error_state():
    with np.errstate(over="ignore"):
        assert on_two_threads(lambda _: np.geterr()["over"]) == ["ignore", "ignore"]


def test_the_first_tasks_error_is_raised_however_late():
    def fail(index):
        time.sleep(0.1 * (index == 0))
        raise ValueError(index)

    with pytest.raises(ValueError, match="0"):
        on_two_threads(fail)


def test_no_task_outlives_an_interrupted_call():
    caller, finished = threading.current_thread(), []

    def task(_):
        if threading.current_thread() is caller:
            raise KeyboardInterrupt
        time.sleep(0.1)
        finished.append(True)

    with pytest.raises(KeyboardInterrupt):
        on_two_threads(task)
    assert finished


def test_a_finished_call_holds_no_array():
    for _ in range(100):
        values = np.ones(2)
        alive = weakref.ref(values)
        assert _threads.parallel_map(values.item, 2, 2) == [1, 1]
        del values
        assert alive() is None


def test_the_caller_does_it_all_when_threads_are_refused(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(_threads, "_pool", _threads._Pool())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert _threads.parallel_map(str, 3, 3) == ["0", "1", "2"]
