"""What each row carries besides its features."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._kernels.vectors import dot
from .._types import Array, Floats, PerRow


@dataclass(slots=True)
class Computed:
    """A vector over the rows that is never held whole."""

    compute: Callable[[slice], Array]

    def __getitem__(self, rows: slice) -> Array:
        return self.compute(rows)


@dataclass(slots=True)
class Outcomes:
    """Checked labels, weights and offsets. The last two may be `table.NOTHING`.

    For two classes a label lies in [0, 1]. For more it is an index, and offsets are by class too.
    """

    labels: PerRow
    weights: PerRow
    offsets: PerRow
    class_totals: tuple[float, ...]  # the weight on each class

    @property
    def n_outputs(self) -> int:
        """The margins of a row."""
        return 1 if len(self.class_totals) == 2 else len(self.class_totals)


def class_sums(labels: Floats, weights: Floats, classes: int) -> Floats:
    """The weight on each class. No weights stand for ones."""
    if classes > 2:
        sums = np.bincount(labels.astype(np.intp), weights if len(weights) else None, classes)
        return sums.astype(np.float64)
    if not len(weights):
        return np.array([(1 - labels).sum(), labels.sum()])
    return np.array([dot(1 - labels, weights), dot(labels, weights)])
