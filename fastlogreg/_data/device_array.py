"""An array in a GPU's memory, and the small jobs that kernels do on one."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from .._gpu import Gpu
from .._kernels.cuda import rows
from .._kernels.cuda.memory import READABLE
from .._kernels.cuda.toolkit import THREADS, Kernel, Strided
from .._types import Array, Floats

ABSENT, ALL = Strided(0, 0, 0, 0), slice(None)

_KINDS = {dtype: kind for kind, dtype in enumerate(READABLE)}
# A host array that is not contiguous is copied in pieces of this size.
_PIECE_BYTES = 2**24
# A small job's threads take this many rows at least. More blocks would only add to its results.
_ROWS_PER_THREAD, _JOB_BLOCKS = 16, 128
_JOB_RESULTS = 2**21


class DeviceArray(NDArrayOperatorsMixin):
    """A vector or a matrix on a GPU.

    `cupy.asarray` and `torch.as_tensor` take it where it lies. `np.asarray`, indexing and
    operators copy values to the host.
    """

    def __init__(
        self,
        gpu: Gpu,
        address: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...] | None,
        dtype: DTypeLike,
        owner: object,
    ) -> None:
        self.gpu, self.shape, self.dtype, self._owner = gpu, shape, np.dtype(dtype), owner
        self.ndim, self.size, itemsize = len(shape), math.prod(shape), self.dtype.itemsize
        self.width = math.prod(shape[1:])
        down, across = (*(strides or (self.width * itemsize, itemsize)), 0)[:2]
        self.strided = Strided(address, down, across, _KINDS.get(self.dtype, -1))

    @classmethod
    def empty(
        cls, gpu: Gpu, shape: tuple[int, ...], dtype: DTypeLike = float, *, exported: bool = False
    ) -> "DeviceArray":
        block = gpu.allocate(math.prod(shape) * np.dtype(dtype).itemsize, exported=exported)
        return cls(gpu, block.address, shape, None, dtype, block)

    @classmethod
    def upload(cls, gpu: Gpu, values: Array) -> "DeviceArray":
        """A copy that keeps column order. A broadcast number takes the memory of one."""
        if values.size > 1 and not any(values.strides):
            return cls.upload(gpu, values.flat[:1]).laid_out(values.shape, (0, 0))
        array = cls.empty(gpu, values.shape, values.dtype)
        if values.flags.c_contiguous or values.flags.f_contiguous:
            gpu.upload(values, array.strided.address)
            return (
                array if values.flags.c_contiguous else array.laid_out(values.shape, values.strides)
            )
        step = max(1, _PIECE_BYTES // array.strided.down)
        for start in range(0, len(values), step):
            piece = np.ascontiguousarray(values[start : start + step])
            gpu.upload(piece, array.strided.address + start * array.strided.down)
        return array

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, gpu={self.gpu.ordinal})"

    def __reduce__(self) -> Any:
        raise TypeError("A DeviceArray cannot be copied or pickled. np.asarray gives its values.")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        address, down, across, _ = self.strided
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (address if self.size else 0, False),
            "strides": None if self._contiguous() else (down, across)[: self.ndim],
            "stream": None,  # only finished results are handed out
        }

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("A DeviceArray reaches the host only as a copy.")
        source = self if self._contiguous() else self.take()
        self.gpu.download(source.strided.address, values := np.empty(self.shape, self.dtype))
        return np.asarray(values, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(each, DeviceArray) for each in options.get("out", ())):
            return NotImplemented
        on_host = (np.asarray(each) if isinstance(each, DeviceArray) else each for each in inputs)
        return getattr(ufunc, method)(*on_host, **options)

    def __getitem__(self, key: Any) -> Any:
        """As in NumPy, for slices, integers and one list of indices."""
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) > self.ndim or sum(map(np.ndim, keys)) > 1:
            raise IndexError("Too many indices, or lists of them, for a DeviceArray.")
        view, picks = self.view(*(each if type(each) is slice else ALL for each in keys)), {}
        for axis, (each, length) in enumerate(zip(keys, self.shape, strict=False)):
            if type(each) is not slice:
                indices = np.atleast_1d(each)
                if (
                    indices.dtype.kind not in "iu"
                    or ((indices < -length) | (indices >= length)).any()
                ):
                    raise IndexError(f"{each!r} is not an index of {length} values.")
                picks[axis] = self.upload(self.gpu, indices.astype(np.int64) % length)
        values = np.asarray(view.take(picks.get(0), picks.get(1)) if picks else view)
        return values[tuple(ALL if type(each) is slice or np.ndim(each) else 0 for each in keys)]

    def _contiguous(self) -> bool:
        _, down, across, _ = self.strided
        itemsize = self.dtype.itemsize
        return (self.width <= 1 or across == itemsize) and (
            self.size <= self.width or down == self.width * itemsize
        )

    def laid_out(
        self, shape: tuple[int, ...], strides: tuple[int, ...] | None = None
    ) -> "DeviceArray":
        """The same memory in another shape."""
        return DeviceArray(self.gpu, self.strided.address, shape, strides, self.dtype, self)

    def view(self, rows: slice = ALL, columns: slice | int = ALL) -> "DeviceArray":
        """The same memory. One column gives a vector."""
        address, down, across, _ = self.strided
        shape = [len(kept := range(len(self))[rows])]
        address, down = address + kept.start * down, kept.step * down
        if isinstance(columns, int):
            address += columns * across
        elif self.ndim == 2:
            shape.append(len(kept := range(self.width)[columns]))
            address, across = address + kept.start * across, kept.step * across
        return DeviceArray(self.gpu, address, tuple(shape), (down, across), self.dtype, self)

    def take(
        self,
        indices: "DeviceArray | None" = None,
        columns: "DeviceArray | None" = None,
        *,
        first: int = 0,
        exported: bool = False,
    ) -> "DeviceArray":
        """A contiguous copy of the rows `indices - first` and those columns, or of all."""
        count = len(self if indices is None else indices)
        width = self.width if columns is None else len(columns)
        out = self.empty(self.gpu, (count, width)[: self.ndim], self.dtype, exported=exported)
        if out.size:
            blocks = min(-(-out.size // THREADS), 16 * self.gpu.multiprocessors)
            picks = (ABSENT if each is None else each for each in (indices, columns))
            sizes = first, count, width, self.dtype.itemsize
            self.gpu.launch(rows.take, blocks, self, *picks, *sizes, out)
        return out

    def add_up(self) -> Floats:
        """The sum of a float64 matrix's rows, in an order that its shape alone decides."""
        if len(self) == 1:
            return np.asarray(self)[0]
        out = self.empty(self.gpu, (-(-len(self) // rows.ADDED_ROWS), self.width))
        blocks = len(out) * -(-self.width // rows.ADDED_COLUMNS)
        self.gpu.launch(rows.add_up, blocks, self, len(self), self.width, out)
        with np.errstate(all="ignore"):
            return np.add.reduce(np.asarray(out))

    def survey(self) -> tuple[float, float, bool]:
        """The least value, the greatest and whether all are whole; NaN if any is not finite."""
        found = by_thread(self.gpu, rows.survey, len(self), 3, self, len(self), self.width)
        least, greatest, fractions = np.asarray(found).T
        if np.isnan(fraction := fractions.max()):
            return math.nan, math.nan, False
        return float(least.min()), float(greatest.max()), bool(fraction == 0)

    def tally(self, weights: Any, first: int, span: int) -> Floats:
        """The rows, the weight and the squared weights of each of `span` labels from `first`."""
        args = self, strided(weights), len(self), first, span
        return by_thread(self.gpu, rows.tally, len(self), 3 * span, *args).add_up().reshape(-1, 3).T


def strided(values: Any) -> Strided:
    """A `DeviceArray` as kernels take it. Anything else stands for none."""
    return values.strided if isinstance(values, DeviceArray) else ABSENT


def by_thread(gpu: Gpu, kernel: Kernel, n_rows: int, width: int, *args: Any) -> DeviceArray:
    """Run a job whose threads share out the rows, and each write a row of its last argument."""
    wanted = min(n_rows // _ROWS_PER_THREAD, _JOB_RESULTS // width) // THREADS
    blocks = max(1, min(_JOB_BLOCKS, wanted))
    gpu.launch(kernel, blocks, *args, out := DeviceArray.empty(gpu, (blocks * THREADS, width)))
    return out
