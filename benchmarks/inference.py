"""`infer` against its peers, from the user's arrays to standard errors, all at their defaults.

python -m benchmarks.inference [case ...]
"""

import sys
import warnings
from functools import partial

import numpy as np

import fastlogreg as flr

from .datasets import generate
from .timing import race, timed

# Peers that take longer than this are timed once.
_SLOW = 1.0
_ROUNDS = 5


def _ours(X, y, **options):
    table = flr.infer(X, y, **options)
    table.p_values  # noqa: B018 - computed when asked for
    return table.std_errors


def _statsmodels(route, X, y, **options):
    import statsmodels.api as sm

    design = sm.add_constant(X)
    if route == "GLM":
        return sm.GLM(y, design, sm.families.Binomial()).fit(**options).bse
    return sm.Logit(y, design).fit(disp=False, **options).bse


def _glum(X, y):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="binomial", alpha=0).fit(X, y)
    return model.std_errors(X, y, robust=False, dispersion=1.0)


def _firthmodels(X, y):
    from firthmodels import FirthLogisticRegression

    # It puts the intercept last.
    return np.roll(FirthLogisticRegression().fit(X, y).bse_, 1)


_LOGIT = {"statsmodels Logit": partial(_statsmodels, "Logit")}
_PEERS = _LOGIT | {"statsmodels GLM": partial(_statsmodels, "GLM"), "glum": _glum}


def _clustered(X, y):
    options = {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(len(y)) % 5000}}
    return _statsmodels("Logit", X, y, **options)


# The data, fastlogreg's call and the peers'.
CASES = {
    "2Mx28": (partial(generate, 2_000_000, 28), _ours, _PEERS),
    "500kx60-unscaled": (partial(generate, 500_000, 60, kind="raw"), _ours, _PEERS),
    "1000x20": (partial(generate, 1_000, 20), _ours, _PEERS),
    "100kx30-firth": (
        partial(generate, 100_000, 30),
        partial(_ours, firth=True),
        {"firthmodels": _firthmodels},
    ),
    "500kx28-clustered": (
        partial(generate, 500_000, 28),
        lambda X, y: _ours(X, y, clusters=np.arange(len(y)) % 5000),
        {"statsmodels Logit": _clustered},
    ),
}


def _milliseconds(seconds):
    return f"{1e3 * seconds:,.{0 if seconds > 0.02 else 2}f} ms"


def _rows(case):
    make, ours, peers = CASES[case]
    data = make()
    ours = partial(ours, data.X, data.y)
    errors = ours()
    for name, peer in peers.items():
        peer(data.X[:: 1 + len(data.y) // 20_000], data.y[:: 1 + len(data.y) // 20_000])
        seconds, theirs = timed(call := partial(peer, data.X, data.y))
        mine, *others = race([ours] if seconds > _SLOW else [ours, call], _ROUNDS, warm=True)
        seconds, apart = min([seconds, *others]), np.abs(theirs / errors - 1).max()
        yield (
            f"| {case} | {_milliseconds(mine)} | {name} | {_milliseconds(seconds)} | "
            f"{seconds / mine:.1f}x | {apart:.0e} |"
        )


def main(cases):
    warnings.simplefilter("ignore")
    print("| Case | fastlogreg | Peer | Its time | Ratio | Errors differ by |")
    print("|---|---|---|---|---|---|")
    for case in cases or CASES:
        for row in _rows(case):
            print(row, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
