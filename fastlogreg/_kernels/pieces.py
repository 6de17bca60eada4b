"""Copy from many vectors of any number types at once, with no Python between them."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from .jit import Indices, TableOut, helper, kernel
from .simd import opaque

# The types that a vector may have, in the order of their codes. A boolean is a byte.
TYPES = tuple(map(np.dtype, ("f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1")))


@intrinsic
def _pointer(context: Any, address: Any, number: Any) -> Any:
    kind = types.CPointer(number.dtype)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(kind))

    return kind(address, number), lower


@helper
def _copy(values: Any, skipped: int, step: int, out: Any, count: int) -> None:
    at = 0
    while at < count:
        out[at], at = values[(skipped + at) * step], opaque(at + 1)


@helper
def _copy_adjacent(values: Any, skipped: int, out: Any, count: int) -> None:
    """This vectorises, and so is slow to compile: it is kept for floats."""
    for at in range(count):
        out[at] = values[skipped + at]


@kernel
def copy_runs(
    starts: Indices,
    addresses: Indices,
    steps: Indices,
    codes: Indices,
    first: int,
    spacing: int,
    out: TableOut,
) -> None:
    """Fill each row of `out` from the vectors, laid end to end, at first + row * spacing.

    A vector has its start among all values, its address, its step in values and its type's code.
    """
    pointer: Any = _pointer
    piece = 0
    for row in range(len(out)):
        done, above = 0, len(starts) - 1
        while above - piece > 1:
            middle = (piece + above) >> 1
            below = starts[middle] <= first + row * spacing
            piece, above = (middle, above) if below else (piece, middle)
        while done < out.shape[1]:
            skipped = first + row * spacing + done - starts[piece]
            count = min(out.shape[1] - done, starts[piece + 1] - starts[piece] - skipped)
            address, step, code = addresses[piece], steps[piece], codes[piece]
            place = row * out.strides[0] + done * out.itemsize
            target = pointer(np.int64(out.ctypes.data) + place, out.dtype)
            if code == 0 and step == 1:
                _copy_adjacent(pointer(address, np.float64), skipped, target, count)
            elif code == 1 and step == 1:
                _copy_adjacent(pointer(address, np.float32), skipped, target, count)
            elif code == 0:
                _copy(pointer(address, np.float64), skipped, step, target, count)
            elif code == 1:
                _copy(pointer(address, np.float32), skipped, step, target, count)
            elif code == 2:
                _copy(pointer(address, np.int64), skipped, step, target, count)
            elif code == 3:
                _copy(pointer(address, np.int32), skipped, step, target, count)
            elif code == 4:
                _copy(pointer(address, np.int16), skipped, step, target, count)
            elif code == 5:
                _copy(pointer(address, np.int8), skipped, step, target, count)
            elif code == 6:
                _copy(pointer(address, np.uint64), skipped, step, target, count)
            elif code == 7:
                _copy(pointer(address, np.uint32), skipped, step, target, count)
            elif code == 8:
                _copy(pointer(address, np.uint16), skipped, step, target, count)
            else:
                _copy(pointer(address, np.uint8), skipped, step, target, count)
            done += count
            piece += done < out.shape[1]
