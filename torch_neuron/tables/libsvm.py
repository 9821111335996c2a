"""Reads LIBSVM's sparse text format: a label, then index:value pairs."""

import io
import re
from typing import Any

import numpy as np
import polars as pl

from torch_neuron.tables.cells import LARGEST, MISSING
from torch_neuron.tables.table import Table, quoted

BLOCK = 1 << 22  # bytes parsed at a time
LARGEST_INDEX = 2**31 - 2
LINE = re.compile(rb"([^\s,;:]+)?(\s+qid:\d+)?((^|\s+)\d+:[-+.\w]+)*")


def is_libsvm(data: bytes) -> bool:
    """Whether most of the first lines have this form, and some have a pair."""
    lines = [line.partition(b"#")[0].strip() for line in data[: 1 << 16].splitlines()[:50]]
    lines = [line[:200].rpartition(b" ")[0] if len(line) > 200 else line for line in lines if line]
    fits = [line for line in lines if LINE.fullmatch(line)]
    # A header above one column of labels and one of times, such as 12:30, is a table.
    headed = bool(lines) and b":" not in lines[0] and len(lines[0].split()) > 1
    return not headed and 2 * len(fits) > len(lines) and any(b":" in line for line in fits)


def read_libsvm(source: str, data: bytes) -> Table:
    from scipy.sparse import csr_array

    stream, first = io.TextIOWrapper(io.BytesIO(data), "utf-8"), 1
    rows, pairs = [], []
    while lines := stream.readlines(BLOCK):
        block = _parse(source, lines, first)
        rows.append(block[0])
        pairs.append(block[1])
        first += len(lines)
    row, pair = pl.concat(rows), pl.concat(pairs)
    starts = np.concatenate([[0], row["count"].to_numpy().cumsum(dtype=np.int64)])
    values, indices = (pair[name].to_numpy(writable=True) for name in ("value", "index"))
    matrix = csr_array((values, indices, starts), shape=(len(row), LARGEST_INDEX + 1))
    table = Table(source, ["label"], [row["label"]], row["line"].to_numpy(), False, matrix=matrix)
    matrix.sort_indices()
    if not matrix.has_canonical_format:
        owner = np.repeat(np.arange(len(row)), np.diff(starts))
        at = ((np.diff(matrix.indices) == 0) & (np.diff(owner) == 0)).argmax()
        raise ValueError(f"{table.place(owner[at])} has index {matrix.indices[at]} twice")
    return table


def _parse(source: str, lines: list[str], first: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    text: Any = pl.col("text")
    frame = pl.DataFrame({"text": lines}).with_row_index("line", first)
    frame = frame.with_columns(text.str.replace(r"(?s)#.*", "").str.strip_chars()).filter(
        text != ""
    )
    label = r"^([^\s:]+)(?:\s|$)"
    rest = text.str.replace(label, "").str.replace(r"^\s*qid:\d+", "")
    frame = frame.select(
        "line",
        label=text.str.extract(label).replace(list(MISSING), None),
        pair=rest.str.extract_all(r"\S+"),
    ).with_columns(count=pl.col("pair").list.len())
    halves = pl.col("pair").str.splitn(":", 2).struct
    pairs = frame.filter(pl.col("count") > 0).select("line", "pair").explode("pair")
    pairs = pairs.with_columns(
        index=halves[0].cast(pl.Int32, strict=False), value=halves[1].cast(pl.Float64, strict=False)
    )
    fine = pl.col("index").is_between(0, LARGEST_INDEX) & (pl.col("value").abs() <= LARGEST)
    if len(bad := pairs.filter(~fine.fill_null(False))):
        raise ValueError(
            f"{source}, line {bad['line'][0]}: {quoted(bad['pair'][0])} is not index:value, with "
            f"an index up to {LARGEST_INDEX:,} and a finite value"
        )
    return frame.drop("pair"), pairs.select("index", "value")
