"""Claims, and the pooling over seeds that decides them."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mirrorlab.findings import Claim, Kind, Verdict, curve_of, lead_claim, outcome_of
from mirrorlab.stats import Relation, paired_gap, pool

AHEAD, BEHIND, OPEN = pool([1.0, 1.1, 0.9]), pool([-1.0, -1.1, -0.9]), pool([-9.0, 1.0, 2.0])


@given(st.integers(0, 999), st.integers(2, 20), st.integers(1, 5))
def test_a_paired_gap_has_scipys_interval(seed, count, comparisons):
    ours, theirs = np.random.default_rng(seed).standard_normal((2, count))
    expected = stats.ttest_rel(ours, theirs).confidence_interval(1 - 0.05 / comparisons)
    assert paired_gap(ours, theirs, comparisons).interval == pytest.approx(tuple(expected))


def test_only_the_seeds_that_both_have_are_paired():
    gap = paired_gap({0: 100.0, 1: 2.0, 2: 5.0}, {2: 2.0, 1: 1.0, 3: -100.0})
    assert (gap.mean, gap.count) == (2, 2)


def test_a_failed_seed_voids_the_mean_and_a_tie_shows_no_difference():
    assert pool([1.0, math.nan]).mean is pool([1.0, math.inf]).interval is pool([]).mean is None
    assert pool([0.0, 0.0]).relation == pool([0.1, 0.1], least_deviation=1).relation == Relation.UNCLEAR
    assert (AHEAD.relation, BEHIND.relation) == (Relation.HIGHER, Relation.LOWER)


@pytest.mark.parametrize(
    ("arguments", "verdict"),
    [
        ((1, 1), Verdict.HOLDS),
        ((2, 1), Verdict.FAILS),
        ((2, 1, True), Verdict.HOLDS),
        ((None, 1), Verdict.FAILS),
        ((math.nan, 1), Verdict.FAILS),
        ((math.inf, 1, True), Verdict.FAILS),
        ((), Verdict.NOT_TESTED),
    ],
)
def test_a_measurement_decides_a_claim(arguments, verdict):
    claim = Claim("It is so", *arguments)
    assert (claim.verdict, claim.holds) == (verdict, verdict == Verdict.HOLDS)


@pytest.mark.parametrize(
    ("leads", "verdict"),
    [
        ([AHEAD, AHEAD], Verdict.HOLDS),
        ([AHEAD, OPEN], Verdict.NOT_TESTED),
        ([AHEAD, OPEN, BEHIND], Verdict.FAILS),
        ([AHEAD, pool([1.0, math.nan])], Verdict.FAILS),
        ([pool([1.0])], Verdict.NOT_TESTED),
        ([], Verdict.NOT_TESTED),
    ],
)
def test_the_weakest_lead_decides_a_claimed_difference(leads, verdict):
    named = {f"in case {index}": lead for index, lead in enumerate(leads)}
    assert lead_claim("It is ahead", named, Kind.EMPIRICAL).verdict == verdict


def test_a_curve_has_a_row_for_each_step():
    assert curve_of([1, 5], a=[0.5, 0.25], b=[2, 3]) == [{"step": 1, "a": 0.5, "b": 2}, {"step": 5, "a": 0.25, "b": 3}]


def test_a_run_of_several_fits_is_fitted_only_if_all_are():
    assert outcome_of([[True, False], [True, True]], "converged") == ("stopped short", "3 of 4 converged")
    assert outcome_of([True], "converged") == ("fitted", "1 of 1 converged")
