"""The Hessian of three or more classes, from the Gram matrix of the rows p ⊗ x."""

from .jit import MatrixOut, kernel


@kernel
def from_pair_products(matrix: MatrixOut, classes: int, width: int) -> None:
    """Turn that matrix's upper triangle into the Hessian's, in place.

    A diagonal block is the sum of its row's others, which unlike p - p² never cancels. Curvature is
    added where all classes move together; no gradient points that way, so no step changes.
    """
    size = classes * width
    for own in range(0, size, width):
        for row in range(width):
            matrix[own + row, own : own + width] = 0.0
    for own in range(0, size, width):
        for other in range(own + width, size, width):
            for row in range(width):
                first, second = matrix[own + row][own:], matrix[other + row][other:]
                pairs = matrix[own + row][other:]
                for column in range(width):
                    value = pairs[column]
                    first[column] += value
                    second[column] += value
                    pairs[column] = -value
    for column in range(width):
        together = 0.0
        for own in range(column, size, width):
            together += matrix[own, own] / classes / classes
        for own in range(column, size, width):
            for other in range(own, size, width):
                matrix[own, other] += together
