"""The commands `train`, `evaluate`, `predict` and `export`."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torch_neuron.checks import counted
from torch_neuron.cli.options import READING, TRAINING, AsJson, option, with_flags
from torch_neuron.cli.output import check_outputs, tell, tensorboard_hint

if TYPE_CHECKING:
    from torch_neuron.tables.dataset import Dataset
    from torch_neuron.tables.model import TableModel

INTERRUPTED = 130  # the shell's status for Ctrl-C

Data = Annotated[
    Path,
    typer.Argument(metavar="DATA", help="CSV, xlsx, Parquet, ARFF, JSONL, npy, npz or LIBSVM."),
]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `train --out` wrote.")]


@with_flags(options=TRAINING)
def train(
    data: Data,
    options: dict[str, Any],
    out: Annotated[Path | None, option("MODEL", "Save the model here, after Ctrl-C too.")] = None,
    log_dir: Annotated[Path | None, option("DIR", "Log the run for TensorBoard in here.")] = None,
    log_name: Annotated[str | None, option("NAME", "The run's name in TensorBoard.")] = None,
    plot: Annotated[
        Path | None, option("FILE", "Draw the loss by epoch, as .png, .svg or .pdf.")
    ] = None,
    resume: Annotated[Path | None, option("MODEL", "Continue this model's training.")] = None,
    validation: Annotated[Path | None, option("DATA", "Score these rows after each epoch.")] = None,
    holdout: Annotated[
        float | None, option("SHARE", "Test on this share. Default: 0.2, for over 2,000 rows.")
    ] = None,
    folds: Annotated[
        int | None, option("K", "Test by cross-validation. Default: 5, for 40 to 2,000 rows.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train on a table, and test on held-out rows."""
    check_outputs([data, validation], out=out, plot=plot, log_dir=log_dir)
    # A resumed model reads the table its own way.
    table = data if resume else read_dataset(data, options)

    from torch_neuron.storage.store import load_table_model

    earlier = load_table_model(resume) if resume else None
    model = train_and_save(
        table,
        out,
        holdout=holdout,
        folds=folds,
        validation=validation,
        resume=earlier,
        log_dir=log_dir,
        log_name=log_name,
        **options,
    )
    # The picture comes first, as printing can fail. The report is printed even if drawing fails.
    try:
        if plot:
            _draw(model, data.name, plot)
    finally:
        tell(*model.notes)
        print(json.dumps(model.to_dict()) if as_json else model.report(), flush=True)
        tell(f"Saved the model to {out}." if out else "To keep the model, add --out MODEL.")
    if log_dir:
        tell(f"Logged to {model.run.log_dir}. {tensorboard_hint(log_dir)}")


def read_dataset(data: Path, options: dict[str, Any]) -> "Dataset":
    """The table to learn from. The options that describe it are taken out of `options`.

    A million rows take as long to read as torch does to import, so a second thread imports what
    training needs meanwhile. After a small table, it is stopped before it comes to numba.
    """
    from torch_neuron.tables.dataset import load_dataset
    from torch_neuron.tables.options import OPTIONS, check_options, take

    check_options(options)
    thread = ThreadPoolExecutor(1)
    try:
        for module in ("torch", "torch_neuron.tables.train", "torch_neuron.engines.cpu.engine"):
            thread.submit(import_module, module)
        return load_dataset(data, **take(options, OPTIONS))
    finally:
        thread.shutdown(cancel_futures=True)


def _draw(model: "TableModel", title: str, path: Path) -> None:
    from torch_neuron import plots

    (ax,) = plots.canvas()
    plots.error_curve(model.run, title=title, ax=ax)
    plots.save(ax, path, log_dir=model.run.log_dir)


def train_and_save(data: Any, out: Path | None, **options: Any) -> "TableModel":
    """Train a model and save it before anything is printed, since printing can fail.

    After Ctrl-C, save the epochs that are complete and end the command.
    """
    from torch_neuron.storage.store import save
    from torch_neuron.tables.train import TableInterrupted, train_table

    try:
        model = train_table(data, **options)
    except TableInterrupted as stop:
        notes = [*stop.model.notes, f"Interrupted after {counted(stop.run.epochs, 'epoch')}."]
        if out:
            save(stop.model, out)
            if stop.run.stop == "interrupted":
                notes.append(f"Saved the model to {out}; continue it with --resume.")
            else:
                notes.append(f"Saved the model to {out}; only its figures are incomplete.")
        tell(*notes)
        raise typer.Exit(INTERRUPTED) from None
    except KeyboardInterrupt:
        tell("Interrupted before an epoch was complete, so nothing is saved.")
        raise typer.Exit(INTERRUPTED) from None
    if out:
        save(model, out)
    return model


@with_flags(reading=READING)
def evaluate(model: Model, data: Data, reading: dict[str, Any], as_json: AsJson = False) -> None:
    """Score a saved model on rows that have the target."""
    from torch_neuron.storage.store import load_table_model

    result = load_table_model(model).evaluate(data, **reading)
    tell(*result.notes)
    print(json.dumps(result.to_dict()) if as_json else result)


@with_flags(reading=READING)
def predict(
    model: Model,
    data: Data,
    reading: dict[str, Any],
    copy: Annotated[
        list[str] | None,
        typer.Option(
            "--with", metavar="COL,COL", help="Copy these columns beside the predictions."
        ),
    ] = None,
) -> None:
    """Write a CSV row with a prediction for each row of DATA."""
    from torch_neuron.storage.store import load_table_model
    from torch_neuron.tables.text import printable

    result = load_table_model(model).predict(data, copy=copy or (), **reading)
    tell(*result.notes)
    for text in result.csv():
        if sys.stdout.isatty():  # A label must not act as a command to the terminal.
            text = "\n".join(printable(line) for line in text.split("\n"))
        sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()


def export(
    model: Model,
    out: Annotated[Path, typer.Argument(metavar="OUT.onnx", help="The file to write.")],
    dtype: Annotated[
        str | None,
        option("float32|float64", "Default: float32, unless that would change predictions."),
    ] = None,
) -> None:
    """Write a saved model as ONNX."""
    from torch_neuron.storage.export import export_onnx, needs_float64
    from torch_neuron.storage.store import load
    from torch_neuron.tables.table import some

    loaded = load(model)
    exported = export_onnx(loaded, out, dtype)
    for name, columns in exported.items():
        kind = exported.dtype if name == "inputs" else "string"
        print(f"{name}: {kind} (rows, {len(columns)}) of {some(columns, 12)}")
    if needs_float64(loaded):
        tell("This model needs float64: the seven digits of float32 would change its predictions.")
    tell(f"Wrote {out}, in {exported.dtype}.")
