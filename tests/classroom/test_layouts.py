"""A right sheet passes in every layout in use, and fails once one of its values is changed."""

import tomllib

import openpyxl
import pandas
import polars
import pytest

from tests.classroom.students import save
from tests.common import ROOT
from torch_neuron import check, explain, read_problem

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


@pytest.mark.parametrize("table", [False, True], ids=["working", "table"])
@pytest.mark.parametrize("name", ["homework", "and-gate", "two-outputs"])
def test_a_solution_that_is_copied_out_as_text_is_right(tmp_path, name, table):
    solution = explain(**read_problem(ROOT / f"examples/{name}.toml"), table=table)
    (tmp_path / "a.txt").write_text(solution.text(), encoding="utf-8")
    found = check(**read_problem(ROOT / f"examples/{name}.toml"), answers=tmp_path / "a.txt")
    assert (found.correct, found.checked >= 5 * solution.total) == (True, True), found


def test_the_work_is_found_behind_a_workbooks_cover(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Name", "A"], ["w1", 0.4], ["w2", -0.1]):
        book.active.append(row)
    work = book.create_sheet("Work")
    for row in (["step", "net", "y"], [1, 0.3, 0.674]):
        work.append(row)
    book.save(tmp_path / "a.xlsx")
    found = check(**read_problem(ROOT / "examples/lecture.toml"), answers=tmp_path / "a.xlsx")
    assert [(mistake.column, mistake.written) for mistake in found.mistakes] == [("output", 0.674)]


def test_work_that_is_not_understood_is_refused_and_not_given_no_marks(tmp_path):
    with pytest.raises(ValueError, match="no line names the columns"):
        marks(tmp_path, "lecture", "1,0.3,0.574,0.104 / 2,0.394,0.597,0.097 / Output")


@pytest.mark.parametrize("ending", [".PDF", ".docx", ".html", ".jpg"])
def test_a_document_or_a_photograph_is_refused_by_its_kind(tmp_path, ending):
    (tmp_path / f"a{ending}").write_bytes(b"\xff\x00")
    with pytest.raises(ValueError, match=f"a {ending} file cannot be read; save the table as CSV"):
        check(**read_problem(ROOT / "examples/lecture.toml"), answers=tmp_path / f"a{ending}")


@pytest.mark.parametrize("library", [pandas, polars], ids=["pandas", "polars"])
def test_a_data_frame_is_marked_like_its_file(library):
    slides = ROOT / "examples/lecture-slides.csv"
    arguments = read_problem(ROOT / "examples/lecture.toml")
    found = check(**arguments, answers=library.read_csv(slides))
    assert found == check(**arguments, answers=slides)


def test_a_final_answer_alone_is_held_to_the_end_and_not_to_the_first_step(tmp_path):
    # The first row needs no update, so the starting weights are also those after step 1.
    assert not marks(tmp_path, "and-gate", "Final weights: w1 = 0.3, w2 = -0.1").correct
    assert marks(tmp_path, "and-gate", "Final weights: w1 = 0.1, w2 = 0.1").correct


def test_statements_count_towards_the_limit_on_lines(tmp_path):
    with pytest.raises(ValueError, match="too large for an answer sheet"):
        marks(tmp_path, "lecture", ("y = 1; " * 100 + " / ") * 501)
