"""`fit` trains one neuron; `measure` scores one."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from torch_neuron.neuron import Neuron
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array
from torch_neuron.training import plan
from torch_neuron.training.loop import Stretch, Training
from torch_neuron.training.plan import Problem
from torch_neuron.training.progress import progress_bar
from torch_neuron.training.run import (
    DivergenceError,
    Interrupted,
    Run,
    Scores,
    as_records,
    continued,
    figures,
    validation_figures,
    weight_columns,
)
from torch_neuron.training.state import State, kept
from torch_neuron.training.stopping import GOING, STOPS, start_scale

ONLY = np.zeros(1, np.int64)  # a fit is a sweep's trial 0
Watcher = Callable[[Array, Array], None]  # of some epochs' history, and the weights after each


def fit(
    neuron: Neuron,
    inputs: Any,
    targets: Any = None,
    *,
    validation: tuple[Any, Any] | None = None,
    sample_weight: Any = None,
    log_dir: str | PathLike[str] | None = None,
    resume: Run | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train `neuron` in place, on its device and in its dtype, and return the record of the run.

        dw = lr·δ·x        change = dw + momentum·(previous change)        w = w + change

    `inputs` is (n, in). `targets` is (n,) or (n, out) values, or for several outputs (n,) class
    indices. `settings` are the fields of `Settings`. `validation` is a pair (inputs, targets) to
    score after each epoch. With `log_dir` the run is logged for TensorBoard, in a new folder
    inside it. `resume` continues a run for `epochs` more, under its settings unless given anew.

    Bad input raises `ValueError` before any weight changes. Divergence raises `DivergenceError`
    and Ctrl-C raises `Interrupted`; both carry the run.

    >>> neuron = Neuron.from_weights([0.4, -0.1])
    >>> fit(neuron, [[1, 1]], [1], lr=0.45, momentum=0.9, goal=0.001, goal_on="delta").epochs
    15
    """
    if resume is not None and not isinstance(resume, Run):
        raise ValueError(f"resume must be the Run that fit returned, not {type(resume).__name__}")
    chosen = (Settings() if resume is None else resume.settings).changed(**settings)
    problem = plan.pose(neuron, inputs, targets, chosen, validation, sample_weight)
    run = train(problem, resume, log_dir, progress)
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
    neuron: Neuron,
    inputs: Any,
    targets: Any = None,
    *,
    rule: str | None = None,
    margin: float = 0.0,
) -> Scores:
    """The loss, worst error, worst δ and accuracy of `neuron` as it is."""
    problem = plan.pose(neuron, inputs, targets, Settings(rule=rule, margin=margin))
    weights, grid = plan.weights_of(neuron)[None], plan.grid_of(problem.settings)
    band = plan.tie_band(problem, weights, np.zeros(1))
    if neuron.tie_band is not None and neuron.tie_band.any():
        band = neuron.tie_band.numpy(force=True)[None]
    engine = plan.Engines(plan.make_job(problem, grid, band), problem.settings).at(0)
    return Scores.of(engine.measure(ONLY, weights[None], problem.data)[0, 0], problem.data)


