"""The hand-written update and autograd agree after every update, on every engine."""

import copy
import itertools
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from tests.common import ALL_PAIRS, PAIRS, every_update, flat, oracle, problem
from torch_neuron import Neuron, Settings, compare, fit, sweep
from torch_neuron.engines.contract import LOSS
from torch_neuron.training.fit import start_training
from torch_neuron.training.problem import check_problem

OPTIONS = list(itertools.product([True, False], [0, 0.6], [0, 0.1], [True, False]))
SHAPES = list(itertools.product([1, 4, None], [1, 3]))


def manual_backends(device):
    return ["torch", "numba"] if device == "cpu" else ["torch", "auto"]


def by_rule(rule):
    return {"rule": rule, "lr": 0.2, "margin": 0.3 * (rule == "margin")}


@pytest.mark.parametrize(("rule", "activation"), PAIRS)
def test_every_update_agrees_in_float64(rule, activation, device):
    """Each pair meets a sixth of the combinations, and each combination meets several pairs."""
    combinations = list(enumerate(itertools.product(OPTIONS, SHAPES)))
    random.Random(0).shuffle(combinations)
    for seed, (option, shape) in combinations[PAIRS.index((rule, activation)) % 6 :: 6]:
        (bias, momentum, weight_decay, shuffle), (batch_size, outputs) = option, shape
        neuron, x, t = problem(activation, 6, 3, outputs, seed, bias=bias, gain=0.7, threshold=0.1)
        settings = by_rule(rule) | {"momentum": momentum, "weight_decay": weight_decay}
        settings |= {"shuffle": shuffle, "batch_size": batch_size, "seed": seed}
        witness = every_update(neuron.to(device), x, t, 2, method="autograd", **settings)
        for backend in manual_backends(device):
            path = every_update(neuron, x, t, 2, backend=backend, **settings)
            np.testing.assert_allclose(path, witness, rtol=0, atol=1e-12, err_msg=f"{settings}")


@pytest.mark.parametrize(("rule", "activation"), ALL_PAIRS)
@pytest.mark.parametrize("batch_size", [1, 4])
def test_every_update_of_a_network_agrees(rule, activation, batch_size, device):
    """The depth, the sizes, and each hidden layer's activation and options are drawn at random."""
    rng = np.random.default_rng([ALL_PAIRS.index((rule, activation)), batch_size])
    for depth in range(4):
        sizes = [5, *rng.choice([1, 2, 5, 9, 19], depth).tolist()]
        last, _, t = problem(activation, 6, sizes[-1], 3, depth, gain=0.7, threshold=0.1)
        network = torch.nn.Sequential()
        for shape in itertools.pairwise(sizes):
            name = str(rng.choice(["sigmoid", "tanh", "relu", "identity"]))
            options = {"bias": rng.random() < 0.7, "gain": 1.3, "threshold": -0.1, "seed": depth}
            network.append(Neuron(*shape, name, dtype=torch.float64, **options))
            network[-1].weight.requires_grad_(rng.random() < 0.8)
        network.append(last).to(device)
        x, weight = rng.normal(size=(6, 5)) / 2, rng.integers(1, 3, 6)
        settings = by_rule(rule) | {"lr": 0.05, "momentum": 0.6, "weight_decay": 0.1}
        settings |= {"batch_size": batch_size, "schedule": "linear"}
        witness = every_update(network, x, t, 2, weight, method="autograd", **settings)
        for backend in manual_backends(device):
            path = every_update(network, x, t, 2, weight, backend=backend, **settings)
            np.testing.assert_allclose(path, witness, rtol=1e-12, atol=1e-12, err_msg=f"{network}")


@pytest.mark.parametrize("batch_size", [1, 5])
def test_a_network_follows_a_plain_pytorch_loop(batch_size, stack_engine, dtype, device):
    """This witness shares nothing with the product: not a layer, a loss or a tie rule."""
    options = {"hidden": (20, 6), "hidden_activation": "tanh", "dtype": dtype, "device": device}
    network, x, t = problem("softmax", 10, outputs=4, **options)
    linears = [torch.nn.Linear(*layer.weight.shape[::-1]).double() for layer in network]
    for linear, layer in zip(linears, network, strict=True):
        linear.load_state_dict(layer.state_dict())
    plain = torch.nn.Sequential(
        linears[0], torch.nn.Tanh(), linears[1], torch.nn.Tanh(), linears[2]
    )
    optimizer = torch.optim.SGD(plain.parameters(), lr=0.05, momentum=0.9)
    batches = zip(torch.tensor(x).split(batch_size), torch.tensor(t).split(batch_size), strict=True)
    for inputs, classes in list(batches) * 2:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(plain(inputs), classes).backward()
        optimizer.step()

    settings = {
        "lr": 0.05,
        "momentum": 0.9,
        "epochs": 2,
        "shuffle": False,
        "batch_size": batch_size,
    }
    run = fit(network, x, t, **settings, **stack_engine)
    close = {"rtol": 0, "atol": 1e-13 if dtype == torch.float64 else 1e-5}
    for ours, theirs in zip(network.parameters(), plain.parameters(), strict=True):
        np.testing.assert_allclose(ours.tolist(), theirs.tolist(), **close)
    loss = torch.nn.functional.cross_entropy(plain(torch.tensor(x)), torch.tensor(t))
    np.testing.assert_allclose(run.scores.loss, loss.item(), **close)


