"""Held-out rows: each is held out fairly, and nothing is learned from it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torch_neuron import load_dataset


@given(st.lists(st.integers(1, 30), min_size=2, max_size=5), st.integers(2, 7), st.integers(0, 9))
def test_each_row_is_held_out_once_and_each_class_is_spread_evenly(sizes, count, seed):
    sizes[0] += 7
    labels = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    dataset = load_dataset({"x": np.arange(len(labels)) / 2, "y": labels}, task="classification")
    folds = list(dataset.folds(count, seed))
    every_line = list(range(1, len(labels) + 1))
    assert sorted(line for _, held_out in folds for line in held_out.lines) == every_line
    for training, held_out in folds:
        assert sorted([*training.lines, *held_out.lines]) == every_line
        assert held_out.targets.tolist() == labels[held_out.lines - 1].tolist()
    shares = np.array([np.bincount(part.targets, minlength=len(sizes)) for _, part in folds])
    assert np.ptp(shares, axis=0).max() <= 1
    assert np.ptp(shares.sum(axis=1)) <= 1


def test_a_fold_learns_from_its_training_rows_alone():
    x, y, weight = np.arange(50.0) ** 2, np.arange(50.0) ** 3 + 0.5, np.arange(50.0)
    dataset = load_dataset({"x": x, "w": weight, "y": y}, sample_weight="w")
    for training, held_out in dataset.folds(3, dtype=np.float32):
        seen, unseen = training.lines - 1, held_out.lines - 1
        assert held_out.inputs.dtype == np.float32
        assert held_out.inputs[:, 0] == pytest.approx((x[unseen] - x[seen].mean()) / x[seen].std())
        assert held_out.targets == pytest.approx((y[unseen] - y[seen].mean()) / y[seen].std())
        assert held_out.sample_weight.tolist() == weight[unseen].tolist()


def test_the_seed_decides_the_folds():
    dataset = load_dataset({"x": np.arange(50), "y": np.arange(50) % 2})
    first, again, other = (next(dataset.folds(5, seed))[1].lines.tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(("count", "message"), [(1, "folds must be"), (5, "too few for 5 folds")])
def test_an_impossible_number_of_folds_is_refused_at_once(count, message):
    with pytest.raises(ValueError, match=message):
        load_dataset({"x": [1, 2, 3, 4], "y": list("pqpq")}).folds(count)


def test_a_split_learns_from_its_training_rows_alone():
    x, word, y = np.arange(100.0) ** 2, np.array(["a", "b"] * 50), np.arange(100) < 20
    train, test = load_dataset({"x": x, "word": word, "y": y}).split(seed=3)
    assert (len(test.lines), test.targets.sum()) == (20, 4)
    assert sorted([*train.lines, *test.lines]) == list(range(1, 101))
    x[test.lines - 1], word[test.lines - 1] = 1e9, "z"
    again, held = load_dataset({"x": x, "word": word, "y": y}).split(seed=3)
    assert again.encoding.columns == train.encoding.columns
    assert np.array_equal(again.inputs, train.inputs)
    assert not held.inputs[:, 1:].any()
