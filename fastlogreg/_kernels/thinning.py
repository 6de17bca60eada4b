"""Choose the rows that carry a Hessian, and weigh a Newton step on them."""

from .jit import IndicesOut, Vector, VectorOut, kernel

# Every row keeps this share of the average chance, which bounds the weight it can be given.
LEAST_CHANCE = 0.125
# Rows this far under the average importance are left out altogether.
NEGLIGIBLE = 1e-7
GOLDEN = 0.6180339887498949
# Rounds of setting aside the rows that are certain, before the rest share what is left.
ROUNDS = 4


@kernel
def thin(
    curvatures: Vector, lengths: Vector, quota: float, rows: IndicesOut, weights: VectorOut
) -> int:
    """Keep about `quota` rows, with chances in proportion to curvature * squared length.

    A kept row's weight is its curvature over its chance. Returns how many were kept.
    """
    count = len(curvatures)
    for row in range(count):
        weights[row] = curvatures[row] * lengths[row] if curvatures[row] > 0 else 0.0
    rate = 0.0
    for _ in range(ROUNDS):
        certain, rest = 0, 0.0
        for row in range(count):
            sure = weights[row] * rate >= 1 or weights[row] > 1e300
            certain += sure
            rest += 0.0 if sure else weights[row]
        before, rate = rate, max(rate, (quota - certain) / max(rest, 1e-300))
        if rate <= 1.1 * before:
            break

    average = quota / count
    kept, running, threshold = 0, 0.0, 0.5
    for row in range(count):
        chance = weights[row] * rate
        chance = (
            min(1.0, max(chance, LEAST_CHANCE * average)) if chance > NEGLIGIBLE * average else 0.0
        )
        running += chance
        # One row from each unit of chance, at a place that never falls in step with the data.
        if chance >= 1 or (chance > 0 and running >= threshold):
            rows[kept], weights[kept] = row, curvatures[row] / chance
            kept += 1
            if chance >= 1:
                running -= 1
            else:
                threshold = int(threshold) + 1 + (threshold + GOLDEN) % 1.0
    return kept


@kernel
def dual_moves(weights: Vector, curvatures: Vector, margins: Vector) -> tuple[float, float]:
    """Σ move² / curvature, and the largest |move| / curvature, for move = weight * margin."""
    divergence = largest = 0.0
    for row in range(len(weights)):
        if weights[row] > 0 and margins[row] != 0:
            move = weights[row] * margins[row]
            share = move / curvatures[row]
            divergence += share * move
            largest = max(largest, abs(share))
    return divergence, largest
