"""Works an exercise to its end, and keeps the steps that a solution can show."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from torch_neuron.classroom.decimals import least_peak, worked_steps
from torch_neuron.classroom.digits import as_typed, noise_share, without_noise
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.steps import Step
from torch_neuron.classroom.training import Checkpoint, Ending, advance, train_to_end
from torch_neuron.tensors import Array
from torch_neuron.training.history import named_metrics
from torch_neuron.training.loop import Training


class Extent(NamedTuple):
    """A run of up to `whole` steps is shown whole, and of a longer one the two ends."""

    whole: int
    first: int
    last: int


class Result(NamedTuple):
    steps: list[Step]  # Those that can be shown.
    total: int  # How many steps there are in all.
    final: Array  # The parameters that the solution ends with.
    ending: Ending | None  # A forward pass has none.
    goal_tests: dict[int, float]  # The goal's measure before each epoch that is shown.


def solve(exercise: Exercise, extent: Extent) -> Result:
    start = Checkpoint.at_start(exercise)
    if not exercise.learns:
        total = exercise.steps or exercise.most_steps
        steps = worked_steps(exercise, start, total if total <= extent.whole else extent.first)
        if total > extent.whole:
            steps += worked_steps(exercise, start._replace(done=total - extent.last), total)
        return Result(steps, total, as_typed(exercise.start), None, {})

    training = exercise.training(exercise.places)
    ending = train_to_end(exercise, training, extent.last)
    total = ending.total
    steps = worked_steps(exercise, start, total if total <= extent.whole else extent.first)
    if total > extent.whole and extent.last:
        checkpoint = advance(training, ending.checkpoint, total - extent.last)
        steps += worked_steps(exercise, checkpoint, total)
    if ending.closing and steps and steps[-1].step == total:
        steps[-1] = _without_update(steps[-1])

    final = ending.run.state.kept[0]
    if total < ending.run.epochs * exercise.job.batches:  # The steps asked for end inside an epoch.
        final = advance(training, ending.checkpoint, total).params
    error = 0.0
    if ending.run.stop != "diverged":
        sizes = [least_peak(exercise), final, *(step["before"] for step in steps)]
        error = noise_share(exercise.job.dtype) * np.abs(sizes).max(0)
    final = without_noise(as_typed(final), error)
    return Result(steps, total, final, ending, _goal_tests(training, ending, steps, final))


def _without_update(step: Step) -> Step:
    """The step that finds the goal met, and so stops after its δ."""
    update = ("gradient", "dw", "change", "after")
    values = {stage: value for stage, value in step.values.items() if stage not in update}
    return replace(step, values=values)


def _goal_tests(
    training: Training, ending: Ending, steps: list[Step], final: Array
) -> dict[int, float]:
    job, settings, epochs = training.job, training.settings, ending.run.epochs
    if settings.goal is None or settings.keep != "last":
        return {}
    starts = {}  # The parameters at the start of each epoch.
    for step in steps:
        if step.row == 1 and step.epoch <= epochs:
            starts[step.epoch] = step["before"]
    if ending.goal_met and not ending.cut_short:
        starts[epochs + 1] = final
    if not starts:
        return {}
    params = np.array(list(starts.values()), job.real)[:, None]
    metrics = training.engines.at(0).measure(params, job.data)[:, 0]
    values = named_metrics(metrics, job.data)[settings.goal_on]
    clean = without_noise(values, noise_share(job.dtype) * ending.run.scale)
    # Dropping the noise must not move a value to the other side of the goal.
    values = np.where((clean < settings.goal) == (values < settings.goal), clean, values)
    return dict(zip(starts, values.tolist(), strict=True))
