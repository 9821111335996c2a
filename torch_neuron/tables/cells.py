"""Reads the text in a cell as a number, or as no value."""

import re
from typing import Any, NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torch_neuron.tables.options import Reading
from torch_neuron.tables.table import Table, called, quoted

MISSING = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N")
DASHES = ("-", "--", "–", "—")
# These can be real categories, so they mean "no value" only among numbers and dates.
NO_NUMBER = ("na", "n/a", "n.a.", "nan", "nat", "null", "none", ".", *DASHES)
LARGEST = 1e100  # squares of anything bigger could overflow

PLAIN = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]{1,3})?")
PADDED = r"^[+-]?0[0-9]"  # 007 is a code
AMBIGUOUS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # 1,234: a little over one, or over a thousand
WITH_UNIT = r"^[-+(]?\p{Sc}? ?[-+]?[0-9][0-9., ]*(%|\p{Sc}|[\p{L}°][\p{L}°/]{0,7})?[-)]?$"

SECONDS = "seconds"  # the unit of a column of durations
# A duration as pandas, Python and spreadsheets write it: "2 days 01:30:00", or only "1:30:00".
DURATION = (
    r"^(?:(?<days>-?[0-9]+) days?,? ?)?"
    r"(?:(?<sign>[-+])?(?<hours>[0-9]+):(?<minutes>[0-5][0-9]):(?<seconds>[0-5][0-9](?:\.[0-9]+)?))?$"
)


def missing_words(reading: Reading) -> list[str]:
    return [word for word in (*MISSING, *reading.missing) if word not in reading.literal]


def without_missing_numbers(column: pl.Series, reading: Reading, decimal: str | None) -> pl.Series:
    """The column with null for numbers such as -999 that the user calls missing."""
    if not reading.missing:
        return column
    if column.dtype == pl.String:
        values = as_numbers(column, decimal)
    elif column.dtype.is_numeric():
        values = column.cast(pl.Float64)
    else:
        return column
    missing = as_numbers(pl.Series(reading.missing, dtype=pl.String), decimal).drop_nulls()
    return null_where(column, values.is_in(missing.to_list()).fill_null(False))


def null_where(column: pl.Series, condition: pl.Series) -> pl.Series:
    """The column with no value where the condition holds, whatever its type."""
    return column.zip_with(~condition, column.clear(len(column)))


def matches(text: pl.Series, pattern: str) -> pl.Series:
    """Which cells contain the pattern. A missing one does not."""
    return text.str.contains(pattern).fill_null(False)


def filled(text: pl.Series) -> pl.Series:
    """Which cells of a number or date column claim to hold a value."""
    return ~text.str.to_lowercase().is_in(NO_NUMBER).fill_null(True)


def _number_pattern(decimal: str) -> str:
    """The pattern of a number with this decimal mark, and perhaps thousands set apart."""
    thousands = "[, '’]" if decimal == "." else "[. '’]"
    whole = f"([0-9]*|[1-9][0-9]{{0,2}}({thousands}[0-9]{{3}})+)"
    return f"^[+-]?{whole}([{decimal}][0-9]*)?([eE][+-]?[0-9]+)?$"


def decimal_mark(text: pl.Series) -> str | None:
    """The decimal mark that these cells show, unless they show none or both."""
    text = text.filter(text.str.contains("[0-9]"))
    fits_point = matches(text, _number_pattern("."))
    fits_comma = matches(text, _number_pattern(","))
    needs_point = (fits_point & ~fits_comma).any()
    needs_comma = (fits_comma & ~fits_point).any()
    if needs_point == needs_comma:
        return None
    return "." if needs_point else ","


def as_numbers(text: pl.Series, decimal: str | None, unit: str = "") -> pl.Series:
    """Cells as floats, or null. `decimal` is the mark to assume where the column shows none."""
    if not unit:
        return _bare_numbers(text, decimal)
    values = _bare_numbers(text.str.replace(unit, "", literal=True).str.strip_chars(), decimal)
    return values.fill_null(_as_seconds(text)) if unit == SECONDS else values


