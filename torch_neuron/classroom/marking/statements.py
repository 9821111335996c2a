"""Reads the lines of a sheet that state values, such as "Step 2: net = 0.3, y = 0.574".

Their commas and spaces are punctuation, so they are read alike whatever separates the cells.
"""

import re
from collections.abc import Iterator

from torch_neuron.classroom.marking.cells import items_in, number_in
from torch_neuron.classroom.marking.tables import RESULT, START, IsKnown, Line, is_header, label_in

LONGEST_LINE = 1000
# A statement ends where the next name with an equals sign begins.
JOINING_WORD = r"(?:and|so|then|thus|hence|therefore|=>|->|→|⇒) "
AFTER_PUNCTUATION = rf"(?:[,;] *(?:{JOINING_WORD})?| {JOINING_WORD})(?=[^\W\d][^=,;]{{0,30}}=)"
AFTER_A_NUMBER = r"(?<=[\d)\]]) +(?=[^\W\d][\w']{0,30} *=)"
BETWEEN_STATEMENTS = re.compile(f"{AFTER_PUNCTUATION}|{AFTER_A_NUMBER}")
DRESSING = re.compile(r"^(?:[-•]|#+) |\$|\.$")  # A bullet, LaTeX's dollars, or a full stop.
AFTER_LABEL = re.compile(r":|(?<=\d)(?:\) |[,;]| - )(?![^(]*\):)")  # But not inside a remark.
REMARK = re.compile(r" \([^()]*[^\W\d]{2}[^()]*\)$")  # As in "Step 2 (the second row)".


def one_statement_a_line(lines: list[Line], separator: str, is_known: IsKnown) -> Iterator[Line]:
    """The lines, with each statement on a line of its own, unless it is a cell of a table."""
    table_width = 0
    for line in _continued(lines):
        if is_header(line, is_known, 2) and not any("=" in cell for cell in line.cells):
            table_width = len(line.cells)
        is_row = separator != " " and len(line.cells) == table_width and all(line.cells)
        yield from [line] if is_row else _split(line, separator)


def _continued(lines: list[Line]) -> list[Line]:
    """The lines, with one such as "= 0.3" added to the statement above it."""
    joined: list[Line] = []
    for line in lines:
        first, *rest = [cell for cell in line.cells if cell]
        above = [cell for cell in joined[-1].cells if cell] if joined else []
        statement = " ".join(above)
        if first.startswith("=") and statement.find("=") > 0 and len(statement) < LONGEST_LINE:
            joined[-1] = Line(joined[-1].place, [*above[:-1], f"{above[-1]} {first}", *rest])
        else:
            joined.append(line)
    return joined


def _split(line: Line, separator: str) -> list[Line]:
    """A line for its label and one for each statement. Any other line is returned as it is."""
    filled = [cell for cell in line.cells if cell]
    is_counted_row = len(filled) > 1 and label_in(filled[0]) and "=" not in filled[1]
    if is_counted_row and separator != " ":  # As in "n = 1,0", which is two cells.
        return [line]
    joint = separator if separator in (",", " ") else "; "
    text = DRESSING.sub("", joint.join(filled)).replace("≈", "=")
    if len(text) > LONGEST_LINE:
        return [line]

    whole = REMARK.sub("", text.rstrip(":"))
    start, *rest = AFTER_LABEL.split(text, maxsplit=1)
    label = REMARK.sub("", start.strip())
    if _is_label(whole):  # A title alone stays in its column, for it may head that column.
        parts = [] if filled == [whole] else [whole]
    elif _is_label(label) and rest:
        statements = _statements_in(rest[0])
        parts = [label, *statements] if statements else []
    else:
        parts = _statements_in(text)
    return [Line(line.place, [part]) for part in parts] or [line]


def _is_label(text: str) -> bool:
    """Whether the text is a title such as "Step 2", "Starting weights" or "Result"."""
    counter = label_in(text)
    names_a_step = counter is not None and counter[0] != ""
    return names_a_step or bool(START.fullmatch(text) or RESULT.fullmatch(text))


def _statements_in(text: str) -> list[str]:
    """The parts of a text that consists of statements. Any other text has none."""
    parts = BETWEEN_STATEMENTS.split(text.strip(" ,;"))
    statements = [REMARK.sub("", part.strip()) for part in parts]
    return statements if all(map(_is_statement, statements)) else []


def _is_statement(text: str) -> bool:
    name, equals, value = text.partition("=")
    if not equals or not re.match(r"[^\W\d]|[∂\\]", name) or re.search(r"[,;:]", name):
        return False
    is_vector = value.endswith((")", "]")) and len(items_in(value)) > 1
    return is_vector or number_in(value) is not None
