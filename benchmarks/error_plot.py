"""Plot the relative gap against time, for fastlogreg and its peers."""

import argparse
from functools import partial

from .compare import add_scale_option, prepare_process
from .judge import Judge
from .peers import TARGET_GAP, installed_peers
from .timing import race
from .workloads import WORKLOADS, fit

# Smaller gaps are drawn here: they are past every default, and soon mere rounding.
_FLOOR = 1e-12


def _curve(solve, judge, unit=1):
    """A whole fit, and its gap, at each tolerance that improves on the one before."""
    calls, gaps = [], []
    for tol in (unit / 10**power for power in range(1, 13)):
        gap = max(judge.gap(*solve(tol)), _FLOOR)
        if not gaps or gap < gaps[-1]:
            calls.append(partial(solve, tol))
            gaps.append(gap)
        if gap == _FLOOR:
            break
    return calls, gaps


def main():
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="the picture's path")
    add_scale_option(parser)
    options = parser.parse_args()
    machine = prepare_process().partition(";")[0]
    data = WORKLOADS["fits/tall"].load(options.scale)

    def ours(tol):
        model = fit(data, tol=tol)()
        return model.coef, model.intercept

    judge = Judge(data, *ours(None))
    curves = {"fastlogreg": _curve(ours, judge)}
    for peer in installed_peers():
        if not peer.obstacle(data):
            curves[peer.name] = _curve(partial(peer.fit, data), judge, peer.tol_unit(data))
    times = iter(race([call for calls, _ in curves.values() for call in calls], 2, warm=True))

    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, (_, gaps) in curves.items():
        style = {"color": "black", "linewidth": 2.5} if name == "fastlogreg" else {}
        axes.loglog([next(times) for _ in gaps], gaps, "o-", markersize=4, label=name, **style)
    axes.axhline(TARGET_GAP, color="grey", linestyle=":", label="where peers are timed")
    axes.set(xlabel="Seconds for a whole fit", ylabel="Relative gap, (J − J*) / J*")
    axes.set_title("{:,} x {:,} correlated columns; {}".format(*data.X.shape, machine), size=10)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(options.out, dpi=130)


if __name__ == "__main__":
    main()
