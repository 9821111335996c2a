"""Adds a table's report and confusion matrix to its run in TensorBoard, whose text is Markdown."""

import re
from collections.abc import Sequence
from pathlib import Path

from torch_neuron.tables.evaluation import written_count
from torch_neuron.tables.model import TableModel
from torch_neuron.tables.text import printable
from torch_neuron.training.events import EventFile

MOST_CLASSES = 50  # A larger confusion matrix could not be read.


def log_report(folder: Path, model: TableModel) -> None:
    file = EventFile(folder)
    # Indented lines are shown as they are, whatever the names in the table hold.
    lines = [f"    {printable(line)}" for line in str(model).split("\n")]
    file.add_text(model.run.epochs, "table/report", "\n".join(lines))

    figures = model.held_out or model.training
    if figures and figures.labels and figures.confusion and len(figures.labels) <= MOST_CLASSES:
        rows = "held-out" if model.held_out else "training"
        title = f"On the {rows} rows. Each line is a true class, and each column a predicted one."
        table = _confusion_table(figures.labels, figures.confusion)
        file.add_text(model.run.epochs, "table/confusion_matrix", f"{title}\n\n{table}")
    file.flush()


def _confusion_table(labels: Sequence[str], confusion: list[list[int | float]]) -> str:
    names = [_as_text(label) for label in labels]
    rows = [["", *names], ["---"] * (len(names) + 1)]
    for name, counts in zip(names, confusion, strict=True):
        rows.append([f"**{name}**", *map(written_count, counts)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def _as_text(label: str) -> str:
    """The label, with every sign that Markdown or HTML could act on written as its number."""
    return re.sub(r"[\W_]", lambda sign: f"&#{ord(sign[0])};", printable(label))
