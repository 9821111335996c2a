import csv
import io
import json

import numpy as np
import pytest

from torch_neuron import load


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        f"{a:.3f},{b:.1f},{'up' if 100 * a > b else 'down'}"
        for a, b in rng.normal(size=(100, 2)) * [1, 100]
    ]
    (path := tmp_path / "points.csv").write_text("\n".join(["a,b,side", *rows]))
    return path


def test_with_no_options_it_ranks_a_grid_on_held_out_rows(cli, table):
    result = cli("sweep", table)
    assert result.status == 0 and "trains on 80 rows and is ranked on 20 others" in result.err
    assert result.out.startswith("63 trials") and "ranked by val_accuracy" in result.out


def test_lists_and_ranges(cli, table):
    grid = (
        "--lr",
        "0.01:1:3",
        "--momentum",
        "0",
        "--momentum",
        "0.5",
        "--seed",
        "4:5",
        "--epochs",
        2,
    )
    trials = json.loads(cli("sweep", table, *grid, "--json").out)["trials"]
    settings = {(trial["lr"], trial["momentum"], trial["seed"]) for trial in trials}
    assert settings == {(lr, m, seed) for lr in (0.01, 0.1, 1) for m in (0, 0.5) for seed in (4, 5)}
    rows = csv.DictReader(
        io.StringIO(cli("sweep", table, *grid, "--csv", "--method", "autograd").out)
    )
    assert [float(row["loss"]) for row in rows] == pytest.approx(
        [trial["loss"] for trial in trials]
    )


def test_the_model_the_picture_and_the_logs(cli, table, tmp_path):
    files = "--out", tmp_path / "m", "--plot", tmp_path / "p.png", "--log-dir", tmp_path / "runs"
    result = cli("sweep", table, "--validation", table, "--log-best", 2, "--json", *files)
    best, model = json.loads(result.out)["trials"][0], load(tmp_path / "m")
    assert (model.run.settings.lr, model.run.settings.momentum) == (best["lr"], best["momentum"])
    assert model.evaluate(table).accuracy == best["val_accuracy"] > 0.97
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert len(list(tmp_path.glob("runs/*/*/events*"))) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--lr", "0:1:5"], "LOW:HIGH:COUNT above 0"),
        (["--lr", "fast"], "not 'fast'"),
        (["--momentum", "0,1"], "momentum must be"),
        (["--seed", "1:1000000000"], "21,000,000,000 trials"),
        (["--csv", "--json"], "choose one"),
    ],
)
def test_mistakes_are_one_line(cli, table, flags, message):
    result = cli("sweep", table, *flags)
    assert (result.status, result.out, result.err.count("\n")) == (
        2,
        "",
        1,
    ) and message in result.err
