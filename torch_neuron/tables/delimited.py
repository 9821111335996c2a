"""Reads the rows of a CSV or TSV file.

Polars is fast, but pads a short row in silence and cannot say on which line it was. So it gets
only the blocks of a file that prove to have one whole row on each line. Any other block goes
through Python's `csv`, which counts lines and cells.
"""

import re
from functools import cache, reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torch_neuron.tables import cells
from torch_neuron.tables.layout import Layout, Pattern, layout_of, records
from torch_neuron.tables.options import Expected, Reading
from torch_neuron.tables.table import Table, column_names, counted, find, folded, quoted, some

BLOCK, SLOW_BLOCK = 1 << 24, 1 << 20  # bytes for polars, and for `csv`, at a time
FLOAT = "-?(0|[1-9][0-9]{0,14})([MARK][0-9]+)?([eE][+-]?[0-9]+)?"  # nothing is lost
TOTALS = ("total", "totals", "grand total", "sum")


def read_delimited(source: str, data: bytes, reading: Reading, known: Expected) -> Table:
    layout = layout_of(source, data, reading, known)
    header = layout.header or []
    names = column_names(header + [""] * (layout.width - len(header)))
    missing = cells.missing_words(reading)
    as_text = {layout.width - 1 if r is None else find(names, r) for r in known.as_text}
    # Polars pays for each word that it must look for, so it gets those that are likely.
    likely = {cell for row in layout.sample for cell in row if cell in missing} | {*reading.missing}
    reader = _Reader(source, data, layout, missing, likely, _numeric(layout, missing) - as_text)
    frame, lines, empty = reader.read()
    notes, columns = list(layout.notes), frame.get_columns()
    if empty:
        notes.append(f"Skipped {counted(len(empty), 'empty row')} (line {some(empty)}).")
    # A separator at the end of each line makes a last column with neither name nor values.
    needed = max(len(known.names), 1) if layout.header is None else 1
    while len(columns) > needed and not columns[-1].count() and not any(header[len(columns) - 1 :]):
        columns.pop()
    names, named = names[: len(columns)], layout.header is not None
    columns = [cells.without_missing_numbers(column, reading, layout.decimal) for column in columns]
    marks = layout.decimal, "line", layout.separator
    inner = [line for line in empty if len(lines) and line < lines[-1]]
    table = Table(source, names, columns, lines, named, *marks, notes=notes, empty=inner)
    _refuse_rows_that_are_no_data(table, header)
    return table


def _refuse_rows_that_are_no_data(table: Table, header: list[str]) -> None:
    first, last = table.columns[0], len(table) - 1
    if last > 0 and folded(str(first[last])).rstrip(":") in TOTALS and first.is_unique()[last]:
        raise ValueError(f"{table.place(last)} looks like a row of totals; delete it")
    named = [(column, name) for column, name in zip(table.columns, header, strict=False) if name]
    if len(named) > 1 and all(column.dtype == pl.String for column, _ in named):
        again = reduce(and_, (column == name for column, name in named))
        if again.any():
            raise ValueError(
                f"{table.place(again.arg_true()[0])} repeats the header, as where files were "
                "joined; delete it or, if both lines are data, use --no-header"
            )


def _numeric(layout: Layout, missing: list[str]) -> set[int]:
    """The columns that start as plain numbers, to be kept as floats, which take less room."""
    number = re.compile(FLOAT.replace("MARK", layout.decimal or "."))
    rows = [row for row in layout.sample if len(row) == layout.width]
    return {
        j
        for j, column in enumerate(zip(*rows, strict=True))
        if any(values := set(column).difference(missing)) and all(map(number.fullmatch, values))
    }


class _Block(NamedTuple):
    frame: pl.DataFrame
    lines: NDArray[Any]  # of each row
    empty: list[int]  # lines
    end: int  # the byte,
    line: int  # and the line, at which the next block starts


