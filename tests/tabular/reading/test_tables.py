"""Tables as people save them give the numbers of a clean one, or a message that names the cause."""

import datetime
import io
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt
from hypothesis import given
from hypothesis import strategies as st

from mirrorlab.errors import InputError
from mirrorlab.tabular.reading import sheets
from mirrorlab.tabular.reading.files import read_table
from mirrorlab.tabular.reading.numerals import Notation, find_notation, to_numbers
from mirrorlab.tabular.samples import read_samples
from mirrorlab.tabular.settings import FitSettings, TableSettings

HEADER = "y,a,Größe (µm)"
LINES = ["1.5,0.25,-3.5", "2.5,1234.5,4", "0.5,-0.75,2.125", "4,8,1e-3", "3.25,0.5,7", "9,2.5,-1"]
VALUES = np.array([line.split(",") for line in LINES], dtype=float)
CLEAN = "\n".join([HEADER, *LINES]) + "\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
CELLS = [HEADER.split(","), *VALUES.tolist()]
NAMES = ["s7", "b", "c 1", "1_2", "e", "f"]


def led_by(name, values):
    """With one more column in front. `name` has its own separator, so that it can be left out."""
    return "\n".join([name + HEADER, *(f"{value},{line}" for value, line in zip(values, LINES, strict=True))])


def ended_by(name, values):
    return "\n".join([f"{HEADER},{name}", *(f"{line},{value}" for value, line in zip(values, LINES, strict=True))])


@pytest.fixture
def load(tmp_path):
    def load(content, name="table.csv", target="y", **settings):
        path = tmp_path / name
        if isinstance(content, dict):
            book = openpyxl.Workbook(write_only=True)
            for title, rows in content.items():
                sheet = book.create_sheet(title)
                for row in rows:
                    sheet.append(row)
            book.save(path := path.with_suffix(".XLSX"))
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_samples(FitSettings(table=path, target=target, **settings))

    return load


def assert_clean(samples):
    assert [name.lower() for name in samples.features] == ["a", "größe (µm)"]
    np.testing.assert_array_equal(np.column_stack([samples.y, samples.X]), VALUES)


SAME = {
    "clean": CLEAN,
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": SEMICOLONS.replace(";", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234,5", "1.234,5"),
    "thousands spaces": SEMICOLONS.replace("1234,5", "1\u00a0234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "spaces": '"y" "a" "Größe (µm)"\n' + "\n".join(LINES).replace(",", " "),
    "NumPy's header": '# y a "Größe (µm)"\n' + "\n".join(LINES).replace(",", " "),
    "padding": CLEAN.replace(",", " , "),
    "minus sign": CLEAN.replace("-", "−"),
    "capitals": CLEAN.replace("y,a", "Y,A"),
    "empty rows": "\n,,\n" + CLEAN.replace("\n", "\n  \n,,\n"),
    "empty columns": "\n".join(f",{line.replace(',', ',,')}," for line in CLEAN.splitlines()),
    "separator after the data only": HEADER + "\n" + ",\n".join(LINES) + ",\n",
    "title": "y\nMeasured in May, by us\n\n" + CLEAN,
    "group names": "Target,Features,Features\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "offset sheet": {"Data": [["Title"], [], *([None, *row] for row in CELLS)]},
    "later sheet": {"Notes": [["About", "these data"]], "Empty": [], "Data": CELLS},
    "numbers as text": {"Data": [line.split(",") for line in CLEAN.splitlines()]},
}


@pytest.mark.parametrize("form", SAME)
def test_a_table_reads_the_same_however_it_was_saved(load, form):
    assert_clean(load(SAME[form]))


