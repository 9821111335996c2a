"""The convergence proof along a real run, and updates against its bound as the margin shrinks.

R is the length of the longest row, and w* is the unit vector that separates the rows with the
widest margin γ. After k updates, w·w* ≥ kγ and ‖w‖² ≤ kR². Both can hold only while k ≤ (R/γ)².
"""

import numpy as np
from matplotlib.axes import Axes

from torch_neuron import Neuron, explain, fit, plots, separability
from torch_neuron.cli.lab import Lab, run

GAPS = [0.4, 0.2, 0.1, 0.05, 0.02, 0.01]
ROWS = 40
ROWS_AT_THE_GAP = 12
# The `margin` rule with its default margin of 0 is the update that the proof is about.
SETTINGS = {"rule": "margin", "lr": 1, "shuffle": False, "epochs": 100_000}


def points(gap: float) -> tuple[np.ndarray, np.ndarray]:
    """Points on both sides of the line 0.6·x1 + 0.8·x2 = 0.3. The nearest are `gap` from it."""
    random = np.random.default_rng(0)
    sides = np.tile([1, -1], ROWS // 2)
    along = random.uniform(-1, 1, ROWS)
    distance = gap + random.uniform(0, 0.6, ROWS)
    distance[-ROWS_AT_THE_GAP:] = gap
    across = 0.3 + sides * distance
    x = np.outer(along, [0.8, -0.6]) + np.outer(across, [0.6, 0.8])
    return x, sides


def zero_neuron(lab: Lab) -> Neuron:
    return Neuron.from_weights([0, 0], bias=0, activation="sign", device=lab.device)


def count_updates(lab: Lab, ax: Axes) -> int:
    """Train once for each gap, and return how many epochs the last run took."""
    print(f"{'γ':>9}{'R':>9}{'(R/γ)²':>10}{'updates':>9}")
    margins, bounds, updates = [], [], []
    for gap in GAPS:
        x, t = points(gap)
        found = separability(x, t)
        result = fit(zero_neuron(lab), x, t, **SETTINGS, **lab.settings(f"gap-{gap}"))
        print(f"{found.margin:>9.5f}{found.radius:>9.5f}{found.bound:>10.1f}{result.updates:>9}")
        margins.append(found.margin)
        bounds.append(found.bound)
        updates.append(result.updates)

    curves = {"updates made": updates, "bound (R/γ)²": bounds}
    title = "so k ≤ (R/γ)²"
    plots.error_curve(
        curves, x=margins, log=True, xlabel="margin γ", ylabel="updates", title=title, ax=ax
    )
    ax.set_xscale("log")
    return result.epochs


def follow_last_run(lab: Lab, epochs: int, left: Axes, right: Axes) -> None:
    """Test the proof's two inequalities after each update. The bias counts as a third weight."""
    x, t = points(GAPS[-1])
    found = separability(x, t)
    w_star = np.append(found.weights, found.bias)
    w_star /= np.linalg.norm(w_star)

    steps = explain(zero_neuron(lab), x, t, first=ROWS * epochs, **SETTINGS).steps
    w = np.array([step.after[0] for step in steps if step.delta.any()])  # It has a row an update.
    k = np.arange(1, len(w) + 1)
    along_w_star = w @ w_star
    squared_length = (w * w).sum(axis=1)
    floor = k * found.margin
    ceiling = k * found.radius**2
    least = min(along_w_star / floor)
    most = max(squared_length / ceiling)
    print(f"\nAfter update k of the last run, w·w* is at least {least:.3f} × kγ")
    print(f"and ‖w‖² is at most {most:.3f} × kR².")

    curves = {"w·w*": along_w_star, "kγ": floor}
    title = "w·w* grows by γ or more"
    plots.error_curve(curves, xlabel="update k", ylabel="w·w*", title=title, ax=left)
    curves = {"‖w‖²": squared_length, "kR²": ceiling}
    title = "‖w‖² grows by R² or less"
    plots.error_curve(curves, xlabel="update k", ylabel="‖w‖²", title=title, ax=right)


def main(lab: Lab) -> None:
    left, middle, right = plots.canvas(columns=3, size=(4.6, 4))
    epochs = count_updates(lab, right)
    follow_last_run(lab, epochs, left, middle)
    lab.save(left, "proof.png")


if __name__ == "__main__":
    run(main, __doc__)
