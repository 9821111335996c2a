"""Step and sign gates that release 0.1.0 trained decide as they did there, without its band."""

import itertools
import json
import pickle
from pathlib import Path

import pytest
import torch

from tests.storage.common import VERSION_1, put_together
from torch_neuron import Neuron, load

GATES = json.loads((VERSION_1 / "gates.json").read_text())


def stored(gate):
    """The arguments of a gate's `Neuron`, and its state dict with the band in it."""
    activation, threshold, fires, dtype, state, _, _ = gate
    state = {name: torch.tensor(v, dtype=getattr(torch, dtype)) for name, v in state.items()}
    form = {"in_features": state["weight"].shape[1], "out_features": 1, "activation": activation}
    form |= {"threshold": threshold, "fire_at_threshold": fires, "gain": 1.0}
    return form | {"bias": "bias" in state, "dtype": state["weight"].dtype}, state


def from_state_dict(form, state):
    network = torch.nn.Sequential(Neuron(**form))
    network.load_state_dict({f"0.{name}": tensor for name, tensor in state.items()})
    return network[0]


def unrepaired(form, state):
    return from_state_dict(form, {name: state[name] for name in state.keys() - {"tie_band"}})


def from_pickle(form, state):
    neuron = unrepaired(form, state)
    neuron.register_buffer("tie_band", state["tie_band"])
    return pickle.loads(pickle.dumps(neuron))


def from_model_file(form, state):
    described = form | {"dtype": str(form["dtype"]).removeprefix("torch."), "frozen": []}
    Path("m").write_bytes(put_together({"neuron": described}, state, version=1))
    return load("m")


def changed_gates(opened):
    changed = []
    for gate in GATES:
        *_, unit, outputs = gate
        if unit == 1:
            neuron = opened(*stored(gate))
            x = list(itertools.product([0, 1], repeat=neuron.in_features))
            if "".join(str(int(y > 0)) for y in neuron(x)) != outputs:
                changed.append(gate)
    return changed


@pytest.mark.parametrize("opened", [from_state_dict, from_pickle, from_model_file])
def test_every_gate_decides_as_before(opened):
    assert changed_gates(opened) == []


def test_many_would_not_without_the_repair():
    assert len(changed_gates(unrepaired)) > 10


def test_the_small_weights_of_tiny_and_huge_inputs_survive():
    small = 0
    for gate in GATES:
        if gate[-2] != 1:
            form, state = stored(gate)
            size = state["weight"].abs()
            is_real = size > 1e-3 * min(gate[-2], 1 / gate[-2])
            weight = from_state_dict(form, state).weight
            assert torch.equal(weight[is_real], state["weight"][is_real])
            small += int((is_real & (size < state["tie_band"])).sum())
    assert small > 20


@pytest.mark.parametrize("weight", [[2e-7, 1.0], [1e-9, 0.3], [2.0**-30, -(2.0**-29)]])
def test_a_typed_small_weight_survives_beside_ordinary_ones(weight):
    form, state = stored(
        ["step", 0.0, False, "float32", {"weight": [weight], "bias": [-0.5]}, 1, ""]
    )
    neuron = from_state_dict(form, state | {"tie_band": torch.tensor([2e-6])})
    assert torch.equal(neuron.weight, state["weight"])
