"""Cases for reading each kind of table, for saving and loading a model, and for pictures."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmarks.harness import Case, labelled
from experiments.benchmarks.interfaces import scratch
from torch_neuron import Network, fit, load, load_dataset, save


def reading(kind: str, rows: int) -> Case:
    """Ours also works out what each column holds. The peer only parses the file."""
    import pandas

    x, y = labelled(rows, 20)
    frame = pandas.DataFrame(x.round(4)).add_prefix("x").assign(label=np.array(["no", "yes"])[y])
    path = Path(scratch().name, f"table.{kind}")
    if kind == "xlsx":
        frame.to_excel(path, index=False)
        peer = partial(pandas.read_excel, path)
    elif kind == "jsonl":
        frame.to_json(path, orient="records", lines=True)
        peer = partial(pandas.read_json, path, lines=True)
    else:
        frame.to_csv(path, index=False)
        peer = partial(pandas.read_csv, path)

    def same_rows(ours: Any, theirs: Any) -> None:
        assert len(ours.truth) == len(theirs) == rows

    return Case(partial(load_dataset, path), "pandas", peer, same_rows)


def saving(*sizes: int) -> Case:
    network, path = Network(*sizes, seed=0), Path(scratch().name, "model.safetensors")

    def save_and_load() -> None:
        save(network, path)
        load(path)

    return Case(save_and_load)


def picture(name: str, rows: int) -> Case:
    from torch_neuron import plots

    x, y = labelled(rows, 2)
    network = Network(2, 8, 1, seed=0)
    run = fit(network, x, y, epochs=100, progress=False)

    def draw() -> None:
        if name == "animation":
            plots.save(plots.boundary_gif(network, x, y, run), Path(scratch().name, "a.gif"))
            return
        (ax,) = plots.canvas()
        plots.boundary(network, x, y, ax=ax)
        plots.save(ax, Path(scratch().name, "a.png"))

    return Case(draw)


READINGS = [
    *[(kind, 500) for kind in ("xlsx", "jsonl", "csv.xz")],
    *[("xlsx", 20_000), ("jsonl", 200_000), ("csv.xz", 50_000)],
]
CASES = {
    **{f"reading: {rows:,} × 20, {kind}": partial(reading, kind, rows) for kind, rows in READINGS},
    "save and load: 2-2-1": partial(saving, 2, 2, 1),
    "save and load: 1000-1000-10": partial(saving, 1000, 1000, 10),
    **{
        f"picture: {name} of a network, {rows:,} rows": partial(picture, name, rows)
        for name in ("boundary", "animation")
        for rows in (100, 100_000)
    },
}
