"""Names the likely cause of a slip, by redoing its step with one common error at a time.

All the slips of a sheet are redone side by side, like the trials of a sweep.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_neuron.activations import ACTIVATIONS, Activation
from torch_neuron.classroom.columns import EXTRA, prefix_of
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.marking.follow import UPDATE, Marked
from torch_neuron.classroom.marking.habits import fits
from torch_neuron.classroom.marking.sheet import Key
from torch_neuron.classroom.steps import Stages, field_of, work_step
from torch_neuron.engines.reference import Batch, Setup
from torch_neuron.layers import matrices
from torch_neuron.tensors import Array

CAUSES = {
    "tie": "the other tie rule: z is exactly on the boundary here",
    "first wins": "the other tie rule: the first of the largest outputs wins",
    "momentum": "missing momentum: add momentum × the previous change",
    "previous": "momentum on the previous dw alone; it applies to the whole previous change",
    "derivative": "a missing derivative: δ is (t − y) times the slope of the activation",
    "needless derivative": "a needless derivative: under this rule δ has no factor y(1 − y)",
    "hidden derivative": "a missing derivative: a hidden δ is Σδ·w times the unit's own slope",
    "updated": "a hidden δ from the updated weights; use the weights from before the update",
    "unweighted": "a hidden δ without the weights: each δ above is multiplied by its weight",
    "transposed": "a hidden δ from the wrong weights: take those that leave this unit",
    "one path": "a hidden δ from one output alone: add up δ·w over every unit above",
    "no activation": "a missing activation: a layer passes on f(net), not net",
    "no softmax": "a sigmoid on each output: softmax divides exp(net) by the sum over all outputs",
    "no division": "a missing division: softmax divides exp(net) by the sum over all outputs",
    "no exp": "a missing exp: softmax divides exp(net) by the sum of exp(net)",
    "summed": "the sum over the batch: the update takes the mean of its rows",
    "base": "a base-2 sigmoid: the base is e",
    "merged": "momentum inside dw: dw is lr·δ·x alone, and the sum goes under change",
    "z": "the threshold inside net: net is the sum alone, and the difference goes under z",
    "unchanged": "a weight that was not updated",
    "coding": "the other pair of outputs: step gives 0 or 1, and sign gives -1 or 1",
    "sign": "a wrong sign",
    "twice": "a factor of 2 in δ: E is ½(t − y)², and for outputs of ±1, t − y is ±2",
    "lr": "a missing learning rate",
    "input": "a missing input: dw is lr·δ·x",
    "bias": "a missing bias",
    "threshold": "a missing threshold",
    "point": "a misplaced decimal point",
    "rounding": "rounding: the last digit is one out",
    "copy": "a copying slip: the problem has another value here",
    "recopy": "a copying slip: the step before ends with another value",
}
FORWARD = ("net", "z", "output")


class Error(NamedTuple):
    """A wrong way to work a step. What it leaves as None is done right."""

    cause: str
    fields: tuple[str, ...] = ()  # It is tried only on slips in these, or else on all.
    setup: Setup | None = None
    x: Tensor | None = None
    before: Tensor | None = None
    previous: Tensor | None = None
    backward_params: Tensor | None = None
    scaled: tuple[str, float] = ("", 1)  # A stage, and what it is multiplied by.
    instead: str = ""  # The field whose value is written in place of the right one.
    times: float = 1  # What the right value itself is multiplied by.


def find_causes(exercise: Exercise, path: list[Marked]) -> dict[tuple[int, Key], str]:
    """The cause of each slip that one fits, by its step and cell."""
    by_rows: dict[int, list[tuple[Marked, str, Array]]] = {}
    last_dw = np.zeros(exercise.job.size)
    for marked in path:
        for stage, wrong in marked.wrong.items():
            if wrong.any() and stage != "before":
                rows = len(exercise.rows_of(marked.step))
                by_rows.setdefault(rows, []).append((marked, stage, last_dw))
        last_dw = marked.used.get("last dw", last_dw)
    found: dict[tuple[int, Key], str] = {}
    with torch.inference_mode(), np.errstate(all="ignore"):
        for slips in by_rows.values():
            found |= Slips(exercise, *zip(*slips, strict=True)).causes()
    return found


class Slips:
    """Stages that hold a slip, each with its step and the dw before it. Their batches are alike."""

    def __init__(self, exercise: Exercise, steps: Any, stages: Any, last_dws: Any) -> None:
        self.exercise = exercise
        batches = [exercise.batch_of(marked.step) for marked in steps]
        parts = [
            None if part[0] is None else torch.stack(part) for part in zip(*batches, strict=True)
        ]
        self.batch = Batch(*parts)  # type: ignore[arg-type]
        factors = torch.tensor([[exercise.lr_factor(m.step)] for m in steps], dtype=torch.float64)
        self.setup = exercise.setup._replace(lr=exercise.setup.lr * factors)
        self.before = torch.tensor(np.array([marked.before for marked in steps]))
        self.previous = torch.tensor(np.array([marked.previous for marked in steps]))
        self.last_dw = torch.tensor(np.array(last_dws))

        # In the other stages of its step, the student's own values stand. Blanks are worked anew.
        pinned: dict[str, list[tuple[int, int, float]]] = {}
        slips = []
        for trial, (marked, own_stage) in enumerate(zip(steps, stages, strict=True)):
            for stage, cells in marked.cells.items():
                positions = cells.positions.tolist()
                if stage != own_stage:
                    entries = zip(
                        [trial] * len(positions), positions, marked.used[stage], strict=True
                    )
                    pinned.setdefault(stage, []).extend(entries)
            cells = marked.cells[own_stage]
            for i in np.flatnonzero(marked.wrong[own_stage]):
                numbers = (
                    cells.values[i, 0],
                    cells.units[i, 0],
                    marked.follows[own_stage][i],
                    marked.slack,
                )
                slips.append(
                    ((marked.step, cells.keys[i]), own_stage, trial, cells.positions[i], *numbers)
                )
        self.pinned = {
            stage: [np.array(part) for part in zip(*entries, strict=True)]
            for stage, entries in pinned.items()
        }
        self.keys, *columns = zip(*slips, strict=True)
        (
            self.stages,
            self.trials,
            self.positions,
            self.written,
            self.units,
            self.follows,
            self.slack,
        ) = map(np.array, columns)
        self.fields = np.array([field_of(stage) for stage in self.stages])
        self.extra = {field_of(stage) for marked in steps for stage in marked.cells} & set(EXTRA)

    def causes(self) -> dict[tuple[int, Key], str]:
        right_stages = self._work(Error(""))
        right = self._at_slips(right_stages, "")
        gap = np.abs(self.follows - self.written)
        is_close = (gap < 1.5 * self.units) & (np.abs(self.written) >= 20 * self.units)
        found = {self.keys[i]: CAUSES["rounding"] for i in np.flatnonzero(is_close)}
        leeway = np.minimum(5 * self.units, gap / 10)  # For the rounding of unwritten values.

        unexplained = ~is_close | np.isin(self.fields, UPDATE)
        for error in self._errors(right_stages):
            tried = (
                unexplained & np.isin(self.fields, error.fields) if error.fields else unexplained
            )
            if not tried.any():
                continue
            if error.instead or error.times != 1:
                value = error.times * self._at_slips(right_stages, error.instead)
            else:
                value = self._at_slips(self._work(error), "")
            is_near = fits(value, self.written, self.units, self.slack)
            is_near |= np.abs(value - self.written) <= leeway
            # Any small value is cut off to 0, so a written 0 proves nothing unless it is exact.
            is_telling = (self.written != 0) | (np.abs(value) <= self.slack)
            explained = tried & is_near & is_telling & (np.abs(value - right) > self.slack)
            found |= {self.keys[i]: CAUSES[error.cause] for i in np.flatnonzero(explained)}
            unexplained = unexplained & ~explained
        return found

    def _work(self, error: Error) -> Stages:
        def pen(stage: str, value: Tensor) -> Tensor:
            if stage in self.pinned:
                trials, positions, used = self.pinned[stage]
                values = value.numpy().reshape(len(value), -1).copy()
                values[trials, positions] = used
                value = torch.from_numpy(values.reshape(value.shape))
            return value * error.scaled[1] if stage == error.scaled[0] else value

        def own(changed: Any, right: Any) -> Any:
            return right if changed is None else changed

        batch = self.batch._replace(x=own(error.x, self.batch.x))
        previous = own(error.previous, self.previous) if self.exercise.learns else None
        setup, before = own(error.setup, self.setup), own(error.before, self.before)
        return work_step(setup, batch, before, previous, pen, self.extra, error.backward_params)

    def _at_slips(self, stages: Stages, instead: str) -> Array:
        """The value that `stages` have at each slip, or in the field `instead` at its place."""
        result = np.empty(len(self.keys))
        for stage in set(self.stages):
            here = self.stages == stage
            source = stages.get(stage.replace(field_of(stage), instead or field_of(stage)))
            if source is None or source.shape != stages[stage].shape:
                source = stages[stage]
            values = source.numpy().reshape(len(source), -1)
            result[here] = values[self.trials[here], self.positions[here]]
        return result

    def _with_layers(self, numbers: Any, **changes: Any) -> Setup:
        """The setup with these layers changed. A change that is a function gets the old value."""
        layers = list(self.setup.layers)
        for number in numbers:
            for name, change in changes.items():
                new = change(getattr(layers[number], name)) if callable(change) else change
                layers[number] = layers[number]._replace(**{name: new})
        return self.setup._replace(layers=layers)

    def _with_f(self, numbers: Any, make: Callable[[Activation], Any]) -> Setup:
        return self._with_layers(numbers, activation=lambda old: old._replace(f=make(old)))

    def _errors(self, right: Stages) -> Iterator[Error]:
        """The errors that this problem allows, the most telling first."""
        setup, layers = self.setup, self.setup.layers
        yield from self._tie_errors()
        if self.exercise.settings.momentum:
            yield Error("momentum", UPDATE, previous=torch.zeros_like(self.previous))
            yield Error("previous", UPDATE, previous=self.last_dw)
            yield Error("merged", ("dw",), instead="change")
        yield Error("z", ("net",), instead="z")
        yield Error("unchanged", ("after",), instead="before")
        yield from self._activation_errors()
        if self.exercise.learns and len(layers) > 1:
            yield from self._hidden_errors(right["after"])
        if self.batch.x.shape[-2] > 1:
            yield Error("summed", UPDATE, setup._replace(lr=setup.lr * self.batch.x.shape[-2]))

        yield Error("sign", times=-1)
        yield Error("sign", ("change", "after"), scaled=("dw", -1))
        if self.exercise.settings.momentum:
            yield Error("sign", ("after",), scaled=("change", -1))
        yield Error("sign", ("gradient", *UPDATE), scaled=("delta", -1))
        for number in range(len(layers)):
            yield Error("sign", (), scaled=(prefix_of(layers, number) + "z", -1))
        yield Error("sign", ("net",), before=self.before.abs())  # A weight's minus was overlooked.

        yield Error("lr", UPDATE, setup._replace(lr=setup.lr.sign()))
        yield Error("input", ("gradient", *UPDATE), x=torch.ones_like(self.batch.x))
        if any(layer.has_bias for layer in layers):
            without_bias = self.before.clone()
            for matrix in matrices(layers, without_bias):
                matrix[..., -1] = 0
            yield Error("bias", (*FORWARD, "error", "delta"), before=without_bias)
        if any(layer.threshold for layer in layers):
            yield Error("threshold", (), self._with_layers(range(len(layers)), threshold=0.0))
        for factor in (2, 0.5):
            yield Error("twice", ("delta", "gradient", *UPDATE), scaled=("delta", factor))
        for power in (1, -1, 2, -2):
            yield Error("point", times=10.0**power)

    def _tie_errors(self) -> Iterator[Error]:
        def other_tie(activation: Activation) -> Any:
            is_firing = activation.f is activation.firing
            return ACTIVATIONS[activation.name].f if is_firing else activation.firing

        layers = self.setup.layers
        firing = [number for number, layer in enumerate(layers) if layer.activation.firing]
        if firing:
            yield Error("tie", (), self._with_f(firing, other_tie))
        if self.setup.rule.uses_margin:
            yield Error("tie", (), self.setup._replace(margin=self.setup.margin - 1e-9))
        if layers[-1].activation.joint and layers[-1].activation.hard:
            last_wins = self._with_f([-1], lambda old: lambda a: old.f(a.flip(-1)).flip(-1))
            yield Error("first wins", (), last_wins)

    def _activation_errors(self) -> Iterator[Error]:
        layers, rule = self.setup.layers, self.setup.rule
        last = layers[-1].activation
        if last.firing:
            low = -1.0 - last.low  # 0 becomes −1, and −1 becomes 0.
            recoded = self._with_f(
                [-1], lambda old: lambda a: torch.where(old.f(a) > 0, 1.0, low).double()
            )
            yield Error("coding", ("output",), recoded)
        if rule.uses_slope:
            flat = self._with_layers(
                [-1], activation=lambda old: _without_slope(old, layers[-1].gain)
            )
            yield Error("derivative", ("delta", "gradient", *UPDATE), flat)
        elif last.probability:

            def with_slope(t: Tensor, y: Tensor, *rest: Any) -> Tensor:
                return rule.delta(t, y, *rest) * y * (1 - y)

            squared = self.setup._replace(rule=rule._replace(delta=with_slope))
            yield Error("needless derivative", ("delta", "gradient", *UPDATE), squared)
        if last.probability and last.joint:
            yield Error("no softmax", (), self._with_f([-1], lambda old: torch.sigmoid))
            yield Error("no division", (), self._with_f([-1], lambda old: torch.exp))
            yield Error("no exp", (), self._with_f([-1], lambda old: lambda a: a / a.sum(-1, True)))
        sigmoids = [i for i, (_, _, f, *_) in enumerate(layers) if f.probability and not f.joint]
        if sigmoids:
            base_two = self._with_f(sigmoids, lambda old: lambda a: old.f(math.log(2) * a))
            yield Error("base", (), base_two)

    def _hidden_errors(self, after: Tensor) -> Iterator[Error]:
        layers, fields = self.setup.layers, ("delta", "gradient", *UPDATE)
        hidden = range(len(layers) - 1)
        yield Error("updated", fields, backward_params=after)
        flat = self._with_layers(hidden, activation=lambda old: _without_slope(old, 1))
        yield Error("hidden derivative", fields, flat)
        yield Error("unweighted", fields, backward_params=torch.ones_like(after))
        last = layers[-1]
        if last.inputs == last.outputs > 1:
            transposed = self.before.clone()
            matrices(layers, transposed)[-1][..., :-1] = matrices(layers, self.before)[-1][
                ..., :-1
            ].mT
            yield Error("transposed", fields, backward_params=transposed)
        for unit in range(last.outputs if 1 < last.outputs <= 4 else 0):
            one_path = self.before.clone()
            matrices(layers, one_path)[-1][:, torch.arange(last.outputs) != unit] = 0
            yield Error("one path", fields, backward_params=one_path)
        yield Error("no activation", FORWARD, self._with_f(hidden, lambda old: lambda a: a))


def _without_slope(activation: Activation, gain: float) -> Activation:
    return activation._replace(slope=lambda y: torch.ones_like(y) / gain)
