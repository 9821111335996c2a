"""Turns users' numbers, seeds and device names into NumPy's and torch's."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torch_neuron.checks import counted, whole

Array = NDArray[Any]


def is_sparse(values: Any) -> bool:
    """Whether `values` is a SciPy sparse matrix. Asking SciPy would mean importing it."""
    return hasattr(values, "tocsr")


def dtype_name(dtype: Any) -> str:
    """'float32' for `torch.float32`."""
    return str(dtype).removeprefix("torch.")


def as_device(device: torch.device | str | None) -> torch.device | None:
    """The named device, if this machine has it."""
    if device is None:
        return None
    try:
        found = torch.device(device)
    except RuntimeError:
        raise ValueError(f"unknown device {device!r}; use 'cpu', 'cuda' or 'mps'") from None
    module: Any = getattr(torch, found.type, None)  # Such as torch.cuda.
    if found.type != "cpu" and hasattr(module, "device_count"):
        count = module.device_count()
        if (found.index or 0) >= count:
            devices = counted(count, f"{found.type.upper()} device")
            raise ValueError(f"device '{found}' is not available: torch finds {devices}")
    return found


def widest_dtype(device: torch.device | str | None) -> torch.dtype:
    """Float64, or float32 on a device that has none, such as MPS. None is the default device."""
    try:
        torch.empty(0, dtype=torch.float64, device=as_device(device))
    except TypeError:
        return torch.float32
    return torch.float64


def check_dtype(dtype: torch.dtype | None, device: torch.device | str | None) -> None:
    wants_float64 = (dtype or torch.get_default_dtype()) == torch.float64
    if wants_float64 and widest_dtype(device) != torch.float64:
        name = torch.get_default_device() if device is None else device
        raise ValueError(f"device '{name}' has no float64; use float32 there, or device 'cpu'")


def as_array(name: str, values: Any) -> Array:
    """Tensors, arrays, data frames or lists as an array of real numbers, copied only if need be."""
    if isinstance(values, Tensor):
        values = values.float() if values.dtype == torch.bfloat16 else values
        values = values.to_dense().numpy(force=True)
    if np.ma.is_masked(values):
        values = values.astype(float).filled(np.nan)
    try:
        array = np.asarray(values)
    except ValueError:
        sizes = [np.size(np.array(row, dtype=object)) for row in values]
        odd = next((i for i, size in enumerate(sizes) if size != sizes[0]), 0)
        raise ValueError(
            f"{name} is ragged: row {odd} has {counted(sizes[odd], 'value')} and row 0 has "
            f"{sizes[0]} (counting from 0)"
        ) from None
    if array.dtype.kind == "O":
        try:
            return array.astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must hold numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        kind = "text" if array.dtype.kind in "US" else array.dtype.name
        raise ValueError(f"{name} must hold real numbers, not {kind}")
    return array


def finite_tensor(name: str, values: Any) -> Tensor:
    """A float64 copy of `values`, so that typed decimals lose no digits on the way."""
    array = np.array(as_array(name, values), dtype=np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but one value is NaN or infinite")
    return torch.from_numpy(array)


def as_inputs(x: Any, weight: Tensor) -> Any:
    """Inputs as a tensor in the dtype of `weight`. A SciPy sparse matrix stays as it is."""
    if isinstance(x, Tensor):
        return x if x.dtype == weight.dtype else x.to(weight.dtype)
    if is_sparse(x):
        return x
    inputs, width = finite_tensor("inputs", x), weight.shape[1]
    if inputs.shape[-1:] != (width,):
        raise ValueError(
            f"inputs has shape {tuple(inputs.shape)}, but a neuron with {counted(width, 'input')} "
            f"needs ({width},) or (rows, {width})"
        )
    return inputs.to(weight)


def generator_for(seed: int | None) -> torch.Generator | None:
    """A generator of its own for a seed. None stands for torch's global one."""
    if seed is None:
        return None
    return torch.Generator().manual_seed(whole("seed", seed, 0))


def uniform(shape: tuple[int, ...], bound: float, generator: torch.Generator | None) -> Tensor:
    """Numbers between ±bound. They are drawn in float64 on the CPU, wherever they are used."""
    empty = torch.empty(shape, dtype=torch.float64, device="cpu")
    return empty.uniform_(-bound, bound, generator=generator)
