"""Sort a fit's labels into classes."""

import itertools
import numbers
from collections import defaultdict
from typing import Any

import numpy as np

from ._data.rows import Computed
from ._data.table import is_kernel_vector
from ._inputs import (
    as_array,
    is_frame,
    is_missing,
    one_per_row,
    require_each,
    require_unit_interval,
)
from ._threads import map_slices
from ._types import Array, PerRow

# The classes, each row's label, and the count of each class (None for proportions).
Encoded = tuple[Array, Array, list[int] | None]

# Looking a label up costs about as much as sweeping the second number of elements.
_STEP, _CODE_COST = 2**17, 4
# A matrix over pairs of classes must fit in memory. More are most likely a measurement.
_MAX_CLASSES = 4096
# Up to this many strings, comparing them as Python objects is as quick as asking their library.
_FEW_LABELS = 2000
_SERIES_LIBRARIES = ("pandas", "polars", "pyarrow")


def _two_classes(y: Array, n_threads: int | None) -> tuple[Array, Array, int] | None:
    """If y has one or two values: them, a mask of the second and its count. No sort is needed."""
    first = y[:1]
    for start in range(0, len(y), _STEP):
        differs = y[start : start + _STEP] != first
        if differs[at := int(differs.argmax())]:
            break
    else:
        return first.copy(), np.zeros(len(y), bool), 0
    classes = y[[0, start + at]]
    if not classes[0] < classes[1]:
        classes = classes[::-1].copy()
    positive = np.empty(len(y), bool)

    def mark(rows: slice) -> tuple[int, int]:
        positive[rows] = matches = y[rows] == classes[1:]
        return int(np.count_nonzero(y[rows] == classes[:1])), int(np.count_nonzero(matches))

    negatives, positives = map(sum, zip(*map_slices(mark, len(y), _STEP, n_threads), strict=True))
    return (classes, positive, positives) if negatives + positives == len(y) else None


def _as_column(y: Any) -> Any:
    if not is_frame(y):
        return y
    from ._frames import only_column

    return only_column("y", y)


def as_labels(y: Any, n_rows: int) -> Array:
    labels = as_array("y", _as_column(y))
    if labels.dtype.kind in "US" and isinstance(y, list | tuple):
        # NumPy turns NaN and numbers among strings into text.
        loose = np.asarray(y, object)
        labels = labels if all(isinstance(each, str | bytes) for each in loose.flat) else loose
    labels = one_per_row("y", labels, n_rows)
    if labels.dtype.kind in "cV":
        kind = "complex values" if labels.dtype.kind == "c" else "records"
        raise TypeError(f"y must hold real numbers, booleans or strings, but holds {kind}.")
    if labels.dtype.kind in "OMmT":
        try:
            distinct = set(labels.tolist())
            if any(map(is_missing, distinct)):
                row = next(at for at, label in enumerate(labels) if is_missing(label))
                raise ValueError(f"y has a missing label ({labels[row]}) at row {row}.")
            sorted(distinct)
        except TypeError as error:
            raise TypeError(f"y has labels that cannot be sorted into classes: {error}") from None
        if any(
            isinstance(label, numbers.Number) and not isinstance(label, numbers.Integral)
            for label in distinct
        ):
            return labels.astype(np.float64)
    return labels


def require_class_count(classes: Array) -> None:
    if len(classes) == 1:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}. A fit needs rows of two.")
    if len(classes) > _MAX_CLASSES:
        raise ValueError(f"y has {len(classes)} classes, and the most is {_MAX_CLASSES}.")


def places_among(classes: Array, labels: Array) -> Array:
    # NumPy's searchsorted misreads StringDType values of over 15 bytes.
    if "T" in (classes.dtype.kind, labels.dtype.kind):
        classes, labels = classes.astype(object), labels.astype(object)
    return classes.searchsorted(labels)


