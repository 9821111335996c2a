"""Files that invite a silent misreading give the right values, or a message with the cause."""

import json
from pathlib import Path

import pytest

from tests.tables.common import plain, write
from torch_neuron import load_dataset, train_table

EXAMPLES = Path(__file__).parents[2] / "examples"
NUMBERS = "a,b,y\n" + "".join(f"{i % 7}.5,{i % 5},{i % 2}\n" for i in range(12))
WORDS = "colour,size,buy\n" + "red,M,no\nblue,L,yes\nred,L,yes\nblue,M,no\n" * 3


def counting(name):
    return write(f"{name},z,y\n" + "".join(f"{i},{i % 3},{int(i > 11)}\n" for i in range(1, 25)))


@pytest.mark.parametrize("name", ["x1", "hours", "month", "number"])
def test_a_named_column_that_counts_is_a_feature(name):
    assert plain(counting(name)).inputs[:, 0].tolist() == list(range(1, 25))


@pytest.mark.parametrize(
    "name", ["", "id", "Index", "row", "No.", "#", "rownames", "case no", "CASEID"]
)
def test_a_column_named_as_a_counter_is_left_out(name):
    assert plain(counting(name)).encoding.names == ["z"]


def test_an_unnamed_count_is_an_input_of_a_regression_and_an_id_among_classes():
    model = train_table(write("".join(f"{i},{i % 3},{2 * i + i % 3}\n" for i in range(1, 51))))
    assert model.coefficients[0].tolist() == [pytest.approx([2, 1])]
    write("".join(f"{i},{i % 3},{int(i > 20)}\n" for i in range(1, 51)))
    assert plain("t.csv").encoding.names == ["column 2"]
    assert plain("t.csv").encoding.columns[0].remark.endswith("use --numbers 1")
    assert plain("t.csv", numbers=1).inputs[:, 0].tolist() == list(range(1, 51))


@pytest.mark.parametrize("step", [1, 100_003])
def test_an_id_with_a_gap_is_still_an_id(step):
    rows = (f"{'?' if i == 9 else i * step},{i % 3},{int(i > 20)}\n" for i in range(1, 51))
    assert plain(write("".join(rows))).encoding.names == ["column 2"]


