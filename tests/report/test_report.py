import csv
import re
import shutil
import subprocess

import numpy as np
import pytest
from conftest import ROOT
from scipy import stats

from mirrorlab.errors import InputError
from mirrorlab.files import read_model, replacing, write_model
from mirrorlab.report import drawing
from mirrorlab.report.cells import Mean, Number
from mirrorlab.report.latex import latex
from mirrorlab.report.page import write_page
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.report.spread import mean_text
from mirrorlab.report.spreadsheet import write_table


def test_a_mean_is_printed_with_its_interval_if_it_has_one():
    low, high = stats.ttest_1samp([1, 2, 4], 0).confidence_interval()
    assert mean_text([1, 2, 4], ".2f") == f"2.33 ({low:.2f} to {high:.2f})"
    assert (mean_text([1.5]), mean_text([1, np.nan])) == ("1.5", "–")
    assert mean_text([-1e-9, -2e-9], "+.2f") == "+0.00 (+0.00 to +0.00)"


def test_seven_potentials_of_your_own_get_different_colours_and_keep_them():
    names = [f"own{number}" for number in range(7)]
    colours = [*map(drawing.colour, names)]
    assert len({*colours, drawing.colour("l1")}) == 8
    assert [*map(drawing.colour, reversed(names))] == colours[::-1]


def test_no_potential_gets_a_colour_that_is_kept_for_other_things():
    taken = {drawing.colour(name) for name in ("l1", "l2", "l3", "linf", *map(str, range(200)))}
    assert not taken & {drawing.BLACK, drawing.BROWN, drawing.GREY, drawing.FAILURE}
    sources = (file.read_text(encoding="utf-8") for file in ROOT.glob("src/mirrorlab/studies/*/section.py"))
    assert not taken & set(re.findall("#[0-9a-f]{6}", "".join(sources)))


def test_a_csv_file_has_numbers_as_numbers_and_text_as_text(tmp_path):
    rows = [
        ["=SUM(A1)", Number(-1e-3, ".1e", flag="stopped short"), Mean(1 / 3, (-2.41, 4.08), "+.2f")],
        ["-1 to 2", "@diverged", Mean(None, None)],
        ["l2", Number(float("nan")), 3],
    ]
    write_table(tmp_path / "t.csv", ["+Name", "Loss", "Gap"], rows)
    assert list(csv.reader((tmp_path / "t.csv").read_text().splitlines())) == [
        ["'+Name", "Loss", "Loss, note", "Gap", "Gap, low", "Gap, high"],
        ["'=SUM(A1)", "-0.001", "stopped short", repr(1 / 3), "-2.41", "4.08"],
        ["'-1 to 2", "", "'@diverged", "", "", ""],
        ["l2", "", "", "3", "", ""],
    ]


def test_parts_are_numbered_linked_and_folded_and_never_overwrite_each_other(tmp_path):
    figure, _ = drawing.grid(1, 1, 1, 2)
    first, second = (Table("same name", ["x"], [[value]]) for value in (1, 2))
    sections = [Section("A", "", [first]), Section("B", "", [second, Plate("p", figure, "<i>")], 1, ["a=$_$"])]
    write_page(tmp_path / "page.html", "", "", sections)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert re.findall(r"<b>(\w+ \d)\.", page) == ["Table 1", "Table 2", "Figure 1"]
    assert page.index("Table 2") < page.index("<details>") < page.index("<img")
    assert 'href="tables/same%20name-2.csv"' in page
    assert "<i>" not in page
    assert [(tmp_path / f"tables/same name{end}.csv").read_text() for end in ("", "-2")] == ["x\n1\n", "x\n2\n"]
    assert "% Changed: a=$_$" in (tmp_path / "tables/same name-2.tex").read_text(encoding="utf-8")


def test_a_table_is_exported_as_plain_latex():
    rows = [["[H⁻¹xᵢ] ≻ σ_1 & 5%", Mean(-1e-5, (-2, 3))], ["‖w‖² ≤ 10⁸", Number(1, flag="stopped short")]]
    text = latex(Table("own", ["λx", "L-BFGS"], rows))
    assert text.isascii()
    assert r"\_1 \& 5\% & $-$1e-05 ($-$2 to 3) \\" in text
    assert r"$\dagger{}$ stopped short" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_tables_of_any_size_fit_a_default_article(tmp_path):
    random = np.random.default_rng(0)
    makers = [
        lambda: Number(random.normal(), ".3e", flag="short"),
        lambda: Mean(random.normal(), tuple(random.normal(size=2)), "+.3f"),
        lambda: "A ‖w‖² WIDE claim & a sentence, 5% #1. " * random.integers(1, 6),
        lambda: "runs/a_long_folder" * random.integers(1, 8),
        lambda: "linf (q = 10, scaled)",
    ]
    tables = []
    for columns, rows in random.integers((1, 0), (14, 16), (20, 2)):
        chosen = random.choice(makers, columns)
        header = ["Mean gap to SGD (points)"] * columns
        tables.append(latex(Table("t", header, [[make() for make in chosen] for _ in range(rows)], "a note\n\\bad")))
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}" + "\n".join(tables) + r"\end{document}"
    (tmp_path / "all.tex").write_text(document, encoding="utf-8")
    subprocess.run(
        ["pdflatex", "-halt-on-error", "-draftmode", "all.tex"], cwd=tmp_path, check=True, capture_output=True
    )
    assert "Overfull" not in (tmp_path / "all.log").read_text(errors="replace")


def test_a_failed_write_keeps_the_old_file(tmp_path):
    file = tmp_path / "result.json"
    write_model(file, {"a": 1})

    def fail_halfway():
        with replacing(file) as scratch:
            scratch.write_text("{")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail_halfway()
    assert read_model(file, dict) == {"a": 1}
    assert list(tmp_path.iterdir()) == [file]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "result.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="has format 2"):
        read_model(tmp_path / "result.json", dict)
