"""A Dask task for each partition, and a fixed tree of tasks that adds their results up."""

import functools
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask.base import collections_to_expr, is_dask_collection
from dask.core import flatten
from dask.delayed import Delayed
from dask.task_spec import Alias, DataNode, Task, TaskRef

from .._inputs import as_array
from .._labels import read_labels
from .._storages import Given
from .batch import T, add_found, count_rows, located
from .row_order import order_of, require_same_order

_ARGUMENTS = ("X", "y", "sample_weight", "offset")
_FAN_IN = 8


class _UnalignedError(ValueError):
    """Partitions of unknown length turned out not to pair up."""


def new_name(job: str) -> str:
    return f"fastlogreg_{job}-{uuid.uuid4().hex}"


def _by_rows(name: str, value: Any) -> Any:
    """The collection, with whole rows in each partition."""
    if not (isinstance(value, da.Array) or hasattr(type(value), "to_dask_array")):
        raise TypeError(f"{name} must be a Dask array or data frame, not {type(value).__name__}.")
    if value.ndim not in ((2,) if name == "X" else (1, 2)):
        wanted = "rows and columns" if name == "X" else "one value per row"
        raise ValueError(f"{name} must have {wanted}, but has {value.ndim} dimensions.")
    split = isinstance(value, da.Array) and math.prod(value.numblocks[1:]) > 1
    return value.rechunk({1: -1}, method="tasks") if split else value


def _cut(block: Any, rows: slice) -> Any:
    return getattr(block, "iloc", block)[rows]


def _join(*blocks: Any) -> Any:
    return np.concatenate(blocks) if len(blocks) > 1 else blocks[0]


def _call(function: Callable[..., T], number: int, note: Any, *blocks: Any) -> T:
    rows = count_rows(blocks[0])
    for name, block in zip(_ARGUMENTS, blocks, strict=True):
        if count_rows(block) not in (None, rows):
            raise _UnalignedError(
                f"{name} has {count_rows(block)} rows in partition {number}, but X has {rows}. "
                "Give them known chunk sizes, or the same partitions."
            )
    with located(f"partition {number}"), np.errstate(all="ignore"):
        return function(Given(**dict(zip(_ARGUMENTS, blocks, strict=True))), note)


def _add_all(add: Callable[[T, T], T], *results: T | None) -> T | None:
    return functools.reduce(functools.partial(add_found, add), results)


