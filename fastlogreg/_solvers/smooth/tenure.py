"""How a fit has fared under its present preconditioner."""

import math

from ..._data.protocol import Data
from ..objective import ROUNDING

# The rate comes from the objective's falls over two runs of steps, of these lengths.
_SHORTEST_RUN, _LONGEST_RUN = 3, 10


class Tenure:
    def __init__(self, data: Data, value: float) -> None:
        self._data, self._rows_read, self._values = data, data.rows_read, [value]
        self.age = 0
        self.rate = 0.0  # the factor on the gap in each step

    def note_step(self, value: float, shrinkage: float) -> None:
        """Hear the new objective, and the step's factor on the decrement."""
        self._values.append(value)
        self.age += 1
        # Decrements are erratic in a slow method, so the objective's own falls serve once they can.
        if (run := min(self.age // 2, _LONGEST_RUN)) >= _SHORTEST_RUN:
            old, middle, new = self._values[-1 - 2 * run :: run]
            if min(old - middle, middle - new) > 1e3 * ROUNDING * new:
                self.rate = ((middle - new) / (old - middle)) ** (1 / run)
                return
        weight = max(0.1, min(1.0, 3 / self.age))
        self.rate = max(self.rate, 1e-300) ** (1 - weight) * max(shrinkage, 0.0) ** weight

    def fall(self, steps: int) -> float:
        """How far the objective has fallen in the last so many steps, as a share of itself."""
        return self._values[max(0, self.age - steps)] / max(self._values[-1], 1e-300) - 1

    def passes_per_step(self) -> float:
        """Over 1 where the line search keeps cutting steps short."""
        passes = (self._data.rows_read - self._rows_read) / self._data.n_rows
        return max(1.0, passes / (self.age + 1))


def steps_needed(rate: float, decrement: float, wanted: float) -> float:
    """The steps that bring the decrement down to `wanted`, if each shrinks it by `rate`."""
    if not 0 < wanted < decrement < math.inf or not rate > 0:
        return 0.0
    return math.log(wanted / decrement) / math.log(min(rate, 0.99))
