import re
from dataclasses import replace

import numpy as np
import pytest
from conftest import ROOT
from scipy import stats

from mirrorlab.errors import InputError
from mirrorlab.files import read_json, replacing, write_json
from mirrorlab.report import drawing
from mirrorlab.report.export import save_table
from mirrorlab.report.page import write_page
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.report.spread import mean_text, paired_verdict
from mirrorlab.studies.networks.figures import weights_plate
from mirrorlab.studies.networks.generalization import compare, detectable_difference
from mirrorlab.studies.networks.nearest import tabulate
from mirrorlab.studies.networks.optimizers import compare_optimizers, optimizers_section
from mirrorlab.studies.networks.results import Results


def made_up(accuracies, distances=()):
    """A None stands for a run that did not fit."""
    networks = [
        {
            "config": {"potential": {"name": name}, "departures": [], "train": {"lr": 0.1, "scaled": False}},
            "seed": seed,
            "status": "stopped short" if accuracy is None else "fitted",
            "held_out": "test",
            "held_out_size": 10_000,
            "metrics": {"test_accuracy": accuracy or 50, "epochs": 1},
            "curve": [],
        }
        for name, values in accuracies.items()
        for seed, accuracy in enumerate(values)
    ]
    seeds = sorted({run["seed"] for run in networks})
    published = {"l1": 89.67, "l2": 91.79, "linf": 91.96}
    potentials = {name: {"published_accuracy": published[name]} for name in accuracies}
    study = {"study": "paper", "images": "digits", "potentials": potentials, "seeds": seeds}
    return Results(study, networks, list(distances))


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
    assert mean_text([-1e-9, -2e-9], "+.2f") == "+0.00 (+0.00 to +0.00)"


@pytest.mark.parametrize(
    ("adam", "words"),
    [
        ([80.0, 80.1, 79.9], "lower than SGD's (-10.00 points)"),
        ([89.0, 90.0, 91.0], "not distinguishable from"),
        ([80.0, 80.0, None], "too few seeds"),
        ([None] * 3, "not compared"),
    ],
)
def test_another_optimizer_is_judged_on_three_pairs_that_fit(adam, words):
    results = replace(made_up({"l2": [90, 90, 90]}), rivals={"adam": made_up({"l2": adam}).networks})
    assert words in optimizers_section(results, {"optimizers": compare_optimizers(results)}).finding


def test_a_failed_claim_is_among_the_problems():
    claims = [{"claim": "It converges", "holds": False}, {"claim": "It ends", "holds": True}]
    results = replace(made_up({"l2": [90]}), studies={"own": {"claims": claims}})
    assert results.problems() == ["A claim of the own study fails: It converges."]


def test_the_caption_of_the_weights_follows_the_histograms():
    results = made_up({"l1": [90], "linf": [90]})
    for run, smallest in zip(results.networks, (3000, 500), strict=True):
        counts = {"start": [1000] * 10, "final": [smallest, *[1000] * 8, 0]}
        run["histograms"] = {
            moment: {kind: {"counts": each, "log10_range": [-5, 0]} for kind in ("convolution", "batchnorm")}
            for moment, each in counts.items()
        }
    assert "3.00 under l1 and 0.50 under linf" in weights_plate(results).caption


def test_no_potential_gets_a_colour_that_is_kept_for_other_things():
    taken = {drawing.colour(name) for name in ("l1", "l2", "l3", "linf", *map(str, range(200)))}
    assert not taken & {drawing.BLACK, drawing.BROWN, drawing.GREY, drawing.FAILURE}
    sources = (file.read_text(encoding="utf-8") for file in ROOT.glob("src/mirrorlab/studies/*/section.py"))
    assert not taken & set(re.findall("#[0-9a-f]{6}", "".join(sources)))


def test_a_narrow_screen_gets_stacked_panels_and_the_exports_stay_wide(tmp_path):
    figure, [panels] = drawing.grid(1, 3, 3, sharey=True)
    panels[0].plot([1, 2], label="a line")
    panels[0].set_ylabel("error")
    figure.legend(loc="outside upper center")
    write_page(tmp_path / "page.html", "", "", [Section("", "", [Plate("three", figure, "")])])
    assert 'width="648pt"' in (tmp_path / "figures/three.svg").read_text(encoding="utf-8")
    assert "<source media=" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert figure.get_figwidth() < 5
    boxes = [panel.get_position() for panel in panels]
    assert boxes[0].y0 > boxes[1].y1 > boxes[1].y0 > boxes[2].y1
    assert [panel.get_ylabel() for panel in panels] == ["error"] * 3
    assert [text.get_text() for legend in figure.legends for text in legend.texts] == ["a line"]


def test_a_table_is_exported_as_plain_latex(tmp_path):
    rows = [["[H⁻¹xᵢ] ≻ σ_1 & 5%", "-1e-05 (-2 to +3)"], ["a sentence " * 9, "‖w‖² ≤ 10⁸"]]
    save_table(Table("own", ["λx", "L-BFGS"], rows), tmp_path)
    text = (tmp_path / "own.tex").read_text(encoding="ascii")
    assert text.startswith(r"\begin{tabular}{p{")
    assert r"\_1 \& 5\% & $-$1e-05 ($-$2 to +3) \\" in text


def test_the_nearest_interpolator_verdict_names_where_it_fails():
    table = {("l1", "l1"): 1, ("l2", "l1"): 2, ("l1", "l2"): 3, ("l2", "l2"): 4}
    rows = [{"potential": run, "under": psi, "seed": 0, "start": 0, "distance": d} for (run, psi), d in table.items()]
    outcome = tabulate(made_up({"l1": [90], "l2": [90]}, rows))
    assert [row["holds"] for row in outcome["across_potentials"]] == [True, False]
    assert "1 of 2 cases, failing under l2. Against other starts, that is not tested" in outcome["verdict"]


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
