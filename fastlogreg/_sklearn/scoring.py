"""Held-out scores of a fold's models, by any of scikit-learn's scorers."""

import copy
import inspect
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import get_scorer

from .._data.in_memory import InMemoryData
from .._inputs import optional_per_row
from .._path import RegularizationPath
from .._scores import SCORES, Score, held_out_scores
from .._types import Array, Floats
from .estimator import LogisticRegression
from .inputs import Training


def _told_of(scorer: Any, classes: Array) -> Any:
    """The scorer, with the classes that a fold may lack, as scikit-learn's own estimator does."""
    if not hasattr(scorer, "_score_func"):
        return scorer
    accepted = inspect.signature(scorer._score_func).parameters
    known = {"labels": classes} if "labels" in accepted else {}
    if known and len(classes) == 2 and "pos_label" in accepted:
        known["pos_label"] = classes[1]
    scorer = copy.copy(scorer)
    scorer._kwargs = known | scorer._kwargs
    return scorer


def _accuracy(margins: Floats, labels: Floats, weights: Floats) -> float:
    # Mirrored, so that a margin of 0 gives the first class.
    mirrored = (-margins, 1 - labels) if margins.ndim == 1 else (margins, labels)
    return SCORES["accuracy"][0](*mirrored, weights)


# scikit-learn's checks on these would take longer than the fits.
_OWN_SCORES: dict[str, Score] = {
    "accuracy": _accuracy,
    "neg_log_loss": lambda *held_out: -SCORES["log_loss"][0](*held_out),
    "roc_auc": SCORES["auc"][0],
}


def score_path(
    scoring: Any,
    params: dict[str, Any],
    data: InMemoryData,
    rows: Training,
    path: RegularizationPath,
    test: Array,
) -> ArrayLike:
    """`params` are the scorer's keywords, for all rows."""
    # scikit-learn refuses "roc_auc" for more than two classes.
    if scoring in list(_OWN_SCORES) and (scoring != "roc_auc" or data.n_outputs == 1):
        weights = params.get("sample_weight")
        weights = optional_per_row(
            "sample_weight", 1.0 if weights is None else weights, data.n_rows
        )
        return held_out_scores(
            data, path, test, weights[test].astype(np.float64), _OWN_SCORES[scoring]
        )

    def held_out(value: Any) -> Any:
        listed = isinstance(value, list) or hasattr(value, "__array__")
        by_row = listed and np.shape(each := np.asarray(value))[:1] == (data.n_rows,)
        return each[test] if by_row else value

    X, y = rows.X[test], rows.classes[rows.y[test].astype(np.intp)]
    scorer, scores = _told_of(get_scorer(scoring), rows.classes), []
    params = {name: held_out(value) for name, value in params.items()}
    for strength, model in zip(path.strengths.tolist(), path.models, strict=True):
        C = 1 / strength if strength else np.inf
        estimator = LogisticRegression(C=C, l1_ratio=path.l1_ratio, n_jobs=data.n_threads)
        estimator._keep(X, rows.classes, model.coef, model.intercept)
        scores.append(scorer(estimator, X, y, **params))
    return scores
