"""Marking finds each real slip once, and nothing in honest work however it was rounded."""

import csv
import io
import json
import math
import random
from decimal import ROUND_DOWN, ROUND_HALF_UP, Decimal

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.common import GATE, LECTURE, PAIRS, ROOT, problem
from torch_neuron import Neuron, check, explain, read_problem

CASES = json.loads((ROOT / "tests/data/textbook_cases.json").read_text())
PROBLEM, SLIDES = ROOT / "examples/lecture.toml", ROOT / "examples/lecture-slides.csv"
SLIPS = [(1, "output"), (2, "dw1"), (2, "dw2"), (3, "output")]
seeds = st.integers(0, 10**6)


def rows_of(solution):
    return list(csv.DictReader(io.StringIO(solution.csv())))


def found(answers, **arguments):
    return [(m.step, m.column) for m in check(answers=answers, **arguments).mistakes]


def exercise(seed, pair=None, dtype=torch.float64):
    """A random problem in short decimals, as a lecturer would set it."""
    rng = random.Random(seed)
    rule, activation = pair or rng.choice(PAIRS)
    outputs = rng.choice([1, 1, 2])
    _, x, t = problem(activation, rng.randint(1, 4), rng.randint(1, 3), outputs, seed)
    weights = np.random.default_rng(seed + 1).uniform(-1, 1, (outputs, x.shape[1])).round(1)
    form = {"threshold": rng.choice([0, 0, 0.2]), "gain": rng.choice([1, 1, 0.5]), "dtype": dtype}
    neuron = Neuron.from_weights(weights, rng.choice([None, 0.1]), activation, **form)
    chosen = {"rule": rule, "lr": rng.choice([0.1, 0.25, 0.45]), "epochs": rng.randint(1, 5)}
    chosen |= {"momentum": rng.choice([0, 0.5, 0.9]), "weight_decay": rng.choice([0, 0, 0.1])}
    return {"neuron": neuron, "inputs": x.round(1), "targets": t.round(1), **chosen}


def thinned(rows, rng):
    """Some columns left out and some cells blank; the first net stays, so that one value does."""
    columns, cells = rng.choice([0, 0.4, 0.8]), rng.choice([0, 0.3])
    kept = [name for name in rows[0] if rng.random() >= columns]
    net = next(name for name in rows[0] if name.startswith("net"))
    thin = [{"step": r["step"]} | {k: r[k] for k in kept if rng.random() >= cells} for r in rows]
    return [thin[0] | {net: rows[0][net]}, *thin[1:]]


def write(value, places, mode=ROUND_HALF_UP):
    return Decimal(f"{value:.12f}").quantize(Decimal(10) ** -places, mode)


def student(seed, trust, steps=8, places=3, slip=None, error=None):
    """A sigmoid exercise and a sheet worked without the library, with its own ways of rounding.

    Each value is used as written with probability `trust`. `slip` is a (step, column) that is
    written, and carried on, 20 units too high. `error` is made in step 2.
    """
    rng = random.Random(seed)
    w, lr, momentum = [rng.randint(-9, 9) / 10 for _ in "12"], 0.45, rng.choice([0.5, 0.9])
    x, t = [[rng.choice([-1, 0.5, 1, 2]) for _ in "12"] for _ in "12"], [1, 0]
    arguments = {"inputs": x, "targets": t, "lr": lr, "momentum": momentum}
    arguments["neuron"], mode = Neuron.from_weights(w), rng.choice([ROUND_HALF_UP, ROUND_DOWN])
    rows, change = [], [0, 0]

    def note(name, value):
        slipped = slip == (len(rows), name)
        rows[-1][name] = write(value + 20 * 10**-places * slipped, places, mode)
        return float(rows[-1][name]) if slipped or rng.random() < trust else value

    for step in range(1, steps + 1):
        rows.append({"step": step})
        (x1, x2), target, wrong = x[(step - 1) % 2], t[(step - 1) % 2], step == 2 and error
        net = note("net", w[0] * x1 + w[1] * x2)
        y = note("output", 1 / (1 + (2 if wrong == "base-2" else math.e) ** -net))
        miss = y - target if wrong == "sign" else target - y
        delta = note("delta", miss * (1 if wrong == "derivative" else y * (1 - y)))
        rate = 1 if wrong == "learning rate" else lr
        dw = [note("dw1", rate * delta * x1), note("dw2", rate * delta * x2)]
        share = 0 if wrong == "missing momentum" else momentum
        change = [note(f"change{i + 1}", dw[i] + share * change[i]) for i in (0, 1)]
        w = [note(f"w{i + 1}", w[i] + change[i]) for i in (0, 1)]
    return arguments, rows


