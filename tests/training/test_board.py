"""What TensorBoard reads back."""

import html
import io
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from markdown import markdown
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.plugins.hparams.metadata import (
    SESSION_START_INFO_TAG,
    parse_session_start_info_plugin_data,
)
from tensorboard.summary.writer.record_writer import RecordWriter

from tests.common import GATE, LECTURE, XOR, fail_at_epoch, flat, problem
from torch_neuron import DivergenceError, Network, Neuron, compare, fit, sweep, train_table


def read(folder):
    return EventAccumulator(str(folder), {"scalars": 0, "histograms": 0}).Reload()


def curve(folder, tag):
    return {event.step: event.value for event in read(folder).Scalars(tag)}


def hparams(folder):
    content = read(folder).PluginTagToContent("hparams")[SESSION_START_INFO_TAG]
    found = parse_session_start_info_plugin_data(content).hparams
    return {name: getattr(value, value.WhichOneof("kind")) for name, value in found.items()}


def test_the_lectures_graph_has_all_sixteen_iterations(tmp_path, engine, device):
    run = fit(
        Neuron.from_weights([0.4, -0.1], dtype=torch.float64, device=device),
        [[1, 1]],
        [1],
        log_dir=tmp_path,
        **LECTURE,
        **engine,
    )
    delta = curve(run.log_dir, "train/delta")
    assert list(delta) == list(range(1, 17))
    assert [delta[i] for i in (1, 15, 16)] == pytest.approx([0.104031064, 0.001071226, 0.00081804])
    assert curve(run.log_dir, "weights/w2")[15] == pytest.approx(1.505058273)
    assert (
        hparams(run.log_dir).items() >= (LECTURE | {"rule": "delta", "stop": "converged"}).items()
    )


def test_runs_in_one_folder_never_mix(tmp_path):
    runs = [fit(Neuron(2), GATE, XOR, epochs=epochs, log_dir=tmp_path) for epochs in (3, 2, 4)]
    assert sorted(tmp_path.iterdir()) == sorted(run.log_dir for run in runs)
    assert [len(read(run.log_dir).Scalars("train/loss")) for run in runs] == [3, 2, 4]


def test_many_weights_get_histograms_and_validation_its_curves(tmp_path):
    neuron, x, t = problem("sigmoid", rows=40, inputs=30)
    t = t.round()
    run = fit(neuron, x, t, epochs=1000, validation=(x[:9], t[:9]), log_dir=tmp_path)
    last = read(run.log_dir).Histograms("weights")[-1]
    assert (last.step, sum(last.histogram_value.bucket)) == (1000, 30)
    assert last.histogram_value.max == flat(neuron)[0, :30].max()
    for tag, column in {"validation/loss": "val_loss", "train/accuracy": "accuracy"}.items():
        np.testing.assert_allclose(
            list(curve(run.log_dir, tag).values()), run.history[column], 1e-6
        )


def test_a_long_run_is_thinned_but_its_history_is_whole(tmp_path):
    run = fit(Neuron(2), GATE, XOR, epochs=200_001, backend="numba", log_dir=tmp_path)
    steps = [event.step for event in read(run.log_dir).Scalars("train/loss")]
    assert steps == sorted(set(steps)) and (steps[0], steps[-1]) == (1, 200_001)
    assert 100 < len(steps) < 1300
    assert run.history["epoch"].tolist() == list(range(1, 200_002))


def test_a_resumed_run_carries_the_step_on(tmp_path):
    neuron = Neuron(2)
    run = fit(
        neuron, GATE, XOR, epochs=2, log_dir=tmp_path, resume=fit(neuron, GATE, XOR, epochs=3)
    )
    assert list(curve(run.log_dir, "train/loss")) == [4, 5]


def test_the_log_is_complete_after_divergence(tmp_path):
    with pytest.raises(DivergenceError) as caught:
        fit(Neuron.from_weights([0], None, "identity"), [[1]], [1], lr=3, log_dir=tmp_path)
    assert list(curve(caught.value.run.log_dir, "train/error").values()) == [1, 2, 4, 8]
    assert hparams(caught.value.run.log_dir)["stop"] == "diverged"


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_the_log_is_complete_after_an_exception(error, tmp_path, monkeypatch):
    fail_at_epoch(monkeypatch, 7, error)
    neuron, twin = Neuron(2, seed=0), Neuron(2, seed=0)
    with pytest.raises(error):
        fit(neuron, GATE, XOR, log_dir=tmp_path)
    monkeypatch.undo()
    fit(twin, GATE, XOR, epochs=7)
    assert (flat(neuron) == flat(twin)).all()
    (folder,) = tmp_path.iterdir()
    assert list(curve(folder, "train/loss")) == list(range(1, 8))


def test_a_full_disk_ends_the_log_and_not_the_run(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "open", full)
    with pytest.warns(UserWarning, match="ends early.*No space"):
        assert fit(Neuron(2), GATE, XOR, epochs=7, backend="torch", log_dir=tmp_path).epochs == 7


