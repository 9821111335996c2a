"""The passes over the rows that train nothing: their metrics, the gradient, and the largest ‖x‖."""

import math
import threading
from functools import cached_property
from typing import Any

import numpy as np

from torch_neuron.engines import threads
from torch_neuron.engines.contract import METRICS, Data, Job, add_metrics
from torch_neuron.engines.cpu import cuts, loops, team
from torch_neuron.engines.cpu.arguments import as_read, listed, read_only, scoring_task
from torch_neuron.engines.cpu.build import build
from torch_neuron.engines.cpu.layout import SUM, new_memory
from torch_neuron.engines.cpu.params import Task
from torch_neuron.engines.cpu.rows import largest_square
from torch_neuron.tensors import Array, is_sparse


class Scorer:
    """The half of the compiled engine that leaves the parameters as they are."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._own = threading.local()  # Each thread keeps its working memory here.

    def measure(self, params: Array, data: Data) -> Array:
        job = self.job
        states = params.reshape(-1, job.size)
        loop = self._scoring_loop if data is job.data else loops.scoring_loop(job, data)
        task, x = scoring_task(job, loop.layout, data, states), as_read(data.inputs)
        parts = cuts.parts(job, data)
        group = max(1, cuts.CALL // (cuts.row_work(job, data) * len(parts[0])))

        def score(part: range) -> Array:
            metrics = np.zeros((len(states), METRICS))
            memory, rows = self._memory(loop), listed(part)
            for start in range(0, len(states), group):
                some = slice(start, start + group)
                own_task = task._replace(rows=rows, params=task.params[some])
                loop.compiled(x, own_task, metrics[some], memory, _alone(loop), False)
            return metrics

        total, *others = threads.run(score, parts)
        for metrics in others:
            add_metrics(total, metrics)
        return total.reshape(*params.shape[:2], METRICS)

    def gradient(self, params: Array) -> tuple[Array, Array]:
        loop = self._scoring_loop
        task, x, parts = self._for_gradient
        task = task._replace(params=read_only(params[None].astype(self.job.real)))
        plane = loop.layout.plane

        def sum_up(rows: Array) -> tuple[Array, Array]:
            metrics, memory = np.zeros((1, METRICS)), self._memory(loop)
            sums = memory[SUM * plane : (SUM + 1) * plane]
            sums[:] = 0
            loop.compiled(x, task._replace(rows=rows), metrics, memory, _alone(loop), True)
            return metrics[0], sums.take(loop.layout.places)

        total, gradient = np.zeros(METRICS), np.zeros(len(params))
        for metrics, delta_x in threads.run(sum_up, parts):
            add_metrics(total, metrics)
            gradient -= delta_x
        return total, gradient

    def _score_record(self, z: Array, task: Task, metrics: Array) -> None:
        """Add to `metrics` those of the z that a loop recorded while it trained on `task`."""
        loop = self._record_loop
        labels = task.targets, task.sample_weight
        loop.compiled(z, task.rows[0], loop.layout.layers, *labels, metrics, self._memory(loop))

    @cached_property
    def _scoring_loop(self) -> loops.Loop:
        return loops.scoring_loop(self.job, self.job.data)

    @cached_property
    def _record_loop(self) -> loops.Loop:
        return loops.record_scoring_loop(self.job)

    @cached_property
    def _for_gradient(self) -> tuple[Task, Any, list[Array]]:
        """What stays the same through the many calls of an optimizer."""
        job, data = self.job, self.job.data
        task = scoring_task(job, self._scoring_loop.layout, data, job.initial[:1])
        return task, as_read(data.inputs), [listed(part) for part in cuts.parts(job, data)]

    def _memory(self, loop: loops.Loop) -> Array:
        """This thread's working memory for a loop that scores."""
        kept = vars(self._own)
        key = f"{loop.function.__name__} {loop.layout.size}"
        if key not in kept:
            kept[key] = new_memory(loop.layout.size, loop.real)
        return np.asarray(kept[key])


def _alone(loop: loops.Loop) -> team.Member:
    return team.Member(0, loop.layout.layers, np.zeros((1, team.APART), np.int64))


def largest_norm(x: Any, real: Any) -> float:
    """The largest ‖x‖, read by all threads. It is not finite if a row is not."""
    loop, cells = build(largest_square, real, SPARSE=is_sparse(x)), as_read(x)
    count = 1
    if x.size >= cuts.WORTH_A_THREAD // 4:
        count = threads.available() * math.ceil(x.size / cuts.CALL)
    edges = [x.shape[0] * part // count for part in range(count + 1)]
    squares = threads.run(lambda k: loop(cells, edges[k], edges[k + 1]), range(count))
    return float(np.sqrt(np.max(squares)))
