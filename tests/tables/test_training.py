"""Training on a table from Python, and predicting with the model."""

from datetime import date
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.common import ROOT
from tests.tables.common import write
from torch_neuron import load, load_dataset, save, train_table

EXAMPLES = ROOT / "examples"
STUDENTS = EXAMPLES / "students.csv"


def table(inputs, targets):
    return {f"x{j}": column for j, column in enumerate(inputs.T)} | {"y": targets}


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


def test_the_equation_gives_the_probabilities():
    model = train_table(STUDENTS)
    (weights,), (constant,) = model.coefficients
    values = {"hours": 6.5, "attendance": 80, "[course = physics]": 1, "enrolled": 20_332}
    z = constant + sum(
        w * values.get(n, 0) for n, w in zip(model.encoding.names, weights, strict=True)
    )
    row = {"hours": 6.5, "attendance": 80, "course": "physics", "enrolled": "2025-09-01"}
    assert model.predict(row).probabilities[0] == pytest.approx(1 / (1 + np.exp([z, -z])))


def test_a_headerless_model_reads_files_with_and_without_the_target():
    model = train_table(write("a,1,x\nb,5,x\na,2,z\nb,6,z\n"), target=1)
    for text in ("5.5,z\n1,x\n", "b,5.5,z\na,1,x\n", "p,q\n5.5,z\n1,x\n"):
        assert model.predict(write(text, "new.csv")).values.tolist() == ["b", "a"]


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


def test_one_row_is_read_with_the_training_files_decimal_mark():
    model = train_table(write("x;z;y\n1,234;1;1,234\n0,5;1;0,5\n3,25;2;3,25\n"))
    for text in ("x;z\n1,234;1\n", "x,z\n1.234,1\n"):
        assert model.predict(write(text, "new.csv")).values == pytest.approx([1.234], abs=1e-4)
    with pytest.raises(ValueError, match="say which with --decimal"):
        model.predict(write("x;z\n1.234;1\n", "new.csv"))


def test_copied_columns_of_a_frame_keep_their_form():
    model = train_table({"x": [1, 2, 4], "y": [3, 5, 9]})
    rows = {"x": [0, 1], "day": [date(2024, 5, 6), None], "id": [2**62 + 1, -3]}
    lines = "".join(model.predict(rows, copy=["day", "id"]).csv()).splitlines()
    copied = [line.rsplit(",", 1)[0] for line in lines]
    assert copied == ["day,id", f"2024-05-06,{2**62 + 1}", ",-3"]


def test_patience_lapses_when_a_model_is_resumed_without_validation_rows():
    model = train_table(STUDENTS, validation=STUDENTS, patience=2, epochs=3, holdout=0)
    resumed = train_table(STUDENTS, resume=model)
    assert resumed.run.epochs == model.run.epochs + 3
    assert "--patience does not apply" in resumed.notes[-1]


# Scaling leaves these as they are: columns of ±1, and sparse features of 0 or 1.
ALREADY_SCALED = {
    "t.csv": "a,b,y\n1,1,no\n1,-1,yes\n-1,1,no\n-1,-1,yes\n1,1,yes\n-1,-1,no\n1,-1,no\n-1,1,no\n",
    "t.svm": "".join(f"{row % 2} {row + 1}:1 {row + 101}:1\n" for row in range(39)),
}


@pytest.mark.parametrize("name", ALREADY_SCALED)
@pytest.mark.parametrize("scale", [True, False])
def test_the_penalty_follows_the_option_scale_and_not_the_values(name, scale):
    data = write(ALREADY_SCALED[name], name)
    rows = len(load_dataset(data).table)
    by_sgd = train_table(data, scale=scale, epochs=1)
    assert by_sgd.run.settings.weight_decay == (1 / rows if scale else 0)

    save(by_sgd, "m")
    assert load("m").encoding.scaled == scale
    decay_on = train_table(data, scale=scale).run.settings.decay_on
    assert decay_on == ("weights" if scale else "standardised")
