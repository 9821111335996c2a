"""Feeds the compiled loops: picks one, lends it memory, and cuts long epochs into short calls."""

from typing import Any, NamedTuple

import numpy as np

from torch_neuron.engines import threads
from torch_neuron.engines.contract import UPDATES, Data, Job, Orders, Trace, merge
from torch_neuron.engines.cpu.build import build
from torch_neuron.engines.cpu.dense import largest_square, train_dense
from torch_neuron.engines.cpu.lanes import train_lanes
from torch_neuron.engines.cpu.sparse import largest_sparse_square, train_sparse
from torch_neuron.engines.cpu.tally import tally_rows
from torch_neuron.engines.formulas import Maths
from torch_neuron.tensors import Array

RECORD = 1 << 17  # rows × neurons recorded between tallies: they stay in the cache
CALL = 1 << 27  # weight-rows in one call; Python sees Ctrl-C only between calls
SHARE = 1 << 21  # weight-rows that are worth a second thread
CACHED = 1 << 20  # bytes of data that need no prefetching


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
    learn: bool  # if not, only record each row's z
    coasts: bool  # some trial of the job has momentum
    lookahead: int  # cache lines of a coming row to prefetch
    first: int  # the outputs to train
    last: int


class Start(NamedTuple):
    weights: Array
    memory: Array


class End(NamedTuple):
    weights: Array
    memory: Array
    totals: Array
    updates: Array  # (epochs, trials, out), which sum to 0 for a clean epoch


class Seen(NamedTuple):
    """Each row's z, target and importance in the order met: (epochs, trials, [out,] rows)."""

    z: Array
    t: Array
    importance: Array


