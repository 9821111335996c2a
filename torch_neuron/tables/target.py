"""The column to predict: its classes, or the scale of its numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torch_neuron.checks import counted
from torch_neuron.tables import categories, cells
from torch_neuron.tables.columns import holds_numbers, unit_of
from torch_neuron.tables.table import Table, called, nearest, quoted, some, words_of

MOST_CLASSES = 1000
FEW_CLASSES = 20  # whole numbers with up to so many values, which repeat, are classes
CLASS_WORDS = {"label", "class", "category", "cat", "type", "kind", "group", "cluster", "species"}
CLASS_WORDS |= {"digit", "letter", "topic", "genre", "lbl", "cls", "id", "code"}
CLASS_WORDS |= {"labels", "classes", "classlabel", "classid", "klasse", "classe", "clase"}
# A name such as class_index is still about classes, and one such as "number of classes" is not.
INDEX_WORDS = {"index", "idx", "no", "nr", "num", "number", "#"}
COUNT_WORDS = {"n", "no", "nr", "num", "number", "count", "total", "per"}


@dataclass(frozen=True)
class Target:
    name: str
    labels: tuple[str, ...] = ()  # none for a regression; of two, the neuron fires for the second
    unit: str = ""
    centre: float = 0.0  # a regression learns (value − centre) / scale
    scale: float = 1.0
    label_type: str = "text"  # the type that the table gave them: or "integer", "float", "boolean"
    guess: str = ""  # the reason for the task, where the cells would allow the other one too

    @classmethod
    def of(cls, table: Table, j: int, task: str | None) -> Self:
        """The target that column `j`, which has no missing cells, makes."""
        name, column = table.names[j], table.columns[j]
        unit = "" if task == "classification" else unit_of(column, table.decimal, bool(task))
        chosen, guess = (task, "") if task else _choose_task(table, j, unit)
        if chosen == "regression":
            return cls(name, unit=unit, guess=guess)
        labels = _labels_of(table, j, as_asked=bool(task))
        return cls(name, labels, label_type=_label_type(column), guess=guess)

    @property
    def task(self) -> str:
        return "classification" if self.labels else "regression"

    @property
    def outputs(self) -> int:
        return len(self.labels) if len(self.labels) > 2 else 1

    @property
    def classes(self) -> NDArray[Any]:
        """The labels in their own type, so that they equal the cells that they were read from."""
        if self.label_type == "integer":
            return np.array([int(label) for label in self.labels])
        if self.label_type == "float":
            return np.array([float(label) for label in self.labels])
        if self.label_type == "boolean":
            return np.array([label == "true" for label in self.labels])
        return np.array(self.labels, dtype=object)

    def by_label(self, values: Mapping[Any, Any]) -> dict[str, Any]:
        """Values under the text of each label. The user may give a label in its own type."""
        text_of = dict(zip(self.classes.tolist(), self.labels, strict=True))
        return {text_of.get(key, str(key)): value for key, value in values.items()}

    @property
    def remark(self) -> str:
        if self.labels:
            return f"{len(self.labels):,} classes: {some(self.labels, 6)}"
        return "a number, so the output is linear"

    @property
    def guess_note(self) -> str:
        """What a report says if a guess decided the task. Otherwise it is empty."""
        if not self.guess:
            return ""
        if self.labels:
            return f"Taken as classes, since {self.guess}. For a number, use --task regression."
        return f"Taken as a number, since {self.guess}. For classes, use --task classification."

    def values(self, table: Table, j: int) -> NDArray[Any]:
        """Class indices, or numbers in the file's units. An unknown label is refused."""
        if not self.labels:
            return cells.numbers(table, j, self.unit)
        codes = categories.codes(table.columns[j], self.labels)
        if codes.min() < 0:
            row = int((codes < 0).argmax())
            label = categories.spelling(table.columns[j][row])
            near = nearest(label, self.labels)
            hint = f"; if it means {quoted(near)}, spell it that way in the file" if near else ""
            raise ValueError(
                f"{table.place(row)}: the model never saw the label {quoted(label)} in "
                f"{called(self.name)}; it knows {some(self.labels, 10)}{hint}"
            )
        return codes

    def passed_over(self, table: Table, j: int) -> str:
        """A note that column `j` is taken for this target by its place, if it can be that."""
        column = table.columns[j].drop_nulls()
        if self.labels:
            misfits = pl.Series(categories.codes(column, self.labels) == categories.UNSEEN)
        else:
            text = column.to_physical().cast(pl.String)
            numbers = cells.as_numbers(text, table.decimal, self.unit)
            misfits = numbers.is_null() & cells.filled(text)
        if misfits.sum() > len(column) / 2:
            cell = quoted(categories.spelling(column.filter(misfits)[0]))
            expected = f"one of {some(self.labels)}" if self.labels else "a number"
            raise ValueError(
                f"{table.source}: column {j + 1} stands where the target does, but {cell} is not "
                f"{expected}; columns are matched by position here, so remove any extra one, such "
                "as an id"
            )
        return f"Ignored column {j + 1}, which stands where the target did in training."


