"""Works out from a text file's first lines where its table starts and how it is separated."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise, takewhile, zip_longest
from typing import NamedTuple, Self

import polars as pl

from torch_neuron.tables import cells
from torch_neuron.tables.options import Expected, Reading
from torch_neuron.tables.table import MOST_COLUMNS, counted, folded, quoted

SEPARATORS = "\t;,| "  # in order of preference: a file with semicolons may have decimal commas too
HEAD_ROWS, HEAD_BYTES, FEWEST_ROWS = 200, 1 << 19, 20
LONGEST_CELL = 1 << 24
MOST_TITLES = 10  # that are as wide as the table
NUMBERLIKE = re.compile(r"[-+−(]?[$€£]?[.,]?\d[\d.,/:\s'eE+-]*%?\)?")


COMMENT = re.compile(rb"[#%]+\s|\s*$|@(relation|attribute|data)\s", re.IGNORECASE)
UNITS = re.compile(r"[-=–]*|\[.*\]|\(\D*\)")  # a rule under the header, or units such as [kg]


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class Layout(NamedTuple):
    separator: str
    width: int
    header: list[str] | None
    skip: int  # lines before the first row of data
    sample: list[list[str]]  # the first rows of data
    decimal: str | None
    notes: list[str]


class Pattern(NamedTuple):
    """What a row of data looks like: the columns that hold numbers, or words that repeat."""

    numeric: list[int]
    words: dict[int, set[str]]

    @classmethod
    def of(cls, rows: list[list[str]]) -> Self:
        pattern = cls([], {})
        for j, column in enumerate(zip_longest(*rows, fillvalue="")):
            values = [cell for cell in column if cell not in cells.MISSING]
            if 2 * sum(map(_is_number, values)) > len(values):
                pattern.numeric.append(j)
            elif 0 < 2 * len(set(values)) <= len(values):
                pattern.words[j] = set(values)
        return pattern

    def fits(self, row: list[str]) -> dict[int, bool]:
        """For each of these columns, whether the row's cell is like the others."""
        numbers = {j: _is_number(row[j]) for j in self.numeric if j < len(row)}
        return numbers | {j: row[j] in seen for j, seen in self.words.items() if j < len(row)}


def records(
    source: str, data: bytes, separator: str, start: int, first: int, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each record from byte `start`, which is on line `first`, with the line where it begins."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    stream = io.BytesIO(data)
    stream.seek(start)
    lines = io.TextIOWrapper(stream, "utf-8", newline="")
    # Spaces after a closing quote at a line's end are padding, which `strict` would refuse.
    padding = "\r\n " if separator == "\t" else "\r\n \t"
    trimmed = (line.rstrip(padding) + "\n" for line in lines)
    if separator == " ":
        trimmed = (line.replace("\t", " ") for line in trimmed)
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=strict)
    line = first
    try:
        for record in reader:
            yield line, record
            line = first + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"{source}, line {line}: a quoted cell does not end well ({error})"
        ) from None


def _head(source: str, data: bytes, separator: str, skip: int) -> list[Record]:
    head, size = [], 0
    start = sum(map(len, islice(io.BytesIO(data), skip)))
    for line, record in records(source, data, separator, start, skip + 1, strict=False):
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


def _separator(source: str, data: bytes, skip: int, known: Expected) -> str:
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
    return NUMBERLIKE.fullmatch(folded(cell)) is not None


def _is_header(source: str, first: Record, rows: list[list[str]], reading: Reading) -> bool | None:
    """Names are words above columns of numbers. None: text throughout, none of it repeated."""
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
    if not numbers and not words:
        return False if again else None
    if not numbers and len(words) > again:
        return True
    whole = [int(cell) for cell in numbers if cell.isdecimal()]
    steps = {b - a for a, b in pairwise(whole)} if len(whole) == len(numbers) else {0}
    if words and (len(words) >= len(numbers) + 2 * again or (len(steps) == 1 and min(steps) > 0)):
        return True
    fractions = 2 * sum("." in cell for cell in rows[0]) >= len(numbers) > 2
    if steps == {1} and not again and (lone or fractions or (len(whole) > 4 and whole[0] != 1)):
        return True  # 0, 1, 2, … or a run of years
    if words:
        raise ValueError(
            f"{source}, line {first.line}: {quoted(words[0])} stands among numbers, so this "
            "line is a header or has a stray word; say which with --header or --no-header"
        )
    return False


def _has_header(source: str, head: list[Record], reading: Reading, known: Expected) -> bool:
    first = head[0]
    if reading.header is not None:
        return reading.header
    names = set(map(folded, known.names))
    hits = {folded(cell) for cell in first.cells} & names
    if 2 * len(hits) > len(names) or any(not _is_number(hit) for hit in hits - known.words):
        return True
    if any(folded(cell) in known.words and not _is_number(cell) for cell in first.cells):
        return False
    if names and all(cell in cells.MISSING or cell in cells.NO_NUMBER for cell in first.cells):
        return False
    if len(head) == 1:
        return not names and not any(map(_is_number, first.cells))
    rows = [record.cells for record in head[1:] if len(record.cells) >= len(first.cells)]
    others = [row for row in rows if row != first.cells]
    if len(first.cells) > 1 and 4 * len(others) >= 3 * len(rows):
        rows = others  # files that were joined have their header again
    header = _is_header(source, first, rows, reading) if rows else None
    return known.named if header is None else header


