"""A slow, careful solver and a test for separation. Nothing here imports the package."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, optimize, special

LONG = np.longdouble
EPS = np.finfo(np.float64).eps


class UndecidedError(Exception):
    """The oracle cannot vouch for its own answer."""


@dataclass(frozen=True)
class Optimum:
    value: np.longdouble
    coef: np.ndarray
    intercept: float
    margins: np.ndarray  # of the rows that have weight


@dataclass(frozen=True, eq=False)
class Case:
    """One problem, with y in [0, 1]. The fields after X and y are `fit`'s keywords."""

    X: np.ndarray
    y: np.ndarray
    l2: float = 0.0
    sample_weight: np.ndarray | None = None
    offset: np.ndarray | None = None
    fit_intercept: bool = True

    @cached_property
    def kept(self):
        return slice(None) if self.sample_weight is None else self.sample_weight > 0

    @cached_property
    def _rows(self):
        """Labels, weights and offsets of the rows that have weight."""
        n = len(self.y)
        weights = np.ones(n) if self.sample_weight is None else self.sample_weight
        offsets = np.zeros(n) if self.offset is None else self.offset
        return tuple(np.asarray(each, float)[self.kept] for each in (self.y, weights, offsets))

    @cached_property
    def _standard(self):
        """The design with its column of ones, and each column's centre and scale.

        A median and a power of two round next to nothing, so this is still the stored problem.
        """
        X = self.X[self.kept].astype(float)
        center = np.median(X[:: 1 + len(X) // 5000], axis=0) * self.fit_intercept
        scale = np.ldexp(1.0, np.frexp(np.abs(X - center).mean(axis=0))[1])
        design = np.empty((len(X), 1 + X.shape[1]), LONG)
        design[:, 0], design[:, 1:] = self.fit_intercept, X
        design[:, 1:] -= center
        design[:, 1:] /= scale
        return design, center.astype(LONG), scale.astype(LONG)

    @cached_property
    def _independent(self):
        """Columns of the design that span all of it."""
        design = self._standard[0].astype(float)
        design /= np.maximum(linalg.norm(design, axis=0), 1e-300)
        _, upper, order = linalg.qr(design, mode="raw", pivoting=True)
        return np.sort(order[: np.count_nonzero(np.abs(upper.diagonal()) > 1e-12)])

    def _loss(self, margins):
        y, weights, _ = self._rows
        tail = np.log1p(np.exp(-np.abs(margins)))
        return (weights * (tail + np.where(margins > 0, 1 - y, -y) * margins)).sum()

    def margins(self, coef, intercept):
        design, center, scale = self._standard
        return design @ np.append(intercept + center @ coef, coef * scale) + self._rows[2]

    def objective(self, coef, intercept):
        penalty = self.l2 / 2 * (coef.astype(LONG) ** 2).sum() if self.l2 else 0
        total = self._rows[1].sum(dtype=LONG)
        return (self._loss(self.margins(coef, intercept)) + penalty) / total

    def gap(self, coef, intercept):
        return float(self.objective(coef, intercept) / self.optimum.value - 1)

    def rounding(self):
        """The relative gap that storing the optimum as float64, in the caller's units, may cost."""
        best, weights = self.optimum, self._rows[1]
        blur = 4 * EPS * (np.abs(self.X[self.kept]) @ np.abs(best.coef) + abs(best.intercept))
        curvatures = special.expit(best.margins) * special.expit(-best.margins)
        return 1e-14 + float(np.average(curvatures * blur**2, weights=weights) / best.value)

    def gap_and_rounding(self, coef, intercept):
        return self.gap(coef, intercept), self.rounding()

    @cached_property
    def optimum(self):
        """Damped Newton: float64 to get near, then long double residuals to finish."""
        design, center, scale = self._standard
        size = design.shape[1]
        free = np.arange(not self.fit_intercept, size) if self.l2 else self._independent
        ridges = np.append(0, self.l2 / scale**2)[free]
        design, found = design[:, free], np.zeros(len(free))
        for dtype, enough in ((np.float64, 1e-12), (LONG, 1e-25)):
            found, value, decrement = self._newton(
                design.astype(dtype), ridges.astype(dtype), found.astype(dtype), enough
            )
        if not decrement < 1e-16 * value:
            raise UndecidedError(f"Newton ended at a relative decrement of {decrement / value}.")
        parameters = np.zeros(size, LONG)
        parameters[free] = found
        coef = parameters[1:] / scale
        return Optimum(
            value / self._rows[1].sum(dtype=LONG),
            coef.astype(float),
            float(parameters[0] - center @ coef),
            (design @ found + self._rows[2]).astype(float),
        )

    def _newton(self, design, ridges, parameters, enough):
        y, weights, offsets = self._rows
        rounded = design.astype(float, copy=False)

        def evaluate(point):
            margins = design @ point + offsets
            return margins, self._loss(margins) + ridges @ point**2 / 2

        margins, value = evaluate(parameters)
        least, idle = np.inf, 0
        for _ in range(300):
            up, down = special.expit(margins), special.expit(-margins)
            gradient = (weights * ((1 - y) * up - y * down)) @ design + ridges * parameters
            # The floor keeps a step finite where every row of a column has saturated.
            curvatures = weights * np.maximum(up * down, 1e-18 * value / weights.sum())
            step = _newton_step(rounded, curvatures, ridges, gradient)
            decrement = gradient @ step
            idle = idle + 1 if least / 2 < decrement < 1e-17 * value else 0
            least = min(least, decrement)
            if decrement <= enough * value or idle > 2:
                break
            length = min(1.0, 10 * value / decrement)
            for _ in range(60):
                trial = evaluate(parameters - length * step)
                blur = 100 * np.finfo(design.dtype).eps * value
                if trial[1] <= value - 0.1 * length * decrement + blur:
                    break
                length /= 2
            else:
                break
            parameters, (margins, value) = parameters - length * step, trial
        return parameters, value, decrement

    def _contests(self, basis):
        """The rows whose margins a separating direction may raise, and those it may not move."""
        y = self._rows[0]
        pure = (y == 0) | (y == 1)
        return basis[pure] * (2 * y[pure, None] - 1), basis[~pure]

    @cached_property
    def separated(self):
        """Whether some direction raises a row's fit and lowers none: a linear programme."""
        if self.l2 or not len(self._independent):
            return False
        basis = self._standard[0][:, self._independent].astype(float)
        # Only signs matter, so rows and columns may be rescaled to suit the LP's tolerances.
        for _ in range(3):
            basis /= np.maximum(linalg.norm(basis, axis=1, keepdims=True), 1e-300)
            basis = basis @ linalg.inv(np.linalg.qr(basis, mode="r"))
        signed, mixed = self._contests(basis)
        answer = optimize.linprog(
            -signed.sum(axis=0),
            -signed,
            np.zeros(len(signed)),
            mixed,
            np.zeros(len(mixed)),
            bounds=(-1, 1),
        )
        if answer.status == 0 and -answer.fun < 1e-9:
            return False
        if answer.status == 0 and -answer.fun > 1e-3 and (signed @ answer.x).min() > -1e-8:
            return True
        raise UndecidedError("The data is within the LP's tolerance of separation.")


class SoftmaxCase(Case):
    """A problem whose y holds class indices. Margins are relative to the heaviest class's."""

    @cached_property
    def _own(self):
        y = self._rows[0]
        return y[:, None] == np.arange(y.max() + 1)

    def _contests(self, basis):
        rows, rivals = np.nonzero(~self._own)
        signs = self._own[rows] - np.eye(self._own.shape[1])[rivals]
        signed = (signs[:, 1:, None] * basis[rows, None, :]).reshape(len(rows), -1)
        return signed, signed[:0]

    def gap_and_rounding(self, coef, intercept):
        """Newton's method goes on from that point, until its own decrement vouches for it."""
        (design, center, scale), (_, weights, offsets) = self._standard, self._rows
        own, ridges = self._own, np.append(0, self.l2 / scale**2)
        classes, heaviest = own.shape[1], np.argmax(weights @ own)
        coef, intercept = coef.astype(LONG), intercept.astype(LONG)
        point = np.column_stack((intercept + coef @ center, coef * scale))
        columns = np.arange(not self.fit_intercept, len(ridges)) if self.l2 else self._independent
        moving = np.ix_(np.arange(classes) != heaviest, columns)

        def evaluate(point):
            margins = design @ (point - point[heaviest]).T + offsets.reshape(len(own), -1)
            margins -= margins.max(axis=1, keepdims=True)
            odds = np.exp(margins)
            others = np.sort(odds, axis=1)[:, :-1].sum(axis=1)
            loss = weights @ (np.log1p(others) - margins[own])
            return loss + (ridges * point**2).sum() / 2, odds / (1 + others[:, None])

        first, p = evaluate(point)
        value, least = first, np.inf
        for _ in range(200):
            residuals = np.where(own, -(p * ~own).sum(axis=1, keepdims=True), p)
            gradient = ((residuals.T * weights) @ design + ridges * point)[moving]
            step = np.zeros_like(point)
            step[moving] = _softmax_step(
                design[:, columns], weights, p, ridges[columns], heaviest, gradient
            )
            decrement = (gradient * step[moving]).sum()
            if decrement < 1e-17 * value or least / 2 < decrement < 1e-15 * value:
                break
            least = min(least, decrement)
            step -= step.mean(axis=0)
            while (trial := evaluate(point - step))[0] > value * (1 + 1e-15):
                step /= 2
            point, (value, p) = point - step, trial
        else:
            raise UndecidedError(f"Newton ended at a relative decrement of {decrement / value}.")
        blur = 4 * EPS * (np.abs(self.X[self.kept]) @ np.abs(coef).T + np.abs(intercept))
        rounding = weights @ (p * (1 - p) * blur**2).sum(axis=1) / value
        return float(first / value - 1), 1e-14 + float(rounding)


def _softmax_step(design, weights, p, ridges, fixed, gradient):
    """The Newton step of all classes but one, with the penalty on their spread about the mean."""
    design, p, ridges = (each.astype(float) for each in (design, p, ridges))
    classes, width = p.shape[1], len(ridges)
    moving = np.delete(np.arange(classes), fixed)
    roots = (np.sqrt(weights)[:, None] * p[:, moving])[:, :, None] * design[:, None, :]
    roots = roots.reshape(len(p), -1)
    hessian = -(roots.T @ roots)
    for at, each in enumerate(moving):
        curvatures = weights * p[:, each] * np.delete(p, each, axis=1).sum(axis=1)
        block = slice(at * width, (at + 1) * width)
        hessian[block, block] = (design.T * curvatures) @ design
    hessian += np.kron(np.eye(classes - 1) - 1 / classes, np.diag(ridges))
    unit = 1 / np.sqrt(np.maximum(hessian.diagonal(), 1e-300))
    hessian *= unit
    hessian *= unit[:, None]
    np.fill_diagonal(hessian, 1 + 1e-14)
    upper, failed = linalg.lapack.dpotrf(hessian)
    if failed:
        raise UndecidedError("The Hessian is singular within rounding.")
    step = unit * linalg.cho_solve((upper, False), unit * gradient.astype(float).ravel())
    return step.reshape(gradient.shape)


def _newton_step(design, curvatures, ridges, gradient):
    roots, ridges = design * np.sqrt(curvatures.astype(float))[:, None], ridges.astype(float)
    hessian = roots.T @ roots + np.diag(ridges)
    unit = 1 / np.sqrt(hessian.diagonal())
    upper, failed = linalg.lapack.dpotrf(hessian * unit * unit[:, None])
    if failed or upper.diagonal().min(initial=1) < 1e-4:
        # QR never squares the condition number.
        upper = np.linalg.qr(np.vstack([roots, np.diag(np.sqrt(ridges))]) * unit, mode="r")
    return unit * linalg.cho_solve((upper, False), unit * gradient.astype(float))
