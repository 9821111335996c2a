"""Reads an answer sheet as the values that it gives for each step.

A sheet passes through these files in turn:

1. `sources`, `margins` and `statements` turn the file into lines of cells.
2. `tables` and `results` find its tables.
3. `vectors`, `meanings` and `placing` say what each column holds.
4. `entries` and `numbering` give each line its step.
"""

from functools import cached_property
from itertools import dropwhile
from typing import Any, NamedTuple

from torch_neuron.checks import counted
from torch_neuron.classroom.columns import Column
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.marking.cells import THOUSANDS, number_in
from torch_neuron.classroom.marking.choices import Choices
from torch_neuron.classroom.marking.entries import EntryReader
from torch_neuron.classroom.marking.headings import PARAMETERS, parse
from torch_neuron.classroom.marking.meanings import Vocabulary
from torch_neuron.classroom.marking.numbering import Entry, number_lines
from torch_neuron.classroom.marking.placing import Placed, Placer
from torch_neuron.classroom.marking.results import FINAL
from torch_neuron.classroom.marking.sources import tables_of
from torch_neuron.classroom.marking.tables import Table, label_in
from torch_neuron.classroom.marking.vectors import spread_vectors
from torch_neuron.classroom.training import train_to_end

SPARE_STEPS = 1000  # A sheet may run so far past the problem's epochs.
SHARES_NOTE = "Each row's own share of the update is not marked."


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
    def __init__(self, source: Any, exercise: Exercise) -> None:
        self.exercise = exercise
        self.vocabulary = Vocabulary(exercise)
        tables, separator = tables_of(source, self.vocabulary.is_known)
        self.tables = list(dropwhile(_only_copies_the_problem, tables)) or tables
        texts = [cell for table in self.tables for line in table.lines for cell in line.cells]
        with_commas = [text for text in texts if "," in text and number_in(text)]
        is_decimal = any(not THOUSANDS.fullmatch(text) for text in with_commas)
        self.decimal_comma = separator == ";" or is_decimal

    def read(self, choices: Choices) -> tuple[Answers, set[str], list[str]]:
        """The answers, the questions that bear on all of them, and notes on what is left out."""
        answers: Answers = {}
        general: set[str] = set()
        notes = []
        for table in self.tables:
            choices.recent.clear()
            table = _with_counter(spread_vectors(table, self.exercise, choices))
            general |= choices.recent
            reader = EntryReader(table, self.exercise, self.decimal_comma)
            cells_by_column = reader.cells_by_column()
            placed = Placer(self.vocabulary, table.headings, choices).place(cells_by_column)
            for heading, where, cells in zip(table.headings, placed, cells_by_column, strict=True):
                if where is None and _looks_like_work(cells) and not self.vocabulary.named(heading):
                    notes.append(f"The column {heading!r} is not marked.")
            entries = list(reader.entries(placed))
            if not entries:
                continue
            choices.recent.clear()
            if _is_result(entries):
                entries = self._numbered_result(entries[0], table, answers, choices)
            else:
                entries = number_lines(entries, self.exercise, choices)
            general |= choices.recent
            if self._drop_shares(entries):
                notes.append(SHARES_NOTE)
            sources = {
                p.column: (text, p) for text, p in zip(table.headings, placed, strict=True) if p
            }
            for entry in entries:
                self._add(answers, entry, sources)
        _check_length(answers, self.exercise)
        return _old_weights_moved_up(answers, self.exercise), general, notes

    def _numbered_result(
        self, entry: Entry, table: Table, answers: Answers, choices: Choices
    ) -> list[Entry]:
        """New weights with no step follow the work so far, or else they end the exercise."""
        worked = [step for step, row in answers.items() if any(c.is_worked for c, _ in row)]
        is_only_final = not answers and FINAL in table.headings[0].lower()
        entry.step = max(worked or answers, default=1)
        if is_only_final or choices.choose("whether the result skips steps", [False, True]):
            entry.step = max(entry.step, self._last_update)
        entry.row = len(self.exercise.rows_of(entry.step)) - 1

        given = answers.get(entry.step, {})  # What is only said again is not marked again.
        entry.values = {c: value for c, value in entry.values.items() if (c, 0) not in given}
        return [entry]

    @cached_property
    def _last_update(self) -> int:
        """The step in which the right solution makes its last update."""
        ending = train_to_end(self.exercise, self.exercise.training(self.exercise.places))
        return ending.total - 1 if ending.closing else ending.total

    def _is_last_row(self, entry: Entry) -> bool:
        return entry.step > 0 and entry.row + 1 == len(self.exercise.rows_of(entry.step))

    def _drop_shares(self, entries: list[Entry]) -> bool:
        """Leave out each dw that is one row's part of a batch's. Return whether there were any."""
        shares = {
            column
            for entry in entries
            if entry.step and not self._is_last_row(entry)
            for column in entry.values
            if column.field in ("gradient", "dw", "change")
        }
        for entry in entries if shares else ():
            if not entry.only_params:
                entry.values = {c: value for c, value in entry.values.items() if c not in shares}
        return bool(shares)

    def _add(
        self, answers: Answers, entry: Entry, sources: dict[Column, tuple[str, Placed]]
    ) -> None:
        columns, values = self.exercise.columns, dict(entry.values)
        if not entry.step:
            values = {c: value for c, value in values.items() if c.field in ("before", "after")}
        elif self.exercise.job.batch_size == 1:
            for name in entry.counters.keys() & {"epoch", "row"}:
                if columns.by_name[name] in sources:
                    values[columns.by_name[name]] = entry.counters[name]

        is_last_row = self._is_last_row(entry)
        own = answers.setdefault(max(entry.step, 1), {})
        for column, (value, places, text) in values.items():
            heading, placed = sources[column]
            if column.field == "after" and not is_last_row:
                column = columns.like(column, "before") or column  # No update is made yet.
            answer = Answer(placed.sign * value + 0.0, places, text, heading, placed, entry.step)
            key = column, 0 if column.is_param else entry.row
            earlier = own.setdefault(key, answer)
            if earlier.value != answer.value and not column.is_worked:
                own[key] = answer  # Of two copies of an old weight, the changed one is marked.
            if earlier.value != answer.value and column.is_worked:
                raise ValueError(
                    f"{entry.place} gives {heading!r} for step {entry.step} a second time; "
                    "number the steps, and count them on across epochs"
                )


