"""Makes a Python function callable from a compiled loop.

`numba.njit` would optimise every small function and turn it into machine code, only for the loop
that takes it in to do both again. That is half of the time to compile, so it is skipped here.
"""

from types import FunctionType
from typing import Any

from numba import types
from numba.core import codegen, compiler, registry
from numba.core.typing.templates import AbstractTemplate


class _Unoptimised(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def helper(function: FunctionType) -> Any:
    """A value that compiled code can call. It is compiled for each set of argument types."""
    compiled: dict[Any, Any] = {}

    class Call(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            arguments = tuple(map(types.unliteral, arguments))
            if arguments not in compiled:
                compiled[arguments] = _compile(function, arguments)
            return compiled[arguments].signature

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = compiled[signature.args]
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, values)

    registry.cpu_target.typing_context.insert_global(function, types.Function(Call))
    registry.cpu_target.target_context.insert_func_defn(
        [(emit, function, (types.VarArg(types.Any),))]
    )
    return function


def _compile(function: FunctionType, arguments: tuple[Any, ...]) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model = "numpy"
    flags.forceinline = not getattr(function, "is_subroutine", False)
    typing, target = registry.cpu_target.typing_context, registry.cpu_target.target_context
    library = _Unoptimised(target.codegen(), function.__name__)
    return compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)
