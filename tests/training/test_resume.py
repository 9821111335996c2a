"""A run continued from its record ends bit for bit where an unbroken one does."""

import copy
import tempfile

import numpy as np
import pytest
from scipy import sparse

from tests.common import GATE, LECTURE, XOR, fail_at_epoch, flat, problem
from torch_neuron import Interrupted, Neuron, fit, load_run, save


def stored(model, run):
    with tempfile.TemporaryDirectory() as folder:
        save(model, f"{folder}/model", run)
        return load_run(f"{folder}/model")


def assert_same_end(neuron, x, t, first, total, **settings):
    twin = copy.deepcopy(neuron)
    whole = fit(twin, x, t, epochs=total, **settings)
    run = fit(neuron, x, t, epochs=first, **settings)
    run = fit(neuron, x, t, epochs=total - first, resume=stored(neuron, run))
    assert (flat(neuron) == flat(twin)).all()
    assert (run.stop, run.history.tolist()) == (whole.stop, whole.history.tolist())


@pytest.mark.parametrize("keep", ["last", "best", "average"])
def test_momentum_order_and_averaging_carry_on(keep, engine, dtype, device):
    neuron, x, t = problem("sigmoid", rows=5, dtype=dtype, device=device)
    assert_same_end(neuron, x, t, 2, 5, lr=3, momentum=0.9, weight_decay=0.01, keep=keep, **engine)


@pytest.mark.parametrize("batch_size", [1, 3])
def test_a_network_carries_on(batch_size, stack_engine, device):
    data = problem("softmax", 7, outputs=3, hidden=(4, 2), hidden_activation="relu", device=device)
    assert_same_end(*data, 2, 5, momentum=0.9, batch_size=batch_size, **stack_engine)


@pytest.mark.parametrize("keep", ["last", "best"])
def test_patience_starts_again_on_new_validation_rows(keep):
    neuron = Neuron.from_weights([0], None, "identity")
    run = fit(neuron, [[1]], [1], validation=([[1]], [0.8]), lr=0.5, patience=3, keep=keep)
    run = fit(neuron, [[1]], [1], validation=([[1]], [5]), resume=run, epochs=6)
    assert (run.stop, run.epochs) == ("max_epochs", 11)


def test_patience_counts_on():
    neuron, held_out = Neuron.from_weights([0], None, "identity"), ([[1]], [0.8])
    run = fit(neuron, [[1]], [1], validation=held_out, lr=0.5, patience=3, epochs=4)
    run = fit(neuron, [[1]], [1], validation=held_out, resume=stored(neuron, run))
    assert (run.stop, run.epochs) == ("plateau", 5)


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_sparse_rows(momentum, dtype):
    neuron, x, t = problem("sigmoid", rows=50, dtype=dtype)
    x = sparse.csr_array(x * (x > 0))
    assert_same_end(neuron, x, t, 3, 40, momentum=momentum, weight_decay=0.01, keep="average")


@pytest.mark.parametrize("first", [10, 205])
def test_across_the_move_to_the_compiled_loop(first):
    assert_same_end(*problem("sigmoid", rows=10), first, 220, momentum=0.5)


@pytest.mark.parametrize("first", [1, 2, 5])
def test_a_cycle_is_found_at_the_same_epoch(first):
    x, t = [[-1, 2], [3, 1], [2, -2], [-3, -3], [1, 1]], [1, 1, 0, 1, 0]
    neuron = Neuron.from_weights([9.3, -7], 5, "step")
    assert_same_end(neuron, x, t, first, 10**4, shuffle=False, lr=0.3)


def test_a_converged_run_has_nothing_left_to_do():
    neuron = Neuron.from_weights([0.4, -0.1])
    run = fit(neuron, [[1, 1]], [1], **LECTURE)
    assert fit(neuron, [[1, 1]], [1], resume=run).epochs == 15


@pytest.mark.parametrize("first", ["manual", "autograd"])
@pytest.mark.parametrize("second", ["manual", "autograd"])
def test_another_method_and_lr_keep_the_previous_change(first, second):
    neuron = Neuron.from_weights([0], None, "identity")
    run = fit(neuron, [[1]], [1], lr=0.5, momentum=0.5, epochs=1, method=first)
    fit(neuron, [[1]], [1], lr=0.1, method=second, resume=run)
    assert neuron.weight.item() == pytest.approx(0.5 + 0.1 * 0.5 + 0.5 * 0.5, abs=1e-15)


def test_after_ctrl_c(engine, device, monkeypatch):
    neuron, x, t = problem("tanh", rows=4, device=device)
    twin, settings = copy.deepcopy(neuron), {"momentum": 0.5, "keep": "average"} | engine
    settings["schedule"] = "linear"
    with monkeypatch.context() as patch, pytest.raises(Interrupted) as caught:
        fail_at_epoch(patch, 3, KeyboardInterrupt)
        fit(neuron, x, t, epochs=6, **settings)
    assert (caught.value.run.stop, caught.value.run.epochs) == ("interrupted", 3)
    fit(neuron, x, t, epochs=3, resume=stored(neuron, caught.value.run))
    fit(twin, x, t, epochs=6, **settings)
    assert (flat(neuron) == flat(twin)).all()


def test_validation_may_join_later():
    neuron = Neuron(2, seed=0)
    run = fit(neuron, GATE, XOR, validation=(GATE, XOR), resume=fit(neuron, GATE, XOR, epochs=2))
    assert np.isnan(run.history["val_loss"]).tolist() == [True, True, False, False]


def test_another_neuron_is_refused():
    run = fit(Neuron(2), GATE, XOR, epochs=1)
    with pytest.raises(
        ValueError, match="the run has gain=1.0, the neuron 2.0".replace(".", r"\.")
    ):
        fit(Neuron(2, gain=2), GATE, XOR, resume=run)
