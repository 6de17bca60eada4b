"""Score every model of a path on a fold's held-out rows."""

import math
from collections.abc import Callable

import numpy as np

from ._data.in_memory import InMemoryData, table_for
from ._data.selection import select_columns
from ._data.softmax_table import SoftmaxSweep
from ._data.table import NOTHING, part
from ._kernels.elementwise import softmax_room, softmax_rows
from ._kernels.softmax import PROBABILITIES
from ._kernels.sweep import MARGINS
from ._kernels.vectors import dot
from ._losses import log_loss
from ._path import RegularizationPath
from ._path_models import PathModels
from ._threads import map_slices
from ._types import Array, Floats

# Models are scored together while their margins, and their coefficients, are no more than this.
_GROUP_VALUES = 2**23
_COPIED_ELEMENTS = 2**18

Score = Callable[[Floats, Floats, Floats], float]


def _log_loss(margins: Floats, labels: Floats, weights: Floats) -> float:
    return log_loss(labels, logits=margins, sample_weight=weights)


def _accuracy(margins: Floats, labels: Floats, weights: Floats) -> float:
    if margins.ndim == 2:
        return dot((margins.argmax(axis=1) == labels) * 1.0, weights) / weights.sum()
    return dot(np.where(margins >= 0, labels, 1 - labels), weights) / weights.sum()


def _auc(margins: Floats, labels: Floats, weights: Floats) -> float:
    """The chance that a positive outranks a negative; for more classes, each against the rest."""
    if margins.ndim == 2:
        chances, room = np.empty(margins.shape), softmax_room(margins.shape[1])
        softmax_rows(PROBABILITIES, margins, NOTHING, NOTHING, chances, room)
        areas = [_auc(each, (labels == at) * 1.0, weights) for at, each in enumerate(chances.T)]
        areas = [area for area in areas if not math.isnan(area)]
        return sum(areas) / len(areas) if areas else math.nan
    ranks = np.unique(margins, return_inverse=True)[1]
    positive, negative = (np.bincount(ranks, weights * side) for side in (labels, 1 - labels))
    if not (positive.any() and negative.any()):
        return math.nan
    return dot(positive / positive.sum(), (negative.cumsum() - negative / 2) / negative.sum())


# Each score, and the sign that makes it a loss.
SCORES: dict[str, tuple[Score, int]] = {
    "log_loss": (_log_loss, 1),
    "accuracy": (_accuracy, -1),
    "auc": (_auc, -1),
}


def _margins(data: InMemoryData, rows: Array, models: PathModels, group: slice) -> Floats:
    """By model, row and output, from one read of those rows."""
    intercepts, used = models.intercepts[group], models.used
    shape = len(intercepts), data.n_outputs
    out = np.empty((shape[0], len(rows), shape[1]))
    coefs = models.values[group].swapaxes(1, -1).reshape(math.prod(shape), len(used))

    def fill(run: slice) -> None:
        table = table_for(data.table.X[rows[run]], 1)
        if len(used) < data.n_features:
            table = select_columns(table, used)
        values = SoftmaxSweep(table, MARGINS, (intercepts.ravel(), coefs)).values()
        out[:, run] = values.reshape(-1, *shape).transpose(1, 0, 2)

    # Each run lays out the coefficients anew, so it has at least as many entries of X.
    step = max(1, max(_COPIED_ELEMENTS, 8 * data.n_features) // data.table.row_cost, 64)
    map_slices(fill, len(rows), step, data.n_threads, data.table.row_cost * math.prod(shape))
    if (offsets := data.outcomes.offsets) is not NOTHING:
        out += part(offsets, slice(0, data.n_rows))[rows].reshape(len(rows), -1)
    return out[..., 0] if data.n_outputs == 1 else out


def held_out_scores(
    data: InMemoryData, path: RegularizationPath, rows: Array, weights: Floats, score: Score
) -> Floats:
    """NaN where those rows leave the score undefined."""
    rows, weights = rows[weights > 0], weights[weights > 0]
    scores = np.full(len(path.strengths), math.nan)
    if len(rows):
        labels = part(data.outcomes.labels, slice(0, data.n_rows))[rows]
        step = max(1, _GROUP_VALUES // (max(len(rows), len(path.models.used)) * data.n_outputs))
        for first in range(0, len(scores), step):
            group = slice(first, first + step)
            margins = _margins(data, rows, path.models, group)
            scores[group] = [score(each, labels, weights) for each in margins]
    return scores
