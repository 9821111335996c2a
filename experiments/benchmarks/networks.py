"""Cases for networks through `fit` and `sweep`, in float32. Each peer makes the same updates."""

import copy
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from experiments.benchmarks import fann
from experiments.benchmarks.harness import Case, labelled, same, seconds_of
from torch_neuron import Network, Neuron, fit, sweep
from torch_neuron.layers import matrices
from torch_neuron.network import layers_of, params_of, set_params

LR, MOMENTUM = 0.02, 0.9
Work = Callable[[], Any]


def data_for(sizes: tuple[int, ...], rows: int) -> tuple[Any, Any]:
    """Inputs, and targets with a column for each output."""
    x, y = labelled(rows, sizes[0], np.float32, max(2, sizes[-1]))
    t = np.eye(sizes[-1])[y] if sizes[-1] > 1 else y[:, None]
    return x, t.astype(np.float32)


def trained(network: Any, x: Any, t: Any, **settings: Any) -> Any:
    own = copy.deepcopy(network)
    fit(own, x, t, shuffle=False, progress=False, **{"lr": LR, "momentum": MOMENTUM} | settings)
    return params_of(own)


def against_the_fastest(ours: Work, peers: dict[str, Work]) -> Case:
    seconds = {name: min(seconds_of(work) for _ in range(3)) for name, work in peers.items()}
    fastest = min(seconds, key=seconds.__getitem__)
    return Case(ours, fastest, peers[fastest])


def in_jax(
    network: Network, x: Any, t: Any, size: int, epochs: int, lr: Any, momentum: Any
) -> Work:
    """`scan` over batches and epochs, under `vmap` if lr and momentum are arrays."""
    import jax
    import jax.numpy as jnp

    hidden = {"sigmoid": jax.nn.sigmoid, "tanh": jnp.tanh, "relu": jax.nn.relu}[
        network[0].activation
    ]
    is_softmax = network[-1].activation == "softmax"
    start = [(jnp.array(m[:, :-1].T), jnp.array(m[:, -1])) for m in _matrices(network)]

    def loss(params: Any, x: Any, t: Any) -> Any:
        for w, b in params[:-1]:
            x = hidden(x @ w + b)
        z = x @ params[-1][0] + params[-1][1]
        if is_softmax:
            return -(t * jax.nn.log_softmax(z)).sum() / size
        return 0.5 * ((t - jax.nn.sigmoid(z)) ** 2).sum() / size

    def train(batches: Any, lr: Any, momentum: Any) -> Any:
        def step(state: Any, batch: Any) -> Any:
            params, change = state
            gradient = jax.grad(loss)(params, *batch)
            change = jax.tree.map(lambda g, c: momentum * c - lr * g, gradient, change)
            return (jax.tree.map(jnp.add, params, change), change), None

        def epoch(state: Any, _: Any) -> Any:
            return jax.lax.scan(step, state, batches)[0], None

        state = start, jax.tree.map(jnp.zeros_like, start)
        params, _ = jax.lax.scan(epoch, state, None, length=epochs)[0]
        return jnp.concatenate([jnp.column_stack([w.T, b]).ravel() for w, b in params])

    compiled = jax.jit(jax.vmap(train, (None, 0, 0)) if np.ndim(lr) else train)
    batches = [jnp.array(a if size == 1 else a.reshape(-1, size, a.shape[1])) for a in (x, t)]
    rates = [jnp.array(rate, jnp.float32) for rate in (lr, momentum)]
    return lambda: np.asarray(compiled(batches, *rates))


def _matrices(network: Network) -> list[Any]:
    return matrices(layers_of(network), params_of(network))


def in_torch(network: Network, x: Any, t: Any, size: int, epochs: int) -> Any:
    """The usual loop for a relu network with a softmax."""
    linears = [torch.nn.Linear(layer.in_features, layer.out_features) for layer in network]
    for linear, layer in zip(linears, network, strict=True):
        linear.load_state_dict(layer.state_dict())
    parts = [part for linear in linears for part in (linear, torch.nn.ReLU())]
    device = network[0].weight.device
    model = torch.nn.Sequential(*parts[:-1]).to(device)
    optimizer = torch.optim.SGD(model.parameters(), LR, MOMENTUM)
    x, classes = torch.from_numpy(x).to(device), torch.from_numpy(t.argmax(1)).to(device)
    for _ in range(epochs):
        for inputs, targets in zip(x.split(size), classes.split(size), strict=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), targets).backward()
            optimizer.step()
    weights = [torch.column_stack([*linear.parameters()]).ravel() for linear in linears]
    return torch.cat(weights).numpy(force=True)


def in_sklearn(network: Network, x: Any, t: Any, size: int, epochs: int) -> Any:
    from sklearn.neural_network import MLPClassifier

    start = iter(_matrices(network))

    class FromOurWeights(MLPClassifier):
        def _init_coef(self, *_: Any) -> Any:
            matrix = next(start)
            return matrix[:, :-1].T.copy(), matrix[:, -1].copy()

    hidden = [layer.out_features for layer in network[:-1]]
    options = {"solver": "sgd", "alpha": 0, "learning_rate_init": LR, "momentum": MOMENTUM}
    options |= {"nesterovs_momentum": False, "batch_size": size, "shuffle": False}
    model = FromOurWeights(hidden, max_iter=epochs, n_iter_no_change=epochs, **options)
    with warnings.catch_warnings(action="ignore"):  # It warns that it used all its epochs.
        model.fit(x, t.argmax(1))
    pairs = zip(model.coefs_, model.intercepts_, strict=True)
    return np.concatenate([np.column_stack([w.T, b]).ravel() for w, b in pairs])


