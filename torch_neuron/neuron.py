"""The neuron: y = f(gain·z), where z = w·x + b − threshold."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from torch_neuron import checks, tie_band, ties
from torch_neuron.activations import ACTIVATIONS, Activation
from torch_neuron.checks import counted
from torch_neuron.tensors import as_device, check_dtype, finite_tensor, is_sparse, widest_dtype

MOST_WEIGHTS = 2_000_000_000
BLOCK = 1 << 17  # The sizes of the sums are found for this many inputs at a time, in the cache.


class Neuron(nn.Module):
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

    @property
    def formulas(self) -> Activation:
        """The activation's f and slope, with this neuron's choice of what happens at z = 0."""
        entry = ACTIVATIONS[self.activation]
        if self.fire_at_threshold and entry.firing:
            return entry._replace(f=entry.firing)
        return entry

    def forward(self, x: Any) -> Tensor:
        """y = f(gain·z)."""
        z = self.z(x)
        activation = self.formulas
        y = activation.f(z if self.gain == 1 else self.gain * z)
        if activation.hard:
            # With the surrogate slope dy/dz = 1, descending ½(t − y)² is the perceptron rule.
            return with_gradient_of(z, y)
        return y

    def net(self, x: Any) -> Tensor:
        """The weighted sum w·x + b, shaped (..., out)."""
        return linear(self._as_inputs(x), self.weight, self.bias)

    def z(self, x: Any) -> Tensor:
        """net − threshold. Where that is a tie on paper, it is exactly a tie here."""
        x = self._as_inputs(x)
        z = self.net(x)
        if self.threshold:
            z = z - self.threshold
        if not self.formulas.has_ties:
            return z
        on_paper = ties.resolve(z.detach(), self._size(x), self.formulas)
        return with_gradient_of(z, on_paper)

    def _size(self, x: Any) -> Tensor:
        """S = Σ|w·x| + |b| + |threshold|, which says how much rounding z may hold."""
        w = self.weight.detach().abs()
        b = None if self.bias is None else self.bias.detach().abs()
        if is_sparse(x):
            size = linear(abs(x), w, b)
        elif _is_long_table(x):
            blocks = x.detach().split(max(1, BLOCK // self.in_features))
            size = torch.cat([linear(block.abs(), w, b) for block in blocks])
        else:
            size = linear(x.detach().abs(), w, b)
        return size + abs(self.threshold) if self.threshold else size

    def _as_inputs(self, x: Any) -> Any:
        if isinstance(x, Tensor):
            return x if x.dtype == self.weight.dtype else x.to(self.weight.dtype)
        if is_sparse(x):
            return x
        return finite_tensor("inputs", x).to(self.weight)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        tie_band.migrate(state, prefix)
        super()._load_from_state_dict(state, prefix, *rest)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        band = self._buffers.pop("tie_band", None)
        if band is not None:
            self.load_state_dict({**self.state_dict(), "tie_band": band})

    def extra_repr(self) -> str:
        text = f"{self.in_features}, {self.out_features}, {self.activation!r}"
        text += f", bias={self.bias is not None}"
        for name, default in {"threshold": 0, "fire_at_threshold": False, "gain": 1}.items():
            if getattr(self, name) != default:
                text += f", {name}={getattr(self, name)}"
        return text


def linear(x: Any, w: Tensor, b: Tensor | None) -> Tensor:
    """w·x + b for a tensor, or for a SciPy sparse matrix, which is not made dense."""
    if not is_sparse(x):
        return nn.functional.linear(x, w, b)
    net = torch.from_numpy(x @ w.numpy(force=True).T).to(w)
    return net if b is None else net + b.detach()


def _is_long_table(x: Tensor) -> bool:
    """A graph that is being traced or exported must serve any number of rows, so it never is."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return False
    return x.ndim == 2 and x.numel() > BLOCK and x.is_cpu


def with_gradient_of(source: Tensor, value: Tensor) -> Tensor:
    """`value`, through which gradients flow as if it were `source`."""
    return value + (source - source.detach())


def generator_for(seed: int | None) -> torch.Generator | None:
    """A generator of its own for a seed. None stands for torch's global one."""
    if seed is None:
        return None
    return torch.Generator().manual_seed(checks.whole("seed", seed, 0))


def uniform(shape: tuple[int, ...], bound: float, generator: torch.Generator | None) -> Tensor:
    """Numbers between ±bound. They are drawn in float64 on the CPU, wherever they are used."""
    empty = torch.empty(shape, dtype=torch.float64, device="cpu")
    return empty.uniform_(-bound, bound, generator=generator)