def test_separable_says_what_it_left_out(cli):
    assert "is separable" in cli("separable", counting("hours")).out
    assert "leaves out column 'row': an id" in cli("separable", counting("row")).out
    assert json.loads(cli("separable", "t.csv", "--json").out)["left_out"] == ["row"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,b,y\n1,A,1\n2,",0\n3,",1\n4,B,0\n', "line 3: a quote .* to line 4"),
        (WORDS + 'red,"big,no\n' + "red,M,no\n" * 19 + 'red,12",yes\n', "line 14: .* line 34"),
        ('a,b,y\n1,2,p\n2,3,"q\n\n3,4,p"\n4,5,q\n', "line 3: a quote .* to line 5"),
        ("x,y\n" + "1,a\n2,b\n3,a\nunknown,b\n" * 5, "line 5: 'unknown' .* not a number"),
        ("x,y\n" + "1,a\n2,b\n3,a\n4,b\n5,a\nweiß nicht,b\n" * 5, "line 7: .* not a number"),
        ("x,y\n" + "60 kg,a\n61 kg,b\nunknown,a\n" * 5, "line 4: 'unknown' .* not a number"),
        ("Exported by Ann, 3 May, draft\n" + NUMBERS, "line 2.*--skip 1"),
        ("Exported by Ann, 3 May, draft\n" + WORDS, "line 2.*--skip 1"),
        (NUMBERS + NUMBERS, "line 14 repeats the header"),
        (WORDS + WORDS, "line 14 repeats the header"),
        ("a,b,y\n1,2,p\n2,3,q\n3,1,p\na,b,y\n4,4,q\n", "line 5 repeats the header"),
        ("a,y,comment\n1,0,\n2,1,\n", "has no values; choose another with --target"),
        ("a,y\n1,0.5\n2,oops\n3,1.5\n", "--missing WORD or --task classification$"),
        ("a,y\n" + "".join(f"{i},s{i}\n" for i in range(30)), "looks like an id or free text"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_doubtful_file_is_refused_with_its_cause(text, message):
    with pytest.raises(ValueError, match=message):
        plain(write(text))


def test_text_on_several_lines_is_one_cell_whatever_its_commas():
    rows = "ham,a\nspam,b\n" * 3 + 'ham,"Dear Ann\nthanks, Bob"\nspam,c\n'
    assert plain(write("y,text\n" + rows), target="y").lines.tolist() == [2, 3, 4, 5, 6, 7, 8, 10]


@pytest.mark.parametrize("form", ["{}%", "${}", "{} kg", "{}kg", "{} €"])
def test_a_few_whole_numbers_with_a_unit_are_numbers(form):
    values = [0, 5, 10] * 4
    column = [form.format(value) for value in values]
    dataset = load_dataset({"x": column, "y": column}, scale=False)
    assert dataset.encode().inputs[:, 0].tolist() == dataset.truth.tolist() == values


def test_codes_with_a_digit_stay_categories():
    rows = plain({"net": ["3G", "4G", "5G"] * 2, "y": ["2D", "3D", "4D"] * 2})
    assert (rows.inputs.shape[1], rows.target.labels) == (3, ("2D", "3D", "4D"))


@pytest.mark.parametrize("table", [NUMBERS, WORDS], ids=["numbers", "words"])
@pytest.mark.parametrize(
    "title",
    [
        "Results,2024,\n,,\n",
        "Experiment:,Trial 3,\n",
        "Exported by Ann, 3 May, draft\n\n",
        "Study\nExperiment:,Trial 3,\nDate:,3 May,\n",
    ],
)
def test_titles_of_several_cells_are_skipped(title, table):
    clean, titled = plain(write(table)), load_dataset(write(title + table), scale=False)
    assert titled.encode().encoding.names == clean.encoding.names
    assert titled.encode().inputs.tolist() == clean.inputs.tolist()
    assert "above the table" in titled.table.notes[0]


@pytest.mark.parametrize(
    ("top", "first"), [("# a b y", "a"), ("# made on a rainy day", "column 1")]
)
def test_a_comment_over_spaced_numbers_is_a_header_if_it_fits(top, first):
    rows = plain(write(top + NUMBERS.removeprefix("a,b,y").replace(",", " ")))
    assert (rows.encoding.names[0], rows.inputs.shape) == (first, (12, 2))


def test_skipping_past_the_end_says_so():
    with pytest.raises(ValueError, match="has 13 lines, so --skip 500 leaves nothing"):
        plain(write(NUMBERS), skip=500)


@pytest.mark.parametrize(
    ("cell", "word"), [("-999.0", "-999"), ("-999", "-999.0"), ("-999,00", -999)]
)
def test_a_missing_number_matches_however_it_is_written(cell, word):
    for data in (write(f"x;y\n1;a\n{cell};b\n5;a\n"), {"x": ["1", cell, "5"], "y": list("aba")}):
        assert plain(data, missing=word).inputs.tolist() == [[1, 0], [3, 1], [5, 0]]


@pytest.mark.parametrize(
    "days",
    [
        ("01/03/24", "13/03/24"),
        ("3/1/24", "3/13/24"),
        ("01.03.24", "13.03.24"),
        ("1-Mar-24", "13-Mar-24"),
        ("3/1/24 0:00", "3/13/24 0:00"),
    ],
)
def test_years_of_two_digits_are_dates(days):
    assert plain({"when": days, "y": ["a", "b"]}).inputs.tolist() == [[19783], [19795]]


def test_years_of_two_digits_start_in_1970_and_versions_are_no_dates():
    rows = plain({"when": ["31/01/70", "31/12/69"], "v": ["1.2.10", "1.3.11"], "y": ["a", "b"]})
    assert rows.inputs.tolist() == [[30, 1, 0], [36524, 0, 1]]


def test_a_class_called_na_can_be_kept(cli):
    write("x,region\n" + "1,EU\n5,NA\nNA,NA\n9,APAC\n" * 3)
    assert "--literal NA" in cli("train", "t.csv", "--epochs", 1).err
    assert cli("train", "t.csv", "--literal", "NA", "--epochs", 1, "--out", "m").status == 0
    figures = json.loads(cli("evaluate", "m", "t.csv", "--json").out)
    assert (figures["rows"], figures["labels"]) == (12, ["APAC", "EU", "NA"])


def test_an_id_in_front_is_not_taken_for_a_feature():
    model = train_table(write("1.5,2,p\n2.5,1,p\n7.5,3,q\n8.5,2,q\n"), epochs=20)
    with pytest.raises(ValueError, match=r"column 3 stands where the target does, but '2\.5'"):
        model.predict(write("1,8.5,2.5\n"))
    result = model.predict(write("8.5,2.5,p\n"))
    assert result.values.tolist() == ["q"]
    assert result.notes == ["Ignored column 3, which stands where the target did in training."]


@pytest.mark.parametrize("text", ["x\n1\n\n4\n\n", "1\r\n\r\n4", 'x\n1\n""\n4\n', "x\n1\n \n4\n"])
def test_an_empty_line_in_a_single_column_is_a_missing_cell(text):
    result = train_table({"x": [1, 2, 6], "y": [2, 4, 12]}).predict(write(text))
    assert result.values == pytest.approx([2, 6, 8])
    assert result.notes[-1] == "Filled 1 missing cell in column 'x'."


def test_rows_of_separators_at_the_end_are_noted_too():
    model = train_table({"a": [1, 2, 7, 8], "b": [1, 2, 2, 1], "y": list("ppqq")}, epochs=5)
    assert model.predict(write("a,b\n1,1\n,\n,\n\n")).notes == ["Skipped 2 empty rows (line 3, 4)."]


def test_predict_explains_itself_in_its_own_terms():
    model = train_table({"length": [1, 2, 7, 8], "b": [1, 2, 2, 1], "y": list("ppqq")}, epochs=5)
    result = model.predict(write("length,b\n1,1\n,\nNA,\n8,1\n"))
    assert len(result.values) == 3
    assert "Empty rows get no prediction, so from line 3 on" in result.notes[1]
    with pytest.raises(ValueError, match=r"or use --missing WORD$"):
        model.predict(write("length,b\n1,1\nbig,1\n"))
    with pytest.raises(ValueError, match="unknown encoding 'hex'"):
        model.predict("t.csv", encoding="hex")
    with pytest.raises(ValueError, match="if 'Lenght' is 'length', rename it"):
        model.predict(write("Lenght,b\n1,1\n"))


def test_a_near_label_is_named_and_a_new_gap_in_categories_is_noted():
    model = train_table({"job": ["clerk", "judge"], "pay": ["<=50K", ">50K"]}, epochs=5)
    with pytest.raises(ValueError, match=r"label '>50K\.' .* if it means '>50K', spell it"):
        model.evaluate({"job": ["judge"], "pay": [">50K."]})
    assert model.predict({"job": ["clerk", None]}).notes == [
        "Column 'job' has no value in 1 row, which adds nothing to the sum."
    ]


@pytest.mark.parametrize(("flags", "stop"), [((), "Stopped"), (("--no-shuffle",), "Cycling")])
def test_a_perceptron_that_does_not_converge_says_so(cli, flags, stop):
    out = cli("train", EXAMPLES / "xor.csv", "--rule", "perceptron", *flags).out
    assert f"{stop} after" in out and "`torch-neuron separable`" in out
    assert "separability(" not in out and "keep=" not in out
