"""What a fit says when it has not reached an optimum."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar

import numpy as np

from ._solvers.objective import Result
from ._types import Array, Floats

# A column is named if it carries the second share of the largest one's part in the separation. Any
# column can tag along where one has leaked the labels, so those under the first are set apart.
_CHIEF_SHARE, _NAMED_SHARE = 0.2, 1e-4
_MAX_NAMED, _MAX_LESSER = 10, 3

_GO_ON = ", or pass this model as init to go on"
_ADVICE = {
    "max_iter": f"it reached max_iter. Raise max_iter{_GO_ON}",
    "small_step": (
        "its steps became smaller than tol while the gradient is still large. Lower tol, or use a "
        "larger learning_rate (None picks one) and standardize=True"
    ),
    "stalled": (
        "no step lowers the objective any further, yet rounding hides whether this is the optimum. "
        "Columns may be nearly collinear; l2 > 0 cures that"
    ),
}


class ConvergenceWarning(UserWarning):
    """A fit stopped before it reached the optimum."""


class SeparationWarning(ConvergenceWarning):
    """The data has no optimum: some coefficients would grow without bound."""


_held: ContextVar[list[ConvergenceWarning] | None] = ContextVar("held", default=None)


def warn(warning: ConvergenceWarning, stacklevel: int) -> None:
    if (held := _held.get()) is None:
        warnings.warn(warning, stacklevel=stacklevel + 1)
    else:
        held.append(warning)


@contextlib.contextmanager
def restated(
    restate: Callable[[list[ConvergenceWarning]], Iterable[ConvergenceWarning]],
) -> Iterator[list[ConvergenceWarning]]:
    """Hold back the warnings of a block in a public function, and give its caller others."""
    held: list[ConvergenceWarning] = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)
    for warning in restate(held):
        warn(warning, stacklevel=4)


def one_of_each(held: list[ConvergenceWarning]) -> Iterator[ConvergenceWarning]:
    """A warning of each kind, for the many fits of a path."""
    for kind in dict.fromkeys(map(type, held)):
        first, *others = (each for each in held if type(each) is kind)
        message = str(first).replace(_GO_ON, "")
        yield kind(f"{message} That holds for {1 + len(others)} of the fits.")


def separating_columns(direction: Floats, scale: Floats, names: Sequence[str] | None) -> str:
    sizes = (
        np.ptp(by_class, axis=0)
        if len(by_class := direction.reshape(-1, len(scale))) > 1
        else np.abs(direction)
    )
    parts = np.divide(sizes, scale, out=np.zeros_like(scale), where=scale > 0)[1:]
    columns, top = np.argsort(-parts, kind="stable"), parts.max(initial=0.0)
    chief, named = (np.count_nonzero(parts > share * top) for share in (_CHIEF_SHARE, _NAMED_SHARE))

    def listed(columns: Array, most: int) -> str:
        shown = ", ".join(repr(names[at]) if names else str(at) for at in np.sort(columns[:most]))
        others = f" and {len(columns) - most} more" if len(columns) > most else ""
        return f"column{'s' * (len(columns) != 1)} {shown}{others}"

    lesser = f", and far less by {listed(columns[chief:named], _MAX_LESSER)}" * bool(named > chief)
    return f"{listed(columns[:chief], _MAX_NAMED)} of X{lesser}"


def warning_for(
    result: Result, scale: Floats, names: Sequence[str] | None, n_iter: int
) -> ConvergenceWarning | None:
    if result.separating is not None:
        return SeparationWarning(
            f"The classes are separated, in all rows or in some, by "
            f"{separating_columns(result.separating, scale, names)}. No optimum exists, and the "
            "size of those coefficients means nothing. Set l2 > 0 for a finite optimum, with no "
            "penalty_factor of 0 on those columns."
        )
    if result.converged or result.stop_reason == "callback":
        return None
    return ConvergenceWarning(
        f"The fit has not converged after {n_iter} steps: {_ADVICE[result.stop_reason]}."
    )
