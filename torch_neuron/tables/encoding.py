"""Turns a table's rows into a neuron's inputs, and weights back into the table's own units."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_neuron.checks import counted
from torch_neuron.tables.categories import ABSENT, UNSEEN, spelling
from torch_neuron.tables.columns import Column, Positions
from torch_neuron.tables.indexed import IndexedEncoding, is_worth_sparse
from torch_neuron.tables.table import Table, called, find, match, nearest, quoted, some

Array = NDArray[Any]
Place = int | Array  # the input that an entry goes to: the same for all rows, or one for each
BLOCK = 1 << 17  # cells encoded at a time, which stay in the cache


@dataclass(frozen=True, eq=False)
class Encoding:
    """The encoding of a table with columns, in the order of the file that it was learned from."""

    columns: tuple[Column, ...]
    named: bool  # whether that file had a header
    marks: str  # its separator, then its decimal mark, as far as it showed them
    scaled: bool = True  # False if --no-scale left some numbers or dates as they are

    @cached_property
    def names(self) -> list[str]:
        """The name of each input."""
        return [name for column in self.columns for name in column.inputs]

    @cached_property
    def used(self) -> list[Column]:
        """The columns that become inputs."""
        return [column for column in self.columns if column.inputs]

    @cached_property
    def centre(self) -> Array:
        """What is subtracted from each input. For flags and categories it is 0."""
        centre = np.zeros(len(self.names))
        centre[self._first_inputs] = [column.centre for column in self.used]
        return centre

    @cached_property
    def scale(self) -> Array:
        """What each input is then divided by. For flags and categories it is 1."""
        scale = np.ones(len(self.names))
        scale[self._first_inputs] = [column.scale for column in self.used]
        return scale

    @cached_property
    def _first_inputs(self) -> list[int]:
        """The position of each used column's first input."""
        positions, position = [], 0
        for column in self.used:
            positions.append(position)
            position += len(column.inputs)
        return positions

    @cached_property
    def entries(self) -> int:
        """The most inputs of one row that are not zero."""
        return sum(1 if column.kind == "category" else len(column.inputs) for column in self.used)

    def locate(self, table: Table, notes: list[str], copied: Sequence[str] = ()) -> dict[str, int]:
        """Where `table` has each column: by name if both files have names, else by position.

        The user has a use for the `copied` columns, so no note calls them ignored.
        """
        if table.matrix is not None:
            raise ValueError(f"{table.source} is a LIBSVM file, but the model reads columns")
        if self.named and table.named:
            return self._locate_by_name(table, notes, copied)
        names = [column.name for column in self.columns]
        if len(table.names) == len(names) - 1:
            names = [column.name for column in self.columns if column.kind != "target"]
        if len(table.names) != len(names):
            raise ValueError(
                f"{table.source} has {counted(len(table.names), 'column')} and no names to match "
                f"them by; the model needs {len(names)}, or {len(names) - 1} without the target"
            )
        if self.named or table.named:
            notes.append("Matched the columns by position, as only one of the files has a header.")
        return {name: j for j, name in enumerate(names)}

    def _locate_by_name(
        self, table: Table, notes: list[str], copied: Sequence[str]
    ) -> dict[str, int]:
        names = [column.name for column in self.columns]
        positions = match(names, table.names)
        places = {name: j for name, j in zip(names, positions, strict=True) if j is not None}
        taken = {*places.values(), *(find(table.names, name) for name in copied)}
        extra = [name for j, name in enumerate(table.names) if j not in taken]
        absent = [column.name for column in self.used if column.name not in places]
        if absent:
            near = nearest(absent[0], extra)
            hint = f"; if {quoted(near)} is {quoted(absent[0])}, rename it" if near else ""
            raise ValueError(
                f"{table.source} lacks a column that the model needs: {some(absent)}{hint}"
            )
        if extra:
            notes.append(f"Ignored {counted(len(extra), 'extra column')}: {some(extra)}.")
        return places

    def values(self, table: Table, places: dict[str, int], notes: list[str]) -> list[Array]:
        """The used columns of `table` as numbers or category codes, for `inputs`."""
        parsed = []
        for column in self.used:
            j = places[column.name]
            values = column.values(table, j)
            if column.kind == "category":
                notes += _notes_on_categories(column, table, j, values)
            elif missing := int(np.count_nonzero(np.isnan(values))):
                notes.append(f"Filled {counted(missing, 'missing cell')} in {called(column.name)}.")
            parsed.append(values)
        return parsed

    def inputs(self, values: Sequence[Array], rows: Positions, dtype: Any) -> Any:
        """The matrix of inputs for `rows`: C-ordered, or CSR if it is wide and mostly zeros."""
        count = len(values[0]) if rows is None else len(rows)
        width = len(self.names)
        sparse = is_worth_sparse(width, self.entries)
        has_categories = any(column.kind == "category" for column in self.used)
        dense = np.zeros((0 if sparse else count, width), dtype)
        sparse_blocks = []
        size = max(BLOCK // self.entries, 1024)
        for start in range(0, count, size):
            block = slice(start, start + size)
            chosen = block if rows is None else rows[block]
            entries, places = self._entries([column[chosen] for column in values], dtype)
            if sparse:
                sparse_blocks.append(_as_csr(entries, places, width))
            elif has_categories:
                np.put_along_axis(dense[block], _as_index(entries, places), entries.T, axis=1)
            else:
                dense[block] = entries.T
        if not sparse:
            return dense
        from scipy.sparse import vstack

        return vstack(sparse_blocks, "csr")

    def _entries(self, values: Sequence[Array], dtype: Any) -> tuple[Array, list[Place]]:
        """The inputs that may not be zero, with shape (entries, rows), and the place of each."""
        entries = np.empty((self.entries, len(values[0])), dtype)
        places: list[Place] = []
        for column, first, cells in zip(self.used, self._first_inputs, values, strict=True):
            entry = entries[len(places)]
            if column.kind == "category":
                # One of its inputs is 1, or none for a category that training never saw.
                if column.flags_missing:
                    cells = np.where(cells == ABSENT, len(column.levels), cells)
                entry[:] = cells >= 0
                places.append(first + np.maximum(cells, 0))
                continue
            is_missing = np.isnan(cells)
            np.divide(cells - column.centre, column.scale, out=entry, casting="same_kind")
            entry[is_missing] = (column.fill - column.centre) / column.scale
            places.append(first)
            if column.flags_missing:
                entries[len(places)] = is_missing
                places.append(first + 1)
        return entries, places


def _notes_on_categories(column: Column, table: Table, j: int, codes: Array) -> list[str]:
    notes = []
    is_unseen = codes == UNSEEN
    if is_unseen.any():
        unseen = table.columns[j].filter(is_unseen).unique(maintain_order=True)
        words = [spelling(value) for value in unseen.to_list()]
        notes.append(
            f"Column {column.name!r} has an unseen category in "
            f"{counted(int(is_unseen.sum()), 'row')}, which adds nothing to the sum: {some(words)}."
        )
    missing = int((codes == ABSENT).sum())
    if missing and not column.flags_missing:
        notes.append(
            f"Column {column.name!r} has no value in {counted(missing, 'row')}, which adds "
            "nothing to the sum."
        )
    return notes


def _as_index(entries: Array, places: list[Place]) -> Array:
    """The place of every entry, with shape (rows, entries)."""
    index = np.empty(entries.shape, np.int32)
    for row, place in zip(index, places, strict=True):
        row[:] = place
    return index.T


def _as_csr(entries: Array, places: list[Place], width: int) -> Any:
    from scipy.sparse import csr_array

    per_row, count = entries.shape
    starts = np.arange(0, entries.size + 1, per_row, dtype=np.int32)
    index = _as_index(entries, places)
    matrix = csr_array((entries.T.ravel(), index.ravel(), starts), shape=(count, width))
    matrix.eliminate_zeros()
    return matrix


AnyEncoding = Encoding | IndexedEncoding


def in_file_units(encoding: AnyEncoding, weight: Array, bias: Array) -> tuple[Array, Array]:
    """Weights (out, in) and biases (out,) that give the same sums from unscaled values."""
    unscaled = weight / encoding.scale
    return unscaled, bias - unscaled @ encoding.centre
