"""The tables of an answer sheet that is a file, or a list with a dict for each step."""

import re
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from torch_neuron.classroom.marking.cells import is_blank, tidy
from torch_neuron.classroom.marking.tables import IsKnown, Line, Table, find_tables
from torch_neuron.tables.read import Grid, read_grid

LARGEST_FILE, MOST_CELLS, MOST_LINES = 20_000_000, 1_000_000, 50_000
SEPARATORS = ",;\t| "


def tables_of(source: Any, is_known: IsKnown) -> tuple[list[Table], str]:
    """The tables, and the separator of their cells."""
    if not isinstance(source, str | PathLike):
        return [_table_of_dicts(source)], ","
    path = Path(source)
    if path.stat().st_size > LARGEST_FILE:
        raise ValueError(f"it is too large for an answer sheet: {LARGEST_FILE:,} bytes at most")

    def known_headings(tables: list[Table]) -> int:
        return max((sum(map(is_known, table.headings)) for table in tables), default=0)

    grid = _grid_of(path)
    best, best_separator = find_tables(_lines_of(grid), is_known), grid.separator
    # On a short sheet, the name lines and remarks may outvote the table's own separator.
    for separator in SEPARATORS if grid.separator and known_headings(best) < 2 else ():
        try:
            tables = find_tables(_lines_of(_grid_of(path, separator)), is_known)
        except ValueError:
            continue
        if known_headings(tables) > known_headings(best):
            best, best_separator = tables, separator
    if not best:
        raise ValueError(
            "no line names the columns; begin with a line such as step,net,output,delta, or give "
            "the sheet's own headings under [names] in the problem file"
        )
    return best, best_separator


def _grid_of(path: Path, separator: str | None = None) -> Grid:
    try:
        return read_grid(path, separator=separator)
    except ValueError as error:  # The commands for sheets have no --encoding to point to.
        raise ValueError(re.sub(r", or (name|use) .*--encoding.*", "", str(error))) from None


def _lines_of(grid: Grid) -> list[Line]:
    """The lines that hold anything, without the empty columns at either side."""
    width = max((len(row) for _, row in grid.rows), default=0)
    if max(width, len(grid.rows)) > MOST_LINES or width * len(grid.rows) > MOST_CELLS:
        raise ValueError(
            f"it is too large for an answer sheet: {MOST_CELLS:,} cells at most, in up to "
            f"{MOST_LINES:,} lines or columns"
        )
    word = "line" if grid.separator else "row"
    lines, margin = [], width
    for number, row in grid.rows:
        cells = [tidy(cell) for cell in row]
        if not all(map(is_blank, cells)):
            filled = [i for i, cell in enumerate(cells) if cell]
            margin = min(margin, filled[0])
            lines.append(Line(f"{word} {number}", cells[: filled[-1] + 1]))
    return [Line(line.place, line.cells[margin:]) for line in lines]


def _table_of_dicts(rows: Any) -> Table:
    rows = list(rows) if isinstance(rows, Iterable) else [rows]
    if not all(isinstance(row, Mapping) for row in rows):
        raise ValueError("answers must be the path of a sheet, or a list of dicts")
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [
        Line(f"answer {number}", [tidy(str(row.get(name, ""))) for name in names])
        for number, row in enumerate(rows, 1)
    ]
    return Table([tidy(str(name)) for name in names], lines)
