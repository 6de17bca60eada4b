"""The workloads under pytest-benchmark."""

import pytest

from .datasets import MissingDataError
from .workloads import SCALE, STARTUP, WORKLOADS, run_program


# The descent stops at a fixed step on purpose.
@pytest.mark.filterwarnings("ignore::fastlogreg.ConvergenceWarning")
@pytest.mark.parametrize("key", WORKLOADS)
def test_workload(benchmark, key):
    workload = WORKLOADS[key]
    try:
        call = workload.prepare(workload.load(SCALE))
    except MissingDataError as error:
        pytest.skip(str(error))
    call()  # Compiles.
    benchmark.group = workload.group
    result = benchmark(call)
    if workload.is_fit:
        assert result.converged


@pytest.mark.parametrize("key", STARTUP)
def test_startup(benchmark, key):
    benchmark.group = "startup"
    benchmark.pedantic(run_program, STARTUP[key][:1], rounds=2, warmup_rounds=1)
