"""Worked solutions agree with the published tables, with `fit` and with their own arithmetic."""

import copy
import csv
import io
import json
import math
import re
import shutil
import subprocess
import tracemalloc
from decimal import ROUND_HALF_UP, Decimal

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image

from tests.common import AND, GATE, LECTURE, PAIRS, ROOT, XOR, exact, flat, oracle, problem
from torch_neuron import Neuron, explain, fit, plots, read_problem
from torch_neuron.classroom.digits import show

CASES = json.loads((ROOT / "tests/data/textbook_cases.json").read_text())
EXAMPLES = ROOT / "examples"
tenths = st.integers(-9, 9).map(lambda n: n / 10)


def lecture(**options):
    return explain(Neuron.from_weights([0.4, -0.1]), [[1, 1]], [1], **LECTURE | options)


def rows_of(solution):
    return list(csv.DictReader(io.StringIO(solution.csv())))


def final(solution):
    bias = [] if solution.bias is None else [solution.bias[:, None]]
    return np.hstack([solution.weight, *bias])


def test_the_lectures_table_digit_for_digit():
    lines = [line.split() for line in lecture(table=True).text().splitlines()]
    for row in (
        "1 0.3 0.574442517 0.104031064 0.046813979 0.046813979 0.446813979 -0.053186021",
        "3 0.565110786 0.637634251 0.083727075 0.037677184 0.037677184 0.64739985 0.14739985",
        "15 3.3686931 0.96671166 0.001071226 0.000482052 0.000482052 2.005058273 1.505058273",
        "16 3.510116546 0.970974249 0.00081804 stops",
    ):
        assert row.split() in lines


def test_the_stop_test_follows_delta_and_ends_the_last_step():
    text = lecture().text()
    assert text.count("(stop test: go on)") == 15
    assert re.search(r"0.00081804\n +\|δ\| = 0.00081804 < 0.001 .*the goal is met", text)
    last = rows_of(lecture())[-1]
    assert (last["step"], last["dw1"], last["w1"]) == ("16", "", "")


def test_with_several_rows_the_goal_is_tested_before_each_epoch():
    neuron, settings = Neuron.from_weights([0, 0], 0), {"lr": 2, "goal": 0.45, "goal_on": "error"}
    solution = explain(neuron, GATE, AND, first=1000, **settings)
    run = fit(neuron, GATE, AND, shuffle=False, **settings)
    tests = re.findall(r"largest \|t - y\| = (\S+) (.) 0.45", solution.text())
    assert [relation for _, relation in tests] == ["≥"] * run.epochs + ["<"]
    assert float(tests[-1][0]) == pytest.approx(run.scores.error, abs=1e-9)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_textbooks(case, dtype):
    neuron, expect = Neuron.from_weights(**case["neuron"], dtype=dtype), case["expect"]
    solution = explain(neuron, case["inputs"], case["targets"], **case["training"])
    within = max(case["tolerance"], 1e-5 * (dtype == torch.float32))
    for row, weights in zip(rows_of(solution), expect.get("after_each_row", []), strict=False):
        got = [float(value) for name, value in row.items() if re.fullmatch(r"w\d|b", name)]
        assert got == pytest.approx(weights, abs=within)
    assert solution.total >= len(expect.get("after_each_row", []))
    assert solution.epochs == expect.get("epochs", solution.epochs)
    if "final" in expect:
        assert final(solution) == pytest.approx(np.atleast_2d(expect["final"]), abs=within)
    assert not re.search(r"0{9}\d|9{9}|-0(?![.\d])|e-1[5-9]", solution.text().split("Step 13")[0])


def evaluate(numbers):
    code = (
        numbers.replace("×", "*").replace("²", "**2").replace("≤", "<=").replace(", else", " else")
    )
    hard = {"step": lambda a: float(a > 0), "sign": lambda a: 1.0 if a > 0 else -1.0}
    return eval(code, {"exp": math.exp, "tanh": math.tanh, **hard})


