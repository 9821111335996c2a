"""Pages for a browser: any page of blocks, and the page on which a student steps through a run."""

import html
import math
from importlib.resources import files

import numpy as np

from torch_neuron.classroom.digits import as_typed
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.solutions import formats
from torch_neuron.classroom.solutions.charts import Boundary, Curve, has_boundary
from torch_neuron.classroom.solutions.diagrams import Diagram
from torch_neuron.classroom.solutions.formats import Block, Heading
from torch_neuron.classroom.solutions.handout import Handout, error_measure, not_shown
from torch_neuron.classroom.solutions.solve import Extent
from torch_neuron.classroom.steps import Step
from torch_neuron.classroom.training import Checkpoint, advance
from torch_neuron.plots.diagram import as_svg
from torch_neuron.tensors import Array
from torch_neuron.training.history import named_metrics

GAP_POINTS = 60  # Of the error curve, among the steps that are not shown.
# The page loads nothing, and the browser is told to hold it to that.
POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def document(title: str, body: str) -> str:
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">\n'
        f"<title>{html.escape(title)}</title>\n<style>\n{style}</style>\n</head>\n"
        f"<body>\n<h1>{html.escape(title)}</h1>\n{body}</body>\n</html>\n"
    )


def diagram(
    exercise: Exercise, params: Array, step: Step | None = None, decimals: int | None = None
) -> str:
    drawing = Diagram(exercise, params, step, decimals).drawing()
    return f'<div class="scroll">{as_svg(drawing, "The diagram, with its numbers")}</div>'


class SteppingPage:
    def __init__(self, handout: Handout, extent: Extent) -> None:
        self.handout = handout
        self.exercise = exercise = handout.exercise
        self.shown = list(handout.shown(extent))
        # The handout's own steps may be rounded for display, and these are not.
        self.exact = {step.step: step for step in handout.result.steps}
        self.curve = self._curve() if exercise.learns else None
        self.boundary = Boundary(exercise) if has_boundary(exercise) else None

    def html(self, title: str) -> str:
        handout, result = self.handout, self.handout.result
        start = as_typed(self.exercise.start)
        sections = [self._section("start", "Start", handout.start(), start, 1)]
        word = "Step" if self.exercise.learns else "Row"
        gap: list[Block] = []
        for step in self.shown:
            if isinstance(step, range):
                gap = [not_shown(step)]
                continue
            label = f"{word} {step.step:,} of {result.total:,}"
            heading, *blocks = handout.step(step)
            blocks = [heading, *gap, *blocks]
            exact = self.exact[step.step]
            name = f"step-{step.step}"
            sections.append(self._section(name, label, blocks, exact["before"], step.step, exact))
            gap = []
        heading, *blocks = handout.conclusion()
        blocks = [heading, *gap, *blocks]
        sections.append(self._section("result", "Result", blocks, result.final, self._end))

        shared = "".join(chart.definition() for chart in (self.curve, self.boundary) if chart)
        script = files(__package__).joinpath("page.js").read_text("utf-8")
        kind = "network" if len(self.exercise.layers) > 1 else "neuron"
        body = (
            f"<p>{html.escape(handout.notes())}</p>\n"
            '<nav hidden aria-label="Steps"><button type="button">← Back</button>'
            f'<input type="range" aria-label="Step" min="0" max="{len(sections) - 1}" value="0">'
            '<button type="button">Next →</button><output aria-live="polite"></output></nav>\n'
            f'<svg class="shared" aria-hidden="true"><defs>{shared}</defs></svg>\n'
            f'<main class="{kind}">\n{"".join(sections)}</main>\n<script>\n{script}</script>\n'
        )
        return document(title, body)

    @property
    def _end(self) -> int:
        """The step that would start from the final weights."""
        result = self.handout.result
        return result.total if result.ending and result.ending.closing else result.total + 1

    def _section(
        self,
        name: str,
        label: str,
        blocks: list[Block],
        params: Array,
        number: int,
        step: Step | None = None,
    ) -> str:
        """One screen. `params` are the weights from which step `number` starts."""
        heading, *working = blocks
        assert isinstance(heading, Heading)
        charts = "" if self.curve is None else self.curve.at(number)
        if self.boundary is not None and step is not None:
            after = step.values.get("after", params)
            charts += self.boundary.at(after, params, step.rows)
        elif self.boundary is not None:
            charts += self.boundary.at(params)
        return (
            f'<section class="step" id="{name}" data-title="{label}">{formats.html([heading])}'
            f"{diagram(self.exercise, params, step, self.handout.working.decimals)}"
            f'<div class="working">{formats.html(working)}</div>'
            f'<div class="charts">{charts}</div></section>\n'
        )

    def _curve(self) -> Curve:
        """The error over all rows, under the weights that each step starts from."""
        exercise, job = self.exercise, self.exercise.job
        training = exercise.training(exercise.places)
        weights = {1: exercise.start}
        checkpoint = Checkpoint.at_start(exercise)
        for step in self.shown:
            if not isinstance(step, range):
                weights[step.step] = self.exact[step.step]["before"]
                continue
            stride = math.ceil(len(step) / GAP_POINTS)
            for number in step[::stride]:
                checkpoint = advance(training, checkpoint, number - 1)
                weights[number] = checkpoint.params
        weights[self._end] = self.handout.result.final

        column, name = error_measure(exercise)
        params = np.array(list(weights.values()), job.real)[None]
        metrics = training.engines.at(0).measure(params, job.data)[0]
        errors = named_metrics(metrics, job.data)[column].tolist()
        return Curve(dict(zip(weights, errors, strict=True)), name, exercise.settings.goal)
