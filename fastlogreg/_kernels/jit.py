"""The one compile policy. A kernel's annotations are its Numba signature."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Annotated, Any, ParamSpec, TypeVar, cast, get_args

import numba
import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import NDArray

from .cache import disk_cache

P = ParamSpec("P")
R = TypeVar("R")


def _array(dtype: Any, ndim: int, layout: str = "C", *, writable: bool = False) -> Any:
    # A read-only signature serves writable arrays too, so that neither compiles anew.
    return types.Array(dtype, ndim, layout, readonly=not writable)


def _either_float(ndim: int, layout: str, *, writable: bool = False) -> dict[object, Any]:
    return {
        np.dtype(name): _array(getattr(types, name), ndim, layout, writable=writable)
        for name in ("float32", "float64")
    }


Vector = Annotated[NDArray[np.float64], _array(types.float64, 1)]
NarrowVector = Annotated[NDArray[np.float32], _array(types.float32, 1)]
VectorOut = Annotated[NDArray[np.float64], _array(types.float64, 1, writable=True)]
Matrix = Annotated[NDArray[np.float64], _array(types.float64, 2)]
MatrixOut = Annotated[NDArray[np.float64], _array(types.float64, 2, writable=True)]
Indices = Annotated[NDArray[np.int64], _array(types.int64, 1)]
IndicesOut = Annotated[NDArray[np.int64], _array(types.int64, 1, writable=True)]
NarrowIndices = Annotated[NDArray[np.int32], _array(types.int32, 1)]
NarrowIndicesOut = Annotated[NDArray[np.int32], _array(types.int32, 1, writable=True)]

# These take either float type, and compile once for each that they meet.
Floats = Annotated[NDArray[Any], _either_float(1, "C")]
FloatsOut = Annotated[NDArray[Any], _either_float(1, "C", writable=True)]
# A table's rows are contiguous, and any distance apart.
Table = Annotated[NDArray[Any], _either_float(2, "A")]
TableOut = Annotated[NDArray[Any], _either_float(2, "A", writable=True)]
# True or None. They are two types to Numba, so each compiles its own branch alone.
Flag = Annotated[bool | None, {True: types.boolean, None: types.none}]
MaybeVector = Annotated[
    NDArray[np.float64] | None, {np.dtype("float64"): _array(types.float64, 1), None: types.none}
]
MaybeRoom = Annotated[
    NDArray[np.float64] | None,
    {np.dtype("float64"): _array(types.float64, 1, writable=True), None: types.none},
]
MaybeTable = Annotated[NDArray[Any] | None, {**_either_float(2, "A"), None: types.none}]

# CSR rows: values, column indices, row starts, each column's shift (or none) and what to sum.
_SPARSE = {
    (np.dtype(value), np.dtype(index)): types.Tuple(
        (
            *(_array(getattr(types, name), 1) for name in (value, index, "int64", "float64")),
            types.int64,
        )
    )
    for value in ("float32", "float64")
    for index in ("int32", "int64")
}
Sparse = Annotated[tuple[Any, ...], _SPARSE]
MaybeSparse = Annotated[tuple[Any, ...] | None, {**_SPARSE, None: types.none}]

# X, the labels, the weights and the offsets of a small problem.
SmallRows = Annotated[
    tuple[Any, ...], types.Tuple([_array(types.float64, ndim) for ndim in (2, 1, 1, 2)])
]

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    # Wider flags would make NaN undetectable and undo the range reduction in exp.
    "fastmath": {"contract"},
    # Kernels allocate nothing, and threads would contend for their arrays' reference counts.
    "_nrt": False,
    "no_cfunc_wrapper": True,
}

# Held across a fork, or the child could inherit Numba's compiler locked by a lost thread.
_compiling = global_compiler_lock
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that only kernels call, and inline it there."""
    compiled = numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
    return cast("Callable[P, R]", compiled)


def inner(compiled: Callable[P, R]) -> Callable[P, R]:
    """A kernel's function, for another kernel to call."""
    function = numba.njit(inspect.unwrap(compiled), no_cpython_wrapper=True, **_OPTIONS)
    return cast("Callable[P, R]", function)


def _signature(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The annotated types, with each choice among several made by its argument."""
    kinds = []
    for parameter, arg in zip(inspect.signature(function).parameters.values(), args, strict=True):
        hint = parameter.annotation
        kind = get_args(hint)[1] if get_args(hint) else _SCALARS[hint]
        key = (arg[0].dtype, arg[1].dtype) if isinstance(arg, tuple) else getattr(arg, "dtype", arg)
        kinds.append(kind[key] if isinstance(kind, dict) else kind)
    return tuple(kinds)


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """A function that Python calls. Each variant is compiled or loaded when first needed."""
    variants: Any = None

    def add_variant(signature: tuple[Any, ...]) -> None:
        nonlocal variants
        # `variants` never compiles by itself, or it would do so for every layout and flag.
        compiler: Any = numba.njit(function, **_OPTIONS)
        compiler._cache = disk_cache(function, signature)
        compiler.compile(signature)
        if variants is None:
            compiler.disable_compile()
            variants = compiler
        else:
            variants.add_overload(compiler.overloads[signature])

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        try:
            return variants(*args)
        except TypeError:  # no variant takes these arguments yet
            signature = _signature(function, args)
        with _compiling:
            if variants is None or signature not in variants.overloads:
                add_variant(signature)
        return variants(*args)

    return cast("Callable[P, R]", call)
