"""The compiled loop's own sigmoid, tanh and log-sigmoid against torch's in higher precision."""

import numpy as np
import pytest
import torch

from torch_neuron.engines.cpu.build import build
from torch_neuron.engines.cpu.elementary import logsigmoid, sigmoid, tanh
from torch_neuron.engines.cpu.simd import load, store

wide = WIDTH = None  # bound by `build`


def evaluate(a, results):
    for i in range(0, len(a), WIDTH):
        value = load(wide(), a, (i,))
        store(results, (0, i), sigmoid(value))
        store(results, (1, i), tanh(value))
        store(results, (2, i), logsigmoid(value))


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_they_are_good_to_a_few_units_in_the_last_place(real):
    sizes = np.concatenate(
        [np.geomspace(1e-30, 800, 19_997), np.linspace(0, 20, 20_000), [1e30, 1e38, np.inf]]
    )
    a = np.concatenate([sizes, -sizes]).astype(real)
    results = np.empty((3, len(a)), real)
    build(evaluate, None, real, WIDTH=8)(a, results)
    exact, info = torch.tensor(a).double(), np.finfo(real)
    expected = [exact.sigmoid(), exact.tanh(), torch.nn.functional.logsigmoid(exact)]
    np.testing.assert_allclose(
        results, torch.stack(expected), rtol=4 * info.eps, atol=2 * info.tiny
    )
    assert (results[0] >= 0).all() and (np.abs(results[:2]) <= 1).all()
