"""Takes away what stands to the left and right of the work: empty columns, and notes."""

from itertools import groupby

from torch_neuron.classroom.marking.cells import number_in
from torch_neuron.classroom.marking.tables import IsKnown, Line, is_header


def without_margins(lines: list[Line], is_known: IsKnown) -> list[Line]:
    """The lines without the empty columns at either side, and without notes such as "lr, 0.45".

    A spreadsheet often has the given values beside its table, with an empty column between them.
    """
    parts = _side_by_side(lines)
    if not parts:
        return []
    start, end = parts[0].start, parts[-1].stop
    if len(parts) > 1 and any(_has_header(_cut(lines, part), is_known) for part in parts):
        work = [part for part in parts if not _is_notes(_cut(lines, part), is_known)]
        start, end = work[0].start, work[-1].stop
    return _cut(lines, slice(start, end))


def _side_by_side(lines: list[Line]) -> list[slice]:
    """The runs of columns that hold anything."""
    used = {position for line in lines for position, cell in enumerate(line.cells) if cell}
    parts = []
    for is_used, run in groupby(range(max(used, default=-1) + 1), used.__contains__):
        positions = list(run)
        if is_used:
            parts.append(slice(positions[0], positions[-1] + 1))
    return parts


def _cut(lines: list[Line], columns: slice) -> list[Line]:
    """The lines that hold anything in these columns, each up to its last filled cell."""
    kept = []
    for line in lines:
        cells = line.cells[columns]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            kept.append(Line(line.place, cells))
    return kept


def _has_header(lines: list[Line], is_known: IsKnown) -> bool:
    return any(is_header(line, is_known, 2) for line in lines)


def _is_notes(lines: list[Line], is_known: IsKnown) -> bool:
    """Whether the lines have numbers, and each has its own name, in its cell or to its left."""
    has_numbers = False
    for line in lines:
        for left, cell in zip(["", *line.cells], line.cells, strict=False):
            if number_in(cell) is None:
                continue
            has_name = cell[0].isalpha() or (left != "" and number_in(left) is None)
            if not has_name:
                return False
            has_numbers = True
    return has_numbers and not _has_header(lines, is_known)
