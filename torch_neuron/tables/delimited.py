"""Reads a CSV or TSV file as a `Table`: its layout first, and then its rows."""

import re

import polars as pl

from torch_neuron.checks import counted
from torch_neuron.tables import cells
from torch_neuron.tables.layout import Layout, layout_of
from torch_neuron.tables.options import Expected, Reading
from torch_neuron.tables.rows import RowReader
from torch_neuron.tables.table import Table, column_names, find, folded, some

TOTALS = ("total", "totals", "grand total", "sum")


def read_delimited(
    source: str, text: bytes, reading: Reading, expected: Expected, counted_in: str = "line"
) -> Table:
    if text.endswith((b"\n\n\n", b"\r\n\r\n\r\n")):  # there may be millions more
        text = text.rstrip(b"\r\n") + b"\n"
    text, layout, closing_comments = _above_closing_comments(source, text, reading, expected)
    header = layout.header or []
    start = 1 if layout.has_row_names else 0  # the first column that is kept
    names = column_names((header + [""] * (layout.width - len(header)))[start:])

    missing = cells.missing_words(reading)
    numeric = _numeric_columns(layout, missing)
    for reference in expected.as_text:
        j = len(names) - 1 if reference is None else find(names, reference)
        if j is not None:
            numeric.discard(start + j)
    # Polars pays for each word that it must look for, so it gets those that are likely.
    likely = {cell for row in layout.sample for cell in row if cell in missing}
    likely.update(reading.missing)
    rows = RowReader(source, text, layout, missing, likely, numeric).read()

    notes = list(layout.notes)
    if layout.has_row_names:
        notes.append("Left out the first cell of each row, which R writes as the row's name.")
    if rows.empty:
        lines = some(rows.empty)
        notes.append(f"Skipped {counted(len(rows.empty), 'empty row')} ({counted_in} {lines}).")
    if rows.comments:
        lines = some(rows.comments)
        notes.append(f"Skipped {counted(len(rows.comments), 'comment')} (line {lines}).")
    if closing_comments:
        notes.append(f"Skipped {counted(closing_comments, 'comment')} below the table.")

    columns, header = rows.frame.get_columns()[start:], header[start:]
    # A separator at the end of each line makes a last column with neither name nor values.
    needed = 1 if header else max(len(expected.names), 1)
    needed = max([needed] + [number for number, name in enumerate(header, 1) if name])
    while len(columns) > needed and columns[-1].count() == 0:
        columns.pop()

    last_line = rows.lines[-1] if len(rows.lines) else 0
    table = Table(
        source,
        names[: len(columns)],
        [cells.without_missing_numbers(column, reading, layout.decimal) for column in columns],
        rows.lines,
        named=layout.header is not None,
        decimal=layout.decimal,
        counted_in=counted_in,
        separator=layout.separator,
        notes=notes,
        empty=[line for line in rows.empty if line < last_line],
    )
    _refuse_totals(table)
    _refuse_second_header(table, header)
    return table


def _above_closing_comments(
    source: str, text: bytes, reading: Reading, expected: Expected
) -> tuple[bytes, Layout, int]:
    """The text above the comments at its end, its layout, and how many comments those are."""
    end, count = _find_closing_comments(text)
    if count and text[:end].strip():
        layout = layout_of(source, text[:end], reading, expected)
        rows = [row for row in layout.sample if len(row) == layout.width]
        # If rows begin with the same mark, or there are no others, the last lines are rows too.
        marked = [row for row in rows if row[0].startswith(("#", "%")) and row[0] != "#"]
        if rows and len(marked) <= len(rows) / 10:
            return text[:end], layout, count
    return text, layout_of(source, text, reading, expected), 0


def _find_closing_comments(text: bytes) -> tuple[int, int]:
    """The byte at which the lines at the end that look like comments start, and their number."""
    end = position = len(text)
    count = 0
    while position > 0:
        start = text.rfind(b"\n", 0, position - 1) + 1
        line = text[start:position]
        # An odd quote shows that the line is the end of a quoted cell.
        if re.match(rb"[#%]+\s|([#%]+|```)[,;]*\s*$", line) and line.count(b'"') % 2 == 0:
            end = start
            count += 1
        elif line.strip(b" \t\r\n,;"):
            break
        position = start
    return end, count


def _numeric_columns(layout: Layout, missing: list[str]) -> set[int]:
    """The columns that start as plain numbers, to be kept as floats, which take less room."""
    mark = re.escape(layout.decimal or ".")
    # A float loses nothing of a number with no zero in front and at most 15 digits.
    number = re.compile(f"-?(0|[1-9][0-9]{{0,14}})({mark}[0-9]+)?([eE][+-]?[0-9]+)?")
    rows = [row for row in layout.sample if len(row) == layout.width]
    numeric = set()
    for j, column in enumerate(zip(*rows, strict=True)):
        values = set(column).difference(missing)
        if any(values) and all(map(number.fullmatch, values)):
            numeric.add(j)
    return numeric


def _refuse_totals(table: Table) -> None:
    first_column, last = table.columns[0], len(table) - 1
    if last <= 0:
        return
    word = folded(str(first_column[last])).rstrip(":")
    if word in TOTALS and first_column.is_unique()[last]:
        raise ValueError(f"{table.place(last)} looks like a row of totals; delete it")


def _refuse_second_header(table: Table, header: list[str]) -> None:
    named = [(name, column) for name, column in zip(header, table.columns, strict=False) if name]
    if len(named) < 2 or any(column.dtype != pl.String for _, column in named):
        return
    is_header = pl.repeat(True, len(table), eager=True)
    for name, column in named:
        is_header &= column == name
    if is_header.any():
        raise ValueError(
            f"{table.place(is_header.arg_true()[0])} repeats the header, as where files were "
            "joined; delete it or, if both lines are data, use --no-header"
        )
