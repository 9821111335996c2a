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
        if self.data.sparse:
            if isinstance(rows, slice):
                rows = np.arange(*rows.indices(self.data.rows))
            return next(self._in_order(rows, rows.shape[-1]))
        return self._dense_batch(self._index(rows))

    def labels(self, rows: Array | slice) -> tuple[Tensor | None, Tensor | None]:
        """The targets and sample weights of these rows."""
        return self._labels(self._index(rows))

    def of_epoch(self, order: Array, size: int | None = None) -> Iterator[Batch]:
        """The batches of one epoch, whose rows come in this `order` (rows,) or (trials, rows)."""
        size = size or self.job.batch_size
        if self.job.shuffle or order.ndim > 1:
            return self._in_order(order, size)
        first = int(order[0])
        return self._listed(first, first + len(order), size)

    def blocks(self, trials: int = 1) -> Iterator[Batch]:
        """All rows in listed order, in blocks of bounded memory."""
        widest = max(layer.outputs for layer in self.job.layers)
        size = max(1, BLOCK // max(self.job.layers[0].inputs, trials * widest))
        return self._listed(0, self.data.rows, size)

    def _listed(self, first: int, end: int, size: int) -> Iterator[Batch]:
        """Consecutive rows. Dense ones are taken as slices, which copy nothing."""
        if self.data.sparse:
            yield from self._in_order(np.arange(first, end), size)
            return
        for start in range(first, end, size):
            yield self._dense_batch(slice(start, min(start + size, end)))

    def _in_order(self, order: Array, size: int) -> Iterator[Batch]:
        """The numbers of the rows go to the device once, so that no batch waits for the host."""
        index = self._numbers(order)
        if not self.data.sparse:
            for start in range(0, order.shape[-1], size):
                yield self._dense_batch(index[..., start : start + size])
            return
        entries_a_row = self.x.nnz // self.data.rows + 1
        trials = order.size // order.shape[-1]
        rows_at_once = size * max(1, BLOCK // (trials * size * entries_a_row))
        for start in range(0, order.shape[-1], rows_at_once):
            for x in self._spread_out(order[..., start : start + rows_at_once], size):
                yield Batch(x, *self._labels(index[..., start : start + size]))
                start += size

    def _spread_out(self, order: Array, size: int) -> Iterator[Tensor]:
        """The dense inputs of some sparse batches, whose entries go to the device together."""
        width = self.x.shape[1]
        lines_a_batch = size * (order.size // order.shape[-1])
        lines = self.x[order.T.ravel()]  # Transposed, a batch of all trials is consecutive lines.
        line_of_entry = np.repeat(np.arange(order.size), np.diff(lines.indptr))
        places = self._numbers(line_of_entry % lines_a_batch * width + lines.indices)
        values = tensor(self.job, lines.data)
        for start in range(0, order.size, lines_a_batch):
            end = min(start + lines_a_batch, order.size)
            entries = slice(lines.indptr[start], lines.indptr[end])
            cells = values.new_zeros((end - start) * width)
            cells.index_add_(0, places[entries], values[entries])
            yield cells.view(-1, *order.shape[:-1], width).movedim(0, -2)

    def _index(self, rows: Array | slice) -> Tensor | slice:
        return rows if isinstance(rows, slice) else self._numbers(rows)

    def _numbers(self, numbers: Array) -> Tensor:
        return torch.from_numpy(numbers.astype(np.int64)).to(self.job.device)

    def _dense_batch(self, index: Tensor | slice) -> Batch:
        x: Tensor = self.x[index]
        if x.dtype != self.job.dtype:
            x = x.to(self.job.dtype)
        return Batch(x, *self._labels(index))

    def _labels(self, index: Tensor | slice) -> tuple[Tensor | None, Tensor | None]:
        t = None if self.t is None else self.t[index]
        if t is not None and self.data.classes:
            t = torch.where(t == self.units, torch.ones_like(t), self.job.last.activation.off)
        sample_weight = None if self.sample_weight is None else self.sample_weight[index]
        return t, sample_weight
