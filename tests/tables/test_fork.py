"""A forked child reads tables, or says at once why it cannot. It never hangs."""

import os

import pytest

from tests.common import output_of
from tests.tables.common import CLEAN, write

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
SCRIPT = """
import multiprocessing, polars
def work():
    from torch_neuron import load_dataset
    try:
        print(len(({work}).encode().lines))
    except RuntimeError as error:
        print(error)
{before}
child = multiprocessing.get_context("fork").Process(target=work)
child.start()
child.join(60)
child.kill()
"""
READ = 'load_dataset("t.csv")'
IMPORT = "from torch_neuron import load_dataset"


@pytest.mark.parametrize(
    ("before", "work", "printed"),
    [
        (IMPORT, READ, "4"),
        (f"{IMPORT}; {READ}", READ, 'get_context("spawn")'),
        (f"{IMPORT}; dataset = {READ}", "dataset", 'get_context("spawn")'),
        (f'{IMPORT}; dataset = load_dataset("t.csv", ignore="colour")', "dataset", "4"),
        ('polars.read_csv("t.csv")', READ, 'get_context("spawn")'),
    ],
    ids=[
        "nothing read",
        "a table read",
        "a dataset handed over",
        "one of plain numbers",
        "the user's own polars",
    ],
)
def test_what_the_parent_did_before_the_fork(before, work, printed):
    write(CLEAN)
    assert printed in output_of(SCRIPT.format(before=before, work=work))
