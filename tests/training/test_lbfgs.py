"""L-BFGS reaches the minimum that independent solvers find, and is a run like any other."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit, softmax
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from threadpoolctl import threadpool_info

from tests.common import AND, GATE, XOR
from torch_neuron import Interrupted, Network, Neuron, compare, fit, load, load_run, save, sweep
from torch_neuron.network import params_of
from torch_neuron.training.objective import Objective

LBFGS = {"optimizer": "lbfgs"}
ROWS = 200
rng = np.random.default_rng(0)
X = rng.normal(size=(ROWS, 3))
THREE = (X + rng.normal(size=X.shape)).argmax(1)
YEAR = rng.uniform(1990, 2020, ROWS)
AWKWARD = {
    "units": X * [1e-9, 1, 1e9],
    "offsets": X + np.array([1e6, 0, -1e4]),
    "year squared": np.c_[YEAR, YEAR**2],
    "powers": rng.random((ROWS, 1)) ** np.arange(1, 9),
    "skew": np.c_[rng.lognormal(0, 4, ROWS), rng.standard_cauchy(ROWS)],
    "nearly equal": np.c_[X, X[:, 0] + 1e-6 * rng.normal(size=ROWS)],
    "one-hot": np.c_[np.eye(4)[rng.integers(0, 4, ROWS)], YEAR, np.full(ROWS, 0.1)],
}


def neuron(inputs, outputs=1, activation="sigmoid", dtype=torch.float64, **options):
    return Neuron(inputs, outputs, activation, dtype=dtype, seed=0, **options)


def net(model, x):
    return model.net(x).numpy(force=True)


def standardised(x, weight):
    centred = x - np.average(x, 0, weight)
    spread = np.sqrt(np.average(centred**2, 0, weight))
    return (centred / np.maximum(spread, 1e-100))[:, np.ptp(x, 0) > 0]


def signal(x):
    """Three columns in which the weakest direction of x counts as much as the strongest."""
    directions, sizes, _ = np.linalg.svd(standardised(x, None), full_matrices=False)
    directions = directions[:, sizes > 1e-10 * sizes[0]]
    sums = directions @ np.random.default_rng(1).normal(size=(directions.shape[1], 3))
    return 2 * sums / sums.std()


def newton(x, labels, weight, penalty=1.0):
    """The probabilities at the minimum of the summed cross-entropy plus penalty·‖w‖²/2."""
    classes = labels.max() + 1
    outputs = 1 if classes == 2 else classes
    x = np.c_[x, np.ones(len(x))]
    t = np.eye(classes)[labels][:, -outputs:]
    ridge = np.tile(np.append(np.full(x.shape[1] - 1, penalty), 0), outputs)
    w = np.zeros((outputs, x.shape[1]))
    for _ in range(25):
        y = expit(x @ w.T) if outputs == 1 else softmax(x @ w.T, 1)
        c = weight[:, None, None] * y[:, :, None] * (np.eye(outputs) - y[:, None, :])
        blocks = [[(x.T * c[:, j, k]) @ x for k in range(outputs)] for j in range(outputs)]
        gradient = ((weight[:, None] * (y - t)).T @ x).ravel() + ridge * w.ravel()
        step = np.linalg.lstsq(np.block(blocks) + np.diag(ridge), gradient, rcond=1e-12)[0]
        w -= step.reshape(w.shape)
    return y


def fit_classes(x, labels, weight=None, dtype=torch.float64, **settings):
    outputs = 1 if labels.max() == 1 else labels.max() + 1
    model = neuron(x.shape[1], outputs, "softmax" if outputs > 1 else "sigmoid", dtype)
    model.weight.data.zero_(), model.bias.data.zero_()
    usual = {"rule": "logistic", "weight_decay": 1 / x.shape[0], "decay_on": "standardised"}
    run = fit(model, x, labels, sample_weight=weight, **LBFGS | usual | settings)
    assert run.stop == "converged"
    return model(x).numpy(force=True)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", AWKWARD)
def test_least_squares_is_lstsq_on_awkward_columns(name, layout):
    x, weight = AWKWARD[name], np.random.default_rng(2).lognormal(size=ROWS)
    t = 1000 + signal(x)[:, :2] + X[::-1, :2]
    model = neuron(x.shape[1], 2, "identity")
    run = fit(model, layout(x), t, sample_weight=weight, **LBFGS)
    design, root = np.c_[standardised(x, None), np.ones(ROWS)], np.sqrt(weight)[:, None]
    expected = design @ np.linalg.lstsq(design * root, t * root, rcond=1e-11)[0]
    assert run.stop == "converged" and run.epochs <= 4
    np.testing.assert_allclose(net(model, x), expected, rtol=0, atol=2e-5)


def test_least_squares_has_the_digits_of_exact_fractions():
    year = np.arange(1990, 2021)
    x, t = np.c_[year, year**2], (year - 2004) ** 2 + year % 7
    design = np.c_[x, np.ones_like(year)].astype(object) * Fraction(1)
    system = np.c_[design.T @ design, design.T @ t.astype(object)]
    for i in range(3):  # Gauss–Jordan elimination
        system[i] /= system[i, i]
        for j in set(range(3)) - {i}:
            system[j] -= system[j, i] * system[i]
    model = neuron(2, 1, "identity")
    fit(model, x, t, **LBFGS)
    np.testing.assert_allclose(params_of(model), system[:, -1].astype(float), rtol=1e-8)


def test_equal_columns_share_their_weight_in_any_units():
    model = Neuron.from_weights([0, 0, 0], 0, "identity")
    fit(model, np.c_[X[:, 0], 10 * X[:, 0], np.full(ROWS, 7)], 4 * X[:, 0] + 1, **LBFGS)
    np.testing.assert_allclose(params_of(model), [2, 0.2, 0, 1], atol=1e-10)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", AWKWARD)
def test_cross_entropy_is_at_its_minimum_on_awkward_columns(name, classes):
    x, random = AWKWARD[name], np.random.default_rng(2)
    labels = (signal(x) + random.gumbel(size=(ROWS, 3)))[:, :classes].argmax(1)
    weight = random.integers(0, 4, ROWS).astype(float)
    expected = newton(standardised(x, weight), labels, weight)
    for layout in np.asarray, sparse.csr_array:
        np.testing.assert_allclose(fit_classes(layout(x), labels, weight), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("rows", "columns", "classes"), [(30_000, 5, 2), (4000, 30, 4), (40, 300, 2)], ids=str
)
def test_large_tables_reach_the_minimum_by_their_shortcuts(rows, columns, classes):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, columns)) + 3 * random.normal(size=(rows, 1)) + 50
    x[:, -1] = np.arange(rows) < 6  # A sample of the rows is likely to miss this column.
    labels = (x[:, :classes] + random.gumbel(size=(rows, classes))).argmax(1)
    expected = newton(standardised(x, None), labels, np.ones(rows))
    np.testing.assert_allclose(fit_classes(x, labels), expected, atol=2e-3)
    assert np.abs(fit_classes(x, labels) - expected).mean() < 2e-5


def test_many_classes_take_their_curvature_in_groups(monkeypatch):
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 12))
    labels = (3 * x + random.gumbel(size=x.shape)).argmax(1)
    at_once = fit_classes(x, labels)
    monkeypatch.setattr("torch_neuron.training.curvature.MOST_OUTPUTS", 5 * len(x))
    np.testing.assert_allclose(fit_classes(x, labels), at_once, atol=1e-6)


def test_very_many_sparse_columns_give_the_ridge_solution():
    random = np.random.default_rng(0)
    x = sparse.random_array((100, 20_000), density=0.002, format="csr", rng=random)
    t = random.normal(size=100)
    model = neuron(20_000, 1, "identity", bias=False)
    assert fit(model, x, t, weight_decay=0.01, **LBFGS).stop == "converged"
    expected = x.T @ np.linalg.solve((x @ x.T).toarray() + np.eye(100), t)
    np.testing.assert_allclose(model.weight.numpy(force=True)[0], expected, atol=1e-6)


def test_float32_is_as_near_as_its_digits_allow():
    x = AWKWARD["year squared"].astype(np.float32)
    labels = (signal(x.astype(float)) + X).argmax(1)
    expected = newton(standardised(x.astype(float), None), labels, np.ones(ROWS))
    found = fit_classes(x, labels, dtype=torch.float32, backend="torch")
    np.testing.assert_allclose(found, expected, atol=1e-4)


@given(
    seed=st.integers(0, 10**6),
    kind=st.sampled_from(["identity", "sigmoid", "softmax", "tanh"]),
    frozen=st.sampled_from(["nothing", "weight", "bias"]),
    gain=st.sampled_from([0.5, 1, 3]),
    threshold=st.sampled_from([0, 0.7]),
)
def test_sgd_on_all_rows_stays_where_lbfgs_ends(seed, kind, frozen, gain, threshold):
    random = np.random.default_rng(seed)
    x, weight = random.normal(1, 2, (40, 3)), random.uniform(0.5, 3, 40)
    model = neuron(3, 3, kind, gain=gain, threshold=threshold)
    if frozen != "nothing":
        getattr(model, frozen).requires_grad_(False)
    start = {name: value.clone() for name, value in model.state_dict().items()}
    shared = {"sample_weight": weight, "weight_decay": 0.05}
    shared["rule"] = "logistic" if kind == "sigmoid" else None
    labels = random.permutation(40) % 3
    run = fit(model, x, labels, **shared, **LBFGS)
    assert run.stop == "converged"
    assert [name for name in start if start[name].equal(getattr(model, name))] == [
        name for name in start if name == frozen
    ]
    at_minimum = params_of(model)
    fit(model, x, labels, **shared, lr=1, batch_size=None, epochs=1, backend="torch")
    np.testing.assert_allclose(params_of(model), at_minimum, atol=2e-3)


def test_random_weights_on_huge_inputs_do_not_stop_it():
    model = neuron(3)
    fit(model, 1e6 * X, THREE == 0, rule="logistic", **LBFGS)
    expected = newton(X, (THREE == 0).astype(int), np.ones(ROWS), penalty=0)
    np.testing.assert_allclose(model(1e6 * X).numpy(force=True), expected, atol=1e-6)


def test_separable_rows_without_decay_end_with_finite_weights():
    model = neuron(2)
    run = fit(model, GATE, AND, rule="logistic", **LBFGS)
    assert run.stop == "converged" and run.scores.loss < 1e-9 and abs(params_of(model)).max() < 200


@pytest.mark.parametrize("method", ["manual", "autograd"])
def test_a_network_learns_xor(method, device):
    model = Network(2, 4, 1, hidden_activation="tanh", dtype=torch.float64, seed=0, device=device)
    run = fit(model, GATE, XOR, rule="logistic", method=method, **LBFGS)
    assert run.stop == "converged" and run.scores.error < 1e-6
    assert (np.diff(run.history["loss"]) < 0).all()


@pytest.mark.parametrize("hidden", [(), (4,)])
def test_both_methods_agree(hidden, monkeypatch):
    model = Network(3, *hidden, 3, activation="softmax", dtype=torch.float64, seed=0)
    settings = LBFGS | {"weight_decay": 0.01, "epochs": 15}
    result = compare(model, X, THREE, **settings)
    assert result.agree and 0 < result.max_difference < 1e-13 and result.drift < 1e-5

    right = Objective.at

    def slightly_wrong(self, params):
        point = right(self, params)
        return point._replace(gradient=point.gradient + 1e-6 * (self.settings.method == "manual"))

    monkeypatch.setattr(Objective, "at", slightly_wrong)
    assert compare(model, X, THREE, **settings).parted_at == (1, 1)


def overfitting():
    return Network(3, 12, 3, activation="softmax", dtype=torch.float64, seed=0)


def test_an_iteration_is_an_epoch_of_the_history_and_the_log(tmp_path):
    model = neuron(3, 3, "softmax")
    run = fit(model, X[:150], THREE[:150], validation=(X, THREE), log_dir=tmp_path, **LBFGS)
    assert run.history["epoch"].tolist() == list(range(1, run.epochs + 1))
    assert run.history["val_loss"][-1] == pytest.approx(run.validation.loss)
    assert run.history["w1_1"][-1] == model.weight[0, 0]
    assert "at a minimum" in run.verdict and not run.advice
    logged = EventAccumulator(str(run.log_dir)).Reload().Scalars("train/loss")
    assert [event.value for event in logged] == pytest.approx(run.history["loss"])


def test_a_goal_stops_it_at_the_first_iteration_that_meets_it():
    run = fit(overfitting(), X, THREE, goal=0.6, **LBFGS)
    assert run.scores.loss < 0.6 <= run.history["loss"][-1] and "goal" in run.verdict
    out_of_reach = fit(neuron(3, 3, "softmax"), X, THREE, goal=0.01, **LBFGS)
    assert "at a minimum" in out_of_reach.verdict and "not met" in out_of_reach.advice


def test_patience_and_the_best_epoch():
    validation = X[100:], THREE[100:]
    settings = LBFGS | {"patience": 5, "keep": "best"}
    run = fit(overfitting(), X[:100], THREE[:100], validation=validation, **settings)
    losses = run.history["val_loss"]
    assert run.stop == "plateau" and losses.argmin() == run.epochs - 6
    assert run.validation.loss == pytest.approx(losses.min())


def test_a_run_that_stops_short_says_so():
    run = fit(overfitting(), X, THREE, epochs=3, **LBFGS)
    assert (run.stop, run.epochs) == ("max_epochs", 3)
    assert "short of the minimum" in run.verdict and "more epochs" in run.advice
    stuck = fit(Neuron.from_weights([-50.0]), [[1]], [1], **LBFGS)
    assert stuck.stop == "saturated"


def test_a_gradient_that_leads_nowhere_is_a_stall(monkeypatch):
    right = Objective.at
    monkeypatch.setattr(Objective, "at", lambda *args: right(*args)._replace(value=1.0))
    run = fit(overfitting(), X, THREE, **LBFGS)
    assert run.stop == "stalled" and run.verdict.startswith("Stalled")


def test_ctrl_c_keeps_the_latest_weights_and_a_saved_run_goes_on(tmp_path, monkeypatch):
    settings = LBFGS | {"weight_decay": 0.01, "decay_on": "standardised"}
    whole, model = neuron(3, 3, "softmax"), neuron(3, 3, "softmax")
    fit(whole, X, THREE, **settings)
    threads_before = threadpool_info()
    right, calls = Objective.at, []

    def interrupted(self, params):
        calls.append(params)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return right(self, params)

    monkeypatch.setattr(Objective, "at", interrupted)
    with pytest.raises(Interrupted) as stop:
        fit(model, X, THREE, **settings)
    assert (params_of(model) == calls[-2]).all() and threadpool_info() == threads_before
    assert len(stop.value.run.history) == stop.value.run.epochs > 0

    save(model, tmp_path / "model", run=stop.value.run)
    model = load(tmp_path / "model")
    run = fit(model, X, THREE, resume=load_run(tmp_path / "model"))
    assert run.stop == "converged" and run.settings == stop.value.run.settings
    assert model(X).numpy(force=True) == pytest.approx(whole(X).numpy(force=True), abs=1e-6)


def test_a_resumed_run_may_change_its_optimizer():
    model = neuron(3, 3, "softmax")
    run = fit(model, X, THREE, lr=0.5, momentum=0.5, keep="average", epochs=2)
    run = fit(model, X, THREE, resume=run, **LBFGS)
    assert run.stop == "converged"
    copy = Neuron.from_weights(model.weight, model.bias, "softmax")
    later = fit(model, X, THREE, resume=run, lr=0.01, shuffle=False, epochs=2)
    fit(copy, X, THREE, lr=0.01, shuffle=False, epochs=2)
    assert (later.settings.optimizer, later.epochs) == ("sgd", run.epochs + 2)
    assert (params_of(model) == params_of(copy)).all()


@pytest.mark.parametrize(
    ("activation", "settings", "message"),
    [
        ("step", LBFGS, "rule 'perceptron' has corners"),
        ("step", LBFGS | {"rule": "hebb"}, "falls without end"),
        ("sigmoid", LBFGS | {"lr": 0.5}, "lr=0.5 applies only to optimizer 'sgd'"),
        ("sigmoid", LBFGS | {"keep": "average"}, "keep='average' applies only"),
        ("sigmoid", {"decay_on": "standardised"}, "needs optimizer 'lbfgs'"),
        ("sigmoid", {"optimizer": "lbgfs"}, "did you mean 'lbfgs'"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(activation, settings, message):
    with pytest.raises(ValueError, match=message):
        fit(neuron(2, 1, activation), GATE, AND, **settings)


def test_a_sweep_is_refused():
    with pytest.raises(ValueError, match="side by side by SGD"):
        sweep(neuron(2), GATE, AND, weight_decay=[0, 0.1], **LBFGS)
