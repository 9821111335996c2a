"""The typed description of a model, which a model file holds as JSON beside its tensors.

msgspec checks what is read against these annotations, and against those of `Encoding`, `Column`,
`Target`, `Evaluation`, `Settings` and `Scores`. So a field that is added to one of those, with a
default, is stored and checked without a change here. `__post_init__` checks what a type cannot say.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import msgspec

from torch_neuron import checks
from torch_neuron.rules import RULES
from torch_neuron.settings import Settings
from torch_neuron.tables.columns import NO_INPUTS, Column
from torch_neuron.tables.encoding import Encoding
from torch_neuron.tables.evaluation import Evaluation
from torch_neuron.tables.target import Target
from torch_neuron.training.history import Scores
from torch_neuron.training.stopping import STOPS


@dataclass(frozen=True)
class Form:
    """A layer apart from its weights: the arguments of `Neuron`, which checks their values."""

    in_features: int
    out_features: int
    activation: str
    threshold: float
    fire_at_threshold: bool
    gain: float
    bias: bool
    dtype: Literal["float64", "float32", "float16", "bfloat16"]


@dataclass(frozen=True)
class Layer(Form):
    frozen: list[Literal["weight", "bias"]]


@dataclass(frozen=True)
class RunFacts:
    """A `Run` apart from its arrays."""

    stop: str
    backend: str
    layers: list[Form]  # The layers as they were trained.
    history: list[str]  # The names of the history's columns.
    settings: Settings
    scores: Scores | None
    validation: Scores | None
    planned: int  # The epoch at which the run was to end.

    def __post_init__(self) -> None:
        checks.whole("planned", self.planned, 0)
        checks.choice("stop", self.stop, STOPS)
        checks.choice("rule", self.settings.rule, RULES)
        require(bool(self.layers), "the run has no layers")
        for name in ("epoch", "loss", "updates"):
            require(name in self.history, f"the run's history lacks the column {name!r}")
        for scores in (self.scores, self.validation):
            if scores is not None and scores.accuracy is not None:
                require(scores.mistakes is not None, "the run has an accuracy without mistakes")


@dataclass(frozen=True)
class Table:
    """What a `TableModel` knows of the table that it learned from."""

    encoding: Encoding | None  # None for a LIBSVM file, whose encoding is in tensors
    sparse: bool  # Whether a LIBSVM file's inputs stay sparse.
    target: Target
    missing: tuple[str, ...]
    training: Evaluation | None
    held_out: Evaluation | None
    needs_float64: bool | None
    class_weight: str | dict[str, float] | None = None
    scaled: bool = True  # Whether a LIBSVM file's features were scaled.

    def __post_init__(self) -> None:
        _check_target(self.target)
        if self.encoding is not None:
            _check_columns(self.encoding.columns, self.target)
            marks = self.encoding.marks
            require(marks.isascii() and marks[1:] in ("", ".", ","), "the table's marks are wrong")
        for evaluation in (self.training, self.held_out):
            if evaluation is not None:
                _check_evaluation(evaluation)


@dataclass(frozen=True)
class Description:
    layers: list[Layer]  # The output layer is the last. A single neuron is a list of one.
    network: bool  # False for a `Neuron` that stands in no `Sequential`.
    run: RunFacts | None
    table: Table | None

    def __post_init__(self) -> None:
        require(bool(self.layers), "the model has no layers")
        require(self.network or len(self.layers) == 1, "a neuron has only one layer")
        require(self.table is None or self.run is not None, "the table's model has no run")


def to_json(description: Description) -> bytes:
    # Python's own json is used for the text because it keeps a loss that is infinite or NaN.
    values = msgspec.to_builtins(description, enc_hook=lambda number: number.item())
    return json.dumps(values).encode()


def validated(values: Any) -> Description:
    """The description that JSON values stand for. A `ValueError` names the first wrong one."""
    try:
        return msgspec.convert(values, Description)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    except (OverflowError, SystemError):  # msgspec before 0.22 fails so on a huge whole number.
        raise ValueError("a number is out of range") from None


def require(condition: bool, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _check_words(words: Sequence[str], what: str) -> None:
    require(len(set(words)) == len(words), f"two of {what} are the same")
    "".join(words).encode()  # JSON can hold half a character, for which this raises a ValueError.


def _check_numbers(part: Column | Target) -> None:
    for field in fields(part):
        value = getattr(part, field.name)
        if isinstance(value, float):
            require(math.isfinite(value), f"the {field.name} of {part.name!r} is {value}")
    is_usable = part.scale > 0 and math.isfinite(part.centre / part.scale)
    require(is_usable, f"the scale of {part.name!r} is {part.scale}")


def _check_target(target: Target) -> None:
    _check_numbers(target)
    require(len(target.labels) != 1, "the target has a single label")
    _check_words(target.labels, "the labels")
    classes = set(target.classes.tolist())
    require(len(classes) == len(target.labels), f"the labels are not of type {target.label_type}")


def _check_columns(columns: Sequence[Column], target: Target) -> None:
    _check_words([column.name for column in columns], "the columns' names")
    targets = [column.name for column in columns if column.kind == "target"]
    require(targets == [target.name], "the target is not one of the columns")
    for column in columns:
        checks.choice("kind of column", column.kind, ("number", "date", "category", *NO_INPUTS))
        _check_numbers(column)
        is_category = column.kind == "category"
        require(is_category == bool(column.levels), f"the levels of {column.name!r} are wrong")
        _check_words(column.levels, f"the levels of {column.name!r}")


def _check_evaluation(evaluation: Evaluation) -> None:
    if evaluation.labels is None:
        figures = [evaluation.rmse, evaluation.mae]
    else:
        figures = [evaluation.accuracy, evaluation.baseline, evaluation.balanced_accuracy]
        classes = len(evaluation.labels)
        lengths = [len(row) for row in evaluation.confusion or []]
        require(lengths == [classes] * classes, "a confusion table does not match its labels")
    require(None not in figures, "a reported figure is missing")
