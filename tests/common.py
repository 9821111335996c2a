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

from torch_neuron import Network, Neuron, Settings
from torch_neuron.activations import ACTIVATIONS
from torch_neuron.engines.choice import Engines
from torch_neuron.network import neurons_of
from torch_neuron.rules import RULES
from torch_neuron.training.fit import start_training
from torch_neuron.training.problem import check_problem
from torch_neuron.training.updates import each_update

ROOT = Path(__file__).parents[1]
ALL_PAIRS = [(rule.name, name) for rule in RULES.values() for name in rule.activations]
PAIRS = [pair for pair in ALL_PAIRS if not ACTIVATIONS[pair[1]].joint]  # These suit one neuron.
GATE = [[0, 0], [0, 1], [1, 0], [1, 1]]
AND, XOR = [0, 0, 0, 1], [0, 1, 1, 0]
LECTURE = {"lr": 0.45, "momentum": 0.9, "goal": 0.001, "goal_on": "delta"}


def problem(
    activation, rows=12, inputs=3, outputs=1, seed=0, dtype=torch.float64, hidden=(), **options
):
    """A random neuron, or with `hidden` a network, with inputs and targets that it could output."""
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=(rows, inputs)) / inputs**0.5, rng.random((rows, outputs))
    entry = ACTIVATIONS[activation]
    if entry.joint:
        t = t.argmax(1)
    elif entry.hard:
        t = t.round()
    if entry.low < 0:
        t = 2 * t - 1
    options |= {"activation": activation, "dtype": dtype, "seed": seed}
    if hidden:
        return Network(inputs, *hidden, outputs, **options), x, t
    return Neuron(inputs, outputs, **options), x, t


def flat(model):
    """w1…wn and the bias if there is one, in a row for each output. A network's are one vector."""
    matrices = [
        torch.column_stack(list(layer.parameters())).numpy(force=True)
        for layer in neurons_of(model)
    ]
    return matrices[0] if len(matrices) == 1 else np.concatenate(matrices, axis=None)


def every_update(model, x, t, epochs, sample_weight=None, **settings):
    """The parameters after each update: (updates, out, in + 1), or for a network (updates, n)."""
    chosen = Settings(epochs=epochs, **settings)
    checked = check_problem(copy.deepcopy(model), x, t, chosen, None, sample_weight)
    groups = each_update(*start_training(checked), epochs)
    path = np.concatenate([updates.params[1:] for updates in groups])
    return path.reshape(len(path), model.out_features, -1) if isinstance(model, Neuron) else path


def oracle(neuron, x, t, rule, lr, epochs, momentum=0, weight_decay=0, margin=0, number=float):
    """Online training of one output in listed order, in plain Python. Yields each update's weights.

    With `number=exact` it is arithmetic on paper.
    """
    bias = 0 if neuron.bias is None else neuron.bias.item()
    w = [number(v) for v in [*neuron.weight[0].tolist(), bias]]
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


def fail_at_epoch(patch, epoch, error):
    """Raise `error` when training is about to start this epoch, counted from 0."""
    row_orders = Engines.row_orders

    def failing(self, trials, first, count):
        if first >= epoch:
            raise error
        return row_orders(self, trials, first, count)

    patch.setattr(Engines, "row_orders", failing)
    patch.setattr("torch_neuron.training.loop.MOST_EPOCHS", 1)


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
