"""Wrote the files in this folder. It runs on release 0.1.0 only, from the repository's root.

`expected.json` holds what that release printed, predicted and reached after three more epochs.
"""

import json
from pathlib import Path

import torch

from torch_neuron import Neuron, __version__, fit, load, load_run, save, train_table

assert __version__ == "0.1.0"
HERE = Path("tests/storage/version_1")
STUDENTS, RENTS = "examples/students.csv", "examples/rents.csv"
DENSE, SPARSE, TIMES = (str(HERE / name) for name in ("dense.svm", "sparse.svm", "times.csv"))
TABLES = {
    "students": (STUDENTS, {}),
    "courses": (STUDENTS, {"target": "course", "keep": "best", "validation": STUDENTS}),
    "rents": (RENTS, {"keep": "last", "momentum": 0.5}),
    "rents-float32": (RENTS, {"dtype": "float32", "keep": "average"}),
    "perceptron": (STUDENTS, {"rule": "perceptron"}),
    "libsvm-dense": (DENSE, {}),
    "libsvm-sparse": (SPARSE, {}),
    "timestamps": (TIMES, {}),
}
GATE = [[0, 0], [0, 1], [1, 0], [1, 1]]
AND, XOR = [0, 0, 0, 1], [0, 1, 1, 0]
SMOOTH = {"lr": 0.5, "momentum": 0.9, "epochs": 4}
HARD = {"lr": 0.1, "shuffle": False}
NEURONS = {
    "keep-last": (Neuron(2, seed=0).double(), AND, SMOOTH),
    "keep-best": (Neuron(2, seed=0), AND, SMOOTH | {"keep": "best"}),
    "keep-average": (Neuron(2, seed=0).double(), AND, SMOOTH | {"keep": "average"}),
    "autograd": (Neuron(2, 2, seed=0).double(), AND, SMOOTH | {"method": "autograd"}),
    "no-bias": (Neuron(2, 1, "tanh", bias=False, gain=2, seed=0).double(), AND, SMOOTH),
    "no-epochs": (Neuron(2, seed=0).double(), AND, SMOOTH | {"epochs": 0}),
    "step-ties": (Neuron.from_weights([0.3, -0.1], 0.2, "step"), AND, HARD),
    "step-cycling": (Neuron.from_weights([0.3, -0.1], 0.2, "step"), XOR, HARD),
    "step-unfinished": (Neuron.from_weights([0.3, -0.1], 0.2, "step"), AND, HARD | {"epochs": 2}),
}


def weights(neuron):
    return torch.cat([parameter.flatten() for parameter in neuron.parameters()]).tolist()


for path, width in ((DENSE, 4), (SPARSE, 70)):
    rows = [f"{i % 2} {i % width + 1}:{i % 2 + 1} {width + 5}:{i % 7}\n" for i in range(70)]
    Path(path).write_text("".join(rows))
rows = [f"{1_700_000_000.5 + i * 7 % 30},{i * 7 % 30 + 0.25}\n" for i in range(30)]
Path(TIMES).write_text("time,y\n" + "".join(rows))

expected = {}
for name, (data, options) in TABLES.items():
    save(train_table(data, epochs=6, **options), path := HERE / f"{name}.safetensors")
    model = load(path)
    expected[name] = {
        "data": data,
        "predictions": model.predict(data).values.tolist()[:30],
        "training": model.training.to_dict(),
        "loss": model.run.history["loss"].tolist(),
        "resumed": weights(train_table(data, resume=model, epochs=3).neuron),
    }
for name, (neuron, targets, settings) in NEURONS.items():
    save(neuron, path := HERE / f"{name}.safetensors", fit(neuron, GATE, targets, **settings))
    neuron, run = load(path), load_run(path)
    facts = {"targets": targets, "outputs": neuron(GATE).flatten().tolist(), "stop": run.stop}
    fit(neuron, GATE, targets, resume=run, epochs=3)
    expected[name] = facts | {"resumed": weights(neuron)}
lines = [f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in expected.items()]
(HERE / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
