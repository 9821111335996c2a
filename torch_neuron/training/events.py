"""Writes numbers, histograms and text into a TensorBoard event file.

`SummaryWriter` makes an event for every number, on a thread of its own. Here an epoch is one event,
written as it comes, which is several times cheaper and leaves nothing running.
"""

import struct
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb

from torch_neuron.tensors import Array

BINS = 30


class EventFile:
    """Collects events, and `flush` adds them to the end of the folder's event file."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "events.out.tfevents.0"
        self.has_failed = False
        self.waiting: list[bytes] = []
        if not self.path.exists():
            self._add(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def add_scalars(self, step: int, scalars: Mapping[str, Any]) -> None:
        curves = {tag: np.array([value]) for tag, value in scalars.items()}
        self.add_curves(np.array([step]), curves, np.array([time.time()]))

    def add_curves(self, steps: Array, curves: Mapping[str, Array], times: Array) -> None:
        """An event for each step, with the value that each curve has there."""
        # Filling in one event again and again is much quicker than making a new one each time.
        event = Event()
        slots = [event.summary.value.add(tag=tag) for tag in curves]
        values_by_step = np.column_stack(list(curves.values())).tolist()
        for step, when, values in zip(steps.tolist(), times.tolist(), values_by_step, strict=True):
            event.step, event.wall_time = step, when
            for slot, value in zip(slots, values, strict=True):
                slot.simple_value = value
            self._add(event)

    def add_histogram(self, step: int, tag: str, values: Array) -> None:
        values = values.astype(float).ravel()
        low, high = values.min(), values.max()
        event = Event(wall_time=time.time(), step=step)
        histogram = event.summary.value.add(tag=tag).histo
        histogram.min, histogram.max, histogram.num = low, high, len(values)
        histogram.sum, histogram.sum_squares = values.sum(), np.square(values).sum()

        counts, edges = np.array([len(values)]), np.array([low, high])
        if high - low > 1e-9 * max(-low, high):  # A narrower range cannot be divided into bins.
            counts, edges = np.histogram(values, np.linspace(low, high, BINS + 1))
        histogram.bucket.extend(counts.tolist())
        histogram.bucket_limit.extend(edges[1:].tolist())
        self._add(event)

    def add_text(self, step: int, tag: str, markdown: str) -> None:
        self._add(Event(wall_time=time.time(), step=step, summary=text_pb(tag, markdown)))

    def add_hparams(self, hparams: Mapping[str, Any]) -> None:
        # Runs with one trial_id would be merged into one row, and two sweeps may use one name.
        folder = self.path.parent
        summary = hparams_pb(hparams, trial_id=f"{folder.parent.name}/{folder.name}")
        self._add(Event(wall_time=time.time(), summary=summary))

    def flush(self) -> None:
        """A full disk ends the log, but it must not end the run."""
        records, self.waiting = self.waiting, []
        if self.has_failed or not records:
            return
        try:
            with self.path.open("ab") as file:
                file.writelines(records)
        except OSError as error:
            self.has_failed = True
            warnings.warn(f"the log in {self.path.parent} ends early: {error}", stacklevel=1)

    def _add(self, event: Any) -> None:
        """A record of the file is a length and an event, each followed by its checksum."""
        data = event.SerializeToString()
        length = struct.pack("<Q", len(data))
        self.waiting.append(length + _checksum(length) + data + _checksum(data))


def _checksum(data: bytes) -> bytes:
    """The format's masked CRC. TensorBoard's own writer spends most of its time on this."""
    crc = google_crc32c.value(data)
    rotated = (crc >> 15) | (crc << 17)
    return struct.pack("<I", (rotated + 0xA282EAD8) & 0xFFFFFFFF)
