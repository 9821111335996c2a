"""What the tests of reading share."""

import io
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd

from torch_neuron import load_dataset
from torch_neuron.tables.schema import Schema


def write(content, name="t.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def plain(data, **options):
    """All rows, with their numbers as the table has them."""
    return load_dataset(data, scale=False, **options).encode()


def read_like(training, data, **options):
    """The inputs that a model of the table `training` would get from `data`."""
    rows = plain(training, **options)
    table, places, notes = Schema(rows.encoding, rows.target, ()).read(data)
    return rows.encoding.inputs(rows.encoding.values(table, places, notes), None, float).tolist()


def zipped(parts):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return stream.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved_by(book.save)


def saved_by(save, *args, **options):
    save(stream := io.BytesIO(), *args, **options)
    return stream.getvalue()


# One small table, its inputs, and the table in each format.
CLEAN = "size,colour,label\n1.5,red,no\n-2.25,blue,yes\n1234.5,red,yes\n0.125,blue,no\n"
INPUTS = [[1.5, 0, 1], [-2.25, 1, 0], [1234.5, 0, 1], [0.125, 1, 0]]
FRAME = pd.read_csv(io.StringIO(CLEAN))
ROWS = [list(FRAME.columns), *FRAME.to_numpy().tolist()]
RECORDS = np.rec.fromrecords(ROWS[1:], names=ROWS[0])
ARFF_HEAD = """% made up
@relation sizes
@attribute size numeric
@attribute colour {red, blue}
@attribute label {yes, no}
@data
"""
SAMPLES = {
    "csv": CLEAN.encode(),
    "r": FRAME.set_axis(list("1234")).to_csv(sep=" ", index_label=False, quoting=2).encode(),
    "arff": (ARFF_HEAD + CLEAN.partition("\n")[2]).encode(),
    "json lines": FRAME.to_json(orient="records", lines=True).encode(),
    "json": FRAME.to_json(orient="records", indent=2).encode(),
    "libsvm": b"-1 1:1.5 3:1\n+1 1:-2.25 2:1\n+1 qid:7 1:1234.5 3:1 # a remark\n-1 1:0.125 2:1\n",
    "parquet": saved_by(FRAME.to_parquet, compression=None),
    "xlsx": workbook(Data=ROWS),
    "npy": saved_by(np.save, RECORDS),
    "npz": saved_by(np.savez_compressed, **{name: RECORDS[name] for name in ROWS[0]}),
}
