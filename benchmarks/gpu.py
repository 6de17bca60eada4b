"""Check and time the GPU: python -m benchmarks.gpu

It needs the test extra and 12 GB on the GPU. PyTorch and CuPy take part if they are installed.
Every time is the wall time of a public call, on data that is on the device already.
"""

import argparse
import bisect
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import fastlogreg as flr

from . import datasets
from .timing import race

# Columns, type, classes and order. The target of 80% is for two classes in row order.
PASSES = [
    *((width, "float32", 2, "C") for width in (32, 33, 64, 100, 128, 256, 520, 660, 768, 1024)),
    *((width, "float64", 2, "C") for width in (32, 128, 1024)),
    *((width, "float32", 2, "C") for width in (8, 4096)),
    *((width, "float32", 2, "F") for width in (128, 1024)),
    *((128, "float32", classes, "C") for classes in (3, 10)),
]
_PASS_BYTES, _SEED_BYTES = 2**32, 2**24
_ROUNDS = 2
_MAX_TORCH_STEPS = 512


def _row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _header(*names):
    print()
    _row(*names)
    _row(*["---"] * len(names))


def _time_passes(gpu, cases, size):
    from fastlogreg._data.device_array import DeviceArray
    from fastlogreg._gpu import driver

    def copy(target, source, count):
        gpu.call(driver.cuMemcpyDtoDAsync, target, source, count, driver.CU_STREAM_LEGACY)
        gpu.finish()

    rng, seed = np.random.default_rng(0), min(size, _SEED_BYTES)
    memory, spare = gpu.allocate(size), gpu.allocate(size)
    _header("Pass", "Type", "Classes", "Order", "ms", "Read, GB/s", "Copy, GB/s", "Share")
    for width, dtype, classes, order in cases:
        itemsize = np.dtype(dtype).itemsize
        gpu.upload(values := rng.standard_normal(seed // itemsize, dtype), memory.address)
        for start in range(values.nbytes, size, seed):
            copy(memory.address + start, memory.address, seed)
        n_rows = size // (width * itemsize)
        strides = (itemsize, n_rows * itemsize) if order == "F" else None
        X = DeviceArray(gpu, memory.address, (n_rows, width), strides, dtype, memory)
        y = DeviceArray.upload(gpu, rng.integers(classes, size=n_rows, dtype="u1").astype("f4"))
        coef = rng.normal(size=(classes, width)[classes == 2 :]) / width**0.5
        ours, copying = race(
            [
                lambda X=X, y=y, coef=coef: flr.loss_and_gradient(X, y, coef),
                lambda: copy(spare.address, memory.address, size),
            ],
            _ROUNDS,
        )
        # A copy reads each byte and writes it.
        rates = (X.size * itemsize + 4 * n_rows) / ours / 1e9, 2 * size / copying / 1e9
        cells = f"{1e3 * ours:.2f}", *(f"{rate:.0f}" for rate in rates)
        _row(f"{n_rows:,} x {width}", dtype, classes, order, *cells, f"{rates[0] / rates[1]:.0%}")


def torch_fit(X, y, l2, steps):
    """PyTorch's L-BFGS from zero, for that many steps. Returns (coef, intercept) on the host."""
    import torch

    theta = torch.zeros(1 + X.shape[1], dtype=X.dtype, device=X.device, requires_grad=True)
    tolerances = {"tolerance_grad": 0, "tolerance_change": 0, "max_eval": 25 * steps}
    solver = torch.optim.LBFGS([theta], max_iter=steps, line_search_fn="strong_wolfe", **tolerances)

    def objective():
        solver.zero_grad()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(X @ theta[1:] + theta[0], y)
        loss = loss + l2 / (2 * len(X)) * theta[1:].square().sum()
        loss.backward()
        return loss

    solver.step(objective)
    found = theta.detach().cpu().numpy()
    return found[1:], float(found[0])


def _race_torch(X, y, l2, gap, fit):
    import torch

    X, y = (torch.as_tensor(each, device="cuda") for each in (X, y))

    def reached(steps):
        found = torch_fit(X, y, l2, steps)
        return gap(*found) if np.isfinite(np.append(*found)).all() else np.inf

    for wanted in (1e-6, 1e-8):
        steps = range(1, _MAX_TORCH_STEPS + 1)
        at = bisect.bisect_left(steps, True, key=lambda count: reached(count) <= wanted)
        name = f"PyTorch L-BFGS to {wanted:g}"
        if at == len(steps):
            _row(name, "not reached", f"{reached(steps[-1]):.0e}", f"{steps[-1]} steps", "")
            continue
        ours, theirs = race([fit, lambda count=steps[at]: torch_fit(X, y, l2, count)], _ROUNDS)
        cells = f"{1e3 * theirs:.1f}", f"{reached(steps[at]):.0e}", f"{steps[at]} steps"
        _row(name, *cells, f"{theirs / ours:.1f}")


def _time_fits(gpu, n_rows, n_features):
    from fastlogreg._data.device_array import DeviceArray

    data = datasets.generate(n_rows, n_features, "float32", label_dtype="float32")
    X, y = DeviceArray.upload(gpu, data.X), DeviceArray.upload(gpu, data.y)
    best = flr.fit(data.X, data.y, l2=data.l2, tol=1e-12).objective

    def gap(coef, intercept):
        return flr.loss_and_gradient(X, y, coef, intercept, l2=data.l2)[0] / best - 1

    fits = {
        "fit": lambda: flr.fit(X, y, l2=data.l2),
        'fit, from the host with device="cuda"': lambda: flr.fit(
            data.X, data.y, l2=data.l2, device="cuda"
        ),
        "fit, on the CPU": lambda: flr.fit(data.X, data.y, l2=data.l2),
    }
    models = [fit() for fit in fits.values()]
    times = race(list(fits.values()), _ROUNDS, warm=True)
    _header(f"{n_rows:,} x {n_features} float32", "ms", "Gap", "Work", "Over fit")
    for name, model, seconds in zip(fits, models, times, strict=True):
        reached = gap(model.coef, model.intercept)
        assert model.converged, name
        assert abs(reached) <= 1e-8, name
        cells = f"{1e3 * seconds:.1f}", f"{reached:.0e}", f"{model.n_passes:.1f} passes"
        _row(name, *cells, f"{seconds / times[0]:.1f}")
    _row(
        "predict_proba", f"{1e3 * race([lambda: models[0].predict_proba(X)], 1)[0]:.1f}", *[""] * 3
    )
    return X, y, data.l2, gap, fits["fit"]


def main(arguments=None):
    from fastlogreg._gpu import driver, gpu_for

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-checks", action="store_true", help="time alone")
    parser.add_argument("--toy", action="store_true", help="tiny sizes, to test this script")
    options, gpu = parser.parse_args(arguments), gpu_for()
    checks = sys.executable, "-m", "pytest", "-q", Path(__file__).parents[1] / "tests/gpu/checks.py"
    failed = not options.no_checks and subprocess.run(checks, check=False).returncode
    print(gpu.call(driver.cuDeviceGetName, 64, gpu.ordinal).partition(b"\0")[0].decode())
    _time_passes(gpu, *((PASSES[-3::2], 2**12) if options.toy else (PASSES, _PASS_BYTES)))
    problem = _time_fits(gpu, *((40, 2) if options.toy else (5_000_000, 128)))
    if find_spec("torch") and not options.toy:
        _race_torch(*problem)
    if failed:
        sys.exit("Some checks failed: see above.")


if __name__ == "__main__":
    main()
