"""`exercises` turns one problem into a folder of different ones, with their questions and keys."""

import re
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any
from unicodedata import normalize

from torch_neuron import checks
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.problem import arguments_of, exercise_from
from torch_neuron.classroom.setting import papers
from torch_neuron.classroom.setting.moodle import moodle_xml
from torch_neuron.classroom.setting.variants import variants
from torch_neuron.classroom.solutions import formats, web
from torch_neuron.classroom.solutions.explain import Solution
from torch_neuron.classroom.solutions.formats import Block, Heading
from torch_neuron.classroom.solutions.solve import Extent
from torch_neuron.classroom.solutions.working import Working
from torch_neuron.classroom.training import train_to_end
from torch_neuron.storage import atomic

MOST_VARIANTS, MOST_STEPS, MOST_VALUES = 2000, 200, 1000
FEW_STEPS = 8  # Without `steps`, a run this short is asked for whole.
LEAST_STEPS = 3  # Of a longer run, at least so many are asked for.
NEW_FILE = atomic.Kind("an empty file", lambda file: False)
FORMATS: dict[str, tuple[str, Callable[[list[Block]], str]]] = {
    "html": (".html", formats.html),
    "markdown": (".md", formats.markdown),
    "latex": (".tex", formats.latex),
    "text": (".txt", formats.text),
}


def exercises(
    problem: str | PathLike[str] | Mapping[str, Any],
    count: int | None = None,
    out: str | PathLike[str] | None = None,
    *,
    seed: int = 0,
    students: Sequence[str] | None = None,
    format: str = "html",
) -> list[Path]:
    """Write `count` variants of a problem into the new folder `out`. Return their problem files.

    `problem` is a problem file, or the arguments that `read_problem` returns. With `students`,
    there is a variant named after each. The folder then holds:

        NAME.toml                   the variant, which `mark` reads
        students/NAME.html, .csv    the question, and the blank table to fill in
        keys/NAME.html, .csv        the worked solution, and the table filled in
        keys/moodle.xml             a numerical question for each variant
    """
    names = _variant_names(count, students)
    seed, format = checks.whole("seed", seed, 0), checks.choice("format", format, FORMATS)
    folder = _new_folder(out)
    exercise = _with_steps(exercise_from(problem))

    files: dict[str, str] = {}
    solutions: dict[str, Solution] = {}
    for variant in variants(exercise, seed):
        keys = papers.problem_keys(exercise, *variant)
        own = Exercise(**arguments_of(keys))
        steps = own.steps or 1
        solution = Solution(Working(own, False, None), extent=Extent(steps, steps, 0))
        if solution.total < steps or (own.learns and solution.steps[-1].after is None):
            continue  # It converges too soon.
        name = names[len(solutions)]
        solutions[name] = solution
        files |= {f"{name}.toml": papers.as_toml(keys)} | _papers(name, solution, format)
        if len(solutions) == len(names):
            break
    else:
        raise ValueError(
            f"found only {len(solutions):,} of {len(names):,} variants that are as hard as this "
            "problem and free of ties and saturation; ask for fewer steps or fewer variants"
        )

    category = "Exercises" if isinstance(problem, Mapping) else Path(problem).stem
    handouts = {name: solution.handout for name, solution in solutions.items()}
    files["keys/moodle.xml"] = moodle_xml("".join(filter(str.isprintable, category)), handouts)
    with atomic.uninterrupted():
        for part in ("students", "keys"):
            (folder / part).mkdir(parents=True)
        for path, content in files.items():
            atomic.write(folder / path, content, NEW_FILE)
    return [folder / f"{name}.toml" for name in names]


def _variant_names(count: int | None, students: Sequence[str] | None) -> list[str]:
    if students is None:
        if count is None:
            raise ValueError("give the count of variants, or the students to name them after")
        if checks.whole("count", count, 1) > MOST_VARIANTS:
            raise ValueError(f"count must be {MOST_VARIANTS:,} or fewer, not {count:,}")
        return [f"variant-{i:0{max(2, len(str(count)))}}" for i in range(1, count + 1)]

    if isinstance(students, str) or not 0 < len(students) <= MOST_VARIANTS:
        raise ValueError(f"students must be a list of 1 to {MOST_VARIANTS:,} names")
    if count not in (None, len(students)):
        raise ValueError(f"count is {count}, but there are {len(students):,} students")
    names: dict[str, str] = {}
    for student in map(str, students):
        # It must serve as a file's name.
        name = re.sub(r"[^\w.@-]+", "-", normalize("NFC", student)).strip("-.")[:60]
        if not name:
            raise ValueError(f"no file can be named after the student {student!r}")
        if name.casefold() in names:
            raise ValueError(f"two students would share the name {name!r}; tell them apart")
        names[name.casefold()] = name
    return list(names.values())


def _new_folder(out: str | PathLike[str] | None) -> Path:
    if out is None:
        raise ValueError("give out, the folder to write the exercises into")
    folder = Path(out)
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file; name a new folder for the exercises")
    if folder.exists() and any(folder.iterdir()):
        raise ValueError(f"{folder} is not empty; name a new folder, so that no set is overwritten")
    return folder


def _with_steps(exercise: Exercise) -> Exercise:
    """The exercise, with the number of steps that every variant is to ask for."""
    job, total = exercise.job, exercise.steps or exercise.most_steps
    was_given = exercise.steps is not None
    if job.size > MOST_VALUES or job.data.rows * job.layers[0].inputs > MOST_VALUES:
        raise ValueError(f"over {MOST_VALUES:,} weights or inputs are too many to work by hand")
    if exercise.learns:
        exercise.steps = min(total, MOST_STEPS + 1 if was_given else FEW_STEPS + 1)
        ending = train_to_end(exercise, exercise.training(exercise.places))
        if ending.run.stop == "diverged" and (was_given or ending.total <= FEW_STEPS):
            raise ValueError("this problem diverges, so it has no fair variants; lower its lr")
        total = max(1, ending.total - 1 if ending.closing else ending.total)
        if not was_given and total > FEW_STEPS:
            total = min(max(job.batches, LEAST_STEPS), FEW_STEPS)
    if total > MOST_STEPS:
        raise ValueError(f"steps must be {MOST_STEPS} or fewer for work by hand")
    exercise.steps = total
    return exercise


def _papers(name: str, solution: Solution, format: str) -> dict[str, str]:
    exercise, (ending, render) = solution.exercise, FORMATS[format]
    question, key = papers.question(solution.handout, name), solution.page()
    titles = f"Exercise {name}", f"Key to {name}"
    if render is formats.html:
        diagram = web.diagram(exercise, exercise.start)
        pages = [
            web.document(titles[0], diagram + render(question)),
            web.document(titles[1], render(key)),
        ]
    else:
        pages = [render([Heading(titles[0]), *question]), render([Heading(titles[1]), *key])]
    return {
        f"students/{name}{ending}": pages[0],
        f"students/{name}.csv": papers.as_csv(papers.blank_table(exercise)),
        f"keys/{name}{ending}": pages[1],
        f"keys/{name}.csv": solution.csv(),
    }
