"""Decides what each column is, and learns from training rows how it becomes a neuron's inputs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torch_neuron.checks import counted
from torch_neuron.tables import categories, cells, dates
from torch_neuron.tables.counters import ID_NAME, is_counter
from torch_neuron.tables.fork import check_polars_works
from torch_neuron.tables.table import Table, called, quoted, some

MOST_CATEGORIES = 100_000
MOST_CHOICES = 12  # so many distinct values can be a list of choices, such as 2, 3, 4 and "more"
MOST_CODES = 4  # so many distinct values can be codes with digits in them, such as 3G and 4G
NO_ANSWER = r"(?i)^(unk|missing|not? |don.?t know|tb[acd]$|refused|blank|err|#|\?)"
NO_INPUTS = ("left out", "weight", "target")  # the kinds of column that the neuron does not see
Parsed = pl.Series | NDArray[Any]  # categories as they were read, or floats with NaN for missing
Positions = NDArray[Any] | None  # of some rows; None is all of them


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
    # Where numbers are due, a model of format version 1 counts a duration's stored ticks.
    refuses_durations: bool = False

    @property
    def inputs(self) -> list[str]:
        """The names of the inputs that this column becomes."""
        if self.kind in NO_INPUTS:
            return []
        names = [self.name]
        if self.kind == "category":
            names = [f"[{self.name} = {level}]" for level in self.levels]
        if self.flags_missing:
            names.append(f"[{self.name} missing]")
        return names

    def values(self, table: Table, j: int) -> NDArray[Any]:
        """Column `j` of a table as this column's floats (NaN if missing) or category codes."""
        if self.kind == "category":
            return categories.codes(table.columns[j], self.levels)
        if self.kind == "date":
            return dates.days(table, j, self.form)
        if table.columns[j].dtype == pl.Duration and self.refuses_durations:
            raise ValueError(
                f"{table.source} has durations in {called(table.names[j])}, where training had "
                "plain numbers; turn them into numbers of the same unit"
            )
        return cells.numbers(table, j, self.form)


def interpret(table: Table, j: int, forced: str | None) -> tuple[Column, Parsed]:
    """What kind of cells column `j` has, and the cells as that kind. A stray one is refused.

    `forced` is the kind that the user asked for. Next comes the type that the table declares, and
    only the meaning of text is guessed.
    """
    name, column = table.names[j], table.columns[j]
    if forced == "left out":
        return Column(name, "left out", "as asked"), column
    if forced == "weight":
        return Column(name, "weight", "how much each row counts"), cells.weights(table, j)
    declared_category = table.declared.get(j) == "category" or column.dtype == pl.Boolean
    if forced == "category" or (declared_category and not forced):
        return Column(name, "category"), column
    if column.dtype == pl.Datetime:
        return Column(name, "date"), dates.days(table, j, "")

    is_text = column.dtype == pl.String and column.count() > 0
    formats = dates.date_formats(column) if is_text else []
    if len(formats) > 1:
        return Column(name, "left out", "dates that could be day or month first"), column
    if formats:
        return Column(name, "date", form=formats[0]), dates.days(table, j, formats[0])
    unit = unit_of(column, table.decimal, bool(forced))
    if is_text and not (forced or unit or holds_numbers(column, table.decimal)):
        return Column(name, "category", _why_not_numbers(table, j)), column
    advice = ", --categories COLUMN or --ignore COLUMN"
    values = cells.numbers(table, j, unit, advice)
    return Column(name, "number", form=unit, refuses_durations=unit != cells.SECONDS), values


