"""Print lasso fits, paths and cross-validation beside their peers, as a Markdown table.

fastlogreg runs at its defaults. Each peer runs at the loosest tolerance, in brackets, that gets
every point within 1e-6 of its optimum; "over" marks one that was stopped short of that.
"""

import argparse
import subprocess
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import logsumexp

import fastlogreg as flr
from fastlogreg._cpu_limits import default_threads

from . import datasets
from .compare import _duration, prepare_process
from .peers import TARGET_GAP
from .timing import burst, race, settle, time_limit, timed

_RIDGES = np.geomspace(1e4, 1e-4, 10)
# A peer's search ends at a fit this many times as long as the best peer's.
_PATIENCE = 1.5


@dataclass(frozen=True)
class Task:
    data: datasets.Data
    strengths: np.ndarray
    l1_ratio: float = 1.0
    lower: float = -np.inf  # the bound on every coefficient

    @property
    def means(self):
        """The strengths on the mean loss, as most peers take them."""
        return self.strengths / len(self.data.y)

    def objectives(self, coefs, intercepts):
        """The summed objective of each model, in NumPy."""
        X, y, values = self.data.X, self.data.y, []
        for strength, coef, intercept in zip(self.strengths, coefs, intercepts, strict=False):
            margins = X @ coef.T.astype(np.float64) + intercept
            if coef.ndim == 1:
                loss = np.logaddexp(0, (1 - 2 * y) * margins)
            else:
                loss = logsumexp(margins, axis=1) - margins[np.arange(len(y)), y]
            penalty = self.l1_ratio * np.abs(coef) + (1 - self.l1_ratio) * coef**2 / 2
            values.append(loss.sum() + strength * penalty.sum(dtype=np.float64))
        # A peer may give up before the last point.
        return np.pad(values, (0, len(self.strengths) - len(values)), constant_values=np.inf)

    def gaps_from(self, coefs, intercepts):
        best = self.objectives(coefs, intercepts)
        return lambda *fit: self.objectives(*fit) / best - 1


def _adelie(python, threads, task, tol):
    with tempfile.TemporaryDirectory() as folder:
        given = {"X": task.data.X, "y": task.data.y, "l1_ratio": task.l1_ratio}
        np.savez(Path(folder, "problem.npz"), strengths=task.means, **given)
        script = Path(__file__).with_name("adelie_path.py")
        subprocess.run([python, script, folder, str(tol), str(threads)], check=True)
        with np.load(Path(folder, "path.npz")) as path:
            return float(path["seconds"]), (path["coefs"], path["intercepts"])


def _glmnet(task, tol, folds=0):
    from glmnet import LogitNet

    options = {"n_splits": folds, "scoring": "log_loss", "standardize": False}
    lower = np.full(task.data.X.shape[1], task.lower)
    # It needs a few points to lead up to a single one.
    lead = task.means[0] * np.array([9.0, 3.0] if len(task.means) == 1 else [])
    path = np.append(lead, task.means)
    model = LogitNet(task.l1_ratio, lambda_path=path, lower_limits=lower, tol=tol, **options)
    coefs = model.fit(task.data.X, task.data.y).coef_path_.transpose(2, 0, 1)
    return coefs.reshape(-1, *task.data.coef_shape)[len(lead) :], model.intercept_path_.T[
        len(lead) :
    ]


def _glum(task, tol):
    from glum import GeneralizedLinearRegressor

    X, y, alphas = task.data.X, task.data.y, task.means
    options = {"family": "binomial", "l1_ratio": task.l1_ratio, "gradient_tol": tol}
    if task.lower > -np.inf:
        options["lower_bounds"] = np.full(X.shape[1], task.lower)
    if len(alphas) == 1:
        model = GeneralizedLinearRegressor(alpha=alphas[0], **options).fit(X, y)
        return model.coef_[None], np.ravel(model.intercept_)
    model = GeneralizedLinearRegressor(alpha=alphas.tolist(), alpha_search=True, **options)
    return model.fit(X, y).coef_path_, np.ravel(model.intercept_path_)


