"""Turns a table's rows into a neuron's inputs, and weights back into the table's own units."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torch_neuron.tables.categories import ABSENT, UNSEEN, spelling
from torch_neuron.tables.columns import Column, Rows
from torch_neuron.tables.table import Table, called, counted, match, nearest, quoted, some

Array = NDArray[Any]
BLOCK = 1 << 17  # cells encoded at a time, which stay in the cache
WIDE = 64  # inputs from which a matrix that is mostly zeros is kept sparse


def _sparse(width: int, entries: float) -> bool:
    return width > WIDE and 4 * entries < width


@dataclass(frozen=True, eq=False)
class Encoding:
    """The encoding of a table with columns, in the order of the file that it was learned from."""

    columns: tuple[Column, ...]
    named: bool  # that file had a header
    marks: str  # its separator, then its decimal mark, as far as it showed them

    @cached_property
    def names(self) -> list[str]:
        """The name of each input."""
        return [name for column in self.columns for name in column.inputs]

    @cached_property
    def used(self) -> list[Column]:
        return [column for column in self.columns if column.inputs]

    @cached_property
    def centre(self) -> Array:
        return np.array(
            [c.centre if not i else 0.0 for c in self.used for i in range(len(c.inputs))]
        )

    @cached_property
    def scale(self) -> Array:
        return np.array(
            [c.scale if not i else 1.0 for c in self.used for i in range(len(c.inputs))]
        )

    @property
    def entries(self) -> int:
        """The most inputs of one row that are not zero."""
        return sum(1 + (c.flags_missing and c.kind != "category") for c in self.used)

    def locate(self, table: Table, notes: list[str]) -> dict[str, int]:
        """Where `table` has each column: by name if both files have names, else by position."""
        if table.matrix is not None:
            raise ValueError(f"{table.source} is a LIBSVM file, but the model reads columns")
        names = [column.name for column in self.columns]
        if self.named and table.named:
            places = zip(names, match(names, table.names), strict=True)
            found = {name: j for name, j in places if j is not None}
            taken = set(found.values())
            extra = [name for j, name in enumerate(table.names) if j not in taken]
            if absent := [column.name for column in self.used if column.name not in found]:
                near = nearest(absent[0], extra)
                hint = f"; if {quoted(near)} is {quoted(absent[0])}, rename it" if near else ""
                raise ValueError(
                    f"{table.source} lacks a column that the model needs: {some(absent)}{hint}"
                )
            if extra:
                notes.append(f"Ignored {counted(len(extra), 'extra column')}: {some(extra)}.")
            return found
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

    def values(self, table: Table, places: dict[str, int], notes: list[str]) -> list[Array]:
        """The used columns of `table`, parsed, for `inputs`."""
        parsed = [column.values(table, places[column.name]) for column in self.used]
        for column, values in zip(self.used, parsed, strict=True):
            if column.kind == "category" and (unseen := values == UNSEEN).any():
                cells = table.columns[places[column.name]].filter(unseen)
                words = cells.unique(maintain_order=True).to_list()
                notes.append(
                    f"Column {column.name!r} has an unseen category in "
                    f"{counted(int(unseen.sum()), 'row')}, which adds nothing to the sum: "
                    f"{some(list(map(spelling, words)))}."
                )
            if column.kind != "category":
                if count := np.count_nonzero(np.isnan(values)):
                    gaps = counted(int(count), "missing cell")
                    notes.append(f"Filled {gaps} in {called(column.name)}.")
            elif not column.flags_missing and (count := np.count_nonzero(values == ABSENT)):
                notes.append(
                    f"Column {column.name!r} has no value in {counted(int(count), 'row')}, which "
                    "adds nothing to the sum."
                )
        return parsed

    def inputs(self, values: Sequence[Array], rows: Rows, dtype: Any) -> Any:
        """The matrix of inputs for `rows`: C-ordered, or CSR if it is wide and mostly zeros."""
        count, width = len(values[0] if rows is None else rows), len(self.names)
        sparse = _sparse(width, self.entries)
        dense, parts = np.zeros((0 if sparse else count, width), dtype), []
        size = max(BLOCK // self.entries, 1024)
        for at in range(0, count, size):
            part = slice(at, at + size) if rows is None else rows[at : at + size]
            entries, places = self._entries([column[part] for column in values], dtype)
            if sparse:
                parts.append(_as_csr(entries, places, width))
            elif width == len(entries) and all(np.ndim(place) == 0 for place in places):
                dense[at : at + size] = entries.T
            else:
                index = np.stack(np.broadcast_arrays(entries[0], *places)[1:], 1)
                np.put_along_axis(dense[at : at + size], index, entries.T, 1)
        if sparse:
            from scipy.sparse import vstack

            return vstack(parts, "csr")
        return dense

    def _entries(self, values: Sequence[Array], dtype: Any) -> tuple[Array, list[Any]]:
        """The inputs that may not be zero, (entries, rows), and the position of each."""
        entries, start = np.empty((self.entries, len(values[0])), dtype), 0
        places: list[Any] = []
        for column, cells in zip(self.used, values, strict=True):
            entry = entries[len(places)]
            if column.kind == "category":
                if column.flags_missing:
                    cells = np.where(cells == ABSENT, len(column.levels), cells)
                entry[:] = cells >= 0
                places.append(start + np.maximum(cells, 0))
                start += len(column.levels) + column.flags_missing
                continue
            missing = np.isnan(cells)
            np.divide(cells - column.centre, column.scale, entry, casting="same_kind")
            entry[missing] = (column.fill - column.centre) / column.scale
            if column.flags_missing:
                entries[len(places) + 1] = missing
            places += range(start, start := start + 1 + column.flags_missing)
        return entries, places


def _as_csr(entries: Array, places: list[Any], width: int) -> Any:
    from scipy.sparse import csr_array

    each, count = entries.shape
    index = np.stack(np.broadcast_arrays(entries[0], *places)[1:], 1, dtype=np.int32)
    starts = np.arange(0, entries.size + 1, each, dtype=np.int32)
    matrix = csr_array((entries.T.ravel(), index.ravel(), starts), shape=(count, width))
    matrix.eliminate_zeros()
    return matrix


@dataclass(frozen=True, eq=False)
class IndexedEncoding:
    """The encoding of a LIBSVM file: an input for each index that the training rows use.

    Sparse features are divided by their largest size and not centred, so zeros stay zeros.
    """

    indices: Array
    centre: Array
    scale: Array
    sparse: bool
    named, marks = False, ""

    @classmethod
    def learn(cls, table: Table, rows: Rows, scaled: bool) -> Self:
        matrix = table.matrix if rows is None else table.matrix[rows]
        indices = _distinct(matrix)
        count = len(indices)
        sparse = _sparse(count, matrix.nnz / matrix.shape[0])
        centre, scale = np.zeros(count), np.zeros(count)
        if scaled and count:
            matrix = cls(indices, centre, scale + 1, sparse).inputs(matrix, None, np.float64)
            if sparse:
                np.maximum.at(scale, matrix.indices, np.abs(matrix.data))
            else:
                centre, scale = matrix.mean(0), matrix.std(0) * (np.ptp(matrix, 0) > 0)
        return cls(indices, centre, np.where(scale > 0, scale, 1), sparse)

    @cached_property
    def names(self) -> list[str]:
        return [f"x{index}" for index in self.indices.tolist()]

    @property
    def columns(self) -> tuple[Column, ...]:
        """A summary, in the terms of a table."""
        span = f"{counted(len(self.indices), 'feature')}{', kept sparse' * self.sparse}"
        span += ", scaled" if (self.scale != 1).any() or self.centre.any() else ""
        return Column("label", "target"), Column("features", "number", span)

    def locate(self, table: Table, notes: list[str]) -> dict[str, int]:
        if table.matrix is None:
            raise ValueError(f"{table.source} is not a LIBSVM file, which is what the model reads")
        if len(new := np.setdiff1d(_distinct(table.matrix), self.indices, assume_unique=True)):
            notes.append(f"Ignored {counted(len(new), 'unseen feature')}: {some(new.tolist())}.")
        return {"label": 0}

    def values(self, table: Table, places: dict[str, int], notes: list[str]) -> Any:
        return table.matrix

    def inputs(self, values: Any, rows: Rows, dtype: Any) -> Any:
        from scipy.sparse import csr_array

        matrix, width = values if rows is None else values[rows], len(self.indices)
        old, new = self.indices, np.arange(width, dtype=np.int32)
        if old[-1] < matrix.nnz:  # a look-up table is quicker than a search, and here no larger
            lookup = np.zeros(old[-1] + 1, np.int32)
            lookup[old] = new
            places = lookup.take(matrix.indices, mode="clip")
        else:
            places = new.take(np.searchsorted(old, matrix.indices), mode="clip")
        data = (matrix.data / self.scale[places] * (old[places] == matrix.indices)).astype(dtype)
        starts = matrix.indptr.astype(np.int32 if matrix.nnz < 2**31 else np.int64)
        matrix = csr_array((data, places, starts), shape=(matrix.shape[0], width))
        matrix.eliminate_zeros()
        return (
            matrix if self.sparse else matrix.toarray() - (self.centre / self.scale).astype(dtype)
        )


def _distinct(matrix: Any) -> Array:
    """The indices that have a value other than zero."""
    return pl.Series(matrix.indices[matrix.data != 0]).unique().sort().to_numpy().astype(np.int64)


AnyEncoding = Encoding | IndexedEncoding


def in_file_units(encoding: AnyEncoding, weight: Array, bias: Array) -> tuple[Array, Array]:
    """Weights (out, in) and biases (out,) that give the same sums from unscaled values."""
    raw = weight / encoding.scale
    return raw, bias - raw @ encoding.centre
