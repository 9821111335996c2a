"""Splits delimited text into records with Python's `csv`, and finds the separator that does it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from torch_neuron.tables.table import folded

SEPARATORS = "\t;,| "  # in order of preference: a file with semicolons may have decimal commas too
LONGEST_CELL = 1 << 24
# The layout is worked out from the first records: so many, or fewer if they are long.
HEAD_ROWS = 200
HEAD_BYTES = 1 << 19
FEWEST_HEAD_ROWS = 20
NUMBERLIKE = re.compile(r"[-+−(]?[$€£]?[.,]?\d[\d.,/:\s'eE+-]*%?\)?")


class Record(NamedTuple):
    """The cells of one line, or of several if a quoted cell runs over them."""

    line: int  # where it starts, from 1
    cells: list[str]

    @property
    def filled(self) -> int:
        """How many cells are not empty."""
        return len(self.cells) - self.cells.count("")

    @property
    def is_comment(self) -> bool:
        """A cell such as #5 or #N/A can begin a row, but a mark that stands alone cannot."""
        first = self.cells[0]
        if len(self.cells) == 1 and first.startswith("#"):
            return True
        return first.split(" ")[0] in ("#", "##", "%")

    def stripped(self) -> "Record":
        return Record(self.line, [cell.strip() for cell in self.cells])


def is_numberlike(cell: str) -> bool:
    """Whether a cell looks like a number, a date or a time, and so not like a column's name."""
    return NUMBERLIKE.fullmatch(folded(cell)) is not None


def records(
    source: str, text: bytes, separator: str, start: int = 0, line: int = 1, strict: bool = True
) -> Iterator[Record]:
    """Each record from byte `start`, which is on `line`."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    stream = io.BytesIO(text)
    stream.seek(start)
    # Spaces after a closing quote at a line's end are padding, which `strict` would refuse.
    padding = "\r\n " if separator == "\t" else "\r\n \t"
    lines = (raw.rstrip(padding) + "\n" for raw in io.TextIOWrapper(stream, "utf-8", newline=""))
    if separator == " ":
        lines = (raw.replace("\t", " ") for raw in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    first_line = line
    try:
        for cells in reader:
            yield Record(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"{source}, line {line}: a quoted cell does not end well ({error})"
        ) from None


def first_records(source: str, text: bytes, separator: str, skip: int) -> list[Record]:
    """The first records below `skip` lines, without padding and without the empty ones."""
    start = sum(len(line) for line in islice(io.BytesIO(text), skip))
    head, size = [], 0
    for record in records(source, text, separator, start, skip + 1, strict=False):
        stripped = record.stripped()
        if stripped.filled or record.cells == [""]:  # "" is a missing cell in a single column
            head.append(stripped)
            size += sum(map(len, record.cells)) + len(record.cells)
        if len(head) == HEAD_ROWS or (size > HEAD_BYTES and len(head) >= FEWEST_HEAD_ROWS):
            break
    return head


def usual_width(head: list[Record]) -> tuple[int, float]:
    """The commonest number of cells above 1 (on a tie, the first met) and its share of the rows."""
    head = [record for record in head if not record.is_comment] or head
    widths = Counter(len(record.cells) for record in head if len(record.cells) > 1)
    if not widths:
        return 1, 0.0
    width, count = widths.most_common(1)[0]
    return width, count / len(head)


def find_separator(source: str, text: bytes, skip: int = 0, names: Sequence[str] = ()) -> str:
    """The separator that gives most rows the same width. `names` are a model's columns."""
    single_column = ";"  # which leaves alone the spaces and decimal commas in its cells
    start = text[:HEAD_BYTES].decode(errors="ignore").encode()
    heads = {mark: first_records(source, start, mark, skip) for mark in SEPARATORS}
    top = heads[single_column][0].cells if heads[single_column] else []
    if len(top) == 1 and folded(top[0]) in map(folded, names):
        return single_column
    shares = {mark: usual_width(head)[1] for mark, head in heads.items()}

    # Text has spaces too, so they separate only rows that have nothing better, and that hold
    # numbers or quoted cells.
    rows = [record.cells for record in heads[" "] if not record.is_comment]
    last = rows[-1] if rows else []
    has_cells = any(NUMBERLIKE.fullmatch(cell) for cell in last) or b'" "' in start
    has_better = any(shares[mark] > 0.5 for mark in SEPARATORS if mark != " ")
    is_regular = shares[" "] >= 0.8 or (shares[" "] >= 0.5 and b'" "' in start)
    if has_better or not has_cells or not is_regular:
        shares[" "] = 0
    # A title row's comma must not outvote the semicolons of rows with decimal commas.
    if shares["\t"] > 0.5 or shares[";"] > 0.5:
        shares[","] *= 0.6
    best = max(shares, key=lambda mark: shares[mark])
    return best if shares[best] >= 0.25 else single_column
