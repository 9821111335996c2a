"""What the tests of reading share."""

from pathlib import Path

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
