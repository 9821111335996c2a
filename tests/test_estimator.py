import tracemalloc

import numpy as np
import pytest
from scipy import sparse

pytest.importorskip("sklearn")
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.linear_model import LinearRegression, LogisticRegression, Perceptron, SGDClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from torch_neuron import NeuronClassifier, NeuronRegressor

# scikit-learn excuses exactly these for its own SGD models.
EXCUSED = {
    f"check_sample_weight_equivalence_on_{kind}_data": "a repeated row is two updates"
    for kind in ("dense", "sparse")
}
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


@pytest.mark.parametrize(
    ("load", "model", "peer"),
    [
        (load_breast_cancer, NeuronClassifier(), LogisticRegression()),
        (load_wine, NeuronClassifier(), LogisticRegression()),
        (load_diabetes, NeuronRegressor(), LinearRegression()),
    ],
)
def test_the_defaults_do_as_well_as_the_exact_solvers(load, model, peer):
    x, y = load(return_X_y=True)
    ours, theirs = (
        cross_val_score(make_pipeline(StandardScaler(), m), x, y).mean() for m in (model, peer)
    )
    assert ours > theirs - 0.015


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
