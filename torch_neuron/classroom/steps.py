"""The steps of a worked solution as plain decimals, and the columns that they fill."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_neuron.classroom.course import Course, Position, joined
from torch_neuron.classroom.digits import as_typed, noise, without_noise
from torch_neuron.engines import reference
from torch_neuron.engines.stepwise import tensor
from torch_neuron.tensors import Array, tie_tolerance
from torch_neuron.training.plan import Problem

WORKED = ("net", "z", "output", "delta", "dw", "change", "after")


class Step(NamedTuple):
    """One row presented. Values are (out,), or for weights (out, in + 1) with the bias last."""

    step: int  # from 1, like the epoch and the row
    epoch: int
    row: int
    x: Array  # (in,)
    target: Array | None
    importance: float | None
    before: Array
    previous: Array  # the previous change
    net: Array
    z: Array
    output: Array
    delta: Array
    dw: Array | None  # None, like the next two, where the goal is met and no update is made
    change: Array | None
    after: Array | None


class Column(NamedTuple):
    name: str
    field: str  # of a `Step`
    at: tuple[int, ...]  # its place in that field

    @property
    def worked(self) -> bool:
        """Whether it is worked out, not given by the problem."""
        return self.field in WORKED


def columns_of(problem: Problem) -> list[Column]:
    """The columns of a solution's CSV, which are those that an answers file may have."""
    neuron, inputs = problem.neuron, problem.neuron.in_features
    outputs = [(o, f"_{o + 1}" * (neuron.out_features > 1)) for o in range(neuron.out_features)]
    columns = [Column(name, name, ()) for name in ("step", "epoch", "row")]
    columns += [Column(f"x{i + 1}", "x", (i,)) for i in range(inputs)]
    absent = {"target": problem.data.targets is None, "z": not neuron.threshold}
    for field in ("target", "net", "z", "output", "delta"):
        if not absent.get(field):
            columns += [Column(field + tag, field, (o,)) for o, tag in outputs]
    for field, stem, bias in (
        ("dw", "dw", "db"),
        ("change", "change", "change_b"),
        ("after", "w", "b"),
    ):
        if field != "change" or problem.settings.momentum:
            names = [f"{stem}{i + 1}" for i in range(inputs)] + [bias] * (neuron.bias is not None)
            for o, tag in outputs:
                columns += [Column(name + tag, field, (o, i)) for i, name in enumerate(names)]
    return columns


def cell(step: Step, column: Column) -> float | None:
    value = getattr(step, column.field)
    return None if value is None else float(value[column.at] if column.at else value)


def fields_of(step: reference.Step) -> dict[str, Tensor]:
    """An update's values in the order they are worked out: (..., out, 1) or (..., out, in + 1)."""
    single = {"net": step.net, "z": step.z, "output": step.y, "delta": step.delta}
    several = {"dw": step.dw, "change": step.change, "after": step.after}
    return {k: v.mT for k, v in single.items()} | {k: joined(v) for k, v in several.items()}


def with_one(x: Tensor) -> Tensor:
    """Inputs followed by the bias's constant 1."""
    return torch.cat([x, torch.ones_like(x[..., :1])], -1)


def givens(course: Course, done: int) -> tuple[int, int, int, Array, Array | None, float | None]:
    """The first fields of the step after `done` steps: those that the problem gives."""
    epoch, row = divmod(done, course.job.data.rows)
    x, t, importance = (v if v is None else as_typed(v.numpy()[0]) + 0.0 for v in course.row(done))
    assert x is not None
    return done + 1, epoch + 1, row + 1, x, t, None if importance is None else importance.item()


def least_peak(course: Course) -> Tensor:
    """The size that each weight is known to reach or to move by, before any step is taken."""
    peak = tensor(course.job, course.start.weights[0]).abs()
    if not course.job.activation.hard or course.job.rule.name == "adaline":
        return peak
    x = course.rows.batch(slice(0, 64))[0]  # δ is a whole number, so a weight moves by lr·x
    return torch.maximum(peak, course.lesson.lr * with_one(x).abs().amax(0))


def worked(course: Course, spans: list[tuple[Position, int]]) -> Iterator[Step]:
    """The steps from each position up to its end, with the noise of binary arithmetic removed."""
    numbers = [done for start, end in spans for done in range(start.done, end)]
    if not numbers:
        return
    walked = [
        fields_of(step) | {"before": joined(now), "previous": joined(previous)}
        for start, end in spans
        for now, previous, step in course.walk(start, end)
    ]
    values = {name: torch.stack([step[name] for step in walked]) for name in walked[0]}
    x = with_one(torch.stack([course.row(done)[0] for done in numbers]))
    peak = torch.maximum(values["before"].abs().cummax(0).values, least_peak(course))
    supervised = course.job.data.targets is not None
    sizes = noise(course.lesson, x, values["output"], values["dw"], peak, supervised)
    sizes |= {"before": peak, "previous": peak}
    tolerance = tie_tolerance(course.job.dtype)
    clean = {
        name: without_noise(as_typed(value.numpy()), tolerance * sizes[name].double().numpy())
        for name, value in values.items()
    }
    if course.job.activation.has_ties:  # what the engine took for a tie must read as one
        tie = (values["z"].abs() <= course.lesson.band.mT).numpy()
        clean["z"][tie], clean["net"][tie] = 0.0, course.job.threshold
    for at, done in enumerate(numbers):
        single = {name: clean[name][at, :, 0] for name in ("net", "z", "output", "delta")}
        fields: dict[str, Any] = {name: value[at] for name, value in clean.items()} | single
        yield Step(*givens(course, done), **fields)
