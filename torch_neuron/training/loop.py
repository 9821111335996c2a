"""The training loop of `fit` and `sweep`: train some epochs, then see where each trial stopped.

An engine trains many epochs in one call and returns the state after each. Every decision is made
here afterwards, on all those states at once, and a trial that should have stopped earlier is taken
back to that epoch. So the rules for stopping exist once, and no result depends on how many epochs
a call held.
"""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torch_neuron.engines.choice import LONG_RUN, Engines
from torch_neuron.engines.contract import LOSS, METRICS, MISTAKES, UPDATES, Epochs, Job, Trace
from torch_neuron.settings import SCHEDULES
from torch_neuron.tensors import Array
from torch_neuron.training import cycles
from torch_neuron.training.problem import Problem, check_trainable
from torch_neuron.training.state import State
from torch_neuron.training.stopping import DIVERGED, MAX_EPOCHS, RUNNING, Stopping, may_stop_early

SHORTEST_CALL, LONGEST_CALL = 0.002, 0.1  # In seconds. Ctrl-C is seen between calls.
MOST_VALUES = 1 << 20  # The parameters or row numbers that one call may hold.
MOST_EPOCHS = 1 << 15  # In one call. Judging an epoch takes some 600 bytes, however small it is.


class Segment(NamedTuple):
    """The result of one call of the engine, for the trials that were still running."""

    trials: Array
    state: State  # Where each trial now stands.
    stop: Array
    params: Array  # (epochs, trials, ...), like the metrics. A stopped trial has spare epochs.
    metrics: Array
    validation: Array | None
    path: State | None = None  # The whole state after each epoch, if there was one.


