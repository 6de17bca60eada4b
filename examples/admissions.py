"""Predict admission from two exam scores, draw the model, then time a million-row fit."""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fastlogreg as flr
from fastlogreg import plot


def generate_students(count, exams, rng):
    """Correlated scores around 65, and admissions that mostly follow their mean."""
    scores = rng.normal(65, 15, (count, exams)) + rng.normal(0, 6, (count, 1))
    scores = scores.clip(0, 100)
    chance = flr.sigmoid(0.3 * (scores.mean(axis=1) - 62))
    return scores, (rng.random(count) < chance).astype(int)


def read_students(path):
    rows = [line.split(",") for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    if not rows or any(len(row) != 3 for row in rows):
        raise ValueError("each line must be 'score,score,admitted'")
    table = np.array(rows, float)
    if not np.isin(table[:, 2], (0, 1)).all():
        raise ValueError("the last value of each line must be 0 or 1")
    return table[:, :2], table[:, 2].astype(int)


def describe(model, scores, admitted):
    first, second = model.coef
    print(f"  log-odds = {model.intercept:.3f} {first:+.3f} * exam 1 {second:+.3f} * exam 2")
    print(f"  cost {model.objective:.3f} after {model.n_iter} steps ({model.stop_reason})")
    print(f"  accuracy {np.mean(model.predict(scores) == admitted):.0%}")
    print(f"  chance with scores of 45 and 85: {model.predict_proba([[45, 85]])[0, 1]:.3f}")


def draw(model, scores, admitted):
    figure = Figure(figsize=(11, 8.5), layout="constrained")
    (boundary, history), (sigmoid, costs) = figure.subplots(2, 2)
    plot.decision_boundary(
        model,
        scores,
        admitted,
        feature_names=("exam 1 score", "exam 2 score"),
        class_names=("not admitted", "admitted"),
        ax=boundary,
    ).set_title("Who is admitted")
    plot.cost_history(model, label="fit", ax=history).set_title("Cost by iteration")
    descent = flr.gradient_descent(scores, admitted)
    plot.cost_history(descent, label="gradient_descent", ax=history)
    plot.sigmoid_curve(ax=sigmoid).set_title("From margin to probability")
    plot.cost_curves(ax=costs).set_title("The cost of one student")
    return figure


def time_large_fit(rng, count=1_000_000, exams=20):
    scores, admitted = generate_students(count, exams, rng)
    # A smaller fit could take another route, and leave kernels to compile in the timed one.
    flr.fit(scores, admitted)
    start = time.perf_counter()
    model = flr.fit(scores, admitted)
    milliseconds = 1000 * (time.perf_counter() - start)
    print(f"{count:,} generated students, {exams} exams")
    print(f"  fitted in {milliseconds:.0f} ms, after a warm-up fit so that compiling isn't counted")
    print(f"  cost {model.objective:.3f} after {model.n_passes:.1f} passes ({model.stop_reason})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "file", nargs="?", type=Path, help="lines of 'score,score,admitted' (default: generated)"
    )
    parser.add_argument(
        "--output", type=Path, default="admissions.png", help="the picture (default: %(default)s)"
    )
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)

    try:
        if arguments.file:
            scores, admitted = read_students(arguments.file)
        else:
            scores, admitted = generate_students(100, 2, rng)
        source = f"students from {arguments.file}" if arguments.file else "generated students"
        print(f"{len(scores):,} {source} (a first run also compiles the kernels)", flush=True)
        model = flr.fit(scores, admitted)
    except (OSError, ValueError) as error:
        parser.error(f"cannot use {arguments.file}: {error}")
    describe(model, scores, admitted)

    figure = draw(model, scores, admitted)
    try:
        figure.savefig(arguments.output, dpi=120)
    except (OSError, ValueError) as error:
        parser.error(f"cannot save {arguments.output}: {error}")
    print(f"  plots saved to {arguments.output}\n", flush=True)
    time_large_fit(rng)


if __name__ == "__main__":
    main()