def test_the_slides_have_exactly_three_slips(cli):
    status, out, _ = cli("check", PROBLEM, SLIDES, "--json")
    mistakes = json.loads(out)["mistakes"]
    assert (status, [(m["step"], m["column"]) for m in mistakes]) == (1, SLIPS)
    assert [m["written"] for m in mistakes] == [0.572, 0.0426, 0.0426, 0.6384]
    expected = [0.5744, 0.0436, 0.0436, 0.6373]
    assert [m["expected"] for m in mistakes] == pytest.approx(expected, abs=5e-5)
    assert cli("check", PROBLEM, SLIDES).out.splitlines()[-1] == "3 slips, in 4 of 17 values."


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.toml")), ids=lambda path: path.stem)
def test_the_commands_agree(cli, tmp_path, path):
    (tmp_path / "a.csv").write_text(cli("explain", path, "--format", "csv").out)
    status, out, _ = cli("check", path, tmp_path / "a.csv", "--json")
    assert (status, json.loads(out)["mistakes"]) == (0, [])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_the_textbooks_solutions_have_no_slip(case, dtype):
    arguments = {"inputs": case["inputs"], "targets": case["targets"], **case["training"]}
    arguments["neuron"] = Neuron.from_weights(**case["neuron"], dtype=dtype)
    assert found(rows_of(explain(**arguments)), **arguments) == []


@given(seeds, st.sampled_from([None, None, 2, 3, 4, 6]), st.booleans())
def test_explains_csv_has_no_slip_however_thinned(seed, places, single):
    arguments = exercise(seed, dtype=torch.float32 if single else torch.float64)
    rows = rows_of(explain(**arguments, places=places))
    assert found(rows, **arguments) == []
    assert found(thinned(rows, random.Random(seed)), **arguments) == []


@given(seeds, st.integers(1, 6), st.sampled_from([ROUND_HALF_UP, ROUND_DOWN]))
def test_a_calculator_that_keeps_every_digit_makes_no_slip(seed, places, mode):
    arguments = exercise(seed)
    rows = [
        {name: write(float(value), places, mode) for name, value in row.items()}
        for row in rows_of(explain(**arguments))
    ]
    assert found(thinned(rows, random.Random(seed)), **arguments) == []


@given(seeds, st.sampled_from([0, 0.5, 1]), st.integers(2, 5))
def test_honest_work_has_no_slip(seed, trust, places):
    arguments, rows = student(seed, trust, places=places)
    assert found(rows, **arguments) == []
    assert found(thinned(rows, random.Random(seed)), **arguments) == []


@settings(max_examples=25)
@given(
    seeds,
    st.sampled_from([0, 0.5, 1]),
    st.integers(1, 8),
    st.sampled_from(["net", "output", "delta", "dw1", "change2", "w1", "w2"]),
)
def test_a_slip_that_is_carried_on_is_reported_once(seed, trust, step, column):
    arguments, rows = student(seed, trust, slip=(step, column))
    assert found(rows, **arguments) == [(step, column)]


@settings(max_examples=25)
@given(seeds, st.sampled_from([None, 3]))
def test_one_miscopied_cell_is_reported_once(seed, places):
    arguments, rng = exercise(seed), random.Random(seed)
    rows = rows_of(explain(**arguments, places=places))
    row = rng.choice(rows)
    column = rng.choice(list(row)[1:])
    row[column] = write(float(row[column]) + rng.choice([-0.01, 0.01]), 3)
    assert found(rows, **arguments) == [(int(row["step"]), column)]


