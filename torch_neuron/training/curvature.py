"""The curvature of the objective along the weights of a single layer.

For one neuron it is the matrix H = Σ c·x·xᵀ / rows + penalty, where x is a standardised row with
a 1 for the bias, and c is the second derivative of that row's loss along z. Each neuron has an H
of its own. Those of a softmax also act on each other, which counts only in a small layer.
"""

from collections.abc import Iterator
from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch
from scipy.linalg import lapack
from scipy.special import logsumexp

from torch_neuron.engines import threads
from torch_neuron.tensors import Array, as_array
from torch_neuron.training.objective import Objective
from torch_neuron.training.scaling import BLOCK, row_blocks

FEWEST_SAMPLED, SAMPLED_A_COLUMN = 2000, 10  # The rows that are enough to estimate H.
WEAK = 1e-9  # In a direction with less than this share of the curvature, H has few digits left.
FLAT = 1e-22  # A direction with less than this share has none.
SMALL = 2e7  # Up to so many multiplications, H is quick to find for the whole layer at once.
MOST_OUTPUTS = 5_000_000  # Held at once. A small layer has fewer.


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
        self.may_be_rough = self.penalty[:-1].min() >= 0.01 * objective.mean_weight / self.rows
        size = layer.size if layer.activation.joint else self.width
        self.is_small = (self.rows + size) * size * layer.size <= SMALL
        self.real = np.float32 if self.may_be_rough else np.float64
        self._keeps_rows = self.rows * self.width <= 8 * BLOCK
        self.sample_size = self.rows
        if self.may_be_rough and not self.is_small:
            enough = max(FEWEST_SAMPLED, SAMPLED_A_COLUMN * self.width)
            self.sample_size = min(self.rows, max(enough, self.rows // (4 * self.neurons)))

    def whitening(self, params: Array) -> Array:
        """For each neuron, or for a small softmax as a whole, a matrix S with SᵀHS the identity.

        A direction in which the objective is flat, as between two equal columns, is left out.
        """
        if not self.varies:
            return self._constant_whitening
        share = self.layer.gain**2 * self._row_shares
        each_neuron = []
        for y in self._outputs(params):
            if self.layer.activation.joint and self.is_small:
                whole = _inverse_root(self._of_softmax(y, share), WEAK)
                if whole is not None:
                    return whole[None]
            each_neuron.append(self._each_neuron(y * (1 - y) * share))
        return np.concatenate(each_neuron)

    @cached_property
    def _constant_whitening(self) -> Array:
        return self._each_neuron(self._row_shares[None])

    @cached_property
    def _row_shares(self) -> Array:
        """What each row's loss is multiplied by in the objective."""
        sample_weight = self.job.data.sample_weight
        weight = np.ones(self.rows) if sample_weight is None else sample_weight
        return np.asarray(weight / self.rows, self.real)

    def _outputs(self, params: Array) -> Iterator[Array]:
        """y (neurons, rows), for as many neurons at a time as memory allows.

        It is in NumPy because torch's threads are slow to wake.
        """
        w = params.reshape(self.layer.outputs, -1)
        size = max(1, MOST_OUTPUTS // self.rows)
        groups = [w[start : start + size] for start in range(0, len(w), size)]
        # Beyond this an output adds nothing to H, and products of tiny floats are slow.
        limit = 20 if self.may_be_rough else 100
        if not self.layer.activation.joint:
            for group in groups:
                yield 1 / (1 + np.exp(-self._sums(group).clip(-limit, limit)))
        elif len(groups) == 1:
            a = self._sums(w)
            exp_a = np.exp(np.maximum(a - a.max(0), -limit))
            yield exp_a / exp_a.sum(0)
        else:
            log_total = reduce(np.logaddexp, (logsumexp(self._sums(group), 0) for group in groups))
            for group in groups:
                yield np.exp((self._sums(group) - log_total).clip(-limit, 0))

    def _sums(self, w: Array) -> Array:
        """a = gain·z of the neurons with these weights, shaped (neurons, rows)."""
        layer = self.layer
        if self._keeps_rows and layer.learns_bias:
            w = w.copy()
            self.objective.scaling.convert_to_standardised(w)
            net = w.astype(self.real) @ self._all_rows.T
        else:
            parts = [w[:, :-1] @ self._own_rows(part).T for part in self._parts(self.rows)]
            net = (np.concatenate(parts, 1) + w[:, -1:]).astype(self.real)
        return np.asarray(layer.gain * (net - layer.threshold))

    def _of_softmax(self, y: Array, share: Array) -> Array:
        """H of the whole layer. c is y_j − y_j² for neuron j, and −y_j·y_k between two."""
        outputs, width = self.layer.outputs, self.width
        x = self._all_rows.T * np.sqrt(share)
        y_x = (y[:, None, :] * x).reshape(outputs * width, -1)
        curvature = np.negative(y_x @ y_x.T, dtype=float).reshape(outputs, width, outputs, width)
        own_parts = np.einsum("jajb->jab", curvature)  # This is a view of the blocks where j = k.
        own_parts += (y_x @ x.T).reshape(outputs, width, width) + self._penalty_matrix
        return np.asarray((curvature + self._common_curvature).reshape(outputs * width, -1))

    @cached_property
    def _common_curvature(self) -> Array:
        """Moving all neurons alike changes only the penalty. Without one any amount will do."""
        amount = self.objective.mean_weight / self.layer.outputs
        return np.diag(np.where(self.penalty > 1e-6 * amount, 0.0, amount))[:, None]

    def _each_neuron(self, row_curvatures: Array) -> Array:
        def whiten(neuron: int) -> Array:
            c = row_curvatures[neuron]
            if self.sample_size == self.rows:
                return self._whiten(None, c)
            # Rows are drawn by how much they add to H, and each stands for those left out.
            importance = c * squared_norms
            chance = importance * (self.sample_size / (importance.sum() or 1.0))
            chosen = np.flatnonzero(lots < chance)
            return self._whiten(chosen, c[chosen] / np.minimum(chance[chosen], 1))

        if self.sample_size < self.rows:
            squared_norms = self._squared_norms
            lots = np.random.default_rng(0).random(self.rows, np.float32)
        is_long = self.sample_size * self.width**2 > SMALL / 4
        return np.array(threads.run(whiten, range(len(row_curvatures)), 1024 if is_long else 1))

    def _whiten(self, chosen: Array | None, c: Array) -> Array:
        curvature = self._along(None, chosen, c)
        inverse_root = _inverse_root(curvature, max(WEAK, self._rounding.max()))
        if inverse_root is not None:
            return inverse_root

        # Some columns are nearly collinear. Squaring them has cost H its digits in the weakest
        # directions, so those are measured again on their own.
        total = curvature.trace()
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
        penalty = self._penalty_matrix
        if directions is not None:
            penalty = directions.T @ penalty @ directions

        def sum_over(parts: list[slice]) -> Array:
            total = np.zeros_like(penalty)
            for part in parts:
                x = self._standardised(part if chosen is None else chosen[part])
                if directions is not None:
                    x = x @ directions
                x = x * np.sqrt(c[part])[:, None]
                total += x.T @ x
            return total

        parts = self._parts(len(c))
        shares = [parts[start::4] for start in range(min(4, len(parts)))]
        return sum(threads.run(sum_over, shares), penalty)

    @cached_property
    def _penalty_matrix(self) -> Array:
        penalty = np.diag(self.penalty)
        if not self.layer.learns_bias:
            penalty[-1, -1] = self.objective.mean_weight  # Any amount will do, but not 0.
        return penalty

    def _parts(self, rows: int) -> list[slice]:
        # A matrix product is slow on a few long rows, so those come in larger blocks.
        return list(row_blocks(rows, min(self.width, 256)))

    def _own_rows(self, rows: slice) -> Array:
        x = self.job.data.inputs[rows]
        return x if self.job.data.sparse else as_array("inputs", x)

    def _standardised(self, rows: slice | Array) -> Array:
        if not self._keeps_rows:
            return self._standardise(rows)
        return self._all_rows[rows] if isinstance(rows, slice) else self._all_rows.take(rows, 0)

    @cached_property
    def _all_rows(self) -> Array:
        # Short rows are scaled faster a column at a time, but a sample needs each row in one piece.
        order: Any = "F" if self.sample_size == self.rows else "C"
        return np.asarray(self._standardise(slice(None)), order=order)

    def _standardise(self, rows: slice | Array) -> Array:
        x = self.objective.scaling.apply(self.job.data.inputs[rows])
        with_bias = np.empty((len(x), self.width), self.real)
        with_bias[:, :-1], with_bias[:, -1] = x, self.layer.learns_bias
        return with_bias

    @cached_property
    def _squared_norms(self) -> Array:
        def of_part(part: slice) -> Array:
            x = self.objective.scaling.apply(self.job.data.inputs[part])
            return np.asarray(np.einsum("ij,ij->i", x, x) + 1, self.real)

        return np.concatenate(threads.run(of_part, list(row_blocks(self.rows, self.width))))

    @cached_property
    def _rounding(self) -> Array:
        """The variance that each standardised column owes to the rounding of its cells."""
        centre, spread = self.objective.scaling
        is_single = self.job.data.inputs.dtype in (np.float32, torch.float32)
        eps = np.finfo(np.float32 if is_single else np.float64).eps
        return np.append(float(eps) ** 2 * (1 + (centre / spread) ** 2), 0.0)


def _inverse_root(curvature: Array, weak: float) -> Array | None:
    """S by Cholesky's method, or None if a direction may have less than this share of H."""
    upper, failed = lapack.dpotrf(curvature)
    if failed:
        return None
    inverse: Array = lapack.dtrtri(upper, overwrite_c=True)[0]
    return inverse if np.square(inverse).sum() * curvature.trace() < 1 / weak else None
