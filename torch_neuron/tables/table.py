"""A table in memory, and finding its columns by the names that people type."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, Self

import polars as pl
from numpy.typing import NDArray

from torch_neuron.tables.options import Reference

MOST_COLUMNS = 100_000


@dataclass(frozen=True, eq=False)
class Table:
    source: str  # the file's name, for messages
    names: list[str]
    columns: list[pl.Series]  # numbers, dates, or text without padding; a missing cell is null
    lines: NDArray[Any]  # where each row starts in the file, from 1
    named: bool = True  # the names come from the file
    decimal: str | None = None  # the decimal mark, where the file shows one
    counted_in: str = "line"
    separator: str = ""
    matrix: Any = None  # LIBSVM's features as CSR, by their index; its one column is the label
    notes: list[str] = field(default_factory=list)
    empty: Sequence[int] = ()  # the lines of the empty rows among the others

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{self.source}, {self.counted_in} {self.lines[row]}"

    def only(self, keep: NDArray[Any]) -> Self:
        """The rows where `keep` is true."""
        mask, matrix = pl.Series(keep), None if self.matrix is None else self.matrix[keep]
        columns = [column.filter(mask) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[keep], matrix=matrix)

    def index(self, reference: Reference) -> int:
        if (found := find(self.names, reference)) is not None:
            return found
        count = f"a number from 1 to {len(self.names)}"
        if not self.named:
            hint = f"it has no header, so give {count}"
        elif near := nearest(str(reference), self.names):
            hint = f"did you mean {near!r}?"
        else:
            hint = f"give {count} or one of {some(self.names, 12)}"
        raise ValueError(f"{self.source} has no column {reference!r}; {hint}")


def folded(name: str) -> str:
    """A name without the case, padding and Unicode form in which files differ."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def nearest(name: str, names: Iterable[str]) -> str | None:
    """The one of `names` that may be another spelling of `name`."""
    spellings = {folded(other): other for other in names}
    return next((spellings[near] for near in get_close_matches(folded(name), spellings, 1)), None)


def match(wanted: Iterable[str], names: Sequence[str]) -> list[int | None]:
    """The position of each wanted name: spelled exactly, or else the only one like it."""
    wanted = list(wanted)
    exact, taken = {name: j for j, name in enumerate(names)}, set(wanted)
    free = [(folded(name), j) for j, name in enumerate(names) if name not in taken]
    counts = Counter(key for key, _ in free)
    alike = {key: j for key, j in free if counts[key] == 1}
    return [exact.get(name, alike.get(folded(name))) for name in wanted]


def find(names: Sequence[str], reference: Reference) -> int | None:
    """The position of a column given by name or, failing that, by its number from 1."""
    text = str(reference).strip()
    found = match([text], names)[0] if isinstance(reference, str) else None
    if found is None and text.isdecimal() and 1 <= int(text) <= len(names):
        return int(text) - 1
    return found


def column_names(header: Sequence[str]) -> list[str]:
    """Names that are never empty and never the same."""
    seen: Counter[str] = Counter()
    names = []
    for j, cell in enumerate(header, 1):
        name = first = " ".join(cell.split()) or f"column {j}"
        while seen[name]:
            seen[first] += 1
            name = f"{first} ({seen[first]})"
        seen[name] += 1
        names.append(name)
    return names


def some(values: Sequence[Any], most: int = 5) -> str:
    """The first few of `values`, for a message."""
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(quoted(v) if isinstance(v, str) else str(v) for v in values[:most]) + rest


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:59] + "…")


def called(name: str) -> str:
    """A column, for a message."""
    return name if re.fullmatch(r"column \d+", name) else f"column {quoted(name)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