def _skglm(task, tol):
    from skglm import SparseLogisticRegression

    options = {"l1_ratio": task.l1_ratio, "max_iter": 100, "warm_start": len(task.means) > 1}
    model, fits = SparseLogisticRegression(tol=tol, **options), []
    for alpha in task.means:
        model.set_params(alpha=alpha).fit(task.data.X, task.data.y)
        fits.append((model.coef_.ravel().copy(), float(np.ravel(model.intercept_)[0])))
    return tuple(map(np.array, zip(*fits, strict=True)))


def _liblinear(task, tol):
    from liblinear.liblinearutil import train

    options = f"-s 6 -B 1 -R -q -c {1 / task.strengths[0]} -e {tol} -m {default_threads()}"
    model = train(task.data.y, task.data.X, options)
    theta = np.ctypeslib.as_array(model.w, (model.nr_feature + 1,))
    theta = theta * (1 if model.label[0] == 1 else -1)
    return theta[None, :-1], theta[-1:]


def _saga(task, tol):
    from sklearn.linear_model import LogisticRegression

    options = {"C": 1 / task.strengths[0], "l1_ratio": task.l1_ratio, "max_iter": 1000}
    model = LogisticRegression(solver="saga", tol=tol, **options).fit(task.data.X, task.data.y)
    return model.coef_[None], model.intercept_[None]


def _clocked(fit, *arguments):
    seconds, result = timed(partial(fit, *arguments))
    return min(seconds, burst(partial(fit, *arguments))) if seconds < 1 else seconds, result


def _lasso_peers(task, options):
    """Each maps a tolerance to its time and its models, and comes with a first tolerance.

    adelie's penalty on three or more classes is another one, which keeps a column's together.
    """
    data, single = task.data, len(task.strengths) == 1
    peers, plain = {}, data.n_classes == 2 and task.lower == -np.inf
    if plain and single and data.is_sparse and task.l1_ratio == 1:
        peers["LIBLINEAR"] = partial(_clocked, _liblinear, task), 1e-3
    if plain and options.adelie and not data.is_sparse:
        for threads in sorted({1, default_threads()}):
            peers[f"adelie on {threads}"] = partial(_adelie, options.adelie, threads, task), 1e-7
    if not data.is_sparse or data.n_classes > 2:  # on two-class text it may fail to converge
        peers["glmnet"] = partial(_clocked, _glmnet, task), 1e-8
    if data.n_classes > 2 and single and not data.is_sparse:  # on text it takes minutes
        peers["saga"] = partial(_clocked, _saga, task), 1e-3
    small = datasets.Data(data.X[:200], np.arange(len(data.y[:200])) % 2)
    for name, fit, suits in ("skglm", _skglm, plain), ("glum", _glum, data.n_classes == 2):
        if suits and name in (options.peer or [name]):
            fit(replace(task, data=small, strengths=task.strengths[:2]), 1e-2)  # compiles
            peers[name] = partial(_clocked, fit, task), 1e-3 * task.means[0]
    return peers


def _path(make, min_ratio, options, l1_ratio=1.0):
    data = make()
    ours = partial(flr.fit_path, data.X, data.y, l1_ratio=l1_ratio, min_ratio=min_ratio)
    path, tight = ours(), ours(tol=1e-11)
    task = Task(data, path.strengths, l1_ratio)
    gaps = task.gaps_from(tight.coefs, tight.intercepts)
    return ours, (path.coefs, path.intercepts), gaps, _lasso_peers(task, options)


def _fit(make, share, options, l1_ratio=1.0, lower=-np.inf):
    """At that share of the top strength."""
    data = make()
    (top,) = flr.fit_path(data.X, data.y, l1_ratio=l1_ratio, strengths=1).strengths
    task = Task(data, np.array([share * top]), l1_ratio, lower)
    penalty = {"l1": share * top * l1_ratio, "l2": share * top * (1 - l1_ratio)}
    bounds = (lower, None) if lower > -np.inf else None
    ours = partial(flr.fit, data.X, data.y, bounds=bounds, **penalty)
    model, tight = ours(), ours(tol=1e-13)
    gaps = task.gaps_from([tight.coef], [tight.intercept])
    return ours, ([model.coef], [model.intercept]), gaps, _lasso_peers(task, options)


def _lasso_validation(make, min_ratio, options):
    """Accuracy is judged on the path over all rows."""
    path, fit, gaps, _ = _path(make, min_ratio, options)
    task = Task(datasets.Data(*path.args), path().strengths)
    peers = {"glmnet": (partial(_clocked, partial(_glmnet, folds=5), task), 1e-7)}
    return partial(flr.fit_cv, *path.args, **path.keywords), fit, gaps, peers


