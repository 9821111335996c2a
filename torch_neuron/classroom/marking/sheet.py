"""Reads an answer sheet as the values that it gives for each step."""

import re
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from torch_neuron.classroom.columns import POSITIONS, Column
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.marking import cells
from torch_neuron.classroom.marking.cells import THOUSANDS, Written, is_blank, number_in, tidy
from torch_neuron.classroom.marking.choices import Choices
from torch_neuron.classroom.marking.headings import parse
from torch_neuron.classroom.marking.numbering import Entry, number_lines
from torch_neuron.classroom.marking.placing import Placed, Placer
from torch_neuron.classroom.marking.tables import START, Line, Table, find_tables, label_in
from torch_neuron.classroom.marking.vectors import spread_vectors
from torch_neuron.tables.read import Grid, read_grid

LARGEST_FILE, MOST_CELLS = 20_000_000, 1_000_000
SPARE_STEPS = 1000  # A sheet may run so far past the problem's epochs.
SEPARATORS = ",;\t| "
SUMMARY = re.compile(r"total|sum|mean|average|update|batch|[σΣ∑]", re.IGNORECASE)


class Answer(NamedTuple):
    """One value on a sheet."""

    value: float  # In our terms: for a threshold θ, it is the bias −θ.
    places: int
    text: str
    heading: str
    placed: Placed
    line_step: int  # The step on whose line it stands.


Key = tuple[Column, int]  # A column, and the row within the step's batch.
Answers = dict[int, dict[Key, Answer]]  # By step, in order.


