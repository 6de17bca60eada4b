"""Held-out scores of a fold's models, by any of scikit-learn's scorers."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing

from .._functions import log_loss
from .._model import Model
from .._types import Array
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


def held_out_scores(
    scoring: Any,
    models: Sequence[Model],
    Cs: Array,
    rows: Training,
    test: Array,
    params: dict[str, Any],
    n_threads: int | None,
) -> list[float]:
    """`params` are the scorer's keywords, for all rows."""
    X, y = rows.X[test], rows.y[test].astype(np.intp)
    params = {
        name: _safe_indexing(value, test) if np.shape(value)[:1] == rows.y.shape else value
        for name, value in params.items()
    }
    # scikit-learn's checks on these two would take longer than the fits.
    if scoring in ("accuracy", "neg_log_loss"):
        margins = (model.decision_function(X, n_threads=n_threads) for model in models)
        weights: Any = params.get("sample_weight")
        weights = weights if np.ndim(weights) == 0 else np.ravel(weights)
        if scoring == "neg_log_loss":
            return [-log_loss(y, logits=each, sample_weight=weights) for each in margins]
        hits = (y == (each > 0 if each.ndim == 1 else each.argmax(axis=1)) for each in margins)
        return [np.average(each, weights=weights) for each in hits]

    scorer, labels, scores = _told_of(get_scorer(scoring), rows.classes), rows.classes[y], []
    for model, C in zip(models, Cs, strict=True):
        estimator = LogisticRegression(C=C, n_jobs=n_threads)
        estimator._keep(X, rows.classes, model.coef, model.intercept)
        scores.append(scorer(estimator, X, labels, **params))
    return scores
