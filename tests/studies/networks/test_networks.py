from dataclasses import replace

import numpy as np
import pytest
from made_up import PUBLISHED, networks, run_fields
from scipy import stats

from mirrorlab.deep.result import Result, Zeros
from mirrorlab.report.export import rendered
from mirrorlab.studies.networks import questions
from mirrorlab.studies.networks.questions import accuracy, generalization, nearest, optimizers, weights
from mirrorlab.studies.networks.results import Distance


def verdicts(question, results):
    return [claim.verdict for claim in question.claims(results)]


def test_intervals_are_scipys_paired_t_with_bonferronis_correction():
    accuracies = {"l1": [89.5, 89.9, 89.6], "l2": [91.8, 92.0, 91.6], "linf": [92.0, 91.9, 91.8]}
    found = generalization.compare(networks(accuracies))
    for row in found.differences:
        expected = stats.ttest_rel(accuracies["linf"], accuracies[row.against]).confidence_interval(0.975)
        assert row.interval == pytest.approx(tuple(expected))
    assert found.verdict == (
        "No clear difference between linf and l2. It is clearly better than l1. "
        "These seeds are too few to detect the published lead of 0.17 points over l2."
    )


@pytest.mark.parametrize(
    ("l2", "words", "verdict"),
    [
        ([90.0, 90.1, 89.9], "Yes", "holds"),
        ([94.0, 94.1, 93.9], "No: linf is clearly worse", "fails"),
        ([91.99, 91.99, 91.99], "No clear difference", "fails"),  # these seeds would have shown a lead of 0.17
        ([91.0, 92.0, 93.0], "No clear difference", "not tested"),
        ([90.0, 90.1, "stopped short"], "No clear difference can be shown", "not tested"),
    ],
)
def test_whether_linf_generalizes_best(l2, words, verdict):
    results = networks({"l1": [80] * 3, "l2": l2, "l3": [80] * 3, "linf": [92] * 3})
    assert generalization.compare(results).verdict.startswith(words)
    assert verdicts(generalization, results) == [verdict]


def test_beating_some_of_the_potentials_is_not_being_best():
    assert verdicts(generalization, networks({"l1": [80] * 3, "linf": [92] * 3})) == ["not tested"]


@pytest.mark.parametrize("pairs", [3, 10])
def test_the_detectable_difference_is_found_four_times_in_five(pairs):
    least = generalization.detectable_difference(0.2, pairs, 0.05 / 3)
    gaps = np.random.default_rng(0).normal(least, 0.2, (20_000, pairs))
    assert np.mean(stats.ttest_1samp(gaps, 0, axis=1).pvalue < 0.05 / 3) == pytest.approx(0.8, abs=0.01)


def test_a_published_accuracy_needs_a_fit_within_a_point():
    results = networks({"l1": [89.0, 90.0], "l2": [90.5], "l3": [91.75, "diverged"], "linf": []})
    assert verdicts(accuracy, results) == ["holds", "fails", "fails", "not tested"]


@pytest.mark.parametrize("change", [{"images": "digits"}, {"study": "fast"}, {"departures": ["max_steps=3"]}])
def test_only_the_published_protocol_tests_the_claims_about_cifar10(change):
    results = networks({name: [value] * 3 for name, value in PUBLISHED.items()}, **change)
    assert [claim.verdict for claim in questions.claims(results) if "CIFAR-10" in claim.claim] == ["not tested"] * 6
    assert "Published (%)" not in accuracy.accuracy_table(results).header


