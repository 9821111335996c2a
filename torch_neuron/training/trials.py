"""The result of a sweep: its trials, ranked, summarised over seeds and written out."""

import copy
import csv
import io
import json
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_neuron import checks
from torch_neuron.checks import counted
from torch_neuron.layers import matrices
from torch_neuron.network import Model, layers_of, neurons_of, set_params
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array
from torch_neuron.training.history import as_records

Row = dict[str, Any]
SETTING = ["lr", "momentum", "weight_decay"]  # Trials that share these differ only in their seed.


def _as_rows(table: Array) -> list[Row]:
    names = table.dtype.names or ()
    return [dict(zip(names, values, strict=True)) for values in table.tolist()]


def _for_json(row: Row) -> Row:
    """JSON has no NaN or infinity, so those become None."""
    cleaned = dict(row)
    for name, value in row.items():
        if isinstance(value, float) and not math.isfinite(value):
            cleaned[name] = None
    return cleaned


def _as_text(rows: list[Row]) -> str:
    """Rows as a table with aligned columns."""
    columns = []
    for name in rows[0]:
        cells = [name, *(_cell(row[name]) for row in rows)]
        width = max(len(cell) for cell in cells)
        columns.append([cell.rjust(width) for cell in cells])
    return "\n".join("  ".join(line) for line in zip(*columns, strict=True))