class Training:
    def __init__(self, problem: Problem, job: Job, scale: Array, planned: int) -> None:
        """`scale` is that of `divergence`, and `planned` is the epoch at which a schedule ends."""
        check_trainable(job.layers)
        self.job = job
        self.settings = settings = problem.settings
        self.validation = problem.validation
        self.scale = scale
        self.planned = planned
        surely_long = not may_stop_early(job, settings) and planned * job.batches > LONG_RUN
        self.engines = Engines(job, settings.method, settings.backend, surely_long)
        self.stopping = Stopping(job, settings, scale)

    def run(self, trials: Array, state: State, stride: int = 1) -> Iterator[Segment]:
        """Train `trials`, which all stand at one epoch, until each has stopped.

        With a `stride`, so many epochs at a time are presented to the engine as one long epoch.
        """
        epoch = int(state.epoch[0])
        last = epoch + self.settings.epochs
        segment = self._first_segment(trials, state)
        began = time.perf_counter()
        epochs_a_second = 0.0
        while True:
            yield segment
            running = segment.stop == RUNNING
            if not running.any():
                return
            trials, state = segment.trials, segment.state
            if not running.all():
                trials, state = trials[running], state.take(running)

            now = time.perf_counter()
            if stride > 1:
                count = joined = min(stride, last - epoch)
            else:
                # A call lasts a part of the time so far, which bounds the work spent past a stop.
                seconds = min(max((now - began) / 2, SHORTEST_CALL), LONGEST_CALL)
                wanted = int(seconds * (epochs_a_second or self._guess_pace(trials, epoch)))
                count = max(1, min(wanted, last - epoch, self._most_epochs(trials, epoch)))
                joined = 1

            epochs = self._epochs(trials, epoch, count, joined)
            trace = self.engines.at(epoch).train(trials, state.params, state.change, epochs)
            with np.errstate(all="ignore"):  # A diverging trial overflows, and is then marked.
                segment = self._review(trials, state, trace, last, joined)
            epoch += count
            epochs_a_second = count / (time.perf_counter() - now)

    def finish(self, params: Array, stop: Array, epochs: int) -> tuple[Array, Array, Array | None]:
        """The final stop of each trial, and its metrics on the training and validation rows."""
        engine = self.engines.at(max(epochs - 1, 0))
        with np.errstate(all="ignore"):
            metrics = engine.measure(params[None], self.job.data)[0]
            validation = None
            if self.validation is not None:
                validation = engine.measure(params[None], self.validation)[0]
            return self.stopping.at_end(stop, metrics), metrics, validation

    def lr_factors(self, epoch: int, count: int) -> Array:
        """What the schedule multiplies lr by in the `count` epochs after `epoch` whole ones."""
        factor = SCHEDULES[self.settings.schedule](np.arange(epoch, epoch + count), self.planned)
        return np.full(count, factor, float)

    def _first_segment(self, trials: Array, state: State) -> Segment:
        """The segment of no epochs, in which a trial may already have met its goal."""
        epoch = int(state.epoch[0])
        engine = self.engines.at(max(epoch - 1, 0))
        with np.errstate(all="ignore"):
            if state.best is not None and epoch:  # A resumed run may be judged on new rows.
                metrics = engine.measure(state.best[None], self.validation or self.job.data)
                score = np.where(state.best_score < np.inf, self._score(metrics)[0], np.inf)
                state = state._replace(best_score=score)
            stop = self.stopping.before_training(engine, trials, state)
        if not self.settings.epochs:
            stop[stop == RUNNING] = MAX_EPOCHS
        no_metrics = np.empty((0, len(trials), METRICS))
        return Segment(trials, state, stop, state.params[None][:0], no_metrics, no_metrics)

    def _guess_pace(self, trials: Array, epoch: int) -> float:
        work = self.job.data.rows * (len(trials) * self.job.size + 32)
        return self.engines.at(epoch).speed / work

    def _most_epochs(self, trials: Array, epoch: int) -> int:
        """The most epochs that the next call may hold."""
        job, engines = self.job, self.engines
        if engines.at(epoch).name == "torch" and job.trials > 1:
            return 1  # Torch's rounding changes as trials leave, so they must leave on time.
        orders = len(np.unique(job.seed[trials])) if job.shuffle and len(trials) > 1 else 1
        values = max(len(trials) * job.size, orders * job.data.rows)
        if engines.at(epoch).name == "triton" and job.history:  # It records each row's z.
            values = max(values, job.data.rows * job.last.outputs // 4)
        most = min(MOST_EPOCHS, MOST_VALUES // values)
        if epoch < engines.torch_epochs:
            most = min(most, engines.torch_epochs - epoch)
        return most

    def _epochs(self, trials: Array, epoch: int, count: int, joined: int) -> Epochs:
        rows, order = self.engines.row_orders(trials, epoch, count)
        rows = rows.reshape(len(rows), count // joined, -1)
        return Epochs(rows, order, self.lr_factors(epoch, count // joined))

    def _review(
        self, trials: Array, before: State, trace: Trace, last: int, joined: int
    ) -> Segment:
        """Find the epoch of `trace` at which each trial stops, and its state there."""
        engine = self.engines.at(int(before.epoch[0]))
        count = len(trace.params)
        done = joined * np.arange(1, count + 1)[:, None]
        clean = trace.metrics[..., UPDATES] == 0
        path = State(before.epoch + done, trace.params, trace.change, clean)
        if trace.totals is not None:
            trace.totals[0] += before.total
            averaged = before.averaged + done * self.job.batches
            path = path._replace(total=trace.totals.cumsum(0), averaged=averaged)

        judged = None
        if before.best_score is not None or (self.validation and self.job.history):
            judged = engine.measure(path.kept, self.validation or self.job.data)
        if judged is not None and before.best_score is not None:
            path = _with_best(before, path, self._score(judged))

        stops = self.stopping.along(engine, trials, before, path)
        if path.epoch[-1, 0] == last:
            stops[-1, stops[-1] == RUNNING] = MAX_EPOCHS
        stopped = stops != RUNNING
        at = np.where(stopped.any(0), stopped.argmax(0), count - 1)
        each = np.arange(len(trials))
        stop = stops[at, each]
        at[stop == DIVERGED] -= 1  # Back to the last good epoch, which may be `before`.

        state = path.take((at, each))
        if self.stopping.may_cycle:
            state = state._replace(anchor=cycles.next_anchor(before, path, at))
        state = state.where(at >= 0, before)
        return Segment(trials, state, stop, trace.params, trace.metrics, judged, path)

    def _score(self, metrics: Array) -> Array:
        """What makes an epoch the best. Lower is better."""
        if not self.job.last.activation.hard or self.job.data.targets is None:
            return metrics[..., LOSS]
        # The loss of a hard output is 0 at zero weights, so it goes by its mistakes.
        rows = (self.validation or self.job.data).rows
        tie_break = metrics[..., UPDATES] if self.job.rule.mistake_driven else 0
        return np.asarray(metrics[..., MISTAKES] * (rows + 1) + tie_break)


def _with_best(before: State, path: State, scores: Array) -> State:
    """`path` with the best epoch so far at each of its epochs. The earliest wins a tie."""
    lowest = np.fmin.accumulate(np.vstack([before.best_score, scores]))
    improved = scores < lowest[:-1]
    # Index 0 stands for the best epoch of `before`, and index k for the path's kth epoch.
    numbers = np.arange(1, len(scores) + 1)[:, None]
    holder = np.maximum.accumulate(np.where(improved, numbers, 0)), np.arange(scores.shape[1])
    best_epoch = np.vstack([before.best_epoch, path.epoch])[holder]
    path = path._replace(best_score=lowest[1:], best_epoch=best_epoch)
    if before.best is None:
        return path
    return path._replace(best=np.concatenate([before.best[None], path.params])[holder])
