"""What TensorBoard shows of a run, under which tags, and at which epochs.

TensorBoard sorts its cards by tag and unfolds the first two groups. So the main curves are
repeated under `curves/`, which comes first and starts with the lecture's graph of δ.
"""

import math
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from torch_neuron.engines.batches import BLOCK
from torch_neuron.engines.contract import Job
from torch_neuron.engines.manual import ManualEngine
from torch_neuron.layers import matrices
from torch_neuron.network import neurons_of
from torch_neuron.settings import SGD_ONLY
from torch_neuron.tensors import Array
from torch_neuron.training.events import EventFile
from torch_neuron.training.history import has_few_weights
from torch_neuron.training.problem import Problem
from torch_neuron.training.run import Run, form_of

SHORT_RUN = 1000  # Up to this many epochs are all logged. TensorBoard shows no more points.
POINTS_A_DOUBLING = 16  # In a longer run, from each epoch to its double.
LAYER_POINTS_A_DOUBLING = 2  # For the histograms, and for each layer's δ.
SAMPLE_ROWS = 256  # The most rows on which each layer's δ is measured.
FLUSH_SECONDS = 2.0
CURVES = ("loss", "error", "delta", "updates", "mistakes", "accuracy")
MAIN_CURVES = ("delta", "loss", "val_loss")
RESULTS = ("loss", "accuracy", "val_loss", "val_accuracy", "epochs")


