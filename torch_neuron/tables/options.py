"""What a user may say about a file and its columns. Whatever is left unsaid is worked out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from torch_neuron import checks

TASKS = ("classification", "regression")
Reference = str | int  # a column's name, or its number from 1


def _listed(values: object) -> tuple[str, ...]:
    many = values if isinstance(values, Sequence) and not isinstance(values, str) else [values]
    return tuple(map(str, many))


@dataclass(frozen=True)
class Reading:
    """How a file is laid out."""

    header: bool | None = None
    skip: int | None = None  # lines above the table
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    missing: Sequence[str] = ()  # more words that mean "no value"
    literal: Sequence[str] = ()  # words such as NA that do not

    def __post_init__(self) -> None:
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(
            self.separator or "", self.separator
        )
        missing, literal = _listed(self.missing), _listed(self.literal)
        vars(self).update(separator=separator, missing=missing, literal=literal)
        if "" in literal:
            raise ValueError("literal must be a word; an empty cell is always missing")
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise ValueError(f"separator must be one character, tab or space, not {separator!r}")
        if self.skip is not None:
            checks.whole("skip", self.skip, 0)
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(f"unknown encoding {self.encoding!r}") from None


@dataclass(frozen=True)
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
        for name in ("ignore", "numbers", "categories"):
            vars(self)[name] = _listed(getattr(self, name))
        if not isinstance(self.sample_weight, Reference | None):
            raise ValueError("sample_weight must name a column; put the weights in the table")
        if self.task is not None:
            checks.choice("task", self.task, TASKS)


READING = tuple(field.name for field in fields(Reading))
OPTIONS = (*READING, *(field.name for field in fields(Roles)))


def take(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Moves those of `names` that were given out of `options`."""
    return {name: options.pop(name) for name in names if name in options}
