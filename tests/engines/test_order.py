"""The order in which rows are presented."""

import numpy as np
import pytest

from torch_neuron.engines.cpu.build import compiled_shuffle
from torch_neuron.engines.order import shuffle


def test_the_order_depends_on_seed_and_epoch_alone():
    seeds = np.array([0, 1, 2**40, 2**63 - 1])
    plain, compiled = np.empty((4, 5, 50), np.int32), np.empty((4, 3, 50), np.int32)
    shuffle(plain, seeds, 0)
    compiled_shuffle()(compiled, seeds, 2)
    assert (plain[:, 2:] == compiled).all() and (np.sort(plain) == np.arange(50)).all()
    assert len(np.unique(plain.reshape(20, 50), axis=0)) == 20


@pytest.mark.parametrize("shape", [(1, 24_000, 4), (24_000, 1, 4)])
def test_all_orders_are_equally_likely(shape):
    rows = np.empty(shape, np.int32)
    compiled_shuffle()(rows, np.arange(shape[0]), 0)
    counts = np.unique(rows.reshape(-1, 4), axis=0, return_counts=True)[1]
    assert len(counts) == 24 and ((counts - 1000) ** 2 / 1000).sum() < 49.7  # χ², p = 0.001
