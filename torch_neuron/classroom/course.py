"""The course of a problem: its steps on the reference engine, and quick ways to far ones."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_neuron import checks
from torch_neuron.classroom.digits import MOST_PLACES, as_typed, on_paper
from torch_neuron.engines import reference
from torch_neuron.engines.contract import Data, Engine, Job, Orders, Trace
from torch_neuron.engines.reference import Weights
from torch_neuron.engines.stepwise import TorchEngine, lesson_for, split, tensor
from torch_neuron.engines.tally import tally
from torch_neuron.neuron import Neuron
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array
from torch_neuron.training import plan
from torch_neuron.training.fit import ONLY, begin, form_of
from torch_neuron.training.loop import MOST_VALUES
from torch_neuron.training.plan import Problem
from torch_neuron.training.run import Run, Scores, as_records, figures
from torch_neuron.training.state import State, kept
from torch_neuron.training.stopping import GOING, STOPS

CURVE_POINTS = 2000


def pose(
    neuron: Neuron, inputs: Any, targets: Any, sample_weight: Any, settings: dict[str, Any]
) -> Problem:
    """The checked problem, on a copy of the neuron, if it can be worked by hand."""
    chosen = Settings(shuffle=False).changed(**settings)
    plan.check_neuron(neuron)
    problem = plan.pose(copy.deepcopy(neuron).cpu(), inputs, targets, chosen, None, sample_weight)
    several = problem.data.rows > 1
    for refused, name, how in (
        (chosen.shuffle and several, "shuffle", "takes the rows in listed order"),
        (chosen.batch_size != 1 and several, "batch_size", "updates after every row"),
        (chosen.method != "manual", "method", "uses the manual update"),
    ):
        if refused:
            raise ValueError(f"a hand calculation {how}; leave out {name}")
    return problem


def checked_places(places: int | None) -> int | None:
    if places is not None and (places := checks.whole("places", places, 0)) > MOST_PLACES:
        raise ValueError(f"places must be {MOST_PLACES} or fewer, not {places}")
    return places


def in_decimals(problem: Problem) -> Problem:
    """The problem in float64, with the numbers that a person would copy from it."""
    neuron, data = copy.deepcopy(problem.neuron).double(), problem.data
    weights = as_typed(plan.weights_of(problem.neuron))
    plan.set_weights(neuron, weights, np.zeros(len(weights)))
    dense = {"inputs": None if data.sparse else data.inputs, "targets": data.targets}
    typed: dict[str, Any] = {
        name: as_typed(values)
        for name, values in (dense | {"importance": data.importance}).items()
        if values is not None and values.dtype == np.float32
    }
    return problem._replace(neuron=neuron, data=replace(data, **typed))


def joined(weights: Weights) -> Tensor:
    """Weights as one tensor (..., out, in + 1) with the bias last."""
    return torch.cat([weights.w, weights.b.mT], -1)


class PaperEngine(TorchEngine):
    """The reference update with every value rounded, so that `fit`'s loop can judge a paper run."""

    def __init__(self, job: Job, write: Callable[[Tensor], Tensor]) -> None:
        super().__init__(job)
        self.write, self.lesson = write, lesson_for(job, 0)
        f, delta = job.activation.f, job.rule.delta
        self.written = self.lesson._replace(
            activation=job.activation._replace(f=lambda a: write(f(a))),
            rule=job.rule._replace(delta=lambda *terms: write(delta(*terms))),
        )
        # Rounded weights often stand still or go round, and then no epoch is new.
        self.epoch = lru_cache(maxsize=256)(self._epoch)

    def _epoch(self, start: bytes, first: int, end: int) -> tuple[Array, Array]:
        """The weights, the last change and the sum of the weights after these rows, and each z."""
        state = tensor(self.job, np.frombuffer(start).reshape(2, self.job.outputs, -1))
        now, change, total = split(state[0]), split(state[1]), torch.zeros_like(state[0])
        z = np.empty((end - first, self.job.outputs))
        for row in range(first, end):
            x, t, importance = self.rows.batch(slice(row, row + 1))
            step = reference.update(self.lesson, x, t, now, change, importance, self.write)
            now, change, z[row - first] = step.after, step.change, step.z.numpy()
            total += joined(now)
        return torch.stack([joined(now), joined(change), total]).numpy(), z

    @torch.inference_mode()
    def advance(self, trials: Array, weights: Array, memory: Array, orders: Orders) -> Trace:
        state, epochs = np.concatenate([weights, memory]), []
        first, last = orders.rows[0, 0, [0, -1]].tolist()
        for _ in range(orders.rows.shape[1]):
            epochs.append(self.epoch(state[:2].tobytes(), first, last + 1))
            state = epochs[-1][0]
        ends, z = (np.array(part)[:, None] for part in zip(*epochs, strict=True))
        labels = self.rows.labels(slice(first, last + 1))
        met = tally(self.written, self.job.data, torch.from_numpy(z), *labels)
        return Trace(ends[:, :, 0], ends[:, :, 1], ends[:, :, 2] if self.job.average else None, met)

    @torch.inference_mode()
    def measure(self, trials: Array, weights: Array, data: Data) -> Array:
        x, t, importance = self.rows.batch(slice(0, data.rows))
        now = split(tensor(self.job, weights))
        z = reference.update(self.lesson, x, t, now, now, importance, self.write).z
        # An error of 0.7 − 0.69 is not under a goal of 0.01, as in binary it would be.
        return tally(self.written, data, z, t, importance).round(14)


