"""The formulas' primitives for vectors, good to a few units in the last place.

The C library's `exp` takes one number at a time, which would leave all lanes but one idle.
"""

from typing import Any

from torch_neuron.engines.cpu.simd import exponent_field, fill, low_bits_as_exponent, where

DOUBLE = True  # Set for each build.


def ones_like(a: Any) -> Any:
    return fill(a, 1)


def zeros_like(a: Any) -> Any:
    return fill(a, 0)


def too_far(a: Any) -> Any:
    """Where exp(±a) leaves the normal floats. Results are mended last, so nothing waits on it."""
    return abs(a) > (708.0 if DOUBLE else 87.0)


def split_exp(a: Any) -> tuple[Any, Any, Any]:
    """(s, even, odd) with exp(a) = s·(even + odd)/(even − odd), for a in range.

    s is a power of two and the rest is Padé's ratio, whose division joins the one that each
    activation makes anyway.
    """
    # Adding 1.5·2^mantissa rounds to a whole number, which then sits in the low bits.
    rounder = 1.5 * 2.0**52 + 1023 if DOUBLE else 1.5 * 2.0**23 + 127
    shifted = a * 1.4426950408889634 + rounder
    k = shifted - rounder
    r = a - k * 0.693145751953125 - k * 1.4286068203094173e-06  # ln 2, in two parts
    r2 = r * r
    if DOUBLE:
        even = (1 + r2 * (5 / 44)) + r2 * r2 * (1 / 792 + r2 * (1 / 665280))
        odd = r * 0.5 + r * r2 * (1 / 66 + r2 * (1 / 15840))
    else:
        even, odd = 1 + r2 * (1 / 10), r * (0.5 + r2 * (1 / 120))
    return low_bits_as_exponent(shifted), even, odd


def exp_of_negative(a: Any) -> Any:
    """exp(a) for a ≤ 0."""
    s, even, odd = split_exp(a)
    return where(too_far(a), 0.0, s * ((even + odd) / (even - odd)))


def sigmoid(a: Any) -> Any:
    s, even, odd = split_exp(-a)
    y = (even - odd) / (s * (even + odd) + (even - odd))
    return where(too_far(a), where(a > 0, ones_like(a), 0.0), y)


def tanh(a: Any) -> Any:
    s, even, odd = split_exp(-2 * a)
    # In this form the difference does not cancel near 0.
    y = ((1 - s) * even - (1 + s) * odd) / ((1 + s) * even - (1 - s) * odd)
    return where(too_far(2 * a), where(a > 0, ones_like(a), -1.0), y)


def twice_atanh(u: Any) -> Any:
    """log((1 + u)/(1 − u)) for u from 0 to 1/3."""
    square = u * u
    series = fill(u, 0)
    for n in range(33 if DOUBLE else 13, 0, -2):
        series = series * square + 1 / n
    return 2 * u * series


def log(a: Any) -> Any:
    """log(a) for a ≥ 1."""
    bias = 1023 if DOUBLE else 127
    exponent = exponent_field(a) - bias
    rounder = 1.5 * 2.0**52 if DOUBLE else 1.5 * 2.0**23
    mantissa = a * low_bits_as_exponent((bias - exponent) + rounder)
    return exponent * 0.6931471805599453 + twice_atanh((mantissa - 1) / (mantissa + 1))


def logsigmoid(a: Any) -> Any:
    s, even, odd = split_exp(-abs(a))
    above = s * (even + odd)
    log_of_one_plus_exp = twice_atanh(above / (2 * (even - odd) + above))
    return where(a < 0, a, 0.0) - where(too_far(a), 0.0, log_of_one_plus_exp)


def log_softmax(a: Any, axis: int) -> Any:
    """`metrics` has already shifted a softmax layer's z so that the exp(a) sum to 1."""
    return a
