"""`LogisticRegressionCV`, a shell over the paths of `fit_cv`."""

import numbers
import warnings
from typing import Any, Self, cast

import numpy as np
from sklearn import get_config, linear_model
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted

from .._cross_validation import fold_paths
from .._data.in_memory import InMemoryData
from .._folds import Splitter
from .._options import as_count, as_flag, as_ratio
from .._path import PathTracer
from .._penalties import PenaltyShape
from .._problem import Problem
from .._progress import Progress
from .._storages import Given
from .._types import Array, Floats
from .._warnings import one_of_each, restated
from .base import LinearClassifier, as_strength, in_own_words, require_choice
from .inputs import Training, read_training
from .scoring import score_path


def _is_default(value: Any) -> bool:
    return isinstance(value, str) and value == "warn"


def _as_list(name: str, values: Any) -> list[Any]:
    if np.ndim(values) != 1 or not len(values):
        raise ValueError(f"{name} must be a list of one or more numbers, not {values!r}.")
    return np.asarray(values).tolist()


class LogisticRegressionCV(LinearClassifier):
    """scikit-learn's `LogisticRegressionCV`, with the same parameters and attributes.

    Args:
        Cs: The values of `C`, or a count of them from 1e-4 to 1e4. Each is the same in every fold.
        l1_ratios: The shares of the penalty that is L1. The default is 0 alone.
        cv: A count of stratified folds (5 by default), a splitter, or pairs (train, test).
        scoring: Any scorer or its name. The default is accuracy.
        refit: Fit all rows at the best setting, or else average each fold's best.
        use_legacy_attributes: False gives the attributes the shapes of scikit-learn 1.10.

    The other arguments are `LogisticRegression`'s.
    """

    C_: Any
    l1_ratio_: Any
    scores_: Any
    coefs_paths_: Any

    # Weights go on to the scorer.
    __metadata_request__score = {"sample_weight": UNUSED}  # noqa: RUF012

    def __init__(
        self,
        *,
        Cs: Any = 10,
        l1_ratios: Any = "warn",
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: Any = "warn",
        solver: str = "lbfgs",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool | str = "warn",
    ) -> None:
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes

    def _scoring(self) -> Any:
        return "accuracy" if self.scoring is None or _is_default(self.scoring) else self.scoring

    def _ratios(self) -> tuple[list[float] | None, list[float]]:
        """Those given, if any, and those to fit, where `penalty` overrules as in scikit-learn."""
        require_choice("penalty", self.penalty, ("l2", "l1", "elasticnet", "deprecated"))
        given = None
        if self.l1_ratios is not None and not _is_default(self.l1_ratios):
            given = [as_ratio("l1_ratios", each) for each in _as_list("l1_ratios", self.l1_ratios)]
        elif self.penalty == "elasticnet":
            raise ValueError("l1_ratios must be specified when penalty is 'elasticnet'.")
        return given, [{"l2": 0.0, "l1": 1.0}.get(self.penalty, each) for each in given or [0.0]]

    def _routed(self, method: str, sample_weight: Any, params: dict[str, Any]) -> tuple[Any, Any]:
        """The keywords of the splitter and of the scorer."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **weights, **params)
            return routed.splitter.get("split", {}), dict(routed.scorer.score)
        if params:
            raise ValueError(
                f"Passing {sorted(params)} to {method} is only supported if "
                "enable_metadata_routing=True, which sklearn.set_config sets."
            )
        return {}, weights

    def _search(
        self, rows: Training, Cs: Floats, ratios: list[float], folds: list[Any], params: Any
    ) -> tuple[Floats, Floats, Array]:
        """The parameters, scores and steps of each fold, ratio and C. `rows` gets X's matrix."""
        options, grid = self._options(), (len(folds), len(ratios), len(Cs))
        given = Given(rows.X, rows.y, rows.sample_weight, rows.class_weight)
        threads = options["n_threads"]
        problem = Problem(given, 0.0, self.fit_intercept, options["max_iter"], threads)
        data = cast("InMemoryData", problem.data)
        rows.X = data.table.X
        splitter = Splitter(problem, given, folds, 0)
        shape = PenaltyShape(problem, None, False, None)
        # Without a refit, the folds' fits are the answer.
        tol = problem.default_tol if options["tol"] is None and not self.refit else options["tol"]
        paths = np.empty((*grid, data.n_outputs, data.n_features + 1))
        scores, steps = np.empty(grid), np.empty(grid, np.int32)
        bar = Progress(options["progress"], type(self).__name__, "fit")
        with restated(one_of_each), bar:
            bar.total = scores.size
            for column, ratio in enumerate(ratios):
                tracer = PathTracer(ratio, 1 / Cs, None, tol)
                found = fold_paths(splitter, tracer, shape, bar, scale_strengths=False)
                for index, (fold, path) in enumerate(found):
                    at = index, column
                    paths[at][..., :-1] = path.coefs.reshape(len(Cs), data.n_outputs, -1)
                    paths[at][..., -1] = path.intercepts.reshape(len(Cs), -1)
                    steps[at] = [model.n_iter for model in path.models]
                    scores[at] = score_path(self._scoring(), params, data, rows, path, fold.test)
        return paths, scores, steps

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Choose the penalty, and fit. With metadata routing, `params` go to `cv` and `scoring`."""
        (given, ratios), options = self._ratios(), self._options()
        if given not in (None, ratios):
            warnings.warn(f"penalty={self.penalty!r} overrules l1_ratios.", stacklevel=2)
        if isinstance(self.Cs, numbers.Integral):
            Cs = np.logspace(-4, 4, as_count("Cs", self.Cs, least=1))
        else:
            for C in (Cs := np.array(_as_list("Cs", self.Cs))):
                as_strength("Cs", C)
        refit, legacy = as_flag("refit", self.refit), self.use_legacy_attributes
        legacy = _is_default(legacy) or as_flag("use_legacy_attributes", legacy)
        get_scorer(self._scoring())
        rows = read_training(self, X, y, sample_weight, options["n_threads"])
        to_splitter, to_scorer = self._routed("fit", sample_weight, params)
        X = rows.X
        # Stratified folds are the same for indices, which sort far faster than text.
        counted = isinstance(self.cv, numbers.Integral | None)
        labels = rows.y if counted else rows.classes[rows.y.astype(np.intp)]
        splitter = check_cv(self.cv, labels, classifier=True)
        folds = list(splitter.split(X, labels, **to_splitter))

        with restated(in_own_words):
            paths, scores, steps = self._search(rows, Cs, ratios, folds, to_scorer)
            # A tie goes to the first C. A fold that cannot be scored has no say.
            known = np.where(np.isnan(scores), -np.inf, scores)
            known[np.isnan(scores).all(axis=(1, 2))] = 0.0
            known = np.broadcast_to(known.sum(axis=0), known.shape) if refit else known
            best = known.transpose(0, 2, 1).reshape(len(folds), -1).argmax(axis=1)
            by_C, by_ratio = np.divmod(best, len(ratios))
            mean = paths[np.arange(len(folds)), by_ratio, by_C].mean(axis=0)
            mean = mean[0] if len(mean) == 1 else mean
            coef, intercept = mean[..., :-1].copy(order="F"), mean[..., -1].copy()
            chosen = Cs[by_C], np.take(ratios, by_ratio)
            C, ratio = (float(each[0] if refit else each.mean()) for each in chosen)
            if refit:
                model = rows.fit(1 / C, ratio, (coef, intercept), options)
                coef, intercept = model.coef, model.intercept

        self._keep(X, rows.classes, coef, intercept)
        self.Cs_, self.l1_ratios_ = Cs, np.array([None] if given is None else given)
        self.C_, self.l1_ratio_, self.scores_, self.n_iter_ = C, ratio, scores, steps
        self.coefs_paths_ = paths if self.fit_intercept else paths[..., :-1]
        if legacy:
            self._use_legacy_shapes(given is not None)
        return self

    def _use_legacy_shapes(self, has_ratios: bool) -> None:
        """An entry for each class, and ratios after Cs or, if none were given, left out."""

        def arranged(values: Array) -> Array:
            return values.swapaxes(1, 2) if has_ratios else values[:, 0]

        paths, classes = arranged(self.coefs_paths_), self.classes_[-len(self.coef_) :]
        self.coefs_paths_ = {label: paths[..., at, :] for at, label in enumerate(classes)}
        self.scores_ = {label: arranged(self.scores_).copy() for label in classes}
        self.n_iter_ = arranged(self.n_iter_)[None]
        self.C_ = np.full(len(classes), self.C_)
        self.l1_ratio_ = np.full(
            len(classes), self.l1_ratio_ if has_ratios or not self.refit else None
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None, **score_params: Any) -> float:
        """The score by `scoring`."""
        params = self._routed("score", sample_weight, score_params)[1]
        return get_scorer(self._scoring())(self, X, y, **params)

    def get_metadata_routing(self) -> Any:
        """`fit` passes metadata to the splitter and the scorer, and `score` to the scorer."""
        splitting = MethodMapping().add(caller="fit", callee="split")
        scoring = (
            MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        )
        router = MetadataRouter(owner=self).add_self_request(self)
        router.add(splitter=self.cv, method_mapping=splitting)
        return router.add(scorer=get_scorer(self._scoring()), method_mapping=scoring)

    def to_sklearn(self) -> Any:
        """This fit in scikit-learn's own class, for tools that ask for it, such as ONNX's."""
        check_is_fitted(self)
        ratios, legacy = self._ratios()[1], isinstance(self.scores_, dict)
        return self._converted(
            linear_model.LogisticRegressionCV,
            any(ratios),
            l1_ratios=tuple(ratios),
            scoring=self._scoring(),
            use_legacy_attributes=legacy,
        )
