"""A table's trained model: a predictor, with the record of its training and its figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch_neuron.tables import report
from torch_neuron.tables.evaluation import Evaluation
from torch_neuron.tables.predictor import Predictor
from torch_neuron.training.run import Run


@dataclass(frozen=True, eq=False, repr=False)
class TableModel(Predictor):
    """What `train_table` returns and `load` reads back. `print(model)` gives the whole report."""

    run: Run
    training: Evaluation | None = None  # Of this model, on the rows that it learned from.
    held_out: Evaluation | None = None  # Of models trained alike, on rows that they never saw.
    notes: Sequence[str] = ()
    sources: Sequence[Path] = ()  # The data files, which `save` will not overwrite.
    class_weight: str | dict[str, float] | None = None  # It holds when training is resumed too.
    needs_float64: bool | None = None  # For an export to predict alike. None if it is not known.

    def report(self) -> str:
        """What was done with each column, how training went and how well the model does."""
        return report.as_text(self, self.run, self.training, self.held_out)

    def to_dict(self) -> dict[str, object]:
        """The report as JSON values."""
        values = report.as_json(self, self.run, self.training, self.held_out)
        return values | {"class_weight": self.class_weight, "notes": list(self.notes)}

    def __str__(self) -> str:
        return "\n".join([*self.notes, self.report()])

    def __repr__(self) -> str:
        figures = "" if self.held_out is None else f": held out {self.held_out.summary}"
        return f"<TableModel of {self.target.name!r}{figures}>"
