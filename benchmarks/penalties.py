"""Print lasso fits, paths and cross-validation beside their peers, as a Markdown table.

fastlogreg runs at its defaults. Each peer runs at the loosest tolerance, in brackets, that gets
every point within 1e-6 of its optimum; "over" marks one that was stopped short of that.
"""

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import fastlogreg as flr
from fastlogreg._cpu_limits import default_threads

from . import datasets
from .compare import _duration, prepare_process
from .peers import TARGET_GAP
from .timing import race, settle, time_limit, timed

_RIDGES = np.geomspace(1e4, 1e-4, 10)
# A peer's search ends at a fit this many times as long as the best peer's.
_PATIENCE = 1.5


def objectives(data, l1, l2, coefs, intercepts, rows=slice(None)):
    """The summed objective of each model, in NumPy."""
    X, signs = data.X[rows], 1 - 2 * data.y[rows, None]
    losses = np.logaddexp(0, signs * (X @ coefs.T + intercepts)).sum(axis=0)
    return losses + l1 * np.abs(coefs).sum(axis=1) + l2 / 2 * (coefs**2).sum(axis=1)


def _adelie(python, threads, data, strengths, tol):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "problem.npz"), X=data.X, y=data.y, strengths=strengths)
        script = Path(__file__).with_name("adelie_path.py")
        subprocess.run([python, script, folder, str(tol), str(threads)], check=True)
        with np.load(Path(folder, "path.npz")) as path:
            return float(path["seconds"]), (path["coefs"], path["intercepts"])


def _glum(data, strengths, tol):
    from glum import GeneralizedLinearRegressor

    alphas = strengths / len(data.y)
    options = {"family": "binomial", "l1_ratio": 1, "gradient_tol": tol, "max_iter": 1000}
    if len(alphas) == 1:
        model = GeneralizedLinearRegressor(alpha=alphas[0], **options).fit(data.X, data.y)
        return model.coef_[None], model.intercept_
    model = GeneralizedLinearRegressor(alpha=alphas.tolist(), alpha_search=True, **options)
    return model.fit(data.X, data.y).coef_path_, np.ravel(model.intercept_path_)


def _skglm(data, strengths, tol):
    from skglm import SparseLogisticRegression

    model = SparseLogisticRegression(tol=tol, max_iter=100, warm_start=len(strengths) > 1)
    fits = []
    for strength in strengths:
        model.set_params(alpha=strength / len(data.y)).fit(data.X, data.y)
        fits.append((model.coef_.ravel().copy(), float(np.ravel(model.intercept_)[0])))
    return tuple(map(np.array, zip(*fits, strict=True)))


def _liblinear(data, strengths, tol):
    from liblinear.liblinearutil import train

    options = f"-s 6 -B 1 -R -q -c {1 / strengths[0]} -e {tol} -m {default_threads()}"
    model = train(data.y, data.X, options)
    theta = np.ctypeslib.as_array(model.w, (model.nr_feature + 1,))
    theta = theta * (1 if model.label[0] == 1 else -1)
    return theta[None, :-1], theta[-1]


def _clocked(fit, *arguments):
    seconds, result = timed(partial(fit, *arguments))
    return min(seconds, timed(partial(fit, *arguments))[0]) if seconds < 1 else seconds, result


def _lasso_peers(data, strengths, options):
    """Each maps a tolerance to its time and its models, and comes with a first tolerance."""
    peers = {}
    if len(strengths) > 1 and options.adelie:
        for threads in sorted({1, default_threads()}):
            call = partial(_adelie, options.adelie, threads, data, strengths)
            peers[f"adelie on {threads}"] = call, 1e-6
    if len(strengths) == 1:
        peers["LIBLINEAR"] = partial(_clocked, _liblinear, data, strengths), 1e-2
    small = datasets.Data(data.X[:200], np.arange(len(data.y[:200])) % 2)
    for name, fit in (("skglm", _skglm), ("glum", _glum)):
        if not options.peer or name in options.peer:
            fit(small, strengths[:2], 1e-2)  # compiles
            peers[name] = partial(_clocked, fit, data, strengths), 1e-3 * strengths[0] / len(data.y)
    return peers


def _path_workload(data, min_ratio, options):
    ours = partial(flr.fit_path, data.X, data.y, min_ratio=min_ratio)
    path, tight = ours(), ours(tol=1e-12)
    judge = partial(objectives, data, path.strengths, 0.0)
    best = judge(tight.coefs, tight.intercepts)
    peers = _lasso_peers(data, path.strengths, options)
    return ours, (path.coefs, path.intercepts), lambda *fit: judge(*fit) / best - 1, peers


def _fit_workload(data, share, options):
    strengths = share * flr.fit_path(data.X, data.y, strengths=1).strengths
    ours = partial(flr.fit, data.X, data.y, l1=strengths[0])
    model, tight = ours(), ours(tol=1e-13)
    judge = partial(objectives, data, strengths, 0.0)
    best = judge(tight.coef[None], tight.intercept)
    peers = _lasso_peers(data, strengths, options)
    return ours, (model.coef[None], model.intercept), lambda *fit: judge(*fit) / best - 1, peers


def _validation_workload(data, options):
    """Accuracy is judged on the first fold's path."""
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.model_selection import StratifiedKFold

    train, _ = next(StratifiedKFold(5).split(data.X, data.y))
    fold = partial(flr.fit_path, data.X[train], data.y[train], l1_ratio=0, strengths=_RIDGES)
    judge = partial(objectives, data, 0.0, _RIDGES, rows=train)
    path, tight = fold(), fold(tol=1e-12)
    best = judge(tight.coefs, tight.intercepts)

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
    return ours, (path.coefs, path.intercepts), lambda *fit: judge(*fit) / best - 1, peers


def _text():
    return datasets.text(300_000, 100_000, 60)


WORKLOADS = {
    "path-tall": lambda options: _path_workload(datasets.generate(50_000, 500), 1e-3, options),
    "path-wide": lambda options: _path_workload(datasets.generate(500, 20_000), 1e-2, options),
    "path-golub": lambda options: _path_workload(datasets.golub(), 1e-2, options),
    "text-0.1": lambda options: _fit_workload(_text(), 0.1, options),
    "text-0.01": lambda options: _fit_workload(_text(), 0.01, options),
    "sms-0.01": lambda options: _fit_workload(datasets.sms_spam(), 0.01, options),
    "ridge-cv": lambda options: _validation_workload(datasets.generate(500_000, 50), options),
}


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
                # adelie's clock runs in its own process, and LIBLINEAR cannot be interrupted.
                own = peer.startswith(("adelie", "LIBLINEAR"))
                limit = 0 if own else min(options.limit, max(0.5, 2 * _PATIENCE * best))
                theirs, cell = _search(call, tol, gaps, limit)
                best = min(best, theirs)
                cells.append(f"{peer} {cell}")
        seconds = min(seconds, *race([ours], 3, warm=True))
        row = name, _duration(seconds), f"{gaps(*fit).max():.0e}", f"{best / seconds:.1f}x"
        print("|", " | ".join((*row, "; ".join(cells))), "|", flush=True)


if __name__ == "__main__":
    main()
