"""Writes a model as an ONNX graph that takes the file's own values."""

from importlib.util import find_spec
from os import PathLike
from typing import Any

from torch_neuron import checks
from torch_neuron.network import Model
from torch_neuron.storage import atomic
from torch_neuron.tables.model import TableModel
from torch_neuron.tables.precision import float32_may_change
from torch_neuron.tensors import dtype_name

# An ONNX file starts with its version and the name of the program that wrote it.
EXPORT = atomic.Kind.starting_with("an ONNX file from torch_neuron", rb"\x08.\x12\x0ctorch_neuron")


class Exported(dict[str, list[str]]):
    """The names of the columns of each of a graph's inputs. `dtype` is that of its numbers."""

    dtype: str


def export_onnx(
    model: TableModel | Model, path: str | PathLike[str], dtype: Any = None
) -> Exported:
    """Write an ONNX file, and return the names of its inputs' columns and its `.dtype`.

    By default that is float32. It is float64 if float32 would change the training rows'
    predictions, or cannot hold a weight.
    """
    if not isinstance(model, TableModel | Model):
        kind = type(model).__name__
        raise ValueError(f"export_onnx takes a Neuron, a Network or a TableModel, not {kind}")
    if find_spec("onnx") is None:
        raise ValueError("ONNX export needs the onnx package: run pip install onnx")
    from torch_neuron.storage.forward import graph_of
    from torch_neuron.storage.graph import TooLargeError

    if dtype is not None:
        graph = graph_of(model, checks.choice("dtype", dtype_name(dtype), ("float32", "float64")))
    elif needs_float64(model):
        graph = graph_of(model, "float64")
    else:
        try:
            graph = graph_of(model, "float32")
        except TooLargeError:
            graph = graph_of(model, "float64")
    sources = model.sources if isinstance(model, TableModel) else ()
    atomic.write(path, graph.content(), EXPORT, sources)

    exported = Exported({value.name: graph.columns[value.name] for value in graph.inputs})
    exported.dtype = graph.dtype
    return exported


def needs_float64(model: TableModel | Model) -> bool:
    """Whether float32 would change the training rows' predictions, as far as that is known."""
    if not isinstance(model, TableModel):
        return False
    if model.needs_float64 is None:
        return float32_may_change(model)
    return model.needs_float64
