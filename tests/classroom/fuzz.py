"""Spoils answer sheets and problem files at random. Each must give a result or a ValueError.

For a long run:  python -m tests.classroom.fuzz 20000
"""

import random
import re
import sys
import tempfile
import time
import warnings
from pathlib import Path

from tests.classroom.test_layouts import PROBLEMS, SHEETS
from torch_neuron import check, explain, read_problem

CELLS = ["", "0", "1", "-1", "2", "1e308", "1e-320", "999999999999", "1/0", "0/1", "nan", "inf"]
CELLS += ["½", "²", "٣", '"', "(1 2)", "[1,2,3]", "=", "#", "\x00", "\x1b", "w" * 500, "(" * 300]
CELLS += ["step", "epoch", "row", "Epoch 0", "Epoch 9", "start", "mean", "same", "w0", "w99", "x0"]
CELLS += ["h9_net", "h0_net", "θ0", "error", "Δb", "w1_0", "old w1", "E_total", "w", "x", "\n", ";"]
VALUES = ["0", "-1", "2", "1e308", "1e-320", "nan", "inf", "9" * 30, "true", "false", '""', '"all"']
VALUES += [
    "[]",
    "[[]]",
    "[[[1]]]",
    '["a"]',
    "[1, [2]]",
    "{}",
    "{a = 1}",
    "[{}]",
    "2027-01-04",
    "0.5",
]
VALUES += ['"softmax"', '"argmax"', '"relu"', '"step"', '"hebb"', '"linear"', '"best"', '"average"']
VALUES += ['["w1"]', '["loss", "slope", "gradient", "before"]', '"-b"', "[1, 1]", "[" * 2000]
KEYS = "inputs targets weights bias activation threshold gain rule lr momentum epochs batch_size "
KEYS += (
    "weight_decay margin keep goal goal_on schedule patience sample_weight places steps columns "
)
KEYS += "names layers learn_bias learn_weights fire_at_threshold shuffle"


def spoiled_sheet(rng, text):
    rows = [line.split(",") for line in text.replace("*", "").splitlines()]
    for _ in range(rng.randint(1, 4)):
        row, way = rng.choice(rows), rng.random()
        if way < 0.55 and row:
            row[rng.randrange(len(row))] = rng.choice(
                rng.choice([CELLS, rng.choice(rows) or CELLS])
            )
        elif way < 0.7:
            row.insert(rng.randint(0, len(row)), rng.choice(CELLS))
        elif way < 0.8:
            del row[rng.randint(0, len(row)) :]
        elif way < 0.9:
            rows.insert(rng.randint(0, len(rows)), list(row))
        elif len(rows) > 1:
            rows.remove(row)
    data = "\n".join(map(",".join, rows)).encode()
    return data if rng.random() < 0.95 else data[: rng.randrange(len(data) + 1)] + rng.randbytes(3)


def spoiled_problem(rng, text):
    lines = text.splitlines()
    for _ in range(rng.randint(1, 3)):
        at, way = rng.randrange(len(lines)), rng.random()
        if way < 0.5:
            lines.insert(
                rng.choice([0, 0, at]), f"{rng.choice(KEYS.split())} = {rng.choice(VALUES)}"
            )
        elif way < 0.7:
            lines[at] = f"{lines[at].partition('=')[0]}= {rng.choice(VALUES)}"
        elif way < 0.85:
            lines[at] = re.sub(r"(?<![\w\"])[\d.]+", rng.choice(VALUES[:7]), lines[at], count=1)
        elif len(lines) > 1:
            del lines[at]
    return "\n".join(lines)


def try_one(seed, folder):
    """Whether the spoiled input still gave a result."""
    rng = random.Random(seed)
    name, sheet = rng.choice(list(SHEETS.values()))
    name = rng.choice(sorted(PROBLEMS)) if rng.random() < 0.2 else name
    spoils_problem = seed % 2 == 1
    problem = spoiled_problem(rng, PROBLEMS[name]) if spoils_problem else PROBLEMS[name]
    (folder / "p.toml").write_text(problem, encoding="utf-8")
    (folder / "a.csv").write_bytes(spoiled_sheet(rng, sheet))
    try:
        arguments = read_problem(folder / "p.toml")
        if spoils_problem:
            solution = explain(
                **arguments, chain_rule=True, table=rng.random() < 0.3, first=2, last=1
            )
            assert solution.text() and solution.html()
            (folder / "a.csv").write_text(solution.csv(), encoding="utf-8")
        marks = check(**arguments, answers=folder / "a.csv")
    except ValueError as error:
        # A message of ours names the file. One from inside a library would not.
        assert "p.toml" in str(error) or "a.csv" in str(error), error
        assert not re.search(
            "unpack|arg is an empty|zip|shape mismatch|broadcast|literal", str(error)
        ), error
        return False
    assert str(marks) and 0 <= marks.score <= 1
    return True


if __name__ == "__main__":
    warnings.simplefilter("error")
    first = int(sys.argv[2]) if sys.argv[2:] else 0
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(first, first + int(sys.argv[1])):
            began = time.perf_counter()
            try:
                try_one(seed, Path(scratch))
            except Exception as error:
                print(seed, repr(error)[:200])
            if time.perf_counter() - began > 2:
                print(seed, "is slow")
