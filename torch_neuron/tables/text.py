"""Users' words made safe to print on a terminal or to open in a spreadsheet."""

from collections.abc import Sequence

from torch_neuron.tables.cells import PLAIN

WIDEST = 40  # characters to which a column is padded at most


def printable(text: str) -> str:
    """Control characters, such as a terminal's escapes, spelled out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def inert(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    is_formula = len(text) > 1 and text[0] in "=+-@\t\r" and not PLAIN.fullmatch(text)
    return f"'{text}" if is_formula else text


def aligned(rows: Sequence[Sequence[str]], numbers: bool = False) -> str:
    """Rows as an indented table. With `numbers`, all columns but the first are set to the right."""
    columns = []
    for j, column in enumerate(zip(*rows, strict=True)):
        cells = [printable(cell) for cell in column]
        width = min(max(map(len, cells)), WIDEST)
        pad = str.rjust if numbers and j > 0 else str.ljust
        columns.append([pad(cell, width) for cell in cells])
    lines = ["  " + "  ".join(cells) for cells in zip(*columns, strict=True)]
    return "\n".join(line.rstrip() for line in lines)
