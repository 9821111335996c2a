"""Cases for `sweep`: 4,096 sigmoid neurons under the delta rule with momentum, in float32."""

from functools import partial
from typing import Any

import numpy as np
import torch

from experiments.benchmarks import peers
from experiments.benchmarks.fitting import sgd, zero_neuron
from experiments.benchmarks.harness import Case, labelled, same
from torch_neuron import sweep

LRS, MOMENTA = np.geomspace(0.001, 0.3, 64), np.linspace(0, 0.9, 64)


def swept(x: Any, y: Any, device: str = "cpu", **settings: Any) -> Any:
    result = sweep(zero_neuron(x, device=device), x, y, progress=False, **settings)
    return result.weight[:, 0].numpy(force=True)


def grid(rows: int, columns: int, epochs: int, peer: str = "JAX vmap", device: str = "cpu") -> Case:
    x, y = labelled(rows, columns, np.float32)
    lr, momentum = (axis.ravel() for axis in np.meshgrid(LRS, MOMENTA, indexing="ij"))
    inputs, targets = torch.tensor(x, device=device), torch.tensor(y, device=device)
    ours = partial(swept, inputs, y, device, lr=LRS, momentum=MOMENTA, epochs=epochs, shuffle=False)
    if peer == "JAX vmap":
        return Case(ours, peer, peers.jax_delta_rule(x, y, lr, momentum, epochs), same(1e-3))
    return Case(
        ours, peer, partial(peers.batched_torch, inputs, targets, lr, momentum, epochs), same(1e-3)
    )


def seeds(rows: int, columns: int, epochs: int, device: str = "cpu") -> Case:
    """Every trial has its own order of rows, so only the means of the weights can match."""
    (x, y), count = labelled(rows, columns, np.float32), 4096
    ours = partial(swept, x, y, device, lr=0.05, momentum=0.9, seed=range(count), epochs=epochs)
    peer = peers.jax_delta_rule(
        x, y, np.full(count, 0.05), np.full(count, 0.9), epochs, np.arange(count)
    )
    return Case(ours, "JAX vmap", peer, lambda a, b: same(0.02)(a.mean(0), b.mean(0)))


def against_a_loop(rows: int, columns: int, epochs: int) -> Case:
    """scikit-learn has no momentum, so this grid is of logistic neurons over lr alone."""
    from joblib import Parallel, delayed

    (x, y), lrs = labelled(rows, columns, np.float32), np.geomspace(0.001, 0.3, 4096)

    def loop() -> Any:
        models = (sgd("logistic", epochs, False, eta0=lr) for lr in lrs[::4])
        return [model.coef_ for model in Parallel(-1)(delayed(m.fit)(x, y) for m in models)]

    ours = partial(swept, x, y, rule="logistic", lr=lrs, epochs=epochs, shuffle=False)
    return Case(
        ours, "scikit-learn loop", loop, lambda a, b: same(1e-3)(a[::4], b), peer_share=1 / 4
    )


SHAPES = [(208, 61, 50), (1000, 3, 20), (4, 2, 1000), (5000, 17, 3), (300, 500, 3)]
CASES = {
    **{"sweep: {:,} × {}, {:,} epochs".format(*shape): partial(grid, *shape) for shape in SHAPES},
    **{
        "sweep of seeds: {:,} × {}, {} epochs".format(*s): partial(seeds, *s)
        for s in [(208, 61, 10), (1000, 3, 5)]
    },
    **{
        "sweep of lr: {:,} × {}, {} epochs".format(*s): partial(against_a_loop, *s)
        for s in SHAPES[:2]
    },
}
