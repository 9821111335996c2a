"""The independent witness: a loss, `backward()` and `torch.optim.SGD`.

Training here uses none of the hand-written slopes and δs, or agreement would prove nothing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from torch_neuron.activations import settle
from torch_neuron.engines.contract import Job, Orders, Trace
from torch_neuron.engines.reference import Weights
from torch_neuron.engines.stepwise import TorchEngine, full_precision, join, split, tensor
from torch_neuron.tensors import Array

Loss = Callable[[Tensor, Tensor | None, Tensor | None], Tensor]


def loss_function(job: Job, band: Tensor) -> Loss:
    """The batch's loss from (z, t, importance): summed over outputs, averaged over rows."""
    activation, rule, gain = job.activation, job.rule.name, job.gain

    def output(z: Tensor) -> Tensor:
        if activation.has_ties:  # moves a tie to zero, where neither passes a gradient
            z = settle(z, band)
        return activation.f(z if gain == 1 else gain * z)

    def each(z: Tensor, t: Tensor | None) -> Tensor:
        if t is None:
            return -output(z.detach()) * z
        if rule == "delta":
            return functional.mse_loss(output(z), t, reduction="none")
        if rule == "logistic":
            logits = z if gain == 1 else gain * z
            return functional.binary_cross_entropy_with_logits(logits, t, reduction="none")
        side = 2 * t - 1 if activation.name == "step" else t
        if rule == "adaline":
            return functional.mse_loss(z, side, reduction="none")
        if rule == "hebb":
            return -side * z
        # At its corner a hinge has two slopes; the rules take the steep one on a counted mistake.
        if rule == "margin":
            shortfall = job.margin - side * z
            return shortfall * (shortfall >= -band)
        return -side * z * (output(z.detach()) != t)

    # The lecture's error is half the square; a sign neuron's t − y is twice a step neuron's.
    factor = {"delta": 0.5, "adaline": 0.5, "perceptron": activation.high - activation.low}

    def loss(z: Tensor, t: Tensor | None, importance: Tensor | None) -> Tensor:
        losses = each(z, t) if importance is None else each(z, t) * importance
        scale = factor.get(rule, 1) / z.shape[0]
        return losses.sum() if scale == 1 else losses.sum() * scale

    return loss


class AutogradEngine(TorchEngine):
    @full_precision
    @torch.inference_mode(False)
    @torch.enable_grad()
    def advance(self, trials: Array, weights: Array, memory: Array, orders: Orders) -> Trace:
        traces = [
            self._advance_one(trials[i : i + 1], weights[i], memory[i], orders.rows[stream])
            for i, stream in enumerate(orders.stream)
        ]
        w, buffer, totals, tallies = zip(*traces, strict=True)
        total = np.concatenate(totals, 1) if self.job.average else None
        return Trace(np.concatenate(w, 1), np.concatenate(buffer, 1), total, np.hstack(tallies))

    def _advance_one(self, trial: Array, weights: Array, memory: Array, rows: Array) -> Trace:
        job, (index,) = self.job, trial
        loss = loss_function(job, tensor(job, job.band[index]))
        w, b = now = Weights(*(part.clone() for part in split(tensor(job, weights))))
        buffers = Weights(*(part.clone() for part in split(tensor(job, memory))))
        w.requires_grad_(job.learns_weight)
        b.requires_grad_(job.learns_bias)
        # Groups cost time, and only weight decay tells the weights from the bias.
        decay = float(job.weight_decay[index])
        groups: Any = [{"params": [w], "weight_decay": decay}, {"params": [b]}] if decay else [w, b]
        optimizer = torch.optim.SGD(groups, float(job.lr[index]), float(job.momentum[index]))
        for parameter, buffer in zip(now, buffers, strict=True):
            optimizer.state[parameter]["momentum_buffer"] = buffer

        states, memories, totals, met = [], [], [], []
        for batches in self.rows.epochs(rows):
            total = Weights(*(torch.zeros_like(part, dtype=torch.float64) for part in now))
            for x, t, importance in batches:
                z = functional.linear(x, w, b)
                if job.threshold:
                    z = z - job.threshold
                w.grad = b.grad = None
                loss(z, t, importance).backward()  # type: ignore[no-untyped-call]
                optimizer.step()
                met.append(z.detach())
                if job.average:
                    total = Weights(total.w + w.detach(), total.b + b.detach())
            states.append(Weights(w.detach().clone(), b.detach().clone()))
            memories.append(Weights(buffers.w.clone(), buffers.b.clone()))
            totals.append(total)
        return Trace(
            join(states)[:, None],
            join(memories)[:, None],
            join(totals)[:, None] if job.average else None,
            self.tally_met(trial, torch.cat(met), rows),
        )
