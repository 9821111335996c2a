"""The record of a run: how it ended, its history, and all that is needed to resume it."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from torch_neuron.engines.contract import DELTA, ERROR, LOSS, MISTAKES, UPDATES, Data
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array
from torch_neuron.training.state import State
from torch_neuron.training.stopping import total_weight

FEW_WEIGHTS = 16  # up to this many get a column each in the history


@dataclass(frozen=True)
class Scores:
    """How one set of weights does on one data set."""

    loss: float  # the mean over rows
    error: float  # the worst |t − y|
    delta: float  # the worst |δ|
    updates: int  # rows whose δ is not 0
    mistakes: int | None = None  # None for a regression, like accuracy
    accuracy: float | None = None

    @classmethod
    def of(cls, tally: Array, data: Data) -> Self:
        return cls(**{name: value.item() for name, value in figures(tally, data).items()})

    def __str__(self) -> str:
        if self.accuracy is None:
            return f"loss {self.loss:.6g}, worst error {self.error:.6g}"
        return f"loss {self.loss:.6g}, accuracy {self.accuracy:.1%} ({self.mistakes:,} wrong)"


def figures(tally: Array, data: Data) -> dict[str, Array]:
    """Tallies (..., 5) under the names that users see."""
    named = {
        "loss": tally[..., LOSS] / total_weight(data),
        "error": tally[..., ERROR],
        "delta": tally[..., DELTA],
        "updates": tally[..., UPDATES].astype(np.int64),
    }
    if data.middle is not None:
        rows = data.rows if data.importance is None else np.count_nonzero(data.importance)
        named["mistakes"] = tally[..., MISTAKES].astype(np.int64)
        named["accuracy"] = (rows - tally[..., MISTAKES]) / rows
    return named


def validation_figures(tally: Array | None, data: Data | None) -> dict[str, Array]:
    if tally is None or data is None:
        return {}
    named = figures(tally, data)
    return {f"val_{name}": named[name] for name in ("loss", "error", "accuracy") if name in named}


def weight_columns(weights: Array, bias: bool) -> dict[str, Array]:
    """Weights (epochs, out, in + 1) as w1, w2, …, b; with several outputs w1_1, w2_1, …, b_1, …."""
    outputs, inputs = weights.shape[1], weights.shape[2] - 1
    if outputs * (inputs + bias) > FEW_WEIGHTS:
        return {}
    names = [f"w{j + 1}" for j in range(inputs)] + ["b"] * bias
    return {
        name + (f"_{o + 1}" if outputs > 1 else ""): weights[:, o, j]
        for o in range(outputs)
        for j, name in enumerate(names)
    }


def as_records(columns: dict[str, Array]) -> Array:
    records = np.empty(
        len(next(iter(columns.values()))), [(name, c.dtype) for name, c in columns.items()]
    )
    for name, column in columns.items():
        records[name] = column
    return records


def continued(earlier: Array, later: Array) -> Array:
    """Two histories as one; a column that only one has is NaN in the other."""
    if earlier.dtype == later.dtype:
        return np.concatenate([earlier, later])

    def column(part: Array, name: str) -> Array:
        return part[name] if name in (part.dtype.names or ()) else np.full(len(part), np.nan)

    names = dict.fromkeys((*(earlier.dtype.names or ()), *(later.dtype.names or ())))
    return as_records({n: np.concatenate([column(earlier, n), column(later, n)]) for n in names})


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What `fit` returns. `print(run)` explains it, and `fit(..., resume=run)` continues it.

    `history` is a NumPy record array with a row for each epoch, so `history["loss"]` is a curve.
    Its figures are those of the rows as training met them, each before its own update. `scores`
    and `validation` are measured afresh on the weights returned.
    """

    stop: str
    settings: Settings
    history: Array
    scores: Scores | None  # None if interrupted
    validation: Scores | None
    backend: str
    form: dict[str, Any]  # the neuron that was trained, apart from its weights
    state: State
    band: Array
    scale: Array
    log_dir: Path | None = field(default=None)

    @property
    def epochs(self) -> int:
        return int(self.state.epoch[0])

    @property
    def updates(self) -> int:
        """How many times a row had a δ other than 0."""
        return int(self.history["updates"].sum())

    def to_parts(self) -> tuple[dict[str, Array], dict[str, Any]]:
        """Named arrays and JSON values from which `from_parts` makes this run again."""
        names = list(self.history.dtype.names or ())
        arrays = {f"state.{k}": v for k, v in self.state._asdict().items() if v is not None}
        arrays |= {f"history.{name}": self.history[name] for name in names}
        arrays |= {"band": self.band, "scale": self.scale}
        facts = {"stop": self.stop, "backend": self.backend, "form": self.form, "history": names}
        for name in ("settings", "scores", "validation"):
            facts[name] = getattr(self, name) and asdict(getattr(self, name))
        return {name: np.ascontiguousarray(array) for name, array in arrays.items()}, facts

    @classmethod
    def from_parts(cls, arrays: dict[str, Array], facts: dict[str, Any]) -> Self:
        state = {k.removeprefix("state."): v for k, v in arrays.items() if k.startswith("state.")}
        return cls(
            facts["stop"],
            Settings(**facts["settings"]),
            as_records({name: arrays[f"history.{name}"] for name in facts["history"]}),
            facts["scores"] and Scores(**facts["scores"]),
            facts["validation"] and Scores(**facts["validation"]),
            facts["backend"],
            facts["form"],
            State(**state),
            arrays["band"],
            arrays["scale"],
        )

    def __repr__(self) -> str:
        return f"<Run {self.stop} after {self.epochs:,} epoch(s): {self.scores}>"

    def __str__(self) -> str:
        lines = [self.verdict]
        if self.scores is not None:
            lines.append(f"Training rows: {self.scores}.")
        if self.validation is not None:
            lines.append(f"Validation rows: {self.validation}.")
        return "\n".join([*lines, self.advice]).strip()

    @property
    def verdict(self) -> str:
        """Why the run stopped, in a sentence."""
        settings = self.settings
        after = f"after {self.epochs:,} epoch{'' if self.epochs == 1 else 's'}"
        measure = {"loss": "the loss", "error": "every error", "delta": "every δ"}[settings.goal_on]
        by_goal = settings.goal is not None and not self.state.clean[0]
        why = (
            f"{measure} is under the goal of {settings.goal:g}"
            if by_goal
            else "no row needs an update"
        )
        back = "the weights came back to an earlier state with rows still wrong"
        stuck = "δ is tiny because an output is stuck on the wrong side"
        return {
            "converged": f"Converged {after}: {why}.",
            "cycling": f"Cycling {after}: {back}.",
            "saturated": f"Saturated {after}: {stuck}.",
            "max_epochs": f"Stopped {after}, the most allowed (max_epochs).",
            "diverged": f"Diverged in epoch {self.epochs + 1:,}: the weights grow without bound. "
            "The neuron keeps its last good weights.",
            "interrupted": f"Interrupted {after}.",
        }[self.stop]

    @property
    def advice(self) -> str:
        """What to try next; empty after convergence."""
        scores, losses, rule = self.scores, self.history["loss"], self.settings.rule
        ask = (
            "separability(inputs, targets) or `torch-neuron separable` tells whether any line fits"
        )
        if self.stop == "interrupted":
            return "Resume the run to carry on from there."
        if self.stop == "diverged":
            return "Try a lower lr or momentum, or scale the inputs."
        if self.stop == "saturated":
            other = ", or rule 'logistic'" if self.form["activation"] == "sigmoid" else ""
            return f"Try smaller starting weights, scaled inputs or a lower lr{other}."
        if self.stop == "cycling":
            return f"More epochs cannot help. {ask}; keep='best' returns the best epoch."
        if self.stop == "converged" or scores is None or not self.epochs or rule == "hebb":
            return ""
        if rule not in ("perceptron", "margin") and scores.loss > 2 * losses[0]:
            return "The loss rose. Try a lower lr or momentum, or scale the inputs."
        if scores.mistakes:
            return f"Try more epochs or scaled inputs. {ask}."
        if self.settings.goal is not None:
            return "The goal is not met yet. Try more epochs, a higher lr or momentum."
        return (
            "Every row is right."
            if scores.mistakes == 0
            else "Set a goal to stop sooner, or try more epochs."
        )


class DivergenceError(ArithmeticError):
    """Training blew up. `run` ends at the last good epoch, whose weights the neuron keeps."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.run = run

    def __str__(self) -> str:
        return f"{self.run.verdict} {self.run.advice}"


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `fit`. `run` ends at the last whole epoch and can be resumed."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.run = run
