"""The GPU's code, without a GPU. Each part needs a process of its own."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

import fastlogreg

TESTS = Path(__file__).parent
needs_extra = pytest.mark.skipif(not find_spec("numba_cuda"), reason="the cuda extra is missing")

# The simulator checks no types. Device functions ask the current GPU for their target.
COMPILE_ALL = r"""
import inspect, re, types
from numba.cuda import dispatcher
dispatcher.get_current_device = lambda: types.SimpleNamespace(compute_capability=(9, 0))
from fastlogreg._gpu import _layout
from fastlogreg._kernels.cuda import hessian, rows, sweep, toolkit

kernels = [sweep.sweep_for(size, many) for size in (4, 8) for many in (False, True)]
kernels += [hessian.gram_for(size) for size in (4, 8)]
for module in (hessian, rows):
    functions = inspect.getmembers(module, inspect.isfunction)
    kernels += [each for _, each in functions if each.__module__ == module.__name__]
for kernel in kernels:
    ptx = toolkit.to_ptx(kernel, (9, 0))
    assert ".target sm_90" in ptx
    # A launch packs its parameters as the code reads them.
    parameters = re.findall(r"\.param \.(\w+) \w+_param_\d+", ptx)
    assert parameters == [{"q": "u64", "d": "f64"}[each] for each in _layout(kernel)]
    # Arrays stay in registers, helpers are inlined, and no sum depends on timing.
    assert not re.search(r"\.local|call\.uni|\batom\.|\bred\.", ptx), kernel.__qualname__
    code = toolkit.assemble(ptx, (9, 0))
    assert code.startswith(b"\x7fELF") and b".text.kernel\0" in code
    print(kernel.__qualname__)

first = toolkit.machine_code(rows.add_up, (9, 0))
toolkit.to_ptx = None
assert toolkit.machine_code(rows.add_up, (9, 0)) == first
"""

FIT = "import fastlogreg; fastlogreg.fit([[0.0], [1.0]], [0, 1], l2=1.0, device={!r})"


@pytest.fixture
def simulate(python_in_tmp):
    def run(*arguments, **environment):
        path = os.pathsep.join(
            map(str, (Path(fastlogreg.__file__).parents[1], TESTS, TESTS.parent))
        )
        return python_in_tmp(*arguments, PYTHONPATH=path, **environment).stdout

    return run


@needs_extra
@pytest.mark.parametrize(
    ("threads", "chosen"), [("16", "not another_library"), ("256", "test_a_pass and 513-2-float32")]
)
def test_on_the_simulator(simulate, threads, chosen):
    options = "-q", "-p", "gpu.simulator", "-p", "no:cacheprovider", "-k", chosen
    output = simulate("-m", "pytest", TESTS / "gpu/checks.py", *options, SIMULATED_THREADS=threads)
    assert " passed" in output
    assert " skipped" not in output


@needs_extra
def test_the_hardware_script_runs(simulate):
    script = "import gpu.simulator, benchmarks.gpu; benchmarks.gpu.main(['--toy', '--no-checks'])"
    assert "| fit" in simulate("-c", script)


@needs_extra
def test_every_kernel_compiles_for_an_h100(python_in_tmp):
    names = python_in_tmp("-W", "error", "-c", COMPILE_ALL).stdout.split()
    assert len(set(names)) == len(names) == 12


@needs_extra
def test_no_gpu_is_named(python_in_tmp):
    result = python_in_tmp("-c", FIT.format("cuda"), status=1, CUDA_VISIBLE_DEVICES="")
    assert "RuntimeError: No GPU can be used" in result.stderr


def test_no_extra_is_named(python_in_tmp):
    script = f"import sys; sys.modules['cuda'] = None; {FIT.format('cuda')}"
    assert "pip install 'fastlogreg[cuda]'" in python_in_tmp("-c", script, status=1).stderr


def test_the_cpu_imports_none_of_it(python_in_tmp):
    script = f"{FIT.format('cpu')}; import sys; print(*sys.modules)"
    modules = python_in_tmp("-c", script).stdout.split()
    assert "fastlogreg._fit" in modules
    # numba-cuda's start-up hook is there in every process.
    found = {name for name in modules if "cuda" in name or name.endswith("._gpu")}
    assert found <= {"_numba_cuda_redirector"}
