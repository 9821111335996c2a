import copy
import csv
import io
import json
import statistics
import tracemalloc

import numpy as np
import pytest
import torch
from scipy import sparse

from tests.common import AND, GATE, PAIRS, XOR, flat, problem
from torch_neuron import DivergenceError, Neuron, fit, sweep
from torch_neuron.settings import GRID
from torch_neuron.training import blocks, loop


def assert_trials_are_fits(neuron, x, t, tolerance=1e-12, fresh_weights=False, **settings):
    result = sweep(neuron, x, t, fresh_weights=fresh_weights, **settings)
    settings |= {"backend": "torch", "method": "manual"}
    for i, trial in enumerate(result.trials):
        alone = copy.deepcopy(neuron)
        if fresh_weights:
            alone.reset_parameters(trial["seed"])
        try:
            run = fit(alone, x, t, **settings | {name: trial[name] for name in GRID})
        except DivergenceError as error:
            run = error.run
        assert (trial["stop"], trial["epochs"]) == (run.stop, run.epochs)
        close = {"rtol": tolerance, "atol": tolerance}
        np.testing.assert_allclose(flat(result.neuron(i)), flat(alone), **close)
        assert trial["loss"] == pytest.approx(run.scores.loss, rel=tolerance, abs=tolerance)
        assert trial.get("accuracy") == run.scores.accuracy
    return result


@pytest.mark.parametrize(("rule", "activation"), PAIRS)
def test_every_trial_is_its_single_fit(rule, activation, engine, device):
    neuron, x, t = problem(activation, 5, outputs=2, gain=0.8, threshold=0.1, device=device)
    grid = {"lr": [0.05, 0.3], "momentum": [0, 0.5], "weight_decay": [0, 0.1], "seed": [3, 1]}
    if engine.get("backend") != "numba":  # They run the same code for every rule, and slowly.
        grid |= {"lr": 0.3, "momentum": 0.5}
    result = assert_trials_are_fits(neuron, x, t, rule=rule, epochs=2, **grid, **engine)
    assert torch.equal(result.weight[1], result.neuron(1).weight)
    assert torch.equal(result.bias[1], result.neuron(1).bias)


@pytest.mark.parametrize(("activation", "hidden"), [("softmax", "relu"), ("sigmoid", "tanh")])
@pytest.mark.parametrize(
    "grid",
    [
        {"lr": np.linspace(0.1, 0.9, 9)},
        {"seed": range(5), "fresh_weights": True, "sample_weight": [1, 0, 2, 1, 3]},
        {"lr": [0.1, 0.3], "batch_size": 2, "schedule": "linear"},
        {"lr": [0.1, 0.5, 2, 4], "patience": 1, "epochs": 5},
    ],
    ids=lambda grid: "-".join(grid),
)
def test_every_network_is_its_single_fit(activation, hidden, grid, stack_engine, device):
    options = {"hidden": (4, 3), "hidden_activation": hidden, "device": device}
    network, x, t = problem(activation, 5, outputs=3, **options)
    settings = {"momentum": 0.5, "epochs": 2, "validation": (x[:2], t[3:])} | grid
    assert_trials_are_fits(network, x, t, **settings, **stack_engine)


@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_trial_that_overflows_does_not_spoil_the_next(batch_size):
    network, x, t = problem("identity", 6, hidden=(3,), hidden_activation="relu")
    result = assert_trials_are_fits(network, x, t, lr=[1e200, 0.1], batch_size=batch_size, epochs=2)
    assert result.table["stop"].tolist() == ["diverged", "max_epochs"]


def test_divergence_is_dated_although_epochs_are_trained_many_at_a_time():
    grid = {"lr": 1, "weight_decay": [0, 0.1, 2.05, 2.5], "seed": [0, 1], "epochs": 40}
    result = assert_trials_are_fits(*problem("sigmoid", 4), 1e-9, **grid)
    assert len(set(result.table["epochs"])) >= 3


