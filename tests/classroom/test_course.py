"""A lecturer's week: variants of one problem, their papers, and a gradebook."""

import csv
import io
import shutil
import tomllib
from fractions import Fraction
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.classroom.students import save, work
from tests.common import ROOT, output_of
from torch_neuron import exercises, explain, mark, read_problem

EXAMPLES = ROOT / "examples"


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def table_of(path):
    return list(csv.reader(path.read_text("utf-8").splitlines()))


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course") / "week"
    exercises(EXAMPLES / "homework.toml", 12, folder)
    return folder


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.toml")))
def test_variants_differ_are_fit_for_paper_and_their_keys_get_full_marks(tmp_path, name):
    paths = exercises(EXAMPLES / f"{name}.toml", 6, tmp_path / "set", format="text")
    solutions = [explain(**read_problem(path)) for path in paths]
    original = explain(**read_problem(EXAMPLES / f"{name}.toml"))
    assert len({s.exercise.start.tobytes() for s in [original, *solutions]}) == 7
    assert len({s.exercise.job.data.inputs.tobytes() for s in [original, *solutions]}) == 7
    assert len({(s.total, s.csv().splitlines()[0]) for s in solutions}) == 1
    for solution in solutions:
        numbers = np.append(solution.exercise.start, solution.exercise.job.data.inputs)
        assert (numbers.round(3) == numbers).all()
        assert "a tie" not in solution.text()
        if solution.exercise.job.last.activation.probability:
            assert all(
                0.05 < step.output.min() <= step.output.max() < 0.95 for step in solution.steps
            )

    (tmp_path / "sheets").mkdir()
    for key in (tmp_path / "set/keys").glob("*.csv"):
        shutil.copy(key, tmp_path / "sheets")
    assert [grade.score for grade in mark(tmp_path / "set", tmp_path / "sheets").grades] == [1] * 6


def test_a_perceptrons_variants_have_no_tie_in_fractions_and_as_many_updates(tmp_path):
    arguments = read_problem(EXAMPLES / "and-gate.toml") | {"steps": 8}
    for path in exercises(arguments, 20, tmp_path / "set", format="text"):
        keys = tomllib.loads(path.read_text(), parse_float=Fraction)
        w, updates = keys["weights"], 0
        for x, t in list(zip(keys["inputs"], keys["targets"], strict=True)) * 2:
            z = w[0] * x[0] + w[1] * x[1] - keys["threshold"]
            assert z != 0
            updates += t != (z > 0)
            w = [w[i] + keys["lr"] * (t - (z > 0)) * x[i] for i in (0, 1)]
        assert updates == 3


def test_the_same_seed_gives_the_same_set_and_no_set_is_overwritten(cli, tmp_path, week):
    command = "exercises", EXAMPLES / "homework.toml", "--count", 12, "--out"
    assert cli(*command, tmp_path / "same").status == 0
    assert contents(tmp_path / "same") == contents(week)
    status, _, err = cli(*command, tmp_path / "same", "--seed", 1)
    assert (status, "not empty" in err, contents(tmp_path / "same")) == (2, True, contents(week))
    assert cli(*command, tmp_path / "other", "--seed", 1).status == 0
    assert (tmp_path / "other/variant-01.toml").read_text() != (
        week / "variant-01.toml"
    ).read_text()


def test_students_get_the_question_and_a_blank_table_but_no_answer(week):
    assert table_of(week / "students/variant-01.csv") == [
        ["step", "net", "output", "delta", "w1", "w2"],
        *([step, "", "", "", "", ""] for step in "123"),
    ]
    question = (week / "students/variant-01.html").read_text("utf-8")
    keys = tomllib.loads((week / "variant-01.toml").read_text())
    assert all(f"= {weight}<" in question for weight in keys["weights"])
    answers = [value[:6] for row in table_of(week / "keys/variant-01.csv")[1:] for value in row[2:]]
    assert [value for value in answers if value in question] == []
    assert all(value[:5] in (week / "keys/variant-01.html").read_text("utf-8") for value in answers)


def by_hand(path, note):
    keys = tomllib.loads(path.read_text())
    layers = [{"weights": [keys["weights"]], "activation": "sigmoid"}]
    return work(keys | {"targets": [keys["targets"]], "layers": layers}, keys["steps"], note)


