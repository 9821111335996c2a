"""Names the likely cause of a slip, by redoing its step with one common error at a time."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_neuron.activations import ACTIVATIONS
from torch_neuron.classroom.marking import Fields, Marked, fits, rework
from torch_neuron.engines.reference import Lesson
from torch_neuron.engines.stepwise import Batch
from torch_neuron.rules import bipolar

CAUSES = {
    "tie": "the other tie rule: z is exactly on the boundary here",
    "momentum": "missing momentum: add momentum × the previous change",
    "previous": "momentum on the previous dw alone; it applies to the whole previous change",
    "derivative": "a missing derivative: δ is (t − y) times the slope of the activation",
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
    "late": "every row has the weights from before its update, and not those after it",
    "copy": "a copying slip: the problem has another value here",
}
Causes = dict[tuple[int, ...], str]


class Error(NamedTuple):
    """A wrong way to work a step."""

    cause: str
    lesson: Lesson
    row: Batch
    before: Tensor
    previous: Tensor
    scaled: tuple[str, float] = ("", 1)  # a field, and what it is multiplied by
    instead: str = ""  # the field whose value is written in place of the right one


def _errors(right: Error, field: str, last_dw: Tensor) -> Iterator[Error]:
    """The errors to try for a slip in `field`, the most telling first."""
    lesson, activation = right.lesson, right.lesson.activation

    def taught(cause: str, **changes: Any) -> Error:
        return right._replace(cause=cause, lesson=lesson._replace(**changes))

    if activation.firing is not None:
        other = ACTIVATIONS[activation.name].f if activation.f is activation.firing else None
        yield taught("tie", activation=activation._replace(f=other or activation.firing))
        yield taught("tie", margin=lesson.margin - 2 * float(lesson.band.max()))
    yield taught("momentum", momentum=0 * lesson.momentum)
    yield right._replace(cause="previous", previous=last_dw)
    if field == "dw":
        yield right._replace(cause="merged", instead="change")
    if field == "net":
        yield right._replace(cause="z", instead="z")
    if field == "after":
        yield right._replace(cause="unchanged", scaled=("change", 0))
    if field == "output" and activation.hard:
        recode = bipolar if activation.name == "step" else lambda y: (y + 1) / 2
        yield taught("coding", activation=activation._replace(f=lambda a: recode(activation.f(a))))
    flat = activation._replace(slope=lambda y: torch.ones_like(y) / lesson.gain)
    yield taught("derivative", activation=flat)
    if activation.name == "sigmoid":
        base_two = activation._replace(f=lambda a: activation.f(math.log(2) * a))
        yield taught("base", activation=base_two)
    for flipped in (field, "change", "dw", "delta", "z"):
        yield right._replace(cause="sign", scaled=(flipped, -1))
    if field == "net":  # a weight's minus was overlooked
        yield right._replace(cause="sign", before=right.before.abs())
    yield taught("lr", lr=lesson.lr.sign(), bias_lr=lesson.bias_lr.sign())
    if field in ("dw", "change", "after"):
        yield right._replace(cause="input", row=(torch.ones_like(right.row[0]), *right.row[1:]))
    else:
        no_bias = torch.cat([right.before[:, :-1], 0 * right.before[:, -1:]], 1)
        yield right._replace(cause="bias", before=no_bias)
        yield taught("threshold", threshold=0.0)
    for factor in (2, 0.5):
        yield right._replace(cause="twice", scaled=("delta", factor))
    for power in (1, -1, 2, -2):
        yield right._replace(cause="point", scaled=(field, 10.0**power))


def causes(
    lesson: Lesson, row: Batch, marked: Marked, student: int, last_dw: Tensor, field: str
) -> Causes:
    """The cause of each slip in `field` that one fits, by the slip's place."""
    pinned: Fields = {k: marked.used[k][student] for k in marked.written if k != field}

    def outcome(error: Error) -> Tensor:
        def pen(name: str, part: slice, value: Tensor) -> Tensor:
            if name in pinned:  # the student's own values stand; blank ones are worked anew
                blank = marked.written[name][..., part].isnan()
                value = torch.where(blank, value, pinned[name][..., part])
            return value * error.scaled[1] if name == error.scaled[0] else value

        return rework(error.lesson, error.row, error.before, error.previous, pen)[
            error.instead or field
        ]

    right = Error("", lesson, row, marked.before[student], marked.previous[student])
    written, unit, slack = marked.written[field], marked.unit[field], marked.slack[field][student]
    unexplained, usual, found = marked.slips[field][student], outcome(right), Causes()

    gap = (marked.follows[field][student] - written).abs()
    close = (gap < 1.5 * unit) & (written.abs() >= 20 * unit)
    leeway = torch.minimum(5 * unit, gap / 10)  # for the rounding of values left unwritten
    for error in _errors(right, field, last_dw):
        value = outcome(error)
        near = fits(value, written, unit, slack) | ((value - written).abs() <= leeway)
        explains = unexplained & (value != usual) & near
        explains &= (written != 0) | (value.abs() <= slack)  # any small value is cut off to 0
        found |= {tuple(at): CAUSES[error.cause] for at in explains.nonzero().tolist()}
        unexplained = unexplained & ~explains
        if not unexplained.any():
            break
    return found | {
        tuple(at): CAUSES["rounding"] for at in (unexplained & close).nonzero().tolist()
    }
