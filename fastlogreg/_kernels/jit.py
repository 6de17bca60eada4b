"""The one compile policy. A kernel's annotations are its Numba signature."""

import inspect
import os
import threading
from collections.abc import Callable
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, cast, get_args

import numba
import numpy as np
from numba import types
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
VectorOut = Annotated[NDArray[np.float64], _array(types.float64, 1, writable=True)]
Matrix = Annotated[NDArray[np.float64], _array(types.float64, 2)]
MatrixOut = Annotated[NDArray[np.float64], _array(types.float64, 2, writable=True)]
Indices = Annotated[NDArray[np.int64], _array(types.int64, 1)]
IndicesOut = Annotated[NDArray[np.int64], _array(types.int64, 1, writable=True)]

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
_compiling = threading.RLock()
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


class kernel(Generic[P, R]):  # noqa: N801 - used as a decorator
    """A function that Python calls, compiled or loaded when first called with a float type."""

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function
        self._types = [
            get_args(hint)[1] if get_args(hint) else _SCALARS[hint]
            for hint in (
                each.annotation for each in inspect.signature(function).parameters.values()
            )
        ]
        self._varying = [at for at, kind in enumerate(self._types) if isinstance(kind, dict)]
        self._variants: dict[tuple[object, ...], Callable[P, R]] = {}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        key = tuple([getattr(args[at], "dtype", args[at]) for at in self._varying])
        return (self._variants.get(key) or self._compile(key))(*args, **kwargs)

    def _compile(self, key: tuple[object, ...]) -> Callable[P, R]:
        with _compiling:
            if key not in self._variants:
                choices = iter(key)
                signature = tuple(
                    kind[next(choices)] if isinstance(kind, dict) else kind for kind in self._types
                )
                dispatcher: Any = numba.njit(self._function, **_OPTIONS)
                dispatcher._cache = disk_cache(self._function, signature)
                dispatcher.compile(signature)
                dispatcher.disable_compile()
                self._variants[key] = dispatcher
            return self._variants[key]
