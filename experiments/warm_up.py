"""The warm-up exercise: a sigmoid neuron's error at two given weights."""

from torch.utils.tensorboard import SummaryWriter

from torch_neuron import Neuron, plots
from torch_neuron.cli.lab import Lab, run

INPUT, BIAS, TARGET, GOAL = 2, -0.2, 0.7, 0.01


def main(lab: Lab) -> None:
    print(f"Input {INPUT}, bias {BIAS}, target {TARGET}, error goal {GOAL}.\n")
    print(f"{'weight':>6}{'net':>6}{'output':>13}{'error':>13}")
    errors = []
    with SummaryWriter(lab.folder) as board:
        for iteration, weight in enumerate([0.1, 0.5], 1):
            neuron = Neuron.from_weights([weight], BIAS, device=lab.device)
            net, output = neuron.net([INPUT]).item(), neuron([INPUT]).item()
            errors.append(error := TARGET - output)
            verdict = "meets the goal" if abs(error) < GOAL else "above the goal"
            print(f"{weight:>6}{net:>6.1f}{output:>13.9f}{error:>13.9f}  {verdict}")
            board.add_scalar("error", error, iteration)

    (ax,) = plots.canvas()
    lab.save(plots.error_curve(errors, goal=GOAL, ylabel="target − output", ax=ax), "error.png")


if __name__ == "__main__":
    run(main, __doc__, method=False)