class _Reader(NamedTuple):
    source: str
    data: bytes
    layout: Layout
    missing: list[str]
    likely: set[str]
    numeric: set[int]

    def read(self) -> tuple[pl.DataFrame, NDArray[Any], list[int]]:
        """The rows, the line of each, and the empty lines."""
        data, line = self.data, self.layout.skip + 1
        start, end = self._after(0, line - 1), len(data)
        while end > start and data[end - 1] in b"\r\n":
            end -= 1
        none = pl.DataFrame(schema=self._schema(self.numeric))
        blocks, size = [_Block(none, np.zeros(0, np.int64), [], start, line)], BLOCK
        while (start := blocks[-1].end) < end:
            stop, line = min(self._after(start + size, 1), end), blocks[-1].line
            block = self._whole_lines(start, stop, line)
            if block is None and size == SLOW_BLOCK:
                block = self._line_by_line(start, stop, line)
            elif block is None:
                size = SLOW_BLOCK
                continue
            blocks.append(block)
        lines = np.concatenate([block.lines for block in blocks])
        frame = self._joined([block.frame for block in blocks])
        return frame, lines, [line for block in blocks for line in block.empty]

    def _joined(self, frames: list[pl.DataFrame]) -> pl.DataFrame:
        """A column that is text in any block becomes text in all."""
        text = {name for f in frames for name, kind in f.schema.items() if kind == pl.String}
        floats = pl.selectors.float() & pl.selectors.by_name(text)
        written = floats.cast(pl.String).str.strip_suffix(".0")
        written = written.str.replace(".", self.layout.decimal or ".", literal=True)
        return pl.concat([frame.with_columns(written) for frame in frames])

    def _after(self, start: int, lines: int) -> int:
        for _ in range(lines):
            start = self.data.find(b"\n", start) + 1 or len(self.data)
        return start

    def _schema(self, numeric: set[int]) -> dict[str, Any]:
        return {str(j): pl.Float64 if j in numeric else pl.String for j in range(self.layout.width)}

    def _parse(self, text: bytes, numeric: set[int]) -> pl.DataFrame | None:
        try:
            return pl.read_csv(
                text,
                has_header=False,
                separator=self.layout.separator,
                schema=self._schema(numeric),
                null_values=sorted(self.likely - {""}) or None,
            )
        except pl.exceptions.PolarsError:
            return None

    def _whole_lines(self, start: int, stop: int, line: int) -> _Block | None:
        """The rows, if each line is sure to be exactly one."""
        text, mark, width = self.data[start:stop], self.layout.separator, self.layout.width
        separator, quotes = mark.encode(), b'"' in text
        if mark == " " or (quotes and (separator + b' "' in text or text.count(b'"') % 2)):
            return None
        # With decimal commas, polars would take 1.234 for a little over one.
        numeric = set() if self.layout.decimal == "," else self.numeric
        frame = self._parse(text, numeric)
        frame = self._parse(text, set()) if frame is None and numeric else frame
        if frame is None or (quotes and len(frame) != text.count(b"\n", 0, -1) + 1):
            return None
        if frame[:, -1].has_nulls():  # short rows look like this, so count the separators
            inner = pl.col(pl.String).str.count_matches(mark, literal=True).sum()
            inside = int(frame.select(inner).to_numpy().sum()) if quotes else 0
            if text.count(separator) - inside != len(frame) * (width - 1):
                return None
        frame = self._tidy(frame)
        maybe_empty = all(frame.null_count().row(0))
        if maybe_empty and frame.select(pl.all_horizontal(pl.all().is_null()).any()).item():
            return None
        return _Block(frame, np.arange(line, line + len(frame)), [], stop, line + len(frame))

    def _line_by_line(self, start: int, stop: int, first: int) -> _Block:
        """The rows that start before `stop`; a quoted cell may run on past it."""
        layout, width, least = self.layout, self.layout.width, self.layout.width
        while layout.header and least > 1 and not any(layout.header[least - 1 :]):
            least -= 1
        rows, lines, empty = [], [], []
        pattern = cache(lambda: Pattern.of(layout.sample))
        beyond = first + self.data.count(b"\n", start, stop - 1) + 1
        for line, record in records(self.source, self.data, layout.separator, start, first):
            if line >= beyond:
                stop = self._after(stop - 1, line - beyond + 1)
                break
            if width == 1:  # an empty line is how a single column shows a missing cell
                record = record or [""]
            elif not any(map(str.strip, record)):
                empty.append(line)
                continue
            if "\n" in "".join(record) and (count := self._swallowed(record, least, pattern())):
                raise ValueError(
                    f"{self.source}, line {line}: a quote opens a cell that runs to line "
                    f"{line + count}, over what look like whole rows; remove the stray quotes, "
                    'or write each as "" inside a quoted cell'
                )
            if len(record) != width:
                if len(record) < least or any(map(str.strip, record[width:])):
                    raise ValueError(
                        f"{self.source}, line {line} has {counted(len(record), 'cell')} where the "
                        f"table has {least}: {quoted(layout.separator.join(record))}"
                    )
                record = (record + [""] * width)[:width]
            rows.append(record)
            lines.append(line)
        else:
            stop = len(self.data)
        frame = self._tidy(pl.DataFrame(rows, self._schema(set()), orient="row"))
        return _Block(frame, np.array(lines, np.int64), empty, stop, line)

    def _swallowed(self, record: list[str], least: int, pattern: Pattern) -> int:
        """The line ends inside a quoted cell, if each of its lines would be a row of the table."""
        j = next(j for j, cell in enumerate(record) if "\n" in cell)
        mark = self.layout.separator.strip(" ") or None
        rows = [part.split(mark) for part in record[j].split("\n")]
        rows[0], rows[-1] = record[:j] + rows[0], rows[-1] + record[j + 1 :]
        full = [[cell.strip() for cell in row] for row in rows if "".join(row).strip()]
        if (
            least < 2
            or len(full) < 2
            or any(not least <= len(r) <= self.layout.width for r in full)
        ):
            return 0
        # Prose can have the right number of commas by chance, but not the other columns' values.
        alike = sum(
            all(fits or row[k] in self.missing for k, fits in pattern.fits(row).items() if k != j)
            for row in full
        )
        return len(rows) - 1 if 2 * alike > len(full) else 0

    def _tidy(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Without padding, with missing cells as null, and with floats where all cells are such."""
        text = pl.col(pl.String).str.strip_chars().str.strip_chars("\0")
        frame = frame.with_columns(pl.when(~text.is_in(self.missing)).then(text))
        kinds = frame.dtypes
        names = [str(j) for j in self.numeric if kinds[j] == pl.String]
        if not names:
            return frame
        digits = pl.col(names)
        if self.layout.decimal == ",":
            digits = digits.str.replace_many([",", "."], [".", ","])
        floats = frame.select(digits.cast(pl.Float64, strict=False))
        return frame.with_columns(c for c in floats if c.null_count() == frame[c.name].null_count())
