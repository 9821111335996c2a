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
    "optimizer": ("sgd", "lbfgs"),
    "decay_on": ("weights", "standardised"),
}

# L-BFGS takes all rows at once and finds the length of each step itself, so it needs none of these.
SGD_ONLY = ("lr", "momentum", "batch_size", "shuffle", "schedule")
# These go back to their defaults when the optimizer changes.
OF_THE_OPTIMIZER = (*SGD_ONLY, "keep", "epochs", "decay_on", "backend")
LBFGS_EPOCHS = 1000  # The most iterations, unless `epochs` is given.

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

    rule: str | None = None  # None stands for the activation's default rule.
    method: str = "manual"
    lr: float = 0.1
    momentum: float = 0.0
    epochs: int = 100
    batch_size: int | None = 1  # None stands for all rows at once.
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
    optimizer: str = "sgd"
    decay_on: str = "weights"  # Or "standardised": those that standardised inputs would have.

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
        vars(self).update(clean)  # A frozen dataclass allows no plain assignment.
        for name, valid in CHOICES.items():
            checks.choice(name, getattr(self, name), valid)
        if self.method == "autograd" and self.backend in ("numba", "triton"):
            raise ValueError(
                f"backend {self.backend!r} runs only the manual method; "
                "method 'autograd' always runs on torch"
            )
        if self.optimizer == "lbfgs":
            self._check_lbfgs()
        elif self.decay_on != "weights":
            raise ValueError(
                f"decay_on={self.decay_on!r} needs optimizer 'lbfgs'; "
                "under 'sgd', standardise the inputs yourself"
            )

    def _check_lbfgs(self) -> None:
        unused = [name for name in SGD_ONLY if getattr(self, name) != getattr(Settings, name)]
        if self.keep == "average":
            unused.append("keep")
        for name in unused:
            value = getattr(self, name)
            if value:  # batch_size=None and shuffle=False say just what L-BFGS does.
                raise ValueError(
                    f"{name}={value!r} applies only to optimizer 'sgd'; 'lbfgs' takes all rows at "
                    "once and finds the length of each step itself"
                )

    def changed(self, **changes: Any) -> Self:
        """A copy with some settings changed; a mistyped name gets the nearest valid one.

        A setting that only SGD has brings SGD with it. With another optimizer, what belonged to
        the old one goes back to its default.
        """
        for name in changes:
            checks.choice("setting", name, NAMES)
        optimizer = self.optimizer
        if any(name in changes for name in SGD_ONLY) or changes.get("keep") == "average":
            optimizer = "sgd"
        optimizer = changes.get("optimizer", optimizer)
        if optimizer == self.optimizer:
            return replace(self, **changes)

        reset = {name: getattr(Settings, name) for name in OF_THE_OPTIMIZER}
        if optimizer == "lbfgs":
            reset["epochs"] = LBFGS_EPOCHS
        if self.decay_on != Settings.decay_on:
            reset["weight_decay"] = 0.0  # On other weights, the same number is another penalty.
        reset["optimizer"] = optimizer
        return replace(self, **(reset | changes))


NAMES = tuple(field.name for field in fields(Settings))
