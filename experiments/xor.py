"""XOR: the cycle, the proof that no neuron can learn it, and two ways out."""

import torch
from torch import nn
from torch.utils.tensorboard import SummaryWriter

from torch_neuron import Neuron, explain, fit, plots, separability
from torch_neuron.cli.lab import Lab, run

INPUTS, TARGETS = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


def two_layers(lab: Lab) -> tuple[list[float], list[float]]:
    """The outputs of two layers after an ordinary PyTorch loop, and the loss at each step."""
    options = {"device": lab.device, "dtype": torch.float64}
    network = nn.Sequential(Neuron(2, 4, "tanh", seed=0, **options), Neuron(4, seed=1, **options))
    x, t = torch.tensor(INPUTS, **options), torch.tensor(TARGETS, **options)[:, None]
    optimizer, losses = torch.optim.SGD(network.parameters(), lr=1, momentum=0.9), []
    with SummaryWriter(lab.folder / "two-layers") as board:
        for epoch in range(1, 301):
            optimizer.zero_grad()
            loss = (0.5 * (t - network(x)) ** 2).mean()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            board.add_scalar("train/loss", losses[-1], epoch)
    return network(x).flatten().tolist(), losses


def main(lab: Lab) -> None:
    neuron = Neuron.from_weights([0, 0], 0, "step", device=lab.device)
    cycle = fit(neuron, INPUTS, TARGETS, lr=1, shuffle=False, **lab.settings("one-neuron"))
    print(f"1. One neuron\n{cycle.verdict}")
    print("From there, each epoch goes round the same weights (w1, w2, b):")
    for step in explain(neuron, INPUTS, TARGETS, lr=1, epochs=1).steps:
        print(f"  {step.before[0].tolist()} meets {INPUTS[step.row - 1]}: {step.after[0].tolist()}")

    found = separability(INPUTS, TARGETS)
    print(f"\n2. The proof\n{found}")

    wider = [[x1, x2, x1 * x2] for x1, x2 in INPUTS]
    neuron = Neuron.from_weights([0, 0, 0], 0, "step", device=lab.device)
    product = fit(neuron, wider, TARGETS, lr=1, shuffle=False, **lab.settings("product"))
    print(f"\n3. A third input, x1·x2\n{product.verdict}")
    print(f"  w = {neuron.weight[0].tolist()}, b = {neuron.bias.item():z}")
    print(f"  outputs {neuron(wider).flatten().tolist()}")

    outputs, losses = two_layers(lab)
    print(f"\n4. Two layers in nn.Sequential\n  outputs {[round(y, 2) for y in outputs]}")

    lab.save(plots.proof(found, INPUTS, ax=plots.canvas()[0]), "proof.png")
    left, right = plots.canvas(2, size=(5.2, 4))
    plots.error_curve(
        {"x1, x2": cycle, "with x1·x2": product}, "mistakes", title="One neuron", ax=left
    )
    plots.error_curve(losses, xlabel="epoch", ylabel="loss", title="Two layers", ax=right)
    lab.save(left, "ways-out.png")


if __name__ == "__main__":
    run(main, __doc__)
