"""Join a fit's labels, weights and offsets into the outcomes that kernels take."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ._data.rows import Computed, Outcomes, class_sums
from ._data.table import NOTHING, part
from ._inputs import (
    LEAST_TOTAL_WEIGHT,
    SMALL_COPY,
    optional_offsets,
    optional_per_row,
    require_finite_offsets,
    require_weights,
)
from ._labels import read_labels, require_class_count
from ._options import as_number
from ._threads import map_slices
from ._types import Array, Floats, PerRow

ClassWeight = Literal["balanced"] | Mapping[Any, float] | None
# A class with no weight, as a fold or bagging makes of a rare one, has no optimal intercept. Given
# this share of the weight it has one, with next to no chance, and moves nothing else.
_GHOST_SHARE = 1e-12
_STEP = 2**15


def class_totals(labels: Array, weights: Array, classes: int, n_threads: int | None) -> list[float]:
    def totals(rows: slice) -> tuple[Array, bool]:
        given = part(weights, rows)
        return class_sums(part(labels, rows), given, classes), not given.min(initial=0.0) >= 0

    with np.errstate(all="ignore"):
        sums, invalid = zip(*map_slices(totals, len(labels), _STEP, n_threads), strict=True)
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
