"""The order of rows: a Fisher–Yates shuffle that depends on the seed and the epoch alone."""

from typing import Any

import numpy as np

from torch_neuron.engines.contract import Job
from torch_neuron.tensors import Array

WORD = 0xFFFFFFFF


def mix(value: int) -> int:
    """A 32-bit hash whose products fit in int64, so Python and numba compute the same one."""
    value &= WORD
    value = ((value ^ (value >> 16)) * 0x21F0AAAD) & WORD
    value = ((value ^ (value >> 15)) * 0x735A2D97) & WORD
    return value ^ (value >> 15)


def shuffle(rows: Array, seeds: Array, first_epoch: int) -> None:
    """Fill rows (seeds, epochs, n) with permutations."""
    for s in range(rows.shape[0]):
        seed = int(seeds[s])
        for e in range(rows.shape[1]):
            epoch = first_epoch + e
            start = mix(mix(mix(seed ^ 0x3C6EF372) + (seed >> 32)) + epoch)
            salt = mix(mix(epoch + 0x1E3779B9) + (epoch >> 32) + (seed & WORD))
            for i in range(rows.shape[2]):
                j = (mix(mix(start + i) ^ salt) * (i + 1)) >> 32
                rows[s, e, i] = rows[s, e, j]
                rows[s, e, j] = i


def row_orders(
    job: Job, trials: Array, first_epoch: int, epochs: int, compiled_shuffle: Any = None
) -> tuple[Array, Array]:
    """The `rows` and `order` of `Epochs`, for the epochs from `first_epoch`, counted from 0."""
    n = job.data.rows
    if not job.shuffle:
        listed = np.broadcast_to(job.data.row_numbers, (1, epochs, n))
        return listed, np.zeros(len(trials), np.int64)
    seeds, order = job.seed[trials], np.zeros(1, np.int64)
    if len(trials) > 1:
        seeds, order = np.unique(seeds, return_inverse=True)
    rows = np.empty((len(seeds), epochs, n), np.int32)
    (compiled_shuffle or shuffle)(rows, seeds, first_epoch)
    return rows, order