def _titles(head: list[Record], width: int) -> int:
    """How many of the first records stand above the table: narrow ones, or padded and thin."""
    typical = sorted(record.filled for record in head)[len(head) // 2]
    for count, record in enumerate(head):
        thin = 2 * record.filled <= typical and (width > 2 or bool(record.cells[0]))
        if not thin and len(record.cells) >= min(width, typical):
            return count
    return 0


def _wide_titles(source: str, head: list[Record], known: Expected) -> int:
    """How many records of several cells stand above one that is plainly the header."""
    names, blank = set(map(folded, known.names)), {*cells.MISSING, *cells.NO_NUMBER} - {""}
    for count, record in enumerate(head[: MOST_TITLES + 1]):
        if 2 * len(names.intersection(map(folded, record.cells))) > len(names):
            break
        worded = count and not any(_is_number(cell) or cell in blank for cell in record.cells)
        if worded and _stands_out(record, head[count + 1 :]):
            break
    else:
        return 0
    above, pattern = head[:count], Pattern.of([r.cells for r in head[count + 1 :]])
    fits = [list(pattern.fits(title.cells).values()) for title in above]
    if not above or any(2 * sum(each) > len(each) for each in fits):
        return 0  # rows of data are never titles
    if record.line > above[-1].line + 1 or all(title.filled != record.filled for title in above):
        return count
    if pattern.numeric:
        return 0  # its words are refused among the numbers, with the same advice
    raise ValueError(
        f"{source}, line {record.line} looks like the header, with a title above it; if so use "
        f"--skip {record.line - 1}, and if it is data, --skip {above[0].line - 1}"
    )


def _stands_out(record: Record, below: list[Record]) -> bool:
    """Whether a record is a full row of words, none of which is like the cells under it."""
    if not below or record.filled + (not record.cells[0]) < max(row.filled for row in below):
        return False
    fits = Pattern.of([row.cells for row in below]).fits(record.cells)
    return len(fits) > 1 and not any(fits.values()) and not all(map(UNITS.fullmatch, record.cells))


def _is_phrase(record: Record) -> bool:
    """Without a header to mark the table's start, only this is surely not a row of data."""
    first = record.cells[0]
    alone = len(record.cells) == 1 or " " in first or first == "sep="
    return record.filled == 1 and alone and not _is_number(first)


def _holds_units(record: Record, known: Expected) -> bool:
    """Whether the record under the header is a rule, or units such as [kg]."""
    if record.filled < 2 or not all(map(UNITS.fullmatch, record.cells)):
        return False
    # A model must predict every row that it can read, even one whose cells are all missing.
    readable = {"", *cells.DASHES, *known.words}
    return not (known.names and readable.issuperset(map(folded, record.cells)))


def _decimal(source: str, sample: list[list[str]], separator: str, known: Expected) -> str | None:
    """The mark that the file shows or, in a few rows like the training file's, that file's."""
    text = pl.Series([cell for row in sample for cell in row], dtype=pl.String)
    if (shown := cells.decimal_mark(text)) or known.marks[:1] != separator:
        return shown
    points = text.filter(text.str.contains(cells.AMBIGUOUS) & text.str.contains("[.]"))
    if known.marks[1:] == "," and len(points) and not text.str.contains("^0[.]|[.].?.$").any():
        raise ValueError(
            f"{source}: {quoted(points[0])} has thousands or decimals; say which with --decimal"
        )
    return None if len(points) else known.marks[1:] or None


def layout_of(source: str, data: bytes, reading: Reading, known: Expected) -> Layout:
    skip = reading.skip
    if skip is None:  # the last comment may be the header
        skip = max(len(list(takewhile(COMMENT.match, io.BytesIO(data)))) - 1, 0)
    separator = reading.separator or _separator(source, data, skip, known)
    head = _head(source, data, separator, skip)
    if not head and reading.skip and data.strip():
        length = counted(len(data.rstrip().splitlines()), "line")
        raise ValueError(f"{source} has {length}, so --skip {skip} leaves nothing to read")
    if not head:
        raise ValueError(f"{source} is empty")
    width, share = _usual_width(head)
    width = width if share >= 0.25 else 1
    if width > MOST_COLUMNS:
        raise ValueError(f"{source} has {width:,} columns; the limit is {MOST_COLUMNS:,}")

    line, (mark, *words) = head[0]
    if separator == " " and mark == "#" and len(words) + 1 != width:  # a header, or else a remark
        head[0] = Record(line, words if len(words) == width else [" ".join([mark, *words])])
    titles = _titles(head, width) if reading.skip is None else 0
    sought = reading.skip is None and reading.header is not False
    titles += (wide := _wide_titles(source, head[titles:], known) if sought else 0)
    header = bool(wide) or _has_header(source, head[titles:], reading, known)
    if not header:
        titles = next((i for i in range(titles) if not _is_phrase(head[i])), titles)
    notes = []
    if reading.skip is None and (titles or data[:1] in b"#%@") and head[titles].line > 1:
        above, title = counted(head[titles].line - 1, "line"), data[:200].lstrip().splitlines()[0]
        notes.append(f"Skipped {above} above the table: {quoted(title.decode(errors='ignore'))}.")
    first, body = head[titles], head[titles + header :]
    if header and len(body) > 1 and _holds_units(body[0], known):
        notes.append(f"Skipped line {body.pop(0).line}, which holds units or a rule.")
        skip = body[0].line - 1
    else:
        skip = first.line - 1 + (header and 1 + sum(cell.count("\n") for cell in first.cells))
    names, sample = None, [record.cells for record in body]
    if header:
        if any(map(_is_number, first.cells)) and reading.header is None and not known.names:
            notes.append(f"Took line {first.line} for a header; if it is data, use --no-header.")
        names = [first.cells[0].removeprefix("# "), *first.cells[1:]]
        width = max(len(names), width if not any(any(row[len(names) :]) for row in sample) else 0)
    decimal = reading.decimal or _decimal(source, sample, separator, known)
    return Layout(separator, width, names, skip, sample, decimal, notes)
