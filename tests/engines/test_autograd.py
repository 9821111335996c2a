"""Autograd takes a large batch in blocks, which changes the memory and not the result."""

import copy

import numpy as np
import pytest
from scipy import sparse
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.common import flat, problem
from torch_neuron import Neuron, fit, sweep


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr("torch_neuron.engines.autograd.CPU_BLOCK", 12)
    monkeypatch.setattr("torch_neuron.engines.autograd.DEVICE_BLOCK", 12)


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize(("batch_size", "shuffle"), [(None, False), (10, False), (10, True)])
def test_blocks_give_the_update_of_the_whole_batch(
    batch_size, shuffle, layout, tiny_blocks, device
):
    network, x, t = problem("softmax", 23, 3, 3, hidden=(4,), device=device)
    twin = copy.deepcopy(network)
    settings = {"batch_size": batch_size, "shuffle": shuffle, "sample_weight": np.arange(23) % 3}
    settings |= {"epochs": 3, "momentum": 0.5, "weight_decay": 0.1, "schedule": "linear"}
    by_hand = fit(twin, x, t, backend="torch", **settings)
    run = fit(network, layout(x), t, method="autograd", **settings)
    np.testing.assert_allclose(flat(network), flat(twin), atol=1e-14)
    np.testing.assert_allclose(run.history["loss"], by_hand.history["loss"], atol=1e-14)


def test_blocks_serve_trials_with_their_own_orders(tiny_blocks):
    settings = {"seed": range(2), "batch_size": 10, "epochs": 2, "backend": "torch"}
    by_hand = sweep(*problem("sigmoid", 23), **settings)
    result = sweep(*problem("sigmoid", 23), method="autograd", **settings)
    np.testing.assert_allclose(result.weight, by_hand.weight, atol=1e-14)


class LargestTensor(TorchDispatchMode):
    """Notes the most values in any tensor that torch makes."""

    values = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        sizes = [leaf.numel() for leaf in tree_leaves(result) if hasattr(leaf, "numel")]
        self.values = max([self.values, *sizes])
        return result


@pytest.mark.parametrize(("inputs", "classes"), [(2, 1000), (1000, 2)])
def test_a_full_batch_is_never_held_whole(inputs, classes):
    rows = 20_000
    x = sparse.random_array((rows, inputs), density=0.01, format="csr", rng=0)
    neuron = Neuron(inputs, classes, "softmax", seed=0)
    with LargestTensor() as largest:
        fit(neuron, x, np.arange(rows) % classes, method="autograd", batch_size=None, epochs=1)
    assert 0 < largest.values < rows * 1000 / 4
