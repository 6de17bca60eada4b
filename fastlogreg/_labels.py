"""Turn a fit's labels and weights into the outcomes that kernels take."""

import itertools
import math
import numbers
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ._data.rows import Computed, Outcomes, class_sums
from ._data.table import NOTHING, is_kernel_vector, part
from ._inputs import (
    LEAST_TOTAL_WEIGHT,
    SMALL_COPY,
    as_array,
    as_number,
    is_frame,
    is_missing,
    one_per_row,
    optional_offsets,
    optional_per_row,
    require_each,
    require_finite_offsets,
    require_unit_interval,
    require_weights,
)
from ._threads import map_slices
from ._types import Array, Floats, PerRow

ClassWeight = Literal["balanced"] | Mapping[Any, float] | None
# The classes, each row's label, and the count of each class (None for proportions).
Encoded = tuple[Array, Array, list[int] | None]

# Looking a label up costs about as much as sweeping the second number of elements.
_STEP, _CODE_COST = 2**17, 4
# A matrix over pairs of classes must fit in memory. More are most likely a measurement.
_MAX_CLASSES = 4096
# Up to this many strings, comparing them as Python objects is as quick as asking their library.
_FEW_LABELS = 2000
# A class with no weight, as a fold or bagging makes of a rare one, has no optimal intercept. Given
# this share of the weight it has one, with next to no chance, and moves nothing else.
_GHOST_SHARE = 1e-12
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


def class_totals(labels: Array, weights: Array, classes: int, n_threads: int | None) -> list[float]:
    def totals(rows: slice) -> tuple[Array, bool]:
        given = part(weights, rows)
        return class_sums(part(labels, rows), given, classes), not given.min(initial=0.0) >= 0

    with np.errstate(all="ignore"):
        sums, invalid = zip(*map_slices(totals, len(labels), _STEP // 4, n_threads), strict=True)
        by_class = np.sum(sums, axis=0).tolist()
    if any(invalid) or not LEAST_TOTAL_WEIGHT <= sum(by_class) < math.inf:
        require_weights(weights, sum(by_class))
    return by_class


def class_factors(
    class_weight: ClassWeight, classes: list[Any], totals: list[float]
) -> list[float]:
    """The factor on each class's rows, whose weights sum to its total."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        share = sum(totals) / sum(total > 0 for total in totals)
        return [total and share / total for total in totals]
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"class_weight must be None, 'balanced' or a mapping from class to weight, not "
            f"{class_weight!r}."
        )
    for label in class_weight:
        if label not in classes:
            raise ValueError(f"class_weight names {label!r}, but the classes are {classes}.")
    return [
        as_number(f"class_weight[{label!r}]", class_weight.get(label, 1.0), least=0)
        for label in classes
    ]


def with_ghosts(labels: Floats, weights: Floats, absent: Array, usable: Floats = NOTHING) -> Floats:
    """The weights, with a trace on the `absent` classes' rows, of those that are `usable`."""
    # A proportion belongs to both of its classes.
    ghosts = absent[labels.astype(np.intp)] | absent[np.ceil(labels).astype(np.intp)]
    if usable is not NOTHING:
        ghosts &= usable > 0
    return np.where(ghosts, _GHOST_SHARE * weights.sum() / np.count_nonzero(ghosts), weights)


def _require_all(name: str, classes: list[Any], totals: list[float]) -> None:
    for label, total in zip(classes, totals, strict=True):
        if total == 0:
            raise ValueError(f"{name} leaves class {label!r} with no weight. Each needs some.")
    if not LEAST_TOTAL_WEIGHT <= sum(totals) < math.inf:
        raise ValueError(
            f"{name} is too large or too small: the total is {sum(totals):g}. Rescale it."
        )


def weigh_classes(
    class_weight: ClassWeight, classes: Array, totals: list[float], proportions: bool
) -> tuple[list[float] | None, list[float]]:
    """Any factor on each class's rows, and the checked totals with it."""
    _require_all("sample_weight", names := classes.tolist(), totals)
    if class_weight is None:
        return None, totals
    if proportions:
        raise ValueError("class_weight needs classes, but y holds proportions.")
    factors = class_factors(class_weight, names, totals)
    totals = [total * factor for total, factor in zip(totals, factors, strict=True)]
    _require_all("class_weight", names, totals)
    return factors, totals


def combined_weights(labels: Array, given: Array, factors: list[float] | None) -> PerRow:
    if factors is None:
        return given

    def combined(rows: slice) -> Array:
        by_class = np.take(factors, labels[rows].astype(np.intp))
        return by_class if given is NOTHING else by_class * given[rows]

    return Computed(combined)


def read_outcomes(
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    class_weight: ClassWeight,
    offset: ArrayLike | None,
    n_rows: int,
    n_threads: int | None,
) -> tuple[Array, Outcomes]:
    """The sorted classes, and the checked outcomes."""
    classes, labels, counts = read_labels(y, n_rows, n_threads)
    require_class_count(classes)
    given = optional_per_row("sample_weight", sample_weight, n_rows)
    offsets = optional_offsets(offset, n_rows, 1 if len(classes) == 2 else len(classes))
    require_finite_offsets(offsets)
    if given is NOTHING and counts is not None:
        totals = list(map(float, counts))
    else:
        totals = class_totals(labels, given, len(classes), n_threads)
    factors, totals = weigh_classes(class_weight, classes, totals, counts is None)
    weights = combined_weights(labels, given, factors)

    def held(values: PerRow) -> PerRow:
        return (
            part(values, slice(0, n_rows)) if n_rows * (len(classes) - 1) <= SMALL_COPY else values
        )

    return classes, Outcomes(held(labels), held(weights), held(offsets), tuple(totals))
