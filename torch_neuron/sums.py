"""A layer's weighted sums, for dense or sparse rows, and a quick way to find the ties among them.

`ties.resolve` needs the size S of each sum, which takes a second product as long as the first.
But most z are far from 0, and a rough upper limit of S is enough to show that those are no ties.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_neuron import ties
from torch_neuron.activations import Activation
from torch_neuron.tensors import is_sparse

ROOM = 2  # An upper limit is multiplied by this, as z and S are themselves rounded.
SHORTEST_NORM = 1e-12  # It is added to a norm, because tiny squares underflow to 0.
BLOCK = 1 << 17  # S is found for this many inputs at a time, which stay in the cache.


def weighted_sum(x: Any, w: Tensor, b: Tensor | None) -> Tensor:
    """w·x + b for a tensor, or for a SciPy sparse matrix, which is not made dense."""
    if not is_sparse(x):
        return torch.nn.functional.linear(x, w, b)
    net = torch.from_numpy(x @ w.numpy(force=True).T).to(w)
    return net if b is None else net + b.detach()


def with_gradient_of(source: Tensor, value: Tensor) -> Tensor:
    """`value`, through which gradients flow as if it were `source`."""
    return value + (source - source.detach())


class Terms(NamedTuple):
    """What z = w·x + b − threshold was computed from."""

    x: Any
    w: Tensor
    b: Tensor | None
    threshold: float


def on_paper(z: Tensor, terms: Terms, activation: Activation) -> Tensor:
    """z with its ties made exact. Its gradient stays as it is."""
    # The outputs of an argmax tie with each other, however far from 0 they are.
    nearest = None if activation.joint else _nearest_to_zero(z, terms)
    if nearest is None:
        return with_gradient_of(z, _resolve_all(z.detach(), terms, activation))
    widest = _widest_tie(terms, z.dtype)
    if nearest > widest:
        return z
    return with_gradient_of(z, _resolve_within(widest, z.detach(), terms, activation))


def _nearest_to_zero(z: Tensor, terms: Terms) -> float | None:
    """The smallest |z|, or None where the work must be the same for all values."""
    if not _is_plain(terms.x):
        return None
    try:
        return abs(z.item()) if z.numel() == 1 else z.abs().min().item()
    except RuntimeError:  # There is no one value under `vmap`, or for no rows.
        return None


def _is_plain(x: Any) -> bool:
    """Whether x is a dense tensor whose values and length may decide what is done next.

    Reading a value would stall a GPU, and a graph that is being recorded must serve any inputs.
    A subclass of Tensor may only stand in for values.
    """
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return False
    return type(x) is Tensor and x.is_cpu and x.layout == torch.strided


def _widest_tie(terms: Terms, dtype: torch.dtype) -> float:
    """A distance from 0 beyond which no z is a tie. It is NaN if an input or a weight is."""
    # Σ|w·x| is at most ‖w‖·‖x‖, by the Cauchy-Schwarz inequality.
    without_bias = _longest_row(terms.w) * _longest_row(terms.x) + abs(terms.threshold)
    # In a tie the bias cancels the other terms, so it is no larger than they are together.
    largest_size = 2 * without_bias
    return ROOM * ties.epsilon(dtype) * largest_size


def _longest_row(rows: Tensor) -> float:
    """The largest norm of any row, or a little more."""
    norms = torch.linalg.vector_norm(rows, dim=-1)
    longest: float = norms.item() if norms.numel() == 1 else norms.max().item()
    return longest + SHORTEST_NORM


def _resolve_within(widest: float, z: Tensor, terms: Terms, activation: Activation) -> Tensor:
    """z on paper, from the sizes of just those rows that have a z within `widest` of 0."""
    is_clear = z.abs().amin(-1) > widest
    rows = torch.argwhere(~is_clear).flatten()
    if z.ndim != 2 or len(rows) > len(z) / 4:  # Picking out so many rows would save nothing.
        return _resolve_all(z, terms, activation)
    their_terms = terms._replace(x=terms.x.index_select(0, rows))
    resolved = _resolve_all(z.index_select(0, rows), their_terms, activation)
    return z.index_copy(0, rows, resolved)


def _resolve_all(z: Tensor, terms: Terms, activation: Activation) -> Tensor:
    return ties.resolve(z, _size(terms), activation)


def _size(terms: Terms) -> Tensor:
    """S = Σ|w·x| + |b| + |threshold|, which says how much rounding z may hold."""
    x = terms.x if is_sparse(terms.x) else terms.x.detach()
    w = terms.w.detach().abs()
    b = None if terms.b is None else terms.b.detach().abs()
    if _is_plain(x) and x.ndim == 2 and x.numel() > BLOCK:
        blocks = x.split(max(1, BLOCK // x.shape[1]))
        size = torch.cat([weighted_sum(abs(block), w, b) for block in blocks])
    else:
        size = weighted_sum(abs(x), w, b)
    return size + abs(terms.threshold) if terms.threshold else size
