"""The training loop of `fit` and `sweep`: advance some epochs, then see where each trial stopped.

An engine runs many epochs in one call and returns the state after each. Every decision is made
here afterwards, on all those states at once, and a trial that should have stopped earlier is
taken back to that epoch. So the rules for stopping exist once, and no result depends on how many
epochs a call held.
"""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torch_neuron.engines.contract import LOSS, MISTAKES, UPDATES, Job, Trace
from torch_neuron.engines.order import orders
from torch_neuron.tensors import Array
from torch_neuron.training.plan import Engines, Problem
from torch_neuron.training.state import State, kept
from torch_neuron.training.stopping import DIVERGED, GOING, MAX_EPOCHS, Judge

LONGEST_CALL = 0.1  # seconds
MOST_VALUES = 1 << 20  # weights or row numbers that one call may hold
MOST_EPOCHS = 1 << 15  # in one call: judging an epoch takes some 600 bytes, however few its weights
STRIDE_ROWS = 8192
MOST_MET = 1 << 22  # rows × neurons that a torch engine may record in one call


class Stretch(NamedTuple):
    """The result of one call, for the trials that were still going."""

    trials: Array
    state: State  # where each now stands
    stop: Array
    weights: Array  # (epochs, trials, ...) like the tallies; a trial that stopped has spare epochs
    tally: Array
    validation: Array | None


