"""The two matrix products that batches need, on matrices in a loop's working memory.

A matrix is given as (start, stride): its row i begins at start + i·stride. Each product keeps a
small tile of results in registers, so that every value that it loads is used several times.
"""

from typing import Any

from torch_neuron.engines.cpu.access import add_to, cell, load, store
from torch_neuron.engines.cpu.params import subroutine
from torch_neuron.engines.cpu.simd import fill, four_totals, join, repeat, split, transpose

# Set for each build.
vector: Any = None
register: Any = None
four: Any = None  # It gives a vector of four lanes.
WIDTH = REGISTER_WIDTH = 8
TILE = 4  # There are registers for 4·TILE sums: it is 4 with AVX-512, and otherwise 2.


@subroutine
def add_product(memory: Any, out: Any, a: Any, b: Any, shape: Any) -> None:
    """out += a·b, for a `shape` of (rows of out, terms of each sum, columns of out)."""
    _add_product(memory, out, (a[0], a[1], 1), b, shape)


@subroutine
def add_transposed_product(memory: Any, out: Any, a: Any, b: Any, shape: Any) -> None:
    """out += aᵀ·b."""
    _add_product(memory, out, (a[0], 1, a[1]), b, shape)


def _add_product(memory: Any, out: Any, a: Any, b: Any, shape: Any) -> None:
    """Here `a` is (start, the stride between its rows, the step along a row)."""
    rows, terms, columns = shape
    start, stride, step = a
    for column in range(0, columns, WIDTH):
        values = b[0] + column, b[1]
        i = 0
        while i < rows:
            results = out[0] + i * out[1] + column, out[1]
            factors = start + i * stride, stride, step
            if TILE == 4 and i + 8 <= rows:
                _add_rows(memory, results, factors, values, terms, 8)
                i += 8
            elif i + 4 <= rows:
                _add_rows(memory, results, factors, values, terms, 4)
                i += 4
            else:
                _add_one_row(memory, results[0], factors[0], step, values, terms)
                i += 1


def _add_rows(memory: Any, out: Any, a: Any, b: Any, terms: int, rows: int) -> None:
    """Eight rows, or four, in which case the compiler drops the lower sums."""
    start, stride, step = a
    upper = lower = join(vector(), vector(), vector(), vector())
    for k in range(terms):
        values = repeat(upper, load(vector(), memory, b[0] + k * b[1]))
        upper += _four_cells(memory, start + k * step, stride) * values
        lower += _four_cells(memory, start + k * step + 4 * stride, stride) * values
    _add_to_four_rows(memory, out[0], out[1], upper)
    if rows == 8:
        _add_to_four_rows(memory, out[0] + 4 * out[1], out[1], lower)


def _four_cells(memory: Any, at: int, stride: int) -> Any:
    """A cell from each of four rows, each spread over a vector."""
    return join(
        fill(vector(), cell(memory, at)),
        fill(vector(), cell(memory, at + stride)),
        fill(vector(), cell(memory, at + 2 * stride)),
        fill(vector(), cell(memory, at + 3 * stride)),
    )


def _add_to_four_rows(memory: Any, at: int, stride: int, joined: Any) -> None:
    parts = split(joined)
    for k in range(4):
        add_to(memory, at + k * stride, parts[k])


def _add_one_row(memory: Any, out: int, a: int, a_step: int, b: Any, terms: int) -> None:
    """Three sums take turns, so that none waits for its last addition."""
    first = second = third = vector()
    for k in range(terms):
        term = cell(memory, a + k * a_step) * load(first, memory, b[0] + k * b[1])
        first, second, third = second, third, first + term
    add_to(memory, out, first + second + third)


@subroutine
def add_dots(memory: Any, out: Any, a: Any, b: Any, shape: Any) -> None:
    """out[i, r] += b[i, :]·a[r, :], for a `shape` of (rows of b, rows of a, their length).

    The rows of `a` are taken four at a time, and all rows are read to the end of a register.
    """
    b_rows, a_rows, length = shape
    for r in range(0, a_rows, 4):
        for i in range(0, b_rows - TILE + 1, TILE):
            _dot_tile(memory, out, a, b, i, r, length, TILE)
        for i in range(b_rows - b_rows % TILE, b_rows):
            _dot_tile(memory, out, a, b, i, r, length, 1)


@subroutine
def copy_transposed(memory: Any, out: Any, a: Any, rows: int, columns: int) -> None:
    """out[j, r] = a[r, j], four rows and four columns at a time."""
    for r in range(0, rows, 4):
        for j in range(0, columns, 4):
            square = transpose(four_rows(four(), memory, a[0] + r * a[1] + j, a[1]))
            for k in range(4):
                store(memory, out[0] + (j + k) * out[1] + r, square[k])


def four_rows(like: Any, memory: Any, at: int, stride: int) -> Any:
    """A vector from each of four rows, joined."""
    return join(
        load(like, memory, at),
        load(like, memory, at + stride),
        load(like, memory, at + 2 * stride),
        load(like, memory, at + 3 * stride),
    )


def _dot_tile(
    memory: Any, out: Any, a: Any, b: Any, i: int, r: int, length: int, rows: int
) -> None:
    """With fewer than four `rows` of b, the compiler drops the sums that are not stored."""
    first = second = third = fourth = join(register(), register(), register(), register())
    a_at, b_at, b_stride = a[0] + r * a[1], b[0] + i * b[1], b[1]
    for j in range(0, length, REGISTER_WIDTH):
        values = four_rows(register(), memory, a_at + j, a[1])
        first += values * repeat(values, load(register(), memory, b_at + j))
        second += values * repeat(values, load(register(), memory, b_at + b_stride + j))
        third += values * repeat(values, load(register(), memory, b_at + 2 * b_stride + j))
        fourth += values * repeat(values, load(register(), memory, b_at + 3 * b_stride + j))
    at = out[0] + i * out[1] + r
    add_to(memory, at, four_totals(first))
    if rows > 1:
        add_to(memory, at + out[1], four_totals(second))
    if rows > 2:
        add_to(memory, at + 2 * out[1], four_totals(third))
        add_to(memory, at + 3 * out[1], four_totals(fourth))
