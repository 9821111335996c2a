"""`sweep_table`: a sweep on a file's training rows, ranked on rows that it did not train on."""

from dataclasses import asdict
from typing import Any

from torch_neuron.settings import GRID
from torch_neuron.tables import defaults
from torch_neuron.tables.dataset import load_dataset
from torch_neuron.tables.options import OPTIONS, check_options, take
from torch_neuron.tables.predictor import Predictor
from torch_neuron.tables.requests import name_for_log
from torch_neuron.training.sweep import sweep
from torch_neuron.training.trials import Sweep

SWEEP_OPTIONS = ("fresh_weights", "log_dir", "log_name", "log_best", "distributed", "progress")
LR_FACTORS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)  # These multiply the lr that SGD gets by default.
MOMENTA = (0, 0.5, 0.9)
SEEDS = range(3)


def sweep_table(
    data: Any,
    target: str | int | None = None,
    *,
    holdout: float | None = None,
    validation: Any = None,
    **options: Any,
) -> tuple[Sweep, list[str]]:
    """The sweep, and notes on the table. The options are those of `train_table` and `sweep`.

    Unless listed, there are seven values of lr, the momenta 0, 0.5 and 0.9, and three seeds. Each
    seed gives a network its own starting weights. Trials are ranked on the `validation` table, or
    else on a share `holdout` of the rows.
    """
    if holdout and validation is not None:
        raise ValueError("give either a validation table or a share to hold out, not both")
    asked = take(options, (*GRID, *SWEEP_OPTIONS))
    options = check_options(options)
    if options.pop("optimizer", "sgd") not in ("sgd", "auto"):
        raise ValueError("a sweep compares the settings of SGD, so its optimizer must be 'sgd'")

    dataset = load_dataset(data, target, **take(options, OPTIONS))
    if asked.get("log_dir") is not None and asked.get("log_name") is None:
        asked["log_name"] = f"sweep {name_for_log(dataset.files, dataset.options | options)}"
    dtype = defaults.precision(dataset, options.pop("dtype", None), options.get("device"))
    split = dataset.split(holdout, 0, dtype) if validation is None else None
    rows, held_out = split or (dataset.encode(dtype), None)
    recipe = defaults.recipe(rows, optimizer="sgd", **options)
    model = Predictor(rows.encoding, rows.target, dataset.reading.missing, recipe.neuron)

    notes = list(dataset.table.notes)
    if validation is not None:
        held_out, more_notes = model.encode(validation, **asdict(dataset.reading))
        notes += more_notes
    judged = "them" if held_out is None else f"{len(held_out.targets):,} others"
    notes.append(f"Each trial trains on {len(rows.targets):,} rows and is ranked on {judged}.")
    if rows.sample_weight is not None and held_out is not None:
        notes.append("The rows' weights count in training, but not in the ranking.")
    if not rows.target.labels and dataset.scale:
        notes.append("Losses and errors are in standard deviations of the target.")

    chosen = asdict(recipe.settings)
    chosen["lr"] = [float(f"{recipe.settings.lr * factor:.2g}") for factor in LR_FACTORS]
    chosen["momentum"] = MOMENTA
    chosen["seed"] = SEEDS
    chosen["fresh_weights"] = len(model.layers) > 1
    chosen |= {name: value for name, value in asked.items() if value is not None}
    if held_out is not None:
        chosen["validation"] = held_out.inputs, defaults.targets_for(recipe.neuron, held_out)
    result = sweep(
        recipe.neuron, rows.inputs, recipe.targets, sample_weight=recipe.sample_weight, **chosen
    )
    return result, notes