def test_it_opens_on_the_lectures_graph_and_not_on_single_dots(tmp_path):
    run = fit(Neuron.from_weights([0.4, -0.1]), [[1, 1]], [1], log_dir=tmp_path, **LECTURE)
    tags = sorted(read(run.log_dir).Tags()["scalars"])
    assert curve(run.log_dir, tags[0]) == curve(run.log_dir, "train/delta")
    unfolded = list(dict.fromkeys(tag.split("/")[0] for tag in tags))[:2]
    for tag in tags:
        assert len(curve(run.log_dir, tag)) >= 15 or tag.split("/")[0] not in unfolded
    assert curve(run.log_dir, "trained/epochs") == {15: 15}


def test_the_file_is_what_tensorboards_own_writer_makes(tmp_path):
    run = fit(Neuron(2), GATE, XOR, epochs=30, log_dir=tmp_path)
    (file,) = run.log_dir.iterdir()
    rewritten = io.BytesIO()
    for record in RawEventFileLoader(str(file)).Load():
        RecordWriter(rewritten).write(record)
    assert len(file.read_bytes()) > 3000 and rewritten.getvalue() == file.read_bytes()


def test_compare_logs_both_runs_and_their_difference(tmp_path, device):
    neuron, x, t = problem("tanh", dtype=torch.float32, device=device)
    both = compare(neuron, x, t, lr=0.5, momentum=0.9, epochs=9, log_dir=tmp_path, log_name="a")
    assert (both.manual.log_dir.name, both.autograd.log_dir.name) == ("a manual", "a autograd")
    names = "w1", "w2", "w3", "b"
    gaps = np.max([abs(both.manual.history[n] - both.autograd.history[n]) for n in names], 0)
    assert gaps.any()
    assert curve(both.autograd.log_dir, "difference/weights") == dict(enumerate(gaps, 1))


@pytest.mark.parametrize(
    ("model", "settings", "name"),
    [
        (Neuron(2), {}, "2-1 sigmoid"),
        (Neuron(2, 1, "step", bias=False), {"rule": "hebb"}, "2-1 step rule=hebb bias=False"),
        (Neuron(2), {"lr": 0.45, "batch_size": None}, "2-1 sigmoid lr=0.45 batch_size=all"),
        (Network(2, 3, 1, hidden_activation="tanh"), {"seed": 1}, "2-3-1 tanh-sigmoid seed=1"),
        (Neuron(2), {"optimizer": "lbfgs"}, "2-1 sigmoid optimizer=lbfgs"),
        (Neuron(2), {"log_name": "δ, first try"}, "δ, first try"),
    ],
)
def test_a_name_says_what_sets_a_run_apart(model, settings, name, tmp_path):
    runs = [fit(model, GATE, XOR, log_dir=tmp_path, **settings) for _ in range(2)]
    assert [run.log_dir for run in runs] == [tmp_path / name, tmp_path / f"{name} (2)"]


@pytest.mark.parametrize("train", [fit, compare, sweep])
@pytest.mark.parametrize("name", ["", "..", "../up", "a\\b", "a\nb", "é" * 101, 3])
def test_a_name_must_be_one_folder(train, name, tmp_path):
    with pytest.raises(ValueError, match="log_name"):
        train(Neuron(2), GATE, XOR, log_dir=tmp_path / "runs", log_name=name)
    assert not list(tmp_path.iterdir())


def test_a_name_needs_a_log():
    with pytest.raises(ValueError, match="needs a log_dir"):
        fit(Neuron(2), GATE, XOR, log_name="first")


@pytest.mark.parametrize("settings", [{"batch_size": None}, {"optimizer": "lbfgs"}])
def test_a_full_batch_is_shown_as_its_rows(settings, tmp_path):
    shown = hparams(fit(Neuron(2), GATE, XOR, log_dir=tmp_path, **settings).log_dir)
    assert shown["batch_size"] == 4
    assert ("lr" in shown) == (shown["optimizer"] == "sgd")


def test_a_network_logs_each_layers_weights_and_delta(tmp_path, device):
    net, x, t = problem("sigmoid", hidden=(4, 2), hidden_activation="tanh", device=device)
    run = fit(net, x, t, epochs=5, log_dir=tmp_path)
    assert hparams(run.log_dir)["hidden"] == "4 tanh, 2 tanh"

    # δ is −∂loss/∂z, which autograd finds without our backward pass.
    y, each_z = torch.tensor(x, device="cpu"), []
    for layer in net.cpu():
        each_z.append(layer.z(y))
        y = layer.formulas.f(each_z[-1])
    loss = ((torch.tensor(t, device="cpu") - y) ** 2).sum() / 2
    deltas = torch.autograd.grad(loss, each_z)
    for name, layer, delta in zip(["h1", "h2", "output"], net, deltas, strict=True):
        assert curve(run.log_dir, f"delta/{name}")[5] == pytest.approx(delta.abs().mean().item())
        weights = read(run.log_dir).Histograms(f"weights/{name}")[-1].histogram_value
        assert (sum(weights.bucket), weights.max) == (layer.weight.numel(), layer.weight.max())


def page(folder, tag):
    """The HTML of a text, by the library that TensorBoard uses."""
    (event,) = read(folder).Tensors(tag)
    return markdown(event.tensor_proto.string_val[0].decode(), extensions=["tables"])


