"""The compiled loop's own elementary functions against torch's in higher precision."""

import numpy as np
import pytest
import torch

from torch_neuron.engines.cpu.access import load, store
from torch_neuron.engines.cpu.build import build
from torch_neuron.engines.cpu.elementary import exp_of_negative, log, logsigmoid, sigmoid, tanh

vector = WIDTH = None  # `build` sets them.


def evaluate(a, results):
    for i in range(0, len(a), WIDTH):
        value = load(vector(), a, (i,))
        store(results, (0, i), sigmoid(value))
        store(results, (1, i), tanh(value))
        store(results, (2, i), logsigmoid(value))
        store(results, (3, i), exp_of_negative(-abs(value)))
        store(results, (4, i), log(1 + abs(sigmoid(value)) * 1000))


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_they_are_good_to_a_few_units_in_the_last_place(real):
    sizes = np.concatenate(
        [np.geomspace(1e-30, 800, 19_997), np.linspace(0, 20, 20_000), [1e30, 1e38, np.inf]]
    )
    a = np.concatenate([sizes, -sizes]).astype(real)
    results = np.empty((5, len(a)), real)
    build(evaluate, real, WIDTH=8)(a, results)
    exact, info = torch.tensor(a).double(), np.finfo(real)
    expected = [exact.sigmoid(), exact.tanh(), torch.nn.functional.logsigmoid(exact)]
    expected += [(-exact.abs()).exp(), torch.tensor(results[0]).double().mul(1000).log1p()]
    close = {"rtol": 4 * info.eps, "atol": 2 * info.tiny}
    np.testing.assert_allclose(results[:4], torch.stack(expected[:4]), **close)
    # The argument 1 + x is itself rounded, which moves its logarithm by up to eps.
    np.testing.assert_allclose(results[4], expected[4], rtol=4 * info.eps, atol=info.eps)
    assert (results[0] >= 0).all() and (np.abs(results[:2]) <= 1).all()
