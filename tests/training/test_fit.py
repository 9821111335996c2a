"""What `fit` keeps, why it stops, and what it refuses."""

import copy
import math
import pickle
import random
import tracemalloc

import numpy as np
import pytest
import torch
from scipy import sparse

from tests.common import AND, GATE, LECTURE, XOR, every_update, flat, oracle, problem
from torch_neuron import DivergenceError, Neuron, fit, measure, sweep


def test_keep_average_is_the_mean_after_every_update(engine, device):
    neuron, x, t = problem("sign", device=device)
    expected = np.mean(list(oracle(neuron, x, t[:, 0], "perceptron", 0.1, 3)), 0)
    fit(neuron, x, t, epochs=3, shuffle=False, keep="average", **engine)
    np.testing.assert_allclose(flat(neuron)[0], expected, atol=1e-14)


@pytest.mark.parametrize("held_out", [False, True])
def test_keep_best_is_the_epoch_with_fewest_mistakes(held_out):
    neuron, x, t = problem("step", rows=60)
    judge = problem("step", rows=60, seed=1)[1:] if held_out else (x, t)
    run = fit(neuron, x, t, epochs=40, keep="best", validation=judge if held_out else None)
    path = np.array(run.history[["w1", "w2", "w3", "b"]].tolist())
    right = ((judge[0] @ path[:, :3].T + path[:, 3] > 0) == judge[1]).mean(0)
    assert right.max() > right[-1]
    assert flat(neuron)[0].tolist() == path[right.argmax()].tolist()
    if held_out:
        assert run.history["val_accuracy"].tolist() == right.tolist()
        assert run.validation.accuracy == right.max()


def test_the_history_is_of_rows_as_they_were_met(engine, device):
    neuron = Neuron.from_weights([0.0], None, "identity", device=device)
    run = fit(neuron, [[1], [2]], [2, 7], lr=0.25, epochs=1, shuffle=False, **engine)
    # The errors are 2 − 0, and then 7 − 2·0.5.
    assert run.history.tolist() == [(1, (2 + 18) / 2, 6, 6, 2, 3.5)]
    assert (run.scores.loss, run.scores.error, run.scores.accuracy) == (1.5**2 / 4, 1.5, None)


@pytest.mark.parametrize("activation", ["sigmoid", "sign"])
def test_class_indices_train_one_output_each(activation, engine, device):
    neuron, x, _ = problem(activation, outputs=3, device=device)
    twin, classes = copy.deepcopy(neuron), np.arange(12) % 3
    run = fit(neuron, x, classes, epochs=2, **engine)
    fit(twin, x, np.where(np.eye(3)[classes], 1, neuron.formulas.low), epochs=2, **engine)
    assert (flat(neuron) == flat(twin)).all()
    assert run.scores.accuracy == (neuron.net(x).argmax(1).cpu().numpy() == classes).mean()


def test_a_sample_weight_of_two_is_a_repeated_row(engine, device):
    neuron, x, t = problem("tanh", rows=3, device=device)
    twin, settings = copy.deepcopy(neuron), {"batch_size": None, "epochs": 3} | engine
    run = fit(neuron, x, t, sample_weight=[2, 0, 1], **settings)
    repeated = fit(twin, x[[0, 0, 2]], t[[0, 0, 2]], **settings)
    np.testing.assert_allclose(flat(neuron), flat(twin), atol=1e-15)
    np.testing.assert_allclose(run.history["loss"], repeated.history["loss"], atol=1e-15)


def test_a_row_of_weight_zero_cannot_spoil_the_loss(engine, device):
    neuron = Neuron.from_weights([10], None, "identity", dtype=torch.float32, device=device)
    run = fit(neuron, [[1], [1e19]], [10, 0], sample_weight=[1, 0], epochs=1, **engine)
    assert run.scores.loss == run.history["loss"][0] == 0


@pytest.mark.parametrize("frozen", ["weight", "bias"])
def test_a_frozen_parameter_stays_frozen(frozen, engine, device):
    neuron, x, t = problem("sigmoid", device=device)
    getattr(neuron, frozen).requires_grad_(False)
    before = flat(neuron)
    fit(neuron, x, t, epochs=2, momentum=0.5, weight_decay=0.1, **engine)
    assert (flat(neuron) == before)[0].tolist() == [frozen == "weight"] * 3 + [frozen == "bias"]