def online(sizes: tuple[int, ...], rows: int, epochs: int, device: str = "cpu") -> Case:
    """Sigmoid layers under the delta rule."""
    x, t = data_for(sizes, rows)
    network, peers = Network(*sizes, seed=0, device=device), {}
    if device == "cpu" and (found := fann.trainer(sizes, x, t, LR, MOMENTUM)):
        start, in_fann = found
        set_params(network, start)
        peers["FANN"] = partial(in_fann, rows, epochs)
        # FANN limits the slope of an output near 0 or 1, so it matches only until one gets there.
        same(1e-4)(trained(network, x[:150], t[:150], epochs=1), in_fann(150, 1))
    peers["JAX scan"] = in_jax(network, x, t, 1, epochs, LR, MOMENTUM)
    ours = partial(trained, network, x, t, epochs=epochs)
    same(2e-3)(ours(), peers["JAX scan"]())
    return against_the_fastest(ours, peers)


def batches(sizes: tuple[int, ...], size: int, rows: int, epochs: int, device: str = "cpu") -> Case:
    """Relu layers and a softmax under the logistic rule."""
    x, t = data_for(sizes, rows // size * size)
    network = Network(*sizes, hidden_activation="relu", activation="softmax", seed=0).to(device)

    def sides(x: Any, t: Any, epochs: int) -> tuple[Work, dict[str, Work]]:
        peers = {
            "JAX scan": in_jax(network, x, t, size, epochs, LR, MOMENTUM),
            "plain torch loop": partial(in_torch, network, x, t, size, epochs),
        }
        if device == "cpu":
            peers["scikit-learn"] = partial(in_sklearn, network, x, t, size, epochs)
        return partial(trained, network, x, t.argmax(1), batch_size=size, epochs=epochs), peers

    # A long run of relu layers amplifies rounding, so the weights are matched after a short one.
    ours, peers = sides(x[: 8 * size], t[: 8 * size], 2)
    for peer in peers.values():
        # Where a relu's z is within rounding of 0, we take a tie and the peers do not.
        moved = np.linalg.norm(ours() - params_of(network))
        assert np.linalg.norm(ours() - peer()) < 0.02 * moved, "results differ"
    return against_the_fastest(*sides(x, t, epochs))


def swept(
    sizes: tuple[int, ...], trials: int, rows: int, epochs: int, hidden: str, device: str = "cpu"
) -> Case:
    x, t = data_for(sizes, rows)
    network = Network(*sizes, hidden_activation=hidden, seed=0, device=device)
    lrs, momenta = np.geomspace(0.001, 0.05, trials // 16), np.linspace(0, 0.8, 16)
    settings = {"lr": lrs, "momentum": momenta, "epochs": epochs, "shuffle": False}
    lr, momentum = (axis.ravel() for axis in np.meshgrid(lrs, momenta, indexing="ij"))

    def check(result: Any, theirs: Any) -> None:
        some = range(0, trials, 37)
        same(0.02)([params_of(result.neuron(i)) for i in some], theirs[some])

    ours = partial(sweep, network, x, t, progress=False, **settings)
    return Case(ours, "JAX vmap", in_jax(network, x, t, 1, epochs, lr, momentum), check)


def joint(activation: str, independent: str, rule: str, rows: int, sizes: tuple[int, int]) -> Case:
    x, y = labelled(rows, sizes[0], np.float32, sizes[1])
    ours, peer = (
        partial(trained, Neuron(*sizes, name, seed=0), x, y, rule=rule, momentum=0, epochs=3)
        for name in (activation, independent)
    )
    return Case(ours, f"our {independent} layer", peer)


def shape_of(sizes: tuple[int, ...]) -> str:
    return "-".join(map(str, sizes))


ONLINE = [
    ((2, 2, 1), 1000, 200),
    ((60, 12, 2), 1000, 100),
    ((20, 16, 1), 10_000, 30),
    ((100, 32, 4), 5000, 10),
    ((784, 64, 10), 5000, 2),
    ((4, 8, 3), 150, 1000),
    ((33, 50, 20, 5), 3000, 10),
    ((300, 9, 1), 8000, 5),
]
BATCHES = [
    ((16, 32, 26), 32, 16_000, 20),
    ((100, 32, 4), 32, 20_000, 10),
    ((784, 64, 10), 32, 10_000, 5),
    ((50, 100, 100, 7), 32, 10_000, 10),
    ((784, 256, 10), 128, 10_000, 5),
    ((300, 512, 512, 10), 256, 10_000, 2),
    ((1000, 1000, 10), 1024, 10_240, 2),
]
SWEEPS = [
    ((2, 2, 1), 4096, 4, 1000, "sigmoid"),
    ((4, 8, 3), 1024, 150, 20, "tanh"),
    ((20, 16, 1), 512, 500, 5, "relu"),
    ((60, 12, 2), 256, 208, 20, "sigmoid"),
    ((9, 14, 7, 2), 2048, 300, 4, "tanh"),
]
JOINT = [("softmax", "sigmoid", "logistic"), ("argmax", "step", "perceptron")]
CASES = {
    **{f"network, a row at a time: {shape_of(c[0])}": partial(online, *c) for c in ONLINE},
    **{f"network, batches of {c[1]}: {shape_of(c[0])}": partial(batches, *c) for c in BATCHES},
    **{f"network sweep: {c[1]:,} of {shape_of(c[0])}, {c[4]}": partial(swept, *c) for c in SWEEPS},
    **{
        f"{pair[0]}, a row at a time: {shape_of(sizes)}": partial(joint, *pair, rows, sizes)
        for pair in JOINT
        for rows, sizes in [(30_000, (784, 10)), (100_000, (16, 26)), (100_000, (50, 3))]
    },
}
