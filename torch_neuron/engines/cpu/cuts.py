"""Cuts long work into short calls of a loop, because Python sees Ctrl-C only between calls.

Where work is cut affects rounding, so that depends on the shapes of the job alone, and never on the
clock or the number of threads. Work is counted as parameters times rows.
"""

import math
from typing import NamedTuple

from torch_neuron.engines.contract import Data, Job
from torch_neuron.engines.cpu import loops
from torch_neuron.engines.cpu.layout import round_up

CALL = 1 << 28  # The work in one call of a loop.
WORTH_A_THREAD = 1 << 22
RECORD = 1 << 17  # The values of z that a call records. So few stay in the cache.
GATHERED = 1 << 22  # The bytes of shuffled rows that are gathered at a time.
SWEEP_PARAMS = 1 << 15  # About half of the parameters that a sweep trains in one call.


class Span(NamedTuple):
    """The part of some epochs that one call trains: several short epochs, or part of a long one."""

    epochs: slice
    rows: slice


def row_work(job: Job, data: Data) -> int:
    """The work of one trial on one row. A sparse entry costs about four dense ones."""
    first = job.layers[0]
    entries = 4 * data.inputs.nnz // data.rows if data.sparse else first.inputs
    return int(entries + 32) * first.outputs + job.size - first.size


def spans(job: Job, epochs: int, n: int, trials: int) -> list[Span]:
    """The calls that train so many trials for so many epochs of n rows."""
    data, work = job.data, row_work(job, job.data)
    together = max(1, min(job.trials, SWEEP_PARAMS // job.size))
    rows = min(CALL // (work * together), max(1024, RECORD // job.last.outputs))
    if loops.gathers(job):
        rows = min(rows, GATHERED * data.rows // data.inputs.nbytes, data.rows // 40)
    rows = max(1, rows // job.batch_size) * job.batch_size
    if n > rows:
        starts = [(epoch, start) for epoch in range(epochs) for start in range(0, n, rows)]
        return [Span(slice(e, e + 1), slice(start, start + rows)) for e, start in starts]
    step = max(1, rows // n if job.history else CALL // (work * n * trials))
    return [Span(slice(e, min(e + step, epochs)), slice(n)) for e in range(0, epochs, step)]


def parts(job: Job, data: Data) -> list[range]:
    """The rows in parts that threads can score, of which there are one or an even number."""
    work = row_work(job, data) * data.rows
    count = 1 if work < WORTH_A_THREAD else round_up(math.ceil(4 * work / CALL), 2)
    size = round_up(math.ceil(data.rows / count), loops.BLOCK)
    return [range(start, min(start + size, data.rows)) for start in range(0, data.rows, size)]
