"""Read and write device memory by address, so that types and strides need no variants."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ..tile import I32, I64
from .toolkit import Strided, helper, intrinsic

_GLOBAL = 1  # NVVM's address space for device memory


def _accessors(kind: Any) -> tuple[Any, Any]:
    def pointer(context: Any, builder: Any, address: Any) -> Any:
        return builder.inttoptr(address, ir.PointerType(context.get_value_type(kind), _GLOBAL))

    def load(typing: Any, address: Any) -> Any:
        return kind(types.int64), lambda context, builder, _, values: builder.load(
            pointer(context, builder, values[0])
        )

    def store(typing: Any, address: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            builder.store(values[1], pointer(context, builder, values[0]))

        return types.void(types.int64, kind), emit

    return intrinsic(load), intrinsic(store)


load_float64, store_float64 = _accessors(types.float64)
load_float32, _ = _accessors(types.float32)
_load_int64, _store_int64 = _accessors(types.int64)
_load_int32, _store_int32 = _accessors(types.int32)
_load_int16, _store_int16 = _accessors(types.int16)
_load_uint8, _store_uint8 = _accessors(types.uint8)

# The types that `read` takes, by their `Strided.kind`.
READABLE = tuple(map(np.dtype, ("float64", "float32", "int64", "int32", "uint8", "bool")))


@helper
def small(index: int) -> int:
    """The same index, known to lie in [0, 2³²): its sums then take one instruction and register."""
    return np.int64(np.uint32(index))  # type: ignore[return-value]


@intrinsic
def opaque(typing: Any, index: Any) -> Any:
    """The same small index, hidden from the optimiser."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, narrow = ir.FunctionType(I32, [I32]), builder.trunc(values[0], I32)
        return builder.zext(builder.asm(kind, "", "=r,0", [narrow], side_effect=True), I64)

    return types.int64(types.int64), emit


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [I64])
        builder.asm(kind, "prefetch.global.L2 [$0];", "l", values, side_effect=True)

    return types.void(types.int64), emit


@helper
def address_of(array: Strided, row: int, column: int) -> int:
    return array.address + row * array.down + column * array.across


@helper
def get(array: Strided, row: int, column: int) -> float:
    """An element of a float64 array."""
    return load_float64(address_of(array, row, column))


@helper
def put(array: Strided, row: int, column: int, value: float) -> None:
    store_float64(address_of(array, row, column), value)


@helper
def read(array: Strided, row: int, column: int, if_absent: float) -> float:
    """An element of an array of any readable type."""
    address = address_of(array, row, column)
    if array.address == 0:
        return if_absent
    if array.kind == 0:
        return load_float64(address)
    if array.kind == 1:
        return np.float64(load_float32(address))
    if array.kind == 2:
        return np.float64(_load_int64(address))
    if array.kind == 3:
        return np.float64(_load_int32(address))
    return np.float64(_load_uint8(address))


@helper
def copy_element(source: int, target: int, size: int) -> None:
    if size == 8:
        _store_int64(target, _load_int64(source))
    elif size == 4:
        _store_int32(target, _load_int32(source))
    elif size == 2:
        _store_int16(target, _load_int16(source))
    else:
        _store_uint8(target, _load_uint8(source))
