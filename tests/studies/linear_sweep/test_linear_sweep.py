from dataclasses import replace

import numpy as np
import pytest
from linear_cases import POTENTIALS, system
from made_up import sweeps

from mirrorlab import Entropy, PNorm
from mirrorlab.linear import solve
from mirrorlab.linear.problems import Design, Problem
from mirrorlab.studies.linear_sweep import DecayingRate, SweepSettings, run_sweep
from mirrorlab.studies.linear_sweep.claims import claims


@pytest.mark.parametrize(
    ("q", "schedule", "loss", "status"),
    [
        (1.1, DecayingRate(0.01), 2e-12, "fitted"),
        (2, DecayingRate(0.01), 2e-12, "fitted"),
        (3, DecayingRate(0.001), 1.1e-2, "stopped short"),
        (10, DecayingRate(0.0001, 0.999), 1.1e-1, "stopped short"),
    ],
)
def test_the_published_protocol_ends_where_it_is_known_to(q, schedule, loss, status):
    """The known losses come from other random data, so only their order of magnitude carries over."""
    [cell] = run_sweep([Design().draw(100, seed=0)], PNorm(q), [schedule], SweepSettings(), seed=0)
    assert loss / 5 < cell.metrics["final_loss"] < loss * 5
    assert cell.status == status


@pytest.mark.parametrize("name", POTENTIALS)
def test_a_sweep_takes_any_potential(name):
    X, y, start = problem = Problem(*system(name))
    cells = run_sweep([problem] * 3, psi := POTENTIALS[name], [DecayingRate(1e-4)] * 3, SweepSettings(20), seed=0)
    lr = 2e-4 / getattr(psi, "q", 1)  # the sweep's loss has no ½
    np.testing.assert_allclose(cells[2].weights, solve(X, y, psi, start, lr=lr, max_iter=20).w, rtol=1e-7)


@pytest.mark.parametrize("simplex", [False, True])
def test_the_entropy_starts_positive_and_says_if_nothing_fits(simplex):
    [cell] = run_sweep(
        [Design(weights=30).draw(20, seed=0)], Entropy(simplex), [DecayingRate(0.01)], SweepSettings(50), seed=0
    )
    assert min(cell.weights) > 0
    assert cell.status == "stopped short"
    assert cell.reason.endswith("fit these data")


def test_a_diverged_cell_leaves_the_others_alone():
    problem = Design(weights=20).draw(2, seed=0)
    bad, good = run_sweep(
        [problem] * 2, PNorm(1.5), [DecayingRate(1e3), DecayingRate(0.3)], SweepSettings(2000), seed=0
    )
    assert (bad.status, bad.metrics, bad.weights) == ("diverged", {}, [])
    assert good.status == "fitted"
    assert [good] == run_sweep([problem], PNorm(1.5), [DecayingRate(0.3)], SweepSettings(2000), seed=0)


def verdicts(results):
    return [claim.verdict for claim in claims(results)]


def test_the_papers_claims_hold_for_weights_that_behave_as_it_says():
    assert verdicts(sweeps()) == ["holds"] * 4


def test_each_claim_fails_on_its_own_evidence():
    results = sweeps()
    results.sweeps["linf"].cells[2] = results.sweeps["l1"].cells[2]
    assert verdicts(results) == ["fails", "fails", "holds", "holds"]
    cells = (results := sweeps()).sweeps["l2"].cells
    cells[-1] = replace(cells[-1], metrics={"l2_norm": 0, "final_loss": 0})
    assert verdicts(results) == ["holds", "holds", "fails", "fails"]
    assert all("l2" in claim.evidence for claim in claims(results)[2:])


def test_convergence_is_compared_over_every_ratio():
    cells = (results := sweeps()).sweeps["linf"].cells
    cells[1] = replace(cells[1], metrics={**cells[1].metrics, "final_loss": 11})
    *_, worsens = claims(results)
    assert (worsens.verdict, "except under linf at ν = 10 " in worsens.evidence) == ("fails", True)


def test_rounding_error_in_two_exact_fits_is_no_fall_in_the_loss():
    cells = (results := sweeps()).sweeps["l3"].cells
    cells[:2] = [replace(c, metrics={**c.metrics, "final_loss": x}) for c, x in zip(cells, (7e-31, 0), strict=False)]
    assert verdicts(results)[-1] == "holds"


def test_changed_settings_are_named_and_test_no_claim():
    results = sweeps(SweepSettings(iterations=100))
    assert results.changes == ["linear.iterations=100"]
    assert verdicts(results) == ["not tested"] * 4