LABELLED = {
    "R": led_by("", ['"1"', '"2"', '"3"', '"4"', '"5"', '"6"']),
    "R, after sampling": led_by("", [17, 3, 50, 8, 21, 4]),
    "R, with separators at the ends": led_by("", NAMES).replace("\n", ",\n") + ",",
    "R, with names": led_by("", NAMES),
    "pandas": led_by(",", [17, 3, 50, 8, 21, 4]),
    "pandas twice": led_by(",Unnamed: 0,", [f"{row},{3 * row}" for row in range(6)]),
    "names": led_by("Probe,", NAMES),
    "shuffled count": led_by("index,", [3, 1, 2, 6, 5, 4]),
    "id": ended_by("SampleID", [1007, 1003, 1003, 2010, 7, 8]),
    "id with a suffix": ended_by("plot_id", NAMES),
    "number": led_by("No.,", [2, 4, 5, 9, 11, 30]),
    "empty": ended_by("remarks", [""] * 6),
}


@pytest.mark.parametrize("form", LABELLED)
def test_row_names_are_never_features_and_a_note_says_so(load, form):
    samples = load(LABELLED[form])
    assert_clean(samples)
    assert samples.notes[0].startswith("Not used as features: ")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("NO", [0.5, 1.5, 2.25, 3, 4, 5]),
        ("index", [1.33, 1.4, 1.5, 1.51, 1.6, 1.7]),
        ("lipid", [5, 9, 2, 7, 8, 1]),
        ("year", range(2001, 2007)),
        ("genotype", [0, 1, 2, 2, 1, 0]),
    ],
)
def test_a_measurement_that_resembles_an_index_is_a_feature(load, name, values):
    assert load(led_by(f"{name},", values)).features[0] == name


@pytest.mark.parametrize(
    ("name", "values", "place"),
    [
        ("temp", range(20, 32), 0),
        ("dose", range(1, 13), 0),
        ("day", range(12), 2),
        ("Probe", range(101, 113), 1),
        ("Cycle No.", range(1, 13), 2),
        ("X", [1, 2, 3, 5, 6, 7, 8, 10, 11, 12, 13, 15], 0),
        ("order", [3, 7, 1, 12, 5, 9, 2, 11, 4, 10, 6, 8], 2),
        ("NO", [310, 72, 15, 120, 55, 98, 201, 11, 43, 100, 67, 88], 2),
    ],
)
def test_a_column_that_may_be_an_index_or_a_feature_is_not_guessed_at(load, name, values, place):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 2)), columns=["y", "a"])
    frame.insert(place, name, values)
    with pytest.raises(InputError, match=f'"ignore={name}" .* "keep={name}"'):
        load(text := frame.to_csv(index=False))
    assert name in load(text, keep=[name]).features
    assert load(text, ignore=[name]).features == ["a"]


def test_wavelengths_are_a_header(load):
    content = "target,A,B,C\ny,904.5,902,900\n" + "\n".join(f"{line},0.5" for line in LINES)
    assert load(content).features == ["904.5", "902", "900"]
    assert load("y,900,902,904\n1,.5,.1,.2\n2,.4,.7,.1\n3,.9,.3,.3\n").features == ["900", "902", "904"]
    assert load("71,15,208,y\n.5,.1,.2,u\n.4,.7,.1,v\n.9,.3,.3,u\n.1,.1,.8,v\n").features == ["71", "15", "208"]


SAMPLES = "0.3,0.1,0.7,ripe\n0.8,0.4,0.2,green\n0.4,0.6,0.7,ripe\n0.9,0.5,0.3,green\n0.2,0.2,0.1,ripe\n"


@pytest.mark.parametrize(
    ("content", "target"),
    [(SAMPLES, "ripe"), (SAMPLES, "green"), (SAMPLES, "0.3"), ("\n".join(LINES), "1.5"), ("\n".join(LINES), "y")],
)
def test_a_table_with_no_header_is_refused(load, content, target):
    with pytest.raises(InputError, match=r"has no header: row 1 .* header=1"):
        load(content, target=target)


def test_a_header_can_be_named(load):
    assert load(SAMPLES, target="ripe", header=1).features == ["0.3", "0.1", "0.7"]
    with pytest.raises(InputError, match=r"header must be .* got 9"):
        load(CLEAN, header=9)


BANDS = "900,1,4,2,3\n902,5,1,3,2\n904,2,2,8,1\n"


