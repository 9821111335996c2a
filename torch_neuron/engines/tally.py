"""The tally of an epoch, or of a measurement, in torch."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_neuron.engines.contract import Data
from torch_neuron.engines.reference import Lesson, aim, respond
from torch_neuron.tensors import Array

# On the CPU, torch's sigmoid rounds differently on values left over from whole vectors, and where
# it splits a tensor among threads. An epoch's figures must not depend on which epochs came along,
# so epochs are padded to whole vectors, and go together only below the size at which torch splits.
VECTOR, UNSPLIT = 32, 1 << 15


def tally(lesson: Lesson, data: Data, z: Tensor, t: Tensor | None, weight: Tensor | None) -> Array:
    """The tally of z (epochs, trials, rows, out), whose rows have these targets and importance."""
    if z.device.type != "cpu":
        return _tally(lesson, data, z, t, weight)
    if z[0].numel() < UNSPLIT // 2 and (spare := -z.shape[-2] % VECTOR):
        weight = torch.ones_like(z[0, 0, :, :1]) if weight is None else weight
        z, weight = (pad(part, (0, 0, 0, spare)) for part in (z, weight))
        t = None if t is None else pad(t, (0, 0, 0, spare))
    size = max(1, UNSPLIT // z[0].numel())

    def some(part: Tensor | None, at: int) -> Tensor | None:
        return part if part is None or part.ndim < z.ndim else part[at : at + size]

    starts = range(0, len(z), size)
    return np.concatenate(
        [_tally(lesson, data, z[at : at + size], some(t, at), some(weight, at)) for at in starts]
    )


def _tally(lesson: Lesson, data: Data, z: Tensor, t: Tensor | None, weight: Tensor | None) -> Array:
    y, delta = respond(lesson, z, t)
    loss = lesson.rule.loss(aim(lesson, t, y), y, z, lesson.gain, lesson.margin)
    t = y if t is None else t
    error, delta = (t - y).abs(), delta.abs()
    if data.classes:
        wrong = (z.argmax(-1) != t.argmax(-1))[..., None]
    else:
        middle = data.middle or 0.0
        wrong = (y > middle) != (t > middle)
    if weight is not None:
        counts = weight > 0
        loss, error, delta, wrong = loss * weight, error * counts, delta * counts, wrong & counts
    worst = delta.amax(-1)
    columns = (
        loss.sum((-2, -1)),
        error.amax((-2, -1)),
        worst.amax(-1),
        wrong.any(-1).sum(-1),
        worst.count_nonzero(-1),
    )
    return torch.stack([column.double() for column in columns], -1).numpy(force=True)
