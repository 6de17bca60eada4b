"""Pictures of a path of strengths."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from .._cross_validation import CrossValidation
from .._path import RegularizationPath
from .._types import Floats
from ._canvas import COLORS, axes, legend

# The largest coefficients get a colour and a name each, and the next largest a grey line.
_NAMED, _DRAWN = 10, 1000
_SCORE_NAMES = {"log_loss": "log-loss", "accuracy": "accuracy", "auc": "AUC"}


def _strength_axes(ax: Axes | None, strengths: Floats) -> Axes:
    """With the strength falling to the right, as the path runs."""
    ax = axes(ax)
    if strengths.min() > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=strengths[strengths > 0].min(initial=1.0))
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("strength")
    ax.grid(alpha=0.3)
    return ax


def _mark(ax: Axes, strength: float) -> dict[Artist, str]:
    return {ax.axvline(strength, color="black", linestyle="--", lw=1): f"chosen: {strength:.3g}"}


def coefficient_path(
    path: RegularizationPath | CrossValidation,
    *,
    feature_names: Sequence[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient against the strength. For a validation, its choice is marked too."""
    chosen = path.strength if isinstance(path, CrossValidation) else None
    path = path.path if isinstance(path, CrossValidation) else path
    if not isinstance(path, RegularizationPath):
        raise TypeError(f"path must come from fit_path or fit_cv, but is a {type(path).__name__}.")
    model, count = path.models[0], path.coefs.shape[-1]
    names = model.feature_names if feature_names is None else list(feature_names)
    if names is not None and len(names) != count:
        raise ValueError(f"feature_names has {len(names)} names, but the path has {count} columns.")
    sizes = np.maximum(path.coefs.max(axis=0), -path.coefs.min(axis=0))
    largest = np.argsort(-sizes, axis=None, kind="stable")[: min(_DRAWN, np.count_nonzero(sizes))]
    order, ax = np.argsort(path.strengths), _strength_axes(ax, path.strengths)
    entries = {} if chosen is None else _mark(ax, chosen)
    for rank, flat in enumerate(largest):
        *output, column = np.unravel_index(flat, sizes.shape)
        points = path.strengths[order], path.coefs[order, *output, column]
        if rank >= _NAMED:
            ax.plot(*points, color="silver", lw=0.7, zorder=1)
            continue
        name = f"column {column}" if names is None else str(names[column])
        (line,) = ax.plot(*points, marker="o" if len(order) == 1 else "")
        entries[line] = f"{name} ({model.classes[output[0]]})" if output else name
    ax.set_ylabel("coefficient")
    if entries:
        legend(ax, entries)
    return ax


def validation_curve(validation: CrossValidation, *, ax: Axes | None = None) -> Axes:
    """The held-out score against the strength, within one standard error, and the choice."""
    if not isinstance(validation, CrossValidation):
        kind = type(validation).__name__
        raise TypeError(f"validation must come from fit_cv, but is a {kind}.")
    order = np.argsort(validation.path.strengths)
    strengths, scores = validation.path.strengths[order], validation.scores[order]
    errors, ax = validation.standard_errors[order], _strength_axes(ax, strengths)
    ax.fill_between(strengths, scores - errors, scores + errors, color=COLORS[1], alpha=0.2, lw=0)
    ax.plot(strengths, scores, color=COLORS[1], marker=".")
    ax.set_ylabel(f"held-out {_SCORE_NAMES[validation.scoring]}")
    legend(ax, _mark(ax, validation.strength))
    return ax
