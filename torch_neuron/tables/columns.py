"""Decides what each column is, and learns from training rows how it becomes a neuron's inputs."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torch_neuron.tables import cells
from torch_neuron.tables.table import Table, called, counted, quoted, some

MOST_CATEGORIES = 100_000
FEW = 12  # so many distinct values can be a list of choices
CODES = 4  # and so many can be codes with digits in them
ENOUGH = 20  # rows from which a pattern in them is no accident
OFTEN_MISSING = 0.05  # from this share on, being missing is an input of its own
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid)$|^id[\W_]|^(index|unnamed: 0)$)|[a-z]I[dD]$")
SERIAL_NAME = re.compile(r"(?i)[\W_](no|nr|num|number)\.?$")
COUNTER_NAME = re.compile(
    r"(?i)(#|id)$|(^|[\W_])(s?no|nr|n°|idx|index|serial|row(name|num)?s?)\.?$"
)
NO_ANSWER = r"(?i)^(unk|missing|not? |don.?t know|tb[acd]$|refused|blank|err|#|\?)"
NO_INPUTS = ("left out", "weight", "target")  # kinds of column
Parsed = pl.Series | NDArray[Any]  # categories as they were read, or floats with NaN for missing
Rows = NDArray[Any] | None  # row positions; None is all of them


@dataclass(frozen=True)
class Column:
    """One column's encoding. A number, or a date in days, becomes (value − centre) / scale."""

    name: str
    kind: str  # "number", "date", "category", "left out", "weight" or "target"
    remark: str = ""
    form: str = ""  # a number's unit or a date's format
    centre: float = 0.0
    scale: float = 1.0
    fill: float = 0.0  # stands for a missing number
    flags_missing: bool = False  # a last input is 1 where the cell is missing
    levels: tuple[str, ...] = ()  # the categories, with an input each

    @property
    def inputs(self) -> list[str]:
        if self.kind in NO_INPUTS:
            return []
        own = [f"[{self.name} = {level}]" for level in self.levels]
        own = own if self.kind == "category" else [self.name]
        return own + [f"[{self.name} missing]"] * self.flags_missing

    def values(self, table: Table, j: int) -> NDArray[Any]:
        """Column `j` of a table as this column's floats (NaN if missing) or category codes."""
        if self.kind == "category":
            return cells.codes(table.columns[j], self.levels)
        parse = cells.dates if self.kind == "date" else cells.numbers
        return parse(table, j, self.form)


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
    lone = words.n_unique() == 1 and not words.str.contains("[0-9]").any()
    if words.str.contains(NO_ANSWER).any() or (lone and numbers.n_unique() > CODES):
        return True  # a scale such as 1 to 5, with a word for its gaps
    # A short list of choices, such as 2, 3, 4 and "more".
    measured = numbers.str.contains("[.,][0-9]*[1-9]").any()
    return measured or text.n_unique() > FEW or bool(words.is_unique().any())


def unit_of(text: pl.Series, decimal: str | None, forced: bool) -> str:
    """The unit that every number in a column has, if the column is meant as numbers."""
    for part in (text.head(1000), text):  # most columns show at once that they have none
        written = part.filter(part.str.contains("[0-9]"))
        if not (unit := cells.shared_unit(written)) or forced:
            return unit
    coded = written.n_unique() <= CODES and written.str.contains("^[0-9]+[A-Z]+$").all()  # 3G, 4G
    bare = text.str.replace(unit, "", literal=True).str.strip_chars()
    bare = bare.zip_with(text.str.contains("[0-9]"), text)
    return unit if not coded and (len(written) == len(text) or holds_numbers(bare, decimal)) else ""


def interpret(table: Table, j: int, forced: str | None) -> tuple[Column, Parsed]:
    """What kind of cells column `j` has, and the cells as that kind. A stray one is refused."""
    name, column = table.names[j], table.columns[j]
    if forced == "left out":
        return Column(name, forced, "as asked"), column
    if forced == "weight":
        return Column(name, forced, "how much each row counts"), cells.weights(table, j)
    if forced == "category":
        return Column(name, forced), column
    if column.dtype.is_temporal():
        return Column(name, "date"), cells.dates(table, j, "")
    unit = ""
    if column.dtype == pl.String and len(text := column.drop_nulls()):
        if len(formats := cells.date_formats(text)) > 1:
            return Column(name, "left out", "dates that could be day or month first"), column
        if formats:
            return Column(name, "date", form=formats[0]), cells.dates(table, j, formats[0])
        unit = unit_of(text, table.decimal, bool(forced))
        if not (forced or unit or holds_numbers(text, table.decimal)):
            return Column(name, "category", _mixture(table, j)), column
    flags = ", --categories COLUMN or --ignore COLUMN"
    return Column(name, "number", form=unit), cells.numbers(table, j, unit, flags)


