"""The paths that different momenta take down one error surface."""

from torch_neuron import Neuron, fit, plots
from torch_neuron.cli.lab import Lab, run

INPUTS = [-1, 0, 1, 2, 3]
TARGETS = [0.1, 0.25, 0.5, 0.75, 0.9]  # A sigmoid can fit these exactly.
MOMENTA = [0, 0.7, 0.9]
GOAL = 1e-5


def untrained_neuron(lab: Lab) -> Neuron:
    return Neuron.from_weights([-1.5], bias=1.5, device=lab.device)


def main(lab: Lab) -> None:
    print(f"{'momentum':>8}{'epochs':>8}{'w':>8}{'b':>8}")
    runs = {}
    for momentum in MOMENTA:
        name = f"momentum {momentum}"
        neuron = untrained_neuron(lab)
        runs[name] = fit(
            neuron,
            INPUTS,
            TARGETS,
            lr=1,
            momentum=momentum,
            batch_size=None,  # Each update takes all the rows, so it follows the surface's slope.
            goal=GOAL,
            epochs=1000,
            **lab.settings(name),
        )
        w = neuron.weight.item()
        b = neuron.bias.item()
        print(f"{momentum:>8}{runs[name].epochs:>8}{w:>8.3f}{b:>8.3f}")

    left, right = plots.canvas(columns=2, size=(5.6, 4.6))
    plots.error_surface(untrained_neuron(lab), INPUTS, TARGETS, runs, ax=left)
    plots.error_curve(runs, goal=GOAL, log=True, ax=right)
    lab.save(left, "surface.png")


if __name__ == "__main__":
    run(main, __doc__)