class Sheet:
    """The tables of a file, or of a list with a dict for each step."""

    def __init__(self, source: Any, exercise: Exercise) -> None:
        self.exercise = exercise
        self.placer = Placer(exercise)
        self.notes: list[str] = []  # What the latest reading left unmarked.
        if isinstance(source, str | PathLike):
            self.tables, separator = _tables_in(Path(source), self.placer)
            if not self.tables:
                raise ValueError(
                    "no line names the columns; begin with a line such as step,net,output,delta"
                )
        else:
            self.tables, separator = [_table_of(source)], ","
        texts = [cell for table in self.tables for line in table.lines for cell in line.cells]
        with_commas = [text for text in texts if "," in text and number_in(text)]
        is_decimal = any(not THOUSANDS.fullmatch(text) for text in with_commas)
        self.decimal_comma = separator == ";" or is_decimal

    def read(self, choices: Choices) -> tuple[Answers, set[str]]:
        """The answers under these choices, and the questions that bear on the whole sheet."""
        answers: Answers = {}
        general: set[str] = set()
        self.notes = []
        tables = [table for table in self.tables if _is_working(table, self.placer)]
        for table in tables or self.tables:
            choices.recent.clear()
            table = _with_counter(spread_vectors(table, self.exercise, choices))
            general |= choices.recent
            lines = [line for line in table.lines if not self._is_remark(table, line)]
            columns = [[line.cells[i] for line in lines] for i in range(len(table.headings))]
            placed = self.placer.place(table.headings, columns, choices)
            entries = list(self._entries(table, placed))
            if entries:
                choices.recent.clear()
                entries = number_lines(entries, self.exercise, choices)
                general |= choices.recent
                self._add(answers, entries, table.headings, placed)
        _check_length(answers, self.exercise)
        return _old_weights_moved_up(answers, self.exercise), general

    def _is_remark(self, table: Table, line: Line) -> bool:
        """Whether a line holds no values: it is a sentence, a name, a total or a label alone."""
        filled = [(i, cell) for i, cell in enumerate(line.cells) if not is_blank(cell)]
        if not filled or (filled[0][1].startswith("#") and not label_in(filled[0][1])):
            return True
        position, first = filled[0]
        if len(filled) == 1 and (position == 0 or label_in(first)) and not number_in(first):
            return True
        if label_in(first) or START.fullmatch(first) or cells.is_ditto(first):
            return False
        if number_in(first) and not first[0].isalpha():
            return False
        if SUMMARY.match(first) and self.exercise.job.batch_size > 1:
            return False
        heading = parse(table.headings[position])
        is_label_column = heading is None or heading.fields[0] in ("ignore", "row")
        numbers = sum(bool(number_in(cell)) for _, cell in filled[1:])
        is_full = numbers >= 2 and 2 * numbers >= len(table.headings)
        is_closing = SUMMARY.match(first) or re.match(r"final|result|answer|.*[:=]", first, re.I)
        if is_closing or not (is_label_column or is_full):
            return re.search(r"[^\W\d]{2}|=", first) is not None
        return not numbers

    def _entries(self, table: Table, placed: list[Placed | None]) -> Iterator[Entry]:
        labelled: dict[str, Written] = {}  # What a line such as "Epoch 2" says of the next one.
        above: dict[Column, Written] = {}
        for line in table.lines:
            first = next((cell for cell in line.cells if cell), "")
            label = label_in(re.split(r"[:(,]", first)[0].strip())
            if label and label[0] and sum(map(bool, line.cells)) == 1:
                labelled[label[0]] = Written(label[1], 0, first)
                continue
            if self._is_remark(table, line):
                continue
            entry = Entry(line.place, {}, labelled, is_start=bool(START.fullmatch(first)))
            is_sum = self.exercise.job.batch_size > 1 and SUMMARY.match(first)
            for heading, where, text in zip(table.headings, placed, line.cells, strict=True):
                if (
                    where is None
                    or is_blank(text)
                    or (text == first and (entry.is_start or is_sum))
                ):
                    continue
                column = where.column
                if is_sum and not column.is_param:
                    continue
                if is_sum and column.field != "after" and re.match("total|sum|[σΣ∑]", first, re.I):
                    continue  # The update is the mean, and this is only the sum on the way to it.
                if column.field in POSITIONS and not number_in(text):
                    if label := label_in(text):
                        entry.counters[label[0] or column.field] = Written(label[1], 0, text)
                        continue
                    if column.field == "row" or cells.is_ditto(text):  # Rows may have names.
                        continue
                written = self._ditto(text, column, above) or self._number(text, line, heading)
                if written is None:
                    continue
                if column.field in POSITIONS:
                    entry.counters[column.field] = written
                else:
                    entry.values[column] = above[column] = written
            # A line with nothing but its inputs or its counters still takes its turn.
            if entry.values or entry.counters.keys() - {"step"}:
                yield entry
            labelled = {}

    def _ditto(self, text: str, column: Column, above: dict[Column, Written]) -> Written | None:
        """The value that a ditto mark or "no change" stands for."""
        if not cells.is_ditto(text):
            return None
        if column.field in ("dw", "change", "delta", "error") and "no " in text.lower():
            return Written(0.0, 0, "0")
        if column not in above and column.field in ("before", "after"):
            start = float(self.exercise.start[column.index_])
            return Written(start, cells.EXACT, f"{start:g}")
        return above.get(column)

    def _number(self, text: str, line: Line, heading: str) -> Written:
        place = f"{line.place}, column {heading!r}"
        if THOUSANDS.fullmatch(text) and not self.decimal_comma:
            raise ValueError(
                f"{place}: the comma in {text!r} could mark thousands or decimals; "
                f"write {text.replace(',', '')} or {text.replace(',', '.', 1)}"
            )
        written = number_in(text)
        if written is None:
            raise ValueError(f"{place}: {text[:40]!r} is not a decimal number or a fraction")
        return written

    def _add(
        self,
        answers: Answers,
        entries: list[Entry],
        headings: list[str],
        placed: list[Placed | None],
    ) -> None:
        sources = {p.column: (text, p) for text, p in zip(headings, placed, strict=True) if p}
        columns = self.exercise.columns
        for entry in entries:
            values = dict(entry.values)
            if entry.step and self.exercise.job.batch_size == 1:
                for name in ("epoch", "row"):
                    if name in entry.counters and columns.by_name[name] in sources:
                        values[columns.by_name[name]] = entry.counters[name]
            is_last_row = not entry.step or entry.row + 1 == len(self.exercise.rows_of(entry.step))
            for column, (value, places, text) in values.items():
                heading, where = sources[column]
                if not entry.step and column.field not in ("before", "after"):
                    continue
                if column.field == "after" and not (is_last_row and entry.step):
                    column = columns.like(column, "before") or column  # No update is made yet.
                elif (
                    column.is_param and column.is_worked and self._is_share(column, entry, entries)
                ):
                    self.notes = ["Each row's own share of the update is not marked."]
                    continue
                answer = Answer(where.sign * value + 0.0, places, text, heading, where, entry.step)
                key = column, 0 if column.is_param else entry.row
                # A starting weight that is copied twice is marked once.
                answers.setdefault(max(entry.step, 1), {}).setdefault(key, answer)

    def _is_share(self, column: Column, entry: Entry, entries: list[Entry]) -> bool:
        """Whether a value is one row's part of a batch's dw, as it is if every row has one."""
        if self.exercise.job.batch_size == 1 or column.field == "after" or entry.only_params:
            return False
        rows = len(self.exercise.rows_of(entry.step))
        others = (e for e in entries if e.step == entry.step and e.row + 1 < rows)
        return any(column in other.values for other in others)


