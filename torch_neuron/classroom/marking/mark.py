"""`mark` marks a folder of sheets, for one problem or each against its own variant."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from torch_neuron.classroom.marking.check import Marker
from torch_neuron.classroom.marking.gradebook import FEEDBACK_START, SUMMARY_START, Grade, Gradebook
from torch_neuron.classroom.marking.pairing import Variants
from torch_neuron.classroom.marking.reading import Reading
from torch_neuron.classroom.problem import exercise_from
from torch_neuron.storage import atomic

FEEDBACK = atomic.Kind.starting_with("feedback", f"{FEEDBACK_START}|{SUMMARY_START}".encode())
SUMMARY_FILE = "summary.txt"
LITTER = re.compile(r"\..*|~\$.*|thumbs\.db|desktop\.ini|__macosx", re.IGNORECASE | re.DOTALL)
NO_VARIANT = "Could not be marked: no variant has its name; rename the file."


def mark(
    problem: str | PathLike[str] | Mapping[str, Any],
    sheets: str | PathLike[str],
    *,
    feedback: str | PathLike[str] | None = None,
) -> Gradebook:
    """Mark every file in the folder `sheets`, and return the gradebook.

    `problem` is a problem file, the arguments that `read_problem` returns, or a folder that
    `exercises` wrote. Then each sheet is marked against the variant that it is named after. With
    `feedback`, that folder gets a text for each student, and the summary.
    """
    variants = None
    if not isinstance(problem, Mapping) and Path(problem).is_dir():
        variants = Variants(Path(problem))
    files = _sheets_in(Path(sheets), problem, feedback)
    if variants is None:
        marker = Marker(exercise_from(problem))
        grades = [_marked(Grade(file.stem, file), marker)[0] for file in files]
    else:
        grades = [_marked_by_variant(file, variants) for file in files]
        absent = variants.markers.keys() - {grade.variant for grade in grades}
        reason = "No sheet was handed in."
        grades += [Grade(name, None, name, reason=reason) for name in absent]
    stems = Counter(file.stem.casefold() for file in files)
    grades = [replace(g, is_one_of_several=stems[g.student.casefold()] > 1) for g in grades]
    grades.sort(key=lambda grade: (grade.student.casefold(), grade.student))
    gradebook = Gradebook(grades)
    if feedback is not None:
        _write_feedback(gradebook, Path(feedback), files)
    return gradebook


def _sheets_in(folder: Path, problem: Any, feedback: Any) -> list[Path]:
    if not folder.is_dir():
        raise ValueError(f"there is no folder {folder}; `check` marks a single sheet")
    if feedback is not None and Path(feedback).resolve() == folder.resolve():
        raise ValueError(f"{folder} holds the sheets; name another folder for the feedback")
    if feedback is not None and Path(feedback).exists() and not Path(feedback).is_dir():
        raise ValueError(f"{feedback} is a file; name a folder for the feedback")
    others = [
        Path(path).resolve() for path in (problem, feedback) if isinstance(path, str | PathLike)
    ]
    files = [path for path in sorted(folder.iterdir()) if not LITTER.fullmatch(path.name)]
    files = [path for path in files if path.suffix != ".toml" and path.resolve() not in others]
    if not files and (isinstance(problem, Mapping) or not Path(problem).is_dir()):
        raise ValueError(f"{folder} holds no sheets")
    return files


def _marked(grade: Grade, marker: Marker) -> tuple[Grade, Reading | None]:
    file = grade.file
    assert file is not None
    try:
        if not file.is_file():
            raise ValueError("it is not a file; put each sheet straight into the folder")
        reading = marker.read(file)
        return replace(grade, marks=marker.marks_of(reading)), reading
    except Exception as error:  # Whatever one sheet holds, the others must still be marked.
        cause = error.strerror if isinstance(error, OSError) else str(error)
        cause = str(cause).replace(str(file), file.name).rstrip(".")
        return replace(grade, reason=f"Could not be marked: {cause}."), None


def _marked_by_variant(file: Path, variants: Variants) -> Grade:
    name = variants.name_for(file.stem)
    # A sheet with no variant is still read, under any, so that its own can be suggested.
    marker = variants.markers[name or next(iter(variants.markers))]
    grade, reading = _marked(Grade(file.stem, file, name or ""), marker)
    if name is None:
        grade = Grade(file.stem, file, reason=NO_VARIANT)
    if reading is None or (name is not None and not reading.slips):
        return grade
    return replace(grade, fits=variants.better_fit(file, reading, name))


def _write_feedback(gradebook: Gradebook, folder: Path, sheets: list[Path]) -> None:
    """Write every text, or if one would replace a file that is not feedback, none."""
    texts = {SUMMARY_FILE: f"{gradebook}\n"}
    taken = {SUMMARY_FILE}
    for grade in gradebook.grades:
        stem = grade.file.name if grade.file and grade.is_one_of_several else grade.student
        name, copy = f"{stem[:60]}.txt", 1
        while name.casefold() in taken:
            copy += 1
            name = f"{stem[:60]} ({copy}).txt"
        taken.add(name.casefold())
        texts[name] = grade.feedback
    folder.mkdir(parents=True, exist_ok=True)
    for name in texts:
        atomic.check_destination(folder / name, FEEDBACK, sheets)
    for name, text in texts.items():
        atomic.write(folder / name, text, FEEDBACK)
