"""Finds the step of each line of a table, from its counters or else from the order of its lines."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

from torch_neuron.checks import counted
from torch_neuron.classroom.columns import Column
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.marking.cells import Written
from torch_neuron.classroom.marking.choices import Choices

NEEDS_STEP = (
    "{} needs a step, which is a whole number from 1, or 0 for a row of the starting weights alone"
)


@dataclass
class Entry:
    """A line of a table that holds values."""

    place: str
    values: dict[Column, Written]
    counters: dict[str, Written] = field(default_factory=dict)  # Its step, epoch and row.
    is_start: bool = False  # It is labelled as the start.
    step: int = 0  # What is found here: its step,
    row: int = 0  # and its row within the step's batch.

    @property
    def only_weights(self) -> bool:
        return all(column.field in ("before", "after") for column in self.values)

    @property
    def only_params(self) -> bool:
        return all(column.is_param for column in self.values)

    def count(self, name: str) -> int | None:
        written = self.counters.get(name)
        if written is None:
            return None
        if written.value < 0 or written.value % 1:
            raise ValueError(NEEDS_STEP.format(self.place))
        return int(written.value)


def number_lines(entries: list[Entry], exercise: Exercise, choices: Choices) -> list[Entry]:
    """The entries, each with its step. Step 0 holds the starting weights."""
    first, *rest = entries
    counter = "step" if any("step" in entry.counters for entry in entries) else "epoch"
    if first.only_weights and not first.is_start and rest:
        if first.count(counter) is None and not all(entry.only_weights for entry in rest):
            first.is_start = True
        elif not any(entry.counters for entry in entries):
            first.is_start = choices.choose("whether the first line is the start", [False, True])
    zeros = [entry for entry in entries if entry.count(counter) == 0]
    if len(zeros) == 1 and zeros[0].only_weights:
        zeros[0].is_start = True
    starts = [entry for entry in entries if entry.is_start]
    lines = [entry for entry in entries if not entry.is_start]
    if len(lines) > 1 and _repeats_result(*lines[-2:]):
        lines.pop()
    if not lines:
        return starts

    if counter == "step":
        _settle_steps(lines, exercise, choices)
    if any("step" in entry.counters for entry in lines):
        _by_steps(lines, exercise)
    else:
        _by_order(lines, exercise, choices)
    return starts + lines


def _repeats_result(before: Entry, last: Entry) -> bool:
    """Whether the last line only states the final weights again."""
    is_extra = last.only_weights and not before.only_params and "step" not in last.counters
    return is_extra and all(before.values.get(c) == value for c, value in last.values.items())


def _settle_steps(lines: list[Entry], exercise: Exercise, choices: Choices) -> None:
    """Rename the counter "step" if what it counts is the epochs, or the rows of each epoch."""
    job, steps = exercise.job, [entry.count("step") for entry in lines]
    written = [step for step in steps if step is not None]
    if not written or (job.data.rows == 1 and not any("epoch" in e.counters for e in lines)):
        return
    has_epochs = any("epoch" in entry.counters for entry in lines)
    repeats = len(set(written)) < len(written)
    goes_back = any(later < earlier for earlier, later in pairwise(written))
    is_per_row = not all(entry.only_params for entry in lines)
    has_rows = any("row" in entry.counters for entry in lines)
    spans_lines = (repeats and not goes_back) or None in steps
    meant = "step"
    if job.batch_size > 1 and (spans_lines or has_rows or not is_per_row):
        meant = "step"
    elif max(written) <= job.data.rows and (has_epochs or (repeats and goes_back)):
        in_first_epoch = all(e.counters["epoch"].value < 2 for e in lines if "epoch" in e.counters)
        is_plain = in_first_epoch and not repeats and job.batch_size == 1
        meant = "step" if is_plain else "row"
    elif job.batch_size > 1:
        meant = "presentation"
    elif not has_epochs and spans_lines:
        lines_of_first = _filled_down(steps).count(written[0])
        meant = "epoch" if lines_of_first == job.data.rows else "step"
    elif not has_epochs and not is_per_row:
        meant = choices.choose("what the steps count", ["step", "epoch"], [1, 2])

    for entry in lines:
        if meant != "step" and "step" in entry.counters:
            entry.counters[meant] = entry.counters.pop("step")


def _filled_down(counts: list[int | None]) -> list[int | None]:
    filled: list[int | None] = []
    for count in counts:
        filled.append(filled[-1] if count is None and filled else count)
    return filled


def _from_one(counts: list[int | None]) -> list[int | None]:
    """The counts from 1, if they were from 0."""
    if 0 not in counts:
        return counts
    return [None if count is None else count + 1 for count in counts]


def _by_steps(lines: list[Entry], exercise: Exercise) -> None:
    steps = _from_one([entry.count("step") for entry in lines])
    is_batch = exercise.job.batch_size > 1
    seen: Counter[int] = Counter()
    for entry, step in zip(lines, _filled_down(steps) if is_batch else steps, strict=True):
        if step is None:
            raise ValueError(NEEDS_STEP.format(entry.place))
        rows = exercise.rows_of(step)
        entry.step, entry.row = step, seen[step]
        if is_batch and entry.only_params:
            entry.row = len(rows) - 1
            continue
        if is_batch and (row := entry.count("row")) is not None and row - 1 in rows:
            entry.row = rows.index(row - 1)
        if entry.row >= len(rows):
            raise ValueError(f"{entry.place} repeats step {step}; count steps on across epochs")
        seen[step] = entry.row + 1


def _by_order(lines: list[Entry], exercise: Exercise, choices: Choices) -> None:
    """Number lines that present one row after another, helped by any epoch, row or inputs."""
    job = exercise.job
    epochs = _filled_down(_from_one([entry.count("epoch") for entry in lines]))
    rows = _from_one([entry.count("row") for entry in lines])
    presented = _from_one([entry.count("presentation") for entry in lines])
    if all(entry.only_params for entry in lines) and rows == presented == [None] * len(lines):
        if None not in epochs and len(set(epochs)) == len(lines):  # A line for each epoch's end.
            for entry, epoch in zip(lines, epochs, strict=True):
                is_old = all(column.field == "before" for column in entry.values)
                entry.step = (epoch or 1) * job.batches - (job.batches - 1 if is_old else 0)
                entry.row = len(exercise.rows_of(entry.step)) - 1
            return
        if job.batch_size > 1:
            for step, entry in enumerate(lines, 1):
                entry.step, entry.row = step, len(exercise.rows_of(step)) - 1
            return

    has_inputs = any(column.field == "x" for entry in lines for column in entry.values)
    may_skip = has_inputs and job.data.rows > 1
    skips = may_skip and choices.choose("whether rows are left out", [False, True])
    done = 0  # The rows presented so far.
    for entry, epoch, row, number in zip(lines, epochs, rows, presented, strict=True):
        if job.batch_size > 1 and entry.only_params and done:
            done -= 1  # The update stands on a line of its own, under its batch.
        elif number is not None or (row is not None and row > job.data.rows):
            done = (number or row or 1) - 1
        else:
            done = max(done, ((epoch or 1) - 1) * job.data.rows)
            if row is not None:
                done += (row - 1 - done) % job.data.rows
            elif skips:
                done += _rows_skipped(entry, exercise, done)
            if epoch is not None and done >= epoch * job.data.rows and not entry.only_weights:
                raise ValueError(
                    f"{entry.place} is a line too many for epoch {epoch}, which presents "
                    f"{counted(job.data.rows, 'row')}"
                )
        whole_epochs, position = divmod(done, job.data.rows)
        batch, entry.row = divmod(position, job.batch_size)
        entry.step = whole_epochs * job.batches + batch + 1
        entry.counters = {}  # They have placed the line, so they cannot be wrong.
        done += 1


def _rows_skipped(entry: Entry, exercise: Exercise, done: int) -> int:
    """How many rows lie between the next one and the first that has this line's inputs."""
    data = exercise.job.data
    inputs = {c.unit: written.value for c, written in entry.values.items() if c.field == "x"}
    for skipped in range(min(data.rows, 100)):
        row = (done + skipped) % data.rows
        if all(data.inputs[row, i] == value for i, value in inputs.items()):
            return skipped
    return 0
