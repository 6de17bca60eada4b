"""Pictures of one model, and of the maths behind it."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from .._data.in_memory import table_for
from .._inputs import as_array, one_per_row
from .._model import Model
from .._options import as_number
from .._reading import read_matrix
from .._sigmoid import log_sigmoid, sigmoid
from .._storages import require_in_memory
from .._types import Array, Floats, MatrixLike
from ._canvas import COLORS, axes, legend

_MARKERS = ("o", "^")
_GRID_POINTS = 300
_CURVE_POINTS = 501
# Room around the points, as a share of their range.
_BORDER = 0.06


def _two_names(argument: str, names: Sequence[object]) -> list[str]:
    if isinstance(names, str) or len(names) != 2:
        raise ValueError(f"{argument} must be two names, but is {names!r}.")
    return [str(name) for name in names]


def _grid(values: Floats) -> Floats:
    low, high = values.min(), values.max()
    border = _BORDER * ((high - low) or abs(high) or 1.0)
    return np.linspace(low - border, high + border, _GRID_POINTS)


def _rows_by_class(y: ArrayLike, classes: Array, n_rows: int) -> list[Array]:
    labels = one_per_row("y", as_array("y", y), n_rows)
    masks = [labels == label for label in classes]
    if not (known := masks[0] | masks[1]).all():
        row = int(np.argmin(known))
        raise ValueError(
            f"y is {labels.item(row)!r} at row {row}, but the classes are {classes.tolist()}."
        )
    return masks


def decision_boundary(
    model: Model,
    X: MatrixLike,
    y: ArrayLike,
    *,
    feature_map: Callable[[Floats], ArrayLike] | None = None,
    feature_names: Sequence[object] | None = None,
    class_names: Sequence[object] | None = None,
    offset: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Scatter two features by class, shade the probability, and draw where it is one half.

    Args:
        model: A fitted model of two classes.
        X: Rows of the two features, dense or sparse.
        y: Each row's class.
        feature_map: Turns rows of the two features into rows of the model's columns, such as
            their monomials. The boundary may then curve.
        feature_names: The axis labels. The default is a data frame's column names.
        class_names: The legend's names for `model.classes`, in that order.
        offset: The offset at which to draw a model that was fitted with one.
    """
    if len(model.classes) != 2:
        raise ValueError(
            f"The model must have two classes to be drawn, but has {len(model.classes)}."
        )
    require_in_memory(X, "decision_boundary")
    points, columns = read_matrix(X, names=None if feature_map else model.feature_names)
    if points.shape[1] != 2:
        raise ValueError(f"X must have two columns to be drawn, but has {points.shape[1]}.")
    if feature_map is None and len(model.coef) != 2:
        raise ValueError(
            f"The model was fitted on {len(model.coef)} columns. Pass the feature_map that makes "
            "them from the two in X."
        )
    table = table_for(points, None)
    table.require_finite()
    points = table.dense_rows(np.arange(table.n_rows))
    masks = _rows_by_class(y, model.classes, len(points))
    if feature_names is None:
        feature_names = columns or ("feature 0", "feature 1")
    x_label, y_label = _two_names("feature_names", feature_names)
    names = _two_names(
        "class_names", model.classes.tolist() if class_names is None else class_names
    )

    across, up = np.meshgrid(_grid(points[:, 0]), _grid(points[:, 1]))
    grid = np.column_stack((across.ravel(), up.ravel()))
    margins = model.decision_function(
        grid if feature_map is None else feature_map(grid),
        offset=None if offset is None else as_number("offset", offset),
    ).reshape(across.shape)

    ax = axes(ax)
    shades = LinearSegmentedColormap.from_list("classes", [COLORS[0], "white", COLORS[1]])
    ax.contourf(across, up, sigmoid(margins), np.linspace(0, 1, 11), cmap=shades, alpha=0.25)
    entries: dict[Artist, str] = {
        ax.scatter(
            points[rows, 0], points[rows, 1], color=color, marker=marker, edgecolors="white", lw=0.5
        ): name
        for rows, color, marker, name in zip(masks, COLORS, _MARKERS, names, strict=True)
    }
    if margins.min() < 0 < margins.max():
        ax.contour(across, up, margins, [0.0], colors="black", linewidths=1.5)
    ax.set_xlabel(x_label, parse_math=False, usetex=False)
    ax.set_ylabel(y_label, parse_math=False, usetex=False)
    legend(ax, entries)
    return ax


def cost_history(model: Model, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """The cost against the iteration. To compare fits, draw each on one Axes with a `label`."""
    ax = axes(ax)
    # Markers show a short history's steps, and would smear a long one.
    (line,) = ax.plot(model.history, marker="." if len(model.history) <= 60 else "")
    ax.set(xlabel="iteration", ylabel="cost J")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.grid(alpha=0.3)
    if label is not None:
        legend(ax, {line: str(label)})
    return ax


def sigmoid_curve(*, limit: float = 8.0, ax: Axes | None = None) -> Axes:
    """The sigmoid of the margins from -limit to limit."""
    if (limit := as_number("limit", limit)) <= 0:
        raise ValueError(f"limit must be positive, but is {limit}.")
    ax = axes(ax)
    margins = np.linspace(-limit, limit, _CURVE_POINTS)
    ax.plot(margins, sigmoid(margins), color=COLORS[1])
    ax.set(xlabel="margin z", ylabel="sigmoid(z) = 1 / (1 + exp(−z))", xlim=(-limit, limit))
    ax.set_yticks([0, 0.25, 0.5, 0.75, 1])
    ax.grid(alpha=0.3)
    return ax


def cost_curves(*, ax: Axes | None = None) -> Axes:
    """One row's cost against its predicted probability, for each label."""
    ax = axes(ax)
    # Even steps in the margin crowd the points at the ends, where the curves are steep.
    margins = np.linspace(-7, 7, _CURVE_POINTS)
    (one,) = ax.plot(sigmoid(margins), -log_sigmoid(margins), color=COLORS[1])
    (zero,) = ax.plot(sigmoid(margins), -log_sigmoid(-margins), color=COLORS[0], linestyle="--")
    ax.set(xlabel="predicted probability p of y = 1", ylabel="cost", xlim=(0, 1), ylim=(0, 5))
    ax.grid(alpha=0.3)
    legend(ax, {one: "y = 1: −log(p)", zero: "y = 0: −log(1 − p)"}, "upper center")
    return ax
