"""Goes down to the minimum of an objective with SciPy's L-BFGS, and tells when it is there."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from torch_neuron.tensors import Array
from torch_neuron.training.blas import one_blas_thread
from torch_neuron.training.curvature import Curvature
from torch_neuron.training.objective import Objective, Point
from torch_neuron.training.preconditioner import FEWEST_ITERATIONS, Preconditioner, rounds
from torch_neuron.training.stopping import CONVERGED, MAX_EPOCHS, RUNNING, STALLED

# A run has converged once it could lower the objective by no more than this share.
TOLERANCE = 1e-9
NEWTON_TOLERANCE = 1e-12  # With the exact curvature, more digits cost next to nothing.
LEAST_SQUARES_TOLERANCE = 1e-14  # The weights then have about seven digits.
LENIENCE = 1e4  # So many times that will do if rounding hides any further progress.
NO_LOSS = 1e-10  # Outputs that only approach their targets have then reached them.
EPS = float(np.finfo(float).eps)

ROWS_A_WEIGHT = 500  # With so many, a tenth of the rows already shows where the minimum is.
MANY_ROWS = 20_000

Report = Callable[[Point, Point], bool]  # It gets both ends of an iteration, and allows another.


def descend(objective: Objective, params: Array, report: Report) -> "Descent":
    """Go down from `params` while `report` allows. The result says where and why it stopped."""
    # The line search may try a step that overflows.
    with one_blas_thread(), np.errstate(all="ignore"):
        descent = Descent(objective, params, report)
        job = objective.job
        if len(job.layers) == 1 and job.rule.convex:
            descent.try_shortcuts()
        descent.go_to_the_end()
    return descent


class Descent:
    """The point that L-BFGS has reached, from one round to the next."""

    def __init__(self, objective: Objective, params: Array, report: Report) -> None:
        self.objective = objective
        self.report = report
        self.stop = RUNNING
        self.gap = math.inf  # How far above the minimum the objective seems to be.
        self.point = objective.at(params)

        job = objective.job
        self.is_cross_entropy = job.rule.convex and job.last.activation.probability
        is_least_squares = job.rule.convex and not self.is_cross_entropy
        self.tolerance = LEAST_SQUARES_TOLERANCE if is_least_squares else TOLERANCE
        self.no_loss = 0.0 if job.last.activation.linear else NO_LOSS * objective.mean_weight
        centre, spread = objective.scaling
        self.input_sizes = np.append(np.abs(centre) + spread, 1.0)

    def go_to_the_end(self) -> None:
        objective, plan = self.objective, rounds(self.objective)
        while self.stop == RUNNING:
            curvature, iterations = next(plan)
            if curvature is not None and curvature.is_small:
                self.tolerance = min(self.tolerance, NEWTON_TOLERANCE)
            start = self.point
            whitening = None if curvature is None else curvature.whitening(start.params)
            self.run(Preconditioner(objective, whitening), iterations)
            if self.stop != RUNNING or self.point is not start:
                continue
            if self.has_converged(LENIENCE):
                self.stop = CONVERGED
            elif whitening is not None:
                # Saturated outputs have next to no curvature, and whitening by it can mislead.
                self.run(Preconditioner(objective), 4 * FEWEST_ITERATIONS)
            if self.stop == RUNNING and self.point is start:
                self.stop = STALLED

    def run(self, preconditioner: Preconditioner, iterations: float) -> None:
        """Make up to so many iterations with one preconditioner."""
        slope = preconditioner.slope(self.point.gradient)
        # In a round bowl the minimum is ‖slope‖ away, and ½‖slope‖² further down.
        self.gap = float(slope @ slope) / 2
        if self.has_converged():
            self.stop = CONVERGED
        elif iterations > 1 or not self._try_whole_step(preconditioner, slope):
            self._call_scipy(preconditioner, slope, max(iterations, FEWEST_ITERATIONS))

    def has_converged(self, lenience: float = 1.0) -> bool:
        objective, value = self.objective, self.point.value
        if self.gap <= lenience * self.tolerance * value or value <= self.no_loss:
            return True
        # The loss is no more exact than z, whose rounding grows with the size of its terms.
        first = objective.first
        w = self.point.params[: first.size].reshape(first.outputs, -1)
        term_sizes = np.abs(w) @ self.input_sizes
        rounding = objective.mean_weight * (lenience * EPS) ** 2 * float(term_sizes @ term_sizes)
        return self.gap <= rounding + math.sqrt(rounding * value / objective.job.data.rows)

    def _try_whole_step(self, preconditioner: Preconditioner, slope: Array) -> bool:
        """Take the first step that L-BFGS would try, if it works. It is Newton's if H is exact."""
        tried = self.objective.at(self.point.params - preconditioner.step(slope))
        if not tried.value < self.point.value - self.gap / 4:
            return False
        slope = preconditioner.slope(tried.gradient)
        self.gap = float(slope @ slope) / 2
        self._move_to(tried)
        return True

    def _call_scipy(self, preconditioner: Preconditioner, slope: Array, iterations: float) -> None:
        from scipy.optimize import fmin_l_bfgs_b  # It is slow to import, and not always needed.

        # SciPy's first step has length 1, so u is counted in units of the distance to go.
        distance = math.sqrt(2 * self.gap)
        start = tried = self.point
        is_first_call, done = True, 0

        def value_and_slope(u: Array) -> tuple[float, Array]:
            nonlocal tried, slope, is_first_call
            if not is_first_call:  # That one is at u = 0, where both are known.
                tried = self.objective.at(start.params + preconditioner.step(distance * u))
                slope = preconditioner.slope(tried.gradient)
            is_first_call = False
            return tried.value / distance**2, slope / distance

        def after_iteration(_: Any) -> None:
            nonlocal done
            if not tried.value < self.point.value:
                raise StopIteration
            done, gap_before = done + 1, self.gap
            self.gap = float(slope @ slope) / 2
            if preconditioner.whitening is None:
                # The bowl is far from round, so a small slope alone does not show the minimum.
                self.gap = max(self.gap, self.point.value - tried.value)
            self._move_to(tried)
            is_quick = self.gap < gap_before / 5  # A round that goes so well is not cut off.
            if self.stop != RUNNING or (done >= iterations and not is_quick):
                raise StopIteration

        fmin_l_bfgs_b(
            value_and_slope,
            np.zeros(len(slope)),
            callback=after_iteration,
            maxiter=2**62,
            maxfun=2**62,
            factr=0,  # SciPy's own tests for convergence are off.
            pgtol=0,
        )

    def _move_to(self, point: Point) -> None:
        before, self.point = self.point, point
        goes_on = self.report(before, point)
        if self.has_converged():
            self.stop = CONVERGED
        elif not goes_on:
            self.stop = MAX_EPOCHS

    def try_shortcuts(self) -> None:
        """Where there is just one minimum, any way to it will do. So jump to a better start."""
        objective, params = self.objective, self.point.params
        layer, rows = objective.first, objective.job.data.rows
        if params.any():
            # Random weights on large inputs are much further from it than zeros are.
            shortcuts = [np.where(objective.learnable, 0.0, params)]
            if layer.activation.joint:
                # What all neurons of a softmax have in common only adds to the penalty.
                common = np.tile(params.reshape(layer.outputs, -1).mean(0), layer.outputs)
                shortcuts.append(np.where(objective.learnable, params - common, params))
            self._jump_to_best(shortcuts)
        elif rows >= max(MANY_ROWS, ROWS_A_WEIGHT * layer.size) and self.is_cross_entropy:
            self._learn_from_sample(objective.on_sample(rows // 10))

    def _learn_from_sample(self, sample: Objective) -> None:
        """Start at the minimum of a sample of the rows, and go on with that sample's curvature."""
        curvature = Curvature(sample)
        # Without a penalty, a sample may have no minimum.
        if not (curvature.may_be_rough and sample.first.learns_weight and sample.mean_weight):
            return
        # The sample's own noise is about this share of the objective, so finer steps are wasted.
        enough = 0.01 * sample.first.size / sample.job.data.rows

        def is_still_falling(before: Point, after: Point) -> bool:
            return before.value - after.value > enough * after.value

        trial = Descent(sample, self.point.params, is_still_falling)
        trial.go_to_the_end()
        self._jump_to_best([trial.point.params])
        if self.stop == RUNNING and self.point.params is trial.point.params:
            whitening = curvature.whitening(self.point.params)
            self.run(Preconditioner(self.objective, whitening), FEWEST_ITERATIONS)

    def _jump_to_best(self, shortcuts: list[Array]) -> None:
        best = min(map(self.objective.at, shortcuts), key=lambda point: point.value)
        if best.value < (1 - self.tolerance) * self.point.value:
            self._move_to(best)
