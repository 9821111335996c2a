"""The `explain` and `check` commands."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from torch_neuron.cli.output import tell

ProblemFile = Annotated[Path, typer.Argument(metavar="PROBLEM.toml", help="The problem.")]


class Format(StrEnum):
    text = "text"
    markdown = "markdown"
    latex = "latex"
    csv = "csv"
    html = "html"


def explain(
    problem: ProblemFile,
    format: Annotated[
        Format, typer.Option(case_sensitive=False, help="To save it, add > FILE.")
    ] = Format.text,
    fragment: Annotated[
        bool, typer.Option("--fragment", help="LaTeX or Markdown to include in your own document.")
    ] = False,
    places: Annotated[
        int | None, typer.Option(metavar="N", help="Round each value to N places, as on paper.")
    ] = None,
    decimals: Annotated[
        int | None, typer.Option(metavar="N", help="Show N places, but work with every digit.")
    ] = None,
    table: Annotated[bool, typer.Option("--table", help="One row a step, no working.")] = False,
    columns: Annotated[
        str | None,
        typer.Option(metavar="A,B,...", help="Show a table of these, as in output,error,weights."),
    ] = None,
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
    diagram: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Draw the first step shown, or with {step} in the name, each (.png, .svg, .pdf).",
        ),
    ] = None,
) -> None:
    """Work a problem step by step."""
    from torch_neuron.classroom.problem import read_problem
    from torch_neuron.classroom.solutions.explain import explain

    if fragment and format not in (Format.latex, Format.markdown):
        raise ValueError("--fragment needs --format latex or --format markdown")
    if plot is not None and plot == diagram:
        raise ValueError(f"{plot} cannot hold both the plot and the diagram")
    if plot is not None or diagram is not None:
        from torch_neuron import plots
    if plot is not None:
        plots.check_file(plot, (*plots.files.STILL, "gif"))
    if diagram is not None:
        plots.check_file(diagram)

    arguments = read_problem(problem)
    typed = {"places": places, "columns": columns}
    arguments |= {name: value for name, value in typed.items() if value is not None}
    table = table or (columns is not None and format is not Format.csv)
    solution = explain(
        **arguments, decimals=decimals, table=table, chain_rule=chain_rule, first=first, last=last
    )
    if plot is not None:
        is_moving = plot.suffix.lower() == ".gif"
        plots.save(solution.gif() if is_moving else solution.plot(*plots.canvas()), plot)
    if diagram is not None:
        numbers = [step.step for step in solution.steps] or [0]
        for number in numbers if "{step}" in diagram.name else numbers[:1]:
            name = diagram.name.replace("{step}", str(number))
            plots.save(solution.diagram(number), diagram.with_name(name))

    options = {"fragment": True} if fragment else {}
    print(getattr(solution, format.value)(**options), end="")
    if format is Format.csv and len(solution.steps) < solution.total:
        shown = f"{len(solution.steps):,} of {solution.total:,} steps"
        tell(f"This is {shown}; --first and --last choose how many.")


def check(
    problem: ProblemFile,
    answers: Annotated[Path, typer.Argument(metavar="SHEET", help="The work, as CSV or xlsx.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the marks as JSON.")] = False,
) -> None:
    """Mark a hand calculation. The status is 1 if it has slips, or lacks work."""
    from torch_neuron.classroom.marking.check import check
    from torch_neuron.classroom.problem import read_problem

    marks = check(**read_problem(problem), answers=answers)
    if as_json:
        print(json.dumps(marks.to_dict(), indent=2))
    else:
        print(marks)
    raise typer.Exit(0 if marks.correct else 1)
