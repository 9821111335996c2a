"""Tells titles, the header and the rows of data apart, among the first records of a file."""

import re
from collections import Counter
from itertools import pairwise, zip_longest
from typing import NamedTuple, Self

from torch_neuron.tables.cells import DASHES, MISSING, NO_NUMBER
from torch_neuron.tables.options import Expected, Reading
from torch_neuron.tables.records import Record, is_numberlike
from torch_neuron.tables.table import folded, quoted

MOST_WIDE_TITLES = 10
NO_VALUE = frozenset({*MISSING, *NO_NUMBER})
UNITS = re.compile(r"[-=–]*|\[.*\]|\(\D*\)")  # a rule under the header, or units such as [kg]


class RowPattern(NamedTuple):
    """What a row of data looks like: the columns that hold numbers, or words that repeat."""

    numeric: list[int]
    words: dict[int, set[str]]

    @classmethod
    def of(cls, rows: list[list[str]]) -> Self:
        pattern = cls([], {})
        for j, column in enumerate(zip_longest(*rows, fillvalue="")):
            values = [cell for cell in column if cell not in MISSING]
            if _share_of_numbers(values) > 0.5:
                pattern.numeric.append(j)
            elif 0 < len(set(values)) <= len(values) / 2:
                pattern.words[j] = set(values)
        return pattern

    def fits(self, row: list[str]) -> dict[int, bool]:
        """For each of these columns, whether the row's cell is like the others."""
        numbers = {j: is_numberlike(row[j]) for j in self.numeric if j < len(row)}
        words = {j: row[j] in seen for j, seen in self.words.items() if j < len(row)}
        return numbers | words


def _share_of_numbers(cells: list[str]) -> float:
    return sum(map(is_numberlike, cells)) / len(cells) if cells else 0.0


def has_header(source: str, head: list[Record], reading: Reading, expected: Expected) -> bool:
    """Whether the first of these records names the columns."""
    if reading.header is not None:
        return reading.header
    first = head[0]
    if expected.names and (answer := _by_the_models_words(first, expected)) is not None:
        return answer
    if len(head) == 1:
        return not expected.names and not any(map(is_numberlike, first.cells))

    rows = [record.cells for record in head[1:] if len(record.cells) >= len(first.cells)]
    others = [row for row in rows if row != first.cells]
    if len(first.cells) > 1 and len(others) >= 0.75 * len(rows):
        rows = others  # files that were joined have their header again
    answer = _by_the_rows_below(source, first, rows, reading) if rows else None
    return expected.named if answer is None else answer


def _by_the_models_words(first: Record, expected: Expected) -> bool | None:
    """A header has the model's names, and a row its categories. None: this line has neither."""
    names = set(map(folded, expected.names))
    cells = set(map(folded, first.cells))
    found = cells & names
    if len(found) > len(names) / 2:
        return True
    if any(not is_numberlike(name) for name in found - expected.words):
        return True
    if any(not is_numberlike(word) for word in cells & expected.words):
        return False
    return False if NO_VALUE.issuperset(first.cells) else None


def _by_the_rows_below(
    source: str, first: Record, rows: list[list[str]], reading: Reading
) -> bool | None:
    """Names are words above columns of numbers. None: all is text, and none of it is repeated."""
    no_value = {*NO_VALUE, *reading.missing}
    words = []  # the first line's words that stand above numbers
    numbers = []  # its numbers that stand above numbers
    repeated = 0  # how many of its words come again below
    stands_alone = False  # whether one does not, although all those below it do
    for top, *column in zip(first.cells, *rows, strict=False):
        below = [cell for cell in column if cell not in no_value]
        if top in no_value or not below:
            continue
        share = _share_of_numbers(below)
        if share > 0.5:
            if is_numberlike(top):
                numbers.append(top)
            elif share > 0.9:
                words.append(top)
        elif top in below:
            repeated += 1
        elif min(Counter(below).values()) > 2:
            stands_alone = True

    if not numbers and not words:
        return False if repeated else None
    if not numbers and len(words) > repeated:
        return True

    # Names can be numbers too: 0, 1, 2, or a run of years.
    step = _even_step(numbers)
    if words and (len(words) >= len(numbers) + 2 * repeated or step > 0):
        return True
    if step == 1 and not repeated:
        above_fractions = len(numbers) > 2 and sum("." in c for c in rows[0]) >= len(numbers) / 2
        is_long_run = len(numbers) > 4 and int(numbers[0]) != 1
        if stands_alone or above_fractions or is_long_run:
            return True
    if words:
        raise ValueError(
            f"{source}, line {first.line}: {quoted(words[0])} stands among numbers, so this "
            "line is a header or has a stray word; say which with --header or --no-header"
        )
    return False