@pytest.mark.parametrize(
    ("error", "columns"),
    [
        ("base-2", ["output"]),
        ("sign", ["delta"]),
        ("derivative", ["delta"]),
        ("learning rate", ["dw1", "dw2"]),
        ("missing momentum", ["w1", "w2"]),
    ],
)
def test_causes_are_named(error, columns):
    arguments, rows = student(3, 1, places=4, error=error)
    rows = [{k: v for k, v in row.items() if not k.startswith("change")} for row in rows]
    mistakes = check(answers=rows, **arguments).mistakes
    assert [(m.step, m.column, error in m.cause) for m in mistakes] == [
        (2, column, True) for column in columns
    ]
    # The same error is recognised through columns that were left out.
    weights = [{name: row[name] for name in ("step", "w1", "w2")} for row in rows]
    mistakes = check(answers=weights, **arguments).mistakes
    assert [(m.step, error in m.cause) for m in mistakes] == [(2, True)] * 2


@pytest.mark.parametrize(
    ("answers", "options", "cause"),
    [
        ({"net": 0.3}, {"bias": 0.5}, "missing bias"),
        ({"output": 0.574}, {"threshold": 0.5}, "missing threshold"),
        ({"output": 0.426}, {}, "sign"),
        ({"delta": 0.104, "dw1": 0.0047}, {}, "decimal point"),
        ({"output": 0.575}, {}, "last digit"),
        ({"x2": 0}, {}, "copying"),
        ({"step": 0, "w1": 0.4, "w2": 0.1}, {}, "copying"),
        ({"net": 0.5}, {}, "sign"),
        ({"net": -0.2}, {"threshold": 0.5}, "threshold inside net"),
        ({"delta": 0.208}, {}, "factor of 2"),
        ({"w1": "0.400"}, {}, "not updated"),
        ({"step": 2, "dw1": 0.0857}, {}, "momentum inside dw"),
    ],
)
def test_further_causes(answers, options, cause):
    neuron = Neuron.from_weights([0.4, -0.1], **options)
    (mistake,) = check(neuron, [[1, 1]], [1], [{"step": 1} | answers], **LECTURE).mistakes
    assert cause in mistake.cause


@pytest.mark.parametrize(
    ("activation", "answers", "cause"),
    [
        ("step", {"output": -1}, "other pair of outputs"),
        ("sign", {"output": 0}, "other pair of outputs"),
        ("sign", {"w1": 0.2}, "factor of 2"),
        ("step", {"w1": 0.2, "b": -0.4}, "not updated"),
    ],
)
def test_a_perceptrons_causes(activation, answers, cause):
    neuron = Neuron.from_weights([0.1], -0.4, activation)
    marks = check(neuron, [[1]], [1], [{"step": 1} | answers], lr=0.1)
    assert cause in marks.mistakes[0].cause


def test_subtracting_every_change_is_named_at_every_step():
    answers = sheet("step,delta,dw1,w1,w2 / 1,0.104,0.047,0.353,-0.147 / 2,,0.050,0.261,-0.239")
    mistakes = check(**read_problem(PROBLEM), answers=answers).mistakes
    assert [m.cause for m in mistakes] == ["a wrong sign"] * 4


def test_weights_may_be_listed_as_they_are_before_each_update():
    text = "step,net,w1,w2 / 1,0.3,0.400,-0.100 / 2,0.394,0.447,-0.053 / 3,0.565,0.533,0.033"
    assert found(sheet(text), **read_problem(PROBLEM)) == []
    assert found(sheet(text.replace("0.565", "0.665")), **read_problem(PROBLEM)) == [(3, "net")]
    marks = check(**read_problem(PROBLEM), answers=sheet(text.replace("0.533", "0.9")))
    assert str(marks).startswith("Step 2, w1 (on the line of step 3): 0.9 is written")


def test_step_0_holds_the_starting_weights():
    answers = sheet("step,net,w1,w2 / 0,,0.4,-0.1 / 1,0.3,0.447,-0.053")
    marks = check(**read_problem(PROBLEM), answers=answers)
    assert (marks.correct, marks.checked) == (True, 5)


