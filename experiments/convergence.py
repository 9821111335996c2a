"""The convergence proof along a real run, and updates against its bound as the margin shrinks."""

import numpy as np

from torch_neuron import Neuron, explain, fit, plots, separability
from torch_neuron.cli.lab import Lab, run

GAPS = [0.4, 0.2, 0.1, 0.05, 0.02, 0.01]
RULE = {"rule": "margin", "lr": 1, "shuffle": False, "epochs": 100_000}


def points(gap: float) -> tuple[np.ndarray, np.ndarray]:
    """Twenty points on either side of a line, of which the nearest are `gap` from it."""
    random, sides = np.random.default_rng(0), np.tile([1, -1], 20)
    along, away = random.uniform(-1, 1, 40), gap + random.uniform(0, 0.6, 40) * (np.arange(40) < 28)
    return np.outer(along, [0.8, -0.6]) + np.outer(0.3 + sides * away, [0.6, 0.8]), sides


def main(lab: Lab) -> None:
    def zero() -> Neuron:
        return Neuron.from_weights([0, 0], 0, "sign", device=lab.device)

    print(f"{'γ':>9}{'R':>9}{'(R/γ)²':>10}{'updates':>9}")
    margins, bounds, updates = [], [], []
    for gap in GAPS:
        found = separability(*points(gap))
        result = fit(zero(), *points(gap), **RULE, **lab.settings(f"gap-{gap}"))
        print(f"{found.margin:>9.5f}{found.radius:>9.5f}{found.bound:>10.1f}{result.updates:>9}")
        margins.append(found.margin)
        bounds.append(found.bound)
        updates.append(result.updates)

    # The last run again, update by update. w* is the direction of widest margin.
    steps = explain(zero(), *points(GAPS[-1]), first=40 * result.epochs, **RULE).steps
    w = np.array([step.after[0] for step in steps if step.delta.any()])
    best = np.append(found.weights, found.bias)
    k, along, squares = np.arange(1, len(w) + 1), w @ best / np.linalg.norm(best), (w * w).sum(1)
    floor, ceiling = k * found.margin, k * found.radius**2
    print(f"\nAfter update k of the last run, w·w* is at least {min(along / floor):.3f} × kγ")
    print(f"and ‖w‖² is at most {max(squares / ceiling):.3f} × kR².")

    axes = plots.canvas(3, size=(4.6, 4))
    grows = {"w·w*": along, "kγ": floor}, {"‖w‖²": squares, "kR²": ceiling}
    titles = "w·w* grows by γ or more", "‖w‖² grows by R² or less"
    for ax, curves, title in zip(axes, grows, titles, strict=False):
        name = next(iter(curves))
        plots.error_curve(curves, xlabel="update k", ylabel=name, title=title, ax=ax)
    counts = {"updates made": updates, "bound (R/γ)²": bounds}
    names = {"xlabel": "margin γ", "ylabel": "updates", "title": "so k ≤ (R/γ)²"}
    plots.error_curve(counts, x=margins, log=True, ax=axes[2], **names).set_xscale("log")
    lab.save(axes[0], "proof.png")


if __name__ == "__main__":
    run(main, __doc__)
