"""Invert an exact Hessian, leaving out each column that is a combination of earlier ones.

A Gram matrix squares the columns' condition. Where that costs digits, the weak directions are
measured again on the rows, which gives the accuracy of a QR factorisation of X.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._matrices import factor_without, inverse_root, multiply
from ..._types import Array, Floats

# A column is aliased if the earlier ones leave less than this share of it, or less than this many
# roundings of the stored values.
_ALIASED, _ROUNDINGS = 1e-10, 4
# A direction whose variance is inflated this far has lost five of its sixteen digits.
_WEAK = 1e5
# Pivots under this may be the rounding of a long sum alone.
_UNRESOLVED = 1e-11

# A Gram matrix times each row of the argument, measured on the data.
Products = Callable[[Floats], Floats]


@dataclass(slots=True)
class Whitening:
    root: Floats  # upper triangular; root @ root.T is the inverse over the columns that are kept
    dropped: Array
    weak: Array  # the columns of `root` along which a Gram matrix is not accurate
    null: Floats  # for each dropped column, one of it less its regression on the others

    def solve(self, gradient: Floats) -> Floats:
        return np.einsum("ij,j->i", self.root, np.einsum("i,ij->j", gradient, self.root))

    def without_dropped(self, values: Floats) -> Floats:
        """The same margins from the columns that are kept."""
        if not len(self.null):
            return values
        return values - np.einsum("k,kj->j", values[self.dropped], self.null)

    @property
    def log_determinant(self) -> float:
        return -2 * float(np.log(self.root.diagonal()[~self.dropped]).sum())


def remeasure(
    whitened: Floats, root: Floats, weak: Array, products: Products, n_threads: int | None
) -> None:
    """Replace the weak rows and columns of root.T @ matrix @ root."""
    if weak.any():
        rows = multiply(products(root.T[weak]), root, n_threads, triangular=True)
        whitened[weak], whitened[:, weak] = rows, rows.T


def null_of_constants(dropped: Array) -> Floats:
    """`Whitening.null` where no dropped column varies."""
    return (dropped.nonzero()[0][:, None] == np.arange(len(dropped))).astype(np.float64)


def _null_directions(upper: Floats, root: Floats, dropped: Array, n_threads: int | None) -> Floats:
    (columns,), null = dropped.nonzero(), null_of_constants(dropped)
    if len(columns):
        at = columns[varies := upper[columns, columns] > 0]
        rows = np.where(np.arange(len(root)) < at[:, None], upper[:, at].T, upper[at])
        shares = multiply(rows, root, n_threads, triangular=True)
        null[varies] -= multiply(root, shares.T, n_threads).T
    return null


def least_shares(noise: Floats) -> Floats:
    """The squared share that the others must leave of a column: lest it be weak, and aliased."""
    shares = np.empty((2, len(noise)))
    shares[0], shares[1] = 1 / _WEAK, _ALIASED**2 + (_ROUNDINGS * noise) ** 2
    return shares


def whiten(
    upper: Floats, dropped: Array, noise: Floats, products: Products, n_threads: int | None
) -> Whitening:
    """From the upper triangle of a Gram matrix, whose columns have that relative `noise`."""
    diagonal = upper.diagonal()
    sizes, noise = diagonal * least_shares(noise), _ROUNDINGS * noise
    dropped = dropped | ~(diagonal > 0)

    def invert(matrix: Floats, noise: Floats) -> tuple[Floats, Array]:
        factor = factor_without(matrix, dropped, noise, _UNRESOLVED, n_threads)
        return inverse_root(factor, dropped, n_threads), factor.lost

    while True:
        root, lost = invert(upper, noise)
        weakness, blur = np.einsum("ki,ij,ij->kj", sizes, root, root)
        if not (weak := lost | (np.maximum(weakness, blur) >= 1)).any():
            break
        whitened = np.eye(len(root))
        remeasure(whitened, root, weak, products, n_threads)
        # No other direction rests on a lost one, so these can all be judged at once.
        aliased = lost.copy()
        for at in np.flatnonzero(lost):
            explained = np.square(whitened[at, :at][~weak[:at]]).sum()
            aliased[at] = not whitened[at, at] - explained > blur[at]
        if not aliased.any():
            correction, lost = invert(whitened, np.zeros_like(noise))
            root = multiply(root, correction, n_threads, triangular=True)
            weakness, blur = np.einsum("ki,ij,ij->kj", sizes, root, root)
            if not (aliased := lost | (blur >= 1)).any():
                weak = weakness >= 1
                break
            aliased[aliased.argmax() + 1 :] = False
        dropped = dropped | aliased
        del root, whitened

    return Whitening(root, dropped, weak, _null_directions(upper, root, dropped, n_threads))