@pytest.mark.parametrize("lr", [1, 0.1, 0.3])
def test_xor_cycles(lr, engine, dtype, device):
    neuron = Neuron.from_weights([0, 0], 0, "step", dtype=dtype, device=device)
    run = fit(neuron, GATE, XOR, lr=lr, shuffle=False, **engine)
    assert (run.stop, run.epochs) == ("cycling", 3)
    assert "separab" in str(run)


def test_a_cycle_longer_than_an_epoch_is_found():
    x, t = [[-1, 2], [3, 1], [2, -2], [-3, -3], [1, 1]], [1, 1, 0, 1, 0]
    run = fit(Neuron.from_weights([0, 0], 0, "step"), x, t, lr=1, shuffle=False, epochs=10**4)
    states = run.history[["w1", "w2", "b"]].tolist()
    assert run.stop == "cycling" and states[-1] != states[-2] and states[-1] in states[:-2]
    assert fit(Neuron(2, 1, "step", seed=0), x, t, epochs=50).stop == "max_epochs"


@pytest.mark.parametrize("keep", ["last", "best", "average"])
def test_converged_is_only_said_of_the_weights_returned(keep):
    clean_but_not_done = converged = 0
    for seed in range(25):
        neuron = Neuron(2, 1, "step", seed=seed)
        settings = {"momentum": 0.9, "weight_decay": 0.01, "keep": keep, "epochs": 15, "seed": seed}
        run = fit(neuron, GATE, AND, validation=(GATE, XOR), backend="numba", **settings)
        clean_but_not_done += (run.history["updates"][:-1] == 0).any()
        if run.stop == "converged":
            converged += 1
            assert neuron(GATE).flatten().tolist() == AND
    assert clean_but_not_done and converged


def test_zero_weights_do_not_meet_a_perceptron_loss_goal():
    neuron = Neuron.from_weights([0, 0], 0, "step")
    assert fit(neuron, GATE, AND, goal=1e-6).epochs > 0


@pytest.mark.parametrize("settings", [{}, {"rule": "margin"}, {"rule": "margin", "margin": 0.01}])
def test_xor_never_converges_under_a_goal_on_the_loss(settings):
    run = fit(Neuron(2, 1, "step", seed=0), GATE, XOR, goal=0.1, epochs=20, **settings)
    assert run.scores.loss < 0.1 and run.stop == "max_epochs"


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("linear", [1, 0.75, 0.5, 0.25]),
        ("inverse", [1, 1 / 2, 1 / 3, 1 / 4]),
        ("exponential", [1, 0.1**0.5, 0.1, 0.1**1.5]),
    ],
)
def test_a_schedule_scales_lr_and_leaves_the_previous_change(schedule, factors, engine, device):
    neuron = Neuron.from_weights([0], None, "identity", dtype=torch.float64, device=device)
    run = fit(neuron, [[1]], [1], lr=0.5, momentum=0.5, epochs=4, schedule=schedule, **engine)
    w = change = 0
    for factor, found in zip(factors, run.history["w1"], strict=True):
        change = 0.5 * factor * (1 - w) + 0.5 * change
        w += change
        assert found == pytest.approx(w, abs=1e-15)


@pytest.mark.parametrize("keep", ["last", "best"])
def test_patience_stops_when_the_validation_loss_no_longer_falls(keep, engine, device):
    neuron = Neuron.from_weights([0], None, "identity", device=device)
    # The weight goes 0.5, 0.75, 0.875, …, and the validation row wants 0.8.
    settings = {"lr": 0.5, "patience": 3, "keep": keep} | engine
    run = fit(neuron, [[1]], [1], validation=([[1]], [0.8]), **settings)
    assert (run.stop, run.epochs) == ("plateau", 5)
    assert neuron.weight.item() == {"last": 1 - 0.5**5, "best": 0.75}[keep]


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "step", "identity", "softmax"])
def test_one_hot_targets_and_class_indices_have_the_same_scores(activation):
    neuron, x, _ = problem(activation, 30, outputs=3)
    classes = x.argmax(1)
    one_hot = np.where(np.eye(3)[classes], 1, neuron.formulas.off)
    scores = measure(neuron, x, one_hot)
    assert scores == measure(neuron, x, classes)
    assert scores.accuracy == (neuron.net(x).argmax(1).numpy() == classes).mean()


def test_rows_with_several_labels_are_right_only_if_every_output_is():
    layer = Neuron.from_weights(np.eye(2), -0.5, "step")
    assert measure(layer, GATE, [[0, 0], [0, 1], [1, 1], [1, 1]]).accuracy == 0.75


