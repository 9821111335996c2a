"""The encoding of a LIBSVM file, whose features have indices and no names."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torch_neuron.checks import counted
from torch_neuron.tables.columns import Column, Positions
from torch_neuron.tables.fork import check_polars_works
from torch_neuron.tables.table import Table, some

Array = NDArray[Any]
WIDE = 64  # with more inputs than this, a matrix that is mostly zeros is kept sparse


def is_worth_sparse(width: int, entries_per_row: float) -> bool:
    return width > WIDE and entries_per_row < width / 4


@dataclass(frozen=True, eq=False)
class IndexedEncoding:
    """An input for each index that the training rows use.

    Sparse features are divided by their largest size and not centred, so zeros stay zeros.
    """

    indices: Array
    centre: Array
    scale: Array
    sparse: bool
    scaled: bool  # False under --no-scale
    named = False
    marks = ""

    @classmethod
    def learn(cls, table: Table, rows: Positions, scaled: bool) -> Self:
        matrix = table.matrix if rows is None else table.matrix[rows]
        indices = _used_indices(matrix)
        width = len(indices)
        sparse = is_worth_sparse(width, matrix.nnz / matrix.shape[0])
        unscaled = cls(indices, np.zeros(width), np.ones(width), sparse, scaled=False)
        if not scaled or width == 0:
            return unscaled
        values = unscaled.inputs(matrix, None, np.float64)
        if sparse:
            centre, scale = np.zeros(width), np.zeros(width)
            np.maximum.at(scale, values.indices, np.abs(values.data))
        else:
            centre, scale = values.mean(axis=0), values.std(axis=0)
            scale[np.ptp(values, axis=0) == 0] = 0  # or rounding would give a constant a spread
        scale[scale == 0] = 1
        return cls(indices, centre, scale, sparse, scaled=True)

    @cached_property
    def names(self) -> list[str]:
        return [f"x{index}" for index in self.indices.tolist()]

    @property
    def columns(self) -> tuple[Column, ...]:
        """A summary, in the terms of a table."""
        remark = counted(len(self.indices), "feature")
        if self.sparse:
            remark += ", kept sparse"
        if self.scaled:
            remark += ", scaled"
        return Column("label", "target"), Column("features", "number", remark)

    def locate(self, table: Table, notes: list[str], copied: Sequence[str] = ()) -> dict[str, int]:
        if table.matrix is None:
            raise ValueError(f"{table.source} is not a LIBSVM file, which is what the model reads")
        unseen = np.setdiff1d(_used_indices(table.matrix), self.indices, assume_unique=True)
        if len(unseen):
            count = counted(len(unseen), "unseen feature")
            notes.append(f"Ignored {count}: {some(unseen.tolist())}.")
        return {"label": 0}

    def values(self, table: Table, places: dict[str, int], notes: list[str]) -> Any:
        return table.matrix

    def inputs(self, values: Any, rows: Positions, dtype: Any) -> Any:
        """The matrix of inputs for `rows`, as CSR if it is sparse."""
        from scipy.sparse import csr_array

        matrix = values if rows is None else values[rows]
        places = self._places(matrix.indices)
        entries = (matrix.data / self.scale[places]).astype(dtype, copy=False)
        entries[self.indices[places] != matrix.indices] = 0  # features that training never saw
        starts = matrix.indptr.astype(np.int32 if matrix.nnz < 2**31 else np.int64)
        inputs = csr_array((entries, places, starts), shape=(matrix.shape[0], len(self.indices)))
        inputs.eliminate_zeros()
        if self.sparse:
            return inputs
        return inputs.toarray() - (self.centre / self.scale).astype(dtype)

    def _places(self, indices: Array) -> Array:
        """The input that each of a file's indices becomes. An unseen index gets any."""
        positions = np.arange(len(self.indices), dtype=np.int32)
        largest = self.indices[-1]
        if largest >= len(indices):
            return positions.take(np.searchsorted(self.indices, indices), mode="clip")
        # A look-up table is quicker than a search, and here it is no larger than the data.
        lookup = np.zeros(largest + 1, np.int32)
        lookup[self.indices] = positions
        return lookup.take(indices, mode="clip")


def _used_indices(matrix: Any) -> Array:
    """The indices that have a value other than zero, in order."""
    check_polars_works()
    indices = pl.Series(matrix.indices[matrix.data != 0])
    return indices.unique().sort().to_numpy().astype(np.int64)