def _ridge_validation(make, options):
    """Accuracy is judged on the first fold's path."""
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.model_selection import StratifiedKFold

    data = make()
    train, _ = next(StratifiedKFold(5).split(data.X, data.y))
    task = Task(datasets.Data(data.X[train], data.y[train]), _RIDGES, 0.0)
    fold = partial(flr.fit_path, task.data.X, task.data.y, l1_ratio=0, strengths=_RIDGES)
    path, tight = fold(), fold(tol=1e-12)

    def sklearn(solver, tol):
        fixed = {"cv": 5, "scoring": "neg_log_loss", "max_iter": 10_000, "l1_ratios": (0,)}
        search = LogisticRegressionCV(
            Cs=1 / _RIDGES, solver=solver, tol=tol, use_legacy_attributes=False, **fixed
        )
        first = search.fit(data.X, data.y).coefs_paths_[0].reshape(len(_RIDGES), -1)
        return first[:, :-1], first[:, -1]

    solvers = ("lbfgs", "newton-cholesky", "newton-cg")
    peers = {name: (partial(_clocked, sklearn, name), 1e-3) for name in solvers}
    ours = partial(flr.fit_cv, data.X, data.y, l1_ratio=0, strengths=_RIDGES)
    return ours, (path.coefs, path.intercepts), task.gaps_from(tight.coefs, tight.intercepts), peers


def _weak(n_rows, n_columns):
    """Independent columns, a tenth of which matter: the best case for coordinate descent."""
    rng = np.random.default_rng([2, n_columns])
    X, used = rng.standard_normal((n_rows, n_columns)), n_columns // 10
    margins = X[:, :used] @ rng.standard_normal(used) * 2 / used**0.5
    return datasets.Data(X, (margins + rng.logistic(size=n_rows) > 0) * 1)


def _on(workload, make, *shape, at=(), **keywords):
    return partial(workload, partial(make, *shape), *np.atleast_1d(at).tolist(), **keywords)


_dense, _text, _classes = datasets.generate, datasets.text, datasets.many_classes
TUNED = {
    "path-tall": _on(_path, _dense, 50_000, 500, at=1e-3),
    "path-tall-weak": _on(_path, _weak, 50_000, 500, at=1e-3),
    "path-wide": _on(_path, _dense, 500, 20_000, at=1e-2),
    "path-golub": _on(_path, datasets.golub, at=1e-2),
    "path-70x4300": _on(_path, _dense, 70, 4300, at=1e-2),
    "path-260x11000": _on(_path, _dense, 260, 11_000, at=1e-2),
    "path-14000x170": _on(_path, _dense, 14_000, 170, at=1e-3),
    "path-9000x120-weak": _on(_path, _weak, 9000, 120, at=1e-3),
    "path-110x6500": _on(_path, _dense, 110, 6500, at=1e-2),
    "path-340x8000-weak": _on(_path, _weak, 340, 8000, at=1e-2),
    "path-100x20-weak": _on(_path, _weak, 100, 20, at=1e-3),
    "path-1000x1000-weak": _on(_path, _weak, 1000, 1000, at=2e-2),
    "path-80x3000-elastic": _on(_path, _weak, 80, 3000, at=1e-2, l1_ratio=0.3),
    "path-100x2000-4-classes": _on(_path, _classes, 100, 2000, 4, at=5e-2),
    "fit-150x4-3-classes": _on(_fit, _classes, 150, 4, 3, at=0.02),
    "path-sms": _on(_path, datasets.sms_spam, at=1e-2),
    "path-2000x40-5-classes": _on(_path, _classes, 2000, 40, 5, at=1e-3),
    "text-0.1": _on(_fit, _text, 300_000, 100_000, 60, at=0.1),
    "text-0.01": _on(_fit, _text, 300_000, 100_000, 60, at=0.01),
    "sms-0.01": _on(_fit, datasets.sms_spam, at=0.01),
    "fit-500x30": _on(_fit, _dense, 500, 30, at=0.02),
    "fit-5000x200": _on(_fit, _dense, 5000, 200, at=0.02),
    "fit-5000x200-weak": _on(_fit, _weak, 5000, 200, at=0.02),
    "fit-200x5000": _on(_fit, _dense, 200, 5000, at=0.05),
    "fit-1800x64-10-classes": _on(_fit, _classes, 1800, 64, 10, at=0.02),
    "text-8000x20000-5-classes": _on(_fit, _text, 8000, 20_000, 50, 5, at=0.05),
    "ridge-cv": _on(_ridge_validation, _dense, 500_000, 50),
}
UNTUNED = {
    "path-700x22-4-classes": _on(_path, _classes, 700, 22, 4, at=1e-3),
    "text-70000x37000-0.1": _on(_fit, _text, 70_000, 37_000, 40, at=0.1),
    "text-70000x37000-0.01": _on(_fit, _text, 70_000, 37_000, 40, at=0.01),
    "text-4000x12000": _on(_fit, _text, 4000, 12_000, 25, at=0.05),
    "text-12000x9000-3-classes": _on(_fit, _text, 12_000, 9000, 30, 3, at=0.05),
    "fit-900x45": _on(_fit, _dense, 900, 45, at=0.03),
    "fit-12000x130-F": _on(_fit, _dense, 12_000, 130, "float64", "F", at=0.01),
    "fit-150000x90-float32": _on(_fit, _dense, 150_000, 90, "float32", at=0.01),
    "fit-330x7000": _on(_fit, _dense, 330, 7000, at=0.1),
    "fit-6000x50-7-classes": _on(_fit, _classes, 6000, 50, 7, at=0.02),
    "elastic-3000x600": _on(_fit, _dense, 3000, 600, at=0.02, l1_ratio=0.5),
    "bounds-20000x80": _on(_fit, _dense, 20_000, 80, at=1e-3, lower=0.0),
    "lasso-cv-4000x70": _on(_lasso_validation, _dense, 4000, 70, at=1e-3),
    "lasso-cv-130x3000": _on(_lasso_validation, _dense, 130, 3000, at=1e-2),
    "ridge-cv-90000x37": _on(_ridge_validation, _dense, 90_000, 37),
}
WORKLOADS = TUNED | UNTUNED


