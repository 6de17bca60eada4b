"""The one place that imports NVIDIA's packages, and the way from a function to machine code.

numba-cuda only compiles. Its launcher would cost more than a pass over a sample does, warn of small
grids, and keep freed memory, so the driver's own bindings run the code.
"""

import inspect
import re
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, NamedTuple, TypeVar, cast

from numba import types

from ..cache import cached_code

try:
    _COMPILER = version("numba-cuda")
    from cuda.bindings import driver, nvjitlink
    from numba import cuda
    from numba.cuda.extending import intrinsic
except ImportError as error:
    raise ImportError(
        f"The GPU needs the cuda extra: pip install 'fastlogreg[cuda]'. {error}."
    ) from error

__all__ = ["cuda", "driver", "intrinsic"]

F = TypeVar("F", bound=Callable[..., Any])
Kernel = Callable[..., None]

THREADS = 256  # in a full block, which is eight warps
# Full blocks that share a multiprocessor, so that one computes while another waits for memory.
RESIDENT_BLOCKS = 2


class Strided(NamedTuple):
    """A matrix or a column in device memory. An absent one has the address zero."""

    address: int
    down: int  # in bytes, like `across`
    across: int
    kind: int  # its type's place in `memory.READABLE`


def _type_of(hint: Any) -> Any:
    if issubclass(hint, tuple):
        return types.NamedUniTuple(types.int64, len(hint._fields), hint)
    return {int: types.int64, float: types.float64}[hint]


def helper(function: F) -> F:
    """A function that only kernels call. Inlining keeps the arrays it is given in registers."""
    return cast("F", cuda.jit(function, device=True, forceinline=True))


def to_ptx(kernel: Kernel, capability: tuple[int, int]) -> str:
    """A kernel's annotations are its signature, and each number in it is a parameter of 8 bytes."""
    signature = tuple(_type_of(p.annotation) for p in inspect.signature(kernel).parameters.values())
    bounds = THREADS, RESIDENT_BLOCKS
    return cuda.compile_ptx(kernel, signature, cc=capability, launch_bounds=bounds)[0]


def assemble(ptx: str, capability: tuple[int, int]) -> bytes:
    """Machine code, as a driver refuses PTX newer than itself. Its entry is named "kernel"."""
    (entry,) = re.findall(r"\.entry (\w+)", ptx)
    source = ptx.replace(entry, "kernel").encode() + b"\0"
    linker = nvjitlink.create(1, ["-arch=sm_{}{}".format(*capability)])
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "kernel")
        nvjitlink.complete(linker)
        nvjitlink.get_linked_cubin(
            linker, code := bytearray(nvjitlink.get_linked_cubin_size(linker))
        )
    finally:
        nvjitlink.destroy(linker)
    return bytes(code)


def machine_code(kernel: Kernel, capability: tuple[int, int]) -> bytes:
    """From the disk cache, if it is there. A kernel's qualified name tells its variants apart."""
    variant = kernel.__qualname__, capability, _COMPILER, nvjitlink.version()
    return cached_code(kernel, variant, lambda: assemble(to_ptx(kernel, capability), capability))


def variant(*choices: object) -> Callable[[Kernel], Kernel]:
    """Name a kernel for the choices that its closure holds."""

    def name(kernel: Kernel) -> Kernel:
        kernel.__qualname__ = "_".join(map(str, (kernel.__name__, *choices)))
        return kernel

    return name
