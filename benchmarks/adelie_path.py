"""Time one lasso path in adelie, whose old NumPy needs an environment of its own.

Usage: python adelie_path.py FOLDER TOL THREADS. FOLDER holds problem.npz, and gets path.npz.
"""

import sys
import time
from pathlib import Path

import adelie
import numpy as np


def main(folder, tol, threads):
    problem = np.load(Path(folder, "problem.npz"))
    # Its own layout, which is not charged to it.
    X, y, strengths = (
        np.asfortranarray(problem["X"], float),
        problem["y"] * 1.0,
        problem["strengths"],
    )
    options = {"tol": float(tol), "irls_tol": float(tol), "n_threads": int(threads)}
    options |= {"lmda_path": strengths, "alpha": float(problem["l1_ratio"])}
    options |= {"early_exit": False, "progress_bar": False}
    times = []
    while sum(times) < 0.5:
        start = time.perf_counter()
        state = adelie.grpnet(X, adelie.glm.binomial(y), **options)
        times.append(time.perf_counter() - start)
    coefs, intercepts = state.betas.toarray(), state.intercepts
    np.savez(Path(folder, "path.npz"), seconds=min(times), coefs=coefs, intercepts=intercepts)


if __name__ == "__main__":
    main(*sys.argv[1:])
