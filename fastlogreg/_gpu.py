"""One GPU, through its driver: memory, copies and launches, in order on the default stream."""

import contextlib
import functools
import struct
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ._kernels.cuda.toolkit import THREADS, Kernel, driver, machine_code
from ._types import Array

_STREAM = driver.CU_STREAM_LEGACY
# Allocating and freeing can outlast a pass, so blocks up to the first size are kept for reuse, up
# to the second in all.
_REUSED_BYTES, _SPARE_BYTES = 2**24, 2**26


def _checked(function: Callable[..., Any], *args: Any) -> Any:
    status, *results = function(*args)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("The GPU has too little free memory.")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"The GPU's driver failed in {function.__name__}: {status.name}.")
    return results[0] if len(results) == 1 else results


class Block:
    """Device memory, for as long as this object lives."""

    def __init__(self, address: int, release: Callable[[], None]) -> None:
        self.address = address
        weakref.finalize(self, release).atexit = False


class Gpu:
    def __init__(self, ordinal: int) -> None:
        self.ordinal, device = ordinal, _checked(driver.cuDeviceGet, ordinal)
        # The context that CuPy, PyTorch and the CUDA runtime use too.
        self._context = _checked(driver.cuDevicePrimaryCtxRetain, device)
        self.multiprocessors, major, minor = (
            _checked(
                driver.cuDeviceGetAttribute,
                getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"),
                device,
            )
            for name in (
                "MULTIPROCESSOR_COUNT",
                "COMPUTE_CAPABILITY_MAJOR",
                "COMPUTE_CAPABILITY_MINOR",
            )
        )
        self._capability = major, minor
        self._functions: dict[Kernel, Any] = {}
        # Addresses by size. Finalizers may run at any moment, so this takes no lock.
        self._spare: dict[int, list[int]] = {}
        self._spare_bytes = 0

    def __enter__(self) -> None:
        """Make this the thread's GPU, for the moment."""
        _checked(driver.cuCtxPushCurrent, self._context)

    def __exit__(self, *error: object) -> None:
        driver.cuCtxPopCurrent()

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        with self:
            return _checked(function, *args)

    def finish(self) -> None:
        self.call(driver.cuStreamSynchronize, _STREAM)

    def wait_for(self, interface: dict[str, Any]) -> None:
        """Wait until a `__cuda_array_interface__`'s values are ready."""
        if "stream" not in interface:  # as from PyTorch, whose work may be on any stream
            self.call(driver.cuCtxSynchronize)
        elif interface["stream"] is not None:
            self.call(driver.cuStreamSynchronize, interface["stream"])

    def allocate(self, size: int, *, exported: bool = False) -> Block:
        """Memory that is `exported` may be in use on other streams, so it is never reused."""
        reused = size <= _REUSED_BYTES and not exported
        size = 1 << max(8, (size - 1).bit_length()) if reused else max(1, size)
        try:
            address = self._spare.get(size if reused else 0, []).pop()
            self._spare_bytes -= size
        except IndexError:
            address = self._new(size)
        return Block(address, lambda: self._keep(address, size) if reused else self._free(address))

    def _new(self, size: int) -> int:
        for _ in range(2):
            with contextlib.suppress(MemoryError):
                return int(self.call(driver.cuMemAlloc, size))
            self._free_spare()
        free, total = self.call(driver.cuMemGetInfo)
        raise MemoryError(
            f"The GPU has too little free memory: {size / 1e6:,.0f} MB more are needed, and "
            f"{free / 1e6:,.0f} of {total / 1e6:,.0f} MB are free. Free some, or use the CPU."
        )

    def _keep(self, address: int, size: int) -> None:
        if self._spare_bytes + size > _SPARE_BYTES:
            self._free_spare()
        self._spare_bytes += size
        self._spare.setdefault(size, []).append(address)

    def _free_spare(self) -> None:
        self._spare_bytes = 0
        for kept in self._spare.copy().values():
            with contextlib.suppress(IndexError):
                while True:
                    self._free(kept.pop())

    def _free(self, address: int) -> None:
        # After a fork or a fault the context is gone, and its memory with it.
        with contextlib.suppress(RuntimeError):
            self.finish()
            self.call(driver.cuMemFree, address)

    def upload(self, values: Array, address: int) -> None:
        """Copy a contiguous array. The driver has read pageable memory by the time it returns."""
        if values.size:
            self.call(driver.cuMemcpyHtoDAsync, address, values.ctypes.data, values.nbytes, _STREAM)

    def download(self, address: int, out: Array) -> None:
        if out.size:
            self.call(driver.cuMemcpyDtoHAsync, out.ctypes.data, address, out.nbytes, _STREAM)
            self.finish()

    def launch(self, kernel: Kernel, blocks: int, *args: Any, threads: int = THREADS) -> None:
        """Each argument is a number, a tuple of integers, or has such a tuple as its `strided`."""
        if kernel not in self._functions:
            with self:  # or the compiler would start the first GPU, and leave it current
                module = _checked(driver.cuModuleLoadData, machine_code(kernel, self._capability))
            self._functions[kernel] = self.call(driver.cuModuleGetFunction, module, b"kernel")
        numbers: list[Any] = []
        for arg in args:
            value = getattr(arg, "strided", arg)
            numbers += value if isinstance(value, tuple) else (value,)
        packed = np.frombuffer(struct.pack(_layout(kernel), *numbers), np.uint64)
        pointers = np.arange(0, packed.nbytes, 8, dtype=np.uint64) + packed.ctypes.data
        shape = blocks, 1, 1, threads, 1, 1
        self.call(
            driver.cuLaunchKernel,
            self._functions[kernel],
            *shape,
            0,
            _STREAM,
            pointers.ctypes.data,
            0,
        )


@functools.cache
def _layout(kernel: Kernel) -> str:
    """The `struct` format of a kernel's parameters."""
    hints = (hint for name, hint in kernel.__annotations__.items() if name != "return")
    return "".join({int: "q", float: "d"}.get(hint) or "q" * len(hint._fields) for hint in hints)


_gpu = functools.cache(Gpu)


def gpu_for(address: int = 0) -> Gpu:
    """The GPU that holds an address. With none, this thread's current GPU, or else the first."""
    try:
        _checked(driver.cuInit, 0)
    except RuntimeError as error:
        raise RuntimeError(
            f"No GPU can be used in this process. It takes an NVIDIA GPU and its driver, and does "
            f"not survive a fork. {error}"
        ) from None
    if address:
        ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return _gpu(int(_checked(driver.cuPointerGetAttribute, ordinal, address)))
    status, device = driver.cuCtxGetDevice()
    return _gpu(int(device) if status == driver.CUresult.CUDA_SUCCESS else 0)
