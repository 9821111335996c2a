"""The same updates, written the usual way for JAX and for plain torch."""

from typing import Any

import numpy as np
import torch


def jax_delta_rule(x: Any, t: Any, lr: Any, momentum: Any, epochs: int, seeds: Any = None) -> Any:
    """A compiled `vmap` over `scan` from zero weights. `seeds` give each trial its own order."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", x.dtype == np.float64)

    def one(x: Any, t: Any, lr: Any, momentum: Any, seed: Any) -> Any:
        def step(state: Any, row: Any) -> Any:
            (w, change), (inputs, target) = state, row
            y = jax.nn.sigmoid(w @ inputs)
            change = lr * (target - y) * y * (1 - y) * inputs + momentum * change
            return (w + change, change), None

        def epoch(state: Any, number: Any) -> Any:
            if seeds is None:
                return jax.lax.scan(step, state, (x, t))
            order = jax.random.permutation(jax.random.fold_in(jax.random.key(seed), number), len(x))
            return jax.lax.scan(lambda state, i: step(state, (x[i], t[i])), state, order)

        zeros = jnp.zeros(x.shape[1], x.dtype)
        return jax.lax.scan(epoch, (zeros, zeros), jnp.arange(epochs))[0][0]

    train = jax.jit(one if np.ndim(lr) == 0 else jax.vmap(one, (None, None, 0, 0, 0)))
    ones = np.ones((len(x), 1), x.dtype)
    given = [jnp.asarray(a, x.dtype) for a in (np.hstack([x, ones]), t, lr, momentum)]
    keys = jnp.asarray(np.zeros(np.shape(lr), int) if seeds is None else seeds)
    return lambda: np.asarray(train(*given, keys))[..., :-1]


def torch_loop(x: Any, t: Any, batch_size: int, epochs: int) -> Any:
    """A logistic `nn.Linear` under SGD with momentum, on slices in listed order."""
    model = torch.nn.Linear(x.shape[1], t.shape[1], dtype=x.dtype, device=x.device)
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    criterion = torch.nn.BCEWithLogitsLoss(reduction="sum")
    for _ in range(epochs):
        for at in range(0, len(x), batch_size):
            inputs = x[at : at + batch_size]
            optimizer.zero_grad()
            (criterion(model(inputs), t[at : at + batch_size]) / len(inputs)).backward()
            optimizer.step()
    return model.weight.numpy(force=True)


def batched_torch(x: Any, t: Any, lr: Any, momentum: Any, epochs: int) -> Any:
    """The delta rule for all trials at once, a few tensor operations for each row."""
    x = torch.cat([x, torch.ones_like(x[:, :1])], 1)
    lr, momentum = torch.tensor(lr).to(x), torch.tensor(momentum).to(x)[:, None]
    w, change = x.new_zeros(2, len(lr), x.shape[1])
    for _ in range(epochs):
        for row, target in zip(x, t, strict=True):
            y = torch.sigmoid(w @ row)
            w += change.mul_(momentum).addr_(lr * (target - y) * y * (1 - y), row)
    return w[:, :-1].numpy(force=True)
