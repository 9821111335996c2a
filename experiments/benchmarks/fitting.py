"""Cases for `fit` and the estimators."""

import itertools
import os
import tempfile
from functools import partial
from typing import Any

import numpy as np
import torch

from experiments.benchmarks import peers
from experiments.benchmarks.harness import Case, labelled, same
from torch_neuron import Neuron, fit

REALS = {"f32": np.float32, "f64": np.float64}
OURS = {"perceptron": ("sign", "margin", 1.0), "logistic": ("sigmoid", "logistic", 0.05)}


def zero_neuron(
    x: Any, outputs: int = 1, activation: str = "sigmoid", device: str = "cpu"
) -> Neuron:
    dtype = getattr(torch, str(x.dtype).removeprefix("torch."))
    return Neuron.from_weights(
        np.zeros((outputs, x.shape[1])), 0, activation, dtype=dtype, device=device
    )


def trained(x: Any, t: Any, outputs: int = 1, activation: str = "sigmoid", **settings: Any) -> Any:
    neuron = zero_neuron(x, outputs, activation, settings.pop("device", "cpu"))
    fit(neuron, x, t, progress=False, **settings)
    return neuron.weight.numpy(force=True)


def sgd(kind: str, epochs: int, shuffle: bool, **options: Any) -> Any:
    from sklearn.linear_model import Perceptron, SGDClassifier

    options |= {"max_iter": epochs, "tol": None, "shuffle": shuffle, "random_state": 0}
    options = {"penalty": None, "eta0": OURS[kind][2]} | options
    if kind == "perceptron":
        return Perceptron(**options)
    return SGDClassifier("log_loss", learning_rate="constant", **options)


def against_sgd(
    x: Any, y: Any, kind: str, shuffle: bool, epochs: int = 5, exact: bool = True
) -> Case:
    """Equal weights where order and arithmetic are the same; otherwise similar accuracy."""
    (activation, rule, lr), outputs = OURS[kind], 1 if y.max() == 1 else y.max() + 1
    t = 2 * y - 1 if kind == "perceptron" and outputs == 1 else y
    settings = {"rule": rule, "lr": lr, "epochs": epochs, "shuffle": shuffle}

    def as_accurate(ours: Any, theirs: Any) -> None:
        sums = [x @ w.T for w in (ours, theirs)]
        a, b = (((s.argmax(1) if outputs > 1 else s[:, 0] > 0) == y).mean() for s in sums)
        assert a > b - 0.08, f"accuracy {a} against {b}"

    # In float32 one borderline row sends two perceptrons down different paths.
    exact = exact and not shuffle and (x.dtype == np.float64 or kind == "logistic")
    values, model = getattr(x, "indices", x), sgd(kind, epochs, shuffle, n_jobs=2)
    return Case(
        partial(trained, x, t, outputs, activation, **settings),
        "scikit-learn",
        lambda: model.fit(x, y).coef_,
        same(1e-9 if x.dtype == np.float64 else 1e-3) if exact else as_accurate,
        floor=(lambda: [x.max() for _ in range(epochs)]) if values is x and x.size > 1e7 else None,
    )


def online(rows: int, columns: int, real: str, shuffle: bool, kind: str, classes: int = 2) -> Case:
    return against_sgd(*labelled(rows, columns, REALS[real], classes), kind, shuffle)


def text_like() -> tuple[Any, Any]:
    """100,000 × 100,000 with about 100 entries a row, in columns as unevenly used as words."""
    from scipy import sparse

    n, rng = 100_000, np.random.default_rng(0)
    columns = (n * rng.random(100 * n) ** 3).astype(np.int32)
    x = sparse.csr_matrix((rng.random(100 * n) / 6, columns, np.arange(n + 1) * 100), (n, n))
    x.sum_duplicates()
    sums = x @ rng.standard_normal(n)
    return x, (sums > np.median(sums)).astype(int)


def sparse_rows(kind: str) -> Case:
    # scikit-learn damps the bias's step on sparse rows, so its weights are not the same.
    return against_sgd(*text_like(), kind, True, exact=False)


def sonar() -> Case | None:
    if "SONAR" not in os.environ:
        return None
    cells = np.loadtxt(os.environ["SONAR"], delimiter=",", dtype=str)
    x, y = cells[:, :-1].astype(float), (cells[:, -1] == "R").astype(int)
    return against_sgd(x, y, "perceptron", False, 275_227)


def delta_rule(rows: int, columns: int, epochs: int) -> Case:
    x, y = labelled(rows, columns, np.float32)
    ours = partial(trained, x, y, lr=0.05, momentum=0.9, epochs=epochs, shuffle=False)
    return Case(ours, "JAX scan", peers.jax_delta_rule(x, y, 0.05, 0.9, epochs), same(1e-3))


