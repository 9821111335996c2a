"""The steps of an exercise as plain decimals, without the noise of binary arithmetic.

Each value loses the digits that rounding can have reached. How far that is follows from the size of
the sums behind it: a weight that cancelled to zero keeps the error of the size that it once had.
"""

import numpy as np
import torch
from torch import Tensor

from torch_neuron.classroom.columns import EXTRA, prefix_of
from torch_neuron.classroom.digits import as_typed, noise_share, without_noise
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.steps import Stages, Step, field_of, work_step
from torch_neuron.classroom.training import Checkpoint
from torch_neuron.engines import reference
from torch_neuron.engines.batches import tensor
from torch_neuron.engines.reference import Batch, Signals
from torch_neuron.layers import matrices
from torch_neuron.tensors import Array


@torch.inference_mode()
def worked_steps(exercise: Exercise, start: Checkpoint, end: int) -> list[Step]:
    """The steps that follow a checkpoint, up to step `end`."""
    job = exercise.job
    params = tensor(job, start.params)
    previous = tensor(job, start.change) if exercise.learns else None
    peak = tensor(job, least_peak(exercise))

    def pen(stage: str, value: Tensor) -> Tensor:
        # The engines round only what the update needs, and these steps must be theirs.
        return value if field_of(stage) in EXTRA else exercise.rounded(value)

    steps = []
    for number in range(start.done + 1, end + 1):
        batch = exercise.batch_of(number)
        values = work_step(exercise.setup_of(number), batch, params, previous, pen)
        peak = torch.maximum(peak, params.abs())
        if previous is not None:
            values["previous"] = previous
            params, previous = values["after"], values["change"]

        rows = exercise.rows_of(number)
        lr = exercise.settings.lr * exercise.lr_factor(number)
        decimals = _as_decimals(exercise, batch, values, peak)
        counted_from_one = range(rows.start + 1, rows.stop + 1)
        epoch = exercise.epoch_of(number)
        steps.append(Step(number, epoch, counted_from_one, lr, job.layers, decimals))
    return steps


@np.errstate(over="ignore")
def least_peak(exercise: Exercise) -> Array:
    """The size that each parameter is known to reach or to move by, before any step is taken."""
    job, peak = exercise.job, np.abs(exercise.start)
    if len(job.layers) > 1 or not job.last.activation.hard or job.rule.unbounded:
        return peak
    # Here δ is a whole number, so a weight moves by lr·x.
    first_rows = [exercise.batch_of(step).x for step in range(1, min(job.batches, 64) + 1)]
    largest_x = np.append(torch.cat(first_rows).abs().amax(0).numpy(), 1)
    moves = exercise.setup.lr.numpy() * np.tile(largest_x, job.last.outputs)
    return np.asarray(np.maximum(peak, moves))


def _as_decimals(
    exercise: Exercise, batch: Batch, values: Stages, peak: Tensor
) -> dict[str, Array]:
    share = noise_share(exercise.job.dtype)
    sizes = _sizes(exercise, batch, values, peak)
    # All stages are cleaned in one call, which is several times quicker.
    joined = torch.cat([value.flatten() for value in values.values()]).numpy()
    errors = torch.cat([sizes[stage].flatten() for stage in values]).double().numpy() * share
    clean = without_noise(as_typed(joined), errors)
    decimals, start = {}, 0
    for stage, value in values.items():
        decimals[stage] = clean[start : start + value.numel()].reshape(value.shape)
        start += value.numel()

    for number, layer in enumerate(exercise.layers):
        if layer.activation.has_ties:  # What the engine took for a tie must read as one.
            prefix = prefix_of(exercise.layers, number)
            decimals[prefix + "net"][values[prefix + "z"].numpy() == 0] = layer.threshold
    for stage, given in zip(("x", "target", "sample_weight"), batch, strict=True):
        if given is not None:
            decimals[stage] = as_typed(given.numpy()) + 0.0
    return decimals


def _sizes(exercise: Exercise, batch: Batch, values: Stages, peak: Tensor) -> Stages:
    """The size of the sums behind each value of a step."""
    layers, setup = exercise.layers, exercise.setup
    prefixes = [prefix_of(layers, number) for number in range(len(layers))]
    peaks = matrices(layers, peak)
    sizes = {"before": peak, "previous": peak}
    signals = []
    x = batch.x.abs()
    for layer, prefix, w in zip(layers, prefixes, peaks, strict=True):
        y = values[prefix + "output"]
        net = reference.weighted_sum(x, w)
        z = net + abs(layer.threshold)
        output = y.abs()
        if not layer.activation.hard:
            output = output + layer.gain * layer.activation.slope(y).abs() * z
        sizes |= {prefix + "net": net, prefix + "z": z, prefix + "output": output}
        sizes[prefix + "slope"] = output * layer.gain
        signals.append(Signals(x, net, z, output))
        x = output

    for stage in ("error", "squared_error", "loss", "total_loss"):
        if stage in values:
            sizes[stage] = values[stage].abs() + output.amax(-1, keepdim=True)
    if "delta" not in values:
        return sizes

    delta = z if setup.rule.unbounded else output * max(layers[-1].gain, 1)
    if not setup.rule.has_minimum and batch.t is not None:
        delta = torch.zeros_like(delta)  # Hebb's δ is the target itself.
    deltas = [delta]
    for number in reversed(range(len(layers) - 1)):
        deltas.insert(0, layers[number].gain * deltas[0] @ peaks[number + 1][:, :-1])
    sizes |= {prefix + "delta": size for prefix, size in zip(prefixes, deltas, strict=True)}

    delta_x = reference.mean_delta_x(signals, deltas, None)
    dw = values["dw"].abs() + setup.lr * (delta_x + setup.weight_decay * peak)
    sizes["gradient"] = values["gradient"].abs() + delta_x
    return sizes | {"dw": dw, "change": peak + dw, "after": peak + dw}
