"""Decides which cells name the same category, and gives each category a number."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torch_neuron.tables.cells import MISSING, PADDED, PLAIN
from torch_neuron.tables.table import folded

ABSENT = -1  # the code of a missing cell
UNSEEN = -2  # the code of a category that training never met
VERSION = re.compile(r"[0-9]+\.0*[1-9][0-9]*")  # such as 3.10, which is not 3.1


def spelling(value: Any) -> str:
    """A cell as text, with a whole number written without a point."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def _key(word: str) -> str:
    """What two spellings of one category share.

    1.0 and 1 are one category, and so are Male and male. 007 and 7 are two, as are 3.1 and 3.10.
    """
    if VERSION.fullmatch(word) and word.endswith("0"):
        return word
    if not re.match(PADDED, word) and (number := _number_key(word)):
        return number
    word = unicodedata.normalize("NFC", word)
    # Case tells short codes apart, such as Aa and aa, but not words.
    is_word = len(word) > 3 or word.lower() in ("yes", "no")
    has_usual_case = word.islower() or word.isupper() or word.istitle() or word[1:].islower()
    return folded(word) if is_word and has_usual_case else word


def _loose_key(word: str) -> str:
    """What all spellings share that could possibly be one category."""
    return _number_key(word) or folded(word)


def _number_key(word: str) -> str:
    """The shortest spelling of a number, or nothing if the word is no number."""
    if not PLAIN.fullmatch(word):
        return ""
    number = Decimal(word.replace(",", "."))
    if number == number.to_integral_value():
        return f"{number.to_integral_value():f}" if number else "0"
    return repr(float(number))


def has_versions(text: pl.Series) -> bool:
    """Whether some cells differ only as 3.1 and 3.10 do, so that they cannot be quantities."""
    versions = [word for word in text.unique().to_list() if VERSION.fullmatch(word)]
    return len({float(word) for word in versions}) < len(versions)


def levels_of(column: pl.Series) -> list[str]:
    """The categories in order, each in its commonest spelling. Numbers sort as numbers."""
    spellings: dict[str, list[tuple[int, str]]] = {}
    for value, count in column.drop_nulls().rename("value").value_counts().iter_rows():
        word = spelling(value)
        spellings.setdefault(_key(word), []).append((count, word))

    if all(PLAIN.fullmatch(key) for key in spellings):
        keys = sorted(spellings, key=lambda key: (Decimal(key.replace(",", ".")), key))
    else:
        keys = sorted(spellings, key=lambda key: (folded(key), key))
    commonest = [max(spellings[key]) for key in keys]
    return [word for _, word in commonest]


def codes(column: pl.Series, levels: Sequence[str]) -> NDArray[np.int32]:
    """Each cell's position in `levels`: that of its own spelling, or of the only one like it."""
    exact = {_key(level): position for position, level in enumerate(levels)}
    alike: dict[str, int] = {}
    for position, level in enumerate(levels):
        key = _loose_key(level)
        alike[key] = UNSEEN if key in alike else position

    def code_of(word: str) -> int:
        position = exact.get(_key(word))
        if position is not None:
            return position
        # A word such as NA gets this far when it is a category of some other column.
        return alike.get(_loose_key(word), ABSENT if word in MISSING else UNSEEN)

    if column.dtype.is_float():
        column = column.fill_nan(None)
    values = column.drop_nulls().unique()
    found = pl.Series([code_of(spelling(value)) for value in values.to_list()], dtype=pl.Int32)
    return column.replace_strict(values, found, default=ABSENT, return_dtype=pl.Int32).to_numpy()
