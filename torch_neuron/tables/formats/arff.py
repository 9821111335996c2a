"""Reads Weka's ARFF, with the names and the types that its attributes declare."""

import io
import re
from typing import Any

import polars as pl

from torch_neuron.tables.files import CELL_BYTES, File
from torch_neuron.tables.frames import Frame
from torch_neuron.tables.options import Expected
from torch_neuron.tables.table import called, check_width, quoted

START = re.compile(rb"(\s*+%[^\n]*+)*+\s*+@relation\s", re.IGNORECASE)
ATTRIBUTE = re.compile(
    r"""^[ \t]*@attribute[ \t]+(?P<name>'.*?'|".*?"|[^\s{]+)[ \t]*"""
    r"(?P<type>\{.*\}|\w+)(?P<rest>.*)",
    re.IGNORECASE | re.MULTILINE,
)
RELATION = re.compile(r"^[ \t]*@relation\b.*", re.IGNORECASE | re.MULTILINE)
FAULTS = {
    "BadNominalValue": "has a value that its attribute does not declare",
    "BadNumericalValue": "has a word where a number is declared",
    "BadDataFormat": "does not have one value for each attribute",
    "BadAttributeType": "declares a type that is not numeric, nominal, string or date",
}
ISO_DATE = "yyyy-MM-dd'T'HH:mm:ss"  # the format of a date that states none
# Weka writes a date's format as Java does, and polars as C does.
DATE_PARTS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m"}
DATE_PARTS |= {"dd": "%d", "d": "%d", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "a": "%p"}
DATE_PARTS |= {"mm": "%M", "ss": "%S", "SSS": "%3f", "Z": "%z", "XXX": "%#z", "EEE": "%a"}


def is_arff(text: bytes, expected: Expected) -> bool:
    # Models of format version 1 read ARFF as CSV, so their categories still have its quotes.
    if not expected.named and any(word.startswith("'") for word in expected.words):
        return False
    return START.match(text) is not None


def read_arff(file: File, content: bytes) -> Frame:
    text = content.decode().replace("\r\n", "\n")
    attributes = list(ATTRIBUTE.finditer(text))
    check_width(file.name, len(attributes))
    rows_at_most = text.count("\n") - len(attributes)
    file.check_size(CELL_BYTES * len(attributes) * rows_at_most)  # sparse rows are filled in
    loaded = _load(file, text)
    if len(loaded["attributes"]) != len(attributes):
        raise ValueError(f"{file.name} has an @attribute that is faulty or stands among the rows")
    declared = zip(attributes, loaded["attributes"], strict=True)

    frame = Frame([], [])
    for j, (attribute, (_, kind)) in enumerate(declared):
        name = attribute["name"].strip("'\"")
        dtype = pl.Float64 if kind == "REAL" else pl.String
        with file.reading("ARFF"):
            column = pl.Series([row[j] for row in loaded["data"]], dtype=dtype)
        if isinstance(kind, list):
            frame.declared[name] = "category"
        elif kind == "REAL":
            frame.declared[name] = "number"
        elif attribute["type"].lower() == "date":
            column = _dates(file, name, column, attribute["rest"].strip())
        frame.names.append(name)
        frame.columns.append(column)
    return frame


def _load(file: File, text: str) -> dict[str, Any]:
    import arff

    # The table's name is not needed, and the library is strict about how it is written.
    simple = RELATION.sub("@relation table", text, count=1)
    simple = ATTRIBUTE.sub(_simplified, simple)
    with file.reading("ARFF"):
        try:
            return dict(arff.load(io.StringIO(simple)))
        except arff.ArffException as error:
            number = error.line
            fault = FAULTS.get(type(error).__name__, "is out of place or faulty")
    line = text.split("\n", number)[number - 1]
    raise ValueError(f"{file.name}, line {number} {fault}: {quoted(line)}")


def _simplified(attribute: re.Match[str]) -> str:
    """The declaration in the library's terms. It has no dates, and it would round an "integer"."""
    kinds = {"integer": "real", "numeric": "real", "date": "string"}
    kind = kinds.get(attribute["type"].lower(), attribute["type"])
    return f"@attribute at{attribute.start()} {kind}"


def _dates(file: File, name: str, text: pl.Series, declared: str) -> pl.Series:
    java = declared[1:-1] if declared[:1] in "'\"" else declared
    java = java.replace("\\'", "'") or ISO_DATE

    def translated(part: re.Match[str]) -> str:
        return DATE_PARTS.get(part[0], part[0].strip("'"))

    form = re.sub(r"'[^']*'|([a-zA-Z])\1*", translated, java)
    with file.reading("ARFF"):
        moments = text.str.to_datetime(form, time_unit="us", strict=False)
    unread = moments.is_null() & text.is_not_null()
    if unread.any():
        row = int(unread.arg_true()[0])
        raise ValueError(
            f"{file.name}, row {row + 1}: {quoted(text[row])} in {called(name)} is not a date of "
            f"the form {quoted(java)}"
        )
    return moments
