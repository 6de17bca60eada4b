"""What a path's solvers are told, and what they hand back."""

from collections.abc import Callable
from dataclasses import dataclass

from ..._types import Array, Floats
from ..objective import NO_GRADIENT, History, Point, Result


@dataclass(slots=True)
class Limits:
    """What holds for each point."""

    tol: float
    max_iter: int
    on_step: Callable[[], None] = lambda: None

    def history(self) -> History:
        return History(self.max_iter, self.on_step)


@dataclass(slots=True)
class Stretch:
    """Points that follow each other. Only a lone one can have fallen short of its optimum."""

    parameters: Floats  # a row for each
    histories: list[list[float]]
    result: Result  # of the last
    features: Array | None = None  # those that the parameters cover, if not all

    @classmethod
    def lone(cls, result: Result, history: History) -> "Stretch":
        return cls(result.point.parameters[None], [history.values], result)

    @classmethod
    def converged(cls, parameters: Floats, histories: list[list[float]]) -> "Stretch":
        last = Point(parameters[-1], histories[-1][-1], NO_GRADIENT)
        return cls(parameters, histories, Result(last, "converged", converged=True))

    def __len__(self) -> int:
        return len(self.histories)
