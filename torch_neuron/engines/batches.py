"""Serves a data set to the torch engines, in batches of tensors on the job's device."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_neuron.engines.contract import Data, Job
from torch_neuron.engines.reference import Batch
from torch_neuron.tensors import Array

BLOCK = 1 << 22  # The most values of a layer that are held at once outside training.


def tensor(job: Job, values: Any) -> Tensor:
    return torch.tensor(values, dtype=job.dtype, device=job.device)


class Batches:
    @torch.inference_mode(False)  # Autograd must be able to use the tensors.
    def __init__(self, data: Data, job: Job) -> None:
        self.data = data
        self.job = job
        self.x: Any = data.inputs
        if isinstance(self.x, np.ndarray):
            # DLPack shares the memory, also that of a read-only memory map.
            self.x = torch.from_dlpack(self.x)  # type: ignore[attr-defined]
        self.t = None
        if data.targets is not None:
            self.t = tensor(job, data.targets)
        self.sample_weight = None
        if data.sample_weight is not None:
            self.sample_weight = tensor(job, data.sample_weight[:, None])
        self.units = tensor(job, np.arange(job.last.outputs))

    def take(self, rows: Array | slice) -> Batch:
        """These rows, given as a slice or by their numbers (..., rows)."""
        index = self._index(rows)
        return Batch(self._inputs(rows, index), *self._labels(index))

    def labels(self, rows: Array | slice) -> tuple[Tensor | None, Tensor | None]:
        """The targets and sample weights of these rows."""
        return self._labels(self._index(rows))

    def of_epoch(self, order: Array) -> Iterator[Batch]:
        """The batches of one epoch, whose rows come in this `order` (rows,) or (trials, rows)."""
        size, count = self.job.batch_size, order.shape[-1]
        if self.job.shuffle or order.ndim > 1:
            on_device = self._index(order)
            for start in range(0, count, size):
                part = ..., slice(start, start + size)
                index = on_device[part]  # type: ignore[index]
                yield Batch(self._inputs(order[part], index), *self._labels(index))
        else:
            first = int(order[0])  # Listed rows are taken as slices, which copy nothing.
            for start in range(first, first + count, size):
                yield self.take(slice(start, min(start + size, first + count)))

    def blocks(self, trials: int = 1) -> Iterator[Batch]:
        """All rows in listed order, in blocks of bounded memory."""
        widest = max(layer.outputs for layer in self.job.layers)
        size = max(1, BLOCK // max(self.job.layers[0].inputs, trials * widest))
        for start in range(0, self.data.rows, size):
            yield self.take(slice(start, start + size))

    def _index(self, rows: Array | slice) -> Tensor | slice:
        if isinstance(rows, slice):
            return rows
        return torch.from_numpy(rows.astype(np.int64)).to(self.job.device)

    def _inputs(self, rows: Array | slice, index: Tensor | slice) -> Tensor:
        if not self.data.sparse:
            x: Tensor = self.x[index]
            return x if x.dtype == self.job.dtype else x.to(self.job.dtype)
        if isinstance(rows, slice):
            return tensor(self.job, self.x[rows].toarray())
        return tensor(self.job, self.x[rows.ravel()].toarray()).view(*rows.shape, -1)

    def _labels(self, index: Tensor | slice) -> tuple[Tensor | None, Tensor | None]:
        t = None if self.t is None else self.t[index]
        if t is not None and self.data.classes:
            t = torch.where(t == self.units, torch.ones_like(t), self.job.last.activation.off)
        sample_weight = None if self.sample_weight is None else self.sample_weight[index]
        return t, sample_weight