def test_the_lectures_other_readings_are_named():
    neuron = Neuron.from_weights([0.2, -0.1])
    answers = [{"step": 1, "delta": 0.104, "dw1": 0.047}]
    assert "missing input" in str(check(neuron, [[2, 1]], [1], answers, **LECTURE))
    answers = [{"step": 3, "w1": 0.532555 + 0.037677 + 0.9 * 0.043609}]
    answers[0]["w1"] = round(answers[0]["w1"], 4)
    assert "previous dw alone" in str(check(**read_problem(PROBLEM), answers=answers))


@pytest.mark.parametrize("fires", [False, True])
@pytest.mark.parametrize("columns", [("output", "w1", "w2"), ("w1", "w2")])
def test_the_other_tie_rule_is_named(fires, columns):
    def gate(fires):
        neuron = Neuron.from_weights([0.3, -0.1], None, "step", threshold=0.2)
        neuron.fire_at_threshold = fires
        return {"neuron": neuron, "inputs": GATE, "targets": [0, 0, 0, 1], "epochs": 2}

    rows = [{k: row[k] for k in ("step", *columns)} for row in rows_of(explain(**gate(not fires)))]
    mistakes = check(answers=rows, **gate(fires)).mistakes
    assert {(m.step, "tie" in m.cause) for m in mistakes} == {(8, True)}


def test_a_bare_zero_is_not_a_tenth_cut_off():
    arguments = read_problem(ROOT / "examples/and-gate.toml")
    assert found([{"step": 4, "dw1": 0, "w1": 0.3}], **arguments) == [(4, "dw1")]
    assert found([{"step": 4, "w1": 0.2}], **arguments) == [(4, "w1")]  # 0.3 is not 0.2999…


def sheet(text):
    return list(csv.DictReader(text.split(" / ")))


@pytest.mark.parametrize(
    ("text", "slips"),
    [
        ("step,w1,w2 / 15,2.005,1.505 / 16,2.005,1.505", []),
        ("step,delta,dw1,change1,w1 / 15,0.00107,,,2.0051 / 16,0.00082,0,0,2.0051", []),
        ("step,dw1,w1 / 15,0.00048,2.0051 / 16,0.00037,2.0051", []),
        ("step,w1 / 15,2.005 / 16,2.069", []),  # where the student stops is not marked
        ("step,w1 / 15,2.005 / 16,2.015", [(16, "w1")]),
        ("step,w1 / 2,0.5326 / 3,0.5326", [(3, "w1")]),
        ("step,delta,w1 / 2,0.0969,0.5326 / 3,0.0008,0.5326", [(3, "delta")]),
    ],
)
def test_no_update_is_needed_where_the_goal_is_met(text, slips):
    assert found(sheet(text), **read_problem(PROBLEM)) == slips


def test_with_several_rows_the_goal_stops_the_run_before_an_epoch():
    arguments = {"neuron": Neuron.from_weights([0.9], None, "identity"), "lr": 0.5}
    arguments |= {"inputs": [[1], [2]], "targets": [1, 2], "goal_on": "error"}
    assert found([{"step": 1, "w1": "0.900"}], **arguments, goal=0.3) == []
    assert found([{"step": 1, "w1": "0.900"}], **arguments, goal=0.15) == [(1, "w1")]


@pytest.mark.parametrize("places", [None, 3])
def test_whole_numbers_do_not_pass_for_fractions(places):
    arguments = read_problem(PROBLEM) | {"places": places}
    zeros = sheet("step,net,output,delta,w1,w2 / 1,0,0,0,0,0 / 2,0,0,0,0,0")
    assert {(1, "net"), (1, "output"), (1, "w1"), (2, "output")} <= {*found(zeros, **arguments)}
    steps = sheet("step,output,delta / 1,1,0 / 2,1,0")
    assert found(steps, **arguments) == [(1, "output"), (2, "output")]


def test_whole_numbers_are_read_to_the_problems_places():
    arguments, answers = read_problem(PROBLEM), [{"step": 1, "delta": 0.1, "dw1": 0}]  # 0.047
    assert found(answers, **arguments) == []
    assert found(answers, **arguments, places=3) == [(1, "dw1")]
    assert found(rows_of(explain(**arguments, places=0)), **arguments, places=0) == []


