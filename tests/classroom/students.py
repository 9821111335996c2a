"""Made-up students: random problems, worked in plain Python and written down in random layouts.

Nothing here uses the library's arithmetic. To measure how fair `check` is on many sheets, run

    python -m tests.classroom.students 1000
"""

import csv
import io
import json
import math
import random
import sys
import tempfile
from collections import Counter
from decimal import ROUND_DOWN, ROUND_HALF_UP, Decimal
from fractions import Fraction
from pathlib import Path

from torch_neuron import check, read_problem

FORMS = ["lecture", "sigmoid", "perceptron", "threshold", "adaline", "network", "softmax", "batch"]
HEADINGS = {
    "step": ["step", "Step", "Iteration", "iter", "n", "#", "Step No."],
    "target": ["t", "Target", "Desired output", "Yd", "d", "target (t)"],
    "net": ["net", "NET", "Sum", "Weighted sum", "y_in", "v", "Net input", "P", "Σwx", "z"],
    "output": ["y", "Output", "OP", "Actual output", "o", "ŷ", "f(net)", "Output (y)", "out"],
    "error": ["Error", "e", "t - y", "Error (t − y)", "err"],
    "delta": ["δ", "delta", "Delta", "Error OP", "error term", "$\\delta$"],
    "dw": ["dw{}", "Δw{}", "ΔW{}", "delta w{}", "Δw_{}"],
    "old": ["old w{}", "w{} (old)", "Initial w{}", "w{} before", "w{}_old", "w{}(n)"],
    "w": ["new w{}", "w{} (new)", "Final w{}", "w{} after", "w{}_new", "w{}(n+1)", "New W{}"],
}
OPENINGS = [
    ["Name: A. Student"],
    ["Name", "A. Student"],
    ["Homework 3, part 2"],
    ["ID", "20270001"],
]
CLOSINGS = [["The error is still above the goal."], ["So w1 grows, as expected"], ["Done"]]


def random_problem(rng):
    """The keys of a problem file, always with `layers`."""
    form = rng.choice(FORMS)

    def tenths(count):
        return [rng.choice([-1, 1]) * rng.randint(1, 9) / 10 for _ in range(count)]

    def layer(inputs, outputs, activation, bias):
        keys = {"weights": [tenths(inputs) for _ in range(outputs)], "activation": activation}
        return keys | ({"bias": tenths(outputs)} if bias else {})

    inputs, rows = rng.choice([2, 2, 3]), 1 if form == "lecture" else rng.randint(2, 4)
    x = [[rng.choice([-1, 0.5, 1, 1.5, 2]) for _ in range(inputs)] for _ in range(rows)]
    t = [[(row + 1) % 2] for row in range(rows)]
    keys = {"lr": rng.choice([0.2, 0.45, 0.5]), "momentum": 0}
    layers = [layer(inputs, 1, "sigmoid", rng.random() < 0.6)]
    if form in ("lecture", "sigmoid"):
        keys["momentum"] = rng.choice([0, 0.5, 0.9])
    elif form in ("perceptron", "threshold"):
        x, t = [[0, 0], [0, 1], [1, 0], [1, 1]], rng.choice([[0, 0, 0, 1], [0, 1, 1, 1]])
        t, layers = [[target] for target in t], [layer(2, 1, "step", form == "perceptron")]
        layers[0]["threshold"] = 0.2 if form == "threshold" else 0
    elif form == "adaline":
        layers[0]["activation"], keys["lr"] = "identity", 0.1
    elif form == "network":
        layers = [layer(inputs, 2, "sigmoid", True), layer(2, 1, "sigmoid", True)]
    elif form == "softmax":
        layers = [layer(inputs, 3, "softmax", True)]
        t = [[int(row % 3 == unit) for unit in range(3)] for row in range(rows)]
    else:
        keys["batch_size"] = rows
    return keys | {"inputs": x, "targets": t, "layers": layers}


