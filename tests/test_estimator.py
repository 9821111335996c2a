import tracemalloc

import numpy as np
import pytest
from scipy import sparse

pytest.importorskip("sklearn")
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    Perceptron,
    Ridge,
    SGDClassifier,
)
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from torch_neuron import NeuronClassifier, NeuronRegressor

EXACT = {"solver": "newton-cholesky", "tol": 1e-12}
X = np.random.default_rng(0).normal(size=(200, 5))
THREE = (X[:, :3] + 0.5 * X[:, 2:]).argmax(1)


@parametrize_with_checks([NeuronClassifier(), NeuronRegressor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("y", [THREE, THREE == 0], ids=["three", "two"])
def test_the_same_updates_give_scikit_learns_weights(layout, y):
    shared = {"shuffle": False, "class_weight": {0: 2.0, 1: 0.5} if y.dtype == bool else None}
    ours = shared | {"lr": 0.1, "epochs": 3}
    theirs = shared | {"eta0": 0.1, "max_iter": 3, "tol": None, "penalty": None}
    logistic = {"loss": "log_loss", "learning_rate": "constant"}
    pairs = [
        (NeuronClassifier("sign", rule="margin", keep="last", **ours), Perceptron(**theirs)),
        (NeuronClassifier("sigmoid", keep="last", **ours), SGDClassifier(**logistic, **theirs)),
        (NeuronClassifier("sigmoid", **ours), SGDClassifier(average=True, **logistic, **theirs)),
    ]
    for model, peer in pairs:
        weight = np.linspace(0.5, 1.5, len(y))
        model.fit(layout(X), y, sample_weight=weight), peer.fit(X, y, sample_weight=weight)
        np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-12)
        np.testing.assert_allclose(
            model.decision_function(X), peer.decision_function(X), atol=1e-11
        )
        assert (model.predict(layout(X)) == peer.predict(X)).all()
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-12)
    assert not hasattr(pairs[0][0], "predict_proba")


def test_partial_fit_carries_on_as_fit_would():
    whole, parts = (
        NeuronClassifier(epochs=3, momentum=0.5).fit(X, THREE),
        NeuronClassifier(momentum=0.5),
    )
    for _ in range(3):
        parts.partial_fit(X, THREE, classes=[0, 1, 2])
    assert (parts.coef_ == whole.coef_).all()
    with pytest.raises(ValueError, match="label 7"):
        parts.partial_fit(X[:1], [7])


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
def test_the_classifier_is_logistic_regression_after_a_scaler(load, layout):
    x, y = load(return_X_y=True)
    model = NeuronClassifier().fit(layout(x), y)
    peer = make_pipeline(StandardScaler(), LogisticRegression(**EXACT)).fit(x, y)
    np.testing.assert_allclose(model.coef_ * peer[0].scale_, peer[1].coef_, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(x), peer.predict_proba(x), atol=1e-6)
    np.testing.assert_allclose(model.neuron_.net(x).detach().squeeze(), model.decision_function(x))


def test_the_regressor_is_least_squares():
    x, y = load_diabetes(return_X_y=True, scaled=False)
    model, peer = NeuronRegressor().fit(x, y), LinearRegression().fit(x, y)
    np.testing.assert_allclose(model.coef_, peer.coef_, rtol=1e-9)
    np.testing.assert_allclose(model.predict(x), peer.predict(x), rtol=1e-9)


def test_a_given_decay_acts_on_the_weights_as_they_are():
    x = X * [1, 10, 0.1, 5, 1]
    model = NeuronRegressor(weight_decay=0.1).fit(x, THREE)
    np.testing.assert_allclose(model.coef_, Ridge(0.1 * len(x)).fit(x, THREE).coef_, rtol=1e-6)


def test_log_probabilities_keep_their_digits():
    model = NeuronClassifier().fit(X, THREE == 0)
    z = model.decision_function(1000 * X)
    assert (model.predict_proba(1000 * X) == 0).any()
    np.testing.assert_allclose(model.predict_log_proba(1000 * X)[:, 1], -np.logaddexp(0, -z))


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
def test_several_labels_a_row_are_a_classifier_for_each(layout):
    labels = (X[:, :3] + X[::-1, 2:] > 0).astype(int)
    model = NeuronClassifier().fit(X, layout(labels))
    for j in range(3):
        alone = NeuronClassifier().fit(X, labels[:, j])
        assert model.predict_proba(X)[:, j] == pytest.approx(alone.predict_proba(X)[:, 1], abs=1e-5)
        assert (model.predict(X)[:, j] == alone.predict(X)).all()


def test_a_warm_start_goes_on_from_the_last_fit():
    model = NeuronClassifier(warm_start=True).fit(X, THREE)
    assert model.fit(X, THREE).n_iter_ == 0
    with pytest.raises(ValueError, match="classes of the last fit"):
        model.fit(X, THREE + 1)

    network = NeuronRegressor(hidden=8, warm_start=True).fit(100 * X, 50 + X[:, 0] ** 2)
    before = network.predict(100 * X)
    network.set_params(epochs=0).fit(100 * X[:50], 50 + X[:50, 0] ** 2)
    np.testing.assert_allclose(network.predict(100 * X), before)
    with pytest.raises(ValueError, match="layers of shapes"):
        network.set_params(hidden=9).fit(X, X[:, 0])


