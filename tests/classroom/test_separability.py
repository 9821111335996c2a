import itertools
import json
import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.sparse import csr_array

from torch_neuron import Neuron, fit, separability
from torch_neuron.classroom.separability import search, verify
from torch_neuron.classroom.separability.points import Points

BITS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
AND, XOR = [0, 0, 0, 1], [0, 1, 1, 0]
seeds = st.integers(0, 2**32 - 1)


def exact(values):
    return np.array([Fraction(str(v)) for v in np.ravel(values)], object).reshape(np.shape(values))


def assert_proved(found, x, on):
    """Check the proof again, in fractions and with none of the product's code."""
    x, on = np.asarray(x).reshape(len(on), -1), np.asarray(on, bool)
    if found.separable:
        net = exact(x) @ [Fraction(w) for w in found.weights] + Fraction(found.bias or 0)
        assert (net[on] > 0).all() and (net[~on] < 0).all()
        return
    assert found.separable is False
    assert on[list(found.on.rows)].all() and not on[list(found.off.rows)].any()
    points = [np.array(m.shares) @ exact(x[list(m.rows)]) for m in (found.on, found.off)]
    assert (points[0] == points[1]).all()
    assert sum(found.on.shares) == sum(found.off.shares) == 1
    assert min(found.on.shares + found.off.shares) > 0
    assert len(found.on.rows + found.off.rows) <= x.shape[1] + 2


def planted(seed, rows, columns, gap=0.0):
    random = np.random.default_rng(seed)
    x, w = random.normal(size=(rows, columns)), random.normal(size=columns)
    z = x @ w / np.linalg.norm(w) + 0.2
    return x[abs(z) > gap], z[abs(z) > gap] > 0


def test_and_has_the_textbook_margin_and_bound():
    found = separability(BITS, AND)
    assert (found.weights.tolist(), found.bias, found.widest) == ([2, 2], -3, True)
    expected = 17**-0.5, 3**0.5, 51
    assert (found.margin, found.radius, found.bound) == pytest.approx(expected, rel=1e-14)
    assert "at most 51 updates" in str(found)


def test_xor_is_refuted_by_two_midpoints():
    found = separability(BITS, XOR)
    assert not found
    assert (found.off.rows, found.on.rows, found.on.point.tolist()) == ((0, 3), (1, 2), [0.5, 0.5])
    words = " ".join(str(found).split())
    assert "the midpoint of (0, 0) and (1, 1) is also the midpoint of (0, 1) and (1, 0)" in words


@pytest.mark.parametrize(("inputs", "count"), [(1, 4), (2, 14), (3, 104), (4, 1882)])
def test_counts_the_separable_boolean_functions(inputs, count):
    rows = np.array(list(itertools.product([0, 1], repeat=inputs)))
    tables = np.arange(2 ** len(rows))[:, None] >> np.arange(len(rows)) & 1
    kind = np.arange(len(tables))
    if inputs == 4:  # swapping or negating inputs changes no answer, so one of each kind will do
        for order in itertools.permutations(range(inputs)):
            for flip in rows:
                kind = np.minimum(kind, tables @ (1 << (rows[:, order] ^ flip) @ [8, 4, 2, 1]))
    total = 0
    for table, size in zip(*np.unique(kind, return_counts=True), strict=True):
        assert_proved(found := separability(rows, tables[table]), rows, tables[table])
        total += size * found.separable
    assert total == count


@given(seeds, st.integers(2, 30), st.integers(1, 5))
def test_small_grids_full_of_ties_are_always_decided(seed, rows, columns):
    random = np.random.default_rng(seed)
    x, t = random.integers(-3, 4, (rows, columns)) / 10, random.integers(0, 2, rows)
    assert_proved(separability(x, t), x, t)


@given(seeds, st.booleans())
def test_scaling_and_shifting_columns_changes_no_answer(seed, flip):
    x, t = planted(seed, 60, 3, 0.01)
    t[:3] ^= flip
    random = np.random.default_rng(seed)
    shift = random.normal(size=3) * 10.0 ** random.integers(0, 10, 3)
    moved = (x + shift) * 10.0 ** random.integers(-100, 100, 3)
    assert_proved(found := separability(moved, t), moved, t)
    assert found.separable == separability(x, t).separable


@pytest.mark.parametrize("x", [BITS + 1e15, BITS * 1e-300, BITS * 1e299, BITS > 0, -1.0 * BITS])
@pytest.mark.parametrize("t", [AND, XOR])
def test_gates_at_the_ends_of_the_float_range(x, t):
    found = separability(x, t)
    assert found.separable == (t == AND)
    assert_proved(found, 1 * x, t)
    assert str(found) and json.dumps(found.to_dict(), allow_nan=False)


