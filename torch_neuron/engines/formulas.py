"""Hands plain Python functions, such as those of `activations` and `rules`, to a compiler.

A function is copied, and the copy gets other globals: the compiler's own version of each torch
function, a compiled copy of each function that it calls, and the constants of this build. So every
formula is written once, and a feature that a constant switches off leaves no trace in a loop.
"""

import dis
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any


@cache
def global_names(function: FunctionType) -> frozenset[str]:
    """The names of its module that a function uses."""
    steps = dis.get_instructions(function)
    names = frozenset(step.argval for step in steps if step.opname == "LOAD_GLOBAL")
    return names.intersection(function.__globals__)


class Translator:
    def __init__(self, primitives: dict[Any, Any], compile: Callable[[FunctionType], Any]) -> None:
        """`primitives` has the compiler's version of each torch function that formulas may call."""
        self.primitives = primitives
        self.compile = compile
        self._compiled: dict[Any, Any] = {}
        self.names_used = cache(self._names_used)
        self.can_translate = cache(self._can_translate)

    def _can_translate(self, function: Any) -> bool:
        """Whether a formula uses nothing but numbers, primitives and other such formulas."""
        if function in self.primitives:
            return True
        if not isinstance(function, FunctionType) or function.__closure__:
            return False
        names = global_names(function)
        if set(function.__code__.co_names) - names - {"abs"}:  # It calls a tensor's method.
            return False
        values = [function.__globals__[name] for name in names]
        return all(
            isinstance(value, int | float) or (callable(value) and self.can_translate(value))
            for value in values
        )

    def copy(self, function: Any, constants: dict[str, Any]) -> FunctionType:
        """A copy of `function` that is ready to compile."""
        namespace = dict(function.__globals__)
        for name in global_names(function):
            value = constants.get(name, namespace[name])
            namespace[name] = self._translate(value, constants)
        copy = FunctionType(function.__code__, namespace)
        copy.__dict__.update(function.__dict__)
        return copy

    def _translate(self, value: Any, constants: dict[str, Any]) -> Any:
        if callable(value):
            value = self.primitives.get(value, value)
        if not isinstance(value, FunctionType):
            return value
        # Builds that agree on the constants that a function uses share its compiled copy.
        used = self.names_used(value)
        key = value, frozenset(item for item in constants.items() if item[0] in used)
        if key not in self._compiled:
            self._compiled[key] = self.compile(self.copy(value, constants))
        return self._compiled[key]

    def _names_used(self, function: Any) -> frozenset[str]:
        """The global names in a function and in all that it calls."""
        names = set(global_names(function))
        for name in global_names(function):
            value = function.__globals__[name]
            if callable(value):
                value = self.primitives.get(value, value)
            if isinstance(value, FunctionType):
                names |= self.names_used(value)
        return frozenset(names)
