"""The logistic maths of one margin, written once, without branches, over tiles.

All of it starts from the `odds` of the less likely label, exp(-|margin|). They lie in [0, 1], so
nothing overflows, and tiny probabilities and losses keep their relative accuracy.
"""

import math
from typing import NamedTuple

from .tile import Tile, formula


class _Format(NamedTuple):
    """What exp must know of a float type."""

    ln2_high: float  # so few bits that its product with an exponent is exact
    ln2_low: float
    underflow: float  # exp(-x) rounds to zero from here on
    rounder: float  # adding it rounds to an integer, and leaves its biased exponent in the low bits
    terms: int


# 2^k is built 2^64 too large and the polynomial is as much too small, so subnormals round once.
_HEADROOM = 64
_DOUBLE = _Format(0.6931471803691238, 1.9082149292705877e-10, 746.0, 1.5 * 2**52 + 1023, 12)
_SINGLE = _Format(0.693145751953125, 1.4286068203094173e-06, 104.0, 1.5 * 2**23 + 127, 8)

# Chebyshev fit (mpmath.chebyfit) of (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2, then 1 + r.
_EXP = (
    2.510038549551032e-08,
    2.7620088445409746e-07,
    2.7557268459997064e-06,
    2.4801521295954376e-05,
    0.00019841269863053618,
    0.0013888888917213717,
    0.008333333333330062,
    0.04166666666662413,
    0.16666666666666669,
    0.5000000000000001,
    1.0,
    1.0,
)
# Chebyshev fit of (2 atanh(s) / s - 2) / s^2, in s^2, for s <= 1/3.
_ATANH = (
    0.1616404561194353,
    0.08800738486144674,
    0.12001072809590713,
    0.13314144209654935,
    0.15385570064958623,
    0.18181789436132859,
    0.22222222717427864,
    0.2857142856710876,
    0.40000000000014585,
    0.6666666666666666,
)


def _polynomial(x: Tile, coefficients: tuple[float, ...], scale: float = 1.0) -> Tile:
    """The small terms go in pairs, which halves the chain of steps. The last two go singly."""
    *paired, linear, constant = (each * scale for each in coefficients)
    square, value = x * x, x.times_plus(paired[0], paired[1])
    for odd, even in zip(paired[2::2], paired[3::2], strict=True):
        value = value.times_plus(square, x.times_plus(odd, even))
    return value.times_plus(x, linear).times_plus(x, constant)


@formula
def minor_odds(margin: Tile) -> Tile:
    """exp(-|margin|). NaN stays NaN."""
    high, low, underflow, rounder, terms = _SINGLE if margin.narrow else _DOUBLE
    size = abs(margin)
    size = (size > underflow).select(underflow, size)
    rounded = size.times_plus(-1 / math.log(2), rounder + _HEADROOM)
    exponent = rounded - (rounder + _HEADROOM)
    remainder = exponent.times_plus(-low, exponent.times_plus(-high, -size))
    return _polynomial(remainder, _EXP[-terms:], 2.0**-_HEADROOM) * rounded.low_bits_as_exponent()


@formula
def log1p(odds: Tile) -> Tile:
    """log(1 + odds) on [0, 1], as 2 atanh(s), arranged so that the leading term is exact."""
    s = odds / (odds + 2.0)
    square = s * s
    return s.times_plus(square.times_plus(_polynomial(square, _ATANH), -odds), odds)


@formula
def compound(accumulated: Tile, odds: Tile) -> Tile:
    """(1 + accumulated)(1 + odds) - 1: one log1p then serves many rows, tiny losses included."""
    return accumulated.times_plus(odds, accumulated + odds)


@formula
def sigmoid(margin: Tile, odds: Tile) -> Tile:
    return (margin < 0.0).select(odds, 1.0) / (odds + 1.0)


@formula
def log_sigmoid(margin: Tile, odds: Tile) -> Tile:
    return (margin > 0.0).select(0.0, margin) - log1p(odds)


@formula
def curvature(odds: Tile) -> Tile:
    """p (1 - p), the second derivative of the loss in the margin."""
    denominator = odds + 1.0
    return odds / (denominator * denominator)


@formula
def times(weight: Tile, value: Tile) -> Tile:
    """weight * value, where a zero weight cancels even an infinite value."""
    return weight.equals(0.0).select(0.0, weight * value)


def _miss(margin: Tile, label: Tile) -> Tile:
    """The likelier label, less the true one."""
    return (margin < 0.0).select(0.0, 1.0) - label


@formula
def hinge(margin: Tile, label: Tile) -> Tile:
    """The loss, less log1p(odds). Never negative, so the two do not cancel."""
    return times(_miss(margin, label), margin)


@formula
def residual(margin: Tile, label: Tile, odds: Tile) -> Tile:
    """p - label, the derivative of the loss in the margin."""
    minor = odds / (odds + 1.0)
    return _miss(margin, label) - (margin < 0.0).select(-minor, minor)


@formula
def add_negative_part(accumulated: Tile, value: Tile) -> Tile:
    """Stays zero while no value is negative or NaN."""
    return accumulated + (value > 0.0).select(0.0, value)


@formula
def add_outside_unit(accumulated: Tile, label: Tile) -> Tile:
    """Stays zero while every label lies in [0, 1]."""
    return add_negative_part(accumulated, label.times_plus(-label, label))


@formula
def below(margin: Tile, top: Tile) -> Tile:
    """margin - top, which is zero where they are equal, even at infinity."""
    return margin.equals(top).select(0.0, margin - top)


@formula
def larger(first: Tile, second: Tile) -> Tile:
    return (first > second).select(first, second)


@formula
def where_equal(first: Tile, second: float, if_so: Tile, if_not: Tile) -> Tile:
    return first.equals(second).select(if_so, if_not)


@formula
def top_chance(others: Tile) -> Tile:
    """The probability of the likeliest class, from the sum of the others' odds against it."""
    return 1.0 / (others + 1.0)


@formula
def top_loss(others: Tile) -> Tile:
    """log1p of that sum, which may pass 1."""
    large = others > 1.0
    halvings = large.select((others + 1.0).exponent(), 0.0)
    factor = (_DOUBLE.rounder - halvings).low_bits_as_exponent()
    return halvings.times_plus(math.log(2), log1p(others.times_plus(factor, factor - 1.0)))
