"""The pipeline's report and the committed record, from results that include a diverged run and a failed claim."""

import csv
import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from conftest import ROOT
from made_up import networks, sweeps

from mirrorlab import studies
from mirrorlab.app.overview import Results
from mirrorlab.app.overview.page import write_outputs
from mirrorlab.app.overview.published import PublishedRow, read_rows, record_table
from mirrorlab.app.publishing.record import write_published
from mirrorlab.findings import AnyStudyResult, Claim, Kind, StudyJob
from mirrorlab.studies.linear_sweep.results import LinearResults


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    accuracies = {"l2": [98.0, 98.5, "diverged"], "linf": ["diverged"] * 3}
    trained = networks(accuracies, images="digits", study="quick", departures=["lr=9"])
    sweep = sweeps().sweeps["l2"]
    blown = replace(sweep.cells[2], status="diverged", metrics={}, weights=[])
    claims = [Claim("It <converges>", 2, 1, kind=Kind.THEOREM), Claim("It ends", 0, 1, kind=Kind.CODE)]
    job = StudyJob(name="own", settings={}, potentials={}, seeds=[0])
    own = AnyStudyResult(config=job.model_dump(), code_version="abc", runs=[], claims=claims, data=None)
    linear = LinearResults({"l2": replace(sweep, cells=[sweep.cells[0], blown])})
    folder, more_studies = tmp_path_factory.mktemp("results"), tmp_path_factory.mktemp("studies")
    (more_studies / "own").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(studies, "__path__", [*studies.__path__, str(more_studies)])
        write_outputs(Results(trained, linear, {"own": own}), folder)
    return folder


def page_of(folder):
    return (folder / "report.html").read_text(encoding="utf-8")


def test_the_first_screen_has_the_data_the_counts_and_what_failed(folder):
    opening = html.unescape(page_of(folder).partition("<nav>")[0])
    for words in (
        "1,437 training and 360 test images",
        "Sahoo (2020), used CIFAR-10",
        "Theorems: 1 fails. Checks of our own code: 1 holds. The papers' empirical claims: 11 not tested.",
        "2 fitted, 1 diverged",
        "98.25 (95.07 to 100.00)",
        "linf (q = 10), seed 2, diverged",
        "Linear l2 (q = 2), n = 100, diverged",
        "Check of a theorem fails: It <converges>. Measured 2, with a tolerance of 1.",
        "Does linf generalize best?",
        "Not from this run",
    ):
        assert words in opening
    assert "<converges>" not in page_of(folder)


def test_the_counts_lead_the_summary_and_the_metrics(folder):
    summary, metrics = (json.loads((folder / f"{name}.json").read_text()) for name in ("summary", "metrics"))
    assert (list(summary)[1], list(metrics)[1]) == ("claim_counts", "claims")
    assert summary["claim_counts"]["theorem"] == {"holds": 0, "fails": 1, "not tested": 0}
    assert sum(sum(kind.values()) for kind in summary["claim_counts"].values()) == len(summary["claims"])
    assert metrics["claims"]["code"] == "1 holds"
    assert metrics["test_accuracy"] == {"l2": 98.25, "linf": "3 diverged"}
    assert len(summary["problems"]) == 6


def test_the_page_links_to_every_export_and_figures_name_the_changes(folder):
    links = set(re.findall(r'href="((?:figures|tables)/[^"]+)"', page_of(folder)))
    assert links == {file.relative_to(folder).as_posix() for file in folder.glob("[ft]*/*")}
    assert "Changed: lr=9" in (folder / "figures/network_pruning.svg").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_in_a_browser_what_failed_is_on_the_first_screen(folder, tmp_path):
    probe = """<script>addEventListener("load", () => { document.title = JSON.stringify([
        document.querySelector(".notice").getBoundingClientRect().bottom,
        document.documentElement.scrollWidth - document.documentElement.clientWidth,
        [...document.images].filter((image) => !image.naturalWidth).length]); });</script>"""
    (page := tmp_path / "page.html").write_text(page_of(folder) + probe, encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    words = ["chromium", *flags, "--window-size=1280,800", "--dump-dom", page.as_uri()]
    shown = subprocess.run(words, capture_output=True, text=True, check=True, timeout=300).stdout
    bottom, overhang, broken_images = json.loads(re.search("<title>(.*)</title>", shown)[1])
    assert bottom < 800
    assert (overhang, broken_images) == (0, 0)


def test_the_committed_table_marks_single_runs_failures_and_shared_devices():
    row = PublishedRow(
        study="fast", potential="l1", seed=0, test_accuracy=90, device="GPU", commit="abc", status="fitted"
    )
    rows = [row, replace(row, potential="l2", together=2), replace(row, potential="l2", status="stopped short")]
    rows.append(replace(row, potential="l3", test_accuracy=None, status="diverged"))
    table = record_table(rows, networks({"l1": [], "l2": [], "l3": [], "linf": []}).study)
    assert [str(line[-1]) for line in table.rows] == ["† 90.00", "† 90.00", "1 diverged", "not run"]
    assert table.footnote == "† 1 fitted, 1 stopped short or one run"
    assert "1 of the runs shared the device" in table.note


def test_publishing_keeps_a_committed_row_until_its_run_is_made_again(tmp_path):
    record, readme = tmp_path / "cifar10.csv", tmp_path / "README.md"
    first = "study,potential,seed,epochs,train_accuracy,test_accuracy,seconds,device,commit"
    record.write_text(f"{first}\nfast,linf,0,,99.99,94.19,70.2,GPU,abc\npaper,l2,0,9,99,80,9,GPU,abc\n")
    readme.write_text("<!-- published -->\n<!-- /published -->\n")
    write_published([networks({"l2": [91.5], "linf": []})], tmp_path, readme)
    rows = list(csv.DictReader(record.read_text().splitlines()))
    assert [(row["epochs"], row["test_accuracy"]) for row in rows] == [("", "94.19"), ("2.0", "91.5")]
    assert all(
        words in readme.read_text(encoding="utf-8")
        for words in ("| l2 | 91.79 | not run | † 91.50 |", "| linf | 91.96 | † 94.19 | not run |")
    )


def test_every_committed_run_names_its_commit():
    rows = read_rows(ROOT / "published/cifar10.csv")
    assert rows
    assert all(re.fullmatch("[0-9a-f]{7,40}", row.commit) for row in rows)
