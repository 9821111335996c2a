"""What a table's model is and how it did, as text and as JSON values."""

from dataclasses import asdict
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from torch_neuron.rules import RULES
from torch_neuron.tables.table import counted
from torch_neuron.tables.text import aligned, printable

if TYPE_CHECKING:
    from torch_neuron.tables.model import TableModel
    from torch_neuron.training.run import Run

MOST_COLUMNS = 25  # with more, neighbours that were treated alike share a line
MOST_TERMS, MOST_EQUATIONS, WIDTH = 12, 10, 96


def columns(model: "TableModel") -> str:
    listed = [
        [c.name, c.kind, model.target.remark if c.kind == "target" else c.remark]
        for c in model.encoding.columns
    ]
    if len(listed) <= MOST_COLUMNS:
        return aligned(listed)
    rows = []
    for (kind, remark), group in groupby(listed, lambda row: (row[1], _gist(row[1], row[2]))):
        first, *rest = group
        span = f"{first[0]} to {rest[-1][0]}" if rest else ""
        rows.append([span, kind, f"{len(rest) + 1:,} columns, {remark}"] if rest else first)
    return aligned(rows)


def _gist(kind: str, remark: str) -> str:
    """A remark without its figures."""
    if kind == "category":
        return "an input for each value"
    if kind != "number":
        return remark
    return ("scaled" if "scaled" in remark else "as they are") + ", missing filled" * (
        "missing" in remark
    )


def equations(model: "TableModel") -> str:
    """The neuron in the file's own units; of many terms, those that move it most."""
    encoding, target, activation = model.encoding, model.target, model.neuron.activation
    weights, constants = model.coefficients
    # Far from zero, as years are, a term and the constant nearly cancel and need more digits.
    digits = 4 + int(np.log10(max(1, np.abs(encoding.centre / encoding.scale).max() / 3)))
    sides = [f"[{target.name} = {label}]" for label in target.labels[-target.outputs :]]
    if activation == "sigmoid" and target.outputs == 1:
        sides = [f"P({target.name} = {target.labels[1]})"]
    most = MOST_TERMS if target.outputs <= 3 else MOST_TERMS // 2
    lines = []
    for side, weight, constant in zip(
        sides[:MOST_EQUATIONS] or [target.name], weights, constants, strict=False
    ):
        shown = np.arange(len(weight))
        if len(weight) > most:
            shown = np.argsort(-np.abs(weight * encoding.scale), kind="stable")[:most]
        terms = [f"{constant + 0:.{digits}g}"]
        for j in shown:
            sign = "-" if weight[j] < 0 else "+"
            terms.append(f"{sign} {abs(weight[j]):.{digits}g}*{encoding.names[j]}")
        if rest := len(weight) - len(shown):
            terms.append(f"+ {counted(rest, 'smaller term')}")
        if activation != "identity":
            terms[0], terms[-1] = f"{activation}({terms[0]}", f"{terms[-1]})"
        lines.append(f"  {printable(side)} =")
        for term in map(printable, terms):
            if len(lines[-1]) + len(term) >= WIDTH:
                lines.append("     ")
            lines[-1] += f" {term}"
    if len(sides) > MOST_EQUATIONS:
        lines.append(f"  and {len(sides) - MOST_EQUATIONS:,} more")
    return "\n".join(lines)


def _ending(run: "Run") -> str:
    """Why the run stopped and what to try, in the command's terms."""
    settings, ask = run.settings, "`torch-neuron separable` tells whether any line fits."
    if run.stop == "cycling":
        return f"{run.verdict}\n  More epochs cannot help. {ask}"
    if run.stop == "max_epochs" and not run.advice.startswith("The loss"):
        if settings.goal is None and not RULES[str(settings.rule)].on_mistakes:
            return ""  # using up the epochs is how such a run is meant to end
        if run.scores is not None and run.scores.mistakes:
            return f"{run.verdict}\n  It did not converge. Try more --epochs; {ask}"
    return f"{run.verdict} {run.advice}".rstrip()


def as_text(model: "TableModel") -> str:
    run, neuron, settings = model.run, model.neuron, model.run.settings
    batch = {1: "a row at a time", None: "all rows at once"}.get(
        settings.batch_size, f"batches of {settings.batch_size}"
    )
    extras = (name for name in ("momentum", "weight_decay", "margin") if getattr(settings, name))
    how = [f"{settings.rule} rule", batch, f"lr {settings.lr:g}"]
    how += [f"{name.replace('_', ' ')} {getattr(settings, name):.2g}" for name in extras]
    neurons = counted(neuron.out_features, f"{neuron.activation} neuron")
    guess = f"  {model.target.guess_note}\n" if model.target.guess else ""
    lines = [
        f"Columns\n{columns(model)}\n{guess}",
        f"{neurons} with {counted(neuron.in_features, 'input')}, {counted(run.epochs, 'epoch')} "
        f"({settings.method}, on {run.backend}, in {run.form['dtype']})",
        f"  {', '.join(how)}, {settings.keep} weights",
    ]
    if ending := _ending(run):
        lines.append(f"  {ending}")
    if model.training is not None:
        figures = model.training.summary if model.held_out else model.training
        lines.append(f"\nTrained on: {figures}")
    if run.validation is not None:
        lines.append(f"Validation: {run.validation}")
    if model.held_out is not None:
        lines.append(f"Held out:   {model.held_out}")
    return "\n".join([*lines, f"\nEquation, in the file's units\n{equations(model)}"])


def as_json(model: "TableModel") -> dict[str, Any]:
    """The headline figures are the held-out ones, where there are any."""
    weights, constants = model.coefficients
    headline, run = model.held_out or model.training, model.run
    return (headline.to_dict() if headline else {}) | {
        "measured_on": "held_out" if model.held_out else "training",
        "task": model.target.task,
        "task_guess": model.target.guess_note or None,
        "target": model.target.name,
        "training": model.training and model.training.to_dict(),
        "held_out": model.held_out and model.held_out.to_dict(),
        "columns": [
            {"name": c.name, "kind": c.kind, "remark": c.remark} for c in model.encoding.columns
        ],
        "activation": model.neuron.activation,
        "inputs": model.encoding.names,
        "weights": weights.tolist(),
        "bias": constants.tolist(),
        "settings": asdict(run.settings),
        "epochs": run.epochs,
        "stop": run.stop,
        "backend": run.backend,
        "log_dir": run.log_dir and str(run.log_dir),
        "notes": list(model.notes),
    }
