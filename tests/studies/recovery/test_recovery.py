import numpy as np
import pytest
from shipped_studies import drawn_section, settings_of, stored_result, verdicts

from mirrorlab import PNorm
from mirrorlab.errors import InputError
from mirrorlab.linear.theorems import exact_limit
from mirrorlab.studies import recovery

RECOVERY = {"exponents": [1.1, 2.0, 10.0], "weights": 100, "samples": 64}


def test_each_kind_of_weights_has_its_own_best_q():
    result = stored_result("recovery", [], 20, **RECOVERY)
    assert verdicts(result) == [True]
    for curve in result.data.errors.values():
        assert curve[1].mean == pytest.approx(np.sqrt(1 - 64 / 100), abs=0.04)
    finding = drawn_section(result).finding
    assert all(text in finding for text in ("q = 1.1 for sparse", "q = 2 for dense", "q = 10 for ±1"))


@pytest.mark.parametrize("broken", [lambda X, y, psi: exact_limit(X, y, PNorm(psi.q / (psi.q - 1))), lambda *_: np.nan])
def test_recovery_fails_with_the_dual_exponent_or_no_limit(monkeypatch, broken):
    monkeypatch.setattr(recovery, "exact_limit", broken)
    result = stored_result("recovery", [], 3, **RECOVERY)
    assert verdicts(result) == [False]
    assert "q = 1.1 for sparse" not in drawn_section(result).finding


def test_planted_weights_are_of_their_kind():
    sparse, dense, signs = (recovery.plant(kind, settings_of("recovery"), 0) for kind in recovery.KINDS)
    assert (np.count_nonzero(sparse), len(set(dense)), set(signs)) == (10, 200, {-1, 1})


@pytest.mark.parametrize(
    ("potentials", "change", "message"),
    [
        (["l2"], {}, "takes exponents"),
        ([], {"exponents": [2.0, 3.0]}, "both sides"),
        ([], {"samples": 200}, "below weights"),
    ],
)
def test_bad_settings_are_named(potentials, change, message):
    with pytest.raises(InputError, match=message):
        stored_result("recovery", potentials, **change)
