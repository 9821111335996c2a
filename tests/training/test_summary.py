"""What a run says about itself is true, and its advice can be followed."""

import copy
import re

import numpy as np
import pytest

from tests.common import ALL_PAIRS, AND, GATE, XOR, problem
from torch_neuron import DivergenceError, Neuron, fit, separability
from torch_neuron.activations import ACTIVATIONS
from torch_neuron.rules import RULES


def run_of(model, x, t, **settings):
    try:
        return fit(copy.deepcopy(model), x, t, backend="numba", **settings)
    except DivergenceError as error:
        return error.run


def test_every_suggestion_runs_and_no_summary_contradicts_itself():
    rng, stops, followed = np.random.default_rng(0), set(), set()
    for rule, activation in ALL_PAIRS * 20:
        hidden, outputs = [(), (), (2,)][rng.integers(3)], 3 if "max" in activation else 1
        model, x, t = problem(activation, 6, 2, outputs, rng.integers(99), hidden=hidden)
        t = t.round() if rng.random() < 0.6 else t
        settings = {"rule": rule, "lr": rng.choice([0.01, 0.5, 30]), "epochs": 20}
        settings |= {"momentum": rng.choice([0, 0.9]), "shuffle": rng.random() < 0.5}
        settings |= {"keep": str(rng.choice(["last", "best"])), "validation": (x[:2], t[2:4])}
        if rng.random() < 0.4:
            settings |= {"goal": rng.choice([0.001, 0.6]), "goal_on": "error"}
        if rng.random() < 0.2:
            settings["patience"] = 2

        run = run_of(model, x, t, **settings)
        stops.add(run.stop)
        if run.scores.mistakes == 0:
            assert not re.search(r"rows (be )?wrong|any line", str(run))
        if run.scores.mistakes:
            assert "Every row is right" not in str(run)
        if "separability" in run.advice:
            assert not hidden and separability(x, np.ravel(t)) is not None
        for suggestion in run.summary.diagnosis()[1]:
            assert suggestion.words in run.advice
            for name, value in suggestion.settings.items():
                assert getattr(run.settings, name) != value
            run_of(model, x, t, **settings | suggestion.settings)
            followed.update(suggestion.settings)
    assert stops == {"converged", "cycling", "saturated", "max_epochs", "diverged", "plateau"}
    assert followed >= {"lr", "momentum", "keep", "rule", "goal", "epochs"}


def test_a_cycle_with_every_row_right_does_not_call_rows_wrong():
    neuron = Neuron.from_weights([0], None, "step")
    run = fit(neuron, [[0]], [0], rule="margin", shuffle=False)
    assert (run.stop, run.scores.accuracy) == ("cycling", 1)
    assert "still need updates" in str(run) and "separab" not in str(run)


def test_a_loss_that_blew_up_and_settled_calls_for_a_lower_lr():
    run = fit(Neuron.from_weights([0]), [[1], [1]], [0, 1], rule="logistic", lr=1000, epochs=3)
    assert run.scores.loss < 2 * run.history["loss"][0] and "a lower lr" in run.advice


def test_a_goal_that_leaves_rows_wrong_says_so():
    run = fit(Neuron(2, seed=0), GATE, XOR, goal=0.2)
    assert run.stop == "converged" and "lets some rows be wrong" in str(run)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("rule", RULES)
def test_both_ways_out_of_a_refused_pair_work(rule, activation):
    def train(rule, activation):
        return fit(*problem(activation, outputs=2), rule=rule, epochs=0)

    if (rule, activation) in ALL_PAIRS:
        assert train(rule, activation).settings.rule == rule
        return
    with pytest.raises(ValueError, match="cannot train") as refusal:
        train(rule, activation)
    other_rule, other = re.search(
        r"rule '(\w+)', or activation '(\w+)'", str(refusal.value)
    ).groups()
    train(other_rule, activation)
    train(rule, other)


@pytest.mark.parametrize("activation", ["step", "sign", "sigmoid", "tanh", "relu"])
@pytest.mark.parametrize(
    "t", [[-1, -1, -1, 1], [-0.5, 0, 0, 1], [-3, 2, 7, 1], AND, [0, 0, 0, 0.5]]
)
def test_the_activation_suggested_for_unreachable_targets_reaches_them(activation, t):
    entry = ACTIVATIONS[activation]
    in_range = entry.low <= min(t) and max(t) <= entry.high
    if set(t) <= {entry.low, entry.high} if entry.hard else in_range:
        assert fit(Neuron(2, 1, activation), GATE, t, epochs=1).epochs == 1
        return
    with pytest.raises(ValueError, match="recode the targets") as refusal:
        fit(Neuron(2, 1, activation), GATE, t)
    other = re.search(r"try activation '(\w+)'", str(refusal.value))[1]
    assert fit(Neuron(2, 1, other), GATE, t, epochs=1).epochs == 1
