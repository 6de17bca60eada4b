"""What `infer` asks of its arguments, beyond what any fit does."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.protocol import Data
from .._data.tally import Tally
from .._inputs import as_array, is_missing, one_per_row
from .._types import Array, Names

# One matrix of this side takes 0.5 GB, and about six are held at the peak.
MAX_COLUMNS = 8192
# Integers that span up to this many times the rows are their own indices.
_DENSE_SPAN = 4


def require_options(covariance: object, firth: bool, clustered: bool) -> None:
    if not isinstance(covariance, str) or covariance not in ("classical", "robust"):
        raise ValueError(f"covariance must be 'classical' or 'robust', not {covariance!r}.")
    if firth and (clustered or covariance == "robust"):
        raise ValueError(
            f"firth=True does not go with {'clusters' if clustered else 'robust covariance'}: "
            "separated rows have residuals near zero, so a sandwich would understate the errors."
        )


def require_shape(data: Data, classes: Array) -> None:
    if len(classes) > 2:
        raise ValueError(f"infer takes two classes, but y has {len(classes)}.")
    if data.n_features > MAX_COLUMNS:
        raise ValueError(
            f"X has {data.n_features:,} columns, and infer takes at most {MAX_COLUMNS:,}: the "
            f"covariance matrix alone would need {8e-9 * data.n_features**2:,.1f} GB of memory. "
            "Use fewer columns, or fit, which needs no such matrix."
        )


def require_counts(tally: Tally, robust: bool) -> None:
    if tally.without_trials:
        raise ValueError(
            "y holds proportions, whose errors depend on the number of trials behind each. Pass "
            "those as sample_weight."
        )
    if tally.fractional_weights and not robust:
        raise ValueError(
            "sample_weight has fractional values, but classical errors read weights as counts. "
            "For sampling weights pass covariance='robust', which reads each row as one unit."
        )


def as_names(names: Iterable[object], count: int) -> Names:
    if isinstance(names, str | bytes | set) or not isinstance(names, Iterable):
        raise TypeError(f"feature_names must be a sequence of names, not {type(names).__name__}.")
    if len(listed := tuple(map(str, names))) != count:
        raise ValueError(f"feature_names has {len(listed)} names, but X has {count} columns.")
    return listed


def as_terms(terms: Sequence[str] | str | None, names: Names) -> list[int]:
    """The places of those names in the table, or all places."""
    if terms is None:
        return list(range(len(names)))
    one = isinstance(terms, str) or not isinstance(terms, Iterable)
    wanted = [str(terms)] if one else list(map(str, terms))
    for term in wanted:
        if (count := names.count(term)) != 1:
            raise ValueError(f"terms names {term!r}, which {count or 'none'} of the names match.")
    return list(map(names.index, wanted))


def _indices(labels: Array) -> tuple[Array, Array]:
    """A number for each label, and which of those numbers stand for a missing one."""
    kind = labels.dtype.kind
    if kind in "iu" and int(labels.max()) - int(labels.min()) < _DENSE_SPAN * len(labels):
        return labels.astype(np.int64, copy=False) - labels.min().astype(np.int64), np.empty(0)
    if kind in "iufmM":
        distinct, indices = np.unique(labels, return_inverse=True)
        return indices, np.isnan(distinct)
    listed = labels.tolist()
    try:
        places = {label: at for at, label in enumerate(dict.fromkeys(listed))}
    except TypeError as error:
        raise TypeError(f"clusters must hold one label for each row: {error}") from None
    indices = np.fromiter(map(places.__getitem__, listed), np.int64, len(listed))
    return indices, np.fromiter(map(is_missing, places), bool)


def as_clusters(clusters: ArrayLike, weighted: Array) -> Array:
    """Each row's cluster, numbered from zero among those that have a `weighted` row."""
    # NumPy would turn NaN and numbers among a list's strings into text.
    loose: Any = np.array(clusters, object) if isinstance(clusters, list | tuple) else clusters
    labels = one_per_row("clusters", as_array("clusters", loose), len(weighted))
    indices, missing = _indices(labels)
    if missing.any():
        row = missing[indices].argmax()
        raise ValueError(f"clusters has a missing label ({labels[row]}) at row {row}.")
    numbers = (np.bincount(indices, weighted) > 0).cumsum()
    if numbers[-1] < 2:
        raise ValueError("clusters has only one cluster with weight. Errors need two or more.")
    # A row without weight adds nothing to the cluster that it lands in.
    return np.maximum(numbers - 1, 0)[indices]
