"""How predictions compare with the truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from torch_neuron.tables.table import counted
from torch_neuron.tables.text import aligned

MOST_SHOWN = 20  # classes in a printed confusion table


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Figures on some rows. Those of the other task are None."""

    rows: int
    accuracy: float | None = None
    baseline: float | None = None  # the accuracy of always naming these rows' commonest class
    balanced_accuracy: float | None = None  # the mean of each class's own accuracy
    labels: Sequence[str] | None = None
    confusion: list[list[int]] | None = None  # [true class][predicted class]
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None  # None also when the truth is the same in every row
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, truth: NDArray[Any], predicted: NDArray[Any], labels: Sequence[str]) -> Self:
        """From class indices or, without labels, from numbers."""
        rows, count = len(truth), len(labels)
        if not labels:
            errors = predicted - truth
            mse = float(np.mean(errors**2))
            r2 = 1 - mse / float(truth.var()) if np.ptp(truth) else None
            return cls(rows, rmse=mse**0.5, mae=float(np.abs(errors).mean()), r2=r2)
        table = np.bincount(truth * count + predicted, minlength=count**2).reshape(count, count)
        sizes, right = table.sum(1), table.diagonal()
        balanced = float(np.mean(right[sizes > 0] / sizes[sizes > 0]))
        accuracy, baseline = int(right.sum()) / rows, int(sizes.max()) / rows
        return cls(rows, accuracy, baseline, balanced, list(labels), table.tolist())

    def to_dict(self) -> dict[str, Any]:
        """The figures of this task, ready for JSON."""
        classes = ("accuracy", "baseline", "balanced_accuracy", "labels", "confusion")
        names = ("rmse", "mae", "r2") if self.labels is None else classes
        return {name: getattr(self, name) for name in ("rows", *names)}

    @property
    def summary(self) -> str:
        rows = counted(self.rows, "row")
        if self.labels is None:
            r2 = "" if self.r2 is None else f", R² {self.r2:.4f}"
            return f"{rows}, RMSE {self.rmse:.4g}, mean absolute error {self.mae:.4g}{r2}"
        return (
            f"{rows}, accuracy {self.accuracy:.1%} (majority-class baseline {self.baseline:.1%}), "
            f"balanced accuracy {self.balanced_accuracy:.1%}"
        )

    def __str__(self) -> str:
        if self.labels is None or self.confusion is None or len(self.labels) > MOST_SHOWN:
            return self.summary
        rows = [["true \\ predicted", *self.labels]]
        rows += [[a, *map(str, row)] for a, row in zip(self.labels, self.confusion, strict=True)]
        return f"{self.summary}\n{aligned(rows, numbers=True)}"