def _choose_task(table: Table, j: int, unit: str) -> tuple[str, str]:
    """The task that column `j` sets and, where that is only a guess, the reason for it."""
    column = table.columns[j]
    spellings = column.n_unique()
    if table.declared.get(j) == "category" or spellings <= 2:
        return "classification", ""
    if unit or table.declared.get(j) == "number":
        return "regression", ""
    if column.dtype == pl.String:
        if not holds_numbers(column, table.decimal):
            return "classification", ""
        repeats = spellings <= len(column) / 2
        if repeats and column.str.contains(cells.PADDED + "+$").any():
            return "classification", "it has codes with a zero in front"
        if repeats and spellings <= FEW_CLASSES and categories.has_versions(column):
            return "classification", "it has codes that differ only by a zero at the end"
    elif not column.dtype.is_numeric():
        return "classification", ""
    values = pl.Series(cells.numbers(table, j, advice=" or --task classification"))
    return _task_of_numbers(values, table.names[j] if table.named else None)


def _task_of_numbers(values: pl.Series, name: str | None) -> tuple[str, str]:
    distinct = values.n_unique()
    if distinct <= 2:
        return "classification", ""
    repeats = distinct <= len(values) / 2
    few = distinct <= FEW_CLASSES
    if (values != values.round()).any():
        guess = f"its {distinct} values are not all whole" if few and repeats else ""
        return "regression", guess
    if few and repeats:
        return "classification", f"it has only {distinct} whole numbers"
    if name is not None and (few or repeats) and _names_classes(name):
        return "classification", "it has whole numbers under such a name"
    if distinct > MOST_CLASSES:
        return "regression", ""
    says_nothing = name is None or words_of(name) == ["target"]
    if says_nothing and repeats and _numbers_classes_evenly(values):
        return "classification", f"it has {distinct} whole numbers in a row, each about as often"
    if few:
        return "regression", f"it has {distinct} whole numbers in only {len(values)} rows"
    return "regression", f"it has {distinct} different whole numbers"


def _names_classes(name: str) -> bool:
    words = words_of(name)
    if len(words) > 1 and words[-1] in INDEX_WORDS:
        words.pop()
    return bool(words) and words[-1] in CLASS_WORDS and COUNT_WORDS.isdisjoint(words)


def _numbers_classes_evenly(values: pl.Series) -> bool:
    """Whether the values run from 0 or 1 with no gap, and none is rare as a count's largest are."""
    numbers, counts = np.unique(values.to_numpy(), return_counts=True)
    in_a_row = numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()
    return bool(in_a_row and counts.min() >= max(5, counts.mean() / 2))


def _label_type(column: pl.Series) -> str:
    if column.dtype.is_integer():
        return "integer"
    if column.dtype.is_float():
        return "float"
    return "boolean" if column.dtype == pl.Boolean else "text"


def _labels_of(table: Table, j: int, as_asked: bool) -> tuple[str, ...]:
    """The classes in column `j`. Too few or too many of them are refused."""
    column = table.columns[j]
    distinct = column.n_unique()
    target = f"the target of {table.source}, {called(table.names[j])},"
    many = f"{target} has {distinct:,} different values in {counted(len(column), 'row')}"
    if distinct > MOST_CLASSES:
        raise ValueError(
            f"{many}, too many for classes (the limit is {MOST_CLASSES:,}); choose another with "
            "--target or, if it is a quantity, use --task regression"
        )
    if not as_asked and distinct > FEW_CLASSES and distinct > len(column) / 2:
        raise ValueError(
            f"{many}, so it looks like an id or free text; choose another with --target, or use "
            "--task classification"
        )
    labels = categories.levels_of(column)
    if len(labels) < 2:
        raise ValueError(
            f"{target} is {quoted(labels[0])} in every row, so nothing can be learned; choose "
            "another with --target"
        )
    return tuple(labels)


def labelled(
    table: Table, j: int, numeric: bool | None, notes: list[str], is_new: bool = False
) -> Table:
    """The rows that have a target in column `j`. Any others are named in `notes`.

    Among `numeric` targets a dash or "none" is a missing one; with None, the cells decide.
    `is_new` is true for a new model, whose target and classes the user can still change.
    """
    column, name = table.columns[j], table.names[j]
    present = _has_target(column, table.decimal, numeric)
    if present.all():
        return table
    keep = present.to_numpy()
    if not keep.any():
        hint = "; choose another with --target" if is_new else ""
        raise ValueError(f"the target of {table.source}, {called(name)}, has no values{hint}")
    lines = table.lines[~keep].tolist()
    where = f"{table.counted_in} {some(lines)}"
    note = f"Left out {counted(len(lines), 'row')} with no {name!r} ({where})."
    is_text = column.dtype == pl.String and j not in table.declared
    if is_new and is_text and not holds_numbers(column.drop_nulls(), table.decimal):
        note += " If a word such as NA is a class there, keep it with --literal NA."
    notes.append(note)
    return table.only(keep)


def _has_target(column: pl.Series, decimal: str | None, numeric: bool | None) -> pl.Series:
    if column.dtype.is_float():
        return column.is_not_nan().fill_null(False)
    if column.dtype != pl.String or numeric is False:
        return column.is_not_null()
    words = column.drop_nulls().unique()
    values = words.filter(cells.filled(words))
    has_dashes = len(values) < len(words)
    if has_dashes and (numeric or (len(values) > 1 and holds_numbers(column, decimal))):
        return cells.filled(column)
    return column.is_not_null()
