"""Every interface gives the CPU's results on a device, however the user's program has set torch."""

import ast
import contextlib
import threading

import numpy as np
import pytest
import scipy.sparse
import torch
from torch.utils._device import _device_constructors

import torch_neuron as tn
from tests.common import GATE, ROOT, XOR, flat, problem
from torch_neuron import Network, Neuron, plots
from torch_neuron.engines.manual import ManualEngine
from torch_neuron.engines.precision import EXACT_PRODUCTS

EXAMPLES = ROOT / "examples"
QUICK = {"epochs": 2, "batch_size": 32, "backend": "torch"}


def network(device, **options):
    return problem("softmax", 12, 3, 3, dtype=torch.float32, hidden=(4,), device=device, **options)


def is_on(model, device):
    return all(parameter.device.type == device for parameter in model.parameters())


# Each of these uses one part of the product, and returns numbers or text to compare with the CPU's.
# `device` is what to pass on, and `place` is where a new model must then be.


def networks(device, place, folder):
    net, x, t = network(device)
    settings = {"epochs": 2, "momentum": 0.5, "keep": "average", "backend": "torch"}
    run = tn.fit(net, x, t, validation=(x[:5], t[:5]), log_dir=folder, **settings)
    tn.fit(net, torch.tensor(x, dtype=torch.float32, device=device), t, resume=run)
    assert is_on(net, place) and net(x).device.type == place
    return [*flat(net), tn.measure(net, x, t).loss]


def autograd(device, place, folder):
    net, x, t = network(device)
    assert tn.compare(net, x, t, epochs=2, momentum=0.5).agree
    inputs = torch.tensor(x, dtype=torch.float32, device=device)
    tn.fit(net, inputs, t, epochs=2, shuffle=False, method="autograd")
    return flat(net)


def sweeps(device, place, folder):
    grid = {"lr": [0.1, 0.3], "seed": [0, 1], "fresh_weights": True}
    result = tn.sweep(*network(device), epochs=2, backend="torch", log_dir=folder, **grid)
    assert is_on(result.best, place) and result.weight.device.type == place
    return flat(result.best)


def lbfgs(device, place, folder):
    weights = []
    for method in ("manual", "autograd"):
        neuron, x, t = problem("sigmoid", dtype=torch.float32, device=device)
        settings = {"rule": "logistic", "weight_decay": 0.1, "method": method}
        assert tn.fit(neuron, x, t, optimizer="lbfgs", **settings).stop == "converged"
        weights.append(flat(neuron))
    return weights


def estimators(device, place, folder):
    _, x, t = network("cpu")
    results = []
    for inputs in (x, scipy.sparse.csr_array(x)):
        for options in ({}, {"hidden": (3,), "epochs": 2}):
            options = {"device": device, "random_state": 0} | options
            classifier = tn.NeuronClassifier(**options).fit(inputs, t)
            regressor = tn.NeuronRegressor(**options).partial_fit(inputs, x[:, 0])
            assert is_on(classifier.neuron_, place) and is_on(regressor.neuron_, place)
            results += [*classifier.predict_proba(inputs).ravel(), *regressor.predict(inputs)]
    return results


def tables(device, place, folder):
    students, new = EXAMPLES / "students.csv", EXAMPLES / "new-students.csv"
    linear = tn.train_table(students, device=device, folds=2, log_dir=folder)
    deep = tn.train_table(students, device=device, hidden=3, holdout=0, **QUICK)
    tn.save(deep, folder / "model")
    resumed = tn.train_table(students, resume=tn.load(folder / "model"), device=place)
    swept, _ = tn.sweep_table(students, device=device, lr=[0.1], seed=[0], **QUICK)
    models = linear, deep, resumed
    assert all(is_on(model.neuron, place) for model in models) and is_on(swept.best, place)
    assert "Equation" in str(linear)
    tn.export_onnx(linear, folder / "model.onnx")
    probabilities = [model.predict(new).probabilities for model in models]
    return [*np.ravel(probabilities), *flat(swept.best)[0]]


def storage(device, place, folder):
    net, x, t = network(device)
    tn.save(net, folder / "net", tn.fit(net, x, t, **QUICK))
    tn.export_onnx(net, folder / "net.onnx")
    loaded = tn.load(folder / "net")
    assert is_on(loaded, "cpu") and (flat(loaded) == flat(net)).all()
    tn.fit(loaded.to(place), x, t, resume=tn.load_run(folder / "net"))
    for old in sorted((ROOT / "tests/storage/version_1").glob("*.safetensors")):
        tn.load(old)
    return flat(loaded)