class TaskGraph:
    """A graph with X's partitions, and the same rows of the other arguments."""

    def __init__(self, given: Given, n_threads: int | None, *, optimize: bool = True) -> None:
        self._options = {"num_workers": n_threads} if n_threads else {}
        self.reads = 0
        self.graph: dict[Any, Any] = {}
        self._keys: dict[str, list[Any]] = {}
        self.lengths: dict[str, Sequence[Any]] = {}  # NaN where unknown
        values = {name: getattr(given, name) for name in _ARGUMENTS}
        lazy = {name: _by_rows(name, v) for name, v in values.items() if is_dask_collection(v)}
        self._constants = {name: values[name] for name in values.keys() - lazy.keys()}
        self._include(lazy, optimize)
        self.count = len(self._keys["X"])
        # Each block with a pandas index, until the first round has compared them.
        self._indexed: dict[str, list[Any]] = {
            name: list(map(TaskRef, self._keys[name])) if name in lazy else [value]
            for name, value in values.items()
            if hasattr(type(value), "to_dask_array" if name in lazy else "iloc")
        }
        for name, value in list(self._constants.items()):
            if count_rows(value) is not None:
                self._include({name: self._spread(name, self._constants.pop(name))}, False)
        # As many partitions of unknown length nearly always pair up, which each task checks.
        if any(
            len(each) != self.count or (each != self.lengths["X"] and not self._unknown(name, "X"))
            for name, each in self.lengths.items()
        ):
            self._align()

    def _include(self, lazy: dict[str, Any], optimize: bool) -> None:
        """Optimised together, those of one kind share each read of their source."""
        for arrays in (True, False):
            names = [name for name in lazy if isinstance(lazy[name], da.Array) == arrays]
            graphs = [lazy[name] for name in names]
            keys = [each.__dask_keys__() for each in graphs]
            if optimize and names:
                graphs = [collections_to_expr(graphs).optimize()]
                keys = graphs[0].__dask_keys__()
            for each in graphs:
                self.graph.update(each.__dask_graph__())
            for name, nested in zip(names, keys, strict=True):
                self._keys[name] = own = list(flatten(nested))
                self.lengths[name] = lazy[name].chunks[0] if arrays else (math.nan,) * len(own)

    def is_stored(self, name: str) -> bool:
        """Whether its partitions are data or futures, and not computed anew in each round."""
        for key in self._keys[name]:
            node = self.graph.get(key)
            while isinstance(node, Alias) and node.target != key:
                node = self.graph.get(key := node.target)
            if isinstance(node, Task | tuple | str):
                return False
        return True

    def _unknown(self, *names: str) -> list[str]:
        return [name for name in names if math.isnan(sum(self.lengths[name]))]

    def _measure(self, *names: str) -> None:
        if unknown := self._unknown(*names):
            job = new_name("length")
            blocks = [key for name in unknown for key in self._keys[name]]
            tasks = [Task((job, at), count_rows, TaskRef(key)) for at, key in enumerate(blocks)]
            found = iter(self._compute([*tasks, Task(job, _tuple, *(t.ref() for t in tasks))]))
            for name in unknown:
                self.lengths[name] = tuple(next(found) for _ in self._keys[name])

    def _require_length(self, name: str, count: int) -> None:
        if count != (n_rows := sum(self.lengths["X"])):
            raise ValueError(f"{name} has {count} values, but X has {n_rows} rows.")

    def _spread(self, name: str, value: Any) -> Any:
        """A vector from this process, sent to the workers once."""
        self._measure("X")
        self._require_length(name, len(values := as_array(name, value)))
        if name == "y" and isinstance(value, list | tuple):
            read_labels(value, len(values), 1)  # NumPy has turned any NaN among strings into text
        chunks = (tuple(self.lengths["X"]), *values.shape[1:])
        # The graph holds the futures, and so keeps them alive.
        return da.from_array(values, chunks, name=False).persist()

    def _align(self) -> None:
        self._measure(*self._keys)
        wanted = self.lengths["X"]
        for name, lengths in self.lengths.items():
            self._require_length(name, sum(lengths))
            if lengths != wanted:
                self._keys[name] = list(self._recut(name, wanted))
                self.lengths[name] = wanted

    def _recut(self, name: str, wanted: Sequence[int]) -> Iterator[Any]:
        """The keys of new partitions of those lengths. Dask's own `rechunk` takes arrays alone."""
        keys, lengths = self._keys[name], self.lengths[name]
        cut, join, starts = new_name("cut"), new_name("join"), np.cumsum([0, *lengths])
        for number, (first, last) in enumerate(pairwise(accumulate(wanted, initial=0))):
            low = min(int(starts.searchsorted(first, "right")) - 1, len(keys) - 1)
            tasks = [
                Task(
                    (cut, number, at),
                    _cut,
                    TaskRef(keys[at]),
                    slice(max(0, first - int(starts[at])), last - int(starts[at])),
                )
                for at in range(low, max(low + 1, int(starts.searchsorted(last))))
                if lengths[at] or at == low
            ]
            tasks.append(Task((join, number), _join, *(task.ref() for task in tasks)))
            self.graph.update((task.key, task) for task in tasks)
            yield join, number

    def tasks(self, keys: Sequence[Any], function: Callable[..., Any], notes: Sequence[Any]) -> Any:
        """`function(given, note)` on each partition. It travels once to each worker."""
        shared = DataNode(new_name("function"), function)
        return [shared] + [
            Task(key, _call, shared.ref(), number, note, *map(self._block(number), _ARGUMENTS))
            for number, (key, note) in enumerate(zip(keys, notes, strict=True))
        ]

    def _block(self, number: int) -> Callable[[str], Any]:
        keys, constants = self._keys, self._constants
        return lambda name: TaskRef(keys[name][number]) if name in keys else constants[name]

    def _compute(self, tasks: list[Any]) -> Any:
        """The result of the last task, on the scheduler that the caller has set."""
        indexed, job = self._indexed if len(self._indexed) > 1 else {}, new_name("order")
        wanted = tasks[-1:] + [
            Task((job, at), order_of, block)
            if isinstance(block, TaskRef)
            else DataNode((job, at), order_of(block))
            for at, block in enumerate(chain(*indexed.values()))
        ]
        last = Task(job, _tuple, *(task.ref() for task in wanted))
        graph = self.graph | {task.key: task for task in (*tasks, *wanted, last)}
        self.reads += 1
        found = iter(Delayed(job, graph).compute(**self._options))
        result, self._indexed = next(found), {}
        require_same_order({name: [next(found) for _ in each] for name, each in indexed.items()})
        return result

    def fold(
        self, function: Callable[..., T | None], add: Callable[[T, T], T], notes: Sequence[Any]
    ) -> T | None:
        job, adding = new_name("part"), new_name("add")
        tasks = self.tasks([(job, number) for number in range(self.count)], function, notes)
        level = tasks[1:]
        while len(level) > 1:
            groups = [level[at : at + _FAN_IN] for at in range(0, len(level), _FAN_IN)]
            level = [
                Task((adding, len(tasks) + at), _add_all, add, *(task.ref() for task in group))
                for at, group in enumerate(groups)
            ]
            tasks += level
        try:
            return self._compute(tasks)
        except _UnalignedError:
            if not self._unknown(*self._keys):
                raise
        self._align()
        return self.fold(function, add, notes)


def _tuple(*values: Any) -> tuple[Any, ...]:
    return values
