"""Open a fit's rows that are in this process's memory."""

import numpy as np

from ._data.binary import BinaryData
from ._data.softmax import SoftmaxData
from ._data.table import kernel_dtype
from ._inputs import as_matrix
from ._labels import read_outcomes
from ._storages import Given, Opened

# An X of another type or layout is converted once if the copy is no larger than this.
_COPY_BYTES = 24e6


def open_rows(given: Given, fit_intercept: bool, n_threads: int | None) -> Opened:
    matrix = as_matrix(given.X)
    dtype = kernel_dtype(matrix)
    classes, outcomes = read_outcomes(
        given.y, given.sample_weight, given.class_weight, given.offset, matrix.shape[0], n_threads
    )
    dense = isinstance(matrix, np.ndarray)
    if (
        dense
        and (matrix.dtype != dtype or not matrix.flags.forc)
        and 8 * matrix.size <= _COPY_BYTES
    ):
        matrix = matrix.astype(dtype)
    storage = BinaryData if outcomes.n_outputs == 1 else SoftmaxData
    data = storage(matrix, outcomes, fit_intercept, n_threads)
    return Opened(data, classes, None, dtype is np.float32, given.offset is not None)
