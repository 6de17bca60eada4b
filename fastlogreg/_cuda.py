"""The door for an X on a GPU, or on its way to one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ._alignment import require_aligned
from ._data.device import DeviceBinary, DeviceSoftmax
from ._data.device_array import DeviceArray
from ._data.device_table import DeviceSweep, DeviceTable
from ._data.rows import Outcomes
from ._data.table import NOTHING
from ._gpu import Gpu, gpu_for
from ._inputs import (
    LEAST_TOTAL_WEIGHT,
    as_matrix,
    as_parameters,
    as_real,
    one_per_row,
    optional_offsets,
    optional_per_row,
    require_finite_offsets,
)
from ._kernels.cuda.sweep import LIKELIEST
from ._kernels.sweep import LOSS, OFFSET_FLAG
from ._losses import objective_from, require_outcomes
from ._outcomes import read_outcomes
from ._prediction import Fitted, refuse_non_finite, result_shape
from ._reading import read_matrix
from ._storages import Given, Opened
from ._types import Floats

# Labels that spread further than this, or are larger, are encoded on the host.
_LABEL_SPAN, _LARGEST_LABEL = 1024, 2**53


def _adopt(name: str, value: Any, gpu: Gpu | None = None) -> Any:
    """A device array as a `DeviceArray`, once its values are ready. Anything else as it is."""
    if (interface := getattr(value, "__cuda_array_interface__", None)) is None:
        return value
    dtype, shape = np.dtype(interface["typestr"]), tuple(map(int, interface["shape"]))
    address, strides = interface["data"][0] or 0, interface.get("strides")
    if interface.get("mask") is not None:
        raise ValueError(f"{name} has masked entries. Drop or fill them first.")
    if len(shape) > 2:
        raise ValueError(f"{name} has too many dimensions: its shape is {shape}.")
    if dtype.kind not in "fiub" or not dtype.isnative:
        held = getattr(value, "dtype", dtype)
        raise TypeError(f"{name} is on a GPU as {held}, which is not supported. Convert it first.")
    if any(each % dtype.itemsize for each in (address, *(strides or ()))):
        raise ValueError(f"{name} is not aligned in the GPU's memory. Pass a copy.")
    own = gpu_for(address) if address or not gpu else gpu
    if gpu and own.ordinal != gpu.ordinal:
        raise ValueError(f"{name} is on GPU {own.ordinal}, but X is on GPU {gpu.ordinal}.")
    own.wait_for(interface)
    array = DeviceArray(own, address, shape, strides and tuple(strides), dtype, value)
    return array if shape else np.asarray(array)


def _shaped_like(array: DeviceArray) -> Any:
    """An array that takes no memory, on which the host's checks of shapes can run."""
    return np.broadcast_to(0.0, array.shape)


def _table(X: Any, n_threads: int | None, *, allow_empty: bool = False) -> DeviceTable:
    matrix, names = _adopt("X", X), None
    if isinstance(matrix, DeviceArray):
        as_matrix(_shaped_like(matrix), allow_empty=allow_empty)
    elif not hasattr(matrix, "tocsr"):
        matrix, names = read_matrix(matrix, n_threads)
    if hasattr(matrix, "tocsr"):
        raise TypeError("X is sparse, but the GPU takes dense arrays only. Use the CPU.")
    if matrix.dtype not in (np.float32, np.float64):
        raise TypeError(
            f"X is {matrix.dtype}, but the GPU takes float32 or float64. Convert it first."
        )
    if isinstance(matrix, np.ndarray):
        matrix = DeviceArray.upload(gpu_for(), matrix)
    return DeviceTable(matrix, names)


def _per_row(table: DeviceTable, name: str, value: Any, check: Callable[[Any], Any]) -> Any:
    """A value on the device, in the shape that the host's `check` gives it."""
    if not isinstance(value := _adopt(name, value, table.gpu), DeviceArray):
        return table.hold(check(value))
    checked = check(_shaped_like(value))
    return table.hold(value.view(columns=0) if checked.ndim < value.ndim else value)


def _labels(table: DeviceTable, y: Any) -> DeviceArray:
    return _per_row(table, "y", y, lambda y: one_per_row("y", as_real("y", y), table.n_rows))


def _weights(table: DeviceTable, weights: Any) -> Any:
    name = "sample_weight"
    return _per_row(table, name, weights, lambda each: optional_per_row(name, each, table.n_rows))


def _offsets(table: DeviceTable, offset: Any, outputs: int) -> Any:
    return _per_row(
        table, "offset", offset, lambda each: optional_offsets(each, table.n_rows, outputs)
    )


