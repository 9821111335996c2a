# mypy: allow-untyped-decorators
"""Moves the vectors of `simd` to and from arrays. An index is a number or a tuple of them."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from torch_neuron.engines.cpu.simd import I32, I64, call_llvm, splat


def _place(context: Any, builder: Any, kind: Any, array: Any, index_kind: Any, index: Any) -> Any:
    """The array's structure, the last index, and the address of array[index]."""
    array = context.make_array(kind)(context, builder, array)
    pairs: Any = [(index, index_kind)]
    if isinstance(index_kind, types.BaseTuple):
        pairs = zip(cgutils.unpack_tuple(builder, index), index_kind, strict=True)
    at = [context.cast(builder, value, each, types.intp) for value, each in pairs]
    return array, at[-1], cgutils.get_item_pointer(context, builder, kind, array, at)


def address_of(
    context: Any, builder: Any, kind: Any, array: Any, index_kind: Any, index: Any
) -> Any:
    return _place(context, builder, kind, array, index_kind, index)[2]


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
        left = splat(builder, builder.trunc(left, I32), width)
        masked = I32(1), builder.icmp_signed("<", left.type(lanes), left), stored(None)
        if kind.layout != "C":
            stride = splat(builder, builder.extract_value(array.strides, kind.ndim - 1), width)
            base = splat(builder, builder.ptrtoint(address, I64), width)
            places = builder.add(base, builder.mul(stride.type(lanes), stride))
            places = builder.inttoptr(places, ir.VectorType(address.type, width))
            value = call_llvm(
                builder, "masked.gather", stored, places, *masked, suffix=f".v{width}p0"
            )
        elif ragged:
            value = call_llvm(builder, "masked.load", stored, vector, *masked, suffix=".p0")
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


@intrinsic
def cell(_: Any, array: Any, index: Any) -> Any:
    """array[index], without the test for a negative index."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = address_of(context, builder, array, args[0], index, args[1])
        return context.unpack_value(builder, array.dtype, address, align=1)

    return array.dtype(array, index), emit


def _storer(kind: Any, index: Any, vector: Any, add: bool) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = address_of(context, builder, kind, args[0], index, args[1])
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
        address = address_of(context, builder, array, args[0], index, args[1])
        address = builder.bitcast(address, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, I32(0), I32(3), I32(1)])
        return context.get_dummy_value()

    return types.none(array, index), emit


@intrinsic
def cells_a_line(_: Any, array: Any) -> Any:
    """How many of the array's cells fill a cache line, as a constant that the compiler knows."""
    count = 512 // getattr(array.dtype, "bitwidth", 8)
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)