def _search(call, tol, gaps, limit):
    """Step by half decades to the loosest good tolerance. Returns its time and the table's cell."""
    passed, failed = None, False
    while 1e-14 < tol < 10:
        settle()
        try:
            with time_limit(limit):
                seconds, fit = call(tol)
        except TimeoutError:
            break
        if (gap := gaps(*fit)).min() < -1e-9:
            raise RuntimeError(f"A peer beat the supposed optimum by {-gap.min():.0e}.")
        if gap.max() == np.inf and not passed:
            return np.inf, "gave up"
        if gap.max() <= TARGET_GAP:
            passed = seconds, f"{_duration(seconds)} ({tol:.0e})"
            if failed:
                break
            tol *= 10**0.5
        elif passed:
            break
        else:
            failed, tol = True, tol / 10**0.5
    return passed or (np.inf, f"over {_duration(limit)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--adelie", help="the Python of an environment that has adelie")
    parser.add_argument("--peer", action="append", help="time this peer alone; may be repeated")
    parser.add_argument("--limit", type=float, default=60, help="most seconds for a peer's fit")
    options = parser.parse_args()
    print(
        prepare_process(),
        "\n\n| Workload | fastlogreg | Gap | Speed-up | Peers |",
        "\n|" + "---|" * 5,
    )
    for name in options.names:
        ours, fit, gaps, peers = WORKLOADS[name](options)
        (seconds,), best, cells = race([ours], 3, warm=True), np.inf, []
        for peer, (call, tol) in peers.items():
            if not options.peer or any(map(peer.startswith, options.peer)):
                # adelie's clock runs in its own process, and the other two cannot be interrupted.
                own = peer.startswith(("adelie", "LIBLINEAR", "glmnet"))
                limit = 0 if own else min(options.limit, max(0.5, 2 * _PATIENCE * best))
                theirs, cell = _search(call, tol, gaps, limit)
                best = min(best, theirs)
                cells.append(f"{peer} {cell}")
        seconds = min(seconds, *race([ours], 3, warm=True))
        row = name, _duration(seconds), f"{gaps(*fit).max():.0e}", f"{best / seconds:.1f}x"
        print("|", " | ".join((*row, "; ".join(cells))), "|", flush=True)


if __name__ == "__main__":
    main()