class PaperEngines(plan.Engines):
    def __init__(self, engine: PaperEngine) -> None:
        self.engine, self.handover = engine, 0

    def at(self, epoch: int) -> Engine:
        return self.engine


class Position(NamedTuple):
    done: int  # steps
    weights: Array  # (1, out, in + 1), like the previous change
    memory: Array


class Ending(NamedTuple):
    run: Run  # its history stands for the epochs but holds only the first
    goal_met: bool
    checkpoint: Position  # at or before the steps that are to be shown last
    curve: Array  # the history, thinned to at most `CURVE_POINTS` epochs


class Course:
    """A problem's path, exact or with every value rounded to `places`."""

    def __init__(self, problem: Problem, places: int | None = None) -> None:
        self.problem = problem if places is None else in_decimals(problem)
        self.training, self.state = begin(self.problem)
        self.job = self.training.job
        self.start = Position(0, self.state.weights, self.state.memory)
        self.write = reference.exact if places is None else partial(on_paper, places=places)
        paper = PaperEngine(self.job, self.write)
        self.lesson, self.rows = paper.lesson, paper.rows
        if places is not None:
            self.training.engines = PaperEngines(paper)

    def row(self, done: int) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The inputs, target and importance that are presented after `done` steps."""
        at = done % self.job.data.rows
        return self.rows.batch(slice(at, at + 1))

    def meets_goal(self, weights: Array) -> Array:
        """Whether `fit` would stop before an epoch, at each of `weights` (count, out, in + 1)."""
        trials = np.zeros(len(weights), ONLY.dtype)
        state = State.new(np.ascontiguousarray(weights), "last")
        stops = self.training.judge.before(self.training.engines.at(0), trials, state)
        return np.asarray(stops != GOING)

    def finish(self, last: int) -> Ending:
        """Run `fit`'s loop to its stop, keeping no more than it takes to show the `last` steps."""
        training, data = self.training, self.job.data
        checkpoints, curves, stride = deque([self.start]), list[Array](), 1
        for stretch in training.run(ONLY, self.state):
            state, before = stretch.state, checkpoints[-1].done // data.rows
            epoch = int(state.epoch[0])
            checkpoints.append(Position(epoch * data.rows, state.weights, state.memory))
            while len(checkpoints) > 1 and checkpoints[1].done <= epoch * data.rows - last:
                checkpoints.popleft()
            while epoch > stride * CURVE_POINTS:
                stride *= 2
            picks = np.arange(-before % stride, epoch - before, stride)
            columns = {"epoch": before + picks + 1} | figures(stretch.tally[picks, 0], data)
            curve = np.concatenate([*curves, as_records(columns)])
            curves = [curve[(curve["epoch"] - 1) % stride == 0]]
        stop, final, _ = training.finish(ONLY, kept(state), stretch.stop, epoch)
        engine, judge = training.engines.at(max(epoch - 1, 0)), training.judge
        with np.errstate(all="ignore"):
            goal_met = not (self.job.rule.on_mistakes and state.clean[0]) and bool(
                judge.before(engine, ONLY, state)[0] != GOING
            )
        run = Run(
            stop=STOPS[stop[0]],
            settings=self.problem.settings,
            history=np.broadcast_to(curves[0][:1], epoch),
            scores=Scores.of(final[0], data),
            validation=None,
            backend=engine.name,
            form=form_of(self.problem.neuron),
            state=state,
            band=self.job.band,
            scale=judge.scale,
        )
        return Ending(run, goal_met, checkpoints[0], curves[0])

    def seek(self, position: Position, done: int) -> Position:
        """The position after `done` steps, reached from an earlier one on `fit`'s own engines."""
        n, engines = self.job.data.rows, self.training.engines
        most = max(1, MOST_VALUES // 16 // max(n, position.weights.size))
        while (left := done - position.done) > 0:
            epoch, row = divmod(position.done, n)
            count = 1 if row else max(1, min(left // n, most))
            if epoch < engines.handover:
                count = min(count, engines.handover - epoch)
            listed = np.arange(row, min(n, row + left), dtype=np.int32)
            rows = Orders(np.broadcast_to(listed, (1, count, len(listed))), ONLY)
            trace = engines.at(epoch).advance(ONLY, position.weights, position.memory, rows)
            position = Position(position.done + rows.rows.size, trace.weights[-1], trace.memory[-1])
        return position

    def walk(self, start: Position, end: int) -> Iterator[tuple[Weights, Weights, reference.Step]]:
        """The weights, the previous change and the update of each step up to step `end`."""
        now, previous = (split(tensor(self.job, part[0])) for part in start[1:])
        for done in range(start.done, end):
            x, t, importance = self.row(done)
            step = reference.update(self.lesson, x, t, now, previous, importance, self.write)
            yield now, previous, step
            now, previous = step.after, step.change
