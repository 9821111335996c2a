"""Reads the lines of a table as numbers, and passes over its remarks."""

import re
from collections.abc import Iterator

from torch_neuron.classroom.columns import POSITIONS, Column
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.marking.cells import (
    EXACT,
    THOUSANDS,
    Written,
    is_blank,
    is_ditto,
    number_in,
)
from torch_neuron.classroom.marking.headings import parse
from torch_neuron.classroom.marking.numbering import Entry
from torch_neuron.classroom.marking.placing import Placed
from torch_neuron.classroom.marking.tables import START, Line, Table, label_in

TOTAL = re.compile(r"total|sum|[σΣ∑]", re.IGNORECASE)
BATCH_UPDATE = re.compile(TOTAL.pattern + "|mean|average|update|batch", re.IGNORECASE)
CLOSING = re.compile(BATCH_UPDATE.pattern + "|final|result|answer|.*[:=]", re.IGNORECASE)


class EntryReader:
    def __init__(self, table: Table, exercise: Exercise, decimal_comma: bool) -> None:
        self.table = table
        self.exercise = exercise
        self.decimal_comma = decimal_comma
        self.is_batch = exercise.job.batch_size > 1
        self.holds_values = [not self._is_remark(line) for line in table.lines]

    def cells_by_column(self) -> list[list[str]]:
        pairs = zip(self.table.lines, self.holds_values, strict=True)
        lines = [line for line, holds_values in pairs if holds_values]
        return [[line.cells[i] for line in lines] for i in range(len(self.table.headings))]

    def _is_remark(self, line: Line) -> bool:
        """Whether a line holds no values: it is a sentence, a name, a total or a label alone."""
        filled = [(i, cell) for i, cell in enumerate(line.cells) if not is_blank(cell)]
        if not filled:
            return True
        position, first = filled[0]
        if number_in(first) and not first[0].isalpha():
            return False
        if len(filled) == 1 and (position == 0 or label_in(first)):
            return True
        if label_in(first) or START.fullmatch(first) or is_ditto(first):
            return False
        if self.is_batch and BATCH_UPDATE.match(first):
            return False
        if first.startswith("#") or CLOSING.match(first):
            return True

        # A line that is full of numbers is work, even if its first cell cannot be read.
        numbers = sum(number_in(cell) is not None for _, cell in filled[1:])
        heading = parse(self.table.headings[position])
        if heading is None or heading.fields[0] in ("ignore", "row"):
            return numbers == 0
        is_full = numbers >= 2 and 2 * numbers >= len(self.table.headings)
        return not is_full and re.search(r"[^\W\d]{2}", first) is not None

    def entries(self, placed: list[Placed | None]) -> Iterator[Entry]:
        counters: dict[str, Written] = {}  # What a line such as "Epoch 2" says of the next one.
        self.above: dict[Column, Written] = {}
        for line, holds_values in zip(self.table.lines, self.holds_values, strict=True):
            first = next((cell for cell in line.cells if cell), "")
            if not holds_values:
                label = label_in(re.split(r"[:(,]", first)[0].strip())
                if label and label[0] and sum(map(bool, line.cells)) == 1:
                    counters[label[0]] = Written(label[1], 0, first)
                continue
            entry = Entry(line.place, {}, counters, is_start=bool(START.fullmatch(first)))
            is_update = self.is_batch and bool(BATCH_UPDATE.match(first))
            for heading, where, text in zip(self.table.headings, placed, line.cells, strict=True):
                is_label = text == first and (entry.is_start or is_update)
                if where is None or is_blank(text) or is_label:
                    continue
                if not is_update or _belongs_to_update(where.column, first):
                    self._add_cell(entry, where.column, text, heading)
            # A line with nothing but its epoch or its row still takes its turn.
            if entry.values or entry.counters.keys() - {"step"}:
                yield entry
            counters = {}

    def _add_cell(self, entry: Entry, column: Column, text: str, heading: str) -> None:
        if column.field not in POSITIONS:
            written = self._ditto(text, column) or self._number(text, entry, heading)
            entry.values[column] = self.above[column] = written
        elif not number_in(text) and (label := label_in(text)):
            entry.counters[label[0] or column.field] = Written(label[1], 0, text)
        elif number_in(text) or not (column.field == "row" or is_ditto(text)):  # Rows have names.
            entry.counters[column.field] = self._number(text, entry, heading)

    def _ditto(self, text: str, column: Column) -> Written | None:
        """The value that a ditto mark or "no change" stands for."""
        if number_in(text) or not is_ditto(text):
            return None
        if column.field in ("dw", "change", "delta", "error") and "no " in text.lower():
            return Written(0.0, 0, "0")
        if column not in self.above and column.field in ("before", "after"):
            start = float(self.exercise.start[column.index_])
            return Written(start, EXACT, f"{start:g}")
        return self.above.get(column)

    def _number(self, text: str, entry: Entry, heading: str) -> Written:
        written = number_in(text)
        if written is None:
            fault = f"{text[:40]!r} is not a decimal number or a fraction"
        elif "," in text and THOUSANDS.fullmatch(text) and not self.decimal_comma:
            fault = (
                f"the comma in {text!r} could mark thousands or decimals; "
                f"write {text.replace(',', '')} or {text.replace(',', '.', 1)}"
            )
        else:
            return written
        raise ValueError(f"{entry.place}, column {heading!r}: {fault}")


def _belongs_to_update(column: Column, label: str) -> bool:
    """On the line under a batch, a total of dw is only a stage on the way to the mean."""
    return column.field == "after" or (column.is_param and not TOTAL.match(label))