def holds_numbers(text: pl.Series, decimal: str | None) -> bool:
    """Whether a column is meant as numbers, so that any word in it is a fault to report."""
    text = text.filter(cells.filled(text))
    text = text.gather_every(len(text) // 100_000 + 1)
    is_number = cells.as_numbers(text, decimal).is_not_null() | text.str.contains(cells.AMBIGUOUS)
    words, numbers = text.filter(~is_number), text.filter(is_number)
    if len(words) <= len(text) / 10:
        return True
    many_values = text.n_unique() > MOST_CHOICES
    if many_values and words.str.contains(cells.WITH_UNIT).all():
        return True  # numbers with units or brackets
    if len(numbers) == 0 or words.n_unique() > min(MOST_CHOICES, numbers.n_unique()):
        return False  # words, or codes of which some happen to be all digits

    # A scale such as 1 to 5 may have a word for its gaps.
    if words.str.contains(NO_ANSWER).any():
        return True
    one_word = words.n_unique() == 1 and not words.str.contains("[0-9]").any()
    if one_word and numbers.n_unique() > MOST_CODES:
        return True
    # A short list of choices, such as 2, 3, 4 and "more", has no fractions and no word just once.
    has_fractions = numbers.str.contains("[.,][0-9]*[1-9]").any()
    return has_fractions or many_values or bool(words.is_unique().any())


def unit_of(column: pl.Series, decimal: str | None, forced: bool) -> str:
    """The unit that every number in a column has, if the column is meant as numbers."""
    if column.dtype == pl.Duration:
        return cells.SECONDS
    if column.dtype != pl.String:
        return ""
    text = column.drop_nulls()
    for part in (text.head(1000), text):  # most columns show at once that they have none
        with_digits = part.filter(part.str.contains("[0-9]"))
        unit = cells.shared_unit(with_digits)
        if not unit or forced:
            return unit
    few_values = with_digits.n_unique() <= MOST_CODES
    if few_values and with_digits.str.contains("^[0-9]+[A-Z]+$").all():
        return ""  # codes such as 3G and 4G
    if len(with_digits) == len(text):
        return unit
    # Some cells are words, so ask what the column would be without its unit.
    without_unit = cells.as_numbers(text, decimal, unit).cast(pl.String).fill_null(text)
    return unit if holds_numbers(without_unit, ".") else ""


def _why_not_numbers(table: Table, j: int) -> str:
    """A remark on a column of text that is mostly numbers, so that nobody takes it for them."""
    text = table.columns[j].head(1000)
    is_word = cells.as_numbers(text, table.decimal).is_null() & text.is_not_null()
    if not 0 < is_word.sum() <= text.count() / 2:
        return ""
    row = int(is_word.arg_true()[0])
    return f"; not numbers, as {table.counted_in} {table.lines[row]} has {quoted(text[row])}"


def learn(
    column: Column,
    parsed: Parsed,
    table: Table,
    j: int,
    rows: Positions,
    *,
    forced: bool,
    scale: bool,
    regression: bool,
) -> Column:
    """The encoding of an interpreted column, from `rows` alone."""
    if column.kind in NO_INPUTS:
        return column
    if column.kind == "category" or ID_NAME.search(column.name):
        check_polars_works()  # a dataset of plain numbers serves in a forked child too
    if rows is not None:
        parsed = parsed[rows]
    if isinstance(parsed, pl.Series):
        learned = _learn_categories(column.name, parsed, forced)
        return replace(learned, remark=learned.remark + column.remark)

    is_missing = np.isnan(parsed)
    missing = int(np.count_nonzero(is_missing))
    values = parsed[~is_missing] if missing else parsed
    if len(values) == 0:
        return Column(column.name, "left out", "no values")
    if column.kind == "number" and not forced:
        if ID_NAME.search(column.name) and (values == values.round()).all():
            return _learn_categories(column.name, pl.Series(parsed, nan_to_null=True), forced)
        if missing < len(parsed) / 20 and is_counter(table, j, parsed, rows, regression):
            remark = f"an id; if it is an input, use --numbers {j + 1}"
            return Column(column.name, "left out", remark)
    return _learn_numbers(column, values, missing, forced, scale)


def _learn_numbers(
    column: Column, values: NDArray[Any], missing: int, forced: bool, scale: bool
) -> Column:
    if values.min() != values.max():
        mean = float(values.mean())
        spread = float(values.std() or np.ptp(values))  # the squares of tiny values underflow
    elif missing or forced:
        mean, spread = float(values[0]), 1.0
    else:
        return Column(column.name, "left out", "the same in every row")

    remarks = []
    if column.kind == "date":
        remarks.append("as days since 1970")
        if "%y" in column.form:
            remarks.append("years read as 1970 to 2069")
    elif column.form:
        remarks.append(f"in {column.form}")
    if scale:
        digits = ",.0f" if 1e3 <= abs(mean) < 1e9 else ".4g"
        remarks.append(f"scaled (mean {mean:{digits}}, sd {spread:.4g})")
        column = replace(column, centre=mean, scale=spread)
    else:
        remarks.append("as it is")
    if missing:
        remarks.append(f"{missing:,} missing filled with the mean and flagged")
    return replace(column, remark=", ".join(remarks), fill=mean, flags_missing=missing > 0)


def _learn_categories(name: str, column: pl.Series, forced: bool) -> Column:
    missing = column.null_count()
    present = column.drop_nulls()
    if len(present) == 0:
        return Column(name, "left out", "no values")
    distinct = present.n_unique()
    all_differ = distinct == len(present) and distinct > 2
    most_differ = distinct > MOST_CHOICES and distinct > len(present) / 2
    if (all_differ or most_differ) and not forced:
        what = "an id" if ID_NAME.search(name) else "free text or an id"
        return Column(name, "left out", f"{what} ({distinct:,} values in {len(present):,} cells)")
    if distinct > MOST_CATEGORIES:
        raise ValueError(
            f"{called(name)} has {distinct:,} categories and the limit is {MOST_CATEGORIES:,}; "
            "leave it out with --ignore"
        )
    levels = tuple(categories.levels_of(present))
    if len(levels) == 1 and not missing and not forced:
        return Column(name, "left out", "the same in every row")
    remark = f"{counted(len(levels), 'value')}: {some(levels, 4)}"
    if missing:
        remark += f"; {missing:,} missing flagged"
    return Column(name, "category", remark, flags_missing=missing > 0, levels=levels)
