"""`fit` trains a neuron or a network, and `measure` scores one."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from torch_neuron.checks import counted
from torch_neuron.engines.choice import Engines
from torch_neuron.layers import learnable
from torch_neuron.network import Model, neurons_of, params_of, set_params
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array
from torch_neuron.training import history, snapshots
from torch_neuron.training.divergence import starting_scale
from torch_neuron.training.history import Scores
from torch_neuron.training.lbfgs import Lbfgs
from torch_neuron.training.log_folders import check_log_name, name_of, new_folder
from torch_neuron.training.loop import Segment, Training
from torch_neuron.training.problem import Problem, check_problem, make_job
from torch_neuron.training.progress import progress_bar
from torch_neuron.training.run import DivergenceError, Interrupted, Run, form_of
from torch_neuron.training.state import State
from torch_neuron.training.stopping import RUNNING, STOPS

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
    chosen = (Settings() if resume is None else resume.settings).changed(**settings)
    check_log_name(log_name, log_dir)
    problem = check_problem(neuron, inputs, targets, chosen, validation, sample_weight)
    run = train(problem, resume, log_dir, progress, log_name=log_name)
    if run.stop == "diverged":
        raise DivergenceError(run)
    return run


def _spell_out_settings(function: Any) -> None:
    """Show each setting with its default in `help` and in a notebook's completion."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    rest = [p.replace(kind=p.KEYWORD_ONLY) for p in inspect.signature(Settings).parameters.values()]
    function.__signature__ = signature.replace(parameters=[*own, *rest])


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
    return Scores.of(engine.measure(params[None], problem.data)[0, 0], problem.data)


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
    settings, first = problem.settings, int(state.epoch[0])
    callbacks = [] if callback is None else [callback]
    parts: list[Array] = []
    stop = np.array([RUNNING])
    taken = None
    if snapshots.are_wanted(training.job.layers):
        earlier = resume.snapshots if resume is not None else None
        taken = earlier or {first: state.params[0]}
    with ExitStack() as stack:
        board = None
        if log_dir is not None:
            from torch_neuron.training.board import Board

            folder = new_folder(log_dir, log_name or name_of(training.job.layers, settings))
            board = stack.enter_context(Board(folder, problem, training.job, first))
            callbacks.append(board.add)
        show = stack.enter_context(progress_bar("epochs", settings.epochs, progress))

        def conclude(stop: str, scores: Scores | None, validation: Scores | None) -> Run:
            rows = np.concatenate(parts)[: state.epoch[0] - first]
            if resume is not None:
                rows = history.joined(resume.history, rows)
            run = make_run(problem, training, state, stop, rows, scores, validation)
            if taken is not None:
                run = replace(run, snapshots=taken)
            if board is None:
                return run
            board.finish(run)
            return replace(run, log_dir=board.folder)

        def record(segment: Segment) -> None:
            nonlocal state, stop, taken
            done = int(segment.state.epoch[0] - state.epoch[0])
            parts.append(_history_of(training, segment, done))
            # The state comes after its history, so that Ctrl-C finds history for all of it.
            state, stop = segment.state, segment.stop
            if taken is not None and done:
                taken = snapshots.extended(taken, int(state.epoch[0]), segment.params[:done, 0])
            for each in callbacks if done else ():
                each(parts[-1], segment.params[:done, 0])
            show(int(state.epoch[0]) - first)

        try:
            if isinstance(training, Lbfgs):
                training.minimise(ONE_TRIAL, state, record)
            else:
                for segment in training.run(ONE_TRIAL, state):
                    record(segment)
            return conclude(*final_scores(training, state, stop))
        except KeyboardInterrupt:
            if not parts:
                raise
            raise Interrupted(conclude("interrupted", None, None)) from None
        finally:  # No error may cost the training that was done.
            if parts:
                set_params(problem.model, state.kept[0])


