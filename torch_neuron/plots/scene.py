"""What a picture of a boundary shows: the rows as points in a plane, and the model there."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from math import ceil, isfinite
from typing import Any, Self

import numpy as np
import torch

from torch_neuron import prediction
from torch_neuron.checks import counted
from torch_neuron.engines.contract import Data
from torch_neuron.network import Model, neurons_of, params_of, set_params
from torch_neuron.neuron import Neuron
from torch_neuron.plots.plane import choose_plane
from torch_neuron.tensors import Array, as_array, is_sparse
from torch_neuron.training.data import prepare
from torch_neuron.training.problem import check_model

Names = Sequence[object] | None
MOST_POINTS = 5000  # More would only hide each other.
FEWEST_OF_A_CLASS = 100  # A class is never thinned below this.


@dataclass(frozen=True)
class Scene:
    model: Model  # A copy of the user's, with one or two inputs.
    boundary_z: float  # The z at which a single output changes from one class to the other.
    points: Array  # (rows, 2)
    classes: Array  # Each row's target, as an index into `class_names`.
    shown: Array  # The numbers of the rows that are drawn.
    axis_names: list[str]
    class_names: list[str]

    @property
    def layers(self) -> list[Neuron]:
        return neurons_of(self.model)

    @property
    def has_one_input(self) -> bool:
        return self.layers[0].in_features == 1

    @property
    def line(self) -> tuple[Array, float] | None:
        """The w and c of a single neuron, which is on where w·point + c > 0. Others have none."""
        neuron, *others = self.layers
        if others or neuron.out_features > 1:
            return None
        *weights, bias = params_of(neuron).tolist()
        w = np.array([*weights, 0.0] if self.has_one_input else weights)
        return w, bias - neuron.threshold - self.boundary_z

    def with_params(self, params: Array) -> Self:
        """The same rows under other weights."""
        model = deepcopy(self.model)
        set_params(model, params)
        return replace(self, model=model)

    def predict(self, points: Array) -> Array:
        """The class that the model gives each of these points of the plane."""
        last = self.layers[-1]
        # `prediction` reads a linear output as 0 or 1, but its targets here may be −1 and 1.
        shift = prediction.boundary(last.formulas) / last.gain - self.boundary_z
        inputs = self._as_inputs(points)
        classes = np.empty(len(points), np.int64)
        for block in prediction.blocks(self.model, inputs):
            z = prediction.z_of(self.model, inputs[block])
            classes[block] = prediction.classes(last, z + shift if shift else z).numpy()
        return classes

    @torch.no_grad()
    def hidden_z(self, points: Array) -> list[Array]:
        """The z of each hidden layer at these points, as (points, units)."""
        x = torch.from_numpy(self._as_inputs(points))
        each_layer = []
        for layer in self.layers[:-1]:
            each_layer.append(layer.z(x).numpy())
            x = layer(x)
        return each_layer

    def _as_inputs(self, points: Array) -> Array:
        return points[:, :1] if self.has_one_input else points


def make_scene(
    model: Model, inputs: Any, targets: Any, feature_names: Names, class_names: Names
) -> Scene:
    check_model(model)
    model = prediction.for_predicting(model)
    layers = neurons_of(model)
    first, last = layers[0], layers[-1]
    if first.in_features > 2 and len(layers) > 1:
        raise ValueError(
            f"this network has {first.in_features} inputs, and no plane can show how its hidden "
            "layers divide them; a picture of a network's regions needs 1 or 2 inputs"
        )

    data = prepare(model, inputs, targets)
    classes, default_names = _classes_of_rows(last, data)
    class_names = _checked_names("class_names", class_names, default_names)
    if feature_names is None:
        feature_names = getattr(inputs, "columns", None)
    default_names = [f"x{j + 1}" for j in range(first.in_features)]
    axis_names = _checked_names("feature_names", feature_names, default_names)

    # A bounded activation changes sides at z = 0, and a linear one halfway between the targets.
    boundary_z = 0.0 if isfinite(last.formulas.high) else _cutoff(last, data) / last.gain
    shown = _thinned(classes)
    x: Any = data.inputs
    if first.in_features == 1:
        # The class is the height, so that no row hides one of another class.
        points = np.column_stack([_dense(x), classes])
        axis_names.append("class")
    elif first.in_features == 2:
        points = _dense(x)
    else:
        plane = choose_plane(first, _dense(x[shown]), boundary_z)
        model, points, axis_names = plane.restrict(first), plane.project(x), plane.axis_names
    return Scene(model, boundary_z, points, classes, shown, axis_names, class_names)


def _cutoff(last: Neuron, data: Data) -> float:
    """The target that lies halfway between off and on."""
    if data.cutoff is not None:
        return data.cutoff
    if data.targets is None:
        raise ValueError("a boundary needs targets, which say the class of each row")
    if isfinite(last.formulas.high):
        return (last.formulas.off + 1) / 2  # Textbooks often give a sigmoid 0.1 and 0.9.
    raise ValueError("a boundary needs targets that are classes; a regression has none")


def _classes_of_rows(last: Neuron, data: Data) -> tuple[Array, list[str]]:
    """The index of each row's class, and a name for each class."""
    cutoff = _cutoff(last, data)
    targets = np.asarray(data.targets)
    if last.out_features > 1:
        classes = targets[:, 0].astype(int) if data.classes else targets.argmax(1)
        return classes, [f"class {index}" for index in range(last.out_features)]

    classes = (targets[:, 0] > cutoff).astype(int)
    if data.cutoff is None:
        return classes, [f"target ≤ {cutoff:g}", f"target > {cutoff:g}"]
    off = 2 * cutoff - 1
    return classes, [f"target {off:g}", "target 1"]


def _checked_names(what: str, names: Names, defaults: list[str]) -> list[str]:
    if names is None:
        return defaults
    if len(names) != len(defaults):
        raise ValueError(
            f"{what} has {counted(len(names), 'name')}, but {len(defaults)} are needed"
        )
    return [str(name) for name in names]


def _dense(x: Any) -> Array:
    return as_array("inputs", x.toarray() if is_sparse(x) else x).astype(float, copy=False)


def _thinned(classes: Array) -> Array:
    """The numbers of all rows or, of too many, an even sample in which no small class is lost."""
    stride = ceil(len(classes) / MOST_POINTS)
    kept = []
    for label in np.unique(classes):
        rows = np.flatnonzero(classes == label)
        longest_stride = max(1, len(rows) // FEWEST_OF_A_CLASS)
        kept.append(rows[:: min(stride, longest_stride)])
    return np.concatenate(kept)
