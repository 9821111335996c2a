"""The warm-up exercise: a sigmoid neuron's error at two given weights."""

from torch.utils.tensorboard import SummaryWriter

from torch_neuron import Neuron, plots
from torch_neuron.cli.lab import Lab, run

INPUT = 2
WEIGHTS = [0.1, 0.5]  # The exercise sets the weight for each iteration, so nothing is learned.
BIAS = -0.2
TARGET = 0.7
GOAL = 0.01


def main(lab: Lab) -> None:
    print(f"Input {INPUT}, bias {BIAS}, target {TARGET}, error goal {GOAL}.\n")
    print(f"{'weight':>6}{'net':>6}{'output':>13}{'error':>13}")
    errors = []
    for weight in WEIGHTS:
        neuron = Neuron.from_weights([weight], bias=BIAS, device=lab.device)
        net = neuron.net([INPUT]).item()
        output = neuron([INPUT]).item()
        error = TARGET - output
        verdict = "meets the goal" if abs(error) < GOAL else "above the goal"
        print(f"{weight:>6}{net:>6.1f}{output:>13.9f}{error:>13.9f}  {verdict}")
        errors.append(error)

    with SummaryWriter(lab.folder) as board:
        for iteration, error in enumerate(errors, start=1):
            board.add_scalar("error", error, iteration)

    (ax,) = plots.canvas()
    plots.error_curve(errors, goal=GOAL, ylabel="target − output", ax=ax)
    lab.save(ax, "error.png")


if __name__ == "__main__":
    run(main, __doc__, method=False)
