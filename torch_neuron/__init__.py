"""The single neuron, and small networks of them, for PyTorch: exact, explained and fast."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch_neuron import plots as plots
    from torch_neuron.classroom.marking.check import check as check
    from torch_neuron.classroom.marking.mark import mark as mark
    from torch_neuron.classroom.problem import read_problem as read_problem
    from torch_neuron.classroom.separability import separability as separability
    from torch_neuron.classroom.setting.exercises import exercises as exercises
    from torch_neuron.classroom.solutions.explain import explain as explain
    from torch_neuron.estimator import NeuronClassifier as NeuronClassifier
    from torch_neuron.estimator import NeuronRegressor as NeuronRegressor
    from torch_neuron.network import Network as Network
    from torch_neuron.neuron import Neuron as Neuron
    from torch_neuron.settings import Settings as Settings
    from torch_neuron.storage.export import export_onnx as export_onnx
    from torch_neuron.storage.store import load as load
    from torch_neuron.storage.store import load_run as load_run
    from torch_neuron.storage.store import save as save
    from torch_neuron.tables.dataset import load_dataset as load_dataset
    from torch_neuron.tables.model import TableModel as TableModel
    from torch_neuron.tables.sweep import sweep_table as sweep_table
    from torch_neuron.tables.train import train_table as train_table
    from torch_neuron.training.compare import compare as compare
    from torch_neuron.training.fit import fit as fit
    from torch_neuron.training.fit import measure as measure
    from torch_neuron.training.run import DivergenceError as DivergenceError
    from torch_neuron.training.run import Interrupted as Interrupted
    from torch_neuron.training.run import Run as Run
    from torch_neuron.training.sweep import sweep as sweep

__version__ = "0.2.0"

# Each name loads on first use, so that `torch-neuron --help` does not wait for torch.
_HOMES = {
    "Neuron": "neuron",
    "Network": "network",
    "Settings": "settings",
    "NeuronClassifier": "estimator",
    "NeuronRegressor": "estimator",
    "plots": "plots",
    "check": "classroom.marking.check",
    "explain": "classroom.solutions.explain",
    "exercises": "classroom.setting.exercises",
    "mark": "classroom.marking.mark",
    "read_problem": "classroom.problem",
    "separability": "classroom.separability",
    "load_dataset": "tables.dataset",
    "export_onnx": "storage.export",
    "TableModel": "tables.model",
    "load": "storage.store",
    "load_run": "storage.store",
    "save": "storage.store",
    "sweep_table": "tables.sweep",
    "train_table": "tables.train",
    "compare": "training.compare",
    "fit": "training.fit",
    "measure": "training.fit",
    "DivergenceError": "training.run",
    "Interrupted": "training.run",
    "Run": "training.run",
    "sweep": "training.sweep",
}
__all__ = [name for name in _HOMES if _HOMES[name] != "estimator"]  # those need an extra


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = import_module(f"{__name__}.{_HOMES[name]}")
    value = globals()[name] = home if _HOMES[name] == name else getattr(home, name)
    return value


def __dir__() -> list[str]:
    return sorted(_HOMES)
