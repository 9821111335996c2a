"""One step of the reference algorithm, with every value that it computes under its name."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_neuron import ties
from torch_neuron.classroom.columns import EXTRA, Column, prefix_of
from torch_neuron.engines import reference
from torch_neuron.engines.reference import Batch, Setup, Signals
from torch_neuron.layers import Layer, matrices
from torch_neuron.tensors import Array

# A pen gets the name of a stage and its values, and returns those that later stages are to use.
Pen = Callable[[str, Tensor], Tensor]
Stages = dict[str, Tensor]


def unchanged(stage: str, value: Tensor) -> Tensor:
    return value


def field_of(stage: str) -> str:
    """'net' for 'h1_net'."""
    return stage.partition("_")[2] if stage.startswith("h") else stage


def work_step(
    setup: Setup,
    batch: Batch,
    params: Tensor,
    previous: Tensor | None,
    pen: Pen = unchanged,
    extra: Collection[str] = EXTRA,
    backward_params: Tensor | None = None,
) -> Stages:
    """The values of one step by stage. Without a `previous` change it is a forward pass alone.

    Of the fields that the update does not need, only those in `extra` are worked out.
    `backward_params` lets δ pass back through other weights than the right ones.
    """
    values: Stages = {}
    prefixes = [prefix_of(setup.layers, number) for number in range(len(setup.layers))]

    def write(stage: str, value: Tensor) -> Tensor:
        values[stage] = pen(stage, value)
        return values[stage]

    def in_turn(stages: Sequence[str]) -> reference.Rounding:
        """`reference` rounds its values in a fixed order, and so each gets its name here."""
        names = iter(stages)
        return lambda value: write(next(names), value)

    params = write("before", params)
    stages = [prefix + field for prefix in prefixes for field in ("net", "z", "output")]
    signals = reference.forward(setup, params, batch.x, in_turn(stages))
    for prefix, signal in zip(prefixes, signals, strict=True):
        values[prefix + "z"] = signal.z  # A tie is exactly 0 here.
    last = setup.layers[-1]
    if last.activation.linear and last.gain == 1:  # Here y is z, and by hand δ is found from y.
        signals[-1] = signals[-1]._replace(z=signals[-1].y)
    t = batch.t
    if t is not None:
        t = _errors(setup, signals[-1], t, write, extra)
    if previous is None:
        return values

    if "slope" in extra:
        layers = zip(setup.layers, prefixes, strict=True)
        setup = setup._replace(layers=[_writing_slope(*pair, write) for pair in layers])
    stages = [prefix + "delta" for prefix in reversed(prefixes)]
    above = params if backward_params is None else backward_params
    deltas = reference.backward(setup, above, signals, t, in_turn(stages))
    delta_x = reference.mean_delta_x(signals, deltas, batch.sample_weight)
    if "gradient" in extra:
        delta_x = -write("gradient", -delta_x)

    constants = setup.lr, setup.momentum, setup.weight_decay
    rounded = in_turn(["dw", "change", "after"])
    _, change, after = reference.update(params, previous, delta_x, *constants, rounded)
    if setup.eps is not None:
        values["after"] = ties.without_residue(after, change, setup.initial, setup.eps)
    return values


def _errors(setup: Setup, last: Signals, t: Tensor, write: Pen, extra: Collection[str]) -> Tensor:
    """Write the error and the loss. Return the target that the written error stands for."""
    layer, rule, y = setup.layers[-1], setup.rule, last.y
    if "error" in extra:
        error = t - y
        written = write("error", error)
        delta_holds_error = not rule.fits_z or (rule.convex and layer.activation.linear)
        if written is not error and delta_holds_error:
            t = y + written
    if "squared_error" in extra:
        write("squared_error", (t - y) ** 2)
    if "loss" in extra or "total_loss" in extra:
        if is_cross_entropy(setup):  # By hand it is found from y, whereas the engines use z.
            loss = -torch.xlogy(t, y)
            if not layer.activation.joint:
                loss = loss - torch.xlogy(1 - t, 1 - y)
        else:
            loss_of = rule.loss_under(layer.activation)
            loss = loss_of(reference.target(setup, t, y), y, last.z, layer.gain, setup.margin)
        write("total_loss", write("loss", loss).sum(-1, keepdim=True))
    return t


def is_cross_entropy(setup: Setup) -> bool:
    return setup.layers[-1].activation.probability and setup.rule.convex


def _writing_slope(layer: Layer, prefix: str, write: Pen) -> Layer:
    """The layer, with its slope dy/dz passing through the pen."""

    def slope(y: Tensor) -> Tensor:
        dy_da = layer.activation.slope(y)
        if layer.gain == 1:
            return write(prefix + "slope", dy_da)
        return write(prefix + "slope", layer.gain * dy_da) / layer.gain

    return layer._replace(activation=layer.activation._replace(slope=slope))


def _of_units(stage: str, step: "Step") -> Any:
    values = step.values.get(stage)
    return values[0] if values is not None and len(values) == 1 else values


def _of_params(stage: str, step: "Step") -> Any:
    values = step.values.get(stage)
    return None if values is None else matrices(step.layers, values)[-1]


@dataclass(frozen=True)
class Step:
    """One update. `step["h1_net"]` gives any stage, and the attributes those of the last layer.

    Its values are (out,), or in a batch (rows, out). Its weights are (out, in + 1) with the bias
    last. `dw`, `change` and `after` are None where no update is made.
    """

    step: int  # From 1, like the epoch and the rows.
    epoch: int
    rows: range
    lr: float
    layers: Sequence[Layer]
    values: dict[str, Array]  # By stage: (rows, units), or the flat vector for parameters.

    x = property(partial(_of_units, "x"))
    target = property(partial(_of_units, "target"))
    net = property(partial(_of_units, "net"))
    z = property(partial(_of_units, "z"))
    output = property(partial(_of_units, "output"))
    delta = property(partial(_of_units, "delta"))
    before = property(partial(_of_params, "before"))
    previous = property(partial(_of_params, "previous"))
    dw = property(partial(_of_params, "dw"))
    change = property(partial(_of_params, "change"))
    after = property(partial(_of_params, "after"))

    @property
    def row(self) -> int:
        return self.rows[0]

    def __getitem__(self, stage: str) -> Array:
        return self.values[stage]

    def cell(self, column: Column, line: int = 0) -> float | None:
        """The value in a column of a table, on the line for one row of the batch.

        The weights before the update stand on the first line, and the update on the last.
        """
        positions = {"step": self.step, "epoch": self.epoch, "row": self.rows[line]}
        if column.field in positions:
            return positions[column.field]
        if column.stage not in self.values:
            return None
        if not column.is_param:
            return float(self.values[column.stage][line, column.index_])
        own_line = 0 if column.field == "before" else len(self.rows) - 1
        return float(self.values[column.stage][column.index_]) if line == own_line else None
