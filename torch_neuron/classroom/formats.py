"""A page of headings, sentences, lines of maths and tables, as text, Markdown or LaTeX."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from torch_neuron.classroom.working import Line


class Heading(NamedTuple):
    text: str


class Table(NamedTuple):
    header: list[str]  # maths
    rows: list[list[str]]  # numbers, or the words "stops" and "…"


Block = Heading | str | list[Line] | Table

SYMBOLS = {
    "δ": r"\delta ",
    "∂": r"\partial ",
    "·": r"\cdot ",
    "×": r"\times ",
    "≤": r"\le ",
    "≥": r"\ge ",
    "…": r"\dots ",
    "²": "^2",
    "|": r"\vert ",  # a bar would end a cell of a Markdown table
    "<": r"\lt ",  # and this could open a tag
}
TOKEN = re.compile(
    r"(?P<mantissa>[\d.]+)e(?P<power>[-+]\d+)"
    r"|(?P<spaced> if |else |new |mean |largest )"
    r"|(?P<word>[A-Za-z]+|δ)(?P<index>\d+|_b)?(?:_(?P<output>\d+))?"
    f"|[{''.join(SYMBOLS)}]"
)
TABLE_WIDTH, TABLE_ROWS = 110, 25  # the digits across a page in small type, and half its height


def _token(match: re.Match[str]) -> str:
    if match["power"]:
        return rf"{match['mantissa']}\times 10^{{{int(match['power'])}}}"
    if match["spaced"]:
        return rf"\text{{{match[0]}}}"
    if not (word := match["word"]):
        return SYMBOLS[match[0]]
    base = SYMBOLS.get(
        word, word if len(word) == 1 or word in ("dw", "db") else rf"\mathrm{{{word}}}"
    )
    below = ",".join(part.lstrip("_") for part in (match["index"], match["output"]) if part)
    return base + (f"_{{{below}}}" if below else "")


def maths(text: str) -> str:
    return f"${TOKEN.sub(_token, text).strip()}$"


def _widths(table: Table) -> list[int]:
    return [max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]


def _text(block: Block, indent: int) -> str:
    if isinstance(block, Heading):
        return block.text
    if isinstance(block, str):
        return block + "\n"
    if isinstance(block, Table):
        widths = _widths(block)
        rows = ("  ".join(map(str.rjust, row, widths)) for row in (block.header, *block.rows))
        return "".join(row.rstrip() + "\n" for row in rows)
    return "".join(
        " = ".join([name.rjust(indent), *sides]) + f"   ({remark})" * bool(remark) + "\n"
        for name, sides, remark in block
    )


def _longest_name(page: list[Block]) -> int:
    return max(
        (len(ln.name) for block in page if isinstance(block, list) for ln in block), default=0
    )


def text(page: list[Block]) -> str:
    indent = 2 + _longest_name(page)
    return "\n".join(_text(block, indent) for block in page)


def _markdown(block: Block) -> str:
    if isinstance(block, Heading):
        return f"### {block.text}"
    if isinstance(block, str):
        return block
    if isinstance(block, Table):
        rows = [[maths(name) for name in block.header], ["---:"] * len(block.header), *block.rows]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n".join(
        f"- {maths(' = '.join([name, *sides]))}" + f" ({remark})" * bool(remark)
        for name, sides, remark in block
    )


def markdown(page: list[Block]) -> str:
    return "\n\n".join(map(_markdown, page)) + "\n"


def _prose(text: str) -> str:
    text = re.sub("[δ…|]|(?<![\\w.])-(?=\\d)", lambda match: maths(match[0]), text)
    text = re.sub(r"`(.*?)`", r"\\texttt{\1}", re.sub(r"[_%&#]", r"\\\g<0>", text))
    return re.sub(r"(?<!\w)'", "`", text)


def _parts(table: Table) -> Iterator[list[int]]:
    """The columns in groups that each fit the page and begin with the step."""
    widths, part = _widths(table), [0]
    for at in range(1, len(widths)):
        if sum(widths[i] + 3 for i in (*part, at)) > TABLE_WIDTH:
            yield part
            part = [0]
        part.append(at)
    yield part


def _latex(block: Block) -> Iterator[str]:
    if isinstance(block, Heading):
        yield rf"\subsection*{{{_prose(block.text)}}}"
    elif isinstance(block, str):
        yield rf"\medskip {_prose(block)}\par"
    elif isinstance(block, Table):
        for part in _parts(block):
            head, *rows = (
                " & ".join(maths(row[i]) if row[i] else "" for i in part) + r" \\"
                for row in (block.header, *block.rows)
            )
            # A longtable would need a second run of pdflatex to line up its heading.
            for at in range(0, len(rows), TABLE_ROWS):
                yield rf"\begin{{center}}\small\begin{{tabular}}{{{'r' * len(part)}}}"
                yield from (rf"\toprule {head} \midrule", *rows[at : at + TABLE_ROWS])
                yield r"\bottomrule\end{tabular}\end{center}"
    else:
        for name, sides, remark in block:
            aside = rf"\quad\mbox{{\itshape({_prose(remark)})}}" * bool(remark)
            yield rf"\working{{{maths(name)}}}{{{maths('{} = ' + ' = '.join(sides))}{aside}}}"


def latex(page: list[Block]) -> str:
    """A whole document. Its maths is set in running text, so that long sums break by themselves."""
    indent = 0.5 * _longest_name(page) + 1
    opening = [
        r"\documentclass{article}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\usepackage{amsmath,booktabs}",
        r"\providecommand{\lt}{<}",
        rf"\newcommand{{\working}}[2]{{\hangindent={indent + 1.3:g}em"
        rf"\makebox[{indent:g}em][r]{{#1}}#2\par\smallskip}}",
        r"\begin{document}",
        r"\raggedright",
    ]
    body = (row for block in page for row in _latex(block))
    return "\n".join([*opening, *body, r"\end{document}", ""])
