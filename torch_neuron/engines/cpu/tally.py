"""The tally of recorded rows, with the rows in the vector lanes."""

from typing import Any

from torch_neuron.engines.contract import DELTA, ERROR, LOSS, MISTAKES, UPDATES
from torch_neuron.engines.cpu.simd import fill, lane_numbers, largest, load, load_part, total, where
from torch_neuron.engines.formulas import respond

# Bound for each build.
wide: Any = None
loss_of: Any = None
WIDTH = 8
SUPERVISED = True
STRETCH = 1024  # rows summed in the neuron's precision before the sum moves to float64


def tally_rows(
    seen: Any,
    n: int,
    importance: Any,
    bands: Any,
    gain: float,
    margin: float,
    classes: bool,
    middle: float,
    tally: Any,
) -> None:
    """Add the first n rows of each (epoch, trial) of `seen` to `tally`."""
    for epoch in range(tally.shape[0]):
        for trial in range(tally.shape[1]):
            figures = tally[epoch, trial]
            for opening in range(0, n, STRETCH):
                loss = error = worst = mistakes = updates = wide()
                for k in range(opening, min(opening + STRETCH, n), WIDTH):
                    row_loss = row_error = row_delta = wrong = top_t = wide()
                    top_z = fill(loss, -1e308)
                    for out in range(seen.z.shape[2]):
                        z = load(loss, seen.z, (epoch, trial, out, k))
                        t = load(loss, seen.t, (epoch, out, k))
                        y, aim, delta = respond(z, t, gain, fill(z, bands[trial, out]), margin)
                        t = t if SUPERVISED else y
                        row_loss += loss_of(aim, y, z, gain, margin)
                        row_error = where(abs(t - y) > row_error, abs(t - y), row_error)
                        row_delta = where(abs(delta) > row_delta, abs(delta), row_delta)
                        wrong = where((y > middle) ^ (t > middle), 1.0, wrong)
                        top_t, top_z = where(z > top_z, t, top_t), where(z > top_z, z, top_z)
                    if classes:
                        wrong = where(top_t < 1, fill(loss, 1), 0.0)
                    weight = where(lane_numbers(loss) < n - k, fill(loss, 1), 0.0)
                    if importance.size:
                        weight = load_part(loss, importance, (epoch, k))
                    counts = weight > 0
                    loss += where(counts, weight * row_loss, 0.0)
                    error = where(counts & (row_error > error), row_error, error)
                    worst = where(counts & (row_delta > worst), row_delta, worst)
                    mistakes += where(counts, wrong, 0.0)
                    updates = where(counts & (row_delta > 0), updates + 1, updates)
                figures[LOSS] += total(loss)
                figures[ERROR] = max(figures[ERROR], largest(error))
                figures[DELTA] = max(figures[DELTA], largest(worst))
                figures[MISTAKES] += total(mistakes)
                figures[UPDATES] += total(updates)
