import json

import numpy as np
import pytest
from PIL import Image

from tests.common import ROOT


@pytest.fixture
def table(tmp_path):
    def write(text):
        (path := tmp_path / "data.csv").write_text(text)
        return path

    return write


def test_the_proof_is_in_the_files_lines_and_units(cli, table):
    path = table("cm,kg,kind\n100,5,no\n\n100,9,yes\n300,5,yes\n300,9,no\n")
    status, out, _ = cli("separable", path)
    assert status == 0 and "Class 'yes' is not separable" in out
    assert "lines 4, 5" in out and "lines 2, 6" in out and "= (200, 7)" in out
    on = json.loads(cli("separable", path, "--json").out)["on"]
    assert on == {"rows": [4, 5], "shares": [0.5, 0.5], "point": [200, 7]}


def test_weights_apply_to_the_files_own_numbers(cli, table):
    path = table("kind;cm;kg\nno;100;5,5\nno;100;9,5\nno;300;5,5\nyes;300;9,5\n")
    found = json.loads(cli("separable", path, "--target", "kind", "--json").out)
    net = np.array([[100, 5.5], [100, 9.5], [300, 5.5], [300, 9.5]]) @ found["weights"]
    assert np.sign(net + found["bias"]).tolist() == [-1, -1, -1, 1]
    assert (found["class"], found["inputs"]) == ("yes", ["cm", "kg"])
    assert found["radius"] == pytest.approx(np.linalg.norm([300, 9.5, 1]))


def test_several_classes_get_a_proof_and_a_panel_each(cli, table, tmp_path):
    path = table("$x^$,kind\n1,$a^$\n2,b\n3,c\n4,d\n")
    status, out, _ = cli("separable", path, "--json", "--plot", tmp_path / "proof.png")
    answers = {each["class"]: each["separable"] for each in json.loads(out)["classes"]}
    assert status == 0 and answers == {"$a^$": True, "b": False, "c": False, "d": True}
    with Image.open(tmp_path / "proof.png") as image:
        assert image.width > 1500


def test_filled_cells_are_owned_up_to_and_names_stay_text(cli, table):
    _, out, err = cli("separable", table("a\x1b[31m,b,t\n1,2,x\n2,,x\n5,1,y\n6,3,y\n"))
    assert "'b'" in err and "1 missing filled" in err
    assert "is separable" in out and "\x1b" not in out + err


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ([], "not classes"),
        (["--target", "prise"], "did you mean 'price'"),
        (["--plot", "proof.txt"], ".png"),
    ],
)
def test_mistakes_are_named(cli, table, extra, message):
    status, out, err = cli("separable", table("x,price\n1,0.5\n2,0.7\n3,1.9\n"), *extra)
    assert (status, out) == (2, "") and message in err


def test_a_problem_file_is_answered_by_its_own_rows(cli, tmp_path):
    status, out, err = cli("separable", ROOT / "examples/xor.toml", "--plot", tmp_path / "a.png")
    assert (status, err) == (0, "") and "rows 2, 3" in out and "rows 1, 4" in out
    _, out, err = cli("separable", ROOT / "examples/and-gate.toml", "--json")
    assert (json.loads(out)["weights"], json.loads(out)["bias"]) == ([2, 2], -3)
    assert "learns no bias" in err


def test_each_output_of_a_problem_is_answered(cli, tmp_path):
    (path := tmp_path / "p.toml").write_text(
        "inputs = [[1], [2], [3]]\ntargets = [[1, -1], [-1, -1], [1, 1]]\n"
        'weights = [[0], [0]]\nactivation = "sign"'
    )
    found = json.loads(cli("separable", path, "--json", "--plot", tmp_path / "a.png").out)
    answers = {each["class"]: each["separable"] for each in found["classes"]}
    assert answers == {"output 1": False, "output 2": True}


@pytest.mark.parametrize(
    ("extra", "message"), [([], "nothing to separate"), (["--target", "2"], "is for tables")]
)
def test_a_problem_that_cannot_be_answered(cli, tmp_path, extra, message):
    (path := tmp_path / "p.toml").write_text(
        'inputs = [[1], [2]]\ntargets = [2.5, 7]\nweights = [0]\nactivation = "identity"'
    )
    status, out, err = cli("separable", path, *extra)
    assert (status, out) == (2, "") and message in err
