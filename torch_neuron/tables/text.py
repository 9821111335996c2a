"""Users' words made safe to print on a terminal or to open in a spreadsheet."""

from collections.abc import Sequence

from torch_neuron.tables.cells import PLAIN

WIDEST = 40


def printable(text: str) -> str:
    """Control characters, such as a terminal's escapes, spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def inert(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    runs = len(text) > 1 and text[0] in "=+-@\t\r" and not PLAIN.fullmatch(text)
    return f"'{text}" if runs else text


def aligned(rows: Sequence[Sequence[str]], numbers: bool = False) -> str:
    """Rows as an indented table. With `numbers`, all columns but the first are set to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), WIDEST) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(
            cell.rjust(width) if numbers and j else cell.ljust(width)
            for j, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in cells
    )
    return "\n".join(f"  {line}".rstrip() for line in lines)
