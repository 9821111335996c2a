"""Lays a solution out as a page: the problem, its steps or their table, and the result."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from torch_neuron.checks import counted
from torch_neuron.classroom.columns import GIVEN, Column
from torch_neuron.classroom.digits import as_typed, on_paper, show
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.solutions.formats import Block, Heading, Line, Table
from torch_neuron.classroom.solutions.solve import Extent, Result
from torch_neuron.classroom.solutions.updates import update_lines
from torch_neuron.classroom.solutions.working import Working, joined, listed
from torch_neuron.classroom.steps import Step
from torch_neuron.tensors import Array


def description(exercise: Exercise) -> str:
    """The problem's model and settings, in a sentence or two."""
    settings, layers, job = exercise.settings, exercise.layers, exercise.job
    named = exercise.columns.constant

    def own_numbers(number: int) -> list[str]:
        layer, facts = layers[number], []
        if layer.threshold:
            facts.append(f"{named('threshold')} {show(layer.threshold)}")
        if layer.gain != 1:
            facts.append(f"{named('gain')} {show(layer.gain)}")
        if exercise.learns and not layer.learns_weight:
            facts.append("fixed weights")
        if exercise.learns and layer.has_bias and not layer.learns_bias:
            facts.append("fixed bias")
        return facts

    facts = []
    if exercise.learns:
        numbers = {"lr": settings.lr, "momentum": settings.momentum, "margin": settings.margin}
        numbers["weight decay"] = settings.weight_decay
        facts = [f"{settings.rule} rule"]
        facts += [f"{named(name)} {show(value)}" for name, value in numbers.items() if value]
        if settings.schedule != "constant":
            facts.append(f"{settings.schedule} schedule")
        if job.batch_size > 1:
            facts.append(f"one update for the mean of {job.batch_size:,} rows")
    if len(layers) == 1:
        return ", ".join([f"Activation {job.last.activation.name}", *facts, *own_numbers(0)]) + "."

    sentences = []
    for number, layer in enumerate(layers):
        title = "Output layer" if number == len(layers) - 1 else f"Hidden layer {number + 1}"
        units = counted(layer.outputs, f"{layer.activation.name} unit")
        sentences.append(f"{title}: {', '.join([units, *own_numbers(number)])}.")
    if facts:
        sentences.append(f"Backpropagation with the {', '.join(facts)}.")
    return " ".join(sentences)


def error_measure(exercise: Exercise) -> tuple[str, str]:
    """What an error curve shows, and its label: the goal's measure, the mistakes or the loss."""
    job, settings = exercise.job, exercise.settings
    column = "mistakes" if job.last.activation.hard and job.data.cutoff is not None else "loss"
    if settings.goal is not None:
        column = settings.goal_on
    if job.data.rows * job.last.outputs == 1:
        return column, {"error": "|t − y|", "delta": "|δ|"}.get(column, column)
    labels = {"error": "largest |t − y|", "delta": "largest |δ|", "loss": "mean loss"}
    return column, labels.get(column, "wrong rows")


