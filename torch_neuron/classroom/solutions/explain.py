"""`explain` works a problem step by step, as the lecture does."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from torch_neuron import checks
from torch_neuron.classroom.digits import as_typed, checked_places
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.solutions import formats
from torch_neuron.classroom.solutions.formats import Block
from torch_neuron.classroom.solutions.handout import Handout, error_measure
from torch_neuron.classroom.solutions.solve import Extent, solve
from torch_neuron.classroom.solutions.working import Working
from torch_neuron.layers import matrices
from torch_neuron.network import Model
from torch_neuron.tables.text import inert

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from torch_neuron.plots import Gif

# How many steps each form of a solution shows.
IN_FULL = Extent(whole=48, first=12, last=4)
IN_TABLE = Extent(whole=200, first=40, last=10)
IN_CSV = Extent(whole=1000, first=100, last=100)
MOST_HELD = 200_000  # Steps × the values of one, unless the user asks for more.


def explain(
    neuron: Model,
    inputs: Any,
    targets: Any = None,
    *,
    places: int | None = None,
    decimals: int | None = None,
    chain_rule: bool = False,
    table: bool = False,
    first: int | None = None,
    last: int | None = None,
    steps: int | None = None,
    columns: Sequence[str] | None = None,
    names: Mapping[str, str] | None = None,
    sample_weight: Any = None,
    **settings: Any,
) -> "Solution":
    """The worked solution of `fit(..., shuffle=False)`. The model itself is left as it is.

    `places` rounds every value before it is used, as on paper, and `decimals` only for display.
    `chain_rule` adds the factors of ∂E/∂w. `table` gives one row a step in place of the working,
    with these `columns`. `steps` ends the solution early, and `names` gives the course's own
    symbols. A long run shows only its two ends; `first` and `last` say how many steps of each.
    Without targets, or with `epochs=0`, the solution is a forward pass alone.

    >>> from torch_neuron import Neuron
    >>> solution = explain(Neuron.from_weights([0.4, -0.1]), [[1, 1]], [1], lr=0.45, places=3)
    >>> print(*solution.csv().splitlines()[:2], sep="\\n")
    step,epoch,row,x1,x2,target,net,output,delta,dw1,dw2,w1,w2
    1,1,1,1,1,1,0.3,0.574,0.104,0.047,0.047,0.447,-0.053
    """
    extent = None
    if first is not None or last is not None:
        first, last = checks.whole("first", first or 0, 0), checks.whole("last", last or 0, 0)
        extent = Extent(first + last, first, last)
    exercise = Exercise(
        neuron,
        inputs,
        targets,
        places=places,
        steps=steps,
        columns=columns,
        names=names,
        sample_weight=sample_weight,
        **settings,
    )
    chain_rule = checks.flag("chain_rule", chain_rule)
    working = Working(exercise, chain_rule, checked_places("decimals", decimals))
    return Solution(working, checks.flag("table", table), extent)


class Solution:
    """What `explain` returns. Print it, leave it last in a notebook cell, or ask for a format.

    `steps` holds the steps that can be shown, of `total` in all. `epochs` and `stop` are those that
    `fit` ends with, and `curve` is its history, thinned if it is long. `weights` and `biases` list
    the final values of each layer, and `weight` and `bias` are those of the last.
    """

    def __init__(self, working: Working, table: bool = False, extent: Extent | None = None) -> None:
        self.exercise = exercise = working.exercise
        self._table = table
        job = exercise.job
        is_small = IN_CSV.whole * job.size * job.batch_size <= MOST_HELD
        self._result = solve(exercise, extent or (IN_CSV if is_small else IN_FULL))
        self.handout = Handout(working, self._result, cut_to_size=extent is None)

        self.steps, self.total = self._result.steps, self._result.total
        self.epochs, self.stop, self.curve = 0, "max_epochs", None  # A forward pass has no run.
        if self._result.ending is not None:
            run = self._result.ending.run
            self.epochs, self.stop, self.curve = run.epochs, run.stop, run.history

        final = matrices(job.layers, self._result.final)
        self.weights = [matrix[:, :-1] for matrix in final]
        layers = zip(job.layers, final, strict=True)
        self.biases = [matrix[:, -1] if layer.has_bias else None for layer, matrix in layers]
        self.weight, self.bias = self.weights[-1], self.biases[-1]

    def page(self) -> list[Block]:
        """The solution as the blocks that each format prints."""
        handout = self.handout
        middle = [handout.table(IN_TABLE)] if self._table else handout.working_of_steps(IN_FULL)
        return [handout.notes(), *handout.start(), *middle, *handout.conclusion()]

    def text(self) -> str:
        return formats.text(self.page())

    def markdown(self, fragment: bool = False) -> str:
        """A fragment has no headings of its own, so that it fits into any document."""
        return formats.markdown(self.page(), fragment)

    def latex(self, fragment: bool = False) -> str:
        """A whole document for pdflatex, or a fragment for `\\input`."""
        return formats.latex(self.page(), fragment)

    def html(self, title: str = "Worked solution") -> str:
        """One page, which needs no network, on which a student steps through the run."""
        from torch_neuron.classroom.solutions.web import SteppingPage

        with np.errstate(all="ignore"):  # A diverging run overflows.
            return SteppingPage(self.handout, IN_TABLE).html(title)

    def diagram(self, step: int = 1, ax: "Axes | None" = None) -> "Axes":
        """The model with the numbers of one of `steps` on it. Step 0 has only the weights."""
        from torch_neuron.classroom.solutions.diagrams import Diagram
        from torch_neuron.plots.diagram import draw

        decimals = self.handout.working.decimals
        if checks.whole("step", step, 0) == 0:
            start = as_typed(self.exercise.start)
            return draw(Diagram(self.exercise, start, None, decimals).drawing(), None, ax)
        shown = next((each for each in self.steps if each.step == step), None)
        if shown is None:
            raise ValueError(f"step {step:,} is not among those shown, of {self.total:,} in all")
        title = f"Step {step:,}" if self.exercise.learns else f"Row {step:,}"
        if len(shown.rows) > 1:
            title += f", with the values of its last row, {shown.rows[-1]:,}"
        return draw(Diagram(self.exercise, shown["before"], shown, decimals).drawing(), title, ax)

    def csv(self) -> str:
        """Every step in `steps`, with a line for each of its rows, as `check` reads it."""
        columns, buffer = self.handout.table_columns(), io.StringIO()
        writer = csv.writer(buffer, lineterminator="\n")
        writer.writerow([inert(self.exercise.columns.heading(column)) for column in columns])
        for step in self.handout.steps:
            for line in range(len(step.rows)):
                values = [step.cell(column, line) for column in columns]
                writer.writerow([_in_csv(value) for value in values])
        return buffer.getvalue()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The goal's measure, or else the mistakes or the loss, against the iteration or epoch."""
        from torch_neuron import plots

        job, settings, ending = self.exercise.job, self.exercise.settings, self._result.ending
        if ending is None:
            raise ValueError("a forward pass has no error curve; draw its diagram instead")
        column, name = error_measure(self.exercise)
        labels: dict[str, Any] = {}
        if job.data.rows == 1:
            labels = {"xlabel": "iteration", "ylabel": name}
        return plots.error_curve(ending.run, column, goal=settings.goal, ax=ax, **labels)

    def gif(self) -> "Gif":
        """The boundary of a model with two inputs, moving through the first of `steps`."""
        from torch_neuron import plots

        data, model = self.exercise.job.data, self.exercise.problem.model
        opening = [step for number, step in enumerate(self.steps, 1) if step.step == number]
        opening = [step for step in opening if step.after is not None]
        targets = data.targets
        if data.classes and targets is not None:
            targets = targets[:, 0]
        path = np.array([as_typed(self.exercise.start), *(step["after"] for step in opening)])
        rows = [step.row - 1 for step in opening] if self.exercise.job.batch_size == 1 else None
        return plots.boundary_gif(model, data.inputs, targets, path, rows=rows, hidden_lines=True)

    def __repr__(self) -> str:
        return self.text().rstrip()

    def _repr_markdown_(self) -> str:
        return self.markdown()


def _in_csv(value: float | None) -> str:
    return "" if value is None or not math.isfinite(value) else f"{value:.15g}"
