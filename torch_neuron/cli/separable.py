"""The `separable` command."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from torch_neuron.cli.options import COLUMNS, READING, AsJson, with_flags

MOST_PANELS = 12


@with_flags(options=READING | COLUMNS, without=("scale",))
def separable(
    data: Annotated[Path, typer.Argument(help="The table.", metavar="DATA")],
    options: dict[str, Any],
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the proof: .png, .svg or .pdf.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Prove that a line separates the classes of a table, or that none does."""
    from torch_neuron.classroom.separability import separability
    from torch_neuron.tables.dataset import load_dataset

    if plot is not None:
        from torch_neuron import plots

        plots.check_file(plot)
    dataset = load_dataset(data, scale=False, **options)
    if not (labels := dataset.target.labels):
        raise ValueError(
            f"the target of {data}, column {dataset.target.name!r}, holds quantities, not classes; "
            "choose another with --target, or read it as classes with --task classification"
        )
    rows, notes = dataset.encode(), list(dataset.table.notes)
    left_out = {c.name: c.remark for c in rows.encoding.columns if c.kind == "left out"}
    for column in rows.encoding.columns:
        if column.inputs and "missing" in column.remark:
            notes.append(f"Column {column.name!r} ({column.kind}): {column.remark}.")
    print(*notes, sep="\n", end="\n" * bool(notes), file=sys.stderr)

    found, names = separability(rows.inputs, rows.targets), rows.encoding.names
    proofs = [
        replace(each, label=label)
        for each, label in zip(found.classes.values(), labels, strict=False)
    ] or [replace(found, label=labels[1])]
    found = replace(found, classes={p.label: p for p in proofs}) if found.classes else proofs[0]
    if as_json:
        print(json.dumps(found.to_dict(rows.lines) | {"inputs": names, "left_out": list(left_out)}))
    else:
        print(found.describe(names, rows.lines, dataset.table.counted_in))
        for name, why in left_out.items():
            print(f"This answer leaves out column {name!r}: {why}.")

    if plot is not None:
        if len(proofs) > MOST_PANELS:
            print(f"The picture shows the first {MOST_PANELS} classes.", file=sys.stderr)
        count = min(len(proofs), MOST_PANELS)
        axes = plots.canvas(min(count, 3), -(-count // 3))
        for ax, each in zip(axes, proofs, strict=False):
            sides = ["the rest", each.label] if found.classes else labels
            plots.proof(each, rows.inputs, feature_names=names, class_names=sides, ax=ax)
        for ax in axes[count:]:
            ax.remove()
        plots.save(axes[0], plot)
