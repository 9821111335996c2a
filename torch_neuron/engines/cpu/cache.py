"""Numba's disk cache, made so that any trouble with it only means compiling again."""

import pickle
import zlib
from contextlib import suppress
from typing import Any

from numba.core import caching, serialize


class _Checksummed(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Damaged machine code would not raise an error. It would crash, or give wrong numbers."""

    def reduce(self, result: Any) -> tuple[int, bytes]:
        content = serialize.dumps(super().reduce(result))
        return zlib.crc32(content), content

    def rebuild(self, target_context: Any, payload: tuple[int, bytes]) -> Any:
        checksum, content = payload
        if zlib.crc32(content) != checksum:
            raise ValueError("the cached loop is damaged")
        return super().rebuild(target_context, pickle.loads(content))


class _ForgivingCache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Checksummed

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            # Numba's own method first imports all that compiling needs, which takes 0.2 s.
            result = self._load_overload(signature, target_context)
        except Exception:  # Damaged files fail in many ways.
            with suppress(OSError):
                self.flush()
            return None
        # Two processes that compile at once can leave an index that names the other's file.
        if result is not None and result.signature.args != tuple(signature):
            return None
        return result

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


def enable_cache(loop: Any) -> None:
    with suppress(RuntimeError):  # No folder is writable, so every process compiles for itself.
        loop._cache = _ForgivingCache(loop.py_func)