def batches(
    rows: int, columns: int, outputs: int, size: int, epochs: int, method: str, device: str = "cpu"
) -> Case:
    x, y = labelled(rows, columns, np.float32, max(outputs, 2))
    t = np.eye(outputs)[y] if outputs > 1 else y[:, None]
    x, t = torch.from_numpy(x).to(device), torch.from_numpy(t).to(device, torch.float32)
    settings = {"rule": "logistic", "momentum": 0.9, "shuffle": False, "device": device}
    ours = partial(
        trained, x, t, outputs, batch_size=size, epochs=epochs, method=method, **settings
    )
    return Case(ours, "plain torch loop", partial(peers.torch_loop, x, t, size, epochs), same(1e-3))


def logged(rows: int, columns: int, epochs: int, **settings: Any) -> Case:
    plain = partial(trained, *labelled(rows, columns), epochs=epochs, **settings)

    def with_log() -> Any:
        with tempfile.TemporaryDirectory() as folder:
            return plain(log_dir=folder)

    return Case(with_log, "the same, unlogged", plain, same(0))


def estimator(rows: int, columns: int, regression: bool = False) -> Case:
    from sklearn.linear_model import SGDRegressor

    from torch_neuron import NeuronClassifier, NeuronRegressor

    x, y = labelled(rows, columns) if columns < 10_000 else text_like()
    ours = (NeuronRegressor if regression else NeuronClassifier)(lr=0.05, epochs=5)
    peer = sgd("logistic", 5, True, average=True)
    if regression:
        options = {"learning_rate": "constant", "eta0": 0.05, "max_iter": 5, "tol": None}
        peer = SGDRegressor(penalty=None, average=True, **options)

    def as_good(a: Any, b: Any) -> None:
        assert a.score(x, y) > b.score(x, y) - 0.02

    return Case(partial(ours.fit, x, y), "scikit-learn", partial(peer.fit, x, y), as_good)


def _online_cases(group: str, shapes: Any, *choices: Any) -> dict[str, Any]:
    return {
        f"{group}: {rows:,} × {columns} {real} {kind}{', shuffled' * shuffle}": partial(
            online, rows, columns, real, shuffle, kind
        )
        for (rows, columns), real, kind, shuffle in itertools.product(shapes, *choices)
    }


CASES = {
    **_online_cases(
        "online", [(1_000_000, 20), (200_000, 100), (60_000, 784)], REALS, OURS, [False, True]
    ),
    **_online_cases(
        "other shapes", [(150, 4), (5000, 33), (3_000_000, 3), (8000, 5003)], ["f64"], OURS, [True]
    ),
    **{
        f"ten classes: 60,000 × 784 f32 {kind}": partial(online, 60_000, 784, "f32", True, kind, 10)
        for kind in OURS
    },
    "sonar: 275,227 epochs": sonar,
    **{f"sparse: 100,000 × 100,000 {kind}": partial(sparse_rows, kind) for kind in OURS},
    "delta rule: 200,000 × 100, 5 epochs": partial(delta_rule, 200_000, 100, 5),
    "delta rule: 1,000 × 3, 1,000 epochs": partial(delta_rule, 1000, 3, 1000),
    "batches: 32 of 100,000 × 100": partial(batches, 100_000, 100, 1, 32, 2, "manual"),
    "batches: 1,024 of 60,000 × 784, 10 outputs": partial(
        batches, 60_000, 784, 10, 1024, 5, "manual"
    ),
    "batches: all of 500 × 20": partial(batches, 500, 20, 1, 500, 500, "manual"),
    "batches: all of 200,000 × 100": partial(batches, 200_000, 100, 1, 200_000, 20, "manual"),
    "batches: all of 60,000 × 784, 10 outputs": partial(
        batches, 60_000, 784, 10, 60_000, 10, "manual"
    ),
    "batches: all of 20,000 × 300, 100 outputs": partial(
        batches, 20_000, 300, 100, 20_000, 10, "manual"
    ),
    "batches: all of 20,000 × 16, 26 outputs": partial(
        batches, 20_000, 16, 26, 20_000, 20, "manual"
    ),
    "autograd: online, 2,000 × 60": partial(batches, 2000, 60, 1, 1, 2, "autograd"),
    "autograd: 32 of 100,000 × 100": partial(batches, 100_000, 100, 1, 32, 2, "autograd"),
    "autograd: all of 200,000 × 100": partial(batches, 200_000, 100, 1, 200_000, 40, "autograd"),
    "TensorBoard: 200 × 60, 400,000 epochs": partial(logged, 200, 60, 400_000),
    "TensorBoard: 25,000 × 12, 3,000 epochs": partial(logged, 25_000, 12, 3000),
    "classifier: 500 × 20": partial(estimator, 500, 20),
    "classifier: 200,000 × 100": partial(estimator, 200_000, 100),
    "classifier: sparse 100,000 × 100,000": partial(estimator, 100_000, 100_000),
    "regressor: 200,000 × 100": partial(estimator, 200_000, 100, regression=True),
}
