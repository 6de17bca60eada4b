"""The other libraries, and the search for the loosest tolerance that serves each."""

import functools
import importlib.util
import logging.handlers
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fastlogreg._cpu_limits import default_threads

from .datasets import generate
from .timing import burst, settle, time_limit, timed

TARGET_GAP = 1e-6

# The time limit is what stops a slow peer.
_MAX_ITER = 100_000
# Beyond this, factoring the Hessian takes longer than the other peers' whole fits.
_MAX_FACTORED_COEFS = 4_000
# Rung r is a tolerance of 10^(-r/2). Gradients of unscaled columns can need one above 1.
_LOOSEST, _FIRST, _TIGHTEST = -6, 6, 28
# In the search, any peer's fit may take this long.
_MIN_SECONDS = 0.3


@dataclass(frozen=True)
class Peer:
    name: str
    # Makes an estimator from the data and a tolerance.
    estimator: Callable
    factors: bool = False
    # Whether it belongs in this data's table at all.
    enters: Callable = lambda data: True
    interruptible: bool = True

    @property
    def is_intelex(self):
        return self.name.startswith("intelex")

    def tol_unit(self, data):
        """scikit-learn-intelex tests the gradient of the summed loss; the others, of the mean."""
        return len(data.y) if self.is_intelex else 1

    def fit(self, data, tol):
        """The coefficients and the intercept."""
        model = self.estimator(data, tol).fit(data.X, data.y, sample_weight=data.weights)
        return model.coef_, model.intercept_

    def obstacle(self, data):
        """Why it sits this data out, if it does. The trial fit is also its warm-up."""
        if self.factors and math.prod(data.coef_shape) > _MAX_FACTORED_COEFS:
            return "too wide"
        trial = generate(200, 3, data.X.dtype, weighted=data.weights is not None, l2=data.l2)
        if data.is_sparse:
            trial = replace(trial, X=sparse.csr_matrix(trial.X))
        if data.n_classes > 2:
            trial = replace(trial, y=np.arange(len(trial.y)) % 3)
        # scikit-learn-intelex hands what it lacks to scikit-learn, and says so only in its log.
        logger, log = logging.getLogger("sklearnex"), logging.handlers.BufferingHandler(1000)
        saved = logger.level, logger.handlers, logger.propagate
        logger.handlers, logger.propagate = [log], False
        logger.setLevel(logging.INFO)
        try:
            self.fit(trial, 1e-4)
        finally:
            level, logger.handlers, logger.propagate = saved
            logger.setLevel(level)
        said = " ".join(record.getMessage() for record in log.buffer)
        if self.is_intelex and ("fallback" in said or "accelerated" not in said):
            return "unsupported"
        return None


def _sklearn_style(estimator, solver, data, tol):
    # An infinite C would take scikit-learn-intelex off its own backend.
    C = 1 / data.l2 if data.l2 else 1e20
    return estimator(C=C, solver=solver, tol=tol, max_iter=_MAX_ITER)


def _glum(estimator, data, tol):
    alpha = data.l2 / data.total_weight
    return estimator(family="binomial", alpha=alpha, l1_ratio=0, gradient_tol=tol)


class _Liblinear:
    """The primal Newton solver of multi-core LIBLINEAR, with an unpenalised intercept."""

    def __init__(self, train, data, tol):
        self._train = train
        self._options = f"-s 0 -B 1 -R -q -c {1 / data.l2} -e {tol} -m {default_threads()}"

    def fit(self, X, y, sample_weight):
        model = self._train(y, X, self._options)
        # Its own accessor loops in Python. The margin is that of the label that it met first.
        theta = np.ctypeslib.as_array(model.w, (model.nr_feature + 1,))
        theta = theta * (1 if model.label[0] == 1 else -1)
        self.coef_, self.intercept_ = theta[:-1], theta[-1]
        return self


def _is_binary(data):
    return data.n_classes == 2


def _suits_liblinear(data):
    return data.is_sparse and _is_binary(data) and data.weights is None and data.l2 > 0