class Training:
    def __init__(self, problem: Problem, job: Job, scale: Array) -> None:
        self.problem, self.job, self.settings = problem, job, problem.settings
        if not (job.learns_weight or job.learns_bias):
            raise ValueError("nothing can learn: every parameter has requires_grad=False")
        self.engines = Engines(job, problem.settings)
        self.judge = Judge(job, problem.settings, scale)
        self.stride = self._stride()

    def _stride(self) -> int:
        """How many epochs to present as one, where nobody needs the states between them."""
        job, compiled = self.job, self.engines.backend != "torch"
        if job.history or not compiled or job.data.sparse or job.data.rows % job.batch_size:
            return 1
        with np.errstate(over="ignore"):
            if self.settings.keep == "best" or not self.judge.uneventful():
                return 1
        seeds = len(np.unique(job.seed)) if job.shuffle else 1
        return max(1, min(STRIDE_ROWS, 8 * MOST_VALUES // seeds) // job.data.rows)

    def run(self, trials: Array, state: State) -> Iterator[Stretch]:
        """Train `trials`, which all stand at one epoch, until each has stopped."""
        job, epoch = self.job, int(state.epoch[0])
        last, began, pace = epoch + self.settings.epochs, time.perf_counter(), 0.0
        engine = self.engines.at(max(epoch - 1, 0))
        with np.errstate(all="ignore"):
            if state.best is not None and epoch:  # the data may be new to a resumed run
                score = self._score(self._judged(trials, state.best[None], epoch - 1))[0]
                state = state._replace(
                    best_score=np.where(state.best_score < np.inf, score, np.inf)
                )
            stop = self.judge.before(engine, trials, state)
        stop[(stop == GOING) & (epoch == last)] = MAX_EPOCHS
        none = np.empty((0, len(trials), 5))
        stretch = Stretch(trials, state, stop, state.weights[None][:0], none, none)
        while True:
            yield stretch
            going = stretch.stop == GOING
            if not going.any():
                return
            trials, state = stretch.trials[going], stretch.state.take(going)
            engine, now = self.engines.at(epoch), time.perf_counter()
            # A call lasts a fraction of the time so far, which bounds the work spent past a stop.
            seconds = min(LONGEST_CALL, max(0.002, (now - began) / 2))
            count = int(
                seconds * (pace or engine.speed / (job.data.rows * (state.weights.size + 32)))
            )
            until = self.engines.handover if epoch < self.engines.handover else last
            count = max(1, min(count, min(until, last) - epoch, self._most(trials, state, epoch)))

            stride = min(self.stride, last - epoch)
            count = stride if self.stride > 1 else count

            rows = orders(job, trials, epoch, count, compiled=engine.name == "numba")
            rows = rows._replace(rows=rows.rows.reshape(len(rows.rows), count // stride, -1))
            trace = engine.advance(trials, state.weights, state.memory, rows)
            with np.errstate(all="ignore"):  # a diverging trial overflows, and is then marked
                stretch = self._review(trials, state, trace, last, stride)
            epoch += count
            pace = count / (time.perf_counter() - now)

    def _most(self, trials: Array, state: State, epoch: int) -> int:
        job = self.job
        streams = len(np.unique(job.seed[trials])) if job.shuffle and len(trials) > 1 else 1
        most = min(MOST_EPOCHS, MOST_VALUES // max(state.weights.size, streams * job.data.rows))
        name = self.engines.at(epoch).name
        if name == "torch" and len(job.lr) > 1:
            return 1  # torch's rounding changes as trials leave, so they must leave on time
        if name != "numba" and job.history:
            return min(most, MOST_MET // (job.data.rows * job.outputs))
        return most

    def _judged(self, trials: Array, weights: Array, epoch: int) -> Array:
        """The tally by which the best epoch is chosen."""
        return self.engines.at(epoch).measure(
            trials, weights, self.problem.validation or self.job.data
        )

    def _score(self, tally: Array) -> Array:
        """Lower is better. A step's loss is 0 at zero weights, so steps go by their mistakes."""
        if self.job.activation.hard and self.job.data.targets is not None:
            rows = (self.problem.validation or self.job.data).rows
            rest = tally[..., UPDATES] if self.job.rule.on_mistakes else 0
            return np.asarray(tally[..., MISTAKES] * (rows + 1) + rest)
        return tally[..., LOSS]

    def _review(
        self, trials: Array, before: State, trace: Trace, last: int, stride: int
    ) -> Stretch:
        job, epoch, engine = self.job, int(before.epoch[0]), self.engines.at(int(before.epoch[0]))
        count, every = len(trace.weights), np.arange(len(trials))
        steps = stride * np.arange(1, count + 1)[:, None]
        path = State(
            before.epoch + steps, trace.weights, trace.memory, trace.tally[..., UPDATES] == 0
        )

        if trace.totals is not None:
            trace.totals[0] += before.total
            updates = before.averaged + steps * -(-job.data.rows // job.batch_size)
            path = path._replace(total=trace.totals.cumsum(0), averaged=updates)
        tally = None
        if (self.problem.validation and job.history) or before.best is not None:
            tally = self._judged(trials, kept(path), epoch)
        if tally is not None and before.best is not None:
            scores = np.vstack([before.best_score, self._score(tally)])
            record = np.fmin.accumulate(scores)
            holder = np.maximum.accumulate(steps * (scores[1:] < record[:-1]))
            best = np.concatenate([before.best[None], trace.weights])[holder, every]
            path = path._replace(best=best, best_score=record[1:])

        stops = self.judge.after(engine, trials, before, path)
        if epoch + count * stride == last:
            stops[-1, stops[-1] == GOING] = MAX_EPOCHS
        ended = stops != GOING
        at = np.where(ended.any(0), ended.argmax(0), count - 1)
        stop = stops[at, every]
        at = at - (stop == DIVERGED)  # back to the last good epoch, which may be `before`
        state = path.take((at, every))
        state = state._replace(anchor=self.judge.anchor(before, path, at)).where(at >= 0, before)
        return Stretch(trials, state, stop, trace.weights, trace.tally, tally)

    def finish(
        self, trials: Array, weights: Array, stop: Array, epochs: int
    ) -> tuple[Array, Array, Array | None]:
        """The final reason for each stop, and the tallies of the weights returned."""
        engine, held_out = self.engines.at(max(epochs - 1, 0)), self.problem.validation
        weights = weights[None]
        with np.errstate(all="ignore"):
            tally = engine.measure(trials, weights, self.job.data)[0]
            validation = engine.measure(trials, weights, held_out)[0] if held_out else None
            return self.judge.at_end(stop, tally), tally, validation
