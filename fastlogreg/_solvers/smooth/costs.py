"""What each kind of work costs, and how large a square matrix may be.

Costs are rough CPU cycles worked out from the shape. No clock is read, so every run of a problem
takes the same route.
"""

import math

from ..._data.protocol import Data
from ..._linalg import gram_row_cycles

# A preconditioner that costs more passes than this is built only once the diagonal proves slow.
DEAR = 60
# From this width, float32 products save more than the risk of having to repeat them.
SINGLE_WIDTH = 96
# A square matrix is cheap up to the first width. Up to the second, it is a last resort even where
# it outgrows X. Past the third there is none.
_CHEAP_SQUARE, _BEARABLE_SQUARE, _LARGEST_SQUARE = 256, 2048, 8192
# The Python around a pass, and around a Hessian.
_PASS_OVERHEAD, _HESSIAN_OVERHEAD = 60e3, 100e3
# The solver's own work in a step.
_CYCLES_PER_PARAMETER = 30
# Up to this cost, a Hessian at every step beats the general solver's Python.
_SMALL_HESSIAN = 600e3


def n_coefficients(data: Data) -> int:
    return data.n_outputs * data.n_features


def step_cycles(data: Data) -> float:
    """A pass, with the solver's work around it."""
    return data.pass_cycles() + _PASS_OVERHEAD + _CYCLES_PER_PARAMETER * n_coefficients(data)


def factor_cycles(width: int) -> float:
    return width**3 / 30 + _HESSIAN_OVERHEAD


def can_factor(data: Data) -> bool:
    largest = min(math.sqrt(data.n_entries), _LARGEST_SQUARE)
    return n_coefficients(data) <= max(_BEARABLE_SQUARE, largest)


def is_wide(data: Data) -> bool:
    return data.n_features > max(_CHEAP_SQUARE, data.n_rows)


def is_small(data: Data) -> bool:
    size = n_coefficients(data)
    cycles = data.n_rows * gram_row_cycles(size, False) + factor_cycles(size)
    return not data.sparse and cycles <= _SMALL_HESSIAN and data.n_rows > data.n_features


def row_space_passes(data: Data) -> float:
    """The cost of solving in the row space; inf where that is no smaller, or too large."""
    if not is_wide(data) or data.sparse or data.n_rows > _LARGEST_SQUARE:
        return math.inf
    cycles = data.n_features * gram_row_cycles(data.n_rows, False) + factor_cycles(data.n_rows)
    return cycles / step_cycles(data)
