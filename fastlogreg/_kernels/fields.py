"""Group indicator columns that seldom share a row."""

import math

from .jit import Indices, IndicesOut, MatrixOut, Sparse, Vector, VectorOut, kernel
from .sparse import entry, picked_span

# A field's share of the rows, the evidence in a row outside it, and one column's rows inside it.
COVERAGE, _SURPRISE, _CLASHES = range(3)
FIELD_WIDTH = 3
# Hash collisions make a level clash with its own field, at most this share as often as with others.
_COLLISIONS = 0.1
_FULL = 0.98
# A logarithm of odds that chance does not reach.
_CONVINCING = 8.0


@kernel
def deal_rows(
    rows: Sparse,
    picked: Indices,
    names: Indices,
    starts: Indices,
    room: IndicesOut,
    out: IndicesOut,
) -> None:
    """Count `room` down for each entry of the picked rows.

    While a column has room, the row's name goes to its part of `out`, which begins at its start.
    """
    for row in range(len(picked)):
        start, stop = picked_span(rows, picked, row)
        for at in range(start, stop):
            column = entry(rows, at, len(room))[0]
            room[column] -= 1
            if room[column] >= 0:
                out[starts[column] + room[column]] = names[row]


@kernel
def assign_fields(
    rows: Sparse,
    picked: Indices,
    columns: Indices,
    counts: Indices,
    shares: Vector,
    fields: MatrixOut,
    field_of: IndicesOut,
    values: VectorOut,
) -> float:
    """Put each column in the field that its rows avoid most, or else in a new one.

    `picked` has `counts` rows for each of `columns` in turn, which fill `shares` of all rows.
    Field 0 is none, and keeps the columns with no usual value. Returns the total share of the
    columns that joined a field on convincing evidence.
    """
    first, convincing = 0, 0.0
    for turn in range(len(columns)):
        own, count = columns[turn], counts[turn]
        for field in range(len(fields)):
            fields[field, _CLASHES] = 0.0
        # Boyer and Moore's vote finds the value that most entries have.
        usual, lead = 0.0, 0
        for row in range(first, first + count):
            start, stop = picked_span(rows, picked, row)
            for at in range(start, stop):
                column, value = entry(rows, at, len(field_of))
                fields[field_of[column], _CLASHES] += 1
                if column == own:
                    usual = usual if lead else value
                    lead += 1 if value == usual else -1
        first += count
        if 2 * lead < count or usual == 0:
            continue

        best, evidence = 0, 0.0
        for field in range(1, len(fields)):
            if fields[field, COVERAGE] == 0:
                best = best or field
                break
            clashes = fields[field, _CLASHES]
            odds = clashes * math.log(_COLLISIONS) + (count - clashes) * fields[field, _SURPRISE]
            if odds > evidence:
                best, evidence = field, odds
        field_of[own], values[own] = best, usual
        fields[best, COVERAGE] += shares[turn]
        covered = min(fields[best, COVERAGE], _FULL)
        fields[best, _SURPRISE] = math.log((1 - _COLLISIONS * covered) / (1 - covered))
        convincing += shares[turn] * (evidence > _CONVINCING)
    return convincing