@pytest.mark.parametrize(("rule", "activation"), PAIRS)
def test_float32_stays_within_its_rounding_of_float64(rule, activation, engine, device):
    """An update rounds each weight by at most about 2 eps of the largest, which momentum repeats
    1/(1 − momentum) times. At this lr no step amplifies an earlier error, so the errors only add.
    """
    neuron, x, t = problem(activation, 8, 3, 2, dtype=torch.float32, device=device)
    x, t, settings = x.astype("f"), t.astype("f"), by_rule(rule) | {"momentum": 0.5}
    path = every_update(neuron, x, t, 2, **settings, **engine)
    truth = every_update(neuron.double(), x, t, 2, method="autograd", **settings)
    updates = np.arange(1, len(path) + 1)
    bound = updates * 2 * np.finfo("f").eps * np.abs(truth).max() / (1 - 0.5)
    assert (np.abs(path - truth).max((1, 2)) <= bound).all()
    assert np.abs(truth[-1] - truth[0]).max() > 1000 * bound[-1]


@pytest.mark.parametrize(("rule", "activation"), PAIRS)
def test_engines_follow_a_naive_loop(rule, activation, engine, device):
    neuron, x, t = problem(activation, 7, gain=1.3, threshold=-0.2, device=device)
    settings = by_rule(rule) | {"momentum": 0.4, "weight_decay": 0.05}
    expected = list(oracle(neuron, x, t[:, 0], epochs=2, **settings))
    path = every_update(neuron, x, t, 2, shuffle=False, **settings, **engine)
    np.testing.assert_allclose(path[:, 0], expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("activation", [name for rule, name in PAIRS if rule == "hebb"])
def test_hebb_without_targets_agrees(activation, engine, device):
    neuron, x, _ = problem(activation, 5, outputs=2, device=device)
    witness = every_update(neuron, x, None, 1, rule="hebb", method="autograd")
    y = neuron(x[:1]).numpy(force=True)
    first = every_update(neuron, x, None, 1, rule="hebb", shuffle=False, **engine)[0]
    np.testing.assert_allclose(first, flat(neuron) + 0.1 * y.T * [*x[0], 1], atol=1e-15)
    path = every_update(neuron, x, None, 1, rule="hebb", **engine)
    np.testing.assert_allclose(path, witness, rtol=0, atol=1e-12)


@given(
    pair=st.sampled_from(ALL_PAIRS).filter(lambda pair: pair[0] in ("logistic", "perceptron")),
    rows=st.integers(1, 30),
    inputs=st.sampled_from([1, 3, 4, 5, 16, 17, 128, 131]),
    outputs=st.sampled_from([2, 3, 4, 9, 17]),
    hidden=st.sampled_from([(), (), (1,), (7,), (33, 5)]),
    batch_size=st.sampled_from([1, 1, 2, 7, None]),
    momentum=st.sampled_from([0, 0.8]),
    weight_decay=st.sampled_from([0, 0.2, 10]),
    keep=st.sampled_from(["last", "best", "average"]),
    weighted=st.booleans(),
    layout=st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array]),
)
def test_whole_runs_and_their_records_agree(
    pair, rows, inputs, outputs, hidden, weighted, layout, **rest
):
    neuron, x, t = problem(pair[1], rows, inputs, outputs, seed=rows, hidden=hidden)
    rng = np.random.default_rng(rows)
    x[rng.random(x.shape) < 0.5] = 0
    weight = np.append(1, rng.integers(0, 3, rows - 1)) if weighted else None
    rest |= {"rule": pair[0], "epochs": 3, "sample_weight": weight}
    twin = copy.deepcopy(neuron)
    run = fit(neuron, layout(x), t, backend="numba", validation=(layout(x[:3]), t[:3]), **rest)
    witness = fit(twin, x, t, method="autograd", validation=(x[:3], t[:3]), **rest)
    np.testing.assert_allclose(flat(neuron), flat(twin), rtol=0, atol=1e-12)
    assert (run.stop, run.epochs) == (witness.stop, witness.epochs)
    for name in witness.history.dtype.names:
        np.testing.assert_allclose(run.history[name], witness.history[name], rtol=0, atol=1e-12)


