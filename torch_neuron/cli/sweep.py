"""The `sweep` command."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torch_neuron.cli.options import TRAINING, AsJson, option, with_flags
from torch_neuron.cli.output import check_outputs, tell, tensorboard_hint
from torch_neuron.cli.tables import Data, read_dataset, train_and_save
from torch_neuron.settings import GRID

if TYPE_CHECKING:
    from torch_neuron.training.trials import Sweep

MOST_VALUES = 1_000_000


def _values(text: str) -> Any:
    return Annotated[list[str] | None, option("LIST", text)]


AXES = {
    "lr": _values("0.01,0.1 or LOW:HIGH:COUNT, in equal ratios. Default: seven, around train's."),
    "momentum": _values("0,0.9 or LOW:HIGH:COUNT, in equal steps. Default: 0,0.5,0.9."),
    "weight_decay": _values("0,0.01 or LOW:HIGH:COUNT, in equal ratios. Default: train's."),
    "seed": _values("1,2,3 or FIRST:LAST. Default: 0:2."),
}
SHARED_BY_TRIALS = {name: flag for name, flag in TRAINING.items() if name not in GRID}


@with_flags(axes=AXES, options=SHARED_BY_TRIALS)
def sweep(
    data: Data,
    axes: dict[str, list[str]],
    options: dict[str, Any],
    fresh_weights: Annotated[
        bool,
        typer.Option(
            "--fresh-weights", help="Random starting weights for each seed, as a network has."
        ),
    ] = False,
    holdout: Annotated[float | None, option("SHARE", "The rows to rank on. Default: 0.2.")] = None,
    validation: Annotated[Path | None, option("DATA", "Rank on these rows instead.")] = None,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="Rows of the table to print.")] = 10,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every trial as CSV.")] = False,
    as_json: AsJson = False,
    out: Annotated[
        Path | None, option("MODEL", "Train the best trial on all rows; save it.")
    ] = None,
    plot: Annotated[Path | None, option("FILE", "Draw the lr by momentum heat map.")] = None,
    log_dir: Annotated[Path | None, option("DIR", "Log the best trials for TensorBoard.")] = None,
    log_name: Annotated[str | None, option("NAME", "The sweep's name in TensorBoard.")] = None,
    log_best: Annotated[int, typer.Option(metavar="N", help="How many trials to log.")] = 20,
) -> None:
    """Train a grid of settings on a table, and rank them."""
    if as_csv and as_json:
        raise ValueError("choose one of --csv and --json")
    check_outputs([data, validation], out=out, plot=plot, log_dir=log_dir)
    grid: dict[str, Any] = {name: _parse(name, ",".join(texts)) for name, texts in axes.items()}
    if options.get("device") == "cuda" and "LOCAL_RANK" in os.environ:
        options["device"] = f"cuda:{os.environ['LOCAL_RANK']}"  # torchrun: a GPU for each rank
    dataset = read_dataset(data, options)

    from torch_neuron.tables.sweep import sweep_table
    from torch_neuron.training.ranks import join

    result, notes = sweep_table(
        dataset,
        holdout=holdout,
        validation=validation,
        fresh_weights=fresh_weights or None,
        log_dir=log_dir,
        log_name=log_name,
        log_best=log_best,
        **options,
        **grid,
    )
    if join().rank > 0:  # Under torchrun, only the first process reports.
        return

    # The files are written before anything is printed, and the ranking is printed in any case.
    try:
        if out:
            train_and_save(
                dataset, out, holdout=0, **(options | _best_settings(result, validation))
            )
        if plot:
            _draw(result, plot)
    finally:
        tell(*notes)
        if as_csv:
            print(result.to_csv().rstrip(), flush=True)
        elif as_json:
            print(result.to_json(), flush=True)
        else:
            print(result.summary(top), flush=True)
    if out:
        tell(f"Trained trial {result.best_trial['trial']}'s settings on all rows; saved to {out}.")
    if result.log_dir:
        tell(f"Logged to {result.log_dir}. {tensorboard_hint(result.log_dir.parent)}")


def _best_settings(result: "Sweep", validation: Path | None) -> dict[str, Any]:
    """The options of `train_table` that repeat the best trial."""
    best, shared = result.best_trial, result.settings
    options = {name: best[name] for name in GRID}
    # The defaults of these depend on the number of rows, which is about to grow.
    for name in ("optimizer", "keep", "batch_size", "schedule"):
        options[name] = getattr(shared, name)
    if shared.patience is not None and validation is not None:
        options["validation"] = validation
    elif shared.patience is not None:
        # The rows that the trial watched are now among those to train on.
        options |= {"patience": None, "epochs": best["epochs"]}
    return options


def _draw(result: "Sweep", path: Path) -> None:
    from torch_neuron import plots

    figure = result.ranked_by[0]
    lrs, momenta, values = result.heat()
    (ax,) = plots.canvas()
    plots.heat_map(lrs, momenta, values, label=figure, log="loss" in figure, ax=ax)
    plots.save(ax, path)


def _parse(name: str, text: str) -> Sequence[float]:
    """The values of one setting, from a list or a range as the user typed it."""
    try:
        if name == "seed":
            return _seeds(text)
        return _numbers(text, equal_ratios=name != "momentum")
    except ValueError:
        forms = {"seed": "FIRST:LAST", "momentum": "LOW:HIGH:COUNT"}
        form = forms.get(name, "LOW:HIGH:COUNT above 0")
        raise ValueError(
            f"--{name.replace('_', '-')} takes numbers with commas between them, or {form} "
            f"(at most {MOST_VALUES:,} values), not {text!r}"
        ) from None


def _seeds(text: str) -> Sequence[int]:
    if ":" not in text:
        return [int(part) for part in text.split(",")]
    first, last = text.split(":")
    return range(int(first), int(last) + 1)


def _numbers(text: str, equal_ratios: bool) -> list[float]:
    import numpy as np

    if ":" not in text:
        return [float(part) for part in text.split(",")]
    first, last, how_many = text.split(":")
    low, high, count = float(first), float(last), int(how_many)
    if not 0 < count <= MOST_VALUES:
        raise ValueError("too few or too many values")
    if equal_ratios and low * high <= 0:
        raise ValueError("equal ratios never reach or pass 0")
    values = np.geomspace(low, high, count) if equal_ratios else np.linspace(low, high, count)
    # Six digits, so that a value in the table can be typed again exactly.
    return [float(f"{value:.6g}") for value in values]