def test_soft_targets_have_no_accuracy():
    run = fit(Neuron.from_weights([0.5], -0.2), [[2]], [0.7], epochs=1)
    assert run.scores.accuracy is None and "accuracy" not in str(run)


@pytest.mark.parametrize("settings", [{}, {"batch_size": None}])
def test_class_indices_need_no_dense_targets(settings):
    x, classes = np.ones((20_000, 2)), np.arange(20_000) % 1000
    layer = Neuron(2, 1000, "softmax", dtype=torch.float64)
    fit(layer, x[:50], classes[:50], epochs=1, **settings)
    tracemalloc.start()
    fit(layer, x, classes, epochs=1, **settings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 1000 * 8 / 5


@pytest.mark.parametrize("goal_on", ["loss", "error", "delta"])
def test_a_goal_stops_at_the_first_epoch_that_meets_it(goal_on):
    start = Neuron.from_weights([0.4, -0.1], 0)
    run = fit(copy.deepcopy(start), GATE, AND, lr=2, goal=0.05, goal_on=goal_on, epochs=10**5)
    short = fit(start, GATE, AND, lr=2, epochs=run.epochs - 1)
    assert run.stop == "converged"
    assert getattr(run.scores, goal_on) < 0.05 <= getattr(short.scores, goal_on)


def test_a_small_delta_on_the_wrong_side_is_saturation(engine, device):
    neuron = Neuron.from_weights([-4, -4], device=device)
    run = fit(neuron, [[1, 1]], [1], **LECTURE, **engine)
    assert (run.stop, run.epochs) == ("saturated", 0)
    assert "logistic" in str(run)
    assert fit(neuron, [[1, 1]], [1], epochs=3, **engine).stop == "saturated"
    dead = Neuron.from_weights([-1], None, "relu", device=device)
    assert fit(dead, [[1]], [0.3], epochs=2, **engine).stop == "saturated"


def test_divergence_is_caught_while_still_finite(engine, dtype, device):
    neuron = Neuron.from_weights([0], None, "identity", dtype=dtype, device=device)
    with pytest.raises(DivergenceError, match="lower lr") as caught:
        fit(neuron, [[1]], [1], lr=3, **engine)  # the error doubles in each epoch
    run = pickle.loads(pickle.dumps(caught.value)).run
    assert (run.stop, run.epochs, neuron.weight.item()) == ("diverged", 4, 1 - 2**4)


@pytest.mark.parametrize(
    ("activation", "settings"),
    [
        ("identity", {"lr": 1e30}),
        ("identity", {"lr": 1e200}),
        ("sigmoid", {"lr": 1, "weight_decay": 2.5}),
        ("sigmoid", {"weight_decay": 1e200}),
        ("identity", {"rule": "hebb", "targets": None}),
    ],
)
def test_other_ways_to_diverge(activation, settings, stack_engine, dtype, device):
    neuron, x, t = problem(activation, dtype=dtype, device=device)
    with pytest.raises(DivergenceError):
        fit(neuron, x, **{"targets": t} | stack_engine | settings)
    assert np.abs(flat(neuron)).max() < 1e8


def test_an_lr_too_small_for_float32_changes_nothing(stack_engine, device):
    neuron, x, t = problem("sigmoid", dtype=torch.float32, device=device)
    before = flat(neuron)
    fit(neuron, x, t, lr=1e-200, momentum=0.9, epochs=3, **stack_engine)
    assert (flat(neuron) == before).all()


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize(("wild_x", "wild_t"), [(1e15, 1), (1, 1e15)])
def test_a_row_of_weight_zero_cannot_hide_divergence(wild_x, wild_t, layout, device):
    def diverged_after(x, t, sample_weight):
        neuron = Neuron.from_weights([0.5], None, "identity", dtype=torch.float32, device=device)
        with pytest.raises(DivergenceError) as caught:
            fit(neuron, layout(x), t, sample_weight=sample_weight, lr=3, epochs=20)
        return caught.value.run.epochs

    alone = diverged_after([[1.0]], [1], None)
    assert diverged_after([[1.0], [wild_x]], [1, wild_t], [1, 0]) == alone == 6


def test_large_right_weights_are_not_divergence():
    x = np.random.default_rng(0).normal(size=(50, 2)) * [1, 0.01]
    neuron = Neuron.from_weights([0, 0], None, "identity")
    fit(neuron, x, x @ [0, 1e9], lr=0.2, epochs=30_000)
    assert neuron.weight[0, 1].item() == pytest.approx(1e9)


def test_every_kind_of_input_gives_the_same_weights(tmp_path):
    neuron, x, t = problem("sigmoid", rows=40)
    x = (x * 10).round()
    expected = every_update(neuron, x, t, 1)[-1]
    wide = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.int16, (40, 5))
    wide[:, 1:4] = x
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")[:, 1:4]
    forms = x.tolist(), torch.tensor(x, requires_grad=True), x.astype(int), x.astype(">f4"), mapped
    packed = np.lib.format.open_memmap(
        tmp_path / "r.npy", "w+", [("id", "u1"), ("x", "f8", 3)], (40,)
    )
    packed["x"] = x
    for form in (
        *forms,
        packed["x"],
        x[::-1].copy()[::-1],
        sparse.coo_matrix(x),
        torch.tensor(x).half(),
    ):
        for backend in ("torch", "numba"):
            twin = copy.deepcopy(neuron)
            fit(twin, form, t[:, 0].tolist(), epochs=1, backend=backend)
            np.testing.assert_allclose(flat(twin), expected, atol=1e-12)


