"""The compiled CPU engine. It feeds the loops, and cuts long work into short calls.

Python sees Ctrl-C only between calls. Where work is cut affects rounding, so that depends on the
shapes of the job alone, and never on the clock or the number of threads.
"""

import math
import threading
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from torch_neuron.activations import argmax, softmax
from torch_neuron.engines import threads
from torch_neuron.engines.contract import METRICS, Data, Epochs, Job, Trace, add_metrics
from torch_neuron.engines.cpu import loops, team
from torch_neuron.engines.cpu.batches import train_batches
from torch_neuron.engines.cpu.build import TRANSLATOR, build
from torch_neuron.engines.cpu.layout import SUM, new_memory, round_up
from torch_neuron.engines.cpu.metrics import BLOCK
from torch_neuron.engines.cpu.params import Result, Task
from torch_neuron.engines.cpu.rows import gather, largest_square
from torch_neuron.engines.cpu.sparse import train_sparse
from torch_neuron.tensors import Array, is_sparse

# Work is counted as parameters times rows.
CALL = 1 << 28  # The work in one call of a loop.
WORTH_A_THREAD = 1 << 22
RECORD = 1 << 17  # The values of z that a call records. So few stay in the cache.
GATHERED = 1 << 22  # The bytes of shuffled rows that are gathered at a time.
SWEEP_PARAMS = 1 << 15  # About half of the parameters that a sweep trains in one call.


def objection(job: Job) -> str | None:
    """Why this engine cannot run the job, or None if it can."""
    if job.device.type != "cpu":
        return f"it runs on the CPU, but the neuron is on {job.device}"
    formulas = [job.rule.delta, job.rule.loss_under(job.last.activation)]
    for layer in job.layers:
        formulas.append(layer.activation.slope)
        if layer.activation.f not in (softmax, argmax):  # The loops have their own of these.
            formulas.append(layer.activation.f)
    for formula in formulas:
        if not TRANSLATOR.can_translate(formula):
            return f"the formula {formula.__name__} calls a function that it cannot compile"
    return None


class Span(NamedTuple):
    """The part of some epochs that one call trains: several short epochs, or part of a long one."""

    epochs: slice
    rows: slice