@pytest.mark.parametrize("plain", [True, False])
@pytest.mark.parametrize(("rule", "activation"), PAIRS)
def test_every_line_is_true_and_the_end_is_fits(rule, activation, plain):
    options = {"bias": False} if plain else {"threshold": 0.1, "gain": 0.7}
    neuron, x, t = problem(activation, rows=3, outputs=1 if plain else 2, **options)
    settings = {"rule": rule, "epochs": 2}
    if not plain:
        settings |= {"momentum": 0.5, "weight_decay": 0.1, "sample_weight": [1, 2, 0.5]}
        settings |= {"margin": 0.3} if rule == "margin" else {}
    start = flat(neuron)
    solution = explain(neuron, x, t, chain_rule=True, **settings)
    assert (flat(neuron) == start).all()
    sums = [line.split("   (")[0].split(" = ")[2:] for line in solution.text().splitlines()]
    sums = [sides for sides in sums if len(sides) == 2 and "sample" not in sides[0]]
    assert len(sums) >= 10 * solution.total
    for numbers, result in sums:
        assert evaluate(numbers) == pytest.approx(float(result), abs=1e-7), numbers
    run = fit(neuron, x, t, shuffle=False, **settings)
    assert (solution.stop, solution.epochs) == (run.stop, run.epochs)
    assert final(solution) == pytest.approx(flat(neuron), abs=1e-12)
    assert solution.steps[-1].after[:, :3] == pytest.approx(flat(neuron)[:, :3], abs=1e-12)


def test_the_chain_rule_is_autograds():
    neuron, x, t = problem("tanh", rows=1, gain=0.5)
    text = explain(neuron, x, t, chain_rule=True, epochs=1).text()
    (0.5 * (neuron(x) - torch.tensor(t)) ** 2).sum().backward()
    got = [float(value) for value in re.findall(r"∂E/∂(?:w\d|b) = .* = (\S+)\n", text)]
    assert got == pytest.approx(
        neuron.weight.grad[0].tolist() + neuron.bias.grad.tolist(), abs=1e-9
    )


@given(
    st.tuples(tenths, tenths, tenths),
    st.sampled_from([AND, XOR]),
    st.sampled_from([torch.float64, torch.float32]),
    st.booleans(),
)
def test_decimal_problems_print_their_exact_decimals(start, targets, dtype, fires):
    neuron = Neuron.from_weights(start[:2], start[2], "step", dtype=dtype, fire_at_threshold=fires)
    solution = explain(neuron, GATE, targets, lr=0.1, epochs=6)
    paper = oracle(neuron, GATE, targets, "perceptron", 0.1, solution.epochs, number=exact)
    for row, weights in zip(rows_of(solution), paper, strict=True):
        assert [row["w1"], row["w2"], row["b"]] == [f"{w:g}" for w in weights]
    assert not re.search(r"\.\d\d|-0(?![.\d])", solution.csv() + solution.text())


def test_tiny_inputs_keep_their_digits():
    neuron = Neuron.from_weights([1e-7, 0], activation="sign")
    step = explain(neuron, [[3e-6, -1e-6]], [-1], lr=0.1, epochs=1).steps[0]
    assert (show(step.net[0]), [*map(show, step.after[0, :2])]) == (
        "3e-13",
        ["-0.0000005", "0.0000002"],
    )


@given(st.tuples(tenths, tenths), st.tuples(tenths, tenths), st.integers(1, 4), st.booleans())
def test_paper_rounding_is_decimal_arithmetic(weights, x, places, single):
    def write(value):
        return value.quantize(Decimal(10) ** -places, ROUND_HALF_UP)

    dtype = torch.float32 if single else torch.float64
    neuron = Neuron.from_weights(weights, activation="identity", dtype=dtype)
    inputs = torch.tensor([x], dtype=dtype)
    solution = explain(neuron, inputs, [0.85], lr=0.25, momentum=0.5, epochs=8, places=places)
    w, x, change = [Decimal(str(v)) for v in weights], [Decimal(str(v)) for v in x], [0, 0]
    for row in rows_of(solution):
        delta = write(Decimal("0.85") - write(w[0] * x[0] + w[1] * x[1]))
        change = [write(write(delta * x[i] / 4) + Decimal(change[i]) / 2) for i in (0, 1)]
        w = [w[i] + change[i] for i in (0, 1)]
        assert [Decimal(row[name]) for name in ("delta", "w1", "w2")] == [delta, *w]
    assert solution.weight.tolist() == [[*map(float, w)]]


