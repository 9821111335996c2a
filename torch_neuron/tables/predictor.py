"""A neuron or a network together with the encoding of its table, which predicts from new files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from torch import Tensor

from torch_neuron import prediction
from torch_neuron.network import Model, neurons_of
from torch_neuron.neuron import Neuron
from torch_neuron.tables import cells
from torch_neuron.tables.categories import spelling
from torch_neuron.tables.dataset import Encoded
from torch_neuron.tables.encoding import in_file_units
from torch_neuron.tables.evaluation import Evaluation, Outcomes
from torch_neuron.tables.fork import check_polars_works
from torch_neuron.tables.schema import Matched, Schema
from torch_neuron.tables.table import Table, called
from torch_neuron.tables.text import inert
from torch_neuron.tensors import Array, dtype_name


@dataclass(frozen=True, eq=False)
class Predictions:
    """One prediction for each row read, in order."""

    values: Array  # Labels in the type that the training table gave them, or numbers.
    labels: Sequence[Any]  # In the order of the probabilities.
    notes: Sequence[str]
    copied: dict[str, pl.Series]  # The columns that were asked for beside the predictions.
    # A probability for each row and class can fill the memory, so they are computed on demand.
    _model: Model = field(repr=False)
    _inputs: Any = field(repr=False)

    @cached_property
    def probabilities(self) -> Array | None:
        """A row for each prediction and a column for each label, from a sigmoid or a softmax."""
        if not self._has_probabilities:
            return None
        probabilities = np.empty((len(self.values), len(self.labels)))
        for rows in prediction.blocks(self._model, self._inputs):
            probabilities[rows] = self._probabilities_of(rows)
        return probabilities

    def csv(self) -> Iterator[str]:
        """The text of a CSV file, in pieces. No cell of it runs as a formula."""
        check_polars_works()
        names = ["prediction"]
        if self._has_probabilities:
            names += [f"probability_{spelling(label)}" for label in self.labels]
        header = pl.DataFrame([[inert(name)] for name in [*self.copied, *names]])
        yield header.write_csv(include_header=False)

        predicted = pl.Series(self.values.tolist() if self.values.dtype == object else self.values)
        if self.labels:
            predicted = _as_safe_text(predicted)
        copied = [c if c.dtype.is_numeric() else _as_safe_text(c) for c in self.copied.values()]
        for rows in prediction.blocks(self._model, self._inputs):
            columns = [column[rows] for column in [*copied, predicted]]
            if self._has_probabilities:
                columns += map(pl.Series, self._probabilities_of(rows).T)
            numbered = {str(j): column for j, column in enumerate(columns)}
            yield pl.DataFrame(numbered).write_csv(include_header=False)

    @property
    def _has_probabilities(self) -> bool:
        return bool(self.labels) and neurons_of(self._model)[-1].formulas.probability

    def _probabilities_of(self, rows: slice) -> Array:
        z = prediction.z_of(self._model, self._inputs[rows])
        return prediction.log_probabilities(neurons_of(self._model)[-1], z).exp().numpy()


def _as_safe_text(column: pl.Series) -> pl.Series:
    """A column's cells as text that a spreadsheet does not run. A missing cell stays empty."""
    if column.dtype == pl.Datetime and (column.dt.truncate("1d") == column).all():
        column = column.dt.date()  # Dates are read as times at midnight.
    distinct = column.drop_nulls().unique()
    texts = pl.Series([inert(spelling(value)) for value in distinct], dtype=pl.String)
    return column.replace_strict(distinct, texts, default=None, return_dtype=pl.String)