class CompiledEngine:
    name = "numba"
    speed = 4e9

    def __init__(self, job: Job) -> None:
        self.job = job
        self._own = threading.local()

    @cached_property
    def loop(self) -> loops.Loop:
        return loops.training_loop(self.job)

    def train(self, trials: Array, params: Array, change: Array, epochs: Epochs) -> Trace:
        job, loop = self.job, self.loop
        shape = epochs.rows.shape[1], len(trials), job.size
        has_momentum = job.momentum.any()
        trace = Trace(
            params=np.empty(shape, job.real),
            change=np.zeros(shape, job.real),
            totals=np.zeros(shape) if job.average else None,
            metrics=np.zeros((*shape[:2], METRICS)),
        )
        task = self._task(loop, job.data, params, trials)._replace(order=epochs.order)
        inputs, room = as_read(job.data.inputs), self._room(epochs.rows.shape[2])
        # The loops for single rows only record each z, and leave the metrics to another thread.
        records = job.history and loop.function is not train_batches
        spans = self._spans(epochs.rows.shape[1], epochs.rows.shape[2], len(trials))
        turns = [threading.Event() for _ in spans]

        def train_span(number: int) -> Array:
            span = spans[number]
            rows = read_only(np.ascontiguousarray(epochs.rows[:, span.epochs, span.rows]))
            count, n = rows.shape[1:]
            result = Result(
                params=trace.params[span.epochs],
                change=trace.change[span.epochs] if has_momentum else np.empty((0, 0, 0), job.real),
                totals=np.empty((0, 0, 0)) if trace.totals is None else trace.totals[span.epochs],
                metrics=np.zeros((count, len(trials), METRICS)),
                z=np.empty((count, job.last.outputs, n) if records else (0, 0, 0), job.real),
            )
            start = params, change
            if number:
                latest = spans[number - 1].epochs.stop - 1
                start = trace.params[latest], trace.change[latest]
            own_task = task._replace(
                rows=rows,
                lr_factor=epochs.lr_factor[span.epochs].astype(job.real),
                params=read_only(start[0]),
                change=read_only(start[1] if has_momentum else np.empty((0, 0), job.real)),
            )
            x = inputs
            if loops.gathers(job):
                x, own_task = self._gathered(x, own_task)
            with threads.turn(turns, number):
                if loop.function is train_batches:
                    team.run_together(
                        partial(loop.compiled, x, own_task, result, *room), loop.shares
                    )
                else:
                    loop.compiled(x, own_task, result, *room)
            if records:
                self._score_record(result.z, own_task, result.metrics[:, 0])
            return result.metrics

        each_span = threads.run(train_span, range(len(spans)), most=3 if records else 1)
        for span, metrics in zip(spans, each_span, strict=True):
            add_metrics(trace.metrics[span.epochs], metrics)
        if has_momentum and len(trials) > 1:
            trace.change[:, job.momentum[trials] == 0] = 0
        return trace

    def measure(self, params: Array, data: Data) -> Array:
        states = params.reshape(-1, self.job.size)
        loop = loops.scoring_loop(self.job, data)
        task, x = self._task(loop, data, states), as_read(data.inputs)
        parts = self._parts(data)
        group = max(1, CALL // (self._row_work(data) * len(parts[0])))

        def score(rows: range) -> Array:
            metrics = np.zeros((len(states), METRICS))
            memory = self._memory(loop)
            own_task = task._replace(rows=listed(rows))
            for start in range(0, len(states), group):
                some = slice(start, start + group)
                own_task = own_task._replace(params=task.params[some])
                loop.compiled(x, own_task, metrics[some], memory, alone(loop), False)
            return metrics

        total = np.zeros((len(states), METRICS))
        for metrics in threads.run(score, parts):
            add_metrics(total, metrics)
        return total.reshape(*params.shape[:2], METRICS)

    def gradient(self, params: Array) -> tuple[Array, Array]:
        loop, task, x, parts = self._for_gradient
        task = task._replace(params=read_only(params[None].astype(self.job.real)))
        plane = loop.layout.plane

        def sum_up(rows: Array) -> tuple[Array, Array]:
            metrics, memory = np.zeros((1, METRICS)), self._memory(loop)
            sums = memory[SUM * plane : (SUM + 1) * plane]
            sums[:] = 0
            loop.compiled(x, task._replace(rows=rows), metrics, memory, alone(loop), True)
            return metrics[0], sums.take(loop.layout.places)

        total, gradient = np.zeros(METRICS), np.zeros(len(params))
        for metrics, delta_x in threads.run(sum_up, parts):
            add_metrics(total, metrics)
            gradient -= delta_x
        return total, gradient

    @cached_property
    def _for_gradient(self) -> tuple[loops.Loop, Task, Any, list[Array]]:
        """What stays the same through the many calls of an optimizer."""
        job, data = self.job, self.job.data
        loop = loops.scoring_loop(job, data)
        parts = [listed(rows) for rows in self._parts(data)]
        return loop, self._task(loop, data, job.initial[:1]), as_read(data.inputs), parts

    def _task(self, loop: loops.Loop, data: Data, params: Array, trials: Any = None) -> Task:
        """A task without its rows. Scoring has no `trials`, and so no rates or initial sizes."""
        job, nothing = self.job, np.empty((0, 0), self.job.real)
        rates = initial = nothing
        if trials is not None:
            each_rate = job.lr[trials], job.momentum[trials], job.weight_decay[trials]
            with np.errstate(over="ignore"):  # A rate too large for float32 is infinite there.
                rates = np.array(each_rate, job.real)
            initial = np.abs(job.initial[trials]) if job.has_ties else nothing
        weights = nothing.ravel() if data.sample_weight is None else data.sample_weight
        return Task(
            layers=loop.layout.layers,
            places=loop.layout.places,
            targets=read_only(nothing if data.targets is None else data.targets),
            sample_weight=read_only(weights),
            rows=listed(range(0)),
            order=np.zeros(1, np.int64),
            lr_factor=nothing.ravel(),
            rates=rates,
            params=read_only(params),
            change=read_only(nothing),
            initial=initial,
            batch_size=job.batch_size,
            in_full=job.history,
            input_size=math.sqrt(data.inputs.shape[1]) * data.radius,
        )

    def _row_work(self, data: Data) -> int:
        """The work of one trial on one row. A sparse entry costs about four dense ones."""
        first = self.job.layers[0]
        entries = 4 * data.inputs.nnz // data.rows if data.sparse else first.inputs
        return int(entries + 32) * first.outputs + self.job.size - first.size

    def _spans(self, epochs: int, n: int, trials: int) -> list[Span]:
        job = self.job
        work = self._row_work(job.data)
        together = max(1, min(job.trials, SWEEP_PARAMS // job.size))
        rows = min(CALL // (work * together), max(1024, RECORD // job.last.outputs))
        if loops.gathers(job):
            rows = min(
                rows, GATHERED * job.data.rows // job.data.inputs.nbytes, job.data.rows // 40
            )
        rows = max(1, rows // job.batch_size) * job.batch_size
        if n > rows:
            starts = [(epoch, start) for epoch in range(epochs) for start in range(0, n, rows)]
            return [Span(slice(e, e + 1), slice(start, start + rows)) for e, start in starts]
        step = max(1, rows // n if job.history else CALL // (work * n * trials))
        return [Span(slice(e, min(e + step, epochs)), slice(n)) for e in range(0, epochs, step)]

    def _parts(self, data: Data) -> list[range]:
        """The rows in parts that threads can score, of which there are one or an even number."""
        work = self._row_work(data) * data.rows
        count = 1 if work < WORTH_A_THREAD else round_up(math.ceil(4 * work / CALL), 2)
        size = round_up(math.ceil(data.rows / count), BLOCK)
        return [range(start, min(start + size, data.rows)) for start in range(0, data.rows, size)]

    def _memory(self, loop: loops.Loop) -> Array:
        """This thread's working memory for a loop that scores."""
        kept = vars(self._own)
        key = f"{loop.function.__name__} {loop.layout.size}"
        if key not in kept:
            kept[key] = new_memory(loop.layout.size, loop.real)
        return np.asarray(kept[key])

    def _room(self, n: int) -> list[Any]:
        """The training loop's working memory, its totals, and what else it needs for n rows."""
        job, loop = self.job, self.loop
        room: list[Any] = [new_memory(loop.layout.size, loop.real)]
        room.append(new_memory(loop.layout.used if job.average else 0, np.float64))
        if loop.function is train_sparse:
            steps = min(n, max(1024, RECORD)) // job.batch_size + 2 if job.momentum.any() else 0
            last_step = np.zeros(job.layers[0].inputs if steps else 0, np.int32)
            deltas = np.empty((job.batch_size, job.last.outputs))
            room.append((np.empty((steps, 2, 3)), last_step, deltas))
        return room

    def _gathered(self, x: Array, task: Task) -> tuple[Array, Task]:
        """Copies of the task's rows in their order, and the task that takes them as listed."""
        rows = task.rows.ravel()
        copies = []
        for name, array in {
            "x": x,
            "t": task.targets,
            "weight": task.sample_weight[:, None],
        }.items():
            kept = getattr(self._own, name, None)  # New memory would be slow to touch.
            if kept is None or len(kept) < len(rows):
                kept = np.empty((len(rows) if array.size else 0, array.shape[1]), array.dtype)
                setattr(self._own, name, kept)
            if array.size:
                build(gather, self.job.real)(read_only(array), rows, kept)
            copies.append(read_only(kept))
        in_order = listed(range(len(rows))).reshape(task.rows.shape)
        weights = copies[2].ravel()
        return copies[0], task._replace(targets=copies[1], sample_weight=weights, rows=in_order)

    @cached_property
    def _record_loop(self) -> loops.Loop:
        return loops.record_scoring_loop(self.job)

    def _score_record(self, z: Array, task: Task, metrics: Array) -> None:
        loop = self._record_loop
        labels = task.targets, task.sample_weight
        loop.compiled(z, task.rows[0], loop.layout.layers, *labels, metrics, self._memory(loop))


def alone(loop: loops.Loop) -> team.Member:
    return team.Member(0, loop.layout.layers, np.zeros((1, team.APART), np.int64))


def read_only(array: Array) -> Array:
    """A contiguous view that is read-only, or numba would compile again for that flag alone."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def listed(rows: range) -> Array:
    """These rows as the one epoch of one order."""
    return read_only(np.arange(rows.start, rows.stop, dtype=np.int32)[None, None])


def as_read(x: Any) -> Any:
    """Inputs as the loops take them: an array, or (values, columns, row starts) if sparse."""
    if is_sparse(x):
        return tuple(map(read_only, (x.data, x.indices, x.indptr)))
    view = np.asarray(x).view()
    view.flags.writeable = False
    return view


def largest_norm(x: Any, real: Any) -> float:
    """The largest ‖x‖, read by all threads. It is not finite if a row is not."""
    loop, cells = build(largest_square, real, SPARSE=is_sparse(x)), as_read(x)
    count = 1 if x.size < WORTH_A_THREAD // 4 else threads.available() * math.ceil(x.size / CALL)
    edges = np.linspace(0, x.shape[0], count + 1).astype(int).tolist()
    squares = threads.run(lambda k: loop(cells, edges[k], edges[k + 1]), range(count))
    return float(np.sqrt(np.max(squares)))
