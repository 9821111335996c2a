"""The record of a run: how it ended, its history, and all that is needed to resume it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch_neuron.checks import counted
from torch_neuron.neuron import Neuron
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array, dtype_name
from torch_neuron.training.history import Scores
from torch_neuron.training.snapshots import Snapshots
from torch_neuron.training.state import State
from torch_neuron.training.summary import Summary


def form_of(neuron: Neuron) -> dict[str, Any]:
    """The arguments that make a `Neuron` like this one, apart from its weights."""
    names = "in_features", "out_features", "activation", "threshold", "fire_at_threshold", "gain"
    form = {name: getattr(neuron, name) for name in names}
    return form | {"bias": neuron.bias is not None, "dtype": dtype_name(neuron.weight.dtype)}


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
    scores: Scores | None  # None if the run was interrupted.
    validation: Scores | None
    backend: str
    layers: list[dict[str, Any]]  # The `form_of` each layer that was trained, the output last.
    state: State
    initial: Array  # (1, params): the parameters that the run first started from.
    scale: Array  # (1,): what divergence is measured against.
    planned: int  # The epoch at which the run was to end, and its schedule with it.
    log_dir: Path | None = None
    snapshots: Snapshots | None = None  # For pictures. A model file does not hold them.

    @property
    def epochs(self) -> int:
        return int(self.state.epoch[0])

    @property
    def updates(self) -> int:
        """How many times a row had a δ other than 0."""
        return int(self.history["updates"].sum())

    @property
    def summary(self) -> Summary:
        # The starting weights had no error above the scale, and so no loss above `worst_start`.
        error = float(self.scale[0])
        worst_start = self.layers[-1]["out_features"] * (error * error + 2 * error)
        return Summary(
            stop=self.stop,
            epochs=self.epochs,
            settings=self.settings,
            scores=self.scores,
            first_loss=float(self.history["loss"][0]) if len(self.history) else None,
            overshot=bool(self.history["loss"].max(initial=0) > worst_start),
            clean=bool(self.state.clean[0]),
            activation=self.layers[-1]["activation"],
            has_hidden=len(self.layers) > 1,
        )

    @property
    def verdict(self) -> str:
        """Why the run stopped, in a sentence."""
        return self.summary.verdict

    @property
    def advice(self) -> str:
        """What to try next, if anything."""
        return self.summary.advice

    def __repr__(self) -> str:
        return f"<Run {self.stop} after {counted(self.epochs, 'epoch')}: {self.scores}>"

    def __str__(self) -> str:
        lines = [self.verdict]
        if self.scores is not None:
            lines.append(f"Training rows: {self.scores}.")
        if self.validation is not None:
            lines.append(f"Validation rows: {self.validation}.")
        return "\n".join([*lines, self.advice]).strip()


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
