"""The commands `train`, `evaluate` and `predict`."""

import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.common import output_of, python
from tests.storage.common import RENTS, STUDENTS
from tests.tables.common import write
from torch_neuron import load
from torch_neuron.cli.options import SETTINGS
from torch_neuron.settings import NAMES


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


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
    for part in ("student_id  left out", "Held out:   120 rows", "baseline", "P(result = pass) ="):
        assert part in result.out
    assert len(list(Path("runs").iterdir())) == 1
    assert Path("loss.png").read_bytes().startswith(b"\x89PNG")

    truth = [row["result"] for row in rows_of(STUDENTS.read_text())]
    predicted = rows_of(cli("predict", "m", STUDENTS).out)
    right = np.mean([row["prediction"] == t for row, t in zip(predicted, truth, strict=True)])
    assert json.loads(cli("evaluate", "m", STUDENTS, "--json").out)["accuracy"] == right
    assert load("m").training.accuracy == right


@pytest.fixture
def model(cli):
    data = "size,code,label\n" + "1.5,01,007\n2.5,1.0,007\n7.5,01,=1+1\n8.5,2,=1+1\n" * 3
    assert cli("train", write(data), "--categories", "code", "--out", "m").status == 0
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
    header, row = cli("predict", model, write(text, "new.csv")).out.splitlines()
    assert (header, row[:4]) == (expected[0], "007,")
    assert float(row.split(",")[1]) == pytest.approx(float(expected[2].split(",")[1]), rel=1e-12)


def test_predict_keeps_rows_says_what_it_met_and_defuses_formulas(cli, model):
    result = cli("predict", model, write("size,code,more\n9,5,a\nNA,NA,NA\n1,2,b\n", "new.csv"))
    first, _, last = (row["prediction"] for row in rows_of(result.out))
    assert (first, last) == ("'=1+1", "007")
    for note in ("1 extra column: 'more'", "unseen category in 1 row", "Filled 1 missing cell"):
        assert note in result.err


def test_a_command_ends_without_noise_whatever_it_loaded():
    command, flags = ("-m", "torch_neuron"), ("--epochs", 1, "--method", "autograd", "--out", "m")
    assert python(*command, "train", STUDENTS, *flags).stderr == "Saved the model to m.\n"
    assert python(*command, "export", "m", "m.onnx").stderr == "Wrote m.onnx, in float32.\n"


def test_a_weight_column_counts_rows_in_train_resume_and_sweep(cli):
    write("x,n,y\n" + "0,9,no\n0,1,yes\n1,1,no\n1,9,yes\n" * 100)
    flags = "t.csv", "--sample-weight", "n", "--epochs"
    assert "n  weight" in cli("train", *flags, 40, "--out", "whole").out
    cli("train", *flags, 15, "--out", "part")
    cli("train", "t.csv", "--resume", "part", "--epochs", 25, "--out", "part")
    assert torch.equal(load("whole").neuron.weight, load("part").neuron.weight)
    cli("sweep", *flags, 40, "--lr", 0.05, "--momentum", 0, "--out", "best")
    for name in ("whole", "best"):
        shares = load(name).predict({"x": [0, 1]}).probabilities[:, 1]
        assert shares == pytest.approx([0.1, 0.9], abs=0.02)
    lacking = write("x,y\n0,no\n1,yes\n", "new.csv")
    assert cli("evaluate", "part", lacking).status == 0
    assert "lacks the rows' weights" in cli("train", lacking, "--resume", "part").err


def test_terminal_escapes_in_a_file_are_spelled_out(cli):
    result = cli("train", write("x\x1b[2J,y\n1,a\x1b[31m\n2,b\n"), "--epochs", 2)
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
        ("predict m t.csv --with sise", "", "did you mean 'size'"),
        ("train t.csv --patience 3", "", "needs --validation"),
        ("train t.csv --folds 1", "", "folds must be"),
        ("train t.csv --folds 13", "", "too few for 13 folds"),
        ("train t.csv --folds 3 --holdout 0.2", "", "not both"),
        ("train t.csv --class-weight heavy", "", "takes 'balanced'"),
        ("train t.csv --class-weight 070=2", "", "'070', which is not a class"),
        ("train t.csv --optimizer lbfgs --lr 1", "", "applies only to optimizer 'sgd'"),
        ("train t.csv --hidden 4x2", "", "whole numbers with commas"),
        ("train t.csv --hidden 0", "", "each size in hidden"),
        ("train absent.csv --hidden 1000000000", "", "passes the limit"),
        ("sweep absent.csv --hidden 50000,50000", "", "the limit is"),
        ("train t.csv --hidden 4 --hidden-activation step", "", "slope is 0"),
        ("train t.csv --hidden-activation tanh", "", "--hidden"),
        ("train t.csv --resume m --hidden 4", "", "leave out hidden"),
        ("train t.csv --resume m --folds 3", "", "none can be held out"),
        ("sweep t.csv --optimizer lbfgs", "", "must be 'sgd'"),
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
    write(text, "new.csv")
    before = Path("t.csv").read_bytes(), Path("m").read_bytes()
    status, out, err = cli(*arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert (Path("t.csv").read_bytes(), Path("m").read_bytes()) == before


def report_of(cli, *arguments):
    result = cli("train", *arguments, "--json")
    assert result.status == 0, result.err
    return json.loads(result.out)


def test_every_setting_has_a_flag_that_arrives(cli):
    assert set(SETTINGS) == set(NAMES) - {"decay_on"}  # That one follows from --no-scale.
    typed = {"rule": "margin", "margin": 0.5, "lr": 0.2, "momentum": 0.1, "epochs": 3, "seed": 4}
    typed |= {"weight_decay": 0.01, "keep": "best", "goal": 0.001, "goal_on": "error"}
    typed |= {"backend": "torch", "method": "manual", "optimizer": "sgd"}
    typed |= {"schedule": "linear", "patience": 2}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in typed.items()]
    flags += ["--batch-size=all", "--no-shuffle", "--validation", STUDENTS]
    others = {"batch_size": None, "shuffle": False, "decay_on": "weights"}
    assert report_of(cli, STUDENTS, *flags)["settings"] == typed | others


