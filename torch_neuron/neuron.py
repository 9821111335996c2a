"""The neuron: y = f(gain·z), where z = w·x + b − threshold."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from torch_neuron import checks
from torch_neuron.activations import ACTIVATIONS, Activation, settle
from torch_neuron.tensors import as_device, finite_tensor, tie_tolerance


class Neuron(nn.Module):
    """One neuron, or with several outputs a single-layer perceptron, shaped like `nn.Linear`.

    `weight` is (out, in), `bias` is (out,) or None, and inputs (..., in) give outputs (..., out).
    Weights and bias start uniform in ±1/√in, drawn from `seed` or else from torch's generator.
    At z = 0 a step or sign neuron stays off unless `fire_at_threshold`.

    >>> Neuron.from_weights([0.74, -0.53], activation="sign")([100, 300]).item()
    -1.0
    """

    bias: nn.Parameter | None
    tie_band: Tensor | None  # step and sign: the |z| that `fit` took for zero, or 0 before it

    def __init__(
        self,
        in_features: int,
        out_features: int = 1,
        activation: str = "sigmoid",
        *,
        bias: bool = True,
        threshold: float = 0.0,
        fire_at_threshold: bool = False,
        gain: float = 1.0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        self.in_features = checks.whole("in_features", in_features, 1)
        self.out_features = checks.whole("out_features", out_features, 1)
        self.activation = checks.choice("activation", activation, ACTIVATIONS)
        self.threshold = checks.number("threshold", threshold)
        self.fire_at_threshold = checks.flag("fire_at_threshold", fire_at_threshold)
        self.gain = checks.number("gain", gain, above=0)
        if dtype is not None and not getattr(dtype, "is_floating_point", False):
            raise ValueError(f"dtype must be a floating-point torch dtype, not {dtype!r}")
        weight = torch.empty(out_features, in_features, device=as_device(device), dtype=dtype)
        zeros = weight.new_zeros(out_features)
        self.weight = nn.Parameter(weight)
        self.register_parameter("bias", nn.Parameter(zeros) if checks.flag("bias", bias) else None)
        self.register_buffer("tie_band", zeros.clone() if self.formulas.hard else None)
        self.reset_parameters(seed)

    @classmethod
    def from_weights(
        cls,
        weights: Any,
        bias: Any = None,
        activation: str = "sigmoid",
        *,
        dtype: torch.dtype = torch.float64,
        **options: Any,
    ) -> Self:
        """A neuron with these weights, (in,) or (out, in), and this bias if one is given."""
        w = finite_tensor("weights", weights)
        w = w.reshape(1, -1) if w.ndim < 2 else w
        if w.ndim != 2 or not w.numel():
            raise ValueError(f"weights must be (in,) or (out, in), not {tuple(w.shape)}")
        outputs, inputs = w.shape
        # The seed keeps torch's global generator untouched.
        neuron = cls(
            inputs, outputs, activation, bias=bias is not None, dtype=dtype, seed=0, **options
        )
        neuron.weight.data.copy_(w)
        if neuron.bias is not None:
            b = finite_tensor("bias", bias)
            if b.shape not in ((), (outputs,)):
                raise ValueError(f"bias needs one number for each of {outputs} output(s): {bias}")
            neuron.bias.data.copy_(b)
        return neuron

    @torch.no_grad()
    def reset_parameters(self, seed: int | None = None) -> None:
        """Draw new starting weights. A seed gives the same ones on every device."""
        source = (
            None if seed is None else torch.Generator().manual_seed(checks.whole("seed", seed, 0))
        )
        bound = self.in_features**-0.5
        for parameter in self.parameters():
            draw = torch.empty(parameter.shape, dtype=torch.float64, device="cpu")
            parameter.copy_(draw.uniform_(-bound, bound, generator=source))
        if self.tie_band is not None:
            self.tie_band.zero_()

    @property
    def formulas(self) -> Activation:
        """The activation's f and slope, under this neuron's tie rule."""
        entry = ACTIVATIONS[self.activation]
        return entry._replace(f=entry.firing) if self.fire_at_threshold and entry.firing else entry

    def net(self, x: Any) -> Tensor:
        """The weighted sum w·x + b, shaped (..., out)."""
        return nn.functional.linear(self._tensor(x), self.weight, self.bias)

    def forward(self, x: Any) -> Tensor:
        x = self._tensor(x)
        z = self.net(x)
        if self.threshold:
            z = z - self.threshold
        if self.tie_band is None:
            return self.formulas.f(z if self.gain == 1 else self.gain * z)
        y = self.formulas.f(settle(z.detach(), self._band(x, self.tie_band)))
        # The surrogate gradient dy/dz = 1: descending ½(t − y)² is then the perceptron rule.
        return y + (z - z.detach())

    def _band(self, x: Tensor, trained: Tensor) -> Tensor:
        """The band that training used, or before any, the rounding error of this very sum."""
        # Looking at the band would stall a GPU or split a compiled graph, so those compute both.
        if trained.is_cpu and not torch.compiler.is_compiling() and trained.all():
            return trained
        size = x.detach().abs() @ self.weight.detach().abs().T + abs(self.threshold)
        if self.bias is not None:
            size = size + self.bias.detach().abs()
        return torch.where(trained > 0, trained, tie_tolerance(self.weight.dtype) * size)

    def _tensor(self, x: Any) -> Tensor:
        if isinstance(x, Tensor):
            return x if x.dtype == self.weight.dtype else x.to(self.weight.dtype)
        return finite_tensor("inputs", x).to(self.weight)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = self.weight.detach().clone()
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        narrowed = self.weight.dtype.itemsize < before.dtype.itemsize and not self.weight.is_meta
        # If `.float()` rounded the weights, training's band no longer covers their error.
        if self.tie_band is not None and narrowed and not self.weight.to(before).equal(before):
            self.tie_band.zero_()
        return self

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if self.tie_band is not None:  # the state of an `nn.Linear` has no band
            state.setdefault(prefix + "tie_band", torch.zeros_like(self.tie_band))
        super()._load_from_state_dict(state, prefix, *rest)

    def extra_repr(self) -> str:
        usual = {"threshold": 0, "fire_at_threshold": False, "gain": 1}
        extras = "".join(f", {k}={getattr(self, k)}" for k in usual if getattr(self, k) != usual[k])
        shape = f"{self.in_features}, {self.out_features}"
        return f"{shape}, {self.activation!r}, bias={self.bias is not None}{extras}"
