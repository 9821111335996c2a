"""Feeds the compiled loops: picks one, lends it memory, and cuts long epochs into short calls."""

import threading
from typing import Any, NamedTuple

import numpy as np

from torch_neuron.engines import threads
from torch_neuron.engines.contract import UPDATES, Job, Orders, Trace, merge
from torch_neuron.engines.cpu.batched import train_batched
from torch_neuron.engines.cpu.build import build
from torch_neuron.engines.cpu.dense import gather
from torch_neuron.engines.cpu.lanes import train_lanes
from torch_neuron.engines.cpu.layer import train_layer
from torch_neuron.engines.cpu.memory import REGISTER, Seen, aligned, as_read, frozen, row_layout
from torch_neuron.engines.cpu.online import train_online
from torch_neuron.engines.cpu.scoring import CALL, RECORD, SHARE, Scorer, row_cost
from torch_neuron.engines.cpu.sparse import train_sparse
from torch_neuron.tensors import Array

BLOCK = 1 << 15  # about half the weights that a sweep trains in one call
STAGE = 1 << 22  # bytes of shuffled rows gathered at a time, and never more than 1/40 of them


class Task(NamedTuple):
    targets: Array  # empty when absent, like importance
    importance: Array
    rows: Array
    stream: Array
    rates: Array
    band: Array
    threshold: float
    gain: float
    margin: float
    batch_size: int
    first: int  # the outputs to train
    last: int


class Start(NamedTuple):
    weights: Array
    memory: Array


class End(NamedTuple):
    """The loops write the first two, which may be the memory of `Start`, and add to the others."""

    weights: Array
    memory: Array
    totals: Array
    updates: Array  # (epochs, trials, out): without a history, they sum to 0 for a clean epoch


def _foreseeable(job: Job) -> bool:
    """Whether an update's effect on the next net is finite for each unit of δ, which may be 0."""
    weight = 1.0 if job.data.importance is None else max(1.0, float(job.data.importance.max()))
    reach = float(job.lr.max()) * (job.data.radius * job.data.radius + 1) * weight
    return reach < float(np.finfo(job.real).max) / 2


