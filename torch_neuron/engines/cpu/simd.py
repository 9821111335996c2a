# mypy: allow-untyped-decorators
"""A fixed-width vector of floats for numba, with Python's operators.

Left to itself the compiler vectorises short rows badly, may add in any order, and widens float32
beside a Python constant. A `Vector` does none of these, and the textbook formulas run on it as
they are. Plain numbers beside a vector stand for every lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

I32, I64 = ir.IntType(32), ir.IntType(64)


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


def _splat(builder: Any, value: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, width)(None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, width)(None))


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    return _splat(builder, context.cast(builder, value, kind, vector.dtype), vector.width)


def _call(builder: Any, name: str, vector: Any, *args: Any, suffix: str = "") -> Any:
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


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])  # allows FMA


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _operator(getattr(operator, _name), 2, _arithmetic(_code))
    _operator(getattr(operator, "i" + _name), 2, _arithmetic(_code))
for _name, _code in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "ne": "!="}.items():
    _operator(getattr(operator, _name), 2, _comparison(_code), mask=True)
_operator(operator.and_, 2, lambda builder, a, b: builder.and_(a, b))
_operator(operator.xor, 2, lambda builder, a, b: builder.xor(a, b))
_operator(operator.neg, 1, lambda builder, a: builder.fneg(a))
_operator(abs, 1, lambda builder, a: _call(builder, "fabs", a.type, a))


def zeros(dtype: Any, width: int) -> Any:
    """A compiled function that returns a zero vector of this kind."""
    vector = Vector(dtype, width)
    return intrinsic(lambda _: (vector(), lambda context, *_: context.get_constant_null(vector)))


@intrinsic
def fill(_: Any, like: Any, value: Any) -> Any:
    """A vector like `like` with `value` in every lane."""
    return like(like, value), lambda c, builder, _, args: _spread(c, builder, args[1], value, like)


@intrinsic
def quad(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four numbers of one type as a vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_constant_null(signature.return_type)
        for at, value in enumerate(args):
            vector = builder.insert_element(vector, value, I32(at))
        return vector

    return Vector(a, 4)(a, a, a, a), emit


@intrinsic
def lane(_: Any, vector: Any, at: Any) -> Any:
    return vector.dtype(vector, at), lambda _, builder, __, args: builder.extract_element(*args)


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


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, always added in the same order."""
    return _reduction(vector, lambda builder, a, b: builder.fadd(a, b))


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    return _reduction(vector, lambda to, a, b: to.select(to.fcmp_ordered(">", a, b), a, b))


def _reduction(vector: Vector, combine: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        (value,) = args
        while half := value.type.count // 2:
            picks = (ir.VectorType(I32, half)(list(range(at, at + half))) for at in (0, half))
            value = combine(builder, *[builder.shuffle_vector(value, value, p) for p in picks])
        return builder.extract_element(value, I32(0))

    return vector.dtype(vector), emit


@intrinsic
def low_bits_as_exponent(_: Any, vector: Any) -> Any:
    """The floats whose exponent fields are the low bits of these ones."""
    bits = vector.dtype.bitwidth

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        whole = ir.VectorType(ir.IntType(bits), vector.width)
        shift = whole([{32: 23, 64: 52}[bits]] * vector.width)
        return builder.bitcast(builder.shl(builder.bitcast(args[0], whole), shift), args[0].type)

    return vector(vector), emit


def _place(context: Any, builder: Any, kind: Any, array: Any, index_kind: Any, index: Any) -> Any:
    """The array's structure, the last index, and the address of array[index]."""
    array = context.make_array(kind)(context, builder, array)
    pairs = zip(cgutils.unpack_tuple(builder, index), index_kind, strict=True)
    at = [context.cast(builder, value, each, types.intp) for value, each in pairs]
    return array, at[-1], cgutils.get_item_pointer(context, builder, kind, array, at)


def _convert(builder: Any, value: Any, source: Any, lane: Any) -> Any:
    wanted = ir.VectorType(lane, value.type.count)
    if value.type == wanted:
        return value
    if not isinstance(source, types.Float):
        return (builder.sitofp if getattr(source, "signed", 0) else builder.uitofp)(value, wanted)
    return (builder.fpext if source.bitwidth == 32 else builder.fptrunc)(value, wanted)


def _loader(like: Any, kind: Any, index: Any, ragged: bool) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        array, start, address = _place(context, builder, kind, args[1], index, args[2])
        width, lanes = like.width, list(range(like.width))
        stored = ir.VectorType(context.get_data_type(kind.dtype), width)
        vector = builder.bitcast(address, stored.as_pointer())
        left = builder.sub(builder.extract_value(array.shape, kind.ndim - 1), start)
        left = _splat(builder, builder.trunc(left, I32), width)
        masked = I32(1), builder.icmp_signed("<", left.type(lanes), left), stored(None)
        if kind.layout != "C":
            stride = _splat(builder, builder.extract_value(array.strides, kind.ndim - 1), width)
            base = _splat(builder, builder.ptrtoint(address, I64), width)
            places = builder.add(base, builder.mul(stride.type(lanes), stride))
            places = builder.inttoptr(places, ir.VectorType(address.type, width))
            value = _call(builder, "masked.gather", stored, places, *masked, suffix=f".v{width}p0")
        elif ragged:
            value = _call(builder, "masked.load", stored, vector, *masked, suffix=".p0")
        else:
            value = builder.load(vector, align=1)
        return _convert(builder, value, kind.dtype, context.get_value_type(like.dtype))

    return like(like, kind, index), emit


@intrinsic
def load(_: Any, like: Any, array: Any, index: Any) -> Any:
    """A vector like `like`, from `array` at `index` onwards. The array must be long enough."""
    return _loader(like, array, index, ragged=False)


@intrinsic
def load_part(_: Any, like: Any, array: Any, index: Any) -> Any:
    """`load`, with zeros past the end of the array's last axis."""
    return _loader(like, array, index, ragged=True)


def _storer(kind: Any, index: Any, vector: Any, add: bool) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        *_, address = _place(context, builder, kind, args[0], index, args[1])
        value = _convert(builder, args[2], vector.dtype, context.get_data_type(kind.dtype))
        address = builder.bitcast(address, value.type.as_pointer())
        if add:
            value = builder.fadd(builder.load(address, align=1), value, flags=["contract"])
        builder.store(value, address, align=1)
        return context.get_dummy_value()

    return types.none(kind, index, vector), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    return _storer(array, index, vector, add=False)


@intrinsic
def add_to(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Add to the array in its own precision."""
    return _storer(array, index, vector, add=True)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start bringing array[index] into the cache. Harmless out of bounds."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        *_, address = _place(context, builder, array, args[0], index, args[1])
        address = builder.bitcast(address, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, I32(0), I32(3), I32(1)])
        return context.get_dummy_value()

    return types.none(array, index), emit
