"""Finds the tables on an answer sheet, among its name lines, titles and remarks.

A table may have two rows of headings, its steps across the page, or a vector in one cell. Here
each is brought into one form: a heading for each column, and a line for each step.
"""

import re
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import NamedTuple

from torch_neuron.classroom.marking.cells import is_blank, number_in
from torch_neuron.classroom.marking.headings import parse

LABEL = re.compile(
    r"\W*(?P<word>[^\W\d]*)[ .#=:]*(?P<number>\d{1,15})(?:st|nd|rd|th)?(?: (?P<after>[a-z]+))?\W*"
)
START = re.compile(r"(init|start|begin)\w*( weights| values)?:?", re.IGNORECASE)
RESULT = re.compile(
    r"(so |the |my )*(final( [a-z]+)?|results?|answers?)( after [\w ]+| are| is)?:?", re.IGNORECASE
)
COUNTERS = ("step", "epoch", "row")

IsKnown = Callable[[str], bool]


class Line(NamedTuple):
    place: str  # Where it stands, for messages.
    cells: list[str]


class Table(NamedTuple):
    headings: list[str]
    lines: list[Line]  # Remarks and lines such as "Epoch 2" are still among them.


def label_in(text: str) -> tuple[str, int] | None:
    """The counter and its value in a label such as "Epoch 2", "3rd step" or "n = 3"."""
    match = LABEL.fullmatch(text.lower()) if len(text) < 40 else None
    if match is None or text.startswith(("-", ".")):
        return None
    word = match["word"] or match["after"] or ""
    if word in ("", "n", "p", "t", "i", "update"):
        return "", int(match["number"])
    heading = parse(word)
    if heading is None or heading.fields[0] not in COUNTERS:
        return None
    return heading.fields[0], int(match["number"])


def find_tables(lines: list[Line], is_known: IsKnown) -> list[Table]:
    down = _tables_down(lines, is_known)
    # A list of the given values, above a table that runs down the page, looks like a table across.
    if _are_surely_down(down, is_known):
        return down
    across = list(_tables_across(lines, is_known))
    return across if known_headings(across, is_known) > known_headings(down, is_known) else down


def has_table_down(lines: list[Line], is_known: IsKnown) -> bool:
    """Whether there surely is a line of headings with lines of work under it."""
    return _are_surely_down(_tables_down(lines, is_known), is_known)


def _are_surely_down(tables: list[Table], is_known: IsKnown) -> bool:
    return known_headings(tables, is_known) >= 2 and any(map(_has_working, tables))


def known_headings(tables: list[Table], is_known: IsKnown) -> int:
    """The most headings that are known in any one table that has numbers."""
    filled = [table for table in tables if any(map(_has_number, table.lines))]
    return max((sum(map(is_known, table.headings)) for table in filled), default=0)


def _has_number(line: Line) -> bool:
    return any(number_in(cell) for cell in line.cells)


def _has_working(table: Table) -> bool:
    """Whether some line has numbers from its first cell on, as no line of a table across has."""
    firsts = [next((cell for cell in line.cells if cell), "") for line in table.lines]
    return any(number_in(cell) or label_in(cell) or cell[:1] in "([" for cell in firsts)


def is_header(line: Line, is_known: IsKnown, least: int) -> bool:
    cells = [cell for cell in line.cells if cell]
    if "1" in cells and len(cells) > 3:  # It may head the constant input of the bias.
        cells.remove("1")
    if not cells or any(number_in(cell) and not is_known(cell) for cell in cells):
        return False
    if label_in(cells[0]) and any("=" in cell for cell in cells[1:]):  # As in "Step 1,y = 0.5".
        return False
    known = sum(map(is_known, cells))
    return known >= least and 3 * known >= len(cells)


