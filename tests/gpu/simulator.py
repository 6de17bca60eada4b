"""A GPU made of Numba's CUDA simulator and a driver over host memory. Import it before Numba.

All of the package's own code runs, down to the packing of a launch's parameters. It is stricter
than hardware: new memory holds NaN, every access is checked, and threads must meet at one barrier.
SIMULATED_THREADS sets the size of a block, which is small by default for the sake of speed.
"""

import bisect
import ctypes
import inspect
import itertools
import os
import struct
import sys
import threading
import types

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"

import numba
import numpy as np
from cuda.bindings import driver as bindings
from llvmlite import binding as llvm
from numba import cuda
from numba.cuda.simulator import kernel as simulation

SUCCESS = bindings.CUresult.CUDA_SUCCESS


class Driver:
    """Two GPUs. `calls` logs the waits and launches, and `capacity` is the memory in bytes."""

    CUresult, CU_STREAM_LEGACY = bindings.CUresult, bindings.CU_STREAM_LEGACY
    CUdevice_attribute = bindings.CUdevice_attribute
    CUpointer_attribute = bindings.CUpointer_attribute

    def __init__(self):
        self.blocks, self.starts, self.calls, self.capacity = {}, [], [], 2**31
        self._thread, self._launching = threading.local(), threading.Lock()

    @property
    def contexts(self):
        return vars(self._thread).setdefault("contexts", [])

    @property
    def used(self):
        return sum(len(memory) for memory, _ in self.blocks.values())

    def check(self, address, size, alignment=1):
        """The GPU that holds those bytes."""
        start = self.starts[bisect.bisect(self.starts, address) - 1]
        memory, gpu = self.blocks[start]
        assert start <= address <= start + len(memory) - size, "out of bounds"
        assert not address % alignment, "misaligned"
        return gpu

    def cuInit(self, flags):
        return (SUCCESS,)

    def cuDeviceGet(self, ordinal):
        return SUCCESS, ordinal

    cuDevicePrimaryCtxRetain = cuModuleLoadData = cuDeviceGet  # noqa: N815

    def cuModuleGetFunction(self, module, name):
        return SUCCESS, module

    def cuDeviceGetAttribute(self, attribute, device):
        return SUCCESS, {"COUNT": 1, "MAJOR": 9, "MINOR": 0}[attribute.name[-5:]]

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return (SUCCESS,)

    def cuCtxPopCurrent(self):
        return SUCCESS, self.contexts.pop()

    def cuCtxGetDevice(self):
        if not self.contexts:
            return self.CUresult.CUDA_ERROR_INVALID_CONTEXT, None
        return SUCCESS, self.contexts[-1]

    def cuPointerGetAttribute(self, attribute, address):
        return SUCCESS, self.check(address, 0)

    def cuCtxSynchronize(self):
        return self.cuStreamSynchronize("all")

    def cuStreamSynchronize(self, stream):
        self.calls.append(("wait", stream, self.contexts[-1]))
        return (SUCCESS,)

    def cuMemGetInfo(self):
        return SUCCESS, self.capacity - self.used, self.capacity

    def cuMemAlloc(self, size):
        assert size > 0
        if self.used + size > self.capacity:
            return self.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None
        memory = np.full(size, 255, np.uint8)
        self.blocks[address := memory.ctypes.data] = memory, self.contexts[-1]
        bisect.insort(self.starts, address)
        return SUCCESS, address

    def cuMemFree(self, address):
        self.starts.remove(address)
        assert self.blocks.pop(address)[1] == self.contexts[-1]
        return (SUCCESS,)

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        assert self.check(target, size) == self.contexts[-1]
        ctypes.memmove(target, source, size)
        return (SUCCESS,)

    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        assert self.check(source, size) == self.contexts[-1]
        ctypes.memmove(target, source, size)
        return (SUCCESS,)

    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        assert self.check(source, size) == self.check(target, size)
        ctypes.memmove(target, source, size)
        return (SUCCESS,)

    def cuDeviceGetName(self, size, device):
        return SUCCESS, b"Simulator\0"

    def cuLaunchKernel(self, kernel, blocks, _y, _z, threads, _v, _w, shared, stream, table, extra):
        words = (
            ctypes.string_at(ctypes.c_uint64.from_address(address).value, 8)
            for address in itertools.count(table, 8)
        )

        def decode(hint):
            if issubclass(hint, tuple):
                return hint(*(decode(int) for _ in hint._fields))
            return (
                np.frombuffer(next(words))[0]
                if hint is float
                else struct.unpack("q", next(words))[0]
            )

        args = [decode(each.annotation) for each in inspect.signature(kernel).parameters.values()]
        self.calls.append(("launch", kernel.__name__, self.contexts[-1]))
        with self._launching:
            _jit(kernel)[blocks, threads](*args)
        return (SUCCESS,)


