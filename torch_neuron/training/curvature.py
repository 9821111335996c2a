"""The curvature of the objective along the weights of each neuron of a single layer.

For one neuron it is the matrix H = Σ c·x·xᵀ / rows + penalty, where x is a standardised row with
a 1 for the bias, and c is the second derivative of that row's loss along z.
"""

from functools import cached_property

import numpy as np
from scipy.special import expit, softmax

from torch_neuron.tensors import Array
from torch_neuron.training.objective import Objective
from torch_neuron.training.scaling import BLOCK, row_blocks

FEWEST_SAMPLED, SAMPLED_A_COLUMN = 2000, 10  # The rows that are enough to estimate H.
WEAK = 1e-9  # In a direction with less than this share of the curvature, H has few digits left.
FLAT = 1e-22  # A direction with less than this share has none.


class Curvature:
    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.job = job = objective.job
        self.layer = layer = objective.first
        self.rows = job.data.rows
        self.width = layer.inputs + 1
        # Under a squared error, c is the same for every row, neuron and set of weights.
        self.varies = job.rule.convex and layer.activation.probability
        self.neurons = layer.outputs if self.varies else 1

        self.penalty = objective.penalty[: self.width].copy()
        self.penalty[:-1] /= objective.scaling.spread**2
        # A penalty keeps every direction curved, so a rough H is safe. Without one it is not.
        self.may_be_rough = self.penalty[:-1].min() >= 0.01 * self.mean_weight / self.rows
        self.sample_size = self.rows
        if self.may_be_rough:
            self.sample_size = min(self.rows, max(FEWEST_SAMPLED, SAMPLED_A_COLUMN * self.width))

    @property
    def mean_weight(self) -> float:
        return self.job.data.total_weight / self.rows

    def whitening(self, params: Array) -> Array:
        """For each neuron a matrix S, such that SᵀHS is the identity.

        A direction in which the objective is flat, as between two equal columns, is left out.
        """
        row_curvatures = self._row_curvatures(params)
        random = np.random.default_rng(0) if self.sample_size < self.rows else None
        whitening = np.zeros((self.neurons, self.width, self.width))
        for neuron, c in enumerate(row_curvatures):
            chosen = None
            if random is not None:
                chosen, c = self._sample(c, random)
            whitening[neuron] = self._whiten(chosen, c)
        return whitening

    def _row_curvatures(self, params: Array) -> Array:
        """c / rows, shaped (neurons, rows)."""
        layer, sample_weight = self.layer, self.job.data.sample_weight
        c = np.ones((1, self.rows))
        if self.varies:
            w = self.objective.scaling.to_standardised(params.reshape(layer.outputs, -1))
            z = np.concatenate([self._standardised(part) @ w.T for part in self._parts(self.rows)])
            a = layer.gain * (z - layer.threshold)
            y = softmax(a, 1) if layer.activation.joint else expit(a)
            c = layer.gain**2 * (y * (1 - y)).T
        return np.asarray(c / self.rows if sample_weight is None else c * sample_weight / self.rows)

    def _sample(self, c: Array, random: np.random.Generator) -> tuple[Array, Array]:
        """Some rows, drawn by how much they add to H, and a c that makes up for the others."""
        importance = c * self._squared_norms
        chance = np.minimum(1, importance * (self.sample_size / (importance.sum() or 1.0)))
        chosen = np.flatnonzero(random.random(self.rows) < chance)
        return chosen, c[chosen] / chance[chosen]

    def _whiten(self, chosen: Array | None, c: Array) -> Array:
        from scipy.linalg import lapack

        curvature = self._along(None, chosen, c)
        total = curvature.trace()
        upper, failed = lapack.dpotrf(curvature)
        if not failed:
            inverse: Array = lapack.dtrtri(upper)[0]
            if np.square(inverse).sum() * total < 1 / max(WEAK, self._rounding.max()):
                return inverse

        # Some columns are nearly collinear. Squaring them has cost H its digits in the weakest
        # directions, so those are measured again on their own.
        amounts, directions = np.linalg.eigh(curvature)
        weak = amounts < WEAK * total
        if weak.any():
            amounts[weak], turn = np.linalg.eigh(self._along(directions[:, weak], chosen, c))
            directions[:, weak] = directions[:, weak] @ turn
        noise = c.sum() * (self._rounding @ directions**2)
        is_flat = amounts <= np.maximum(FLAT * total, noise)
        return np.asarray(directions / np.sqrt(np.where(is_flat, np.inf, amounts)))

    def _along(self, directions: Array | None, chosen: Array | None, c: Array) -> Array:
        """H from the `chosen` rows, or from all. With `directions` D as columns, it is DᵀHD."""
        curvature = np.diag(self.penalty)
        if directions is not None:
            curvature = (directions.T * self.penalty) @ directions
        for part in self._parts(len(c)):
            x = self._standardised(part if chosen is None else chosen[part])
            if directions is not None:
                x = x @ directions
            x = x * np.sqrt(c[part])[:, None]
            curvature += x.T @ x
        if directions is None and not self.layer.learns_bias:
            curvature[-1, -1] = curvature.diagonal().max()  # Any amount will do, but not 0.
        return curvature

    def _parts(self, rows: int) -> list[slice]:
        # A matrix product is slow on a few long rows, so those come in larger blocks.
        return list(row_blocks(rows, min(self.width, 128)))

    def _standardised(self, rows: slice | Array) -> Array:
        if self.rows * self.width <= 8 * BLOCK:
            return self._all_rows[rows]
        return self._standardise(rows)

    @cached_property
    def _all_rows(self) -> Array:
        return self._standardise(slice(None))

    def _standardise(self, rows: slice | Array) -> Array:
        x = self.objective.scaling.apply(self.job.data.inputs[rows])
        bias_input = np.full((len(x), 1), float(self.layer.learns_bias))
        return np.concatenate([x, bias_input], 1)

    @cached_property
    def _squared_norms(self) -> Array:
        blocks = map(self._standardised, self._parts(self.rows))
        return np.concatenate([np.einsum("ij,ij->i", x, x) for x in blocks])

    @cached_property
    def _rounding(self) -> Array:
        """The variance that each standardised column owes to the rounding of its cells."""
        centre, spread = self.objective.scaling
        is_single = "float32" in str(self.job.data.inputs.dtype)
        eps = np.finfo(np.float32 if is_single else np.float64).eps
        return np.append(float(eps) ** 2 * (1 + (centre / spread) ** 2), 0.0)
