"""The disk cache and warmup()."""

import ast
import contextlib
import os
import re
import shutil
import sys

import pytest

from .hosts import PACKAGE, Install, linux_only, output

SIGMOID = "print(compiles_sigmoid())"
STRANGER = 54321

needs_permissions = pytest.mark.skipif(
    os.name != "posix" or (sys.platform != "linux" and os.geteuid() == 0),
    reason="permission bits must bind",
)


@contextlib.contextmanager
def read_only(root):
    """Under root, the files also pass to another user, as when an image runs as non-root."""
    paths = [root, *root.rglob("*")]
    modes = [path.stat().st_mode for path in paths]
    for path, mode in zip(paths, modes, strict=True):
        path.chmod(mode & ~0o222)
        if os.geteuid() == 0:
            os.chown(path, STRANGER, STRANGER)
    try:
        yield
    finally:
        for path, mode in zip(paths, modes, strict=True):
            path.chmod(mode)


@pytest.fixture
def _public_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


def locked_out(script):
    return (
        "obey_permissions()\n"
        "assert not os.access(flr.__path__[0], os.W_OK, effective_ids=True)\n" + script
    )


def test_nothing_compiles_after_warmup(warm):
    script = """
        import itertools, warnings
        compiled = watch_compiler()
        warnings.simplefilter("ignore", flr.ConvergenceWarning)
        shapes = [(30, 1), (500, 20), (70_000, 5), (6000, 120), (900, 310), (40, 600), (900, 1000)]
        for shape, dtype, order, center in itertools.product(
            shapes, (np.float32, np.float64), "CF", (0, 5000)
        ):
            X, y = problem(*shape, dtype, order, center)
            each = np.linspace(0.5, 2, len(y), dtype=dtype)
            X.flags.writeable = bool(center)
            model = flr.fit(X, y, l2=0.1, sample_weight=each, offset=each, class_weight="balanced")
            flr.fit(X, y, max_iter=8)
            flr.fit(X, y / 2 + 0.25, l2=3, fit_intercept=False, max_iter=8)
            for standardize in (True, False):
                flr.gradient_descent(X, y, standardize=standardize, max_iter=2)
            for rows in (X, X[::-2], X[:1], X[:0], X.astype(np.int32), X.astype(np.float16)):
                model.predict(rows, offset=0)
                model.predict_log_proba(rows, offset=0)
            flr.loss_and_gradient(X, y, model.coef, l2=1, sample_weight=each)
            flr.log_loss(y, logits=each, sample_weight=each)
        for dtype in (np.float16, np.float32, np.float64, np.longdouble, int, bool):
            z = np.ones((4, 6), dtype)
            for out in (None, np.empty(z.shape, np.float32), np.empty(z.shape, order="F")):
                flr.sigmoid(z, out=out)
                flr.log_sigmoid(z, out=out)
        print(compiled)
    """
    assert warm.run(script) == "[]"


def test_nothing_compiles_after_warmup_for_sparse_rows_or_many_classes(warm):
    script = """
        import itertools, warnings
        compiled = watch_compiler()
        warnings.simplefilter("ignore", flr.ConvergenceWarning)
        shapes = [(30, 1), (500, 20), (40_000, 5), (1500, 100), (40, 300), (60, 2100)]
        storages = [(3, None), (2, np.int32, 0.05), (2, np.int64, 1), (3, np.int64), (3, np.int32)]
        for shape, (dtype, order, center), storage in itertools.product(
            shapes, [(np.float32, "F", 0), (np.float64, "C", 5000)], storages
        ):
            X, y = recast(problem(*shape, dtype, order, center)[0], *storage)
            each = np.linspace(0.5, 2, len(y), dtype=dtype)
            model = flr.fit(X, y, l2=0.1, sample_weight=each, offset=1, max_iter=8)
            flr.fit(X, y, class_weight="balanced", fit_intercept=False, max_iter=2)
            flr.gradient_descent(X, y, l2=1, max_iter=2)
            for rows in (X, X[::-2], X[:1], X[:0], X.astype(np.int32)):
                model.predict(rows, offset=0)
                model.predict_log_proba(rows, offset=0)
            flr.loss_and_gradient(X, y, model.coef, l2=1, sample_weight=each)
            logits = model.decision_function(X, offset=0).astype(dtype, order)
            flr.log_loss(y, logits=logits, sample_weight=each)
        print(compiled)
    """
    assert warm.run(script) == "[]"


def test_warmup_reaches_every_kernel(warm):
    sources = "".join(file.read_text(encoding="utf-8") for file in warm.kernels.glob("*.py"))
    kernels = set(re.findall(r"^@kernel\ndef (\w+)", sources, re.MULTILINE))
    assert kernels
    assert {file.name.partition("-")[0] for file in warm.cached()} == kernels


def test_a_second_warmup_compiles_nothing_and_leaves_no_thread(warm):
    script = "compiled = watch_compiler(); flr.warmup(); print(compiled, workers())"
    assert warm.run(script) == "[] []"


def test_a_call_compiles_only_what_it_needs(cold):
    assert cold.run(SIGMOID) == "True"
    assert len(cold.cached()) == 1
    assert cold.run(SIGMOID) == "False"


@needs_permissions
@pytest.mark.usefixtures("_public_umask")
@pytest.mark.parametrize("variable", [None, "NUMBA_CACHE_DIR"])
def test_a_read_only_cache_serves_a_user_with_no_home(cold, tmp_path, variable):
    variables = {variable: tmp_path / "site/elsewhere"} if variable else {}
    assert cold.run(SIGMOID, **variables) == "True"
    assert bool(cold.cached()) == (variable is None)
    with read_only(cold.root):
        assert cold.run(locked_out(SIGMOID), HOME=cold.root / "absent", **variables) == "False"


