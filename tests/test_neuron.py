import copy
import math
import pickle

import numpy as np
import pytest
import torch
from torch import nn

from tests.common import AND, GATE, flat, problem
from torch_neuron import Neuron, fit
from torch_neuron.activations import ACTIVATIONS

BY_HAND = {
    "step": lambda a: float(a > 0),
    "sign": lambda a: math.copysign(1, a),
    "sigmoid": lambda a: 1 / (1 + math.exp(-a)),
    "tanh": math.tanh,
    "relu": lambda a: max(a, 0),
    "identity": lambda a: a,
}


@pytest.mark.parametrize("activation", BY_HAND)
def test_forward(activation, dtype, device):
    neuron = Neuron.from_weights(
        [2, -1], 0.5, activation, threshold=0.25, gain=3, dtype=dtype, device=device
    )
    y = neuron(torch.tensor([[[1.0, 2]], [[0, 1]]], device=device))
    assert (y.shape, y.dtype, y.device.type) == ((2, 1, 1), dtype, device)
    assert y.flatten().tolist() == pytest.approx([BY_HAND[activation](a) for a in (0.75, -2.25)])


def test_softmax_and_argmax_look_at_all_outputs(dtype, device):
    options = {"gain": math.log(2), "dtype": dtype, "device": device}
    weights = [[1], [3], [0]]
    y = Neuron.from_weights(weights, None, "softmax", **options)([[1], [-1000]])
    np.testing.assert_allclose(y.tolist(), [[2 / 11, 8 / 11, 1 / 11], [0, 0, 1]], atol=1e-7)
    y = Neuron.from_weights(weights, None, "argmax", **options)([[1], [-1], [0]])
    assert y.tolist() == [[0, 1, 0], [0, 0, 1], [1, 0, 0]]


def test_a_base_two_sigmoid_is_a_gain():
    neuron = Neuron.from_weights([0.3], gain=math.log(2))
    assert neuron([1]).item() == pytest.approx(0.551799519, abs=1e-9)


@pytest.mark.parametrize(("activation", "off"), [("step", 0), ("sign", -1)])
@pytest.mark.parametrize("fire", [False, True])
def test_an_untrained_neuron_knows_a_tie_on_paper(activation, off, fire, dtype):
    options = {"threshold": 0.3, "fire_at_threshold": fire, "dtype": dtype}
    neuron = Neuron.from_weights([0.1, 0.2], None, activation, **options)
    assert neuron([[1, 1], [1, 1.0001], [1, 0.9999]]).flatten().tolist() == [
        1 if fire else off,
        1,
        off,
    ]


def test_weights_start_uniform_in_the_documented_range():
    weights = flat(Neuron(100, 50, seed=3))
    assert 0.0995 < weights.max() <= 0.1 and -0.1 <= weights.min() < -0.0995
    assert weights.std() == pytest.approx(0.1 / 3**0.5, rel=0.02)
    assert (weights == flat(Neuron(100, 50, seed=3))).all()


@pytest.mark.filterwarnings("ignore:Guards may run slower")  # Torch says so on Python 3.13.0.
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_it_is_an_ordinary_module(activation):
    neuron, x, _ = problem(activation, outputs=2, threshold=0.1)
    torch.manual_seed(0)
    x, linear = torch.tensor(x), nn.Linear(3, 2, dtype=torch.float64)
    for twin in (copy.deepcopy(neuron), pickle.loads(pickle.dumps(neuron))):
        assert torch.equal(twin(x), neuron(x))
    neuron.load_state_dict(linear.state_dict())
    assert torch.equal(neuron.net(x), linear(x))
    stack = nn.Sequential(neuron, Neuron(2, 1, "identity", dtype=torch.float64))
    compiled = torch.compile(stack, backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(x), stack(x))
    compiled(x).sum().backward()
    assert neuron.weight.grad.any()


@pytest.mark.filterwarnings("ignore:.*jit.*")
@pytest.mark.parametrize("activation", ["step", "relu"])
def test_a_traced_or_exported_neuron_takes_any_number_of_rows(activation):
    neuron, few, many = Neuron(2, 3, activation, seed=0), torch.rand(4, 2), torch.rand(70_000, 2)
    exported = torch.export.export(neuron, (few,), dynamic_shapes=({0: torch.export.Dim("n")},))
    for graph in (torch.jit.trace(neuron, few), exported.module()):
        assert torch.equal(graph(many), neuron(many))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_missing_input_gives_no_output(activation):
    with torch.no_grad():
        assert Neuron(2, 2, activation)(torch.tensor([1, math.nan])).isnan().all()


@pytest.mark.parametrize(("activation", "t"), [("step", AND), ("sign", [-1, -1, -1, 1])])
def test_the_surrogate_gradient_makes_a_plain_loop_the_perceptron_rule(activation, t):
    neuron = Neuron.from_weights([0.31, -0.17], 0.05, activation)
    twin, optimizer = copy.deepcopy(neuron), torch.optim.SGD(neuron.parameters(), lr=0.1)
    for _ in range(30):
        for row, target in zip(GATE, t, strict=True):
            optimizer.zero_grad()
            (0.5 * (target - neuron(row)) ** 2).sum().backward()
            optimizer.step()
    assert fit(twin, GATE, t, lr=0.1, shuffle=False).stop == "converged"
    np.testing.assert_allclose(flat(neuron), flat(twin), atol=1e-15)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Neuron(0), "in_features must be a whole number, 1 or more"),
        (lambda: Neuron(2, 1.5), "out_features"),
        (lambda: Neuron(2, activation="sigmod"), "did you mean 'sigmoid'"),
        (lambda: Neuron(2, 1, "softmax"), "needs two or more"),
        (lambda: Neuron(10**6, 10**6), "the limit is"),
        (lambda: Neuron(2, gain=0), "gain must be above 0"),
        (lambda: Neuron(2, threshold=math.nan), "threshold must be a finite number"),
        (lambda: Neuron(2, bias=0.5), "bias must be true or false"),
        (lambda: Neuron(2, dtype=torch.int64), "floating-point"),
        (lambda: Neuron(2, device="cuda:99"), "not available.*CUDA"),
        (lambda: Neuron(2, device="gpu"), "unknown device"),
        (lambda: Neuron(2)([1, 2, 3]), r"shape \(3,\), but a neuron with 2 inputs needs"),
        (lambda: Neuron.from_weights([]), "weights must be"),
        (lambda: Neuron.from_weights([[1, 2], [3]]), "ragged: row 1"),
        (lambda: Neuron.from_weights([1, math.inf]), "finite"),
        (lambda: Neuron.from_weights([1, 2], [1, 2]), "one number for each of 1"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
