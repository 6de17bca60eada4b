"""The kernel tests again, on machine code that this process does not use."""

import platform
import re
import shutil
from pathlib import Path

import pytest
from llvmlite import binding

import fastlogreg

KERNEL_TESTS = Path(__file__).with_name("test_kernels.py")
AVX2 = ["avx", "avx2", "fma"]

RUN_TESTS = """
import sys
import pytest
{check}
sys.exit(pytest.main([sys.argv[1], "-qx", "-p", "no:cacheprovider", "--basetemp=pytest"]))
"""

# Vector loads bypass Numba's indexing, so first show that they are checked at all.
OVERRUN_IS_CAUGHT = """
import numpy as np
from fastlogreg._kernels.vectors import dot
with pytest.raises(IndexError):
    dot(np.ones(40), np.ones(40)[:39])
"""

TARGET_IS = """
from numba.core.registry import cpu_target
from fastlogreg._kernels.tile import LANES
assert (cpu_target.target_context.codegen().magic_tuple()[1], LANES) == ({!r}, 4)
"""

COMPILE_ALL = """
import importlib, inspect, pkgutil, typing
import numba
from fastlogreg import _kernels
from fastlogreg._kernels import jit

LOOPS = "newton", "small_path"  # these only call the others

def types_of(hint):
    kind = typing.get_args(hint)[1] if typing.get_args(hint) else jit._SCALARS[hint]
    return list(kind.values()) if isinstance(kind, dict) else [kind]

for found in pkgutil.iter_modules(_kernels.__path__):
    module = importlib.import_module(f"{_kernels.__name__}.{found.name}")
    for name, each in vars(module).items():
        is_kernel = inspect.isfunction(each) and hasattr(each, "__wrapped__")
        if is_kernel and each.__module__ == module.__name__ and name not in LOOPS:
            choices = [types_of(p.annotation) for p in inspect.signature(each).parameters.values()]
            # Between them, the two signatures give each argument each of its types.
            for signature in {tuple(types[end] for types in choices) for end in (0, -1)}:
                compiled = numba.njit(signature, **jit._OPTIONS)(each.__wrapped__)
                print(name, "zmm" in compiled.inspect_asm(signature))
"""


@pytest.fixture
def kernel_tests(python_in_tmp, tmp_path):
    def run(check, **environment):
        script = RUN_TESTS.format(check=check)
        cache = str(tmp_path / "cache")
        return python_in_tmp(
            "-c", script, KERNEL_TESTS, NUMBA_CACHE_DIR=cache, **environment
        ).stdout

    return run


def test_on_a_generic_cpu(kernel_tests):
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert " passed" in kernel_tests(TARGET_IS.format("generic"), **target)


def test_on_avx2_alone(kernel_tests):
    if not all(map(binding.get_host_cpu_features().get, AVX2)):
        pytest.skip("this CPU cannot run AVX2")
    if not binding.get_host_cpu_features().get("avx512f"):
        pytest.skip("every other test already runs on AVX2 alone")
    target = {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "+" + ",+".join(AVX2)}
    assert " passed" in kernel_tests(TARGET_IS.format("x86-64-v3"), **target)


def test_with_eight_lanes_and_bounds_checks(kernel_tests, tmp_path):
    """AVX-512's widths on any CPU: LLVM splits each vector over the registers that there are."""
    copy = tmp_path / "fastlogreg"
    source = Path(fastlogreg.__file__).parent
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"))
    tile = copy / "_kernels" / "tile.py"
    tile.write_text(re.sub(r"(?m)^LANES = .*", "LANES = 8", tile.read_text("utf-8")), "utf-8")
    check = "from fastlogreg._kernels.tile import LANES; assert LANES == 8" + OVERRUN_IS_CAUGHT
    assert " passed" in kernel_tests(check, PYTHONPATH=str(tmp_path), NUMBA_BOUNDSCHECK="1")


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86-64 LLVM")
def test_kernels_compile_for_avx512(python_in_tmp, tmp_path):
    lines = python_in_tmp(
        "-c",
        COMPILE_ALL,
        NUMBA_CPU_NAME="x86-64-v4",
        NUMBA_CPU_FEATURES="+avx512f,+avx512dq,+avx512vl,+avx512bw",
        NUMBA_CACHE_DIR=str(tmp_path),
    ).stdout.splitlines()
    assert {"sweep True", "probabilities True"} <= set(lines)
    assert "sweep False" not in lines
