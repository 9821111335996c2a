"""Trains to the minimum of the objective by L-BFGS. Each iteration counts as an epoch."""

import time
from collections.abc import Callable

import numpy as np

from torch_neuron.engines.contract import Job, Trace
from torch_neuron.tensors import Array
from torch_neuron.training.loop import LONGEST_CALL, MOST_VALUES, Segment, Training
from torch_neuron.training.objective import Objective, Point
from torch_neuron.training.problem import Problem
from torch_neuron.training.state import State
from torch_neuron.training.stopping import CONVERGED, MAX_EPOCHS, RUNNING, SATURATED, STALLED

SHORTEST_PAUSE = 0.01  # Seconds between two reviews.


class Lbfgs(Training):
    """Training by L-BFGS. Goals, patience and `keep` are judged by the loop that SGD has."""

    def __init__(self, problem: Problem, job: Job, scale: Array, planned: int) -> None:
        super().__init__(problem, job, scale, planned)
        self.objective = Objective(job, problem.settings)
        self.end: Point | None = None
        self.stopping.divergence.can_overshoot = False  # Every iteration lowers the objective.

    def minimise(self, trials: Array, state: State, record: Callable[[Segment], None]) -> None:
        """Train until the run stops, and give `record` a few iterations at a time."""
        from torch_neuron.training.descent import descend  # SGD should not wait for SciPy to load.

        first = self._first_segment(trials, state)
        if first.stop[0] != RUNNING:
            record(first)
            return
        path = Path(self, first, record)
        try:
            descent = descend(self.objective, state.params[0].astype(float), path.add)
        except KeyboardInterrupt:
            path.review()
            raise
        path.review(descent.stop)
        self.end = descent.point

    def finish(self, params: Array, stop: Array, epochs: int) -> tuple[Array, Array, Array | None]:
        end, job = self.end, self.job
        is_plain = job.real == np.float64 and self.validation is None and not job.has_ties
        if end is not None and is_plain and np.array_equal(end.params, params[0]):
            metrics, validation = end.metrics[None], None  # The last iteration has measured them.
        else:
            stop, metrics, validation = super().finish(params, stop, epochs)
        # Where an output is stuck on the wrong side, the loss is flat but not at a minimum.
        is_stuck = self.stopping.at_end(np.full_like(stop, MAX_EPOCHS), metrics) == SATURATED
        has_ended = (stop == CONVERGED) | (stop == STALLED)
        return np.where(has_ended & is_stuck, SATURATED, stop), metrics, validation


class Path:
    """The iterations made so far. Judging them takes time, so it is done for several at once."""

    def __init__(self, training: Lbfgs, first: Segment, record: Callable[[Segment], None]) -> None:
        self.training = training
        self.segment = first
        self.record = record
        self.last_epoch = int(first.state.epoch[0]) + training.settings.epochs
        self.left = training.settings.epochs
        self.waiting: list[tuple[Array, Array]] = []
        self.began = self.reviewed = time.perf_counter()

    def add(self, before: Point, after: Point) -> bool:
        """Take one more iteration, and say whether the run goes on."""
        # As under SGD, an epoch's metrics are those from before its update.
        self.waiting.append((after.params, before.metrics))
        self.left -= 1
        now = time.perf_counter()
        pause = min(max((now - self.began) / 2, SHORTEST_PAUSE), LONGEST_CALL)
        is_full = len(self.waiting) * len(after.params) > MOST_VALUES
        if self.left and (is_full or now - self.reviewed > pause):
            self.review()
        return self.left > 0 and bool(self.segment.stop[0] == RUNNING)

    def review(self, stop: int = RUNNING) -> None:
        """Record the waiting iterations. `stop` applies unless they meet a stop of their own."""
        segment, waiting = self.segment, self.waiting
        self.waiting = []
        if segment.stop[0] != RUNNING:
            return
        if waiting:
            params = np.array([params for params, _ in waiting], self.training.job.real)[:, None]
            metrics = np.array([metrics for _, metrics in waiting])[:, None]
            trace = Trace(params, np.zeros_like(params), None, metrics)
            segment = self.training._review(
                segment.trials, segment.state, trace, self.last_epoch, 1
            )
        if stop != RUNNING and segment.stop[0] in (RUNNING, MAX_EPOCHS):
            segment = segment._replace(stop=np.array([stop]))
        self.segment = segment
        self.record(segment)
        self.reviewed = time.perf_counter()
