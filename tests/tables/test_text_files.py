"""Files as people save them give the values of a clean one, or a message with the cause."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tables.common import CLEAN, INPUTS, plain
from torch_neuron import load_dataset
from torch_neuron.tables import columns, target
from torch_neuron.tables import rows as row_reader
from torch_neuron.tables import table as table_module
from torch_neuron.tables.options import Reading
from torch_neuron.tables.read import read_table

SEMICOLONS = CLEAN.replace(",", ";")
COMMAS = SEMICOLONS.replace(".", ",")
SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1).replace("yes\n", "yes\r", 1),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "semicolons": SEMICOLONS,
    "decimal commas": COMMAS,
    "thousands points": COMMAS.replace("1234", "1.234"),
    "thousands spaces": COMMAS.replace("1234", "1\u202f234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "minus sign": CLEAN.replace("-", "−"),
    "padding": CLEAN.replace(",", " , "),
    "space before a quote": CLEAN.replace(",red", ', "red"'),
    "title": "Survey, May\n\n" + CLEAN,
    "title above decimal commas": "Survey, May\n" + COMMAS,
    "padded title": "Survey,,\n,,\n" + CLEAN,
    "comments": "# a remark\n" * 300 + CLEAN,
    "header as a comment": "# " + CLEAN,
    "pasted from a page": f"```csv\n{CLEAN}```\n",
    "units": CLEAN.replace("label\n", "label\n[kg],-,-\n"),
    "empty rows": CLEAN.replace("yes\n", "yes\n\n,,\n  \n") + "\n\n",
    "last separator": CLEAN.replace("\n", ",\n"),
    "last separator in rows only": CLEAN.replace("no\n", "no,\n").replace("yes\n", "yes,\n"),
    "case": CLEAN.replace("blue,yes", "Blue,YES"),
    "no header": CLEAN.partition("\n")[2],
    "no header, decimal commas": COMMAS.partition("\n")[2],
}


@pytest.fixture
def saved(tmp_path):
    def write(content, name="it's [a] {b}.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_values(saved, form):
    rows = plain(saved(SAME[form]))
    assert rows.inputs.tolist() == INPUTS
    assert rows.targets.tolist() == [0, 1, 1, 0]
    assert rows.encoding.named == ("no header" not in form)


def test_other_containers_give_the_same_values(saved, tmp_path):
    frame = pl.read_csv(CLEAN.encode())
    frame.write_parquet(parquet := io.BytesIO())
    for data in (
        saved(gzip.compress(CLEAN.encode()), "a.csv.gz"),
        saved(parquet.getvalue(), "a[1].parquet"),
        frame,
        frame.to_dict(as_series=False),
        pd.read_csv(io.StringIO(CLEAN)),
    ):
        assert plain(data).inputs.tolist() == INPUTS
    assert plain(saved(CLEAN.encode("utf-16")), encoding="utf-16").inputs.tolist() == INPUTS
    assert len(list(tmp_path.iterdir())) == 3  # reading leaves nothing behind


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("-2.25,blue", "-2.25"), "line 3 has 2 cells where the table has 3"),
        (CLEAN.replace("-2.25", "-2,25"), "line 3 has 4 cells"),
        ("1,a\n1,2,a\n2,3,b\n", "line 1 has 2 cells"),
        (CLEAN.replace("-2.25", "oops"), "line 3: 'oops' in column 'size' is not a number"),
        (CLEAN.replace("-2.25", "inf"), "line 3: 'inf' in column 'size' is too large"),
        (CLEAN.replace("red,yes", '"red,yes'), "line 4: a quoted cell"),
        (CLEAN.replace("blue", "blü").encode("cp1252"), "line 3 is not utf-8.*--encoding"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (CLEAN + "Total,,\n", "line 6 looks like a row of totals"),
        ('a,y\n"1,234",p\n"2,345",q\n', "line 2: '1,234'.*--decimal"),
        ("oops,2.5,0\n1.5,3.5,1\n2.5,1.5,0\n", "line 1: 'oops'.*--header"),
        ("d,y\n2024-01-05,p\n2024-01-06,q\nsoon,p\n", "line 4: 'soon'.*not a date"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged gzip"),
        (b"PAR1\x15" + bytes(20), "damaged Parquet"),
        (b"PK\x03\x04", "spreadsheet"),
        ("", "is empty"),
        ("a,b,y\n", "no rows"),
        ("a,y\n1,p\n2,p\n", "'p' in every row"),
        ("a,y\n1,p\n1,q\n", "no column to learn from"),
        ("1 1:1\n-1 2:x\n1 1:2\n", "line 2: '2:x' is not index:value"),
        ("1 1:1\n-1 2:1 2:3\n", "line 2 has index 2 twice"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_broken_file_is_refused_with_its_cause(saved, content, message):
    with pytest.raises(ValueError, match=message):
        plain(saved(content))


def test_a_fault_far_down_is_found_on_its_line(saved):
    rows = [f"{i}.5,{'' if i % 7 else 3},{i % 2}" for i in range(5000)]
    for bad, message in (("1.5,2", " has 2 cells"), ("1.5x,2,1", ": '1.5x'")):
        with pytest.raises(ValueError, match=f"line 4002{message}"):
            plain(saved("\n".join(["a,b,y", *rows[:4000], bad, *rows[4000:]])))


CELLS = st.sampled_from(["1", "2.5", "", "a", "b c", "a,b", 'say "x"', "two\nlines", "é"])


@given(st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=30), st.integers(1, 40))
def test_blocks_of_any_size_read_as_the_csv_module_does(tmp_path_factory, rows, size):
    text, lines = io.StringIO(), []
    for row in [("a", "b", "c"), ("x", "x", "x"), *rows]:
        lines += [text.getvalue().count("\n") + 1] * any(row)
        csv.writer(text).writerow(row)
    path = tmp_path_factory.mktemp("blocks") / "a.csv"
    path.write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row_reader, "BLOCK", 3 * size)
        patch.setattr(row_reader, "SLOW_BLOCK", size)
        table = read_table(path, Reading(header=True, skip=0, separator=","))
    read = list(zip(*(column.fill_null("") for column in table.columns), strict=True))
    assert read[1:] == [row for row in rows if any(row)]
    assert table.lines.tolist() == lines[1:]


def test_no_row_vanishes_without_a_note(saved):
    dataset = load_dataset(saved("Title\nx,z,y\n1,1,0\n\n2,3,\n3,4,1\n4,2,-\n5,1,1\n"))
    assert dataset.encode().lines.tolist() == [3, 6, 8]
    assert dataset.table.notes == [
        "Skipped 1 line above the table: 'Title'.",
        "Skipped 1 empty row (line 4).",
        "Left out 2 rows with no 'y' (line 5, 7).",
    ]


@pytest.mark.parametrize("word", ["", "NA", "?", " NA ", "n/a", "nan", "-", "None", "-999"])
def test_missing_numbers_get_the_mean_and_a_flag(saved, word):
    rows = plain(saved(f"x,y\n1,a\n{word},b\n5,a\n"), missing="-999")
    assert rows.inputs.tolist() == [[1, 0], [3, 1], [5, 0]]


@pytest.mark.parametrize(
    "days",
    [
        ("1970-01-02", "1970-01-31"),
        ("1970/01/02", "1970/01/31"),
        ("02/01/1970", "31/01/1970"),
        ("1/2/1970", "1/31/1970"),
        ("02.01.1970", "31.01.1970"),
        ("2. 1. 1970", "31. 1. 1970"),
        ("02.01.1970.", "31.01.1970."),
        ("02.01.1970, 00:00", "31.01.1970, 00:00"),
        ("1970.01.02", "1970.01.31"),
        ("2. January 1970", "31. January 1970"),
        ("1970-01-02 00:00:00 UTC", "1970-01-31 00:00:00 UTC"),
        ("2 Jan 1970", "31 Jan 1970"),
        ("1970-01-02T00:00:00Z", "1970-01-31T02:00:00+02:00"),
    ],
)
def test_dates_are_days(days):
    assert plain({"when": days, "y": ["a", "b"]}).inputs.tolist() == [[1], [30]]


def test_each_kind_of_column_is_recognised():
    n, random = 60, np.random.default_rng(0)
    table = {
        "row": range(1, n + 1),
        "CustomerID": random.permutation(n) + 500,
        "store_id": random.integers(3, size=n),
        "remark": [f"free text {i}" for i in range(n)],
        "year": range(1960, 1960 + n),
        "price": [f"${i}.50" for i in range(n)],
        "doors": ["2", "4", "5more"] * 20,
        "member": random.random(n) < 0.5,
        "same": [0.1] * n,
        "nothing": [None] * n,
        "either": ["01/02/2024", "03/04/2024"] * 30,
        "y": random.normal(size=n),
    }
    found = {c.name: c for c in load_dataset(table).encode().encoding.columns}
    assert [name for name in found if found[name].kind == "number"] == ["year", "price"]
    assert [name for name in found if found[name].kind == "category"] == [
        "store_id",
        "doors",
        "member",
    ]
    assert "not numbers, as row 3 has '5more'" in found["doors"].remark
    told = load_dataset(table, numbers="row", categories=["year"], ignore="price,8").encode()
    kinds = [column.kind for column in told.encoding.columns]
    assert [kinds[j] for j in (0, 4, 5, 7)] == ["number", "category", "left out", "left out"]


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (["1.0", "1", "0.0", "0.0", "1.0"], ("0.0", "1.0")),
        (["007", "7", "010", "007"] * 2, ("007", "7", "010")),
        (["10", "9", "2"] * 2, ("2", "9", "10")),
        (["None", "Aa", "aa", "None"], ("Aa", "aa", "None")),
        (["Lie\u0308 Do", "Li\xeb do", "Li\xeb do", "iris"], ("iris", "Li\xeb do")),
        (["-", "+", "-"], ("+", "-")),
        (["3", "5", "7"], ()),
        (["0.5", "1.5", "2.5"] * 5, ()),
    ],
)
def test_labels_keep_their_spelling_and_quantities_have_none(values, labels):
    assert load_dataset({"x": np.arange(len(values)), "y": values}).target.labels == labels


def test_wide_tables_stay_sparse(saved):
    lines = [f"{i % 2} {i + 1}:{i + 1} 2000000000:-4 # remark" for i in range(100)]
    rows = load_dataset(saved("\n".join(lines))).encode()
    assert rows.inputs.format == "csr"
    assert np.array_equal(rows.inputs.toarray(), np.hstack([np.eye(100), -np.ones((100, 1))]))
    rows = plain({"word": [f"w{i:03}" for i in range(100)] * 3, "y": [0, 1, 1] * 100})
    assert rows.inputs.format == "csr"
    assert np.array_equal(rows.inputs.toarray(), np.tile(np.eye(100), (3, 1)))


@pytest.mark.parametrize(
    ("module", "limit"),
    [(columns, "MOST_CATEGORIES"), (target, "MOST_CLASSES"), (table_module, "MOST_COLUMNS")],
)
def test_limits_are_stated(saved, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(ValueError, match="the limit is 1"):
        plain(saved(CLEAN))


@pytest.mark.parametrize(("separator", "mark", "apart"), [(";", ",", "."), ("\t", ".", ",")])
def test_thousands_far_down_leave_earlier_blocks_as_they_were(
    saved, monkeypatch, separator, mark, apart
):
    monkeypatch.setattr(row_reader, "BLOCK", 500)
    cells = [f"0{mark}5", f"1{mark}125", "3"] * 100 + [f"1{apart}125"]
    text = "".join(f"{cell}{separator}{i % 2}\n" for i, cell in enumerate(cells))
    assert plain(saved(text)).inputs[:, 0].tolist() == [0.5, 1.125, 3] * 100 + [1125]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("0,1\n0.5,2\n1.5,4\n", False),
        ("1,2,3,4,5\n2,1,3,5,6\n7,1,1,1,9\n", False),
        ("red,big,yes\nred,small,no\nblue,big,yes\n", False),
        ("0,1,2\n1.5,2.5,0\n2.5,1.5,1\n", True),
        ("2019,2020,y\n1,2,0\n5,3,1\n", True),
        ("colour,size,y\nred,small,no\nblue,big,yes\n", True),
    ],
)
def test_a_header_is_told_from_a_first_row(saved, text, named):
    assert read_table(saved(text), Reading()).named == named
