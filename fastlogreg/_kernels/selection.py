"""Copy some columns of a CSR matrix whose indices have been checked."""

import numpy as np

from .jit import FloatsOut, IndicesOut, NarrowIndices, NarrowIndicesOut, Sparse, kernel


@kernel
def keep_columns(
    rows: Sparse,
    places: NarrowIndices,
    values: FloatsOut,
    indices: NarrowIndicesOut,
    ends: IndicesOut,
) -> None:
    """`places` has each column's new index, or -1. The outputs have room for every entry."""
    count = np.uint64(0)
    for row in range(len(ends)):
        for at in range(np.uint64(rows[2][row]), np.uint64(rows[2][row + 1])):
            # Each entry is written and only the kept ones advance: a branch would be mispredicted.
            place = places[np.uint64(rows[1][at])]
            values[count], indices[count] = rows[0][at], place
            count += np.uint64(place >= 0)
        ends[row] = count
