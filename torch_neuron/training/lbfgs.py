"""Trains to the minimum of the objective with SciPy's L-BFGS. Each iteration counts as an epoch."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from torch_neuron.engines.contract import Job, Trace
from torch_neuron.layers import matrices
from torch_neuron.tensors import Array
from torch_neuron.training.loop import LONGEST_CALL, MOST_VALUES, SHORTEST_CALL, Segment, Training
from torch_neuron.training.objective import Objective, Point
from torch_neuron.training.preconditioner import Preconditioner, rounds
from torch_neuron.training.problem import Problem
from torch_neuron.training.state import State
from torch_neuron.training.stopping import CONVERGED, MAX_EPOCHS, RUNNING, SATURATED, STALLED

# A run has converged once it could lower the objective by no more than this share.
TOLERANCE = 1e-10
LEAST_SQUARES_TOLERANCE = 1e-14  # The weights then have about seven digits.
LENIENCE = 1e4  # So many times that will do if rounding hides any further progress.
NO_LOSS = 1e-10  # Outputs that only approach their targets have then reached them.
EPS = float(np.finfo(float).eps)


class Lbfgs(Training):
    """Training by L-BFGS. Goals, patience and `keep` are judged by the loop that SGD has."""

    def __init__(self, problem: Problem, job: Job, scale: Array, planned: int) -> None:
        super().__init__(problem, job, scale, planned)
        self.objective = Objective(job, problem.settings)
        self.stopping.divergence.can_overshoot = False  # Every iteration lowers the objective.

    def minimise(self, trials: Array, state: State, record: Callable[[Segment], None]) -> None:
        """Train until the run stops, and give `record` a few iterations at a time."""
        first = self._first_segment(trials, state)
        record(first)
        if first.stop[0] != RUNNING:
            return
        path = Path(self, first, record)
        try:
            with np.errstate(all="ignore"):  # The line search may try a step that overflows.
                stop = descend(self.objective, state.params[0].astype(float), path.add)
        except KeyboardInterrupt:
            path.review()
            raise
        path.review(stop)

    def finish(self, params: Array, stop: Array, epochs: int) -> tuple[Array, Array, Array | None]:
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
        pause = min(max((now - self.began) / 2, SHORTEST_CALL), LONGEST_CALL)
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


def descend(objective: Objective, params: Array, report: Callable[[Point, Point], bool]) -> int:
    """Go down from `params` while `report` allows, and return why the descent stopped."""
    search = Search(objective, params, report)
    for curvature, iterations in rounds(objective):
        whitening = None if curvature is None else curvature.whitening(search.point.params)
        has_moved = search.run(Preconditioner(objective, whitening), iterations)
        if search.stop != RUNNING:
            break
        if not has_moved and search.has_converged(LENIENCE):
            return CONVERGED
        # Saturated outputs have next to no curvature, and whitening by it can mislead.
        if not has_moved and not search.run(Preconditioner(objective), iterations):
            return STALLED
        if search.stop != RUNNING:
            break
    return search.stop


class Search:
    """The point that L-BFGS has reached, from one round to the next."""

    def __init__(
        self, objective: Objective, params: Array, report: Callable[[Point, Point], bool]
    ) -> None:
        self.objective = objective
        self.report = report
        self.stop = RUNNING
        self.gap = math.inf  # How far above the minimum the objective seems to be.
        self.point = objective.at(params)
        job = objective.job
        is_least_squares = job.rule.convex and not job.last.activation.probability
        self.tolerance = LEAST_SQUARES_TOLERANCE if is_least_squares else TOLERANCE
        if len(job.layers) == 1 and job.rule.convex and params.any():
            self._try_shortcut()

    def run(self, preconditioner: Preconditioner, iterations: float) -> bool:
        """Make up to so many iterations, and say whether any lowered the objective."""
        from scipy.optimize import fmin_l_bfgs_b  # A run by SGD should not wait for this import.

        if self.stop != RUNNING:
            return True
        start = self.point
        first_slope = preconditioner.slope(start.gradient)
        # In a round bowl the minimum is ‖slope‖ away, and ½‖slope‖² further down.
        distance = math.sqrt(_squared_norm(first_slope))
        self.gap = distance**2 / 2
        if self.has_converged():
            self.stop = CONVERGED
            return False
        tried, slope = start, first_slope

        def value_and_slope(u: Array) -> tuple[float, Array]:
            # SciPy's first step has length 1, so u is counted in units of `distance`.
            nonlocal tried, slope
            if u.any():
                tried = self.objective.at(start.params + distance * preconditioner.step(u))
                slope = preconditioner.slope(tried.gradient)
            return tried.value / distance**2, slope / distance

        def after_iteration(_: Any) -> None:
            if not tried.value < self.point.value:
                raise StopIteration
            self.gap = _squared_norm(slope) / 2
            if preconditioner.whitening is None:
                # The bowl is far from round, so a small slope alone does not show the minimum.
                self.gap = max(self.gap, self.point.value - tried.value)
            self._move_to(tried)
            if self.stop != RUNNING:
                raise StopIteration

        fmin_l_bfgs_b(
            value_and_slope,
            np.zeros(len(start.params)),
            callback=after_iteration,
            maxiter=min(iterations, 2**62),
            maxfun=2**62,
            factr=0,  # SciPy's own tests for convergence are off.
            pgtol=0,
        )
        return self.point is not start

    def has_converged(self, lenience: float = 1.0) -> bool:
        value, job = self.point.value, self.objective.job
        mean_weight = job.data.total_weight / job.data.rows
        if self.gap <= lenience * self.tolerance * value:
            return True
        if not job.last.activation.linear and value <= NO_LOSS * mean_weight:
            return True
        # The loss is no more exact than z, whose rounding grows with the size of its terms.
        centre, spread = self.objective.scaling
        w = np.abs(matrices(job.layers, self.point.params)[0])
        largest_terms = (w[:, :-1] * (np.abs(centre) + spread)).sum(1) + w[:, -1]
        rounding = mean_weight * _squared_norm(lenience * EPS * largest_terms)
        return self.gap <= rounding + math.sqrt(rounding * value / job.data.rows)

    def _move_to(self, point: Point) -> None:
        before, self.point = self.point, point
        goes_on = self.report(before, point)
        if self.has_converged():
            self.stop = CONVERGED
        elif not goes_on:
            self.stop = MAX_EPOCHS

    def _try_shortcut(self) -> None:
        """Random weights on large inputs are far from the one minimum. Zeros may be nearer."""
        objective, params = self.objective, self.point.params
        layer = objective.first
        shortcuts = [np.where(objective.learnable, 0.0, params)]
        if layer.activation.joint:
            # What all neurons of a softmax have in common only adds to the penalty.
            common = np.tile(params.reshape(layer.outputs, -1).mean(0), layer.outputs)
            shortcuts.append(np.where(objective.learnable, params - common, params))
        best = min(map(objective.at, shortcuts), key=lambda point: point.value)
        if best.value < (1 - self.tolerance) * self.point.value:
            self._move_to(best)


def _squared_norm(values: Array) -> float:
    return float(np.einsum("i,i", values, values))
