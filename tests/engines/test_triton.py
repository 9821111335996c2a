"""The Triton kernel on awkward sizes, and compiled for real GPUs."""

import copy

import numpy as np
import pytest
import torch

from tests.common import flat, output_of, problem
from torch_neuron import fit

pytest.importorskip("triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs", "batch_size"),
    [(1, 1, 1, 1), (2, 7, 33, 1), (7, 8, 3, 3), (5, 127, 2, None), (3, 1025, 1, 2)],
)
def test_awkward_sizes(rows, inputs, outputs, batch_size, dtype):
    """The kernel is about as close to float64 as the reference is in the same precision."""
    neuron, x, t = problem("tanh", rows, inputs, outputs, dtype=dtype, device=DEVICE)
    settings = {"epochs": 3, "batch_size": batch_size, "momentum": 0.5, "keep": "average"}
    reference, truth = copy.deepcopy(neuron), copy.deepcopy(neuron).double()
    run = fit(neuron, x, t, backend="triton", **settings)
    expected = fit(reference, x, t, backend="torch", **settings)
    fit(truth, x, t, method="autograd", **settings)
    allowed = 4 * max(np.abs(flat(reference) - flat(truth)).max(), torch.finfo(dtype).eps)
    assert run.backend == "triton"
    assert np.abs(flat(neuron) - flat(truth)).max() <= allowed
    np.testing.assert_allclose(run.history["loss"], expected.history["loss"], rtol=1e-4)


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from tests.common import PAIRS
from torch_neuron.activations import ACTIVATIONS
from torch_neuron.engines.cuda.build import Variant, build
from torch_neuron.rules import RULES

binaries = set()
for i, (rule, name) in enumerate(PAIRS):
    a, r = ACTIVATIONS[name], RULES[rule]
    tile = [(32, 4), (1, 2), (1, 1024), (2, 64), (1, 2048)][i % 5]
    targets = i != len(PAIRS) - 1, r.is_bipolar(a), i % 3 == 0
    features = (bool(i >> bit & 1) for bit in range(4))
    variant = Variant(a.f, a.slope, r.delta, *tile, a.has_ties, *targets, *features)
    kernel = build(variant)
    for architecture, real in [[(80, "*fp32"), (90, "*fp64"), (90, "*fp32"), (80, "*fp64")][i % 4]]:
        types = dict.fromkeys(kernel.arg_names[:16], real)
        types |= dict.fromkeys(kernel.arg_names[16:], "i32")
        types |= dict(rows="*i32", order="*i64", end_totals="*fp64", end_updates="*i32")
        target = GPUTarget("cuda", architecture, 32)
        source = triton.compiler.ASTSource(kernel, types)
        binaries.add(triton.compile(source, target, variant.options).asm["cubin"])
print(len(binaries) == len(PAIRS))
"""


def test_every_rule_compiles_for_real_gpus():
    assert output_of(COMPILE, env={"TRITON_INTERPRET": None}) == "True"


def test_a_cpu_neuron_is_refused_outside_the_interpreter(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(ValueError, match="needs a CUDA device or TRITON_INTERPRET=1"):
        fit(*problem("tanh"), backend="triton")