@pytest.mark.parametrize(
    "settings",
    [
        {"keep": "average", "sample_weight": [1, 0, 2, 1, 3]},
        {"keep": "best", "validation": problem("tanh", seed=5)[1:]},
        {"batch_size": 2, "fresh_weights": True},
        {"shuffle": False, "goal": 0.1},
        {"epochs": 0},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_with_the_other_settings(settings, engine, device):
    grid = {"lr": [0.1, 0.7], "momentum": [0, 0.5], "seed": [0, 1], "epochs": 3}
    assert_trials_are_fits(*problem("tanh", 5, device=device), **grid | settings | engine)


@pytest.mark.parametrize(("lrs", "seeds", "inputs"), [(1, 9, 3), (53, 2, 3), (70, 1, 40)])
def test_awkward_counts_of_trials_in_small_blocks(lrs, seeds, inputs, dtype, monkeypatch):
    monkeypatch.setitem(blocks.BLOCK_PARAMS, "numba", 50 * inputs)
    neuron, x, t = problem("sigmoid", 9, inputs, dtype=dtype)
    grid = {"lr": np.linspace(0.1, 1, lrs), "seed": range(seeds), "momentum": 0.5, "epochs": 3}
    assert_trials_are_fits(neuron, x, t, 1e-12 if dtype == torch.float64 else 1e-5, **grid)


def test_averages_stay_apart_while_trials_stop_and_leave_uneven_groups():
    grid = {"lr": np.geomspace(3, 0.3, 9), "seed": [0, 1, 2], "goal": 0.02, "epochs": 40}
    result = assert_trials_are_fits(*problem("sigmoid", 8, 5), keep="average", **grid)
    assert len(set(result.table["epochs"])) > 3


def test_trials_of_a_wide_layer_in_batches():
    neuron, x, t = problem("step", 6, 9, outputs=19)
    grid = {"lr": [0.05, 2], "seed": [0, 1], "batch_size": 5, "epochs": 40}
    stops = assert_trials_are_fits(neuron, x, t, **grid).table["stop"]
    assert set(stops) == {"converged", "max_epochs"}


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_the_clock_changes_no_digit(backend, monkeypatch):
    def weights(seconds):
        monkeypatch.setattr(loop, "LONGEST_CALL", seconds)
        grid = {"lr": np.linspace(0.3, 3, 40), "goal": 0.02, "epochs": 40, "backend": backend}
        result = sweep(*problem("sigmoid", 8, 5, dtype=torch.float32), **grid)
        assert len(set(result.table["epochs"])) > 3
        return result.weight

    assert weights(1e-9).equal(weights(1))


def test_torch_blocks_hold_a_bounded_number_of_rows(monkeypatch):
    sizes, run = [], loop.Training.run
    monkeypatch.setattr(blocks, "BLOCK_SIGNALS", 1000)
    monkeypatch.setattr(
        loop.Training, "run", lambda s, t, *rest: sizes.append(len(t)) or run(s, t, *rest)
    )
    sweep(*problem("sigmoid", 100), lr=[0.1] * 30, batch_size=None, epochs=1, backend="torch")
    assert sizes == [10, 10, 10]


def test_sparse_inputs():
    neuron, x, t = problem("sigmoid")
    assert_trials_are_fits(neuron, sparse.csr_array(x), t, lr=[0.1, 1], momentum=[0, 0.5], epochs=3)


def test_each_trial_stops_for_its_own_reason(engine, device):
    neuron = Neuron.from_weights([0], 0, "identity", dtype=torch.float64, device=device)
    grid = {"lr": [1e-3, 0.3, 0.5, 1.5, 1e200], "goal": 1e-6, "epochs": 12}
    result = assert_trials_are_fits(neuron, [[1]], [1], **grid, **engine)
    ends = [(trial["stop"], trial["epochs"]) for trial in result.trials]
    assert ends == [
        ("max_epochs", 12),
        ("converged", 8),
        ("converged", 1),
        ("diverged", 4),
        ("diverged", 0),
    ]
    assert [trial["trial"] for trial in result.ranked()][:3] == [2, 1, 0]
    assert result.best([1]).item() == 1


@pytest.mark.parametrize(("t", "stop"), [(AND, "converged"), (XOR, "cycling")])
def test_perceptrons_stop_with_exact_ties(t, stop, dtype):
    neuron = Neuron.from_weights([0.3, -0.9], 0.7, "step", dtype=dtype)
    result = assert_trials_are_fits(neuron, GATE, t, 1e-5, lr=np.arange(1, 10) / 10, shuffle=False)
    assert {trial["stop"] for trial in result.trials} == {stop}
    assert len({trial["epochs"] for trial in result.trials}) > 1
    learned = {result.neuron(i)(GATE).flatten().tolist() == t for i in range(9)}
    assert learned == {stop == "converged"}


@pytest.fixture(scope="module")
def ranked():
    neuron, x, t = problem("identity", 60)
    grid = {
        "lr": [0.001, 0.05, 50],
        "momentum": [0, 0.5],
        "weight_decay": [0, 0.3],
        "seed": [0, 1, 2],
    }
    return (
        sweep(neuron, x[:40], t[:40], validation=(x[40:], t[40:]), epochs=3, **grid),
        x[40:],
        t[40:],
    )


def test_ranking_is_on_validation_rows(ranked):
    result, x, t = ranked
    losses = [trial["val_loss"] for trial in result.ranked(24)]
    assert losses == sorted(losses)
    assert losses[0] == pytest.approx(0.5 * ((result.best(x).detach().numpy() - t) ** 2).mean())
    assert {trial["stop"] for trial in result.ranked()[24:]} == {"diverged"}
    assert "36 trials (12 diverged, 24 max_epochs)" in str(result)


def test_the_mean_and_spread_over_seeds(ranked):
    result = ranked[0]
    rows, shared = result.over_seeds(), ("lr", "momentum", "weight_decay")
    for row in rows[:8]:
        losses = [t["val_loss"] for t in result.trials if all(t[k] == row[k] for k in shared)]
        assert row["val_loss"] == pytest.approx(statistics.mean(losses))
        assert row["val_loss_std"] == pytest.approx(statistics.stdev(losses))
    lrs, momenta, values = result.heat()
    assert (lrs.tolist(), momenta.tolist()) == ([0.001, 0.05, 50], [0, 0.5])
    assert values[1, 0] == min(r["val_loss"] for r in rows if (r["lr"], r["momentum"]) == (0.05, 0))
    assert np.isnan(values).tolist() == [[False] * 2, [False] * 2, [True] * 2]


def test_csv_and_json_hold_the_ranked_trials(ranked):
    result = ranked[0]
    parsed = json.loads(result.to_json(), parse_constant=pytest.fail)
    assert parsed["trials"] == result.ranked()
    rows = list(csv.DictReader(io.StringIO(result.to_csv())))
    assert [float(row["loss"]) for row in rows] == [trial["loss"] for trial in result.ranked()]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"lr": [0.1] * 1000, "seed": range(10**9)}, "1,000,000,000,000 trials"),
        ({"lr": []}, "lr is an empty list"),
        ({"momentum": [0.5, 1.5]}, "momentum must be"),
        ({"epochs": [1, 2]}, "epochs must be a whole number"),
    ],
)
def test_a_bad_grid_is_refused(grid, message):
    with pytest.raises(ValueError, match=message):
        sweep(Neuron(2), GATE, AND, **grid)


@pytest.mark.parametrize("train", [fit, lambda *a, **k: sweep(*a, lr=[0.1, 0.2, 0.3, 0.4], **k)])
def test_a_memory_map_is_not_copied(train, tmp_path):
    neuron, x, t = problem("sigmoid", 50_000, 100, dtype=torch.float32)
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    train(neuron, mapped, t, epochs=1)
    tracemalloc.start()
    train(neuron, mapped, t, epochs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10
