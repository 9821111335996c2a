"""Reads the user's rows. Dense inputs are an array, and sparse ones (values, columns, starts)."""

from typing import Any

from torch_neuron.engines.cpu.access import cell, cells_a_line, load, load_part, prefetch, store
from torch_neuron.engines.cpu.simd import join, total

# Set for each build.
register: Any = None
REGISTER_WIDTH = 8
SPARSE = False

MOST_LINES = 64  # Past this many cache lines of a row, the processor fetches ahead by itself.


def copy_row(memory: Any, at: int, x: Any, row: int, soon: int) -> None:
    """Copy a dense row into memory, with zeros to the end of its last register.

    The row that comes `soon` is asked for bit by bit. Asking for all of it at once would stall.
    """
    whole = x.shape[1] - x.shape[1] % REGISTER_WIDTH
    for j in range(0, whole, REGISTER_WIDTH):
        prefetch(x, (soon, j))
        store(memory, at + j, load(register(), x, (row, j)))
    if whole < x.shape[1]:
        prefetch(x, (soon, whole))
        store(memory, at + whole, load_part(register(), x, (row, whole)))
    prefetch(x, (soon, x.shape[1] - 1))


def four_from(rows: Any, k: int) -> Any:
    """Four of `rows`, from the kth on. The last one stands in for any that are missing."""
    last = len(rows) - 1
    return (
        cell(rows, min(k, last)),
        cell(rows, min(k + 1, last)),
        cell(rows, min(k + 2, last)),
        cell(rows, min(k + 3, last)),
    )


def load_four_rows(like: Any, x: Any, rows: Any, j: int) -> Any:
    """A vector from column j on of each of four dense rows, joined."""
    return join(
        load_part(like, x, (rows[0], j)),
        load_part(like, x, (rows[1], j)),
        load_part(like, x, (rows[2], j)),
        load_part(like, x, (rows[3], j)),
    )


def prefetch_row(x: Any, row: int) -> None:
    line = cells_a_line(x)
    for j in range(0, min(x.shape[1], MOST_LINES * line), line):
        prefetch(x, (row, j))
    prefetch(x, (row, x.shape[1] - 1))


def sparse_dot(x: Any, row: int, memory: Any, w: int, step: int) -> Any:
    """w·x for a sparse row, where the weights start at `w` and lie `step` apart."""
    values, columns, starts = x
    entry, end = cell(starts, row), cell(starts, row + 1)
    even = odd = memory.dtype.type(0)  # With two sums, neither waits for the other.
    while entry + 8 <= end:
        for k in range(entry, entry + 8, 2):
            even += cell(memory, w + step * cell(columns, k)) * cell(values, k)
            odd += cell(memory, w + step * cell(columns, k + 1)) * cell(values, k + 1)
        entry += 8
    for k in range(entry, end):
        even += cell(memory, w + step * cell(columns, k)) * cell(values, k)
    return even + odd


def prefetch_sparse_row(x: Any, row: int) -> None:
    values, columns, starts = x
    first = cell(starts, row)
    for entry in range(first, min(cell(starts, row + 1) + 7, first + 8 * MOST_LINES), 8):
        prefetch(values, entry)
        prefetch(columns, entry)


def gather(x: Any, rows: Any, into: Any) -> None:
    """Copy these dense rows in their order, asking for each a few kilobytes before its turn."""
    ahead = max(2, min(48, 96 * cells_a_line(x) // x.shape[1]))
    for k in range(len(rows)):
        prefetch_row(x, cell(rows, min(k + ahead, len(rows) - 1)))
        row, copy = x[rows[k]], into[k]
        for j in range(x.shape[1]):
            copy[j] = row[j]


def largest_square(x: Any, first: int, last: int) -> Any:
    """The largest ‖x‖² of these rows. It is NaN if one of them is."""
    largest = spoilt = total(register())
    for row in range(first, last):
        cells = x[0][x[2][row] : x[2][row + 1]] if SPARSE else x[row]
        whole = len(cells) - len(cells) % REGISTER_WIDTH
        rest = load_part(register(), cells, whole)
        squares = rest * rest
        for j in range(0, whole, REGISTER_WIDTH):
            part = load(squares, cells, j)
            squares += part * part
        prefetch(cells, 32 * cells_a_line(cells))
        square = total(squares)
        largest = max(largest, square)
        spoilt += square - square
    return largest + spoilt
