"""The compiled CPU engine. It feeds the training loop, one short span of work at a time."""

import threading
from functools import cached_property, partial
from typing import Any

import numpy as np

from torch_neuron.activations import argmax, softmax
from torch_neuron.engines import threads
from torch_neuron.engines.contract import METRICS, Epochs, Job, Trace, add_metrics
from torch_neuron.engines.cpu import cuts, loops, team
from torch_neuron.engines.cpu.arguments import as_read, listed, read_only, training_task
from torch_neuron.engines.cpu.batches import train_batches
from torch_neuron.engines.cpu.build import TRANSLATOR, build
from torch_neuron.engines.cpu.layout import new_memory
from torch_neuron.engines.cpu.params import Result, Task
from torch_neuron.engines.cpu.rows import gather
from torch_neuron.engines.cpu.scoring import Scorer
from torch_neuron.engines.cpu.sparse import train_sparse
from torch_neuron.tensors import Array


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


class CompiledEngine(Scorer):
    name = "numba"
    speed = 4e9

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
            metrics=np.empty((*shape[:2], METRICS)),
        )
        task = training_task(job, loop.layout, trials, params, epochs.order)
        inputs, room = as_read(job.data.inputs), self._room(epochs.rows.shape[2])
        # The loops for single rows only record each z, and leave the metrics to another thread.
        records = job.history and loop.function is not train_batches
        spans = cuts.spans(job, epochs.rows.shape[1], epochs.rows.shape[2], len(trials))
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
            if span.rows.start:  # The epoch began in an earlier span.
                add_metrics(trace.metrics[span.epochs], metrics)
            else:
                trace.metrics[span.epochs] = metrics
        if has_momentum and len(trials) > 1:
            trace.change[:, job.momentum[trials] == 0] = 0
        return trace

    def _room(self, n: int) -> list[Any]:
        """The training loop's working memory, its totals, and what else it needs for n rows."""
        job, loop = self.job, self.loop
        room: list[Any] = [new_memory(loop.layout.size, loop.real)]
        room.append(new_memory(loop.layout.used if job.average else 0, np.float64))
        if loop.function is train_sparse:
            steps = 0
            if job.momentum.any():
                steps = min(n, max(1024, cuts.RECORD)) // job.batch_size + 2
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
