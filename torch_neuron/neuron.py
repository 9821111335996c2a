"""The neuron: y = f(gain·z), where z = w·x + b − threshold."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from torch_neuron import checks, sums
from torch_neuron.activations import ACTIVATIONS, Activation
from torch_neuron.checks import counted
from torch_neuron.tensors import (
    as_device,
    as_inputs,
    check_dtype,
    finite_tensor,
    generator_for,
    uniform,
    widest_dtype,
)
from torch_neuron.tie_band import LoadsTieBand

MOST_WEIGHTS = 2_000_000_000


class Neuron(LoadsTieBand, nn.Module):
    """One neuron, or with several outputs a layer of them, shaped like `nn.Linear`.

    `weight` is (out, in), `bias` is (out,) or None, and inputs (..., in) give outputs (..., out).
    Weights and bias start uniform in ±1/√in, drawn from `seed` or else from torch's generator.
    At z = 0 a step or sign neuron stays off unless `fire_at_threshold`.

    >>> Neuron.from_weights([0.74, -0.53], activation="sign")([100, 300]).item()
    -1.0
    """

    bias: nn.Parameter | None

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
        if self.formulas.joint and self.out_features == 1:
            raise ValueError(f"{activation} chooses among outputs, so it needs two or more")
        if dtype is not None and not getattr(dtype, "is_floating_point", False):
            raise ValueError(f"dtype must be a floating-point torch dtype, not {dtype!r}")
        checks.weight_count(self.in_features * self.out_features, MOST_WEIGHTS)
        check_dtype(dtype, device)

        weight = torch.empty(out_features, in_features, device=as_device(device), dtype=dtype)
        self.weight = nn.Parameter(weight)
        if checks.flag("bias", bias):
            self.bias = nn.Parameter(weight.new_empty(out_features))
        else:
            self.register_parameter("bias", None)
        self.reset_parameters(seed)

    def forward(self, x: Any) -> Tensor:
        """y = f(gain·z)."""
        z = self.z(x)
        activation = self.formulas
        a = z if self.gain == 1 else self.gain * z
        y = activation.f(a)
        if activation.hard:
            # With the surrogate slope dy/dz = 1, descending ½(t − y)² is the perceptron rule.
            return sums.with_gradient_of(z, y)
        return y

    def net(self, x: Any) -> Tensor:
        """The weighted sum w·x + b, shaped (..., out)."""
        return sums.weighted_sum(as_inputs(x, self.weight), self.weight, self.bias)

    def z(self, x: Any) -> Tensor:
        """net − threshold. Where that is a tie on paper, it is exactly a tie here."""
        w, b, activation = self.weight, self.bias, self.formulas
        x = as_inputs(x, w)
        net = sums.weighted_sum(x, w, b)
        z = net - self.threshold if self.threshold else net
        if activation.has_ties:
            return sums.on_paper(z, sums.Terms(x, w, b, self.threshold), activation)
        return z

    @property
    def formulas(self) -> Activation:
        """The activation's f and slope, with this neuron's choice of what happens at z = 0."""
        entry = ACTIVATIONS[self.activation]
        if self.fire_at_threshold and entry.firing:
            return entry._replace(f=entry.firing)
        return entry

    @classmethod
    def from_weights(
        cls,
        weights: Any,
        bias: Any = None,
        activation: str = "sigmoid",
        *,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> Self:
        """A neuron with these weights, (in,) or (out, in), and this bias if one is given.

        It is in float64, like typed decimals, unless `dtype` is given or the device has none.
        """
        dtype = dtype or widest_dtype(options.get("device"))
        w = finite_tensor("weights", weights)
        if w.ndim < 2:
            w = w.reshape(1, -1)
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
                raise ValueError(
                    f"bias needs one number for each of {counted(outputs, 'output')}: {bias}"
                )
            neuron.bias.data.copy_(b)
        return neuron

    @torch.no_grad()
    def reset_parameters(self, seed: int | None = None) -> None:
        """Draw new starting weights. A seed gives the same ones on every device."""
        generator = generator_for(seed)
        bound = self.in_features**-0.5
        for parameter in self.parameters():
            parameter.copy_(uniform(parameter.shape, bound, generator))

    def extra_repr(self) -> str:
        text = f"{self.in_features}, {self.out_features}, {self.activation!r}"
        text += f", bias={self.bias is not None}"
        for name, default in {"threshold": 0, "fire_at_threshold": False, "gain": 1}.items():
            if getattr(self, name) != default:
                text += f", {name}={getattr(self, name)}"
        return text
