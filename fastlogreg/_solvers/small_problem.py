"""Hand a small problem to a loop that runs whole in one compiled call."""

from typing import Any, cast

import numpy as np

from .._data.protocol import Data, SelectableData
from .._kernels.small_problem import room_shape


def small_problem(data: Data, *, centred: bool) -> tuple[Any, Any, Any, Any]:
    """The `two`, `many`, `rows` and `room` of `_kernels.small_problem`."""
    X, labels, weights, offsets = cast("SelectableData", data).arrays()
    X, many = X - data.features.center[1:] if centred else X, data.n_outputs > 1
    rows = X, labels, weights, offsets.reshape(-1, data.n_outputs)
    room = np.zeros(room_shape(data.features.width, data.n_outputs))
    return not many or None, many or None, rows, room
