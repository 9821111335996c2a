"""The disk cache of compiled loops never gives a wrong loop, and never stops a run."""

import shutil

import numpy as np
import pytest

from tests.common import ROOT, output_of
from torch_neuron.engines.cpu.build import build
from torch_neuron.engines.order import shuffle

formula = None  # `build` sets it.


def apply(value):
    return formula(0, value)


def shuffled_by_a_new_build():
    """A shuffle as a new process would make it, and whether its loop came from the cache."""
    loop, rows = build.__wrapped__(shuffle, np.float64), np.empty((1, 1, 9), np.int32)
    loop(rows, np.array([7]), 0)
    return rows.tolist(), bool(loop.stats.cache_hits)


def truncated(content):
    return content[:40]


def changed_in_the_middle(content):
    middle = len(content) // 2
    return (
        content[:middle]
        + bytes(byte ^ 1 for byte in content[middle : middle + 64])
        + content[middle + 64 :]
    )


@pytest.mark.parametrize("damage", [truncated, changed_in_the_middle])
@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
def test_a_damaged_cache_means_compiling_again(damage, files, tmp_path, monkeypatch):
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path))
    rows, cached = shuffled_by_a_new_build()
    assert not cached
    (file,) = tmp_path.rglob(files)
    file.write_bytes(damage(file.read_bytes()))
    assert shuffled_by_a_new_build() == (rows, False)
    assert shuffled_by_a_new_build() == (rows, True)


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path))
    rows, _ = shuffled_by_a_new_build()
    for file in list(tmp_path.rglob("*.nb?")):  # A folder in its place stops even root.
        file.unlink()
        file.mkdir()
    assert shuffled_by_a_new_build() == (rows, False)


def test_an_edited_formula_is_not_read_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path))
    for factor in (2, 3):
        namespace = {"__name__": __name__}
        exec(f"def scaled(value): return {factor} * value", namespace)
        assert build(apply, np.float64, formula=(namespace["scaled"],))(1.0) == factor


def test_a_new_process_runs_cached_loops_without_starting_the_compiler():
    code = """
import sys
import numpy as np
from torch_neuron import Neuron, fit
x = np.sin(np.arange(300.0)).reshape(100, 3)
run = fit(Neuron(3, seed=0), x, x[:, 0] > 0, epochs=2, backend="numba")
print(run.scores.loss, "numba.np.linalg" in sys.modules)
"""
    loss, _ = output_of(code).split()
    assert output_of(code) == f"{loss} False"


def test_an_installation_with_no_writable_folder_still_compiles(tmp_path):
    package = tmp_path / "torch_neuron"
    shutil.copytree(ROOT / "torch_neuron", package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file where each cache folder would go stops even root from writing there.
    blocked = package / "engines/__pycache__"
    blocked.touch()
    env = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": None, "PYTHONDONTWRITEBYTECODE": "1"}
    env |= {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked)}
    code = """
import numpy as np
from torch_neuron.engines.cpu.build import compiled_shuffle
rows = np.empty((1, 1, 3), np.int32)
compiled_shuffle()(rows, np.array([7]), 0)
print(sorted(rows.ravel().tolist()))
"""
    assert output_of(code, cwd=tmp_path, env=env) == "[0, 1, 2]"
