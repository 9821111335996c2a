"""The `separable` command."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from torch_neuron.cli.options import COLUMNS, READING, AsJson, with_flags
from torch_neuron.cli.output import check_outputs, tell

if TYPE_CHECKING:
    from torch_neuron.classroom.separability import Separability
    from torch_neuron.tensors import Array

MOST_PANELS = 12
PANELS_ACROSS = 3


class Question(NamedTuple):
    """What is asked of `separability`, and the file's own names for its parts."""

    inputs: Any
    targets: Any
    labels: Sequence[object]  # of off and on, or of each class or output
    names: list[str]  # of the inputs
    numbers: "Sequence[int] | Array"  # of the rows
    row_word: str
    left_out: dict[str, str]  # why, by column


def _table(path: Path, options: dict[str, Any]) -> Question:
    from torch_neuron.tables.dataset import load_dataset

    dataset = load_dataset(path, scale=False, **options)
    labels = dataset.target.labels
    if not labels:
        raise ValueError(
            f"the target of {path}, column {dataset.target.name!r}, holds quantities, not classes; "
            "choose another with --target, or read it as classes with --task classification"
        )
    rows = dataset.encode()
    tell(*dataset.table.notes)
    left_out = {}
    for column in rows.encoding.columns:
        if column.kind == "left out":
            left_out[column.name] = column.remark
        elif column.inputs and "missing" in column.remark:
            tell(f"Column {column.name!r} ({column.kind}): {column.remark}.")
    return Question(
        inputs=rows.inputs,
        targets=rows.targets,
        labels=labels,
        names=rows.encoding.names,
        numbers=rows.lines,
        row_word=dataset.table.counted_in,
        left_out=left_out,
    )


def _problem(path: Path, options: dict[str, Any]) -> Question:
    import numpy as np

    from torch_neuron.classroom.problem import read_problem
    from torch_neuron.network import neurons_of
    from torch_neuron.training.data import prepare

    if options:
        flag = next(iter(options)).replace("_", "-")
        raise ValueError(f"--{flag} is for tables, and {path} is a problem file")
    given = read_problem(path)
    neurons = neurons_of(given["neuron"])
    data = prepare(given["neuron"], given["inputs"], given["targets"])
    if data.targets is None or data.cutoff is None:
        raise ValueError(f"{path} has no targets that are classes, so there is nothing to separate")
    if neurons[-1].bias is None:
        tell("The problem's neuron learns no bias, but the line here may have one.")
    outputs = neurons[-1].out_features
    names = [f"x{i + 1}" for i in range(neurons[0].in_features)]
    labels = [f"output {o + 1}" for o in range(outputs)] if outputs > 1 else ["off", "on"]
    on = data.targets == np.arange(outputs) if data.classes else data.targets > data.cutoff
    return Question(data.inputs, on, labels, names, range(1, data.rows + 1), "row", {})


@with_flags(options=READING | COLUMNS, without=("scale",))
def separable(
    data: Annotated[Path, typer.Argument(help="The table, or a problem file.", metavar="DATA")],
    options: dict[str, Any],
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the proof: .png, .svg or .pdf.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Prove whether a line can separate the classes."""
    from torch_neuron.classroom.separability import separability

    check_outputs([data], plot=plot)
    is_problem = data.suffix.lower() == ".toml"
    question = _problem(data, options) if is_problem else _table(data, options)
    found = _labelled(separability(question.inputs, question.targets), question.labels)
    if plot is not None:  # The picture comes first, so that a closed pipe cannot cost it.
        _draw(found, question, plot)
    if as_json:
        facts = found.to_dict(question.numbers)
        facts["inputs"] = question.names
        facts["left_out"] = list(question.left_out)
        print(json.dumps(facts))
    else:
        print(found.describe(question.names, question.numbers, question.row_word))
        for name, why in question.left_out.items():
            print(f"This answer leaves out column {name!r}: {why}.")


def _labelled(found: "Separability", labels: Sequence[object]) -> "Separability":
    """The answer with the file's own labels in place of the classes' numbers."""
    if not found.classes:
        return replace(found, label=labels[1])
    classes = {}
    for label, proof in zip(labels, found.classes.values(), strict=True):
        classes[label] = replace(proof, label=label)
    return replace(found, classes=classes)


def _draw(found: "Separability", question: Question, path: Path) -> None:
    from torch_neuron import plots

    proofs = list(found.classes.values()) or [found]
    if len(proofs) > MOST_PANELS:
        tell(f"The picture shows the first {MOST_PANELS} classes.")
        proofs = proofs[:MOST_PANELS]
    columns = min(len(proofs), PANELS_ACROSS)
    axes = plots.canvas(columns, math.ceil(len(proofs) / columns))
    for ax, proof in zip(axes, proofs, strict=False):
        sides = ["the rest", proof.label] if found.classes else question.labels
        plots.proof(proof, question.inputs, feature_names=question.names, class_names=sides, ax=ax)
    for unused in axes[len(proofs) :]:
        unused.remove()
    plots.save(axes[0], path)
