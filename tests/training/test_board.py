"""What TensorBoard reads back."""

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import (
    SESSION_START_INFO_TAG,
    parse_session_start_info_plugin_data,
)

from tests.common import GATE, LECTURE, XOR, fail_at_epoch, flat, problem
from torch_neuron import DivergenceError, Neuron, fit, sweep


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
        Neuron.from_weights([0.4, -0.1], device=device),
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

    monkeypatch.setattr("torch_neuron.training.board.RecordWriter.write", full)
    with pytest.warns(UserWarning, match="ends early.*No space"):
        assert fit(Neuron(2), GATE, XOR, epochs=7, log_dir=tmp_path).epochs == 7


def test_a_sweep_logs_its_best_trials(tmp_path):
    result = sweep(
        *problem("sigmoid", 40),
        lr=[0.01, 0.1, 1],
        seed=[1, 2],
        epochs=4,
        log_dir=tmp_path,
        log_best=3,
    )
    assert len(list(result.log_dir.iterdir())) == 3
    for trial in result.ranked(3):
        (folder,) = result.log_dir.glob(f"trial-{trial['trial']}-*")
        assert (hparams(folder)["lr"], hparams(folder)["seed"]) == (trial["lr"], trial["seed"])
        assert curve(folder, "final/loss") == {4: pytest.approx(trial["loss"])}
