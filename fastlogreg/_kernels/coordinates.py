"""Coordinate descent on the loss's quadratic model, a column of X at a time.

`columns` is laid out as CSR rows are, starts with a column of ones, and has no indices if it is
dense. Matrices over the rows of X have a row for each output. A step's `moves` are what it adds to
each margin; with three or more classes, one more row holds their mean under the `chances`.
"""

import math
from typing import Any

import numpy as np

from .jit import IndicesOut, Matrix, MatrixOut, Sparse, helper, inner, kernel
from .penalty import LASSO, RIDGE, UPPER, best_value, fall, is_inside, room, strength
from .simd import lane, lane_sums, load, opaque, prefetch, store, zeros
from .tile import LANES, multiply_add

# The rows of `state`, which has a column for each parameter. The last three start at zero.
VALUE, START, GRADIENT, DAMPING, MOMENTUM, _SWEPT, _SUM, _OWN = range(8)
STATE_ROWS = 8
# `moves` stacks those of the step so far, of the momentum, of the last sweep and of a trial.
STEPS = 4
# A zero is worth another visit while its slope is over this share of its lasso.
NEAR = 0.9

_WIDE = 4 * LANES
# The rows of a sparse column are too scattered for the CPU to predict, once they outgrow L2.
_AHEAD, _CACHED_ROWS = 24, 2**15
# Centring by subtraction leaves rounding under this share of the sum of squares.
_LEAST_VARIANCE = 1e-12
# Two steps whose angle has a squared sine under this are taken for one.
_PARALLEL = 1e-8
# An extrapolation that kinks spoil is shortened and tried again.
_TRIALS, _SHRINK = 3, 0.3


@helper
def _span(columns: Any, column: int) -> tuple[Any, Any, float]:
    """The range of a column's entries, and its centre."""
    return np.uint64(columns[2][column]), np.uint64(columns[2][column + 1]), columns[3][column]


@helper
def _sums(columns: Any, column: int, vector: Any) -> tuple[float, float]:
    """Of x * vector, and of x² * vector, which is compiled away where it is not used."""
    entry, stop, center = _span(columns, column)
    if len(columns[1]) > 0:
        first = other = second = 0.0
        last = np.uint64(len(columns[1]) - 1)
        while entry < stop:
            if len(vector) > _CACHED_ROWS:
                prefetch(vector, None, np.int64(columns[1][min(entry + np.uint64(_AHEAD), last)]))
            x, value = columns[0][entry] - center, vector[np.uint64(columns[1][entry])]
            # Two sums take turns, so that neither waits for its last term.
            first, other, second = other + x * value, first, second + x * value * x
            entry = np.uint64(opaque(np.int64(entry) + 1))
        return first + other, second
    firsts = seconds = like = zeros(1, _WIDE)
    top = 0
    while top < len(vector):
        count = len(vector) - top
        xs = load(like, columns[0], None, np.int64(entry) + top, count) - center
        values = load(like, vector, None, top, count)
        firsts, seconds = multiply_add(xs, values, firsts), multiply_add(xs * values, xs, seconds)
        top = opaque(top + _WIDE)
    return lane(lane_sums(firsts), 0), lane(lane_sums(seconds), 0)


@inner
def _add(columns: Any, column: int, by: float, factors: Any, out: Any) -> None:
    """out += by * x * factors, where no factors stand for ones."""
    entry, stop, center = _span(columns, column)
    if len(columns[1]) > 0:
        while entry < stop:
            row, term = np.uint64(columns[1][entry]), (columns[0][entry] - center) * by
            out[row] += term * (factors[row] if len(factors) else 1.0)
            entry = np.uint64(opaque(np.int64(entry) + 1))
        return
    like, top = zeros(1, _WIDE), 0
    while top < len(out):
        count = len(out) - top
        terms = (load(like, columns[0], None, np.int64(entry) + top, count) - center) * by
        scales = load(like, factors, None, top, count) if len(factors) else like + 1.0
        store(multiply_add(terms, scales, load(like, out, None, top, count)), out, None, top, count)
        top = opaque(top + _WIDE)


@helper
def _move(model: Any, at: int, by: float, moves: Any) -> None:
    columns, _, chances, _ = model
    output, column = divmod(at, len(columns[2]) - 1)
    if by != 0:
        _add(columns, column, by, chances[output][:0], moves[output])
        if len(moves) > 1:
            _add(columns, column, by, chances[output], moves[len(moves) - 1])


@helper
def _relative(moves: Any, output: int, top: int) -> Any:
    like, count = zeros(1, LANES), moves.shape[1] - top
    values = load(like, moves, output, top, count)
    return values - load(like, moves, len(moves) - 1, top, count) if len(moves) > 1 else values


