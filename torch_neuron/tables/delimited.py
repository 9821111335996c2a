"""Reads the rows of a CSV or TSV file.

Polars is fast, but pads a short row in silence and cannot say on which line it was. So it gets
only to read files that prove to have one whole row on each line. Any other goes through Python's
`csv`, which counts lines and cells.
"""

import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torch_neuron.tables import cells
from torch_neuron.tables.layout import HEAD_ROWS, Known, Layout, layout_of, records
from torch_neuron.tables.options import Reading, Reference
from torch_neuron.tables.table import Table, column_names, counted, find, folded, quoted, some

BLOCK = 1 << 18  # cells that exist as Python strings at a time
FLOAT = re.compile(r"-?(0|[1-9][0-9]{0,14})([.,][0-9]+)?([eE][+-]?[0-9]+)?")  # nothing is lost
TOTALS = ("total", "totals", "grand total", "sum")


def read_delimited(
    source: str, data: bytes, reading: Reading, known: Known, spelled: Sequence[Reference | None]
) -> Table:
    layout = layout_of(source, data, reading, known)
    header = layout.header or []
    names = column_names(header + [""] * (layout.width - len(header)))
    missing = [*cells.MISSING, *reading.missing]
    as_text = {layout.width - 1 if r is None else find(names, r) for r in spelled}
    numeric = _numeric(layout, missing, data) - as_text

    notes, frame = list(layout.notes), _whole_lines(data, layout, numeric, missing)
    lines: NDArray[Any]
    if frame is None:
        frame, lines, empty = _line_by_line(source, data, layout, numeric, missing)
        if empty:
            notes.append(f"Skipped {counted(len(empty), 'empty row')} (line {some(empty)}).")
    else:
        lines = np.arange(layout.skip + 1, layout.skip + 1 + len(frame))

    columns = frame.get_columns()
    # A separator at the end of each line makes a last column with neither name nor values.
    needed = max(len(known.names) - 1, 1) if layout.header is None else 1
    while len(columns) > needed and not columns[-1].count() and not any(header[len(columns) - 1 :]):
        columns.pop()
    named = layout.header is not None
    table = Table(source, names[: len(columns)], columns, lines, named, layout.decimal, notes=notes)
    first, last = columns[0], len(table) - 1
    if last > 0 and folded(str(first[last])).rstrip(":") in TOTALS and first.is_unique()[last]:
        raise ValueError(f"{table.place(last)} looks like a row of totals; delete it")
    return table


def _numeric(layout: Layout, missing: list[str], data: bytes) -> set[int]:
    """A long file's columns that are worth trying as floats, which take less room than text."""
    other = "." if layout.decimal == "," else ","
    if len(data) < 1 << 16 or (other == "." and b"." in data):  # polars would take either mark
        return set()
    rows = [row for row in layout.sample[:HEAD_ROWS] if len(row) == layout.width]
    return {
        j
        for j, column in enumerate(zip(*rows, strict=True))
        if all(c in missing or (FLOAT.fullmatch(c) and other not in c) for c in set(column))
    }


def _tidy(frame: pl.DataFrame, missing: list[str]) -> pl.DataFrame:
    text = pl.col(pl.String).str.strip_chars().str.strip_chars("\0")
    return frame.with_columns(text.replace(missing, None), pl.col(pl.Float64).fill_nan(None))


def _whole_lines(
    data: bytes, layout: Layout, numeric: set[int], missing: list[str]
) -> pl.DataFrame | None:
    """The rows, if each line is sure to be exactly one."""
    separator, width = layout.separator.encode(), layout.width
    quotes = b'"' in data
    if separator == b" " or width == 1 or (quotes and separator + b' "' in data):
        return None
    start, end = 0, len(data)
    for _ in range(layout.skip):
        start = data.find(b"\n", start) + 1 or end
    while end > start and data[end - 1] in b"\r\n":
        end -= 1
    if start == end:
        return None
    try:
        frame = pl.read_csv(
            data,
            has_header=False,
            separator=layout.separator,
            skip_lines=layout.skip,
            schema={str(j): pl.Float64 if j in numeric else pl.String for j in range(width)},
            null_values=missing[1:],
            decimal_comma=layout.decimal == "," and separator != b",",
        )
    except pl.exceptions.PolarsError:
        return None
    frame = frame.head(len(frame) - max(data.count(b"\n", end) - 1, 0))
    if quotes and any(frame.select(pl.col(pl.String).str.contains("\n").any()).to_numpy().flat):
        return None
    if frame[:, -1].has_nulls():  # short rows look like this, so count the separators
        text = pl.col(pl.String).str.count_matches(layout.separator, literal=True).sum()
        inside = int(frame.select(text).to_numpy().sum()) if quotes else 0
        if data.count(separator, start) - inside != len(frame) * (width - 1):
            return None
    frame = _tidy(frame, missing)
    return None if frame.select(pl.all_horizontal(pl.all().is_null()).any()).item() else frame


def _line_by_line(
    source: str, data: bytes, layout: Layout, numeric: set[int], missing: list[str]
) -> tuple[pl.DataFrame, NDArray[Any], list[int]]:
    """The rows, the line of each, and the empty lines among them."""
    width, lines, empty = layout.width, array("q"), []
    least = width
    while layout.header and not any(layout.header[least - 1 :]):
        least -= 1

    def rows() -> Iterator[list[str]]:
        for line, record in records(source, data, layout.separator, layout.skip):
            if not any(map(str.strip, record)) and (width, record) != (1, [""]):
                empty.append(line)
                continue
            if len(record) != width:
                if len(record) < least or any(map(str.strip, record[width:])):
                    raise ValueError(
                        f"{source}, line {line} has {counted(len(record), 'cell')} where the table "
                        f"has {least}: {quoted(layout.separator.join(record))}"
                    )
                record = (record + [""] * width)[:width]
            lines.append(line)
            yield record

    schema = dict.fromkeys(map(str, range(width)), pl.String)
    frames, rest = [pl.DataFrame(schema=schema)], rows()
    while block := list(islice(rest, BLOCK // width + 100)):
        frames.append(_tidy(pl.DataFrame(block, schema, orient="row"), missing))
    frame = pl.concat(frames)
    return frame, np.asarray(lines), [line for line in empty if lines and line < lines[-1]]
