"""The formulas' primitives for vectors, as polynomials good to a few units in the last place.

The C library's `exp` takes one number at a time, which would leave all lanes but one idle.
"""

from typing import Any

from torch_neuron.engines.cpu.simd import fill, low_bits_as_exponent, where

DOUBLE = True  # bound for each build


def ones_like(a: Any) -> Any:
    return fill(a, 1)


def at_least(a: Any) -> Any:
    """`a`, raised to where its exp first comes out as 0."""
    lowest = fill(a, -709.0 if DOUBLE else -88.0)
    return where(a < lowest, lowest, a)


def split_exp(a: Any) -> tuple[Any, Any]:
    """(s, p) with exp(a) = s·(1 + p), for a in range: s is a power of two and p is small."""
    # Adding 1.5·2^mantissa rounds to a whole number, which then sits in the low bits.
    rounder = 1.5 * 2.0**52 + 1023 if DOUBLE else 1.5 * 2.0**23 + 127
    shifted = a * 1.4426950408889634 + rounder
    k = shifted - rounder
    r = a - k * 0.693145751953125 - k * 1.4286068203094173e-06  # ln 2, in two parts
    r2 = r * r
    r4 = r2 * r2
    # Taylor's series in pairs (Estrin's scheme), so that few operations wait for each other.
    high = (1 / 720 + r * (1 / 5040)) + r2 * (1 / 40320 + r * (1 / 362880))
    if DOUBLE:
        top = (1 / 3628800 + r * (1 / 39916800)) + r2 * (1 / 479001600 + r * (1 / 6227020800))
        high = high + r4 * top
    else:
        high = 1 / 720 + r * (1 / 5040)
    low = (1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))
    return low_bits_as_exponent(shifted), r + r2 * (low + r4 * high)


def sigmoid(a: Any) -> Any:
    lowest = fill(a, -708.0 if DOUBLE else -87.0)  # below it, the result would be subnormal
    s, p = split_exp(at_least(where(-a > -lowest, -lowest, -a)))
    return where(a < lowest, 0.0, ones_like(a)) / (s * p + (s + 1))


def tanh(a: Any) -> Any:
    s, p = split_exp(at_least(-2 * abs(a)))
    m = (s - 1) + s * p  # exp − 1, without cancellation near 0
    return where(a < 0, m, -m) / (2 + m)


def logsigmoid(a: Any) -> Any:
    s, p = split_exp(at_least(-abs(a)))
    e = s + s * p
    u = e / (2 + e)  # log(1 + e) = 2·atanh(u), and u ≤ 1/3
    u2, series = u * u, fill(a, 0)
    for n in range(33 if DOUBLE else 13, 0, -2):
        series = series * u2 + 1 / n
    return where(a < 0, a, 0.0) - 2 * u * series