def test_the_quiz_has_moodles_form_and_takes_a_rounded_answer(week):
    text = (week / "keys/moodle.xml").read_text("utf-8")
    assert text.startswith('<?xml version="1.0" encoding="UTF-8"?>\n<quiz>')
    category, *questions = ElementTree.fromstring(text)
    assert (category.get("type"), category.findtext("category/text")) == (
        "category",
        "$course$/top/homework",
    )
    assert [q.findtext("name/text") for q in questions] == [
        p.stem for p in sorted(week.glob("*.toml"))
    ]
    for question in questions:
        (answer,) = question.findall("answer")
        assert (question.get("type"), answer.get("fraction")) == ("numerical", "100")
        assert question.find("questiontext").get("format") == "html"
        i = int(question.findtext("questiontext/text").split("What is <i>w</i><sub>")[1][0]) - 1
        path = week / f"{question.findtext('name/text')}.toml"
        exact = by_hand(path, lambda line, key, value: (value, value))
        rounded = by_hand(path, lambda line, key, value: (round(value, 4),) * 2)
        right, tolerance = float(answer.findtext("text")), float(answer.findtext("tolerance"))
        assert right == pytest.approx(exact[2]["w", 0, 0, i], abs=1e-8)
        assert abs(rounded[2]["w", 0, 0, i] - right) <= tolerance < 0.002


def hand_in(week, variant, folder, stem=None, separator=",", without_derivative=False):
    def note(line, key, value):
        slips = without_derivative and (line, key[0]) == (1, "delta")
        note.error = value if key[0] == "error" else getattr(note, "error", 0)
        return (round(note.error if slips else value, 4),) * 2

    keys = [("net", 0, 0, None), ("output", 0, 0, None), ("delta", 0, 0, None)]
    keys += [("w", 0, 0, 0), ("w", 0, 0, 1)]
    rows = [
        [f"{line[key]:.4f}" for key in keys] for line in by_hand(week / f"{variant}.toml", note)
    ]
    save([["Sum", "Y", "δ", "New W1", "New W2"], *rows], folder, separator, stem or variant)


def test_a_class_is_marked_and_no_sheet_stops_another(cli, week, tmp_path):
    sheets = tmp_path / "sheets"
    sheets.mkdir()
    hand_in(week, "variant-01", sheets)
    hand_in(week, "variant-02", sheets, separator="xlsx", without_derivative=True)
    hand_in(
        week, "variant-03", sheets, "A. Student_17_file_Variant 3", ";", without_derivative=True
    )
    hand_in(week, "variant-09", sheets, "variant-04")
    hand_in(week, "variant-10", sheets, "homework")
    (sheets / "variant-05.pdf").write_bytes(b"%PDF-1.4\n\xff\x00")
    shutil.copy(week / "students/variant-06.csv", sheets)
    (sheets / ".DS_Store").write_bytes(b"\x00")

    status, out, err = cli("mark", week, sheets, "--feedback", tmp_path / "feedback")
    rows = {row["student"]: row for row in csv.DictReader(io.StringIO(out))}
    assert (status, len(rows)) == (0, 13)
    assert [rows[f"variant-0{i}"]["score"] for i in "12567"] == ["1", "0.933333", "", "0", "0"]
    assert rows["A. Student_17_file_Variant 3"]["marks"] == "14"
    assert rows["variant-04"]["note"].endswith("The work fits variant-09 better.")
    assert rows["homework"]["note"].endswith("rename the file. The work fits variant-10 better.")
    assert rows["variant-05"]["note"].startswith("Could not be marked: variant-05.pdf")
    assert rows["variant-07"]["note"] == "No sheet was handed in."
    assert "    2  a missing derivative" in err

    feedback = {path.stem: path.read_text("utf-8") for path in (tmp_path / "feedback").iterdir()}
    assert set(feedback) == {*rows, "summary"}
    assert "Step 2, δ: " in feedback["variant-02"] and "Score: 14 of 15" in feedback["variant-02"]
    assert "variant-09" not in feedback["variant-04"]
    assert cli("mark", week, sheets, "--feedback", tmp_path / "feedback").out == out


def test_names_and_cells_stay_text(tmp_path):
    (tmp_path / "sheets").mkdir()
    for stem in ("=1+1", "summary", "a\x1b[2Jb"):
        shutil.copy(EXAMPLES / "lecture-slides.csv", tmp_path / f"sheets/{stem}.csv")
    (tmp_path / "sheets/@x.csv").write_text("step,net\n1,=SUM(\x1b)")
    gradebook = mark(EXAMPLES / "lecture.toml", tmp_path / "sheets", feedback=tmp_path / "out")
    rows = list(csv.reader(io.StringIO(gradebook.csv())))[1:]
    assert [row[0] for row in rows] == ["'=1+1", "'@x", "a\\x1b[2Jb", "summary"]
    texts = [path.read_text("utf-8") for path in (tmp_path / "out").iterdir()]
    assert (len(texts), "\x1b" in "".join([*texts, gradebook.csv()])) == (5, False)


