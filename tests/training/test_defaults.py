"""What a table or an estimator gets when the user says little."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("sklearn")
from sklearn.datasets import load_wine, make_friedman1
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.common import GATE, XOR
from torch_neuron import (
    DivergenceError,
    NeuronClassifier,
    NeuronRegressor,
    fit,
    load_dataset,
    train_table,
)
from torch_neuron.network import params_of
from torch_neuron.tables import defaults
from torch_neuron.training import sgd_defaults

WINE, GRAPE = load_wine(return_X_y=True)
EXACT = {"solver": "newton-cholesky", "tol": 1e-12}


def encoded(x, y, **options):
    columns = {f"x{j}": column for j, column in enumerate(np.transpose(x))}
    return load_dataset(columns | {"y": y}, **options).encode()


def trained(rows, recipe, resume=None):
    model, targets, chosen, weight = recipe
    return fit(model, rows.inputs, targets, sample_weight=weight, resume=resume, **vars(chosen))


@pytest.mark.parametrize("scale", [True, False])
def test_a_table_gets_logistic_regression_on_standardised_columns(scale):
    rows = encoded(WINE[::3], GRAPE[::3], scale=scale)
    recipe = defaults.recipe(rows)
    assert trained(rows, recipe).stop == "converged"
    peer = make_pipeline(StandardScaler(), LogisticRegression(**EXACT)).fit(WINE[::3], GRAPE[::3])
    found = recipe.neuron(rows.inputs).numpy(force=True)
    np.testing.assert_allclose(found, peer.predict_proba(WINE[::3]), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "optimizer"),
    [
        ({}, "lbfgs"),
        ({"method": "autograd", "weight_decay": 0.1, "lr": None}, "lbfgs"),
        ({"rule": "adaline"}, "lbfgs"),
        ({"optimizer": "lbfgs", "epochs": 50}, "lbfgs"),
        ({"optimizer": "sgd"}, "sgd"),
        ({"rule": "delta"}, "sgd"),
        ({"activation": "step"}, "sgd"),
        ({"hidden": 4}, "sgd"),
        ({"epochs": 3}, "sgd"),
        ({"shuffle": False}, "sgd"),
        ({"goal": 0.1}, "sgd"),
        ({"backend": "torch", "epochs": 1}, "sgd"),
    ],
    ids=str,
)
def test_tables_and_estimators_choose_alike(options, optimizer):
    of_table = defaults.recipe(encoded(WINE, GRAPE), **options).settings
    of_estimator = NeuronClassifier(**options).fit(WINE, GRAPE).run_.settings
    assert of_table.optimizer == optimizer
    for name in "optimizer", "rule", "lr", "momentum", "epochs", "batch_size", "keep", "schedule":
        assert getattr(of_table, name) == getattr(of_estimator, name)


def test_very_many_columns_get_a_ridge():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(120, 200)) * np.geomspace(1, 1e4, 200), random.normal(size=120)
    peer = make_pipeline(StandardScaler(), Ridge(1.0)).fit(x, y)
    assert NeuronRegressor().fit(x, y).predict(2 * x) == pytest.approx(
        peer.predict(2 * x), abs=1e-5
    )


@settings(max_examples=25)
@given(st.lists(st.integers(-8, 8), min_size=2, max_size=6), st.integers(0, 62), st.booleans())
def test_a_truth_table_is_learned(weights, rank, as_step):
    x = np.array(list(itertools.product([0, 1], repeat=len(weights))))
    sums = x @ weights + x[:, 0] / 2
    thresholds = np.unique(sums)[:-1]
    y = sums > thresholds[rank % len(thresholds)]
    model = NeuronClassifier("step", backend="numba") if as_step else NeuronClassifier()
    assert (model.fit(x, y).predict(x) == y).all()


def test_yes_or_no_columns_with_noise_are_no_truth_table():
    random = np.random.default_rng(0)
    x = random.integers(0, 2, (40, 3))
    y = x[:, 0] + random.normal(size=40) > 0.5
    assert NeuronClassifier().fit(x, y).run_.settings.weight_decay == 1 / 40


@pytest.mark.parametrize("seed", range(5))
def test_the_perceptron_separates_forty_points_in_their_own_units(seed):
    x = np.random.default_rng(seed).uniform(100, 900, (40, 2))
    y = x[:, 1] > 0.7 * x[:, 0] + 150
    assert NeuronClassifier("sign").fit(x, y).score(x, y) == 1
    rows = encoded(x, y)
    assert trained(rows, defaults.recipe(rows, rule="perceptron")).scores.mistakes == 0


def test_class_weights_are_those_of_scikit_learn():
    rows = encoded(WINE, GRAPE)
    for class_weight in "balanced", {0: 5, 2: 0.5}:
        recipe = defaults.recipe(rows, class_weight=class_weight)
        trained(rows, recipe)
        peer = LogisticRegression(class_weight=class_weight, **EXACT).fit(rows.inputs, GRAPE)
        np.testing.assert_allclose(recipe.neuron.weight.numpy(force=True), peer.coef_, atol=1e-5)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (GRAPE, {"class_weight": "even"}, "'balanced' or a dict"),
        (GRAPE, {"class_weight": {7: 2}}, "'7', which is not a class"),
        (GRAPE, {"class_weight": {0: -1}}, "at least 0"),
        (WINE[:, 0], {"class_weight": "balanced"}, "needs classes"),
        (WINE[:, 0], {"activation": "softmax"}, "needs activation 'identity'"),
        (GRAPE, {"hidden": (8, 0)}, "each size in hidden"),
        (GRAPE, {"hidden": (10**6, 10**6)}, "the limit is"),
        (GRAPE, {"hidden_activation": "tanh"}, "needs a hidden layer"),
    ],
)
def test_bad_options_are_refused(target, options, message):
    with pytest.raises(ValueError, match=message):
        defaults.recipe(encoded(WINE, target), **options)


def test_sgd_settings_move_an_lbfgs_run_on_by_sgd():
    rows = encoded(WINE, GRAPE)
    recipe = defaults.recipe(rows)
    run = trained(rows, recipe)
    assert defaults.continued(recipe.neuron, rows, run.settings).settings == run.settings
    more = defaults.continued(recipe.neuron, rows, run.settings, epochs=5)
    assert more.settings == defaults.recipe(rows, epochs=5).settings
    later = trained(rows, more, run)
    assert later.epochs == run.epochs + 5 and later.scores.accuracy == 1


@pytest.mark.parametrize("options", [{}, {"lr": 1e-4}, {"hidden": 8, "schedule": "constant"}])
def test_a_far_out_row_counts_alike_after_a_resume(options):
    x = np.random.default_rng(0).lognormal(0, 3, (500, 2))
    rows = encoded(x, np.log(x).sum(1))
    whole, part = (defaults.recipe(rows, epochs=epochs, **options) for epochs in (4, 2))
    assert (whole.sample_weight is None) == ("lr" in options)
    trained(rows, whole)
    run = trained(rows, part)
    trained(rows, defaults.continued(part.neuron, rows, run.settings), run)
    assert (params_of(part.neuron) == params_of(whole.neuron)).all()


def test_sgd_copes_with_a_skewed_column_and_a_large_mean():
    random = np.random.default_rng(0)
    x = StandardScaler().fit_transform(random.lognormal(0, [2.5, 0.1], (5000, 2)))
    y = 100 + x @ [1, 2] + random.normal(size=5000)
    assert NeuronRegressor(optimizer="sgd").fit(x, y).score(x, y) > 0.82


def test_a_network_learns_a_curve_from_columns_in_any_units():
    x, y = make_friedman1(1500, noise=1, random_state=0)
    x, y = x * np.geomspace(1e-3, 1e6, 10) + 100, 1e4 * y
    # The noise allows an R² of 0.96, and a straight line reaches 0.73.
    assert NeuronRegressor(hidden=(32, 16)).fit(x[:1000], y[:1000]).score(x[1000:], y[1000:]) > 0.9


@pytest.mark.parametrize("hidden_activation", ["relu", "tanh", "sigmoid"])
def test_a_network_finds_a_ring(hidden_activation):
    x = np.random.default_rng(0).normal(size=(800, 2))
    y = np.hypot(*x.T) > 1.2
    model = NeuronClassifier(hidden=16, hidden_activation=hidden_activation).fit(x[:400], y[:400])
    assert model.score(x[400:], y[400:]) > 0.95


def test_a_network_learns_xor():
    assert NeuronClassifier(hidden=4).fit(GATE, XOR).predict(GATE).tolist() == XOR


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from([33, 65, 700]), st.sampled_from([4, 100, (16, 16)]))
def test_heavy_tails_never_make_a_network_diverge(seed, rows, hidden):
    x = np.random.default_rng(seed).standard_cauchy((rows, 5))
    y = np.tanh(x).sum(1)
    assert NeuronRegressor(hidden=hidden).fit(x, y).score(x, y) > 0


def test_a_network_that_diverges_starts_again_with_a_lower_lr(monkeypatch):
    x, y = make_friedman1(200, random_state=0)
    columns = {f"x{j}": column for j, column in enumerate(x.T)} | {"y": y}
    usual = sgd_defaults.for_network
    monkeypatch.setattr(sgd_defaults, "for_network", lambda *args: usual(*args) | {"lr": 8.0})
    of_estimator = NeuronRegressor(hidden=8).fit(x, y).run_
    of_table = train_table(columns, hidden=8, holdout=0).run
    assert of_estimator.settings.lr < 8 and of_table.settings.lr < 8
    with pytest.raises(DivergenceError):
        NeuronRegressor(hidden=8, lr=8.0).fit(x, y)
