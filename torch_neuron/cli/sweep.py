"""The `sweep` command."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from torch_neuron.cli.options import TRAINING, AsJson, option, with_flags
from torch_neuron.cli.tables import Data, check_outputs, read_dataset
from torch_neuron.settings import GRID

MOST_VALUES = 1_000_000


def _values(text: str) -> Any:
    return Annotated[list[str] | None, option("LIST", text)]


AXES = {
    "lr": _values("0.01,0.1 or LOW:HIGH:COUNT, in equal ratios. Default: seven, around train's."),
    "momentum": _values("0,0.9 or LOW:HIGH:COUNT, in equal steps. Default: 0,0.5,0.9."),
    "weight_decay": _values("0,0.01 or LOW:HIGH:COUNT, in equal ratios. Default: train's."),
    "seed": _values("1,2,3 or FIRST:LAST. Default: 0:2."),
}


def _parse(name: str, text: str) -> Sequence[float]:
    import numpy as np

    try:
        if ":" not in text:
            return [(int if name == "seed" else float)(part) for part in text.split(",")]
        if name == "seed":
            first, last = map(int, text.split(":"))
            return range(first, last + 1)
        low, high, count = text.split(":")
        if not 0 < int(count) <= MOST_VALUES or (
            name != "momentum" and float(low) * float(high) <= 0
        ):
            raise ValueError
        spread = np.linspace if name == "momentum" else np.geomspace
        # Six digits, so that a value in the table can be typed again exactly.
        return [float(f"{value:.6g}") for value in spread(float(low), float(high), int(count))]
    except ValueError:
        form = {"seed": "FIRST:LAST", "momentum": "LOW:HIGH:COUNT"}.get(
            name, "LOW:HIGH:COUNT above 0"
        )
        raise ValueError(
            f"--{name.replace('_', '-')} takes numbers with commas between them, or {form} "
            f"(at most {MOST_VALUES:,} values), not {text!r}"
        ) from None


@with_flags(axes=AXES, options={k: v for k, v in TRAINING.items() if k not in GRID})
def sweep(
    data: Data,
    axes: dict[str, list[str]],
    options: dict[str, Any],
    fresh_weights: Annotated[
        bool, typer.Option("--fresh-weights", help="Random starting weights for each seed.")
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
    log_best: Annotated[int, typer.Option(metavar="N", help="How many trials to log.")] = 20,
) -> None:
    """Train a grid of lr, momentum, weight decay and seed on a table, and rank the trials."""
    if as_csv and as_json:
        raise ValueError("choose one of --csv and --json")
    check_outputs(out, plot, [data, validation])
    grid: dict[str, Any] = {name: _parse(name, ",".join(texts)) for name, texts in axes.items()}
    if options.get("device") == "cuda" and "LOCAL_RANK" in os.environ:
        options["device"] = f"cuda:{os.environ['LOCAL_RANK']}"  # torchrun: a GPU for each rank
    dataset = read_dataset(data, options)

    from torch_neuron.tables.sweep import sweep_table
    from torch_neuron.training.ranks import join

    own: dict[str, Any] = {"fresh_weights": fresh_weights, "log_dir": log_dir, "log_best": log_best}
    result, notes = sweep_table(
        dataset, holdout=holdout, validation=validation, **options | own | grid
    )
    if join().rank:
        return
    print(*notes, sep="\n", file=sys.stderr)
    print(
        result.to_csv().rstrip() if as_csv else result.to_json() if as_json else result.summary(top)
    )
    if log_dir:
        print(f"See the best trials with: tensorboard --logdir {result.log_dir}", file=sys.stderr)
    if plot:
        from torch_neuron import plots

        label = result.ranked_by[0]
        picture = plots.heat_map(
            *result.heat(), label=label, log="loss" in label, ax=plots.canvas()[0]
        )
        plots.save(picture, plot)
    if out:
        from torch_neuron.storage import store
        from torch_neuron.tables.train import train_table

        best = result.best_trial
        shared = {name: getattr(result.settings, name) for name in ("keep", "batch_size")}
        model = train_table(
            dataset, holdout=0, **options | shared | {name: best[name] for name in GRID}
        )
        store.save(model, out)
        print(
            f"Trained trial {best['trial']}'s settings on all rows; saved to {out}.",
            file=sys.stderr,
        )
