"""Gets the bytes of a file, unpacked within a limit, and turns bytes into UTF-8 text."""

import codecs
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

import polars as pl

# A file may unpack to so many bytes or, if that is more, to so many times its own size.
MOST_UNPACKED = 250_000_000
MOST_GROWTH = 200
CELL_BYTES = 4  # what a cell counts for, in a format that need not store each one
BLOCK = 1 << 22  # bytes unpacked at a time

# How each compressed format starts, its name, and the module of Python's that reads it.
COMPRESSIONS = (
    (rb"\x1f\x8b", "gzip", "gzip"),
    (rb"BZh[1-9](1AY&SY|\x17rE8P)", "bz2", "bz2"),
    (rb"\xfd7zXZ\0", "xz", "lzma"),
)
ZIP = b"PK\x03\x04"
OTHER_FORMATS: dict[bytes | tuple[bytes, ...], str] = {
    ZIP: "a zip archive of several files; unpack it, or save a spreadsheet as xlsx or CSV",
    b"\xd0\xcf\x11\xe0": "an old or password-protected spreadsheet; save it as xlsx or CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first",
    b"\x1f\x8b": "compressed twice; unpack it first",
    b"ARROW1\0": "an Arrow or Feather file; save it as Parquet",
    b"\x89HDF": "an HDF5 file; save the table as Parquet or CSV",
    b"SQLite format 3\0": "a database; export the table as CSV",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): (
        "a pickle, which is never opened because it can run code; save the table as Parquet or CSV"
    ),
    (b"\xff\xfe", b"\xfe\xff"): "UTF-16 text; save it as UTF-8, or use --encoding utf-16",
}


class TooLarge(ValueError):
    """A file that would unpack past the limit."""


@dataclass(frozen=True)
class File:
    name: str  # for messages
    content: bytes  # libraries get only bytes, so no name is taken for a pattern or an address
    stored_size: int  # in bytes, before any unpacking
    was_text: bool = False  # whether Python had already decoded it
    members: tuple[str, ...] = ()  # the files inside a zip archive, which xlsx and npz are

    def check_size(self, unpacked: int) -> None:
        """Refuse a small file that holds a huge table, before that takes all the memory."""
        if unpacked > max(MOST_UNPACKED, MOST_GROWTH * self.stored_size):
            raise TooLarge(
                f"{self.name} is too large when unpacked; the limit is "
                f"{MOST_UNPACKED // 10**6} MB or {MOST_GROWTH} times the file's size. If you "
                "trust it, save it as an uncompressed CSV file, or pass it as a data frame"
            )

    @contextmanager
    def reading(self, kind: str) -> Iterator[None]:
        """Libraries raise all sorts of errors on a damaged file. Each becomes a ValueError."""
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except TooLarge:
            raise
        except MemoryError:
            raise ValueError(f"{self.name} is damaged, or too large for the memory") from None
        except (Exception, pl.exceptions.PanicException) as error:
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            raise ValueError(f"{self.name} is a damaged {kind} file: {cause}") from None

    def utf8(self, encoding: str) -> bytes:
        """The text as UTF-8, without a byte-order mark or old Mac line ends."""
        content = self.content
        encoding = "utf-8" if self.was_text else encoding
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        for start, kind in OTHER_FORMATS.items():
            if is_utf8 and content.startswith(start):
                raise ValueError(f"{self.name} is {kind}")
        if not (is_utf8 and content.isascii()):
            try:
                content = content.decode(encoding).removeprefix("\ufeff").encode()
            except UnicodeDecodeError as error:
                line = len(content[: error.start + 1].splitlines())
                raise ValueError(
                    f"{self.name}, line {line} is not {encoding} text; save the file as UTF-8, or "
                    "name its encoding, such as --encoding cp1252"
                ) from None
        if b"\r" in content and re.search(rb"\r(?!\n)", content):
            return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return content


def is_file(data: Any) -> bool:
    """Whether `data` is a path or an open file. A data frame may have a column called "read"."""
    return isinstance(data, str | PathLike) or callable(getattr(data, "read", None))


def files_of(data: Any) -> list[Path]:
    """The file on disk that `data` is, if any."""
    if not is_file(data):
        return []
    path = data if isinstance(data, str | PathLike) else getattr(data, "name", None)
    return [Path(path).absolute()] if isinstance(path, str | PathLike) else []


def open_file(data: Any) -> File:
    """The content of a path or an open file, unpacked if it is compressed."""
    if isinstance(data, str | PathLike):
        content = Path(data).read_bytes()
        file = File(str(data), content, len(content))
    else:
        file = _read_stream(data)
    for start, kind, module in COMPRESSIONS:
        if re.match(start, file.content):
            with file.reading(kind):
                file = _decompressed(file, import_module(module))
            break
    if file.content.startswith(ZIP):
        with file.reading("spreadsheet or zip"):
            file = _unzipped(file)
    return file


def _read_stream(stream: Any) -> File:
    name = getattr(stream, "name", None)
    name = name if isinstance(name, str) and name else "the open file"
    try:
        start = stream.tell() if stream.seekable() else None
    except (AttributeError, OSError):
        start = None
    try:
        content = stream.read()
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} is not {error.encoding} text; open it with mode 'rb'") from None
    if start is not None:
        stream.seek(start)  # so that it can be read again, as validation rows are
    if start and not content:
        raise ValueError(f"{name} is at its end, so there is nothing to read; call seek(0) first")
    if isinstance(content, str):
        return File(name, content.encode(errors="surrogatepass"), len(content), was_text=True)
    return File(name, bytes(content), len(content))


def _decompressed(file: File, module: ModuleType) -> File:
    packed, unpacked = io.BytesIO(file.content), io.BytesIO()
    with module.open(packed) as stream:
        while block := stream.read(BLOCK):
            unpacked.write(block)
            # Judging by the part read so far stops a huge file as early as a small one.
            replace(file, stored_size=packed.tell()).check_size(unpacked.tell())
    return replace(file, content=unpacked.getvalue())


def _unzipped(file: File) -> File:
    """The only file in a zip archive, or else the archive with the names of its members."""
    archive = zipfile.ZipFile(io.BytesIO(file.content))
    entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    file.check_size(sum(entry.file_size for entry in entries))
    for entry in entries:
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("it is packed in an unusual way; unpack it first")
        # A library would unpack all of an entry before it saw that the stated size is untrue.
        one_byte_more = copy(entry)
        one_byte_more.file_size += 1
        with archive.open(one_byte_more) as stream:
            size = sum(len(block) for block in iter(partial(stream.read, BLOCK), b""))
        if size != entry.file_size:
            raise ValueError(f"{entry.filename!r} does not have the size that is stated for it")
    names = [entry.filename for entry in entries if not entry.filename.startswith("__MACOSX/")]
    if len(names) == 1:
        return replace(file, content=archive.read(names[0]))
    return replace(file, members=tuple(names))
