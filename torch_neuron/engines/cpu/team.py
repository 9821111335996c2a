# mypy: allow-untyped-decorators
"""Lets several threads train one network on batches, each with a share of every layer's units.

Each number is computed just as it would be by one thread, so no digit depends on the team's size.
The members meet several times in a batch, far too often for Python, so they wait on counters.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from torch_neuron.engines.cpu.access import address_of
from torch_neuron.tensors import Array

APART = 16  # From one counter to the next, so that each has a cache line to itself.
PATIENCE = 2000  # The looks at a counter before a member offers its core to another thread.
GONE = 2**62
CAN_YIELD = sys.platform != "win32"


class Member(NamedTuple):
    number: int
    layers: Array  # The layers' records, cut down to this member's units.
    meetings: Array  # (members, APART): how many meetings each member has reached.


def meet(member: Any) -> None:
    """Wait until every member is here. Each then sees all that the others wrote before."""
    meetings = member.meetings
    if len(meetings) == 1:
        return
    reached = meetings[member.number, 0] + 1
    _publish(meetings, (member.number, 0), reached)
    for other in range(len(meetings)):
        looks = 0
        while _look(meetings, (other, 0)) < reached:
            looks += 1
            if CAN_YIELD and looks > PATIENCE:
                _yield_core()


def run_together(work: Callable[[Member], None], shares: list[Array]) -> None:
    """Call `work` for a member with each of `shares`, all at once."""
    meetings = np.zeros((len(shares), APART), np.int64)
    first, *others = (Member(number, share, meetings) for number, share in enumerate(shares))
    if not others:
        return work(first)
    with ThreadPoolExecutor(len(others)) as pool:
        try:
            running = [pool.submit(work, member) for member in others]
            work(first)
        finally:  # After Ctrl-C, nobody must wait for a member that will not come.
            meetings[:] = GONE
    for future in running:
        future.result()


def shares_of(layers: Array, members: int, input_room: int) -> list[Array]:
    """The layers' records for each member. Units are shared out four at a time."""
    shares = []
    fours = -(-layers["outputs"] // 4)
    for number in range(members):
        first, last = (4 * (fours * edge // members) for edge in (number, number + 1))
        share = layers.copy()
        share["first_unit"] = first
        share["outputs"] = np.minimum(last, layers["outputs"]) - first
        share["w"] += first * layers["unit_stride"]
        share["b"] += first
        for name in ("z", "y", "delta"):
            share[name] += first * layers["stride"]
        for name in ("rows", "x"):  # Each member copies the user's rows for itself.
            share[name][0] += number * input_room
        shares.append(share)
    return shares


@intrinsic
def _publish(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = address_of(context, builder, array, args[0], index, args[1])
        builder.store_atomic(args[2], address, "release", 8)
        return context.get_dummy_value()

    return types.none(array, index, types.int64), emit


@intrinsic
def _look(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = address_of(context, builder, array, args[0], index, args[1])
        return builder.load_atomic(address, "acquire", 8)

    return types.int64(array, index), emit


@intrinsic
def _yield_core(_: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, "sched_yield"), [])

    return types.int32(), emit