def _from_codes(values: Array, codes: PerRow, n_rows: int, n_threads: int | None) -> Encoded:
    """Encode the labels `values[codes]`. The values may repeat, or go unused."""

    def count(rows: slice) -> Array:
        return np.bincount(codes[rows], minlength=len(values))

    counts = np.sum(map_slices(count, n_rows, _STEP, n_threads, _CODE_COST), axis=0)
    classes, places = np.unique(values[used := counts > 0], return_inverse=True)
    if len(classes) > 2:
        require_class_count(classes)
    by_code = np.zeros(len(values), np.uint16 if len(classes) > 2 else bool)
    by_code[used], labels = places, np.empty(n_rows, by_code.dtype)

    def mark(rows: slice) -> None:
        labels[rows] = by_code.take(codes[rows])

    map_slices(mark, n_rows, _STEP, n_threads, _CODE_COST)
    return classes, labels, np.bincount(places, counts[used]).astype(np.int64).tolist()


def _encode(y: Array, n_threads: int | None, proportions: bool) -> Encoded:
    found = _two_classes(y, n_threads)
    is_float = y.dtype.kind == "f"
    if found and (not is_float or all(float(label).is_integer() for label in found[0])):
        classes, positive, positives = found
        as_given = is_kernel_vector(y) and classes.tolist() == [0, 1]
        return classes, y if as_given else positive, [len(y) - positives, positives][: len(classes)]
    if is_float:
        require_each("y", y, np.isfinite, "finite")
        if any(map_slices(lambda at: (y[at] != np.rint(y[at])).any(), len(y), _STEP, n_threads)):
            if not proportions:
                raise ValueError("Unknown label type: continuous. y must hold classes.")
            require_unit_interval(y, "whole numbers (classes) or between 0 and 1 (proportions)")
            return np.array([0, 1]), y, None
    if y.dtype.kind in "fiu" and 0 <= y.min() <= (top := y.max()) <= _MAX_CLASSES:
        values = np.arange(int(top) + 1).astype(y.dtype)
        return _from_codes(values, Computed(lambda at: y[at].astype(np.intp)), len(y), n_threads)
    runs = map_slices(lambda at: np.unique(y[at]), len(y), _STEP, n_threads, _CODE_COST)
    require_class_count(classes := np.unique(np.concatenate(runs)))
    codes = np.empty(len(y), np.uint16)

    def mark(rows: slice) -> None:
        codes[rows] = places_among(classes, y[rows])

    map_slices(mark, len(y), _STEP, n_threads, _CODE_COST)
    return _from_codes(classes, codes, len(y), n_threads)


def _hashed_text(y: Any) -> tuple[Array, Array] | None:
    """The distinct values of a vector of Python strings, and each row's place among them.

    Hashing each once is many times faster than NumPy's comparisons of Python objects.
    """
    in_objects = isinstance(y, list | tuple) or (type(y) is np.ndarray and y.dtype.kind in "OT")
    if not (in_objects and getattr(y, "ndim", 1) == 1 and len(y) and isinstance(y[0], str)):
        return None
    places: dict[Any, int] = defaultdict(itertools.count().__next__)
    try:
        codes = np.fromiter(map(places.__getitem__, y), np.uint16, len(y))
    except (TypeError, OverflowError):  # unhashable, or too many
        return None
    if not all(isinstance(label, str) for label in places):
        return None
    return np.array(list(places), getattr(y, "dtype", None)), codes


def read_labels(y: Any, n_rows: int, n_threads: int | None, *, proportions: bool = True) -> Encoded:
    """y as the caller holds it. One class passes, as it may be a batch's."""
    y, coded = _as_column(y), None
    if n_rows > _FEW_LABELS and type(y).__module__.partition(".")[0] in _SERIES_LIBRARIES:
        from ._frames import text_codes

        y = y if (coded := text_codes(y, _MAX_CLASSES)) else as_array("y", y)
    if n_rows > _FEW_LABELS and (coded := coded or _hashed_text(y)):
        return _from_codes(coded[0], one_per_row("y", coded[1], n_rows), n_rows, n_threads)
    return _encode(as_labels(y, n_rows), n_threads, proportions)
