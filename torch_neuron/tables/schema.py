"""What a model knows of its table, which is enough to read others like it. No torch is loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from torch_neuron import checks
from torch_neuron.tables.cells import MISSING, PLAIN
from torch_neuron.tables.encoding import AnyEncoding
from torch_neuron.tables.layout import Known
from torch_neuron.tables.options import READING, Reading
from torch_neuron.tables.read import read_table
from torch_neuron.tables.table import Table, called, folded
from torch_neuron.tables.target import Target, labelled


class Matched(NamedTuple):
    """A table in which a model's columns have been found."""

    table: Table
    places: dict[str, int]
    notes: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class Schema:
    encoding: AnyEncoding
    target: Target
    missing: Sequence[str]  # the user's own words for a missing cell

    def read(self, data: Any, **reading: Any) -> Matched:
        """Read a table and find the columns in it. One that was read ahead is taken as it is."""
        if isinstance(data, Matched):
            return data._replace(notes=list(data.notes))
        for name in reading:
            checks.choice("option", name, READING)
        layout = Reading(**reading)
        columns = self.encoding.columns
        words = [*self.target.labels, *(level for column in columns for level in column.levels)]
        literal = [*layout.literal, *set(MISSING).intersection(words)]
        layout = replace(layout, missing=[*layout.missing, *self.missing], literal=literal)
        names, encoding = [column.name for column in columns], self.encoding
        known = Known(names, frozenset(map(folded, words)), encoding.named, encoding.marks)
        spelled = [self.target.name, *(c.name for c in columns if c.kind == "category")]
        table = read_table(data, layout, known, spelled)
        notes = list(table.notes)
        return Matched(table, self.encoding.locate(table, notes), notes)

    def read_labelled(self, data: Any, **reading: Any) -> tuple[Matched, NDArray[Any]]:
        """The rows that have a target, and its class indices or numbers."""
        table, places, notes = self.read(data, **reading)
        if (at := places.get(self.target.name)) is None:
            raise ValueError(f"{table.source} lacks the target, {called(self.target.name)}")
        table = labelled(table, at, all(map(PLAIN.fullmatch, self.target.labels)), notes)
        return Matched(table, places, notes), self.target.values(table, at)