@pytest.mark.parametrize(
    "content",
    [
        "Sample,s1,s2,s3,s4\ny,7.5,6,8.25,7\n" + BANDS,
        "Sample,s1,s2,s3,s4\ny,6,7,8,9\n" + BANDS,
        "Sample,s1,s2,s3,s4\ny,oak,ash,oak,ash\n" + BANDS,
        ",s1,s2,s3,s4\n" + BANDS + "y,7.5,6,8.25,7\n",
        "y,oak,ash,oak,ash\n" + BANDS,
        "y,7.5,6,8.25,7\n" + BANDS,
        "y,6,7,7.5,9\n" + BANDS,
        "y,6,7,8,9\n" + BANDS.replace("90", "nm90"),
    ],
)
def test_samples_in_columns_are_refused(load, content):
    with pytest.raises(InputError, match="one sample to a column: transpose it"):
        load(content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.json", '[{"y": 1, "a": 2}, {"y": 3, "a": 5}]'),
        ("t.csv", '{"y":1,"a":2}\n{"y":3,"a":5}\n'),
        ("t.html", "<table>\n<tr><th>y</th><th>a</th></tr>\n<tr><td>1</td><td>2</td></tr>\n</table>"),
        ("t.arff", "@relation t\n@attribute y numeric\n@attribute a numeric\n@data\n1,2\n3,5\n"),
        ("t.md", "| y | a |\n|---|---|\n| 1 | 2 |\n"),
        ("t.txt", CLEAN.replace(",", "|")),
        ("t.npy", b"\x93NUMPY\x01\x00"),
    ],
)
def test_another_format_is_named_as_the_cause(load, name, content):
    with pytest.raises(InputError, match="not in a format that mirrorlab reads"):
        load(content, name)


def test_a_table_may_have_any_suffix(load):
    assert_clean(load(CLEAN, "run.out"))
    with pytest.raises(InputError, match="the cell is empty"):
        load(CLEAN.replace("1234.5", ""), "run.out")
    with pytest.raises(InputError, match="encoding=utf-16"):
        load(CLEAN.encode("utf-16"), "run.txt")


def workbook(kind, rows=CELLS, hidden_row=None, hidden_column=None):
    """The bytes of an .xlsx or .xls file. Hidden rows and columns are counted from 0."""
    if kind == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        if hidden_row:
            book.active.row_dimensions[hidden_row + 1].hidden = True
        if hidden_column:
            book.active.column_dimensions["ABCD"[hidden_column]].hidden = True
    else:
        sheet = (book := xlwt.Workbook()).add_sheet("Data")
        for (row, column), value in np.ndenumerate(np.array(rows, dtype=object)):
            sheet.write(row, column, xlwt.Formula(value[1:]) if str(value).startswith("=") else value)
        if hidden_row:
            sheet.row(hidden_row).hidden = True
        if hidden_column:
            sheet.col(hidden_column).hidden = True
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("kind", ["xlsx", "xls"])
def test_what_is_hidden_is_used_or_skipped_only_on_request(load, kind):
    row, column, name = workbook(kind, hidden_row=2), workbook(kind, hidden_column=1), f"t.{kind}"
    for content, message in ((row, r"hidden or filtered rows \(1, from row 3"), (column, "column 'a' is hidden")):
        with pytest.raises(InputError, match=message):
            load(content, name)
        assert_clean(load(content, name, hidden="use"))
    assert load(row, name, hidden="skip").y.tolist() == np.delete(VALUES[:, 0], 1).tolist()
    assert load(column, name, hidden="skip").features == ["Größe (µm)"]


FORMULAS = [[*CELLS[0], "f"], *([*row, f"=B{number}*2"] for number, row in enumerate(CELLS[1:], 2))]


@pytest.mark.parametrize("kind", ["xlsx", "xls"])
@pytest.mark.parametrize("target", ["y", "f"])
def test_a_formula_with_no_saved_value_is_refused(load, kind, target):
    with pytest.raises(InputError, match="column 'f', row 2: the formula has no saved value"):
        load(workbook(kind, FORMULAS), f"t.{kind}", target)
    assert_clean(load(workbook(kind, FORMULAS), f"t.{kind}", ignore=["f"]))


