"""Workbooks as people make them give the values of a clean table."""

import zipfile
from datetime import date, datetime, time, timedelta

import pytest

from tests.tables.common import INPUTS, ROWS, plain, read_like, workbook, write, zipped
from torch_neuron import load_dataset
from torch_neuron.tables.read import read_grid

COVER = [["Survey"], ["Made on", date(2024, 5, 3)]]
AS_TEXT = [[str(cell) for cell in row] for row in ROWS]
SAME = {
    "titles": [["Survey; May"], ["Made on", date(2024, 5, 3)], [], *ROWS],
    "margins": [["Survey"], [], *([None, None, *row] for row in ROWS)],
    "empty rows": [*ROWS[:2], [], [None, " "], *ROWS[2:], [None] * 9],
    "a note below": [*ROWS, [], ["Source: made up"]],
    "numbers as text": AS_TEXT,
    "some numbers as text": [ROWS[0], ["1,5", "red", "no"], *ROWS[2:]],
    "a name on two lines": [["the\nsize", "colour", "label"], *ROWS[1:]],
    "no header": ROWS[1:],
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_values(form):
    assert plain(write(workbook(Data=SAME[form]))).inputs.tolist() == INPUTS


def test_cells_keep_their_types():
    rows = [
        ["day", "moment", "clock", "span", "on", "exact", "y"],
        [date(1970, 1, 2), datetime(1970, 1, 2, 12), time(1), timedelta(days=2), True, 1 / 3, 10],
        ["1970-01-03", datetime(1970, 1, 3), time(0, 1), timedelta(minutes=1), False, 1.234, 20],
    ]
    encoded = plain(write(workbook(Data=rows)))
    assert encoded.inputs.tolist() == [
        [1, 1.5, 3600, 172_800, 0, 1, 1 / 3],
        [2, 2, 60, 60, 1, 0, 1.234],
    ]
    assert (encoded.target.label_type, encoded.target.labels) == ("integer", ("10", "20"))


def test_a_typed_number_is_never_read_as_thousands():
    write(workbook(Data=[["x", "y"], ["2,5", "p"], [1.234, "q"], [2, "p"]]))
    assert plain("t.csv").inputs.tolist() == [[2.5], [1.234], [2]]


def test_the_first_sheet_with_a_table_is_read_and_the_others_are_named():
    new = [["size", "colour"], [7, "red"]]
    data = write(workbook(Empty=[], Cover=COVER, Data=ROWS, New=new))
    dataset = load_dataset(data, scale=False)
    assert dataset.encode().inputs.tolist() == INPUTS
    assert dataset.table.notes == ["Read the sheet 'Data'; for 'Cover', 'New', use --sheet."]
    for sheet in ("data", 3):
        assert plain(data, sheet=sheet).inputs.tolist() == INPUTS
    with pytest.raises(ValueError, match="no sheet 'Date'; it has 'Empty', 'Cover'"):
        plain(data, sheet="Date")
    assert read_like(data, write(workbook(Key=COVER * 9, New=new), "new")) == [[7, 0, 1]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["Title"], *ROWS, ["#DIV/0!", "red", "no"]], "row 7: '#DIV/0!' in column 'size'"),
        ([*ROWS, ["Total", None, 4]], "row 6 looks like a row of totals"),
        ([*ROWS, ["=A2*2", "red", "no"]], "row 6 has a formula whose result is not stored"),
        ([], "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_row(rows, message):
    with pytest.raises(ValueError, match=message):
        plain(write(workbook(Data=rows)))


def test_a_formula_counts_as_its_stored_result():
    with zipfile.ZipFile(write(workbook(Data=[*ROWS, ["=A2*2", "red", "no"]]))) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheet = parts["xl/worksheets/sheet1.xml"].replace(b"<v />", b"<v></v>")
    parts["xl/worksheets/sheet1.xml"] = sheet.replace(b"<v></v>", b"<v>3</v>")
    assert plain(write(zipped(parts))).inputs.tolist() == [*INPUTS, [3, 0, 1]]


def test_the_grid_has_each_cell_as_text():
    rows = [["Title"], [], ["step", None, "net"], [1, " 0.570 ", 0.1 + 0.2]]
    assert read_grid(write(workbook(Work=rows))).rows == [
        (1, ["Title"]),
        (3, ["step", "", "net"]),
        (4, ["1", "0.570", "0.3"]),
    ]
