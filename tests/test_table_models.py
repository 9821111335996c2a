"""Training on a table with the defaults, and the commands that use the model."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from tests.common import python
from torch_neuron import load, load_dataset, save, train_table
from torch_neuron.cli.options import SETTINGS
from torch_neuron.settings import NAMES

EXAMPLES = Path(__file__).parent.parent / "examples"
STUDENTS = EXAMPLES / "students.csv"


def table(inputs, targets):
    return {f"x{j}": column for j, column in enumerate(inputs.T)} | {"y": targets}


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).write_text(text, "utf-8")
    return name


@pytest.mark.parametrize(("name", "allowed"), [("breast_cancer", 0.01), ("wine", 0.02)])
def test_the_defaults_match_logistic_regression(name, allowed):
    data, gaps = table(*getattr(datasets, f"load_{name}")(return_X_y=True)), []
    for seed in range(8):
        train, test = load_dataset(data).split(seed=seed)
        peer = OneVsRestClassifier(LogisticRegression()).fit(train.inputs, train.targets)
        ours = train_table(data, seed=seed).held_out.accuracy
        gaps.append(peer.score(test.inputs, test.targets) - ours)
    assert np.mean(gaps) < allowed


@pytest.mark.parametrize("options", [{}, {"rule": "perceptron"}, {"activation": "sign"}])
def test_a_truth_table_trains_whole(options):
    model = train_table(EXAMPLES / "and.csv", **options)
    assert model.held_out is None
    assert model.predict(EXAMPLES / "and.csv").values.tolist() == ["0", "0", "0", "1"]


def test_a_small_regression_is_least_squares_in_the_files_units():
    random = np.random.default_rng(0)
    x = random.normal([2000, 0, 5], [10, 1e-3, 1], (50, 3))
    y = x @ [3, 500, -2] + random.normal(size=50)
    model = train_table(table(x, y))
    exact = np.linalg.lstsq(np.c_[x, np.ones(50)], y)[0]
    assert np.append(*model.coefficients) == pytest.approx(exact, rel=1e-5)
    assert model.predict(table(x, y)).values == pytest.approx(x @ exact[:3] + exact[3], abs=1e-5)
    assert "y = 1 + 2*x" in str(train_table({"x": [1, 2, 4], "y": [3, 5, 9]}))


@pytest.mark.parametrize(("rows", "width"), [(3000, 1), (3000, 40), (30, 400)])
def test_heavy_tails_do_not_make_a_regression_diverge(rows, width):
    random = np.random.default_rng(1)
    x = random.lognormal(0, 2.5, (rows, width))
    assert train_table(table(x, x @ random.normal(size=width))).training.r2 > 0.98


def test_both_methods_end_at_the_same_weights(cli):
    manual, autograd = (
        json.loads(cli("train", STUDENTS, "--epochs", 4, "--method", method, "--json").out)
        for method in ("manual", "autograd")
    )
    assert (manual["backend"], autograd["backend"]) == ("numba", "torch")
    assert autograd["weights"][0] == pytest.approx(manual["weights"][0], rel=1e-10)
    assert autograd["confusion"] == manual["confusion"]


def test_train_reports_logs_draws_and_saves(cli):
    result = cli("train", STUDENTS, "--out", "m", "--log-dir", "runs", "--plot", "loss.png")
    assert result.status == 0
    for part in ("student_id  left out", "Held out:   24 rows", "baseline", "P(result = pass) ="):
        assert part in result.out
    assert len(list(Path("runs").iterdir())) == 1
    assert Path("loss.png").read_bytes().startswith(b"\x89PNG")

    truth = [row["result"] for row in rows_of(STUDENTS.read_text())]
    predicted = rows_of(cli("predict", "m", STUDENTS).out)
    right = np.mean([row["prediction"] == t for row, t in zip(predicted, truth, strict=True)])
    assert json.loads(cli("evaluate", "m", STUDENTS, "--json").out)["accuracy"] == right
    assert load("m").training.accuracy == right


def test_the_equation_gives_the_probabilities():
    model = train_table(STUDENTS)
    (weights,), (constant,) = model.coefficients
    values = {"hours": 6.5, "attendance": 80, "[course = physics]": 1, "enrolled": 20_332}
    z = constant + sum(
        w * values.get(n, 0) for n, w in zip(model.encoding.names, weights, strict=True)
    )
    row = {"hours": 6.5, "attendance": 80, "course": "physics", "enrolled": "2025-09-01"}
    assert model.predict(row).probabilities[0] == pytest.approx(1 / (1 + np.exp([z, -z])))


def test_every_setting_has_a_flag_that_arrives(cli):
    assert set(SETTINGS) == set(NAMES)
    flags = "--rule margin --margin 0.5 --lr 0.2 --momentum 0.1 --epochs 3 --batch-size all"
    flags += " --no-shuffle --seed 4 --weight-decay 0.01 --keep best --goal 0.001 --goal-on error"
    result = cli(
        "train", STUDENTS, *flags.split(), "--backend", "torch", "--validation", STUDENTS, "--json"
    )
    assert list(json.loads(result.out)["settings"].values()) == [
        *(
            "margin",
            "manual",
            0.2,
            0.1,
            3,
            None,
            False,
            4,
            0.01,
            0.5,
            "best",
            0.001,
            "error",
            "torch",
            "constant",
            None,
        )
    ]


@pytest.fixture
def model(cli):
    data = "size,code,label\n" + "1.5,01,007\n2.5,1.0,007\n7.5,01,=1+1\n8.5,2,=1+1\n" * 3
    assert cli("train", write("t.csv", data), "--categories", "code", "--out", "m").status == 0
    return "m"


@pytest.mark.parametrize(
    "text",
    [
        " CODE ,extra,Size\n1,x,2.5\n",
        "size;code\n2,5;1,0\n",
        "2.5,1\n",
        "2.5,1.00,007\n",
        "size,code,label\n2.5,1,\n",
    ],
)
def test_predict_reads_any_form_alike(cli, model, text):
    expected = cli("predict", model, "t.csv").out.splitlines()
    header, row = cli("predict", model, write("new.csv", text)).out.splitlines()
    assert (header, row[:4]) == (expected[0], "007,")
    assert float(row.split(",")[1]) == pytest.approx(float(expected[2].split(",")[1]), rel=1e-12)


def test_predict_keeps_rows_says_what_it_met_and_defuses_formulas(cli, model):
    result = cli("predict", model, write("new.csv", "size,code,more\n9,5,a\nNA,NA,NA\n1,2,b\n"))
    first, _, last = (row["prediction"] for row in rows_of(result.out))
    assert (first, last) == ("'=1+1", "007")
    for note in ("1 extra column: 'more'", "unseen category in 1 row", "Filled 1 missing cell"):
        assert note in result.err


def test_a_headerless_model_reads_files_with_and_without_the_target():
    model = train_table(write("t.csv", "a,1,x\nb,5,x\na,2,z\nb,6,z\n"), target=1)
    for text in ("5.5,z\n1,x\n", "b,5.5,z\na,1,x\n", "p,q\n5.5,z\n1,x\n"):
        assert model.predict(write("new.csv", text)).values.tolist() == ["b", "a"]


def test_rows_in_memory_are_matched_by_name_or_by_position():
    model = train_table({"a": [0, 1, 0, 3], "b": [0, 0, 1, 3], "y": [1, 3, 11, 37]})
    rows = [[2, 1], [1, 2]]
    for data in (
        [{"b": 1, "a": 2}, {"b": 2}],  # the mean of a is 1
        rows,
        np.array(rows),
        torch.tensor(rows, dtype=torch.float32, requires_grad=True),
        {"a": np.array([[2], [1]]), "b": [1, 2]},
    ):
        assert model.predict(data).values == pytest.approx([15, 23])
    for data in ([2, 1], [[2, 1], [1]], None):
        with pytest.raises(ValueError, match=r"shape \(rows, columns\)"):
            model.predict(data)
    with pytest.raises(ValueError, match=r"column 'a' has shape \(2, 2\)"):
        model.predict({"a": np.array(rows), "b": [1, 2]})
    mixed = train_table([["red", 1, "p"], ["blue", None, "q"]], epochs=20)
    assert mixed.predict([["blue", None], ["red", 1]]).values.tolist() == ["q", "p"]


def test_a_dataset_is_read_once_and_trains_as_its_file_does():
    Path("s.csv").write_bytes(STUDENTS.read_bytes() + b"S0,1,1,physics,2025-09-01,\n")
    dataset, options = load_dataset("s.csv", ignore="course"), {"epochs": 3, "validation": "s.csv"}
    direct = train_table("s.csv", ignore="course", **options)
    for _ in range(2):
        model = train_table(dataset, **options)
        assert str(model) == str(direct)
    with pytest.raises(ValueError, match="which is an input"):
        save(model, "s.csv")
    with pytest.raises(ValueError, match="already read; give target to load_dataset"):
        train_table(dataset, "hours")
    with pytest.raises(ValueError, match="give the table itself"):
        train_table(dataset, resume=model)


def test_a_command_ends_without_noise_whatever_it_loaded():
    command, flags = ("-m", "torch_neuron"), ("--epochs", 1, "--method", "autograd", "--out", "m")
    assert python(*command, "train", STUDENTS, *flags).stderr == "Saved the model to m.\n"
    assert python(*command, "export", "m", "m.onnx").stderr == "Wrote m.onnx, in float32.\n"


def test_a_weight_column_gives_weighted_least_squares_in_any_unit():
    random = np.random.default_rng(0)
    x, y, w = random.normal(size=50), random.normal(size=50), random.integers(0, 9, 50)
    for unit in (1, 1e6):
        model = train_table({"x": x, "w": w * unit, "y": y}, sample_weight="w")
        assert np.append(*model.coefficients) == pytest.approx(np.polyfit(x, y, 1, w=w**0.5))
    assert model.predict({"x": [0]}).values == pytest.approx(model.coefficients[1])


def test_a_few_heavy_rows_keep_their_weight_a_row_at_a_time():
    random = np.random.default_rng(0)
    x, w = random.uniform(-1, 1, 4000), np.where(np.arange(4000) % 20, 1, 19)
    model = train_table({"x": x, "w": w, "y": x * (w > 1)}, sample_weight="w", holdout=0)
    exact = np.polyfit(x, x * (w > 1), 1, w=w**0.5)
    assert np.append(*model.coefficients) == pytest.approx(exact, abs=0.05)


def test_a_weight_column_counts_rows_in_train_resume_and_sweep(cli):
    write("t.csv", "x,n,y\n" + "0,9,no\n0,1,yes\n1,1,no\n1,9,yes\n" * 100)
    flags = "t.csv", "--sample-weight", "n", "--epochs"
    assert "n  weight" in cli("train", *flags, 40, "--out", "whole").out
    cli("train", *flags, 15, "--out", "part")
    cli("train", "t.csv", "--resume", "part", "--epochs", 25, "--out", "part")
    assert torch.equal(load("whole").neuron.weight, load("part").neuron.weight)
    cli("sweep", *flags, 40, "--lr", 0.05, "--momentum", 0, "--out", "best")
    for name in ("whole", "best"):
        shares = load(name).predict({"x": [0, 1]}).probabilities[:, 1]
        assert shares == pytest.approx([0.1, 0.9], abs=0.02)
    lacking = write("new.csv", "x,y\n0,no\n1,yes\n")
    assert cli("evaluate", "part", lacking).status == 0
    assert "lacks the rows' weights" in cli("train", lacking, "--resume", "part").err


def test_terminal_escapes_in_a_file_are_spelled_out(cli):
    result = cli("train", write("t.csv", "x\x1b[2J,y\n1,a\x1b[31m\n2,b\n"), "--epochs", 2)
    assert "\x1b" not in result.out + result.err
    assert r"x\x1b[2J" in result.out


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        ("predict m new.csv", "code,label\n1,007\n", "needs: 'size'"),
        ("predict m new.csv", "size,code\n1,1\nbig,1\n", "line 3: 'big'"),
        ("predict m new.csv", "1,2,3,4\n", "has 4 columns"),
        ("predict m new.csv", "1 1:2\n", "LIBSVM"),
        ("evaluate m new.csv", "size,code\n1,1\n", "lacks the target, column 'label'"),
        ("evaluate m new.csv", "size,code,label\n1,1,008\n", "never saw the label '008'"),
        ("train t.csv --target lable", "", "did you mean 'label'"),
        ("train t.csv --ignore label", "", "is the target"),
        ("train t.csv --sample-weight label", "", "be the weight; name another target"),
        ("train t.csv --sample-weight 1 --ignore size", "", "two different roles"),
        ("train new.csv --sample-weight w", "x,w,y\n1,1,a\n2,,b\n", "line 3: the weight in"),
        ("train new.csv --sample-weight w", "x,w,y\n1,-1,a\n2,1,b\n", "line 2: the weight in"),
        ("train new.csv --sample-weight w", "x,w,y\n1,0,a\n2,0,b\n", "is 0 in every row"),
        ("train t.csv --batch-size some", "", "whole number or 'all'"),
        ("train t.csv --holdout 1", "", "holdout must be"),
        ("train t.csv --target size --activation step", "", "needs activation 'identity'"),
        ("train t.csv --target size --lr 100", "", "Diverged"),
        ("train t.csv --out ./t.csv", "", "will not write over"),
        ("train t.csv --out nowhere/m", "", "no folder"),
        ("train t.csv --resume m --target size", "", "predicts 'label'"),
        ("train t.csv --resume m --activation tanh", "", "leave out activation"),
        ("train absent.csv", "", "absent.csv"),
        ("export m m", "", "will not write over"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(cli, model, arguments, text, message):
    write("new.csv", text)
    before = Path("t.csv").read_bytes(), Path("m").read_bytes()
    status, out, err = cli(*arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert (Path("t.csv").read_bytes(), Path("m").read_bytes()) == before


def test_one_row_is_read_with_the_training_files_decimal_mark():
    model = train_table(write("t.csv", "x;z;y\n1,234;1;1,234\n0,5;1;0,5\n3,25;2;3,25\n"))
    for text in ("x;z\n1,234;1\n", "x,z\n1.234,1\n"):
        assert model.predict(write("new.csv", text)).values == pytest.approx([1.234], abs=1e-4)
    with pytest.raises(ValueError, match="say which with --decimal"):
        model.predict(write("new.csv", "x;z\n1.234;1\n"))
