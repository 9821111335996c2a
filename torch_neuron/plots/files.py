"""Saving a picture: to a file, to TensorBoard, or both."""

import base64
import io
import time
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torch_neuron.plots.style import literal
from torch_neuron.storage import atomic
from torch_neuron.storage.atomic import Kind

JPEG = Kind.starting_with("a JPEG picture", rb"\xff\xd8\xff")
KINDS = {
    "png": Kind.starting_with("a PNG picture", rb"\x89PNG"),
    # The first element must be <svg>. A declaration or a comment may stand before it.
    "svg": Kind.starting_with("an SVG picture", rb"[^<]{0,8}(<[?!][^<]*)*<svg"),
    # Most PDF files are documents. Those that Matplotlib drew have this second line.
    "pdf": Kind.starting_with("a PDF of a plot", rb"%PDF-...\n%\xac\xdc \xab\xba"),
    "jpg": JPEG,
    "jpeg": JPEG,
    "webp": Kind.starting_with("a WebP picture", rb"RIFF....WEBP"),
    "gif": Kind.starting_with("a GIF picture", rb"GIF8[79]a"),
}
STILL = ("png", "svg", "pdf", "jpg", "jpeg", "webp")
DPI = 120


@dataclass(frozen=True)
class Gif:
    """A moving picture, which a notebook shows and `save` writes."""

    data: bytes = field(repr=False)
    frames: int

    def _repr_html_(self) -> str:
        return f'<img src="data:image/gif;base64,{base64.b64encode(self.data).decode()}">'


def check_file(path: str | PathLike[str], formats: tuple[str, ...] = STILL) -> str:
    """The format that `path` asks for. Call it before long work, so that a slip costs nothing."""
    ending = Path(path).suffix.lower().removeprefix(".")
    if ending not in formats:
        endings = ", ".join(f".{name}" for name in formats)
        raise ValueError(f"cannot save this picture as {str(path)!r}: end the name in {endings}")
    atomic.check_destination(path, KINDS[ending])
    return ending


def _encoded(picture: Axes | Figure | Gif, ending: str) -> bytes:
    if isinstance(picture, Gif):
        return picture.data
    buffer = io.BytesIO()
    picture.figure.figure.savefig(buffer, format=ending, dpi=DPI, bbox_inches="tight")
    return buffer.getvalue()


def save(
    picture: Axes | list[Axes] | Figure | Gif,
    path: str | PathLike[str] | None = None,
    *,
    log_dir: str | PathLike[str] | None = None,
    tag: str | None = None,
) -> None:
    """Write the whole figure to `path`, in the format of its ending, and log it in `log_dir`.

    Give a run's own `run.log_dir`, and TensorBoard shows the picture with that run, under `tag`
    (by default the file's name).
    """
    if path is None and log_dir is None:
        raise ValueError("save needs a path, a log_dir or both")
    if isinstance(picture, list):  # The panels of a strip or a canvas share their figure.
        picture = picture[0]
    formats = ("gif",) if isinstance(picture, Gif) else STILL
    logged = formats[0]  # TensorBoard shows a PNG or a GIF.
    ending = logged if path is None else check_file(path, formats)
    data = _encoded(picture, ending)
    if path is not None:
        atomic.write(path, data, KINDS[ending])
    if log_dir is not None:
        name = tag or ("picture" if path is None else Path(path).stem)
        image = data if ending == logged else _encoded(picture, logged)
        _log(image, Path(log_dir), literal(name))


def _log(image: bytes, folder: Path, tag: str) -> None:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    event = Event(wall_time=time.time())
    event.summary.value.add(tag=f"pictures/{tag}").image.encoded_image_string = image
    writer = EventFileWriter(str(folder))
    writer.add_event(event)
    writer.close()