@pytest.mark.parametrize("steps", [4, 12, 30])
def test_an_error_made_at_every_step_is_followed_and_named_at_each(steps):
    w, rows = 0.4, []
    for step in range(1, steps + 1):
        y = 1 / (1 + math.exp(0.5 - 2 * w))
        w += 0.45 * y * (1 - y) ** 2
        rows.append({"step": step, "w1": f"{w:.4f}", "w2": f"{w - 0.5:.4f}"})
    mistakes = check(**read_problem(PROBLEM), answers=rows).mistakes
    assert [m.step for m in mistakes if m.column == "w1"] == [*range(2, steps + 1)]
    assert all("missing momentum" in m.cause for m in mistakes)
    assert mistakes[2].expected == pytest.approx(0.5310 + 0.9 * (0.4904 - 0.4468), abs=1e-4)


@pytest.mark.parametrize("places", [None, 4])
def test_both_ends_of_a_long_run_are_marked(places):
    arguments = exercise(5, ("delta", "sigmoid")) | {"epochs": 600, "lr": 0.1}
    rows = rows_of(explain(**arguments, places=places, first=30, last=5))
    assert found(rows, **arguments) == []
    column = next(name for name in rows[0] if name.startswith("net"))
    rows[-5][column] = f"{float(rows[-5][column]) + 0.01:.4f}"
    assert found(rows, **arguments) == [(int(rows[-5]["step"]), column)]


SAVED = {
    "excel": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "german": lambda text: text.replace(",", ";").replace(".", ","),
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "titled": lambda text: "Homework 3, step by step\n\n" + text + ",,,\n\n",
    "spaced": lambda text: text.replace(",", " , ").upper(),
    "slides": lambda text: text.replace("-", "−").replace("083,", "083,stops").replace("0.0", ".0"),
    "symbols": lambda text: text.replace(
        "step,net,output,delta,dw1,dw2,w1,w2", "Iteration,net,y,δ,Δw₁,Δw2,w1 after,w2 after"
    ),
    "markdown": lambda text: text.replace("w2\n", "w2\n--:,---\n").replace(",", " | "),
    "new weights": lambda text: text.replace(",w", ",new w"),
    "unsorted": lambda text: "\n".join(text.splitlines()[i] for i in (0, 3, 1, 2)),
    "short row": lambda text: text.replace(",,,,", ""),
    "scientific": lambda text: text.replace("0.0426", "4.26E-02"),
}


@pytest.mark.parametrize("way", SAVED)
def test_answers_as_people_save_them(tmp_path, way):
    (tmp_path / "a.csv").write_bytes(SAVED[way](SLIDES.read_text()).encode())
    assert found(tmp_path / "a.csv", **read_problem(PROBLEM)) == SLIPS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step,outptu\n1,0.5", "unknown column 'outptu'; did you mean 'output'?"),
        ("step,error\n1,0.77", "cannot place the column 'error'"),
        ("step,b\n1,0.5", "the problem has no bias"),
        ("step,net,Net\n1,0.3,0.3", "two columns named 'net'"),
        ("0.3,0.5", "no line names the columns"),
        ("", "it is empty"),
        ("step,net\n1.5,0.3", "line 2 needs a step"),
        ("step,net\n1,0.3\n,0.4", "line 3 needs a step"),
        ("step,net\n1,0.3\n1,0.3", "line 3 repeats step 1"),
        ("step,net\n1,O.3", "line 2, column 'net': 'O.3' is not a decimal number"),
        ("step,net\n1,0 3", "not a decimal number"),
        ("step,net\n1,1e999", "not a decimal number"),
        ("step,net\n1,0,3", "'3' stands under no heading"),
        ('step,net\n1,"1,234"', "thousands or decimals"),
        ("step,net\n1000000000000,0.3", "has only 100 steps"),
        ("step,net\n1,\udcff", "save the file as UTF-8\n"),
    ],
)
def test_a_faulty_answers_file_names_the_fault(cli, tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text, errors="surrogateescape")
    status, out, err = cli("check", PROBLEM, tmp_path / "a.csv")
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert message in err
