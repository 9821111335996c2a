"""Cases for `Neuron.forward`, the classroom and the commands."""

import json
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from experiments.benchmarks.harness import Case, Child, labelled, same
from torch_neuron import Neuron, check, exercises, explain, fit, mark, read_problem, separability

EXAMPLES = Path(__file__).parents[2] / "examples"
# Runs Python code, then reports how far its peak memory rose.
CHILD = """
import atexit, re, sys
def peak():
    try:
        return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1000
    except OSError:
        return float("nan")
before = peak()
atexit.register(lambda: print(peak() - before, file=sys.stderr))
{code}
"""
PIPELINE_IMPORTS = """
import joblib, json, pandas
from sklearn.linear_model import LogisticRegression
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
"""
PIPELINES = {
    "train": """
x = pandas.read_csv("table.csv")
y = x.pop("label")
model = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression())
a, b, s, t = train_test_split(x, y, test_size=0.2, random_state=0)
print(json.dumps({"accuracy": model.fit(a, s).score(b, t)}))
del a, b
joblib.dump(model.fit(x, y), "pipeline")
""",
    "evaluate": """
x = pandas.read_csv("table.csv")
y = x.pop("label")
print(json.dumps({"accuracy": joblib.load("pipeline").score(x, y)}))
""",
    "predict": """
x, model = pandas.read_csv("table.csv").drop(columns="label"), joblib.load("pipeline")
pandas.DataFrame(model.predict_proba(x)).assign(prediction=model.predict(x)).to_csv(sys.stdout)
""",
}
OUR_IMPORTS = (
    "import torch_neuron.tables.train, torch_neuron.storage.store, torch_neuron.engines.cpu.engine"
)


@cache
def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def child(code: str, above: float = 0) -> Child:
    command = [sys.executable, "-c", CHILD.format(code=code)]
    done = subprocess.run(command, cwd=scratch().name, capture_output=True, text=True)
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stderr
    return Child(done.stdout, float(done.stderr.splitlines()[-1]) - above)


def command(*args: Any, above: float = 0) -> Child:
    code = f"from torch_neuron.cli import main\nsys.argv[1:] = {[str(arg) for arg in args]}\nmain()"
    return child(code, above)


def write_table(rows: int) -> None:
    import polars

    x, y = labelled(rows, 20)
    frame = polars.DataFrame(x * np.geomspace(1, 1000, 20)).with_columns(
        label=np.array(["no", "yes"])[y]
    )
    frame.write_csv(Path(scratch().name, "table.csv"), float_precision=4)


def on_a_table(name: str, rows: int) -> Case:
    write_table(rows)
    train = "train", "table.csv", "--out", "model", "--json"
    if name != "train":
        command(*train), child(PIPELINE_IMPORTS + PIPELINES["train"])
    args = {"train": train, "evaluate": ("evaluate", "model", "table.csv", "--json")}

    def as_accurate(ours: Child, theirs: Child) -> None:
        if name == "predict":
            assert ours.output.count("\n") == theirs.output.count("\n")
        else:
            a, b = (json.loads(side.output) for side in (ours, theirs))
            assert a.get("held_out", a)["accuracy"] > b["accuracy"] - 0.005

    words = args.get(name, ("predict", "model", "table.csv"))
    ours = partial(command, *words, above=child(OUR_IMPORTS).peak)
    theirs = partial(child, PIPELINE_IMPORTS + PIPELINES[name], child(PIPELINE_IMPORTS).peak)
    return Case(ours, "pandas + scikit-learn", theirs, as_accurate)


def start_up(*args: Any) -> Case:
    write_table(200)
    command("train", "table.csv", "--out", "model")
    return Case(partial(command, *args), "`import torch`", partial(child, "import torch"))


def forward(rows: int, columns: int, activation: str) -> Case:
    neuron, x = (
        Neuron(columns, 1, activation),
        torch.from_numpy(labelled(rows, columns, np.float32)[0]),
    )
    fit(neuron, x[:9], torch.ones(len(x[:9])), epochs=1)
    linear, calls = torch.nn.Linear(columns, 1), 1000 if rows == 1 else 1
    linear.load_state_dict({"weight": neuron.weight, "bias": neuron.bias})
    peer = torch.nn.Sequential(
        linear, torch.nn.Sigmoid() if activation == "sigmoid" else torch.nn.Identity()
    )

    def repeated(model: Any, after: Any = None) -> Any:
        with torch.no_grad():
            for _ in range(calls):
                y = after(model(x)) if after else model(x)
        return y.numpy()

    def alike(ours: Any, theirs: Any) -> None:
        assert np.isclose(ours, theirs).mean() > 0.9999  # all but the ties

    step = None if activation == "sigmoid" else lambda z: (z > 0).float()
    return Case(partial(repeated, neuron), "`nn.Linear`", partial(repeated, peer, step), alike)


