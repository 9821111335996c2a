"""`check` passes right work and fails wrong work, and one slip costs one mark."""

import csv
import io
import json

import pytest

from tests.classroom.students import verdicts
from tests.common import ROOT
from torch_neuron import Neuron, check, explain, read_problem

LECTURE, HOMEWORK = ROOT / "examples/lecture.toml", ROOT / "examples/homework.toml"
WORK = "step,net,output,delta,w1,w2\n1,0.3,0.574,0.104,0.447,-0.053\n"
WORK += "2,0.394,0.597,0.097,0.533,0.033\n3,0.566,0.638,0.084,0.648,0.148\n"


def marks(text, path=HOMEWORK, **changes):
    return check(**read_problem(path) | changes, answers=csv.DictReader(io.StringIO(text)))


def test_no_right_sheet_is_accused_or_refused(tmp_path):
    assert list(verdicts(range(80), "right", tmp_path)) == ["passed"]


def test_one_slip_is_found_and_reported_once(tmp_path):
    found = verdicts(range(80), "with_a_slip", tmp_path)
    # In sheet 52, −0.25505 slips to −0.255, which is also its right rounding to three places.
    assert (found["passed"], "refused" in found) == ([52], False)
    assert len(found["one slip"]) >= 78


def test_no_lazy_sheet_passes(tmp_path):
    assert set(verdicts(range(60), "lazy", tmp_path)) == {"failed", "one slip"}


@pytest.mark.parametrize("lr", [0.45, 0.1, 0.01])
@pytest.mark.parametrize("steps", [[1], [15], range(1, 16)], ids=str)
@pytest.mark.parametrize("values", ["0.4,-0.1", "0.40,-0.10"])
def test_the_starting_weights_are_no_answer(lr, steps, values):
    text = "step,w1,w2\n" + "".join(f"{step},{values}\n" for step in steps)
    assert not marks(text, LECTURE, lr=lr).correct


@pytest.mark.parametrize(
    "text", ["step,w1,w2\n0,0.4,-0.1", "step,x1,target\n1,1,1", "step,net\n1,"]
)
def test_a_sheet_with_no_work_fails(cli, tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    status, out, _ = cli("check", LECTURE, tmp_path / "a.csv", "--json")
    assert (status, json.loads(out)["correct"], json.loads(out)["score"]) == (1, False, 0)


def test_a_far_answer_must_be_near_the_right_one():
    sheets = {w1: f"step,w1,w2\n15,{w1 / 10},{(w1 - 5) / 10}" for w1 in range(31)}
    assert [w1 for w1, text in sheets.items() if marks(text, LECTURE).correct] == [19, 20]


def test_each_product_may_be_rounded_before_the_sum():
    neuron = Neuron.from_weights([0.447, 0.053])  # 0.2235 and 0.0265 both round up.
    answers = [{"step": 1, "net": "0.251", "output": "0.562"}]
    assert check(neuron, [[0.5, 0.5]], [1], answers).correct


def test_asked_work_that_is_missing_costs_its_marks():
    assert (marks(WORK).correct, marks(WORK).score) == (True, 1)
    partial = WORK.rsplit("3,0.566")[0]
    assert (marks(partial).correct, marks(partial).score) == (False, 10 / 15)
    assert "Step 3 lacks net, output, delta, w1, w2." in str(marks(partial))
    assert (marks(partial, steps=None).correct, marks(partial, steps=None).score) == (True, 1)


@pytest.mark.parametrize(("columns", "asked"), [(None, 9), (["delta", "weights"], 9), (["w1"], 3)])
def test_a_slip_that_is_carried_on_costs_one_mark_whether_or_not_it_was_asked_for(columns, asked):
    slipped = WORK.replace("0.084,0.648,0.148", "0.184,0.693,0.193")
    result = marks(slipped, columns=columns)
    assert ([m.column for m in result.mistakes], result.score) == (["delta"], (asked - 1) / asked)


@pytest.mark.parametrize(("name", "steps"), [("lecture", 30), ("and-gate", 40), ("and-gate", 6)])
def test_explain_stops_at_the_steps_asked_and_nothing_is_asked_past_the_end(name, steps):
    arguments = read_problem(ROOT / f"examples/{name}.toml") | {"steps": steps}
    solution = explain(**arguments)
    assert solution.total == min(steps, {"lecture": 16, "and-gate": 20}[name])
    assert (
        solution.weight.tolist()
        == {
            30: solution.steps[-1].before,
            40: solution.steps[-1].after,
            6: solution.steps[5].after,
        }[steps][:, :2].tolist()
    )
    result = check(**arguments, answers=csv.DictReader(io.StringIO(solution.csv())))
    assert (result.correct, result.score) == (True, 1)
