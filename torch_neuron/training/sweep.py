"""`sweep` trains a grid of settings side by side."""

import copy
import math
import threading
import zlib
from collections.abc import Callable, Sized
from os import PathLike
from typing import Any

import numpy as np

from torch_neuron import checks
from torch_neuron.engines import threads
from torch_neuron.neuron import Neuron
from torch_neuron.settings import GRID, Settings
from torch_neuron.tensors import Array
from torch_neuron.training import plan, ranks
from torch_neuron.training.data import sample_of
from torch_neuron.training.fit import train
from torch_neuron.training.loop import MOST_MET, Training
from torch_neuron.training.plan import Problem
from torch_neuron.training.progress import progress_bar
from torch_neuron.training.run import as_records, figures, validation_figures
from torch_neuron.training.state import State, kept
from torch_neuron.training.stopping import GOING, STOPS, start_scale
from torch_neuron.training.trials import Sweep

MOST_TRIALS = 4_000_000
MOST_WEIGHTS = 500_000_000  # in the result
BLOCK_WEIGHTS = {"numba": 1 << 16, "torch": 1 << 20, "triton": 1 << 22}  # trained at a time
BLOCK_WORK = 1 << 30  # weight-rows
BLOCK_ORDERS = 1 << 23  # row numbers held for one epoch of a block


def sweep(
    neuron: Neuron,
    inputs: Any,
    targets: Any = None,
    *,
    fresh_weights: bool = False,
    validation: tuple[Any, Any] | None = None,
    sample_weight: Any = None,
    log_dir: str | PathLike[str] | None = None,
    log_best: int = 20,
    distributed: bool = True,
    progress: bool = True,
    **settings: Any,
) -> Sweep:
    """Train every combination of the listed values of `lr`, `momentum`, `weight_decay` and `seed`.

    Every trial is the `fit` of a copy of `neuron` with those settings; one that diverges is marked.
    With `fresh_weights` it starts instead from the weights that `Neuron(..., seed=seed)` draws.
    `log_dir` gets a TensorBoard run for each of the `log_best` best trials. Under `torchrun` the
    ranks share the trials unless `distributed` is false, and each returns the whole result.

    >>> result = sweep(Neuron.from_weights([0.4, -0.1]), [[1, 1]], [1], lr=0.45,
    ...                momentum=[0.5, 0.9], goal=0.001, goal_on="delta", epochs=2000)
    >>> result.ranked()[0]["momentum"], result.ranked()[0]["epochs"]
    (0.9, 15)
    """
    plan.check_neuron(neuron)
    log_best = checks.whole("log_best", log_best, 0)
    grid = _grid({name: settings.pop(name, getattr(Settings, name)) for name in GRID}, neuron)
    problem = plan.pose(
        neuron, inputs, targets, Settings().changed(**settings), validation, sample_weight
    )
    team = ranks.join() if distributed else ranks.Ranks()
    starts, which = _starts(neuron, grid["seed"], checks.flag("fresh_weights", fresh_weights))
    starts = _agree(team, problem, grid, starts)
    start = (
        starts[which]
        if len(starts) > 1
        else np.broadcast_to(starts, (len(which), *starts.shape[1:]))
    )

    band = plan.tie_band(problem, start, grid["lr"])
    job = plan.make_job(problem, grid, band, history=False)
    training = Training(problem, job, start_scale(problem, starts)[which])
    folder = None
    if log_dir is not None and team.rank == 0:
        from torch_neuron.training.board import new_folder

        folder = new_folder(log_dir, "sweep")

    blocks = _blocks(training, team.size)[team.rank :: team.size]
    with progress_bar("trials", sum(map(len, blocks)), progress and team.rank == 0) as show:
        done = _train_blocks(training, blocks, start, show)
    parts = [part for share in team.gather(done) for part in share]
    columns = {name: np.empty((len(which), *c.shape[1:]), c.dtype) for name, c in parts[0].items()}
    for part in parts:
        for name, column in part.items():
            columns[name][part["trial"]] = column
    weights = columns.pop("weights")
    table = as_records({"trial": columns["trial"]} | grid | columns)
    result = Sweep(table, weights, band, copy.deepcopy(neuron), problem.settings, folder)

    # The trials keep no history, so the few that are logged are trained again, alone.
    for trial in result.ranked(log_best) if folder is not None else ():
        alone = copy.deepcopy(neuron)
        plan.set_weights(alone, start[trial["trial"]].copy(), band[trial["trial"]])
        own = problem.settings.changed(**{name: trial[name] for name in GRID})
        train(
            problem._replace(neuron=alone, settings=own),
            None,
            folder,
            False,
            label=f"trial-{trial['trial']}",
        )
    return result


