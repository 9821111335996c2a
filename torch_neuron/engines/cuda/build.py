"""Builds the Triton kernel for one job's formulas, tile and features."""

import ast
import inspect
import linecache
from functools import cache
from types import FunctionType
from typing import Any, NamedTuple

import torch
import triton

from torch_neuron.engines.contract import Job
from torch_neuron.engines.cuda import kernel
from torch_neuron.engines.formulas import Translator

PRIMITIVES = {
    torch.where: kernel.where,
    torch.ones_like: kernel.ones_like,
    torch.zeros_like: kernel.zeros_like,
    torch.sigmoid: kernel.sigmoid,
    torch.tanh: kernel.tanh,
}
MOST_WARPS = 8  # With more, a thread may use only 128 registers, and the kernel needs up to 255.
# Triton would compile again for each of these sizes that is 1 or a multiple of 16.
SIZES = ["trials", "outputs", "d", "n", "epochs", "batch_size", "order_stride", "epoch_stride"]


class Variant(NamedTuple):
    """What one compiled kernel is built with. The fields are the kernel's constants."""

    f: Any
    slope: Any
    rule_delta: Any
    NEURONS: int
    COLUMNS: int
    TIES: bool
    SUPERVISED: bool
    BIPOLAR: bool
    CLASSES: bool
    WEIGHTED: bool
    BATCHED: bool
    AVERAGE: bool
    HISTORY: bool

    @classmethod
    def of(cls, job: Job) -> "Variant":
        activation, data = job.last.activation, job.data
        columns = triton.next_power_of_2(job.last.inputs + 1)
        # A program holds a warp's worth of weights at least. Small ones spread over more cores.
        neurons = min(max(1, 128 // columns), triton.next_power_of_2(job.trials * job.last.outputs))
        return cls(
            f=activation.f,
            slope=activation.slope,
            rule_delta=job.rule.delta,
            NEURONS=neurons,
            COLUMNS=columns,
            TIES=activation.has_ties,
            SUPERVISED=data.targets is not None,
            BIPOLAR=data.targets is not None and job.rule.is_bipolar(activation),
            CLASSES=data.classes,
            WEIGHTED=data.sample_weight is not None,
            BATCHED=job.batch_size > 1,
            AVERAGE=job.average,
            HISTORY=job.history,
        )

    @property
    def options(self) -> dict[str, Any]:
        """A thread holds several values for each of its columns, so it gets only a few columns."""
        warps = min(MOST_WARPS, max(1, self.COLUMNS // 128))
        # Left to itself, the assembler sometimes spills although there are registers to spare.
        return {"num_warps": warps, "maxnreg": 255, "enable_fp_fusion": True}


def _without_annotations(function: FunctionType) -> Any:
    """Triton reads a function's source, and would take our type annotations for its own."""
    (definition,) = ast.parse(inspect.getsource(function)).body
    assert isinstance(definition, ast.FunctionDef)
    definition.returns = None
    for argument in definition.args.args:
        argument.annotation = None
    source = ast.unparse(definition) + "\n"
    name = f"<{function.__module__}.{function.__name__}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    made: dict[str, Any] = {}
    exec(compile(source, name, "exec"), function.__globals__, made)
    return made[function.__name__]


def _jit(function: FunctionType, **options: Any) -> Any:
    function.__globals__.update(abs=triton.jit(kernel.absolute), tl=triton.language)
    return triton.jit(_without_annotations(function), **options)


TRANSLATOR = Translator(PRIMITIVES, _jit)


@cache
def build(variant: Variant) -> Any:
    copy = TRANSLATOR.copy(kernel.train, variant._asdict())
    for name, value in variant._asdict().items():
        if isinstance(value, int):
            copy.__globals__[name] = triton.language.constexpr(value)
    return _jit(copy, do_not_specialize=SIZES)
