"""The commands `train`, `evaluate`, `predict` and `export`."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torch_neuron.cli.options import READING, TRAINING, AsJson, option, with_flags
from torch_neuron.cli.startup import importing_torch

if TYPE_CHECKING:
    from torch_neuron.tables.dataset import Dataset
    from torch_neuron.tables.model import TableModel
    from torch_neuron.tables.schema import Matched

INTERRUPTED = 130  # the shell's status for Ctrl-C

Data = Annotated[
    Path,
    typer.Argument(metavar="DATA", help="A CSV or TSV (also gzipped), Parquet or LIBSVM file."),
]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `train --out` wrote.")]


def _tell(notes: Iterable[str]) -> None:
    for note in notes:
        print(note, file=sys.stderr)


def check_outputs(
    out: Path | None, plot: Path | None, tables: Iterable[Path | None], resume: Path | None = None
) -> None:
    """Refuses a model or a picture that could not be saved, before the work and not after it."""
    from torch_neuron.storage import atomic

    inputs = list(filter(None, tables))
    if out:
        atomic.check_model_destination(out, inputs)
    if plot:
        from torch_neuron import plots

        atomic.check_destination(plot, inputs)
        plots.check_file(plot)
        if plot.resolve() in [path.resolve() for path in (out, resume) if path]:
            raise ValueError(f"{plot} cannot hold both the model and the picture")


def read_dataset(data: Path, options: dict[str, Any]) -> "Dataset":
    """The table to learn from. The options that describe it are taken out of `options`."""
    from torch_neuron.tables.dataset import load_dataset
    from torch_neuron.tables.options import OPTIONS, take

    with importing_torch():
        return load_dataset(data, **take(options, OPTIONS))


def _model_and_rows(
    model: Path, data: Path, reading: dict[str, Any]
) -> tuple["TableModel", "Matched"]:
    from torch_neuron.storage.metadata import load_schema

    schema = load_schema(model)
    with importing_torch():
        rows = schema.read(data, **reading)

    from torch_neuron.storage.store import load_table_model

    return load_table_model(model), rows


@with_flags(options=TRAINING)
def train(
    data: Data,
    options: dict[str, Any],
    out: Annotated[Path | None, option("MODEL", "Save the model here, after Ctrl-C too.")] = None,
    log_dir: Annotated[Path | None, option("DIR", "Log the run for TensorBoard in here.")] = None,
    plot: Annotated[
        Path | None, option("FILE", "Draw the loss by epoch, as .png, .svg or .pdf.")
    ] = None,
    resume: Annotated[Path | None, option("MODEL", "Continue this model's training.")] = None,
    validation: Annotated[Path | None, option("DATA", "Score these rows after each epoch.")] = None,
    holdout: Annotated[
        float | None, option("SHARE", "The rows to test on. Default: 0.2, or 0 under 40 rows.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train on a table, and report how the model does on held-out rows."""
    check_outputs(out, plot, [data, validation], resume)
    table = data if resume else read_dataset(data, options)

    from torch_neuron.storage import store
    from torch_neuron.tables import report
    from torch_neuron.tables.train import TableInterrupted, train_table

    earlier = store.load_table_model(resume) if resume else None
    try:
        model = train_table(
            table,
            holdout=holdout,
            validation=validation,
            resume=earlier,
            log_dir=log_dir,
            **options,
        )
    except TableInterrupted as stop:
        _tell([*stop.model.notes, f"Interrupted after {stop.run.epochs:,} epoch(s)."])
        if out:
            store.save(stop.model, out)
            done = stop.run.stop != "interrupted"
            rest = "only its held-out figures are missing" if done else "continue it with --resume"
            _tell([f"Saved the model to {out}; {rest}."])
        raise typer.Exit(INTERRUPTED) from None
    _tell(model.notes)
    if out:
        store.save(model, out)
    print(json.dumps(report.as_json(model)) if as_json else report.as_text(model), flush=True)
    _tell([f"Saved the model to {out}." if out else "To keep the model, add --out MODEL."])
    if log_dir:
        _tell([f"Logged to {model.run.log_dir}; see it with: tensorboard --logdir {log_dir}"])
    if plot:
        from torch_neuron import plots

        curve = plots.error_curve(model.run, title=data.name, ax=plots.canvas()[0])
        plots.save(curve, plot, log_dir=model.run.log_dir)


@with_flags(reading=READING)
def evaluate(model: Model, data: Data, reading: dict[str, Any], as_json: AsJson = False) -> None:
    """Score a saved model on rows that have the target."""
    loaded, rows = _model_and_rows(model, data, reading)
    result = loaded.evaluate(rows)
    _tell(result.notes)
    print(json.dumps(result.to_dict()) if as_json else result)


@with_flags(reading=READING)
def predict(model: Model, data: Data, reading: dict[str, Any]) -> None:
    """Write a CSV row with a prediction for each row of DATA."""
    from torch_neuron.tables.text import printable

    loaded, rows = _model_and_rows(model, data, reading)
    result = loaded.predict(rows)
    _tell(result.notes)
    for text in result.csv():
        if sys.stdout.isatty():
            text = "\n".join(map(printable, text.split("\n")))
        sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()


def export(
    model: Model,
    out: Annotated[Path, typer.Argument(metavar="OUT.onnx", help="The file to write.")],
    dtype: Annotated[
        str, typer.Option(metavar="float32|float64", help="The type of the graph's numbers.")
    ] = "float32",
) -> None:
    """Write a saved model as ONNX, which takes the table's own values."""
    from torch_neuron.storage import atomic, store
    from torch_neuron.storage.export import export_onnx
    from torch_neuron.tables.table import some

    atomic.check_model_destination(out, [model])
    for name, columns in export_onnx(store.load(model), out, dtype).items():
        kind = dtype if name == "inputs" else "string"
        print(f"{name}: {kind} (rows, {len(columns)}) of {some(columns, 12)}")
    _tell([f"Wrote {out}."])
