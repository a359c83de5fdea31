import numpy as np
import pytest
from shipped_studies import drawn_section, stored_result, verdicts

from mirrorlab import PNorm
from mirrorlab.errors import InputError
from mirrorlab.findings import Kind
from mirrorlab.linear import classify
from mirrorlab.studies import margin

MARGIN = {"weights": 20, "samples": 8, "iterations": 2000, "decay": 0.997}


def test_the_gap_on_a_margin_known_in_closed_form():
    # One sample's largest ℓq margin is its length in the dual norm.
    data = margin.Separable(np.array([[1.0, 4.0]]), np.array([1.0]), PNorm(3))
    gaps = data.gaps(np.array([[1e200, 2e200], [1.0, 0.0], [-1.0, -2.0]]))
    assert gaps == pytest.approx([0, 1 - 9 ** (-2 / 3), 2])


def test_each_norms_classifier_has_the_best_margin_in_that_norm():
    result = stored_result("margin", ["l1", "l3"], **MARGIN)
    assert verdicts(result) == [True, True, True]
    assert [np.argmin(row) for row in result.data.across.values()] == [0, 1]
    assert "with plain steps (l3)" in drawn_section(result).finding


def test_a_miss_at_large_q_fails_the_plain_steps_and_does_not_refute_the_theorem():
    claims = stored_result("margin", ["l2", "linf"], **MARGIN).claims
    assert [(claim.kind, claim.verdict) for claim in claims] == [
        (Kind.CODE, "holds"),
        (Kind.CODE, "fails"),
        (Kind.THEOREM, "not tested"),
    ]
    assert all("widest for linf" in claim.evidence for claim in claims[1:])


def test_the_margin_is_missed_with_a_wrong_mirror_map(monkeypatch):
    monkeypatch.setattr(margin, "classify", lambda X, y, _, **options: classify(X, y, PNorm(2), **options))
    result = stored_result("margin", ["l1"], **MARGIN)
    assert verdicts(result) == [False, False, False]
    assert {run.status for run in result.runs} == {"stopped short"}


@pytest.mark.parametrize(
    ("potentials", "change", "message"),
    [(["entropy"], {}, "q-norms"), (["l2"], {"decay": 1.5}, "decay must be less than or equal to 1")],
)
def test_bad_settings_are_named(potentials, change, message):
    with pytest.raises(InputError, match=message):
        stored_result("margin", potentials, **change)
