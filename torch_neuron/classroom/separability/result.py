"""The answer of `separability`, and its proof in words."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from torch_neuron.checks import counted
from torch_neuron.tensors import Array

WIDTH = 96
HALVES = (Fraction(1, 2),) * 2
SHOWN = 8  # A sentence spells out so many rows, or values of a row.


@dataclass(frozen=True, eq=False)
class Mixture:
    """Some rows of one class, each with its share: a fraction, or a float for very many rows."""

    rows: tuple[int, ...]
    shares: tuple[Fraction | float, ...]
    inputs: Array

    @property
    def point(self) -> Array:
        """Σ share·row."""
        shares = np.array(self.shares, float)
        rows = self.inputs.astype(str).astype(float)  # A float32 counts as the decimal it prints.
        total = shares @ rows
        rounding = 1e-15 * (shares @ np.abs(rows))
        return np.where(np.abs(total) > rounding, total, 0.0)


@dataclass(frozen=True, eq=False, repr=False)
class Separability:
    """`separable` is True, False, or None if undecided. `print` gives the proof in words.

    Separable: `weights` and `bias` put every row on its side with a `margin` of γ, no row is
    longer than `radius`, and `bound` is (R/γ)². Rows and weights include the bias here.
    Not separable: the mixtures `on` and `off`, one from each class, are the same point.
    With several classes, `classes` holds the answer for each against the rest.
    """

    separable: bool | None
    label: object = None  # The label of the class that is on.
    members: Array | None = None  # Whether each row is in it.
    weights: Array | None = None
    bias: float | None = None
    margin: float | None = None
    radius: float | None = None
    widest: bool | None = None  # Whether no weights have a larger margin, to six digits.
    on: Mixture | None = None
    off: Mixture | None = None
    through_origin: bool = False
    classes: dict[object, "Separability"] = field(default_factory=dict)

    @property
    def bound(self) -> float | None:
        """The most updates that rule "margin" can make, at margin 0, from zero weights."""
        if self.radius is None or self.margin is None:
            return None
        ratio = self.radius / self.margin
        return ratio * ratio  # Where this gives infinity, ** would raise an error.

    def __bool__(self) -> bool:
        if self.separable is None:
            raise ValueError("rounding leaves separability undecided; test `.separable is None`")
        return self.separable

    def __repr__(self) -> str:
        return self.describe()

    def to_dict(self, row_numbers: Sequence[int] | Array | None = None) -> dict[str, Any]:
        """The answer as JSON values. `row_numbers` renames the rows, which count from 0."""
        facts: dict[str, Any] = {"separable": self.separable}
        if self.classes:
            facts["classes"] = [each.to_dict(row_numbers) for each in self.classes.values()]
            return facts
        facts["class"] = self.label
        if self.weights is not None:
            facts["weights"] = self.weights.tolist()
            for name in ("bias", "margin", "radius", "widest"):
                facts[name] = getattr(self, name)
            facts["bound"] = None if self.bound == math.inf else self.bound
        for name, mixture in (("on", self.on), ("off", self.off)):
            if mixture is not None:
                facts[name] = {
                    "rows": _renamed(mixture.rows, row_numbers),
                    "shares": [float(share) for share in mixture.shares],
                    "point": mixture.point.tolist(),
                }
        return facts

    def describe(
        self,
        feature_names: Sequence[str] | None = None,
        row_numbers: Sequence[int] | Array | None = None,
        row_word: str = "row",
    ) -> str:
        """The answer and its proof in words, with these names for the columns and the rows."""
        if self.classes:
            count = sum(each.separable is True for each in self.classes.values())
            paragraphs = [f"{count} of {len(self.classes)} classes can be separated from the rest."]
            for each in self.classes.values():
                paragraphs.append(each.describe(feature_names, row_numbers, row_word))
            return "\n\n".join(paragraphs)
        subject = f"Class {self.label!r}"
        if self.separable:
            return f"{subject} is separable from the rest.\n{self._separated(feature_names)}"
        if self.on is None or self.off is None:
            return (
                f"{subject} is undecided: rounding allows neither proof.\n"
                "The classes touch, or miss each other by about the last digit of the numbers, "
                "or the rows that overlap are too many to check in exact arithmetic."
            )
        lines = [f"{subject} is not separable from the rest."]
        for name, mixture in (("In the class", self.on), ("Not in it", self.off)):
            if not mixture.rows:
                continue
            numbers = ", ".join(map(str, _renamed(mixture.rows, row_numbers)))
            word = row_word if len(mixture.rows) == 1 else f"{row_word}s"
            counting = " (counting from 0)" if row_numbers is None else ""
            lines.append(_wrapped(f"{name}: {word} {numbers}{counting}"))
            # With a bias, the share of a single row is 1, so there is no sum to show.
            is_a_sum = len(mixture.rows) > 1 or self.through_origin
            if is_a_sum and len(mixture.rows) <= SHOWN:
                lines.append(_sum(mixture))
        lines.append(_wrapped(self._conclusion(self.on, self.off), indent=""))
        return "\n".join(lines)

    def _separated(self, names: Sequence[str] | None) -> str:
        assert self.weights is not None and self.bound is not None
        count = len(self.weights)
        if names is None:
            names = [f"w{j + 1}" for j in range(count)]
        if len(names) != count:
            raise ValueError(f"feature_names needs one name for each of {counted(count, 'input')}")
        names = [name if name.isprintable() else repr(name) for name in names]
        named = list(zip(names, self.weights, strict=True))
        if self.bias is not None:
            named.append(("bias", self.bias))
        width = min(30, max(len(name) for name, _ in named))
        # A bound that is whole on paper may have been rounded to just below that.
        most = f"{int(self.bound * (1 + 1e-9)):,}" if self.bound < 1e9 else "that many"
        widest = "the widest there is" if self.widest else "a wider one may exist"
        return "\n".join(
            [
                "With these weights, net is above 0 on its rows and below 0 on all others:",
                *(f"  {name:<{width}}  {_number(value)}" for name, value in named),
                f"Margin γ = {self.margin:.6g} ({widest}), radius R = {self.radius:.6g}, "
                f"bound (R/γ)² = {self.bound:.6g}.",
                f"From zero weights, rule 'margin' makes at most {most} updates.",
            ]
        )

    def _conclusion(self, on: Mixture, off: Mixture) -> str:
        if self.through_origin:
            both = "the same point on both sides" if on.rows and off.rows else "the origin"
            return (
                "Without a bias, net is 0 at the origin and adds up as the rows do. These add up "
                f"to {both}, so net cannot be above 0 in the class and below 0 outside it."
            )
        if len(on.rows) == len(off.rows) == 1:
            return f"Both have the inputs {_point(on.inputs[0])}, so any neuron treats them alike."
        first, second = sorted((off, on), key=lambda mixture: len(mixture.rows))
        are_midpoints = first.shares == HALVES and second.shares == HALVES
        if len(first.rows) == 1 or are_midpoints:
            same = f"So {_named(first)} is also {_named(second)}."
        else:
            same = "So a mixture of the first rows is the same point as a mixture of the second."
        return (
            f"{same} A neuron that is on for some rows is on for every mixture of them, and "
            "likewise off, so at that point it would have to be both."
        )


def _renamed(rows: Sequence[int], numbers: Sequence[int] | Array | None) -> list[int]:
    return [row if numbers is None else int(numbers[row]) for row in rows]


def _wrapped(text: str, indent: str = "  ") -> str:
    return textwrap.fill(text, WIDTH, subsequent_indent=indent)


def _number(value: object) -> str:
    return str(value).removesuffix(".0")


def _shares(shares: Sequence[Fraction | float]) -> list[str]:
    """The shares as fractions if all of them are simple, and otherwise all as decimals."""
    if all(isinstance(share, Fraction) and share.denominator < 10_000 for share in shares):
        return [str(share) for share in shares]
    return [f"{float(share):.6g}" for share in shares]


def _point(values: Array) -> str:
    cells = [_number(value) for value in values[:SHOWN]]
    if len(values) > SHOWN:
        cells.append("…")
    return f"({', '.join(cells)})"


def _sum(mixture: Mixture) -> str:
    """Σ share × row = point, on one line if it fits."""
    terms = []
    for share, row in zip(_shares(mixture.shares), mixture.inputs, strict=True):
        terms.append(f"{share} × {_point(row)}")
    rounded = np.array([float(f"{value:.10g}") for value in mixture.point])
    total = _point(rounded)
    line = f"  {' + '.join(terms)} = {total}"
    if len(line) <= WIDTH:
        return line
    return "    " + "\n  + ".join(terms) + f"\n  = {total}"


def _named(mixture: Mixture) -> str:
    if len(mixture.rows) == 1:
        return _point(mixture.inputs[0])
    if mixture.shares == HALVES:
        return f"the midpoint of {_point(mixture.inputs[0])} and {_point(mixture.inputs[1])}"
    return f"a mixture of those {len(mixture.rows)} rows"
