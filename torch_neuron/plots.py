"""The pictures under their public name, so that `from torch_neuron.plots import ...` works."""

from torch_neuron.classroom.plots import *  # noqa: F403
