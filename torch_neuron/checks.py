"""Checks on single values that users type, with messages that name the cause."""

import math
import sys
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Integral, Real

MOST_WEIGHTS = 100_000_000  # In a network, or in a model that is made to fit some data.

# Textbooks' words for ours, to which no spelling check would lead.
OTHER_WORDS = {
    "lr": ("learning_rate", "rate", "eta", "alpha"),
    "steps": ("iterations",),
    "epochs": ("iterations", "max_iter"),
    "inputs": ("x",),
    "targets": ("outputs", "labels", "t", "y"),
    "weights": ("w",),
    "bias": ("b",),
    "threshold": ("theta",),
    "identity": ("linear", "purelin"),
    "sigmoid": ("logistic", "logsig"),
    "step": ("threshold", "heaviside", "binary", "hardlim"),
    "sign": ("bipolar", "hardlims"),
    "adaline": ("lms", "widrow-hoff"),
}


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 row" or "2,000 rows"."""
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"


def suggestion(word: object, valid: Iterable[str]) -> str:
    """The end of a message about an unknown `word`: the nearest valid one, or else all of them."""
    valid = list(valid)
    typed = str(word).lower()
    without_number = typed.rstrip("0123456789")
    meant = [ours for ours in OTHER_WORDS if ours in valid and without_number in OTHER_WORDS[ours]]
    near = meant or get_close_matches(typed, valid, n=1)
    return f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(valid)}"


def choice(name: str, value: object, valid: Collection[str]) -> str:
    if not isinstance(value, str) or value not in valid:
        raise ValueError(f"unknown {name} {value!r}; {suggestion(value, valid)}")
    return value


def _plain(value: object) -> object:
    """NumPy's and torch's single numbers as Python's."""
    return value.item() if getattr(value, "ndim", 1) == 0 and hasattr(value, "item") else value


def flag(name: str, value: object) -> bool:
    if (value := _plain(value)) not in (True, False):
        raise ValueError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def whole(name: str, value: object, least: int) -> int:
    value = _plain(value)
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")
    if int(value) >= 2**63:
        raise ValueError(f"{name} must be below 2**63, not {value!r}")
    return int(value)


def number(
    name: str,
    value: object,
    *,
    least: float = -math.inf,
    above: float = -math.inf,
    below: float = math.inf,
) -> float:
    value = _plain(value)
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise ValueError(f"{name} is too large for a float")
    if isinstance(value, bool) or not isinstance(value, (float, Real)) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value!r}")
    if not (float(value) >= least and above < float(value) < below):
        limits = {"at least": least, "above": above, "below": below}
        wanted = " and ".join(f"{word} {at:g}" for word, at in limits.items() if math.isfinite(at))
        raise ValueError(f"{name} must be {wanted}, not {value!r}")
    return float(value)


def hidden_sizes(hidden: object) -> tuple[int, ...]:
    """`hidden` as the size of each hidden layer. It may be one size, several or None."""
    if hidden is None:
        return ()
    if isinstance(hidden, str) or not isinstance(hidden, Iterable):
        hidden = [hidden]
    return tuple(whole("each size in hidden", size, 1) for size in hidden)


def weight_count(count: int, limit: int = MOST_WEIGHTS) -> None:
    if count > limit:
        raise ValueError(f"that would be {count:,} weights, and the limit is {limit:,}")