def _is_result(entries: list[Entry]) -> bool:
    """Whether a table is only one line of new weights, which does not say after which step."""
    first = entries[0]
    are_new_weights = all(column.field == "after" for column in first.values)
    return len(entries) == 1 and are_new_weights and not first.counters and not first.is_start


def _looks_like_work(cells: list[str]) -> bool:
    """Whether a column holds numbers that are neither a constant nor a count."""
    numbers = {written.value for written in map(number_in, cells) if written}
    return len(numbers) > 1 and any(number % 1 for number in numbers)


def _only_copies_the_problem(table: Table) -> bool:
    """Whether a table has nothing but inputs, targets and weights that are not called new."""
    for heading in map(parse, filter(None, table.headings)):
        if heading is None or heading.of_param or heading.timing == "after":
            return not table.lines
        if heading.fields[0] not in ("x", "target", "ignore", *PARAMETERS):
            return not table.lines
    return True


def _with_counter(table: Table) -> Table:
    """The table with its first heading as "step", if that is a letter or a blank over 1, 2, 3."""
    first, *others = [heading.lower() for heading in table.headings] or ["step"]
    if first not in ("", "n", "p", "i", "t", "j", "update", "index"):
        return table
    cells = [line.cells[0] for line in table.lines]
    labels = [label_in(cell) for cell in cells if number_in(cell) or label_in(cell)]
    numbers = [label[1] for label in labels if label]
    if not numbers or len(numbers) < len(labels):
        return table
    counts_up = numbers[0] < 2 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    fields = {heading.fields[0] for heading in map(parse, others) if heading}
    if first == "t":  # Two targets may be 0 and 1.
        is_counter = counts_up and (len(numbers) > 2 or numbers == [1, 2] or "target" in fields)
    else:
        is_counter = counts_up or not first or "net" in fields
    if not is_counter:
        return table
    return Table(["note" if "step" in fields else "step", *table.headings[1:]], table.lines)


def _check_length(answers: Answers, exercise: Exercise) -> None:
    last, most = max(answers, default=0), exercise.most_steps
    if not exercise.learns and last > most:
        raise ValueError(f"the answers reach row {last:,}, but the problem has {most:,}")
    if last > most + SPARE_STEPS:
        raise ValueError(
            f"the answers reach step {last:,}, but the problem has only "
            f"{counted(most, 'step')}, in {counted(exercise.settings.epochs, 'epoch')}"
        )


def _old_weights_moved_up(answers: Answers, exercise: Exercise) -> Answers:
    """The weights that a step starts from are the last step's result, unless that is written."""
    for step in [step for step in answers if step > 1]:
        for column, row in [key for key in answers[step] if key[0].field == "before"]:
            after = exercise.columns.like(column, "after")
            if after is not None and (after, 0) not in answers.get(step - 1, {}):
                answers.setdefault(step - 1, {})[after, 0] = answers[step].pop((column, row))
    return {step: answers[step] for step in sorted(answers) if answers[step]}