def test_a_boolean_memory_map_serves_the_loops_that_read_single_cells(tmp_path):
    neuron, x, t = problem("sigmoid", outputs=16)
    np.save(tmp_path / "x.npy", x > 0)
    mapped, numbers = np.load(tmp_path / "x.npy", mmap_mode="r"), (x > 0) * 1.0
    for batch_size in (1, 5):
        grid = {"lr": [0.1, 0.2, 0.3, 0.4], "epochs": 2, "batch_size": batch_size}
        witness = sweep(neuron, numbers, t, method="autograd", **grid).weight
        np.testing.assert_allclose(sweep(neuron, mapped, t, **grid).weight, witness, atol=1e-12)


def test_a_step_too_large_to_take_is_harmless_while_delta_is_zero(engine, device):
    neuron = Neuron.from_weights([1], dtype=torch.float32, device=device)
    run = fit(neuron, [[1e18], [1e18]], [1, 1], lr=1000, epochs=2, **engine)
    assert (run.stop, neuron.weight.item()) == ("max_epochs", 1)


def test_the_caller_is_left_alone(engine, device):
    neuron, x, t = problem("tanh", device=device)

    def world():
        states = random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()
        return pickle.dumps((x, t, states, torch.get_num_threads(), np.geterr()))

    before, weights = world(), flat(neuron)
    with torch.inference_mode():
        fit(neuron, x, t[:, ::-1], epochs=2, momentum=0.5, shuffle=False, **engine)
    assert world() == before and neuron.weight.grad is None
    assert (flat(neuron) != weights).all()


