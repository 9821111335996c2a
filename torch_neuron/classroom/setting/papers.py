"""What is written for one variant: its problem file, its question and its blank answer table."""

import csv
import io
import json
from dataclasses import fields
from typing import Any

import numpy as np

from torch_neuron.checks import counted
from torch_neuron.classroom.columns import Column
from torch_neuron.classroom.digits import as_typed, show
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.solutions.formats import Block, Heading, Table
from torch_neuron.classroom.solutions.handout import Handout, description
from torch_neuron.classroom.solutions.wording import formulas
from torch_neuron.layers import matrices
from torch_neuron.settings import Settings
from torch_neuron.tables.text import inert
from torch_neuron.tensors import Array

PLACES = 4  # What a question asks for, unless the problem sets `places`.


def problem_keys(exercise: Exercise, inputs: Array, order: Array, params: Array) -> dict[str, Any]:
    """The keys of a problem file for the exercise with other inputs and weights."""
    data, settings = exercise.job.data, exercise.settings
    keys: dict[str, Any] = {"inputs": inputs}
    if data.targets is not None:
        targets = data.targets[order]
        keys["targets"] = targets[:, 0] if targets.shape[1] == 1 else targets
    if data.sample_weight is not None:
        keys["sample_weight"] = data.sample_weight[order]
    defaults = Settings(shuffle=False)
    for name in (field.name for field in fields(Settings)):
        value = getattr(settings, name)
        if value != getattr(defaults, name) or (name == "lr" and exercise.learns):
            keys[name] = "all" if name == "batch_size" and value is None else value
    keys["steps"] = exercise.steps
    if exercise.places is not None:
        keys["places"] = exercise.places
    if exercise.chosen is not None:
        keys["columns"] = [
            exercise.columns.heading(c) if c.name in exercise.columns.names else c.name
            for c in exercise.chosen
        ]

    layers = []
    for layer, matrix in zip(exercise.layers, matrices(exercise.layers, params), strict=True):
        matrix = matrix[0] if layer.outputs == 1 else matrix
        own: dict[str, Any] = {"weights": matrix[..., :-1], "activation": layer.activation.name}
        optional = {
            "bias": (matrix[..., -1], layer.has_bias),
            "threshold": (layer.threshold, layer.threshold != 0),
            "fire_at_threshold": (True, layer.activation.f is layer.activation.firing),
            "gain": (layer.gain, layer.gain != 1),
            "learn_weights": (False, not layer.learns_weight),
            "learn_bias": (False, layer.has_bias and not layer.learns_bias),
        }
        layers.append(own | {key: value for key, (value, is_set) in optional.items() if is_set})
    keys |= layers[0] if len(layers) == 1 else {"layers": layers}
    if exercise.columns.names:
        keys["names"] = exercise.columns.names
    return _plain(keys)  # type: ignore[no-any-return]


def _plain(value: Any) -> Any:
    """The value with lists for arrays, and with 2 for 2.0."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return int(value) if is_whole else value


def as_toml(keys: dict[str, Any]) -> str:
    def spelled(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False)  # TOML spells these values as JSON does.

    lines = [f"{k} = {spelled(v)}" for k, v in keys.items() if k not in ("layers", "names")]
    for layer in keys.get("layers", ()):
        lines += ["", "[[layers]]", *(f"{key} = {spelled(value)}" for key, value in layer.items())]
    if "names" in keys:
        lines += [
            "",
            "[names]",
            *(f"{spelled(k)} = {spelled(v)}" for k, v in keys["names"].items()),
        ]
    return "\n".join(lines) + "\n"


def problem_statement(handout: Handout) -> list[Block]:
    """All that a student must know to work the problem: its rules, its weights and its rows."""
    exercise, job = handout.exercise, handout.exercise.job
    columns = [column for column in exercise.columns.all if column.field in ("x", "target")]
    header = ["row", *map(exercise.columns.symbol, columns)]
    parts = [part for part in exercise.batches.take(slice(0, job.data.rows)) if part is not None]
    if job.data.sample_weight is not None:
        header.append("s")
    values = as_typed(np.hstack([part.numpy() for part in parts]))
    rows = [[str(number), *map(show, row)] for number, row in enumerate(values.tolist(), 1)]
    _, weights = handout.start()
    weights_title = "Starting weights" if exercise.learns else "Weights"
    return [
        description(exercise),
        formulas(exercise),
        Heading(weights_title),
        weights,
        Heading("Data"),
        Table(header, rows),
    ]


def task(exercise: Exercise) -> str:
    """How much work is asked for, and how it is to be rounded."""
    job, steps = exercise.job, exercise.steps or 1
    if not exercise.learns:
        words = f"Pass {counted(steps, 'row')} forward. No weight changes."
    elif job.data.rows == 1:
        words = f"Make {counted(steps, 'step')}, each on the one row."
    else:
        each = "one row" if job.batch_size == 1 else f"{job.batch_size} rows"
        words = (
            f"Make {counted(steps, 'step')}. A step takes {each}, in the order listed, and after "
            "the last row the first comes again."
        )
    if exercise.places is None:
        return f"{words} Keep at least {PLACES} decimal places."
    places = counted(exercise.places, "decimal place")
    return f"{words} Round each value to {places} before you use it."


def blank_table(exercise: Exercise) -> Table:
    """The table to fill in, with a line for each row that is presented."""
    is_batch = exercise.job.batch_size > 1
    columns: list[Column] = exercise.asked
    header = ["step", "row"] if is_batch else ["step"]
    rows = []
    for step in range(1, (exercise.steps or 1) + 1):
        for row in exercise.rows_of(step):
            rows.append([str(step), str(row + 1)][: len(header)] + [""] * len(columns))
    return Table([*header, *map(exercise.columns.heading, columns)], rows)


def question(handout: Handout, name: str) -> list[Block]:
    exercise = handout.exercise
    instructions = f"{task(exercise)} Fill in the table"
    if any(column.field == "after" for column in exercise.asked):
        instructions += ", giving each weight as it is after the step's update"
    if exercise.job.batch_size > 1:
        instructions += " on the step's last line"
    instructions += f". Hand it in as {name}.csv or {name}.xlsx."
    return [
        *problem_statement(handout),
        Heading("Your answers"),
        instructions,
        blank_table(exercise),
    ]


def as_csv(table: Table) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows([map(inert, table.header), *table.rows])
    return buffer.getvalue()
