"""What L-BFGS minimises: the mean loss plus the penalty whose gradient is SGD's weight decay."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch

from torch_neuron.engines.choice import Engines
from torch_neuron.engines.contract import LOSS, Job
from torch_neuron.layers import decaying, learnable, matrices
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array
from torch_neuron.training.scaling import Scaling


class Point(NamedTuple):
    """The objective at some parameters."""

    params: Array
    value: float
    gradient: Array
    metrics: Array


class Objective:
    """Σ loss / rows + ½·Σ penalty·w², where each row's loss counts with its sample weight."""

    def __init__(self, job: Job, settings: Settings) -> None:
        self.job = job
        self.first = job.layers[0]
        precise = _in_float64(job)
        self.data = precise.data
        self.engine = Engines(precise, settings.method, settings.backend).at(0)
        self.mean_weight = job.data.total_weight / job.data.rows
        self.learnable = learnable(job.layers)
        self.penalty = settings.weight_decay * decaying(job.layers)
        if settings.decay_on == "standardised":
            matrices(job.layers, self.penalty)[0][:, :-1] *= self.scaling.spread**2

    @cached_property
    def scaling(self) -> Scaling:
        data = self.job.data
        return Scaling.of(data.inputs, data.sample_weight, centred=self.first.learns_bias)

    def at(self, params: Array) -> Point:
        metrics, summed_gradient = self.engine.gradient(params)
        rows = self.job.data.rows
        decay = self.penalty * params
        value = metrics[LOSS] / rows + decay @ params / 2
        return Point(params, float(value), summed_gradient / rows + decay, metrics)


def _in_float64(job: Job) -> Job:
    """In float32 the loss has too few digits to show whether a step near the minimum helped."""
    if job.dtype == torch.float64 or job.device.type == "mps":  # MPS has no float64.
        return job
    data = job.data
    wider = {
        name: values.astype(float)
        for name in ("targets", "sample_weight")
        if (values := getattr(data, name)) is not None
    }
    data = replace(data, **wider)
    return replace(job, data=data, dtype=torch.float64, initial=job.initial.astype(float))
