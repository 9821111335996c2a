"""A pytest plugin that runs the device tests without the device: `--simulate cuda` or `mps`.

The tensors live on the CPU, but report the device and keep to its rules. They do not mix with host
tensors or become NumPy arrays. On `mps` there is no float64, and `cuda` obeys the TF32 setting.
This finds a tensor in the wrong place. It says nothing about a real device's kernels or speed.
"""

import threading

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device

# These may take tensors from both sides.
CROSSING = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "set_", "__deepcopy__"}
READING = {"item", "tolist", "__float__", "__int__", "__bool__", "__index__", "nonzero"}
PRODUCTS = {"matmul", "__matmul__", "linear"}


def is_on_device(value):
    """The mark is on the memory, so that views and `parameter.data = …` carry it along."""
    if not isinstance(value, Tensor) or value.layout != torch.strided:
        return False
    return hasattr(value.untyped_storage(), "is_simulated")


def tensors_in(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(value)
    return found


class SimulatedDevice(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind, 0)
        self.reported = {"device": self.device, "is_cpu": False, f"is_{kind}": True}
        self.waits = 0  # The copies to or from the device. The host waits for each.

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__":
            attribute = getattr(function.__self__, "__name__", None)
            if attribute in self.reported and is_on_device(args[0]):
                return self.reported[attribute]
            if attribute in ("shape", "ndim", "dtype"):
                return function(*args)
        if name in ("to", "cpu"):
            return self.moved(function, args, kwargs)

        if function in _device._device_constructors() and kwargs.get("device") is None:
            kwargs["device"] = _device.CURRENT_DEVICE  # That of `torch.set_default_device`.
        if kwargs.get("device") is not None:
            goes_to_device = torch.device(kwargs["device"]).type == self.device.type
            if not goes_to_device:
                return function(*args, **kwargs)
            result = function(*args, **kwargs | {"device": "cpu"})
            if name in ("tensor", "as_tensor"):
                self.waits += 1
                result = result.clone()
            return self.placed(result)
        tensors = tensors_in([*args, *kwargs.values()])
        if not any(map(is_on_device, tensors)):
            return function(*args, **kwargs)

        if name in ("numpy", "__array__", "__dlpack__") and not kwargs.get("force"):
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        if name in CROSSING:
            result = function(*args, **kwargs)
            return self.placed(result) if name == "__deepcopy__" else result
        if any(tensor.ndim and not is_on_device(tensor) for tensor in tensors):
            raise RuntimeError(f"{name} got tensors on two devices, {self.device} and cpu")
        if name in READING or name == "numpy":
            self.waits += 1
        if name == "numpy":
            return function(*args, **kwargs).copy()
        if name in PRODUCTS and self.device.type == "cuda":
            args = [*map(as_tf32, args[:2]), *args[2:]]
        return self.placed(function(*args, **kwargs))

    def moved(self, function, args, kwargs):
        source, *rest = args
        target, dtype = torch.device("cpu"), None
        if function.__name__ == "to":
            target, dtype, *_ = torch._C._nn._parse_to(*rest, **kwargs)
        was_there = is_on_device(source)
        goes_there = was_there if target is None else target.type == self.device.type
        goes_there = goes_there or any(map(is_on_device, rest))
        self.waits += was_there != goes_there
        result = source.to(dtype or source.dtype, copy=was_there != goes_there)
        return self.placed(result) if goes_there else result

    def placed(self, result):
        for tensor in tensors_in([result]):
            if tensor.dtype == torch.float64 and self.device.type == "mps":
                raise TypeError("the MPS framework doesn't support float64")
            tensor.untyped_storage().is_simulated = True
        return result


def as_tf32(factor):
    """A factor of a product as a card sees it: with 10 of its 23 bits, if TF32 is switched on."""
    if factor.dtype != torch.float32 or torch.backends.cuda.matmul.fp32_precision != "tf32":
        return factor
    short = (factor.detach().view(torch.int32) & -(1 << 13)).view(torch.float32)
    return short + (factor - factor.detach())


@pytest.fixture
def simulated(request, monkeypatch):
    """The simulated device of `--simulate`, for the length of one test."""
    kind = request.config.getoption("simulate")
    if kind is None:
        pytest.skip("it needs --simulate")
    mode = SimulatedDevice(kind)
    monkeypatch.setattr(getattr(torch, kind), "device_count", lambda: 1)
    # Triton's interpreter is slow, so only the tests that ask for the kernel get it.
    monkeypatch.setattr("torch_neuron.engines.choice._fastest", fastest_without_kernel)

    run = threading.Thread.run

    def run_on_device(thread):  # A mode holds only in the thread that entered it.
        with mode:
            run(thread)

    monkeypatch.setattr(threading.Thread, "run", run_on_device)
    with mode:
        yield mode


def fastest_without_kernel(job):
    return "numba" if job.device.type == "cpu" else "torch"


def pytest_addoption(parser):
    parser.addoption("--simulate", choices=["cuda", "mps"], help="simulate this device on the CPU")


def pytest_collection_modifyitems(config, items):
    """Under `--simulate`, only the tests that use a device are run."""
    if config.getoption("simulate"):
        items[:] = [item for item in items if {"device", "simulated"} & set(item.fixturenames)]
