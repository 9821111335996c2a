"""The two matrix products that batches need, on matrices in a loop's working memory.

A matrix is given as (start, stride): its row i begins at start + i·stride. Each product keeps a
small tile of results in registers, so that every value that it loads is used several times.
"""

from typing import Any

from torch_neuron.engines.cpu.access import add_to, cell, load, store
from torch_neuron.engines.cpu.params import subroutine
from torch_neuron.engines.cpu.simd import four_totals, join, repeat, transpose

# Set for each build.
vector: Any = None
register: Any = None
four: Any = None  # It gives a vector of four lanes.
WIDTH = REGISTER_WIDTH = 8
TILE = 4  # The rows of `b` that `add_dots` has the registers for: 4 or 2.


@subroutine
def add_product(memory: Any, out: Any, a: Any, a_step: int, b: Any, shape: Any) -> None:
    """out[i, :] += Σ a[i, k]·b[k, :], for a `shape` of (rows of out, terms, columns of out).

    Along a row of `a` the values lie `a_step` apart, so it may be a transposed matrix.
    """
    rows, terms, columns = shape
    for column in range(0, columns, WIDTH):
        values = b[0] + column, b[1]
        for i in range(0, rows - 3, 4):
            results, factors = (out[0] + i * out[1] + column, out[1]), (a[0] + i * a[1], a[1])
            _add_four_rows(memory, results, factors, a_step, values, terms)
        for i in range(rows - rows % 4, rows):
            _add_one_row(
                memory, out[0] + i * out[1] + column, a[0] + i * a[1], a_step, values, terms
            )


def _add_four_rows(memory: Any, out: Any, a: Any, a_step: int, b: Any, terms: int) -> None:
    first = second = third = fourth = vector()
    a_at, a_stride = a
    for k in range(terms):
        values = load(first, memory, b[0] + k * b[1])
        first += cell(memory, a_at) * values
        second += cell(memory, a_at + a_stride) * values
        third += cell(memory, a_at + 2 * a_stride) * values
        fourth += cell(memory, a_at + 3 * a_stride) * values
        a_at += a_step
    add_to(memory, out[0], first)
    add_to(memory, out[0] + out[1], second)
    add_to(memory, out[0] + 2 * out[1], third)
    add_to(memory, out[0] + 3 * out[1], fourth)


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
