"""`sweep` trains a grid of settings side by side."""

import copy
import math
import zlib
from collections.abc import Sized
from os import PathLike
from typing import Any

import numpy as np

from torch_neuron import checks
from torch_neuron.layers import learnable
from torch_neuron.network import Model, layers_of, params_of, starting_params
from torch_neuron.settings import GRID, Settings
from torch_neuron.tensors import Array
from torch_neuron.training import blocks, ranks
from torch_neuron.training.divergence import starting_scale
from torch_neuron.training.history import as_records
from torch_neuron.training.inputs import sample_of
from torch_neuron.training.log_folders import check_log_name, name_of, new_folder
from torch_neuron.training.loop import Training
from torch_neuron.training.problem import Problem, check_model, check_problem, make_job
from torch_neuron.training.progress import progress_bar
from torch_neuron.training.trials import Sweep

MOST_TRIALS = 4_000_000
MOST_WEIGHTS = 500_000_000  # In the result.


def sweep(
    neuron: Model,
    inputs: Any,
    targets: Any = None,
    *,
    fresh_weights: bool = False,
    validation: tuple[Any, Any] | None = None,
    sample_weight: Any = None,
    log_dir: str | PathLike[str] | None = None,
    log_name: str | None = None,
    log_best: int = 20,
    distributed: bool = True,
    progress: bool = True,
    **settings: Any,
) -> Sweep:
    """Train every combination of the listed values of `lr`, `momentum`, `weight_decay` and `seed`.

    Every trial is the `fit` of a copy of `neuron` with those settings; one that diverges is marked.
    With `fresh_weights` it starts instead from the weights that `Neuron` or `Network` draws
    from its seed.
    `log_dir` gets a folder, which `log_name` may name, with a TensorBoard run for each of the
    `log_best` best trials. Under `torchrun` the ranks share the trials unless `distributed` is
    false, and each returns the whole result.

    >>> from torch_neuron import Neuron
    >>> result = sweep(Neuron.from_weights([0.4, -0.1]), [[1, 1]], [1], lr=0.45,
    ...                momentum=[0.5, 0.9], goal=0.001, goal_on="delta", epochs=2000)
    >>> result.ranked()[0]["momentum"], result.ranked()[0]["epochs"]
    (0.9, 15)
    """
    check_model(neuron)
    check_log_name(log_name, log_dir)
    log_best = checks.whole("log_best", log_best, 0)
    axes = {name: settings.pop(name, getattr(Settings, name)) for name in GRID}
    grid = _grid(axes, len(params_of(neuron)))
    chosen = Settings().changed(**settings)
    problem = check_problem(neuron, inputs, targets, chosen, validation, sample_weight)
    team = ranks.join() if distributed else ranks.Ranks()

    starts, which = _starts(neuron, grid["seed"], checks.flag("fresh_weights", fresh_weights))
    starts = _shared_starts(team, problem, grid, starts)
    if len(starts) > 1:
        initial = starts[which]
    else:
        initial = np.broadcast_to(starts, (len(which), starts.shape[1]))
    job = make_job(problem, initial, grid, history=False)
    training = Training(problem, job, starting_scale(job, starts)[which], chosen.epochs)
    folder = None
    if log_dir is not None and team.rank == 0:
        folder = new_folder(log_dir, log_name or f"sweep {name_of(job.layers, problem.settings)}")

    all_blocks = blocks.split(training, team.size)
    own_blocks = all_blocks[team.rank :: team.size]
    with progress_bar("trials", sum(map(len, own_blocks)), progress and team.rank == 0) as show:
        own_parts = blocks.train_all(training, own_blocks, show)
    columns = _in_trial_order([part for parts in team.gather(own_parts) for part in parts])
    params = columns.pop("params")
    table = as_records({"trial": columns["trial"]} | grid | columns)
    result = Sweep(table, params, copy.deepcopy(neuron), problem.settings, folder)
    if folder is not None:
        from torch_neuron.training.sweep_log import log_trials

        log_trials(folder, problem, training, all_blocks, result.ranked(log_best))
    return result


def _grid(axes: dict[str, Any], weights: int) -> dict[str, Array]:
    """Each setting's value in each trial. The size is checked before anything is built."""
    for name, values in axes.items():
        is_list = isinstance(values, Sized) and not isinstance(values, str)
        if not is_list or getattr(values, "ndim", 1) == 0:
            axes[name] = [values]
        if not len(axes[name]):
            raise ValueError(f"{name} is an empty list, which leaves no trials")
    count = math.prod(map(len, axes.values()))
    if count > MOST_TRIALS or count * weights > MOST_WEIGHTS:
        shape = " × ".join(f"{len(values):,} {name}" for name, values in axes.items())
        raise ValueError(
            f"the grid has {count:,} trials ({shape}) with {count * weights:,} weights in all; "
            f"the limits are {MOST_TRIALS:,} trials and {MOST_WEIGHTS:,} weights"
        )
    checked = []
    for name, values in axes.items():
        listed = values.tolist() if hasattr(values, "tolist") else values  # These check faster.
        checked.append([GRID[name](value) for value in listed])
    mesh = np.meshgrid(*checked, indexing="ij")
    return {name: values.ravel() for name, values in zip(axes, mesh, strict=True)}


def _starts(model: Model, seeds: Array, fresh: bool) -> tuple[Array, Array]:
    """The distinct starting parameters, and which of them each trial takes."""
    given = params_of(model)
    if not fresh:
        return given[None], np.zeros(len(seeds), np.int64)
    layers = layers_of(model)
    distinct, which = np.unique(seeds, return_inverse=True)
    drawn = starting_params(layers, distinct.tolist()).astype(given.dtype)
    return np.where(learnable(layers), drawn, given), which


def _shared_starts(
    team: ranks.Ranks, problem: Problem, grid: dict[str, Array], starts: Array
) -> Array:
    """Rank 0's starting weights, as `DistributedDataParallel` would take, if the jobs are alike."""
    if team.size == 1:
        return starts
    arrays = list(grid.values())
    for data in filter(None, (problem.data, problem.validation)):
        rows = sample_of(data.inputs)
        arrays += [rows.data if data.sparse else rows, np.array(data.inputs.shape)]
        arrays += [part for part in (data.targets, data.sample_weight) if part is not None]
    checksums = [zlib.crc32(np.ascontiguousarray(array).data) for array in arrays]
    fingerprint = repr((problem.model, problem.settings, checksums))
    shares = team.gather((fingerprint, starts if team.rank == 0 else None))
    if any(other != fingerprint for other, _ in shares):
        raise ValueError(
            "the ranks were given different data or settings, so they cannot share one sweep; "
            "pass distributed=False for a sweep of each rank's own"
        )
    return np.asarray(shares[0][1])


def _in_trial_order(parts: list[dict[str, Array]]) -> dict[str, Array]:
    """The result columns of all blocks, joined."""
    count = sum(len(part["trial"]) for part in parts)
    columns = {name: np.empty((count, *c.shape[1:]), c.dtype) for name, c in parts[0].items()}
    for part in parts:
        for name, column in part.items():
            columns[name][part["trial"]] = column
    return columns
