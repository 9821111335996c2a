"""Serves the formulas of `activations` and `rules` to a compiler, unchanged.

Each function is copied into one namespace where torch's primitives are replaced by the compiler's
own, and where `f`, `slope`, `delta_of` and `loss_of` stand for the job's choice of formulas.
"""

from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from torch_neuron import activations, rules
from torch_neuron.engines.contract import Job


class Maths(NamedTuple):
    """The formulas that one compiled loop is built for, by function name."""

    f: str
    slope: str
    delta_of: str
    loss_of: str
    ties: bool
    bipolar: bool  # the rule reads 0/1 targets as −1/+1
    supervised: bool

    @classmethod
    def of(cls, job: Job) -> "Maths":
        activation, rule = job.activation, job.rule
        f, slope, delta, loss = (g.__name__ for g in (activation.f, activation.slope, *rule[1:3]))
        bipolar = rule.on_z and activation.name == "step"
        return cls(
            f, slope, delta, loss, activation.has_ties, bipolar, job.data.targets is not None
        )


# Bound by `bind`; named here for the reader and the type checker.
f: Any = None
slope: Any = None
delta_of: Any = None
TIES = BIPOLAR = SUPERVISED = False
settle, bipolar = activations.settle, rules.bipolar


def respond(z: Any, t: Any, gain: Any, band: Any, margin: Any) -> Any:
    """The output, the target as the rule reads it, and δ."""
    y = f(gain * settle(z, band)) if TIES else f(gain * z)
    aim = (bipolar(t) if BIPOLAR else t) if SUPERVISED else y
    return y, aim, delta_of(aim, y, z, gain * slope(y), gain, margin + band)


def functions_of(module: ModuleType) -> list[FunctionType]:
    found = (value for value in vars(module).values() if isinstance(value, FunctionType))
    return [function for function in found if function.__module__ == module.__name__]


def rebind(
    functions: Iterable[Any], namespace: dict[str, Any], compile: Callable[[FunctionType], Any]
) -> None:
    """Put a compiled copy of each function, with `namespace` as its globals, into `namespace`."""
    for function in functions:
        namespace[function.__name__] = compile(FunctionType(function.__code__, namespace))


def bind(
    maths: Maths,
    namespace: dict[str, Any],
    compile: Callable[[FunctionType], Any],
    constant: Callable[[bool], Any] = bool,
) -> None:
    """Add the formulas and `respond` to a namespace that holds the compiler's primitives."""
    rebind([*functions_of(activations), *functions_of(rules), respond], namespace, compile)
    for role, choice in maths._asdict().items():
        if isinstance(choice, str):
            namespace[role] = namespace[choice]
        else:
            namespace[role.upper()] = constant(choice)