@functools.cache
def installed_peers():
    """Likely winners first, since the best time so far limits the others' search."""
    from sklearn.linear_model import LogisticRegression

    def solvers(prefix, estimator, *names):
        make = functools.partial(functools.partial, _sklearn_style, estimator)
        return [Peer(prefix + name, make(name), "cholesky" in name) for name in names]

    peers = solvers("", LogisticRegression, "newton-cholesky", "lbfgs", "newton-cg")
    if importlib.util.find_spec("sklearnex"):
        # Its own newton-cg is behind this switch.
        os.environ["SKLEARNEX_PREVIEW"] = "1"
        from sklearnex.linear_model import LogisticRegression as Intelex

        peers = solvers("intelex ", Intelex, "lbfgs", "newton-cg") + peers
    if importlib.util.find_spec("glum"):
        from glum import GeneralizedLinearRegressor

        estimator = functools.partial(_glum, GeneralizedLinearRegressor)
        peers.append(Peer("glum", estimator, factors=True, enters=_is_binary))
    if importlib.util.find_spec("liblinear"):
        from liblinear.liblinearutil import train

        # Python runs only in its logging callback, which would swallow the time limit's error.
        estimator = functools.partial(_Liblinear, train)
        peer = Peer("liblinear-multicore", estimator, enters=_suits_liblinear, interruptible=False)
        peers.insert(0, peer)
    return peers


class Search:
    """One peer's way to its loosest good tolerance: stride until it is bracketed, then bisect."""

    def __init__(self, peer, data, judge):
        self.peer, self._data, self._judge = peer, data, judge
        self.obstacle = peer.obstacle(data)
        self.seconds = self.best_gap = math.inf
        self.timed_out_at = None
        self._passed = self._failed = None
        self._stride = 2

    @property
    def tol(self):
        return self._tol_at(self._passed)

    def _tol_at(self, rung):
        return 10 ** (-rung / 2) * self.peer.tol_unit(self._data)

    def call(self):
        return self.peer.fit(self._data, self.tol)

    def _next_rung(self):
        passed, failed = self._passed, self._failed
        if passed is None and failed is None:
            return _FIRST
        if passed is None:
            return min(failed + self._stride, _TIGHTEST) if failed < _TIGHTEST else None
        if failed is None:
            return max(passed - self._stride, _LOOSEST) if passed > _LOOSEST else None
        return (passed + failed) // 2 if passed - failed > 1 else None

    def run(self, limit, to_beat):
        """Go on until the answer is known, or a fit takes more than `limit` seconds.

        A fit that falls short and still takes `to_beat` seconds also ends the search.
        """
        self.timed_out_at = None
        settle()
        while (rung := self._next_rung()) is not None:
            call = functools.partial(self.peer.fit, self._data, self._tol_at(rung))
            try:
                with time_limit(limit if self.peer.interruptible else 0):
                    seconds, model = timed(call)
                if seconds > limit and not self.peer.interruptible:
                    raise TimeoutError
            except TimeoutError:
                if self._passed is None and self._failed is not None and rung > self._failed + 1:
                    # The stride may have passed over a tolerance that is both good and quick.
                    self._stride = (rung - self._failed) // 2
                    continue
                self.timed_out_at = limit
                return
            gap = self._judge.gap(*model)
            if gap == self.best_gap:
                # The same answer again means that the tolerance is far from mattering.
                self._stride *= 2
            else:
                # The gap goes as the square of the gradient: tenfold for each rung.
                self._stride = math.ceil(np.clip(abs(math.log10(gap / TARGET_GAP)), 1, 4))
            self.best_gap = min(self.best_gap, gap)
            if gap > TARGET_GAP:
                self._failed = rung
                if self._passed is None and seconds > to_beat:
                    self.timed_out_at = seconds
                    return
            else:
                self._passed = rung
                self.seconds = min(seconds, burst(call)) if seconds < 0.02 else seconds


def search_all(data, judge, our_seconds, patience, max_seconds, names):
    """Every peer's search, cut short where a fit takes `patience` times the best peer's.

    Until some peer gets there the limit grows in steps, so that a hopeless one costs little.
    """
    peers = [peer for peer in installed_peers() if not names or peer.name in names]
    searches = [Search(peer, data, judge) for peer in peers if peer.enters(data)]
    pending = [search for search in searches if not search.obstacle]
    limit = 10 * patience * our_seconds
    while True:
        limit = min(max(limit, _MIN_SECONDS), max_seconds)
        for search in pending:
            best = min(each.seconds for each in searches)
            search.run(min(limit, max(patience * best, _MIN_SECONDS)), max(best, _MIN_SECONDS))
        best = min(each.seconds for each in searches)
        pending = [search for search in pending if search.timed_out_at]
        if not pending or best <= limit or limit == max_seconds:
            return searches
        limit *= 3
