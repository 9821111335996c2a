"""`train_table`: from a file to a model, with figures from rows that training did not see."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from torch_neuron import checks
from torch_neuron.settings import NAMES
from torch_neuron.tables import defaults
from torch_neuron.tables.dataset import Dataset, Encoded, load_dataset
from torch_neuron.tables.defaults import Recipe
from torch_neuron.tables.evaluation import Evaluation
from torch_neuron.tables.model import TableModel
from torch_neuron.tables.options import OPTIONS, READING, take
from torch_neuron.tables.precision import float32_changes
from torch_neuron.tables.predictor import Predictor
from torch_neuron.tables.read import files_of
from torch_neuron.tables.table import find
from torch_neuron.tensors import as_device
from torch_neuron.training.fit import fit
from torch_neuron.training.run import Interrupted, Run


class TableInterrupted(Interrupted):
    """Ctrl-C during `train_table`. `model` can be saved, used and resumed."""

    def __init__(self, model: TableModel) -> None:
        super().__init__(model.run)
        self.model = model


def train_table(
    data: Any,
    target: str | int | None = None,
    *,
    holdout: float | None = None,
    validation: Any = None,
    resume: TableModel | None = None,
    log_dir: str | PathLike[str] | None = None,
    progress: bool = True,
    **options: Any,
) -> TableModel:
    """Train on all rows of a file, data in memory or a `load_dataset`, to predict `target`.

    `target` is a column's name or its number from 1, by default the last. A second neuron is
    trained without a share `holdout` of the rows and scored on them: 0.2, or 0 under 40 rows.
    `validation` is another table, scored after each epoch. `resume` continues a model for `epochs`
    more; by default for those that an interruption left, or else for as many again.

    `options` are the flags of `torch-neuron train`: the file's layout, the columns' roles, the
    options of `Neuron` and the settings of `fit`.

    >>> gate = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "and": ["off", "off", "off", "on"]}
    >>> train_table(gate).predict({"b": [1, 0], "a": [1, 1]}).values.tolist()
    ['on', 'off']
    """
    for name in options:
        checks.choice("option", name, (*OPTIONS, *defaults.NEURON_OPTIONS, "dtype", *NAMES))
    if holdout is not None:
        checks.number("holdout", holdout, least=0, below=1)
    if resume is not None:
        if isinstance(data, Dataset):
            raise ValueError("a resumed model reads the table its own way; give the table itself")
        if holdout:
            raise ValueError("a resumed model has learned from all rows, so none can be held out")
        job = _Job(files_of(data), validation, take(options, READING), log_dir, progress)
        return _resume(job, data, resume, target, options)

    dataset = load_dataset(data, target, **take(options, OPTIONS))
    job = _Job(dataset.files, validation, asdict(dataset.reading), log_dir, progress)
    dtype = defaults.precision(dataset, options.pop("dtype", None))
    with ThreadPoolExecutor(1) as helper:
        split = helper.submit(dataset.split, holdout, options.get("seed", 0), dtype)
        # All rows train first, so that whenever Ctrl-C comes, there is a model worth keeping.
        rows = dataset.encode(dtype)
        recipe = defaults.recipe(rows, **options)
        model = _train(job, rows, recipe, dataset.reading.missing, list(dataset.table.notes))
        try:
            return replace(model, held_out=_held_out(job, split.result(), model.missing, options))
        except KeyboardInterrupt:
            raise TableInterrupted(model) from None
        except (ValueError, ArithmeticError, MemoryError) as error:
            # The model is finished, and a failure of its test must not cost it.
            cause = str(error) or "there was not enough memory"
            note = f"There are no held-out figures, as training without those rows failed: {cause}"
            return replace(model, notes=[*model.notes, note])


class _Job(NamedTuple):
    files: list[Path]
    validation: Any
    reading: dict[str, Any]
    log_dir: str | PathLike[str] | None
    progress: bool

    def fit(
        self, reader: Predictor, rows: Encoded, recipe: Recipe, resume: Run | None, notes: list[str]
    ) -> Run:
        neuron, targets, settings, sample_weight = recipe
        validation = None
        if self.validation is not None:
            other, more = reader.encode(self.validation, **self.reading)
            validation = other.inputs, defaults.targets_for(neuron, other)
            notes += more
        return fit(
            neuron,
            rows.inputs,
            targets,
            validation=validation,
            sample_weight=sample_weight,
            log_dir=self.log_dir,
            resume=resume,
            progress=self.progress,
            **asdict(settings),
        )


def _train(
    job: _Job,
    rows: Encoded,
    recipe: Recipe,
    missing: Sequence[str],
    notes: list[str],
    resume: Run | None = None,
) -> TableModel:
    parts = rows.encoding, rows.target, missing, recipe.neuron
    earlier_epochs = resume.epochs if resume else 0
    paths = job.files + files_of(job.validation)
    try:
        run = job.fit(Predictor(*parts), rows, recipe, resume, notes)
    except Interrupted as stop:
        if stop.run.epochs == earlier_epochs:
            # Nothing was learned, so there is no model that should take a good one's place.
            raise KeyboardInterrupt from None
        model = TableModel(*parts, stop.run, notes=notes, sources=paths)
        raise TableInterrupted(model) from None
    model = TableModel(*parts, run, notes=notes, sources=paths)
    try:
        figures = Evaluation.of(model.outcomes(rows), rows.target.labels)
        return replace(model, training=figures, needs_float64=float32_changes(model, rows))
    except KeyboardInterrupt:
        raise TableInterrupted(model) from None


def _held_out(
    job: _Job,
    split: tuple[Encoded, Encoded] | None,
    missing: Sequence[str],
    options: dict[str, Any],
) -> Evaluation | None:
    if split is None:
        return None
    training, test = split
    recipe = defaults.recipe(training, **options)
    trial = Predictor(training.encoding, training.target, missing, recipe.neuron)
    job._replace(log_dir=None).fit(trial, training, recipe, None, [])
    return Evaluation.of(trial.outcomes(test), test.target.labels)


def _resume(
    job: _Job, data: Any, model: TableModel, target: str | int | None, options: dict[str, Any]
) -> TableModel:
    run, neuron = model.run, deepcopy(model.neuron)
    neuron.to(as_device(options.pop("device", None)) or model.layers[0].weight.device)
    names = [column.name for column in model.encoding.columns]
    if target is not None and find(names, target) != names.index(model.target.name):
        raise ValueError(f"the resumed model predicts {model.target.name!r}, not {target!r}")
    for name in [name for name in options if name not in NAMES]:
        if str(options.pop(name)).removeprefix("torch.") != str(run.layers[-1].get(name)):
            raise ValueError(f"a resumed model keeps its own columns and neuron; leave out {name}")
    left = run.planned - run.epochs if run.stop == "interrupted" else run.settings.epochs
    settings = run.settings.changed(**{"epochs": left} | options)
    rows, notes = model.encode(data, weighted=True, **job.reading)
    notes.append("No rows are held out: a resumed model has already learned from them.")
    return _train(job, rows, defaults.continued(neuron, rows, settings), model.missing, notes, run)