def train(
    problem: Problem,
    resume: Run | None = None,
    log_dir: str | PathLike[str] | None = None,
    progress: bool = True,
    watch: Watcher | None = None,
    label: str | None = None,
) -> Run:
    """`fit` on a checked problem. Divergence is returned as a stop like any other."""
    training, state = begin(problem, resume)
    first = int(state.epoch[0])
    parts: list[Array] = []
    with ExitStack() as stack:
        board = None
        if log_dir is not None:
            from torch_neuron.training.board import Board

            label = label or f"{problem.settings.rule}-{problem.settings.method}"
            board = stack.enter_context(Board(log_dir, label, first))
        show = stack.enter_context(progress_bar("epochs", problem.settings.epochs, progress))

        def conclude(state: State, stop: Array, scores: Scores | None, held: Scores | None) -> Run:
            history = np.concatenate(parts)[: state.epoch[0] - first]
            if resume is not None:
                history = continued(resume.history, history)
            band, settings = training.job.band, problem.settings
            backend = training.engines.at(max(int(state.epoch[0]) - 1, 0)).name
            form, scale = form_of(problem.neuron), training.judge.scale
            run = Run(
                STOPS[stop[0]], settings, history, scores, held, backend, form, state, band, scale
            )
            if board is None:
                return run
            board.finish(run)
            return replace(run, log_dir=board.folder)

        try:
            for stretch in training.run(ONLY, state):
                done = int(stretch.state.epoch[0] - state.epoch[0])
                rows, weights = _history(problem, stretch, done), stretch.weights[:done, 0]
                parts.append(rows)
                state = stretch.state  # last, so that Ctrl-C finds history for all of it
                for watcher in (watch, None if board is None else board.add):
                    if watcher is not None and done:
                        watcher(rows, weights)
                show(int(state.epoch[0]) - first)
            stop, tally, held = training.finish(
                ONLY, kept(state), stretch.stop, int(state.epoch[0])
            )
            data, held_out = problem.data, problem.validation
            validation = None if held is None or held_out is None else Scores.of(held[0], held_out)
            return conclude(state, stop, Scores.of(tally[0], data), validation)
        except KeyboardInterrupt:
            if not parts:
                raise
            raise Interrupted(conclude(state, np.array([GOING]), None, None)) from None
        finally:  # even a full disk under the log must not cost the training done
            if parts:
                plan.set_weights(problem.neuron, kept(state)[0], training.job.band[0])


def form_of(neuron: Neuron) -> dict[str, Any]:
    """What a neuron must share with a run in order to continue it."""
    names = "in_features", "out_features", "activation", "threshold", "fire_at_threshold", "gain"
    form = {name: getattr(neuron, name) for name in names}
    return form | {
        "bias": neuron.bias is not None,
        "dtype": str(neuron.weight.dtype).removeprefix("torch."),
    }


def begin(problem: Problem, resume: Run | None = None) -> tuple[Training, State]:
    """The training of one neuron and the state that it starts from."""
    settings, start = problem.settings, plan.weights_of(problem.neuron)[None]
    grid = plan.grid_of(settings)
    if resume is None:
        job = plan.make_job(problem, grid, plan.tie_band(problem, start, grid["lr"]))
        return Training(problem, job, start_scale(problem, start)), State.new(start, settings.keep)

    for name, value in form_of(problem.neuron).items():
        if value != resume.form[name]:
            raise ValueError(
                f"cannot resume: the run has {name}={resume.form[name]!r}, the neuron {value!r}"
            )
    # The run's own bounds cover its start; new data or a higher lr can only widen them.
    zero = np.zeros_like(start)
    job = plan.make_job(
        problem, grid, np.maximum(resume.band, plan.tie_band(problem, zero, grid["lr"]))
    )
    scale = np.maximum(resume.scale, start_scale(problem, zero))
    factor = _memory_unit(resume.settings) / _memory_unit(settings) * (settings.momentum > 0)
    memory = (resume.state.memory * factor * plan.learnable(problem.neuron)).astype(start.dtype)
    anchor = resume.state.anchor if factor == 1 or not settings.momentum else None
    state = resume.state._replace(memory=memory, anchor=anchor).keeping(settings.keep)
    return Training(problem, job, scale), state


def _memory_unit(settings: Settings) -> float:
    """The change that a unit of momentum memory stands for: SGD keeps −lr outside its buffer."""
    return -settings.lr if settings.method == "autograd" else 1.0


def _history(problem: Problem, stretch: Stretch, epochs: int) -> Array:
    last, held = int(stretch.state.epoch[0]), stretch.validation
    return as_records(
        {"epoch": np.arange(last - epochs + 1, last + 1)}
        | figures(stretch.tally[:epochs, 0], problem.data)
        | validation_figures(None if held is None else held[:epochs, 0], problem.validation)
        | weight_columns(stretch.weights[:epochs, 0], problem.neuron.bias is not None)
    )
