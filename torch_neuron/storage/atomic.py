"""The one way in which a file is written: whole or not at all, and only over one of its own kind.

A command calls `check_destination` before its work, so that a slip costs nothing, and `write`
after it. A new kind of file needs only a `Kind`:

    GRADEBOOK = Kind.starting_with("a gradebook", rb"student,score")
    write(path, text, GRADEBOOK)
"""

import os
import re
import secrets
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

START = 4096  # The bytes in which a file must show what it is.
STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")  # Ctrl-C, `kill`, and a terminal that is closed


class Kind(NamedTuple):
    """A kind of file that we write, and how to recognise an earlier one."""

    name: str  # The words for it in a message, such as "a PNG picture".
    recognises: Callable[[BinaryIO], bool]

    @classmethod
    def starting_with(cls, name: str, pattern: bytes) -> Self:
        """The kind of file whose start matches a regular expression."""

        def recognises(file: BinaryIO) -> bool:
            return re.match(pattern, file.read(START), re.DOTALL) is not None

        return cls(name, recognises)


def check_destination(
    path: str | os.PathLike[str], kind: Kind, inputs: Iterable[Path] = ()
) -> Path:
    """Return the file that `path` stands for, or raise `ValueError` if it may not be written.

    It may be new, empty or of the same `kind`, but never one of the command's `inputs`.
    """
    real = Path(os.path.realpath(path))
    if not real.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if real.exists():
        _check_replaceable(path, real, kind, inputs)
    if not os.access(real.parent, os.W_OK):
        raise ValueError(f"cannot write {path}: permission denied")
    return real


def _check_replaceable(
    path: str | os.PathLike[str], real: Path, kind: Kind, inputs: Iterable[Path]
) -> None:
    if not real.is_file():
        raise ValueError(f"cannot write {path}: it is a folder or a device")
    if any(source.exists() and real.samefile(source) for source in inputs):
        raise ValueError(f"will not write over {path}, which is an input; choose another name")
    if not os.access(real, os.R_OK | os.W_OK):
        raise ValueError(f"cannot write {path}: permission denied")
    if real.stat().st_size == 0:
        return
    with real.open("rb") as file:
        if not kind.recognises(file):
            raise ValueError(
                f"will not write over {path}, which is not {kind.name}; "
                "choose another name, or delete it first"
            )


def write(
    path: str | os.PathLike[str], content: bytes | str, kind: Kind, inputs: Iterable[Path] = ()
) -> None:
    """Write a draft beside `path` and then rename it, so that a failure leaves the old file whole.

    Text is written as UTF-8.
    """
    data = content.encode() if isinstance(content, str) else content
    real = check_destination(path, kind, inputs)
    draft = real.with_name(f".{secrets.token_hex(6)}.partial")
    # The draft of a private file must be private from its first byte on.
    mode = real.stat().st_mode if real.exists() else 0o666
    with uninterrupted():
        try:
            if not _write_then_name(draft, data, mode):
                _name_then_write(draft, data, mode)
            if real.exists():
                shutil.copymode(real, draft)
            draft.replace(real)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        finally:
            draft.unlink(missing_ok=True)


def _write_then_name(draft: Path, data: bytes, mode: int) -> bool:
    """Write a file that has no name until it is whole, so that even `kill -9` leaves no draft.

    Only Linux offers that, and not on every disk. Return whether it worked.
    """
    if sys.platform != "linux":
        return False
    try:
        descriptor = os.open(draft.parent, os.O_TMPFILE | os.O_WRONLY, mode)
        with os.fdopen(descriptor, "wb") as file:
            _write_to_disk(file, data)
            # Python follows the link in /proc to the open file only if `src_dir_fd` is given.
            os.link(f"/proc/self/fd/{descriptor}", draft, src_dir_fd=descriptor)
    except OSError:
        return False
    return True


def _name_then_write(draft: Path, data: bytes, mode: int) -> None:
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        _write_to_disk(file, data)


def _write_to_disk(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and other requests to stop until the block has ended."""
    if threading.current_thread() is not threading.main_thread():
        yield  # Python lets only the main thread handle signals.
        return
    received: list[int] = []
    handlers = {}
    for number in signal.Signals:
        # A handler that was set outside Python shows as None, and could not be put back.
        if number.name in STOP_SIGNALS and signal.getsignal(number) is not None:
            handlers[number] = signal.signal(number, lambda which, _: received.append(which))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for which in received:
            signal.raise_signal(which)
