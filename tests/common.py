"""Problems, a naive oracle and other helpers that several test files share."""

import copy
import math
import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import torch

from torch_neuron import Neuron, Settings
from torch_neuron.activations import ACTIVATIONS
from torch_neuron.rules import RULES
from torch_neuron.training.compare import updates_of
from torch_neuron.training.plan import pose, weights_of

ROOT = Path(__file__).parents[1]
PAIRS = [(rule.name, name) for rule in RULES.values() for name in rule.activations]
GATE = [[0, 0], [0, 1], [1, 0], [1, 1]]
AND, XOR = [0, 0, 0, 1], [0, 1, 1, 0]
LECTURE = {"lr": 0.45, "momentum": 0.9, "goal": 0.001, "goal_on": "delta"}


def problem(activation, rows=12, inputs=3, outputs=1, seed=0, dtype=torch.float64, **options):
    """A random neuron, inputs, and targets that it could output."""
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=(rows, inputs)) / inputs**0.5, rng.random((rows, outputs))
    entry = ACTIVATIONS[activation]
    t = t.round() if entry.hard else t
    t = 2 * t - 1 if entry.low < 0 else t
    return Neuron(inputs, outputs, activation, dtype=dtype, seed=seed, **options), x, t


def flat(neuron):
    """w1…wn and the bias if there is one, a row for each output."""
    return weights_of(neuron)[:, : neuron.in_features + (neuron.bias is not None)]


def every_update(neuron, x, t, epochs, sample_weight=None, **settings):
    """The weights after each update of `epochs` epochs, with the bias last."""
    posed = pose(copy.deepcopy(neuron), x, t, Settings(**settings), None, sample_weight)
    return np.concatenate([updates_of(posed, epoch + 1) for epoch in range(epochs)])


def oracle(neuron, x, t, rule, lr, epochs, momentum=0, weight_decay=0, margin=0, number=float):
    """Online training of one output in listed order, in plain Python. Yields each update's weights.

    With `number=exact` it is arithmetic on paper.
    """
    w = [number(v) for v in weights_of(neuron)[0]]
    lr, momentum, decay, margin = map(number, (lr, momentum, weight_decay, margin))
    kind, gain, change = neuron.activation, number(neuron.gain), [0] * len(w)
    for row, target in list(zip(x, t, strict=True)) * epochs:
        row, target = [*map(number, row), int(neuron.bias is not None)], number(target)
        z = sum(a * b for a, b in zip(w, row, strict=True)) - number(neuron.threshold)
        on = int(z > 0 or (z == 0 and neuron.fire_at_threshold))
        y = {"step": on, "sign": 2 * on - 1, "relu": max(gain * z, 0), "identity": gain * z}.get(
            kind
        )
        if y is None:
            y = math.tanh(gain * z) if kind == "tanh" else 1 / (1 + math.exp(-gain * z))
        slope = {"sigmoid": y - y**2, "tanh": 1 - y**2, "relu": int(z > 0)}.get(kind, 1)
        side = 2 * target - 1 if kind == "step" else target
        delta = {
            "perceptron": target - y,
            "margin": side if side * z <= margin else 0,
            "delta": (target - y) * slope * gain,
            "adaline": side - z,
            "logistic": gain * (target - y),
            "hebb": side,
        }[rule]
        for i in range(len(w)):
            dw = lr * delta * row[i] - lr * decay * w[i] * (i < len(w) - 1)
            change[i] = dw + momentum * change[i]
            w[i] += change[i]
        yield [float(v) for v in w]


def exact(value):
    """The decimal that was typed."""
    return Fraction(f"{float(value):.6g}")


def python(*args, env=None, **options):
    """Runs Python on this checkout. A None in `env` removes that variable."""
    variables = {**os.environ, "PYTHONPATH": str(ROOT), **(env or {})}
    variables = {name: value for name, value in variables.items() if value is not None}
    options = {"capture_output": True, "text": True, "timeout": 300} | options
    return subprocess.run([sys.executable, *map(str, args)], env=variables, check=False, **options)


def output_of(code, **options):
    done = python("-c", code, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
