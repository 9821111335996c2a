# mypy: allow-untyped-decorators
"""A fixed-width vector of floats for numba, with Python's operators.

Left to itself the compiler vectorises short rows badly, may add in any order, and widens float32
beside a Python constant. A `Vector` does none of these, and the textbook formulas run on it as
they are. Plain numbers beside a vector stand for every lane. None stands for a factor that is
known to be zero, so that a term such as momentum·previous costs nothing where there is no momentum.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

I1, I32, I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
# None·v is None, and v ± None is v. Each entry is an operator and the place of its None.
WITH_NONE = {(operator.mul, 0), (operator.add, 1), (operator.sub, 1)}


class Vector(types.Type):  # type: ignore[misc]
    """`width` floats, or with a boolean `dtype`, the mask that a comparison gives."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.width))


def splat(builder: Any, value: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, width)(None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, width)(None))


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    return splat(builder, context.cast(builder, value, kind, vector.dtype), vector.width)


def call_llvm(builder: Any, name: str, vector: Any, *args: Any, suffix: str = "") -> Any:
    """Call LLVM's intrinsic `name` for this vector type."""
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}{suffix}"
    kind = ir.FunctionType(vector, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _operator(function: Any, count: int, emit: Callable[..., Any], mask: bool = False) -> None:
    class Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Any, kws: Any) -> Any:
            vectors = {arg for arg in args if isinstance(arg, Vector)}
            if len(vectors) != 1:
                return None
            if types.none in args:
                return args[0](*args) if (function, args.index(types.none)) in WITH_NONE else None
            (vector,) = vectors
            return (Vector(types.boolean, vector.width) if mask else vector)(*args)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = next(arg for arg in signature.args if isinstance(arg, Vector))
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, *pair, vector) for pair in pairs))

    infer_global(function)(Typing)
    plain = types.Number, types.Boolean  # a cell of a memory map may be either
    mixed = [(Vector, Vector), *((Vector, p) for p in plain), *((p, Vector) for p in plain)]
    for args in mixed if count == 2 else [(Vector,)]:
        lower_builtin(function, *args)(lower)
    for args in [(types.none, Vector), (Vector, types.none)]:
        if (function, args.index(types.none)) in WITH_NONE:
            lower_builtin(function, *args)(lambda context, builder, signature, values: values[0])


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])  # allows FMA


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _operator(getattr(operator, _name), 2, _arithmetic(_code))
    _operator(getattr(operator, "i" + _name), 2, _arithmetic(_code))
for _name, _code in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _operator(getattr(operator, _name), 2, _comparison(_code), mask=True)
_operator(operator.and_, 2, lambda builder, a, b: builder.and_(a, b))
_operator(operator.or_, 2, lambda builder, a, b: builder.or_(a, b))
_operator(operator.xor, 2, lambda builder, a, b: builder.xor(a, b))
_operator(operator.neg, 1, lambda builder, a: builder.fneg(a))
_operator(abs, 1, lambda builder, a: call_llvm(builder, "fabs", a.type, a))


def zeros(dtype: Any, width: int) -> Any:
    """A compiled function that returns a zero vector of this kind."""
    vector = Vector(dtype, width)
    return intrinsic(lambda _: (vector(), lambda context, *_: context.get_constant_null(vector)))


@intrinsic
def fill(_: Any, like: Any, value: Any) -> Any:
    """A vector like `like` with `value` in every lane."""
    return like(like, value), lambda c, builder, _, args: _spread(c, builder, args[1], value, like)


@intrinsic
def unchanged(_: Any, value: Any) -> Any:
    """The value itself. Unlike a compiled function, this can be an argument in cached code."""
    return value(value), lambda context, builder, signature, args: args[0]


def _pick(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    """A vector of these lanes of a, and counting on, of b."""
    lanes = list(lanes)
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(lanes))(lanes))


