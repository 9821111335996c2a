"""Compiles the Triton kernel for real cards, and fails if it spills registers into memory.

`python -m tests.engines.registers` builds one kernel for each rule and activation. With `all`, it
builds the widest for each of them and every width for two of them, which takes some minutes.
"""

import itertools
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

from tests.common import PAIRS
from torch_neuron.activations import ACTIVATIONS
from torch_neuron.engines.cuda.build import Variant, build
from torch_neuron.engines.cuda.engine import MOST_INPUTS
from torch_neuron.rules import RULES

WIDEST = {"fp32": MOST_INPUTS[torch.float32] + 1, "fp64": MOST_INPUTS[torch.float64] + 1}
CARDS = [(90, "fp64"), (80, "fp32"), (80, "fp64"), (90, "fp32")]
POINTERS = 16  # The kernel's first arguments. The others are sizes.
OPTIONAL = ("CLASSES", "WEIGHTED", "BATCHED", "AVERAGE", "HISTORY")


def variant_of(pair, columns, **features):
    """The kernel with every feature, which needs the most registers, except as `features` says."""
    rule, activation = RULES[pair[0]], ACTIVATIONS[pair[1]]
    formulas = activation.f, activation.slope, rule.delta
    features = dict.fromkeys(("SUPERVISED", *OPTIONAL), True) | features
    features |= {"TIES": activation.has_ties, "BIPOLAR": rule.is_bipolar(activation)}
    return Variant(*formulas, NEURONS=max(1, 128 // columns), COLUMNS=columns, **features)


def spilled_bytes(variant, architecture, real):
    kernel = build(variant)
    types = dict.fromkeys(kernel.arg_names[:POINTERS], f"*{real}")
    types |= dict.fromkeys(kernel.arg_names[POINTERS:], "i32")
    types |= {"rows": "*i32", "order": "*i64", "end_totals": "*fp64", "end_updates": "*i32"}
    aligned = {(number,): [["tt.divisibility", 16]] for number in range(POINTERS)}
    source = triton.compiler.ASTSource(kernel, types, attrs=aligned)
    compiled = triton.compile(source, GPUTarget("cuda", architecture, 32), variant.options)
    with tempfile.NamedTemporaryFile() as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        return int(re.search(r"STACK:(\d+)", subprocess.check_output(command, text=True))[1])


def some_kernels():
    for i, pair in enumerate(PAIRS):
        if i % 2 == 0:
            architecture, real = CARDS[i // 2 % 4]
            yield variant_of(pair, WIDEST[real]), architecture, real
        else:
            features = {name: bool(i >> bit & 1) for bit, name in enumerate(OPTIONAL, 1)}
            features["SUPERVISED"] = RULES[pair[0]].needs_targets
            yield variant_of(pair, [2, 4, 64, 512][i // 2 % 4], **features), *CARDS[i // 2 % 3]


def all_kernels():
    for architecture, real in CARDS:
        widths = [2**power for power in range(1, WIDEST[real].bit_length() - 1)]
        shapes = [(pair, WIDEST[real]) for pair in PAIRS]
        shapes += itertools.product([("delta", "tanh"), ("delta", "relu")], widths)
        for pair, columns in shapes:
            yield variant_of(pair, columns), architecture, real
            yield variant_of(pair, columns, BATCHED=False, AVERAGE=False), architecture, real


if __name__ == "__main__":
    kernels = list(all_kernels() if sys.argv[1:] == ["all"] else some_kernels())
    spilling = [kernel for kernel in kernels if spilled_bytes(*kernel)]
    print(*spilling, f"{len(kernels)} kernels, of which {len(spilling)} spill", sep="\n")
    sys.exit(bool(spilling))
