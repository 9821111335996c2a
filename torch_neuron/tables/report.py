"""What a table's model is and how it did, as text and as JSON values."""

from dataclasses import asdict
from functools import partial
from itertools import groupby
from typing import Any

from torch_neuron.checks import counted
from torch_neuron.settings import Settings
from torch_neuron.tables.advice import advice, verdict
from torch_neuron.tables.columns import Column
from torch_neuron.tables.equation import equations
from torch_neuron.tables.evaluation import Evaluation
from torch_neuron.tables.predictor import Predictor
from torch_neuron.tables.text import aligned
from torch_neuron.training.run import Run

MOST_COLUMNS = 25  # With more, neighbours that were treated alike share a line.


def as_text(
    model: Predictor, run: Run, training: Evaluation | None, held_out: Evaluation | None
) -> str:
    lines = ["Columns", _columns(model)]
    if model.target.guess:
        lines.append(f"  {model.target.guess_note}")

    how = f"{run.settings.method}, on {run.backend}, in {model.dtype}"
    lines += ["", f"{_shape(model)}, {counted(run.epochs, 'epoch')} ({how})"]
    lines.append(f"  {_settings(run.settings)}")
    for sentences in (verdict(run), advice(model, run)):
        if sentences:
            lines.append(f"  {sentences}")

    if training is not None:
        lines += ["", f"Trained on: {training if held_out is None else training.summary}"]
    if run.validation is not None:
        lines.append(f"Validation: {run.validation}")
    if held_out is not None:
        lines.append(f"Held out:   {held_out}")
    if len(model.layers) == 1:
        lines += ["", "Equation, in the file's units", equations(model)]
    return "\n".join(lines)


def as_json(
    model: Predictor, run: Run, training: Evaluation | None, held_out: Evaluation | None
) -> dict[str, Any]:
    """The figures at the top are the held-out ones, where there are any."""
    *hidden, last = model.layers
    weights = bias = None
    if not hidden:
        weights, bias = (array.tolist() for array in model.coefficients)
    columns = model.encoding.columns
    headline = held_out or training
    return (headline.to_dict() if headline else {}) | {
        "measured_on": "held_out" if held_out else "training",
        "task": model.target.task,
        "task_guess": model.target.guess_note or None,
        "target": model.target.name,
        "training": training.to_dict() if training else None,
        "held_out": held_out.to_dict() if held_out else None,
        "columns": [{"name": c.name, "kind": c.kind, "remark": c.remark} for c in columns],
        "hidden": [layer.out_features for layer in hidden],
        "hidden_activation": hidden[0].activation if hidden else None,
        "activation": last.activation,
        "inputs": model.encoding.names,
        "weights": weights,
        "bias": bias,
        "settings": asdict(run.settings),
        "epochs": run.epochs,
        "stop": run.stop,
        "advice": advice(model, run) or None,
        "backend": run.backend,
        "log_dir": str(run.log_dir) if run.log_dir else None,
    }


def _shape(model: Predictor) -> str:
    *hidden, last = model.layers
    inputs = counted(model.layers[0].in_features, "input")
    if not hidden:
        return f"{counted(last.out_features, f'{last.activation} neuron')} with {inputs}"
    units = [counted(layer.out_features, f"{layer.activation} unit") for layer in hidden]
    outputs = counted(last.out_features, f"{last.activation} output")
    return f"A network of {', '.join([inputs, *units])} and {outputs}"


def _settings(settings: Settings) -> str:
    parts = [f"{settings.rule} rule"]
    if settings.optimizer == "lbfgs":
        parts.append("L-BFGS")
    else:
        parts += [_batches(settings.batch_size), f"lr {settings.lr:g}"]
    if settings.schedule != "constant":
        parts.append(f"{settings.schedule} schedule")
    for name in ("momentum", "weight_decay", "margin"):
        if value := getattr(settings, name):
            parts.append(f"{name.replace('_', ' ')} {value:.2g}")
    if settings.optimizer == "sgd" or settings.keep != "last":
        parts.append(f"{settings.keep} weights")
    return ", ".join(parts)


def _batches(size: int | None) -> str:
    if size is None:
        return "all rows at once"
    return "a row at a time" if size == 1 else f"batches of {size}"


def _columns(model: Predictor) -> str:
    def row(column: Column) -> list[str]:
        remark = model.target.remark if column.kind == "target" else column.remark
        return [column.name, column.kind, remark]

    columns = model.encoding.columns
    if len(columns) <= MOST_COLUMNS:
        return aligned([row(column) for column in columns])
    rows = []
    for (kind, treatment), group in groupby(columns, partial(_treatment, model.encoding.scaled)):
        alike = list(group)
        if len(alike) == 1:
            rows.append(row(alike[0]))
        else:
            names = f"{alike[0].name} to {alike[-1].name}"
            rows.append([names, kind, f"{len(alike):,} columns, {treatment}"])
    return aligned(rows)


def _treatment(scaled: bool, column: Column) -> tuple[str, str]:
    """A column's kind, and its remark without the figures."""
    if column.kind == "category":
        return column.kind, "an input for each value"
    if column.kind != "number":
        return column.kind, column.remark
    treatment = "scaled" if scaled else "as they are"
    if column.flags_missing:
        treatment += ", missing filled"
    return column.kind, treatment
