"""What each row carries besides its features."""

from collections.abc import Callable
from dataclasses import dataclass

from .._types import Array, PerRow


@dataclass(slots=True)
class Computed:
    """A vector over the rows that is never held whole."""

    compute: Callable[[slice], Array]

    def __getitem__(self, rows: slice) -> Array:
        return self.compute(rows)


@dataclass(slots=True)
class Outcomes:
    """Checked labels in [0, 1], weights and offsets. The last two may be `table.NOTHING`."""

    labels: PerRow
    weights: PerRow
    offsets: PerRow
    class_totals: tuple[float, float]  # the weight on label 0 and on label 1