def start_training(problem: Problem, resume: Run | None = None) -> tuple[Training, State]:
    """The training of one model, and the state that it starts from."""
    settings = problem.settings
    kind = Lbfgs if settings.optimizer == "lbfgs" else Training
    if resume is None:
        params = params_of(problem.model)[None]
        job = make_job(problem, params)
        training = kind(problem, job, starting_scale(job, params), settings.epochs)
        return training, State.new(params, settings)

    _check_same_layers(problem.model, resume)
    job = make_job(problem, resume.initial)
    # The run's own scale covers its start. New targets can only widen it.
    scale = np.maximum(resume.scale, starting_scale(job, np.zeros_like(resume.initial)))
    planned = max(resume.planned, resume.epochs + settings.epochs)
    has_momentum = learnable(job.layers) & (settings.momentum > 0)
    state = resume.state._replace(change=np.where(has_momentum, resume.state.change, 0))
    if settings.optimizer != resume.settings.optimizer:
        # The new optimizer starts from the weights that the old one returned.
        state = State.new(resume.state.kept, settings)._replace(epoch=state.epoch, best_score=None)
        planned = resume.epochs + settings.epochs
    if (settings.lr, settings.momentum) != (resume.settings.lr, resume.settings.momentum):
        state = state._replace(anchor=None)  # An old state no longer has the same future.
    training, state = kind(problem, job, scale, planned), state.fitted_to(settings)
    if settings.patience is not None and not _has_same_validation(training, resume):
        # Scores on other rows say nothing about these, so patience starts again.
        best_score = state.best_score if state.best is not None else np.full(1, np.inf)
        state = state._replace(best_score=best_score, best_epoch=state.epoch)
    return training, state


def _has_same_validation(training: Training, run: Run) -> bool:
    """Whether the run's last weights score on the validation rows as its history says they did."""
    data, history_names = training.validation, run.history.dtype.names or ()
    if data is None or "val_loss" not in history_names or not len(run.history):
        return False
    scored = run.state._replace(best=None).kept
    metrics = training.engines.at(run.epochs - 1).measure(scored[None], data)[0, 0]
    return bool(np.isclose(Scores.of(metrics, data).loss, run.history["val_loss"][-1], 1e-5, 0))


def _check_same_layers(model: Model, run: Run) -> None:
    forms = [form_of(neuron) for neuron in neurons_of(model)]
    if len(forms) != len(run.layers):
        raise ValueError(
            f"cannot resume: the run has {counted(len(run.layers), 'layer')}, "
            f"the model {len(forms)}"
        )
    for number, (form, trained) in enumerate(zip(forms, run.layers, strict=True), 1):
        place = "the neuron" if len(forms) == 1 else f"layer {number}"
        for name, value in form.items():
            if value != trained[name]:
                raise ValueError(
                    f"cannot resume: the run has {name}={trained[name]!r}, {place} {value!r}"
                )


def final_scores(
    training: Training, state: State, stop: Array
) -> tuple[str, Scores, Scores | None]:
    """Why the run stopped, and how the weights it returns do on training and validation rows."""
    stop, metrics, held_out = training.finish(state.kept, stop, int(state.epoch[0]))
    validation = None
    if held_out is not None and training.validation is not None:
        validation = Scores.of(held_out[0], training.validation)
    return STOPS[stop[0]], Scores.of(metrics[0], training.job.data), validation


def make_run(
    problem: Problem,
    training: Training,
    state: State,
    stop: str,
    rows: Array,
    scores: Scores | None,
    validation: Scores | None,
) -> Run:
    return Run(
        stop=stop,
        settings=problem.settings,
        history=rows,
        scores=scores,
        validation=validation,
        backend=training.engines.at(max(int(state.epoch[0]) - 1, 0)).name,
        layers=[form_of(neuron) for neuron in neurons_of(problem.model)],
        state=state,
        initial=training.job.initial,
        scale=training.scale,
        planned=training.planned,
    )


def _history_of(training: Training, segment: Segment, epochs: int) -> Array:
    """The rows of the history for the first `epochs` of a segment."""
    last = int(segment.state.epoch[0])
    columns = {"epoch": np.arange(last - epochs + 1, last + 1)}
    columns |= history.named_metrics(segment.metrics[:epochs, 0], training.job.data)
    if segment.validation is not None:
        columns |= history.validation_columns(segment.validation[:epochs, 0], training.validation)
    columns |= history.weight_columns(training.job.layers, segment.params[:epochs, 0])
    return history.as_records(columns)
