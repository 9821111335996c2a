"""The estimators with no options, beside scikit-learn's. Prints two Markdown tables.

    python -m experiments.benchmarks.defaults [--data FOLDER] [WORD ...]

The folder may hold the public files that `FILES` names. Words choose cases by their names.
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import ShuffleSplit
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from torch_neuron import NeuronClassifier, NeuronRegressor

Table = tuple[Any, Any]
SAME_OBJECTIVE = 1e-6  # The peer must come within this share of our objective.
TOLERANCES = (1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 3e-7, 1e-7, 1e-8, 1e-9)  # The first is its default.
FILES = {  # Each file's name, its target and how to read it.
    "sonar": ("sonar.csv", 60, {"header": None}),
    "banknotes": ("banknote_authentication.csv", 4, {"header": None}),
    "red wine": ("winequality-red.csv", "quality", {"sep": ";"}),
    "vowels": ("Vowel.csv", "Class", {}),
    "letters": ("LetterRecognition.csv", "lettr", {}),
    "abalone": ("abalone.csv", 8, {"header": None}),
}


def read(folder: Path, name: str) -> Table:
    file, target, options = FILES[name]
    frame = pd.read_csv(folder / file, **options)
    y = frame.pop(target)
    x = np.ascontiguousarray(pd.get_dummies(frame), float)
    return x, y.to_numpy(float) if name == "abalone" else np.unique(y, return_inverse=True)[1]


def made_up(rows: int, columns: int, classes: int, kind: str) -> Table:
    """Columns that are "independent", "correlated" or "sparse", with noisy linear labels."""
    random = np.random.default_rng(0)
    if kind == "sparse":
        x = sparse.random_array((rows, columns), density=30 / columns, format="csr", rng=random)
    else:
        x = random.standard_normal((rows, columns))
    if kind == "correlated":
        strengths = np.geomspace(1, 0.02, columns)[:, None]
        x = x @ (strengths * random.standard_normal((columns, columns)))
    sums = x @ random.standard_normal((columns, classes))
    return x, (2 * sums / sums.std() + random.gumbel(size=sums.shape)).argmax(1)


def linear_cases(folder: Path | None) -> Iterator[tuple[str, Callable[[], Table]]]:
    for name in ("iris", "wine", "breast_cancer", "digits"):
        yield name.replace("_", " "), partial(getattr(datasets, f"load_{name}"), return_X_y=True)
    for name in FILES:
        if folder is not None and name != "abalone":
            yield name, partial(read, folder, name)
    for shape in (
        (5000, 20, 2, "independent"),
        (500_000, 20, 2, "independent"),
        (50_000, 100, 10, "independent"),
        (5000, 50, 2, "correlated"),
        (100_000, 20, 2, "correlated"),
        (5000, 100, 5, "correlated"),
        (200, 5000, 2, "correlated"),
        (50_000, 10_000, 2, "sparse"),
    ):
        yield "{3}, {0:,} × {1:,}, {2} classes".format(*shape), partial(made_up, *shape)


def network_cases(folder: Path | None) -> Iterator[tuple[str, Callable[[], Table]]]:
    yield "digits", partial(datasets.load_digits, return_X_y=True)
    yield "diabetes", partial(datasets.load_diabetes, return_X_y=True)
    yield "Friedman 1", partial(datasets.make_friedman1, 4000, noise=1, random_state=0)
    for name in ("sonar", "vowels", "abalone", "letters") if folder is not None else ():
        yield name, partial(read, folder, name)


def best_time(work: Callable[[], Any]) -> float:
    time.sleep(0.15)  # Idle threads spin for a moment, on a core that this side needs.
    times: list[float] = []
    while sum(times) < 0.3:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def objective(model: Any, x: Any, y: Any) -> float:
    return float(log_loss(y, model.predict_proba(x), normalize=False) + np.sum(model.coef_**2) / 2)


def time_linear(x: Any, y: Any) -> tuple[int, float, float, float]:
    """Our iterations and time, and the peer's time to the same objective and to its own stop.

    Both get standardised columns, so that the objective is the same and no scaler is timed.
    """
    x = StandardScaler(with_mean=not sparse.issparse(x)).fit_transform(x)
    ours = NeuronClassifier().fit(x, y)
    goal = objective(ours, x, y) * (1 + SAME_OBJECTIVE)
    peers = (LogisticRegression(tol=tol, max_iter=10_000).fit(x, y) for tol in TOLERANCES)
    peer = next(peer for peer in peers if objective(peer, x, y) <= goal)
    assert objective(peer, x, y) >= goal * (1 - 1.1 * SAME_OBJECTIVE), "the peer went lower"
    usual = LogisticRegression(max_iter=10_000)
    times = [best_time(partial(model.fit, x, y)) for model in (ours, peer, usual)]
    return ours.n_iter_, times[0], times[1], times[2]


def time_network(x: Any, y: Any, hidden: tuple[int, ...]) -> Any:
    """The mean held-out score and time, ours and then the peer's, which gets scaled targets too."""
    is_number = y.dtype.kind == "f"
    if is_number:
        y = (y - y.mean()) / y.std()
    splits = ShuffleSplit(min(10, max(1, 5000 // len(y))), test_size=0.2, random_state=0)
    figures = []
    for seed, (training, held_out) in enumerate(splits.split(x)):
        ours = (NeuronRegressor if is_number else NeuronClassifier)(
            hidden=hidden, random_state=seed
        )
        if not seed:
            ours.fit(x[training], y[training])  # This loads the compiled loops.
        kind = MLPRegressor if is_number else MLPClassifier
        peer = make_pipeline(StandardScaler(), kind(hidden_layer_sizes=hidden, random_state=seed))
        for model in (ours, peer):
            began = time.perf_counter()
            model.fit(x[training], y[training])
            seconds = time.perf_counter() - began
            figures += [model.score(x[held_out], y[held_out]), seconds]
    return np.reshape(figures, (-1, 4)).mean(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)

    print("| table | iterations | ours, ms | to the same objective | to its default stop |")
    print("| --- | --- | --- | --- | --- |")
    ratios = []
    for name, load in linear_cases(options.data):
        if any(word in f"linear {name}" for word in options.words):
            iterations, ours, same, usual = time_linear(*load())
            ratios.append((same / ours, usual / ours))
            cells = f"{1000 * ours:,.1f} | {same / ours:.1f}× | {usual / ours:.1f}×"
            print(f"| {name} | {iterations} | {cells} |", flush=True)
    if ratios:
        same, usual = map(statistics.geometric_mean, zip(*ratios, strict=True))
        print(f"| geometric mean | | | {same:.1f}× | {usual:.1f}× |")

    print(
        "\n| table | hidden | ours | the MLP | its time / ours |\n| --- | --- | --- | --- | --- |"
    )
    for name, load in network_cases(options.data):
        if any(word in f"network {name}" for word in options.words):
            for hidden in (32, 16), (100,):
                ours, our_time, peer, peer_time = time_network(*load(), hidden)
                cells = f"{ours:.3f} | {peer:.3f} | {peer_time / our_time:.1f}×"
                print(f"| {name} | {', '.join(map(str, hidden))} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
