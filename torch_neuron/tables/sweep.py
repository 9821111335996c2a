"""`sweep_table`: a sweep on a file's training rows, ranked on rows that it did not train on."""

from dataclasses import asdict
from typing import Any

from torch_neuron.settings import GRID
from torch_neuron.tables import defaults
from torch_neuron.tables.dataset import load_dataset
from torch_neuron.tables.options import OPTIONS, take
from torch_neuron.tables.predictor import Predictor
from torch_neuron.training.sweep import sweep
from torch_neuron.training.trials import Sweep

SWEEP_OPTIONS = ("fresh_weights", "log_dir", "log_best", "distributed", "progress")
LR_FACTORS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)  # times the lr that `train_table` would choose


def sweep_table(
    data: Any,
    target: str | int | None = None,
    *,
    holdout: float | None = None,
    validation: Any = None,
    **options: Any,
) -> tuple[Sweep, list[str]]:
    """The sweep, and notes on the table. The options are those of `train_table` and `sweep`.

    Unless listed, there are seven values of lr, the momenta 0, 0.5 and 0.9, and three seeds.
    Trials are ranked on the `validation` table, or else on a share `holdout` of the rows.
    """
    if holdout and validation is not None:
        raise ValueError("give either a validation table or a share to hold out, not both")
    own = take(options, (*GRID, *SWEEP_OPTIONS))
    dataset = load_dataset(data, target, **take(options, OPTIONS))
    dtype = defaults.precision(dataset, options.pop("dtype", None))
    notes = list(dataset.table.notes)
    split = dataset.split(holdout, 0, dtype) if validation is None else None
    rows, held = split or (dataset.encode(dtype), None)
    neuron, targets, settings, sample_weight = defaults.recipe(rows, **options)
    if validation is not None:
        reader = Predictor(rows.encoding, rows.target, dataset.reading.missing, neuron)
        held, more = reader.encode(validation, **asdict(dataset.reading))
        notes += more
    if held is not None:
        own["validation"] = held.inputs, defaults.targets_for(neuron, held)
    judged = "them" if held is None else f"{len(held.targets):,} others"
    notes.append(f"Each trial trains on {len(targets):,} rows and is ranked on {judged}.")
    if not rows.target.labels and dataset.scale:
        notes.append("Losses and errors are in standard deviations of the target.")
    lrs = [float(f"{settings.lr * factor:.2g}") for factor in LR_FACTORS]
    chosen: dict[str, Any] = (
        asdict(settings) | {"lr": lrs, "momentum": [0, 0.5, 0.9], "seed": range(3)} | own
    )
    return sweep(neuron, rows.inputs, targets, sample_weight=sample_weight, **chosen), notes
