"""Keeps the torch engines' matrix products exact, whatever the user's program has allowed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch


class ExactProducts:
    """Switches off a backend's TF32, which keeps 10 of a float32's 23 bits, while it is in use.

    The setting belongs to the whole process, so only the last thread to leave puts it back.
    """

    def __init__(self, matmul: Any) -> None:
        self.matmul = matmul
        self.lock = threading.Lock()
        self.users = 0
        self.users_setting: str | None = None  # None unless it has been switched off.

    def __enter__(self) -> None:
        with self.lock:
            self.users += 1
            if self.matmul.fp32_precision not in ("ieee", "none"):
                self.users_setting = self.matmul.fp32_precision
                self.matmul.fp32_precision = "ieee"

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if self.users or self.users_setting is None:
                return
            # "none" follows torch's general setting, which may be the one that the user made.
            self.matmul.fp32_precision = "none"
            if self.matmul.fp32_precision != self.users_setting:
                self.matmul.fp32_precision = self.users_setting
            self.users_setting = None


EXACT_PRODUCTS = {
    "cuda": ExactProducts(torch.backends.cuda.matmul),
    "cpu": ExactProducts(torch.backends.mkldnn.matmul),  # type: ignore[attr-defined]
}


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Switch off TF32, and a caller's `torch.autocast`, which would multiply in half precision."""
    exact_products = EXACT_PRODUCTS.get(device.type, nullcontext())
    with exact_products, torch.autocast(device.type, enabled=False):
        yield