def _tables_down(lines: list[Line], is_known: IsKnown) -> list[Table]:
    """The tables whose headings are on a line. Under the same headings again, a table goes on."""
    tables: list[Table] = []
    above: list[Line] = []  # A label such as "Epoch 1" may stand above its table's headings.
    position, has_numbers = 0, False
    while position < len(lines):
        line = lines[position]
        position += 1
        if not is_header(line, is_known, 2 if has_numbers else 1):
            if tables:
                tables[-1].lines.append(line)
                has_numbers = has_numbers or _has_number(line)
            filled = [cell for cell in line.cells if cell]
            above = [line] if len(filled) == 1 and label_in(filled[0]) else []
            continue

        headings = line.cells
        below = lines[position] if position < len(lines) else None
        if below is not None and is_header(below, is_known, 2):
            position += 1
            headings = _two_rows(line.cells, below.cells, is_known)
        if not tables or tables[-1].headings != headings:
            tables.append(Table(headings, list(above)))
        above = []
    # A line such as "Student, A" has a known heading only by chance.
    return [table for table in tables if sum(map(is_known, table.headings)) >= 2] or tables


def _two_rows(upper: list[str], lower: list[str], is_known: IsKnown) -> list[str]:
    """One heading from two. A heading above, such as "New weights", spans the blanks after it."""
    if not any(upper[1:]) or sum(map(is_known, upper)) * 2 <= sum(map(bool, upper)):
        return lower  # The upper line is a title or the student's name.
    headings, group = [], ""
    for top, bottom in zip_longest(upper, lower, fillvalue=""):
        group = top or group
        both = parse(f"{group} ({bottom})") if group and bottom else None
        if both is not None and both.is_plain:
            headings.append(f"{group} ({bottom})")
        else:
            headings.append(bottom if is_known(bottom) or not top else top)
    return headings


def _tables_across(lines: list[Line], is_known: IsKnown) -> Iterator[Table]:
    """The tables whose headings are down the first column, each turned to run down the page."""
    block: list[Line] = []
    for line in lines:
        cells = line.cells
        if len(cells) == 1 and "=" in cells[0] and not label_in(cells[0]):  # As in "net = 0.3".
            cells = [part.strip() for part in cells[0].split("=", 1)]
        labels = _step_labels(cells, is_known)
        if labels is not None:
            if any(not _is_counter(row.cells[0]) for row in block):
                yield _turned(block)
                block = []
            block.append(Line(line.place, labels))
            continue
        values = [cell for cell in cells[1:] if not is_blank(cell)]
        # A line with an unknown heading belongs to the table if it is as full as the others.
        is_full = bool(block) and len(values) >= max(2, sum(map(bool, block[0].cells[1:])))
        is_full = is_full and all(map(number_in, values)) and not number_in(cells[0])
        is_headings = len(line.cells) > 1 and all(map(is_known, cells)) and not _has_number(line)
        if values and not is_headings and cells[0] and (is_known(cells[0]) or is_full):
            block.append(Line(line.place, cells))
    if block:
        yield _turned(block)


def _is_counter(text: str) -> bool:
    heading = parse(text)
    return heading is not None and heading.fields[0] in COUNTERS


def _step_labels(cells: list[str], is_known: IsKnown) -> list[str] | None:
    """The line as a row of steps with its heading first, if that is what it is."""
    filled = [cell for cell in cells if cell]
    if len(filled) == 1 and (label := label_in(filled[0])) and label[0]:
        return [label[0], filled[0]]
    rest = [cell for cell in cells[1:] if cell]
    if not rest or not all(label_in(cell) or START.fullmatch(cell) for cell in rest):
        return None
    if _is_counter(cells[0]):
        return cells
    labels = [label for label in map(label_in, rest) if label]
    numbers = [number for _, number in labels]
    counts_up = len(numbers) > 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    word = labels[0][0] if labels else ""
    if word or (counts_up and (not is_known(cells[0]) or cells[0] in ("n", "i"))):
        return [word or "step", *cells[1:]]
    return None


def _turned(block: list[Line]) -> Table:
    headings, *columns = zip_longest(*(line.cells for line in block), fillvalue="")
    lines = [Line(f"column {number}", list(cells)) for number, cells in enumerate(columns, 2)]
    if len(lines) == 1:
        lines = [Line(f"the list from {block[0].place} on", lines[0].cells)]
    return Table(list(headings), lines)
