"""Training by the rule's loss, `backward()` and `torch.optim.SGD`, as a check on the manual method.

Training here uses no hand-written slope, δ or update. If it did, agreement would prove nothing.
`tensors` is always the list w, b, w, b, … of each layer's weights and biases.
"""

from collections.abc import Iterable, Iterator
from functools import cache, partial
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
from torch_neuron.sums import with_gradient_of
from torch_neuron.tensors import Array

# A large batch goes through in blocks, in which no layer holds more than so many values.
# A GPU needs larger blocks to keep it busy.
CPU_BLOCK, DEVICE_BLOCK = 1 << 21, 1 << 25


def summed_loss(setup: Setup, tensors: list[Tensor], batch: Batch) -> tuple[Tensor, Tensor]:
    """The loss summed over rows and outputs, and the z of the last layer."""
    *hidden, last = setup.layers
    x = batch.x
    for number, layer in enumerate(hidden):
        z = _z(setup, number, tensors, x)
        x = layer.activation.f(_times(layer.gain, z))
    z = _z(setup, len(hidden), tensors, x)
    a = _times(last.gain, z)

    loss_of = setup.rule.loss_under(last.activation)
    if loss_of is rules.binary_cross_entropy and batch.t is not None:
        # Torch has this one as a single operation, which halves the time of a step.
        losses = functional.binary_cross_entropy_with_logits(a, batch.t, reduction="none")
    else:
        y = last.activation.f(a)
        t = reference.target(setup, batch.t, y.detach())
        losses = loss_of(t, y, z, last.gain, setup.margin)
    if batch.sample_weight is not None:
        losses = losses * batch.sample_weight
    return losses.sum(), z.detach()


def _z(setup: Setup, number: int, tensors: list[Tensor], x: Tensor) -> Tensor:
    layer = setup.layers[number]
    w, b = tensors[2 * number], tensors[2 * number + 1]
    is_one_trial = w.ndim == 2
    z = functional.linear(x, w, b) if is_one_trial else x @ w.mT + b[:, None]
    if layer.threshold:
        z = z - layer.threshold
    if not layer.activation.has_ties:
        return z
    with torch.no_grad():
        on_paper = reference.resolve_ties(setup, number, _as_matrix(w, b), x, z)
    return with_gradient_of(z, on_paper)


def _times(gain: float, z: Tensor) -> Tensor:
    return z if gain == 1 else gain * z


def _as_matrix(w: Tensor, b: Tensor) -> Tensor:
    """A layer's weights, with its biases as the last column."""
    return torch.cat([w, b[..., None]], -1)


def unflatten(layers: tuple[Layer, ...], params: Tensor) -> list[Tensor]:
    """Copies of each layer's w and b."""
    tensors = []
    for matrix in matrices(layers, params):
        tensors.append(matrix[..., :-1].clone(memory_format=torch.contiguous_format))
        tensors.append(matrix[..., -1].clone(memory_format=torch.contiguous_format))
    return tensors


@torch.no_grad()
def flatten(tensors: list[Tensor]) -> Tensor:
    """The reverse of `unflatten`."""
    weights, biases = tensors[::2], tensors[1::2]
    each_layer = [_as_matrix(w, b).flatten(-2) for w, b in zip(weights, biases, strict=True)]
    return torch.cat(each_layer, -1)


def _step(setup: Setup, optimizer: torch.optim.SGD, tensors: list[Tensor]) -> None:
    """Update the weights. One that is left with nothing but rounding becomes 0, as in `ties`."""
    if setup.eps is None:
        optimizer.step()
        return
    before = flatten(tensors)
    optimizer.step()
    after = flatten(tensors)
    cleared = ties.without_residue(after, after - before, setup.initial, setup.eps)
    for number, matrix in enumerate(matrices(setup.layers, cleared)):
        tensors[2 * number].data.copy_(matrix[..., :-1])
        tensors[2 * number + 1].data.copy_(matrix[..., -1])


