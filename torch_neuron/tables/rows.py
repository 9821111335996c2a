"""Reads the rows of a delimited file whose layout is known, a block at a time.

Polars is fast, but pads a short row in silence and cannot say on which line it was. So it gets
only the blocks of a file that prove to have one whole row on each line. Any other block goes
through Python's `csv`, which counts lines and cells.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torch_neuron.checks import counted
from torch_neuron.tables.header import RowPattern
from torch_neuron.tables.layout import Layout
from torch_neuron.tables.records import Record, records
from torch_neuron.tables.table import quoted

BLOCK = 1 << 24  # bytes at a time for polars
SLOW_BLOCK = 1 << 20  # and for `csv`


class Block(NamedTuple):
    frame: pl.DataFrame
    lines: NDArray[Any]  # of each row
    empty: list[int]  # the lines that were skipped as empty,
    comments: list[int]  # and as comments
    end: int  # the byte at which the next block starts,
    next_line: int  # and its line


@dataclass(frozen=True)
class RowReader:
    source: str
    text: bytes
    layout: Layout
    missing: list[str]  # the words for a missing cell
    likely_missing: set[str]  # those of them that polars looks for as it reads
    numeric: set[int]  # the columns to keep as floats, as long as all their cells are such

    def read(self) -> Block:
        """All rows, as one block."""
        start = self._skip_lines(0, self.layout.skip)
        line = self.layout.skip + 1
        end = len(self.text)
        while end > start and self.text[end - 1] in b"\r\n":
            end -= 1

        no_rows = pl.DataFrame(schema=self._schema(self.numeric))
        blocks = [Block(no_rows, np.zeros(0, np.int64), [], [], start, line)]
        size = BLOCK
        while start < end:
            stop = min(self._skip_lines(start + size, 1), end)
            block = self._with_polars(start, stop, line)
            if block is None and size != SLOW_BLOCK:
                size = SLOW_BLOCK  # in smaller blocks, polars can still read most of the file
                continue
            if block is None:
                block = self._with_csv(start, stop, line)
            blocks.append(block)
            start, line = block.end, block.next_line
        return Block(
            frame=self._joined([block.frame for block in blocks]),
            lines=np.concatenate([block.lines for block in blocks]),
            empty=[number for block in blocks for number in block.empty],
            comments=[number for block in blocks for number in block.comments],
            end=start,
            next_line=line,
        )

    def _skip_lines(self, start: int, count: int) -> int:
        """The byte after `count` more line ends."""
        for _ in range(count):
            line_end = self.text.find(b"\n", start)
            if line_end < 0:
                return len(self.text)
            start = line_end + 1
        return start

    def _schema(self, numeric: set[int]) -> dict[str, Any]:
        return {str(j): pl.Float64 if j in numeric else pl.String for j in range(self.layout.width)}

    def _joined(self, frames: list[pl.DataFrame]) -> pl.DataFrame:
        """The blocks as one frame. A column that is text in any of them becomes text in all."""
        text_columns = set()
        for frame in frames:
            text_columns |= {name for name, dtype in frame.schema.items() if dtype == pl.String}
        floats = pl.selectors.float() & pl.selectors.by_name(text_columns)
        as_text = floats.cast(pl.String).str.strip_suffix(".0")
        as_text = as_text.str.replace(".", self.layout.decimal or ".", literal=True)
        return pl.concat([frame.with_columns(as_text) for frame in frames])

    def _with_polars(self, start: int, stop: int, line: int) -> Block | None:
        """The rows, if each line is sure to be exactly one."""
        text = self.text[start:stop]
        separator = self.layout.separator
        has_quotes = b'"' in text
        if separator == " ":
            return None
        if has_quotes and (f'{separator} "'.encode() in text or text.count(b'"') % 2):
            return None

        # With decimal commas, polars would take 1.234 for a little over one.
        numeric = set() if self.layout.decimal == "," else self.numeric
        frame = self._parse(text, numeric)
        if frame is None and numeric:
            frame = self._parse(text, set())
        if frame is None:
            return None
        if has_quotes and len(frame) != text.count(b"\n", 0, -1) + 1:
            return None  # a quoted cell runs over several lines
        if frame[:, -1].has_nulls() and self._has_short_rows(text, frame, has_quotes):
            return None
        frame = self._tidy(frame)
        if _has_empty_rows(frame):
            return None
        next_line = line + len(frame)
        return Block(frame, np.arange(line, next_line), [], [], stop, next_line)

    def _parse(self, text: bytes, numeric: set[int]) -> pl.DataFrame | None:
        try:
            return pl.read_csv(
                text,
                has_header=False,
                separator=self.layout.separator,
                schema=self._schema(numeric),
                null_values=sorted(self.likely_missing - {""}) or None,
            )
        except (pl.exceptions.PolarsError, OSError):  # it takes a first cell "x^2" for zlib
            return None

    def _has_short_rows(self, text: bytes, frame: pl.DataFrame, has_quotes: bool) -> bool:
        separator = self.layout.separator
        count = text.count(separator.encode())
        if has_quotes and pl.String in frame.dtypes:
            inside_cells = pl.col(pl.String).str.count_matches(separator, literal=True).sum()
            count -= int(frame.select(inside_cells).to_numpy().sum())
        return count != len(frame) * (self.layout.width - 1)

    def _with_csv(self, start: int, stop: int, first_line: int) -> Block:
        """The rows that start before `stop`; a quoted cell may run on past it."""
        width = self.layout.width
        rows, lines, empty, comments = [], [], [], []
        last_line = first_line + self.text.count(b"\n", start, stop - 1)
        end, next_line = len(self.text), last_line + 1
        for record in records(self.source, self.text, self.layout.separator, start, first_line):
            line, cells = record
            if line > last_line:
                end, next_line = self._skip_lines(stop - 1, line - last_line), line
                break
            joined = "".join(cells)
            # In a single column, an empty line is a missing cell.
            if width > 1 and not joined.strip():
                empty.append(line)
            elif width > 1 and len(cells) != width and record.is_comment:
                comments.append(line)
            else:
                if "\n" in joined:
                    self._refuse_swallowed_rows(record)
                rows.append(cells if len(cells) == width else self._to_width(record))
                lines.append(line)
        frame = self._tidy(pl.DataFrame(rows, self._schema(set()), orient="row"))
        return Block(frame, np.array(lines, np.int64), empty, comments, end, next_line)

    @cached_property
    def _least_width(self) -> int:
        """A row needs no cells for the columns at the end that have no name."""
        header, least = self.layout.header, self.layout.width
        while header and least > 1 and not any(header[least - 1 : least]):
            least -= 1
        return least

    def _to_width(self, record: Record) -> list[str]:
        """The cells of a row that differs from the table's width only by empty ones."""
        width = self.layout.width
        cells = record.cells or [""]
        if len(cells) < self._least_width or "".join(cells[width:]).strip():
            raise ValueError(
                f"{self.source}, line {record.line} has {counted(len(cells), 'cell')} where the "
                f"table has {self._least_width}: {quoted(self.layout.separator.join(cells))}"
            )
        return (cells + [""] * width)[:width]

    @cached_property
    def _pattern(self) -> RowPattern:
        return RowPattern.of(self.layout.sample)

    def _refuse_swallowed_rows(self, record: Record) -> None:
        """Two stray quotes make one cell of all the rows between them."""
        line, cells = record
        j = next(j for j, cell in enumerate(cells) if "\n" in cell)
        separator = None if self.layout.separator == " " else self.layout.separator
        parts = [part.split(separator) for part in cells[j].split("\n")]
        parts[0] = cells[:j] + parts[0]
        parts[-1] = parts[-1] + cells[j + 1 :]
        rows = [[cell.strip() for cell in part] for part in parts if "".join(part).strip()]
        if self._least_width < 2 or len(rows) < 2:
            return
        if not all(self._least_width <= len(row) <= self.layout.width for row in rows):
            return

        # Prose can have the right number of commas by chance, but not the other columns' values.
        def is_like_a_row(row: list[str]) -> bool:
            fits = self._pattern.fits(row)
            return all(fits[k] or row[k] in self.missing for k in fits if k != j)

        if sum(map(is_like_a_row, rows)) > len(rows) / 2:
            raise ValueError(
                f"{self.source}, line {line}: a quote opens a cell that runs to line "
                f"{line + len(parts) - 1}, over what look like whole rows; remove the stray "
                'quotes, or write each as "" inside a quoted cell'
            )

    def _tidy(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Without padding, with missing cells as null, and with floats where all cells are such."""
        text = pl.col(pl.String).str.strip_chars().str.strip_chars("\0")
        frame = frame.with_columns(pl.when(~text.is_in(self.missing)).then(text))
        dtypes = frame.dtypes
        still_text = [str(j) for j in self.numeric if dtypes[j] == pl.String]
        if not still_text:
            return frame
        digits = pl.col(still_text)
        if self.layout.decimal == ",":
            digits = digits.str.replace_many([",", "."], [".", ","])
        floats = frame.select(digits.cast(pl.Float64, strict=False))
        return frame.with_columns(
            column for column in floats if column.null_count() == frame[column.name].null_count()
        )


def _has_empty_rows(frame: pl.DataFrame) -> bool:
    if 0 in frame.null_count().row(0):  # a quick answer, for most files
        return False
    return bool(frame.select(pl.all_horizontal(pl.all().is_null()).any()).item())
