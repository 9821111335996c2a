"""`Network`, and the stacks of layers that `fit` takes or refuses."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from tests.common import GATE, XOR, flat, problem
from torch_neuron import DivergenceError, Network, Neuron, compare, fit, measure, sweep


def test_backpropagation_learns_xor(stack_engine, device):
    network = Network(2, 4, 1, hidden_activation="tanh", seed=0, device=device)
    settings = {"lr": 0.5, "momentum": 0.9, "goal": 0.2, "goal_on": "error", "epochs": 400}
    run = fit(network, GATE, XOR, **settings, **stack_engine)
    assert run.stop == "converged" and network(GATE).round().flatten().tolist() == XOR


def test_it_is_an_ordinary_sequential():
    network = Network(3, 5, 4, 2, hidden_activation="relu", activation="softmax", seed=1)
    x = torch.rand(6, 3)
    assert [layer.activation for layer in network] == ["relu", "relu", "softmax"]
    assert torch.equal(network[1:](network[0](x)), network(x))
    for twin in (copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        assert torch.equal(twin(x), network(x))


def test_a_seed_fixes_the_weights_and_leaves_torchs_generator_alone():
    before = torch.get_rng_state()
    first, again, other = (flat(Network(3, 3, 3, seed=seed)) for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).all()
    assert len(np.unique(first)) == len(first) and torch.equal(torch.get_rng_state(), before)
    assert (flat(Network(5, 2, seed=3)) == flat(Neuron(5, 2, seed=3))).all()


@pytest.mark.parametrize("activation", ["relu", "tanh", "identity"])
def test_the_starting_weights_keep_a_signal_alive_through_ten_layers(activation):
    network = Network(*[200] * 11, 1, hidden_activation=activation, seed=0)
    x = torch.randn(100, 200, generator=torch.Generator().manual_seed(0))
    assert 0.1 < network[:-1](x).std(0).mean() < 2


def test_the_history_names_each_layers_weights():
    network = Network(2, 2, 1, seed=0)
    last = fit(network, GATE, XOR, epochs=2).history[-1]
    assert last["h1_w2_1"] == network[0].weight[0, 1] and last["h1_b_2"] == network[0].bias[1]
    assert last["w2"] == network[1].weight[0, 1] and last["b"] == network[1].bias[0]


def threshold_units():
    either_and_both = Neuron.from_weights([[1, 1], [1, 1]], [-0.5, -1.5], "step")
    return nn.Sequential(either_and_both, Neuron.from_weights([1, -1], -0.5, "step"))


def test_threshold_units_compute_xor_but_pass_no_delta():
    assert measure(threshold_units(), GATE, XOR).accuracy == 1
    with pytest.raises(ValueError, match="hidden layer 1 is a step, whose slope is 0"):
        fit(threshold_units(), GATE, XOR)


def test_the_layer_above_frozen_threshold_units_learns(stack_engine, device):
    network = threshold_units().to(device)
    network[0].requires_grad_(False)
    network[1].reset_parameters(0)
    assert fit(network, GATE, XOR, **stack_engine).stop == "converged"
    assert network(GATE).flatten().tolist() == XOR


@pytest.mark.parametrize("activation", ["identity", "softmax"])
def test_a_network_that_blows_up_keeps_finite_weights(activation, stack_engine):
    network, x, t = problem(activation, outputs=2, hidden=(8, 8), hidden_activation="identity")
    with pytest.raises(DivergenceError):
        fit(network, x, t, lr=5, momentum=0.9, **stack_engine)
    assert np.abs(flat(network)).max() < 1e6


def test_a_very_deep_network_is_not_taken_for_a_diverged_one():
    network = Network(10, *[64] * 60, 1, hidden_activation="relu", seed=0)
    _, x, t = problem("sigmoid", 8, 10)
    run = fit(network, x, t, lr=1e-3, epochs=3, backend="torch")
    assert run.stop == "max_epochs" and run.scores.loss < run.history["loss"][0]


def test_a_hook_may_watch_the_output_but_not_change_it():
    neuron = Neuron(2, seed=0)
    neuron.register_forward_hook(lambda module, x, y: None)
    assert fit(neuron, GATE, XOR, epochs=1).epochs == 1
    neuron.register_forward_hook(lambda module, x, y: 1 - y)
    with pytest.raises(ValueError, match="a forward hook changes"):
        fit(neuron, GATE, XOR)


class Doubled(Neuron):
    def forward(self, x):
        return 2 * super().forward(x)


SHARED = Neuron(2, 2)


@pytest.mark.parametrize("function", [fit, measure, compare, sweep])
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Sequential(Neuron(2, 2), nn.Dropout(), Neuron(2)), "not Dropout"),
        (nn.Linear(2, 1), "not Linear"),
        (nn.Sequential(), "holds no Neuron"),
        (nn.Sequential(Neuron(2, 3), Neuron(2)), "layer 1 has 3 output.*layer 2 takes 2"),
        (nn.Sequential(Neuron(2, 2, "softmax"), Neuron(2)), "softmax serves only as the last"),
        (nn.Sequential(Neuron(2, 2), Neuron(2).double()), "layer 2 has torch.float64"),
        (nn.Sequential(SHARED, SHARED, Neuron(2)), "share their weights"),
        (Doubled(2), "Doubled has a forward of its own"),
        (prune.l1_unstructured(Neuron(2), "weight", 0.5), "pruned or parametrised"),
        (parametrizations.weight_norm(Neuron(2)), "pruned or parametrised"),
    ],
)
def test_a_model_that_could_not_be_trained_truly_is_refused(function, model, message):
    with pytest.raises(ValueError, match=message):
        function(model, GATE, XOR)


def test_a_neuron_whose_pruning_was_removed_reports_the_loss_that_it_has():
    neuron = prune.remove(prune.l1_unstructured(Neuron(2, seed=0), "weight", 0.5), "weight")
    loss = fit(neuron, GATE, XOR, epochs=3).scores.loss
    actual = 0.5 * (neuron(GATE).flatten() - torch.tensor(XOR)).square().mean()
    assert loss == pytest.approx(actual.item())


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ((2,), {}, "from 2 to 1,000 sizes"),
        ((2, 0, 1), {}, "each size must be a whole number"),
        ((2, 10**6, 10**6, 1), {}, "the limit is 100,000,000"),
        ((2, 2, 1), {"hidden_activation": "rlu"}, "did you mean 'relu'"),
        ((2, 2, 2), {"hidden_activation": "argmax"}, "only as the last layer"),
    ],
)
def test_bad_arguments_are_named(sizes, options, message):
    with pytest.raises(ValueError, match=message):
        Network(*sizes, **options)
