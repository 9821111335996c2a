"""Works out where a resumed run goes on from, under settings and data that may be new."""

import numpy as np

from torch_neuron.checks import counted
from torch_neuron.layers import learnable
from torch_neuron.network import Model, neurons_of
from torch_neuron.training.divergence import starting_scale
from torch_neuron.training.history import Scores
from torch_neuron.training.loop import Training
from torch_neuron.training.problem import Problem, make_job
from torch_neuron.training.run import Run, form_of
from torch_neuron.training.state import State


def resumed(kind: type[Training], problem: Problem, run: Run) -> tuple[Training, State]:
    """The training that continues `run`, and the state that it starts from."""
    _check_same_layers(problem.model, run)
    settings, earlier = problem.settings, run.settings
    job = make_job(problem, run.initial)
    # The run's own scale covers its start. New targets can only widen it.
    scale = np.maximum(run.scale, starting_scale(job, np.zeros_like(run.initial)))

    planned = run.epochs + settings.epochs
    if settings.optimizer == earlier.optimizer:
        planned = max(planned, run.planned)
        has_momentum = learnable(job.layers) & (settings.momentum > 0)
        state = run.state._replace(change=np.where(has_momentum, run.state.change, 0))
    else:
        # The new optimizer starts from the weights that the old one returned.
        state = State.new(run.state.kept, settings)
        state = state._replace(epoch=run.state.epoch, best_score=None)
    if settings.lr != earlier.lr or settings.momentum != earlier.momentum:
        # An old state no longer has the same future, so to meet it again would prove no cycle.
        state = state._replace(anchor=None)
    state = state.fitted_to(settings)

    training = kind(problem, job, scale, planned)
    if settings.patience is not None and not _has_same_validation(training, run):
        # Scores on other rows say nothing about these, so patience starts again.
        best_score = state.best_score if state.best is not None else np.full(1, np.inf)
        state = state._replace(best_score=best_score, best_epoch=state.epoch)
    return training, state


def _has_same_validation(training: Training, run: Run) -> bool:
    """Whether the run's last weights score on the validation rows as its history says they did."""
    data = training.validation
    if data is None or "val_loss" not in (run.history.dtype.names or ()) or not len(run.history):
        return False
    last_scored = run.state._replace(best=None).kept
    metrics = training.engines.at(run.epochs - 1).measure(last_scored[None], data)[0, 0]
    loss = Scores.of(metrics, data).loss
    return bool(np.isclose(loss, run.history["val_loss"][-1], rtol=1e-5, atol=0))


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
