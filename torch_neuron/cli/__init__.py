"""The `torch-neuron` command. Its modules import the heavy libraries only inside a command."""

import io
import sys
from typing import NoReturn

import typer

from torch_neuron.cli import demo, explain, separable, sweep, tables
from torch_neuron.cli.startup import rare_collections

app = typer.Typer(
    help="The single neuron and single-layer perceptron: train, explain and check.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


app.command()(demo.demo)
app.command()(tables.train)
app.command()(tables.evaluate)
app.command()(tables.predict)
app.command()(sweep.sweep)
app.command()(tables.export)
app.command()(explain.explain)
app.command()(explain.check)
app.command()(separable.separable)


def _refuse(message: str) -> NoReturn:
    print(f"torch-neuron: {message}", file=sys.stderr)
    sys.exit(2)


def main() -> None:
    """Run a command. A user's mistake ends as a line or two on standard error and status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a symbol that it cannot encode is no mistake
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with rare_collections():
            arguments = sys.argv[1:] or ["--help"]
            sys.exit(app(arguments, prog_name="torch-neuron", standalone_mode=False))
    except typer.TyperException as error:
        _refuse(error.format_message())
    except OSError as error:
        _refuse(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (ValueError, ArithmeticError) as error:  # DivergenceError is an ArithmeticError
        _refuse(str(error))