def test_a_tables_run_has_its_report_and_confusion_matrix_as_plain_text(tmp_path):
    labels = ["*a* [b](c)", "<img src=x>|d"]
    table = {"<i>x</i>": np.arange(60), "y": np.repeat(labels, [20, 40])}
    model = train_table(table, weight_decay=0.5, log_dir=tmp_path)
    assert model.run.log_dir.name == "table weight_decay=0.5"

    report = re.fullmatch(
        "<pre><code>([^<]*)</code></pre>", page(model.run.log_dir, "table/report")
    )
    assert html.unescape(report[1]).split() == str(model).split()
    matrix = page(model.run.log_dir, "table/confusion_matrix")
    cells = re.findall("<td>(?:<strong>)?([^<]*)", matrix)
    (a, b), (c, d) = model.held_out.confusion
    assert [*map(html.unescape, cells)] == [*map(str, [labels[0], a, b, labels[1], c, d])]
    assert "<img" not in matrix and "<a" not in matrix


def logged_trials(result):
    return {int(hparams(folder)["trial"]): folder for folder in result.log_dir.iterdir()}


def test_a_sweep_logs_its_best_trials(tmp_path, engine, device):
    neuron, x, t = problem("sigmoid", 8, device=device)
    grid = {"lr": [0.01, 0.1, 1], "seed": [1, 2], "epochs": 4, "validation": (x[:5], t[:5])}
    result = sweep(neuron, x, t, log_dir=tmp_path, log_name="s", log_best=3, **grid, **engine)
    folders = logged_trials(result)
    assert len(folders) == 3
    for rank, row in enumerate(result.ranked(3), 1):
        folder = folders[row["trial"]]
        name = f"rank={rank} trial={row['trial']} lr={row['lr']:g} seed={row['seed']}"
        assert folder == tmp_path / "s" / name
        assert (hparams(folder)["lr"], hparams(folder)["seed"]) == (row["lr"], row["seed"])
        assert curve(folder, "trained/loss") == {4: np.float32(row["loss"])}
        assert list(curve(folder, "validation/loss")) == [1, 2, 3, 4]
        assert curve(folder, "validation/loss")[4] == pytest.approx(row["val_loss"])


CHAOTIC = np.linspace(3, 5, 8)


@pytest.mark.parametrize(
    ("hidden", "settings"),
    [
        ((), {"lr": CHAOTIC}),
        ((), {"lr": CHAOTIC, "keep": "average"}),
        ((), {"lr": CHAOTIC, "batch_size": 2}),
        ((), {"lr": 4, "seed": range(8)}),
        ((), {"lr": 4, "seed": range(5)}),  # So few trials are trained one after another.
        ((2,), {"lr": CHAOTIC, "seed": [0, 1], "fresh_weights": True}),
        ((2,), {"lr": [3, 4, 5]}),
        ((2,), {"lr": CHAOTIC, "backend": "torch", "shuffle": False}),
    ],
)
def test_the_logged_trial_is_the_ranked_one_although_rounding_grows(hidden, settings, tmp_path):
    model, x, t = problem("sigmoid", rows=60, hidden=hidden)
    settings = {"rule": "logistic", "momentum": 0.5, "epochs": 30} | settings
    unlogged = sweep(model, 6 * x, t, **settings)
    nudged = sweep(model, 6 * x + 1e-14, t, **settings)
    assert np.median((nudged.weight - unlogged.weight).abs().amax((1, 2))) > 1e-3

    result = sweep(model, 6 * x, t, log_dir=tmp_path, log_best=3, **settings)
    assert result.trials == unlogged.trials and torch.equal(result.weight, unlogged.weight)
    folders = logged_trials(result)
    for row in result.ranked(3):
        folder = folders[row["trial"]]
        assert curve(folder, "train/loss")[30] == np.float32(row["loss"])
        weights = result.weight[row["trial"], 0].numpy()
        assert curve(folder, "weights/w1")[30] == np.float32(weights[0])
        if hidden:  # A histogram keeps all the digits of float64.
            logged = read(folder).Histograms("weights/output")[-1].histogram_value
            assert (logged.min, logged.max) == (weights.min(), weights.max())


def test_each_logged_trial_ends_at_its_own_last_epoch(tmp_path):
    neuron = Neuron.from_weights([0], None, "identity")
    result = sweep(neuron, [[1]], [1], lr=[1e-4, 0.5, 1, 3], goal=1e-6, log_dir=tmp_path)
    assert [row["stop"] for row in result.trials] == ["max_epochs", *["converged"] * 2, "diverged"]
    for trial, folder in logged_trials(result).items():
        epochs = range(1, result.trials[trial]["epochs"] + 1)
        errors = [abs(1 - result.trials[trial]["lr"]) ** epoch for epoch in epochs]
        assert curve(folder, "train/error") == pytest.approx(dict(zip(epochs, errors, strict=True)))
    assert not list(sweep(neuron, [[1]], [1], log_dir=tmp_path, log_best=0).log_dir.iterdir())