@intrinsic
def join(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four vectors, one after another, as one."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        first = _pick(builder, args[0], args[1], range(2 * a.width))
        second = _pick(builder, args[2], args[3], range(2 * a.width))
        return _pick(builder, first, second, range(4 * a.width))

    return Vector(a.dtype, 4 * a.width)(a, a, a, a), emit


def _four_parts(joined: Vector, lanes_of: Callable[[int], range]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [_pick(builder, args[0], args[0], lanes_of(k)) for k in range(4)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(Vector(joined.dtype, joined.width // 4), 4)(joined), emit


@intrinsic
def split(_: Any, joined: Any) -> Any:
    """Four joined vectors, as a tuple."""
    width = joined.width // 4
    return _four_parts(joined, lambda k: range(k * width, (k + 1) * width))


@intrinsic
def transpose(_: Any, square: Any) -> Any:
    """The columns of four joined vectors of four lanes, as a tuple."""
    return _four_parts(square, lambda k: range(k, 16, 4))


@intrinsic
def repeat(_: Any, like: Any, vector: Any) -> Any:
    """A vector like `like` that holds `vector` again and again."""
    lanes = [lane % vector.width for lane in range(like.width)]
    return like(like, vector), lambda _, builder, __, args: _pick(builder, args[1], args[1], lanes)


@intrinsic
def in_lane(_: Any, vector: Any, lane: Any) -> Any:
    return vector.dtype(vector, lane), lambda _, builder, __, args: builder.extract_element(*args)


@intrinsic
def lane_numbers(_: Any, like: Any) -> Any:
    """0, 1, 2, … in a vector like `like`."""
    return like(like), lambda context, *_: context.get_value_type(like)(list(range(like.width)))


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    vector = a if isinstance(a, Vector) else b

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pairs = zip(args[1:], (a, b), strict=True)
        return builder.select(args[0], *(_spread(context, builder, *p, vector) for p in pairs))

    return vector(mask, a, b), emit


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _reduce(builder: Any, value: Any, groups: int, combine: Callable[..., Any]) -> Any:
    """Combine the two halves of each of `groups` equal parts, until each is one lane."""
    while half := value.type.count // groups // 2:
        first = [2 * half * group + lane for group in range(groups) for lane in range(half)]
        second = [lane + half for lane in first]
        value = combine(builder, *(_pick(builder, value, value, part) for part in (first, second)))
    return value


def _to_one_number(vector: Vector, combine: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.extract_element(_reduce(builder, args[0], 1, combine), I32(0))

    return vector.dtype(vector), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, always added in the same order."""
    return _to_one_number(vector, _add)


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    return _to_one_number(vector, _larger)


@intrinsic
def four_totals(_: Any, joined: Any) -> Any:
    """The `total` of each of four joined vectors, which is cheaper than four on their own."""
    result = Vector(joined.dtype, 4)
    return result(joined), lambda _, builder, __, args: _reduce(builder, args[0], 4, _add)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda _, builder, __, args: _larger(builder, *args)


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    """Whether the mask is true in any lane, which the compiler is told is rare."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(mask.width))
        kind = ir.FunctionType(I1, [I1, I1])
        expect = cgutils.get_or_insert_function(builder.module, kind, "llvm.expect.i1")
        return builder.call(expect, [builder.icmp_unsigned("!=", bits, bits.type(0)), I1(0)])

    return types.boolean(mask), emit


def _shifted_bits(builder: Any, shift: Callable[..., Any], value: Any, vector: Vector) -> Any:
    """The bits of these floats as whole numbers, shifted by the length of the mantissa."""
    bits = vector.dtype.bitwidth
    mantissa = 23 if bits == 32 else 52
    whole = ir.VectorType(ir.IntType(bits), vector.width)
    return shift(builder.bitcast(value, whole), whole([mantissa] * vector.width))


@intrinsic
def exponent_field(_: Any, vector: Any) -> Any:
    """The exponent fields of these positive floats, as floats."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.sitofp(_shifted_bits(builder, builder.lshr, args[0], vector), args[0].type)

    return vector(vector), emit


@intrinsic
def low_bits_as_exponent(_: Any, vector: Any) -> Any:
    """The floats whose exponent fields are the low bits of these ones."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.bitcast(_shifted_bits(builder, builder.shl, args[0], vector), args[0].type)

    return vector(vector), emit