def _grid(axes: dict[str, Any], neuron: Neuron) -> dict[str, Array]:
    """Each setting's value in each trial. The size is checked before anything is built."""
    for name, values in axes.items():
        single = (
            isinstance(values, str)
            or not isinstance(values, Sized)
            or getattr(values, "ndim", 1) == 0
        )
        axes[name] = [values] if single else values
        if not len(axes[name]):
            raise ValueError(f"{name} is an empty list, which leaves no trials")
    count = math.prod(map(len, axes.values()))
    weights = count * neuron.out_features * (neuron.in_features + 1)
    if count > MOST_TRIALS or weights > MOST_WEIGHTS:
        shape = " × ".join(f"{len(values):,} {name}" for name, values in axes.items())
        raise ValueError(
            f"the grid has {count:,} trials ({shape}) with {weights:,} weights in all; "
            f"the limits are {MOST_TRIALS:,} trials and {MOST_WEIGHTS:,} weights"
        )
    checked = ([GRID[name](value) for value in values] for name, values in axes.items())
    mesh = np.meshgrid(*checked, indexing="ij")
    return {name: values.ravel() for name, values in zip(axes, mesh, strict=True)}


def _starts(neuron: Neuron, seeds: Array, fresh: bool) -> tuple[Array, Array]:
    """The distinct starting weights, and which of them each trial takes."""
    given = plan.weights_of(neuron)
    if not fresh:
        return given[None], np.zeros(len(seeds), np.int64)
    distinct, which = np.unique(seeds, return_inverse=True)
    spare, starts = (
        copy.deepcopy(neuron).cpu(),
        np.empty((len(distinct), *given.shape), given.dtype),
    )
    for start, seed in zip(starts, distinct, strict=True):
        spare.reset_parameters(seed)
        start[:] = plan.weights_of(spare)
    return np.where(plan.learnable(neuron), starts, given), which


def _agree(team: ranks.Ranks, problem: Problem, grid: dict[str, Array], starts: Array) -> Array:
    """Rank 0's starting weights, as `DistributedDataParallel` would take, if the jobs are alike."""
    if team.size == 1:
        return starts
    arrays = [*grid.values()]
    for data in filter(None, (problem.data, problem.validation)):
        rows = sample_of(data.inputs)
        arrays += [rows.data if data.sparse else rows, np.array(data.inputs.shape)]
        arrays += [part for part in (data.targets, data.importance) if part is not None]
    sums = [zlib.crc32(np.ascontiguousarray(array).data) for array in arrays]
    job = repr((problem.neuron, problem.settings, sums))
    jobs, first = zip(*team.gather((job, starts if team.rank == 0 else None)), strict=True)
    if len(set(jobs)) > 1:
        raise ValueError(
            "the ranks were given different data or settings, so they cannot share one sweep; "
            "pass distributed=False for a sweep of each rank's own"
        )
    return np.asarray(first[0])


def _blocks(training: Training, processes: int) -> list[Array]:
    """The trials in groups of bounded memory, with those that share a row order side by side."""
    job, backend = training.job, training.engines.backend
    trials = np.argsort(job.seed, kind="stable") if job.shuffle else np.arange(len(job.seed))
    workers = processes * (threads.available() if backend == "numba" else 1)
    most = BLOCK_WEIGHTS[backend] // (job.outputs * (job.data.inputs.shape[1] + 1))
    if job.shuffle:
        most = min(
            most, len(trials) // len(np.unique(job.seed)) * max(1, BLOCK_ORDERS // job.data.rows)
        )
    if backend == "torch":  # it holds an epoch's z, and a batch of inputs, for every trial
        held = job.data.rows * job.outputs + job.batch_size * job.data.inputs.shape[1] * job.shuffle
        most = min(most, MOST_MET // held)
    if backend == "numba":  # Ctrl-C waits for a batch of every trial in the block
        most = min(
            most, BLOCK_WORK // (job.batch_size * job.outputs * (job.data.inputs.shape[1] + 32))
        )
    if training.settings.method == "autograd":  # it trains them one after another
        most = 1
    rounds = -(-len(trials) // (workers * max(1, most)))
    size = -(-len(trials) // (workers * rounds))
    size = -(-size // 64) * 64 if size > 64 else size  # whole tiles of lanes
    return [trials[at : at + size] for at in range(0, len(trials), size)]


def _train_blocks(
    training: Training, blocks: list[Array], start: Array, show: Callable[[int], None]
) -> list[dict[str, Array]]:
    """The result columns of each block."""
    problem, lock = training.problem, threading.Lock()
    shares: dict[int, float] = {}
    training.engines.at(0)  # built once, before the threads ask for it

    def train_block(block: Array) -> dict[str, Array]:
        ended: list[tuple[Array, State, Array]] = []
        for stretch in training.run(block, State.new(start[block], problem.settings.keep)):
            if (over := stretch.stop != GOING).any():
                ended.append((stretch.trials[over], stretch.state.take(over), stretch.stop[over]))
            left = 1 - stretch.state.epoch.max() / max(1, problem.settings.epochs)
            with lock:
                shares[block[0]] = len(block) - left * np.count_nonzero(~over)
                show(int(sum(shares.values())))
        parts = [(trials, state.epoch, kept(state), stop) for trials, state, stop in ended]
        trials, epochs, weights, stop = map(np.concatenate, zip(*parts, strict=True))
        stop, tally, held = training.finish(trials, weights, stop, 0)
        return (
            {"trial": trials, "stop": np.array(STOPS)[stop], "epochs": epochs, "weights": weights}
            | {name: c for name, c in figures(tally, problem.data).items() if name != "updates"}
            | validation_figures(held, problem.validation)
        )

    if training.engines.backend != "numba":  # torch has threads of its own
        return [train_block(block) for block in blocks]
    return threads.run(train_block, blocks)
