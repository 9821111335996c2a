"""What a user may say about a file, its columns and its model. The rest is worked out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any

from torch_neuron import checks
from torch_neuron.settings import NAMES

TASKS = ("classification", "regression")
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
MOST_UNITS = 100_000  # in one hidden layer
Reference = str | int  # a column's name, or its number from 1


def _as_words(values: object) -> tuple[str, ...]:
    """One value or several, as a tuple of text."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        return tuple(str(value) for value in values)
    return (str(values),)


@dataclass
class Reading:
    """How a file is laid out."""

    header: bool | None = None
    skip: int | None = None  # lines above the table
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    missing: Sequence[str] = ()  # more words that mean "no value"
    literal: Sequence[str] = ()  # words such as NA that do not
    sheet: str | None = None  # of a workbook, by name or number; or a part of an npz file

    def __post_init__(self) -> None:
        self.missing = _as_words(self.missing)
        self.literal = _as_words(self.literal)
        if self.sheet is not None:
            self.sheet = str(self.sheet)
        if "" in self.literal:
            raise ValueError("literal must be a word; an empty cell is always missing")
        if self.separator is not None:
            self.separator = SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(self.separator.encode()) != 1 or self.separator in '"\r\n':
                raise ValueError(
                    f"separator must be one character, tab or space, not {self.separator!r}"
                )
        if self.skip is not None:
            checks.whole("skip", self.skip, 0)
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(f"unknown encoding {self.encoding!r}") from None


@dataclass
class Roles:
    """What to do with the columns."""

    target: Reference | None = None  # None: the last column
    task: str | None = None
    ignore: Sequence[Reference] = ()
    numbers: Sequence[Reference] = ()
    categories: Sequence[Reference] = ()
    scale: bool = True
    sample_weight: Reference | None = None  # the column that says how much each row counts

    def __post_init__(self) -> None:
        self.ignore = _as_words(self.ignore)
        self.numbers = _as_words(self.numbers)
        self.categories = _as_words(self.categories)
        if not isinstance(self.sample_weight, Reference | None):
            raise ValueError("sample_weight must name a column; put the weights in the table")
        if self.task is not None:
            checks.choice("task", self.task, TASKS)


@dataclass(frozen=True)
class Expected:
    """What is known of a table before it is read, from the user's options or from a model."""

    # The columns that keep their text even where it looks like numbers. None is the last one.
    as_text: Sequence[Reference | None] = ()
    mentioned: Sequence[str] = ()  # the columns that the user has named
    # Only a model knows the rest.
    names: Sequence[str] = ()
    words: frozenset[str] = frozenset()  # its categories and labels
    named: bool = True  # whether its training file had a header
    marks: str = ""  # that file's separator and decimal mark


READING = tuple(field.name for field in fields(Reading))
OPTIONS = (*READING, *(field.name for field in fields(Roles)))
NEURON_OPTIONS = ("activation", "bias", "threshold", "fire_at_threshold", "gain", "device")
MODEL_OPTIONS = (*NEURON_OPTIONS, "hidden", "hidden_activation", "class_weight")


def check_options(options: dict[str, Any]) -> dict[str, Any]:
    """The options that say something. An unknown one, or an absurd network, is refused."""
    for name in options:
        checks.choice("option", name, (*OPTIONS, *MODEL_OPTIONS, "dtype", *NAMES))
    sizes = checks.hidden_sizes(options.get("hidden"))
    if max(sizes, default=0) > MOST_UNITS:
        raise ValueError(
            f"a hidden layer of {max(sizes):,} units passes the limit of {MOST_UNITS:,}"
        )
    checks.weight_count(sum(inputs * outputs for inputs, outputs in pairwise(sizes)))
    given = {name: value for name, value in options.items() if value is not None}
    if "batch_size" in options:
        given["batch_size"] = options["batch_size"]  # Here None says something: all rows.
    return given


def take(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Move those of `names` that were given out of `options`."""
    return {name: options.pop(name) for name in names if name in options}
