"""Plots. Each draws on `ax`, or on a new figure, and returns the Axes."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "fastlogreg.plot needs matplotlib, which comes with the 'plot' extra: "
        "pip install 'fastlogreg[plot]'"
    ) from error

from ._fits import cost_curves, cost_history, decision_boundary, sigmoid_curve
from ._forest import forest_plot
from ._paths import coefficient_path, validation_curve

__all__ = [
    "coefficient_path",
    "cost_curves",
    "cost_history",
    "decision_boundary",
    "forest_plot",
    "sigmoid_curve",
    "validation_curve",
]
