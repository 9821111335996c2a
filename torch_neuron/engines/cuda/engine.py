"""Builds the Triton kernel for a job and launches it, once for all its neurons and epochs."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import triton

from torch_neuron.engines import formulas
from torch_neuron.engines.contract import UPDATES, Job, Orders, Trace
from torch_neuron.engines.cuda import kernel
from torch_neuron.engines.formulas import Maths
from torch_neuron.engines.stepwise import TorchEngine, tensor
from torch_neuron.tensors import Array

MOST_INPUTS = 8191  # more weights than this do not fit in one program's registers


class Variant(NamedTuple):
    """The constants that one compiled kernel is built with."""

    neurons: int
    columns: int
    weighted: bool
    batched: bool
    average: bool
    history: bool

    @classmethod
    def of(cls, job: Job) -> "Variant":
        # A warp's worth of weights at least: small programs spread over more of the chip.
        columns = 1 << int(job.data.inputs.shape[1]).bit_length()
        neurons = min(max(1, 128 // columns), 1 << (len(job.lr) * job.outputs - 1).bit_length())
        weighted = job.data.importance is not None
        return cls(neurons, columns, weighted, job.batch_size > 1, job.average, job.history)

    @property
    def options(self) -> dict[str, Any]:
        return {"num_warps": max(1, self.columns // 512), "enable_fp_fusion": True}


def objection(job: Job) -> str | None:
    """Why the kernel cannot run this job, if it cannot."""
    if job.device.type != "cuda" and not triton.knobs.runtime.interpret:
        return f"the neuron is on {job.device}; it needs a CUDA device or TRITON_INTERPRET=1"
    if job.data.sparse:
        return "the inputs are sparse"
    if job.data.inputs.shape[1] > MOST_INPUTS:
        return f"the neuron has more than {MOST_INPUTS:,} inputs"
    return None


@cache
def build(maths: Maths, variant: Variant) -> Any:
    constant = triton.language.constexpr
    namespace = vars(kernel) | {name.upper(): constant(v) for name, v in variant._asdict().items()}
    namespace["Tensor"] = namespace["Any"] = constant(None)  # Triton looks annotations up
    formulas.rebind(formulas.functions_of(kernel), namespace, triton.jit)
    formulas.bind(maths, namespace, triton.jit, constant)
    # Triton would compile again for each size that is 1 or a multiple of 16.
    sizes = ["trials", "outputs", "d", "n", "epochs", "batch_size", "stream_stride", "epoch_stride"]
    return triton.jit(namespace["train"].fn, do_not_specialize=sizes)


class TritonEngine(TorchEngine):
    """Trains in the kernel; measuring is matrix products, as on the torch backend."""

    name = "triton"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.variant = Variant.of(job)
        self.x = self.rows.x.to(job.dtype).contiguous()
        self.constants = tensor(job, np.array([job.threshold, job.gain, job.margin]))

    def advance(self, trials: Array, weights: Array, memory: Array, orders: Orders) -> Trace:
        job, (_, epochs, n), x = self.job, orders.rows.shape, self.x
        rows = torch.tensor(orders.rows if job.shuffle else orders.rows[:, :1], device=job.device)
        shape = (epochs, *weights.shape)
        end, end_memory = x.new_empty(shape), x.new_empty(shape)
        totals = x.new_empty(shape if job.average else 1, dtype=torch.float64)
        updates = x.new_empty(shape[:-1], dtype=torch.int32)
        seen = x.new_empty((epochs, n, *shape[1:-1]) if job.history else 1)
        labels = (x if part is None else part for part in (self.rows.t, self.rows.importance))
        stream = torch.tensor(orders.stream, device=job.device)
        rates, bands = tensor(job, job.rates(trials)), tensor(job, job.band[trials])
        start = (tensor(job, part).contiguous() for part in (weights, memory))

        programs = (triton.cdiv(len(trials) * job.outputs, self.variant.neurons),)
        # A diverging trial overflows, which the interpreter's NumPy would warn of.
        with torch.cuda.device(x.get_device()), np.errstate(all="ignore"):
            build(Maths.of(job), self.variant)[programs](
                x, *labels, rows.contiguous(), stream, rates, bands, self.constants,
                *start, end, end_memory, totals, updates, seen,
                len(trials), job.outputs, x.shape[1], n, epochs, job.batch_size,
                epochs * n, n * job.shuffle, **self.variant.options,
            )  # fmt: skip

        if job.history:
            met = orders.rows[orders.stream].swapaxes(0, 1)
            tally = self.tally_met(trials, seen.transpose(1, 2), met)
        else:
            tally = np.zeros((epochs, len(trials), 5))
            tally[..., UPDATES] = updates.sum(-1).numpy(force=True)
        total = totals.numpy(force=True) if job.average else None
        return Trace(end.numpy(force=True), end_memory.numpy(force=True), total, tally)
