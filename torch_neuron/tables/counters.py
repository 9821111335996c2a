"""Recognises ids and counts of the rows, which would give away the order of a sorted file."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_neuron.tables.table import Table, words_of

ENOUGH_ROWS = 20  # with so many rows, a pattern in them is no accident
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid)$|^id[\W_]|^(index|unnamed: 0)$)|[a-z]I[dD]$")
SERIAL_NAME = re.compile(r"(?i:[\W_](no|nr|num|number)\.?$)|[a-z](No|Nr|Num|Number)$")
# This one is matched against a name's words, in lower case and with spaces between them.
COUNTER_NAME = re.compile(
    r"(#|id)$|^unnamed [0-9 ]+$|^level [0-9]$|^index level [0-9]$|(^| )("
    r"(s|sl|sr)?no|nr|idx|index|serial|counter|seq|sequence|obs|observation|"
    r"(row|line|record|rec|case|obs|sample|entry|instance|serial|seq)(num|number|no|nr|idx|index)|"
    r"row(name)?s?|line|record|case|sample|entry|instance)$"
)


def is_counter(
    table: Table, j: int, column: NDArray[Any], rows: NDArray[Any] | None, regression: bool
) -> bool:
    """Whether a column counts the rows or holds serial numbers, and has a name that allows it.

    The name matters because hours, months or years may count up too.
    """
    name = " ".join(words_of(table.names[j].replace("°", "o")))
    nameless = table.names[j] == "column 1"
    is_serial_name = nameless or SERIAL_NAME.search(table.names[j]) is not None
    if not (is_serial_name or COUNTER_NAME.search(name)) or len(table.names) < 3:
        return False

    present = ~np.isnan(column)
    values = column[present]
    is_frame_index = nameless and table.named  # pandas and R write theirs with no name
    if len(values) < ENOUGH_ROWS and not is_frame_index:
        return False
    if (values != values.round()).any():
        return False

    positions = np.arange(len(column)) if rows is None else rows
    if _counts_rows(values, positions[present]):
        # Without a header, it is the usual x or time of a regression.
        return table.named or not regression
    distinct = len(np.unique(values))
    if table.named and distinct == len(values) and np.ptp(values) <= 1.25 * len(table):
        return True  # a count that starts elsewhere, or whose rows have been sorted since
    if not is_serial_name or distinct < 0.85 * len(values):
        return False
    # Without a header, only long numbers that are not all round are surely no measurements.
    return table.named or bool(np.median(values) >= 100_000 and (values % 10).any())


def _counts_rows(values: NDArray[Any], positions: NDArray[Any]) -> bool:
    """Whether the values number the rows from 0 or 1, of which a few may have been deleted."""
    deleted_so_far = values - positions
    starts_right = 0 <= deleted_so_far[0] <= 1
    few_deleted = deleted_so_far[-1] <= len(values) / 4 + 1
    return bool(starts_right and few_deleted and (np.diff(deleted_so_far) >= 0).all())
