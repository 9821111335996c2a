"""Finds the final weights that close a sheet, which belong to no line of its table."""

from torch_neuron.classroom.marking.headings import PARAMETERS, parse
from torch_neuron.classroom.marking.tables import (
    RESULT,
    IsKnown,
    Line,
    Table,
    find_tables,
    has_table_down,
)

FINAL = "final "  # It is put before the headings of such weights.


def tables_and_result(lines: list[Line], is_known: IsKnown) -> list[Table]:
    """The tables of a sheet. Its final weights, if it states them, are a last table of one line."""
    titles = [i for i, line in enumerate(lines) if RESULT.fullmatch(_first_cell(line))]
    if not titles:
        return find_tables(lines, is_known)
    above, title, below = lines[: titles[-1]], lines[titles[-1]], lines[titles[-1] + 1 :]
    tables = find_tables(above, is_known)

    only_remarks_follow = all(len(line.cells) == 1 for line in below)
    result = None
    if title.cells[-1] == _first_cell(title):
        closing = find_tables(below, is_known)
        result = _as_result(closing[0]) if len(closing) == 1 else None
    elif only_remarks_follow and has_table_down(above, is_known):
        result = _as_result(_in_last_line(tables[-1], title))
    return find_tables(lines, is_known) if result is None else [*tables, result]


def _first_cell(line: Line) -> str:
    return next(cell for cell in line.cells if cell)


def _in_last_line(table: Table, line: Line) -> Table:
    """The values of a line such as "final,,,0.447,-0.053", under the headings of their table."""
    title, *positions = [i for i, cell in enumerate(line.cells) if cell]
    if positions[-1] >= len(table.headings) or _is_weight(table.headings[title]):
        return Table([], [])  # The values do not line up with the columns.
    headings = [table.headings[i] for i in positions]
    return Table(headings, [Line(line.place, [line.cells[i] for i in positions])])


def _as_result(table: Table) -> Table | None:
    """The table with its weights headed as final, if it is one line of weights and no more."""
    lines = [line for line in table.lines if len(line.cells) == len(table.headings)]
    are_distinct = len(set(table.headings)) == len(table.headings)
    if len(lines) != 1 or not are_distinct or not all(map(_is_weight, table.headings)):
        return None
    headings = [text if FINAL in text.lower() else FINAL + text for text in table.headings]
    return Table(headings, lines)


def _is_weight(text: str) -> bool:
    heading = parse(text)
    return heading is not None and heading.fields[0] in PARAMETERS and not heading.of_param