@needs_permissions
def test_a_warmed_install_can_be_moved_and_locked(warm, expected, tmp_path):
    image = Install(tmp_path / "image").copy_from(warm.root / "fastlogreg", cache=True)
    script = "compiled = watch_compiler(); flr.warmup(); print(threaded_answer(), compiled)"
    for path in [image.root, *image.root.rglob("*")]:
        path.chmod(0o755)
    with read_only(image.root):
        assert image.run(locked_out(script), HOME=image.root) == f"{expected} []"


@needs_permissions
@pytest.mark.usefixtures("_public_umask")
def test_it_runs_with_nowhere_to_write(cold):
    # A user with no entry in the password file: "~" then expands to itself.
    script = f"import pwd; pwd.getpwuid = {{}}.__getitem__\n{SIGMOID}\nprint(os.listdir())"
    with read_only(cold.root):
        assert cold.run(locked_out(script), HOME=None).split() == ["True", "['script.py']"]
    assert not cold.cached()


@needs_permissions
@pytest.mark.usefixtures("_public_umask")
def test_a_read_only_install_caches_in_the_home(cold, tmp_path):
    with read_only(cold.root):
        runs = [cold.run(locked_out(SIGMOID), HOME=tmp_path / "home") for _ in range(2)]
    assert runs == ["True", "False"]


@linux_only
def test_a_full_disk_is_harmless(cold):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    assert cold.run(limit + SIGMOID) == "True"
    assert not cold.cached()
    assert not list(cold.cache.glob("*.tmp"))


def test_eight_processes_fill_one_empty_cache(cold, tmp_path):
    # They start together, and meet the two signatures in opposite orders.
    script = """
        compiled = watch_compiler()
        gate = os.environ["GATE"]
        open(os.path.join(gate, str(os.getpid())), "w").close()
        while len(os.listdir(gate)) < 8:
            time.sleep(0.01)
        for dtype in (np.float32, np.float64)[:: int(os.environ["STEP"])]:
            z = np.linspace(-5, 5, 99, dtype=dtype)
            np.testing.assert_allclose(flr.sigmoid(z), 1 / (1 + np.exp(-z)), rtol=1e-5)
        print(bool(compiled))
    """
    (gate := tmp_path / "gate").mkdir()
    with contextlib.ExitStack() as stack:
        racers = [stack.enter_context(cold.start(script, GATE=gate, STEP=s)) for s in (1, -1) * 4]
        assert "True" in [output(racer) for racer in racers]
    assert len(cold.cached()) == 2
    assert cold.run(script, GATE=gate, STEP=1) == "False"


def add_kernel(install):
    """A kernel that returns a number from a callee in another file, and that file."""
    header = "from .jit import helper, kernel\n"
    (callee := install.kernels / "callee.py").write_text(
        header + "@helper\ndef number():\n    return 1\n"
    )
    (install.kernels / "caller.py").write_text(
        header + "from .callee import number\n@kernel\ndef call() -> int:\n    return number()\n"
    )
    return callee


IMPORT_CALL = "from fastlogreg._kernels.caller import call\n"


def test_an_edit_to_a_callee_runs_the_new_code_and_drops_the_old(cold):
    callee = add_kernel(cold)
    assert cold.run(IMPORT_CALL + "print(call())") == "1"
    (old,) = cold.cached()
    callee.write_text(callee.read_text().replace("1", "22"))
    assert cold.run(IMPORT_CALL + "print(call())") == "22"
    (new,) = cold.cached()
    assert new != old


def test_a_process_that_outlives_an_upgrade_stores_no_old_code(cold):
    callee = add_kernel(cold)
    upgrade = (
        f"import pathlib; file = pathlib.Path({str(callee)!r})\n"
        "file.write_text(file.read_text().replace('1', '22'))\n"
    )
    assert cold.run(IMPORT_CALL + upgrade + "print(call())") == "1"
    assert cold.run(IMPORT_CALL + "print(call())") == "22"


def test_another_numba_or_cpu_compiles_anew(cold):
    assert cold.run(SIGMOID) == "True"
    upgraded = "import numba; numba.__version__ += '.post1'; from embedded import *\n"
    assert cold.run(SIGMOID, prelude=upgraded) == "True"
    assert len(cold.cached()) == 1
    assert cold.run(SIGMOID, NUMBA_CPU_NAME="generic") == "True"
    assert len(cold.cached()) == 2


def test_kernels_import_nothing_that_the_cache_key_misses():
    for file in (PACKAGE / "_kernels").glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert node.level < 2, file
                assert not (node.module or "").startswith("fastlogreg"), file


def test_it_runs_from_a_zip_file(cold, tmp_path):
    archive = shutil.make_archive(tmp_path / "zipped", "zip", cold.root)
    assert Install(tmp_path / archive).run("assert '.zip' in flr.__file__\n" + SIGMOID) == "True"


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data[:500] + bytes(1000) + data[1500:]],
    ids=["truncated", "overwritten"],
)
def test_a_damaged_file_is_replaced(cold, damage):
    cold.run(SIGMOID)
    (file,) = cold.cached()
    file.write_bytes(damage(file.read_bytes()))
    assert [cold.run(SIGMOID) for _ in range(2)] == ["True", "False"]
