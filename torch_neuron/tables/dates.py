"""Reads dates, in whichever format a column writes them, as days since 1970."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torch_neuron.tables.cells import filled, matches, null_where, refuse
from torch_neuron.tables.table import Table

FORMATS = ("%Y-%m-%d", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%d %B %Y", "%B %d, %Y")
# With a year of two digits, a format reads only this shape: 1.2.10 is more likely a version.
SHORT_FORMATS = {
    "%d-%m-%y": r"^\d\d?[-/]\d\d?[-/]\d\d( |$)",
    "%m-%d-%y": r"^\d\d?[-/]\d\d?[-/]\d\d( |$)",
    "%y-%m-%d": r"^\d\d-\d\d-\d\d( |$)",
    "%d.%m.%y": r"^\d\d\.\d\d\.\d\d( |$)",
    "%d-%b-%y": r"^\d\d?[-/]\p{L}{3}[-/]\d\d( |$)",
}
TIMES = ("", " %H:%M:%S%.f", " %H:%M", " %H:%M:%S%.f%#z", " %I:%M:%S %p", " %I:%M %p")
# Other ways to write a date, and the usual way that each is turned into.
SPELLINGS = (
    (r"^(\d+)\. (\d+)\. ", "$1.$2."),  # 31. 12. 2024
    (r"^(\d+)\. (\p{L})", "$1 $2"),  # 31. December 2024
    (r"^(\d{4})\.(\d+)\.", "$1-$2-"),  # 2024.12.31
    (r"(\d)(?:T|, |\. )(\d\d?:)", "$1 $2"),  # what stands between the date and the time
    (r"(\d)(?:\.| UTC| GMT)$", "$1"),
)
DATELIKE = r"^(\d{4}[-/.]\d+[-/.]|\d\d?[-/. ] ?\w+[-/. ] ?\d\d|\p{L}+ \d\d?, \d{4})"
SAMPLE = 5000  # so many different cells are enough to tell the format


def date_formats(text: pl.Series) -> list[str]:
    """The formats that read the most cells, if that is most of them."""
    text = text.filter(filled(text))
    first_cells = text.head(1000)
    if first_cells.str.contains(DATELIKE).sum() <= len(first_cells) / 2:
        return []
    sample = text.unique(maintain_order=True)
    sample = sample.gather_every(len(sample) // SAMPLE + 1)
    sample = _respelled(sample)
    counts = {form: _parse(sample, form).count() for form in (*FORMATS, *SHORT_FORMATS)}
    most = max(counts.values())
    if most <= len(sample) / 2:
        return []
    return [form for form, count in counts.items() if count == most]


def days(table: Table, j: int, known_format: str) -> NDArray[Any]:
    """Column `j` as days since 1970, in the one format that its cells allow or the known one."""
    column = table.columns[j]
    if column.dtype == pl.Datetime:
        return _since_1970(column)
    text = column.cast(pl.String)
    formats = date_formats(text)
    if len(formats) > 1 and known_format not in formats:
        refuse(table, j, filled(text), "could be day or month first; write it as YYYY-MM-DD")
    form = formats[0] if len(formats) == 1 else known_format or FORMATS[0]
    moments = _parse(_respelled(text), form)
    unread = moments.is_null() & filled(text)
    if unread.any():
        refuse(table, j, unread, "is not a date; correct it, or use --missing WORD")
    return _since_1970(moments)


def _respelled(text: pl.Series) -> pl.Series:
    if not matches(text, "[^0-9/-]").any():  # a quick answer, for the commonest spellings
        return text
    for pattern, usual in SPELLINGS:
        if matches(text, pattern).any():
            text = text.str.replace(pattern, usual)
    return text


def _parse(text: pl.Series, form: str) -> pl.Series:
    """The cells that are dates in this format, with or without a time. Any other is null."""
    shape = SHORT_FORMATS.get(form, "[0-9]{4}")
    text = null_where(text, ~matches(text, shape))
    text = text.str.replace_all("/", "-", literal=True)
    moments = pl.Series(dtype=pl.Datetime("us")).clear(len(text))
    for time in TIMES:
        more = text.str.to_datetime(form + time, time_unit="us", strict=False)
        moments = moments.fill_null(more.dt.replace_time_zone(None))
        if moments.null_count() == text.null_count():
            break
    # %Y accepts "05", which would make a year of the day in 05-01-2024.
    has_full_year = (moments.dt.year() >= 1000).fill_null(False)
    return null_where(moments, ~has_full_year)


def _since_1970(moments: pl.Series) -> NDArray[Any]:
    microseconds = moments.dt.epoch("us").to_numpy()
    return np.asarray(microseconds / 86_400e6)
