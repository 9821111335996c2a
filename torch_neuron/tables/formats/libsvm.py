"""Reads LIBSVM's sparse text format: a label, then index:value pairs."""

import io
import re

import numpy as np
import polars as pl

from torch_neuron.tables.cells import LARGEST, MISSING
from torch_neuron.tables.table import Table, quoted

BLOCK = 1 << 22  # bytes parsed at a time
LARGEST_INDEX = 2**31 - 2
LINE = re.compile(rb"([^\s,;:]+(,[-+]?\d+)*)?(\s+qid:\d+)?((^|\s+)\d+:[-+.\w]+)*")
LABEL = r"^([^\s:]+)(?:\s|$)"


def is_libsvm(text: bytes) -> bool:
    """Whether most of the first lines have this form, and some have a pair."""
    lines = []
    for line in text[: 1 << 16].splitlines()[:50]:
        line = line.partition(b"#")[0].strip()
        if len(line) > 200:  # its start is enough
            line = line[:200].rpartition(b" ")[0]
        if line:
            lines.append(line)
    if not lines:
        return False
    # A header above one column of labels and one of times, such as 12:30, is a table.
    if b":" not in lines[0] and len(lines[0].split()) > 1:
        return False
    fitting = [line for line in lines if LINE.fullmatch(line)]
    return len(fitting) > len(lines) / 2 and any(b":" in line for line in fitting)


def read_libsvm(source: str, text: bytes) -> Table:
    from scipy.sparse import csr_array

    stream = io.TextIOWrapper(io.BytesIO(text), "utf-8")
    first_line = 1
    row_blocks, pair_blocks = [], []
    while lines := stream.readlines(BLOCK):
        rows = _split(source, lines, first_line)
        pair_blocks.append(_pairs(source, rows))
        row_blocks.append(rows.drop("pair"))
        first_line += len(lines)
    rows, pairs = pl.concat(row_blocks), pl.concat(pair_blocks)

    ends = rows["count"].to_numpy().cumsum(dtype=np.int64)
    starts = np.concatenate([[0], ends])
    values = pairs["value"].to_numpy(writable=True)
    indices = pairs["index"].to_numpy(writable=True)
    matrix = csr_array((values, indices, starts), shape=(len(rows), LARGEST_INDEX + 1))
    matrix.sort_indices()
    lines_of_rows = rows["line"].to_numpy()
    table = Table(source, ["label"], [rows["label"]], lines_of_rows, named=False, matrix=matrix)
    if not matrix.has_canonical_format:
        row_of_pair = np.repeat(np.arange(len(rows)), np.diff(starts))
        is_repeated = (np.diff(matrix.indices) == 0) & (np.diff(row_of_pair) == 0)
        at = is_repeated.argmax()
        raise ValueError(f"{table.place(row_of_pair[at])} has index {matrix.indices[at]} twice")
    return table


def _split(source: str, lines: list[str], first_line: int) -> pl.DataFrame:
    """For each line that holds a row: its number, its label, and its pairs as text."""
    text = pl.col("text")
    frame = pl.DataFrame({"text": lines}).with_row_index("line", first_line)
    frame = frame.with_columns(text.str.replace(r"(?s)#.*", "").str.strip_chars())
    frame = frame.filter(text != "")
    after_label = text.str.replace(LABEL, "").str.replace(r"^\s*qid:\d+", "")
    rows = frame.select(
        "line",
        label=text.str.extract(LABEL).replace(list(MISSING), None),
        pair=after_label.str.extract_all(r"\S+"),
    )
    several = rows.filter(pl.col("label").str.contains(",", literal=True))
    if len(several):
        raise ValueError(
            f"{source}, line {several['line'][0]} has several labels, "
            f"{quoted(several['label'][0])}, but a table has one target; keep one label a row, "
            "and write any decimals with a point"
        )
    return rows.with_columns(count=pl.col("pair").list.len())


def _pairs(source: str, rows: pl.DataFrame) -> pl.DataFrame:
    """The index and the value of every pair, in order. A faulty pair is refused."""
    pairs = rows.filter(pl.col("count") > 0).select("line", "pair").explode("pair")
    halves = pl.col("pair").str.splitn(":", 2).struct
    pairs = pairs.with_columns(
        index=halves[0].cast(pl.Int32, strict=False),
        value=halves[1].cast(pl.Float64, strict=False),
    )
    is_valid = pl.col("index").is_between(0, LARGEST_INDEX) & (pl.col("value").abs() <= LARGEST)
    faulty = pairs.filter(~is_valid.fill_null(False))
    if len(faulty):
        raise ValueError(
            f"{source}, line {faulty['line'][0]}: {quoted(faulty['pair'][0])} is not index:value, "
            f"with an index up to {LARGEST_INDEX:,} and a finite value"
        )
    return pairs.select("index", "value")