def with_slips(sheet: str, share: float, seed: int = 0) -> str:
    """A solution's CSV to four places, with about this share of its worked values made wrong."""
    rng = np.random.default_rng(seed)
    header, *rows = [line.split(",") for line in sheet.splitlines()]
    for row in rows:
        for i in range(header.index("net"), len(header)):
            slip = rng.uniform(-0.3, 0.3) if rng.random() < share else 0
            row[i] = row[i] and f"{float(row[i]) + slip:.4f}"
    return "\n".join(map(",".join, [header, *rows]))


def new_folder() -> Path:
    return Path(tempfile.mkdtemp(dir=scratch().name))


def setting(count: int) -> Case:
    return Case(lambda: exercises(EXAMPLES / "homework.toml", count, new_folder()))


def marking(count: int, with_variants: bool) -> Case:
    """Three steps for each of `count` variants, or the lecture's 16. Most sheets have slips."""
    problem, sheets = EXAMPLES / "lecture.toml", new_folder()
    keys = {f"{i}.csv": explain(**read_problem(problem)).csv() for i in range(count)}
    if with_variants:
        problem = new_folder()
        exercises(EXAMPLES / "homework.toml", count, problem)
        keys = {path.name: path.read_text() for path in sorted(problem.glob("keys/*.csv"))}
    for seed, (name, key) in enumerate(keys.items()):
        (sheets / name).write_text(with_slips(key, 0.1 if with_variants else 0.01, seed))
    return Case(lambda: mark(problem, sheets).csv())


def worked(epochs: int, marked: bool = False, slips: float = 0) -> Case:
    problem, settings = (
        (Neuron.from_weights([0.4, -0.1]), [[1, 1]], [1]),
        {"momentum": 0.9, "epochs": epochs},
    )
    if not marked:
        return Case(lambda: explain(*problem, **settings).text())
    answers = Path(scratch().name, "answers.csv")
    answers.write_text(with_slips(explain(*problem, first=epochs, **settings).csv(), slips))
    return Case(lambda: check(*problem, answers, **settings))


def separable(rows: int, columns: int, noisy: bool) -> Case:
    from scipy.optimize import linprog

    x, y = labelled(rows, columns)
    y = y if noisy else (x.sum(1) > 0.1).astype(int)
    sides = (1 - 2 * y)[:, None] * np.hstack([x, np.ones((rows, 1))])

    def program() -> bool:
        return bool(
            linprog(np.zeros(columns + 1), sides, -np.ones(rows), bounds=(None, None)).success
        )

    return Case(lambda: float(separability(x, y).separable), "one `linprog`", program, same(0))


def first_compile() -> Case:
    code = """
import os, tempfile
os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(dir=".") if {} else "warm"
from torch_neuron import Neuron, fit
fit(Neuron(2), [[0, 1]], [1], backend="numba")
"""
    return Case(
        partial(child, code.format(True)), "the same, cached", partial(child, code.format(False))
    )


LECTURE = EXAMPLES / "lecture.toml"
COMMANDS = {
    "--help": (),
    "demo": (),
    "train": ("table.csv",),
    "predict": ("model", "table.csv"),
    "evaluate": ("model", "table.csv"),
    "sweep": ("table.csv",),
    "export": ("model", "model.onnx"),
    "separable": ("table.csv",),
    "explain": (LECTURE,),
    "check": (LECTURE, EXAMPLES / "lecture-slides.csv"),
}
CASES = {
    **{
        f"forward: 1,000 calls of 1 × 20, {a}": partial(forward, 1, 20, a)
        for a in ("sigmoid", "step")
    },
    **{
        f"forward: 200,000 × 100, {a}": partial(forward, 200_000, 100, a)
        for a in ("sigmoid", "step")
    },
    **{f"explain: {epochs:,} steps": partial(worked, epochs) for epochs in (15, 1_000_000)},
    **{f"check: {epochs:,} steps": partial(worked, epochs, marked=True) for epochs in (15, 500)},
    "check: 300 steps, a tenth of the values wrong": partial(worked, 300, True, 0.1),
    **{f"exercises: {count} variants": partial(setting, count) for count in (30, 300)},
    "mark: 300 sheets of 3 steps, each its own variant": partial(marking, 300, True),
    "mark: 300 sheets of 16 steps, one problem": partial(marking, 300, False),
    "separability: 200 × 60, separable": partial(separable, 200, 60, False),
    "separability: 100,000 × 20, separable": partial(separable, 100_000, 20, False),
    "separability: 100,000 × 20, not separable": partial(separable, 100_000, 20, True),
    **{
        f"command: `{name}`, small": partial(start_up, name, *args)
        for name, args in COMMANDS.items()
    },
    "command: `train --hidden 16`, small": partial(start_up, "train", "table.csv", "--hidden", 16),
    "command: `train --folds 5`, small": partial(start_up, "train", "table.csv", "--folds", 5),
    "command: `train`, 100,000 × 20": partial(on_a_table, "train", 100_000),
    **{
        f"command: `{name}`, 1,000,000 × 20": partial(on_a_table, name, 1_000_000)
        for name in PIPELINES
    },
    "compile: a script's first fit": first_compile,
}
