"""Any supported file, or columns in memory, as a `Table`. A file's content tells its format."""

from typing import Any, NamedTuple

from torch_neuron.tables.delimited import read_delimited
from torch_neuron.tables.files import File, is_file, open_file
from torch_neuron.tables.fork import check_polars_works
from torch_neuron.tables.formats import arff, arrays, json_lines, libsvm, parquet, workbook
from torch_neuron.tables.frames import as_table, frame_of
from torch_neuron.tables.options import Expected, Reading
from torch_neuron.tables.records import Record, find_separator, records
from torch_neuron.tables.table import Table


def read_table(data: Any, reading: Reading, expected: Expected | None = None) -> Table:
    """Read a path, an open file, a data frame, a dict of columns, or rows."""
    check_polars_works()
    expected = expected or Expected()
    if is_file(data):
        table = _read_file(open_file(data), reading, expected)
    else:
        table = as_table("the table", frame_of(data), reading, expected)
    if len(table) == 0:
        raise ValueError(f"{table.source} has no rows of data")
    # A file is read in blocks. Joining them a column at a time never holds the table twice.
    for j, column in enumerate(table.columns):
        table.columns[j] = column.rechunk()
    return table


def _read_file(file: File, reading: Reading, expected: Expected) -> Table:
    if workbook.is_workbook(file):
        return workbook.read_workbook(file, reading, expected)
    if parquet.is_parquet(file):
        frame = parquet.read_parquet(file)
    elif arrays.is_array(file):
        frame = arrays.read_arrays(file, reading.sheet)
    else:
        text = file.utf8(reading.encoding)
        if json_lines.is_json(text):
            frame = json_lines.read_json_lines(file, text)
        elif arff.is_arff(text, expected):
            frame = arff.read_arff(file, text)
        elif libsvm.is_libsvm(text):
            return libsvm.read_libsvm(file.name, text)
        else:
            return read_delimited(file.name, text, reading, expected)
    return as_table(file.name, frame, reading, expected)


class Grid(NamedTuple):
    source: str  # the file's name, for messages
    rows: list[Record]  # each has its `line` and its `cells`; they may differ in length
    separator: str  # empty for a workbook


def read_grid(
    data: Any, *, separator: str | None = None, encoding: str = "utf-8", sheet: str | None = None
) -> Grid:
    """The cells of a text file or an xlsx workbook as text, with no header or types worked out.

    Cells lose their padding, and rows with no text are left out. In a workbook, `line` is the
    row's number, and a number is written with a decimal point.
    """
    reading = Reading(separator=separator, encoding=encoding, sheet=sheet)
    file = open_file(data)
    if workbook.is_workbook(file):
        rows, separator = workbook.read_sheet(file, reading.sheet).records(), ""
    else:
        text = file.utf8(reading.encoding)
        separator = reading.separator or find_separator(file.name, text)
        rows = [record.stripped() for record in records(file.name, text, separator)]
    return Grid(file.name, [row for row in rows if row.filled], separator)
