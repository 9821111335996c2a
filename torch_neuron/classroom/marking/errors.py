"""The errors that students commonly make, each as a wrong way to work a step."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_neuron.activations import ACTIVATIONS, Activation
from torch_neuron.classroom.columns import prefix_of
from torch_neuron.engines.reference import Setup
from torch_neuron.layers import matrices

CAUSES = {
    "tie": "the other tie rule: z is exactly on the boundary here",
    "first wins": "the other tie rule: the first of the largest outputs wins",
    "momentum": "missing momentum: add momentum × the previous change",
    "previous": "momentum on the previous dw alone; it applies to the whole previous change",
    "derivative": "a missing derivative: δ is (t − y) times the slope of the activation",
    "needless derivative": "a needless derivative: under this rule δ has no factor y(1 − y)",
    "hidden derivative": "a missing derivative: a hidden δ is Σδ·w times the unit's own slope",
    "updated": "a hidden δ from the updated weights; use the weights from before the update",
    "unweighted": "a hidden δ without the weights: each δ above is multiplied by its weight",
    "transposed": "a hidden δ from the wrong weights: take those that leave this unit",
    "one path": "a hidden δ from one output alone: add up δ·w over every unit above",
    "no activation": "a missing activation: a layer passes on f(net), not net",
    "no softmax": "a sigmoid on each output: softmax divides exp(net) by the sum over all outputs",
    "no division": "a missing division: softmax divides exp(net) by the sum over all outputs",
    "no exp": "a missing exp: softmax divides exp(net) by the sum of exp(net)",
    "summed": "the sum over the batch: the update takes the mean of its rows",
    "base": "a base-2 sigmoid: the base is e",
    "merged": "momentum inside dw: dw is lr·δ·x alone, and the sum goes under change",
    "z": "the threshold inside net: net is the sum alone, and the difference goes under z",
    "unchanged": "a weight that was not updated",
    "coding": "the other pair of outputs: step gives 0 or 1, and sign gives -1 or 1",
    "sign": "a wrong sign",
    "twice": "a factor of 2 in δ: E is ½(t − y)², and for outputs of ±1, t − y is ±2",
    "lr": "a missing learning rate",
    "input": "a missing input: dw is lr·δ·x",
    "bias": "a missing bias",
    "threshold": "a missing threshold",
    "point": "a misplaced decimal point",
    "rounding": "rounding: the last digit is one out",
    "copy": "a copying slip: the problem has another value here",
    "recopy": "a copying slip: the step before ends with another value",
}
FORWARD = ("net", "z", "output")
UPDATE = ("gradient", "dw", "change", "after")
BACKWARD = ("delta", *UPDATE)


class Error(NamedTuple):
    """A wrong way to work a step. What it leaves as None is done right."""

    cause: str
    fields: tuple[str, ...] = ()  # It is tried only on slips in these, or else on all.
    setup: Setup | None = None
    x: Tensor | None = None
    before: Tensor | None = None
    previous: Tensor | None = None
    backward_params: Tensor | None = None
    scaled: tuple[str, float] = ("", 1)  # A stage, and what it is multiplied by.
    instead: str = ""  # The field whose value is written in place of the right one.
    times: float = 1  # What the right value itself is multiplied by.


class RightStep(NamedTuple):
    """What some steps start from and end with, side by side, if they are worked rightly."""

    setup: Setup
    x: Tensor
    before: Tensor
    last_dw: Tensor
    after: Tensor | None  # None in a forward pass.


def common_errors(right: RightStep) -> Iterator[Error]:
    """The errors that this problem allows, the most telling first."""
    setup, layers, rows = right.setup, right.setup.layers, right.x.shape[-2]
    has_momentum = bool(setup.momentum.any())
    yield from _tie_errors(setup)
    if has_momentum:
        yield Error("momentum", UPDATE, previous=torch.zeros_like(right.before))
        yield Error("previous", UPDATE, previous=right.last_dw)
        yield Error("merged", ("dw",), instead="change")
    yield Error("z", ("net",), instead="z")
    yield Error("unchanged", ("after",), instead="before")
    yield from _activation_errors(setup)
    if right.after is not None and len(layers) > 1:
        yield from _hidden_errors(setup, right.before, right.after)
    if rows > 1:
        yield Error("summed", UPDATE, setup._replace(lr=setup.lr * rows))

    yield Error("sign", times=-1)
    yield Error("sign", ("change", "after"), scaled=("dw", -1))
    if has_momentum:
        yield Error("sign", ("after",), scaled=("change", -1))
    yield Error("sign", UPDATE, scaled=("delta", -1))
    for number in range(len(layers)):
        yield Error("sign", (), scaled=(prefix_of(layers, number) + "z", -1))
    yield Error("sign", ("net",), before=right.before.abs())  # A weight's minus was overlooked.

    yield Error("lr", UPDATE, setup._replace(lr=setup.lr.sign()))
    yield Error("input", UPDATE, x=torch.ones_like(right.x))
    if any(layer.has_bias for layer in layers):
        without_bias = right.before.clone()
        for matrix in matrices(layers, without_bias):
            matrix[..., -1] = 0
        yield Error("bias", (*FORWARD, "error", "delta"), before=without_bias)
    if any(layer.threshold for layer in layers):
        without_threshold = [layer._replace(threshold=0.0) for layer in layers]
        yield Error("threshold", (), setup._replace(layers=without_threshold))
    for factor in (2, 0.5):
        yield Error("twice", BACKWARD, scaled=("delta", factor))
    for power in (1, -1, 2, -2):
        yield Error("point", times=10.0**power)


def _changed(
    setup: Setup, numbers: Iterable[int], change: Callable[[Activation], Activation]
) -> Setup:
    """The setup with the activation of these layers changed."""
    layers = list(setup.layers)
    for number in numbers:
        layers[number] = layers[number]._replace(activation=change(layers[number].activation))
    return setup._replace(layers=layers)


def _with(setup: Setup, numbers: Iterable[int], **formulas: Any) -> Setup:
    return _changed(setup, numbers, lambda activation: activation._replace(**formulas))


def _tie_errors(setup: Setup) -> Iterator[Error]:
    def other_tie(activation: Activation) -> Activation:
        if activation.firing is None or activation.f is activation.firing:
            return ACTIVATIONS[activation.name]
        return activation._replace(f=activation.firing)

    last = setup.layers[-1].activation
    firing = [number for number, layer in enumerate(setup.layers) if layer.activation.firing]
    if firing:
        yield Error("tie", (), _changed(setup, firing, other_tie))
    if setup.rule.uses_margin:
        yield Error("tie", (), setup._replace(margin=setup.margin - 1e-9))
    if last.joint and last.hard:
        yield Error("first wins", (), _with(setup, [-1], f=lambda a: last.f(a.flip(-1)).flip(-1)))


def _activation_errors(setup: Setup) -> Iterator[Error]:
    layers, rule = setup.layers, setup.rule
    last, gain = layers[-1].activation, layers[-1].gain

    def other_coding(a: Tensor) -> Tensor:
        y = last.f(a)
        return torch.where(y > 0, y, -1 - y)  # 0 becomes −1, and −1 becomes 0.

    def with_slope(t: Tensor, y: Tensor, *rest: Any) -> Tensor:
        return rule.delta(t, y, *rest) * y * (1 - y)

    def in_base_two(a: Tensor) -> Tensor:
        return torch.sigmoid(math.log(2) * a)

    if last.firing:
        yield Error("coding", ("output",), _with(setup, [-1], f=other_coding))
    if rule.uses_slope:
        yield Error(
            "derivative", BACKWARD, _with(setup, [-1], slope=lambda y: torch.ones_like(y) / gain)
        )
    elif last.probability:
        yield Error(
            "needless derivative", BACKWARD, setup._replace(rule=rule._replace(delta=with_slope))
        )
    if last.probability and last.joint:
        yield Error("no softmax", (), _with(setup, [-1], f=torch.sigmoid))
        yield Error("no division", (), _with(setup, [-1], f=torch.exp))
        yield Error("no exp", (), _with(setup, [-1], f=lambda a: a / a.sum(-1, keepdim=True)))
    activations = [layer.activation for layer in layers]
    sigmoids = [i for i, each in enumerate(activations) if each.probability and not each.joint]
    if sigmoids:
        yield Error("base", (), _with(setup, sigmoids, f=in_base_two))


def _hidden_errors(setup: Setup, before: Tensor, after: Tensor) -> Iterator[Error]:
    layers, last = setup.layers, setup.layers[-1]
    hidden = range(len(layers) - 1)
    yield Error("updated", BACKWARD, backward_params=after)
    yield Error("hidden derivative", BACKWARD, _with(setup, hidden, slope=torch.ones_like))
    yield Error("unweighted", BACKWARD, backward_params=torch.ones_like(after))
    if last.inputs == last.outputs > 1:
        transposed = before.clone()
        matrices(layers, transposed)[-1][..., :-1] = matrices(layers, before)[-1][..., :-1].mT
        yield Error("transposed", BACKWARD, backward_params=transposed)
    for unit in range(last.outputs if 1 < last.outputs <= 4 else 0):
        one_path = before.clone()
        matrices(layers, one_path)[-1][:, torch.arange(last.outputs, device="cpu") != unit] = 0
        yield Error("one path", BACKWARD, backward_params=one_path)
    yield Error("no activation", FORWARD, _with(setup, hidden, f=lambda a: a))
