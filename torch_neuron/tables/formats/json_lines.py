"""Reads JSON Lines, which has an object or a list on each line, or one JSON list of those."""

import io
import json
import re
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from torch_neuron.checks import counted
from torch_neuron.tables.files import CELL_BYTES, File
from torch_neuron.tables.frames import Frame, frame_of
from torch_neuron.tables.table import check_width

REMARK = re.compile(r"\s*(#|//|```|$)")  # a comment, the fence of a block of code, or nothing
OBJECT = re.compile(rb'(\s*+(#|//|```)[^\n]*+)*+\s*+\{\s*["}]')
LIST_OF_ROWS = re.compile(rb'\s*\[\s*(\{\s*["}]|\[)')
# A CSV file may begin with a title or a name in brackets, but not with a line like this.
LIST = re.compile(rb'\s*\[ *(["0-9-]|true|false|null)[^\n\],]*,[^\n\]]*\]\s*(\n|$)')


def is_json(text: bytes) -> bool:
    return any(start.match(text) for start in (OBJECT, LIST_OF_ROWS, LIST))


def read_json_lines(file: File, text: bytes) -> Frame:
    import msgspec

    def decode(json_text: str, line: int) -> Any:
        try:
            return msgspec.json.decode(json_text)
        except (msgspec.DecodeError, RecursionError, ValueError):
            return _decode_slowly(file, json_text, line)

    rows: list[Any]
    lines: list[int] | None
    if LIST_OF_ROWS.match(text):
        rows, lines = decode(text.decode(), 1), None
    else:
        rows, lines = [], []
        for number, line in enumerate(io.TextIOWrapper(io.BytesIO(text), "utf-8"), 1):
            if line[0] == "{" or not REMARK.match(line):
                rows.append(decode(line.rstrip(), number))
                lines.append(number)

    named = isinstance(rows[0], dict)
    for i, row in enumerate(rows):
        if type(row) is not type(rows[0]) or (not named and len(row) != len(rows[0])):
            place = f"line {lines[i]}" if lines else f"row {i + 1}"
            shape = "an object" if named else f"a list of {counted(len(rows[0]), 'value')}"
            raise ValueError(f"{file.name}, {place} is not {shape}, as the first row is")
    columns = _columns(file, rows, named)

    unread = [name for name, values in columns.items() if {list, dict} & set(map(type, values))]
    if len(unread) == len(columns):
        raise ValueError(
            f"{file.name} has no plain values, only lists or objects inside its rows; write one "
            'flat object a line, as pandas\' to_json(orient="records", lines=True) does'
        )
    for name in unread:
        columns[name] = [None] * len(rows)
    with file.reading("JSON"):  # which can hold half a character
        "".join(columns).encode()
        frame = replace(frame_of(columns), named=named, unread=unread)
    return replace(frame, lines=np.array(lines)) if lines else frame


def _decode_slowly(file: File, text: str, first_line: int) -> Any:
    """Python's own json reads the NaN that it writes, and says where a fault is."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line, cause = first_line + error.lineno - 1, f"{error.msg}, at character {error.colno}"
    except (RecursionError, ValueError):
        line, cause = first_line, "it is nested too deeply, or has a number that is too long"
    raise ValueError(f"{file.name}, line {line} is not a whole row of JSON: {cause}")


def _columns(file: File, rows: list[Any], named: bool) -> dict[str, list[Any]]:
    if not named:
        check_width(file.name, len(rows[0]))
        return {f"column {j}": list(column) for j, column in enumerate(zip(*rows, strict=True), 1)}
    # A row may leave out its missing values, so the fullest one sets the order of the columns.
    names = dict.fromkeys(chain(max(rows, key=len), chain.from_iterable(rows)))
    check_width(file.name, len(names))
    file.check_size(CELL_BYTES * len(names) * len(rows))
    return {name: [row.get(name) for row in rows] for name in names}