def test_feedback_replaces_nothing_but_feedback(cli, week, tmp_path):
    (tmp_path / "variant-02.csv.txt").write_text("my notes")
    status, _, err = cli("mark", week, week / "students", "--feedback", tmp_path)
    assert (status, "will not write over" in err) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my notes"]


def test_variants_may_be_named_after_the_students(cli, tmp_path):
    (tmp_path / "class.txt").write_text("s100\n\n../s 101\n")
    options = "--students", tmp_path / "class.txt", "--out", tmp_path / "set"
    assert cli("exercises", EXAMPLES / "homework.toml", *options).status == 0
    assert sorted(path.name for path in tmp_path.rglob("*.toml")) == ["s-101.toml", "s100.toml"]


def test_no_classroom_command_starts_the_compiler(tmp_path):
    code = f"""
import sys, numpy
from torch_neuron import Neuron, exercises, explain, mark
exercises({str(EXAMPLES / "and-gate.toml")!r}, 2, "set")
mark("set", "set/keys")
explain(Neuron(2), numpy.eye(40, 2), numpy.ones(40), epochs=3).html()
print("numba" in sys.modules)
"""
    assert output_of(code, cwd=tmp_path) == "False"


def test_two_files_of_one_name_each_say_which_they_are(tmp_path):
    for name in ("s1.csv", "s1.txt", "s2.csv"):
        (tmp_path / name).write_text("step,net,output\n1,0.3,0.574\n")
    grades = mark(ROOT / "examples/lecture.toml", tmp_path).grades
    assert ["s1.csv" in grades[0].note, "s1.txt" in grades[1].note] == [True, True]
    assert "several" not in grades[2].note


def test_sheets_are_paired_with_students_however_a_download_names_them(tmp_path):
    names = ["Ann", "Ann Lee", "Lee Ann", "Ann Leeson", "Björn Öst", "Zoë Ek", "Bo Li", "Cy Wu"]
    exercises(EXAMPLES / "homework.toml", out=tmp_path / "set", students=names, format="text")
    files = {
        "Ann": "ann (1).csv",
        "Ann-Lee": "Ann Lee_17_assignsubmission_file_/answers.csv",
        "Lee-Ann": "lee ann homework.csv",
        "Ann-Leeson": "Leeson, Ann.csv",
        "Björn-Öst": "Bjo\u0308rn O\u0308st hw.csv",
        "Zoë-Ek": "ekzoe_31_9_answers.csv",
        "Bo-Li": "1234/bo_li.csv",
        "Cy-Wu": "homework.csv",
    }
    for variant, name in files.items():
        (tmp_path / "sheets" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(tmp_path / f"set/keys/{variant}.csv", tmp_path / "sheets" / name)
    grades = {grade.variant: grade for grade in mark(tmp_path / "set", tmp_path / "sheets").grades}
    assert [grades[variant].score for variant in files] == [1] * 7 + [0]
    assert grades["Ann-Lee"].student == "Ann Lee_17_assignsubmission_file_"
    assert grades["Cy-Wu"].note.endswith("It may be homework, which needs renaming.")


def test_a_second_sheet_for_a_variant_is_pointed_out(week, tmp_path):
    hand_in(week, "variant-01", tmp_path)
    hand_in(week, "variant-01", tmp_path, "variant-01 (1)")
    assert "More than one sheet was handed in for 1 variant." in str(mark(week, tmp_path))


def test_feedback_counts_only_the_values_that_were_asked_for(tmp_path):
    (tmp_path / "a.csv").write_text("step,x1,net,output,delta,dw1\n1,1,0.3,0.574,0.104,0.147\n")
    (grade,) = mark(EXAMPLES / "homework.toml", tmp_path).grades
    assert grade.feedback.splitlines()[-4:] == [
        "Step 1 lacks w1, w2.",
        "Steps 2 to 3 lack net, output, delta, w1, w2.",
        "",
        "1 slip, and no answer for 12 of the 15 values asked for. Score: 2 of 15 (13%).",
    ]
