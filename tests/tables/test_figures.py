"""The reported figures, each beside scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression

from tests.common import output_of
from torch_neuron import load, load_dataset, save, train_table
from torch_neuron.training.fit import fit


def table(classes, rows=150, seed=0):
    """Two coarse columns, so that many rows tie, with a weight and a target."""
    rng = np.random.default_rng(seed)
    a, b = rng.integers(0, 6, (2, rows)) / 2
    y = a - b + rng.normal(size=rows)
    if classes:
        y = np.digitize(y, np.linspace(0, 1, classes - 1))
    return {"a": a, "b": b, "w": rng.integers(0, 4, rows) * 0.7, "y": y}


def sklearn_figures(truth, predicted, probabilities, weight=None):
    pair, weighted = (truth, predicted), {"sample_weight": weight}
    figures = {
        "accuracy": metrics.accuracy_score(*pair, **weighted),
        "balanced_accuracy": metrics.balanced_accuracy_score(*pair, **weighted),
        "log_loss": metrics.log_loss(truth, probabilities, **weighted),
    }
    if probabilities.shape[1] == 2:
        figures["auc"] = metrics.roc_auc_score(truth, probabilities[:, 1], **weighted)
        figures["precision"] = metrics.precision_score(*pair, **weighted)
        figures["recall"] = metrics.recall_score(*pair, **weighted)
        figures["f1"] = metrics.f1_score(*pair, **weighted)
    return figures


def assert_has(evaluation, expected, **tolerance):
    found = {name: evaluation.to_dict()[name] for name in expected}
    assert found == pytest.approx(expected, **tolerance)


@pytest.mark.parametrize("role", ["ignore", "sample_weight"])
@pytest.mark.parametrize(
    ("classes", "options"),
    [(2, {}), (2, {"class_weight": {1: 3}}), (3, {}), (3, {"activation": "sigmoid"})],
)
def test_the_figures_of_classes(classes, options, role):
    data, other = table(classes), table(classes, seed=1)
    model = train_table(data, holdout=0, **options, **{role: "w"})
    for rows, evaluation in ((data, model.training), (other, model.evaluate(other))):
        weight = rows["w"] if role == "sample_weight" else None
        found = model.predict(rows)
        assert_has(
            evaluation, sklearn_figures(rows["y"], found.values, found.probabilities, weight)
        )
        confusion = metrics.confusion_matrix(rows["y"], found.values, sample_weight=weight)
        assert np.array(evaluation.confusion) == pytest.approx(confusion)
        assert evaluation.baseline == pytest.approx(confusion.sum(1).max() / confusion.sum())


def test_the_figures_of_a_number_count_the_weights_where_there_are_any():
    data = table(0)
    model = train_table(data, sample_weight="w", holdout=0)
    pair = data["y"], model.predict(data).values
    unweighted = model.evaluate({name: data[name] for name in "aby"})
    assert "Every row counts alike" in unweighted.notes[0]
    for evaluation, weight in ((model.training, data["w"]), (unweighted, None)):
        expected = {
            "rmse": metrics.root_mean_squared_error(*pair, sample_weight=weight),
            "mae": metrics.mean_absolute_error(*pair, sample_weight=weight),
            "r2": metrics.r2_score(*pair, sample_weight=weight),
        }
        assert_has(evaluation, expected)


def test_held_out_figures_count_the_weights():
    dataset = load_dataset(table(0), sample_weight="w")
    truth, predicted, weight = [], [], []
    for training, test in dataset.folds(5):
        peer = LinearRegression().fit(training.inputs, training.targets, training.sample_weight)
        scale, centre = test.target.scale, test.target.centre
        truth += list(test.targets * scale + centre)
        predicted += list(peer.predict(test.inputs) * scale + centre)
        weight += list(test.sample_weight)
    expected = metrics.r2_score(truth, predicted, sample_weight=weight)
    assert train_table(dataset).held_out.r2 == pytest.approx(expected)


def test_a_step_has_an_auc_but_no_log_loss_and_nothing_divides_by_zero():
    data = table(2)
    model = train_table(data, ignore="w", rule="perceptron", holdout=0, epochs=3)
    (weights,), _ = model.coefficients
    z = (weights[0] * data["a"] + weights[1] * data["b"]).round(9)
    assert model.training.log_loss is None
    assert model.training.auc == pytest.approx(metrics.roc_auc_score(data["y"], z), abs=1e-3)
    negatives = model.evaluate({"a": [0, 0], "b": [9, 8], "y": [0, 0]})
    assert (negatives.auc, negatives.precision, negatives.recall, negatives.f1) == (None,) * 4
    assert "accuracy 100.0%" in str(negatives)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("classes", [2, 3])
def test_folds_are_a_cross_validation_of_logistic_regression(classes, class_weight):
    dataset = load_dataset(table(classes), ignore="w")
    model = train_table(dataset, folds=3, seed=7, class_weight=class_weight)
    parts = []
    for training, test in dataset.folds(3, seed=7):
        peer = LogisticRegression(tol=1e-10, class_weight=class_weight)
        peer.fit(training.inputs, training.targets)
        parts.append((test.targets, peer.predict(test.inputs), peer.predict_proba(test.inputs)))
    pooled = sklearn_figures(*map(np.concatenate, zip(*parts, strict=True)))
    each = [sklearn_figures(*part) for part in parts]

    save(model, "m")
    for held_out in (model.held_out, load("m").held_out):
        assert (held_out.rows, held_out.folds.count) == (150, 3)
        assert_has(held_out, pooled, abs=1e-4)
        mean = {name: np.mean([fold[name] for fold in each]) for name in pooled}
        sd = {name: np.std([fold[name] for fold in each], ddof=1) for name in pooled}
        assert held_out.folds.mean == pytest.approx(mean, abs=1e-4)
        assert held_out.folds.sd == pytest.approx(sd, abs=1e-4)
    assert f"accuracy {mean['accuracy']:.1%} ± {sd['accuracy']:.1%}" in str(model)


@pytest.mark.parametrize(
    ("rows", "options", "tested", "folds"),
    [
        (39, {}, None, None),
        (39, {"folds": 39}, 39, 39),
        (40, {}, 40, 5),
        (40, {"holdout": 0.25}, 10, None),
        (2000, {}, 2000, 5),
        (2001, {}, 400, None),
    ],
)
def test_which_rows_are_held_out(rows, options, tested, folds):
    held_out = train_table(table(0, rows), **options).held_out
    assert (held_out and held_out.rows) == tested
    assert (held_out and held_out.folds and held_out.folds.count) == folds


def test_held_out_models_have_the_settings_of_the_final_one(monkeypatch):
    """A default that depends on the number of rows must not switch for the fewer rows of a fold."""
    calls = []

    def spy(*arguments, **settings):
        calls.append(settings)
        return fit(*arguments, **settings)

    monkeypatch.setattr("torch_neuron.tables.train.fit", spy)
    train_table(table(2, 1100), rule="perceptron")
    assert len(calls) == 6
    for name in ("keep", "epochs", "lr", "batch_size", "optimizer"):
        assert len({call[name] for call in calls}) == 1


@pytest.mark.parametrize("classes", [2, 3])
def test_a_class_with_one_row_is_wrong_in_its_fold_and_nothing_fails(classes):
    data = table(2, 60)
    data["y"] = np.where(np.arange(60) == 0, 2, data["y"] * (classes - 2))
    held_out = train_table(data, ignore="w").held_out
    assert held_out.confusion[-1][-1] == 0 and np.isfinite(held_out.log_loss)


def test_memory_does_not_grow_with_rows_times_classes():
    """A float64 for each of these rows and classes would take 480 MB."""
    pytest.importorskip("resource")
    code = """
import resource, sys
import numpy as np
from torch_neuron import train_table

data = {"x": np.sin(np.arange(60_000)), "label": np.arange(60_000) % 1000}
model = train_table({name: column[:3000] for name, column in data.items()}, epochs=0, holdout=0)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
model.evaluate(data)
next(model.predict(data).csv())
growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
print(growth // (1 << 20 if sys.platform == "darwin" else 1 << 10))
"""
    assert int(output_of(code)) < 150
