"""The column to predict: its classes, or the scale of its numbers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torch_neuron.tables import cells
from torch_neuron.tables.columns import ENOUGH, holds_numbers, unit_of
from torch_neuron.tables.table import Table, called, counted, nearest, quoted, some

MOST_CLASSES = 1000
AS_CLASSES = " or --task classification"
MOST_SCORES = 20  # whole numbers with up to so many values, which repeat, are classes


@dataclass(frozen=True)
class Target:
    name: str
    labels: tuple[str, ...] = ()  # none for a regression; of two, the neuron fires for the second
    unit: str = ""
    centre: float = 0.0  # a regression learns (value − centre) / scale
    scale: float = 1.0

    @classmethod
    def of(cls, table: Table, j: int, task: str | None) -> Self:
        """The target that column `j`, which has no missing cells, makes."""
        name, column = table.names[j], table.columns[j]
        distinct, text, unit = column.n_unique(), column.dtype == pl.String, ""
        if task != "classification" and (task or distinct > 2):
            unit = unit_of(column, table.decimal, bool(task)) if text else ""
            if task or unit or _is_quantity(table, j, distinct):
                return cls(name, unit=unit)
        where = f"the target of {table.source}, {called(name)},"
        spread = f"{where} has {distinct:,} different values in {counted(len(column), 'row')}"
        if distinct > MOST_CLASSES:
            raise ValueError(
                f"{spread}, too many for classes (the limit is {MOST_CLASSES:,}); choose another "
                "with --target"
            )
        if not task and distinct > ENOUGH and 2 * distinct > len(column):
            raise ValueError(
                f"{spread}, so it looks like an id or free text; choose another with --target, or "
                "use --task classification"
            )
        labels = tuple(cells.levels_of(column))
        if len(labels) < 2:
            raise ValueError(
                f"{where} is {quoted(labels[0])} in every row, so nothing can be learned"
            )
        return cls(name, labels)

    @property
    def task(self) -> str:
        return "classification" if self.labels else "regression"

    @property
    def outputs(self) -> int:
        return len(self.labels) if len(self.labels) > 2 else 1

    @property
    def remark(self) -> str:
        if self.labels:
            return f"{len(self.labels):,} classes: {some(self.labels, 6)}"
        return "a number, so the neuron is linear"

    def values(self, table: Table, j: int) -> NDArray[Any]:
        """Class indices, or numbers in the file's units. An unknown label is refused."""
        if not self.labels:
            return cells.numbers(table, j, self.unit)
        codes = cells.codes(table.columns[j], self.labels)
        if (unseen := np.flatnonzero(codes == cells.UNSEEN)).size:
            label = cells.spelling(table.columns[j][int(unseen[0])])
            near = nearest(label, self.labels)
            hint = f"; if it means {quoted(near)}, spell it that way in the file" if near else ""
            raise ValueError(
                f"{table.place(unseen[0])}: the model never saw the label {quoted(label)} in "
                f"{called(self.name)}; it knows {some(self.labels, 10)}{hint}"
            )
        return codes

    def passed_over(self, table: Table, j: int) -> str:
        """A note that column `j` is taken for this target by its place, if it can be that."""
        column = table.columns[j].drop_nulls()
        if self.labels:
            foreign = pl.Series(cells.codes(column, self.labels) == cells.UNSEEN)
        else:
            text = column.cast(pl.String)
            numbers = cells.as_numbers(text, table.decimal, self.unit)
            foreign = numbers.is_null() & cells.filled(text)
        if 2 * foreign.sum() > len(column):
            cell = quoted(cells.spelling(column.filter(foreign)[0]))
            kind = f"one of {some(self.labels)}" if self.labels else "a number"
            raise ValueError(
                f"{table.source}: column {j + 1} stands where the target does, but {cell} is not "
                f"{kind}; columns are matched by position here, so remove any extra one, such "
                "as an id"
            )
        return f"Ignored column {j + 1}, which stands where the target did in training."


def _is_quantity(table: Table, j: int, distinct: int) -> bool:
    column = table.columns[j]
    if column.dtype == pl.String:
        if not holds_numbers(column, table.decimal):
            return False
        if column.str.contains(cells.PADDED + "+$").any() and 2 * distinct <= len(column):
            return False
    elif not column.dtype.is_numeric():
        return False
    values = pl.Series(cells.numbers(table, j, flags=AS_CLASSES))
    distinct = values.n_unique()
    repeated = distinct <= MOST_SCORES and 2 * distinct <= len(values)
    return distinct > 2 and not (repeated and (values == values.round()).all())


def labelled(
    table: Table, j: int, numeric: bool | None, notes: list[str], choosing: bool = False
) -> Table:
    """The rows that have a target in column `j`. Any others are named in `notes`.

    Among `numeric` targets a dash or "none" is a missing one. None: see whether they are.
    `choosing` is true for a new model, whose target and classes the user can still change.
    """
    column = table.columns[j]
    present = column.is_not_null()
    if column.dtype == pl.String and numeric is not False:
        words = column.drop_nulls().unique()
        others = words.filter(cells.filled(words))
        if len(others) < len(words) and (
            numeric or (len(others) > 1 and holds_numbers(column, table.decimal))
        ):
            present = cells.filled(column)
    elif column.dtype.is_float():
        present = column.is_not_nan().fill_null(False)
    if present.all():
        return table
    keep, name = present.to_numpy(), table.names[j]
    if not keep.any():
        hint = "; choose another with --target" * choosing
        raise ValueError(f"the target of {table.source}, {called(name)}, has no values{hint}")
    lines = table.lines[~keep].tolist()
    where = f"{table.counted_in} {some(lines)}"
    notes.append(f"Left out {counted(len(lines), 'row')} with no {name!r} ({where}).")
    if (
        choosing
        and column.dtype == pl.String
        and not holds_numbers(column.drop_nulls(), table.decimal)
    ):
        notes[-1] += " If a word such as NA is a class there, keep it with --literal NA."
    return table.only(keep)
