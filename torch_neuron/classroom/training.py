"""Trains an exercise in `fit`'s own loop, to find where it stops and to reach far steps quickly."""

from collections import deque
from typing import NamedTuple

import numpy as np

from torch_neuron.classroom.exercise import Exercise
from torch_neuron.engines.contract import Epochs
from torch_neuron.tensors import Array
from torch_neuron.training import history
from torch_neuron.training.fit import ONE_TRIAL
from torch_neuron.training.loop import MOST_VALUES, Training
from torch_neuron.training.recording import final_scores, make_run
from torch_neuron.training.run import Run
from torch_neuron.training.state import State
from torch_neuron.training.stopping import RUNNING

CURVE_POINTS = 2000


class Checkpoint(NamedTuple):
    done: int  # The steps made so far.
    params: Array
    change: Array

    @classmethod
    def at_start(cls, exercise: Exercise) -> "Checkpoint":
        return cls(0, exercise.start, np.zeros_like(exercise.start))


class Ending(NamedTuple):
    run: Run  # Its history is thinned to at most `CURVE_POINTS` epochs.
    goal_met: bool
    total: int  # The steps of the solution.
    closing: bool  # The last of them only tests the goal, and makes no update.
    cut_short: bool  # The steps asked for end before the run does.
    checkpoint: Checkpoint  # At or before the steps that are to be shown last.


def train_to_end(exercise: Exercise, training: Training, last: int = 0) -> Ending:
    """Train until the run stops, keeping no more than it takes to show the `last` steps."""
    job, settings = exercise.job, exercise.settings
    checkpoints = deque([Checkpoint.at_start(exercise)])
    curve: Array | None = None
    stride = 1
    for segment in training.run(ONE_TRIAL, State.new(job.initial, settings)):
        state, before = segment.state, checkpoints[-1].done // job.batches
        epoch = int(state.epoch[0])
        checkpoints.append(Checkpoint(epoch * job.batches, state.params[0], state.change[0]))
        # `steps` may end the solution up to an epoch sooner.
        while len(checkpoints) > 1 and checkpoints[1].done <= (epoch - 1) * job.batches - last:
            checkpoints.popleft()

        while epoch > stride * CURVE_POINTS:
            stride *= 2
        picks = np.arange(-before % stride, epoch - before, stride)
        metrics = history.named_metrics(segment.metrics[picks, 0], job.data)
        more = history.as_records({"epoch": before + picks + 1} | metrics)
        curve = more if curve is None else np.concatenate([curve, more])
        curve = curve[(curve["epoch"] - 1) % stride == 0]

    assert curve is not None
    stop, scores, _ = final_scores(training, state, segment.stop)
    run = make_run(exercise.problem, training, state, stop, curve, scores, None)
    ended_clean = job.rule.mistake_driven and state.clean[0]
    goal_met = not ended_clean and bool(meets_goal(training, state.kept)[0])

    # The lecture's last iteration finds δ and stops. A diverging epoch is shown as well.
    closing = goal_met and settings.keep == "last" and job.batches == 1
    epochs = run.epochs + 1 if closing or stop == "diverged" else run.epochs
    total = epochs * job.batches
    cut_short = exercise.steps is not None and (exercise.steps < total or stop == "max_epochs")
    if exercise.steps is not None and exercise.steps < total:
        total, closing = exercise.steps, False
    return Ending(run, goal_met, total, closing, cut_short, checkpoints[0])


def meets_goal(training: Training, params: Array) -> Array:
    """Whether `fit` would stop before an epoch, at each of `params` (count, n)."""
    trials = np.zeros(len(params), ONE_TRIAL.dtype)
    state = State.new(np.ascontiguousarray(params), training.settings.changed(keep="last"))
    with np.errstate(all="ignore"):
        stops = training.stopping.before_training(training.engines.at(0), trials, state)
    return np.asarray(stops != RUNNING)


def advance(training: Training, checkpoint: Checkpoint, done: int) -> Checkpoint:
    """The checkpoint after `done` steps, reached from an earlier one on `fit`'s own engines."""
    job, engines = training.job, training.engines
    most_epochs = max(1, MOST_VALUES // 16 // max(job.data.rows, job.size))
    while (left := done - checkpoint.done) > 0:
        epoch, batch = divmod(checkpoint.done, job.batches)
        batches = min(left, job.batches - batch)
        epochs = min(left // job.batches, most_epochs) if batches == job.batches else 1
        if epoch < engines.torch_epochs:
            epochs = min(epochs, engines.torch_epochs - epoch)

        end = min(job.data.rows, (batch + batches) * job.batch_size)
        rows = np.arange(batch * job.batch_size, end, dtype=np.int32)
        each_epoch = np.broadcast_to(rows, (1, epochs, len(rows)))
        presented = Epochs(each_epoch, ONE_TRIAL, training.lr_factors(epoch, epochs))
        start = checkpoint.params[None], checkpoint.change[None]
        trace = engines.at(epoch).train(ONE_TRIAL, *start, presented)
        reached = checkpoint.done + epochs * batches
        checkpoint = Checkpoint(reached, trace.params[-1, 0], trace.change[-1, 0])
    return checkpoint
