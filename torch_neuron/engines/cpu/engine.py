"""Feeds the compiled loops: picks one, lends it memory, and cuts long epochs into short calls."""

from typing import Any, NamedTuple

import numpy as np

from torch_neuron.engines import threads
from torch_neuron.engines.contract import UPDATES, Data, Job, Orders, Trace, merge
from torch_neuron.engines.cpu.build import build
from torch_neuron.engines.cpu.dense import largest_square, train_dense
from torch_neuron.engines.cpu.lanes import sum_columns, train_lanes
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
    """The loops write the first two, which may be the memory of `Start`, and add to the others."""

    weights: Array
    memory: Array
    totals: Array
    updates: Array  # (epochs, trials, out), which sum to 0 for a clean epoch


class Seen(NamedTuple):
    """Each row's z, target and importance in the order met. Trials that record share an order."""

    z: Array  # (epochs, trials, out, rows)
    t: Array  # (epochs, out, rows)
    importance: Array  # (epochs, rows), or one row of ones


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
    return np.ndarray(shape, dtype, raw, skip)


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
    speed = 4e9

    def __init__(self, job: Job) -> None:
        self.job, self.maths, self.columns = job, Maths.of(job), job.data.inputs.shape[1]
        self.coasts, self.many = bool(job.momentum.any()), len(job.lr) > 1
        # Decided for the whole job, so that a trial's digits do not depend on its neighbours.
        together = len(job.lr) // (len(np.unique(job.seed)) if job.shuffle and self.many else 1)
        size, self.lanes = np.dtype(job.real).itemsize, 0
        if together >= 4 and job.batch_size == 1 and not job.data.sparse and self.columns <= 2048:
            # Short rows wait on the activation, so they take more trials at a time.
            widest = (256 if self.columns <= 32 else 128) // size
            self.lanes = min(widest, max(32 // size, 1 << (together - 1).bit_length()))

    def advance(self, trials: Array, weights: Array, memory: Array, orders: Orders) -> Trace:
        job, data, (_, epochs, n) = self.job, self.job.data, orders.rows.shape
        shape = (epochs, *weights.shape)
        totals = np.zeros(shape if job.average else (0, 0, 0, 0))
        end = End(
            np.empty(shape, job.real), np.zeros(shape, job.real), totals, np.zeros(shape[:-1])
        )
        tally = np.zeros((epochs, len(trials), 5))
        task = self._task(data, trials, orders, learn=True)
        start = Start(np.array(weights), np.array(memory))
        # A call holds several short epochs, or a span of one long one.
        span = max(1, self._span(data) // job.batch_size) * job.batch_size
        step = max(
            1, span // n if job.history else CALL // (self._row_cost(data) * n * len(trials))
        )
        for first in range(0, epochs, step if n <= span else 1):
            some = slice(first, first + (step if n <= span else 1))
            part = End(*(array[some] for array in end))
            for at in range(0, n, span):
                rows = frozen(np.ascontiguousarray(orders.rows[:, some, at : at + span]))
                self._run(data, task._replace(rows=rows), start, part, tally[some])
                start = Start(part.weights[-1], part.memory[-1])
        if not job.history:
            tally[..., UPDATES] = end.updates.sum(-1)
        return Trace(end.weights, end.memory, end.totals if job.average else None, tally)

    def measure(self, trials: Array, weights: Array, data: Data) -> Array:
        states, real = np.array(weights).reshape(-1, *weights.shape[2:]), self.job.real
        trials, n, span = np.tile(trials, len(weights)), data.rows, min(data.rows, self._span(data))
        transposed = self.many and not data.sparse
        if transposed:
            span = min(span, max(64, RECORD // 4 // self.columns))
        elif span * self._row_cost(data) > SHARE:
            span = -(-span // 2)  # for two threads, yet alike on any machine: sums must round alike
        step, nothing = max(1, self._span(data) // span), np.empty((0, 0, 0, 0), real)
        end = End(nothing, nothing, np.empty((0, 0, 0, 0)), np.empty((0, 0, 0)))

        def read(rows: range) -> Array:
            tally = np.zeros((1, len(states), 5))
            order = frozen(np.arange(rows.start, rows.stop, dtype=np.int32)[None, None])
            for at in range(0, len(states), step):
                some = slice(at, at + step)
                orders = Orders(order, np.zeros(len(states[some]), np.int64))
                task = self._task(data, trials[some], orders, learn=False)
                if transposed:
                    self._tally(data, task, self._see(data, rows, states[some]), tally[:, some])
                else:  # each state is a trial that reads the rows once and learns nothing
                    self._run(data, task, Start(states[some], states[some]), end, tally[:, some])
            return tally

        tally = np.zeros((1, len(states), 5))
        for at in range(0, n, 64 * span):
            starts = range(at, min(at + 64 * span, n), span)
            for more in threads.run(read, [range(i, min(i + span, n)) for i in starts]):
                merge(tally, more)
        return tally.reshape(*weights.shape[:2], 5)

    def _row_cost(self, data: Data) -> int:
        entries = data.inputs.nnz // data.rows * 4 if data.sparse else self.columns
        return int(entries + 32) * self.job.outputs

    def _span(self, data: Data) -> int:
        """Rows for one call. The data's shape alone decides, since it can affect rounding."""
        most = CALL // (self._row_cost(data) * (64 if self.many and not data.sparse else 1))
        return max(1, min(most, max(4096, RECORD // self.job.outputs)))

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
        recorded = epochs if job.history or not task.learn else 0
        seen = Seen(
            np.empty((recorded, len(task.stream), job.outputs, n), real),
            np.empty((recorded, job.outputs, n), real),
            np.ones((recorded if task.importance.size else 1, n), real),
        )

        def train(outputs: tuple[int, int]) -> None:
            loop, x, scratch = self._loop(data, task, outputs[1] - outputs[0])
            loop(x, task._replace(first=outputs[0], last=outputs[1]), start, end, seen, scratch)

        worth = epochs * n * len(task.stream) * self._row_cost(data) > SHARE
        threads.run(train, threads.ranges(0, job.outputs) if worth else [(0, job.outputs)])
        if recorded:
            self._tally(data, task, seen, tally)

    def _see(self, data: Data, rows: range, states: Array) -> Seen:
        """What each of many states makes of these rows."""
        real, outputs, some = self.job.real, self.job.outputs, slice(rows.start, rows.stop)
        width = 128 // np.dtype(real).itemsize
        columns = aligned((self.columns, -(-len(rows) // width) * width), real)
        columns[:, : len(rows)] = data.inputs[some].T
        z = np.empty((1, len(states), outputs, columns.shape[1]), real)
        build(sum_columns, None, real, width)(columns, states, self.job.threshold, z)
        t = np.zeros((outputs, len(rows)), real) if data.targets is None else data.targets[some].T
        importance = np.ones(len(rows), real) if data.importance is None else data.importance[some]
        return Seen(z, np.array(t[None], order="C"), np.array(importance[None]))

    def _tally(self, data: Data, task: Task, seen: Seen, tally: Array) -> None:
        loop = build(tally_rows, self.maths, self.job.real, 64 // seen.z.itemsize)
        loop(task, seen, data.classes, data.middle or 0.0, tally)

    def _loop(self, data: Data, task: Task, outputs: int) -> tuple[Any, Any, tuple[Array, ...]]:
        """The compiled loop, the inputs as it takes them, and its scratch arrays."""
        real, d, x = self.job.real, self.columns, data.inputs
        if data.sparse:
            steps = task.rows.shape[2] + 1 if task.learn and task.coasts else 0
            lazy = np.zeros((d, 3)), np.empty((steps, 2, 3)), np.empty(task.batch_size)
            loop = build(train_sparse, self.maths, real, 1)
            return loop, csr_parts(x), (np.empty(d, real), *lazy)
        if task.learn and self.lanes:
            function, width, shape, pulls = train_lanes, self.lanes, (d + 1, self.lanes), real
        else:
            width = row_width(d, real)
            function, shape = train_dense, (outputs, (-(-d // width) + 1) * width)
            # A float32 sum of many thousands of rows would lose digits.
            pulls = np.float64 if task.batch_size > 4096 else real
        scratch = tuple(aligned(shape, dtype) for dtype in (real, real, np.float64, pulls))
        return build(function, self.maths, real, width), frozen(x), scratch
