"""What all plots share: their Axes, their colours, and legends that keep text as written."""

import weakref
from typing import Literal

from matplotlib.artist import Artist
from matplotlib.axes import Axes

# Okabe and Ito's vermilion and blue, which colour-blind readers can tell apart.
COLORS = ("#d55e00", "#0072b2")

# Artists whose labels are plain text. A later call on the same Axes must still know them.
_literal: weakref.WeakSet[Artist] = weakref.WeakSet()


def axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    # Imported late, so that a program with its own Figure never loads a GUI backend.
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def legend(
    ax: Axes, entries: dict[Artist, str], loc: Literal["best", "upper center"] = "best"
) -> None:
    """Add entries as written. matplotlib would typeset "$a$", and drop "_a"."""
    for artist, label in entries.items():
        artist.set_label(label)
        _literal.add(artist)
    others = [artist for artist in ax.get_legend_handles_labels()[0] if artist not in _literal]
    handles = [artist for artist in ax.get_children() if artist in _literal] + others
    drawn = ax.legend(handles, ["label"] * len(handles), loc=loc, framealpha=0.6)
    for handle, text in zip(handles, drawn.get_texts(), strict=True):
        text.set_text(handle.get_label())
        if handle in _literal:
            text.set(parse_math=False, usetex=False)
