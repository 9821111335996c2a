"""Pictures of training, made with Matplotlib. Each one reads in greyscale.

A function draws on the `ax` that it is given and returns it. Only without one does it open a
pyplot figure. `canvas` makes axes that pyplot knows nothing of, and `save` writes any picture to a
file or to TensorBoard.
"""

from torch_neuron.plots.boundaries import boundary, proof
from torch_neuron.plots.curves import error_curve
from torch_neuron.plots.files import Gif, check_file, save
from torch_neuron.plots.heat import heat_map
from torch_neuron.plots.motion import boundary_gif, boundary_strip
from torch_neuron.plots.style import canvas
from torch_neuron.plots.surface import error_surface

__all__ = [
    "Gif",
    "boundary",
    "boundary_gif",
    "boundary_strip",
    "canvas",
    "check_file",
    "error_curve",
    "error_surface",
    "heat_map",
    "proof",
    "save",
]
