"""The `torch-neuron` command. Its modules import the heavy libraries only inside a command."""

import os
import sys

import typer

app = typer.Typer(
    help="The single neuron and single-layer perceptron: train, explain and check.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    """Run a command. A user's mistake ends as a line or two on standard error and status 2."""
    app(prog_name="torch-neuron")