def assert_runs_agree(neuron, x, t, **settings):
    result = compare(neuron, x, t, epochs=3, backend="numba", **settings)
    assert result.agree and result.drift < 1e-11
    for name in result.autograd.history.dtype.names:
        ours, witness = result.manual.history[name], result.autograd.history[name]
        np.testing.assert_allclose(ours, witness, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    ("rule", "activation", "inputs", "more"),
    [
        ("delta", "tanh", 3, {"momentum": 0.6, "weight_decay": 0.1, "keep": "average"}),
        ("margin", "step", 131, {"momentum": 0.6, "sample_weight": np.arange(40) % 3}),
        ("adaline", "step", 17, {"schedule": "linear"}),
        ("hebb", "relu", 3, {"lr": 0.01}),
    ],
)
def test_the_loop_for_one_neuron_agrees(rule, activation, inputs, more):
    """A table of more than classroom size gets this loop, which works out the next net early."""
    for bias in (True, False):
        neuron, x, t = problem(activation, 40, inputs, bias=bias, gain=0.7, threshold=0.1)
        assert_runs_agree(neuron, x, None if rule == "hebb" else t, **by_rule(rule) | more)


@pytest.mark.parametrize(("outputs", "batch_size"), [(16, 2), (37, 7), (70, None)])
@pytest.mark.parametrize(
    ("activation", "settings"),
    [
        ("step", {}),
        ("tanh", {"momentum": 0.6, "weight_decay": 0.1, "keep": "average"}),
        ("sigmoid", {"rule": "hebb", "sample_weight": np.arange(23) % 3}),
    ],
)
def test_batches_of_a_wide_layer_agree(activation, settings, outputs, batch_size):
    neuron, x, t = problem(activation, 23, 5, outputs, gain=0.7, threshold=0.1)
    t = None if settings.get("rule") == "hebb" else t
    assert_runs_agree(neuron, x, t, batch_size=batch_size, **settings)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("momentum", [0, 0.5])
def test_epochs_cut_into_several_calls_agree(layout, momentum, monkeypatch):
    monkeypatch.setattr("torch_neuron.engines.cpu.cuts.CALL", 4000)
    monkeypatch.setattr("torch_neuron.engines.cpu.cuts.WORTH_A_THREAD", 100)
    neuron, x, t = problem("sigmoid", 150, outputs=3)
    settings = {"rule": "logistic", "keep": "average", "batch_size": 4, "weight_decay": 0.1}
    result = compare(neuron, layout(x), t, epochs=2, momentum=momentum, **settings)
    assert result.manual.backend == "numba"
    assert result.drift < 1e-12
    assert result.manual.scores.loss == pytest.approx(result.autograd.scores.loss, abs=1e-12)
    assert result.manual.updates == result.autograd.updates == 300


@pytest.mark.parametrize("outputs", [1, 3])
def test_large_shuffled_data_agrees(outputs):
    """It is large enough for the rows to be prefetched, and for two threads to share the work."""
    neuron, x, t = problem("sigmoid", 70_001, 17, outputs)
    t = t.round()
    weight = np.random.default_rng(0).integers(0, 3, len(x))
    result = compare(neuron, x, t, epochs=2, batch_size=999, momentum=0.5, sample_weight=weight)
    assert result.drift < 1e-12
    for name in ("loss", "error", "delta", "updates", "mistakes"):
        np.testing.assert_allclose(
            result.manual.history[name], result.autograd.history[name], 1e-12
        )
    twin = copy.deepcopy(neuron)
    fit(neuron, x, t, epochs=2, sample_weight=weight)
    fit(twin, sparse.csr_array(x), t, epochs=2, sample_weight=weight)
    np.testing.assert_allclose(flat(neuron), flat(twin), rtol=0, atol=1e-12)


def test_rows_that_a_second_thread_gathers_agree(monkeypatch):
    monkeypatch.setattr("torch_neuron.engines.cpu.loops.LARGE", 1000)
    neuron, x, t = problem("step", 400, 131)
    weight = np.arange(400) % 3
    assert_runs_agree(neuron, x, t, momentum=0.6, sample_weight=weight, **by_rule("margin"))


