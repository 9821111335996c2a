"""Goes down to the minimum of an objective with SciPy's L-BFGS, and tells when it is there."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from torch_neuron.tensors import Array
from torch_neuron.training.blas import one_blas_thread
from torch_neuron.training.objective import Objective, Point
from torch_neuron.training.preconditioner import FEWEST_ITERATIONS, Preconditioner, rounds
from torch_neuron.training.stopping import CONVERGED, MAX_EPOCHS, RUNNING, STALLED

# A run has converged once it could lower the objective by no more than this share.
TOLERANCE = 1e-10
LEAST_SQUARES_TOLERANCE = 1e-14  # The weights then have about seven digits.
LENIENCE = 1e4  # So many times that will do if rounding hides any further progress.
NO_LOSS = 1e-10  # Outputs that only approach their targets have then reached them.
EPS = float(np.finfo(float).eps)

Report = Callable[[Point, Point], bool]  # It gets both ends of an iteration, and allows another.


def descend(objective: Objective, params: Array, report: Report) -> int:
    """Go down from `params` while `report` allows, and return why the descent stopped."""
    # The line search may try a step that overflows.
    with one_blas_thread(), np.errstate(all="ignore"):
        descent = Descent(objective, params, report)
        plan = rounds(objective)
        while descent.stop == RUNNING:
            curvature, iterations = next(plan)
            start = descent.point
            whitening = None if curvature is None else curvature.whitening(start.params)
            descent.run(Preconditioner(objective, whitening), iterations)
            if descent.stop != RUNNING or descent.point is not start:
                continue
            if descent.has_converged(LENIENCE):
                return CONVERGED
            if whitening is not None:
                # Saturated outputs have next to no curvature, and whitening by it can mislead.
                descent.run(Preconditioner(objective), 4 * FEWEST_ITERATIONS)
            if descent.stop == RUNNING and descent.point is start:
                return STALLED
        return descent.stop


class Descent:
    """The point that L-BFGS has reached, from one round to the next."""

    def __init__(self, objective: Objective, params: Array, report: Report) -> None:
        self.objective = objective
        self.report = report
        self.stop = RUNNING
        self.gap = math.inf  # How far above the minimum the objective seems to be.
        self.point = objective.at(params)

        job = objective.job
        is_least_squares = job.rule.convex and not job.last.activation.probability
        self.tolerance = LEAST_SQUARES_TOLERANCE if is_least_squares else TOLERANCE
        self.no_loss = 0.0 if job.last.activation.linear else NO_LOSS * objective.mean_weight
        centre, spread = objective.scaling
        self.input_sizes = np.append(np.abs(centre) + spread, 1.0)
        if len(job.layers) == 1 and job.rule.convex and params.any():
            self._try_shortcuts()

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
        is_first_call = True

        def value_and_slope(u: Array) -> tuple[float, Array]:
            nonlocal tried, slope, is_first_call
            if not is_first_call:  # That one is at u = 0, where both are known.
                tried = self.objective.at(start.params + preconditioner.step(distance * u))
                slope = preconditioner.slope(tried.gradient)
            is_first_call = False
            return tried.value / distance**2, slope / distance

        def after_iteration(_: Any) -> None:
            if not tried.value < self.point.value:
                raise StopIteration
            self.gap = float(slope @ slope) / 2
            if preconditioner.whitening is None:
                # The bowl is far from round, so a small slope alone does not show the minimum.
                self.gap = max(self.gap, self.point.value - tried.value)
            self._move_to(tried)
            if self.stop != RUNNING:
                raise StopIteration

        fmin_l_bfgs_b(
            value_and_slope,
            np.zeros(len(slope)),
            callback=after_iteration,
            maxiter=min(iterations, 2**62),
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

    def _try_shortcuts(self) -> None:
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
