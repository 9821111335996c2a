"""The settings of a training run, with their defaults and limits. Importing this loads no torch."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self

from torch_neuron import checks

# What lr is multiplied by in an epoch, from the epochs done so far and those planned in all.
SCHEDULES: dict[str, Callable[[Any, int], Any]] = {
    "constant": lambda done, planned: 1.0,
    "linear": lambda done, planned: 1 - done / planned,
    "exponential": lambda done, planned: 0.01 ** (done / planned),
    "inverse": lambda done, planned: 1 / (1 + done),
}

CHOICES = {
    "method": ("manual", "autograd"),
    "keep": ("last", "best", "average"),
    "goal_on": ("loss", "error", "delta"),
    "backend": ("auto", "torch", "numba", "triton"),
    "schedule": tuple(SCHEDULES),
}

# The settings that may differ between the trials of a sweep, each with its check.
GRID: dict[str, Callable[[object], float]] = {
    "lr": partial(checks.number, "lr", above=0),
    "momentum": partial(checks.number, "momentum", least=0, below=1),
    "weight_decay": partial(checks.number, "weight_decay", least=0),
    "seed": partial(checks.whole, "seed", least=0),
}


@dataclass(frozen=True)
class Settings:
    """How to train. Impossible values raise `ValueError`."""

    rule: str | None = None  # None: the activation's default
    method: str = "manual"
    lr: float = 0.1
    momentum: float = 0.0
    epochs: int = 100
    batch_size: int | None = 1  # None: all rows at once
    shuffle: bool = True
    seed: int = 0
    weight_decay: float = 0.0
    margin: float = 0.0
    keep: str = "last"
    goal: float | None = None
    goal_on: str = "loss"
    backend: str = "auto"
    schedule: str = "constant"
    patience: int | None = None  # Stop after this many epochs with no better validation score.

    def __post_init__(self) -> None:
        clean: dict[str, object] = {name: GRID[name](getattr(self, name)) for name in GRID}
        clean["epochs"] = checks.whole("epochs", self.epochs, 0)
        clean["shuffle"] = checks.flag("shuffle", self.shuffle)
        clean["margin"] = checks.number("margin", self.margin, least=0)
        if self.batch_size is not None:
            clean["batch_size"] = checks.whole("batch_size", self.batch_size, 1)
        if self.goal is not None:
            clean["goal"] = checks.number("goal", self.goal, least=0)
        if self.patience is not None:
            clean["patience"] = checks.whole("patience", self.patience, 1)
        vars(self).update(clean)
        for name, valid in CHOICES.items():
            checks.choice(name, getattr(self, name), valid)
        if self.method == "autograd" and self.backend in ("numba", "triton"):
            raise ValueError(
                f"backend {self.backend!r} runs only the manual method; "
                "method 'autograd' always runs on torch"
            )

    def changed(self, **changes: Any) -> Self:
        """A copy with some settings changed; a mistyped name gets the nearest valid one."""
        for name in changes:
            checks.choice("setting", name, NAMES)
        return replace(self, **changes)


NAMES = tuple(field.name for field in fields(Settings))