@inner
def _bends(weights: Any, first: Any, second: Any, third: Any) -> tuple[float, float, float]:
    """The loss's curvature between the first step and each of the three, from their moves."""
    own = with_second = with_third = like = zeros(1, LANES)
    for output in range(len(weights)):
        top = 0
        while top < weights.shape[1]:
            moves = _relative(first, output, top)
            pulls = moves * load(like, weights, output, top, weights.shape[1] - top)
            own = multiply_add(pulls, moves, own)
            with_second = multiply_add(pulls, _relative(second, output, top), with_second)
            with_third = multiply_add(pulls, _relative(third, output, top), with_third)
            top = opaque(top + LANES)
    return lane(lane_sums(own), 0), lane(lane_sums(with_second), 0), lane(lane_sums(with_third), 0)


@inner
def _mix(first: Any, share: float, second: Any, other_share: float, out: Any) -> None:
    like = zeros(1, _WIDE)
    for row in range(len(out)):
        top = 0
        while top < out.shape[1]:
            count = out.shape[1] - top
            mixed = load(like, first, row, top, count) * share
            mixed = multiply_add(load(like, second, row, top, count), other_share, mixed)
            store(mixed, out, row, top, count)
            top = opaque(top + _WIDE)


@helper
def _own_terms(penalty: Any, state: Any, at: int) -> tuple[float, float]:
    """The parameter's slope and curvature, without those of the lasso and of the moves."""
    ridge, value = strength(penalty[0], RIDGE, at, penalty[2]), state[VALUE, at]
    slope = state[GRADIENT, at] + ridge * value + state[DAMPING, at] * (value - state[START, at])
    return slope, ridge + state[DAMPING, at]


@helper
def _sweep(model: Any, penalty: Any, order: Any, state: Any, moves: Any) -> tuple[int, float]:
    """A class at a time. Its intercept follows each step, which centres sparse columns unfilled."""
    (columns, weights, chances, curvatures), (terms, l1, _) = model, penalty
    (so_far, _, swept, trial), width = moves, len(columns[2]) - 1
    # The slope of the model in each row's margin, beyond the loss's own.
    pulls, mean = trial[0], so_far[len(so_far) - 1]
    kept = place = 0
    gain = 0.0
    for output in range(len(weights)):
        bends, before, first = curvatures[output], swept[output], output * width
        for row in range(len(pulls)):
            relative = so_far[output, row] - (mean[row] if len(so_far) > 1 else 0.0)
            pulls[row] = before[row] = weights[output, row] * relative
        mass, followed = math.inf, 0.0
        while place < len(order) and order[place] < first + width:
            at, place = order[place], place + 1
            old, (slope, bend) = state[VALUE, at], _own_terms(penalty, state, at)
            if state[_OWN, at] == 0:
                state[_SUM, at], square = _sums(columns, at - first, bends)
                variance = square - state[_SUM, at] ** 2 / mass
                state[_OWN, at] = max(variance, _LEAST_VARIANCE * square) + bend
            slope += _sums(columns, at - first, pulls)[0] + followed * state[_SUM, at]
            new = best_value(terms, at, l1, old, slope, state[_OWN, at])
            state[VALUE, at], state[_SWEPT, at] = new, new - old
            if new != old:
                gain += fall(terms, at, l1, old, new, slope + state[_OWN, at] * (new - old) / 2)
                _add(columns, at - first, new - old, bends, pulls)
                followed -= (new - old) * state[_SUM, at] / mass
            if at == first and terms[UPPER, at] > 0:
                mass = state[_OWN, at]
            far = abs(slope) < NEAR * strength(terms, LASSO, at, l1)
            order[kept] = at
            kept += not (far and new == 0 and old == 0 and state[MOMENTUM, at] == 0)
        state[VALUE, first] += followed
        state[_SWEPT, first] += followed
        for row in range(len(pulls)):
            move = followed + ((pulls[row] - before[row]) / bends[row] if bends[row] > 0 else 0.0)
            swept[output, row] = move
            so_far[output, row] += move
        for row in range(len(pulls) if len(so_far) > 1 else 0):
            mean[row] += chances[output, row] * swept[output, row]
    return kept, gain


