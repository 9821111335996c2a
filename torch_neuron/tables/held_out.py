"""The rows that a table's model is tested on, and the models that are trained without them."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from torch_neuron import checks
from torch_neuron.settings import Settings
from torch_neuron.tables import defaults
from torch_neuron.tables.dataset import FEWEST_TO_SPLIT, Dataset, Encoded

FOLDS = 5
MOST_TO_FOLD = 2000  # With more rows, one split gives a steady enough figure.

Split = tuple[Encoded, Encoded]  # The rows to train on, and those to test on.


def check_choice(holdout: float | None, folds: int | None) -> None:
    if holdout is not None:
        checks.number("holdout", holdout, least=0, below=1)
    if folds is not None:
        checks.whole("folds", folds, 2)
    if holdout is not None and folds is not None:
        raise ValueError("give either --folds or --holdout, not both")


def count_folds(dataset: Dataset, holdout: float | None, folds: int | None) -> int | None:
    """The number of folds to cross-validate with, or None for at most one split."""
    if folds is not None:
        dataset.check_folds(folds)
        return folds
    is_small = FEWEST_TO_SPLIT <= len(dataset.table) <= MOST_TO_FOLD
    return FOLDS if is_small and holdout is None else None


def splits(
    dataset: Dataset, holdout: float | None, folds: int | None, seed: int, dtype: str
) -> Iterable[Split]:
    """Each fold, encoded when its turn comes. Without folds, the one split, if there is one."""
    if folds is not None:
        return dataset.folds(folds, seed, dtype)
    split = dataset.split(holdout, seed, dtype)
    return [] if split is None else [split]


def recipe_like(
    final: Settings, training: Encoded, held_out_rows: int, options: dict[str, Any]
) -> defaults.Recipe:
    """A new model for the `training` rows, with the settings that the final model had.

    Defaults of its own could differ, as they go by the number of rows. Then the held-out figures
    would describe another method than the one that made the final model.
    """
    method: dict[str, Any] = {"optimizer": final.optimizer}
    if final.optimizer == "sgd":  # The recipe's weights for the rows depend on these.
        method |= {"batch_size": final.batch_size, "momentum": final.momentum}
    recipe = defaults.recipe(training, **(options | method))
    if "weight_decay" in options:
        return recipe._replace(settings=final)
    # The default is a penalty on the summed loss, so for each of fewer rows it is larger.
    rows = len(training.targets)
    weight_decay = final.weight_decay * (rows + held_out_rows) / rows
    return recipe._replace(settings=replace(final, weight_decay=weight_decay))
