"""A trained neuron together with the encoding of its table, which predicts from new files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from torch_neuron.activations import settle
from torch_neuron.neuron import Neuron
from torch_neuron.tables import cells, report
from torch_neuron.tables.categories import spelling
from torch_neuron.tables.dataset import Encoded
from torch_neuron.tables.encoding import in_file_units
from torch_neuron.tables.evaluation import Evaluation
from torch_neuron.tables.schema import Schema
from torch_neuron.tables.table import called
from torch_neuron.tables.text import inert
from torch_neuron.tensors import Array
from torch_neuron.training.plan import weights_of
from torch_neuron.training.run import Run

BLOCK = 1 << 13  # rows at a time


@dataclass(frozen=True, eq=False)
class Predictions:
    """One prediction for each row read, in order."""

    values: Array  # labels in the type that the training table gave them, or numbers
    probabilities: Array | None  # (rows, classes), from a sigmoid neuron
    labels: Sequence[Any]  # in the order of the probabilities
    notes: Sequence[str]

    def csv(self) -> Iterator[str]:
        """The text of a CSV file, in pieces. No cell of it runs as a formula."""
        safe = {label: inert(spelling(label)) for label in self.labels}
        for at in range(0, len(self.values), BLOCK):
            values = self.values[at : at + BLOCK].tolist()
            if self.labels:
                values = [safe[label] for label in values]
            columns = {"prediction": pl.Series(values)}
            if self.probabilities is not None:
                shares = self.probabilities[at : at + BLOCK].T
                for label, share in zip(self.labels, shares, strict=True):
                    columns[f"probability_{spelling(label)}"] = pl.Series(share)
            yield pl.DataFrame(columns).write_csv(include_header=not at)


@dataclass(frozen=True, eq=False, repr=False)
class Predictor(Schema):
    """A neuron that reads tables."""

    neuron: Neuron

    @property
    def dtype(self) -> str:
        return str(self.neuron.weight.dtype).removeprefix("torch.")

    def predict(self, data: Any, **reading: Any) -> Predictions:
        """Predict every row of a file or of data in memory. `reading` describes a file's layout."""
        table, places, notes = self.read(data, **reading)
        by_position = table.matrix is None and not (self.encoding.named and table.named)
        if by_position and self.target.name in places:
            notes.append(self.target.passed_over(table, places[self.target.name]))
        if table.empty:
            notes.append(
                f"Empty rows get no prediction, so from line {table.empty[0]} on the output does "
                "not line up with the file. To predict such a row, write NA in one of its cells."
            )
        z = self._sums(self.encoding.values(table, places, notes), len(table))
        labels, values = self.target.labels, self.decide(z)
        if not labels:
            return Predictions(values, None, labels, notes)
        classes = self.target.classes
        return Predictions(classes[values], self._shares(z), tuple(classes.tolist()), notes)

    def evaluate(self, data: Any, **reading: Any) -> Evaluation:
        """Score the model on rows that have the target."""
        (table, places, notes), truth = self.read_labelled(data, **reading)
        predicted = self.decide(self._sums(self.encoding.values(table, places, notes), len(table)))
        return replace(Evaluation.of(truth, predicted, self.target.labels), notes=notes)

    def encode(
        self, data: Any, *, weighted: bool = False, **reading: Any
    ) -> tuple[Encoded, list[str]]:
        """Rows with a target, as this neuron takes them, and the notes from reading them.

        `weighted` rows are for training, so they must have the model's weight column, if any.
        """
        (table, places, notes), truth = self.read_labelled(data, **reading)
        values, target = self.encoding.values(table, places, notes), self.target
        targets = truth if target.labels else (truth - target.centre) / target.scale
        inputs = self.encoding.inputs(values, None, self.dtype)
        rows = Encoded(inputs, targets, table.lines, self.encoding, target)
        for name in [c.name for c in self.encoding.columns if c.kind == "weight" and weighted]:
            if name not in places:
                raise ValueError(f"{table.source} lacks the rows' weights, {called(name)}")
            rows = rows._replace(sample_weight=cells.weights(table, places[name]))
        return rows, notes

    def score(self, rows: Encoded) -> Evaluation:
        """The figures on rows that are already encoded."""
        count, target = len(rows.targets), self.target
        z = self._z(rows.inputs[at : at + BLOCK] for at in range(0, count, BLOCK))
        truth = rows.targets if target.labels else rows.targets * target.scale + target.centre
        return Evaluation.of(truth, self.decide(z), target.labels)

    def decide(self, z: Array) -> Array:
        """Class indices, or numbers in the target's units, from z = net − threshold."""
        neuron, target = self.neuron, self.target
        if not target.labels:
            return neuron.gain * z[:, 0] * target.scale + target.centre
        if target.outputs > 1:
            return np.asarray(z.argmax(1))
        if neuron.tie_band is not None:
            on = neuron.formulas.f(settle(torch.from_numpy(z[:, 0]), neuron.tie_band.cpu()))
            return (on > 0).numpy().astype(np.int64)
        return np.asarray(neuron.gain * z[:, 0] > self.boundary, np.int64)

    @property
    def boundary(self) -> float:
        """The gain·z above which a single neuron names the second class."""
        return 0.5 if self.neuron.activation in ("relu", "identity") else 0.0

    @property
    def coefficients(self) -> tuple[Array, Array]:
        """Weights (out, in) and constants (out,) that give gain·z from the file's own values.

        For a regression they give the prediction itself. `encoding.names` names the inputs.
        """
        weights, gain = weights_of(self.neuron).astype(float), self.neuron.gain * self.target.scale
        weight, bias = in_file_units(self.encoding, weights[:, :-1], weights[:, -1])
        return gain * weight, gain * (bias - self.neuron.threshold) + self.target.centre

    def _sums(self, values: Any, count: int) -> Array:
        blocks = (np.arange(at, min(at + BLOCK, count)) for at in range(0, count, BLOCK))
        # A tie must round as it did in training. Elsewhere float64 leaves room for any value.
        dtype = self.dtype if self.neuron.formulas.hard else np.float64
        return self._z(self.encoding.inputs(values, rows, dtype) for rows in blocks)

    def _z(self, blocks: Iterator[Any]) -> Array:
        weights = weights_of(self.neuron).astype(float)
        weight, offset = weights[:, :-1].T.copy(), weights[:, -1] - self.neuron.threshold
        return np.concatenate([block @ weight + offset for block in blocks])

    def _shares(self, z: Array) -> Array | None:
        """Each sigmoid's share of their sum, from logarithms so that none of them underflows."""
        if self.neuron.activation != "sigmoid":
            return None
        a = torch.from_numpy(self.neuron.gain * (np.hstack([-z, z]) if z.shape[1] == 1 else z))
        return torch.nn.functional.logsigmoid(a).softmax(1).numpy()


@dataclass(frozen=True, eq=False, repr=False)
class TableModel(Predictor):
    """What `train_table` returns and `load` reads back. `print(model)` gives the whole report."""

    run: Run
    planned: int  # the epoch at which the run was to end
    training: Evaluation | None = None  # of this neuron, on the rows that it learned from
    held_out: Evaluation | None = None  # of a neuron trained alike, on rows that it never saw
    notes: Sequence[str] = ()
    sources: Sequence[Path] = ()  # data files, which `save` will not overwrite
    needs_float64: bool | None = None  # for an export to predict alike; None if it is not known

    def __str__(self) -> str:
        return "\n".join([*self.notes, report.as_text(self)])

    def __repr__(self) -> str:
        figures = self.held_out and f": held out {self.held_out.summary}"
        return f"<TableModel of {self.target.name!r}{figures or ''}>"
