"""The `separable` command."""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from torch_neuron.cli.options import COLUMNS, READING, AsJson, with_flags

if TYPE_CHECKING:
    from torch_neuron.tensors import Array

MOST_PANELS = 12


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
    if not (labels := dataset.target.labels):
        raise ValueError(
            f"the target of {path}, column {dataset.target.name!r}, holds quantities, not classes; "
            "choose another with --target, or read it as classes with --task classification"
        )
    rows, notes = dataset.encode(), list(dataset.table.notes)
    left_out = {c.name: c.remark for c in rows.encoding.columns if c.kind == "left out"}
    for column in rows.encoding.columns:
        if column.inputs and "missing" in column.remark:
            notes.append(f"Column {column.name!r} ({column.kind}): {column.remark}.")
    print(*notes, sep="\n", end="\n" * bool(notes), file=sys.stderr)
    names, word = rows.encoding.names, dataset.table.counted_in
    return Question(rows.inputs, rows.targets, labels, names, rows.lines, word, left_out)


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
        print(
            "The problem's neuron learns no bias, but the line here may have one.", file=sys.stderr
        )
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
    """Prove that a line separates the classes of a table, or that none does."""
    from torch_neuron.classroom.separability import separability

    if plot is not None:
        from torch_neuron import plots

        plots.check_file(plot)
    read = _problem if data.suffix.lower() == ".toml" else _table
    inputs, targets, labels, names, numbers, row_word, left_out = read(data, options)
    found = separability(inputs, targets)
    proofs = [
        replace(each, label=label)
        for each, label in zip(found.classes.values(), labels, strict=False)
    ] or [replace(found, label=labels[1])]
    found = replace(found, classes={p.label: p for p in proofs}) if found.classes else proofs[0]
    if as_json:
        print(json.dumps(found.to_dict(numbers) | {"inputs": names, "left_out": list(left_out)}))
    else:
        print(found.describe(names, numbers, row_word))
        for name, why in left_out.items():
            print(f"This answer leaves out column {name!r}: {why}.")

    if plot is not None:
        if len(proofs) > MOST_PANELS:
            print(f"The picture shows the first {MOST_PANELS} classes.", file=sys.stderr)
        count = min(len(proofs), MOST_PANELS)
        axes = plots.canvas(min(count, 3), -(-count // 3))
        for ax, each in zip(axes, proofs, strict=False):
            sides = ["the rest", each.label] if found.classes else labels
            plots.proof(each, inputs, feature_names=names, class_names=sides, ax=ax)
        for ax in axes[count:]:
            ax.remove()
        plots.save(axes[0], plot)
