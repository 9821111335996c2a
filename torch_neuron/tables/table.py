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
    """What every reader returns, whatever the format.

    A column holds numbers, booleans, dates, durations or text without padding. A missing cell is
    null. What a column of text means is decided later, in `columns.py`.
    """

    source: str  # the file's name, for messages
    names: list[str]
    columns: list[pl.Series]
    lines: NDArray[Any]  # where each row starts in the file, from 1
    named: bool = True  # whether the names come from the file
    decimal: str | None = None  # the decimal mark, where the file shows one
    counted_in: str = "line"  # what `lines` counts: "line" or "row"
    separator: str = ""
    matrix: Any = None  # LIBSVM's features as CSR, by their index; its one column is the label
    notes: list[str] = field(default_factory=list)
    empty: Sequence[int] = ()  # the lines of the empty rows among the others
    # The columns that the file or frame declares to be a "category" or a "number", by position.
    declared: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        return f"{self.source}, {self.counted_in} {self.lines[row]}"

    def only(self, keep: NDArray[Any]) -> Self:
        """The rows where `keep` is true."""
        mask = pl.Series(keep)
        columns = [column.filter(mask) for column in self.columns]
        matrix = None if self.matrix is None else self.matrix[keep]
        return replace(self, columns=columns, lines=self.lines[keep], matrix=matrix)

    def index(self, reference: Reference) -> int:
        """The position of the column that the user named. An unknown one is refused."""
        position = find(self.names, reference)
        if position is not None:
            return position
        numbers = f"a number from 1 to {len(self.names)}"
        if not self.named:
            hint = f"it has no header, so give {numbers}"
        elif near := nearest(str(reference), self.names):
            hint = f"did you mean {near!r}?"
        else:
            hint = f"give {numbers} or one of {some(self.names, 12)}"
        raise ValueError(f"{self.source} has no column {reference!r}; {hint}")


def check_width(source: str, width: int) -> None:
    if width > MOST_COLUMNS:
        raise ValueError(f"{source} has {width:,} columns; the limit is {MOST_COLUMNS:,}")


def folded(name: str) -> str:
    """A name without the case, padding and Unicode form in which files differ."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def nearest(name: str, names: Iterable[str]) -> str | None:
    """The one of `names` that may be another spelling of `name`."""
    spellings = {folded(other): other for other in names}
    close = get_close_matches(folded(name), spellings, n=1)
    return spellings[close[0]] if close else None


def match(wanted: Iterable[str], names: Sequence[str]) -> list[int | None]:
    """The position of each wanted name: spelled exactly, or else the only one like it."""
    wanted = list(wanted)
    taken = set(wanted)
    exact = {name: j for j, name in enumerate(names)}
    alike: dict[str, int | None] = {}
    for j, name in enumerate(names):
        if name not in taken:
            key = folded(name)
            alike[key] = None if key in alike else j
    return [exact.get(name, alike.get(folded(name))) for name in wanted]


def find(names: Sequence[str], reference: Reference) -> int | None:
    """The position of a column given by name or, failing that, by its number from 1."""
    text = str(reference).strip()
    if isinstance(reference, str | tuple):  # pandas has tuples for names on several levels
        (position,) = match([text], names)
        if position is not None:
            return position
    if text.isdecimal() and 1 <= int(text) <= len(names):
        return int(text) - 1
    return None


def column_names(header: Sequence[str]) -> list[str]:
    """Names that are never empty and never the same."""
    seen: Counter[str] = Counter()
    names = []
    for number, cell in enumerate(header, 1):
        given = " ".join(cell.split()) or f"column {number}"
        name = given
        while seen[name]:
            seen[given] += 1
            name = f"{given} ({seen[given]})"
        seen[name] += 1
        names.append(name)
    return names


def words_of(name: str) -> list[str]:
    """The words of a column's name in lower case, so that RowNumber and row_number are alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+|#", folded(spaced))


def some(values: Sequence[Any], most: int = 5) -> str:
    """The first few of `values`, for a message."""
    shown = [quoted(value) if isinstance(value, str) else str(value) for value in values[:most]]
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(shown) + rest


def quoted(text: str) -> str:
    """A user's text, in quotes and cut short, for a message."""
    return repr(text if len(text) <= 60 else text[:59] + "…")


def called(name: str) -> str:
    """A column, for a message."""
    return name if re.fullmatch(r"column \d+", name) else f"column {quoted(name)}"
