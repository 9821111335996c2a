"""Picks the compiled loop for a job, and says how it wants its memory arranged."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from torch_neuron import ties
from torch_neuron.engines import threads
from torch_neuron.engines.contract import Data, Job
from torch_neuron.engines.cpu.batches import score_states, train_batches
from torch_neuron.engines.cpu.build import REGISTER, build
from torch_neuron.engines.cpu.layout import Arrangement, Formulas, Layout, layout_for, round_up
from torch_neuron.engines.cpu.metrics import score_record
from torch_neuron.engines.cpu.online import train_online
from torch_neuron.engines.cpu.single import train_single
from torch_neuron.engines.cpu.sparse import train_sparse
from torch_neuron.engines.cpu.team import shares_of
from torch_neuron.engines.cpu.trials import train_trials
from torch_neuron.tensors import Array

FEW_ROWS, FEW_TRIALS = 32, 100
BLOCK = 128  # The rows whose signals a loop for batches usually holds at once.
LARGE = 1 << 23  # Inputs of this many bytes do not stay in the cache, so they are prefetched.
WORK_A_MEMBER = 200_000  # Parameters times rows, between two meetings of a team.
LARGEST_TEAM = 8
MOST_PARAMS_IN_LANES = 4096  # Beyond this, a vector of trials does not stay in the cache.


class Loop(NamedTuple):
    function: Any
    compiled: Any
    layout: Layout
    real: Any  # The type of its working memory.
    shares: list[Array]  # The layers' records for each member of its `team`.


def training_loop(job: Job) -> Loop:
    """This depends on the whole job alone, so a trial's digits do not depend on its neighbours."""
    if job.data.sparse and len(job.layers) == 1 and job.batch_size < job.data.rows:
        return _sparse(job)
    if job.data.sparse or job.batch_size > 1:
        return _batches(train_batches, job, job.data)
    if job.trials >= 4 and job.size <= MOST_PARAMS_IN_LANES:
        alike = job.trials // len(np.unique(job.seed)) if job.shuffle else job.trials
        # Copying each trial's own row into its lane pays if many weights then use the row, or if
        # many trials have rows so short that each on its own would mostly wait for its activation.
        has_many_units = job.layers[0].outputs > 1 or len(job.layers) > 1
        mostly_waits = job.layers[0].inputs <= min(96, job.trials // 2) and not job.has_ties
        if alike >= 4 or has_many_units or mostly_waits:
            return _trials(job, alike)
    if len(job.layers) == 1 and job.last.outputs == 1 and not _is_tiny(job):
        return _single(job)
    return _online(job)


def gathers(job: Job) -> bool:
    """Whether a second thread should copy the shuffled rows of a lone trial into their order.

    Random rows reach a plain copy sooner than they reach a loop that also learns.
    """
    x = job.data.inputs
    is_single = job.trials == job.batch_size == 1
    if not is_single or not job.shuffle or job.data.sparse:
        return False
    return bool(x.nbytes > 8 * LARGE and x.flags.c_contiguous and x.shape[1] < 100_000)


def scoring_loop(job: Job, data: Data) -> Loop:
    return _batches(score_states, job, data)


def record_scoring_loop(job: Job) -> Loop:
    """The loop that turns the z that a row-by-row loop recorded into metrics."""
    # It needs room for the last layer's signals alone, so that layer is given a single input.
    last_only = replace(job, layers=(job.last._replace(inputs=1),))
    return _batches(score_record, last_only, job.data)


def _loop(
    function: Any, job: Job, data: Data, wanted: Arrangement, formulas: Formulas, **constants: Any
) -> Loop:
    real = constants.pop("real", job.real)
    constants |= formulas._asdict() | {"SPARSE": data.sparse and function is not score_record}
    layout = layout_for(job, data, formulas, wanted, real)
    return Loop(function, build(function, real, **constants), layout, real, [layout.layers])


def _is_tiny(job: Job) -> bool:
    """A tiny job gains less from a loop of its own than it would lose by waiting for one."""
    return job.data.rows <= FEW_ROWS and job.trials <= FEW_TRIALS


def _has_plain_rows(job: Job) -> bool:
    """Whether the rows have targets and no sample weights."""
    return job.data.targets is not None and job.data.sample_weight is None


def _features(job: Job) -> dict[str, bool]:
    if _is_tiny(job):
        return {"MOMENTUM": True, "DECAY": True, "TIES": True}
    return {
        "MOMENTUM": bool(job.momentum.any()),
        "DECAY": bool(job.weight_decay.any()),
        "TIES": job.has_ties,
    }


def _lanes(job: Job, registers: int) -> int:
    return registers * REGISTER // job.dtype.itemsize


def _batches(function: Any, job: Job, data: Data) -> Loop:
    width = _lanes(job, 2)
    first = job.layers[0]
    units = first.outputs * (job.trials if function is score_states else 1)
    block = BLOCK
    if job.size <= 32 and function is not train_batches:
        # Each block has a fixed cost, which is much for so small a model.
        block = min(4 * BLOCK, round_up(data.rows, width))
    elif units == 1 and first.inputs > 64 and not data.sparse:
        block = BLOCK // 4  # A lone unit's backward pass then finds the rows still in the cache.
    stride = block + _lanes(job, 1)  # With a power of two, the units would evict each other.
    room = block * (round_up(first.inputs, width) + width)
    # Laying short rows out by column spares each unit its sums across lanes, so it pays for many.
    columns_at = room if first.inputs <= 16 * units and (units >= 32 or first.inputs <= 256) else 0
    if columns_at:
        room += round_up(round_up(first.inputs, 4) * stride, width)
    members = _team_size(job) if function is train_batches else 1
    wanted = Arrangement(width, stride, block, input_room=members * room, columns_at=columns_at)
    if data.sparse:
        wanted = Arrangement(1, stride, block, transposed=True)
    # An update comes only once in a batch, so one build serves with or without each feature.
    constants = {"MOMENTUM": True, "DECAY": True, "TIES": True, "TILE": REGISTER // 16}
    loop = _loop(function, job, data, wanted, Formulas.of_tables(job), WIDTH=width, **constants)
    if members == 1:
        return loop
    return loop._replace(shares=shares_of(loop.layout.layers, members, room))


def _team_size(job: Job) -> int:
    """A sweep shares out its trials instead, and argmax must see all its units to find a tie."""
    activation = job.last.activation
    if job.trials > 1 or job.data.sparse or (activation.joint and activation.has_ties):
        return 1
    by_work = job.size * min(job.batch_size, BLOCK) // WORK_A_MEMBER
    by_units = max(layer.outputs for layer in job.layers) // 4
    return max(1, min(threads.available(), by_work, by_units, LARGEST_TEAM))


def _online(job: Job) -> Loop:
    width, first = _lanes(job, 1), job.layers[0]
    # Each way of laying out the first layer takes about this many vector operations for a row.
    by_unit = first.outputs * (round_up(first.inputs, width) // width + 2)
    by_input = first.inputs * round_up(first.outputs, width) // width
    # Below other layers, going by input also shortens the wait for each row's z.
    transposed = by_input < by_unit * (1.5 if len(job.layers) > 1 else 0.5)
    wanted = Arrangement(width, transposed=transposed, input_room=first.inputs + width)
    formulas = Formulas.of_tables(job)
    return _loop(train_online, job, job.data, wanted, formulas, WIDTH=width, **_features(job))


def _single(job: Job) -> Loop:
    x, itemsize = job.data.inputs, np.dtype(job.real).itemsize
    # Longer rows get vectors of several registers, whose sums do not wait for each other.
    row_bytes = x.shape[1] * itemsize
    width = (32 if row_bytes <= 128 else 64 if row_bytes <= 512 else 128) // itemsize
    length = round_up(x.shape[1], width)
    is_short = length <= 8 * width
    # Looking ahead multiplies δ, which may be 0, by this much, so it must be finite.
    with np.errstate(over="ignore"):
        pull = job.lr.max() * (np.float64(job.data.radius) ** 2 + 1)
    constants = _features(job) | {
        "WIDTH": width,
        "EPS": ties.epsilon(job.dtype),
        "PADDED": length if is_short else 0,
        "PLAIN": _has_plain_rows(job) and job.last.gain == 1 and job.margin == 0,
        "PREFETCH": x.nbytes > LARGE and not gathers(job),
        "LOOK_AHEAD": is_short and not job.has_ties and bool(pull < np.finfo(job.real).max / 2),
    }
    return _loop(train_single, job, job.data, Arrangement(width), Formulas.of_job(job), **constants)


def _trials(job: Job, alike: int) -> Loop:
    """`alike` is the number of trials that share an order of rows."""
    # A small neuron waits on its activation, so it takes more trials at a time.
    widest = _lanes(job, 4 if len(job.layers) == 1 and job.size <= 33 else 2)
    shared = alike >= _lanes(job, 1) or (alike >= 4 and job.size <= job.layers[0].inputs + 1)
    together = alike if shared else job.trials
    width = min(widest, max(_lanes(job, 1), 1 << (together - 1).bit_length()))
    room = 0 if shared else 2 * (job.layers[0].inputs + 3) * width
    wanted = Arrangement(width, stride=width, trials=width, input_room=room)
    constants = _features(job) | {"WIDTH": width, "SHARED_ROWS": shared}
    is_smooth_neuron = len(job.layers) == job.last.outputs == 1 and not job.has_ties
    is_plain = is_smooth_neuron and _has_plain_rows(job) and shared and not _is_tiny(job)
    constants["PLAIN_NEURON"] = is_plain
    constants["UNIT_GAIN"] = is_plain and job.last.gain == 1
    formulas = Formulas.of_job(job) if is_plain else Formulas.of_tables(job)
    return _loop(train_trials, job, job.data, wanted, formulas, **constants)


def _sparse(job: Job) -> Loop:
    constants: dict[str, Any] = {"MOMENTUM": bool(job.momentum.any()), "DECAY": True, "WIDTH": 1}
    constants["TIES"] = job.has_ties
    constants["ONE_OUTPUT"] = job.last.outputs == 1
    if job.average and job.weight_decay.any():
        constants["real"] = np.float64  # That average is a small difference of large sums.
    wanted = Arrangement(1, transposed=True)
    return _loop(train_sparse, job, job.data, wanted, Formulas.of_tables(job), **constants)
