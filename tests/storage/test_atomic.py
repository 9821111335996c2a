"""A file is written whole or not at all, and only over one of its own kind."""

import errno
import gzip
import io
import os
import pickle
import signal
import sqlite3
import stat
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from PIL import Image

from tests.common import python
from tests.storage.common import STUDENTS, VERSION_1, same
from torch_neuron import Neuron, export_onnx, load, plots, save, train_table
from torch_neuron.storage import atomic

NOTE = atomic.Kind.starting_with("a note", rb"note")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs signals and unnamed files")


def picture(path):
    if path.endswith("gif"):
        buffer = io.BytesIO()
        Image.new("L", (1, 1)).save(buffer, "GIF")
        return plots.save(plots.Gif(buffer.getvalue(), 1), path)
    (ax,) = plots.canvas(size=(0.5, 0.5))
    ax.set_axis_off()
    return plots.save(ax, path)


WRITERS = {"model": lambda path: save(Neuron(2), path)}
WRITERS["onnx"] = lambda path: export_onnx(Neuron(2), path)
WRITERS |= dict.fromkeys(["png", "svg", "pdf", "jpg", "webp", "gif"], picture)


def names():
    return sorted(path.name for path in Path().iterdir())


def foreign_files():
    """The contents of files that users have, some of which hold or mention a model of ours."""
    save(Neuron(2), "m")
    np.save("array.npy", np.eye(3))
    torch.save(Neuron(2).state_dict(), "state.pt")
    with closing(sqlite3.connect("database")) as database:
        database.execute("create table t (x)")
    with tarfile.open("tar", "w", format=tarfile.GNU_FORMAT) as archive:
        archive.add("m")
    with zipfile.ZipFile("zip", "w") as archive:
        archive.write("m")
    Image.new("L", (1, 1)).save("document", "PDF")
    contents = [Path(name).read_bytes() for name in names() if name != "m"]
    graph = onnx.helper.make_graph([], "torch_neuron", [], [])
    tensors = {"torch_neuron.weight": torch.ones(2)}
    return [
        *contents,
        onnx.helper.make_model(graph, producer_name="pytorch").SerializeToString(),
        safetensors.torch.save(tensors),
        safetensors.torch.save(tensors, {"format": "pt"})[:-1],
        pickle.dumps(Neuron(2)),
        STUDENTS.read_bytes(),
        "a,b\n1,2\n".encode("utf-16"),
        gzip.compress(b"a,b\n"),
        b"7",
        b'{"format":"torch_neuron"}',
        b'{"mine":{"format":"torch_neuron"}}',
        b"<!DOCTYPE html><html><svg></svg></html>",
    ]


@pytest.mark.parametrize("kind", WRITERS)
def test_only_an_empty_file_or_one_of_the_same_kind_is_replaced(kind):
    contents = foreign_files()
    for other in WRITERS.keys() - {kind}:
        WRITERS[other](f"other.{other}")
        contents.append(Path(f"other.{other}").read_bytes())
    path = Path(f"out.{kind}")
    for content in contents:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"will not write over {path}, which is not a"):
            WRITERS[kind](path.name)
        assert path.read_bytes() == content
    path.write_bytes(b"")
    for _ in range(2):
        WRITERS[kind](path.name)
    assert path.stat().st_size


@pytest.mark.parametrize("version", [1, 2])
def test_a_damaged_model_is_replaced(version):
    save(Neuron(2), "m")
    old = VERSION_1 / "keep-last.safetensors"
    whole = (old if version == 1 else Path("m")).read_bytes()
    # Version 1 has only one mark. If that is spoiled, nothing shows that the file is ours.
    places = range(0, 24 if version == 1 else len(whole), 4)
    flipped = [whole[:at] + bytes([whole[at] ^ 255]) + whole[at + 1 :] for at in places]
    for content in [*flipped, whole[:30], whole[:100], whole[:300], whole[:-1], whole + b"more"]:
        Path("m").write_bytes(content)
        save(Neuron(3), "m")
        assert load("m").in_features == 3


def test_a_model_is_never_saved_over_its_data():
    Path("data.csv").write_bytes(STUDENTS.read_bytes())
    os.link("data.csv", "other-name")
    with pytest.raises(ValueError, match="which is an input"):
        save(train_table("data.csv", epochs=1), "other-name")


@pytest.fixture(params=["unnamed", "named"])
def drafts(request, monkeypatch):
    """Both ways to write a draft: Linux's and the others'."""
    if request.param == "named":
        monkeypatch.setattr(atomic, "_write_then_name", lambda *_: False)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_full_disk_leaves_the_old_file_and_nothing_else(monkeypatch, kind, drafts):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    WRITERS[kind](name := f"out.{kind}")
    before = Path(name).read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=f"No space.*'{name}'"):
        WRITERS[kind](name)
    assert (names(), Path(name).read_bytes()) == ([name], before)


@linux_only
@pytest.mark.parametrize(
    ("name", "left"), [("SIGINT", "new"), ("SIGTERM", "new"), ("SIGHUP", "new"), ("SIGKILL", "old")]
)
def test_a_signal_while_writing_leaves_a_whole_file_and_no_draft(name, left):
    Path("n").write_text("note: old")
    code = f"""
import os, signal
from torch_neuron.storage import atomic
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
os.fsync = lambda _: os.kill(os.getpid(), signal.{name})
atomic.write("n", "note: new", atomic.Kind.starting_with("a note", b"note"))
"""
    assert python("-c", code).returncode == -getattr(signal, name)
    assert (names(), Path("n").read_text()) == (["n"], f"note: {left}")


@linux_only
def test_a_link_is_followed_and_permissions_are_kept(drafts):
    atomic.write("n", "note", NOTE)
    Path("n").chmod(0o600)
    Path("link").symlink_to("n")
    atomic.write("link", "note: δ", NOTE)
    assert Path("link").is_symlink() and stat.S_IMODE(Path("n").stat().st_mode) == 0o600
    assert Path("n").read_bytes() == b"note: \xce\xb4"


def test_threads_that_save_at_once_leave_one_whole_model(drafts):
    neurons = [Neuron(1000, seed=seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda neuron: save(neuron, "m"), neurons))
    assert names() == ["m"] and any(same(load("m"), neuron) for neuron in neurons)
