"""scikit-learn's conventions for data, in the core's terms. Its own checks would copy or scan X."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import narwhals as nw
import numpy as np
from sklearn.utils import check_array, column_or_1d

from .._alignment import require_aligned
from .._data.table import NOTHING, part
from .._fit import fit
from .._frames import as_frame
from .._inputs import as_array, is_frame, optional_per_row
from .._labels import read_labels, require_class_count
from .._model import Model
from .._outcomes import class_factors, class_totals, combined_weights, with_ghosts
from .._plain_frames import native_frame
from .._storages import require_in_memory
from .._types import Array


def checked_rows(estimator: Any, X: Any) -> Any:
    """X itself if the core can read it and it is not empty, else scikit-learn's array or error."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiub":
        return X
    if (known := native_frame(X)) and 0 not in known[0].shape:
        return known[0]
    require_in_memory(X, type(estimator).__name__)
    if is_frame(X) and isinstance(frame := as_frame("X", X), nw.DataFrame) and 0 not in frame.shape:
        return frame.to_native()
    if hasattr(X, "tocsr"):
        if X.ndim == 2 and 0 not in X.shape and X.dtype.kind in "fiub":
            return X
    else:
        X = as_array("X", X)
    # Its conversion of text to numbers is wanted, and its scan for NaN is not.
    options = {"dtype": (np.float64, np.float32), "ensure_all_finite": False}
    return check_array(X, accept_sparse=True, input_name="X", estimator=estimator, **options)


def _for_classes(class_weight: Any, classes: list[Any]) -> Any:
    """A fold may lack a class that a mapping names, but then no other may go unnamed."""
    if not isinstance(class_weight, Mapping):
        return {} if class_weight is None else class_weight
    # As in scikit-learn, the key 1 also names the class "1".
    known = {str(key): value for key, value in class_weight.items()} | dict(class_weight)
    named = {label: known[label] for label in classes if label in known}
    if len(named) not in (len(classes), len(class_weight)):
        unnamed = [label for label in classes if label not in named]
        raise ValueError(f"The classes, {unnamed}, are not in class_weight, which names others.")
    return named


@dataclass(slots=True)
class Training:
    """A fit's data, with each label as an index into `classes`."""

    X: Any
    y: Array
    classes: Array
    sample_weight: Array | None
    class_weight: dict[int, float] | None = None

    def weigh_classes(self, class_weight: Any, totals: list[float]) -> None:
        classes = self.classes.tolist()
        factors = class_factors(_for_classes(class_weight, classes), classes, totals)
        if not (absent := np.multiply(totals, factors) == 0).any():
            self.class_weight = None if class_weight is None else dict(enumerate(factors))
        elif absent.all():
            raise ValueError("class_weight leaves every row with a weight of zero.")
        else:
            given = NOTHING if self.sample_weight is None else self.sample_weight
            weights = combined_weights(self.y, given, factors)[:]
            self.sample_weight = with_ghosts(part(self.y, slice(None)), weights, absent)

    def fit(self, strength: float, ratio: float, init: Any, options: dict[str, Any]) -> Model:
        return fit(
            self.X,
            self.y,
            l1=strength * ratio,
            l2=strength * (1 - ratio),
            sample_weight=self.sample_weight,
            class_weight=self.class_weight,
            init=init,
            **options,
        )


def read_training(
    estimator: Any, X: Any, y: Any, sample_weight: Any, n_threads: int | None
) -> Training:
    require_aligned(X=X, y=y, sample_weight=sample_weight)
    X = checked_rows(estimator, X)
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"This {name} requires y to be passed, but the target y is None.")
    if len(getattr(y, "shape", ())) != 1 and as_array("y", y).ndim != 1:
        y = column_or_1d(y, warn=True)
    classes, indices, counts = read_labels(y, X.shape[0], n_threads, proportions=False)
    require_class_count(classes)
    weights = optional_per_row("sample_weight", sample_weight, X.shape[0])
    training = Training(X, indices, classes, None if weights is NOTHING else weights)
    if estimator.class_weight is not None or not weights.all():
        totals = (
            counts
            if weights is NOTHING
            else class_totals(indices, weights, len(classes), n_threads)
        )
        training.weigh_classes(estimator.class_weight, cast("list[float]", totals))
    return training
