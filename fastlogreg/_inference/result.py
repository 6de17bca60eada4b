"""What `infer` returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from .._alignment import require_aligned
from .._data.in_memory import table_for
from .._data.information import squared_lengths
from .._data.tally import Tally
from .._matrices import RightFactor, cross_product, symmetric
from .._model import Model
from .._options import as_number, as_threads
from .._reading import read_matrix
from .._sigmoid import sigmoid
from .._solvers.inference.profile import Profile
from .._storages import require_in_memory
from .._types import Array, Floats, MatrixLike, Names
from .checks import as_terms
from .summary import Summary, summarize

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CovarianceType = Literal["classical", "robust", "clustered"]
Method = Literal["wald", "profile"]
Terms = Sequence[str] | str | None


def _quantile(level: float) -> float:
    if not 0 < (level := as_number("level", level)) < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, but is {level}.")
    return -NormalDist().inv_cdf((1 - level) / 2)


def _exp(values: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.exp(values)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Inference:
    """A fit's table. Vectors follow `names`, intercept first, and are NaN where `aliased`.

    It keeps the fit's rows alive, for profile intervals. A pickle or a copy leaves them out.
    """

    model: Model
    names: Names
    aliased: Array
    firth: bool
    covariance_type: CovarianceType
    n_clusters: int | None
    n_observations: float  # the sum of the weights
    _tally: Tally
    # Sums over the rows, and how far the fit has lowered its objective from the null model's.
    _loss: float
    _null_loss: float
    _gain: float
    # These have a row for the intercept even where none was fitted.
    _errors: Floats
    _root: Floats  # times its transpose, the covariance
    _collinearities: Floats
    _profile: Profile | None
    _n_threads: int | None
    # Profile bounds, in standard errors, by quantile and term.
    _distances: dict[tuple[float, int], Floats] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_profile": None}

    @property
    def _first(self) -> int:
        return len(self._root) - len(self.names)

    def _by_term(self, values: Floats) -> Floats:
        return np.where(self.aliased, np.nan, values[self._first :])

    @property
    def estimates(self) -> Floats:
        return self._by_term(np.concatenate(((self.model.intercept,), self.model.coef)))

    @property
    def std_errors(self) -> Floats:
        return self._by_term(self._errors)

    @property
    def covariance(self) -> Floats:
        with np.errstate(all="ignore"):
            matrix = symmetric(cross_product(self._root[self._first :].T, self._n_threads))
        matrix[self.aliased] = matrix[:, self.aliased] = np.nan
        return matrix

    @property
    def z_values(self) -> Floats:
        with np.errstate(all="ignore"):
            return self.estimates / self.std_errors

    @property
    def p_values(self) -> Floats:
        """Two-sided, of the Wald test. They underflow from z = 38 on; `log_p_values` do not."""
        return np.array([math.erfc(abs(z) / math.sqrt(2)) for z in self.z_values.tolist()])

    @property
    def log_p_values(self) -> Floats:
        from scipy.special import log_ndtr

        return math.log(2) + log_ndtr(-np.abs(self.z_values))

    @property
    def odds_ratios(self) -> Floats:
        return _exp(self.estimates)

    @property
    def rank(self) -> int:
        """The number of estimates that are not aliased."""
        return int((~self.aliased).sum())

    @property
    def log_likelihood(self) -> float:
        return self._tally.log_binomials - self._loss

    @property
    def null_log_likelihood(self) -> float:
        return self._tally.log_binomials - self._null_loss

    @property
    def deviance(self) -> float:
        return 2 * max(self._loss - self._tally.saturated_loss, 0.0)

    @property
    def null_deviance(self) -> float:
        return 2 * max(self._null_loss - self._tally.saturated_loss, 0.0)

    @property
    def mcfadden_r2(self) -> float:
        null = self.null_log_likelihood
        return 1 - self.log_likelihood / null if null else math.nan

    def _if_counts(self, value: float) -> float:
        """Sampling weights have no scale, and so their likelihood has none either."""
        tally, sandwich = self._tally, self.covariance_type != "classical"
        sampled = sandwich and not tally.proportions and self.n_observations != tally.rows
        return math.nan if sampled or tally.fractional_weights else value

    @property
    def aic(self) -> float:
        return self._if_counts(2 * self.rank - 2 * self.log_likelihood)

    @property
    def bic(self) -> float:
        """Its n is `n_observations`, so a weight of 3 is the row three times."""
        return self._if_counts(math.log(self.n_observations) * self.rank - 2 * self.log_likelihood)

    @property
    def lr_statistic(self) -> float:
        """Of the likelihood-ratio test against the null model; with Firth, the penalised one."""
        return self._if_counts(2 * max(self._gain, 0.0))

    @property
    def lr_df(self) -> int:
        return self.rank - (not self._first)

    @property
    def lr_p_value(self) -> float:
        from scipy.special import chdtrc

        return float(chdtrc(self.lr_df, self.lr_statistic)) if self.lr_df else math.nan

    def _profile_distances(self, quantile: float, places: list[int]) -> Floats:
        if self.covariance_type != "classical":
            raise ValueError(
                f"method='profile' rests on the likelihood, which {self.covariance_type} errors "
                "do not trust. Use method='wald'."
            )
        known = self._distances
        wanted = dict.fromkeys(at for at in places if not self.aliased[at])
        if new := [at for at in wanted if (quantile, at) not in known]:
            if self._profile is None:
                raise ValueError(
                    "method='profile' needs the fit's rows, which a pickle or a copy leaves out. "
                    "Ask for the intervals before pickling: they are then kept."
                )
            with np.errstate(all="ignore"):
                found = self._profile.distances([self._first + at for at in new], quantile)
            known.update(zip([(quantile, at) for at in new], found, strict=True))
        return np.reshape([known.get((quantile, at), (np.nan,) * 2) for at in places], (-1, 2))

    def _bounds(self, level: float, method: Method, places: list[int]) -> Floats:
        quantile = _quantile(level)
        if not isinstance(method, str) or method not in ("wald", "profile"):
            raise ValueError(f"method must be 'wald' or 'profile', not {method!r}.")
        distances = quantile if method == "wald" else self._profile_distances(quantile, places)
        return self.estimates[places, None] + self.std_errors[places, None] * distances * (-1, 1)

    def conf_int(
        self, level: float = 0.95, method: Method = "wald", *, terms: Terms = None
    ) -> Floats:
        """A row of lower and upper bounds for each name, or for those in `terms`.

        "profile" refits on the rows that `infer` was given, and refuses if they have changed.
        """
        return self._bounds(level, method, as_terms(terms, self.names))

    def odds_ratio_conf_int(
        self, level: float = 0.95, method: Method = "wald", *, terms: Terms = None
    ) -> Floats:
        """`conf_int`, for the odds ratios."""
        return _exp(self.conf_int(level, method, terms=terms))

    def predict_interval(
        self,
        X: MatrixLike,
        level: float = 0.95,
        *,
        offset: ArrayLike | None = None,
        n_threads: int | None = None,
    ) -> Floats:
        """Lower and upper bounds on each row's chance of `model.classes[1]`: Wald's, in log-odds.

        They are NaN for a row that breaks a collinearity which held in the fit's rows.
        """
        quantile, n_threads = _quantile(level), as_threads(n_threads)
        require_in_memory(X, "predict_interval")
        require_aligned(X=X, offset=offset)
        matrix, _ = read_matrix(X, n_threads, names=self.model.feature_names, allow_empty=True)
        margins = self.model.decision_function(matrix, offset=offset, n_threads=n_threads)
        table, bounds = table_for(matrix, n_threads), np.empty((len(margins), 2))
        origin = np.zeros(table.n_features)
        root = RightFactor(self._root, triangular=self.covariance_type == "classical")
        collinearities = RightFactor(self._collinearities)

        def run(rows: slice) -> None:
            variances = squared_lengths(table, rows, origin, root)
            if self.aliased.any():
                # A row that lies far out has the more rounding.
                allowed = 1 + self._tally.rows * variances
                broken = squared_lengths(table, rows, origin, collinearities) > allowed
                variances[broken] = np.nan
            reach = quantile * np.sqrt(variances)
            bounds[rows, 0], bounds[rows, 1] = margins[rows] - reach, margins[rows] + reach
            sigmoid(bounds[rows], out=bounds[rows])

        with np.errstate(all="ignore"):
            table.map_strata(run)
        return bounds

    def to_frame(
        self, level: float = 0.95, method: Method = "wald", *, backend: Any = "pandas"
    ) -> Any:
        """The table as a data frame of that `backend`: "pandas", "polars" or "pyarrow"."""
        import narwhals

        lower, upper = self.conf_int(level, method).T.copy()
        columns = {
            "name": list(self.names),
            "estimate": self.estimates,
            "std_error": self.std_errors,
            "z_value": self.z_values,
            "p_value": self.p_values,
            "lower": lower,
            "upper": upper,
            "odds_ratio": self.odds_ratios,
            "odds_ratio_lower": _exp(lower),
            "odds_ratio_upper": _exp(upper),
            "aliased": self.aliased.copy(),
        }
        return narwhals.from_dict(columns, backend=backend).to_native()

    def summary(self, level: float = 0.95, method: Method = "wald") -> Summary:
        """The table with those intervals, which prints as text and shows in a notebook as HTML."""
        return summarize(self, level, method)

    def forest_plot(
        self,
        level: float = 0.95,
        method: Method = "wald",
        *,
        terms: Terms = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """The odds ratios of the features, or of `terms`, with their intervals, on a log scale."""
        from ..plot import forest_plot

        return forest_plot(self, level, method, terms=terms, ax=ax)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
