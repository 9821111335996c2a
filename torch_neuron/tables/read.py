"""Any supported file, or columns in memory, as a `Table`. A file's content tells its format."""

import codecs
import gzip
import io
import json
import re
import zlib
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from torch_neuron.tables.delimited import read_delimited
from torch_neuron.tables.frames import Frame, as_table, frame_of, with_pandas_metadata
from torch_neuron.tables.libsvm import is_libsvm, read_libsvm
from torch_neuron.tables.options import Expected, Reading
from torch_neuron.tables.table import Table

FOREIGN = {
    b"PK\x03\x04": "a spreadsheet or zip archive; save or unpack it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet; save it as CSV",
    b"\xff\xfe": "UTF-16 text; save it as UTF-8, or use --encoding utf-16",
    b"\xfe\xff": "UTF-16 text; save it as UTF-8, or use --encoding utf-16",
}


def read_table(data: Any, reading: Reading, expected: Expected | None = None) -> Table:
    """Read a path, a data frame, a dict of columns, or rows as dicts, lists or an array."""
    expected = expected or Expected()
    if not isinstance(data, str | PathLike):
        table = as_table("the table", frame_of(data), reading, expected)
    elif (content := _content(Path(data))).startswith(b"PAR1\x15"):
        table = as_table(str(data), _parquet(str(data), content), reading, expected)
    elif is_libsvm(content := _utf8(str(data), content, reading.encoding)):
        table = read_libsvm(str(data), content)
    else:
        table = read_delimited(str(data), content, reading, expected)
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


def _parquet(source: str, content: bytes) -> Frame:
    try:
        frame = frame_of(pl.read_parquet(io.BytesIO(content)))
        metadata = pl.read_parquet_metadata(io.BytesIO(content)).get("pandas")
        return with_pandas_metadata(frame, json.loads(metadata)) if metadata else frame
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise ValueError(f"{source} is a damaged Parquet file: {error}") from None
