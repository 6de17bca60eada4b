"""`infer` against its fastest peer, from the user's data to the errors, all at their defaults.

python -m benchmarks.inference [start of a case's name ...]
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

import fastlogreg as flr

from .datasets import generate
from .timing import burst, race, timed

# Calls that take longer than this are timed once.
_SLOW = 1.0
_ROUNDS = 2
# A peer is warmed up on a table this small.
_WARM_ROWS, _WARM_COLUMNS = 200, 2


def _ours(X, y, *, robust=False, profile=False, **options):
    table = flr.infer(X, y, covariance="robust" if robust else "classical", **options)
    table.p_values  # noqa: B018 - computed when asked for
    return np.diff(table.conf_int(method="profile")).ravel() if profile else table.std_errors


def _statsmodels(route, X, y, *, robust=False, clusters=None):
    import statsmodels.api as sm

    design = sm.add_constant(X.toarray() if sparse.issparse(X) else X)
    options = {"cov_type": "HC0"} if robust else {}
    if clusters is not None:
        options = {"cov_type": "cluster", "cov_kwds": {"groups": clusters}}
    if route == "GLM":
        return sm.GLM(y, design, sm.families.Binomial()).fit(**options).bse
    return sm.Logit(y, design).fit(disp=False, **options).bse


def _glum(X, y, *, robust=False, clusters=None):
    from glum import GeneralizedLinearRegressor

    X = X.astype(float) if getattr(X, "dtype", None) == np.float32 else X  # or its errors fail
    model = GeneralizedLinearRegressor(family="binomial", alpha=0).fit(X, y)
    robust = robust or clusters is not None
    return model.std_errors(X, y, robust=robust, clusters=clusters, dispersion=1.0)


def _firthmodels(X, y, *, firth, profile=False):
    from firthmodels import FirthLogisticRegression

    model = FirthLogisticRegression().fit(X.toarray() if sparse.issparse(X) else X, y)
    # It puts the intercept last.
    return np.roll(np.diff(model.conf_int(method="pl")).ravel() if profile else model.bse_, 1)


def _peers(n_rows, options):
    if "firth" in options:
        return {"firthmodels": _firthmodels}
    # GLM has a chance on small tables alone.
    routes = ("Logit", "GLM")[: 1 + (n_rows <= 1000)]
    return {f"statsmodels {each}": partial(_statsmodels, each) for each in routes} | {"glum": _glum}


def _one_hot(n_rows, n_fields, n_levels):
    """Fields of unequal levels, less the first of each."""
    rng = np.random.default_rng(n_levels)
    levels = (n_levels * rng.random((n_rows, n_fields)) ** 1.5).astype(int)
    rows, fields = levels.nonzero()
    columns = fields * (n_levels - 1) + levels[rows, fields] - 1
    X = sparse.csr_matrix((np.ones(len(rows)), (rows, columns)))
    margins = X @ rng.normal(size=X.shape[1]) / n_fields**0.5
    return X, (margins + rng.logistic(size=n_rows) > 0).astype(int)


def _dense(n_rows, n_columns, store=np.asarray, **options):
    data = generate(n_rows, n_columns, **options)
    return store(data.X), data.y


def _separated(n_rows, n_columns):
    """The first column marks some rows of one class."""
    X, y = _dense(n_rows, n_columns)
    X[:, 0] = y * (X[:, 0] > 0.5)
    return X, y


def _frame(X):
    return pd.DataFrame(X).add_prefix("x")


def _case(make, *shape, clusters=None, robust=None, firth=None, profile=None, **data):
    options = {"clusters": clusters, "robust": robust, "firth": firth, "profile": profile}
    return partial(make, *shape, **data), {key: on for key, on in options.items() if on}


CASES = {
    "2Mx28": _case(_dense, 2_000_000, 28),
    "500kx60 unscaled": _case(_dense, 500_000, 60, kind="raw"),
    "1000x20": _case(_dense, 1000, 20),
    "100kx30 Firth": _case(_dense, 100_000, 30, firth=True),
    "500kx28 clustered": _case(_dense, 500_000, 28, clusters=5000),
    "small 120x3": _case(_dense, 120, 3),
    "small 400x8 pandas": _case(_dense, 400, 8, _frame),
    "small 600x6 robust": _case(_dense, 600, 6, robust=True),
    "small 900x11 clustered": _case(_dense, 900, 11, clusters=40),
    "small 3000x45 F": _case(_dense, 3000, 45, order="F"),
    "medium 9000x13 unscaled": _case(_dense, 9000, 13, kind="raw"),
    "medium 40kx70 float32": _case(_dense, 40_000, 70, dtype="float32"),
    "medium 70kx5 robust": _case(_dense, 70_000, 5, robust=True),
    "medium 150kx17 clustered pandas": _case(_dense, 150_000, 17, _frame, clusters=50_000),
    "wide 4000x300": _case(_dense, 4000, 300),
    "wide 25kx400 float32 F": _case(_dense, 25_000, 400, dtype="float32", order="F"),
    "wide 12kx1000": _case(_dense, 12_000, 1000),
    "wide 10kx500 robust": _case(_dense, 10_000, 500, robust=True),
    "sparse 5000x57": _case(_one_hot, 5000, 3, 20),
    "sparse 120kx790": _case(_one_hot, 120_000, 10, 80),
    "sparse 60kx196 clustered": _case(_one_hot, 60_000, 4, 50, clusters=700),
    "Firth 80x4": _case(_dense, 80, 4, firth=True),
    "Firth 150x6 separated": _case(_separated, 150, 6, firth=True),
    "Firth 700x12": _case(_dense, 700, 12, firth=True),
    "Firth 8000x25 unscaled": _case(_dense, 8000, 25, kind="raw", firth=True),
    "Firth 5000x300": _case(_dense, 5000, 300, firth=True),
    "profile 80x4 Firth": _case(_dense, 80, 4, firth=True, profile=True),
    "profile 150x6 Firth separated": _case(_separated, 150, 6, firth=True, profile=True),
    "profile 700x12 Firth": _case(_dense, 700, 12, firth=True, profile=True),
    "profile 20kx15 Firth": _case(_dense, 20_000, 15, firth=True, profile=True),
    "profile 130kx9 Firth": _case(_dense, 130_000, 9, firth=True, profile=True),
    # Nothing was tuned on these.
    "untuned 250x5 robust": _case(_dense, 250, 5, robust=True),
    "untuned 20kx8 clustered F": _case(_dense, 20_000, 8, order="F", clusters=900),
    "untuned 7000x420": _case(_dense, 7000, 420),
    "untuned 45x2 Firth": _case(_dense, 45, 2, firth=True),
    "untuned 60x5 Firth separated": _case(_separated, 60, 5, firth=True),
    "untuned 2500x18 Firth pandas": _case(_dense, 2500, 18, _frame, firth=True),
    "untuned 15kx110 Firth": _case(_dense, 15_000, 110, firth=True),
    "untuned 3000x57 Firth sparse": _case(_one_hot, 3000, 3, 20, firth=True),
    "untuned 60x5 profile separated": _case(_separated, 60, 5, firth=True, profile=True),
    "untuned 300x9 profile": _case(_dense, 300, 9, firth=True, profile=True),
    "untuned 2000x40 profile": _case(_dense, 2000, 40, firth=True, profile=True),
}


def _calls(functions, X, y, options):
    if "clusters" in options:
        options = options | {"clusters": np.arange(len(y)) % options["clusters"]}
    return [partial(function, X, y, **options) for function in functions]


def _milliseconds(seconds):
    return f"{1e3 * seconds:,.{0 if seconds > 0.02 else 2}f} ms"


def _row(case):
    make, options = CASES[case]
    X, y = make()
    peers = _peers(len(y), options)
    for call in _calls(peers.values(), *_dense(_WARM_ROWS, _WARM_COLUMNS), options):
        call()
    ours, *calls = _calls([_ours, *peers.values()], X, y, options)
    errors, tried = ours(), [timed(call) for call in calls]
    times = [
        took if took > _SLOW else burst(call) for (took, _), call in zip(tried, calls, strict=True)
    ]
    best = int(np.argmin(times))
    mine, *others = race([ours] if times[best] > _SLOW else [ours, calls[best]], _ROUNDS, warm=True)
    seconds, apart = min([times[best], *others]), np.abs(tried[best][1] / errors - 1).max()
    return (
        f"| {case} | {_milliseconds(mine)} | {list(peers)[best]} | {_milliseconds(seconds)} | "
        f"{seconds / mine:.1f}x | {apart:.0e} |"
    )


def main(starts):
    warnings.simplefilter("ignore")
    print("| Case | fastlogreg | Fastest peer | Its time | Ratio | Errors differ by |")
    print("|---" * 6 + "|")
    for case in CASES:
        if case.startswith(tuple(starts) or ""):
            print(_row(case), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