@dataclass(frozen=True, eq=False, repr=False)
class Predictor(Schema):
    """A model that reads tables. With hidden layers, `neuron` is the whole network."""

    neuron: Model

    @property
    def layers(self) -> list[Neuron]:
        """The hidden layers, if there are any, and then the output layer."""
        return neurons_of(self.neuron)

    @property
    def dtype(self) -> str:
        return dtype_name(self.layers[0].weight.dtype)

    def predict(self, data: Any, *, copy: str | Sequence[str] = (), **reading: Any) -> Predictions:
        """Predict every row of a file or of data in memory.

        `copy` names columns to keep beside the predictions. `reading` describes a file's layout.
        """
        wanted = [str(name) for name in ([copy] if isinstance(copy, str | int) else copy)]
        # "a,b" is two columns, unless one has that name.
        parts = [part for name in wanted for part in name.split(",")]
        matched = self.read(data, copied=[*wanted, *parts], **reading)
        table, places, notes = matched
        copied = _columns_named(table, wanted)

        by_position = table.matrix is None and not (self.encoding.named and table.named)
        if by_position and self.target.name in places:
            notes.append(self.target.passed_over(table, places[self.target.name]))
        if table.empty:
            notes.append(
                f"Empty rows get no prediction, so from line {table.empty[0]} on the output does "
                "not line up with the file. To predict such a row, write NA in one of its cells."
            )

        model = prediction.for_predicting(self.neuron)
        inputs = self._inputs(matched, model)
        values = np.empty(len(table), int if self.target.labels else float)
        for rows in prediction.blocks(model, inputs):
            values[rows] = self.decide(prediction.z_of(model, inputs[rows]))
        classes = self.target.classes
        if self.target.labels:
            values = classes[values]
        return Predictions(values, tuple(classes.tolist()), notes, copied, model, inputs)

    def evaluate(self, data: Any, **reading: Any) -> Evaluation:
        """Score the model on rows that have the target. They count by their weights, if any."""
        matched, truth = self.read_labelled(data, **reading)
        table, places, notes = matched
        weight = None
        if self._weight_column in places:
            weight = cells.weights(table, places[self._weight_column])
        elif self._weight_column is not None:
            notes.append(f"Every row counts alike, as there is no {called(self._weight_column)}.")
        model = prediction.for_predicting(self.neuron)
        outcomes = self._outcomes(model, self._inputs(matched, model), truth, weight)
        return replace(Evaluation.of(outcomes, self.target.labels), notes=notes)

    def encode(
        self, data: Any, *, weighted: bool = False, **reading: Any
    ) -> tuple[Encoded, list[str]]:
        """Rows with a target, as this model takes them, and the notes from reading them.

        `weighted` rows are for training, so they must have the model's weight column, if any.
        """
        matched, targets = self.read_labelled(data, **reading)
        table, places, notes = matched
        if not self.target.labels:
            targets = (targets - self.target.centre) / self.target.scale
        inputs = self._inputs(matched, self.neuron)
        weight = None
        if weighted and (name := self._weight_column) is not None:
            if name not in places:
                raise ValueError(f"{table.source} lacks the rows' weights, {called(name)}")
            weight = cells.weights(table, places[name])
        return Encoded(inputs, targets, table.lines, self.encoding, self.target, weight), notes

    def outcomes(self, rows: Encoded) -> Outcomes:
        """What the model makes of rows that are already encoded."""
        truth = rows.targets
        if not self.target.labels:
            truth = truth * self.target.scale + self.target.centre
        model = prediction.for_predicting(self.neuron)
        return self._outcomes(model, rows.inputs, truth, rows.sample_weight)

    def decide(self, z: Tensor) -> Array:
        """Class indices, or numbers in the target's units, from the z of the last layer."""
        last = self.layers[-1]
        if self.target.labels:
            return prediction.classes(last, z).numpy()
        output = last.gain * z[:, 0]
        return (output * self.target.scale + self.target.centre).numpy()

    @property
    def coefficients(self) -> tuple[Array, Array]:
        """Weights (out, in) and constants (out,) that give gain·z from the file's own values.

        For a regression they give the prediction itself. `encoding.names` names the inputs.
        """
        *hidden, neuron = self.layers
        if hidden:
            raise ValueError(
                "a network has no coefficient for each column; its weights are in model.neuron"
            )
        weight = neuron.weight.numpy(force=True).astype(float)
        bias = np.zeros(len(weight)) if neuron.bias is None else neuron.bias.numpy(force=True)
        weight, bias = in_file_units(self.encoding, weight, bias)
        factor = neuron.gain * self.target.scale
        return factor * weight, factor * (bias - neuron.threshold) + self.target.centre

    @property
    def _weight_column(self) -> str | None:
        names = (column.name for column in self.encoding.columns if column.kind == "weight")
        return next(names, None)

    def _inputs(self, matched: Matched, model: Model) -> Any:
        """The table's rows as inputs, in the dtype of `model`."""
        dtype = dtype_name(neurons_of(model)[0].weight.dtype)
        return self.encoding.inputs(self.encoding.values(*matched), None, dtype)

    def _outcomes(self, model: Model, inputs: Any, truth: Array, weight: Array | None) -> Outcomes:
        last, labels = self.layers[-1], self.target.labels
        predicted = np.empty(len(truth), int if labels else float)
        log_loss = np.empty(len(truth)) if labels and last.formulas.probability else None
        score = np.empty(len(truth)) if len(labels) == 2 else None
        for rows in prediction.blocks(model, inputs):
            z = prediction.z_of(model, inputs[rows])
            predicted[rows] = self.decide(z)
            if log_loss is not None:
                logs = prediction.log_probabilities(last, z).numpy()
                log_loss[rows] = -logs[np.arange(len(logs)), truth[rows]]
            if score is not None:
                score[rows] = z[:, 0].numpy()
        return Outcomes(truth, predicted, weight, log_loss, score)


def _columns_named(table: Table, references: Sequence[str]) -> dict[str, pl.Series]:
    columns = {}
    for reference in references:
        names = [reference] if reference in table.names else reference.split(",")
        for j in map(table.index, names):
            columns[table.names[j]] = table.columns[j]
    return columns
