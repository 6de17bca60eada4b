"""The CPU's own logistic formulas, traced on one number for each thread."""

import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .. import pointwise
from ..tile import F64, I64, Tile
from .toolkit import intrinsic

# What NVIDIA's device library has for the LLVM intrinsics that formulas call.
FUNCTIONS = {"fabs": "__nv_fabs", "fmuladd": "__nv_fma"}


class _Number(Tile):
    """A tile of one row, which is a plain float64."""

    def map(self, emit: Callable[..., Any], *operands: Any) -> Tile:
        values = (each.rows[0] if isinstance(each, Tile) else F64(float(each)) for each in operands)
        return _Number(self.builder, [emit(*values)])

    def call(self, name: str, *operands: Any) -> Tile:
        kind = ir.FunctionType(F64, [F64] * len(operands))
        function = cgutils.get_or_insert_function(self.builder.module, kind, FUNCTIONS[name])
        return self.map(lambda *values: self.builder.call(function, values), *operands)

    def __neg__(self) -> Tile:
        return -0.0 - self  # NVVM's dialect of LLVM has no fneg

    def low_bits_as_exponent(self) -> Tile:
        builder = self.builder
        shifted = builder.shl(builder.bitcast(self.rows[0], I64), I64(52))
        return _Number(builder, [builder.bitcast(shifted, F64)])


def _traced(formula: Callable[..., Tile]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return formula(*(_Number(builder, [value]) for value in values)).rows[0]

    count = len(inspect.signature(formula).parameters)
    typed = types.float64(*[types.float64] * count), emit
    # Numba takes an intrinsic's arguments from its function's signature.
    by_count = (lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed)
    return intrinsic(by_count[count - 1])


add_negative_part = _traced(pointwise.add_negative_part)
add_outside_unit = _traced(pointwise.add_outside_unit)
below = _traced(pointwise.below)
curvature = _traced(pointwise.curvature)
hinge = _traced(pointwise.hinge)
log1p = _traced(pointwise.log1p)
log_sigmoid = _traced(pointwise.log_sigmoid)
minor_odds = _traced(pointwise.minor_odds)
residual = _traced(pointwise.residual)
sigmoid = _traced(pointwise.sigmoid)
times = _traced(pointwise.times)
