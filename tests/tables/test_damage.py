"""Whatever a file holds, reading it gives a table or a ValueError, within bounded memory."""

import bz2
import gzip
import io
import lzma
import random
import re
import struct
import sys
import zipfile

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.common import output_of
from tests.tables.common import CLEAN, ROWS, SAMPLES, saved_by, workbook, write, zipped
from torch_neuron import load_dataset
from torch_neuron.tables import files
from torch_neuron.tables.read import read_grid
from torch_neuron.tables.schema import Schema

PIECES = [
    *(bytes([byte]) for byte in b"\0\xff\x7f\"'\n\r,;\t #%{}[]:?-.e@\\=<>"),
    *(b"1e999", b"9" * 30, b"9" * 5000, b"NaN", b"inf", b"null", b"true", b"\\ud800", b"\xff" * 4),
    *(b"31.12.2024", b"2024-02-30", b"1:30:00", b"5 kg", b"date", b"string", b"XFD1048576"),
    *(text.encode() for text in ("²", "٣", "\u2028", "\x85", "\ufeff", "−", "€", "İ")),
]


def damaged(content, chance):
    """The content with a few of its bytes changed, cut, repeated or added to."""
    if content.startswith(b"PK") and chance.random() < 0.8:  # or the checksum would catch it all
        archive = zipfile.ZipFile(io.BytesIO(content))
        parts = {name: archive.read(name) for name in archive.namelist()}
        name = chance.choice([*parts, *(name for name in parts if "sheet1" in name for _ in "123")])
        return zipped(parts | {name: damaged(parts[name], chance)})
    content = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, piece = chance.randrange(len(content) + 1), chance.choice(PIECES)
        span = slice(at, at + chance.choice([1, 1, 3, 20]))
        word = chance.choice(list(re.finditer(rb"[\w.]+|$", bytes(content))))
        place, new = chance.choice(
            [
                (slice(at, at + 1), chance.randbytes(1)),
                (slice(at, at + len(piece)), piece),
                (slice(at, at), piece),
                (slice(*word.span()), piece),
                (span, b""),
                (span, content[span] * 3),
            ]
        )
        content[place] = new
    return bytes(content)


def read_in_every_way(content, schema):
    """How many of the ways gave a result. Any error but a ValueError that names the file fails."""

    def predict(data):
        table, places, notes = schema.read(data)
        schema.encoding.inputs(schema.encoding.values(table, places, notes), None, float)

    results = 0
    for way in (lambda data: load_dataset(data).encode(), predict, schema.read_labelled, read_grid):
        try:
            way(io.BytesIO(content))
            results += 1
        except ValueError as error:
            assert "the open file" in str(error)
    return results


@pytest.mark.parametrize("form", SAMPLES)
def test_a_damaged_file_gives_a_table_or_a_message(form):
    rows = load_dataset(io.BytesIO(SAMPLES[form])).encode()
    schema, chance = Schema(rows.encoding, rows.target, ()), random.Random(0)
    results = {read_in_every_way(damaged(SAMPLES[form], chance), schema) for _ in range(40)}
    assert len(results) > 1  # some of the damage was fatal, and some was not


@pytest.mark.parametrize("start", ["", "1."])
def test_a_very_long_run_of_digits_does_not_stall_a_pattern(start):
    word = start + "9" * 300_000 + "x"
    assert load_dataset({"x": [1, 2], "y": [word, "b"]}).target.labels == (word, "b")


def understated(content):
    """A zip archive whose directory says that its last member has 100 bytes."""
    at = content.rindex(b"PK\x01\x02") + 24
    return content[:at] + struct.pack("<I", 100) + content[at + 4 :]


LONG = CLEAN.encode() + b"1,red,no\n" * 300_000
ZEROS = np.zeros(600_000, np.uint8)
HUGE = {
    "gzip": lambda: gzip.compress(LONG),
    "bz2": lambda: bz2.compress(LONG[:90_000]) * 30,
    "xz": lambda: lzma.compress(LONG, preset=1),
    "zip": lambda: zipped({"t.csv": LONG}),
    "npz": lambda: saved_by(np.savez_compressed, x=ZEROS * 1.0, y=ZEROS),
    "npz of small cells": lambda: saved_by(
        np.savez_compressed, x=ZEROS[:400_000], y=ZEROS[:400_000]
    ),
    "parquet rows": lambda: saved_by(pl.DataFrame({"x": ZEROS, "y": ZEROS}).write_parquet),
    "parquet text": lambda: saved_by(
        pl.DataFrame({"x": ["a" * 3_000_000]}).write_parquet, statistics=False
    ),
    "parquet repeats": lambda: saved_by(
        lambda stream: pq.write_table(pa.table({"x": ["a" * 9000] * 900}), stream)
    ),
    "xlsx repeats": lambda: workbook(Data=[["a" * 30_000] * 20] * 20),
    "xlsx corners": lambda: workbook(Data=[{16_000: 1}, *[[1]] * 200]),
    "sparse arff": lambda: (
        "@relation r\n"
        + "".join(f"@attribute a{j} real\n" for j in range(3000))
        + "@data\n"
        + "{}\n" * 9000
    ),
    "sparse json": lambda: "".join(f'{{"{j}":1}}\n' for j in range(2000)),
}


@pytest.mark.parametrize("form", HUGE)
def test_a_small_file_that_unpacks_past_the_limit_is_refused(form, monkeypatch):
    monkeypatch.setattr(files, "MOST_UNPACKED", 1_000_000)
    with pytest.raises(ValueError, match="too large when unpacked; the limit is 1 MB or 200 times"):
        load_dataset(write(HUGE[form]()))


def test_a_large_file_that_packs_as_tables_do_is_read(monkeypatch):
    monkeypatch.setattr(files, "MOST_UNPACKED", 100)
    frame = pl.DataFrame(np.random.default_rng(0).integers(0, 2, (5000, 5)))
    for content in (gzip.compress(frame.write_csv().encode()), saved_by(frame.write_parquet)):
        assert len(load_dataset(write(content)).table) == 5000
    assert len(load_dataset(write(workbook(Data=ROWS))).table) == 4


def test_a_zip_archive_cannot_understate_its_size():
    with pytest.raises(ValueError, match="damaged"):
        load_dataset(write(understated(zipped({"t.csv": LONG}))))


@pytest.mark.skipif(sys.platform != "linux", reason="it measures memory as Linux reports it")
def test_ten_gigabytes_in_a_small_file_are_refused_in_little_memory():
    write(gzip.compress(b"0,1\n" * 2_500_000) * 1000)
    code = """
import re
from torch_neuron import load_dataset
try:
    load_dataset("t.csv")
except ValueError as error:
    status = open("/proc/self/status").read()
    print("too large" in str(error), re.search("VmHWM:(.*)kB", status)[1])
"""
    refused, kilobytes = output_of(code).split()
    assert refused == "True" and int(kilobytes) < 700_000
