"""Follows the training of one model, so that its `Run` can be made at any moment."""

from dataclasses import replace

import numpy as np

from torch_neuron.network import neurons_of
from torch_neuron.tensors import Array
from torch_neuron.training import history, snapshots
from torch_neuron.training.history import Scores
from torch_neuron.training.loop import Segment, Training
from torch_neuron.training.problem import Problem
from torch_neuron.training.run import Run, form_of
from torch_neuron.training.state import State
from torch_neuron.training.stopping import RUNNING, STOPS


class Recording:
    def __init__(
        self, problem: Problem, training: Training, state: State, earlier: Run | None
    ) -> None:
        """`state` is where training starts, and `earlier` is the run that it continues, if any."""
        self.problem = problem
        self.training = training
        self.earlier = earlier
        self.state = state
        self.stop = np.array([RUNNING])
        self.first_epoch = int(state.epoch[0])
        self.histories: list[Array] = []  # There is one for each segment.
        self.snapshots = None
        if snapshots.are_wanted(training.job.layers):
            self.snapshots = {self.first_epoch: state.params[0]}
            if earlier is not None and earlier.snapshots:
                self.snapshots = earlier.snapshots

    @property
    def has_begun(self) -> bool:
        return bool(self.histories)

    @property
    def epochs(self) -> int:
        """How many epochs have been trained, without those of the earlier run."""
        return int(self.state.epoch[0]) - self.first_epoch

    def add(self, segment: Segment) -> tuple[Array, Array]:
        """Take in the next segment. Return the history of its epochs, and their parameters."""
        last = int(segment.state.epoch[0])
        count = last - int(self.state.epoch[0])
        params = segment.params[:count, 0]

        columns = {"epoch": np.arange(last - count + 1, last + 1)}
        columns |= history.named_metrics(segment.metrics[:count, 0], self.training.job.data)
        if segment.validation is not None:
            metrics = segment.validation[:count, 0]
            columns |= history.validation_columns(metrics, self.training.validation)
        columns |= history.weight_columns(self.training.job.layers, params)
        rows = history.as_records(columns)

        # The state comes after its history, so that Ctrl-C finds history for all of it.
        self.histories.append(rows)
        self.state, self.stop = segment.state, segment.stop
        if self.snapshots is not None and count:
            self.snapshots = snapshots.extended(self.snapshots, last, params)
        return rows, params

    def finished_run(self) -> Run:
        stop, scores, validation = final_scores(self.training, self.state, self.stop)
        return self._run(stop, scores, validation)

    def interrupted_run(self) -> Run:
        return self._run("interrupted", None, None)

    def _run(self, stop: str, scores: Scores | None, validation: Scores | None) -> Run:
        # Naming the dtype spares NumPy a slow comparison of every column.
        rows = np.concatenate(self.histories, dtype=self.histories[-1].dtype)[: self.epochs]
        if self.earlier is not None:
            rows = history.joined(self.earlier.history, rows)
        run = make_run(self.problem, self.training, self.state, stop, rows, scores, validation)
        return run if self.snapshots is None else replace(run, snapshots=self.snapshots)


def final_scores(
    training: Training, state: State, stop: Array
) -> tuple[str, Scores, Scores | None]:
    """Why the run stopped, and how the weights it returns do on training and validation rows."""
    stop, metrics, held_out = training.finish(state.kept, stop, int(state.epoch[0]))
    validation = None
    if held_out is not None and training.validation is not None:
        validation = Scores.of(held_out[0], training.validation)
    return STOPS[stop[0]], Scores.of(metrics[0], training.job.data), validation


def make_run(
    problem: Problem,
    training: Training,
    state: State,
    stop: str,
    rows: Array,
    scores: Scores | None,
    validation: Scores | None,
) -> Run:
    return Run(
        stop=stop,
        settings=problem.settings,
        history=rows,
        scores=scores,
        validation=validation,
        backend=training.engines.at(max(int(state.epoch[0]) - 1, 0)).name,
        layers=[form_of(neuron) for neuron in neurons_of(problem.model)],
        state=state,
        initial=training.job.initial,
        scale=training.scale,
        planned=training.planned,
    )
