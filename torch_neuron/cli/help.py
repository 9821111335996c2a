"""The layout of `--help`: a command's flags in groups under an example."""

from typing import Any

from typer.core import TyperCommand

# An example of each command. They run in this order, beside the folder that `examples` makes.
EXAMPLES = {
    "explain": "examples/homework.toml --places 3",
    "check": "examples/homework.toml examples/homework-corrected.csv",
    "exercises": "examples/homework.toml --count 4 --out week1",
    "mark": "week1 examples/sheets --feedback feedback",
    "separable": "examples/xor.csv",
    "train": "examples/students.csv --target result --out model",
    "evaluate": "model examples/students.csv",
    "predict": "model examples/new-students.csv",
    "export": "model model.onnx",
    "sweep": "examples/students.csv --lr 0.01,0.1 --momentum 0,0.9",
}


class Command(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        if self.name in EXAMPLES:
            with formatter.section("Example"):
                formatter.write(f"  torch-neuron {self.name} {EXAMPLES[self.name]}\n")

        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            title = getattr(parameter, "rich_help_panel", None) or "Options"
            if parameter.param_type_name == "argument":
                title = "Arguments"
            if record := parameter.get_help_record(ctx):
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
