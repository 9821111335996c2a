"""Puts a job's arrays into the form that the compiled loops take."""

import math
from typing import Any

import numpy as np

from torch_neuron.engines.contract import Data, Job
from torch_neuron.engines.cpu.layout import Layout
from torch_neuron.engines.cpu.params import Task
from torch_neuron.tensors import Array, is_sparse


def read_only(array: Array) -> Array:
    """A contiguous view that is read-only, or numba would compile again for that flag alone."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


def listed(rows: range) -> Array:
    """These rows as the one epoch of one order."""
    return read_only(np.arange(rows.start, rows.stop, dtype=np.int32)[None, None])


def as_read(x: Any) -> Any:
    """Inputs as the loops take them: an array, or (values, columns, row starts) if sparse."""
    if is_sparse(x):
        return tuple(map(read_only, (x.data, x.indices, x.indptr)))
    view = np.asarray(x).view()
    view.setflags(write=False)
    return view


def scoring_task(job: Job, layout: Layout, data: Data, params: Array) -> Task:
    """A task that still lacks its rows. What only training needs is left empty."""
    nothing = np.empty((0, 0), job.real)
    weights = nothing.ravel() if data.sample_weight is None else data.sample_weight
    return Task(
        layers=layout.layers,
        places=layout.places,
        targets=read_only(nothing if data.targets is None else data.targets),
        sample_weight=read_only(weights),
        rows=NO_ROWS,
        order=np.zeros(1, np.int64),
        lr_factor=nothing.ravel(),
        rates=nothing,
        params=read_only(params),
        change=read_only(nothing),
        initial=nothing,
        batch_size=job.batch_size,
        in_full=job.history,
        input_size=math.sqrt(data.inputs.shape[1]) * data.radius,
    )


def training_task(job: Job, layout: Layout, trials: Array, params: Array, order: Array) -> Task:
    """The task of these trials, still without its rows and their `lr_factor`."""
    task = scoring_task(job, layout, job.data, params)
    each_rate = job.lr[trials], job.momentum[trials], job.weight_decay[trials]
    with np.errstate(over="ignore"):  # A rate too large for float32 is infinite there.
        rates = np.array(each_rate, job.real)
    initial = np.abs(job.initial[trials]) if job.has_ties else task.initial
    return task._replace(order=order, rates=rates, initial=initial)


NO_ROWS = listed(range(0))