@pytest.mark.parametrize(
    ("adam", "words", "verdict"),
    [
        ([80.0, 80.1, 79.9], "lower than SGD's (-10.00 points)", "holds"),
        ([95.0, 95.1, 94.9], "higher than", "not tested"),  # one study does not refute a "can"
        ([89.0, 90.0, 91.0], "not distinguishable from", "not tested"),
        ([80.0, 80.0, "stopped short"], "too few seeds", "not tested"),
        (["diverged"] * 3, "not compared", "not tested"),
    ],
)
def test_another_optimizer_is_judged_on_three_pairs_that_fit(adam, words, verdict):
    results = replace(networks({"l2": [90, 90, 90]}), baselines={"adam": networks({"l2": adam}).networks})
    [claim] = optimizers.claims(results)
    assert words in claim.evidence
    assert claim.verdict == verdict


@pytest.mark.parametrize(
    ("smallest", "verdict"), [((3000, 1000, 800, 500), "holds"), ((3000, 1000, 400, 500), "fails")]
)
def test_the_claim_about_the_weights_follows_the_histograms(smallest, verdict):
    runs = [Result.model_validate(run_fields(name, smallest=n)) for name, n in zip(PUBLISHED, smallest, strict=True)]
    [claim] = weights.claims(replace(networks({name: [90] for name in PUBLISHED}), networks=runs))
    assert claim.verdict == verdict
    assert "3.00 under l1, 1.00 under l2" in claim.evidence


def test_the_tables_have_the_pruning_curve_and_the_share_of_zeros():
    results = networks({"l1": [90, 92]})
    runs = [run.model_copy(update={"zeros": Zeros(share=0.25, by_layer={})}) for run in results.networks]
    _, table, _ = weights.section(replace(results, networks=runs)).parts
    assert list(map(str, table.rows[0])) == ["l1", "91.0", "86.0"]
    table = accuracy.training_table(replace(results, networks=runs))
    assert table.rows[0][table.header.index("Zeros (%)")].value == 25


def test_seconds_come_with_their_spread_and_say_if_the_device_was_shared():
    results = networks({"l1": [90], "l2": [90, 90, 90]})
    runs = [run.model_copy(update={"together": 3}) if run.seed else run for run in results.networks]
    table = accuracy.training_table(replace(results, networks=runs))
    assert [str(row[-1]) for row in table.rows] == ["–", "1.6 (1.4 to 1.8)"]
    assert "2 of the runs shared the device" in table.note
    assert "shared" not in accuracy.training_table(results).note


def test_the_nearest_interpolator_claim_names_where_it_fails():
    table = {("l1", "l1"): 1, ("l2", "l1"): 2, ("l1", "l2"): 3, ("l2", "l2"): 4}
    rows = [Distance(run, 0, psi, 0, distance) for (run, psi), distance in table.items()]
    results = networks({"l1": [90], "l2": [90]}, rows, images="digits")
    assert [case.holds for case in nearest.tabulate(results).across_potentials] == [True, False]
    assert verdicts(nearest, results) == ["fails", "not tested"]
    assert "1 of 2 cases, failing under l2" in nearest.claims(results)[0].evidence


def test_the_nearest_interpolator_claim_says_if_the_potentials_were_scaled():
    results = networks({"l2": [90]}, train={"lr": 0.01, "epochs": 6, "scaled": True})
    assert all("with scaled potentials" in claim.evidence for claim in nearest.claims(results))


def test_each_optimizers_row_has_its_outcome_and_its_gap_to_sgd():
    adam = networks({"l2": [80, 81, 82, "diverged"]}, optimizer="adam").networks
    table, plate = optimizers.section(replace(networks({"l2": [90] * 4}), baselines={"adam": adam})).parts
    assert [(row[0], row[1], row[3].value) for row in table.rows] == [
        ("SGD (l2), rate 0.01", "4 fitted", None),
        ("Adam, rate 0.01", "3 fitted, 1 diverged", -9),
    ]
    assert [text.get_text() for text in plate.figure.legends[0].texts] == [row[0] for row in table.rows]


def test_a_folders_name_is_never_read_as_maths():
    results = networks({"l2": [90]}, images="folder $_$")
    for plate in (accuracy.section(results).parts[-1], weights.section(results).parts[0]):
        assert b"folder" in rendered(plate.figure, "svg")
