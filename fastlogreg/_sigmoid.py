"""The logistic function and its logarithm."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._data.table import kernel_dtype
from ._inputs import as_real
from ._kernels.elementwise import probabilities, probability
from ._threads import map_slices
from ._types import Array

# Elements in a task: 2 MB of float64, so that two threads seldom fault on the same huge page.
_STEP = 2**18
# So few elements are copied sooner than their layout is worked out.
_FEW = 2**14


def _checked_out(out: Any, shape: tuple[int, ...]) -> Array:
    if not isinstance(out, np.ndarray) or out.dtype.kind != "f":
        raise TypeError("out must be a NumPy array of floats.")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but z has shape {shape}.")
    if not out.flags.writeable:
        raise ValueError("out is read-only.")
    return np.asarray(out)


def _fill(source: Array, target: Array, logarithm: bool) -> None:
    width = target.size // len(target)
    if width > _STEP:
        for source_row, target_row in zip(source, target, strict=True):
            _fill(source_row, target_row, logarithm)
        return

    dtype = np.promote_types(kernel_dtype(source), kernel_dtype(target))

    def run(rows: slice) -> None:
        direct = target[rows].flags.c_contiguous and target.dtype == dtype
        values = target[rows] if direct else np.empty(target[rows].shape, dtype)
        with np.errstate(all="ignore"):  # a narrower type rounds to its limits
            margins = np.ascontiguousarray(source[rows], dtype)
            probabilities(margins.ravel(), values.ravel(), logarithm)
            if not direct:
                target[rows] = values

    map_slices(run, len(target), _STEP // width, None, cost=3 * width)


def _elementwise(z: ArrayLike, out: Array | None, logarithm: bool) -> Any:
    if out is None and isinstance(z, float):
        return np.float64(probability(z, logarithm))
    margins = as_real("z", z)
    dtype = kernel_dtype(margins)
    if out is None and margins.size <= _FEW and margins.itemsize <= 8:
        values = margins.astype(dtype)
        probabilities(flat := values.ravel("K"), flat, logarithm)
        return values if values.ndim else flat[0]
    results = np.empty_like(margins, dtype) if out is None else _checked_out(out, margins.shape)
    if out is not None and np.may_share_memory(margins, results):
        same = margins.strides == results.strides and margins.itemsize == results.itemsize
        if not (same and margins.ctypes.data == results.ctypes.data):
            margins = margins.copy()
    # Walk both in the order of the result's memory, as one vector where they allow it.
    axes = sorted(range(results.ndim), key=lambda axis: -abs(results.strides[axis]))
    source, target = margins.transpose(axes), results.transpose(axes)
    if source.flags.c_contiguous and target.flags.c_contiguous:
        source, target = source.reshape(-1), target.reshape(-1)

    if target.size:
        _fill(source, target, logarithm)
    return results if out is None else out


def sigmoid(z: ArrayLike, *, out: Array | None = None) -> Any:
    """1 / (1 + exp(-z)), for an array of any shape or a scalar.

    float32 and float16 give float32, and all else float64. `out` may be `z` itself.
    """
    return _elementwise(z, out, False)


def log_sigmoid(z: ArrayLike, *, out: Array | None = None) -> Any:
    """log(sigmoid(z)), accurate in both tails. Shapes, types and `out` are as in `sigmoid`."""
    return _elementwise(z, out, True)
