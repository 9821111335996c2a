"""Decides what each column is, and learns from training rows how it becomes a neuron's inputs."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torch_neuron.tables import cells
from torch_neuron.tables.table import Table, counted, some

MOST_CATEGORIES = 100_000
FEW = 12  # so many distinct values can be a list of choices
ENOUGH = 20  # rows from which a pattern in them is no accident
OFTEN_MISSING = 0.05  # from this share on, being missing is an input of its own
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid)$|^id[\W_]|^(index|unnamed: 0)$)|[a-z]I[dD]$")
Rows = NDArray[Any] | None  # row positions; None is all of them


@dataclass(frozen=True)
class Column:
    """One column's encoding. A number, or a date in days, becomes (value − centre) / scale."""

    name: str
    kind: str  # "number", "date", "category", "left out" or "target"
    remark: str = ""
    form: str = ""  # a number's unit or a date's format
    centre: float = 0.0
    scale: float = 1.0
    fill: float = 0.0  # stands for a missing number
    flags_missing: bool = False  # a last input is 1 where the cell is missing
    levels: tuple[str, ...] = ()  # the categories, with an input each

    @property
    def inputs(self) -> list[str]:
        if self.kind in ("left out", "target"):
            return []
        own = [f"[{self.name} = {level}]" for level in self.levels]
        own = own if self.kind == "category" else [self.name]
        return own + [f"[{self.name} missing]"] * self.flags_missing

    def values(self, table: Table, j: int) -> NDArray[Any]:
        """Column `j` of a table as this column's floats (NaN if missing) or category codes."""
        if self.kind == "category":
            return cells.codes(table.columns[j], self.levels)
        parse = cells.dates if self.kind == "date" else cells.numbers
        return _floats(parse(table, j, self.form))


def _floats(column: pl.Series) -> NDArray[Any]:
    return (column.dt.epoch("us") / 86_400e6 if column.dtype.is_temporal() else column).to_numpy()


def holds_numbers(text: pl.Series, decimal: str | None) -> bool:
    """Whether a column is meant as numbers, so that any word in it is a fault to report."""
    text = text.filter(cells.filled(text))
    text = text.gather_every(len(text) // 100_000 + 1)
    numeric = cells.as_numbers(text, decimal).is_not_null() | text.str.contains(cells.EITHER)
    if numeric.all():
        return True
    if text.n_unique() > FEW and (numeric | text.str.contains(cells.WITH_UNIT)).all():
        return True  # numbers with units or brackets
    words, numbers = text.filter(~numeric), text.filter(numeric)
    if 10 * len(words) <= len(text):
        return True
    if words.n_unique() > min(FEW, numbers.n_unique()) or not len(numbers):
        return False  # words, or codes of which some happen to be all digits
    # A short list of choices, such as 2, 3, 4 and "more".
    return text.n_unique() > FEW or bool(words.is_unique().any())


def interpret(table: Table, j: int, forced: str | None) -> tuple[Column, pl.Series]:
    """What kind of cells column `j` has, and the cells as that kind. A stray one is refused."""
    name, column = table.names[j], table.columns[j]
    if forced == "left out":
        return Column(name, forced, "as asked"), column
    if forced == "category":
        return Column(name, forced), column
    if column.dtype.is_temporal():
        return Column(name, "date"), column
    unit = ""
    if column.dtype == pl.String and len(text := column.drop_nulls()):
        if len(formats := cells.date_formats(text)) > 1:
            return Column(name, "left out", "dates that could be day or month first"), column
        if formats:
            return Column(name, "date", form=formats[0]), cells.dates(table, j, formats[0])
        measured = (
            forced or text.head(1000).n_unique() > FEW or text.str.contains("[0-9][.,][0-9]").any()
        )
        unit = cells.shared_unit(text.filter(cells.filled(text))) if measured else ""
        if not (forced or unit or holds_numbers(text, table.decimal)):
            return Column(name, "category"), column
    return Column(name, "number", form=unit), cells.numbers(table, j, unit)


def learn(seen: Column, table: Table, j: int, rows: Rows, forced: bool, scale: bool) -> Column:
    """The encoding of an interpreted column, from `rows` alone."""
    if seen.kind in ("left out", "target"):
        return seen
    column = table.columns[j] if rows is None else table.columns[j].gather(rows)
    missing, present = column.null_count(), column.drop_nulls()
    if not len(present):
        return Column(seen.name, "left out", "no values")
    if seen.kind == "category":
        return _categories(seen.name, present, missing, forced)
    values = _floats(present)
    if seen.kind == "number" and not forced:
        if ID_NAME.search(seen.name) and (values == values.round()).all():
            return _categories(seen.name, present, missing, forced)
        if j == 0 and not missing and _numbers_rows(table, values, rows):
            return Column(seen.name, "left out", "an id")
    flag = missing >= OFTEN_MISSING * len(column)
    constant = values.min() == values.max()
    if constant and not flag and not forced:
        return Column(seen.name, "left out", "the same in every row")
    mean = float(values[0] if constant else values.mean())
    spread = 1.0 if constant else float(values.std()) or 1.0
    remarks = [f"in {seen.form}"] * (seen.kind == "number" and bool(seen.form))
    remarks += ["as days since 1970"] * (seen.kind == "date")
    remarks += [f"scaled (mean {mean:.4g}, sd {spread:.4g})" if scale else "as it is"]
    if missing:
        remarks.append(f"{missing:,} missing filled with the mean{' and flagged' * flag}")
    centre, spread = (mean, spread) if scale else (0.0, 1.0)
    return Column(seen.name, seen.kind, ", ".join(remarks), seen.form, centre, spread, mean, flag)


def _numbers_rows(table: Table, values: NDArray[Any], rows: Rows) -> bool:
    """Whether a first column counts the rows or, having no name, holds long serial numbers."""
    if len(values) < ENOUGH or len(table.names) < 3 or (values != values.round()).any():
        return False
    offsets = values - (np.arange(len(values)) if rows is None else rows)
    if offsets[0] in (0, 1) and (offsets == offsets[0]).all():
        return True
    nameless = table.names[0] == "column 1"
    if not nameless or pl.Series(values).n_unique() < 0.85 * len(values):
        return False
    return table.named or bool(np.median(values) >= 100_000 and (values % 10).any())


def _categories(name: str, present: pl.Series, missing: int, forced: bool) -> Column:
    distinct = present.n_unique()
    mostly_once = distinct == len(present) > 2 or (distinct > FEW and 2 * distinct > len(present))
    if mostly_once and not forced:
        what = "an id" if ID_NAME.search(name) else "free text or an id"
        return Column(name, "left out", f"{what} ({distinct:,} values in {len(present):,} cells)")
    if distinct > MOST_CATEGORIES:
        raise ValueError(
            f"column {name!r} has {distinct:,} categories and the limit is {MOST_CATEGORIES:,}; "
            "leave it out with --ignore"
        )
    levels = tuple(cells.levels_of(present))
    if len(levels) == 1 and not missing and not forced:
        return Column(name, "left out", "the same in every row")
    remark = f"{counted(len(levels), 'value')}: {some(levels, 4)}"
    remark += f"; {missing:,} missing flagged" * bool(missing)
    return Column(name, "category", remark, flags_missing=bool(missing), levels=levels)
