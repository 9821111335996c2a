"""What one heading can mean in one problem: by the problem's own names, or else by its words."""

import re
from difflib import get_close_matches
from typing import NamedTuple

from torch_neuron.classroom.columns import CONSTANTS, Column
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.marking.cells import items_in, number_in, tidy
from torch_neuron.classroom.marking.choices import Choices
from torch_neuron.classroom.marking.headings import (
    PARAMETERS,
    Heading,
    lowered,
    parse,
    split_timing,
    squeezed,
)
from torch_neuron.classroom.marking.indices import find_param, find_unit
from torch_neuron.classroom.marking.words import CHANGE

MOST_BY_HAND = 500  # A table with more columns can only be one of ours, with our names.


class Meaning(NamedTuple):
    """One thing that a heading can mean. A weight whose timing is open has the field "before"."""

    column: Column
    sign: float = 1.0
    evidence: int = 1  # See `Choices`. It is 0 for a meaning that holds only if the rest are taken.
    timing_is_open: bool = False


class Named(NamedTuple):
    """A heading that is made from one of the course's symbols, such as "old w5" or "Δw5"."""

    name: str  # What `[names]` says of the symbol.
    timing: str = ""
    of_param: tuple[str, ...] = ()


def how_to_map(heading: str, exercise: Exercise) -> str:
    names = [column.name for column in exercise.columns.all[:200]]
    near = get_close_matches(heading.lower(), names, n=1)
    example = near[0] if near else exercise.asked[0].name
    parsed = parse(heading)
    if parsed is not None and parsed.fields[0] == "weight" and not parsed.of_param:
        # Weights that a course numbers in its own way are no slip of spelling.
        near, example = [], next(iter(exercise.columns.weights))
    start = f"did you mean {example!r}? Say" if near and example != heading.lower() else "say"
    key = heading if re.fullmatch(r"[\w-]+", heading, re.ASCII) else repr(heading)
    return (
        f'{start} what it holds under [names] in the problem file, as in {key} = "{example}", or '
        f'leave it unmarked with {key} = "ignore"'
    )


class Vocabulary:
    def __init__(self, exercise: Exercise) -> None:
        self.exercise = exercise
        self.columns = exercise.columns
        names = self.columns.names
        self.loose_names = {squeezed(lowered(tidy(symbol))): name for symbol, name in names.items()}

    def is_known(self, text: str) -> bool:
        """Whether the text is surely the heading of a column that can be marked."""
        if not text:
            return False
        heading = parse(text)
        is_ours = heading is not None and heading.is_plain and heading.fields[0] != "ignore"
        return is_ours or self.named(text) is not None

    def named(self, text: str) -> Named | None:
        if not self.columns.names:
            return None
        text = text.removeprefix("'")  # It keeps a symbol such as -θ from being a formula.
        name = self.columns.names.get(text) or self.loose_names.get(squeezed(lowered(text)))
        if name is not None:
            return Named(name)

        words, timing = split_timing(lowered(text))
        word = squeezed(words)
        readings: list[tuple[str, str, tuple[str, ...]]] = [(word, timing, ())]
        if word[-1:] in ("'", "+"):
            readings.append((word[:-1], "after", ()))
        if match := re.fullmatch(r"[∂d][el]\w*/[∂d](.+)", word):
            readings.append((match[1], timing, ("gradient",)))
        if word.startswith("change"):
            readings.append((word.removeprefix("change"), timing, ("change", "dw")))
        if match := re.fullmatch(CHANGE, word):
            readings.append((match[1] or match[2] + match[3], timing, ("dw", "change")))
        for symbol, when, fields in readings:
            if symbol in self.loose_names:
                return Named(self.loose_names[symbol], when, fields)
        return None

    def meanings(
        self, text: str, cells: list[str], headings: list[str], choices: Choices
    ) -> list[Meaning]:
        """The meanings of a heading among `headings`. A column that is not marked has none."""
        heading, found = parse(text), []
        if named := self.named(text):
            if named.name.removeprefix("-") in ("ignore", *CONSTANTS):
                return []
            found = self._of_named(named)
        elif len(headings) > MOST_BY_HAND:
            found = [Meaning(self.columns.by_name[text])] if text in self.columns.by_name else []
        elif heading is not None and self._is_unmarked(heading):
            return []
        elif heading is not None and heading.fields[0] in PARAMETERS:
            if param := find_param(self.exercise, heading, headings, choices):
                found = self._of_param(*param, heading.timing, heading.of_param)
        elif heading is not None:
            found = self._of_unit(heading, headings, choices)
        if found:
            return found

        numbers = [cell for cell in cells if number_in(items_in(cell)[0])]
        if not numbers:  # A column of words is a column of remarks.
            return []
        if not text:
            raise ValueError(
                f"{numbers[0]!r} stands under no heading; name its column, and write decimals "
                "with a point"
            )
        is_bias = heading is not None and heading.fields[0] in ("bias", "theta")
        if is_bias and not any(layer.has_bias for layer in self.exercise.layers):
            raise ValueError(f"there is a column {text!r}, but the problem has no bias")
        raise ValueError(f"unknown column {text!r}; {how_to_map(text, self.exercise)}")

    def _is_unmarked(self, heading: Heading) -> bool:
        has_bias = any(layer.has_bias for layer in self.exercise.layers)
        has_threshold = any(layer.threshold for layer in self.exercise.layers)
        is_fixed_threshold = heading.fields[0] == "theta" and has_threshold and not has_bias
        is_previous_change = heading.timing == "before" and bool(heading.of_param)
        return heading.fields[0] == "ignore" or is_fixed_threshold or is_previous_change

    def _of_named(self, named: Named) -> list[Meaning]:
        sign = -1.0 if named.name.startswith("-") else 1.0
        name = named.name.removeprefix("-")
        if name in self.columns.weights:
            return self._of_param(self.columns.weights[name], sign, named.timing, named.of_param)
        return [] if named.of_param else [Meaning(self.columns.by_name[name], sign)]

    def _of_param(
        self, before: Column, sign: float, timing: str, fields: tuple[str, ...]
    ) -> list[Meaning]:
        if not fields:
            timed = self.columns.like(before, timing or "before")
            return [Meaning(timed, sign, timing_is_open=not timing)] if timed else []
        columns = [self.columns.like(before, field.strip("-?")) for field in fields]
        return _meanings(columns, fields, sign)

    def _of_unit(self, heading: Heading, headings: list[str], choices: Choices) -> list[Meaning]:
        columns = []
        for field in heading.fields:
            if field == "gradient" and heading.indices:
                param = find_param(self.exercise, heading._replace(fields=("weight",)), [], choices)
                columns.append(param and self.columns.like(param[0], "gradient"))
            else:
                columns.append(find_unit(self.exercise, field.strip("-?!"), heading, headings))
        return _meanings(columns, heading.fields, 1.0)


def _meanings(columns: list[Column | None], fields: tuple[str, ...], sign: float) -> list[Meaning]:
    """The columns that the problem has, each with what `words` marks its field with."""
    meanings = []
    for column, field in zip(columns, fields, strict=True):
        if column is not None:
            evidence = {"?": 2, "!": 0}.get(field[-1], 1)
            meanings.append(Meaning(column, -sign if field.startswith("-") else sign, evidence))
    return list(dict.fromkeys(meanings))
