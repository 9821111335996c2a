"""The lecture's main example by both methods, with and without momentum."""

from torch_neuron import plots
from torch_neuron.classroom.lecture import GOAL, deltas, lecture
from torch_neuron.cli.lab import Lab, run


def main(lab: Lab) -> None:
    result = lecture(lab.device, lab.folder)
    print(result)

    fast = result.with_momentum
    slow = result.without
    left, right = plots.canvas(columns=2, size=(5.2, 4))

    curves = {"by hand": deltas(fast.manual), "autograd": deltas(fast.autograd)}
    plots.error_curve(curves, goal=GOAL, ylabel="δ", title="The two methods agree", ax=left)

    curves = {"momentum 0.9": deltas(fast.manual), "no momentum": deltas(slow.manual)}
    title = f"{fast.manual.epochs} updates against {slow.manual.epochs}"
    plots.error_curve(curves, goal=GOAL, log=True, ylabel="δ", title=title, ax=right)
    lab.save(left, "delta.png")


if __name__ == "__main__":
    run(main, __doc__, method=False)