@pytest.mark.parametrize("inputs", [3, 21, 70])
@pytest.mark.parametrize("hidden", [(), (1,)])
def test_a_lone_unit_agrees_over_several_blocks_of_rows(inputs, hidden):
    """Each length of row has its own size of block, and no count here is a multiple of four."""
    model, x, t = problem("sigmoid", 601, inputs, hidden=hidden)
    weight = np.arange(601) % 3
    assert_runs_agree(model, x, t, batch_size=251, momentum=0.5, sample_weight=weight)


@pytest.mark.parametrize("gain", [1, 0.7])
def test_a_sweep_of_one_smooth_neuron_agrees(gain):
    neuron, x, t = problem("tanh", 40, 3, gain=gain, threshold=0.1)
    grid = {"lr": [0.05, 0.1, 0.2], "momentum": [0, 0.5], "epochs": 2}
    compiled = sweep(neuron, x, t, backend="numba", **grid)
    witness = sweep(neuron, x, t, method="autograd", **grid)
    np.testing.assert_allclose(compiled.weight, witness.weight, rtol=0, atol=1e-12)
    np.testing.assert_allclose(compiled.table["loss"], witness.table["loss"], 1e-12)


@pytest.mark.parametrize("inputs", [1, 6, 9])
def test_trials_that_each_meet_their_own_rows_agree(inputs):
    """Rows are copied by four trials and four columns, and these counts leave some over."""
    neuron, x, t = problem("sigmoid", 35, inputs)
    grid = {"seed": range(21), "momentum": 0.5, "epochs": 3}
    compiled = sweep(neuron, x, t, backend="numba", **grid)
    witness = sweep(neuron, x, t, method="autograd", **grid)
    np.testing.assert_allclose(compiled.weight, witness.weight, rtol=0, atol=1e-12)


def test_a_wide_first_layer_agrees_a_row_at_a_time():
    network, x, t = problem("softmax", 20, 9, 3, hidden=(75,), hidden_activation="relu")
    assert_runs_agree(network, x, t, momentum=0.6, weight_decay=0.1)


@pytest.mark.parametrize(("inputs", "hidden"), [(5, (21, 3, 10)), (300, (13,)), (9, ())])
def test_threads_that_share_a_batch_change_no_digit(inputs, hidden, monkeypatch):
    monkeypatch.setattr("torch_neuron.engines.cpu.loops.WORK_A_MEMBER", 10)
    more = {"hidden": hidden, "hidden_activation": "relu"} if hidden else {}
    network, x, t = problem("softmax", 300, inputs, 14, **more)
    settings = {"batch_size": 140, "momentum": 0.5, "keep": "average"}
    assert_runs_agree(network, x, t, **settings)
    results = []
    for count in (1, 2, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=count: count)
        own = copy.deepcopy(network)
        results.append((fit(own, x, t, epochs=3, **settings).history.tolist(), flat(own).tolist()))
    assert results[0] == results[1] == results[2]


def test_a_long_history_in_listed_order_agrees():
    """Autograd scores an epoch this long in several blocks."""
    assert_runs_agree(*problem("sigmoid", 140_001, outputs=2), batch_size=None)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_every_engine_finds_the_same_gradient(layout):
    network, x, t = problem("softmax", 300, 7, 3, hidden=(5,), hidden_activation="relu")
    weight = np.arange(300) % 3
    losses = torch.nn.functional.nll_loss(network(x).log(), torch.tensor(t), reduction="none")
    loss = losses @ torch.tensor(weight).double()
    loss.backward()
    parts = [torch.column_stack([layer.weight.grad, layer.bias.grad]) for layer in network]
    for choice in ({"backend": "torch"}, {"backend": "numba"}, {"method": "autograd"}):
        checked = check_problem(network, layout(x), t, Settings(**choice), None, weight)
        found = start_training(checked)[0].engines.at(0).gradient(flat(network))
        assert found[0][LOSS] == pytest.approx(loss.item(), rel=1e-13)
        np.testing.assert_allclose(found[1], np.concatenate(parts, axis=None), atol=1e-12)


@pytest.mark.parametrize("net", [-100.0, -17.0, 17.0, 100.0])
def test_the_logistic_rule_learns_from_a_saturated_output(net, engine, device, dtype):
    neuron, _, _ = problem("sigmoid", inputs=1, bias=False, dtype=dtype, device=device)
    neuron.weight.data.fill_(net)
    run = fit(neuron, [[1]], [net < 0], rule="logistic", lr=1, epochs=1, **engine)
    assert abs(neuron.weight.item()) == pytest.approx(abs(net) - 1)
    assert run.history["loss"][0] == pytest.approx(abs(net))
