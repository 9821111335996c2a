"""Where the values cannot say what a column means, its name does."""

import numpy as np
import pytest

from tests.tables.common import plain, read_like, write
from torch_neuron import load_dataset, train_table

ROWS = 120
SORTED = {"z": np.arange(ROWS) % 7, "y": np.arange(ROWS) >= 60}
THIRTY = np.arange(300) % 30
COUNTS = np.random.default_rng(0).poisson(12, 300)


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize(
    "name",
    [
        *("RowNumber", "row_number", "rownum", "ROW NUM", "Row", "row_idx", "SerialNo", "S.No."),
        *("Sl. No", "#", "N°", "obs", "record", "line", "seq", "counter", "Unnamed: 0.1"),
    ],
)
def test_a_count_of_the_rows_is_left_out_wherever_it_stands(name, place):
    shuffled = np.random.default_rng(0).permutation(ROWS)
    for count in (np.arange(1, ROWS + 1), np.arange(ROWS) + 1001, shuffled):
        columns = list(SORTED.items())
        columns.insert(place, (name, count))
        dataset = load_dataset(dict(columns))
        assert dataset.encode().encoding.names == ["z"]
        assert [training.encoding.names for training, _ in dataset.folds(2)] == [["z"], ["z"]]


@pytest.mark.parametrize("name", ["year", "day", "trial", "time", "n", "arrow", "baseline"])
def test_a_count_under_another_name_is_an_input(name):
    assert plain({name: np.arange(1, ROWS + 1)} | SORTED).encoding.names == [name, "z"]


@pytest.mark.parametrize("name", ["row", "line", "sample", "uv index"])
def test_a_column_with_a_counters_name_that_counts_nothing_is_an_input(name):
    assert plain({name: np.arange(ROWS) % 11} | SORTED).encoding.names == [name, "z"]


@pytest.mark.parametrize(
    ("name", "values", "task", "flag"),
    [
        ("label", THIRTY, "classification", "--task regression"),
        ("Class", THIRTY * 1.0, "classification", "--task regression"),
        ("classIndex", COUNTS * 3, "classification", "--task regression"),
        ("true_label", THIRTY.astype(str), "classification", "--task regression"),
        ("label", [3, 5, 7], "classification", "--task regression"),
        ("target", THIRTY, "classification", "--task regression"),
        ("target", THIRTY + COUNTS, "regression", "--task classification"),
        ("quality", THIRTY % 6, "classification", "--task regression"),
        ("version", ["3.1", "3.9", "3.10"] * 3, "classification", "--task regression"),
        ("rings", THIRTY, "regression", "--task classification"),
        ("class size", THIRTY, "regression", "--task classification"),
        ("number of classes", THIRTY, "regression", "--task classification"),
        ("label", np.arange(300), "regression", "--task classification"),
        ("label", THIRTY / 7, "regression", None),
        ("label", THIRTY % 2, "classification", None),
        ("y", ["a", "b", "c"] * 3, "classification", None),
    ],
)
def test_the_task_and_whether_it_is_a_guess(name, values, task, flag):
    table = {"x": np.arange(len(values)), name: values}
    target = load_dataset(table).target
    assert target.task == task
    assert target.guess_note.endswith(f"{flag}.") if flag else not target.guess_note
    assert not load_dataset(table, task=task).target.guess_note


def test_with_no_name_evenly_used_numbers_are_classes_and_counts_are_not():
    assert len(load_dataset(np.c_[COUNTS, THIRTY]).target.labels) == 30
    assert load_dataset(np.c_[THIRTY, COUNTS + THIRTY]).target.task == "regression"
    skewed = np.r_[THIRTY, np.zeros(600)]
    assert load_dataset(np.c_[np.arange(900) / 2, skewed]).target.task == "regression"


def test_too_many_numbered_classes_are_refused_and_not_made_a_quantity():
    with pytest.raises(ValueError, match=r"too many for classes.*--task regression"):
        load_dataset({"x": np.arange(3000), "label": np.arange(3000) % 1001})


def test_the_report_names_the_guess_and_the_flag():
    report = str(train_table({"x": COUNTS, "rings": THIRTY}, epochs=1))
    assert "Taken as a number, since it has 30 different whole numbers." in report
    assert "--task classification" in report


def test_versions_stay_apart_and_other_spellings_of_a_number_do_not():
    rows = plain(write("x,y\n" + "1,3.1\n2,3.9\n3,3.10\n4,4\n5,4.0\n" * 3))
    assert rows.target.labels == ("3.1", "3.10", "3.9", "4.0")
    assert rows.targets.tolist() == [0, 2, 1, 3, 3] * 3
    training = {"v": ["0.5", "1.5"], "y": ["p", "q"]}
    assert read_like(training, {"v": ["1.50"]}, categories="v") == [[0, 1]]


def test_one_missing_cell_among_many_is_flagged():
    rows = plain({"x": [None, *range(199)], "y": np.arange(200) % 2})
    assert rows.inputs[:2].tolist() == [[99, 1], [0, 0]]


@pytest.mark.parametrize("first", ["-,-", "--,--", "–,NA", "-,"])
@pytest.mark.parametrize("header", ["a,b\n", ""])
def test_a_first_row_of_missing_cells_is_a_row(header, first):
    training = {"a": [1, 3], "b": [10, 30], "y": ["p", "q"]}
    inputs = read_like(training, write(f"{header}{first}\n1,2\n3,4\n"))
    assert inputs == [[2, 20], [1, 2], [3, 4]]


def test_a_rule_under_the_header_is_not_a_class():
    model = train_table(write("a,b,y\n-,-,-\n1,1,p\n3,2,q\n"), epochs=1)
    assert (model.target.labels, model.evaluate("t.csv").rows) == (("p", "q"), 2)
