"""Reads the path that a model's weights took, from a `Run` or from a list."""

from typing import Any, NamedTuple

import numpy as np
from torch import nn

from torch_neuron.layers import count_params, for_each_param, param_names
from torch_neuron.network import Model, layers_of, neurons_of, params_of
from torch_neuron.tensors import Array, finite_tensor
from torch_neuron.training.history import FEW_WEIGHTS
from torch_neuron.training.run import Run


class WeightPath(NamedTuple):
    params: Array  # (steps, params), each step laid out as `layers.matrices` reads it.
    epochs: Array | None  # The epoch of each step, if the path is a run's.


def read_path(model: Model, path: Any) -> WeightPath:
    """`path` is a `Run` of this model, or a list of its weights or of copies of it."""
    if isinstance(path, Run):
        return _path_of_run(model, path)
    if isinstance(path, list | tuple) and any(isinstance(step, nn.Module) for step in path):
        if any(_sizes(step) != _sizes(model) for step in path):
            raise ValueError(f"every model in path needs layers of the sizes {_sizes(model)}")
        path = [params_of(step) for step in path]
    return WeightPath(_as_params(model, path), None)


def _path_of_run(model: Model, run: Run) -> WeightPath:
    trained = [run.layers[0]["in_features"], *(form["out_features"] for form in run.layers)]
    if trained != _sizes(model):
        raise ValueError(f"this run trained layers of the sizes {trained}, not {_sizes(model)}")
    if run.epochs == 0:
        raise ValueError("this run ended before its first epoch, so its weights never moved")
    if run.snapshots is not None:
        return WeightPath(np.stack(list(run.snapshots.values())), np.array(list(run.snapshots)))

    names = param_names(layers_of(model))
    if not set(names) <= set(run.history.dtype.names or ()):
        raise ValueError(
            "this run does not hold the weights of this model. With more than "
            f"{FEW_WEIGHTS} weights, only the run that fit returns for 1 or 2 inputs holds them, "
            "and a saved one does not; give a list of copies of the model instead"
        )
    params = _as_params(model, np.column_stack([run.history[name] for name in names]))
    epochs = run.history["epoch"]
    if len(run.layers) == 1:  # Its run may come from a file of version 1, which lacks the start.
        return WeightPath(params, epochs)
    return WeightPath(np.vstack([run.initial, params]), np.append(0, epochs))


def _as_params(model: Model, path: Any) -> Array:
    """Steps of weights as flat vectors. A layer without a bias may leave out its bias of 0."""
    layers = layers_of(model)
    steps = finite_tensor("path", path).numpy()
    exists = for_each_param(layers, lambda layer: (True, layer.has_bias))
    if steps.ndim < 2 or len(steps) == 0 or steps[0].size not in (exists.sum(), len(exists)):
        order = "the weights, then the bias" if layers[-1].has_bias else "the weights"
        if len(layers) > 1 or layers[0].outputs > 1:
            order += ", of one neuron after another"
        raise ValueError(
            f"path has shape {steps.shape}, but needs one or more steps of {exists.sum()} "
            f"numbers: {order}"
        )

    steps = steps.reshape(len(steps), -1)
    params = np.zeros((len(steps), count_params(layers)))
    params[:, exists] = steps[:, exists] if steps.shape[1] == len(exists) else steps
    return params


def _sizes(model: Model) -> list[int]:
    layers = neurons_of(model)
    return [layers[0].in_features, *(layer.out_features for layer in layers)]
