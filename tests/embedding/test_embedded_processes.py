"""Child processes, other users of Numba, and the way out."""

import multiprocessing

import pytest

from .hosts import linux_only, posix_only

# These hosts fork while threads of their own run, so Python's warning is theirs to have.
EXPECT_THREADS = "import warnings; warnings.filterwarnings('ignore', '.*multi-threaded')"


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_children_of_a_parent_that_has_fitted(warm, expected, method):
    script = f"""
        import multiprocessing

        def report(queue):
            queue.put((threaded_answer(), len(workers())))

        if __name__ == "__main__":
            threaded_answer()
            multiprocessing.set_start_method({method!r})
            queue = multiprocessing.SimpleQueue()
            child = multiprocessing.Process(target=report, args=(queue,))
            child.start()
            child.join()
            assert child.exitcode == 0
            print(*queue.get(), threaded_answer())
    """
    assert warm.run(script) == f"{expected} 1 {expected}"


@linux_only
def test_idle_workers_are_gone_at_a_fork(warm):
    # Python 3.12 and later count the threads in /proc, and warn if there are others.
    script = """
        counts = set()
        for _ in range(30):
            threaded_answer()
            assert workers() and succeeds_in_fork(lambda: True)
            counts.add(len(os.listdir("/proc/self/task")))
        print(counts)
    """
    assert warm.run(script, OPENBLAS_NUM_THREADS=1) == "{1}"


@posix_only
def test_fork_while_another_thread_fits(warm, expected):
    script = f"""
        {EXPECT_THREADS}
        answers, done = {{threaded_answer()}}, False

        def keep_fitting():
            while not done:
                answers.add(threaded_answer())

        (thread := threading.Thread(target=keep_fitting, daemon=True)).start()
        for _ in range(20):
            time.sleep(0.005)
            assert succeeds_in_fork(lambda: threaded_answer() == {expected!r})
        done = True
        thread.join()
        print(*answers)
    """
    assert warm.run(script) == expected


@posix_only
def test_fork_while_other_threads_compile(cold):
    script = f"""
        {EXPECT_THREADS}
        compiled = watch_compiler()
        threading.Thread(target=flr.sigmoid, args=(np.zeros(2_000_000),)).start()
        while not compiled:
            time.sleep(0.001)
        print(succeeds_in_fork(lambda: flr.sigmoid(np.float32(0)) == flr.sigmoid(0.0) == 0.5))
    """
    assert cold.run(script) == "True"


@posix_only
def test_fork_while_the_host_compiles_its_own_function(warm):
    script = f"""
        {EXPECT_THREADS}
        from numba.core.compiler_lock import global_compiler_lock
        compiling = threading.Event()

        def compile_slowly():
            with global_compiler_lock:
                compiling.set()
                time.sleep(1)

        threading.Thread(target=compile_slowly).start()
        compiling.wait()
        print(succeeds_in_fork(lambda: flr.sigmoid(0.0) == 0.5))
    """
    assert warm.run(script) == "True"


@posix_only
def test_fork_during_the_lazy_imports_of_a_first_call(warm):
    script = f"""
        {EXPECT_THREADS}
        reached = threading.Event()

        def linger(event, arguments):
            if event == "import" and arguments[0] == "numpy.ma.core":
                reached.set()
                time.sleep(1)

        sys.addaudithook(linger)
        threading.Thread(target=lambda: (flr.sigmoid(0.0), reached.set())).start()
        reached.wait()
        print(succeeds_in_fork(lambda: flr.sigmoid(0.0) == 0.5))
    """
    assert warm.run(script) == "True"


@posix_only
def test_fork_from_a_callback(warm, expected):
    script = f"""
        def fork(_):
            print(succeeds_in_fork(lambda: threaded_answer() == {expected!r}))
            return True

        flr.fit(*problem(120_000, 8), n_threads=2, callback=fork)
    """
    assert warm.run(script) == "True"


@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
def test_joblib(warm, expected, backend):
    script = f"""
        from joblib import Parallel, delayed

        if __name__ == "__main__":
            X, y = problem(120_000, 8)  # large enough to arrive as a read-only memory map
            answer(X, y)
            print(*set(Parallel(2, backend={backend!r})(delayed(answer)(X, y) for _ in range(4))))
    """
    assert warm.run(script) == expected


@pytest.mark.parametrize("layer", ["workqueue", "default"])
def test_a_host_with_parallel_numba_code(warm, expected, layer):
    script = """
        import numba, warnings
        from concurrent.futures import ThreadPoolExecutor
        warnings.filterwarnings("ignore", ".*TBB")
        answers = {threaded_answer()}

        @numba.njit(parallel=True, nogil=True)
        def total(count):
            result = 0
            for index in numba.prange(count):
                result += index % 2
            return result

        with ThreadPoolExecutor(4) as pool:
            fits = [pool.submit(threaded_answer) for _ in range(8)]
            assert total(10**5) == 50_000
            fits += [pool.submit(threaded_answer) for _ in range(8)]
            while not all(fit.done() for fit in fits):
                assert total(10**5) == 50_000
        print(*answers.union(fit.result() for fit in fits))
    """
    assert warm.run(script, NUMBA_THREADING_LAYER=layer) == expected


@pytest.mark.parametrize("busy", [False, True], ids=["idle", "daemon-still-fitting"])
def test_the_process_exits_promptly(warm, busy):
    script = f"""
        threaded_answer()

        def keep_fitting():
            while True:
                threaded_answer()

        if {busy}:
            threading.Thread(target=keep_fitting, daemon=True).start()
            time.sleep(0.2)
        print("leaving", flush=True)
    """
    with warm.start(script) as process:
        assert process.stdout.readline() == "leaving\n"
        assert process.wait(60) == 0


@pytest.mark.parametrize("first_call", [False, True])
def test_a_call_from_atexit(warm, expected, first_call):
    script = f"""
        import atexit
        atexit.register(lambda: print(threaded_answer()))
        if not {first_call}:
            threaded_answer()
    """
    assert warm.run(script) == expected


def test_compiling_from_atexit(cold):
    assert cold.run("import atexit; atexit.register(lambda: print(compiles_sigmoid()))") == "True"
