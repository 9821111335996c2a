"""Works out from a text file's first lines where its table starts and how it is separated."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import polars as pl

from torch_neuron.tables import cells
from torch_neuron.tables.options import Reading
from torch_neuron.tables.table import MOST_COLUMNS, counted, folded, quoted

SEPARATORS = "\t;,| "  # in order of preference: a file with semicolons may have decimal commas too
HEAD_ROWS, HEAD_BYTES, FEWEST_ROWS = 200, 1 << 19, 20
LONGEST_CELL = 1 << 24
NUMBERLIKE = re.compile(r"[-+−(]?[$€£]?[.,]?\d[\d.,/:\s'eE+-]*%?\)?")


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class Known(NamedTuple):
    """What a model knows of the files that it reads."""

    names: Sequence[str] = ()
    words: frozenset[str] = frozenset()  # its categories and labels


class Layout(NamedTuple):
    separator: str
    width: int
    header: list[str] | None
    skip: int  # lines before the first row of data
    sample: list[list[str]]  # the first rows of data
    decimal: str | None
    notes: list[str]


def records(
    source: str, data: bytes, separator: str, skip: int, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each record after `skip` lines, with the number of the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    lines = islice(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""), skip, None)
    # Spaces after a closing quote at a line's end are padding, which `strict` would refuse.
    padding = "\r\n " if separator == "\t" else "\r\n \t"
    trimmed = (line.rstrip(padding) + "\n" for line in lines)
    if separator == " ":
        trimmed = (line.replace("\t", " ") for line in trimmed)
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=strict)
    line = skip + 1
    try:
        for record in reader:
            yield line, record
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{source}, line {line}: a quoted cell does not end well ({error})"
        ) from None


def _head(source: str, data: bytes, separator: str, skip: int) -> list[Record]:
    head, size = [], 0
    for line, record in records(source, data, separator, skip, strict=False):
        if any(stripped := [cell.strip() for cell in record]) or record == [""]:
            head.append(Record(line, stripped))
            size += sum(map(len, record)) + len(record)
        if len(head) == HEAD_ROWS or (size > HEAD_BYTES and len(head) >= FEWEST_ROWS):
            break
    return head


def _usual_width(head: list[Record]) -> tuple[int, float]:
    """The commonest number of cells above 1 (on a tie, the first met) and its share of the rows."""
    widths = Counter(len(record.cells) for record in head if len(record.cells) > 1)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    return width, count / max(len(head), 1)


def _separator(source: str, data: bytes, skip: int, known: Known) -> str:
    """The one that gives most rows the same width."""
    start = data[:HEAD_BYTES].decode(errors="ignore").encode()
    heads = {mark: _head(source, start, mark, skip) for mark in SEPARATORS}
    first = heads[";"][0].cells if heads[";"] else []
    if len(first) == 1 and folded(first[0]) in map(folded, known.names):
        return ";"  # a single column, whose cells may hold spaces or decimal commas
    shares = {mark: _usual_width(head)[1] for mark, head in heads.items()}
    # Text has spaces too, so they separate only rows that have nothing better and hold numbers.
    numbers = any(NUMBERLIKE.fullmatch(c) for record in heads[" "][-1:] for c in record.cells)
    if shares[" "] < 0.8 or not numbers or max(shares[mark] for mark in SEPARATORS[:-1]) > 0.5:
        shares[" "] = 0
    # A title row's comma must not outvote the semicolons of rows with decimal commas.
    shares[","] *= 0.6 if max(shares["\t"], shares[";"]) > 0.5 else 1
    best = max(shares, key=shares.__getitem__)
    return best if shares[best] >= 0.25 else ";"


def _is_number(cell: str) -> bool:
    return NUMBERLIKE.fullmatch(cell) is not None


def _is_header(source: str, first: Record, rows: list[list[str]], reading: Reading) -> bool:
    """Names are words above columns of numbers or, among text, cells that never come again."""
    blank = {*cells.MISSING, *cells.NO_NUMBER, *reading.missing}
    words, numbers, again, lone = [], [], 0, 0
    for top, *below in zip(first.cells, *rows, strict=False):
        below = [cell for cell in below if cell not in blank]
        if top in blank or not below:
            continue
        if 2 * sum(map(_is_number, below)) > len(below):
            if _is_number(top):
                numbers.append(top)
            elif all(map(_is_number, below)) or 10 * sum(map(_is_number, below)) > 9 * len(below):
                words.append(top)
        elif top in below:
            again += 1
        else:
            lone += min(Counter(below).values()) > 2
    if not numbers:
        return bool(words) or not again
    whole = [int(cell) for cell in numbers if cell.isdecimal()]
    steps = {b - a for a, b in pairwise(whole)} if len(whole) == len(numbers) else {0}
    if words and (len(words) >= len(numbers) or (len(steps) == 1 and min(steps) > 0)):
        return True
    if steps == {1} and not again and (lone or len(whole) > 4 or "." in "".join(rows[0])):
        return True  # 0, 1, 2, … or a run of years
    if words:
        raise ValueError(
            f"{source}, line {first.line}: {quoted(words[0])} stands among numbers, so this "
            "line is a header or has a stray word; say which with --header or --no-header"
        )
    return False


def _has_header(source: str, head: list[Record], reading: Reading, known: Known) -> bool:
    first = head[0]
    if reading.header is not None:
        return reading.header
    names = set(map(folded, known.names))
    hits = {folded(cell) for cell in first.cells} & names
    if 2 * len(hits) > len(names) or any(not _is_number(hit) for hit in hits - known.words):
        return True
    if any(folded(cell) in known.words and not _is_number(cell) for cell in first.cells):
        return False
    if len(head) == 1:
        return not any(_is_number(cell) or cell in cells.MISSING[1:] for cell in first.cells)
    rows = [record.cells for record in head[1:] if len(record.cells) >= len(first.cells)]
    return not rows or _is_header(source, first, rows, reading)


def _titles(head: list[Record], width: int) -> int:
    """How many of the first records stand above the table: narrow ones, or padded and thin."""
    typical = sorted(record.filled for record in head)[len(head) // 2]
    for count, record in enumerate(head):
        thin = 2 * record.filled <= typical and (width > 2 or bool(record.cells[0]))
        if not thin and len(record.cells) >= min(width, typical):
            return count
    return 0


def layout_of(source: str, data: bytes, reading: Reading, known: Known) -> Layout:
    skip = reading.skip or 0
    separator = reading.separator or _separator(source, data, skip, known)
    head = _head(source, data, separator, skip)
    if not head:
        raise ValueError(f"{source} is empty")
    width, share = _usual_width(head)
    width = width if share >= 0.25 else 1
    if width > MOST_COLUMNS:
        raise ValueError(f"{source} has {width:,} columns; the limit is {MOST_COLUMNS:,}")

    titles = _titles(head, width) if reading.skip is None else 0
    header = _has_header(source, head[titles:], reading, known)
    if not header:
        # Without a header to mark the start, only a lone phrase is surely not a row of data.
        lone = (r.filled == 1 and not _is_number(r.cells[0]) for r in head[:titles])
        phrases = [
            ok and (len(r.cells) == 1 or " " in r.cells[0])
            for ok, r in zip(lone, head, strict=False)
        ]
        titles = [*phrases, False].index(False)
    notes = []
    if titles:
        above = counted(head[titles].line - 1, "line")
        notes.append(
            f"Skipped {above} above the table, from {quoted(' '.join(head[0].cells).strip())}."
        )
    first, sample = head[titles], [record.cells for record in head[titles + header :]]
    names = None
    if header:
        names = [first.cells[0].removeprefix("# "), *first.cells[1:]]
        width = max(len(names), width if not any(any(row[len(names) :]) for row in sample) else 0)
    skip = first.line - 1 + (header and 1 + sum(cell.count("\n") for cell in first.cells))
    text = pl.Series([cell for row in sample for cell in row], dtype=pl.String)
    decimal = reading.decimal or cells.decimal_mark(text)
    return Layout(separator, width, names, skip, sample, decimal, notes)