def _mixture(table: Table, j: int) -> str:
    """A remark on a column of text that is mostly numbers, so that nobody takes it for them."""
    start = table.columns[j].head(1000)
    words = cells.as_numbers(start, table.decimal).is_null() & start.is_not_null()
    if not 0 < 2 * words.sum() <= start.count():
        return ""
    row = int(words.arg_true()[0])
    return f"; not numbers, as {table.counted_in} {table.lines[row]} has {quoted(start[row])}"


def learn(
    seen: Column,
    column: Parsed,
    table: Table,
    j: int,
    rows: Rows,
    *,
    forced: bool,
    scale: bool,
    regression: bool,
) -> Column:
    """The encoding of an interpreted column, from `rows` alone."""
    if seen.kind in NO_INPUTS:
        return seen
    column = column if rows is None else column[rows]
    if isinstance(column, pl.Series):
        found = _categories(seen.name, column, forced)
        return replace(found, remark=found.remark + seen.remark)
    missing = int(np.count_nonzero(absent := np.isnan(column)))
    if not len(values := column[~absent] if missing else column):
        return Column(seen.name, "left out", "no values")
    flag = missing >= OFTEN_MISSING * len(column)
    if seen.kind == "number" and not forced:
        if ID_NAME.search(seen.name) and (values == values.round()).all():
            return _categories(seen.name, pl.Series(column, nan_to_null=True), forced)
        if not flag and _numbers_rows(table, j, column, rows, regression):
            return Column(seen.name, "left out", f"an id; if it is an input, use --numbers {j + 1}")
    constant = values.min() == values.max()
    if constant and not flag and not forced:
        return Column(seen.name, "left out", "the same in every row")
    mean = float(values[0] if constant else values.mean())
    spread = 1.0 if constant else float(values.std() or np.ptp(values))
    remarks = [f"in {seen.form}"] * (seen.kind == "number" and bool(seen.form))
    remarks += ["as days since 1970"] * (seen.kind == "date")
    remarks += ["years read as 1970 to 2069"] * (seen.kind == "date" and "%y" in seen.form)
    digits = ",.0f" if 1e3 <= abs(mean) < 1e9 else ".4g"
    remarks += [f"scaled (mean {mean:{digits}}, sd {spread:.4g})" if scale else "as it is"]
    if missing:
        remarks.append(f"{missing:,} missing filled with the mean{' and flagged' * flag}")
    centre, spread = (mean, spread) if scale else (0.0, 1.0)
    return Column(seen.name, seen.kind, ", ".join(remarks), seen.form, centre, spread, mean, flag)


def _numbers_rows(table: Table, j: int, column: NDArray[Any], rows: Rows, regression: bool) -> bool:
    """Whether a column counts the rows or holds serial numbers, and has no name that denies it."""
    nameless, serial = table.names[j] == "column 1", SERIAL_NAME.search(table.names[j])
    index = nameless and table.named  # as pandas and R write it
    counter = nameless or serial or COUNTER_NAME.search(table.names[j])
    if not counter or (j and not serial):  # hours or months may count up too
        return False
    values = column[present := ~np.isnan(column)]
    if len(table.names) < 3 or (len(values) < ENOUGH and not index):
        return False
    if (values != values.round()).any():
        return False
    ahead = values - (np.arange(len(column)) if rows is None else rows)[present]
    if 0 <= ahead[0] <= 1 and ahead[-1] <= len(values) / 4 + 1 and (np.diff(ahead) >= 0).all():
        # It counts the rows, of which a few may have been deleted. That would give away the
        # classes of a sorted file, but without a header it is the usual x or time of a regression.
        return table.named or not regression
    if not (nameless or serial) or pl.Series(values).n_unique() < 0.85 * len(values):
        return False
    return table.named or bool(np.median(values) >= 100_000 and (values % 10).any())


def _categories(name: str, column: pl.Series, forced: bool) -> Column:
    missing, present = column.null_count(), column.drop_nulls()
    if not len(present):
        return Column(name, "left out", "no values")
    distinct = present.n_unique()
    mostly_once = distinct == len(present) > 2 or (distinct > FEW and 2 * distinct > len(present))
    if mostly_once and not forced:
        what = "an id" if ID_NAME.search(name) else "free text or an id"
        return Column(name, "left out", f"{what} ({distinct:,} values in {len(present):,} cells)")
    if distinct > MOST_CATEGORIES:
        raise ValueError(
            f"{called(name)} has {distinct:,} categories and the limit is {MOST_CATEGORIES:,}; "
            "leave it out with --ignore"
        )
    levels = tuple(cells.levels_of(present))
    if len(levels) == 1 and not missing and not forced:
        return Column(name, "left out", "the same in every row")
    remark = f"{counted(len(levels), 'value')}: {some(levels, 4)}"
    remark += f"; {missing:,} missing flagged" * bool(missing)
    return Column(name, "category", remark, flags_missing=bool(missing), levels=levels)