class AutogradEngine(ManualEngine):
    def train(self, trials: Array, params: Array, change: Array, epochs: Epochs) -> Trace:
        job = self.job
        # An optimizer has one value of each setting, so only trials that agree can share one.
        settings = np.column_stack([job.lr, job.momentum, job.weight_decay])[trials]
        differs_from_previous = np.diff(settings, axis=0).any(1)
        groups = np.split(np.arange(len(trials)), np.flatnonzero(differs_from_previous) + 1)
        traces = []
        for group in groups:
            own = epochs._replace(order=epochs.order[group])
            traces.append(self._train_alike(trials[group], params[group], change[group], own))
        fields: list[Any] = list(zip(*traces, strict=True))
        return Trace._make(None if parts[0] is None else np.hstack(parts) for parts in fields)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _train_alike(self, trials: Array, params: Array, change: Array, epochs: Epochs) -> Trace:
        """Train trials that have the same lr, momentum and weight decay.

        SGD keeps its lr outside its momentum buffer, and the lecture keeps it inside the change.
        So here SGD has an lr of 1, and it is the gradient that is multiplied by lr. The buffer is
        then minus the previous change, under any schedule.
        """
        job, first = self.job, trials[0]
        which = 0 if len(trials) == 1 else slice(None)  # One trial is faster without its axis.
        setup = setup_for(job, trials[which])
        tensors = self._leaves(params[which])
        optimizer = self._optimizer(tensors, first)
        buffers = unflatten(job.layers, -tensor(job, change[which]))
        for leaf, buffer in zip(tensors, buffers, strict=True):
            optimizer.state[leaf]["momentum_buffer"] = buffer

        as_tensor = cache(partial(tensor, job))
        recorder = Recorder(job, trials)
        with full_precision(job.device):
            for factor, order in zip(epochs.lr_factor.tolist(), orders_of(epochs), strict=True):
                lr = float(job.lr[first]) * factor
                with np.errstate(over="ignore"):  # SGD takes infinity, but no overflow of its own.
                    weight_decay = float(job.real(lr * job.weight_decay[first]))
                optimizer.param_groups[0]["weight_decay"] = weight_decay

                metrics = EpochMetrics(setup, self.batches, order, len(trials))
                for rows, blocks in self._batches_in_blocks(order, len(trials)):
                    for leaf in tensors:
                        leaf.grad = None
                    for block in blocks:  # Each adds its gradient, times lr / rows, to `.grad`.
                        loss, z = summed_loss(setup, tensors, block)
                        loss.backward(as_tensor(lr / rows))  # type: ignore[no-untyped-call]
                        metrics.add(z)
                    _step(setup, optimizer, tensors)
                    if job.average:
                        recorder.after_update(flatten(tensors))
                recorder.after_epoch(flatten(tensors), -flatten(buffers), metrics.total)
        return recorder.trace()

    def _batches_in_blocks(
        self, order: Array, trials: int
    ) -> Iterator[tuple[int, Iterable[Batch]]]:
        """Each batch of an epoch, as its number of rows and its blocks."""
        job = self.job
        widest = max(max(layer.inputs, layer.outputs) for layer in job.layers)
        most_values = CPU_BLOCK if job.device.type == "cpu" else DEVICE_BLOCK
        block_size = max(1, most_values // (trials * widest))
        if job.batch_size <= block_size:
            for batch in self.batches.of_epoch(order):
                yield batch.x.shape[-2], [batch]
            return
        for start in range(0, order.shape[-1], job.batch_size):
            rows = order[..., start : start + job.batch_size]
            yield rows.shape[-1], self.batches.of_epoch(rows, block_size)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _batch_gradient(self, params: Array, batch: Batch) -> tuple[Tensor, Tensor]:
        tensors = unflatten(self.job.layers, tensor(self.job, params))
        for leaf in tensors:
            leaf.requires_grad_()
        loss, z = summed_loss(self.scoring_setup, tensors, batch)
        gradients = torch.autograd.grad(loss, tensors, materialize_grads=True)
        return z, flatten(list(gradients))

    def _leaves(self, params: Array) -> list[Tensor]:
        tensors = unflatten(self.job.layers, tensor(self.job, params))
        for layer, w, b in zip(self.job.layers, tensors[::2], tensors[1::2], strict=True):
            w.requires_grad_(layer.learns_weight)
            b.requires_grad_(layer.learns_bias)
        return tensors

    def _optimizer(self, tensors: list[Tensor], trial: int) -> torch.optim.SGD:
        """Weight decay acts on the first group. A second costs time, so it is made only then."""
        groups = [{"params": tensors}]
        if self.job.weight_decay[trial]:
            weights, biases = tensors[::2], tensors[1::2]
            groups = [{"params": weights}, {"params": biases}]
        return torch.optim.SGD(groups, lr=1, momentum=float(self.job.momentum[trial]))
