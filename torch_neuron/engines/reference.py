"""The lecture's algorithm in plain torch: one update, in the lecture's own symbols."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from torch_neuron.activations import Activation, settle
from torch_neuron.rules import Rule, bipolar


class Lesson(NamedTuple):
    """What stays the same from one update to the next. Tensors broadcast over trials."""

    activation: Activation
    rule: Rule
    threshold: float
    gain: float
    margin: float
    band: Tensor  # a |z| this small is a tie
    lr: Tensor  # 0 for frozen weights
    bias_lr: Tensor  # 0 for a frozen or absent bias
    momentum: Tensor
    weight_decay: Tensor


class Weights(NamedTuple):
    w: Tensor  # (..., out, in)
    b: Tensor  # (..., 1, out)


class Step(NamedTuple):
    net: Tensor  # (..., rows, out), like z, y and delta
    z: Tensor
    y: Tensor
    delta: Tensor
    dw: Weights
    change: Weights
    after: Weights


def exact(value: Tensor) -> Tensor:
    return value


def aim(lesson: Lesson, t: Tensor | None, y: Tensor) -> Tensor:
    """The target as the rule reads it."""
    if t is None:
        return y
    return bipolar(t) if lesson.rule.on_z and lesson.activation.name == "step" else t


def respond(
    lesson: Lesson, z: Tensor, t: Tensor | None, write: Callable[[Tensor], Tensor] = exact
) -> tuple[Tensor, Tensor]:
    """The output y and the δ that follow from z."""
    activation, rule, _, gain, margin, band = lesson[:6]
    y = write(activation.f(gain * (settle(z, band) if activation.has_ties else z)))
    dy_dz = gain * activation.slope(y)
    delta = rule.delta(aim(lesson, t, y), y, z, dy_dz, gain, margin + band)
    return y, write(delta.expand_as(z))


def update(
    lesson: Lesson,
    x: Tensor,
    t: Tensor | None,
    weights: Weights,
    previous: Weights,
    importance: Tensor | None = None,
    write: Callable[[Tensor], Tensor] = exact,
) -> Step:
    """One update from a batch x (..., rows, in) with targets t (..., rows, out).

    `previous` is the previous change and `importance` weighs the rows. Each value passes through
    `write` before it is used, which lets a worked solution round as one does on paper.
    """
    lr, bias_lr, momentum, weight_decay = lesson[6:]
    w, b = weights

    net = write(x @ w.mT + b)
    z = write(net - lesson.threshold)
    y, delta = respond(lesson, z, t, write)

    share = (delta if importance is None else delta * importance) / x.shape[-2]
    dw = write(lr * (share.mT @ x - weight_decay * w))
    db = write(bias_lr * share.sum(-2, keepdim=True))

    change = Weights(write(dw + momentum * previous.w), write(db + momentum * previous.b))
    after = Weights(write(w + change.w), write(b + change.b))
    return Step(net, z, y, delta, Weights(dw, db), change, after)
