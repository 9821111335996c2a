"""Writing a file so that a crash or a full disk leaves the old one whole."""

import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path


def check_destination(path: str | os.PathLike[str], inputs: Iterable[Path] = ()) -> Path:
    """The file that `path` stands for, unless it cannot be written or is one of `inputs`."""
    real = Path(path).resolve()
    if real.exists() and not real.is_file():
        raise ValueError(f"cannot write {path}: it is a folder or a device")
    if real.exists() and any(source.exists() and real.samefile(source) for source in inputs):
        raise ValueError(f"will not write over {path}, which is an input; choose another name")
    if not real.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if not os.access(real.parent, os.W_OK) or (real.exists() and not os.access(real, os.W_OK)):
        raise ValueError(f"cannot write {path}: permission denied")
    return real


def write(path: str | os.PathLike[str], content: bytes, inputs: Iterable[Path] = ()) -> None:
    real = check_destination(path, inputs)
    draft = real.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        with draft.open("xb") as file:
            if real.exists():
                shutil.copymode(real, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(real)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