def test_the_default_is_lbfgs_under_either_method_and_it_logs(cli):
    manual = report_of(cli, STUDENTS, "--holdout", 0, "--log-dir", "runs")
    autograd = report_of(cli, STUDENTS, "--holdout", 0, "--method", "autograd")
    for report in (manual, autograd):
        assert (report["settings"]["optimizer"], report["stop"]) == ("lbfgs", "converged")
    assert autograd["weights"][0] == pytest.approx(manual["weights"][0], rel=1e-4)
    assert list(Path(manual["log_dir"]).glob("events*"))


def test_a_run_that_stops_short_says_so_and_resumes_to_the_minimum(cli):
    best = report_of(cli, STUDENTS, "--holdout", 0)
    result = cli("train", STUDENTS, "--optimizer", "lbfgs", "--epochs", 1, "--out", "m")
    assert "short of the minimum" in result.out
    resumed = report_of(cli, STUDENTS, "--resume", "m", "--optimizer", "lbfgs", "--epochs", 99)
    assert resumed["stop"] == "converged"
    assert resumed["weights"][0] == pytest.approx(best["weights"][0], rel=1e-4)


def test_a_setting_of_sgd_resumes_a_finished_model_by_sgd(cli):
    best = report_of(cli, STUDENTS, "--holdout", 0, "--out", "m")
    again = report_of(cli, STUDENTS, "--resume", "m")
    assert again["stop"] == "converged"
    assert again["weights"][0] == pytest.approx(best["weights"][0], rel=1e-4)
    further = report_of(cli, STUDENTS, "--resume", "m", "--epochs", 20)
    assert (further["settings"]["optimizer"], further["epochs"]) == ("sgd", best["epochs"] + 20)
    assert further["training"]["log_loss"] == pytest.approx(best["training"]["log_loss"], abs=0.01)


def test_class_weights_are_read_from_the_flag_and_kept_on_a_resume(cli):
    plain = report_of(cli, STUDENTS, "--holdout", 0)
    weighted = report_of(cli, STUDENTS, "--class-weight", "fail=1,pass=20", "--out", "m")
    assert weighted["training"]["recall"] > plain["training"]["recall"]
    resumed = report_of(cli, STUDENTS, "--resume", "m")
    assert resumed["class_weight"] == {"fail": 1, "pass": 20}
    assert resumed["weights"][0] == pytest.approx(weighted["weights"][0], rel=1e-4)


@pytest.mark.parametrize(
    "flags",
    [
        (STUDENTS, "--optimizer", "lbfgs", "--epochs", 1),
        (STUDENTS, "--rule", "perceptron", "--epochs", 3, "--no-scale"),
        (STUDENTS, "--goal", 0.001, "--epochs", 2),
        (STUDENTS, "--patience", 1, "--validation", STUDENTS, "--keep", "last", "--lr", 3),
        (STUDENTS, "--rule", "delta", "--lr", 100, "--no-scale", "--epochs", 2),
        (RENTS, "--lr", 1000),
        (RENTS, "--lr", 1000, "--hidden", 4, "--epochs", 5),
        (RENTS, "--lr", 0.1, "--weight-decay", 1000),
    ],
)
def test_advice_is_flags_that_run_when_they_are_added(cli, flags):
    command = "train", *flags, "--holdout", 0
    result = cli(*command)
    (advice,) = re.findall(r"Try (.*?)\.(?: |$)", result.out + result.err, re.M)
    for suggestion in advice.split(", or "):
        added = suggestion.removeprefix("a new model with ").split()
        assert added[0].startswith("--")
        followed = report_of(cli, *command[1:], *added)
        assert followed["settings"]["optimizer"] == ("lbfgs" if "lbfgs" in flags else "sgd")


def test_predict_copies_columns_as_they_are_written(cli, model):
    write('id,size,"a,b",code\n007,2.50,=A1,1\n,9,"x,y",2\n', "new.csv")
    result = cli("predict", model, "new.csv", "--with", "id,2", "--with", "a,b")
    header, *rows = csv.reader(io.StringIO(result.out))
    assert header[:4] == ["id", "size", "a,b", "prediction"]
    assert [row[:3] for row in rows] == [["007", "2.50", "'=A1"], ["", "9", "x,y"]]
    _, *plain = csv.reader(io.StringIO(cli("predict", model, "new.csv").out))
    assert [row[3:] for row in rows] == plain
    assert "Ignored" not in result.err


def test_a_table_is_read_without_waiting_for_torch():
    write("x,label\n1,no\n2,yes\n", "t.csv")
    code = """
import sys
from pathlib import Path
from torch_neuron.cli.output import check_outputs
from torch_neuron.tables.dataset import load_dataset
check_outputs([Path("t.csv")], out=Path("m"))
print(len(load_dataset("t.csv").table), "torch" in sys.modules)
"""
    assert output_of(code) == "2 False"


def test_a_logged_run_is_named_after_how_its_table_was_read(cli):
    assert cli("train", STUDENTS, "--no-scale", "--seed", 1, "--log-dir", "runs")[0] == 0
    assert [path.name for path in Path("runs").iterdir()] == ["students scale=False seed=1"]
