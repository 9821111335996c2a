"""Changes the variables that L-BFGS works in, so that the objective looks like a round bowl.

L-BFGS moves a vector u, and the parameters move by S·u. The objective and its minimum stay as they
are, whatever S is. But the nearer SᵀHS is to the identity, where H is the curvature, the fewer
iterations it takes.
"""

from collections.abc import Iterator
from itertools import repeat
from math import ceil
from typing import NamedTuple

import numpy as np

from torch_neuron.tensors import Array
from torch_neuron.training.curvature import Curvature
from torch_neuron.training.objective import Objective

FEWEST_ITERATIONS, MOST_ITERATIONS = 5, 200  # Of a first round.
MOST_ENTRIES = 30_000_000  # In the matrices that whiten.
MOST_GRADIENTS, MOST_PRODUCTS = 1000, 1e10  # Whitening may cost as much as either.


class Preconditioner:
    """S standardises the columns. With a `whitening`, it also undoes their correlation."""

    def __init__(self, objective: Objective, whitening: Array | None = None) -> None:
        self.scaling = objective.scaling
        self.whitening = whitening
        self.first = objective.first
        self.step_sizes = objective.learnable
        if whitening is None:
            curvature = objective.penalty.copy()
            self._first_layer(curvature)[:, :-1] /= self.scaling.spread**2
            curvature += objective.mean_weight * _curvature_at_zero(objective)
            self.step_sizes = np.where(objective.learnable, curvature**-0.5, 0.0)

    def step(self, u: Array) -> Array:
        """S·u, the change of the parameters."""
        if self.whitening is not None:
            u = (self.whitening @ u.reshape(-1, self.whitening.shape[-1], 1)).ravel()
            self._remove_common_part(u)
        step: Array = self.step_sizes * u
        self.scaling.convert_to_own_units(self._first_layer(step))
        return step

    def slope(self, gradient: Array) -> Array:
        """Sᵀ·gradient, the gradient along u."""
        slope = gradient.copy()
        self.scaling.convert_gradient(self._first_layer(slope))
        slope *= self.step_sizes
        if self.whitening is None:
            return slope
        self._remove_common_part(slope)
        return np.asarray(slope.reshape(-1, 1, self.whitening.shape[-1]) @ self.whitening).ravel()

    def _first_layer(self, values: Array) -> Array:
        return values[: self.first.size].reshape(self.first.outputs, -1)

    def _remove_common_part(self, values: Array) -> None:
        """Softmax ignores what is added to all its neurons alike, so nothing would undo that part.

        Each neuron's own H adds some of it to a step, and so does the rounding of the whole H.
        """
        if self.first.activation.joint:
            matrix = self._first_layer(values)
            matrix -= matrix.sum(0) / len(matrix)


def _curvature_at_zero(objective: Objective) -> float:
    """The second derivative of a row's loss along z, where z is 0. Only its rough size matters."""
    last = objective.job.last
    if not last.activation.probability:
        return 1.0
    return last.gain**2 / (last.outputs if last.activation.joint else 4)


class Round(NamedTuple):
    """A stretch of iterations with one preconditioner."""

    curvature: Curvature | None  # What to whiten with. None if the columns are only standardised.
    iterations: float


def rounds(objective: Objective) -> Iterator[Round]:
    """The rounds of a run, without end.

    Whitening is paid for only once the iterations have cost as much, because independent columns
    need none. Under cross-entropy the curvature moves with the weights, so it is measured again.
    """
    curvature = None
    if len(objective.job.layers) == 1 and objective.first.learns_weight:
        curvature = Curvature(objective)
    if curvature is None or (cost := _cost_in_gradients(curvature)) is None:
        while True:
            yield Round(None, np.inf)

    iterations = min(max(FEWEST_ITERATIONS, cost), MOST_ITERATIONS)
    if curvature.is_small and curvature.varies:
        # Measuring the curvature at every iteration takes less time than the iterations it saves.
        yield from repeat(Round(curvature, 1), 4 * FEWEST_ITERATIONS)
    elif curvature.may_be_rough and not curvature.is_small:
        yield Round(None, iterations)
    else:
        yield Round(curvature, 1)  # Least squares needs no more.
    while True:
        yield Round(curvature, iterations if curvature.varies else np.inf)
        iterations = ceil(1.5 * iterations)


def _cost_in_gradients(curvature: Curvature) -> int | None:
    """Roughly how many gradients take as long as whitening, or None if that is too costly.

    Both are counted in multiplications. Reading a cell from memory counts as several.
    """
    data, width, outputs = curvature.job.data, curvature.width, curvature.layer.outputs
    cells = data.inputs.nnz if data.sparse else data.rows * width
    gradient = 2 * cells * max(outputs, 4) + 100 * data.rows * outputs + 2_000_000
    each_neuron = (curvature.sample_size + 2 * width) * width**2 / 2
    whitening = curvature.neurons * each_neuron + data.rows * (100 * width + 500 * outputs)
    if curvature.neurons * width**2 > MOST_ENTRIES:
        return None
    if whitening > max(MOST_GRADIENTS * gradient, MOST_PRODUCTS):
        return None
    return ceil(whitening / gradient)
