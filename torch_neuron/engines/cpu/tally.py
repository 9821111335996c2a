"""The tally of recorded rows, with the rows in the vector lanes."""

from typing import Any

from torch_neuron.engines.contract import DELTA, ERROR, LOSS, MISTAKES, UPDATES
from torch_neuron.engines.cpu.simd import fill, largest, load_row, total, where
from torch_neuron.engines.formulas import respond

# Bound for each build.
wide: Any = None
loss_of: Any = None
WIDTH = 8
SUPERVISED = True
STRETCH = 1024  # rows summed in the neuron's precision before the sum moves to float64


def tally_rows(task: Any, seen: Any, classes: bool, middle: float, tally: Any) -> None:
    """Add each (epoch, trial) of `seen` to `tally`."""
    (epochs, trials, outputs), n = seen.z.shape[:3], seen.t.shape[2]
    weighted = task.importance.size > 0
    for record in range(epochs * trials):
        epoch, trial = divmod(record, trials)
        for opening in range(0, n, STRETCH):
            loss = error = worst = mistakes = updates = wide()
            for k in range(opening, min(opening + STRETCH, n), WIDTH):
                weight = load_row(loss, seen.importance, (epoch * weighted, k))
                row_loss = row_error = row_delta = wrong = top_t = wide()
                top_z = fill(loss, -1e308)
                for out in range(outputs):
                    z = load_row(loss, seen.z, (epoch, trial, out, k))
                    t = load_row(loss, seen.t, (epoch, out, k))
                    y, aim, delta = respond(
                        z, t, task.gain, fill(z, task.band[trial, out]), task.margin
                    )
                    t = t if SUPERVISED else y
                    row_loss += loss_of(aim, y, z, task.gain, task.margin)
                    row_error = where(abs(t - y) > row_error, abs(t - y), row_error)
                    row_delta = where(abs(delta) > row_delta, abs(delta), row_delta)
                    wrong = where((y > middle) ^ (t > middle), 1.0, wrong)
                    top_t, top_z = where(z > top_z, t, top_t), where(z > top_z, z, top_z)
                if classes:
                    wrong = where(top_t < 1, fill(loss, 1), 0.0)
                counts = weight > 0  # false past the last row too
                loss += weight * row_loss
                error = where(counts & (row_error > error), row_error, error)
                worst = where(counts & (row_delta > worst), row_delta, worst)
                mistakes += where(counts, wrong, 0.0)
                updates = where(counts & (row_delta > 0), updates + 1, updates)
            tally[epoch, trial, LOSS] += total(loss)
            tally[epoch, trial, ERROR] = max(tally[epoch, trial, ERROR], largest(error))
            tally[epoch, trial, DELTA] = max(tally[epoch, trial, DELTA], largest(worst))
            tally[epoch, trial, MISTAKES] += total(mistakes)
            tally[epoch, trial, UPDATES] += total(updates)
