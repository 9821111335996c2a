"""Works out from a text file's first lines where its table starts and how it is separated."""

import io
import re
from itertools import islice
from typing import NamedTuple

import polars as pl

from torch_neuron.checks import counted
from torch_neuron.tables import cells, header
from torch_neuron.tables.options import Expected, Reading
from torch_neuron.tables.records import (
    Record,
    find_separator,
    first_records,
    is_numberlike,
    usual_width,
)
from torch_neuron.tables.table import check_width, quoted

# A line that is a comment or empty. Models of format version 1 also skip ARFF's declarations.
COMMENT = re.compile(rb"[#%]+\s|\s*$|@(relation|attribute|data)\s", re.IGNORECASE)


class Layout(NamedTuple):
    separator: str
    width: int
    header: list[str] | None
    skip: int  # lines before the first row of data
    sample: list[list[str]]  # the first rows of data
    decimal: str | None
    has_row_names: bool  # whether each row starts with a name, as R writes it
    notes: list[str]


def layout_of(source: str, text: bytes, reading: Reading, expected: Expected) -> Layout:
    skip = _count_comments(text) if reading.skip is None else reading.skip
    separator = reading.separator or find_separator(source, text, skip, expected.names)
    head = first_records(source, text, separator, skip)
    if not head and reading.skip and text.strip():
        length = counted(len(text.rstrip().splitlines()), "line")
        raise ValueError(f"{source} has {length}, so --skip {skip} leaves nothing to read")
    if not head:
        raise ValueError(f"{source} is empty")
    width, share = usual_width(head)
    if share < 0.25:
        width = 1
    check_width(source, width)
    if separator == " ":
        head[0] = _without_comment_mark(head[0], width)

    has_row_names = reading.header is not False and _has_row_names(text, head, separator)
    if has_row_names:
        head[0] = Record(head[0].line, ["", *head[0].cells])
        titles, named = 0, True
    else:
        titles, named = _find_start(source, head, width, reading, expected)
    first = head[titles]

    notes = []
    if reading.skip is None and first.line > 1 and (titles or text[:1] in b"#%@"):
        top = text[:200].lstrip().partition(b"\n")[0].decode(errors="ignore").rstrip()
        notes.append(f"Skipped {counted(first.line - 1, 'line')} above the table: {quoted(top)}.")

    names, body, skip = None, head[titles:], first.line - 1
    if named:
        names = [first.cells[0].removeprefix("# "), *first.cells[1:]]
        body = body[1:]
        skip = first.line + sum(cell.count("\n") for cell in first.cells)
        if len(body) > 1 and header.holds_units(body[0], expected):
            notes.append(f"Skipped line {body[0].line}, which holds units or a rule.")
            body = body[1:]
            skip = body[0].line - 1
        was_guessed = reading.header is None and not expected.names
        if was_guessed and any(map(is_numberlike, names)):
            notes.append(f"Took line {first.line} for a header; if it is data, use --no-header.")
        # Rows may be wider than the header only by empty cells.
        if width < len(names) or any(any(record.cells[len(names) :]) for record in body):
            width = len(names)
        check_width(source, width)

    sample = [record.cells for record in body]
    decimal = reading.decimal or _decimal_mark(source, sample, separator, expected)
    return Layout(separator, width, names, skip, sample, decimal, has_row_names, notes)


def _count_comments(text: bytes) -> int:
    """The comments and empty lines at the top, except the last, which may be the header."""
    count = 0
    for line in io.BytesIO(text):
        if not COMMENT.match(line):
            break
        count += 1
    return max(count - 1, 0)


def _without_comment_mark(record: Record, width: int) -> Record:
    """Between spaces, "# a b y" is a header if it fits the table, and otherwise one remark."""
    mark, *words = record.cells
    if mark != "#" or len(record.cells) == width:
        return record
    return Record(record.line, words if len(words) == width else [" ".join(record.cells)])


def _has_row_names(text: bytes, head: list[Record], separator: str) -> bool:
    """R's write.table starts each row with a name of its own, which has no cell in the header."""
    first = head[0]
    body = [record for record in head[1:] if not record.is_comment]
    width = len(first.cells) + 1
    if not body or first.filled < len(first.cells) or body[0].line > first.line + 1:
        return False
    if any(len(record.cells) != width for record in body) or header.stands_out(body[0], body[1:]):
        return False
    if not any(record.cells[-1] for record in body):
        return False  # the rows only end with a separator
    row_names = [record.cells[0] for record in body]
    if len(set(row_names)) < len(row_names) or "" in row_names:
        return False

    # R puts names in quotes unless it is told not to. A title or a slip of typing has none.
    lines = list(islice(io.BytesIO(text), first.line - 1, first.line + 1))
    if all(line.startswith(b'"') for line in lines) and width > 2:
        return True
    if separator == "," or all(map(is_numberlike, first.cells)):
        return False
    is_numbered = row_names == [str(number) for number in range(1, len(body) + 1)]
    has_words = separator == "\t" and not any(map(is_numberlike, row_names))
    return width > 2 and (is_numbered or has_words)


def _find_start(
    source: str, head: list[Record], width: int, reading: Reading, expected: Expected
) -> tuple[int, bool]:
    """How many records are titles, and whether the next one is a header."""
    if reading.skip is not None:
        return 0, header.has_header(source, head, reading, expected)
    thin = header.count_thin_titles(head, width)
    if reading.header is not False:
        wide = header.count_wide_titles(source, head[thin:], expected)
        if wide or header.has_header(source, head[thin:], reading, expected):
            return thin + wide, True
    phrases = 0
    while phrases < thin and header.is_phrase(head[phrases]):
        phrases += 1
    return phrases, False


def _decimal_mark(
    source: str, sample: list[list[str]], separator: str, expected: Expected
) -> str | None:
    """The mark that the file shows or, in a few rows like the training file's, that file's."""
    text = pl.Series([cell for row in sample for cell in row], dtype=pl.String)
    shown = cells.decimal_mark(text)
    known_separator, known_mark = expected.marks[:1], expected.marks[1:]
    if shown or known_separator != separator:
        return shown
    ambiguous = text.filter(text.str.contains(cells.AMBIGUOUS) & text.str.contains("[.]"))
    if len(ambiguous) == 0:
        return known_mark or None
    has_decimal_point = text.str.contains("^0[.]|[.].?.$").any()
    if known_mark == "," and not has_decimal_point:
        raise ValueError(
            f"{source}: {quoted(ambiguous[0])} has thousands or decimals; say which with --decimal"
        )
    return None
