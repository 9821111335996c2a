"""What L-BFGS minimises: the mean loss plus the penalty whose gradient is SGD's weight decay."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from torch_neuron.engines.choice import Engines
from torch_neuron.engines.contract import LOSS, Job
from torch_neuron.layers import decaying, learnable, matrices
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array, widest_dtype
from torch_neuron.training.scaling import Scaling


class Point(NamedTuple):
    """The objective at some parameters."""

    params: Array
    value: float
    gradient: Array
    metrics: Array


class Objective:
    """Σ loss / rows + ½·Σ penalty·w², where each row's loss counts with its sample weight."""

    def __init__(self, job: Job, settings: Settings, scaling: Scaling | None = None) -> None:
        self.job = job
        self.settings = settings
        self.first = job.layers[0]
        if scaling is None:
            scaling = Scaling.of(job.data.inputs, job.data.sample_weight, self.first.learns_bias)
        self.scaling = scaling
        precise = _in_float64(job)
        self.data = precise.data
        self.engine = Engines(precise, settings.method, settings.backend).at(0)
        self.mean_weight = job.data.total_weight / job.data.rows
        self.learnable = learnable(job.layers)
        self.penalty = settings.weight_decay * decaying(job.layers)
        if settings.decay_on == "standardised":
            matrices(job.layers, self.penalty)[0][:, :-1] *= self.scaling.spread**2

    def on_sample(self, rows: int) -> "Objective":
        """The same objective on so many random rows. Its minimum is near this one's."""
        data = self.job.data
        chosen = np.sort(np.random.default_rng(0).choice(data.rows, rows, replace=False))
        fields = {name: getattr(data, name) for name in ("inputs", "targets", "sample_weight")}
        fewer = {name: values[chosen] for name, values in fields.items() if values is not None}
        job = replace(self.job, data=replace(data, **fewer), batch_size=rows)
        return Objective(job, self.settings, self.scaling)

    def at(self, params: Array) -> Point:
        metrics, summed_gradient = self.engine.gradient(params)
        rows = self.job.data.rows
        decay = self.penalty * params
        value = metrics[LOSS] / rows + decay @ params / 2
        return Point(params, float(value), summed_gradient / rows + decay, metrics)


def _in_float64(job: Job) -> Job:
    """In float32 the loss has too few digits to show whether a step near the minimum helped."""
    if job.dtype == widest_dtype(job.device):
        return job
    data = job.data
    wider = {
        name: values.astype(float)
        for name in ("targets", "sample_weight")
        if (values := getattr(data, name)) is not None
    }
    data = replace(data, **wider)
    return replace(job, data=data, dtype=torch.float64, initial=job.initial.astype(float))
