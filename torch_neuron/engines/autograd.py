"""The independent witness: the rule's loss, `backward()` and `torch.optim.SGD`.

Training here uses no hand-written slope, δ or update. If it did, agreement would prove nothing.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from torch_neuron import rules, ties
from torch_neuron.engines import reference
from torch_neuron.engines.batches import tensor
from torch_neuron.engines.contract import Epochs, Trace
from torch_neuron.engines.manual import ManualEngine, Recorder, orders_of, setup_for
from torch_neuron.engines.metrics import EpochMetrics
from torch_neuron.engines.precision import full_precision
from torch_neuron.engines.reference import Batch, Setup
from torch_neuron.layers import Layer, matrices
from torch_neuron.neuron import with_gradient_of
from torch_neuron.tensors import Array


def summed_loss(setup: Setup, tensors: list[Tensor], batch: Batch) -> tuple[Tensor, Tensor]:
    """The loss summed over rows and outputs, and the last z. `tensors` is w, b, w, b, …."""
    *hidden, last = setup.layers
    x = batch.x
    for number, layer in enumerate(hidden):
        x = layer.activation.f(_times(layer.gain, _z(setup, number, tensors, x)))
    z = _z(setup, len(hidden), tensors, x)
    a = _times(last.gain, z)

    loss_of = setup.rule.loss_under(last.activation)
    if loss_of is rules.binary_cross_entropy and batch.t is not None:
        # Torch has this one as a single operation, which halves the time of a step.
        losses = functional.binary_cross_entropy_with_logits(a, batch.t, reduction="none")
    else:
        y = last.activation.f(a)
        losses = loss_of(
            reference.target(setup, batch.t, y.detach()), y, z, last.gain, setup.margin
        )
    if batch.sample_weight is not None:
        losses = losses * batch.sample_weight
    return losses.sum(), z.detach()


def _z(setup: Setup, number: int, tensors: list[Tensor], x: Tensor) -> Tensor:
    layer, w, b = setup.layers[number], tensors[2 * number], tensors[2 * number + 1]
    z = functional.linear(x, w, b) if w.ndim == 2 else x @ w.mT + b[:, None]
    if layer.threshold:
        z = z - layer.threshold
    if not layer.activation.has_ties:
        return z
    with torch.no_grad():
        on_paper = reference.resolve_ties(setup, number, torch.cat([w, b[..., None]], -1), x, z)
    return with_gradient_of(z, on_paper)


def _times(gain: float, z: Tensor) -> Tensor:
    return z if gain == 1 else gain * z


def unflatten(layers: tuple[Layer, ...], params: Tensor) -> list[Tensor]:
    """Copies of each layer's w and b."""
    tensors = []
    for matrix in matrices(layers, params):
        tensors.append(matrix[..., :-1].clone(memory_format=torch.contiguous_format))
        tensors.append(matrix[..., -1].clone(memory_format=torch.contiguous_format))
    return tensors


@torch.no_grad()
def flatten(tensors: list[Tensor]) -> Tensor:
    pairs = zip(tensors[::2], tensors[1::2], strict=True)
    return torch.cat([torch.cat([w, b[..., None]], -1).flatten(-2) for w, b in pairs], -1)


class AutogradEngine(ManualEngine):
    def train(self, trials: Array, params: Array, change: Array, epochs: Epochs) -> Trace:
        job = self.job
        hyperparameters = np.column_stack([job.lr, job.momentum, job.weight_decay])[trials]
        # An optimizer has one lr, so only neighbours that differ in nothing else can share one.
        edges = np.flatnonzero(np.diff(hyperparameters, axis=0).any(1)) + 1
        traces = []
        for group in np.split(np.arange(len(trials)), edges):
            own = epochs._replace(order=epochs.order[group])
            traces.append(self._train_alike(trials[group], params[group], change[group], own))
        fields: list[Any] = list(zip(*traces, strict=True))
        return Trace._make(None if parts[0] is None else np.hstack(parts) for parts in fields)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _train_alike(self, trials: Array, params: Array, change: Array, epochs: Epochs) -> Trace:
        job = self.job
        which = 0 if len(trials) == 1 else slice(None)
        setup = setup_for(job, trials[which])
        tensors = self._leaves(params[which])
        optimizer = self._optimizer(tensors, int(trials[0]))
        previous = tensor(job, change[which])

        recorder = Recorder(job, trials)
        with full_precision(job.device):
            for factor, order in zip(epochs.lr_factor.tolist(), orders_of(epochs), strict=True):
                # SGD keeps −lr outside its momentum buffer, and the lecture keeps it inside.
                lr = float(job.lr[trials[0]]) * factor
                buffers = unflatten(job.layers, previous / -lr)
                for leaf, buffer in zip(tensors, buffers, strict=True):
                    optimizer.state[leaf]["momentum_buffer"] = buffer
                for group in optimizer.param_groups:
                    group["lr"] = lr

                metrics = EpochMetrics(setup, self.batches, order, len(trials))
                for batch in self.batches.of_epoch(order):
                    metrics.add(self._step(setup, optimizer, tensors, batch))
                    if job.average:
                        recorder.after_update(flatten(tensors))
                previous = -lr * flatten(buffers)
                recorder.after_epoch(flatten(tensors), previous, metrics.total)
        return recorder.trace()

    def _step(self, setup: Setup, optimizer: Any, tensors: list[Tensor], batch: Batch) -> Tensor:
        """Make one update, and return the z that it started from."""
        loss, z = summed_loss(setup, tensors, batch)
        rows = z.shape[-2]
        for leaf in tensors:
            leaf.grad = None
        (loss / rows if rows > 1 else loss).backward()  # type: ignore[no-untyped-call]
        if setup.eps is None:
            optimizer.step()
            return z

        before = flatten(tensors)
        optimizer.step()
        after = flatten(tensors)
        cleared = ties.without_residue(after, after - before, setup.initial, setup.eps)
        for number, matrix in enumerate(matrices(setup.layers, cleared)):
            tensors[2 * number].data.copy_(matrix[..., :-1])
            tensors[2 * number + 1].data.copy_(matrix[..., -1])
        return z

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _batch_gradient(self, params: Array, batch: Batch) -> tuple[Tensor, Tensor]:
        tensors = unflatten(self.job.layers, tensor(self.job, params))
        for leaf in tensors:
            leaf.requires_grad_()
        loss, z = summed_loss(self.scoring_setup, tensors, batch)
        return z, flatten(list(torch.autograd.grad(loss, tensors, materialize_grads=True)))

    def _leaves(self, params: Array) -> list[Tensor]:
        tensors = unflatten(self.job.layers, tensor(self.job, params))
        for layer, w, b in zip(self.job.layers, tensors[::2], tensors[1::2], strict=True):
            w.requires_grad_(layer.learns_weight)
            b.requires_grad_(layer.learns_bias)
        return tensors

    def _optimizer(self, tensors: list[Tensor], trial: int) -> torch.optim.SGD:
        weight_decay = float(self.job.weight_decay[trial])
        groups: list[dict[str, Any]] = [{"params": tensors}]
        if weight_decay:  # A second group costs time, so the biases get one only if they need it.
            weights, biases = tensors[::2], tensors[1::2]
            groups = [{"params": weights, "weight_decay": weight_decay}, {"params": biases}]
        return torch.optim.SGD(groups, float(self.job.lr[trial]), float(self.job.momentum[trial]))
