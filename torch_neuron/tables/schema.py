"""What a model knows of its table, which is enough to read others like it. No torch is loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from torch_neuron import checks
from torch_neuron.tables.cells import DASHES, MISSING, PLAIN
from torch_neuron.tables.encoding import AnyEncoding
from torch_neuron.tables.fork import check_polars_works
from torch_neuron.tables.options import READING, Expected, Reading
from torch_neuron.tables.read import read_table
from torch_neuron.tables.table import Table, called, folded
from torch_neuron.tables.target import Target, labelled


class Matched(NamedTuple):
    """A table in which a model's columns have been found."""

    table: Table
    places: dict[str, int]  # the position in the table of each of the model's columns
    notes: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class Schema:
    encoding: AnyEncoding
    target: Target
    missing: Sequence[str]  # the user's own words for a missing cell

    def read(self, data: Any, copied: Sequence[str] = (), **options: Any) -> Matched:
        """Read a table and find the columns in it. What this returned is taken as it is.

        The `copied` columns keep their text, so that they can be written out again unchanged.
        """
        check_polars_works()
        if isinstance(data, Matched):
            return data._replace(notes=list(data.notes))
        for name in options:
            checks.choice("option", name, READING)
        columns = self.encoding.columns
        words = list(self.target.labels)
        for column in columns:
            words += column.levels

        reading = Reading(**options)
        reading.missing = [*reading.missing, *self.missing]
        reading.literal = [*reading.literal, *set(MISSING).intersection(words)]
        categorical = [column.name for column in columns if column.kind == "category"]
        expected = Expected(
            as_text=[self.target.name, *categorical, *copied],
            mentioned=copied,
            names=[column.name for column in columns],
            words=frozenset(map(folded, words)),
            named=self.encoding.named,
            marks=self.encoding.marks,
        )
        table = read_table(data, reading, expected)
        notes = list(table.notes)
        places = self.encoding.locate(table, notes, copied)
        return Matched(table, places, notes)

    def read_labelled(self, data: Any, **options: Any) -> tuple[Matched, NDArray[Any]]:
        """The rows that have a target, and its class indices or numbers."""
        table, places, notes = self.read(data, **options)
        labels = self.target.labels
        j = places.get(self.target.name)
        if j is None:
            raise ValueError(f"{table.source} lacks the target, {called(self.target.name)}")
        if table.columns[j][0] in set(DASHES) - set(labels):
            # A rule under the header, such as "-,-,-", gets a prediction but has no label.
            columns = list(table.columns)
            columns[j] = columns[j].clone().scatter(0, None)
            table = replace(table, columns=columns)
        numeric = all(PLAIN.fullmatch(label) for label in labels)
        table = labelled(table, j, numeric, notes)
        return Matched(table, places, notes), self.target.values(table, j)
