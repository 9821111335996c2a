"""The plane in which a single layer with more than two inputs is shown.

With up to three outputs there is a plane that holds all that the decision depends on. Each row is
then drawn on its true side of the boundary.
"""

from typing import NamedTuple

import numpy as np

from torch_neuron.layers import matrices
from torch_neuron.network import layers_of, params_of
from torch_neuron.neuron import Neuron
from torch_neuron.tensors import Array


class Plane(NamedTuple):
    origin: Array  # (inputs,)
    directions: Array  # (2, inputs): of length 1, and at a right angle to each other.
    axis_names: list[str]

    def project(self, x: Array) -> Array:
        """Where the rows of `x` lie in the plane."""
        return np.asarray(x @ self.directions.T - self.origin @ self.directions.T)

    def restrict(self, layer: Neuron) -> Neuron:
        """The layer with two inputs that gives the same outputs as `layer` on this plane."""
        w, b = _weights_and_biases(layer)
        return Neuron.from_weights(
            w @ self.directions.T,
            w @ self.origin + b,
            layer.activation,
            threshold=layer.threshold,
            fire_at_threshold=layer.fire_at_threshold,
            gain=layer.gain,
            device="cpu",
        )


def choose_plane(layer: Neuron, x: Array, boundary_z: float) -> Plane:
    """The plane that shows the rows `x` best. A single output changes sides at `boundary_z`."""
    w, b = _weights_and_biases(layer)
    if layer.out_features == 1:
        return _across_boundary(x, w[0], b[0] - layer.threshold - boundary_z)
    if layer.out_features == 2:
        return _across_boundary(x, w[1] - w[0], b[1] - b[0])

    note = " (a slice)" if layer.out_features > 3 else ""
    names = [f"first direction of the weights{note}", f"second direction of the weights{note}"]
    return Plane(x.mean(0), _widest_two(w - w.mean(0)), names)


def _across_boundary(x: Array, w: Array, b: float) -> Plane:
    """The plane whose first axis measures the distance from the boundary w·x + b = 0."""
    centre = x.mean(0)
    centred = x - centre
    length = np.linalg.norm(w)
    if length == 0:
        return Plane(centre, _widest_two(centred), ["widest spread", "next widest spread"])

    normal = w / length
    along_boundary = centred - np.outer(centred @ normal, normal)
    widest = _widest_two(along_boundary)[0]
    # If the rows do not spread along the boundary, `widest` may point anywhere. QR straightens it.
    right_angled, _ = np.linalg.qr(np.column_stack([normal, widest]))
    directions = np.stack([normal, right_angled[:, 1]])
    origin = centre - normal * (centre @ w + b) / length
    names = ["distance from the boundary", "widest spread along the boundary"]
    return Plane(origin, directions, names)


def _widest_two(rows: Array) -> Array:
    """The two directions in which `rows` reach farthest from 0, the widest first."""
    # A row of zeros changes nothing, but a lone row would give only one direction.
    padded = np.vstack([rows, np.zeros(rows.shape[1])])
    _, _, directions = np.linalg.svd(padded, full_matrices=False)
    return np.asarray(directions[:2])


def _weights_and_biases(layer: Neuron) -> tuple[Array, Array]:
    (matrix,) = matrices(layers_of(layer), params_of(layer).astype(float))
    return matrix[:, :-1], matrix[:, -1]
