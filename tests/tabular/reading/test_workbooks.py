"""Sheets as Excel itself writes them, with shared strings and filled-down formulas, which openpyxl does not."""

import zipfile

import openpyxl

from mirrorlab.tabular.reading.sheets import UNSAVED
from mirrorlab.tabular.reading.workbooks import read_xlsx

NAMESPACE = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
STRINGS_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"


def read(folder, rows):
    """The cells and the hidden rows of a sheet with this XML. Its style 1 is the number format 000."""
    book = openpyxl.Workbook()
    book.active["A1"].number_format = "000"
    book.save(folder / "empty.xlsx")
    with zipfile.ZipFile(folder / "empty.xlsx") as empty:
        members = {name: empty.read(name).decode() for name in empty.namelist()}
    members["xl/worksheets/sheet1.xml"] = f"<worksheet {NAMESPACE}><sheetData>{rows}</sheetData></worksheet>"
    members["xl/sharedStrings.xml"] = f"<sst {NAMESPACE}><si><t>oak</t></si><si><t>ash</t></si></sst>"
    listed = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{STRINGS_TYPE}"/></Types>'
    members["[Content_Types].xml"] = members["[Content_Types].xml"].replace("</Types>", listed)
    with zipfile.ZipFile(folder / "t.xlsx", "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    [sheet] = read_xlsx(folder / "t.xlsx", ".").values()
    return [row.cells for row in sheet.rows], sheet.hidden_rows


def test_a_filled_down_formula_whose_first_value_is_zero_has_its_values(tmp_path):
    rows = (
        '<row><c t="s"><v>1</v></c><c r="B1"><f t="shared" ref="B1:B2" si="0">IF(A1="oak",1,0)</f><v>0</v></c></row>'
        '<row><c t="s"><v>0</v></c><c r="B2"><f t="shared" si="0"/><v>1</v></c></row>'
    )
    assert read(tmp_path, rows)[0] == [["ash", "0"], ["oak", "1"]]


def test_a_code_keeps_the_zeros_that_its_format_shows(tmp_path):
    assert read(tmp_path, '<row><c s="1"><v>7</v></c><c><v>7</v></c></row>')[0] == [["007", "7"]]


def test_a_row_with_no_height_is_hidden(tmp_path):
    assert read(tmp_path, '<row ht="15"><c><v>1</v></c></row><row ht="0"><c><v>2</v></c></row>')[1] == {2}


def test_a_formula_that_gave_empty_text_is_empty_and_one_with_no_value_is_marked(tmp_path):
    rows = '<row><c t="str"><f>""</f><v></v></c><c><f>1+1</f></c><c r="D1"><f>1+2</f><v>3</v></c></row>'
    assert read(tmp_path, rows)[0] == [["", UNSAVED, "", "3"]]


def test_a_formatted_cell_in_the_far_corner_costs_no_grid_of_cells(tmp_path):
    rows = '<row r="1" hidden="1"><c r="A1"><v>1</v></c></row><row r="20000"><c r="XFD20000" s="1"/></row>'
    assert read(tmp_path, rows) == ([["1"]], {1})
