"""The metrics of some rows in torch, from the z of the last layer."""

import numpy as np
import torch
from torch import Tensor

from torch_neuron.engines import reference
from torch_neuron.engines.batches import Batches
from torch_neuron.engines.contract import METRICS, Data, add_metrics
from torch_neuron.engines.reference import Rounding, Setup, exact
from torch_neuron.tensors import Array

BLOCK = 1 << 18  # The most values of z that are scored at once.
# A small z that waits in memory can keep its batch's freed inputs from being used again.
MOST_INPUTS = 1 << 25  # So the rows that wait to be scored have at most so many inputs in all.


def metrics_of(
    setup: Setup,
    data: Data,
    z: Tensor,
    t: Tensor | None,
    sample_weight: Tensor | None,
    rounded: Rounding = exact,
) -> Array:
    """The metrics (..., 5) of z (..., rows, out), whose rows have these targets and weights."""
    layer = setup.layers[-1]
    y = rounded(layer.activation.f(layer.gain * z))
    delta = rounded(reference.output_delta(setup, z, y, t))
    loss_of = setup.rule.loss_under(layer.activation)
    loss = loss_of(reference.target(setup, t, y), y, z, layer.gain, setup.margin)
    if t is None:
        t = y

    # From here on there is one value for each row.
    loss = loss.sum(-1)
    error = (t - y).abs().amax(-1)
    delta = delta.abs().amax(-1)
    if data.classes:
        wrong = z.argmax(-1) != t.argmax(-1)
    else:
        cutoff = data.cutoff or 0.0
        wrong = ((y > cutoff) != (t > cutoff)).any(-1)
    if sample_weight is not None:
        weight = sample_weight[..., 0]
        counts = weight > 0
        loss = (loss * weight).where(counts, 0.0)
        error = error.where(counts, 0.0)
        delta = delta.where(counts, 0.0)
        wrong = wrong & counts

    columns = loss.sum(-1), error.amax(-1), delta.amax(-1), wrong.sum(-1), delta.count_nonzero(-1)
    return (
        torch.stack([column.to(z.dtype) for column in columns], -1).numpy(force=True).astype(float)
    )


class EpochMetrics:
    """Adds up the metrics of one epoch, whose z arrives batch by batch."""

    def __init__(
        self, setup: Setup, batches: Batches, order: Array, trials: int, rounded: Rounding = exact
    ) -> None:
        self.setup = setup
        self.batches = batches
        self.order = order
        self.rounded = rounded
        most_rows = min(BLOCK // setup.layers[-1].outputs, MOST_INPUTS // setup.layers[0].inputs)
        self.block = max(1, most_rows // trials)
        self.total = np.zeros((trials, METRICS))
        self.waiting: list[Tensor] = []
        self.scored = self.arrived = 0

    def add(self, z: Tensor) -> None:
        self.waiting.append(z)
        self.arrived += z.shape[-2]
        if self.arrived - self.scored >= self.block or self.arrived == self.order.shape[-1]:
            self._score_waiting()

    def _score_waiting(self) -> None:
        z = self.waiting[0] if len(self.waiting) == 1 else torch.cat(self.waiting, -2)
        self.waiting = []
        for part in torch.split(z, self.block, -2):
            rows = self.order[..., self.scored : self.scored + part.shape[-2]]
            if self.batches.job.shuffle or rows.ndim > 1:
                labels = self.batches.labels(rows)
            else:
                labels = self.batches.labels(slice(rows[0], rows[-1] + 1))
            more = metrics_of(self.setup, self.batches.data, part, *labels, self.rounded)
            add_metrics(self.total, more)
            self.scored += part.shape[-2]
