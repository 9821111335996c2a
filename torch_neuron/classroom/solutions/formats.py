"""A page of headings, sentences, lines of maths and tables, as text, Markdown, LaTeX or HTML."""

import re
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from torch_neuron.classroom.solutions.typesetting import html_maths, latex_maths, latex_prose

TABLE_WIDTH, TABLE_ROWS = 110, 25  # The digits across a page in small type, and half its height.


class Heading(NamedTuple):
    text: str


class Line(NamedTuple):
    """`name` = each of `sides` in turn, all of it maths, and then a remark in words."""

    name: str
    sides: Sequence[str]
    remark: str = ""


class Table(NamedTuple):
    header: list[str]  # Maths.
    rows: list[list[str]]  # Numbers, blanks, or the words "stops" and "…".


Block = Heading | str | list[Line] | Table


def _widths(table: Table) -> list[int]:
    return [max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]


def _longest_name(page: list[Block]) -> int:
    lines = [line for block in page if isinstance(block, list) for line in block]
    return max((len(line.name) for line in lines), default=0)


def text(page: list[Block]) -> str:
    indent = 2 + _longest_name(page)
    return "\n".join(_text(block, indent) for block in page)


def _text(block: Block, indent: int) -> str:
    if isinstance(block, Heading):
        return block.text
    if isinstance(block, str):
        return block + "\n"
    if isinstance(block, Table):
        widths = _widths(block)
        rows = ["  ".join(map(str.rjust, row, widths)) for row in (block.header, *block.rows)]
        return "".join(row.rstrip() + "\n" for row in rows)
    rows = []
    for name, sides, remark in block:
        aside = f"   ({remark})" if remark else ""
        rows.append(" = ".join([name.rjust(indent), *sides]) + aside + "\n")
    return "".join(rows)


def markdown(page: list[Block], fragment: bool = False) -> str:
    """A fragment has bold lines for headings, so that it fits under any heading of another text."""
    return "\n\n".join(_markdown(block, fragment) for block in page) + "\n"


def markdown_prose(words: str) -> str:
    """Words with a backslash before each character that Markdown would act on."""
    return re.sub(r"[\\`*<>\[\]$&|~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", words)


def _markdown(block: Block, fragment: bool) -> str:
    if isinstance(block, Heading):
        words = markdown_prose(block.text)
        return f"**{words}**" if fragment else f"### {words}"
    if isinstance(block, str):
        return markdown_prose(block)
    if isinstance(block, Table):
        header = [latex_maths(name) for name in block.header]
        rows = [header, ["---:"] * len(header), *block.rows]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)
    items = []
    for name, sides, remark in block:
        aside = f" ({markdown_prose(remark)})" if remark else ""
        items.append(f"- {latex_maths(' = '.join([name, *sides]))}{aside}")
    return "\n".join(items)


def html(page: list[Block], styled: bool = True) -> str:
    """The elements of a page. Unless `styled`, they need no style sheet of ours."""
    return "".join(_html(block, styled) + "\n" for block in page)


def _html(block: Block, styled: bool) -> str:
    if isinstance(block, Heading):
        level = 2 if styled else 4
        return f"<h{level}>{escape(block.text)}</h{level}>"
    if isinstance(block, str):
        return f"<p>{escape(block)}</p>"
    if isinstance(block, Table):
        rows = ["".join(f"<th>{html_maths(name)}</th>" for name in block.header)]
        rows += ["".join(f"<td>{html_maths(cell)}</td>" for cell in row) for row in block.rows]
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        if styled:
            return f'<div class="scroll"><table>{body}</table></div>'
        return f'<table border="1" cellpadding="6">{body}</table>'
    lines = []
    for name, sides, remark in block:
        rest = " ".join(f"<span>= {html_maths(side)}</span>" for side in sides)
        if remark:
            rest += f" <small>({escape(remark)})</small>"
        lines.append((html_maths(name), rest))
    if not styled:
        return "<p>" + "<br>".join(f"{name} {rest}" for name, rest in lines) + "</p>"
    items = "".join(f"<dt>{name}</dt><dd>{rest}</dd>" for name, rest in lines)
    return f'<dl class="lines">{items}</dl>'


def latex(page: list[Block], fragment: bool = False) -> str:
    """A whole document, or a fragment for `\\input` that needs only the package amsmath.

    Its maths is set in running text, so that long sums break by themselves.
    """
    indent = 0.5 * _longest_name(page) + 1
    body = [
        r"\begingroup\raggedright",
        r"\def\lt{<}\def\gt{>}",
        rf"\def\working#1#2{{\noindent\hangindent={indent + 1.3:g}em"
        rf"\makebox[{indent:g}em][r]{{#1}}#2\par\smallskip}}",
        *(row for block in page for row in _latex(block, fragment)),
        r"\par\endgroup",
    ]
    if not fragment:
        preamble = [
            r"\documentclass{article}",
            r"\usepackage[margin=2cm]{geometry}",
            r"\usepackage{amsmath}",
        ]
        body = [*preamble, r"\begin{document}", *body, r"\end{document}"]
    return "\n".join(body) + "\n"


def _latex(block: Block, fragment: bool) -> Iterator[str]:
    if isinstance(block, Heading):
        words = latex_prose(block.text)
        if fragment:  # A slide can hold no section.
            yield rf"\par\bigskip\noindent\textbf{{{words}}}\par\nopagebreak\smallskip"
        else:
            yield rf"\subsection*{{{words}}}"
    elif isinstance(block, str):
        yield rf"\medskip {latex_prose(block)}\par"
    elif isinstance(block, Table):
        yield from _latex_tables(block)
    else:
        for name, sides, remark in block:
            aside = rf"\quad\mbox{{\itshape({latex_prose(remark)})}}" if remark else ""
            rest = "${}" + latex_maths(" = ".join(["", *sides]))[1:]
            yield rf"\working{{{latex_maths(name)}}}{{{rest}{aside}}}"


def _latex_tables(table: Table) -> Iterator[str]:
    """The table in pieces that fit a page. A longtable would need a second run of pdflatex."""
    for part in _column_groups(table):
        lines = []
        for row in (table.header, *table.rows):
            lines.append(" & ".join(latex_maths(row[i]) if row[i] else "" for i in part) + r" \\")
        for start in range(1, len(lines), TABLE_ROWS):
            yield r"\begin{center}\small\renewcommand{\arraystretch}{1.25}"
            yield rf"\begin{{tabular}}{{{'r' * len(part)}}}\hline {lines[0]} \hline"
            yield from lines[start : start + TABLE_ROWS]
            yield r"\hline\end{tabular}\end{center}"


def _column_groups(table: Table) -> Iterator[list[int]]:
    """The columns in groups that each fit the page and begin with the step."""
    widths, group = _widths(table), [0]
    for column in range(1, len(widths)):
        if sum(widths[i] + 3 for i in (*group, column)) > TABLE_WIDTH:
            yield group
            group = [0]
        group.append(column)
    yield group
