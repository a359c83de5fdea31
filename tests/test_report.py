import numpy as np
import pytest
from scipy import stats

from mirrorlab.errors import InputError
from mirrorlab.files import read_json, replacing, write_json
from mirrorlab.report.generalization import compare, detectable_difference
from mirrorlab.report.nearest import tabulate
from mirrorlab.report.results import Results
from mirrorlab.report.spread import mean_text, paired_verdict


def made_up(accuracies, distances=()):
    """A None stands for a run that did not fit."""
    networks = [
        {
            "config": {"potential": {"name": name}, "departures": []},
            "seed": seed,
            "status": "stopped short" if accuracy is None else "fitted",
            "held_out": "test",
            "held_out_size": 10_000,
            "metrics": {"test_accuracy": accuracy or 50},
        }
        for name, values in accuracies.items()
        for seed, accuracy in enumerate(values)
    ]
    seeds = sorted({run["seed"] for run in networks})
    published = {"l1": 89.67, "l2": 91.79, "linf": 91.96}
    potentials = {name: {"published_accuracy": published[name]} for name in accuracies}
    return Results({"study": "paper", "potentials": potentials, "seeds": seeds}, networks, list(distances))


def test_intervals_are_scipys_paired_t_with_bonferronis_correction():
    accuracies = {"l1": [89.5, 89.9, 89.6], "l2": [91.8, 92.0, 91.6], "linf": [92.0, 91.9, 91.8]}
    outcome = compare(made_up(accuracies))
    for row in outcome["differences"]:
        expected = stats.ttest_rel(accuracies["linf"], accuracies[row["against"]]).confidence_interval(0.975)
        assert row["interval"] == pytest.approx(list(expected))
    assert outcome["verdict"] == (
        "No clear difference between linf and l2. It is clearly better than l1. "
        "These seeds are too few to detect the published lead of 0.17 points over l2."
    )


@pytest.mark.parametrize(
    ("rival", "verdict"),
    [
        ([90.0, 90.1, 89.9], "Yes"),
        ([94.0, 94.1, 93.9], "No: linf is clearly worse"),
        ([91.99, 91.99, 91.99], "No clear difference"),  # one image each time is no proof
        ([90.0, 90.1, None], "No clear difference can be shown"),
    ],
)
def test_verdicts(rival, verdict):
    assert compare(made_up({"l2": rival, "linf": [92, 92, 92]}))["verdict"].startswith(verdict)


@pytest.mark.parametrize("pairs", [3, 10])
def test_the_detectable_difference_is_found_four_times_in_five(pairs):
    gaps = np.random.default_rng(0).normal(detectable_difference(0.2, pairs, 0.05 / 3), 0.2, (20_000, pairs))
    assert np.mean(stats.ttest_1samp(gaps, 0, axis=1).pvalue < 0.05 / 3) == pytest.approx(0.8, abs=0.01)


def test_a_difference_is_called_only_when_its_interval_excludes_zero():
    assert paired_verdict([2.0, 3.1, 3.9], [1, 2, 3]) == "higher than"
    assert paired_verdict([1, 2, 3], [2.0, 3.1, 3.9]) == "lower than"
    assert paired_verdict([2.0, 1.9, 3.9], [1, 2, 3]) == paired_verdict([5], [0]) == "not distinguishable from"


def test_a_mean_is_printed_with_its_interval_if_it_has_one():
    low, high = stats.ttest_1samp([1, 2, 4], 0).confidence_interval()
    assert mean_text([1, 2, 4], ".2f") == f"2.33 ({low:.2f} to {high:.2f})"
    assert (mean_text([1.5]), mean_text([1, np.nan])) == ("1.5", "–")


def test_the_nearest_interpolator_verdict_names_where_it_fails():
    table = {("l1", "l1"): 1, ("l2", "l1"): 2, ("l1", "l2"): 3, ("l2", "l2"): 4}
    rows = [{"potential": run, "under": psi, "seed": 0, "start": 0, "distance": d} for (run, psi), d in table.items()]
    outcome = tabulate(made_up({"l1": [90], "l2": [90]}, rows))
    assert [row["holds"] for row in outcome["across_potentials"]] == [True, False]
    assert "1 of 2 rows: it fails under l2. Across starts, the claim is not tested" in outcome["verdict"]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    file = tmp_path / "result.json"
    write_json(file, {"a": 1})

    def fail_halfway():
        with replacing(file) as scratch:
            scratch.write_text("{")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail_halfway()
    assert read_json(file) == {"a": 1}
    assert list(tmp_path.iterdir()) == [file]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "result.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="has format 2"):
        read_json(tmp_path / "result.json")