class NumbaEngine(Scorer):
    name = "numba"
    speed = 4e9

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        data, columns, size = job.data, job.data.inputs.shape[1], np.dtype(job.real).itemsize
        self.x = as_read(data.inputs)
        # Decided for the whole job, so that a trial's digits do not depend on its neighbours.
        together = len(job.lr) // (len(np.unique(job.seed)) if job.shuffle and self.many else 1)
        constants: dict[str, int] = {
            "COASTS": bool(job.momentum.any()),
            "DECAYS": bool(job.weight_decay.any()),
            "AVERAGE": job.average,
            "WEIGHTED": data.importance is not None,
            "HISTORY": job.history,
            "GAINS": job.gain != 1,
        }
        # Random rows arrive sooner to a plain copy than to a loop that also learns.
        large = not data.sparse and data.inputs.nbytes > 2 * STAGE
        alone = job.shuffle and not self.many and job.outputs == 1
        fits = large and data.inputs.flags.c_contiguous and job.batch_size * columns < STAGE // 32
        self.staged = alone and fits and data.inputs.nbytes > 16 * STAGE
        if data.sparse:
            self.function: Any = train_sparse
        elif together >= 4 and job.batch_size == 1 and columns <= 2048:
            # Short rows wait on the activation, so they take more trials at a time.
            widest = (4 if columns <= 32 else 2) * REGISTER // size
            constants["WIDTH"] = min(widest, max(32 // size, 1 << (together - 1).bit_length()))
            self.function = train_lanes
        elif job.batch_size == 1:
            self.function = train_online
            constants |= row_layout(data.inputs, job.real, 128) | {"ONE_OUTPUT": job.outputs == 1}
            short, smooth = bool(constants["PADDED"]), not job.activation.has_ties
            # Long rows in listed order are the one case that the processor foretells unaided.
            unaided = not job.shuffle and job.outputs == 1 and not short
            constants["PREFETCH"] = large and not self.staged and not unaided
            constants["FORESEES"] = job.outputs == 1 and short and smooth and _foreseeable(job)
        elif job.outputs >= 16:
            self.function = train_layer
            half = 1 << (job.outputs // 2 - 1).bit_length()  # a tile for each of two threads
            constants["WIDTH"] = min(2 * REGISTER // size, half)
        else:
            self.function = train_batched
            constants |= row_layout(data.inputs, job.real, 64)
        self.width = constants.get("WIDTH", 1)
        self.loop = build(self.function, self.maths, job.real, **constants)

    def advance(self, trials: Array, weights: Array, memory: Array, orders: Orders) -> Trace:
        job, data, (_, epochs, n) = self.job, self.job.data, orders.rows.shape
        shape, real, cost = (epochs, *weights.shape), job.real, row_cost(data, job.outputs)
        totals = np.zeros(shape if job.average else (0, 0, 0, 0))
        end = End(np.empty(shape, real), np.zeros(shape, real), totals, np.zeros(shape[:-1]))
        task, span = self._task(trials, orders), self._span()
        # A call of the loop holds several short epochs, or a span of a long one.
        step = max(1, span // n if job.history or n > span else CALL // (cost * n * len(trials)))
        step, span = min(step, epochs), min(span, n)
        calls = [(first, at) for first in range(0, epochs, step) for at in range(0, n, span)]
        worth = step * span * len(trials) * cost > SHARE
        shares = threads.ranges(0, job.outputs) if worth else [(0, job.outputs)]
        scratch = {first: self._scratch(last - first, span) for first, last in shares}
        turns, own = [threading.Event() for _ in calls], threading.local()

        def call(number: int) -> Array | None:
            first, at = calls[number]
            rows = frozen(
                np.ascontiguousarray(orders.rows[:, first : first + step, at : at + span])
            )
            if not hasattr(own, "seen"):
                own.seen = Seen.empty(step * job.history, 1, job.outputs, span, real)
            x, seen, mine = self.x, own.seen, task._replace(rows=rows)
            if self.staged:
                x, mine = self._staged(mine, own, step * span)
            latest = first if at else first - 1
            start = (
                Start(end.weights[latest], end.memory[latest])
                if number
                else Start(np.array(weights), np.array(memory))
            )
            part = End(*(array[first : first + step] for array in end))

            def train(share: tuple[int, int]) -> None:
                self.loop(
                    x,
                    mine._replace(first=share[0], last=share[1]),
                    start,
                    part,
                    seen,
                    scratch[share[0]],
                )

            with threads.turn(turns, number):
                threads.run(train, shares)
            return self.tally(data, trials, seen, rows[0]) if job.history else None

        # A relay: while one thread learns, another tallies its last span and gathers its next.
        tallies = threads.run(call, range(len(calls)), 3 if len(shares) == 1 and job.history else 1)
        tally = np.zeros((*shape[:2], 5))
        for (first, _), more in zip(calls, tallies, strict=True):
            if more is not None:
                merge(tally[first : first + step], more)
        if not job.history:
            tally[..., UPDATES] = end.updates.sum(-1)
        return Trace(end.weights, end.memory, end.totals if job.average else None, tally)

    def _span(self) -> int:
        """Whole batches of rows for one call. Spans affect rounding, so only shapes decide them."""
        job, data = self.job, self.job.data
        together = max(1, min(len(job.lr), BLOCK // (job.outputs * data.inputs.shape[1])))
        span = CALL // (row_cost(data, job.outputs) * together)
        span = min(span, max(16_384, RECORD // job.outputs))
        if self.staged:
            span = min(span, STAGE * data.rows // data.inputs.nbytes, data.rows // 40)
        return max(1, span // job.batch_size) * job.batch_size

    def _task(self, trials: Array, orders: Orders) -> Task:
        job, data = self.job, self.job.data
        targets = frozen(np.empty((0, 0), job.real) if data.targets is None else data.targets)
        importance = frozen(np.empty(0, job.real) if data.importance is None else data.importance)
        numbers = job.rates(trials), job.band[trials], job.threshold, job.gain, job.margin
        return Task(
            targets,
            importance,
            orders.rows,
            orders.stream,
            *numbers,
            job.batch_size,
            0,
            job.outputs,
        )

    def _staged(self, task: Task, own: Any, most: int) -> tuple[Array, Task]:
        """The task's rows copied, in their order, into memory that this thread keeps in `own`."""
        rows, whole = task.rows.ravel(), (self.x, task.targets, task.importance[:, None])
        if not hasattr(own, "copies"):
            own.copies = [np.empty((most * bool(a.size), a.shape[1]), a.dtype) for a in whole]
            own.listed = frozen(np.arange(most, dtype=np.int32))
        for array, copy in zip(whole, own.copies, strict=True):
            if array.size:
                build(gather, None, self.job.real)(array, rows, copy)
        x, targets, importance = map(frozen, own.copies)
        listed = own.listed[: len(rows)].reshape(task.rows.shape)
        return x, task._replace(targets=targets, importance=importance[:, 0], rows=listed)

    def _scratch(self, outputs: int, rows: int) -> tuple[Array, ...]:
        """Zeroed memory for one thread, which the loops leave fit for their next call."""
        job, real, d = self.job, self.job.real, self.job.data.inputs.shape[1]
        if self.function is train_sparse:
            powers = np.empty((rows + 1 if job.momentum.any() else 0, 2, 3))
            # With momentum a column's three numbers are used together; without, only the sum is.
            lazy = np.zeros((d, 3), order="C" if len(powers) else "F")
            # An average under decay is a small difference of large sums, which needs float64.
            w = np.empty(d, float if job.average and job.weight_decay.any() else real)
            return w, lazy, powers, np.empty(job.batch_size)
        shape = outputs, (-(-d // self.width) + 1) * self.width
        if self.function in (train_lanes, train_layer):
            shape = d + 1, self.width
        # A float32 sum of that many rows would lose digits.
        pulls = np.float64 if job.batch_size > 100_000 else real
        arrays = tuple(aligned(shape, dtype) for dtype in (real, real, np.float64, pulls))
        return (*arrays, aligned((4, self.width), real)) if self.function is train_layer else arrays