def test_a_formula_gives_its_saved_value_unless_all_are_placeholders(load):
    def saved(value):
        with (
            zipfile.ZipFile(io.BytesIO(workbook("xlsx", FORMULAS))) as old,
            zipfile.ZipFile(file := io.BytesIO(), "w") as new,
        ):
            for name in old.namelist():
                new.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>%a</v>" % value, old.read(name)))
        return file.getvalue()

    assert load(saved(2.5), "t.xlsx").X[:, -1].tolist() == [2.5] * 6
    with pytest.raises(InputError, match="no saved value"):
        load(saved(0), "t.xlsx")


def test_a_workbooks_cells_are_those_that_openpyxl_reads(tmp_path):
    rows = [list("abcde"), [1, None, 2.5e-7, True, "x & <y>"], [], [None, -3, datetime.datetime(2020, 1, 2), False, 7]]
    (path := tmp_path / "t.xlsx").write_bytes(workbook("xlsx", rows))
    expected = list(openpyxl.load_workbook(path).active.values)
    table = read_table(TableSettings(table=path, header=1), ["a"])
    assert table.rows == [2, 4]
    assert table.cells.tolist() == [["" if cell is None else str(cell) for cell in expected[row]] for row in (1, 3)]


def test_a_last_sample_is_not_taken_for_a_summary(load):
    values = np.random.default_rng(0).normal(size=(8000, 3))
    centred = pd.DataFrame(values - values.mean(axis=0), columns=["y", "a", "b"])
    assert len(load(centred.to_csv(index=False)).y) == 8000
    assert len(load("y,a,b\n1,10,2\n3,10,4\n5,20,2\n7,20,4\n4,15,3\n").y) == 5  # a design's centre point


def test_columns_can_be_kept_or_ignored(load):
    assert load(led_by("dose,", range(6)), keep=["dose"]).features[0] == "dose"
    assert_clean(load(ended_by('"colour, dry"', "rgbrgb"), ignore=["colour, dry"]))
    assert load(ended_by("colour", "rgbrgb"), ignore=["colour,A"]).features == ["Größe (µm)"]


def test_groups_are_the_same_in_any_letter_case(load):
    assert load(ended_by("batch", "AaBbCc"), groups="batch").replicates == list("aabbcc")


def test_true_and_false_are_one_and_zero(load):
    assert load(ended_by("wet", ["TRUE", "FALSE"] * 3)).X[:, -1].tolist() == [1, 0] * 3