def _even_step(numbers: list[str]) -> int:
    """The step between whole numbers that are evenly spaced, and otherwise 0."""
    if not all(cell.isdecimal() and len(cell) < 20 for cell in numbers):
        return 0
    steps = {int(after) - int(before) for before, after in pairwise(numbers)}
    return steps.pop() if len(steps) == 1 else 0


def count_thin_titles(head: list[Record], width: int) -> int:
    """How many of the first records stand above the table: narrow ones, or mostly empty ones."""
    usually_filled = sorted(record.filled for record in head)[len(head) // 2]
    for count, record in enumerate(head):
        # In two columns, a header may have an empty first cell, above an index.
        is_thin = record.filled <= usually_filled / 2 and (width > 2 or record.cells[0] != "")
        if not is_thin and len(record.cells) >= min(width, usually_filled):
            return count
    return 0


def count_wide_titles(source: str, head: list[Record], expected: Expected) -> int:
    """How many records of several cells stand above one that is plainly the header."""
    count = _position_of_plain_header(head, expected)
    if count == 0:
        return 0
    titles, header = head[:count], head[count]
    pattern = RowPattern.of([record.cells for record in head[count + 1 :]])
    for title in titles:
        fits = pattern.fits(title.cells)
        if sum(fits.values()) > len(fits) / 2:
            return 0  # rows of data are never titles
    has_gap = header.line > titles[-1].line + 1
    if has_gap or all(title.filled != header.filled for title in titles):
        return count
    if pattern.numeric:
        return 0  # its words are refused among the numbers, with the same advice as here
    raise ValueError(
        f"{source}, line {header.line} looks like the header, with a title above it; if so use "
        f"--skip {header.line - 1}, and if it is data, --skip {titles[0].line - 1}"
    )


def _position_of_plain_header(head: list[Record], expected: Expected) -> int:
    """The first record that has the model's names or stands out as words. Otherwise 0."""
    names = set(map(folded, expected.names))
    for position, record in enumerate(head[: MOST_WIDE_TITLES + 1]):
        if len(names.intersection(map(folded, record.cells))) > len(names) / 2:
            return position
        if position > 0 and stands_out(record, head[position + 1 :]):
            return position
    return 0


def stands_out(record: Record, below: list[Record]) -> bool:
    """Whether a record is a full row of words, none of which is like the cells under it."""
    if not below or all(map(UNITS.fullmatch, record.cells)):
        return False
    if any(is_numberlike(cell) or cell in NO_VALUE for cell in record.cells if cell):
        return False
    may_be_empty = 1 if record.cells[0] == "" else 0  # the name of an index
    if record.filled + may_be_empty < max(row.filled for row in below):
        return False
    fits = RowPattern.of([row.cells for row in below]).fits(record.cells)
    return len(fits) > 1 and not any(fits.values())


def is_phrase(record: Record) -> bool:
    """Without a header to mark the table's start, only this is surely not a row of data."""
    first = record.cells[0]
    is_alone = len(record.cells) == 1 or " " in first or first == "sep="
    return record.filled == 1 and is_alone and not is_numberlike(first)


def holds_units(record: Record, expected: Expected) -> bool:
    """Whether the record under the header is a rule, or units such as [kg]."""
    if record.filled < 2 or not all(map(UNITS.fullmatch, record.cells)):
        return False
    # A model must predict every row that it can read, even one whose cells are all missing.
    readable = {"", *DASHES, *expected.words}
    return not (expected.names and readable.issuperset(map(folded, record.cells)))
