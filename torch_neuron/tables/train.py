"""`train_table`: from a file to a model, with figures from rows that training did not see."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from torch_neuron.checks import counted
from torch_neuron.settings import NAMES, Settings
from torch_neuron.tables import advice, defaults, held_out
from torch_neuron.tables.dataset import Dataset, Encoded, load_dataset
from torch_neuron.tables.defaults import Recipe
from torch_neuron.tables.evaluation import Evaluation
from torch_neuron.tables.files import files_of
from torch_neuron.tables.model import TableModel
from torch_neuron.tables.options import OPTIONS, READING, check_options, take
from torch_neuron.tables.precision import float32_changes
from torch_neuron.tables.predictor import Predictor
from torch_neuron.tables.requests import check_same_model, name_for_log
from torch_neuron.tensors import as_device, check_dtype
from torch_neuron.training.defaults import without_diverging
from torch_neuron.training.fit import fit
from torch_neuron.training.log_folders import check_log_name
from torch_neuron.training.run import DivergenceError, Interrupted, Run


class TableInterrupted(Interrupted):
    """Ctrl-C during `train_table`. `model` can be saved, used and resumed."""

    def __init__(self, model: TableModel) -> None:
        super().__init__(model.run)
        self.model = model


class TableDiverged(DivergenceError):
    """Divergence during `train_table`, with its advice in the terms of the command line."""

    def __init__(self, run: Run, advice: str = "") -> None:
        super().__init__(run)
        self.advice = advice

    def __str__(self) -> str:
        epoch = self.run.epochs + 1
        return f"Diverged in epoch {epoch:,}: the weights grow without bound. {self.advice}"


def train_table(
    data: Any,
    target: str | int | None = None,
    *,
    holdout: float | None = None,
    folds: int | None = None,
    validation: Any = None,
    resume: TableModel | None = None,
    log_dir: str | PathLike[str] | None = None,
    log_name: str | None = None,
    progress: bool = True,
    **options: Any,
) -> TableModel:
    """Train on all rows of a file, data in memory or a `load_dataset`, to predict `target`.

    `target` is a column's name or its number from 1, by default the last. Further models are
    trained alike and scored on rows that they did not see: on each of `folds` folds, or on a share
    `holdout`. By default 40 to 2,000 rows get 5 folds, and more rows a share of 0.2.

    `validation` is another table, scored after each epoch. `resume` continues a model for `epochs`
    more; by default for those that an interruption left, or else for as many again.

    `options` are the flags of `torch-neuron train`: the file's layout, the columns' roles, the
    form of the neuron or network, and the settings of `fit`.

    >>> gate = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "and": ["off", "off", "off", "on"]}
    >>> train_table(gate).predict({"b": [1, 0], "a": [1, 1]}).values.tolist()
    ['on', 'off']
    """
    options = check_options(options)
    held_out.check_choice(holdout, folds)
    if "patience" in options and validation is None:
        raise ValueError("--patience watches the rows of another table, so it needs --validation")
    check_log_name(log_name, log_dir)

    def log_for(files: list[Path], given: dict[str, Any]) -> dict[str, Any]:
        if log_dir is None:
            return {}
        return {"log_dir": log_dir, "log_name": log_name or name_for_log(files, given)}

    if resume is not None:
        if isinstance(data, Dataset):
            raise ValueError("a resumed model reads the table its own way; give the table itself")
        if holdout or folds:
            raise ValueError("a resumed model has learned from all rows, so none can be held out")
        log = log_for(files_of(data), options)
        trainer = _Trainer(files_of(data), validation, take(options, READING), log, progress)
        return _logged(_resumed(trainer, data, resume, target, options))

    dataset = load_dataset(data, target, **take(options, OPTIONS))
    log = log_for(dataset.files, dataset.options | options)
    trainer = _Trainer(dataset.files, validation, asdict(dataset.reading), log, progress)
    folds = held_out.count_folds(dataset, holdout, folds)
    return _logged(_new(trainer, dataset, holdout, folds, options))


def _logged(model: TableModel) -> TableModel:
    """The model, after its report has joined the log of its run, if there is one."""
    if model.run.log_dir is not None:
        try:
            from torch_neuron.tables.board import log_report

            log_report(model.run.log_dir, model)
        except KeyboardInterrupt:
            raise TableInterrupted(model) from None
    return model


@dataclass
class _Trainer:
    """What all the training runs of one call share."""

    files: list[Path]
    validation: Any
    reading: dict[str, Any]
    log: dict[str, Any]  # The `log_dir` and `log_name` of the model that is kept.
    progress: bool
    has_default_lr: bool = False

    def fit(
        self, model: Predictor, rows: Encoded, recipe: Recipe, notes: list[str], **more: Any
    ) -> Run:
        validation = None
        if self.validation is not None:
            # The table is read for the first model and kept for the others.
            self.validation = model.read(self.validation, **self.reading)
            other, other_notes = model.encode(self.validation)
            validation = other.inputs, defaults.targets_for(recipe.neuron, other)
            notes += other_notes

        def attempt(settings: Settings) -> Run:
            return fit(
                recipe.neuron,
                rows.inputs,
                recipe.targets,
                validation=validation,
                sample_weight=recipe.sample_weight,
                progress=self.progress,
                **more,
                **asdict(settings),
            )

        try:
            if self.has_default_lr:
                return without_diverging(recipe.neuron, recipe.settings, attempt)
            return attempt(recipe.settings)
        except DivergenceError as error:
            raise TableDiverged(
                error.run, advice.after_divergence(model, rows, error.run)
            ) from None

    def train(
        self,
        model: Predictor,
        rows: Encoded,
        recipe: Recipe,
        class_weight: Any,
        notes: list[str],
        resume: Run | None = None,
    ) -> TableModel:
        """Train the model that is to be kept, and score it on its own rows."""
        sources = self.files + files_of(self.validation)

        def trained(run: Run) -> TableModel:
            return TableModel(
                model.encoding,
                model.target,
                model.missing,
                model.neuron,
                run,
                notes=notes,
                sources=sources,
                class_weight=_as_stored(class_weight, rows),
            )

        try:
            result = trained(self.fit(model, rows, recipe, notes, resume=resume, **self.log))
        except Interrupted as stop:
            if stop.run.epochs == (resume.epochs if resume else 0):
                # Nothing was learned, so there is no model that should take a good one's place.
                raise KeyboardInterrupt from None
            raise TableInterrupted(trained(stop.run)) from None
        try:
            figures = Evaluation.of(result.outcomes(rows), rows.target.labels)
            return replace(result, training=figures, needs_float64=float32_changes(result, rows))
        except KeyboardInterrupt:
            raise TableInterrupted(result) from None


def _new(
    trainer: _Trainer,
    dataset: Dataset,
    holdout: float | None,
    folds: int | None,
    options: dict[str, Any],
) -> TableModel:
    dtype = defaults.precision(dataset, options.pop("dtype", None), options.get("device"))
    trainer = replace(trainer, has_default_lr=options.get("lr") is None)
    rows = dataset.encode(dtype)
    recipe = defaults.recipe(rows, **options)
    untrained = Predictor(rows.encoding, rows.target, dataset.reading.missing, recipe.neuron)
    notes = list(dataset.table.notes)

    with ThreadPoolExecutor(1) as thread:  # It encodes a split while the first model trains.
        splits = thread.submit(
            held_out.splits, dataset, holdout, folds, recipe.settings.seed, dtype
        )
        # All rows train first, so that whenever Ctrl-C comes, there is a model worth keeping.
        model = trainer.train(untrained, rows, recipe, options.get("class_weight"), notes)
        try:
            return _tested(trainer, model, splits.result(), options)
        except KeyboardInterrupt:
            raise TableInterrupted(model) from None
        except (ValueError, ArithmeticError, LookupError, MemoryError) as error:
            # The model is finished, and a failure of its test must not cost it.
            cause = str(error) or "there was not enough memory"
            note = f"There are no held-out figures, as training without those rows failed: {cause}"
            return replace(model, notes=[*model.notes, note])


def _tested(
    trainer: _Trainer, model: TableModel, splits: Iterable[held_out.Split], options: dict[str, Any]
) -> TableModel:
    """The model with the figures of others that are trained like it, each without some rows."""
    settings = model.run.settings
    if settings.keep != "best" and settings.patience is None:
        trainer = replace(trainer, validation=None)  # It would not change their weights.

    parts = []
    stopped_short = 0
    for training, test in splits:
        recipe = held_out.recipe_like(settings, training, len(test.targets), options)
        other = Predictor(training.encoding, training.target, model.missing, recipe.neuron)
        if advice.is_short_of_minimum(trainer.fit(other, training, recipe, [])):
            stopped_short += 1
        parts.append(other.outcomes(test))
    if not parts:
        return model

    notes = list(model.notes)
    if stopped_short and not advice.is_short_of_minimum(model.run):
        notes.append(f"{counted(stopped_short, 'held-out model')} stopped short of the minimum.")
    if len(parts) == 1:
        figures = Evaluation.of(parts[0], model.target.labels)
    else:
        figures = Evaluation.of_folds(parts, model.target.labels)
    return replace(model, held_out=figures, notes=notes)


def _resumed(
    trainer: _Trainer,
    data: Any,
    model: TableModel,
    target: str | int | None,
    options: dict[str, Any],
) -> TableModel:
    device = as_device(options.pop("device", None))
    class_weight = options.pop("class_weight", model.class_weight)
    given = take(options, NAMES)
    check_same_model(model, target, options)

    run, neuron = model.run, deepcopy(model.neuron)
    if device is not None:
        check_dtype(model.layers[0].weight.dtype, device)
        neuron.to(device)
    rows, notes = model.encode(data, weighted=True, **trainer.reading)
    notes.append("No rows are held out: a resumed model has already learned from them.")
    earlier = run.settings
    if earlier.patience is not None and trainer.validation is None:
        notes.append("Without --validation, the model's --patience does not apply.")
        earlier = replace(earlier, patience=None)
    recipe = defaults.continued(neuron, rows, earlier, class_weight=class_weight, **given)
    same_optimizer = recipe.settings.optimizer == run.settings.optimizer
    if run.stop == "interrupted" and same_optimizer and "epochs" not in given:
        epochs_left = max(run.planned - run.epochs, 0)
        recipe = recipe._replace(settings=replace(recipe.settings, epochs=epochs_left))
    untrained = Predictor(model.encoding, model.target, model.missing, neuron)
    return trainer.train(untrained, rows, recipe, class_weight, notes, run)


def _as_stored(class_weight: Any, rows: Encoded) -> str | dict[str, float] | None:
    """Class weights as a model file holds them, under the text of each label."""
    if not isinstance(class_weight, Mapping):
        return None if class_weight is None else str(class_weight)
    return {label: float(weight) for label, weight in rows.target.by_label(class_weight).items()}