@pytest.mark.parametrize("begin", ["fit", "partial_fit", None])
def test_coefficients_that_the_user_sets_are_the_model(begin):
    model = NeuronRegressor(lr=0.1)
    if begin:
        getattr(model, begin)([[1.0], [2.0]], [1, 2])
    model.coef_, model.intercept_ = np.array([5.0]), 1.0
    if begin:
        assert model.predict([[2.0]]) == [11]
    model.partial_fit([[2.0]], [10])  # δ = 10 − 11
    assert [*model.coef_, *model.intercept_] == pytest.approx([4.8, 0.9])


@pytest.mark.parametrize("hidden", [(), 16])
def test_partial_fit_goes_on_from_a_fit_in_the_columns_own_units(hidden):
    x, y = load_wine(return_X_y=True)
    model = NeuronClassifier(hidden=hidden).fit(x, y)
    epochs = model.n_iter_
    assert model.partial_fit(x, y).score(x, y) > 0.97 and model.n_iter_ == epochs + 1
    assert model.run_.settings.optimizer == "sgd"


def test_a_network_learns_from_a_stream():
    x = 100 * np.random.default_rng(1).normal(size=(6000, 2)) + 500
    y, model = (x[:, 0] > 500) != (x[:, 1] > 500), NeuronClassifier(hidden=16)
    for rows in np.split(np.arange(6000), 30):
        model.partial_fit(x[rows], y[rows], classes=[False, True])
    assert model.score(x, y) > 0.9


def test_a_network_by_lbfgs_learns_from_columns_in_their_own_units():
    x, y = load_wine(return_X_y=True)
    model = NeuronClassifier(hidden=4, hidden_activation="tanh", optimizer="lbfgs").fit(x, y)
    assert model.score(x, y) == 1


def test_patience_sets_rows_aside():
    noise = np.random.default_rng(1).normal(size=len(X))
    run = NeuronRegressor(hidden=32, patience=3).fit(X, noise).run_
    assert run.stop == "plateau" and run.validation is not None


def test_patience_watches_no_row_of_weight_zero():
    y = X[:, 0].copy()
    y[::2] = 1e6
    weight = np.arange(len(X)) % 2
    model = NeuronRegressor(patience=3, random_state=0).fit(X, y, sample_weight=weight)
    assert model.run_.validation.error < 1


def test_a_fit_that_stops_short_warns():
    with pytest.warns(ConvergenceWarning, match="short of the minimum"):
        NeuronClassifier(optimizer="lbfgs", epochs=1).fit(X, THREE)


@pytest.mark.parametrize("hidden", [(), 4])
def test_a_missing_cell_is_named(hidden):
    x = X.copy()
    x[7, 2] = np.nan
    with pytest.raises(ValueError, match="NaN in row 7, column 2"):
        NeuronClassifier(hidden=hidden).fit(x, THREE)


def test_the_automatic_lr_suits_adaline_on_a_step():
    x, y = load_breast_cancer(return_X_y=True)
    model = make_pipeline(StandardScaler(), NeuronClassifier("step", rule="adaline"))
    assert model.fit(x, y).score(x, y) > 0.95


def test_a_batch_without_weight_changes_nothing():
    model = NeuronRegressor().partial_fit(X, X[:, 0])
    before = model.coef_.copy()
    assert (model.partial_fit(X[:2], [5, 5], sample_weight=[0, 0]).coef_ == before).all()


def test_grid_search():
    pipeline = make_pipeline(StandardScaler(), NeuronRegressor(epochs=5))
    search = GridSearchCV(pipeline, {"neuronregressor__lr": [1e-6, 0.05]}).fit(
        X, X @ [1, 2, 3, 4, 5]
    )
    assert search.best_params_ == {"neuronregressor__lr": 0.05} and search.best_score_ > 0.99


def test_csr_is_never_made_dense():
    rows, columns = 2000, 500_000
    rng = np.random.default_rng(0)
    x = sparse.random_array((rows, columns), density=2e-5, format="csr", rng=rng)
    y, model = rng.integers(0, 2, rows), NeuronClassifier(momentum=0.5, weight_decay=1e-5, epochs=5)
    model.fit(x, y)
    tracemalloc.start()
    accuracy = model.fit(x, y).score(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert accuracy > 0.99 and peak < 30 * 8 * columns


@pytest.mark.parametrize("seed", range(3))
def test_the_intercepts_of_a_softmax_sum_to_zero(seed):
    rng = np.random.default_rng(seed)
    model = NeuronClassifier().fit(rng.random((15, 30)), np.arange(15) % 3)
    assert abs(model.intercept_.sum()) < 1e-12