def _bare_numbers(text: pl.Series, decimal: str | None) -> pl.Series:
    plain = text.cast(pl.Float64, strict=False)
    if decimal != "," and plain.null_count() == text.null_count():
        return plain
    text = text.str.normalize("NFKC").str.replace("−", "-", literal=True)

    # Write each cell as Python would, once for each mark that it could be using.
    by_point = text.str.replace_all("[, '’]", "")
    by_point = null_where(by_point, ~matches(text, _number_pattern(".")))
    by_comma = text.str.replace_all("[. '’]", "").str.replace(",", ".", literal=True)
    by_comma = null_where(by_comma, ~matches(text, _number_pattern(",")))

    mark = decimal_mark(text) or decimal
    digits = by_comma.fill_null(by_point) if mark == "," else by_point.fill_null(by_comma)
    if mark is None:
        digits = null_where(digits, _has_ambiguous_comma(text))
    return digits.cast(pl.Float64, strict=False).fill_null(plain)


def _has_ambiguous_comma(text: pl.Series) -> pl.Series:
    return matches(text, AMBIGUOUS) & matches(text, ",")


def _as_seconds(text: pl.Series) -> pl.Series:
    """Durations written as text, in seconds. Any other cell is null."""
    parts = text.str.extract_groups(DURATION).struct.unnest()
    days, hours, minutes, seconds = (
        parts[name].cast(pl.Float64).fill_null(0)
        for name in ("days", "hours", "minutes", "seconds")
    )
    sign = parts["sign"].replace_strict({"-": -1.0}, default=1.0, return_dtype=pl.Float64)
    total = 86_400 * days + sign * (3600 * hours + 60 * minutes + seconds)
    return null_where(total, ~matches(text, DURATION))


def shared_unit(text: pl.Series) -> str:
    """The unit, such as $ or kg, if every cell is a number with the same one."""
    if matches(text, DURATION).all() and matches(text, ":").any():
        return SECONDS
    if not text.str.contains(WITH_UNIT).all():
        return ""
    units = text.str.replace_all("[-+0-9., ]", "").unique().to_list()
    if len(units) != 1 or "(" in units[0] or ")" in units[0]:
        return ""
    return str(units[0])


def numbers(table: Table, j: int, unit: str = "", advice: str = "") -> NDArray[Any]:
    """Column `j` as floats, NaN where missing. Any other cell is refused, with this `advice`."""
    column = table.columns[j]
    if column.dtype == pl.Duration and unit == SECONDS:
        column = column.dt.total_microseconds() / 1e6
    elif column.dtype in (pl.Duration, pl.Boolean):
        column = column.cast(pl.Int64)  # models of format version 1 count a duration's stored ticks
    elif not column.dtype.is_numeric():
        column = _parsed_numbers(table, j, unit, advice)
    values = column.to_numpy().astype(float, copy=False)
    if np.fmax.reduce(values) > LARGEST or np.fmin.reduce(values) < -LARGEST:
        too_large = pl.Series(np.abs(values) > LARGEST)
        refuse(table, j, too_large, f"is too large; the limit is {LARGEST:g}")
    return values


def _parsed_numbers(table: Table, j: int, unit: str, advice: str) -> pl.Series:
    text = table.columns[j].cast(pl.String)
    values = as_numbers(text, table.decimal, unit)
    if values.null_count() == text.null_count():
        return values
    unread = values.is_null() & filled(text)
    ambiguous = unread & _has_ambiguous_comma(text)
    if ambiguous.any():
        refuse(table, j, ambiguous, "has thousands or decimals; say which with --decimal")
    if unread.any():
        fix = f"correct it, or use --missing WORD{advice}"
        first_row_is_words = not any(PLAIN.fullmatch(str(column[0])) for column in table.columns)
        if unread[0] and first_row_is_words and table.named and table.separator:
            fix += f"; if this line is the header, use --skip {table.lines[0] - 1}"
        refuse(table, j, unread, f"is not a number; {fix}")
    return values


def weights(table: Table, j: int) -> NDArray[Any]:
    """Column `j` as the weight of each row."""
    unit = SECONDS if table.columns[j].dtype == pl.Duration else ""
    values = numbers(table, j, unit)
    column = called(table.names[j])
    usable = values >= 0
    if not usable.all():
        place = table.place(int(usable.argmin()))
        raise ValueError(f"{place}: the weight in {column} must be a number, 0 or more")
    if not values.any():
        raise ValueError(f"{table.source}: the weight in {column} is 0 in every row")
    return values


def refuse(table: Table, j: int, is_bad: pl.Series, fault: str) -> NoReturn:
    """Stop at the first bad cell of column `j`, and say where it is."""
    row = int(is_bad.arg_true()[0])
    cell = quoted(str(table.columns[j][row]))
    raise ValueError(f"{table.place(row)}: {cell} in {called(table.names[j])} {fault}")
