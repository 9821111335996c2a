"""From a file to a neuron's inputs and targets: all rows, or training rows and held-out ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torch_neuron import checks
from torch_neuron.checks import counted
from torch_neuron.tables import categories, columns
from torch_neuron.tables.columns import Column, Parsed, Positions
from torch_neuron.tables.encoding import AnyEncoding, Encoding
from torch_neuron.tables.files import files_of
from torch_neuron.tables.indexed import IndexedEncoding
from torch_neuron.tables.options import OPTIONS, READING, Expected, Reading, Roles, take
from torch_neuron.tables.read import read_table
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
    forced: dict[int, str]  # the kind that the user asked for, by the column's position
    target: Target
    truth: NDArray[Any]  # class indices, or numbers in the file's units
    scale: bool
    reading: Reading
    files: list[Path]  # that it was read from
    options: dict[str, Any]  # that the user gave for reading it, the target first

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
        is_held_out = np.zeros(count, bool)
        done = 0
        for rows in self._rows_by_class():
            # Rounding the running total spreads the remainders over the classes.
            wanted = round((done + len(rows)) * share) - round(done * share)
            taken = min(wanted, len(rows) - 1)
            chosen = random.choice(len(rows), taken, replace=False, shuffle=False)
            is_held_out[rows[chosen]] = True
            done += len(rows)
        return self._encode_apart(is_held_out, dtype) if is_held_out.any() else None

    def folds(
        self, count: int = 5, seed: int = 0, dtype: Any = np.float64
    ) -> Iterator[tuple[Encoded, Encoded]]:
        """Training and held-out rows for each of `count` folds of a cross-validation.

        Every row is held out once, and each class is spread evenly over the folds. A fold's
        encoding is learned from its training rows alone, when the loop reaches it.
        """
        self.check_folds(count)
        random = np.random.default_rng(checks.whole("seed", seed, 0))
        # The rows are dealt out like cards, one shuffled class after another.
        order = np.concatenate([random.permutation(rows) for rows in self._rows_by_class()])
        fold_of_row = np.empty(len(order), int)
        fold_of_row[order] = np.arange(len(order)) % count
        return (self._encode_apart(fold_of_row == fold, dtype) for fold in range(count))

    def check_folds(self, count: int) -> None:
        checks.whole("folds", count, 2)
        if count > len(self.table):
            rows = counted(len(self.table), "row")
            raise ValueError(f"{self.table.source} has {rows}, too few for {count:,} folds")

    def _rows_by_class(self) -> list[NDArray[Any]]:
        """The positions of each class's rows. A regression has all its rows in one group."""
        if not self.target.labels:
            return [np.arange(len(self.table))]
        order = np.argsort(self.truth.astype(np.int16), kind="stable")  # short numbers sort fast
        ends = np.bincount(self.truth).cumsum()
        return np.split(order, ends[:-1])

    def _encode_apart(self, is_held_out: NDArray[Any], dtype: Any) -> tuple[Encoded, Encoded]:
        parts: list[Positions] = [np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)]
        training, held_out = self._encode(parts, dtype)
        return training, held_out

    def _encode(self, parts: list[Positions], dtype: Any) -> list[Encoded]:
        """Each part of the rows, under the encoding that is learned from the first part."""
        encoding = self._learn(parts[0])
        target, targets = self.target, self.truth
        if not target.labels and self.scale:
            seen = _pick(targets, parts[0])
            target = replace(target, centre=float(seen.mean()), scale=float(seen.std()) or 1.0)
            targets = (targets - target.centre) / target.scale
        values = self._values(encoding)
        weights = None
        for column, parsed in self.parsed:
            if column.kind == "weight":
                weights = np.asarray(parsed)
        return [
            Encoded(
                inputs=encoding.inputs(values, rows, dtype),
                targets=_pick(targets, rows),
                lines=_pick(self.table.lines, rows),
                encoding=encoding,
                target=target,
                sample_weight=None if weights is None else _pick(weights, rows),
            )
            for rows in parts
        ]

    def _values(self, encoding: AnyEncoding) -> Any:
        """The numbers or category codes of the columns that an encoding uses."""
        if not isinstance(encoding, Encoding):
            return self.table.matrix
        values: list[Parsed] = []
        for column, (_, parsed) in zip(encoding.columns, self.parsed, strict=True):
            if column.kind == "category":
                values.append(categories.codes(pl.Series(parsed), column.levels))
            elif column.inputs:
                values.append(parsed)
        return values

    def _learn(self, rows: Positions) -> AnyEncoding:
        table = self.table
        encoding: AnyEncoding
        if table.matrix is not None:
            encoding = IndexedEncoding.learn(table, rows, self.scale)
        else:
            learned = tuple(self._learn_column(j, rows) for j in range(len(self.parsed)))
            marks = table.separator + (table.decimal or "") if table.separator else ""
            has_numbers = any(column.kind in ("number", "date") for column in learned)
            encoding = Encoding(learned, table.named, marks, scaled=self.scale or not has_numbers)
        if not encoding.names:
            left_out = [column for column in encoding.columns if column.kind == "left out"]
            reasons = [f"{column.name!r} is left out: {column.remark}" for column in left_out[:3]]
            why = "; ".join(reasons) or "it has only the target (is --separator needed?)"
            raise ValueError(f"{table.source} has no column to learn from; {why}")
        return encoding

    def _learn_column(self, j: int, rows: Positions) -> Column:
        column, parsed = self.parsed[j]
        return columns.learn(
            column,
            parsed,
            self.table,
            j,
            rows,
            forced=j in self.forced,
            scale=self.scale,
            regression=not self.target.labels,
        )