def _cell(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """What `sweep` returns. Trials are numbered with seed running fastest and lr slowest."""

    table: Array  # A NumPy record array with the rows of `trials`.
    _params: Array
    _template: Model
    settings: Settings  # Those that all trials share.
    log_dir: Path | None

    @cached_property
    def trials(self) -> list[Row]:
        """Each trial's settings, `stop`, `epochs` and the scores of its final weights."""
        return _as_rows(self.table)

    @cached_property
    def weight(self) -> Tensor:
        """The last layer's weights, (trials, out, in). A diverged trial has its last good ones."""
        return self._last_layer[..., :-1]

    @cached_property
    def bias(self) -> Tensor | None:
        """The last layer's biases, (trials, out), or None."""
        if neurons_of(self._template)[-1].bias is None:
            return None
        return self._last_layer[..., -1]

    @cached_property
    def _last_layer(self) -> Tensor:
        matrix = matrices(layers_of(self._template), self._params)[-1]
        return torch.from_numpy(matrix).to(neurons_of(self._template)[-1].weight.device)

    def neuron(self, trial: int) -> Model:
        """A new neuron or network with this trial's weights."""
        model = copy.deepcopy(self._template)
        set_params(model, self._params[trial])
        return model

    @property
    def best_trial(self) -> Row:
        """The trial that ranks first."""
        (first,) = self.ranked(1)
        if first["stop"] == "diverged":
            raise ValueError("every trial diverged; try a lower lr or momentum, or scaled inputs")
        return first

    @property
    def best(self) -> Model:
        """The best trial's neuron or network."""
        return self.neuron(self.best_trial["trial"])

    @cached_property
    def ranked_by(self) -> tuple[str, ...]:
        """The columns that decide the ranking. Each later one only breaks ties."""
        if "val_loss" in self._columns:
            keys = "val_accuracy", "val_loss", "epochs"
        elif self.settings.goal is not None:
            keys = "epochs", "accuracy", "loss"
        else:
            keys = "accuracy", "loss", "epochs"
        return tuple(key for key in keys if key in self._columns)

    def ranked(self, most: int | None = None) -> list[Row]:
        """The trials, best first. Those that diverged come last."""
        order = self._best_first(self.table, self._failure)
        return _as_rows(self.table[order[:most]])

    def over_seeds(self, most: int | None = None) -> list[Row]:
        """One row a setting, best first, with each ranking column's mean and spread (`_std`)."""
        return _as_rows(self._by_setting[self._best_settings_first[:most]])

    def heat(self, column: str | None = None) -> tuple[Array, Array, Array]:
        """(lrs, momenta, values): `column`'s mean over seeds, at each pair's best weight decay.

        A value is NaN where every seed diverged.
        """
        numeric = [name for name in self._columns if name != "stop"]
        column = checks.choice("column", column or self.ranked_by[0], numeric)
        means, _ = self._mean_and_std(column)
        lrs, lr_index = np.unique(self._by_setting["lr"], return_inverse=True)
        momenta, momentum_index = np.unique(self._by_setting["momentum"], return_inverse=True)

        order = self._best_settings_first
        cells = lr_index[order] * len(momenta) + momentum_index[order]
        _, first_in_each_cell = np.unique(cells, return_index=True)
        values = means[order[first_in_each_cell]]
        return lrs, momenta, values.reshape(len(lrs), len(momenta))

    def to_csv(self) -> str:
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.ranked())
        return text.getvalue()

    def to_json(self) -> str:
        """The ranked trials and the rows of `over_seeds`. A figure that is not finite is null."""
        trials = [_for_json(row) for row in self.ranked()]
        over_seeds = [_for_json(row) for row in self.over_seeds()]
        return json.dumps({"ranked_by": self.ranked_by, "trials": trials, "over_seeds": over_seeds})

    def __repr__(self) -> str:
        return self.summary()

    def summary(self, most: int = 10) -> str:
        """The `most` best trials, and with several seeds the best settings, as text."""
        most = checks.whole("most", most, 1)
        stops, counts = np.unique(self.table["stop"], return_counts=True)
        endings = ", ".join(f"{count:,} {stop}" for stop, count in zip(stops, counts, strict=True))
        keys = ", then ".join(self.ranked_by)
        shown = ["trial", *SETTING, "seed", "stop", *self.ranked_by]
        best = [{name: row[name] for name in shown} for row in self.ranked(most)]
        paragraphs = [
            f"{counted(len(self.table), 'trial')} ({endings}), ranked by {keys}:",
            _as_text(best),
        ]
        if len(self._by_setting) < len(self.table):
            paragraphs.append("Mean and standard deviation over seeds:")
            paragraphs.append(_as_text(self.over_seeds(most)))
        return "\n\n".join(paragraphs)

    @property
    def _columns(self) -> tuple[str, ...]:
        return self.table.dtype.names or ()

    @cached_property
    def _diverged(self) -> Array:
        return np.asarray(self.table["stop"] == "diverged")

    @cached_property
    def _failure(self) -> Array:
        """2 for a trial that diverged, 1 for one that never reached the goal, and otherwise 0."""
        failure = np.zeros(len(self.table))
        if self.ranked_by[0] == "epochs":
            failure[self.table["stop"] != "converged"] = 1
        failure[self._diverged] = 2
        return failure

    def _best_first(self, table: Array, failure: Array) -> Array:
        """The order of a table's rows: by their failure, and then by the columns `ranked_by`."""
        keys = [failure]
        for name in self.ranked_by:
            higher_is_better = name.endswith("accuracy")
            keys.append(-table[name] if higher_is_better else table[name])
        return np.lexsort(keys[::-1])  # `lexsort` goes by its last key first.

    @cached_property
    def _distinct_settings(self) -> tuple[Array, Array]:
        """The distinct rows of `SETTING`, and which of them each trial has."""
        each_trial = np.column_stack([self.table[name] for name in SETTING])
        return np.unique(each_trial, axis=0, return_inverse=True)

    @cached_property
    def _by_setting(self) -> Array:
        """The rows of `over_seeds`, not yet ranked."""
        settings, which = self._distinct_settings
        columns = dict(zip(SETTING, settings.T, strict=True))
        columns["seeds"] = np.bincount(which)
        columns["diverged"] = np.bincount(which[self._diverged], minlength=len(settings))
        for name in self.ranked_by:
            columns[name], columns[f"{name}_std"] = self._mean_and_std(name)
        return as_records(columns)

    @cached_property
    def _best_settings_first(self) -> Array:
        _, which = self._distinct_settings
        mean_failure = np.bincount(which, self._failure) / self._by_setting["seeds"]
        return self._best_first(self._by_setting, mean_failure)

    def _mean_and_std(self, name: str) -> tuple[Array, Array]:
        """Each setting's mean and sample standard deviation, over seeds that did not diverge."""
        settings, which = self._distinct_settings
        which = which[~self._diverged]
        values = self.table[name][~self._diverged]
        count = np.bincount(which, minlength=len(settings))
        with np.errstate(all="ignore"):  # Too few seeds give 0 / 0, which is NaN.
            mean = np.bincount(which, values, minlength=len(settings)) / count
            squares = np.bincount(which, (values - mean[which]) ** 2, minlength=len(settings))
            return mean, np.sqrt(squares / np.maximum(count - 1, 0))
