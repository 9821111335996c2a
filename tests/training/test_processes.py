"""Threads, forks, signals, read-only installs and two ranks under torchrun."""

import copy
import os
import pickle
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.common import flat, output_of, problem, python
from torch_neuron import fit, sweep

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals or /proc")
PRELUDE = """
import os, sys, torch
from tests.common import flat, problem
from torch_neuron import Interrupted, fit, sweep
"""


def test_fits_in_several_threads_equal_fits_in_turn(tmp_path):
    neuron, x, t = problem("sigmoid", 3000, 40, 3)

    def train(seed):
        own, method = copy.deepcopy(neuron), "manual" if seed % 3 else "autograd"
        batch_size = 1 if seed % 3 else 500
        fit(own, x, t, seed=seed, epochs=5, method=method, batch_size=batch_size, log_dir=tmp_path)
        return flat(own).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(train, range(9))) == [train(seed) for seed in range(9)]
    assert len(list(tmp_path.iterdir())) == 18


@linux_only
def test_a_forked_child_trains_as_its_parent_did():
    code = """
import multiprocessing
def train(_):
    neuron, x, t = problem("sigmoid", 30_000, 40, 3)
    best = sweep(neuron, x, t, lr=[0.1, 0.2], epochs=1).trials
    return fit(neuron, x, t, epochs=2).scores, best
first = train(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(train, [0, 1]) == [first, first])
"""
    assert output_of(PRELUDE + code) == "True"


@linux_only
def test_a_thousand_fits_leave_nothing_behind(tmp_path):
    code = """
neuron, x, t = problem("sigmoid", 5000, 200, 2)
def usage(fits):
    for i in range(fits):
        fit(neuron, x, t, epochs=1, seed=i, log_dir="runs" if i % 10 == 0 else None)
    pages = int(open("/proc/self/statm").read().split()[1])
    return len(os.listdir("/proc/self/fd")), threading.active_count(), pages * 4096
import threading
before, after = usage(100), usage(1000)
print(after[:2] == before[:2], after[2] - before[2] < 4e6)
"""
    assert output_of(PRELUDE + code, cwd=tmp_path) == "True True"


@linux_only
@pytest.mark.parametrize("call", ["fit(*data", "sweep(*data, lr=[0.1] * 500"])
def test_a_real_ctrl_c_ends_an_endless_compiled_run(call):
    code = f"""
import signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
data = problem("sigmoid", 100)
{call}, epochs=1)
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    {call}, epochs=10**12)
except KeyboardInterrupt as stop:
    print(not isinstance(stop, Interrupted) or stop.run.epochs == len(stop.run.history) > 0)
"""
    assert output_of(PRELUDE + code) == "True"


@linux_only
def test_a_long_run_shows_a_progress_bar_on_a_terminal_only():
    code = PRELUDE + "from torch_neuron.training import progress; progress.DELAY = 0\n"
    code += "fit(*problem('sigmoid'), epochs=5)"
    screen, terminal = os.openpty()
    python("-c", code, capture_output=False, stderr=terminal, env={"TERM": "xterm"})
    assert b"5/5" in os.read(screen, 100_000)
    os.close(screen), os.close(terminal)
    assert python("-c", code).stderr == ""


def torchrun(tmp_path, code):
    (tmp_path / "job.py").write_text(PRELUDE + "rank = int(os.environ['RANK'])\n" + code)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"
    env = {"GLOO_SOCKET_IFNAME": "lo"}
    return python("-m", "torch.distributed.run", *launch, "job.py", cwd=tmp_path, env=env)


GRID = {"lr": [0.05, 0.2, 9], "momentum": [0, 0.3, 0.6], "seed": [0, 1, 2], "epochs": 5}


@linux_only
def test_two_ranks_return_the_sweep_of_one_process(tmp_path):
    code = f"""
import pickle
from torch_neuron.training.loop import Training
trained, run = [], Training.run
Training.run = lambda self, trials, *rest: trained.extend(trials) or run(self, trials, *rest)
neuron, x, t = problem("identity", 40)
neuron.reset_parameters(rank)
result = sweep(neuron, x, t, **{GRID})
share = list(trained)
sweep(neuron, x, t, lr=0.1, epochs=1, log_dir=f"runs{{rank}}")
try:
    sweep(neuron, x * (1 - 2 * rank), t)
except ValueError as error:
    with open(f"{{rank}}.pickle", "wb") as file:
        pickle.dump((result, share, str(error)), file)
"""
    done = torchrun(tmp_path, code)
    assert done.returncode == 0, done.stderr
    alone = sweep(*problem("identity", 40), **GRID)
    results, shares, errors = zip(
        *(pickle.loads((tmp_path / f"{r}.pickle").read_bytes()) for r in (0, 1)), strict=True
    )
    assert all(r.trials == alone.trials and torch.equal(r.weight, alone.weight) for r in results)
    assert sorted(shares[0] + shares[1]) == list(range(27)) and min(map(len, shares)) >= 13
    assert all("different data or settings" in error for error in errors)
    assert [path.name for path in tmp_path.glob("runs*")] == ["runs0"]


@linux_only
def test_a_rank_that_dies_ends_the_job_with_an_error(tmp_path):
    # It exits with status 0, so torchrun sees nothing wrong: the other rank must notice.
    code = f"""
from torch_neuron.training.loop import Training
if rank == 1:
    Training.run = lambda *_: os._exit(0)
sweep(*problem("identity", 40), backend="torch", **{GRID})
print("finished")
"""
    done = torchrun(tmp_path, code)
    assert done.returncode != 0 and "finished" not in done.stdout
    assert "all_gather" in done.stderr


@linux_only
def test_no_thread_of_the_group_is_left_to_abort_the_exit(tmp_path):
    code = """
import atexit, pathlib
names = lambda: [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
count = lambda: print(any("gloo" in name for name in names())) if rank == 0 else None
atexit.register(count)  # runs after the sweep's own handler
sweep(*problem("identity"), lr=[0.1, 0.2], epochs=1, method="autograd")
count()
"""
    done = torchrun(tmp_path, code)
    assert (done.returncode, done.stdout.split()) == (0, ["True", "False"]), done.stderr


@linux_only
def test_distributed_data_parallel_equals_full_batch_fit(tmp_path):
    code = """
import numpy as np
import torch.distributed.nn  # before the group starts, or its threads outlive it: see `ranks.join`
torch.distributed.init_process_group("gloo")
for activation in ("sigmoid", "step"):
    neuron, x, t = problem(activation)
    model = torch.nn.parallel.DistributedDataParallel(neuron)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
    for _ in range(5):
        optimizer.zero_grad()
        error = torch.tensor(t[rank::2]) - model(torch.tensor(x[rank::2]))
        (0.5 * error**2).mean().backward()
        optimizer.step()
    np.save(f"{activation}{rank}.npy", flat(neuron))
del model
torch.distributed.destroy_process_group()
"""
    done = torchrun(tmp_path, code)
    assert done.returncode == 0, done.stderr
    for activation in ("sigmoid", "step"):
        neuron, x, t = problem(activation)
        fit(neuron, x, t, lr=0.5, momentum=0.9, epochs=5, batch_size=None)
        for rank in (0, 1):
            np.testing.assert_allclose(
                np.load(tmp_path / f"{activation}{rank}.npy"), flat(neuron), atol=1e-12
            )