def _tables_in(path: Path, placer: Placer) -> tuple[list[Table], str]:
    """The tables of a file, and its separator."""
    if path.stat().st_size > LARGEST_FILE:
        raise ValueError(f"it is too large for an answer sheet: {LARGEST_FILE:,} bytes at most")

    def known_headings(tables: list[Table]) -> int:
        return max((sum(map(placer.is_known, table.headings)) for table in tables), default=0)

    grid = _grid_of(path)
    best = find_tables(_lines_of(grid), placer.is_known), grid.separator
    # On a short sheet, the name lines and remarks may outvote the table's own separator.
    for separator in SEPARATORS if grid.separator and known_headings(best[0]) < 2 else ():
        tables = find_tables(_lines_of(_grid_of(path, separator)), placer.is_known)
        if known_headings(tables) > known_headings(best[0]):
            best = tables, separator
    return best


def _grid_of(path: Path, separator: str | None = None) -> Grid:
    try:
        return read_grid(path, separator=separator)
    except ValueError as error:  # The commands for sheets have no --encoding to point to.
        raise ValueError(re.sub(r", or (name|use) .*--encoding.*", "", str(error))) from None


def _lines_of(grid: Grid) -> list[Line]:
    width = max((len(row) for _, row in grid.rows), default=0)
    if width * len(grid.rows) > MOST_CELLS:
        raise ValueError(f"it is too large for an answer sheet: {MOST_CELLS:,} cells at most")
    word = "line" if grid.separator else "row"
    lines = [Line(f"{word} {number}", [tidy(cell) for cell in row]) for number, row in grid.rows]
    for line in lines:
        while line.cells and not line.cells[-1]:
            line.cells.pop()
    lines = [line for line in lines if not all(map(is_blank, line.cells))]
    margin = min(
        (next(i for i, cell in enumerate(line.cells) if cell) for line in lines), default=0
    )
    return [Line(line.place, line.cells[margin:]) for line in lines]


def _table_of(rows: Any) -> Table:
    rows = list(rows) if isinstance(rows, Iterable) else [rows]
    if not all(isinstance(row, Mapping) for row in rows):
        raise ValueError("answers must be the path of a sheet, or a list of dicts")
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [
        Line(f"answer {number}", [tidy(str(row.get(name, ""))) for name in names])
        for number, row in enumerate(rows, 1)
    ]
    return Table([tidy(str(name)) for name in names], lines)


def _is_working(table: Table, placer: Placer) -> bool:
    """Whether a table holds more than a copy of what the problem gives."""
    given = ("x", "target", "weight", "bias", "theta", "ignore")
    for text in filter(placer.is_known, table.headings):
        heading = parse(text)
        if (
            heading is None
            or heading.fields[0] not in given
            or heading.of_param
            or heading.timing == "after"
        ):
            return bool(table.lines)
    return False


def _with_counter(table: Table) -> Table:
    """The table with its first heading as "step", if it is a letter over 1, 2, 3 or blank."""
    first, *others = table.headings or [""]
    if first.lower() not in ("", "n", "p", "i", "t", "j", "update", "index"):
        return table
    labels = [
        label_in(line.cells[0])
        for line in table.lines
        if number_in(line.cells[0]) or label_in(line.cells[0])
    ]
    numbers = [label[1] for label in labels if label]
    if not numbers or len(numbers) < len(labels) or (len(numbers) < 3 and first.lower() == "t"):
        return table
    counts_up = numbers == list(range(numbers[0], numbers[0] + len(numbers))) and numbers[0] < 2
    fields = {heading.fields[0] for heading in map(parse, others) if heading}
    if counts_up or not first or (first.lower() != "t" and "net" in fields):
        return Table(["note" if "step" in fields else "step", *others], table.lines)
    return table


def _check_length(answers: Answers, exercise: Exercise) -> None:
    last, most = max(answers, default=0), exercise.most_steps
    if not exercise.learns and last > most:
        raise ValueError(f"the answers reach row {last:,}, but the problem has {most:,}")
    if last > most + SPARE_STEPS:
        raise ValueError(
            f"the answers reach step {last:,}, but the problem's {exercise.settings.epochs:,} "
            f"epoch(s) have {most:,} steps"
        )


def _old_weights_moved_up(answers: Answers, exercise: Exercise) -> Answers:
    """The weights that a step starts from are the last step's result, unless that is written."""
    for step in [step for step in answers if step > 1]:
        for column, row in [key for key in answers[step] if key[0].field == "before"]:
            after = exercise.columns.like(column, "after")
            if after is not None and (after, 0) not in answers.get(step - 1, {}):
                answers.setdefault(step - 1, {})[after, 0] = answers[step].pop((column, row))
    return {step: answers[step] for step in sorted(answers) if answers[step]}
