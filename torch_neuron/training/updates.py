"""Trains a model and keeps its state after every update, and not only after each epoch."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torch_neuron.engines.contract import Epochs
from torch_neuron.tensors import Array
from torch_neuron.training.fit import ONE_TRIAL
from torch_neuron.training.loop import MOST_VALUES, Training
from torch_neuron.training.state import State


class Updates(NamedTuple):
    """Consecutive updates of one batch size and lr, with an entry for each."""

    numbers: range  # They count from 0, on through all the epochs.
    rows: Array  # (updates, batch size)
    lr_factor: float
    params: Array  # (updates + 1, n): before the first update and after each, like `change`.
    change: Array


def each_update(training: Training, state: State, epochs: int) -> Iterator[Updates]:
    """Train by SGD for `epochs` epochs, and yield the updates a group at a time."""
    job = training.job
    params, change = state.params, state.change
    done = 0
    for rows in _groups_of_batches(training, epochs):
        epoch = done // job.batches
        lr_factor = float(training.lr_factors(epoch, 1)[0])
        # An engine returns the state after each epoch, so each batch is presented as an epoch.
        presented = Epochs(rows[None], ONE_TRIAL, np.full(len(rows), lr_factor))
        trace = training.engines.at(epoch).train(ONE_TRIAL, params, change, presented)
        path = np.concatenate([params, trace.params[:, 0]])
        changes = np.concatenate([change, trace.change[:, 0]])
        yield Updates(range(done, done + len(rows)), rows, lr_factor, path, changes)
        params, change = path[-1:], changes[-1:]
        done += len(rows)


def _groups_of_batches(training: Training, epochs: int) -> Iterator[Array]:
    """The rows (batches, size) of consecutive batches that share a size, an lr and an engine."""
    job, engines = training.job, training.engines
    full_batches, rows_left_over = divmod(job.data.rows, job.batch_size)
    values_a_row = job.layers[0].inputs + sum(layer.outputs for layer in job.layers)
    most_batches = max(1, MOST_VALUES // max(job.size, job.batch_size * values_a_row))

    most_epochs = 1
    if not rows_left_over and training.settings.schedule == "constant":
        most_epochs = max(1, most_batches // full_batches)

    epoch = 0
    while epoch < epochs:
        count = min(most_epochs, epochs - epoch)
        if epoch < engines.torch_epochs:
            count = min(count, engines.torch_epochs - epoch)
        (order,), _ = engines.row_orders(ONE_TRIAL, epoch, count)  # It is (epochs, rows).
        end = full_batches * job.batch_size
        batches = order[:, :end].reshape(-1, job.batch_size)
        for start in range(0, len(batches), most_batches):
            yield batches[start : start + most_batches]
        if rows_left_over:
            yield order[:, end:]
        epoch += count