def classroom(device, place, folder):
    lecture = tn.read_problem(EXAMPLES / "lecture.toml")
    marks = tn.check(**lecture, answers=EXAMPLES / "lecture-slides.csv")
    gradebook = tn.mark(EXAMPLES / "homework.toml", EXAMPLES / "sheets")
    variants = tn.exercises(EXAMPLES / "backprop.toml", 2, folder / "variants")
    net = Network(2, 2, 1, dtype=torch.float32, device=device, seed=0)
    solution = tn.explain(net, GATE, XOR, epochs=1, places=3, chain_rule=True)
    separable = tn.separability(torch.tensor(GATE, device=device), XOR)
    texts = marks, gradebook, variants[1].read_text("utf-8"), solution.html(), separable
    return "\n".join(map(str, texts))


def pictures(device, place, folder):
    (ax,) = plots.canvas()
    options = {"dtype": torch.float32, "device": device, "seed": 0}
    net, neuron = Network(2, 2, 1, **options), Neuron(2, bias=False, **options)
    inputs, gate = torch.tensor(GATE, device=device), [0, 0, 0, 1]
    plots.boundary(net, inputs, XOR, hidden_lines=True, ax=ax)
    plots.boundary(*problem("step", dtype=torch.float32, device=device), ax=ax)
    plots.proof(tn.separability(GATE, gate), GATE, ax=ax)
    run = tn.fit(neuron, inputs, gate, epochs=2)
    plots.boundary_gif(neuron, inputs, gate, run)
    plots.error_surface(neuron, inputs, gate, {"path": run}, ax=ax)
    return [len(ax.lines), len(ax.collections)]


USES = [networks, autograd, sweeps, lbfgs, estimators, tables, storage, classroom, pictures]


@pytest.fixture(scope="session")
def on_the_cpu():
    return {}


@pytest.mark.parametrize("setting", ["argument", "default device", "inference mode"])
@pytest.mark.parametrize("use", USES)
def test_a_device_gives_the_cpus_results(
    use, setting, device, on_the_cpu, tmp_path_factory, monkeypatch
):
    if device == "cpu" and setting != "inference mode":
        pytest.skip("there is nothing to compare")
    monkeypatch.setattr("torch_neuron.engines.choice._fastest", lambda job: "torch")
    if use not in on_the_cpu:
        on_the_cpu[use] = use("cpu", "cpu", tmp_path_factory.mktemp("cpu"))

    with contextlib.ExitStack() as stack:
        argument = device
        if setting == "inference mode":
            stack.enter_context(torch.inference_mode())
        if setting == "default device":
            torch.set_default_device(device)
            stack.callback(torch.set_default_device, None)
            argument = None
        result = use(argument, device, tmp_path_factory.mktemp("device"))
    if isinstance(result, str):
        assert result == on_the_cpu[use]
    else:
        np.testing.assert_allclose(result, on_the_cpu[use], atol=1e-3)


def test_the_commands_take_a_device(cli, device, tmp_path):
    demo = cli("demo", "--device", device, "--log-dir", tmp_path)
    assert "15 updates" in demo.out and "2.005058" in demo.out
    table = EXAMPLES / "students.csv"
    trained = cli("train", table, "--device", device, "--holdout", 0)
    assert ("in float32" if device == "mps" else "in float64") in trained.out


def test_every_new_tensor_names_its_device():
    """Otherwise `torch.set_default_device` would choose it, on a path that no test may take."""
    factories = {f"torch.{function.__name__}" for function in _device_constructors()}
    calls = [
        (file.name, ast.unparse(node))
        for file in (ROOT / "torch_neuron").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Call) and ast.unparse(node.func) in factories
    ]
    assert calls and not [call for call in calls if "device=" not in call[1]]


@pytest.mark.parametrize("name", ["cuda:99", "mps:99", "gpu"])
def test_a_missing_device_is_named(name):
    with pytest.raises(ValueError, match=f"device '{name}'"):
        Neuron(2, device=name)


def test_mps_trains_in_float32_and_refuses_float64_by_name(device, tmp_path):
    if device != "mps":
        pytest.skip("it has float64")
    students = EXAMPLES / "students.csv"
    assert Neuron.from_weights([0.4, -0.1], device=device).weight.dtype == torch.float32
    in_float64 = tn.train_table(students, holdout=0, **QUICK)
    for ask in (
        lambda: Neuron.from_weights([0.4], dtype=torch.float64, device=device),
        lambda: Network(2, 2, 1, dtype=torch.float64, device=device),
        lambda: tn.train_table(students, dtype="float64", device=device),
        lambda: tn.sweep_table(students, dtype="float64", device=device),
        lambda: tn.train_table(students, resume=in_float64, device=device),
    ):
        with pytest.raises(ValueError, match="device 'mps' has no float64; use float32"):
            ask()


