"""`explain` works a problem step by step, as the lecture does."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from torch_neuron import checks
from torch_neuron.classroom import formats
from torch_neuron.classroom.course import Course, checked_places, pose
from torch_neuron.classroom.digits import as_typed, show, without_noise
from torch_neuron.classroom.formats import Block, Heading, Table
from torch_neuron.classroom.steps import Column, Step, cell, least_peak, worked
from torch_neuron.classroom.working import Line, Working
from torch_neuron.neuron import Neuron
from torch_neuron.tensors import Array, tie_tolerance
from torch_neuron.training.fit import ONLY
from torch_neuron.training.run import figures
from torch_neuron.training.state import kept

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from torch_neuron.plots import Gif

# A run of up to the first number of steps is shown whole; of a longer one, the first and last few.
IN_FULL, IN_TABLE, IN_CSV = (48, 12, 4), (200, 40, 10), (1000, 100, 100)
MOST_HELD = 200_000  # steps × weights, unless the user asks for more


def explain(
    neuron: Neuron,
    inputs: Any,
    targets: Any = None,
    *,
    places: int | None = None,
    chain_rule: bool = False,
    table: bool = False,
    first: int | None = None,
    last: int | None = None,
    sample_weight: Any = None,
    **settings: Any,
) -> "Solution":
    """The worked solution of `fit(..., shuffle=False)`. The neuron itself is left as it is.

    `places` rounds every value before it is used, as on paper. `chain_rule` adds the factors of
    ∂E/∂w, and `table` gives one row a step in place of the working. A long run shows only its two
    ends; `first` and `last` say how many steps of each.

    >>> solution = explain(Neuron.from_weights([0.4, -0.1]), [[1, 1]], [1], lr=0.45, places=3)
    >>> print(*solution.csv().splitlines()[:2], sep="\\n")
    step,epoch,row,x1,x2,target,net,output,delta,dw1,dw2,w1,w2
    1,1,1,1,1,1,0.3,0.574,0.104,0.047,0.047,0.447,-0.053
    """
    ends = None
    if first is not None or last is not None:
        ends = checks.whole("first", first or 0, 0), checks.whole("last", last or 0, 0)
    places = checked_places(places)
    course = Course(pose(neuron, inputs, targets, sample_weight, settings), places)
    working = Working(course, checks.flag("chain_rule", chain_rule))
    return Solution(course, working, places, checks.flag("table", table), ends)


class Solution:
    """What `explain` returns. Print it, leave it last in a notebook cell, or ask for a format.

    `steps` holds the steps that can be shown, of `total` in all. `epochs`, `stop`, `weight` and
    `bias` are those that `fit` ends with, and `curve` is its history, thinned if it is long.
    """

    def __init__(
        self,
        course: Course,
        working: Working,
        places: int | None,
        table: bool,
        ends: tuple[int, int] | None,
    ) -> None:
        self._working, self._places, self._table, self._ends = working, places, table, ends
        self.problem, rows = course.problem, course.job.data.rows
        most = max(IN_FULL[0], MOST_HELD // course.start.weights.size)
        whole, first, last = (
            (sum(ends), *ends) if ends else IN_CSV if most >= IN_CSV[0] else IN_FULL
        )
        self._run, self._goal_met, checkpoint, self.curve = course.finish(last)
        self.epochs, self.stop = self._run.epochs, self._run.stop

        # The lecture's last iteration finds δ and stops. A diverging epoch is shown as well.
        tested = self.problem.settings.goal is not None and self.problem.settings.keep == "last"
        closing = tested and self._goal_met and rows == 1
        self.total = (self.epochs + (self.stop == "diverged")) * rows + closing
        spans = [(course.start, self.total if self.total <= whole else first)]
        if self.total > whole and last:
            spans.append((course.seek(checkpoint, self.total - last), self.total))
        self.steps = list(worked(course, spans))
        if closing and self.steps and self.steps[-1].step == self.total:
            self.steps[-1] = self.steps[-1]._replace(dw=None, change=None, after=None)

        self._start, final = as_typed(course.start.weights[0]), kept(self._run.state)[0]
        sizes = [least_peak(course).numpy(), final, *(step.before for step in self.steps)]
        error = tie_tolerance(course.job.dtype) * np.abs(sizes).max(0)
        self._final = without_noise(
            as_typed(final), 0 * final if self.stop == "diverged" else error
        )
        self.weight = self._final[:, :-1]
        self.bias = None if self.problem.neuron.bias is None else self._final[:, -1]
        self._tests = self._stop_tests(course) if tested else {}

    def _stop_tests(self, course: Course) -> dict[int, Line]:
        """The goal's test before each epoch that is shown, and after the last, by epoch."""
        starts = {
            s.epoch: s.before for s in self.steps if s.row == 1 and s.epoch <= self.epochs + 1
        }
        starts[self.epochs + 1] = self._final
        weights = np.array([*starts.values()], course.job.real)[:, None]
        tally = course.training.engines.at(0).measure(ONLY, weights, course.job.data)[:, 0]
        values = figures(tally, course.job.data)[self.problem.settings.goal_on]
        clean = without_noise(values, tie_tolerance(course.job.dtype) * self._run.scale)
        goal = self.problem.settings.goal
        values = np.where((clean < goal) == (values < goal), clean, values)
        tests = {
            epoch: self._working.stop_test(value, self._goal_met and epoch > self.epochs)
            for epoch, value in zip(starts, values.tolist(), strict=True)
        }
        return {e: test for e, test in tests.items() if e <= self.epochs or self._goal_met}

    def _shown(self, whole: int, first: int, last: int) -> Iterator[Step | range]:
        """The steps to show, and in their places the ranges of steps that are left out."""
        done = 0
        for step in self.steps:
            if self._ends or self.total <= whole or not first < step.step <= self.total - last:
                if step.step > done + 1:
                    yield range(done + 1, step.step)
                yield step
                done = step.step
        if done < self.total:
            yield range(done + 1, self.total + 1)

    def _weights(self, values: Array) -> list[Line]:
        columns = (c for c in self._working.columns if c.field == "after")
        return [Line(c.name, [show(values[c.at])]) for c in columns if self._working.shows(c)]

    def _opening(self) -> Iterator[Block]:
        neuron, settings, working = self.problem.neuron, self.problem.settings, self._working
        numbers = {"lr": settings.lr, "momentum": settings.momentum, "margin": settings.margin}
        numbers |= {"weight decay": settings.weight_decay, "threshold": neuron.threshold}
        numbers |= {"gain": neuron.gain * (neuron.gain != 1)}
        facts = [f"Activation {neuron.activation}", f"{settings.rule} rule"]
        facts += [f"{name} {show(value)}" for name, value in numbers.items() if value]
        notes = [", ".join(facts) + "."]
        if self._places is not None:
            notes.append(f"Each value is rounded to {self._places} place(s) before it is used.")
        if not all(map(working.shows, working.columns)):
            notes.append("Only some inputs and outputs are listed here; the CSV has them all.")
        yield " ".join(notes)
        yield Heading("Start")
        yield self._weights(self._start) + [working.loss()] * working.chain_rule

    def _heading(self, step: Step) -> Heading:
        def listing(values: Array, among: list[int]) -> str:
            items = [show(values[i]) for i in among]
            items[3:3] = ["…"] * (len(among) < len(values))
            return items[0] if len(items) == 1 else f"({', '.join(items)})"

        place = f" (epoch {step.epoch}, row {step.row})" * (self.problem.data.rows > 1)
        given = [f"x = {listing(step.x, self._working.inputs)}"]
        if step.target is not None:
            given.append(f"t = {listing(step.target, self._working.outputs)}")
        if step.importance is not None:
            given.append(f"sample weight s = {show(step.importance)}")
        return Heading(f"Step {step.step}{place}: {', '.join(given)}")

    def _compact(self) -> Table:
        hidden = {"row", "change"} | (
            {"epoch", "x", "target"} if self.problem.data.rows == 1 else set()
        )
        columns = [c for c in self._working.columns if c.field not in hidden]
        columns = list(filter(self._working.shows, columns))
        rows = []
        for step in self._shown(*IN_TABLE):
            if isinstance(step, range):
                rows.append(["…"] * len(columns))
                continue
            row = [show(value) for c in columns if (value := cell(step, c)) is not None]
            rows.append((row + ["stops"] + [""] * len(columns))[: len(columns)])
        return Table([c.name.replace("delta", "δ") for c in columns], rows)

    @np.errstate(all="ignore")  # a diverging step may hold infinities
    def _page(self) -> list[Block]:
        page = list(self._opening())
        if self._table:
            page.append(self._compact())
        for step in () if self._table else self._shown(*IN_FULL):
            if isinstance(step, range):
                span = f"s {step[0]:,} to {step[-1]:,} are" if step[1:] else f" {step[0]:,} is"
                page.append(f"Step{span} not shown.")
            else:
                test = self._tests.get(step.epoch) if step.row == 1 else None
                page += [self._heading(step), list(self._working.lines(step, test))]
        keep, final = self.problem.settings.keep, self._weights(self._final)
        if self.problem.data.rows > 1 and self.epochs + 1 in self._tests:
            final.append(self._tests[self.epochs + 1])
        which = {"last": "", "best": ": the best epoch", "average": ": the average weights"}[keep]
        verdict = f"{self._run.verdict} {self._run.advice}".strip()
        return [*page, Heading("Result" + which), final, verdict]

    def text(self) -> str:
        return formats.text(self._page())

    def markdown(self) -> str:
        return formats.markdown(self._page())

    def latex(self) -> str:
        """A whole document for pdflatex."""
        return formats.latex(self._page())

    def csv(self) -> str:
        """Every column of every step in `steps`, in the form that `check` reads."""

        def field(step: Step, column: Column) -> str:
            value = cell(step, column)
            return "" if value is None or not math.isfinite(value) else f"{value:.15g}"

        columns = self._working.columns
        rows = [[c.name for c in columns], *([field(s, c) for c in columns] for s in self.steps)]
        return "".join(",".join(row) + "\n" for row in rows)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The goal's measure, or else the mistakes or the loss, against the iteration or epoch."""
        from torch_neuron import plots

        settings, names = self.problem.settings, self.curve.dtype.names or ()
        counts = self.problem.neuron.formulas.hard and "mistakes" in names
        column = "mistakes" if counts else "loss"
        column = column if settings.goal is None else settings.goal_on
        labels: dict[str, Any] = {}
        if self.problem.data.rows == 1:
            labels = {
                "xlabel": "iteration",
                "ylabel": {"error": "|t − y|", "delta": "|δ|"}.get(column),
            }
        run = replace(self._run, history=self.curve)
        return plots.error_curve(run, column, goal=settings.goal, ax=ax, **labels)

    def gif(self) -> "Gif":
        """The boundary of a neuron with two inputs, moving through the first of `steps`."""
        from torch_neuron import plots

        opening = [s for at, s in enumerate(self.steps, 1) if s.step == at and s.after is not None]
        neuron, data = self.problem[:2]
        targets = (
            data.targets.argmax(1) if data.classes and data.targets is not None else data.targets
        )
        path, rows = [self._start, *(s.after for s in opening)], [s.row - 1 for s in opening]
        return plots.boundary_gif(neuron, data.inputs, targets, path, rows=rows)

    def __repr__(self) -> str:
        return self.text().rstrip()

    def _repr_markdown_(self) -> str:
        return self.markdown()
