"""Changes the variables that L-BFGS works in, so that the objective looks like a round bowl.

L-BFGS moves a vector u, and the parameters move by S·u. The objective and its minimum stay as they
are, whatever S is. But the nearer SᵀHS is to the identity, where H is the curvature, the fewer
iterations it takes.
"""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

import numpy as np

from torch_neuron.tensors import Array
from torch_neuron.training.curvature import Curvature
from torch_neuron.training.objective import Objective

FEWEST_ITERATIONS = 5  # With one preconditioner.
MOST_ENTRIES = 30_000_000  # In the matrices that whiten.
MOST_GRADIENTS, MOST_PRODUCTS = 1000, 1e10  # Whitening may cost as much as either.


class Preconditioner:
    """S standardises the columns. With a `whitening`, it also undoes their correlation."""

    def __init__(self, objective: Objective, whitening: Array | None = None) -> None:
        self.objective = objective
        self.scaling = objective.scaling
        self.whitening = whitening
        self.first = first = objective.first
        self.shape = first.outputs, first.inputs + 1
        self.is_alone = len(objective.job.layers) == 1
        if whitening is None:
            curvature = objective.penalty.copy()
            curvature[: first.size].reshape(self.shape)[:, :-1] /= self.scaling.spread**2
            curvature += objective.job.data.total_weight / objective.job.data.rows
            self.step_sizes = np.where(objective.learnable, curvature**-0.5, 0.0)

    def step(self, u: Array) -> Array:
        """S·u, the change of the parameters."""
        size = self.first.size
        if self.whitening is None:
            step = self.step_sizes * u
        else:
            step = (self.whitening @ u.reshape(*self.shape, 1)).ravel()
            step = self._without_common_part(step * self.objective.learnable)
        step[:size] = self.scaling.to_own_units(step[:size].reshape(self.shape)).ravel()
        return np.asarray(step)

    def slope(self, gradient: Array) -> Array:
        """Sᵀ·gradient, the gradient along u."""
        size, slope = self.first.size, gradient.copy()
        slope[:size] = self.scaling.gradient_to_standardised(
            slope[:size].reshape(self.shape)
        ).ravel()
        if self.whitening is None:
            return np.asarray(self.step_sizes * slope)
        slope = self._without_common_part(slope) * self.objective.learnable
        return np.asarray(slope.reshape(self.shape[0], 1, -1) @ self.whitening).ravel()

    def _without_common_part(self, values: Array) -> Array:
        """Softmax ignores what is added to all its neurons alike, so no step goes that way."""
        if not self.first.activation.joint:
            return values
        matrix = values.reshape(self.shape)
        return np.asarray(matrix - matrix.sum(0) / len(matrix)).ravel()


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

    iterations = max(FEWEST_ITERATIONS, cost)
    if curvature.may_be_rough:
        yield Round(None, iterations)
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
    whitening = curvature.neurons * each_neuron + data.rows * (100 * width + 300 * outputs)
    if curvature.neurons * width**2 > MOST_ENTRIES:
        return None
    if whitening > max(MOST_GRADIENTS * gradient, MOST_PRODUCTS):
        return None
    return ceil(whitening / gradient)