def as_toml(problem):
    lines = [f"{key} = {json.dumps(value)}" for key, value in problem.items() if key != "layers"]
    for layer in problem["layers"]:
        lines += ["[[layers]]", *(f"{key} = {json.dumps(value)}" for key, value in layer.items())]
    return "\n".join(lines) + "\n"


def activate(name, z):
    if name == "softmax":
        return [math.exp(a) / sum(map(math.exp, z)) for a in z]
    f = {"sigmoid": lambda a: 1 / (1 + math.exp(-a)), "step": lambda a: int(a > 1e-9)}
    return [f.get(name, float)(a) for a in z]


def work(problem, steps, note):
    """A dict of values for each row presented, by (field, layer, unit, input).

    `note(line, key, value)` returns what is written down, and what is gone on with.
    """
    layers, size = problem["layers"], problem.get("batch_size", 1)
    w = {}
    for k, layer in enumerate(layers):
        for unit, row in enumerate(layer["weights"]):
            row = [*row, layer["bias"][unit]] if "bias" in layer else row
            w |= {(k, unit, i): value for i, value in enumerate(row)}
    change, lines, old = dict.fromkeys(w, 0), [], dict(w)

    def write(key, value):
        lines[-1][key], used = note(len(lines) - 1, key, value)
        return used

    for step in range(steps):
        total = dict.fromkeys(w, 0)
        for _ in range(size):
            row = len(lines) % len(problem["inputs"])
            x, t = [problem["inputs"][row]], problem["targets"][row]
            lines.append({"step": step + 1, "epoch": len(lines) // len(problem["inputs"]) + 1})
            lines[-1] |= {("x", 0, i, None): value for i, value in enumerate(x[0])}
            lines[-1] |= {("target", len(layers) - 1, u, None): value for u, value in enumerate(t)}
            lines[-1] |= {("old", *place): value for place, value in old.items()}
            for k, layer in enumerate(layers):
                z = []
                for unit in range(len(layer["weights"])):
                    net = sum(w.get((k, unit, i), 0) * a for i, a in enumerate([*x[k], 1]))
                    z.append(write(("net", k, unit, None), net) - layer.get("threshold", 0))
                y = activate(layer["activation"], z)
                x.append([write(("output", k, unit, None), a) for unit, a in enumerate(y)])
            back = [write(("error", k, u, None), t[u] - y) for u, y in enumerate(x[-1])]
            for k in reversed(range(len(layers))):
                is_curved = layers[k]["activation"] == "sigmoid"
                deltas = [
                    e * y * (1 - y) if is_curved else e for e, y in zip(back, x[k + 1], strict=True)
                ]
                deltas = [write(("delta", k, unit, None), d) for unit, d in enumerate(deltas)]
                back = [sum(d * w[k, u, i] for u, d in enumerate(deltas)) for i in range(len(x[k]))]
                for place in [place for place in w if place[0] == k]:
                    total[place] += deltas[place[1]] * [*x[k], 1][place[2]]
        for place in w:
            dw = write(("dw", *place), problem["lr"] * total[place] / size)
            change[place] = dw + problem["momentum"] * change[place]
            w[place] = write(("w", *place), w[place] + change[place])
            old[place] = lines[-1]["w", *place]
    return lines


class Sheet:
    """One student's way of rounding and of laying out, for one random problem."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.problem = random_problem(rng)
        self.steps = rng.randint(2, 4 if "batch_size" in self.problem else 10)
        self.places = rng.choice([3, 3, 4, 5])
        self.mode = rng.choice([ROUND_HALF_UP] * 4 + [ROUND_DOWN])
        self.trust = rng.choice([0, 1, 1, 0.5])
        fields = ["x", "target", "old", "net", "output", "error", "delta", "dw", "w"]
        self.fields = [field for field in fields if field in ("output", "w") or rng.random() < 0.55]
        if "old" in self.fields and "batch_size" not in self.problem and rng.random() < 0.4:
            self.fields.remove("w")

    def lines(self, slip=None):
        """`slip` is a line, a key, and a function from the right value to the wrong one."""
        coins = random.Random(0)

        def note(line, key, value):
            is_slip = slip is not None and slip[:2] == (line, key)
            value = slip[2](value) if is_slip else value
            written = Decimal(f"{value:.12f}").quantize(Decimal(10) ** -self.places, self.mode)
            is_shown = key[0] in self.fields or key[0] == "w"
            trust = self.trust if is_shown or self.trust != 0.5 else 0
            return written, float(written) if coins.random() < trust or is_slip else value

        return work(self.problem, self.steps, note)

    def right(self):
        return self.lines()

    def with_a_slip(self):
        """One written value is at least five units of its last digit out, and is carried on."""
        rng, lines = self.rng, self.lines()
        worked = {"net", "output", "error", "delta", "dw", "w"} & set(self.fields)
        cells = [(n, k) for n, line in enumerate(lines) for k in line if k[0] in worked]
        line, key = rng.choice(cells)
        unit = 10.0**-self.places
        slips = [lambda v: v + 5 * unit, lambda v: v - 20 * unit, lambda v: v + 0.1]
        if abs(lines[line][key]) > 10 * unit:
            slips += [lambda v: -v, lambda v: v / 10]
        return self.lines((line, key, rng.choice(slips)))

    def lazy(self):
        """Work that is made up, repeats its first line, never updates, or is only the start."""
        rng, lines = self.rng, self.lines()
        way = rng.choice(["made up", "repeated", "never updates", "start", "given"])
        worked = [
            key for key in lines[-1] if key[0] in ("net", "output", "error", "delta", "dw", "w")
        ]
        size = self.problem.get("batch_size", 1)
        start = {("w", *key[1:]): value for key, value in lines[0].items() if key[0] == "old"}
        if way == "given":
            self.fields = ["x", "target"]
        elif way == "start":
            self.fields, lines = ["w"], [lines[-1] | start]
        for line in lines:
            for key in [key for key in worked if key in line]:
                if way == "made up":
                    line[key] = round(rng.uniform(-1, 1), self.places)
                elif way == "repeated":
                    line[key] = lines[size - 1][key]
                elif way == "never updates" and key[0] in ("dw", "w"):
                    line[key] = start.get(key, 0)
            if way == "never updates":
                line |= {("old", *key[1:]): value for key, value in start.items()}
        return lines

    def shown(self, lines):
        """The values that the layout shows, to tell whether two sheets differ."""
        return [{k: float(v) for k, v in line.items() if k[0] in self.fields} for line in lines]

    def _headings(self, keys):
        rng, layers = self.rng, self.problem["layers"]
        words = {field: rng.choice(choices) for field, choices in HEADINGS.items()}
        may_be_bare = len({"old", "w"} & set(self.fields)) == 1 or rng.random() < 0.3
        if may_be_bare and rng.random() < 0.6:
            words["old"] = words["w"] = rng.choice(["w{}", "W{}", "w_{}"])
        subscripts = str.maketrans("0123", "₀₁₂₃") if rng.random() < 0.2 else {}
        bias = rng.choice(["b", "bias", "w0"])
        is_ours = len(layers) > 1 or len(layers[0]["weights"]) > 1
        headings = []
        for field, k, unit, i in keys:
            is_bias = i == len(layers[k]["weights"][0])
            if field == "x":
                text = f"x{unit + 1}"
            elif is_ours:
                stem = field if i is None else "b" if is_bias else f"w{i + 1}"
                stem = {"old": "old_", "dw": "d"}.get(field, "") + stem
                text = f"h{k + 1}_" if k < len(layers) - 1 else ""
                text += stem + (f"_{unit + 1}" if len(layers[k]["weights"]) > 1 else "")
            elif is_bias:
                text = words[field].replace("W", "w").replace("w_{}", "w{}").replace("w{}", bias)
                text = text.replace("dbias", "db")
            else:
                text = words[field].format("" if i is None else i + 1)
            headings.append(text.translate(subscripts))
        return words["step"], headings

    def write(self, lines, folder):
        """The lines as a file in a random layout."""
        rng = self.rng
        keys = [key for field in self.fields for key in lines[-1] if key[0] == field]
        step_word, headings = self._headings(keys)
        is_exact = self.problem["layers"][0]["activation"] == "step"
        spelling = rng.choice(["plain", "no zeros", "fractions" if is_exact else "plain"])

        def cell(value):
            if spelling == "fractions" and value != "":
                return str(Fraction(str(value)))
            return str(value) if spelling == "plain" or value == "" else f"{float(value) + 0:.10g}"

        rows = [[cell(line.get(key, "")) for key in keys] for line in lines]
        is_whole = lines[0]["step"] == 1 and "batch_size" not in self.problem
        counter = (
            rng.choice(["step", "step", "epoch", "epoch once", "epoch line", "none"])
            if is_whole
            else "step"
        )
        if not is_whole:
            step_word = "step"
        if counter == "epoch" and lines[-1]["epoch"] == len(lines) and self.fields == ["w"]:
            counter = "step"
        firsts = [n == 0 or line["epoch"] != lines[n - 1]["epoch"] for n, line in enumerate(lines)]
        table = [[step_word if counter == "step" else "Epoch", *headings]]
        for line, row, is_first in zip(lines, rows, firsts, strict=True):
            count = line["step" if counter == "step" else "epoch"]
            table.append(["" if counter == "epoch once" and not is_first else str(count), *row])
        if counter in ("none", "epoch line"):
            table = [row[1:] for row in table]
        if counter == "epoch line":
            for n in reversed(range(len(lines))):
                table[n + 1 : n + 1] = [[f"Epoch {lines[n]['epoch']}"]] if firsts[n] else []
        if counter == "step" and is_whole and rng.random() < 0.3:
            table = [list(row) for row in zip(*table, strict=True)]
        table = [*rng.sample(OPENINGS, rng.choice([0, 0, 1, 2])), *table]
        table += rng.sample(CLOSINGS, rng.choice([0, 0, 1]))
        return save(table, folder, rng.choice([",", ",", ",", ";", "\t", "xlsx"]))


def save(table, folder, separator, stem="sheet"):
    if separator == "xlsx":
        import openpyxl

        def typed(cell):
            return float(cell) if cell.lstrip("-").replace(".", "", 1).isdecimal() else cell or None

        book = openpyxl.Workbook()
        for row in table:
            book.active.append([typed(cell) for cell in row])
        book.save(folder / f"{stem}.xlsx")
        return folder / f"{stem}.xlsx"
    if separator == ";":
        table = [[c.replace(".", ",") if c[-1:].isdigit() else c for c in row] for row in table]
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator).writerows(table)
    (folder / f"{stem}.csv").write_text(buffer.getvalue(), encoding="utf-8")
    return folder / f"{stem}.csv"


def verdict(seed, kind, folder):
    """How a "right", "with_a_slip" or "lazy" sheet is marked. None if it turns out to be right."""
    sheet = Sheet(seed)
    lines = getattr(sheet, kind)()
    is_given = sheet.fields == ["x", "target"]
    if (
        kind != "right"
        and not is_given
        and sheet.shown(lines) == sheet.shown(sheet.right())[-len(lines) :]
    ):
        return None
    (folder / "problem.toml").write_text(as_toml(sheet.problem))
    try:
        marks = check(**read_problem(folder / "problem.toml"), answers=sheet.write(lines, folder))
    except ValueError:
        return "refused"
    if marks.correct:
        return "passed"
    return "one slip" if len(marks.mistakes) == 1 else "failed"


def verdicts(seeds, kind, folder):
    """The seeds that get each verdict."""
    found = {}
    for seed in seeds:
        found.setdefault(verdict(seed, kind, folder), []).append(seed)
    found.pop(None, None)
    return found


if __name__ == "__main__":
    first, count = int(sys.argv[2]) if sys.argv[2:] else 0, int(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        for kind in ("right", "with_a_slip", "lazy"):
            found = verdicts(range(first, first + count), kind, Path(scratch))
            rare = {name: seeds for name, seeds in found.items() if len(seeds) < count / 10}
            print(kind, dict(Counter({name: len(seeds) for name, seeds in found.items()})), rare)
