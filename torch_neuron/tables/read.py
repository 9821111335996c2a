"""Any supported file, or columns in memory, as a `Table`. A file's content tells its format."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torch_neuron.tables.cells import missing_words, without_codes
from torch_neuron.tables.delimited import read_delimited
from torch_neuron.tables.layout import Known
from torch_neuron.tables.libsvm import is_libsvm, read_libsvm
from torch_neuron.tables.options import Reading, Reference
from torch_neuron.tables.table import Table, column_names

FOREIGN = {
    b"PK\x03\x04": "a spreadsheet or zip archive; save or unpack it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet; save it as CSV",
    b"\xff\xfe": "UTF-16 text; save it as UTF-8, or use --encoding utf-16",
    b"\xfe\xff": "UTF-16 text; save it as UTF-8, or use --encoding utf-16",
}


def read_table(
    data: Any,
    reading: Reading,
    known: Known | None = None,
    spelled: Sequence[Reference | None] = (),
) -> Table:
    """Read a path, a data frame, a dict of columns, or rows as dicts, lists or an array.

    The `spelled` columns (None is the last) keep their text even where it looks like numbers.
    """
    if not isinstance(data, str | PathLike):
        frame, named = _as_frame(data)
        table = replace(_from_frame("the table", frame, reading), named=named)
    elif (content := _content(Path(data))).startswith(b"PAR1\x15"):
        table = _from_frame(str(data), _parquet(str(data), content), reading)
    elif is_libsvm(content := _utf8(str(data), content, reading.encoding)):
        table = read_libsvm(str(data), content)
    else:
        table = read_delimited(str(data), content, reading, known or Known(), spelled)
        del content
        for j, column in enumerate(table.columns):  # singly, so the table is never there twice
            table.columns[j] = column.rechunk()
    if not len(table):
        raise ValueError(f"{table.source} has no rows of data")
    return table


def files_of(data: Any) -> list[Path]:
    """The file that `data` names, if it is not in memory."""
    return [Path(data).absolute()] if isinstance(data, str | PathLike) else []


def _content(path: Path) -> bytes:
    """Only bytes ever reach polars, so no name is taken for a pattern or an address."""
    content = path.read_bytes()
    try:
        return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is a damaged gzip file: {error}") from None


def _utf8(source: str, content: bytes, encoding: str) -> bytes:
    """The text as UTF-8, without a byte-order mark or old Mac line ends."""
    usual = codecs.lookup(encoding).name == "utf-8"
    for start, kind in FOREIGN.items():
        if usual and content.startswith(start):
            raise ValueError(f"{source} is {kind}")
    if not (usual and content.isascii()):
        try:
            content = content.decode(encoding).removeprefix("\ufeff").encode()
        except UnicodeDecodeError as error:
            line = len(content[: error.start + 1].splitlines())
            raise ValueError(
                f"{source}, line {line} is not {encoding} text; save the file as UTF-8, or name "
                "its encoding, such as --encoding cp1252"
            ) from None
    if b"\r" in content and re.search(rb"\r[^\n]", content):
        return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content


def _parquet(source: str, content: bytes) -> pl.DataFrame:
    try:
        return pl.read_parquet(io.BytesIO(content))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise ValueError(f"{source} is a damaged Parquet file: {error}") from None


def _as_frame(data: Any) -> tuple[pl.DataFrame, bool]:
    """The data as a frame, and whether its columns came with names."""
    if isinstance(data, pl.DataFrame):
        return data, True
    if hasattr(data, "items"):
        return _frame_of(data), True
    if isinstance(data, Sequence) and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return _frame_of({name: [row.get(name) for row in data] for name in names}), True
    if (rows := _as_array(data)).ndim != 2:
        raise ValueError(
            "data must be a path, a data frame, a dict of columns, or rows: dicts, lists of equal "
            f"length, or an array of shape (rows, columns); this {type(data).__name__} is not"
        )
    return _frame_of({f"column {j}": column for j, column in enumerate(rows.T, 1)}), False


def _as_array(values: Any) -> NDArray[Any]:
    """Lists stay objects, or one word among them would make text of None too."""
    values = values.detach().cpu() if hasattr(values, "detach") else values
    return np.asarray(values, None if hasattr(values, "dtype") else object)


def _frame_of(data: Any) -> pl.DataFrame:
    names, columns = [], []
    for name, values in data.items():
        if (array := np.atleast_1d(_as_array(values))).shape[1:] not in ((), (1,)):
            raise ValueError(f"column {name!r} has shape {array.shape}; give one value a row")
        array = array.ravel()
        names.append(str(name))
        if array.dtype.kind == "O":
            columns.append(
                pl.Series([None if v is None else str(v) for v in array], dtype=pl.String)
            )
        else:
            columns.append(pl.Series(array.astype("M8[us]") if array.dtype.kind == "M" else array))
    if len(lengths := {len(column) for column in columns}) > 1:
        raise ValueError(f"the table's columns differ in length: {sorted(lengths)}")
    return pl.DataFrame(dict(zip(column_names(names), columns, strict=True)))


def _from_frame(source: str, frame: pl.DataFrame, reading: Reading) -> Table:
    missing, columns, notes = missing_words(reading), [], []
    for name, column in zip(frame.columns, frame.get_columns(), strict=True):
        kind, column = column.dtype, column.rename("cells")  # polars reads ^a.*$ as a pattern
        if kind.is_nested() or kind in (pl.Binary, pl.Object):
            notes.append(f"Column {name!r} holds lists or binary data, which are not read.")
            column = pl.Series([None] * len(frame), dtype=pl.String)
        elif kind in (pl.Date, pl.Datetime):
            column = column.dt.epoch("us").cast(pl.Datetime("us"))
        elif kind.is_numeric() or kind == pl.Duration:
            column = column if kind.is_integer() else column.cast(pl.Float64).fill_nan(None)
        else:
            column = column.cast(pl.String).str.strip_chars().replace(missing, None)
        columns.append(without_codes(column, reading, reading.decimal))
    names, rows = column_names(frame.columns), np.arange(1, len(frame) + 1)
    return Table(source, names, columns, rows, True, reading.decimal, "row", notes=notes)
