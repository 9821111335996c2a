"""What the text in a cell means: no value, a number, a date or a category."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torch_neuron.tables.options import Reading
from torch_neuron.tables.table import Table, called, folded, quoted

MISSING = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N")
# These can be real categories, so they mean "no value" only among numbers and dates.
NO_NUMBER = ("na", "n/a", "n.a.", "nan", "nat", "null", "none", "-", "--", "–", "—", ".")
LARGEST = 1e100  # squares of anything bigger could overflow

PLAIN = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]{1,3})?")
PADDED = r"^[+-]?0[0-9]"  # 007 is a code
EITHER = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # 1,234: a little over one, or over a thousand
WITH_UNIT = r"^[-+(]?\p{Sc}? ?[-+]?[0-9][0-9., ]*(%|\p{Sc}|[\p{L}°][\p{L}°/]{0,7})?[-)]?$"

CLOCKS = ("", " %H:%M:%S%.f", " %H:%M", " %H:%M:%S%.f%#z", " %I:%M:%S %p", " %I:%M %p")
DAYS = ("%Y-%m-%d", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%d %B %Y", "%B %d, %Y")
# With a year of two digits, a format reads only this shape: 1.2.10 is more likely a version.
SHORT_DAYS = {
    "%d-%m-%y": r"^\d\d?[-/]\d\d?[-/]\d\d( |$)",
    "%m-%d-%y": r"^\d\d?[-/]\d\d?[-/]\d\d( |$)",
    "%y-%m-%d": r"^\d\d-\d\d-\d\d( |$)",
    "%d.%m.%y": r"^\d\d\.\d\d\.\d\d( |$)",
    "%d-%b-%y": r"^\d\d?[-/]\p{L}{3}[-/]\d\d( |$)",
}
DATED = r"^([0-9]{4}[-/][0-9]|[0-9]{1,2}[-/. ]\w+[-/. ][0-9]{2}|\p{L}+ [0-9]{1,2}, [0-9]{4})"


def missing_words(reading: Reading) -> list[str]:
    return [word for word in (*MISSING, *reading.missing) if word not in reading.literal]


def without_codes(column: pl.Series, reading: Reading, decimal: str | None) -> pl.Series:
    """With null for the numbers that the user calls missing, however the file writes them."""
    coded = as_numbers(pl.Series(reading.missing, dtype=pl.String), decimal).drop_nulls()
    if not len(coded) or not (column.dtype.is_numeric() or column.dtype == pl.String):
        return column
    values = as_numbers(column, decimal) if column.dtype == pl.String else column.cast(pl.Float64)
    return column.set(values.is_in(coded.to_list()).fill_null(False), None)


def _written_with(mark: str) -> str:
    """The pattern of a number with this decimal mark, and perhaps thousands set apart."""
    apart = f"[{',' if mark == '.' else '.'} '’]"
    whole = f"([0-9]*|[1-9][0-9]{{0,2}}({apart}[0-9]{{3}})+)"
    return f"^[+-]?{whole}([{mark}][0-9]*)?([eE][+-]?[0-9]+)?$"


def decimal_mark(text: pl.Series) -> str | None:
    """The decimal mark that these cells show, unless they show none or both."""
    text = text.filter(text.str.contains("[0-9]"))
    point, comma = (text.str.contains(_written_with(mark)) for mark in ".,")
    shown = [mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()]
    return shown[0] if len(shown) == 1 else None


def as_numbers(text: pl.Series, decimal: str | None, unit: str = "") -> pl.Series:
    """Cells as floats, or null. `decimal` is the mark to assume where the column shows none."""
    if unit:
        text = text.str.replace(unit, "", literal=True).str.strip_chars()
    plain = text.cast(pl.Float64, strict=False)
    if decimal != "," and plain.null_count() == text.null_count():
        return plain
    text = text.str.normalize("NFKC").str.replace("−", "-", literal=True)
    point = text.str.replace_all("[, '’]", "").set(~_fits(text, "."), None)
    comma = text.str.replace_all("[. '’]", "").str.replace(",", ".", literal=True)
    comma = comma.set(~_fits(text, ","), None)
    mark = decimal_mark(text) or decimal
    first, second = (comma, point) if mark == "," else (point, comma)
    if mark is None:
        first = first.set(_undecided(text), None)
        second = second.set(_undecided(text), None)
    return first.fill_null(second).cast(pl.Float64, strict=False).fill_null(plain)


def _fits(text: pl.Series, mark: str) -> pl.Series:
    return text.str.contains(_written_with(mark)).fill_null(False)


def _undecided(text: pl.Series) -> pl.Series:
    return (text.str.contains(EITHER) & text.str.contains(",", literal=True)).fill_null(False)


def filled(text: pl.Series) -> pl.Series:
    """Which cells of a number or date column claim to hold a value."""
    return ~text.str.to_lowercase().is_in(NO_NUMBER).fill_null(True)


def shared_unit(text: pl.Series) -> str:
    """The unit, such as $ or kg, if every cell is a number with the same one."""
    if not text.str.contains(WITH_UNIT).all():
        return ""
    units = text.str.replace_all("[-+0-9., ]", "").unique()
    return str(units[0]) if len(units) == 1 and not set(units[0]) & set("()") else ""


def numbers(table: Table, j: int, unit: str = "", flags: str = "") -> NDArray[Any]:
    """Column `j` as floats, NaN where missing. Another cell is refused, with `flags` as advice."""
    cells = table.columns[j]
    if not cells.dtype.is_numeric():
        text = cells.cast(pl.String)
        cells = as_numbers(text, table.decimal, unit)
        if cells.null_count() > text.null_count():
            stray = cells.is_null() & filled(text)
            if (unsure := stray & _undecided(text)).any():
                _refuse(table, j, unsure, "has thousands or decimals; say which with --decimal")
            if stray.any():
                fix = f"correct it, or use --missing WORD{flags}"
                top = (PLAIN.fullmatch(str(column[0])) for column in table.columns)
                if stray[0] and table.named and table.separator and not any(top):
                    fix += f"; if this line is the header, use --skip {table.lines[0] - 1}"
                _refuse(table, j, stray, f"is not a number; {fix}")
    values = cells.to_numpy().astype(float, copy=False)
    if np.fmax.reduce(values) > LARGEST or np.fmin.reduce(values) < -LARGEST:
        large = pl.Series(np.abs(values) > LARGEST)
        _refuse(table, j, large, f"is too large; the limit is {LARGEST:g}")
    return values


def weights(table: Table, j: int) -> NDArray[Any]:
    """Column `j` as the weight of each row."""
    values, column = numbers(table, j), called(table.names[j])
    if not (fine := values >= 0).all():
        place = table.place(int(fine.argmin()))
        raise ValueError(f"{place}: the weight in {column} must be a number, 0 or more")
    if not values.any():
        raise ValueError(f"{table.source}: the weight in {column} is 0 in every row")
    return values


def _refuse(table: Table, j: int, bad: pl.Series, fault: str) -> NoReturn:
    row = int(bad.arg_true()[0])
    cell = quoted(str(table.columns[j][row]))
    raise ValueError(f"{table.place(row)}: {cell} in {called(table.names[j])} {fault}")


def _as_dates(text: pl.Series, day: str) -> pl.Series:
    text = text.set(~text.str.contains(SHORT_DAYS.get(day, "[0-9]{4}")).fill_null(False), None)
    text = text.str.replace_all("/", "-", literal=True).str.replace("([0-9])T([0-9])", "$1 $2")
    found = pl.Series([None], dtype=pl.Datetime("us")).new_from_index(0, len(text))
    for clock in CLOCKS:
        more = text.str.to_datetime(day + clock, time_unit="us", strict=False)
        found = found.fill_null(more.dt.replace_time_zone(None))
        if found.null_count() == text.null_count():
            break
    # %Y accepts "05", which would make a year of the day in 05-01-2024.
    return found.set(~(found.dt.year() >= 1000).fill_null(False), None)


def date_formats(text: pl.Series) -> list[str]:
    """The formats that read the most cells, if that is most of them."""
    text = text.filter(filled(text))
    if 2 * text.head(1000).str.contains(DATED).sum() <= min(len(text), 1000):
        return []
    sample = text.unique(maintain_order=True)
    sample = sample.gather_every(len(sample) // 5000 + 1)
    read = {day: _as_dates(sample, day).count() for day in (*DAYS, *SHORT_DAYS)}
    most = max(read.values())
    return [day for day in read if read[day] == most] if 2 * most > len(sample) else []


def dates(table: Table, j: int, day: str) -> NDArray[Any]:
    """Column `j` as days since 1970, in the one format that its cells allow, or else in `day`."""
    cells = table.columns[j]
    if cells.dtype.is_temporal():
        return _days(cells)
    cells = cells.cast(pl.String)
    formats = date_formats(cells)
    if len(formats) > 1 and day not in formats:
        _refuse(table, j, filled(cells), "could be day or month first; write it as YYYY-MM-DD")
    values = _as_dates(cells, formats[0] if len(formats) == 1 else day or DAYS[0])
    if (stray := values.is_null() & filled(cells)).any():
        _refuse(table, j, stray, "is not a date; correct it, or use --missing WORD")
    return _days(values)


def _days(moments: pl.Series) -> NDArray[Any]:
    return np.asarray(moments.dt.epoch("us").to_numpy() / 86_400e6)


def spelling(value: Any) -> str:
    """A cell as text, with a whole number written without a point."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def key(word: str) -> str:
    """What two spellings of one category share: 1.0 and 1, or Male and male; not 007 and 7."""
    if not re.match(PADDED, word) and (number := _number_key(word)):
        return number
    word = unicodedata.normalize("NFC", word)
    # Case tells short codes apart, such as Aa and aa, but not words.
    worded = len(word) > 3 or word.lower() in ("yes", "no")
    if worded and (word.islower() or word.isupper() or word.istitle() or word[1:].islower()):
        return folded(word)
    return word


