"""Reads an xlsx workbook. A sheet has titles, totals and typed numbers, as a CSV file of it has."""

import csv
import io
import re
from dataclasses import replace
from typing import Any, NamedTuple

from torch_neuron.tables import cells
from torch_neuron.tables.delimited import read_delimited
from torch_neuron.tables.files import CELL_BYTES, File
from torch_neuron.tables.frames import as_series
from torch_neuron.tables.options import Expected, Reading
from torch_neuron.tables.records import Record
from torch_neuron.tables.table import Table, find, folded, some

MOST_ROWS = 1 << 20  # that a sheet can have
COVER_CELLS = 100  # a sheet with fewer cells, beside a much larger one, is a cover or a key


class Sheet(NamedTuple):
    name: str
    rows: list[list[Any]]  # from row 1, each up to its last cell; an empty cell is None
    others: list[str]  # the names of the other sheets with something on them

    def records(self) -> list[Record]:
        return [Record(line, list(map(_as_text, row))) for line, row in enumerate(self.rows, 1)]


def is_workbook(file: File) -> bool:
    return any(re.fullmatch(r"xl/workbook\d*\.xml", name) for name in file.members)


def read_workbook(file: File, reading: Reading, expected: Expected) -> Table:
    sheet = read_sheet(file, reading.sheet, expected)
    rows = _rectangle(file, sheet.rows)
    # The rules for titles, headers and missing cells are those of text files.
    text = io.StringIO()
    writer = csv.writer(text, delimiter=";", lineterminator="\n")
    writer.writerows([_unambiguous(value) for value in row] for row in rows)
    content = text.getvalue().encode(errors="replace")
    table = read_delimited(file.name, content, replace(reading, separator=";"), expected, "row")

    # A column in which the workbook has only numbers, or only booleans, keeps that type.
    missing = set(cells.missing_words(reading))
    body = [rows[line - 1] for line in table.lines.tolist()]
    for j in range(len(table.columns)):
        values = [None if row[j] in missing else row[j] for row in body]
        types = set(map(type, values)) - {type(None)}
        if types == {bool} or (types and types <= {int, float}):
            column = as_series(table.names[j], values)
            table.columns[j] = cells.without_missing_numbers(column, reading, table.decimal)
    if sheet.others and reading.sheet is None:
        table.notes.insert(
            0, f"Read the sheet {sheet.name!r}; for {some(sheet.others)}, use --sheet."
        )
    return replace(table, separator="")


def read_sheet(file: File, wanted: str | None, expected: Expected | None = None) -> Sheet:
    """The sheet with this name or number or, by default, the first one that holds a table."""
    with file.reading("xlsx"):
        book = _open(file, formulas=True)
        names = [sheet.title for sheet in book.worksheets]
    if wanted is None:
        with file.reading("xlsx"):
            sheet = _first_table(file, book, expected or Expected())
    else:
        position = find(names, wanted)
        if position is None:
            raise ValueError(f"{file.name} has no sheet {wanted!r}; it has {some(names, 12)}")
        with file.reading("xlsx"):
            sheet = Sheet(names[position], _rows(file, book.worksheets[position]), [])
    return _with_results(file, sheet)


def _open(file: File, formulas: bool) -> Any:
    from openpyxl import load_workbook

    stream = io.BytesIO(file.content)
    return load_workbook(stream, read_only=True, data_only=not formulas, keep_links=False)


def _first_table(file: File, book: Any, expected: Expected) -> Sheet:
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    names = set(map(folded, expected.names))
    sizes, with_names = {}, []
    for sheet in visible:
        start = _rows(file, sheet, enough=COVER_CELLS + len(names))
        texts = [_as_text(value) for row in start for value in row if value is not None]
        if texts:
            sizes[sheet.title] = len(texts)
        if len(names.intersection(map(folded, texts))) >= max(len(names) - 1, 1):
            with_names.append(sheet.title)
    if not sizes:
        return Sheet("", [], [])
    candidates = with_names or list(sizes)
    least = max(min(sizes[title], 2 * COVER_CELLS) for title in candidates) / 2
    chosen = next(title for title in candidates if sizes[title] >= least)
    return Sheet(chosen, _rows(file, book[chosen]), [title for title in sizes if title != chosen])


def _rows(file: File, sheet: Any, enough: int | None = None) -> list[list[Any]]:
    """The rows of a sheet, or only the first ones, with twice `enough` cells filled."""
    sheet.reset_dimensions()  # some programs state a wrong size
    rows: list[list[Any]] = []
    size = filled = 0
    for values in sheet.iter_rows(values_only=True):
        # A long text that repeats is stored only once, and empty cells not at all.
        size += CELL_BYTES * len(values)
        size += sum(len(value) for value in filter(None, values) if isinstance(value, str))
        file.check_size(size)
        if len(rows) == MOST_ROWS:
            raise ValueError(f"it has more than {MOST_ROWS:,} rows")
        row = list(values) if values.count(None) < len(values) else []
        while row and row[-1] is None:
            row.pop()
        rows.append(row)
        filled += len(row) - row.count(None)
        if enough is not None and filled >= 2 * enough:
            break
    while rows and not rows[-1]:
        rows.pop()
    return rows


def _with_results(file: File, sheet: Sheet) -> Sheet:
    """The sheet with each formula's stored result in its place."""
    formulas = [
        (i, j)
        for i, row in enumerate(sheet.rows)
        for j, value in enumerate(row)
        # The library gives an array formula as an object with a `ref`, and any other as text.
        if (value.startswith("=") if isinstance(value, str) else hasattr(value, "ref"))
    ]
    if not formulas:
        return sheet
    with file.reading("xlsx"):
        rows = _rows(file, _open(file, formulas=False)[sheet.name])
    if not any(i < len(rows) and j < len(rows[i]) and rows[i][j] is not None for i, j in formulas):
        raise ValueError(
            f"{file.name}, row {formulas[0][0] + 1} has a formula whose result is not stored; "
            "open the workbook in a spreadsheet program and save it again"
        )
    return sheet._replace(rows=rows)


def _rectangle(file: File, rows: list[list[Any]]) -> list[list[Any]]:
    """Rows of one length, without the empty columns to the left of the table."""
    width = max(map(len, rows), default=0)
    file.check_size(CELL_BYTES * width * len(rows))
    # A title may start further left than the table, so rows of one cell do not count.
    wide_rows = [row for row in rows if len(row) - row.count(None) > 1] or rows
    margin = 0
    while margin < width and all(row[margin : margin + 1] in ([], [None]) for row in wide_rows):
        margin += 1
    return [(row + [None] * (width - len(row)))[margin:] for row in rows]


def _as_text(value: Any) -> str:
    """A cell on one line. A number has the 15 digits that a spreadsheet shows at most."""
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.15g}"
    return " ".join(str(value).splitlines()).strip()


def _unambiguous(value: Any) -> str:
    """Among numbers stored as text with decimal commas, 1.234 would be read as over a thousand."""
    text = _as_text(value)
    return f"{text}0" if isinstance(value, float) and re.match(cells.AMBIGUOUS, text) else text
