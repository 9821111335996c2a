"""The `exercises` and `mark` commands."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from torch_neuron.checks import counted
from torch_neuron.cli.explain import ProblemFile
from torch_neuron.cli.output import tell


class PaperFormat(StrEnum):
    html = "html"
    markdown = "markdown"
    latex = "latex"
    text = "text"


def exercises(
    problem: ProblemFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder for the set.")],
    count: Annotated[int | None, typer.Option(metavar="N", help="How many variants.")] = None,
    seed: Annotated[int, typer.Option(metavar="S", help="The same seed gives the same set.")] = 0,
    students: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Name a variant after each line of this text file."),
    ] = None,
    format: Annotated[
        PaperFormat, typer.Option(case_sensitive=False, help="Of the questions and keys.")
    ] = PaperFormat.html,
) -> None:
    """Turn one problem into many, with questions and keys."""
    from torch_neuron.classroom.problem import read_problem
    from torch_neuron.classroom.setting.exercises import exercises

    if count is None and students is None:
        raise ValueError("give --count N, or --students FILE with a name on each line")
    names = None
    if students is not None:
        try:
            lines = students.read_text("utf-8-sig").splitlines()
        except UnicodeDecodeError:
            raise ValueError(f"{students} is not UTF-8 text with a name on each line") from None
        names = [line for line in lines if line.strip()]
    written = exercises(problem, count, out, seed=seed, students=names, format=format.value)
    steps = read_problem(written[0])["steps"]
    print(f"Wrote {counted(len(written), 'variant')} of {counted(steps, 'step')} to {out}.")
    if names:  # A class list's line of headings would show here.
        print(f"The first is named {written[0].stem}, and the last {written[-1].stem}.")
    print(f"Hand out {out / 'students'}, and keep {out / 'keys'} to yourself.")


def mark(
    problem: Annotated[
        Path,
        typer.Argument(metavar="PROBLEM.toml|DIR", help="The problem, or a folder of variants."),
    ],
    sheets: Annotated[Path, typer.Argument(metavar="SHEETS_DIR", help="The students' sheets.")],
    feedback: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a text for each student here.")
    ] = None,
) -> None:
    """Mark a folder of sheets, and print the gradebook."""
    from torch_neuron.classroom.marking.mark import mark

    gradebook = mark(problem, sheets, feedback=feedback)
    print(gradebook.csv(), end="")
    tell(str(gradebook))
