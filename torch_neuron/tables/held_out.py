"""Chooses the rows that a table's model is tested on: one share of them, or each fold in turn."""

from collections.abc import Iterable

from torch_neuron import checks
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
    rows = len(dataset.table)
    if folds is not None and folds > rows:
        raise ValueError(f"{dataset.table.source} has {rows:,} rows, too few for {folds:,} folds")
    if folds is None and holdout is None and FEWEST_TO_SPLIT <= rows <= MOST_TO_FOLD:
        return FOLDS
    return folds


def splits(
    dataset: Dataset, holdout: float | None, folds: int | None, seed: int, dtype: str
) -> Iterable[Split]:
    """Each fold, encoded when its turn comes. Without folds, the one split, if there is one."""
    if folds is not None:
        return dataset.folds(folds, seed, dtype)
    split = dataset.split(holdout, seed, dtype)
    return [] if split is None else [split]
