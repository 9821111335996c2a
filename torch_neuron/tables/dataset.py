"""From a file to a neuron's inputs and targets: all rows, or training rows and held-out ones."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torch_neuron import checks
from torch_neuron.tables import cells, columns
from torch_neuron.tables.columns import Column, Parsed, Rows
from torch_neuron.tables.encoding import AnyEncoding, Encoding, IndexedEncoding
from torch_neuron.tables.options import OPTIONS, READING, Reading, Roles, take
from torch_neuron.tables.read import files_of, read_table
from torch_neuron.tables.table import Table, called, quoted
from torch_neuron.tables.target import Target, labelled

HOLDOUT = 0.2
FEWEST_TO_SPLIT = 40  # smaller tables, such as truth tables, train whole


class Encoded(NamedTuple):
    """Rows as `fit` takes them."""

    inputs: Any  # (rows, inputs), an array or CSR; `encoding.names` names the inputs
    targets: NDArray[Any]  # indices into `target.labels`, or scaled numbers
    lines: NDArray[Any]  # of each row in the file
    encoding: AnyEncoding
    target: Target
    sample_weight: NDArray[Any] | None = None


@dataclass(frozen=True, eq=False)
class Dataset:
    """A table whose cells have all been read and checked, but from which nothing is learned yet."""

    table: Table  # its names, lines and notes; the cells are in `parsed`
    parsed: list[tuple[Column, Parsed]]
    forced: dict[int, str]
    target: Target
    truth: NDArray[Any]  # class indices, or numbers in the file's units
    scale: bool
    reading: Reading
    files: list[Path]  # that it was read from

    def encode(self, dtype: Any = np.float64) -> Encoded:
        """All rows, under an encoding learned from all of them."""
        return self._encode([None], dtype)[0]

    def split(
        self, holdout: float | None = None, seed: int = 0, dtype: Any = np.float64
    ) -> tuple[Encoded, Encoded] | None:
        """Training and held-out rows, under an encoding learned from the first; None if too few.

        Each class gives up the same share of its rows, and keeps at least one.
        """
        count = len(self.table)
        if holdout is None:
            holdout = HOLDOUT if count >= FEWEST_TO_SPLIT else 0
        share = checks.number("holdout", holdout, least=0, below=1)
        random = np.random.default_rng(checks.whole("seed", seed, 0))
        groups = self.truth.astype(np.int16) if self.target.labels else np.zeros(count, np.int16)
        held, start = np.zeros(count, bool), 0
        order = np.argsort(groups, kind="stable")
        for size in np.bincount(groups).tolist():
            # Rounding the running total spreads the remainders over the classes.
            taken = min(round((start + size) * share) - round(start * share), size - 1)
            held[order[start + random.choice(size, taken, replace=False, shuffle=False)]] = True
            start += size
        if not held.any():
            return None
        training, test = self._encode([np.flatnonzero(~held), np.flatnonzero(held)], dtype)
        return training, test

    def _encode(self, parts: list[Rows], dtype: Any) -> list[Encoded]:
        table, target, encoding = self.table, self.target, self._learn(parts[0])
        chosen = [slice(None) if rows is None else rows for rows in parts]
        targets = self.truth
        if not target.labels and self.scale:
            seen = targets[chosen[0]]
            target = replace(target, centre=float(seen.mean()), scale=float(seen.std()) or 1.0)
            targets = (targets - target.centre) / target.scale
        values = table.matrix
        if isinstance(encoding, Encoding):
            values = [
                cells.codes(pl.Series(own), c.levels) if c.levels else own
                for c, (_, own) in zip(encoding.columns, self.parsed, strict=True)
                if c.inputs
            ]
        weights = next((np.asarray(own) for c, own in self.parsed if c.kind == "weight"), None)
        return [
            Encoded(
                encoding.inputs(values, rows, dtype),
                targets[at],
                table.lines[at],
                encoding,
                target,
                None if weights is None else weights[at],
            )
            for rows, at in zip(parts, chosen, strict=True)
        ]

    def _learn(self, rows: Rows) -> AnyEncoding:
        table, encoding = self.table, None
        if table.matrix is not None:
            encoding = IndexedEncoding.learn(table, rows, self.scale)
        learn = partial(columns.learn, scale=self.scale, regression=not self.target.labels)
        learned = encoding or Encoding(
            tuple(
                learn(*pair, table, j, rows, forced=j in self.forced)
                for j, pair in enumerate(self.parsed)
            ),
            table.named,
            table.separator and table.separator + (table.decimal or ""),
        )
        if not learned.names:
            reasons = [
                f"{c.name!r} is left out: {c.remark}"
                for c in learned.columns
                if c.kind == "left out"
            ]
            why = "; ".join(reasons[:3]) or "it has only the target (is --separator needed?)"
            raise ValueError(f"{table.source} has no column to learn from; {why}")
        return learned


def load_dataset(data: Any, target: str | int | None = None, **options: Any) -> Dataset:
    """Read a file or data in memory. `options` are fields of `Reading` and `Roles`.

    `train_table` and `sweep_table` take the result as their data, so a file is read only once.
    """
    if isinstance(data, Dataset):
        if given := [*options, *["target"] * (target is not None)]:
            raise ValueError(f"this dataset is already read; give {given[0]} to load_dataset")
        return data
    for name in options:
        checks.choice("option", name, OPTIONS)
    reading = Reading(**take(options, READING))
    roles = Roles(target, **options)
    table = read_table(data, reading, spelled=[target, *roles.categories])
    at = len(table.names) - 1 if target is None else table.index(target)
    forced, task = _forced(table, roles), roles.task
    if at in forced:
        if (kind := forced.pop(at)) in ("left out", "weight"):
            role = "the weight" if kind == "weight" else "ignored"
            hint = "; name another target with --target" * (target is None)
            raise ValueError(
                f"{called(table.names[at])} is the target, so it cannot be {role}{hint}"
            )
        task = task or {"number": "regression", "category": "classification"}[kind]

    table = labelled(table, at, task == "regression" if task else None, table.notes, choosing=True)
    aim = Target.of(table, at, task)
    parsed = [
        (Column(name, "target"), table.columns[j])
        if j == at
        else columns.interpret(table, j, forced.get(j))
        for j, name in enumerate(table.names)
    ]
    truth = aim.values(table, at)
    if aim.labels and len(table) >= FEWEST_TO_SPLIT:
        for lone in np.flatnonzero(np.bincount(truth) == 1)[:5]:
            where = table.place(int((truth == lone).argmax()))
            table.notes.append(f"{where}: no other row has the label {quoted(aim.labels[lone])}.")
    table = replace(table, columns=[])
    return Dataset(table, parsed, forced, aim, truth, roles.scale, reading, files_of(data))


def _forced(table: Table, roles: Roles) -> dict[int, str]:
    weight = roles.sample_weight
    forced = {} if weight is None else {table.index(weight): "weight"}
    asked = {"left out": roles.ignore, "number": roles.numbers, "category": roles.categories}
    for kind, references in asked.items():
        for reference in map(str, references):
            # "a,b" is two columns, unless one has that name.
            for part in [reference] if reference in table.names else reference.split(","):
                if forced.setdefault(j := table.index(part), kind) != kind:
                    raise ValueError(f"{called(table.names[j])} is given two different roles")
    return forced