@pytest.mark.parametrize("gap", [1e-6, 1e-9, 1e-12, 1e-14])
def test_a_gap_below_the_solvers_tolerance_is_found_and_so_is_an_overlap(gap):
    for x, answer in (([0, 0.3, 1, 1 + gap, 2], True), ([0, 0.3, 1, 1 - gap, 2], False)):
        assert_proved(found := separability(x, [0, 0, 0, 1, 1]), x, [0, 0, 0, 1, 1])
        assert found.separable is answer


def test_a_gap_of_one_last_digit_is_undecided():
    found = separability([0, 0.1, math.nextafter(0.1, 1), 1], [0, 0, 1, 1])
    assert found.separable is None and "rounding" in str(found)
    with pytest.raises(ValueError, match="undecided"):
        bool(found)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_decimals_mean_what_they_do_on_paper(dtype):
    found = separability(np.array([[0.1, 0.7], [0.2, 0.5], [0.3, 0.3]], dtype), [0, 1, 0])
    assert found.off.shares == (Fraction(1, 2), Fraction(1, 2))


def test_outliers_and_nearly_equal_columns_hide_no_gap():
    x, t = [-1e12, 1e-9, 2e-9, 3e-9, 1e12], [0, 0, 0, 1, 1]
    assert separability(x, t).separable
    x, t = planted(0, 500, 5)
    x = np.column_stack([x[:, 0], x[:, 0] + 1e-10 * (2 * t - 1), x[:, 1] * 0 + 7])
    assert_proved(found := separability(x, t), x, t)
    assert found.separable


@pytest.mark.parametrize("columns", [4, 20])
def test_a_column_computed_from_another_still_gets_an_exact_proof(columns):
    random = np.random.default_rng(0)
    x, t = random.normal(size=(400, columns)), random.random(400) > 0.5
    x[:, 0] = 1.8 * x[:, 1] + 32
    assert_proved(found := separability(x, t), x, t)
    assert found.separable is False


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_many_columns_with_categories_and_computed_ones_are_decided(dtype):
    random = np.random.default_rng(0)
    x, t = random.normal(size=(600, 70)), random.random(600) > 0.5
    x = np.hstack([x, x @ random.normal(size=(70, 3)), np.eye(4)[random.integers(0, 4, 600)]])
    found = separability(x.astype(dtype), t)
    assert found.separable is False and found.on.point == pytest.approx(found.off.point, abs=1e-9)


def test_rows_that_balance_only_to_rounding_are_no_proof():
    """The third column is the sum of the others but for 1e-13, which separates the classes."""
    x, t = np.random.default_rng(0).normal(size=(300, 30)), np.arange(300) % 2
    x[:, 2] = x[:, 0] + x[:, 1] + 1e-13 * (2 * t - 1)
    assert separability(x, t).separable in (True, None)


def test_dependent_columns_of_opposite_extremes_overflow_nothing():
    x = np.random.default_rng(0).normal(size=(30, 1)) * [1e-300, 3e298, 7e-300]
    assert_proved(separability(x, t := np.arange(30) % 2), x, t)


def test_equal_rows_are_the_whole_proof():
    x, t = planted(0, 300, 6)
    x[250], t[250] = x[7], not t[7]
    found = separability(x, t)
    assert sorted(found.on.rows + found.off.rows) == [7, 250]


@given(seeds, st.integers(1, 6), st.booleans())
def test_the_margin_rule_stays_within_the_bound(seed, columns, bias):
    x, t = planted(seed, 25, columns, 0.1)
    x = x if bias else np.column_stack([x, np.ones(len(x))])
    found = separability(x, 1 * t, bias=bias)
    neuron = Neuron.from_weights(np.zeros(x.shape[1]), 0 if bias else None, "step")
    run = fit(neuron, x, t, rule="margin", lr=1, epochs=10_000, seed=seed, backend="torch")
    assert run.stop == "converged" and run.updates <= found.bound


@given(seeds)
def test_the_margin_is_that_of_a_general_optimiser(seed):
    x, t = planted(seed, 20, 3, 0.1)
    signed = np.column_stack([x, np.ones(len(x))]) * (2 * t - 1)[:, None]
    right = {"type": "ineq", "fun": lambda v: signed @ v - 1}
    best = minimize(lambda v: v @ v, np.zeros(4), method="SLSQP", constraints=right, tol=1e-10)
    found = separability(x, 1 * t)
    assert found.widest and found.margin == pytest.approx(best.fun**-0.5, rel=1e-5)


