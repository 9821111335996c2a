"""Writing a file so that a crash or a full disk leaves the old one whole."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path

# gzip, Parquet, two kinds of spreadsheet, and UTF-16
TABLES = (b"\x1f\x8b", b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\xff\xfe", b"\xfe\xff")
BINARY = re.compile(rb"[\x00-\x08]")  # in the first 8 bytes of a model, and of an ONNX file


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


def check_model_destination(path: str | os.PathLike[str], inputs: Iterable[Path] = ()) -> Path:
    """As `check_destination`, for a model, which never takes the place of a table or a text."""
    real = check_destination(path, inputs)
    if real.exists():
        with real.open("rb") as file:
            start = file.read(8)
        if start.startswith(TABLES) or (
            (len(start) == 8 or b"\n" in start) and not BINARY.search(start)
        ):
            raise ValueError(
                f"will not write over {path}, which holds a table or text, not a model; "
                "choose another name, or delete it first"
            )
    return real


def write(path: str | os.PathLike[str], content: bytes, inputs: Iterable[Path] = ()) -> None:
    real = check_model_destination(path, inputs)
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
