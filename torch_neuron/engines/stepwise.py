"""The torch backend: the reference update, batch after batch, on any device."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from torch_neuron.engines import reference
from torch_neuron.engines.contract import Data, Job, Orders, Trace, merge
from torch_neuron.engines.reference import Lesson, Weights
from torch_neuron.engines.tally import tally
from torch_neuron.tensors import Array

Batch = tuple[Tensor, Tensor | None, Tensor | None]  # x, t and the rows' importance
Method = TypeVar("Method", bound=Callable[..., Any])
MANY_VALUES = 1 << 16  # in an epoch; tallying more in torch would cost as much as training
BLOCK = 1 << 22  # values held at once while measuring


def full_precision(method: Method) -> Method:
    """Switches off a caller's `torch.autocast`, which would run the products in half precision."""

    @wraps(method)
    def wrapped(self: "TorchEngine", *args: Any) -> Any:
        with torch.autocast(self.job.device.type, enabled=False):
            return method(self, *args)

    return cast(Method, wrapped)


class Rows:
    """A data set as tensors on the job's device, served in batches."""

    @torch.inference_mode(False)  # autograd must be able to use them
    def __init__(self, data: Data, job: Job) -> None:
        self.data, self.job = data, job
        # DLPack shares the memory, a read-only memory map's too.
        self.x: Any = torch.from_dlpack(x) if isinstance(x := data.inputs, np.ndarray) else x  # type: ignore[attr-defined]
        self.t = None if data.targets is None else tensor(job, data.targets)
        self.importance = None if data.importance is None else tensor(job, data.importance[:, None])

    def labels(self, index: Tensor | slice) -> tuple[Tensor | None, Tensor | None]:
        t, importance = self.t, self.importance
        return None if t is None else t[index], None if importance is None else importance[index]

    def batch(self, index: Tensor | slice) -> Batch:
        if not self.data.sparse:
            x = self.x[index]
        elif isinstance(index, slice):
            x = tensor(self.job, self.x[index].toarray())
        else:
            dense = self.x[index.flatten().numpy(force=True)].toarray()
            x = tensor(self.job, dense).view(*index.shape, -1)
        return x if x.dtype == self.job.dtype else x.to(self.job.dtype), *self.labels(index)

    def epochs(self, rows: Array) -> Iterator[Iterator[Batch]]:
        """The batches of each epoch of rows (epochs, ..., n)."""
        size, n = self.job.batch_size, rows.shape[-1]
        if self.job.shuffle:
            for order in index_tensor(self.job, rows):
                yield (self.batch(order[..., at : at + size]) for at in range(0, n, size))
        else:  # slices copy nothing
            for first in rows.reshape(len(rows), -1)[:, 0].tolist():
                starts = range(first, first + n, size)
                yield (self.batch(slice(at, min(at + size, first + n))) for at in starts)


def tensor(job: Job, values: Array) -> Tensor:
    return torch.tensor(values, dtype=job.dtype, device=job.device)


def index_tensor(job: Job, rows: Array) -> Tensor:
    return torch.from_numpy(rows.astype(np.int64)).to(job.device)


def lesson_for(job: Job, trials: Array | int) -> Lesson:
    """The reference engine's constants, for one trial or shaped to broadcast over several."""
    rates = tensor(job, job.rates(np.asarray(trials)))[..., None, None]
    band = tensor(job, job.band[trials])[..., None, :]
    return Lesson(job.activation, job.rule, job.threshold, job.gain, job.margin, band, *rates)


def split(weights: Tensor) -> Weights:
    return Weights(weights[..., :-1].contiguous(), weights[..., -1:].mT.contiguous())


def join(states: list[Weights]) -> Array:
    w, b = (torch.stack(part) for part in zip(*states, strict=True))
    return torch.cat([w, b.mT], -1).numpy(force=True)


class TorchEngine:
    name = "torch"
    speed = 0.0

    def __init__(self, job: Job) -> None:
        self.job = job
        self.rows = Rows(job.data, job)
        self.others: dict[int, Rows] = {id(job.data): self.rows}

    @full_precision
    @torch.inference_mode()
    def advance(self, trials: Array, weights: Array, memory: Array, orders: Orders) -> Trace:
        job = self.job
        shared = len(orders.rows) == 1
        rows = orders.rows[0] if shared else orders.rows[orders.stream].swapaxes(0, 1)
        # One trial drops its axis: plain matrix products are faster than batched ones.
        pick: Any = 0 if len(trials) == 1 else slice(None)
        lesson = lesson_for(job, trials[pick])
        now, change = split(tensor(job, weights[pick])), split(tensor(job, memory[pick]))
        states, changes, totals, met = [], [], [], []
        for batches in self.rows.epochs(rows):
            total, seen = Weights(*(torch.zeros_like(p, dtype=torch.float64) for p in now)), []
            for x, t, importance in batches:
                step = reference.update(lesson, x, t, now, change, importance)
                now, change = step.after, step.change
                seen.append(step.z)
                if job.average:
                    total = Weights(total.w + now.w, total.b + now.b)
            states.append(now)
            changes.append(change)
            totals.append(total)
            met.append(torch.cat(seen, -2))
        shape = (len(rows), *weights.shape)
        return Trace(
            join(states).reshape(shape),
            join(changes).reshape(shape) * (job.momentum[trials] > 0)[:, None, None],
            join(totals).reshape(shape) if job.average else None,
            self.tally_met(trials, torch.stack(met), rows),
        )

    def tally_met(self, trials: Array, z: Tensor, rows: Array) -> Array:
        """The tally of z (epochs, [trials,] n, out), met on rows (epochs, [trials,] n)."""
        z = z.reshape(len(rows), len(trials), rows.shape[-1], -1)
        if z.device.type == "cpu" and len(trials) == 1 and z[0].numel() > MANY_VALUES:
            from torch_neuron.engines.cpu.scoring import Scorer

            return Scorer(self.job).tally_of(trials, z[:, 0].numpy(), rows.reshape(len(rows), -1))
        whole = not self.job.shuffle and rows.shape[-1] == self.job.data.rows
        shape = (len(rows), -1, rows.shape[-1])
        labels = self.rows.labels(
            slice(None) if whole else index_tensor(self.job, rows).view(shape)
        )
        return tally(lesson_for(self.job, trials), self.job.data, z, *labels)

    @full_precision
    @torch.inference_mode()
    def measure(self, trials: Array, weights: Array, data: Data) -> Array:
        if id(data) not in self.others:
            self.others[id(data)] = Rows(data, self.job)
        lesson, states = lesson_for(self.job, trials), tensor(self.job, weights)
        size = max(1, BLOCK // max(weights.shape[-1], len(trials) * self.job.outputs))
        together = max(1, size // data.rows)
        result = np.zeros((*weights.shape[:2], 5))
        for at in range(0, data.rows, size):
            x, *labels = self.others[id(data)].batch(slice(at, at + size))
            for first in range(0, len(states), together):
                # A product for each state: its rounding must not depend on how many came along.
                group = map(split, states[first : first + together])
                z = torch.stack([x @ w.mT + b for w, b in group]) - lesson.threshold
                merge(result[first : first + together], tally(lesson, data, z, *labels))
        return result
