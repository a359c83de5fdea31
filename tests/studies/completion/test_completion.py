"""The study of matrix completion."""

import numpy as np
import pytest
from shipped_studies import drawn_section, stored_result, verdicts

from mirrorlab.findings import Verdict
from mirrorlab.studies.completion.theorem import draw

SMALL = {"size": 12, "rank": 1, "shares": [0.3, 0.8], "theorem_size": 4}


def test_the_errors_follow_theory_and_smd_reaches_each_limit():
    result = stored_result("completion", ["l1", "l2"], repeats=3, **SMALL)
    errors = {name: [error.mean for error in curve] for name, curve in result.data.errors.items()}
    unseen = [np.linalg.norm(M[~known]) / np.linalg.norm(M) for M, known in (draw(12, 1, 0.8, s) for s in range(3))]
    assert errors["l2"][1] == pytest.approx(np.mean(unseen))
    assert errors["nuclear norm"][1] < 0.1 * errors["l2"][1]
    assert verdicts(result) == [True, True]
    assert all(check.from_euclidean > 0.05 for check in result.data.checks if check.potential != "l2")
    assert "80% of the entries" in drawn_section(result).finding


def test_the_theorem_is_not_tested_by_a_run_that_stops_short():
    result = stored_result("completion", **SMALL, theorem_steps=2)
    assert [claim.verdict for claim in result.claims] == [Verdict.NOT_TESTED]
    drawn_section(result)
