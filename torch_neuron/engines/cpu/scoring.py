"""The passes over the data that train nothing: its largest row, and the tally of given weights."""

from itertools import product
from typing import Any

import numpy as np

from torch_neuron.engines import threads
from torch_neuron.engines.contract import Data, Job, merge
from torch_neuron.engines.cpu.batched import score_rows
from torch_neuron.engines.cpu.build import build
from torch_neuron.engines.cpu.dense import largest_square
from torch_neuron.engines.cpu.lanes import score_columns
from torch_neuron.engines.cpu.memory import Seen, aligned, as_read, frozen, row_layout
from torch_neuron.engines.cpu.sparse import largest_sparse_square, score_sparse
from torch_neuron.engines.cpu.tally import tally_rows
from torch_neuron.engines.formulas import Maths
from torch_neuron.tensors import Array

RECORD = 1 << 17  # rows × neurons recorded between tallies: they stay in the cache
CALL = 1 << 28  # weight-rows in one call; Python sees Ctrl-C only between calls
SHARE = 1 << 22  # weight-rows that are worth a second thread


def row_cost(data: Data, outputs: int) -> int:
    entries = data.inputs.nnz // data.rows * 4 if data.sparse else data.inputs.shape[1]
    return int(entries + 32) * outputs


def largest_norm(x: Any, real: Any) -> float:
    """The largest ‖x‖, read by all cores; not finite if a row is not."""
    function = largest_sparse_square if hasattr(x, "indptr") else largest_square
    loop, cells = build(function, None, real, WIDTH=64 // np.dtype(real).itemsize), as_read(x)
    n, size = x.shape[0], max(1, CALL * x.shape[0] // x.size)
    parts = [part for at in range(0, n, size) for part in threads.ranges(at, min(at + size, n))]
    squares = threads.run(
        lambda part: loop(cells, *part), parts if x.size > SHARE // 4 else [(0, n)]
    )
    return float(np.sqrt(np.max(squares)))


class Scorer:
    def __init__(self, job: Job) -> None:
        self.job, self.maths, self.many = job, Maths.of(job), len(job.lr) > 1

    def tally(self, data: Data, trials: Array, seen: Seen, rows: Array) -> Array:
        """The tally (epochs, trials, 5) of what was seen of these rows (epochs, n)."""
        job, tally = self.job, np.zeros((len(rows), len(trials), 5))
        weights = np.empty((0, 0), job.real) if data.importance is None else data.importance[rows]
        loop = build(tally_rows, self.maths, job.real, WIDTH=64 // seen.z.itemsize)
        constants = job.band[trials], job.gain, job.margin, data.classes, data.middle or 0.0
        loop(seen, rows.shape[1], weights, *constants, tally)
        return tally

    def tally_of(self, trial: Array, z: Array, rows: Array) -> Array:
        """The tally of another engine's z (epochs, n, out), met on these rows (epochs, n)."""
        data, (epochs, n, outputs) = self.job.data, z.shape
        span, tally = max(1, RECORD // outputs), np.zeros((epochs, 1, 5))
        seen = Seen.empty(1, 1, outputs, min(span, n), z.dtype)
        # On one thread: torch's are still spinning on the other cores.
        for epoch, at in product(range(epochs), range(0, n, span)):
            some = rows[epoch, at : at + span]
            seen.z[0, 0, :, : len(some)] = z[epoch, at : at + span].T
            if (t := data.targets) is not None:
                met = t.take(some, 0) if self.job.shuffle else t[some[0] : some[-1] + 1]
                seen.t[0, :, : len(some)] = met.T
            merge(tally[epoch : epoch + 1], self.tally(data, trial, seen, some[None]))
        return tally

    def measure(self, trials: Array, weights: Array, data: Data) -> Array:
        job, states = self.job, np.array(weights).reshape(-1, *weights.shape[2:])
        trials, n, cost = np.tile(trials, len(weights)), data.rows, row_cost(data, job.outputs)
        # Spans are cut alike on any machine, so that their sums round alike.
        span = min(RECORD // job.outputs, CALL // cost)
        if self.many and not data.sparse:
            span = min(span, max(64, RECORD // 4 // data.inputs.shape[1]))
        spans = -(-n // max(1, span))
        span = -(-n // (spans + spans % 2 * (n * cost > SHARE)))  # an even share for two threads
        step = min(len(states), max(1, min(RECORD // job.outputs, CALL // cost) // span))

        def read(at: int) -> Array:
            rows, tally = np.arange(at, min(at + span, n)), np.zeros((1, len(states), 5))
            seen = Seen.empty(1, step, job.outputs, len(rows), job.real)
            if data.targets is not None:
                seen.t[0, :, : len(rows)] = data.targets[at : at + span].T
            loop, x, scratch = self._loop(data, slice(at, at + len(rows)))
            for first in range(0, len(states), step):
                some = slice(first, first + step)
                loop(x, states[some], job.threshold, seen.z, *scratch)
                tally[:, some] = self.tally(data, trials[some], seen, rows[None])
            return tally

        tally = np.zeros((1, len(states), 5))
        for at in range(0, n, 64 * span):
            for more in threads.run(read, range(at, min(at + 64 * span, n), span)):
                merge(tally, more)
        return tally.reshape(*weights.shape[:2], 5)

    def _loop(self, data: Data, rows: slice) -> tuple[Any, Any, tuple[Array, ...]]:
        """The loop that finds z for these rows, the rows as it takes them, and its scratch."""
        real, x = self.job.real, data.inputs
        if data.sparse:
            values, columns, starts = as_read(x)
            return (
                build(score_sparse, None, real),
                (values, columns, starts[rows.start : rows.stop + 1]),
                (),
            )
        if self.many:
            width, count = 128 // np.dtype(real).itemsize, rows.stop - rows.start
            columns = aligned((x.shape[1], -(-count // width) * width), real)
            columns[:, :count] = x[rows].T
            return build(score_columns, None, real, WIDTH=width), columns, ()
        layout = row_layout(x, real, 64) | {"PADDED": 0}  # one loop for most lengths will do here
        w = aligned(
            (self.job.outputs, (-(-x.shape[1] // layout["WIDTH"]) + 1) * layout["WIDTH"]), real
        )
        return build(score_rows, None, real, **layout), frozen(x[rows]), (w,)
