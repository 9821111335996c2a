"""What all compiled loops do with their parameters: load them, update them and save them."""

from typing import Any, NamedTuple, TypeVar

from torch_neuron.engines.cpu.access import add_to, load, store
from torch_neuron.engines.cpu.layout import CHANGE, INITIAL
from torch_neuron.engines.cpu.simd import fill, where
from torch_neuron.engines.reference import exact, update
from torch_neuron.tensors import Array
from torch_neuron.ties import without_residue

Function = TypeVar("Function")

# Set for each build.
register: Any = None  # It gives a vector of zeros that fills one register.
REGISTER_WIDTH = 8
MOMENTUM = DECAY = TIES = False  # Whether the job may have them.
TINY = 0.0  # A change this small is on its way to the subnormal numbers, which are slow.


class Task(NamedTuple):
    """What one call of a loop is to do."""

    layers: Array
    places: Array
    targets: Array  # It is empty if there are none, like `sample_weight` and `initial`.
    sample_weight: Array
    rows: Array  # These three are the fields of `Epochs`.
    order: Array
    lr_factor: Array
    rates: Array  # (3, trials): lr, momentum and weight decay.
    params: Array  # (trials, params), like the next two.
    change: Array
    initial: Array  # |w₀|.
    batch_size: int
    in_full: bool  # All metrics are wanted. If not, only whether an epoch had updates.
    input_size: float  # A bound on Σ|x| for every row.


class Result(NamedTuple):
    """The fields of `Trace`. A loop writes the first two and adds to the next two."""

    params: Array
    change: Array
    totals: Array  # It is empty unless the job averages.
    metrics: Array
    z: Array  # (epochs, out, rows): the last z of each row as it was met. Empty without a history.


def subroutine(function: Function) -> Function:
    """Compile a long or rarely needed function once, instead of into each place that calls it."""
    function.is_subroutine = True  # type: ignore[attr-defined]
    return function


def move(memory: Any, at: int, plane: int, delta_x: Any, rates: Any, eps: Any) -> Any:
    """Update the vector of parameters at `at`, and return it. `rates` are as in `Task`."""
    lr, momentum, weight_decay = rates
    w = load(delta_x, memory, at)
    previous = load(w, memory, at + CHANGE * plane) if MOMENTUM else w
    carried: Any = momentum if MOMENTUM else None
    decay: Any = weight_decay if DECAY else None
    _, change, w = update(w, previous, delta_x, lr, carried, decay, exact)
    if TIES and eps > 0:
        w = without_residue(w, change, load(w, memory, at + INITIAL * plane), eps)
    if MOMENTUM:
        store(memory, at + CHANGE * plane, change)
    store(memory, at, w)
    return w


def rates_of(like: Any, task: Any, trial: int, epoch: int) -> Any:
    """A trial's lr in this epoch, its momentum and its weight decay, as vectors."""
    lr, momentum, weight_decay = task.rates[0, trial], task.rates[1, trial], task.rates[2, trial]
    return fill(like, lr) * task.lr_factor[epoch], fill(like, momentum), fill(like, weight_decay)


def weight_rates(rates: Any, layer: Any) -> Any:
    lr, momentum, weight_decay = rates
    return lr * layer.learns_weight, momentum, weight_decay


def bias_rates(rates: Any, layer: Any) -> Any:
    lr, momentum, _ = rates
    return lr * layer.learns_bias, momentum, fill(lr, 0)


def with_delta_in_lr(rates: Any, delta: Any) -> Any:
    """Rates and a δ that make the same update, but spare each weight a multiplication.

    Without weight decay, lr·δ can serve as the lr of all a unit's weights, with a δ of 1.
    """
    if DECAY:
        return rates, delta
    lr, momentum, weight_decay = rates
    return (lr * delta, momentum, weight_decay), fill(delta, 1)


@subroutine
def load_plane(memory: Any, start: int, places: Any, values: Any, trial: int) -> Any:
    """Copy a trial's values to their places from `start` on. Return the largest of their sizes."""
    largest = 0.0
    for p in range(values.shape[1]):
        memory[start + places[p]] = values[trial, p]
        largest = max(largest, abs(values[trial, p]))
    return largest


def load_trial(memory: Any, task: Any, trial: int, lane: int) -> Any:
    """Bring a trial into memory. Return the largest |w| or |w₀|, which `near_ties` needs."""
    plane = task.layers[0].plane
    if task.layers[0].b_stride == 1:  # A trial that diverged may have left NaN in the padding.
        memory[: 2 * plane] = 0
    load_plane(memory, lane + CHANGE * plane, task.places, task.change, trial)
    initial = load_plane(memory, lane + INITIAL * plane, task.places, task.initial, trial)
    return max(initial, load_plane(memory, lane, task.places, task.params, trial))


@subroutine
def save_trial(
    memory: Any,
    totals: Any,
    plane: int,
    places: Any,
    lane: int,
    result: Any,
    epoch: int,
    trial: int,
) -> None:
    """Write the state after an epoch into `result`, and start the next epoch's totals at 0."""
    for p in range(len(places)):
        result.params[epoch, trial, p] = memory[lane + places[p]]
    for p in range(result.change.shape[2]):
        result.change[epoch, trial, p] = memory[lane + CHANGE * plane + places[p]]
    for p in range(result.totals.shape[2]):
        result.totals[epoch, trial, p] += totals[lane + places[p]]
        totals[lane + places[p]] = 0


def is_time_to_flush(updates: int, is_last: bool) -> bool:
    return updates & 63 == 63 or is_last


def after_update(memory: Any, totals: Any, plane: int, updates: int, is_last: bool) -> None:
    """Add the parameters to their totals, and now and then zero the changes that have died away."""
    for at in range(0, len(totals), REGISTER_WIDTH):
        add_to(totals, at, load(register(), memory, at))
    if MOMENTUM and is_time_to_flush(updates, is_last):
        for at in range(CHANGE * plane, (CHANGE + 1) * plane, REGISTER_WIDTH):
            change = load(register(), memory, at)
            store(memory, at, where(abs(change) < TINY, 0.0, change))
