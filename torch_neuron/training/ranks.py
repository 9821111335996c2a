"""The processes that share a sweep under `torchrun`, through `torch.distributed`."""

import atexit
import os
from datetime import timedelta
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

import torch.distributed as dist

Value = TypeVar("Value")


class Ranks(NamedTuple):
    rank: int = 0
    size: int = 1

    def gather(self, value: Value) -> list[Value]:
        """Every rank's `value`, on every rank. Raises if one of them has died."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values


def join() -> Ranks:
    """The program's process group, which is started here if torchrun launched the program."""
    if not dist.is_available():
        return Ranks()
    if not dist.is_initialized():
        if not dist.is_torchelastic_launched() or int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return Ranks()
        # SGD imports this, and if the group exists by then its default arguments keep the group's
        # threads alive, which now and then abort the process as it exits.
        import_module("torch.distributed.nn")
        # A quick rank may wait long for a slow one. A dead one closes its socket, and is no wait.
        dist.init_process_group("gloo", timeout=timedelta(days=30))
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    return Ranks(dist.get_rank(), dist.get_world_size())
