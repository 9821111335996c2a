"""Places each column of a student's table: which of the problem's values stand in it."""

import re
from collections import Counter
from difflib import get_close_matches
from typing import NamedTuple

from torch_neuron.classroom.columns import CONSTANTS, UNIT_FIELDS, Column
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.marking.cells import number_in, tidy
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

TIMING = "whether the weights are those before or after the update"
ABSENT = {"bias": "bias", "theta": "bias or threshold", "target": "targets"}


class Placed(NamedTuple):
    column: Column
    sign: float = 1.0  # What the written values are multiplied by, as for a threshold θ = −b.
    questions: frozenset[str] = frozenset()  # The choices that the placing depends on.
    is_sure: bool = True  # If not, its values must bear it out.


class Meaning(NamedTuple):
    """One thing that a heading can mean. A weight whose timing is open has the field "before"."""

    column: Column
    sign: float = 1.0
    evidence: int = 1  # 0 for a meaning that holds only if the others are taken.
    timing_is_open: bool = False


def how_to_map(heading: str, exercise: Exercise) -> str:
    names = [column.name for column in exercise.columns.all[:200]]
    near = get_close_matches(heading.lower(), names, n=1)
    example = near[0] if near else exercise.asked[0].name
    start = f"did you mean {example!r}? Say" if near and example != heading.lower() else "say"
    key = heading if re.fullmatch(r"[\w-]+", heading, re.ASCII) else '"' + heading + '"'
    return (
        f'{start} what it holds under [names] in the problem file, as in {key} = "{example}", or '
        f'leave it unmarked with {key} = "ignore"'
    )


