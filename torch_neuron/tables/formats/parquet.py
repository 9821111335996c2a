"""Reads a Parquet file, with the types and the index that it declares."""

from dataclasses import replace
from typing import Any

from torch_neuron.tables.files import CELL_BYTES, File
from torch_neuron.tables.frames import Frame, frame_of


def is_parquet(file: File) -> bool:
    return file.content.startswith(b"PAR1\x15")


def read_parquet(file: File) -> Frame:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    with file.reading("Parquet"):
        parquet = ParquetFile(pyarrow.BufferReader(file.content))
        file.check_size(_stated_size(parquet.metadata))
        schema = parquet.schema_arrow

        # Text is read as codes first, because a long text that repeats is stored only once.
        text_columns = [
            column.path for column in parquet.schema if column.physical_type == "BYTE_ARRAY"
        ]
        coded = ParquetFile(pyarrow.BufferReader(file.content), read_dictionary=text_columns)
        flat = [field for field in schema if not pyarrow.types.is_nested(field.type)]
        table = coded.read(columns=list(dict.fromkeys(field.name for field in flat)))
        table.validate(full=True)
        file.check_size(sum(_text_size(column) for column in table.columns))

        frame = frame_of(table)
        # Of those columns of codes, only the ones that the file stored as such are categories.
        noted = frame_of(pyarrow.schema(flat, schema.metadata).empty_table())
    unread = [name for name in schema.names if name not in frame.names]
    return replace(frame, declared=noted.declared, index=noted.index, unread=unread)


def _stated_size(metadata: Any) -> int:
    size = 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        size += max(group.total_byte_size, CELL_BYTES * group.num_rows * group.num_columns)
    return size


def _text_size(column: Any) -> int:
    """The bytes that a column of codes will take as text."""
    from pyarrow import compute, types

    if not types.is_dictionary(column.type):
        return 0
    size = 0
    for chunk in column.chunks:
        lengths = compute.binary_length(chunk.dictionary)
        size += compute.sum(lengths.take(chunk.indices)).as_py() or 0
    return size
