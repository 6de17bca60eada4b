"""On seeded random problems, the flag, the gap and the warning all tell the truth."""

import pytest

from .cases import assert_optimal, assert_separated, assert_within_tol, fit_recording, random_case

# Ranges of rows and of columns, and the seeds: a run, then some that have shown faults.
FAMILIES = {
    "small": ((4, 400), (1, 12), [*range(600), 2411, 3305, 5236]),
    "mid": ((5_000, 50_000), (2, 30), [*range(12)]),
    "many": ((1_500, 5_000), (96, 140), [*range(4)]),
    "wide": ((10, 120), (260, 500), [*range(30), 32, 62, 64, 68]),
    "square": ((260, 420), (260, 420), [*range(6)]),
}


@pytest.mark.parametrize(
    ("family", "seed"), [(name, seed) for name, (*_, seeds) in FAMILIES.items() for seed in seeds]
)
def test_optimum_or_separation(family, seed):
    case, tol = random_case(seed, *FAMILIES[family][:2])
    (assert_separated if case.separated else assert_optimal)(case, tol=tol)


@pytest.mark.parametrize("seed", range(150))
def test_a_fit_cut_short_claims_nothing_false(seed):
    case, tol = random_case(seed)
    for max_iter in (0, 2, 4, 8):
        model, warned = fit_recording(case, tol=tol, max_iter=max_iter)
        assert len(warned) == (not model.converged)
        if model.converged:
            assert not case.separated
            assert_within_tol(case, model, tol)
        elif warned[0].__name__ == "SeparationWarning":
            assert case.separated