def _pick(values: NDArray[Any], rows: Positions) -> NDArray[Any]:
    return values if rows is None else values[rows]


def load_dataset(data: Any, target: str | int | None = None, **options: Any) -> Dataset:
    """Read a file or data in memory. `options` are fields of `Reading` and `Roles`.

    `train_table` and `sweep_table` take the result as their data, so a file is read only once.
    """
    if isinstance(data, Dataset):
        if options or target is not None:
            name = next(iter(options), "target")
            raise ValueError(f"this dataset is already read; give {name} to load_dataset")
        return data
    for name in options:
        checks.choice("option", name, OPTIONS)
    given = dict(options) if target is None else {"target": target} | options
    reading = Reading(**take(options, READING))
    roles = Roles(target, **options)
    table = read_table(data, reading, _expected(roles))

    at = len(table.names) - 1 if target is None else table.index(target)
    forced = _forced_kinds(table, roles)
    task = _task(table.names[at], roles, forced.pop(at, None))
    numeric = task == "regression" if task else None
    if numeric is None and table.declared.get(at) == "category":
        numeric = False
    table = labelled(table, at, numeric, table.notes, is_new=True)
    learned_target = Target.of(table, at, task)

    parsed: list[tuple[Column, Parsed]] = []
    for j, name in enumerate(table.names):
        if j == at:
            parsed.append((Column(name, "target"), table.columns[j]))
        else:
            parsed.append(columns.interpret(table, j, forced.get(j)))
    truth = learned_target.values(table, at)
    if learned_target.labels and len(table) >= FEWEST_TO_SPLIT:
        _note_lone_labels(table, learned_target, truth)
    table = replace(table, columns=[])  # the text is no longer needed, and it can be large
    files = files_of(data)
    return Dataset(table, parsed, forced, learned_target, truth, roles.scale, reading, files, given)


def _expected(roles: Roles) -> Expected:
    """What the reader must know of the options. In a list of columns, "a,b" may be one or two."""

    def with_parts(references: Any) -> list[str]:
        return [name for whole in references for name in (whole, *whole.split(","))]

    as_categories = with_parts(roles.categories)
    single = [str(name) for name in (roles.target, roles.sample_weight) if name is not None]
    mentioned = [*single, *as_categories, *with_parts(roles.numbers), *with_parts(roles.ignore)]
    return Expected(as_text=[roles.target, *as_categories], mentioned=mentioned)


def _forced_kinds(table: Table, roles: Roles) -> dict[int, str]:
    forced = {}
    if roles.sample_weight is not None:
        forced[table.index(roles.sample_weight)] = "weight"
    asked = {"left out": roles.ignore, "number": roles.numbers, "category": roles.categories}
    for kind, references in asked.items():
        for reference in map(str, references):
            # "a,b" is two columns, unless one has that name.
            names = [reference] if reference in table.names else reference.split(",")
            for j in map(table.index, names):
                if forced.get(j, kind) != kind:
                    raise ValueError(f"{called(table.names[j])} is given two different roles")
                forced[j] = kind
    return forced


def _task(name: str, roles: Roles, forced: str | None) -> str | None:
    """The task that the user asked for, directly or by saying what kind of column the target is."""
    if forced in ("left out", "weight"):
        role = "the weight" if forced == "weight" else "ignored"
        hint = "; name another target with --target" if roles.target is None else ""
        raise ValueError(f"{called(name)} is the target, so it cannot be {role}{hint}")
    if roles.task or forced is None:
        return roles.task
    return "regression" if forced == "number" else "classification"


def _note_lone_labels(table: Table, target: Target, truth: NDArray[Any]) -> None:
    """A label that only one row has is often a slip of typing."""
    for label in np.flatnonzero(np.bincount(truth) == 1)[:5]:
        place = table.place(int((truth == label).argmax()))
        table.notes.append(f"{place}: no other row has the label {quoted(target.labels[label])}.")
