"""The tables of an answer sheet that is a file, a data frame, or a list of dicts."""

import re
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from torch_neuron.classroom.marking.cells import is_blank, number_in, tidy
from torch_neuron.classroom.marking.margins import without_margins
from torch_neuron.classroom.marking.results import tables_and_result
from torch_neuron.classroom.marking.statements import one_statement_a_line
from torch_neuron.classroom.marking.tables import (
    IsKnown,
    Line,
    Table,
    has_table_down,
    known_headings,
)
from torch_neuron.tables.read import Grid, read_grid

LARGEST_FILE, MOST_CELLS, MOST_LINES = 20_000_000, 1_000_000, 50_000
MOST_WORKSHEETS = 5  # So many are searched for the work.
SEPARATORS = ",;\t| "
# What students hand in that is no table of text.
OTHER_FILES = re.compile(r"\.(pdf|docx?|od[st]|rtf|pages|numbers|html?|ipynb|png|jpe?g|heic)")
TOO_LARGE = (
    f"it is too large for an answer sheet: {MOST_CELLS:,} cells at most, in up to "
    f"{MOST_LINES:,} lines or columns"
)
NO_HEADINGS = (
    "no line names the columns; begin with a line such as step,net,output,delta, or give the "
    "sheet's own headings under [names] in the problem file"
)


def tables_of(source: Any, is_known: IsKnown) -> tuple[list[Table], str]:
    """The tables, and the separator of their cells."""
    if not isinstance(source, str | PathLike):
        return [_table_of_dicts(source)], ","
    path = Path(source)
    if path.stat().st_size > LARGEST_FILE:
        raise ValueError(f"it is too large for an answer sheet: {LARGEST_FILE:,} bytes at most")
    if OTHER_FILES.fullmatch(path.suffix.lower()):
        raise ValueError(f"a {path.suffix} file cannot be read; save the table as CSV or xlsx")

    grid = _grid_of(path)
    if not grid.rows:
        raise ValueError("it is empty")
    lines, separator = _best_lines(path, grid, is_known)
    tables = tables_and_result(lines, is_known)
    # Work that is there, but under no headings that are known, must not count as no work.
    is_unread = _count_values(tables) == 0 and any(_count_numbers(line) > 2 for line in lines)
    if not tables or is_unread:
        raise ValueError(NO_HEADINGS)
    return tables, separator


def _best_lines(path: Path, grid: Grid, is_known: IsKnown) -> tuple[list[Line], str]:
    """The lines of the grid and its separator, unless another grid of the file has the work."""
    best, separator = _lines_of(grid, is_known), grid.separator
    if has_table_down(best, is_known):
        return best, separator
    best_tables = tables_and_result(best, is_known)
    for other in _other_grids(path, grid):
        try:
            lines = _lines_of(other, is_known)
        except ValueError:
            continue
        tables = tables_and_result(lines, is_known)
        known = known_headings(best_tables, is_known)
        has_more_headings = known < 2 and known_headings(tables, is_known) > known
        has_more_values = _count_values(tables) > _count_values(best_tables)
        is_sure = has_table_down(lines, is_known) or not other.separator
        if has_more_headings or (has_more_values and is_sure):
            best, best_tables, separator = lines, tables, other.separator
    return best, separator


def _other_grids(path: Path, grid: Grid) -> Iterator[Grid]:
    """The file under each other separator, or a workbook's other worksheets.

    Name lines and remarks may outvote a table's own separator, and a workbook may have a cover.
    """
    if grid.separator:
        ways = [{"separator": mark} for mark in SEPARATORS if mark != grid.separator]
    else:
        ways = [{"sheet": str(number)} for number in range(1, MOST_WORKSHEETS + 1)]
    for way in ways:
        try:
            yield _grid_of(path, **way)
        except ValueError:
            continue


def _count_numbers(line: Line) -> int:
    return sum(number_in(cell) is not None for cell in line.cells)


def _count_values(tables: list[Table]) -> int:
    return sum(_count_numbers(line) for table in tables for line in table.lines)


def _grid_of(path: Path, separator: str | None = None, sheet: str | None = None) -> Grid:
    try:
        return read_grid(path, separator=separator, sheet=sheet)
    except ValueError as error:  # The commands for sheets have no --encoding to point to.
        raise ValueError(re.sub(r", or (name|use) .*--encoding.*", "", str(error))) from None


def _lines_of(grid: Grid, is_known: IsKnown) -> list[Line]:
    """The lines that hold anything, without their margins, and with one statement at most."""
    width = max((len(row) for _, row in grid.rows), default=0)
    if max(width, len(grid.rows)) > MOST_LINES or width * len(grid.rows) > MOST_CELLS:
        raise ValueError(TOO_LARGE)
    word = "line" if grid.separator else "row"
    filled = []
    for number, row in grid.rows:
        cells = [tidy(cell) for cell in row]
        if not all(map(is_blank, cells)):
            filled.append(Line(f"{word} {number}", cells))

    lines = []
    for line in one_statement_a_line(without_margins(filled, is_known), grid.separator, is_known):
        lines.append(line)
        if len(lines) > MOST_LINES:
            raise ValueError(TOO_LARGE)
    return lines


def _table_of_dicts(rows: Any) -> Table:
    if hasattr(rows, "columns"):  # It is a data frame.
        names = list(rows.columns)
        lines_of_frame = zip(*(rows[name] for name in names), strict=True)
        rows = [dict(zip(names, values, strict=True)) for values in lines_of_frame]
    rows = list(rows) if isinstance(rows, Iterable) else [rows]
    if not all(isinstance(row, Mapping) for row in rows):
        raise ValueError("answers must be the path of a sheet, a list of dicts, or a data frame")
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [
        Line(f"answer {number}", [tidy(str(row.get(name, ""))) for name in names])
        for number, row in enumerate(rows, 1)
    ]
    return Table([tidy(str(name)) for name in names], lines)