driver = Driver()


def _intrinsic(definition):
    """The same LLVM instructions, compiled for the CPU."""
    if definition.__name__ == "prefetch":
        return lambda address: driver.check(address, 1)
    if definition.__name__ == "opaque":
        return lambda index: index
    traced = numba.extending.intrinsic(definition)
    count = len(inspect.signature(definition).parameters) - 1
    signature = definition(None, *[None] * count)[0]
    calls = (lambda a: traced(a), lambda a, b: traced(a, b), lambda a, b, c: traced(a, b, c))  # noqa: PLW0108
    compiled = numba.njit(signature, error_model="numpy")(calls[count - 1])
    if definition.__name__ not in ("load", "store"):
        return lambda *args: np.float64(compiled(*args))
    kind = signature.return_type if count == 1 else signature.args[1]
    number, size = np.dtype(kind.name).type, kind.bitwidth // 8

    def access(address, *value):
        driver.check(address, size, size)
        return compiled(address, *value) if value else number(compiled(address))

    return access


def _held_lock():
    (lock := threading.Lock()).acquire()
    return lock


_orders = itertools.cycle((1, -1))


def _run_block(manager, block, *args):
    """Run the threads one by one from barrier to barrier, forwards or backwards, which shows up a
    missing barrier. Numba's own scheduler spins, and lets threads stop at different ones."""
    stops, errors, back = [], [], _held_lock()

    def start(place):
        def wait():
            stops.append(sys._getframe(2).f_lineno)
            back.release()
            thread.turn.acquire()

        def run():
            thread.turn.acquire()
            try:
                with np.errstate(all="ignore"):
                    manager._f(*args)
            except Exception as error:
                errors.append(error)
            stops.append(None)
            back.release()

        thread = simulation.BlockThread(run, manager, block, place, False)
        thread.syncthreads, thread.turn = wait, _held_lock()
        thread.start()
        return thread

    threads = [start(place) for place in np.ndindex(*manager._block_dim)][:: next(_orders)]
    while set(stops) != {None}:
        stops.clear()
        for thread in threads:
            thread.turn.release()
            back.acquire()
        if errors:
            raise errors[0]
        assert len(set(stops)) == 1, f"threads stopped at lines {set(stops)}"


def _compile(kernel, capability):
    assert driver.contexts, "the compiler would pick a GPU of its own"
    return kernel


simulation.BlockManager.run = _run_block
_jit, cuda.jit = cuda.jit, lambda function, **_: function
sys.modules["numba.cuda.extending"] = types.SimpleNamespace(intrinsic=_intrinsic)

for _name in ("fabs", "fma"):  # the C library stands in for NVIDIA's
    _address = ctypes.cast(getattr(ctypes.CDLL(None), _name), ctypes.c_void_p).value
    llvm.add_symbol(f"__nv_{_name}", _address)

from fastlogreg._kernels.cuda import toolkit  # noqa: E402

toolkit.THREADS = int(os.environ.get("SIMULATED_THREADS", "16"))
toolkit.driver, toolkit.machine_code = driver, _compile
