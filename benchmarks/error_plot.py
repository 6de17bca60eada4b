"""Plot the relative gap against time, for fastlogreg and its peers."""

import argparse
import time
from functools import partial

import numpy as np

from .compare import add_scale_option, prepare_process
from .judge import Judge
from .peers import TARGET_GAP, installed_peers
from .timing import race, settle
from .workloads import WORKLOADS, fit

# Smaller gaps are drawn here: they are past every default, and soon mere rounding.
_FLOOR = 1e-12
_ROUNDS = 2


def _trace(data):
    """The seconds at which one default fit reported each of its iterates, and the iterates."""
    entries = []
    call = fit(data, callback=lambda entry: entries.append((time.perf_counter(), entry)))
    settle()
    start = time.perf_counter()
    call()
    clock, iterates = zip(*entries, strict=True)
    return np.array(clock) - start, iterates


def _curve(solve, judge, unit):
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
    parser.add_argument("--peer", action="append", help="draw this peer alone; may be repeated")
    add_scale_option(parser)
    options = parser.parse_args()
    machine = prepare_process().partition(";")[0]
    data = WORKLOADS["fits/tall"].load(options.scale)

    model = fit(data)()
    judge = Judge(data, model.coef, model.intercept)
    # Separate fits differ by less than their noise, so their curve could bend backwards.
    seconds, iterates = min((_trace(data) for _ in range(_ROUNDS)), key=lambda run: run[0][-1])
    gaps = [max(judge.gap(entry.coef, entry.intercept), _FLOOR) for entry in iterates]
    curves = {"fastlogreg": (seconds, gaps)}
    peers = {
        peer.name: _curve(partial(peer.fit, data), judge, peer.tol_unit(data))
        for peer in installed_peers()
        if peer.name in (options.peer or [peer.name])
        if peer.enters(data) and not peer.obstacle(data)
    }
    times = iter(race([call for calls, _ in peers.values() for call in calls], _ROUNDS, warm=True))
    curves |= {name: ([next(times) for _ in gaps], gaps) for name, (_, gaps) in peers.items()}

    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, (seconds, gaps) in curves.items():
        style = {"color": "black", "linewidth": 2.5} if name == "fastlogreg" else {}
        axes.loglog(seconds, gaps, "o-", markersize=4, label=name, **style)
    axes.axhline(TARGET_GAP, color="grey", linestyle=":", label="where peers are timed")
    axes.set_xlabel(
        "Seconds: within one default fit for fastlogreg, a whole fit for each peer's point"
    )
    axes.set_ylabel("Relative gap, (J − J*) / J*")
    axes.set_title("{:,} x {:,} correlated columns; {}".format(*data.X.shape, machine), size=10)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(options.out, dpi=130)


if __name__ == "__main__":
    main()
