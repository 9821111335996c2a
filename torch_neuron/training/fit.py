"""`fit` trains a neuron or a network, and `measure` scores one."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from torch_neuron.engines.choice import Engines
from torch_neuron.network import Model, params_of, set_params
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array
from torch_neuron.training.divergence import starting_scale
from torch_neuron.training.history import Scores
from torch_neuron.training.lbfgs import Lbfgs
from torch_neuron.training.log_folders import check_log_name, name_of, new_folder
from torch_neuron.training.loop import Segment, Training
from torch_neuron.training.problem import Problem, check_problem, make_job
from torch_neuron.training.progress import progress_bar
from torch_neuron.training.recording import Recording
from torch_neuron.training.resume import resumed
from torch_neuron.training.run import DivergenceError, Interrupted, Run
from torch_neuron.training.state import State

if TYPE_CHECKING:
    from torch_neuron.training.board import Board

DEFAULTS = Settings()
ONE_TRIAL = np.zeros(1, np.int64)  # A fit is a sweep with trial 0 alone.
Callback = Callable[[Array, Array], None]  # It gets some epochs' history, and their parameters.


def fit(
    neuron: Model,
    inputs: Any,
    targets: Any = None,
    *,
    validation: tuple[Any, Any] | None = None,
    sample_weight: Any = None,
    log_dir: str | PathLike[str] | None = None,
    log_name: str | None = None,
    resume: Run | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train a `Neuron` or a stack of them in place, and return the record of the run.

        dw = lr·δ·x        change = dw + momentum·(previous change)        w = w + change

    `inputs` is (n, in). `targets` is (n,) or (n, out) values, or for several outputs (n,) class
    indices. `settings` are the fields of `Settings`. `validation` is a pair (inputs, targets) to
    score after each epoch. With `log_dir` the run is logged for TensorBoard, in a new folder
    inside it, which `log_name` may name. `resume` continues a run for `epochs` more, under its
    settings unless given anew.

    With `optimizer="lbfgs"` it goes to the minimum of the rule's loss and the weight decay instead,
    and each iteration is an epoch.

    Bad input raises `ValueError` before any weight changes. Divergence raises `DivergenceError`
    and Ctrl-C raises `Interrupted`; both carry the run.

    >>> from torch_neuron import Neuron
    >>> neuron = Neuron.from_weights([0.4, -0.1])
    >>> fit(neuron, [[1, 1]], [1], lr=0.45, momentum=0.9, goal=0.001, goal_on="delta").epochs
    15
    """
    if resume is not None and not isinstance(resume, Run):
        raise ValueError(f"resume must be the Run that fit returned, not {type(resume).__name__}")
    defaults = DEFAULTS if resume is None else resume.settings
    chosen = defaults.changed(**settings)
    check_log_name(log_name, log_dir)
    problem = check_problem(neuron, inputs, targets, chosen, validation, sample_weight)
    run = train(problem, resume, log_dir, progress, log_name=log_name)
    if run.stop == "diverged":
        raise DivergenceError(run)
    return run


def _spell_out_settings(function: Any) -> None:
    """Show each setting with its default in `help` and in a notebook's completion."""
    signature = inspect.signature(function)
    *parameters, _ = signature.parameters.values()  # The last one is **settings.
    for setting in inspect.signature(Settings).parameters.values():
        parameters.append(setting.replace(kind=setting.KEYWORD_ONLY))
    function.__signature__ = signature.replace(parameters=parameters)


_spell_out_settings(fit)


def measure(
    neuron: Model,
    inputs: Any,
    targets: Any = None,
    *,
    rule: str | None = None,
    margin: float = 0.0,
) -> Scores:
    """The loss, worst error, worst δ and accuracy of a neuron or a network as it is."""
    problem = check_problem(neuron, inputs, targets, Settings(rule=rule, margin=margin))
    params = params_of(neuron)[None]
    engine = Engines(make_job(problem, params), "manual", "auto").at(0)
    metrics = engine.measure(params[None], problem.data)[0, 0]
    return Scores.of(metrics, problem.data)


def train(
    problem: Problem,
    resume: Run | None = None,
    log_dir: str | PathLike[str] | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    log_name: str | None = None,
) -> Run:
    """`fit` on a checked problem. Divergence is returned as a stop like any other."""
    training, state = start_training(problem, resume)
    recording = Recording(problem, training, state, resume)
    with ExitStack() as stack:
        board = None
        if log_dir is not None:
            from torch_neuron.training.board import Board

            name = log_name or name_of(training.job.layers, problem.settings)
            board = Board(new_folder(log_dir, name), problem, training.job, recording.first_epoch)
            stack.enter_context(board)
        show = stack.enter_context(progress_bar("epochs", problem.settings.epochs, progress))

        def record(segment: Segment) -> None:
            history, params = recording.add(segment)
            if len(history) and callback is not None:
                callback(history, params)
            if len(history) and board is not None:
                board.add(history, params)
            show(recording.epochs)

        try:
            if isinstance(training, Lbfgs):
                training.minimise(ONE_TRIAL, state, record)
            else:
                for segment in training.run(ONE_TRIAL, state):
                    record(segment)
            return _logged(recording.finished_run(), board)
        except KeyboardInterrupt:
            if not recording.has_begun:
                raise
            raise Interrupted(_logged(recording.interrupted_run(), board)) from None
        finally:  # No error may cost the training that was done.
            if recording.has_begun:
                set_params(problem.model, recording.state.kept[0])


def start_training(problem: Problem, resume: Run | None = None) -> tuple[Training, State]:
    """The training of one model, and the state that it starts from."""
    settings = problem.settings
    kind = Lbfgs if settings.optimizer == "lbfgs" else Training
    if resume is not None:
        return resumed(kind, problem, resume)
    params = params_of(problem.model)[None]
    job = make_job(problem, params)
    training = kind(problem, job, starting_scale(job, params), settings.epochs)
    return training, State.new(params, settings)


def _logged(run: Run, board: "Board | None") -> Run:
    """Log how the run ended, and note in it where its log is."""
    if board is None:
        return run
    board.finish(run)
    return replace(run, log_dir=board.folder)
