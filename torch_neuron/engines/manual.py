"""The torch backend: `reference` as an engine, on any device."""

from itertools import islice

import numpy as np
import torch
from torch import Tensor

from torch_neuron import ties
from torch_neuron.engines import reference
from torch_neuron.engines.batches import Batches, tensor
from torch_neuron.engines.contract import METRICS, Data, Epochs, Job, Trace, add_metrics
from torch_neuron.engines.metrics import EpochMetrics, metrics_of
from torch_neuron.engines.precision import full_precision
from torch_neuron.engines.reference import Batch, Rounding, Setup
from torch_neuron.layers import decaying, learnable, with_ties
from torch_neuron.tensors import Array


def setup_for(job: Job, trials: Array | int) -> Setup:
    """The constants of one trial, or with a first axis for several."""
    eps = ties.epsilon(job.dtype)
    return Setup(
        layers=job.layers,
        rule=job.rule,
        margin=job.margin,
        lr=tensor(job, np.where(learnable(job.layers), job.lr[trials, None], 0)),
        momentum=tensor(job, job.momentum[trials, None]),
        weight_decay=tensor(job, np.where(decaying(job.layers), job.weight_decay[trials, None], 0)),
        initial=tensor(job, np.abs(job.initial[trials])),
        eps=tensor(job, np.where(with_ties(job.layers), eps, 0)) if job.has_ties else None,
    )


class ManualEngine:
    name = "torch"
    speed = 0.0

    def __init__(self, job: Job, rounded: Rounding = reference.exact) -> None:
        self.job = job
        self.rounded = rounded
        self.batches = Batches(job.data, job)
        self._other_batches = {id(job.data): self.batches}
        with torch.inference_mode(False):
            setup = setup_for(job, 0)
            self.scoring_setup = setup._replace(initial=torch.zeros_like(setup.initial))

    @torch.inference_mode()
    def train(self, trials: Array, params: Array, change: Array, epochs: Epochs) -> Trace:
        job = self.job
        orders = orders_of(epochs)
        # One trial drops its axis, because plain matrix products are faster than batched ones.
        which = 0 if len(trials) == 1 else slice(None)
        setup = setup_for(job, trials[which])
        each_epoch = zip(epochs.lr_factor.tolist(), map(self.batches.of_epoch, orders), strict=True)
        start = tensor(job, params[which]), tensor(job, change[which])
        steps = reference.train(setup, each_epoch, *start, self.rounded)
        steps_an_epoch = -(-orders.shape[-1] // job.batch_size)

        recorder = Recorder(job, trials)
        with full_precision(job.device):
            for order in orders:
                metrics = EpochMetrics(setup, self.batches, order, len(trials), self.rounded)
                for step in islice(steps, steps_an_epoch):
                    metrics.add(step.signals[-1].z)
                    recorder.after_update(step.params)
                recorder.after_epoch(step.params, step.change, metrics.total)
        return recorder.trace()

    @torch.inference_mode()
    def measure(self, params: Array, data: Data) -> Array:
        if id(data) not in self._other_batches:
            self._other_batches[id(data)] = Batches(data, self.job)
        setup = self.scoring_setup
        states = tensor(self.job, params)
        result = np.zeros((*params.shape[:2], METRICS))
        with full_precision(self.job.device):
            for x, t, sample_weight in self._other_batches[id(data)].blocks(params.shape[1]):
                # One state at a time, so that its rounding does not depend on the others.
                for state, total in zip(states, result, strict=True):
                    z = reference.forward(setup, state.squeeze(0), x, self.rounded)[-1].z
                    add_metrics(total, metrics_of(setup, data, z, t, sample_weight, self.rounded))
        return result

    @torch.inference_mode(False)  # Autograd must be able to use the batches.
    def gradient(self, params: Array) -> tuple[Array, Array]:
        metrics, gradient = np.zeros(METRICS), np.zeros(len(params))
        with full_precision(self.job.device):
            for batch in self.batches.blocks():
                z, part = self._batch_gradient(params, batch)
                add_metrics(metrics, metrics_of(self.scoring_setup, self.job.data, z, *batch[1:]))
                gradient += part.numpy(force=True)
        return metrics, gradient

    @torch.inference_mode()
    def delta_sizes(self, params: Array) -> Array:
        """Each layer's mean |δ| over its neurons and all rows, (states, layers) for many states."""
        w = tensor(self.job, params)
        x, t, _ = self.batches.take(slice(None))
        with full_precision(self.job.device):
            signals = reference.forward(self.scoring_setup, w, x)
            deltas = reference.backward(self.scoring_setup, w, signals, t)
        return torch.stack([delta.abs().mean((1, 2)) for delta in deltas], 1).numpy(force=True)

    def _batch_gradient(self, params: Array, batch: Batch) -> tuple[Tensor, Tensor]:
        """The last layer's z, and the gradient of the batch's summed loss, which is −Σ δ·x."""
        w = tensor(self.job, params)
        signals = reference.forward(self.scoring_setup, w, batch.x)
        deltas = reference.backward(self.scoring_setup, w, signals, batch.t)
        delta_x = reference.mean_delta_x(signals, deltas, batch.sample_weight)
        return signals[-1].z, -len(batch.x) * delta_x


def orders_of(epochs: Epochs) -> Array:
    """The order of each epoch: (epochs, rows) if trials share it, else (epochs, trials, rows)."""
    if (epochs.order == epochs.order[0]).all():
        return np.asarray(epochs.rows[epochs.order[0]])
    return np.asarray(epochs.rows[epochs.order].swapaxes(0, 1))


class Recorder:
    """Collects the state after each epoch into a `Trace`."""

    def __init__(self, job: Job, trials: Array) -> None:
        self.job = job
        self.trials = trials
        self.total = np.zeros((len(trials), job.size))
        self.waiting: list[Tensor] = []
        self.epochs: list[tuple[Tensor, Tensor, Array, Array]] = []

    def after_update(self, params: Tensor) -> None:
        if not self.job.average:
            return
        self.waiting.append(params)
        if len(self.waiting) * params.numel() > 1 << 20:
            self._add_waiting()

    def after_epoch(self, params: Tensor, change: Tensor, metrics: Array) -> None:
        total = self.total
        if self.job.average:
            self._add_waiting()
            self.total = np.zeros_like(total)
        self.epochs.append((params, change, total, metrics))

    def _add_waiting(self) -> None:
        """The sum needs float64, which not every device has, so it is made on the host."""
        if self.waiting:
            self.total += torch.stack(self.waiting).numpy(force=True).sum(0, dtype=float)
            self.waiting = []

    def trace(self) -> Trace:
        params, change, totals, metrics = zip(*self.epochs, strict=True)
        shape = len(params), len(self.trials), self.job.size
        changes = torch.stack(change).numpy(force=True).reshape(shape)
        changes[:, self.job.momentum[self.trials] == 0] = 0
        return Trace(
            params=torch.stack(params).numpy(force=True).reshape(shape),
            change=changes,
            totals=np.stack(totals) if self.job.average else None,
            metrics=np.stack(metrics),
        )
