"""The tile, a few rows of a few lanes held in registers, and its arithmetic.

LLVM maps a row to as many registers as the machine needs, so widths affect speed alone.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable

F = TypeVar("F", bound=Callable[..., Any])

# As Numba will choose them. Asking its target would build that at import, which is slow.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# float64 lanes in a register. 128-bit targets take two registers at a time, to fill their pipes.
LANES = 8 if "+avx512f" in _FEATURES.split(",") else 4

I32, I64, F32, F64 = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()


class TileType(types.Type):
    def __init__(self, dtype: Any, rows: int, lanes: int) -> None:
        self.dtype, self.rows, self.lanes = dtype, rows, lanes
        super().__init__(f"Tile({dtype}, {rows}, {lanes})")


@register_model(TileType)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: TileType) -> None:
        row = ir.VectorType(manager.lookup(tile.dtype).get_value_type(), tile.lanes)
        super().__init__(manager, tile, ir.ArrayType(row, tile.rows))


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(lanes))


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
    return shuffle(builder, single, single, [0] * lanes)


def call_llvm(builder: Any, name: str, vector: Any, result: Any, *args: Any) -> Any:
    """Call the LLVM intrinsic `name`, whose {} stands for the vector type."""
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, name.format(suffix))
    return builder.call(function, args)


class Tile:
    """A tile while a formula is traced: each operation emits its instructions.

    Numbers and one-row tiles broadcast. No operation is reordered or fused.
    """

    def __init__(self, builder: Any, rows: list[Any]) -> None:
        self.builder, self.rows = builder, rows

    @property
    def narrow(self) -> bool:
        return bool(getattr(self.rows[0].type, "element", None) == F32)

    def map(self, emit: Callable[..., Any], *operands: Any) -> Tile:
        """Apply `emit` to the operands, a row at a time."""
        narrow = any(isinstance(operand, Tile) and operand.narrow for operand in operands)
        row_type = ir.VectorType(F32 if narrow else F64, self.rows[0].type.count)

        def rows_of(operand: Any) -> list[Any]:
            if isinstance(operand, Tile):
                return operand.rows
            if isinstance(operand, ir.Value):
                return [splat(self.builder, operand, row_type.count)]
            return [row_type([float(operand)] * row_type.count)]

        columns = [rows_of(operand) for operand in operands]
        height = max(map(len, columns))
        rows = [emit(*(column[at % len(column)] for column in columns)) for at in range(height)]
        return Tile(self.builder, rows)

    def call(self, name: str, *operands: Any) -> Tile:
        def emit(*rows: Any) -> Any:
            return call_llvm(self.builder, f"llvm.{name}.{{}}", rows[0].type, rows[0].type, *rows)

        return self.map(emit, *operands)

    def _compare(self, relation: str, other: Any) -> Tile:
        return self.map(functools.partial(self.builder.fcmp_ordered, relation), self, other)

    def __add__(self, other: Any) -> Tile:
        return self.map(self.builder.fadd, self, other)

    def __sub__(self, other: Any) -> Tile:
        return self.map(self.builder.fsub, self, other)

    def __rsub__(self, other: Any) -> Tile:
        return self.map(self.builder.fsub, other, self)

    def __mul__(self, other: Any) -> Tile:
        return self.map(self.builder.fmul, self, other)

    def __truediv__(self, other: Any) -> Tile:
        return self.map(self.builder.fdiv, self, other)

    def __rtruediv__(self, other: Any) -> Tile:
        return self.map(self.builder.fdiv, other, self)

    def __neg__(self) -> Tile:
        return self.map(self.builder.fneg, self)

    def __abs__(self) -> Tile:
        return self.call("fabs", self)

    def __lt__(self, other: Any) -> Tile:
        return self._compare("<", other)

    def __gt__(self, other: Any) -> Tile:
        return self._compare(">", other)

    def equals(self, other: Any) -> Tile:
        return self._compare("==", other)

    def times_plus(self, factor: Any, addend: Any) -> Tile:
        """self * factor + addend, in one rounding where the machine can."""
        return self.call("fmuladd", self, factor, addend)

    def select(self, if_true: Any, if_false: Any) -> Tile:
        return self.map(self.builder.select, self, if_true, if_false)

    def _on_bits(self, operation: Callable[[Any, Any], Any], operand: int) -> Tile:
        def emit(row: Any) -> Any:
            integers = ir.VectorType(I32 if self.narrow else I64, row.type.count)
            bits = operation(
                self.builder.bitcast(row, integers), integers([operand] * row.type.count)
            )
            return self.builder.bitcast(bits, row.type)

        return self.map(emit, self)

    def low_bits_as_exponent(self) -> Tile:
        """The power of two whose biased exponent stands in the lowest bits of each lane."""
        return self._on_bits(self.builder.shl, 23 if self.narrow else 52)

    def exponent(self) -> Tile:
        """The floor of the binary logarithm of a positive float64."""
        biased = self._on_bits(self.builder.lshr, 52)._on_bits(self.builder.or_, (1023 + 52) << 52)
        return biased - (2.0**52 + 1023)


def unpack(builder: Any, kind: Any, value: Any) -> Any:
    if not isinstance(kind, TileType):
        return value
    return Tile(builder, [builder.extract_value(value, at) for at in range(kind.rows)])


def pack(builder: Any, result: Any) -> Any:
    if isinstance(result, Tile):
        return cgutils.pack_array(builder, result.rows)
    if isinstance(result, tuple):
        return cgutils.pack_array(builder, [pack(builder, part) for part in result])
    return result


def _tallest(*kinds: Any) -> Any:
    tiles = [kind for kind in kinds if isinstance(kind, TileType)]
    return max(tiles, key=lambda tile: tile.rows, default=None)


def formula(function: F) -> F:
    """Let kernels call a function of tiles, which is traced into straight-line code.

    It returns a tile like its tallest argument, or the tuple of them that it is annotated with.
    Other formulas go on calling it as plain Python.
    """
    results = str(inspect.signature(function).return_annotation).count(",") + 1

    def typer(*kinds: Any) -> Any:
        tile = _tallest(*kinds)
        return types.UniTuple(tile, results) if tile and results > 1 else tile

    typer.pysig = inspect.signature(function)  # type: ignore[attr-defined]
    type_callable(function)(lambda context: typer)

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = map(functools.partial(unpack, builder), signature.args, values)
        return pack(builder, function(*arguments))

    return function


def _define_operator(operation: Callable[[Any, Any], Any]) -> None:
    def typer(tile: Any, other: Any) -> Any:
        return _tallest(tile, other) if isinstance(tile, TileType) else None

    type_callable(operation)(lambda context: typer)

    @lower_builtin(operation, TileType, TileType)
    @lower_builtin(operation, TileType, types.Float)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = map(functools.partial(unpack, builder), signature.args, values)
        return pack(builder, operation(*operands))


for _operation in (operator.add, operator.sub, operator.mul):
    _define_operator(_operation)


@formula
def multiply_add(first: Tile, second: Tile | float, addend: Tile | float) -> Tile:
    return first.times_plus(second, addend)