@helper
def _best_shares(model: Any, penalty: Any, order: Any, state: Any, moves: Any) -> Any:
    """The multiples of the sweep and of the momentum that minimise the model, were it smooth.

    Parameters that rest at a kink are first taken out of both.
    """
    (terms, l1, _), (so_far, momentum, swept, _), weights = penalty, moves, model[1]
    slope = other_slope = bend = other_bend = shared = 0.0
    for at in order:
        value, step, other = state[VALUE, at], state[_SWEPT, at], state[MOMENTUM, at]
        if is_inside(terms, at, l1, value):
            pull, own = _own_terms(penalty, state, at)
            pull += math.copysign(strength(terms, LASSO, at, l1), value)
            slope, other_slope = slope + pull * step, other_slope + pull * other
            bend, other_bend = bend + own * step * step, other_bend + own * other * other
            shared += own * step * other
        elif step != 0 or other != 0:
            _move(model, at, -step, swept)
            _move(model, at, -other, momentum)
            state[_SWEPT, at] = state[MOMENTUM, at] = 0.0
    own, pull, both = _bends(weights, swept, so_far, momentum)
    slope, bend, shared = slope + pull, bend + own, shared + both
    own, pull, _ = _bends(weights, momentum, so_far, so_far)
    other_slope, other_bend = other_slope + pull, other_bend + own
    left = other_bend - shared * shared / bend
    share = (slope * shared / bend - other_slope) / left if left > _PARALLEL * other_bend else 0.0
    return -(slope + share * shared) / bend, share


@helper
def _trial_value(penalty: Any, state: Any, at: int, shares: Any) -> tuple[float, float]:
    """Where those shares lead, and how far short of that a kink stops the parameter."""
    low, high = room(penalty[0], at, penalty[1], state[VALUE, at])
    wanted = state[VALUE, at] + shares[0] * state[_SWEPT, at] + shares[1] * state[MOMENTUM, at]
    return wanted, min(max(wanted, low), high)


@helper
def _extrapolate(model: Any, penalty: Any, order: Any, state: Any, moves: Any) -> float:
    """Go on along the sweep and the momentum, as conjugate gradients would. Returns the gain."""
    (so_far, momentum, swept, trial), weights = moves, model[1]
    shares = _best_shares(model, penalty, order, state, moves)
    for turn in range(_TRIALS if math.isfinite(shares[0]) else 0):
        _mix(swept, shares[0], momentum, shares[1], trial)
        gain, unstopped = 0.0, 1.0
        for at in order:
            old, (wanted, new) = state[VALUE, at], _trial_value(penalty, state, at, shares)
            if new != wanted:
                _move(model, at, new - wanted, trial)
                unstopped = min(unstopped, (new - old) / (wanted - old))
            slope, own = _own_terms(penalty, state, at)
            gain += fall(penalty[0], at, penalty[1], old, new, slope + own * (new - old) / 2)
        own, pull, _ = _bends(weights, trial, so_far, so_far)
        gain -= pull + own / 2
        if gain > 0:
            for at in order:
                old, new = state[VALUE, at], _trial_value(penalty, state, at, shares)[1]
                state[VALUE, at], state[MOMENTUM, at] = new, state[_SWEPT, at] + (new - old)
            _mix(so_far, 1.0, trial, 1.0, so_far)
            _mix(swept, 1.0, trial, 1.0, momentum)
            return gain
        # The last trial ends at the first kink, so it cannot fail.
        length = unstopped if turn == _TRIALS - 2 else max(unstopped, _SHRINK)
        shares = length * shares[0], length * shares[1]
    for at in order:
        state[MOMENTUM, at] = state[_SWEPT, at]
    _mix(swept, 1.0, swept, 0.0, momentum)
    return 0.0


@kernel
def descend(
    columns: Sparse,
    weights: Matrix,
    chances: Matrix,
    curvatures: Matrix,
    terms: Matrix,
    l1: float,
    l2: float,
    order: IndicesOut,
    state: MatrixOut,
    moves: MatrixOut,
) -> tuple[int, float]:
    """Minimise in each parameter of `order` in turn, then extrapolate.

    `order` has the classes in turn, each with its intercept first. Those still worth a visit move
    to its front; it returns their count, and the gain. `curvatures` is weights * (1 - chances).
    """
    model, penalty = (columns, weights, chances, curvatures), (terms, l1, l2)
    height = len(moves) // STEPS
    so_far, swept = moves[:height], moves[2 * height : 3 * height]
    steps = so_far, moves[height : 2 * height], swept, moves[3 * height :]
    mean, swept_mean = so_far[len(weights) :], swept[len(weights) :]
    _mix(mean, 1.0, mean, 0.0, swept_mean)
    kept, gain = _sweep(model, penalty, order, state, steps)
    _mix(mean, 1.0, swept_mean, -1.0, swept_mean)
    return kept, gain + _extrapolate(model, penalty, order[:kept], state, steps)
