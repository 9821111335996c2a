"""Writes a run's history as a TensorBoard event file.

`SummaryWriter` makes an event for every number, on a thread of its own. Here an epoch is one event,
written as it comes, which is several times cheaper and leaves nothing running.
"""

import itertools
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from torch_neuron.layers import Layer, matrices
from torch_neuron.tensors import Array
from torch_neuron.training.run import Run

SHORT_RUN = 1000  # epochs that are all logged: as many as TensorBoard shows
POINTS_A_DOUBLING = 16  # in a longer run, from each epoch to its double
HISTOGRAMS_A_DOUBLING = 2
FLUSH_SECONDS = 2.0
CURVES = ("loss", "error", "delta", "updates", "mistakes", "accuracy")


def new_folder(parent: str | PathLike[str], name: str) -> Path:
    """A folder that no other run has, even one that starts at the same moment."""
    try:
        Path(parent).mkdir(parents=True, exist_ok=True)
        stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
        for count in itertools.count(1):
            folder = Path(parent, stem if count == 1 else f"{stem}-{count}")
            try:
                folder.mkdir()
            except FileExistsError:
                continue
            break
    except OSError as error:
        raise ValueError(f"cannot log to {str(parent)!r}: {error.strerror}") from None
    return folder


def spaced(epochs: Array, points: int) -> Array:
    """Which of `epochs` to keep for `points` between each power of two and the next."""
    return np.asarray(
        epochs % np.maximum(1, (1 << np.frexp(epochs)[1].astype(np.int64)) // (2 * points)) == 0
    )


def _tag(column: str) -> str:
    if column.startswith("val_"):
        return f"validation/{column.removeprefix('val_')}"
    return f"train/{column}" if column in CURVES else f"weights/{column}"


class Board:
    def __init__(
        self, parent: str | PathLike[str], label: str, first: int, layers: Sequence[Layer]
    ) -> None:
        self.layers = layers
        self.failed = False
        self.folder = new_folder(parent, label)
        self.file = (self.folder / f"events.out.tfevents.{int(time.time())}").open("xb")
        self.writer = RecordWriter(self.file)
        self._write_event(Event(wall_time=time.time(), file_version="brain.Event:2"))
        self.first, self.flushed = first, time.time()
        # Epochs wait here until it is known whether the run is short: (time, row, weights or None).
        self.waiting: list[tuple[float, Any, Array | None]] = []
        self.latest: tuple[float, Any, Array | None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._flush()
        self._attempt(self.file.close)

    def _attempt(self, action: Callable[[], object]) -> None:
        """A full disk ends the log, but it must not end the run."""
        try:
            action()
        except OSError as error:
            if not self.failed:
                warnings.warn(f"the log in {self.folder} ends early: {error}", stacklevel=1)
            self.failed = True

    def _write_event(self, event: Any) -> None:
        if not self.failed:
            self._attempt(lambda: self.writer.write(event.SerializeToString()))

    def add(self, rows: Array, params: Array) -> None:
        """Take some epochs' history, and the parameters after each."""
        now, count = time.time(), rows["epoch"] - self.first
        many = not any(name.startswith(("w1", "h1_")) for name in rows.dtype.names or ())
        drawn = spaced(count, HISTOGRAMS_A_DOUBLING) & many
        for i in np.flatnonzero((count <= SHORT_RUN) | spaced(count, POINTS_A_DOUBLING)):
            self.waiting.append((now, rows[i], params[i].copy() if drawn[i] else None))
        self.latest = now, rows[-1], params[-1] if many else None
        if now - self.flushed > FLUSH_SECONDS:
            self._flush()

    def _flush(self) -> None:
        waiting, latest, self.waiting, self.latest = self.waiting, self.latest, [], None
        if latest is not None:
            counts = np.array([row["epoch"] for _, row, _ in waiting], np.int64) - self.first
            last = latest[1]["epoch"] - self.first
            wanted = (spaced(counts, POINTS_A_DOUBLING) | (last <= SHORT_RUN)) & (counts != last)
            tags = [_tag(name) for name in latest[1].dtype.names[1:]]
            for when, row, weights in [*itertools.compress(waiting, wanted), latest]:
                epoch, *values = row.item()
                self._write(when, epoch, dict(zip(tags, values, strict=True)), weights)
        self._attempt(self.file.flush)
        self.flushed = time.time()

    def _write(
        self, when: float, step: int, scalars: dict[str, Any], weights: Array | None = None
    ) -> None:
        event = Event(wall_time=when, step=step)
        for tag, value in scalars.items():
            event.summary.value.add(tag=tag, simple_value=value)
        if weights is not None:
            for number, matrix in enumerate(matrices(self.layers, weights), 1):
                tag = "weights" if number == len(self.layers) else f"weights/h{number}"
                values = matrix[:, :-1].astype(float).ravel()
                _histogram(event.summary.value.add(tag=tag).histo, values)
        self._write_event(event)

    def finish(self, run: Run) -> None:
        """The figures of the weights returned, and the settings for the HParams tab."""
        self._flush()
        final: dict[str, float] = {}
        for prefix, scores in (("", run.scores), ("val_", run.validation)):
            named = {} if scores is None else asdict(scores)
            final |= {prefix + name: value for name, value in named.items() if value is not None}
        if run.settings.goal is not None and run.stop in ("converged", "saturated"):
            # The lecture's last iteration computes δ, finds it small enough, and makes no update.
            self._write(time.time(), run.epochs + 1, {_tag(n): final[n] for n in CURVES[:3]})
        shown = ("loss", "accuracy", "val_loss", "val_accuracy")
        results = {f"final/{name}": final[name] for name in shown if name in final}
        self._write(time.time(), run.epochs, results | {"final/epochs": run.epochs})
        facts = asdict(run.settings) | run.layers[-1] | {"backend": run.backend, "stop": run.stop}
        facts["batch_size"] = facts["batch_size"] or 0  # a column must keep one type: 0 is all rows
        summary: Summary = hparams_pb(
            {k: v for k, v in facts.items() if v is not None}, self.folder.name
        )
        self._write_event(Event(wall_time=time.time(), summary=summary))


def _histogram(proto: Any, values: Array) -> None:
    low, high = values.min(), values.max()
    bins = 30 if high - low > 1e-9 * max(-low, high) else 1
    edges = np.linspace(low, high, bins + 1)
    counts = np.bincount(np.searchsorted(edges[1:-1], values), minlength=bins)
    proto.min, proto.max, proto.num = low, high, len(values)
    proto.sum, proto.sum_squares = values.sum(), np.square(values).sum()
    proto.bucket_limit.extend(edges[1:].tolist())
    proto.bucket.extend(counts.tolist())
