"""Reads a hand calculation: each number, and how many decimal places it was written to."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from os import PathLike
from typing import Any, NamedTuple

from torch_neuron import checks
from torch_neuron.classroom.problem import read_text
from torch_neuron.classroom.steps import Column

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.ASCII)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
BLANK = {"", "?", "stop", "stops", "na", "n/a", "nan", "none", "null"}
ALIASES = {"iteration": "step", "y": "output", "δ": "delta", "t": "target", "bias": "b", "δb": "db"}
ABSENT = {"b": "bias", "db": "bias", "z": "threshold", "change1": "momentum"}
TITLE_LINES = 100

Record = tuple[str, dict[str, str]]  # where it stands, and its cells by their headings


class Written(NamedTuple):
    value: float
    places: int
    text: str


Sheet = dict[int, dict[Column, Written]]  # by step, in order; step 0 has the starting weights


def read_answers(answers: Any, columns: list[Column], places: int | None) -> Sheet:
    """The cells of a CSV file, or of a list with one dict a step. `places` is the problem's."""
    if not isinstance(answers, str | PathLike):
        return _with_whole_numbers(_sheet(list(_given(answers)), columns, ","), places)
    text = read_text(answers)
    try:
        separator, records = _records(text)
        return _with_whole_numbers(_sheet(records, columns, separator), places)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{answers}: {error}") from None


def _given(rows: Any) -> Iterator[Record]:
    for number, row in enumerate(rows if isinstance(rows, Iterable) else [rows], 1):
        if not isinstance(row, Mapping):
            raise ValueError("answers must be the path of a CSV file, or a list of dicts")
        yield f"answer {number}", {_name(str(k)): str(v).strip() for k, v in row.items()}


def _name(heading: str) -> str:
    name = re.sub(r"\s", "", heading.lower()).removeprefix("new").removesuffix("after")
    return ALIASES.get(name, name.replace("δw", "dw"))


def _records(text: str) -> tuple[str, list[Record]]:
    """The separator is the one that makes a heading `step`; lines above that are a title."""
    lines = io.StringIO(text).readlines()
    for at, line in enumerate(lines[:TITLE_LINES]):
        for separator in ",;\t|":
            header = [*map(_name, next(csv.reader([line], delimiter=separator), []))]
            if "step" in header and len(header) > 1:
                reader = csv.reader(lines[at + 1 :], delimiter=separator, skipinitialspace=True)
                rows = ((f"line {at + 1 + reader.line_num}", row) for row in reader)
                return separator, list(_named(header, rows))
    raise ValueError(
        "no line names the columns, as the heading 'step' is missing or alone; "
        "begin with a line such as step,net,output,delta"
    )


def _named(header: list[str], rows: Iterable[tuple[str, list[str]]]) -> Iterator[Record]:
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise ValueError(f"there are two columns named {twice[0]!r}")
    for place, row in rows:
        cells = [cell.strip() for cell in row]
        if not any(cells) or cells[0].startswith("#") or [*map(_name, cells)] == header:
            continue
        if stray := [c for at, c in enumerate(cells) if c and not any(header[at : at + 1])]:
            raise ValueError(
                f"{place} has {stray[-1]!r} under no heading; "
                "name its column, and write decimals with a point"
            )
        yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name}


def _column(name: str, columns: dict[str, Column]) -> Column:
    if name in columns:
        return columns[name]
    if name in ABSENT and f"{name}_1" not in columns:
        raise ValueError(f"there is a column {name!r}, but the problem has no {ABSENT[name]}")
    hint = checks.suggestion("delta" if name == "error" else name, columns)
    raise ValueError(f"unknown column {name!r}; {hint}")


def _number(text: str, place: str, decimal_comma: bool) -> Written:
    plain = re.sub(r"^'|(?<=[-+]) | (?=\d{3}\b)|\.\.\.$", "", text.lower())
    if THOUSANDS.fullmatch(plain) and not decimal_comma:
        raise ValueError(
            f"{place}: the comma in {text!r} could mark thousands or decimals; "
            f"write {plain.replace(',', '')} or {plain.replace(',', '.', 1)}"
        )
    plain = plain.replace(",", ".")
    if not NUMBER.fullmatch(plain) or not math.isfinite(float(plain)):
        raise ValueError(f"{place}: {text[:40]!r} is not a decimal number")
    places = -int(Decimal(plain).as_tuple().exponent)
    return Written(float(plain), min(300, max(-300, places)), plain)


def _sheet(records: list[Record], columns: list[Column], separator: str) -> Sheet:
    known, sheet = {column.name: column for column in columns}, Sheet()
    texts = (text for _, cells in records for text in cells.values())
    decimal_comma = separator == ";" or any("," in t and not THOUSANDS.fullmatch(t) for t in texts)
    for place, cells in records:
        row = {
            _column(name, known): _number(text, f"{place}, column {name!r}", decimal_comma)
            for name, text in cells.items()
            if text.lower().strip(".…-—:") not in BLANK
        }
        if not row:
            continue
        step = row.pop(known["step"], Written(-1, 0, "")).value
        first = 0 if all(column.field == "after" for column in row) else 1
        if step < first or step % 1:
            raise ValueError(
                f"{place} needs a step, which is a whole number from 1, "
                "or 0 for a row of the starting weights alone"
            )
        if step in sheet:
            raise ValueError(f"{place} repeats step {step:.0f}; count steps on across epochs")
        sheet[int(step)] = row
    if not any(sheet.values()):
        raise ValueError("there are no values to check")
    return {step: sheet[step] for step in sorted(sheet) if sheet[step]}


def _with_whole_numbers(sheet: Sheet, asked: int | None) -> Sheet:
    """A bare 0 stands for 0.0, or for 0.000 if three places are `asked`, and never for 0.3."""
    fewest: dict[str, int] = {}
    for row in sheet.values():
        for column, (_, places, _) in row.items():
            if places > 0 and column.worked:
                fewest[column.field] = min(places, fewest.get(column.field, places))
    for row in sheet.values():
        for column, (value, places, text) in row.items():
            if not places and asked is not None:
                row[column] = Written(value, asked, text)
            elif not places and abs(value) < 10:
                row[column] = Written(value, fewest.get(column.field, 1), text)
    return sheet
