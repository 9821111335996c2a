"""The `torch-neuron` command. Its modules import the heavy libraries only inside a command."""

import atexit
import gc
import sys
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer

from torch_neuron import __version__
from torch_neuron.cli import course, demo, examples, explain, separable, sweep, tables
from torch_neuron.cli.help import Command
from torch_neuron.cli.output import tell, use_utf8

# Typer raises this for a mistyped command or flag. Before 0.27.2 it has no public name.
UsageError: Any = typer.BadParameter.__base__

app = typer.Typer(
    help="Train, explain and mark single neurons and small networks.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"torch_neuron {__version__}")
        raise typer.Exit


@app.callback()
def _own_flags(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Declare the flags that stand before any command."""


COMMANDS: list[Callable[..., None]] = [
    demo.demo,
    examples.examples,
    explain.explain,
    explain.check,
    course.exercises,
    course.mark,
    separable.separable,
    tables.train,
    tables.evaluate,
    tables.predict,
    tables.export,
    sweep.sweep,
]
for command in COMMANDS:
    app.command(cls=Command)(command)


def main() -> None:
    """Run a command. A user's mistake ends as a line or two on standard error and status 2."""
    use_utf8()
    # Importing torch and numba makes some 300,000 lasting objects. Searching them for garbage, as
    # they are made and again at the exit, would add a third to the time of a small command.
    gc.set_threshold(500_000)
    atexit.register(_skip_last_collection)

    arguments = sys.argv[1:] or ["--help"]
    try:
        status = app(arguments, prog_name="torch-neuron", standalone_mode=False)
    except UsageError as error:
        cause = error.format_message().replace("Value error, ", "")
        typed = error.ctx.command_path if error.ctx else "torch-neuron"
        _refuse(f"{cause} (see {typed} --help)")
    except OSError as error:
        _refuse(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (ValueError, ArithmeticError) as error:  # DivergenceError is an ArithmeticError
        _refuse(str(error))
    sys.exit(status)


def _refuse(message: str) -> NoReturn:
    tell(f"torch-neuron: {message}")
    sys.exit(2)


def _skip_last_collection() -> None:
    # Triton and ONNX print a warning for each of their objects that is never collected.
    if "triton" not in sys.modules and "onnx" not in sys.modules:
        gc.freeze()
