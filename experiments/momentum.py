"""The paths that different momenta take down one error surface."""

from torch_neuron import Neuron, fit, plots
from torch_neuron.cli.lab import Lab, run

INPUTS, TARGETS = [-1, 0, 1, 2, 3], [0.1, 0.25, 0.5, 0.75, 0.9]  # a sigmoid fits these exactly
SETTINGS = {"lr": 1, "batch_size": None, "goal": 1e-5, "epochs": 1000}


def main(lab: Lab) -> None:
    def start() -> Neuron:
        return Neuron.from_weights([-1.5], 1.5, device=lab.device)

    print(f"{'momentum':>8}{'epochs':>8}{'w':>8}{'b':>8}")
    runs = {}
    for momentum in (0, 0.7, 0.9):
        neuron, name = start(), f"momentum {momentum}"
        runs[name] = fit(
            neuron, INPUTS, TARGETS, momentum=momentum, **SETTINGS, **lab.settings(name)
        )
        w, b = neuron.weight.item(), neuron.bias.item()
        print(f"{momentum:>8}{runs[name].epochs:>8}{w:>8.3f}{b:>8.3f}")

    left, right = plots.canvas(2, size=(5.6, 4.6))
    plots.error_surface(start(), INPUTS, TARGETS, runs, ax=left)
    plots.error_curve(runs, goal=SETTINGS["goal"], log=True, ax=right)
    lab.save(left, "surface.png")


if __name__ == "__main__":
    run(main, __doc__)
