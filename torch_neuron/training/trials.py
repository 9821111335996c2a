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
from torch_neuron.layers import matrices
from torch_neuron.network import Model, layers_of, neurons_of, set_params
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array

Row = dict[str, Any]
SETTING = ["lr", "momentum", "weight_decay"]  # what the seeds of one setting share


def as_rows(table: Array) -> list[Row]:
    return [dict(zip(table.dtype.names or (), row, strict=True)) for row in table.tolist()]


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_text(rows: list[Row]) -> str:
    """Rows as a table with aligned columns."""
    cells = [
        list(rows[0]),
        *([f"{v:.4g}" if isinstance(v, float) else str(v) for v in row.values()] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in cells)


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """What `sweep` returns. Trials are numbered with seed running fastest and lr slowest."""

    table: Array  # a NumPy record array with the rows of `trials`
    _params: Array
    _template: Model
    settings: Settings  # those that all trials share
    log_dir: Path | None

    @cached_property
    def trials(self) -> list[Row]:
        """Each trial's settings, `stop`, `epochs` and the scores of its final weights."""
        return as_rows(self.table)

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
        """The columns that decide the ranking, the weightiest first."""
        names = self.table.dtype.names or ()
        if "val_loss" in names:
            keys = "val_accuracy", "val_loss", "epochs"
        else:
            keys = (
                ("accuracy", "loss", "epochs")
                if self.settings.goal is None
                else ("epochs", "accuracy", "loss")
            )
        return tuple(key for key in keys if key in names)

    def _order(self, columns: dict[str, Array], failed: Array) -> Array:
        keys = [columns[key] * (-1 if "accuracy" in key else 1) for key in self.ranked_by]
        return np.lexsort([*reversed(keys), failed])

    @cached_property
    def _failure(self) -> Array:
        """2 for a trial that diverged, and 1 for one that missed the goal of a race to it."""
        missed = (self.table["stop"] != "converged") & (self.ranked_by[0] == "epochs")
        return np.where(self.table["stop"] == "diverged", 2, missed)

    def ranked(self, most: int | None = None) -> list[Row]:
        """The trials, best first. Those that diverged come last."""
        order = self._order({key: self.table[key] for key in self.ranked_by}, self._failure)
        return as_rows(self.table[order[:most]])

    @cached_property
    def _groups(self) -> tuple[Array, Array]:
        settings = np.column_stack([self.table[name] for name in SETTING])
        return np.unique(settings, axis=0, return_inverse=True)

    def _over_seeds(self, name: str) -> tuple[Array, Array]:
        """Each setting's mean and sample standard deviation, over seeds that did not diverge."""
        (_, group), sound = self._groups, self.table["stop"] != "diverged"
        count, values = np.bincount(group, sound), np.where(sound, self.table[name], 0)
        with np.errstate(all="ignore"):
            mean = np.bincount(group, values) / count
            squares = np.bincount(group, sound * (values - mean[group]) ** 2)
            return mean, np.sqrt(squares / (count - 1))

    @cached_property
    def _setting_order(self) -> Array:
        group = self._groups[1]
        means = {key: self._over_seeds(key)[0] for key in self.ranked_by}
        return self._order(means, np.bincount(group, self._failure) / np.bincount(group))

    def over_seeds(self, most: int | None = None) -> list[Row]:
        """One row a setting, best first, with each ranking column's mean and spread (`_std`)."""
        settings, group = self._groups
        columns = dict(zip(SETTING, settings.T, strict=True))
        columns["seeds"] = np.bincount(group)
        columns["diverged"] = np.bincount(group, self.table["stop"] == "diverged").astype(int)
        for key in self.ranked_by:
            columns[key], columns[f"{key}_std"] = self._over_seeds(key)
        return [
            {name: c[i].item() for name, c in columns.items()} for i in self._setting_order[:most]
        ]

    def heat(self, column: str | None = None) -> tuple[Array, Array, Array]:
        """(lrs, momenta, values): `column`'s mean over seeds, at each pair's best weight decay.

        A value is NaN where every seed diverged.
        """
        numeric = [name for name in self.table.dtype.names or () if name != "stop"]
        mean = self._over_seeds(checks.choice("column", column or self.ranked_by[0], numeric))[0]
        ranked = self._groups[0][self._setting_order]
        (lrs, i), (momenta, j) = (np.unique(ranked[:, k], return_inverse=True) for k in (0, 1))
        first = np.unique(i * len(momenta) + j, return_index=True)[1]
        return lrs, momenta, mean[self._setting_order[first]].reshape(len(lrs), len(momenta))

    def to_csv(self) -> str:
        text = io.StringIO()
        writer = csv.DictWriter(text, self.table.dtype.names or (), lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.ranked())
        return text.getvalue()

    def to_json(self) -> str:
        """The ranked trials and the rows of `over_seeds`. A figure that is not finite is null."""

        def plain(rows: list[Row]) -> list[Row]:
            return [{name: _finite(value) for name, value in row.items()} for row in rows]

        parts = {"trials": plain(self.ranked()), "over_seeds": plain(self.over_seeds())}
        return json.dumps({"ranked_by": self.ranked_by, **parts})

    def __repr__(self) -> str:
        return self.summary()

    def summary(self, most: int = 10) -> str:
        """The `most` best trials, and with several seeds the best settings, as text."""
        stops = zip(*np.unique(self.table["stop"], return_counts=True), strict=True)
        counts = ", ".join(f"{count:,} {stop}" for stop, count in stops)
        shown = ["trial", *SETTING, "seed", "stop", *self.ranked_by]
        keys = ", then ".join(self.ranked_by)
        text = f"{len(self.table):,} trials ({counts}), ranked by {keys}:\n\n"
        text += as_text([{name: row[name] for name in shown} for row in self.ranked(most)])
        if len(self._groups[0]) < len(self.table):
            text += (
                f"\n\nMean and standard deviation over seeds:\n\n{as_text(self.over_seeds(most))}"
            )
        return text