def _outcomes_on_device(
    table: DeviceTable, y: DeviceArray, given: Given
) -> tuple[Any, Outcomes] | None:
    """As from `read_outcomes`, or None to leave rare cases to it, and the naming of faults."""
    labels, weights = _labels(table, y), _weights(table, given.sample_weight)
    weighted, by_class = weights is not NOTHING, given.class_weight is not None
    least, greatest, whole = labels.survey()
    if not whole and least >= 0 and greatest <= 1 and not by_class:
        least, greatest = 0, 1
    elif not (
        whole and 0 < greatest - least < _LABEL_SPAN and max(-least, greatest) < _LARGEST_LABEL
    ):
        return None
    if weighted and (by_class or not weights.survey()[0] >= 0):
        return None
    first, span = int(least), int(greatest - least) + 1
    counts, totals, _ = labels.tally(weights, first, span)
    present = np.flatnonzero(counts)
    if len(present) < 2 or not LEAST_TOTAL_WEIGHT <= sum(totals.tolist()) < math.inf:
        return None

    # One row for each class, with that class's weight, has the same classes and totals.
    values = (first + present).astype(y.dtype if whole else int)
    classes, summary = read_outcomes(
        values, totals[present], given.class_weight, None, len(values), 1
    )

    def by_label(of_class: Floats) -> DeviceArray:
        lookup = np.zeros(span)
        lookup[present] = of_class
        return DeviceArray.upload(table.gpu, lookup).take(labels, first=first)

    if by_class:
        weights = by_label(summary.weights[: len(values)] / totals[present])
    if first or len(present) < span:
        labels = by_label(np.arange(len(values), dtype=float))
    return classes, Outcomes(labels, weights, NOTHING, summary.class_totals)


def open_rows(given: Given, fit_intercept: bool, n_threads: int | None) -> Opened:
    require_aligned(X=given.X, y=given.y, sample_weight=given.sample_weight, offset=given.offset)
    table = _table(given.X, n_threads)
    y = _adopt("y", given.y, table.gpu)
    found = _outcomes_on_device(table, y, given) if isinstance(y, DeviceArray) else None
    weights = None if found else _adopt("sample_weight", given.sample_weight, table.gpu)
    classes, outcomes = found or read_outcomes(
        y, weights, given.class_weight, None, table.n_rows, n_threads
    )
    outcomes.offsets = offsets = _offsets(table, given.offset, outcomes.n_outputs)
    if offsets is not NOTHING and math.isnan(offsets.survey()[0]):
        require_finite_offsets(offsets)
    storage = DeviceBinary if outcomes.n_outputs == 1 else DeviceSoftmax
    data = storage(table, outcomes, fit_intercept, n_threads)
    return Opened(data, classes, table.names, table.dtype is np.float32, given.offset is not None)


def loss_and_gradient(
    given: Given, coef: Any, intercept: Any, l2: float, n_threads: int | None
) -> tuple[float, Floats, Any]:
    require_aligned(y=given.y, sample_weight=given.sample_weight, offset=given.offset)
    table = _table(given.X, n_threads)
    labels, weights = _labels(table, given.y), _weights(table, given.sample_weight)
    coef, intercept = _adopt("coef", coef), _adopt("intercept", intercept)
    intercept = np.asarray(intercept) if isinstance(intercept, DeviceArray) else intercept
    parameters = as_parameters(coef, intercept, table.n_features)
    offsets = _offsets(table, given.offset, parameters.size // (1 + table.n_features))

    totals, gradient = DeviceSweep(table, LOSS, parameters, labels, weights, offsets).sums()
    require_outcomes(totals, len(gradient), labels, weights)
    gradient = gradient.reshape(parameters.shape)
    return objective_from(totals, gradient, parameters, l2, table, offsets)


def predict(
    model: Fitted, X: Any, offset: Any, n_threads: int | None, mode: int, labels: bool
) -> Any:
    table = _table(X, n_threads, allow_empty=True)
    outputs, shape = result_shape(model, (table.n_rows, table.n_features), mode, labels)
    parameters = as_parameters(model.coef, model.intercept, table.n_features)
    offsets = _offsets(table, offset, outputs)
    result = DeviceArray.empty(table.gpu, shape, exported=not labels)
    sweep = DeviceSweep(table, LIKELIEST if labels else mode, parameters, offsets=offsets)
    if table.n_rows and sweep.fill(result)[OFFSET_FLAG] != 0:
        refuse_non_finite(model, table, offsets)
    if labels:
        if model.classes.dtype.kind not in "fiub" or model.classes.itemsize > 8:
            return model.classes.take(np.asarray(result).astype(np.intp))  # a GPU holds no text
        result = DeviceArray.upload(table.gpu, model.classes).take(result, exported=True)
    table.gpu.finish()
    return result
