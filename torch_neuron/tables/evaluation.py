"""How predictions compare with the truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from torch_neuron.checks import counted
from torch_neuron.tables.text import aligned, printable
from torch_neuron.tensors import Array

MOST_SHOWN = 20  # The most classes in a printed confusion table.

# Each figure's name in a report, and how its number is written there.
FIGURES = {
    "accuracy": ("accuracy", ".1%"),
    "balanced_accuracy": ("balanced accuracy", ".1%"),
    "log_loss": ("log loss", ".4f"),
    "auc": ("AUC", ".4f"),
    "precision": ("precision", ".1%"),
    "recall": ("recall", ".1%"),
    "f1": ("F1", ".1%"),
    "rmse": ("RMSE", ".4g"),
    "mae": ("mean absolute error", ".4g"),
    "r2": ("R²", ".4f"),
}
OF_NUMBERS = ("rmse", "mae", "r2")
OF_CLASSES = ("accuracy", "baseline", "balanced_accuracy", "labels", "confusion", "log_loss")
OF_TWO_CLASSES = ("auc", "precision", "recall", "f1")


class Outcomes(NamedTuple):
    """All that the figures need to know of some rows. Each array has one value for each row."""

    truth: Array  # Class indices, or numbers in the file's units, like `predicted`.
    predicted: Array
    weight: Array | None = None
    log_loss: Array | None = None  # −log of the probability that the true class was given.
    score: Array | None = None  # With two classes, how strongly the model favours the second.

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        fields = []
        for arrays in zip(*parts, strict=True):
            fields.append(None if arrays[0] is None else np.concatenate(arrays))
        return cls._make(fields)


@dataclass(frozen=True)
class Folds:
    """The mean and the standard deviation of each figure over the folds of a cross-validation."""

    count: int
    mean: dict[str, float]
    sd: dict[str, float]

    def __str__(self) -> str:
        parts = []
        for name, (words, style) in FIGURES.items():
            if name in self.mean and name in self.sd:
                parts.append(f"{words} {self.mean[name]:{style}} ± {self.sd[name]:{style}}")
        lines = [", ".join(parts[:3]), ", ".join(parts[3:])]
        return "\n  ".join([f"Mean ± sd of {self.count:,} folds:", *filter(None, lines)])


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Figures on some rows. One that does not apply, or would divide by zero, is None."""

    rows: int
    accuracy: float | None = None
    baseline: float | None = None  # The accuracy of always naming these rows' commonest class.
    balanced_accuracy: float | None = None  # The mean of each class's own accuracy.
    labels: Sequence[str] | None = None
    confusion: list[list[int | float]] | None = None  # [true class][predicted class]
    log_loss: float | None = None
    auc: float | None = None  # This and the next three take the second of two labels as positive.
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    weighted: bool = False  # Whether each row counts by its sample weight.
    folds: Folds | None = None  # If there are folds, the figures above pool their rows.
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, outcomes: Outcomes, labels: Sequence[str]) -> Self:
        """The figures for classes with these labels or, without labels, for a number."""
        figures = _figures(outcomes, len(labels))
        if labels:
            figures["labels"] = list(labels)
            figures["confusion"] = _confusion(outcomes, len(labels)).tolist()
        return cls(len(outcomes.truth), weighted=outcomes.weight is not None, **figures)

    @classmethod
    def of_folds(cls, folds: Sequence[Outcomes], labels: Sequence[str]) -> Self:
        """The figures of all the folds' rows together, and how they vary from fold to fold."""
        each = [_figures(fold, len(labels)) for fold in folds if _has_weight(fold)]
        mean, sd = {}, {}
        for name in FIGURES:
            values = [figures[name] for figures in each if figures.get(name) is not None]
            if len(values) > 1:
                mean[name] = float(np.mean(values))
                sd[name] = float(np.std(values, ddof=1))
        pooled = cls.of(Outcomes.joined(folds), labels)
        return replace(pooled, folds=Folds(len(folds), mean, sd))

    def to_dict(self) -> dict[str, Any]:
        """The figures of this task, ready for JSON."""
        names: tuple[str, ...] = OF_NUMBERS
        if self.labels is not None:
            names = OF_CLASSES + OF_TWO_CLASSES if len(self.labels) == 2 else OF_CLASSES
        values = {name: getattr(self, name) for name in ("rows", *names, "weighted")}
        if self.folds is not None:
            values["folds"] = vars(self.folds).copy()
        return values

    @property
    def summary(self) -> str:
        """The main figures, in one line."""
        rows = counted(self.rows, "weighted row" if self.weighted else "row")
        if self.labels is None:
            return f"{rows}, {self._written(*OF_NUMBERS)}"
        accuracy = f"{self._written('accuracy')} (majority-class baseline {self.baseline:.1%})"
        return f"{rows}, {accuracy}, {self._written('balanced_accuracy')}"

    def _written(self, *names: str) -> str:
        parts = []
        for name in names:
            words, style = FIGURES[name]
            value = getattr(self, name)
            if value is not None:
                parts.append(f"{words} {value:{style}}")
        return ", ".join(parts)

    def __str__(self) -> str:
        lines = [self.summary]
        more = [self._written("log_loss", "auc")]
        if self.labels and (positive := self._written("precision", "recall", "f1")):
            more.append(f"for '{printable(self.labels[-1])}': {positive}")
        if any(more):
            lines.append("  " + "; ".join(filter(None, more)))
        if self.labels and self.confusion and len(self.labels) <= MOST_SHOWN:
            rows = [["true \\ predicted", *self.labels]]
            for label, counts in zip(self.labels, self.confusion, strict=True):
                rows.append([label, *map(written_count, counts)])
            lines.append(aligned(rows, numbers=True))
        if self.folds is not None:
            lines.append(str(self.folds))
        return "\n".join(lines)