def frozen(array: Array) -> Array:
    """A read-only view: numba would compile again for an array that differs only in that flag."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def csr_parts(x: Any) -> Any:
    return frozen(x.data), frozen(x.indices), frozen(x.indptr)


def aligned(shape: tuple[int, int], dtype: Any) -> Array:
    """Zeros that start on a cache line and share none, so that no vector straddles two."""
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    raw = np.zeros(size + 128, np.uint8)
    skip = -raw.__array_interface__["data"][0] % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def row_width(columns: int, real: Any) -> int:
    """Lanes for a row: longer rows get several registers, whose sums do not wait for each other."""
    size: int = np.dtype(real).itemsize
    return (32 if columns * size <= 128 else 64 if columns * size <= 1024 else 128) // size


def largest_norm(x: Any, real: Any) -> float:
    """The largest ‖x‖, read by all cores; not finite if a row is not."""
    if hasattr(x, "indptr"):
        loop, cells = (
            build(largest_sparse_square, None, real, 64 // np.dtype(real).itemsize),
            csr_parts(x),
        )
    else:
        loop, cells = build(largest_square, None, real, 64 // np.dtype(real).itemsize), frozen(x)
    n, size = x.shape[0], max(1, CALL * x.shape[0] // x.size)
    parts = [part for at in range(0, n, size) for part in threads.ranges(at, min(at + size, n))]
    return float(np.sqrt(np.max(threads.run(lambda part: loop(cells, *part), parts))))


class NumbaEngine:
    name = "numba"
    speed = 2e9

    def __init__(self, job: Job) -> None:
        self.job, self.maths, self.columns = job, Maths.of(job), job.data.inputs.shape[1]
        self.coasts = bool(job.momentum.any())
        # Decided for the whole job, so that a trial's digits do not depend on its neighbours.
        together = len(job.lr) // (
            len(np.unique(job.seed)) if job.shuffle and len(job.lr) > 1 else 1
        )
        size, self.lanes = np.dtype(job.real).itemsize, 0
        if together >= 4 and job.batch_size == 1 and not job.data.sparse and self.columns <= 2048:
            # Short rows wait on the activation, so they take more trials at a time.
            widest = (256 if self.columns <= 32 else 128) // size
            self.lanes = min(widest, max(32 // size, 1 << (together - 1).bit_length()))

    def advance(self, trials: Array, weights: Array, memory: Array, orders: Orders) -> Trace:
        job, (_, epochs, n) = self.job, orders.rows.shape
        shape = (epochs, *weights.shape)
        end = End(
            np.empty(shape, job.real),
            np.zeros(shape, job.real),
            np.empty(shape if job.average else (0, 0, 0, 0)),
            np.zeros(shape[:-1]),
        )
        tally = np.zeros((epochs, len(trials), 5))
        task = self._task(job.data, trials, orders, learn=True)
        start = Start(np.array(weights), np.array(memory))
        span = self._span(job.data, self.lanes or 1, job.batch_size)
        if n <= span:
            limit = CALL // self._row_cost(job.data)
            step = max(
                1,
                (min(limit, RECORD // job.outputs) if job.history else limit) // (n * len(trials)),
            )
            for at in range(0, epochs, step):
                some = slice(at, at + step)
                part = End(*(array[some] for array in end))
                self._run(
                    job.data, task._replace(rows=orders.rows[:, some]), start, part, tally[some]
                )
                start = Start(part.weights[-1], part.memory[-1])
        else:
            end.totals.fill(0)
            for epoch in range(epochs):
                some = slice(epoch, epoch + 1)
                totals, updates = end.totals[some], end.updates[some]
                for at in range(0, n, span):
                    part = End(end.weights[some], end.memory[some], totals.copy(), updates.copy())
                    rows = orders.rows[:, some, at : at + span]
                    self._run(job.data, task._replace(rows=rows), start, part, tally[some])
                    start = Start(part.weights[0].copy(), part.memory[0].copy())
                    totals += part.totals
                    updates += part.updates
        if not job.history:
            tally[..., UPDATES] = end.updates.sum(-1)
        return Trace(end.weights, end.memory, end.totals if job.average else None, tally)

    def measure(self, trials: Array, weights: Array, data: Data) -> Array:
        # Each state is a trial that reads the rows once and learns nothing.
        states = np.array(weights).reshape(-1, *weights.shape[2:])
        trials, n = np.tile(trials, len(weights)), data.rows
        span = min(n, self._span(data, 1, 1))
        step = max(1, self._span(data, 1, 1) // span)
        nothing = np.empty((0, 0, 0, 0), self.job.real)
        end = End(nothing, nothing, np.empty((0, 0, 0, 0)), np.empty((0, 0, 0)))

        def read(bounds: tuple[int, int]) -> Array:
            tally, rows = np.zeros((1, len(states), 5)), np.arange(*bounds, dtype=np.int32)
            for at in range(0, len(states), step):
                some = slice(at, at + step)
                orders = Orders(rows[None, None], np.zeros(len(states[some]), np.int64))
                task = self._task(data, trials[some], orders, learn=False)
                self._run(data, task, Start(states[some], states[some]), end, tally[:, some])
            return tally

        # Halves are for two threads, but are cut alike on any machine so that sums round alike.
        span = -(-span // 2) if span * self._row_cost(data) > SHARE else span
        first, *others = threads.run(read, [(at, min(at + span, n)) for at in range(0, n, span)])
        for other in others:
            merge(first, other)
        return first.reshape(*weights.shape[:2], 5)

    def _row_cost(self, data: Data) -> int:
        entries = data.inputs.nnz // data.rows * 4 if data.sparse else self.columns
        return int(entries + 32) * self.job.outputs

    def _span(self, data: Data, lanes: int, batch_size: int) -> int:
        """Rows for one call: whole batches, and a number that the data's shape alone decides."""
        most = min(CALL // (self._row_cost(data) * lanes), max(4096, RECORD // self.job.outputs))
        return max(1, most // batch_size) * batch_size

    def _task(self, data: Data, trials: Array, orders: Orders, learn: bool) -> Task:
        job, real = self.job, self.job.real
        far = not data.sparse and data.inputs.nbytes > CACHED
        return Task(
            frozen(np.empty((0, 0), real) if data.targets is None else data.targets),
            frozen(np.empty(0, real) if data.importance is None else data.importance),
            *orders,
            job.rates(trials),
            job.band[trials],
            job.threshold,
            job.gain,
            job.margin,
            job.batch_size,
            learn,
            self.coasts,
            (16 if job.shuffle and learn else 0) * far,
            0,
            job.outputs,
        )

    def _run(self, data: Data, task: Task, start: Start, end: End, tally: Array) -> None:
        """One call of the loop, shared among threads by outputs, and the tally of what it saw."""
        job, real, (_, epochs, n) = self.job, self.job.real, task.rows.shape
        task = task._replace(rows=frozen(np.ascontiguousarray(task.rows)))
        record = job.history or not task.learn
        shape = (epochs * record, len(task.stream), job.outputs, n)
        weighted = (*shape[:2], n if task.importance.size else 0)
        seen = Seen(np.empty(shape, real), np.empty(shape, real), np.empty(weighted, real))

        def train(outputs: tuple[int, int]) -> None:
            loop, x, scratch = self._loop(data, task, outputs[1] - outputs[0])
            loop(x, task._replace(first=outputs[0], last=outputs[1]), start, end, seen, scratch)

        worth = epochs * n * len(task.stream) * self._row_cost(data) > SHARE
        threads.run(train, threads.ranges(0, job.outputs) if worth else [(0, job.outputs)])
        if record:
            count = build(tally_rows, self.maths, real, 64 // np.dtype(real).itemsize)
            count(task, seen, np.ones((1, 1, n), real), data.classes, data.middle or 0.0, tally)

    def _loop(self, data: Data, task: Task, outputs: int) -> tuple[Any, Any, tuple[Array, ...]]:
        """The compiled loop, the inputs as it takes them, and its scratch arrays."""
        real, d, x = self.job.real, self.columns, data.inputs
        if data.sparse:
            steps = task.rows.shape[2] + 1 if task.learn and task.coasts else 0
            lazy = np.zeros((d, 3)), np.empty((steps, 2, 3)), np.empty(task.batch_size)
            return (
                build(train_sparse, self.maths, real, 1),
                csr_parts(x),
                (np.empty(d, real), *lazy),
            )
        if task.learn and self.lanes:
            function, width, shape, pulls = train_lanes, self.lanes, (d + 1, self.lanes), real
        else:
            width = row_width(d, real)
            function, shape = train_dense, (outputs, (-(-d // width) + 1) * width)
            # A float32 sum of many thousands of rows would lose digits.
            pulls = np.float64 if task.batch_size > 4096 else real
        scratch = tuple(aligned(shape, dtype) for dtype in (real, real, np.float64, pulls))
        return build(function, self.maths, real, width), frozen(x), scratch
