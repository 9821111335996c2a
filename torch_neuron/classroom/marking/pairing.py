"""Pairs a sheet with a variant: by the name of its file, or by the work on it."""

import re
from pathlib import Path
from unicodedata import normalize

import numpy as np

from torch_neuron.classroom.decimals import worked_steps
from torch_neuron.classroom.marking.check import Marker
from torch_neuron.classroom.marking.reading import Reading
from torch_neuron.classroom.problem import exercise_from
from torch_neuron.classroom.training import Checkpoint
from torch_neuron.tensors import Array

ACCENT = re.compile("[\u0300-\u036f]")
LATEST_COMPARED = 50  # A sheet that begins after this step is not compared with other variants.


def _words(name: str) -> str:
    """A name as its words and numbers alone, so that "Variant 3" is "variant-03"."""
    # Systems store an accent in different ways, and some uploads drop it.
    plain = ACCENT.sub("", normalize("NFKD", name.casefold()))
    parts = re.findall(r"\d+|[^\W\d_]+", plain)
    return " " + " ".join(part.lstrip("0") or "0" for part in parts) + " "


def _family_name_first(words: str) -> list[str]:
    """A person's name with its ends swapped: "ann lee" as "lee ann", and as "leeann"."""
    parts = words.split()
    if any(part.isdigit() for part in parts):
        return []
    turned = [parts[cut:] + parts[:cut] for cut in range(1, len(parts))]
    return [f" {joint.join(names)} " for names in turned for joint in (" ", "")]


class Variants:
    """The problems of a folder, by name."""

    def __init__(self, folder: Path) -> None:
        paths = [path for path in sorted(folder.glob("*.toml")) if not path.name.startswith(".")]
        if not paths:
            raise ValueError(f"{folder} holds no problem files (*.toml)")
        self.markers = {path.stem: Marker(exercise_from(path)) for path in paths}
        self.words = {name: _words(name) for name in self.markers}
        self.turned = {name: _family_name_first(words) for name, words in self.words.items()}
        self._right: dict[int, dict[tuple[str, int], Array]] = {}

    def name_for(self, stem: str) -> str | None:
        """The variant that a file is named after, also inside a longer name as from Moodle."""
        if stem in self.markers:
            return stem
        own = _words(stem)
        inside = [name for name, words in self.words.items() if words.strip() and words in own]
        # The file "Ann Lee" holds the name "Ann" as well, and the longer name is meant.
        longest = [n for n in inside if all(self.words[other] in self.words[n] for other in inside)]
        turned = [name for name, ways in self.turned.items() if any(way in own for way in ways)]
        if len(longest) != 1:
            return turned[0] if len(turned) == 1 and not inside else None
        # For the same reason, the file "Lee Ann" is Ann Lee's and not Ann's.
        longer = [name for name in turned if len(self.words[name]) > len(self.words[longest[0]])]
        return longer[0] if len(longer) == 1 else longest[0]

    def better_fit(self, file: Path, reading: Reading, own: str | None) -> str:
        """Another variant under which the sheet has far fewer slips, or else "".

        Only the variant whose right values are nearest to the sheet's first lines is tried.
        """
        names = list(self.markers)
        matches, compared = np.zeros(len(names), int), 0
        for step, row in list(reading.answers.items())[:2]:
            right = self._right_values(step) if step <= LATEST_COMPARED else {}
            for (column, line), answer in row.items():
                if (column.name, line) in right:
                    tolerance = np.clip(2 * 10.0**-answer.places, 1e-9, 0.02)
                    matches += np.abs(right[column.name, line] - answer.value) <= tolerance
                    compared += 1
        own_matches = 0 if own is None else matches[names.index(own)]
        if matches.max() <= max(compared / 4, own_matches):
            return ""

        best = names[int(matches.argmax())]
        try:
            slips = len(self.markers[best].read(file).slips)
        except ValueError:
            return ""
        is_mostly_right = 4 * slips <= sum(map(len, reading.answers.values()))
        is_far_better = own is None or 2 * slips <= len(reading.slips)
        return best if is_mostly_right and is_far_better else ""

    def _right_values(self, step: int) -> dict[tuple[str, int], Array]:
        """For each cell of a step, its right value in every variant."""
        if step in self._right:
            return self._right[step]
        values = self._right[step] = {}
        for variant, marker in enumerate(self.markers.values()):
            exercise = marker.exercise
            worked = worked_steps(exercise, Checkpoint.at_start(exercise), step)[-1]
            for column in exercise.columns.all:
                if column.stage not in worked.values:
                    continue
                for line, value in enumerate(np.atleast_2d(worked[column.stage])[:, column.index_]):
                    if (column.name, line) not in values:
                        values[column.name, line] = np.full(len(self.markers), np.nan)
                    values[column.name, line][variant] = value
        return values