def written_count(count: float) -> str:
    """A number of rows, or the sum of their weights."""
    return str(count) if isinstance(count, int) else f"{count:.6g}"


def _has_weight(outcomes: Outcomes) -> bool:
    return outcomes.weight is None or bool(outcomes.weight.any())


def _figures(outcomes: Outcomes, classes: int) -> dict[str, Any]:
    if not _has_weight(outcomes):
        raise ValueError("every row to be scored has the weight 0")
    if outcomes.weight is not None:
        # No figure depends on the unit of the weights, and in this one no sum overflows.
        outcomes = outcomes._replace(weight=outcomes.weight / outcomes.weight.max())
    return _figures_of_classes(outcomes, classes) if classes else _figures_of_numbers(outcomes)


def _figures_of_numbers(outcomes: Outcomes) -> dict[str, Any]:
    truth, weight = outcomes.truth, outcomes.weight
    error = outcomes.predicted - truth
    mean_square = float(np.average(error**2, weights=weight))
    figures = {"rmse": mean_square**0.5, "mae": float(np.average(abs(error), weights=weight))}
    deviation = truth - np.average(truth, weights=weight)
    variance = float(np.average(deviation**2, weights=weight))
    truth_that_counts = truth if weight is None else truth[weight > 0]
    if variance > 0 and np.ptp(truth_that_counts) > 0:
        figures["r2"] = 1 - mean_square / variance
    return figures


def _figures_of_classes(outcomes: Outcomes, classes: int) -> dict[str, Any]:
    confusion = _confusion(outcomes, classes)
    # For each class: the rows that are in it, that the model puts in it, and that are both.
    actual, named, right = confusion.sum(1), confusion.sum(0), confusion.diagonal()

    present = actual > 0
    figures = {
        "accuracy": _share(right.sum(), actual.sum()),
        "baseline": _share(actual.max(), actual.sum()),
        "balanced_accuracy": float(np.mean(right[present] / actual[present])),
    }
    if outcomes.log_loss is not None:
        figures["log_loss"] = float(np.average(outcomes.log_loss, weights=outcomes.weight))
    if outcomes.score is not None:
        figures["auc"] = _auc(outcomes.truth, outcomes.score, outcomes.weight)
        figures["precision"] = _share(right[1], named[1])
        figures["recall"] = _share(right[1], actual[1])
        figures["f1"] = _share(2 * right[1], named[1] + actual[1])
    return figures


def _auc(truth: Array, score: Array, weight: Array | None) -> float | None:
    """The chance that a positive row scores above a negative one, with a tie counting half."""
    positives, positive_weight = _by_score(truth == 1, score, weight)
    negatives, negative_weight = _by_score(truth == 0, score, weight)
    weight_of_first = np.append(0.0, negative_weight.cumsum())  # Of the first 0, 1, 2… negatives.
    below = weight_of_first[np.searchsorted(negatives, positives, side="left")]
    below_or_tied = weight_of_first[np.searchsorted(negatives, positives, side="right")]
    pairs_won = (positive_weight * (below + below_or_tied) / 2).sum()
    return _share(pairs_won, positive_weight.sum() * weight_of_first[-1])


def _by_score(is_chosen: Array, score: Array, weight: Array | None) -> tuple[Array, Array]:
    """The scores and the weights of the chosen rows, from the lowest score to the highest."""
    score = score.compress(is_chosen)
    if weight is None:
        return np.sort(score), np.ones(len(score))
    order = np.argsort(score)
    return score[order], weight.compress(is_chosen)[order]


def _confusion(outcomes: Outcomes, classes: int) -> Array:
    cell = outcomes.truth.astype(np.int64) * classes + outcomes.predicted
    return np.bincount(cell, outcomes.weight, classes**2).reshape(classes, classes)


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 0 else None
