"""The geometry behind a boundary's picture: which plane to show, and how the neuron divides it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from torch_neuron.layers import matrices
from torch_neuron.network import layers_of, params_of
from torch_neuron.neuron import Neuron
from torch_neuron.tensors import Array, as_array, finite_tensor
from torch_neuron.training.data import prepare
from torch_neuron.training.history import weight_columns
from torch_neuron.training.problem import check_model
from torch_neuron.training.run import Run

MOST_POINTS = 5000  # more would only hide each other


def weights_of(neuron: Neuron) -> Array:
    """The weights of a single layer as (out, in + 1), with the bias last."""
    check_model(neuron)
    if not isinstance(neuron, Neuron):
        raise ValueError("this picture shows a single Neuron, not a stack of them")
    return matrices(layers_of(neuron), params_of(neuron))[0]


def weight_path(neuron: Neuron, path: Any) -> Array:
    """A run's weights, or a sequence of (w1, …, wn, b), as (steps, out, in + 1)."""
    no_epochs = np.zeros((0, weights_of(neuron).size))
    outputs, inputs, bias = neuron.out_features, neuron.in_features, neuron.bias is not None
    if isinstance(path, Run):
        names = list(weight_columns(layers_of(neuron), no_epochs))
        if not names or not set(names) <= set(path.history.dtype.names or ()):
            raise ValueError("this run's history does not hold the weights of this neuron")
        path = np.stack([path.history[name] for name in names], 1)
    steps = finite_tensor("path", path).numpy()
    size = outputs * (inputs + bias)
    if steps.ndim < 2 or not len(steps) or steps[0].size not in (size, outputs * (inputs + 1)):
        raise ValueError(
            f"path has shape {steps.shape}, but needs one or more steps of {size} number(s): "
            f"the weights{', then the bias' * bias}"
        )
    steps = steps.reshape(len(steps), outputs, -1)
    return np.pad(steps, ((0, 0), (0, 0), (0, inputs + 1 - steps.shape[2])))


def clip(polygon: Array, line: Array) -> Array:
    """The part of a convex polygon where line·(x, y, 1) ≥ 0."""
    side = polygon @ line[:2] + line[2]
    corners = []
    for p, q, a, b in zip(polygon, np.roll(polygon, -1, 0), side, np.roll(side, -1), strict=True):
        if a >= 0:
            corners.append(p)
        if min(a, b) < 0 < max(a, b):
            corners.append(p + (q - p) * (a / (a - b)))
    return np.reshape(corners, (-1, 2))


def _named(what: str, names: Sequence[object] | None, defaults: list[str]) -> list[str]:
    if names is not None and len(names) != len(defaults):
        raise ValueError(f"{what} has {len(names)} name(s), but {len(defaults)} are needed")
    return defaults if names is None else [str(name) for name in names]


def _leading(matrix: Array) -> Array:
    """The directions in which the rows of `matrix` spread most, as rows, widest first."""
    return np.asarray(np.linalg.svd(matrix, full_matrices=False)[2])


def _plane(x: Array, weights: Array, level: float) -> tuple[Array, Array, list[str]]:
    """An origin and two directions for more than two inputs, and what to call them.

    With up to three outputs the plane holds all that the decision depends on, so each row is
    drawn on its true side.
    """
    w, centre = weights[:, :-1], x.mean(0)
    if len(w) > 2:
        note = " (a slice)" if len(w) > 3 else ""
        names = [f"{rank} direction of the weights{note}" for rank in ("first", "second")]
        return centre, _leading(w - w.mean(0))[:2], names
    line = weights[0] - np.append(0 * w[0], level) if len(w) == 1 else weights[1] - weights[0]
    if not (length := np.linalg.norm(line[:-1])):
        return (
            centre,
            _leading(np.vstack([x - centre, 0 * x[:1]]))[:2],
            ["widest spread", "next widest spread"],
        )
    normal = line[:-1] / length
    rest = (x - centre) - np.outer((x - centre) @ normal, normal)
    basis = np.stack([normal, np.linalg.qr(np.stack([normal, _leading(rest)[0]], 1))[0][:, 1]])
    origin = centre - normal * (centre @ line[:-1] + line[-1]) / length
    return origin, basis, ["distance from the boundary", "widest spread along the boundary"]


@dataclass(frozen=True)
class Scene:
    """Rows and weights as a plane shows them."""

    points: Array  # (rows, 2)
    shown: Array  # the rows that are drawn
    classes: Array  # (rows,) indices into class_names
    lines: Array  # (steps, out, 3): each output is on where line·(x, y, 1) > 0
    axis_names: list[str]
    class_names: list[str]

    @classmethod
    def of(
        cls,
        neuron: Neuron,
        inputs: Any,
        targets: Any,
        path: Array | None,
        feature_names: Sequence[object] | None,
        class_names: Sequence[object] | None,
    ) -> Self:
        own_weights = weights_of(neuron)
        if feature_names is None:
            feature_names = getattr(inputs, "columns", None)
        data = prepare(neuron, inputs, targets)
        if data.targets is None or data.cutoff is None:
            raise ValueError("a boundary needs targets that are classes; a regression has none")
        if neuron.out_features == 1:
            classes = (data.targets[:, 0] > data.cutoff).astype(int)
            values = np.unique(data.targets)
            exact = np.isin(values, (2 * data.cutoff - 1, 1)).all()
            defaults = [f"target {2 * data.cutoff - 1:g}", "target 1"]
            if not exact:
                defaults = [f"target {sign} {data.cutoff:g}" for sign in "≤>"]
        else:
            classes = data.targets[:, 0].astype(int) if data.classes else data.targets.argmax(1)
            defaults = [f"class {i}" for i in range(neuron.out_features)]
        names = _named(
            "feature_names", feature_names, [f"x{j + 1}" for j in range(neuron.in_features)]
        )

        # A bounded activation changes sides at z = 0, and a linear one halfway between the targets.
        linear = np.isinf(neuron.formulas.high)
        level = neuron.threshold + (data.cutoff / neuron.gain if linear else 0)
        weights = own_weights[None].astype(float) if path is None else path
        shown = _thinned(classes)
        raw: Any = data.inputs
        x = (raw.toarray() if data.sparse else as_array("inputs", raw)).astype(float, copy=False)
        if neuron.in_features == 1:  # the class is the height, so that no row hides another class
            origin, basis, names = np.zeros(1), np.array([[1.0], [0.0]]), [names[0], "class"]
        elif neuron.in_features == 2:
            origin, basis = np.zeros(2), np.eye(2)
        elif path is not None:
            raise ValueError(f"a moving boundary needs 1 or 2 inputs, not {neuron.in_features}")
        else:
            origin, basis, names = _plane(x[shown], weights[0], level)
        points = x @ basis.T - origin @ basis.T
        if neuron.in_features == 1:
            points[:, 1] = classes
        w, b = weights[..., :-1], weights[..., -1]
        lines = np.concatenate([w @ basis.T, (w @ origin + b - level)[..., None]], -1)
        return cls(
            points, shown, classes, lines, names, _named("class_names", class_names, defaults)
        )


def _thinned(classes: Array) -> Array:
    """All rows, or of too many an even sample in which no small class is lost."""
    stride = -(-len(classes) // MOST_POINTS)
    members = (np.flatnonzero(classes == label) for label in np.unique(classes))
    return np.concatenate([rows[:: max(1, min(stride, len(rows) // 100))] for rows in members])
