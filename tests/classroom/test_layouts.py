"""A right sheet passes in every layout in use, and fails once one of its values is changed."""

import tomllib

import pytest

from tests.classroom.students import save
from tests.common import ROOT
from torch_neuron import check, read_problem

LAYOUTS = tomllib.loads((ROOT / "tests/data/layouts.toml").read_text("utf-8"))
PROBLEMS = {path.stem: path.read_text("utf-8") for path in sorted(ROOT.glob("examples/*.toml"))}
PROBLEMS |= LAYOUTS["problems"]
SHEETS = {sheet["layout"]: (sheet["problem"], sheet["text"]) for sheet in LAYOUTS["sheets"]}


def marks(folder, problem, sheet):
    (folder / "p.toml").write_text(PROBLEMS[problem], encoding="utf-8")
    (folder / "a.csv").write_text(sheet.replace(" / ", "\n"), encoding="utf-8")
    return check(**read_problem(folder / "p.toml"), answers=folder / "a.csv")


@pytest.mark.parametrize("name", SHEETS)
def test_a_right_sheet_passes_and_one_slip_is_one_mistake(tmp_path, name):
    problem, sheet = SHEETS[name]
    right = marks(tmp_path, problem, sheet.replace("*", ""))
    assert (right.correct, right.score) == (True, 1), right
    if "*" in sheet:
        wrong = marks(tmp_path, problem, sheet.replace("*-", "-7").replace("*", "7"))
        assert [abs(mistake.written) >= 7 for mistake in wrong.mistakes] == [True], wrong


def test_a_workbook_is_marked_like_its_csv(tmp_path):
    slides = ROOT / "examples/lecture-slides.csv"
    table = [["", *line.split(",")] for line in slides.read_text().splitlines()]
    arguments = read_problem(ROOT / "examples/lecture.toml")
    workbook = check(**arguments, answers=save([["", "Name", "A"], *table], tmp_path, "xlsx"))
    assert workbook == check(**arguments, answers=slides)


@pytest.mark.parametrize(
    ("sheet", "heading"),
    [
        ("step,net,q / 1,0.3,0.574", "q"),
        ("step,net,Error / 1,0.3,42.6 / 2,0.394,40.3", "Error"),
        ("step,net,Output (×100) / 1,0.3,57.4", "Output (×100)"),
        ("step,1,2 / net,0.3,0.394 / Gewicht,0.447,0.533", "Gewicht"),
        ("step,net,w7 / 1,0.3,0.447", "w7"),
    ],
)
def test_a_column_that_cannot_be_placed_is_named_and_not_accused(tmp_path, sheet, heading):
    with pytest.raises(ValueError, match=r"under \[names\]") as refusal:
        marks(tmp_path, "lecture", sheet)
    assert repr(heading) in str(refusal.value)


def test_a_line_of_work_is_never_passed_over_as_a_remark(tmp_path):
    with pytest.raises(ValueError, match="line 3, column 'step': 'second'"):
        marks(tmp_path, "lecture", "step,net,y,w1 / 1,0.3,0.574,0.447 / second,0.9,0.9,0.9")