@pytest.mark.parametrize("form", [np.asarray, torch.from_numpy])
def test_contiguous_inputs_are_not_copied(form):
    neuron, x, t = problem("sigmoid", rows=50_000, inputs=100)
    fit(neuron, form(x), t, epochs=1)
    tracemalloc.start()
    run = fit(neuron, form(x), t, epochs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert run.backend == "numba" and peak < x.nbytes / 10


def test_a_classroom_problem_that_proves_long_moves_to_the_compiled_loop():
    neuron, twin = (Neuron.from_weights([0.4, -0.1], 0) for _ in range(2))
    assert fit(copy.deepcopy(neuron), GATE, AND, epochs=500).backend == "torch"
    assert fit(neuron, GATE, AND, epochs=600).backend == "numba"
    fit(twin, GATE, AND, epochs=600, backend="torch")
    np.testing.assert_allclose(flat(neuron), flat(twin), atol=1e-12)


@pytest.mark.parametrize("method", ["manual", "autograd"])
def test_a_callers_autocast_changes_nothing(method):
    neuron, x, t = problem("sigmoid", dtype=torch.float32)
    twin = copy.deepcopy(neuron)
    with torch.autocast("cpu"):
        run = fit(neuron, x, t, epochs=2, method=method)
    assert run.scores == fit(twin, x, t, epochs=2, method=method).scores


def test_a_sparse_average_under_decay_keeps_its_digits_in_float32():
    neuron, x, t = problem("sigmoid", 16_000, 5, dtype=torch.float32)
    settings = {"rule": "logistic", "keep": "average", "weight_decay": 0.006, "epochs": 1}
    twin = copy.deepcopy(neuron)
    fit(neuron, x, t, **settings)
    fit(twin, sparse.csr_array(x), t, **settings)
    np.testing.assert_allclose(flat(twin), flat(neuron), atol=2e-6)


def test_measure_scores_without_training():
    scores = measure(Neuron.from_weights([1, 1], -0.5, "step"), GATE, AND)
    assert (scores.mistakes, scores.accuracy, scores.loss) == (2, 0.5, 0.25)


def spoilt(value, rows=4):
    x = np.ones((rows, 2))
    x[rows - 2, 1] = value
    return x


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": spoilt(math.nan)}, "inputs has NaN in row 2, column 1"),
        ({"inputs": spoilt(-math.inf)}, "infinite value in row 2"),
        ({"inputs": spoilt(1e30)}, "too large for float32"),
        ({"inputs": spoilt(math.nan, 300_000)}, "NaN in row 299998, column 1"),
        ({"inputs": sparse.csr_array(spoilt(math.inf, 300_000))}, "infinite value in row 299998"),
        ({"inputs": np.ma.masked_equal(spoilt(7), 7)}, "NaN in row 2"),
        ({"inputs": [], "targets": []}, "no rows"),
        ({"inputs": [[1, 2], [3]]}, "ragged: row 1 has 1"),
        ({"inputs": [["a", "b"]]}, "not text"),
        ({"inputs": np.ones((4, 2)) * 1j}, "not complex"),
        ({"inputs": np.ones((4, 3))}, r"shape \(4, 3\).*2 input"),
        ({"targets": [0, 1]}, r"shape \(2,\), but 4 row"),
        ({"targets": [0, None, 1, 1]}, "targets has NaN in row 1"),
        ({"targets": [1, 1, -1, 1]}, "-1 in row 2.*sigmoid neuron outputs from 0 to 1.*'tanh'"),
        ({"neuron": Neuron(2, 1, "sign")}, "0 in row 0.*outputs -1 or 1"),
        ({"neuron": Neuron(2, 2), "targets": [0, 1, 2, 0]}, "class index, 0 to 1"),
        ({"neuron": Neuron(2).half()}, "float32 or float64"),
        ({"neuron": Neuron(2).requires_grad_(False)}, "nothing can learn"),
        ({"inputs": sparse.csr_array(([1.0], [2], [0, 1]), (1, 2))}, "entry outside its 2 col"),
        ({"inputs": sparse.csr_array(([1.0], [-1], [0, 1]), (1, 2))}, "entry outside its 2 col"),
        ({"rule": "hebb", "goal": 0.1}, "falls without end"),
        ({"targets": None}, "needs targets"),
        ({"rule": "perceptron"}, "cannot train a sigmoid.*on or off.*Use rule 'delta'"),
        ({"rule": "hebbian"}, "did you mean 'hebb'"),
        ({"lr": math.nan}, "lr must be a finite number"),
        ({"lr": 0}, "lr must be above 0"),
        ({"momentum": 1}, "momentum must be at least 0 and below 1"),
        ({"epochs": -1}, "epochs must be a whole number"),
        ({"batch_size": 0}, "batch_size"),
        ({"patience": 2}, "needs validation data"),
        ({"neuron": Neuron(2, 2, "softmax"), "targets": GATE}, "0 in row 0.*sum to 1"),
        ({"margin": 1}, "only to rule 'margin'"),
        ({"lr": 10**400}, "lr is too large"),
        ({"neuron": Neuron(2, 1, "step"), "rule": "margin", "margin": 1e200}, "too large for"),
        ({"keep": "pocket"}, "choose from last, best, average"),
        ({"momentun": 0.5}, "did you mean 'momentum'"),
        ({"method": "autograd", "backend": "numba"}, "only the manual method"),
        ({"backend": "triton", "inputs": sparse.csr_array(GATE)}, "'triton' cannot serve"),
        ({"validation": (spoilt(math.nan), AND)}, "validation inputs has NaN"),
        ({"validation": GATE}, "must be a pair"),
        ({"sample_weight": [1, -1, 1, 1]}, "sample_weight has -1 in row 1"),
        ({"log_dir": __file__}, "cannot log to"),
    ],
)
def test_bad_input_is_named_before_any_weight_changes(change, message):
    arguments = {"neuron": Neuron(2), "inputs": GATE, "targets": AND} | change
    before = flat(arguments["neuron"])
    with pytest.raises(ValueError, match=message):
        fit(**arguments)
    assert (flat(arguments["neuron"]) == before).all()
