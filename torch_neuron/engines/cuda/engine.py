"""Launches the Triton kernel, once for all of a call's neurons and epochs."""

import os
import shutil
import sysconfig
from pathlib import Path

import numpy as np
import torch
import triton
from torch import Tensor

from torch_neuron import ties
from torch_neuron.engines.batches import tensor
from torch_neuron.engines.contract import METRICS, UPDATES, Epochs, Job, Trace
from torch_neuron.engines.cuda.build import TRANSLATOR, Variant, build
from torch_neuron.engines.manual import ManualEngine, orders_of
from torch_neuron.engines.metrics import EpochMetrics
from torch_neuron.tensors import Array

# The weights, their changes and the row must fit in one program's registers.
# `python -m tests.engines.registers all` shows whether they do.
MOST_INPUTS = {torch.float32: 2047, torch.float64: 1023}
OLDEST_CARD = (8, 0)  # The compute capability from which Triton is supported.


def objection(job: Job) -> str | None:
    """Why the kernel cannot run this job, or None if it can."""
    activation = job.last.activation
    if len(job.layers) > 1:
        return "the model has hidden layers"
    if activation.joint:
        return f"{activation.name} looks at all outputs at once"
    if job.data.sparse:
        return "the inputs are sparse"
    if job.last.inputs > MOST_INPUTS[job.dtype]:
        return f"the neuron has more than {MOST_INPUTS[job.dtype]:,} inputs"
    for formula in (activation.f, activation.slope, job.rule.delta):
        if not TRANSLATOR.can_translate(formula):
            return f"the formula {formula.__name__} calls a function that it cannot compile"
    if triton.knobs.runtime.interpret:
        return None
    if job.device.type != "cuda":
        return f"the neuron is on {job.device}; it needs a CUDA device or TRITON_INTERPRET=1"
    if torch.cuda.get_device_capability(job.device) < OLDEST_CARD:
        return "the card's compute capability is below 8.0"
    # Triton builds its launcher with the compiler that CC names, or else with gcc or clang.
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return f"Triton needs a C compiler, and finds no {' or '.join(compilers)}"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Triton needs Python's C headers, and they are not installed"
    return None


class CompiledEngine(ManualEngine):
    """It trains in the kernel, and measures with matrix products, as the torch backend does."""

    name = "triton"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.variant = Variant.of(job)
        self.x = self.batches.x.to(job.dtype).contiguous()
        layer = job.last
        numbers = layer.threshold, layer.gain, job.margin, ties.epsilon(job.dtype)
        self.constants = tensor(job, [*numbers, layer.activation.off])

    def train(self, trials: Array, params: Array, change: Array, epochs: Epochs) -> Trace:
        job, layer, x = self.job, self.job.last, self.x
        _, count, n = epochs.rows.shape
        shape = count, len(trials), job.size
        end_params, end_change = x.new_empty(shape), x.new_empty(shape)
        totals = x.new_empty(shape if job.average else 1, dtype=torch.float64)
        updates = x.new_empty((count, len(trials), layer.outputs), dtype=torch.int32)
        record = x.new_empty((count, len(trials), n, layer.outputs) if job.history else 1)

        # The kernel takes a tensor even for what is absent, and does not read it.
        labels = [
            x if part is None else part for part in (self.batches.t, self.batches.sample_weight)
        ]
        same_rows = epochs.rows.strides[1] == 0  # Listed order is one epoch, repeated as a view.
        rows = torch.tensor(epochs.rows[:, :1] if same_rows else epochs.rows, device=job.device)
        order = torch.tensor(epochs.order, device=job.device)
        lr = job.lr[trials]
        weight_lr, bias_lr = (
            np.where(on, lr, 0) for on in (layer.learns_weight, layer.learns_bias)
        )
        rates = np.array([weight_lr, bias_lr, job.momentum[trials], job.weight_decay[trials]])
        start = [tensor(job, a).contiguous() for a in (params, change, np.abs(job.initial[trials]))]

        programs = (triton.cdiv(len(trials) * layer.outputs, self.variant.NEURONS),)
        # A diverging trial overflows, which the interpreter's NumPy would warn of.
        with torch.cuda.device(x.get_device()), np.errstate(all="ignore"):
            build(self.variant)[programs](
                x, *labels, rows.contiguous(), order, tensor(job, epochs.lr_factor),
                tensor(job, rates), self.constants, *start,
                end_params, end_change, totals, updates, record,
                len(trials), layer.outputs, layer.inputs, n, count, job.batch_size,
                rows.shape[1] * n, 0 if same_rows else n, **self.variant.options,
            )  # fmt: skip

        return Trace(
            params=end_params.numpy(force=True),
            change=end_change.numpy(force=True),
            totals=totals.numpy(force=True) if job.average else None,
            metrics=self._metrics(record, updates, epochs),
        )

    def _metrics(self, record: Tensor, updates: Tensor, epochs: Epochs) -> Array:
        """Only a single trial has a history, whose z the kernel has recorded."""
        metrics = np.zeros((*updates.shape[:2], METRICS))
        if not self.job.history:
            metrics[..., UPDATES] = updates.sum(-1).numpy(force=True)
            return metrics
        for epoch, order in enumerate(orders_of(epochs)):
            scorer = EpochMetrics(self.scoring_setup, self.batches, order, 1)
            scorer.add(record[epoch, 0])
            metrics[epoch] = scorer.total
        return metrics
