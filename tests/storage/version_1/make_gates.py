"""Wrote gates.json. It runs on release 0.1.0 only, from the repository's root.

It trains step and sign gates on decimal exercises, and keeps those in which `tie_band` hid some
row's rounding. It also keeps gates with tiny or huge inputs, whose small weights are real.
"""

import itertools
import json
import random
from pathlib import Path

import numpy as np
import torch

from torch_neuron import Neuron, __version__, fit

assert __version__ == "0.1.0"
ENGINES = [{"backend": "torch"}, {"backend": "numba"}, {"backend": "numba"}, {"method": "autograd"}]
rng = random.Random(0)


def trained_gate(unit):
    """A gate whose inputs are 0 and `unit`, as JSON values, and whether its band hid anything."""
    inputs = rng.choice([2, 2, 3])
    x = unit * np.array(list(itertools.product([0, 1], repeat=inputs)), float)
    line = np.array([rng.randint(-2, 2) for _ in range(inputs)])
    is_on = x / unit @ line + rng.randint(-1, 2) > 0
    form = {
        "activation": rng.choice(["step", "sign"]),
        "threshold": rng.choice([0.0, 0.0, 0.1, 0.2, 0.3, 0.5]),
        "fire_at_threshold": rng.random() < 0.3,
    }
    dtype = rng.choice(["float32", "float64"])
    largest = rng.choice([0, 5, 10, 10, 30])
    *weights, bias = (rng.randint(-largest, largest) / 10 for _ in range(inputs + 1))
    lr = rng.choice([0.1, 0.1, 0.2, 0.3, 0.05, 0.01, 0.7])
    if unit > 1:
        weights, lr = np.array(weights) / unit, lr / unit**2
    elif unit < 1:
        weights = [0] * inputs
    bias = bias if rng.random() < 0.8 else None
    neuron = Neuron.from_weights(weights, bias, dtype=getattr(torch, dtype), **form)
    settings = {
        "keep": rng.choice(["last", "last", "best", "average"]),
        "momentum": rng.choice([0, 0, 0, 0.5, 0.9]),
        "epochs": rng.choice([2, 5, 20, 200]),
        "shuffle": rng.random() < 0.3,
    }
    targets = np.where(is_on, 1, neuron.formulas.low)
    fit(neuron, x, targets, lr=lr, progress=False, **settings, **rng.choice(ENGINES))

    z = (neuron.net(x) - neuron.threshold).abs()
    state = {name: tensor.tolist() for name, tensor in neuron.state_dict().items()}
    outputs = "".join(str(int(y > 0)) for y in neuron(x))
    gate = [*form.values(), dtype, state, unit, outputs]
    return gate, bool(((z > 0) & (z <= neuron.tie_band)).any())


gates = [gate for gate, hid_rounding in map(trained_gate, [1] * 3000) if hid_rounding]
gates += [trained_gate(unit)[0] for unit in [1e-12, 1e-9, 1.234e-7, 1e7, 12345678.9, 1e13] * 10]
lines = [json.dumps(gate, separators=(",", ":")) for gate in gates]
Path("tests/storage/version_1/gates.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