def is_spaced(epochs: Array, points: int) -> Array:
    """Which of `epochs` to keep, for `points` between each power of two and the next."""
    _, bits = np.frexp(epochs)
    power_of_two = 2 ** np.maximum(bits.astype(np.int64) - 1, 0)
    gap = np.maximum(1, power_of_two // points)
    return np.asarray(epochs % gap == 0)


def is_logged(epochs: Array, total: int) -> Array:
    """Which of `epochs` get a point in a run of `total` epochs."""
    if total <= SHORT_RUN:
        return np.ones(epochs.shape, bool)
    return is_spaced(epochs, POINTS_A_DOUBLING)


def tagged(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Columns of a history, each under its tag."""
    scalars = {}
    for name, value in columns.items():
        if name in MAIN_CURVES:
            scalars[f"curves/{name}"] = value
        if name.startswith("val_"):
            scalars[f"validation/{name.removeprefix('val_')}"] = value
        elif name in CURVES:
            scalars[f"train/{name}"] = value
        else:
            scalars[f"weights/{name}"] = value
    return scalars


class Epochs(NamedTuple):
    """Some epochs that wait to be written."""

    when: float
    rows: Array  # Their rows of the history.
    params: dict[int, Array]  # By epoch, for those whose layers are logged too.


class Board:
    """The log of one run, which starts after `first` whole epochs."""

    def __init__(self, folder: Path, problem: Problem, job: Job, first: int = 0) -> None:
        self.folder = folder
        self.problem = problem
        self.job = job
        self.first = first
        self.file = EventFile(folder)
        self.logs_layers = len(job.layers) > 1 or not has_few_weights(job.layers)
        self.flushed = time.time()
        self.waiting: list[Epochs] = []  # Epochs wait here until it is known if the run is short.
        self.latest: Epochs | None = None  # The last of them is logged in any case.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()

    def add(self, rows: Array, params: Array) -> None:
        """Take some epochs' history, and the parameters after each."""
        now = time.time()
        epochs = rows["epoch"] - self.first
        may_be_logged = (epochs <= SHORT_RUN) | is_spaced(epochs, POINTS_A_DOUBLING)
        has_layers = is_spaced(epochs, LAYER_POINTS_A_DOUBLING)
        if may_be_logged.any():
            of_layers = self._by_epoch(rows[has_layers], params[has_layers])
            self.waiting.append(Epochs(now, rows[may_be_logged], of_layers))
        self.latest = Epochs(now, rows[-1:], self._by_epoch(rows[-1:], params[-1:]))
        if now - self.flushed > FLUSH_SECONDS:
            self.flush()

    def _by_epoch(self, rows: Array, params: Array) -> dict[int, Array]:
        return dict(zip(rows["epoch"].tolist(), params, strict=True)) if self.logs_layers else {}

    def flush(self) -> None:
        waiting, latest = self.waiting, self.latest
        self.waiting, self.latest = [], None
        if latest is not None:
            self._write([*waiting, latest])
        self.file.flush()
        self.flushed = time.time()

    def finish(self, run: Run) -> None:
        """Log how a `fit` ended."""
        self.flush()
        figures: dict[str, Any] = {"epochs": run.epochs}
        if run.scores is not None:
            figures |= asdict(run.scores)
        if run.validation is not None:
            figures |= {f"val_{name}": value for name, value in asdict(run.validation).items()}
        if run.settings.goal is not None and run.stop in ("converged", "saturated"):
            # The lecture's last iteration computes δ, finds it small enough, and makes no update.
            last_test = {name: figures[name] for name in ("loss", "error", "delta")}
            self.file.add_scalars(run.epochs + 1, tagged(last_test))
        self.add_results(figures, {"backend": run.backend, "stop": run.stop})

    def add_results(self, figures: Mapping[str, Any], more_hparams: Mapping[str, Any]) -> None:
        """The figures of the weights returned, and the settings for the HParams tab."""
        shown = [name for name in RESULTS if figures.get(name) is not None]
        self.file.add_scalars(
            figures["epochs"], {f"trained/{name}": figures[name] for name in shown}
        )
        hparams = self._hparams() | dict(more_hparams)
        self.file.add_hparams({name: value for name, value in hparams.items() if value is not None})

    def _hparams(self) -> dict[str, Any]:
        settings = self.problem.settings
        *hidden, last = neurons_of(self.problem.model)
        hparams = asdict(settings) | form_of(last)
        hparams["in_features"] = self.job.layers[0].inputs
        if hidden:
            hparams["hidden"] = ", ".join(f"{n.out_features} {n.activation}" for n in hidden)
        if settings.optimizer == "lbfgs":
            hparams |= dict.fromkeys(SGD_ONLY)
        hparams["batch_size"] = self.job.batch_size  # For a full batch, the number of rows.
        return hparams

    def _write(self, parts: list[Epochs]) -> None:
        """Write those epochs that a run of this length logs, and the very last."""
        rows = np.concatenate([part.rows for part in parts])
        times = np.concatenate([np.full(len(part.rows), part.when) for part in parts])
        epochs = rows["epoch"] - self.first
        total = epochs[-1]
        chosen = is_logged(epochs, total) & (epochs < total)
        chosen[-1] = True
        rows, times = rows[chosen], times[chosen]
        columns = {name: rows[name] for name in rows.dtype.names or () if name != "epoch"}
        self.file.add_curves(rows["epoch"], tagged(columns), times)

        params = {epoch: values for part in parts for epoch, values in part.params.items()}
        if params:
            self._write_histograms(params)
        if len(self.job.layers) > 1:
            self._write_deltas(params, times[np.isin(rows["epoch"], list(params))])

    def _write_histograms(self, params: dict[int, Array]) -> None:
        layers = self.job.layers
        tags = [f"weights/{name}" for name in self._layer_names] if len(layers) > 1 else ["weights"]
        for epoch, values in params.items():
            for tag, matrix in zip(tags, matrices(layers, values), strict=True):
                self.file.add_histogram(epoch, tag, matrix[:, :-1])

    def _write_deltas(self, params: dict[int, Array], times: Array) -> None:
        """The size of each layer's δ.

        Several epochs share a pass, because on a busy computer torch's threads wait for each
        other after every product.
        """
        states = list(params.values())
        count = max(1, BLOCK // (self._sample.job.data.rows * self._widest))
        groups = [states[start : start + count] for start in range(0, len(states), count)]
        sizes = np.concatenate([self._sample.delta_sizes(np.stack(group)) for group in groups])
        curves = {f"delta/{name}": sizes[:, j] for j, name in enumerate(self._layer_names)}
        self.file.add_curves(np.array(list(params)), curves, times)

    @property
    def _layer_names(self) -> list[str]:
        hidden = [f"h{number}" for number in range(1, len(self.job.layers))]
        return [*hidden, "output"]

    @property
    def _widest(self) -> int:
        return max(max(layer.inputs, layer.outputs) for layer in self.job.layers)

    @cached_property
    def _sample(self) -> ManualEngine:
        """An engine for some evenly spaced rows. The compiled ones do not keep a hidden δ."""
        job, data = self.job, self.job.data
        most_rows = max(1, min(SAMPLE_ROWS, BLOCK // self._widest))
        step = math.ceil(data.rows / most_rows)
        targets = None if data.targets is None else data.targets[::step]
        sample = replace(data, inputs=data.inputs[::step], targets=targets, sample_weight=None)
        return ManualEngine(replace(job, data=sample))


def log_difference(folder: Path, differences: Array) -> None:
    """Add to a run's log how far its weights were from another run's after each epoch, from 0."""
    file = EventFile(folder)
    epochs = np.arange(len(differences))
    chosen = is_logged(epochs, epochs[-1])
    chosen[-1] = True
    chosen[0] = False
    curves = {"difference/weights": differences[chosen]}
    file.add_curves(epochs[chosen], curves, np.full(chosen.sum(), time.time()))
    file.flush()