@pytest.mark.parametrize("method", ["manual", "autograd"])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("shuffle", [False, True])
def test_no_row_waits_for_the_host(method, layout, shuffle, simulated):
    waits = []
    for rows in (10, 40):
        neuron, x, t = problem("step", rows, dtype=torch.float32, device=simulated.device)
        simulated.waits = 0
        tn.fit(neuron, layout(x), t, epochs=1, shuffle=shuffle, keep="average", method=method)
        waits.append(simulated.waits)
    assert 0 < waits[0] == waits[1]


def test_sparse_rows_are_sent_in_blocks(device, monkeypatch):
    monkeypatch.setattr("torch_neuron.engines.batches.BLOCK", 40)
    net, x, t = problem("tanh", 23, 4, dtype=torch.float32, hidden=(2,), device=device)
    x[x < 0] = 0
    half = scipy.sparse.csr_array(x / 2)
    # Every entry is listed twice, which means their sum.
    twice = half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr
    settings = {"seed": [0, 1], "batch_size": 2, "epochs": 2, "backend": "torch"}
    sparse = tn.sweep(net, scipy.sparse.csr_array(twice, x.shape), t, **settings)
    dense = tn.sweep(net, x, t, **settings)
    for trial in range(2):
        np.testing.assert_allclose(flat(sparse.neuron(trial)), flat(dense.neuron(trial)), atol=1e-6)
    np.testing.assert_allclose(sparse.table["loss"], dense.table["loss"], rtol=1e-5)


def test_a_sweep_of_networks_is_one_batch(simulated, monkeypatch):
    calls, train = [], ManualEngine.train
    monkeypatch.setattr(ManualEngine, "train", lambda *a: calls.append(len(a[1])) or train(*a))
    net, x, t = problem("tanh", 2, 100, dtype=torch.float32, hidden=(50,), device=simulated.device)
    tn.sweep(net, x, t, lr=np.linspace(0.01, 0.1, 300), epochs=2)
    assert calls == [300, 300]


def precision_settings():
    backends = torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    return [backend.fp32_precision for backend in backends]


@pytest.fixture(params=["high", "allow_tf32", "matmul", "everywhere"])
def tf32(request):
    """Switches TF32 on in each of torch's ways."""
    if request.param == "high":
        torch.set_float32_matmul_precision("high")
    if request.param == "allow_tf32":
        torch.backends.cuda.matmul.allow_tf32 = True
    if request.param == "matmul":
        torch.backends.cuda.matmul.fp32_precision = "tf32"
    if request.param == "everywhere":
        torch.backends.fp32_precision = "tf32"
    yield request.param
    torch.set_float32_matmul_precision("highest")
    for backend in torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul:
        backend.fp32_precision = "none"


def test_tf32_changes_no_result_and_stays_as_the_user_set_it(device, tf32):
    before = precision_settings()
    net, x, t = problem("tanh", 64, 32, 8, dtype=torch.float32, hidden=(16,), device=device)
    exact = problem("tanh", 64, 32, 8, hidden=(16,))[0]
    assert tn.compare(net, x, t, **QUICK).agree
    tn.fit(net, x, t, **QUICK)
    tn.fit(exact, x, t, **QUICK)
    np.testing.assert_allclose(flat(net), flat(exact), atol=1e-6)
    assert precision_settings() == before and "tf32" in before
    if tf32 == "everywhere":
        torch.backends.fp32_precision = "ieee"
        assert precision_settings() == ["ieee"] * 3


def test_tf32_stays_off_until_the_last_thread_has_finished(tf32):
    entered, may_leave = threading.Event(), threading.Event()
    exact_products = EXACT_PRODUCTS["cuda"]

    def train():
        with exact_products:
            entered.set()
            may_leave.wait()

    thread = threading.Thread(target=train)
    with exact_products:
        thread.start()
        entered.wait()
    meanwhile = torch.backends.cuda.matmul.fp32_precision
    may_leave.set()
    thread.join()
    assert (meanwhile, torch.backends.cuda.matmul.fp32_precision) == ("ieee", "tf32")


def test_the_simulation_keeps_to_a_devices_rules(simulated, tf32):
    host = torch.full((2, 2), 1 + 2**-12)
    there = host.to(simulated.device)
    assert there.device == there[0].device == (2 * there).device != host.device
    with pytest.raises(RuntimeError, match="two devices"):
        there + host
    with pytest.raises(TypeError, match="numpy"):
        np.asarray(there)
    if simulated.device.type == "mps":
        with pytest.raises(TypeError, match="float64"):
            there.double()
    else:
        assert (there @ there)[0, 0].item() == 2
