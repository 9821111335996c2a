"""Places each column of a student's table: which of the problem's values stand in it."""

import re
from collections import Counter
from typing import NamedTuple

from torch_neuron.classroom.columns import UNIT_FIELDS, Column
from torch_neuron.classroom.marking.cells import number_in
from torch_neuron.classroom.marking.choices import Choices
from torch_neuron.classroom.marking.headings import lowered, parse, squeezed
from torch_neuron.classroom.marking.meanings import Meaning, Vocabulary, how_to_map

TIMING = "whether the weights are those before or after the update"


class Placed(NamedTuple):
    column: Column
    sign: float  # What the written values are multiplied by, as for a threshold θ = −b.
    questions: frozenset[str]  # The choices that the placing depends on.
    is_sure: bool  # If not, its values must bear it out.


class Placer:
    """Places the columns of one table under one set of choices. Columns go by their positions."""

    def __init__(self, vocabulary: Vocabulary, headings: list[str], choices: Choices) -> None:
        self.vocabulary = vocabulary
        self.exercise = vocabulary.exercise
        self.headings = headings
        self.choices = choices
        self.options: dict[int, list[Meaning]] = {}
        self.questions: dict[int, set[str]] = {}
        self.chosen: dict[int, Meaning] = {}

    def place(self, cells_by_column: list[list[str]]) -> list[Placed | None]:
        """The place of each column. It is None for one that is not marked."""
        for position, cells in enumerate(cells_by_column):
            if not self._is_bias_input(position, cells):
                self._find_options(position, cells)
        self._choose_meanings()
        self._choose_timing()
        return [self._placed(i) if i in self.chosen else None for i in range(len(self.headings))]

    def _is_bias_input(self, position: int, cells: list[str]) -> bool:
        """Whether the column holds the constant input, 1 or −1, that the bias is a weight on."""
        headings, inputs = self.headings, self.exercise.layers[0].inputs
        text = squeezed(lowered(headings[position]))
        if text not in ("1", "b", "bias", "x0", f"x{inputs + 1}"):
            return False
        numbers = {written.value for written in map(number_in, cells) if written}
        if numbers not in ({1.0}, {-1.0}) or self.vocabulary.named(headings[position]):
            return False
        if text == "x0":  # Without a last input, it may be the first, counted from 0.
            return any(squeezed(lowered(other)) == f"x{inputs}" for other in headings)
        if text not in ("b", "bias"):
            return True
        beside = map(parse, headings[max(0, position - 1) : position + 2])
        fields = {heading.fields[0] for heading in beside if heading}
        biases = [h for h in map(parse, headings) if h and h.fields[0] == "bias" and not h.of_param]
        return "x" in fields and ("weight" not in fields or len(biases) > 2)

    def _find_options(self, position: int, cells: list[str]) -> None:
        self.choices.recent.clear()
        text = self.headings[position]
        if meanings := self.vocabulary.meanings(text, cells, self.headings, self.choices):
            self.options[position] = meanings
            self.questions[position] = set(self.choices.recent)

    def _choose_meanings(self) -> None:
        """The plainest headings choose first, so that beside "δ", "error" is something else."""
        taken: dict[Column, int] = {}
        for position in sorted(self.options, key=lambda i: len(self.options[i])):
            options = self.options[position]
            free = [m for m in options if m.timing_is_open or m.column not in taken]
            if not free:
                raise ValueError(self._twice(taken[options[0].column], position))
            self.options[position] = free = [m for m in free if m.evidence] or free

            self.choices.recent.clear()
            question = f"the meaning of {_kind_of(self.headings[position], free)}"
            meaning = self.choices.choose(question, free, [m.evidence for m in free])
            self.questions[position] |= self.choices.recent
            self.chosen[position] = meaning
            if not meaning.timing_is_open:
                taken[meaning.column] = position

    def _twice(self, first: int, second: int) -> str:
        one, other = self.headings[first], self.headings[second]
        if lowered(one) == lowered(other):
            return f"there are two columns named {lowered(one)!r}"
        return (
            f"the columns {one!r} and {other!r} both seem to hold "
            f"{self.chosen[first].column.name}; {how_to_map(other, self.exercise)}"
        )

    def _choose_timing(self) -> None:
        """Make each weight that is called neither old nor new one of the two."""
        chosen = dict(sorted(self.chosen.items()))
        counts = Counter(meaning.column for meaning in chosen.values() if meaning.timing_is_open)
        settled = {meaning.column for meaning in chosen.values() if not meaning.timing_is_open}
        working = [i for i, m in chosen.items() if m.column.field in (*UNIT_FIELDS, "dw")]
        for position, meaning in chosen.items():
            if not meaning.timing_is_open:
                continue
            both = meaning.column, self.exercise.columns.like(meaning.column, "after")
            free = [column for column in both if column is not None and column not in settled]
            if not free:
                raise ValueError(f"there are too many columns named {self.headings[position]!r}")
            column = free[0]  # Of two columns with one name, the first is the old weight.
            if len(free) == 2 and counts[meaning.column] == 1:
                # Weights to the left of the working are as a rule those that it starts from.
                is_left = bool(working) and position < working[0]
                column = self.choices.choose(TIMING, free if is_left else free[::-1])
                self.questions[position].add(TIMING)
            self.chosen[position] = meaning._replace(column=column)
            settled.add(column)

    def _placed(self, position: int) -> Placed:
        text, meaning = self.headings[position], self.chosen[position]
        heading = None if self.vocabulary.named(text) else parse(text)
        # Books call so many things "error" that there may be one more that we do not know.
        is_vague = heading is not None and {"error", "loss"} <= set(heading.fields)
        is_sure = heading is None or (heading.is_plain and not is_vague)
        return Placed(meaning.column, meaning.sign, frozenset(self.questions[position]), is_sure)


def _kind_of(text: str, meanings: list[Meaning]) -> str:
    """Headings of one kind, such as Δw1 and Δb or error 1 and error 2, are read alike."""
    fields = " or ".join(meaning.column.field for meaning in meanings)
    return fields if meanings[0].column.is_param else re.sub(r"[\d ]", "", text) + f" as {fields}"
