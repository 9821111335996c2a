"""Splits a sweep's trials into blocks of bounded memory, and trains the blocks."""

import math
import threading
from collections.abc import Callable

import numpy as np

from torch_neuron.engines import threads
from torch_neuron.tensors import Array
from torch_neuron.training import history
from torch_neuron.training.loop import Training
from torch_neuron.training.state import State
from torch_neuron.training.stopping import DIVERGED, RUNNING, STOPS, may_stop_early

BLOCK_PARAMS = {"numba": 1 << 16, "torch": 1 << 20, "triton": 1 << 22}  # Trained at a time.
BLOCK_SIGNALS = 1 << 22  # The inputs and outputs of one batch that torch holds for a block.
DEVICE_BLOCKS = 32  # A GPU needs far more work at a time to be busy, so its blocks are larger.
BLOCK_WORK = 1 << 30  # Parameters times rows, in one batch of a block.
BLOCK_ORDERS = 1 << 23  # The row numbers of a block in one call of the engine.
STRIDE_ROWS = 8192
LANES = 64  # The most trials that the compiled engine trains in one vector.


def split(training: Training, processes: int) -> list[Array]:
    """The trials in blocks, with those that share an order of rows side by side."""
    job, backend = training.job, training.engines.backend
    trials = np.arange(job.trials)
    most = BLOCK_PARAMS[backend] // job.size
    if backend == "numba":
        most = max(most, min(LANES, 16 * most))
    if job.shuffle:
        trials = np.argsort(job.seed, kind="stable")
        trials_a_seed = job.trials // len(np.unique(job.seed))
        most = min(most, trials_a_seed * max(1, BLOCK_ORDERS // job.data.rows))

    workers = processes
    if backend == "numba":
        workers *= threads.available()
        # Ctrl-C waits for a batch of every trial in the block.
        most = min(most, BLOCK_WORK // (job.batch_size * (job.size + 32)))
    if backend == "torch":
        signals = sum(layer.outputs for layer in job.layers)
        if job.shuffle:
            signals += job.layers[0].inputs
        most = min(most, BLOCK_SIGNALS // (job.batch_size * signals))
        if job.device.type != "cpu":
            most *= DEVICE_BLOCKS

    # Every worker gets the same number of blocks.
    rounds = math.ceil(job.trials / (workers * max(1, most)))
    size = math.ceil(job.trials / (workers * rounds))
    if size > LANES // 2 and backend == "numba":
        size = math.ceil(size / LANES) * LANES
    return [trials[start : start + size] for start in range(0, job.trials, size)]


def train_all(
    training: Training, blocks: list[Array], show: Callable[[int], None]
) -> list[dict[str, Array]]:
    """The result columns of each block. `show` is told how many trials are done."""
    stride = _stride(training)
    lock = threading.Lock()
    done_in: dict[int, float] = {}

    def train_block(block: Array) -> dict[str, Array]:
        def report(trials_left: float) -> None:
            with lock:
                done_in[block[0]] = len(block) - trials_left
                show(int(sum(done_in.values())))

        columns = _train_to_the_end(training, block, stride, report)
        diverged = columns["stop"] == DIVERGED
        if stride > 1 and diverged.any():  # Go through them again to find the last good epoch.
            again = _train_to_the_end(training, columns["trial"][diverged], 1, report)
            for name, column in columns.items():
                column[diverged] = again[name]

        stop, metrics, held_out = training.finish(columns["params"], columns["stop"], 0)
        columns["stop"] = np.array(STOPS)[stop]
        columns |= history.named_metrics(metrics, training.job.data)
        del columns["updates"]
        return columns | history.validation_columns(held_out, training.validation)

    training.engines.at(0)  # The engine is built once, before the threads ask for it.
    if training.engines.backend != "numba":  # Torch has threads of its own.
        return [train_block(block) for block in blocks]
    return threads.run(train_block, blocks)


def _train_to_the_end(
    training: Training, trials: Array, stride: int, report: Callable[[float], None]
) -> dict[str, Array]:
    """The trials in the order in which they stopped, with their stops, epochs and parameters."""
    settings = training.settings
    start = State.new(training.job.initial[trials], settings)
    parts = []
    for segment in training.run(trials, start, stride):
        stopped = segment.stop != RUNNING
        if stopped.any():
            state = segment.state.take(stopped)
            parts.append((segment.trials[stopped], segment.stop[stopped], state.epoch, state.kept))
        share_left = 1 - segment.state.epoch.max() / max(1, settings.epochs)
        report(share_left * np.count_nonzero(~stopped))
    columns = map(np.concatenate, zip(*parts, strict=True))
    return dict(zip(("trial", "stop", "epochs", "params"), columns, strict=True))


def _stride(training: Training) -> int:
    """How many epochs to present as one, where nobody needs the states between them."""
    job, settings = training.job, training.settings
    watched = may_stop_early(job, settings) or settings.keep == "best"
    alike = job.data.rows % job.batch_size == 0 and settings.schedule == "constant"
    if watched or not alike or training.stopping.divergence.can_overshoot:
        return 1
    if not _joins_exactly(training):
        return 1
    seeds = len(np.unique(job.seed)) if job.shuffle else 1
    return max(1, min(STRIDE_ROWS, BLOCK_ORDERS // seeds) // job.data.rows)


def _joins_exactly(training: Training) -> bool:
    """Whether joining epochs is faster and changes no digit. A logged trial has them unjoined."""
    backend = training.engines.at(0).name
    if backend != "numba":
        return backend == "triton"
    from torch_neuron.engines.cpu import batches, loops, trials

    # The other loops sum the first row of an epoch in another order than the rest.
    loop = loops.training_loop(training.job)
    return loop.function in (trials.train_trials, batches.train_batches)