def _number_key(word: str) -> str:
    if not PLAIN.fullmatch(word):
        return ""
    top, bottom = Decimal(word.replace(",", ".")).as_integer_ratio()
    return str(top) if bottom == 1 else repr(float(word.replace(",", ".")))


def levels_of(cells: pl.Series) -> dict[str, int]:
    """Each category under its commonest spelling, with its count. Numbers sort as numbers."""
    groups: dict[str, list[tuple[int, str]]] = {}
    for value, count in cells.drop_nulls().rename("value").value_counts().iter_rows():
        groups.setdefault(key(spelling(value)), []).append((count, spelling(value)))
    numeric = all(PLAIN.fullmatch(name) for name in groups)
    order = sorted(
        groups,
        key=lambda name: (Decimal(name.replace(",", ".") if numeric else 0), folded(name), name),
    )
    return {max(groups[name])[1]: sum(count for count, _ in groups[name]) for name in order}


ABSENT, UNSEEN = -1, -2


def codes(cells: pl.Series, levels: Sequence[str]) -> NDArray[np.int32]:
    """Each cell's position in `levels`: that of its own spelling, or of the only one like it."""
    exact = {key(level): i for i, level in enumerate(levels)}
    alike: dict[str, int] = {}
    for i, level in enumerate(levels):
        loose = _number_key(level) or folded(level)
        alike[loose] = UNSEEN if loose in alike else i

    def code(word: str) -> int:
        found = exact.get(key(word))
        return alike.get(_number_key(word) or folded(word), UNSEEN) if found is None else found

    cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
    distinct = cells.drop_nulls().unique()
    found = pl.Series([code(spelling(value)) for value in distinct.to_list()], dtype=pl.Int32)
    return cells.replace_strict(distinct, found, default=ABSENT, return_dtype=pl.Int32).to_numpy()