class Handout:
    def __init__(self, working: Working, result: Result, cut_to_size: bool) -> None:
        """Unless `cut_to_size`, the user chose the steps, and every format shows them all."""
        self.working = working
        self.exercise = working.exercise
        self.columns = working.columns
        self.result = result
        self.cut_to_size = cut_to_size
        self.steps = [self._for_display(step) for step in result.steps]

    def _for_display(self, step: Step) -> Step:
        decimals = self.working.decimals
        if decimals is None:
            return step
        values = dict(step.values)
        for stage in values.keys() - {*GIVEN, "sample_weight"}:
            values[stage] = on_paper(values[stage], decimals) + 0.0  # Adding 0 turns −0 into 0.
        return replace(step, values=values)

    def shown(self, extent: Extent) -> Iterator[Step | range]:
        """The steps to show, and in their places the ranges of steps that are left out."""
        total, done = self.result.total, 0
        is_cut = self.cut_to_size and total > extent.whole
        for step in self.steps:
            if is_cut and extent.first < step.step <= total - extent.last:
                continue
            if step.step > done + 1:
                yield range(done + 1, step.step)
            yield step
            done = step.step
        if done < total:
            yield range(done + 1, total + 1)

    def notes(self) -> str:
        places, decimals = self.exercise.places, self.working.decimals
        notes = [description(self.exercise)]
        if places is not None:
            notes.append(f"Each value is rounded to {counted(places, 'place')} before it is used.")
        if decimals is not None:
            in_full = ", but are used in full" if places is None else ""
            notes.append(f"Values are shown to {counted(decimals, 'place')}{in_full}.")
        if not all(map(self.working.lists, self.columns.standard)):
            notes.append("Only some inputs and outputs are listed here; the CSV has them all.")
        return " ".join(notes)

    def start(self) -> list[Block]:
        lines = self._weights(as_typed(self.exercise.start))
        if self.working.chain_rule:
            lines.append(self.working.loss())
        return [Heading("Start"), lines]

    def _weights(self, params: Array) -> list[Line]:
        lines = []
        for column in self.columns.all:
            if column.field == "before" and self.working.lists(column):
                symbol = self.columns.weight_symbol(column)
                lines.append(Line(symbol, [show(float(params[column.index_]))]))
        return lines

    def _givens(self, step: Step, row: int) -> str:
        def listing(values: Array) -> str:
            items = joined([show(values[i]) for i in listed(len(values))], len(values), ", ")
            return items if len(values) == 1 else f"({items})"

        words = {"x": "x", "target": "t", "sample_weight": "sample weight s"}
        stages = [stage for stage in words if stage in step.values]
        return ", ".join(f"{words[stage]} = {listing(step[stage][row])}" for stage in stages)

    @np.errstate(all="ignore")  # A diverging step may hold infinities.
    def step(self, step: Step) -> list[Block]:
        """The working of one step, under its heading."""
        working, job = self.working, self.exercise.job

        def of_row(row: int) -> list[Line]:
            lines = [*working.forward(step, row), *working.errors(step, row)]
            return [*lines, *working.backward(step, row)] if self.exercise.learns else lines

        if not self.exercise.learns:
            return [Heading(f"Row {step.row}: {self._givens(step, 0)}"), of_row(0)]

        # If an epoch is one step, the stop test is on this very step's values, so it follows them.
        test = self._stop_test(step.epoch) if step.row == 1 else []
        before, update = test, list(update_lines(working, step))
        if job.batches == 1:
            before, update = [], test + update
        if len(step.rows) == 1:
            place = f" (epoch {step.epoch}, row {step.row})" if job.data.rows > 1 else ""
            heading = Heading(f"Step {step.step}{place}: {self._givens(step, 0)}")
            return [heading, [*before, *of_row(0), *update]]

        blocks: list[Block] = []
        for row in listed(len(step.rows)):
            place = f"Step {step.step} (epoch {step.epoch}, row {step.rows[row]})"
            blocks += [Heading(f"{place}: {self._givens(step, row)}"), [*before, *of_row(row)]]
            before = []
        rows = f"rows {step.rows[0]} to {step.rows[-1]}"
        return [*blocks, Heading(f"Step {step.step}: the update from {rows}"), update]

    def _stop_test(self, epoch: int) -> list[Line]:
        """The goal's test before an epoch, which the training loop has already decided."""
        ending, job, settings = self.result.ending, self.exercise.job, self.exercise.settings
        if ending is None or settings.goal is None or epoch not in self.result.goal_tests:
            return []
        value, goal = self.result.goal_tests[epoch], settings.goal
        name = {"loss": "loss", "error": "|t - y|", "delta": "|δ|"}[settings.goal_on]
        if job.data.rows * job.last.outputs > 1:
            name = f"{'mean' if settings.goal_on == 'loss' else 'largest'} {name}"
        if epoch > ending.run.epochs:
            relation = "<" if value < goal else "≤"
            remark = "the goal is met, so stop"
        elif value < goal and job.rule.mistake_driven:  # Zero weights have no loss.
            relation, remark = "<", "a row is still wrong, so go on"
        else:
            relation, remark = "≥", "go on"
        if (self.working.rounded(value) < goal) == (value < goal):
            value = self.working.rounded(value)
        return [Line(name, [f"{show(value)} {relation} {show(goal)}"], f"stop test: {remark}")]

    def working_of_steps(self, extent: Extent) -> list[Block]:
        blocks: list[Block] = []
        for step in self.shown(extent):
            blocks += [not_shown(step)] if isinstance(step, range) else self.step(step)
        return blocks

    def table_columns(self) -> list[Column]:
        """The columns of the CSV: the chosen ones, or else all that the update needs."""
        if self.exercise.chosen is None:
            return self.columns.standard
        positions = ["step", "row"] if self.exercise.job.batch_size > 1 else ["step"]
        first = [self.columns.by_name[name] for name in positions]
        return list(dict.fromkeys([*first, *self.exercise.chosen]))

    def table(self, extent: Extent) -> Table:
        columns, job = self.table_columns(), self.exercise.job
        if self.exercise.chosen is None:
            left_out = {"change"} if job.batch_size > 1 else {"change", "row"}
            if job.batches == 1 or not self.exercise.learns:
                left_out.add("epoch")
            if job.data.rows == 1:
                left_out |= {"x", "target"}
            columns = [c for c in columns if c.field not in left_out and self.working.lists(c)]

        rows = []
        for step in self.shown(extent):
            if isinstance(step, range):
                rows.append(["…"] * len(columns))
                continue
            for line in range(len(step.rows)):
                values = [step.cell(column, line) for column in columns]
                rows.append(["" if value is None else show(value) for value in values])
            for place, column in enumerate(columns):
                if column.stage and column.stage not in step.values:
                    rows[-1][place] = "stops"  # The step ended before it came to this column.
                    break
        header = [self.columns.heading(column) for column in columns]
        return Table([name.replace("delta", "δ") for name in header], rows)

    def conclusion(self) -> list[Block]:
        ending, job = self.result.ending, self.exercise.job
        if ending is None:
            return [Heading("Result"), self._outputs()]
        final = np.array([self.working.rounded(value) for value in self.result.final]) + 0.0
        lines = self._weights(final)
        if job.batches > 1:
            lines += self._stop_test(ending.run.epochs + 1)
        which = {"last": "", "best": ": the best epoch", "average": ": the average weights"}
        title = "Result" + which[self.exercise.settings.keep]
        if self.result.total < ending.run.epochs * job.batches:
            title = "Result"

        verdict = ending.run.verdict
        if ending.cut_short:
            verdict = f"These are the weights after step {self.result.total:,}."
        elif ending.run.stop == "diverged":
            verdict = (
                f"Diverged in epoch {ending.run.epochs + 1:,}: the weights grow without bound."
            )
        elif ending.run.stop == "max_epochs":
            verdict = f"These are the weights after {counted(ending.run.epochs, 'epoch')}."
            if self.exercise.settings.goal is not None:
                verdict += " The goal is not met yet."
        return [Heading(title), lines, verdict]

    def _outputs(self) -> Table:
        """The inputs and outputs of a forward pass."""
        stages = ("x", "target", "output")
        columns = [c for c in self.columns.all if c.stage in stages and self.working.lists(c)]
        rows = [[show(step.cell(column) or 0) for column in columns] for step in self.steps]
        return Table([self.columns.symbol(column) for column in columns], rows)


def not_shown(steps: range) -> str:
    if len(steps) == 1:
        return f"Step {steps[0]:,} is not shown."
    return f"Steps {steps[0]:,} to {steps[-1]:,} are not shown."