REFUSED = {
    "has no column 'y'. Its columns are 'why', 'a'": CLEAN.replace("y,", "why,"),
    "column 'a', row 5: the cell is empty": "Title\n\n" + CLEAN.replace("1234.5", ""),
    "column 'y', row 3: 'about 2.5' is not": CLEAN.replace("\n2.5", "\nabout 2.5"),
    "column 'y', row 2: 'NA' is not": CLEAN.replace("1.5", "NA"),
    "column 'a', row 3: 'inf' is not": CLEAN.replace("1234.5", "inf"),
    "column 'a', row 3: '1_2' is not": CLEAN.replace("1234.5", "1_2"),
    "column 'a', row 3: '1,5' has another decimal mark": CLEAN.replace("1234.5", '"1,5"'),
    "column 'a', row 3: '1,234' may have decimals or thousands": CLEAN.replace("1234.5", '"1,234"'),
    "column 'a', row 3: '1.234' may have decimals or thousands": SEMICOLONS.replace("1234,5", "1.234"),
    "column 'colour', row 2: 'r' is text": ended_by("colour", "rgbrgb"),
    "column 'mass', row 2: '0 kg' is text": led_by("mass,", [f"{k} kg" for k in range(6)]),
    "column 'mass', row 4: 'x' is not": led_by("mass,", [1.5, 2.5, "x", 4, 5, 6]),
    "column 'a', row 2: 'g' is not": CLEAN.replace("\n", "\n,g,µm\n", 1),
    "row 8: the cell is empty .* holds only 'Source: us'": led_by("id,", NAMES) + "\nSource: us",
    "row 3: '4' stands in column 4": CLEAN.replace("1234.5", "1234,5"),
    "columns 2 and 4 are both named 'a'": ended_by("a", [5, 1, 7, 7, 2, 0]),
    "row 8: this is a total": led_by("id,", NAMES) + "\nMean,1,2,3",
    "row 8: this is a total or summary, not": led_by("id,", NAMES) + "\nMax,9,1234.5,7",
    "row 3: '1.250' may have decimals or thousands": "y;a\n1;98\n2;1.250\n5;7\n",
    "row 2: '1.250' may have decimals or thousands": "y\ta\n1\t1.250\n2\t2.500\n",
    "row 3: '1.400' may have decimals or thousands": "y,a\n1,98\n2,1.400\n5,7\n",
    "row 8: '1,250' may have decimals or thousands": {"Data": [*CELLS, [1, "1,250", 2]]},
    "row 2: '007' may be a code": "y,a\n007,.1\n007,.2\n12,.3\n12,.4\n31,.5\n31,.6\n",
    "row 3: '1.0' is '1' in other rows": "y,a\n1,.1\n1.0,.2\n1,.3\n0,.4\n0,.5\n",
    "row 8: this is a total or": CLEAN + ",".join(map(str, VALUES.sum(axis=0))),
    "row 4: this is a total": led_by("id,", [*NAMES[:2], "Subtotal (May)", *NAMES[3:]]),
    "row 8: this is a total or summary": CLEAN + ",".join(map(str, VALUES.mean(axis=0).round(3))),
    "column 'mass', row 2: '0kg' is text": led_by("mass,", [f"{k}kg" for k in range(6)]),
    "column 'a', row 2: '1.234' may have decimals or thousands": "y;a\n1;1.234\n2;980\n5;2.500\n",
    "row 3: a quotation mark": CLEAN.replace("1234.5", '"1234.5'),
    "rows are one cell longer than the header": "y,a,b\n" + "".join(f"{k},0.{k},2.5,\n" for k in range(1, 7)),
    "row 2: .7. stands in column 4": {"Data": [["id", "y", "a"], ["p", 1.5, 2, 7], ["q", 2.5, 3, 8]]},
    "column 'a', row 3: 1e200 is too large": CLEAN.replace("1234.5", "1e200"),
    "column 'y', row 2: '1 kg' is not a number": "y,a\n" + "1 kg,.1\n2 kg,.3\n5 kg,.2\n" * 2,
    "more names than the rows have cells": "body mass y a\n" + "\n".join(LINES).replace(",", " "),
    "row 3: '1.10' is '1.1' in other rows": "y,a\n1.1,.1\n1.10,.2\n1.1,.3\n1.10,.4\n",
    "row 3: '2.10' is '2.1' in other rows": "y,a\n" + "2.1,.1\n2.10,.2\n2.2,.3\n3.1,.4\n" * 2,
    "no rows of data": HEADER,
    "is empty$": "\n,,\n",
    "is not UTF-8 text": CLEAN.encode("cp1252"),
    "in every row": "y,a\n1,0.5\n1,0.7\n",
    "no features beside the target": "y,id\n1.5,1\n2.5,2\n",
    "sheets 'Train', 'Test'. Choose one": {"Train": CELLS, "Test": CELLS},
    "column 'a', row 10: '#DIV/0!'": {"Data": [[], *CELLS, [], [1, "#DIV/0!", 2]]},
    "column 'a', row 8: '2020-01-02": {"Data": [*CELLS, [1, datetime.date(2020, 1, 2), 2]]},
    "column 'y', row 4: 'Yes' is 'yes' in other rows": "y,a\nyes,.1\nyes,.2\nYes,.3\nYes,.4\n",
    "column 'y', row 6: 'mo' is the only one": "y,a\nyes,.1\nyes,.2\nno,.3\nno,.4\nmo,.5\n",
    "column 'y', row 4: 'NA' marks a missing value": "y,a\nyes,.1\nyes,.2\nNA,.3\nNA,.4\n",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_fault_is_named_with_its_place(load, message):
    with pytest.raises(InputError, match=message):
        load(REFUSED[message])


def test_options_settle_what_is_ambiguous(load):
    doubtful = "y;a\n1;1,234\n2;7\n5;3\n"
    assert load(doubtful, decimal="comma").X[0, 0] == 1.234
    assert load(doubtful, decimal="point").X[0, 0] == 1234
    assert load({"Data": [*CELLS, [1, "1,250", 2]]}, decimal="comma").X[:, 0].tolist() == [*VALUES[:, 1], 1.25]
    assert_clean(load(CLEAN.encode("utf-16"), encoding="utf-16"))
    assert_clean(load({"Train": CELLS[:4], "All": CELLS}, sheet="all"))


def test_an_old_workbook_reads_the_same_and_its_errors_are_not_numbers(load, tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data", cell_overwrite_ok=True)
    for (row, column), value in np.ndenumerate(np.array(CELLS, dtype=object)):
        sheet.write(row, column, value)
    book.save(path := tmp_path / "old.xls")
    assert_clean(load(path.read_bytes(), path.name))
    sheet.row(2).set_cell_error(1, "#DIV/0!")
    book.save(path)
    with pytest.raises(InputError, match="column 'a', row 3: '#DIV/0!'"):
        load(path.read_bytes(), path.name)


@pytest.mark.parametrize("name", ["table.xlsx", "table.xls"])
def test_a_file_that_is_no_workbook_is_refused(load, name):
    with pytest.raises(InputError, match="as an Excel workbook"):
        load(CLEAN, name)


@pytest.mark.parametrize(
    ("limit", "content"), [("MAX_BYTES", CLEAN), ("MAX_CELLS", CLEAN), ("MAX_CELLS", {"A": CELLS})]
)
def test_a_table_past_a_limit_is_refused(load, monkeypatch, limit, content):
    monkeypatch.setattr(sheets, limit, 10)
    with pytest.raises(InputError, match="limit"):
        load(content)


def test_a_target_of_text_or_of_two_values_is_classes(load):
    assert load(ended_by("kind", "abcabc"), target="kind").y.tolist() == list("abcabc")
    assert load(ended_by("kind", [1, 1, -1] * 2), target="kind").y.tolist() == ["1", "1", "-1"] * 2
    assert load(ended_by("kind", [1, 0] * 3), target="kind", task="regress").y.tolist() == [1, 0] * 3
    assert load(ended_by("kind", [5, 1, 2] * 2), target="kind", task="classify").y.tolist() == list("512512")


def test_the_names_of_classes_stay_text(load):
    codes = ["1.1", "1.10", "007"] * 2
    assert load(ended_by("code", codes), target="code", task="classify").y.tolist() == codes


def test_one_column_of_decimal_commas_is_not_split(tmp_path):
    (path := tmp_path / "new.csv").write_text("a\n1,5\n2,25\n3,5\n")
    assert read_table(TableSettings(table=path), ["a"]).numbers([0], None)[0].ravel().tolist() == [1.5, 2.25, 3.5]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.sampled_from(".,"))
def test_every_float_is_read_exactly(values, mark):
    cells = np.array([[repr(value).replace(".", mark)] for value in [0.5, *values]], dtype=np.dtypes.StringDType())
    assert to_numbers(cells, find_notation(cells, Notation(";"), False).decimal)[1:, 0].tolist() == values


@pytest.mark.parametrize("form", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}, {"index_label": False}])
def test_what_pandas_writes_comes_back(load, form):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 30)), columns=["y", *range(900, 929)])
    samples = load(frame.to_csv(**form))
    np.testing.assert_array_equal(samples.X, frame.to_numpy()[:, 1:])
    assert samples.features[0] == "900"
