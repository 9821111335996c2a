"""Chooses the engine that runs a job. Each compiled engine states its own limits."""

from functools import cached_property
from importlib import import_module
from importlib.util import find_spec

from torch_neuron.engines import order
from torch_neuron.engines.contract import Engine, Job
from torch_neuron.engines.manual import ManualEngine
from torch_neuron.tensors import Array

COMPILED = {
    "numba": "torch_neuron.engines.cpu.engine",
    "triton": "torch_neuron.engines.cuda.engine",
}
CLASSROOM_ROWS, CLASSROOM_WEIGHTS = 32, 64
CLASSROOM_UPDATES = 2000  # They take torch less time than the compiler would need to start.
LONG_RUN = 10_000  # Updates.


class Engines:
    """The engine for each epoch of a job.

    A classroom exercise must not wait for a compiler, and its length is often not known until it
    stops. So under "auto" it starts on torch, and moves to the compiled engine if it proves long.
    The choice never depends on the clock or on what is already compiled, so a run can be repeated.
    """

    def __init__(self, job: Job, method: str, backend: str, surely_long: bool = False) -> None:
        self.job = job
        self.method = method
        self.backend = backend
        self.torch_epochs = 0
        if backend in COMPILED and (reason := objection(backend, job)):
            raise ValueError(f"backend {backend!r} cannot serve: {reason}")
        if backend == "auto":
            self.backend = _fastest(job) if method == "manual" else "torch"
            if self.backend != "torch" and is_classroom_sized(job) and not surely_long:
                self.torch_epochs = CLASSROOM_UPDATES // job.batches

    def at(self, epoch: int) -> Engine:
        """The engine that trains the next epoch after `epoch` whole ones."""
        if self.backend == "torch" or epoch < self.torch_epochs:
            return self._torch
        return self._compiled

    def row_orders(self, trials: Array, epoch: int, count: int) -> tuple[Array, Array]:
        """The order of the rows in the `count` epochs after `epoch` whole ones."""
        job = self.job
        # Shuffling in Python costs a microsecond a row, which is little beside a torch step.
        torch_is_quick = job.batch_size > 4 or job.device.type != "cpu" or len(trials) > 1
        many_rows = job.data.rows * count * len(trials) > 500 and epoch >= self.torch_epochs
        if job.shuffle and (self.at(epoch).name == "numba" or (torch_is_quick and many_rows)):
            from torch_neuron.engines.cpu.build import compiled_shuffle

            return order.row_orders(job, trials, epoch, count, compiled_shuffle())
        return order.row_orders(job, trials, epoch, count)

    @cached_property
    def _torch(self) -> Engine:
        if self.method == "manual":
            return ManualEngine(self.job)
        from torch_neuron.engines.autograd import AutogradEngine

        return AutogradEngine(self.job)

    @cached_property
    def _compiled(self) -> Engine:
        if objection(self.backend, self.job):
            return self._torch
        engine: Engine = import_module(COMPILED[self.backend]).CompiledEngine(self.job)
        return engine


def is_classroom_sized(job: Job) -> bool:
    weights = sum(layer.inputs * layer.outputs for layer in job.layers)
    small = job.data.rows <= CLASSROOM_ROWS and weights <= CLASSROOM_WEIGHTS
    return small and job.history and not job.data.sparse


def objection(backend: str, job: Job) -> str | None:
    """Why a compiled backend cannot run the job, or None if it can."""
    if find_spec(backend) is None:
        return f"{backend} is not installed"
    reason: str | None = import_module(COMPILED[backend]).objection(job)
    return reason


def _fastest(job: Job) -> str:
    if job.device.type == "cpu":
        return "numba"
    # From 256 rows a batch, torch's matrix products keep a GPU busier than the kernel does.
    if job.device.type == "cuda" and job.batch_size < 256 and not objection("triton", job):
        return "triton"
    return "torch"