@pytest.mark.parametrize("shape", [(100_000, 20), (600, 120), (30, 500)])
def test_large_and_wide_tables(shape):
    x, t = planted(1, *shape)
    found = separability(x, t)
    assert found.widest and ((x @ found.weights + found.bias > 0) == t).all()
    if shape[0] > shape[1]:
        t[::3] ^= True
        found = separability(x, t)
        assert t[list(found.on.rows)].all() and not t[list(found.off.rows)].any()
        assert found.on.point == pytest.approx(found.off.point, abs=1e-10)
        assert min(found.on.shares + found.off.shares) > 0


@pytest.mark.parametrize("columns", [2, 30])
def test_a_solver_that_is_wrong_is_never_believed(monkeypatch, columns):
    def wrong(values, signs, working):
        return search.Proposal(np.ones(values.shape[1]), working[::2][: columns + 2], working, 1.0)

    monkeypatch.setattr(search, "solve", wrong)
    assert separability(*planted(0, 100, columns)).separable is None


def test_shares_in_floating_point_are_refused_unless_surely_positive():
    """A point at the centre of a simplex, then on one face, then just outside it."""
    signs, rows = np.append(np.ones(31), -1), np.arange(32)
    for first, proved in ((1 / 31, True), (0, False), (-1e-13, False)):
        x = np.vstack([np.zeros(30), np.eye(30), np.append(first, np.full(29, 1 / 31))])
        assert bool(verify.bounded_shares(Points(x, True), signs, rows)) is proved


def test_without_a_bias_the_line_passes_through_the_origin():
    assert separability([1, 2], [0, 1]).separable
    found = separability([1, 2], [0, 1], bias=False)
    assert (found.off.shares, found.on.shares) == ((1,), (Fraction(1, 2),))
    assert "the origin, so" in " ".join(str(separability([0, 1], [1, 0], bias=False)).split())
    found = separability([[3, 4], [-3, -4]], [1, 0], bias=False)
    assert (found.margin, found.radius, found.bias) == (pytest.approx(5), 5, None)


def test_each_class_or_output_is_set_against_the_rest():
    found = separability([1, 2, 3], ["low", "middle", "high"])
    answers = {label: each.separable for label, each in found.classes.items()}
    assert answers == {"high": True, "low": True, "middle": False}
    assert found.separable is False and str(found).startswith("2 of 3 classes")
    outputs = separability(BITS, np.transpose([AND, XOR])).classes
    assert [outputs[0].separable, outputs[1].separable] == [True, False]


@pytest.mark.parametrize("make", [torch.tensor, pd.DataFrame, csr_array, np.ndarray.tolist])
def test_any_container_gives_the_same_proof(make):
    for t in (AND, torch.tensor(AND), pd.Series(list("nnny")), [[-1], [-1], [-1], [1]]):
        assert separability(make(BITS), t).weights.tolist() == [2, 2]


@pytest.mark.parametrize(
    ("x", "t", "message"),
    [
        ([[0], [math.nan]], [0, 1], "nan in row 1, column 0"),
        ([[0], [math.inf]], [0, 1], "inf in row 1"),
        ([], [], "one or more"),
        ([[0], [1, 2]], [0, 1], "ragged"),
        (BITS, [0, 1], "4 row"),
        (BITS, [0, 1, math.nan, 1], "nan in row 2"),
        (BITS, [0, 1, None, 1], "row 2"),
        (BITS, ["a", "b", math.nan, "a"], "nan among text in row 2"),
        (BITS, [0.1, 0.2, 0.3, 0.4], "needs classes"),
        (BITS, [[0, 0], [1, 0], [2, 0], [0, 1]], "column 0 of targets"),
        (csr_array((50_000, 50_000)), [0], "50,000 × 50,000"),
    ],
)
def test_bad_input_is_named(x, t, message):
    with pytest.raises(ValueError, match=message):
        separability(x, t)


def test_the_widest_margin_is_found_among_many_rows_that_tie():
    """Majority of 11: 924 rows lie at the margin, far more than the solver keeps at a time."""
    x = np.array(list(itertools.product([-1, 1], repeat=11)))
    found = separability(x, x.sum(1) > 0)
    assert found.widest and found.margin == pytest.approx(11**-0.5, rel=1e-9)


def test_a_singular_system_is_no_proof():
    x = np.vstack([np.zeros(30), np.eye(30), np.zeros(30)])
    assert verify.bounded_shares(Points(x, True), np.ones(32), np.arange(32)) == {}
