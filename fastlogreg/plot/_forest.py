"""The forest plot."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from .._inference.checks import as_terms
from .._inference.result import Inference, Method, Terms
from .._inference.summary import printable
from ._canvas import COLORS, axes

# matplotlib's logarithmic ticks overflow well before float64 does.
_WIDEST_LOG_ODDS = 200
# Ranges, as ratios, in which powers of ten are too few ticks, and even 1, 2 and 5 are.
_FEW_DECADES, _NARROW = 1e3, 6
# A new figure's inches: around the rows, for each of them, and in all.
_BORDER, _ROW, _TALLEST = 1.0, 0.3, 60.0


def forest_plot(
    inference: Inference,
    level: float = 0.95,
    method: Method = "wald",
    *,
    terms: Terms = None,
    ax: Axes | None = None,
) -> Axes:
    """The odds ratios of the features, or of `terms`, with their intervals, on a log scale."""
    places = as_terms(terms, inference.names)
    if terms is None:
        places = places[len(places) - len(inference.model.coef) :]
    if not places:
        raise ValueError("There are no terms to draw.")
    names = [printable(inference.names[at]) for at in places]
    bounds = inference._bounds(level, method, places)
    if (wide := np.abs(bounds).max(axis=1) > _WIDEST_LOG_ODDS).any():
        raise ValueError(
            f"The odds ratio of {names[wide.argmax()]!r} is too far from 1 to be drawn. Put that "
            "column in other units, or leave it out with terms."
        )
    rows, drawn = np.arange(len(places)), axes(ax)
    if ax is None:
        height = min(_BORDER + _ROW * max(3, len(rows)), _TALLEST)
        drawn.figure.figure.set_figheight(height)
    drawn.set(xscale="log", xlabel=f"odds ratio, with its {100 * level:g}% interval")
    drawn.axvline(1.0, color="gray", linewidth=1)
    drawn.hlines(rows, *np.exp(bounds).T, color=COLORS[1])
    drawn.plot(inference.odds_ratios[places], rows, "s", color=COLORS[1])
    labels = [
        f"{name} (aliased)" if aliased else name
        for name, aliased in zip(names, inference.aliased[places], strict=True)
    ]
    drawn.set_yticks(rows, labels, parse_math=False, usetex=False)
    drawn.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    low, high = drawn.get_xlim()
    if high < _FEW_DECADES * low:
        locator = MaxNLocator(6) if high < _NARROW * low else LogLocator(subs=(1, 2, 5))
        drawn.xaxis.set_major_locator(locator)
    drawn.set_ylim(len(rows) - 0.5, -0.5)
    drawn.grid(axis="x", alpha=0.3)
    return drawn
