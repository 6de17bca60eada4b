"""The verbs that move tiles to and from memory, and across their own lanes."""

import inspect
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .tile import F64, I32, I64, Tile, TileType, call_llvm, pack, shuffle, splat, unpack

CACHE_LINE = 64
# Rows that a sweep reads side by side: enough independent sums to hide a multiply-add's latency.
STREAMS = 4


def _convert(builder: Any, row: Any, element: Any) -> Any:
    if row.type.element == element:
        return row
    convert = builder.fpext if element == F64 else builder.fptrunc
    return convert(row, ir.VectorType(element, row.type.count))


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    positions = ir.VectorType(I32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", positions, splat(builder, builder.trunc(count, I32), lanes))


def _keep(builder: Any, row: Any, count: Any) -> Any:
    if count is None:
        return row
    return builder.select(_first_lanes(builder, count, row.type.count), row, row.type(None))


def _whole_or_part(builder: Any, count: Any, lanes: int, emit: Callable[[Any], Any]) -> Any:
    """emit(None) where `count` fills the lanes, else emit(count): masks are slow on some CPUs."""
    if count is None:
        return emit(None)
    results = []
    with builder.if_else(builder.icmp_signed(">=", count, I64(lanes)), likely=True) as branches:
        for branch, limit in zip(branches, (None, count), strict=True):
            with branch:
                results.append((emit(limit), builder.block))
    if results[0][0] is None:
        return None
    merged = builder.phi(results[0][0].type)
    for value, block in results:
        merged.add_incoming(value, block)
    return merged


class _Memory:
    """An array whose last axis is contiguous. `row` is None for a vector."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.context, self.builder = context, builder
        self.array = context.make_array(kind)(context, builder, value)
        self.shape = cgutils.unpack_tuple(builder, self.array.shape)
        self.element = context.get_data_type(kind.dtype)

    def address(self, row: Any, column: Any) -> Any:
        """`row` may also be (first, steps, spacing), which saves a product for each row."""
        builder, start = self.builder, self.array.data
        if row is not None:
            stride = builder.extract_value(self.array.strides, 0)
            first, steps, spacing = row if isinstance(row, tuple) else (row, 0, None)
            start = builder.gep(
                builder.bitcast(start, cgutils.voidptr_t), [builder.mul(first, stride)]
            )
            for _ in range(steps):
                start = builder.gep(start, [builder.mul(spacing, stride)])
            start = builder.bitcast(start, self.array.data.type)
        return builder.gep(start, [column])

    def checked(self, row: Any, column: Any, count: Any) -> Any:
        """The address of `count` elements, under Numba's bounds checks when they are on."""
        if self.context.enable_boundscheck:
            index = row
            if isinstance(row, tuple):
                index = self.builder.add(row[0], self.builder.mul(I64(row[1]), row[2]))
            last = self.builder.add(column, self.builder.sub(count, I64(1)))
            limits = [(column, self.shape[-1]), (last, self.shape[-1]), (index, self.shape[0])]
            for at, size in limits[: 2 if row is None else 3]:
                cgutils.do_boundscheck(self.context, self.builder, at, size)
        return self.address(row, column)

    def strided(self, row: Any, column: Any, checked: bool = True) -> Any:
        """The address of one element, whatever the strides."""
        builder = self.builder
        if checked:
            self.checked(row, column, I64(1))
        start = builder.bitcast(self.address(row, I64(0)), cgutils.voidptr_t)
        across = builder.mul(column, builder.extract_value(self.array.strides, 1))
        return builder.bitcast(builder.gep(start, [across]), self.array.data.type)

    def _pointer(self, row: Any, column: Any, vector: Any, count: Any) -> Any:
        address = self.checked(row, column, I64(vector.count) if count is None else count)
        return self.builder.bitcast(address, vector.as_pointer())

    def read(self, row: Any, column: Any, wanted: Any, count: Any) -> Any:
        builder, vector = self.builder, ir.VectorType(self.element, wanted.count)
        pointer = self._pointer(row, column, vector, count)
        if count is None:
            values = builder.load(pointer, align=1)
        else:
            arguments = (pointer, I32(1), _first_lanes(builder, count, vector.count), vector(None))
            values = call_llvm(builder, "llvm.masked.load.{}.p0", vector, vector, *arguments)
        return _convert(builder, values, wanted.element)

    def write(self, row: Any, column: Any, values: Any, count: Any) -> None:
        builder, values = self.builder, _convert(self.builder, values, self.element)
        pointer = self._pointer(row, column, values.type, count)
        if count is None:
            builder.store(values, pointer, align=1)
        else:
            arguments = (values, pointer, I32(1), _first_lanes(builder, count, values.type.count))
            call_llvm(builder, "llvm.masked.store.{}.p0", values.type, ir.VoidType(), *arguments)

    def add(self, row: Any, column: Any, values: Any) -> None:
        values = _convert(self.builder, values, F64)
        before = self.read(row, column, values.type, None)
        self.write(row, column, self.builder.fadd(before, values), None)


def _intrinsic(named_like: Callable[..., Any], define: Callable[..., Any]) -> Callable[..., Any]:
    """Numba takes an intrinsic's name and parameters from its definition."""
    define.__name__ = named_like.__name__
    define.__signature__ = inspect.signature(named_like)  # type: ignore[attr-defined]
    return cast("Callable[..., Any]", intrinsic(prefer_literal=True)(define))


def _verb(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make an intrinsic of `emit(builder, *arguments)`; `result` maps argument types to its type.

    Tiles arrive as Tile, arrays as _Memory, None as None, and the rest as LLVM values.
    """

    def decorate(emit: Callable[..., Any]) -> Callable[..., Any]:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def argument(kind: Any, value: Any) -> Any:
                if isinstance(kind, types.Array):
                    return _Memory(context, builder, kind, value)
                return None if kind == types.none else unpack(builder, kind, value)

            emitted = emit(builder, *map(argument, signature.args, values))
            return context.get_dummy_value() if emitted is None else pack(builder, emitted)

        return _intrinsic(emit, lambda _, *kinds: (result(*kinds)(*kinds), lower))

    return decorate


def _like_first(*kinds: Any) -> Any:
    return kinds[0]


def _one_row(tile: TileType, *kinds: Any) -> Any:
    return TileType(tile.dtype, 1, tile.lanes)


def _nothing(*kinds: Any) -> Any:
    return types.none


def _zero_tile(shape: Callable[..., TileType]) -> Callable[..., Any]:
    def define(context: Any, *kinds: Any) -> Any:
        tile = shape(context, *kinds)
        return tile(*kinds), lambda context, *_: context.get_constant_null(tile)

    return _intrinsic(shape, define)


@_zero_tile
def zeros(context: Any, rows: Any, lanes: Any) -> TileType:
    """A float64 tile of constant shape. Loads take such a tile to say what shape they fill."""
    return TileType(types.float64, rows.literal_value, lanes.literal_value)


@_zero_tile
def zeros_of(context: Any, array: Any, rows: Any, size: Any) -> TileType:
    """A tile of the array's float type, with rows of `size` bytes."""
    return TileType(array.dtype, rows.literal_value, 8 * size.literal_value // array.dtype.bitwidth)


@_verb(lambda tile: types.int64)
def lane_count(builder: Any, tile: Tile) -> Any:
    return I64(tile.rows[0].type.count)


@_verb(lambda tile: types.int64)
def row_count(builder: Any, tile: Tile) -> Any:
    return I64(len(tile.rows))


@_verb(_one_row)
def load(builder: Any, like: Tile, array: _Memory, row: Any, start: Any, count: Any) -> Tile:
    """One row. With a count, lanes past it are zero and are not read."""
    wanted = like.rows[0].type
    values = _whole_or_part(
        builder, count, wanted.count, lambda limit: array.read(row, start, wanted, limit)
    )
    return Tile(builder, [values])


@_verb(_nothing)
def store(builder: Any, tile: Tile, array: _Memory, row: Any, start: Any, count: Any) -> None:
    """Write a one-row tile, or its first `count` lanes."""
    values = tile.rows[0]
    _whole_or_part(
        builder, count, values.type.count, lambda limit: array.write(row, start, values, limit)
    )


def _rows_from(builder: Any, table: _Memory, first: Any, spacing: Any, count: int) -> list[Any]:
    if spacing is not None:
        return [(first, steps, spacing) for steps in range(count)]
    last, rows = builder.sub(table.shape[0], I64(1)), [first]
    while len(rows) < count:
        at = builder.add(rows[-1], I64(1))
        rows.append(builder.select(builder.icmp_signed(">", at, last), last, at))
    return rows


@_verb(_like_first)
def load_rows(
    builder: Any, like: Tile, table: _Memory, row: Any, spacing: Any, column: Any, count: Any
) -> Tile:
    """Rows that lie `spacing` apart. For None they are adjacent, and stop at the table's last."""
    rows = _rows_from(builder, table, row, spacing, len(like.rows))
    return Tile(builder, [table.read(at, column, like.rows[0].type, count) for at in rows])


def _registers(builder: Any, strip: Tile, column: Any) -> list[Any]:
    """Where each row of the tile starts, when they lie end to end from `column`."""
    return [builder.add(column, I64(at * row.type.count)) for at, row in enumerate(strip.rows)]


@_verb(_like_first)
def load_strip(builder: Any, like: Tile, table: _Memory, row: Any, column: Any) -> Tile:
    """Part of one row, folded into a tile. Unlike a row of lanes, it may fill three registers."""
    starts = _registers(builder, like, column)
    return Tile(builder, [table.read(row, at, like.rows[0].type, None) for at in starts])


@_verb(_like_first)
def add_outer(builder: Any, sums: Tile, strip: Tile, table: _Memory, row: Any, column: Any) -> Tile:
    """Add the strip, times one value of each adjacent row, to each strip of the sums in turn.

    Rows stop at the table's last, and any strides will do.
    """
    width, rows = len(strip.rows), []
    for step, at in enumerate(_rows_from(builder, table, row, None, len(sums.rows) // width)):
        value = builder.load(table.strided(at, column), align=1)
        factor = _convert(builder, splat(builder, value, strip.rows[0].type.count), F64)
        own = Tile(builder, sums.rows[step * width : (step + 1) * width])
        rows += strip.times_plus(Tile(builder, [factor]), own).rows
    return Tile(builder, rows)


@_verb(_nothing)
def add_strips_to(
    builder: Any, sums: Tile, strip: Tile, out: _Memory, row: Any, column: Any
) -> None:
    """Add the strips of `add_outer` to consecutive rows."""
    starts = _registers(builder, strip, column)
    for index, values in enumerate(sums.rows):
        step, across = divmod(index, len(starts))
        out.add(builder.add(row, I64(step)), starts[across], values)


def _down_column(
    builder: Any, tile: Tile, table: _Memory, row: Any, column: Any, count: Any
) -> Any:
    """Each lane and its address, from the last. Those past `count` repeat the one before."""
    last = builder.sub(count, I64(1))
    for at in reversed(range(tile.rows[0].type.count)):
        steps = builder.select(builder.icmp_signed("<", last, I64(at)), last, I64(at))
        yield I32(at), table.checked((row, 1, steps), column, I64(1))


@_verb(_like_first)
def load_across(
    builder: Any, like: Tile, table: _Memory, row: Any, column: Any, count: Any
) -> Tile:
    """A one-row tile, with one value of `count` adjacent rows along its lanes."""
    values = ir.VectorType(table.element, like.rows[0].type.count)(None)
    for at, address in _down_column(builder, like, table, row, column, count):
        values = builder.insert_element(values, builder.load(address, align=1), at)
    return Tile(builder, [_convert(builder, values, F64)])


@_verb(_nothing)
def store_across(
    builder: Any, tile: Tile, table: _Memory, row: Any, column: Any, count: Any
) -> None:
    """The inverse of `load_across`."""
    values = _convert(builder, tile.rows[0], table.element)
    for at, address in _down_column(builder, tile, table, row, column, count):
        builder.store(builder.extract_element(values, at), address)


@_verb(_like_first)
def load_down(builder: Any, like: Tile, array: _Memory, row: Any, start: Any) -> Tile:
    """Consecutive values, each filling one row of the tile."""
    address = array.checked(row, start, I64(len(like.rows)))
    values = [builder.load(builder.gep(address, [I64(at)])) for at in range(len(like.rows))]
    return Tile(builder, [splat(builder, value, like.rows[0].type.count) for value in values])


def _per_stream(builder: Any, start: Any, spacing: Any, count: Any) -> tuple[list[Any], Any]:
    """Where each stream starts, and how many of `count` dealt values the first of them holds."""
    starts = [builder.add(start, builder.mul(spacing, I64(at))) for at in range(STREAMS)]
    return starts, count and builder.udiv(builder.add(count, I64(STREAMS - 1)), I64(STREAMS))


def _zip(builder: Any, first: Any, second: Any) -> Any:
    lanes = first.type.count
    return shuffle(builder, first, second, [at // 2 + at % 2 * lanes for at in range(2 * lanes)])


@_verb(_one_row)
def load_dealt(
    builder: Any, like: Tile, vector: _Memory, start: Any, spacing: Any, count: Any
) -> Tile:
    """Like `load`, but dealt in turn from streams `spacing` apart, unless that is None."""
    wanted = like.rows[0].type

    def emit(limit: Any) -> Any:
        if spacing is None:
            return vector.read(None, start, wanted, limit)
        starts, each = _per_stream(builder, start, spacing, limit)
        part = ir.VectorType(F64, wanted.count // STREAMS)
        a, b, c, d = (vector.read(None, at, part, each) for at in starts)
        return _keep(builder, _zip(builder, _zip(builder, a, c), _zip(builder, b, d)), limit)

    return Tile(builder, [_whole_or_part(builder, count, wanted.count, emit)])


@_verb(_nothing)
def store_dealt(
    builder: Any, tile: Tile, vector: _Memory, start: Any, spacing: Any, count: Any
) -> None:
    """The inverse of `load_dealt`."""
    values = tile.rows[0]

    def emit(limit: Any) -> None:
        if spacing is None:
            vector.write(None, start, values, limit)
            return
        starts, each = _per_stream(builder, start, spacing, limit)
        # The first stream goes last, as it alone counts when the spacing is zero.
        for stream, at in reversed(list(enumerate(starts))):
            picks = list(range(stream, values.type.count, STREAMS))
            vector.write(None, at, shuffle(builder, values, values, picks), each)

    _whole_or_part(builder, count, values.type.count, emit)


@_verb(_nothing)
def add_to(builder: Any, tile: Tile, array: _Memory, row: Any, start: Any) -> None:
    """Add a tile to consecutive rows of a float64 array."""
    for step, values in enumerate(tile.rows):
        array.add(None if row is None else builder.add(row, I64(step)), start, values)


@_verb(_one_row)
def weighted_row_sum(builder: Any, tile: Tile, weights: Tile) -> Tile:
    """The sum of the rows of tile * weights."""
    sums = Tile(builder, tile.rows[:1]) * Tile(builder, weights.rows[:1])
    for row, weight in zip(tile.rows[1:], weights.rows[1:], strict=True):
        sums = Tile(builder, [row]).times_plus(Tile(builder, [weight]), sums)
    return sums


def _lane_sums(builder: Any, tile: Tile) -> Any:
    def add_picks(first: Any, second: Any, left: list[int], distance: int) -> Any:
        right = [lane + distance for lane in left]
        return builder.fadd(*(shuffle(builder, first, second, picks) for picks in (left, right)))

    rows = tile.rows
    while (lanes := rows[0].type.count) > len(rows):
        rows = [add_picks(row, row, list(range(lanes // 2)), lanes // 2) for row in rows]
    # A transpose with the additions folded in, by the shuffles that are cheapest on x86 and Arm.
    span = 1
    while len(rows) > 1:
        picks = [lane - span + lanes if lane & span else lane for lane in range(lanes)]
        rows = [add_picks(rows[at], rows[at + 1], picks, span) for at in range(0, len(rows), 2)]
        span *= 2
    return rows[0]


@_verb(lambda tile: TileType(tile.dtype, 1, tile.rows))
def lane_sums(builder: Any, tile: Tile) -> Tile:
    """One row that holds the sum of each row, in a fixed order."""
    return Tile(builder, [_lane_sums(builder, tile)])


@_verb(lambda tile: tile.dtype)
def total(builder: Any, tile: Tile) -> Any:
    """The sum of a one-row tile."""
    return builder.extract_element(_lane_sums(builder, tile), I32(0))


@_verb(lambda tile, lane: tile.dtype)
def lane(builder: Any, tile: Tile, index: Any) -> Any:
    return builder.extract_element(tile.rows[0], index)


@_verb(_like_first)
def keep_first(builder: Any, tile: Tile, count: Any) -> Tile:
    """A one-row tile, with zero in every lane past `count`."""
    return Tile(builder, [_keep(builder, tile.rows[0], count)])


@_verb(lambda first, second: TileType(first.dtype, 1, 2 * first.lanes))
def interleave(builder: Any, first: Tile, second: Tile) -> Tile:
    return Tile(builder, [_zip(builder, first.rows[0], second.rows[0])])


def _prefetch(builder: Any, address: Any) -> None:
    address = builder.bitcast(address, cgutils.voidptr_t)
    signature = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [address, I32(0), I32(3), I32(1)])


@_verb(_nothing)
def prefetch(builder: Any, array: _Memory, row: Any, column: Any) -> None:
    """Ask for a cache line. Any address is allowed."""
    _prefetch(builder, array.address(row, column))


@_verb(_nothing)
def prefetch_past(builder: Any, table: _Memory, row: Any, column: Any, distance: Any) -> None:
    """The same, so many bytes past an element of a table with any strides."""
    address = builder.bitcast(table.strided(row, column, checked=False), cgutils.voidptr_t)
    _prefetch(builder, builder.gep(address, [distance]))


@_verb(_nothing)
def prefetch_rows(
    builder: Any, like: Tile, table: _Memory, row: Any, spacing: Any, column: Any
) -> None:
    """The same in each of the rows of `load_rows`."""
    for at in _rows_from(builder, table, row, spacing, len(like.rows)):
        _prefetch(builder, table.address(at, column))


@_verb(lambda index: types.int64)
def opaque(builder: Any, index: Any) -> Any:
    """The index, hidden from the optimiser, which then leaves the loop that it steps as written.

    Tile loops are short and already wide: unrolling them costs more than it saves.
    """
    return builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [index], side_effect=False)


@_verb(lambda flag, index: types.int64 if flag == types.none else types.none)
def none_if(builder: Any, flag: Any, index: Any) -> Any:
    """None if the flag is set, else the index. Unlike a branch, it settles the type at once."""
    return index if flag is None else None


@intrinsic(prefer_literal=True)
def _stack_vector(context: Any, size: Any) -> Any:
    kind = types.Array(types.float64, 1, "C")

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            memory = builder.alloca(ir.ArrayType(F64, size.literal_value))
        memory.align = CACHE_LINE
        array = context.make_array(kind)(context, builder)
        data = builder.bitcast(memory, F64.as_pointer())
        context.populate_array(
            array,
            data=data,
            shape=[I64(size.literal_value)],
            strides=[I64(8)],
            itemsize=I64(8),
            meminfo=None,
        )
        return array._getvalue()

    return kind(size), lower


# An uninitialised float64 vector of constant size, which lives until the kernel returns.
stack_vector = cast("Callable[[int], Any]", _stack_vector)
