"""The `explain` and `check` commands."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

ProblemFile = Annotated[Path, typer.Argument(metavar="PROBLEM.toml", help="The problem.")]


class Format(StrEnum):
    text = "text"
    markdown = "markdown"
    latex = "latex"
    csv = "csv"


def explain(
    problem: ProblemFile,
    format: Annotated[Format, typer.Option(case_sensitive=False)] = Format.text,
    places: Annotated[
        int | None, typer.Option(metavar="N", help="Round each value to N places, as on paper.")
    ] = None,
    table: Annotated[bool, typer.Option("--table", help="One row a step, no working.")] = False,
    chain_rule: Annotated[
        bool, typer.Option("--chain-rule", help="Show the chain rule's factors.")
    ] = False,
    first: Annotated[int | None, typer.Option(metavar="N", help="Show the first N steps.")] = None,
    last: Annotated[int | None, typer.Option(metavar="N", help="Show the last N steps.")] = None,
    plot: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Draw the error (.png, .svg, .pdf) or the moving boundary (.gif)."
        ),
    ] = None,
) -> None:
    """Work a problem step by step."""
    from torch_neuron.classroom.problem import read_problem
    from torch_neuron.classroom.solutions.explain import explain

    moving = plot is not None and plot.suffix.lower() == ".gif"
    if plot is not None:
        from torch_neuron import plots

        plots.check_file(plot, (*plots.files.STILL, "gif"))
    arguments = read_problem(problem)
    if places is not None:
        arguments["places"] = places
    solution = explain(**arguments, table=table, chain_rule=chain_rule, first=first, last=last)
    if plot is not None:
        plots.save(solution.gif() if moving else solution.plot(*plots.canvas()), plot)
    print(getattr(solution, format.value)(), end="")
    if format is Format.csv and len(solution.steps) < solution.total:
        shown = f"{len(solution.steps):,} of {solution.total:,} steps"
        print(f"This is {shown}; --first and --last choose how many.", file=sys.stderr)


def check(
    problem: ProblemFile,
    answers: Annotated[Path, typer.Argument(metavar="ANSWERS.csv", help="The hand calculation.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the marks as JSON.")] = False,
) -> None:
    """Mark a hand calculation. The status is 1 if it has slips."""
    from torch_neuron.classroom.marking.check import check
    from torch_neuron.classroom.problem import read_problem

    marks = check(**read_problem(problem), answers=answers)
    if as_json:
        print(json.dumps(marks.to_dict(), indent=2))
    else:
        print(marks)
    raise typer.Exit(0 if marks.correct else 1)