class Placer:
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
        return is_ours or self._named(text) is not None

    def place(
        self, headings: list[str], values: list[list[str]], choices: Choices
    ) -> list[Placed | None]:
        """The place of each column, given its cells. It is None for one that is not marked."""
        options: list[list[Meaning]] = []
        questions = []
        for position, (text, cells) in enumerate(zip(headings, values, strict=True)):
            choices.recent.clear()
            is_constant = self._is_bias_input(headings, position, cells)
            options.append([] if is_constant else self._meanings(text, cells, headings, choices))
            questions.append(set(choices.recent))

        chosen: list[Meaning | None] = [None] * len(headings)
        taken: set[Column] = set()
        # The plainest headings choose first, so that beside "δ", "error" is something else.
        for position in sorted(range(len(headings)), key=lambda i: len(options[i])):
            free = [m for m in options[position] if m.column not in taken or m.timing_is_open]
            free = [meaning for meaning in free if meaning.evidence] or free
            if options[position] and not free:
                raise ValueError(self._twice(headings, chosen, position, options[position][0]))
            if free:
                choices.recent.clear()
                question = f"the meaning of {_kind_of(headings[position], free)}"
                meaning = choices.choose(question, free, [meaning.evidence for meaning in free])
                chosen[position], options[position] = meaning, free
                questions[position] |= choices.recent
                if not meaning.timing_is_open:
                    taken.add(meaning.column)

        placed: list[Placed | None] = []
        for position, column in enumerate(self._with_timing(headings, chosen, questions, choices)):
            found, heading = chosen[position], parse(headings[position])
            if column is None or found is None:
                placed.append(None)
                continue
            fields = {
                meaning.column.field for meaning in options[position] if meaning.evidence == 1
            }
            is_sure = not fields >= {"error", "loss"} and (heading is None or heading.is_plain)
            placed.append(Placed(column, found.sign, frozenset(questions[position]), is_sure))
        return placed

    def _twice(
        self, headings: list[str], chosen: list[Meaning | None], position: int, meaning: Meaning
    ) -> str:
        other = next(i for i, m in enumerate(chosen) if m and m.column == meaning.column)
        if lowered(headings[other]) == lowered(headings[position]):
            return f"there are two columns named {lowered(headings[position])!r}"
        return (
            f"the columns {headings[other]!r} and {headings[position]!r} both seem to hold "
            f"{meaning.column.name}; {how_to_map(headings[position], self.exercise)}"
        )

    def _with_timing(
        self,
        headings: list[str],
        chosen: list[Meaning | None],
        questions: list[set[str]],
        choices: Choices,
    ) -> list[Column | None]:
        """The columns, with each weight that is called neither old nor new made one of the two."""
        columns = [meaning and meaning.column for meaning in chosen]
        is_open = [meaning is not None and meaning.timing_is_open for meaning in chosen]
        counts = Counter(column for column, open_ in zip(columns, is_open, strict=True) if open_)
        settled = {column for column, open_ in zip(columns, is_open, strict=True) if not open_}
        working = [i for i, c in enumerate(columns) if c and c.field in (*UNIT_FIELDS, "dw")]
        for position, before in enumerate(columns):
            if before is None or not is_open[position]:
                continue
            after = self.columns.like(before, "after") or before
            free = [column for column in dict.fromkeys((before, after)) if column not in settled]
            if not free:
                raise ValueError(f"there are too many columns named {headings[position]!r}")
            if len(free) == 2 and counts[before] == 1:
                # Weights to the left of the working are as a rule those that it starts from.
                is_left = bool(working) and position < working[0]
                free = free if is_left else free[::-1]
                free = [choices.choose(TIMING, free)]
                questions[position].add(TIMING)
            columns[position] = free[0]
            settled.add(free[0])
        return columns

    def _is_bias_input(self, headings: list[str], position: int, cells: list[str]) -> bool:
        """Whether the column holds the constant input, 1 or −1, that the bias is a weight on."""
        text, inputs = squeezed(lowered(headings[position])), self.exercise.layers[0].inputs
        if text not in ("1", "b", "bias", "x0", f"x{inputs + 1}") or self._named(text):
            return False
        numbers = {written.value for written in map(number_in, cells) if written}
        if numbers not in ({1.0}, {-1.0}):
            return False
        beside = [parse(other) for other in headings[max(0, position - 1) : position + 2]]
        fields = {heading.fields[0] for heading in beside if heading}
        if text == "x0":
            return any(squeezed(lowered(other)) == f"x{inputs}" for other in headings)
        biases = [h for h in map(parse, headings) if h and h.fields[0] == "bias" and not h.of_param]
        return text[0] != "b" or ("x" in fields and ("weight" not in fields or len(biases) > 2))

    def _named(self, text: str) -> tuple[str, str, tuple[str, ...]] | None:
        """The problem's own name for a heading, with its timing and the fields that it may be."""
        if not self.columns.names:
            return None
        text = text.removeprefix("'")  # It keeps a symbol such as -θ from being a formula.
        name = self.columns.names.get(text) or self.loose_names.get(squeezed(lowered(text)))
        if name is not None:
            return name, "", ()
        words, timing = split_timing(lowered(text))
        word, fields = squeezed(words), tuple[str, ...]()
        if word not in self.loose_names:
            if match := re.fullmatch(r"[∂d][el]\w*/[∂d](.+)", word):
                word, fields = match[1], ("gradient",)
            elif word[-1:] in ("'", "+"):
                word, timing = word[:-1], "after"
            elif match := re.fullmatch("change(.+)", word) or re.fullmatch(CHANGE, word):
                word = "".join(filter(None, match.groups()))
                word = word if word in self.loose_names else re.sub("^(in|of|to)", "", word)
                fields = (
                    ("change", "dw") if lowered(text).startswith("change") else ("dw", "change")
                )
        name = self.loose_names.get(word)
        return None if name is None else (name, timing, fields)

    def _meanings(
        self, text: str, cells: list[str], headings: list[str], choices: Choices
    ) -> list[Meaning]:
        """What a heading can mean in this problem. It is empty for a column that is not marked."""
        heading = parse(text)
        if named := self._named(text):
            name, timing, fields = named
            sign, name = (-1.0, name[1:]) if name.startswith("-") else (1.0, name)
            if name in ("ignore", *CONSTANTS):
                return []
            column = self.columns.by_name.get(name) or self._old_weight(name)
            if column.field not in ("after", "before") or name in self._old_names():
                return [Meaning(column, sign)]
            found = self._of_param(column, sign, timing, fields)
        elif heading is None:
            found = []
        elif self._is_unmarked(heading):
            return []
        elif heading.fields[0] in PARAMETERS:
            param = find_param(self.exercise, heading, headings, choices)
            found = self._of_param(*param, heading.timing, heading.of_param) if param else []
        else:
            found = self._of_unit(heading, headings, choices)

        if found or not any(map(number_in, cells)):  # A column of words is a column of remarks.
            return found
        if not text:
            raise ValueError(
                f"{next(filter(number_in, cells))!r} stands under no heading; name its column, "
                "and write decimals with a point"
            )
        lacks = ABSENT.get(heading.fields[0]) if heading else None
        if lacks and not (self.exercise.layers[-1].has_bias and lacks != "targets"):
            raise ValueError(f"there is a column {text!r}, but the problem has no {lacks}")
        raise ValueError(f"unknown column {text!r}; {how_to_map(text, self.exercise)}")

    def _old_names(self) -> set[str]:
        return {column.name for column in self.columns.all if column.field == "before"}

    def _old_weight(self, name: str) -> Column:
        olds = (column for column in self.columns.all if column.field == "before")
        return next(column for column in olds if self.columns.weight_name(column) == name)

    def _is_unmarked(self, heading: Heading) -> bool:
        has_bias = any(layer.has_bias for layer in self.exercise.layers)
        has_threshold = any(layer.threshold for layer in self.exercise.layers)
        is_fixed_threshold = heading.fields[0] == "theta" and has_threshold and not has_bias
        is_previous_change = heading.timing == "before" and bool(heading.of_param)
        return heading.fields[0] == "ignore" or is_fixed_threshold or is_previous_change

    def _of_param(
        self, column: Column, sign: float, timing: str, fields: tuple[str, ...]
    ) -> list[Meaning]:
        before = self.columns.like(column, "before")
        assert before is not None
        if not fields:
            timed = self.columns.like(column, timing or "before")
            return [Meaning(timed, sign, timing_is_open=not timing)] if timed else []
        meanings = [_meaning(self.columns.like(column, f.strip("-?")), f, sign) for f in fields]
        return [meaning for meaning in meanings if meaning]

    def _of_unit(self, heading: Heading, headings: list[str], choices: Choices) -> list[Meaning]:
        meanings = []
        for field in heading.fields:
            column = find_unit(self.exercise, field.strip("-?!"), heading, headings)
            if field == "gradient" and heading.indices:
                param = find_param(self.exercise, heading._replace(fields=("weight",)), [], choices)
                column = param and self.columns.like(param[0], "gradient")
            meanings.append(_meaning(column, field, 1.0))
        return [meaning for meaning in dict.fromkeys(meanings) if meaning]


def _meaning(column: Column | None, field: str, sign: float) -> Meaning | None:
    if column is None:
        return None
    evidence = 2 if field.endswith("?") else 0 if field.endswith("!") else 1
    return Meaning(column, -sign if field.startswith("-") else sign, evidence)


def _kind_of(text: str, meanings: list[Meaning]) -> str:
    """Headings of one kind, such as Δw1 and Δb or error 1 and error 2, are read alike."""
    fields = " or ".join(meaning.column.field for meaning in meanings)
    return fields if meanings[0].column.is_param else re.sub(r"[\d ]", "", text) + f" as {fields}"
