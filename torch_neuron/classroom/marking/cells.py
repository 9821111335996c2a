"""Reads one cell of an answer sheet: its number, and how many decimal places it was written to."""

import math
import re
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from torch_neuron.classroom.problem import plain_text

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.ASCII)
FRACTION = re.compile(r"([-+]?)(?:(\d{1,15}) +)?(\d{1,15}) */ *(\d{1,15})", re.ASCII)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
POWER_OF_TEN = re.compile(r" *[x×*·] *10\^?[({]?([-+]?\d+)[)}]?$")
BLANK = re.compile(r"|\?+|n/?a|nan|none|null|/|(stop|converge|done|finish|goal met).*")
DITTO = re.compile(r"[\"”〃]|''|ditto|same|unchanged|no (change|update)")
EXACT = 99  # The places of a fraction, which is not rounded at all.
LONGEST = 200  # A longer cell is neither a number nor a heading.


class Written(NamedTuple):
    value: float
    places: int
    text: str


@lru_cache(maxsize=1 << 16)
def tidy(text: str) -> str:
    """A cell without the signs that only dress it, such as Markdown's stars or LaTeX's dollars."""
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text[: 2 * LONGEST])  # 1½ is not 11/2.
    text = plain_text(text).replace("\N{FRACTION SLASH}", "/")
    return text.strip().strip("*$`").strip()


@lru_cache(maxsize=1 << 16)
def is_blank(text: str) -> bool:
    return BLANK.fullmatch(text.lower().strip(".…-—:_ ()")) is not None


def is_ditto(text: str) -> bool:
    return DITTO.fullmatch(text.lower()) is not None


@lru_cache(maxsize=1 << 16)
def number_in(text: str) -> Written | None:
    """The number in a cell, or None. Of some working, such as 0.4 + 0.1 = 0.5, it is the result."""
    if len(text) > LONGEST:
        return None
    plain = re.split("[=≈~]", text.lower())[-1].strip()
    if plain.startswith("(") and plain.endswith(")"):
        plain = plain[1:-1].strip()
    plain = re.sub(r"^'|(?<=[-+]) |(?<=\d)\.+$| *[✓✔]$", "", plain)
    if fraction := FRACTION.fullmatch(plain):
        sign, whole, top, bottom = fraction.groups()
        if not int(bottom):
            return None
        size = int(whole or 0) + int(top) / int(bottom)
        return Written(-size if sign == "-" else size, EXACT, plain)

    plain = POWER_OF_TEN.sub(r"e\1", plain)
    plain = re.sub(r"(?<=\d) (?=\d{3}\b)", "", plain).replace(",", ".")
    if not NUMBER.fullmatch(plain) or not math.isfinite(float(plain)):
        return None
    places = -int(Decimal(plain).as_tuple().exponent)
    return Written(float(plain), min(EXACT, max(-EXACT, places)), plain)


def items_in(text: str) -> list[str]:
    """The entries of a vector such as (0.4, -0.1) or [1 1]. Any other cell is its own one entry."""
    if not text or NUMBER.fullmatch(text):
        return [text]
    inner = re.sub(r"(?<=[\])])\^?[T']$", "", text.rpartition("=")[2].strip())
    is_bracketed = inner[:1] in ("(", "[") and inner[-1:] in (")", "]")
    if is_bracketed:
        inner = inner[1:-1].strip()
    elif number_in(text) is not None:
        return [text]
    separators = ";" if ";" in inner else ", +" if ", " in inner else " +" if " " in inner else ","
    items = [item.strip() for item in re.split(separators, inner)]
    return items if len(items) > 1 and all(map(number_in, items)) else [text]