def test_a_paper_run_stops_on_its_own_numbers():
    deltas = [row["delta"] for row in rows_of(lecture(places=3))]
    assert deltas[-2:] == ["0.001", "0"]
    near = Neuron.from_weights([0.5], -0.2)  # on paper the error is 0.7 − 0.69, the goal itself
    assert explain(near, [[2]], [0.7], goal=0.01, goal_on="error", places=2, epochs=0).stop == (
        "max_epochs"
    )


@pytest.mark.parametrize("rows", [1, 7, 3000])
def test_a_long_run_shows_its_true_ends(rows):
    neuron, x, t = problem("sigmoid", rows=rows)
    settings = {"lr": 0.01, "momentum": 0.5, "epochs": 30_000 // rows}
    solution = explain(neuron, x, t, **settings)
    total = solution.total
    assert [s.step for s in solution.steps] == [*range(1, 101), *range(total - 99, total + 1)]
    assert f"Steps 13 to {total - 4:,} are not shown." in solution.text()
    fit(neuron, x, t, shuffle=False, **settings)
    assert solution.steps[-1].after == pytest.approx(flat(neuron), abs=1e-11)


def test_a_long_paper_run_ends_where_every_step_leads():
    settings = {"lr": 0.5, "momentum": 0.5, "epochs": 300, "places": 2}
    short = explain(Neuron.from_weights([0.1, 0.2], 0), GATE, XOR, first=0, last=3, **settings)
    whole = explain(Neuron.from_weights([0.1, 0.2], 0), GATE, XOR, first=1200, **settings)
    assert rows_of(short) == rows_of(whole)[-3:]
    assert (final(short) == whole.steps[-1].after).all()


def test_memory_does_not_grow_with_the_epochs():
    lecture(goal=None, epochs=3000)  # loads the compiled loop
    tracemalloc.start()
    solution = lecture(goal=None, epochs=5_000_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert solution.total == 5_000_000
    assert len(solution.curve) <= 2000
    assert peak < 200e6  # the history alone would be 360 MB


@pytest.mark.parametrize("places", [None, 6])
@pytest.mark.parametrize("keep", ["best", "average"])
def test_keep_gives_fits_weights(keep, places):
    neuron = Neuron.from_weights([0.2, -0.3], 0.1, "step")
    solution = explain(neuron, GATE, XOR, keep=keep, epochs=9, places=places)
    fit(neuron, GATE, XOR, keep=keep, epochs=9, shuffle=False)
    assert final(solution) == pytest.approx(flat(neuron), abs=1e-12)


def test_divergence_is_shown_not_raised():
    solution = explain(Neuron.from_weights([1], activation="identity"), [[10]], [0], lr=1)
    assert (solution.stop, solution.steps[0].after[0, 0]) == ("diverged", -99)
    assert "Diverged in epoch" in solution.text()
    neuron, settings = Neuron.from_weights([1], activation="identity"), {"rule": "delta", "goal": 1}
    burst = explain(neuron, [[1e100]] * 4, [0] * 4, chain_rule=True, **settings)
    assert ("inf" in burst.text(), "inf" in burst.csv()) == (True, False)


def test_sparse_inputs_and_a_frozen_bias():
    neuron = Neuron.from_weights([0.1, 0.2], 0.3)
    neuron.bias.requires_grad_(False)
    solution = explain(copy.deepcopy(neuron), scipy.sparse.csr_array(GATE), AND, epochs=2)
    assert solution.csv() == explain(neuron, GATE, AND, epochs=2).csv()
    assert (solution.bias.tolist(), solution.text().count("db = 0   (frozen)")) == ([0.3], 8)


def test_a_wide_neuron_is_abridged_except_in_csv():
    solution = explain(*problem("sigmoid", rows=2, inputs=40), epochs=1)
    assert "net = w1·x1 + w2·x2 + w3·x3 + … + w40·x40 + b" in solution.text()
    assert "w20" in rows_of(solution)[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shuffle": True}, "listed order"),
        ({"method": "autograd"}, "manual update"),
        ({"places": 10}, "9 or fewer"),
        ({"first": -1}, "first must be"),
        ({"momentun": 0.5}, "did you mean 'momentum'"),
    ],
)
def test_what_cannot_be_worked_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        explain(Neuron(2), GATE, AND, **options)


def test_a_notebook_gets_markdown_with_a_real_table():
    solution = lecture(table=True)
    html = MarkdownIt().enable("table").render(solution._repr_markdown_())
    assert (html.count("<tr>"), html.count("<td")) == (17, 16 * 8)
    assert r"$\delta  = (t - y)\cdot y\cdot (1 - y) = " in lecture().markdown()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("table", [False, True])
def test_latex_compiles_and_fits_the_page(tmp_path, table):
    options = {"table": table, "chain_rule": True, "first": 2, "last": 1}
    solutions = [explain(**read_problem(path), **options) for path in EXAMPLES.glob("*.toml")]
    for rule, activation in PAIRS:
        neuron, x, t = problem(activation, rows=2, inputs=13, outputs=2, gain=2, threshold=1e-9)
        settings = {"rule": rule, "momentum": 0.5, "weight_decay": 0.1, "epochs": 2, "goal": 1e-8}
        settings["goal_on"] = "error" if rule == "hebb" else "loss"
        solutions.append(explain(neuron, x, t, sample_weight=[1, 2], **settings, **options))
    parts = [
        re.split(r"(?<=\\begin\{document\})|(?=\\end\{document)", s.latex()) for s in solutions
    ]
    (tmp_path / "all.tex").write_text(
        parts[-1][0] + "".join(part[1] for part in parts) + parts[-1][2], encoding="ascii"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    log = (tmp_path / "all.log").read_text(errors="replace")
    assert done.returncode == 0, log[-2000:]
    assert "Overfull \\hbox" not in log


def test_the_plot_is_delta_against_iteration():
    curve = lecture().plot(*plots.canvas()).lines[0]
    assert curve.get_xdata().tolist() == [*range(1, 17)]
    assert curve.get_ydata()[[0, -1]] == pytest.approx([0.104031064, 0.00081804], abs=1e-9)


@pytest.mark.parametrize("format", ["text", "markdown", "latex", "csv"])
def test_the_command_prints_what_python_gives(cli, format):
    status, out, err = cli("explain", EXAMPLES / "lecture.toml", "--format", format, "--places", 4)
    assert (status, out, err) == (0, getattr(lecture(places=4), format)(), "")


def test_the_command_draws(cli, tmp_path):
    for name in ("curve.png", "moving.gif"):
        assert cli("explain", EXAMPLES / "and-gate.toml", "--plot", tmp_path / name).status == 0
    with Image.open(tmp_path / "moving.gif") as gif, Image.open(tmp_path / "curve.png") as png:
        assert (gif.n_frames, png.format) == (7, "PNG")  # the start and six updates
    status, out, err = cli("explain", EXAMPLES / "xor.toml", "--plot", tmp_path / "curve.txt")
    assert (status, out, ".gif" in err) == (2, "", True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("momentum =", "momentun =", "unknown key 'momentun'; did you mean 'momentum'?"),
        ("lr =", "learning_rate =", "did you mean 'lr'?"),
        ("[[1, 1]]", "[[1, 1], [0]]", "inputs is ragged"),
        ("[0.4, -0.1]", "[[0.4, -0.1], [1]]", "weights is ragged"),
        ("[0.4, -0.1]", "[0.4]", "needs (rows, 1)"),
        ("[0.4, -0.1]", "[0.4, -0.1, 0.2]", "p.toml: weights has 3 values"),
        ("targets = [1]", "targets = [1, 0]", "targets"),
        ("weights = [0.4, -0.1]", "", "'weights' is missing"),
        ("targets = [1]", "", "needs targets"),
        ('"sigmoid"', '"sigmod"', "did you mean 'sigmoid'?"),
        ('"sigmoid"', "sigmoid", "'activation = sigmoid'. Put a word in quotes"),
        ('"sigmoid"', '"linear"', "did you mean 'identity'?"),
        ("lr =", "iterations = 3\nlr =", "did you mean 'steps'?"),
        ("weights =", "w1 =", "did you mean 'weights'?"),
        ("lr =", "lr:", "Put = between"),
        ("lr =", "learning rate =", "A key is one word"),
        ("0.45", ".45", "a digit on each side"),
        ("0.45", "9/20", "fraction as a decimal"),
        ("0.45", "0,45", "decimals with a point"),
        ("[0.4, -0.1]", "(0.4, -0.1)", "in square brackets"),
        ("[0.4, -0.1]", "0.4, -0.1", "in square brackets"),
        ("[0.4, -0.1]", "[0.4 -0.1]", "a comma between"),
        ("[[1, 1]]", "[[1, 1]", "never closed"),
        ("lr =", "learn_bias = False\nlr =", "in lower case"),
        ("lr =", "lr = 1\nlr =", "given twice"),
        ("0.45", '"0.45"', "lr must be a finite number"),
        ("lr =", "bias = true\nlr =", "bias is its starting value"),
        ("lr =", "[training]\nlr =", "'training' is a table"),
    ],
)
def test_a_faulty_problem_file_names_the_fault(cli, tmp_path, old, new, message):
    (tmp_path / "p.toml").write_text((EXAMPLES / "lecture.toml").read_text().replace(old, new))
    status, out, err = cli("explain", tmp_path / "p.toml")
    assert (status, out) == (2, "")
    assert message in err
    assert "p.toml" in err
    assert len(err.splitlines()) <= 2


@pytest.mark.parametrize(
    ("activation", "text"),
    [("step", "step(-0.2)"), ("tanh", "tanh(-0.2)"), ("relu", "max(0, -0.2)")],
)
def test_a_negative_argument_has_one_pair_of_brackets(activation, text):
    neuron = Neuron.from_weights([-0.2], None, activation)
    assert f"= {text} =" in explain(neuron, [[1]], [1], epochs=1).text()


@pytest.mark.parametrize(
    ("activation", "text"), [("sigmoid", "exp(0)"), ("step", "∂E/∂net = -δ = 0\n")]
)
def test_no_formula_puts_a_minus_before_zero(activation, text):
    neuron = Neuron.from_weights([0], None, activation)
    page = explain(neuron, [[1]], [0], epochs=1, chain_rule=True).text()
    assert text in page and "(∂E/∂net)·(∂net/∂w1)" in page
    assert not re.search(r"-0(?![.\d])", page)


@pytest.mark.parametrize(
    ("text", "deltas"),
    [
        ("inputs = [1, 1]\ntargets = 1\nweights = [0.4, -0.1]", [0.104031064]),
        ("inputs = [1, 1]\ntargets = [1]\nweights = [0.4, -0.1]", [0.104031064]),
        ("inputs = 2\ntargets = 0.7\nweights = [0.1]\nbias = -0.2", [0.05]),
        ("inputs = [1, 1]\ntargets = [0, 1]\nweights = [[0, 0], [0, 0]]", [-0.125, 0.125]),
    ],
)
def test_a_lone_row_needs_no_outer_brackets(tmp_path, text, deltas):
    (tmp_path / "p.toml").write_text(text)
    (step,) = explain(**read_problem(tmp_path / "p.toml"), epochs=1).steps
    assert step.delta == pytest.approx(deltas, abs=1e-9)


def test_a_problem_file_from_notepad_with_pasted_minus_signs(tmp_path):
    text = (EXAMPLES / "lecture.toml").read_text().replace("-", "−") + "bias = false\n"
    (tmp_path / "p.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert explain(**read_problem(tmp_path / "p.toml")).csv() == lecture().csv()


def test_momentum_on_the_previous_dw_alone_would_stop_at_318():
    net, previous, iteration = 0.3, 0, 1
    while (delta := (y := 1 / (1 + math.exp(-net))) * (1 - y) ** 2) >= 0.001:
        net, previous = net + 2 * (0.45 * delta + 0.9 * previous), 0.45 * delta
        iteration += 1
    assert (iteration, lecture().total) == (318, 16)


def test_a_word_processors_quotes_are_read(tmp_path):
    text = (EXAMPLES / "lecture.toml").read_text().replace('"sigmoid"', "“tanh”")
    (tmp_path / "p.toml").write_text(text, encoding="utf-8")
    output = explain(**read_problem(tmp_path / "p.toml"), first=1).steps[0].output
    assert output == pytest.approx([0.291312612])


def test_choosing_columns_asks_for_a_table(cli):
    command = "explain", EXAMPLES / "homework.toml", "--columns", "y,w1", "--places", 3
    assert "step  output     w1\n   1   0.574  0.447\n" in cli(*command).out


def test_the_web_page_draws_a_boundary_only_between_classes():
    neuron, x = Neuron.from_weights([0.1, 0.2], 0.1, "identity"), [[0, 0], [0, 1], [1, 0]]
    assert "The boundary" in explain(neuron, x, [0, 1, 1], epochs=1).html()
    assert "The boundary" not in explain(neuron, x, [0.2, 3, 7.5], epochs=1).html()
