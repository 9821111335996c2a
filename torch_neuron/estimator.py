"""scikit-learn's interface: thin layers over `fit`."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from torch_neuron import checks
from torch_neuron.activations import ACTIVATIONS
from torch_neuron.network import output_z
from torch_neuron.neuron import Neuron
from torch_neuron.settings import NAMES, Settings
from torch_neuron.tensors import Array
from torch_neuron.training.fit import fit
from torch_neuron.training.run import Run

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
except ModuleNotFoundError as error:
    error.add_note('The estimators need scikit-learn: pip install "scikit-learn>=1.6"')
    raise
from sklearn.utils import check_random_state, compute_class_weight
from sklearn.utils.extmath import row_norms
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

UPDATES = 30_000  # what epochs=None aims at, within the next two
FEWEST_EPOCHS, MOST_EPOCHS = 5, 200
SAMPLE = 10_000  # rows that give the typical ‖x‖²
FLOATS = [np.float64, np.float32]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """What both estimators share. Parameters named as in `Settings` go to `fit`."""

    neuron_: Neuron
    run_: Run

    def _keep(self, parameters: dict[str, Any]) -> None:
        for name in self._get_param_names():
            setattr(self, name, parameters[name])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "run_")

    def _checked(self, x: Any, y: Any, first: bool, **options: Any) -> tuple[Any, Array]:
        # `fit` finds NaN cells in a pass that it makes anyway.
        options |= {"accept_sparse": "csr", "dtype": FLOATS, "ensure_all_finite": False}
        x, y = validate_data(self, x, y, reset=first, **options)
        return x, y

    def _train(
        self,
        x: Any,
        targets: Array,
        weight: Any,
        neuron: Neuron | None,
        once: bool,
        rule: str | None,
    ) -> None:
        """Train a new `neuron`, or else carry on with the fitted one, for one epoch if `once`."""
        settings = {name: value for name, value in self.get_params().items() if name in NAMES}
        settings["rule"] = rule
        if once or self.epochs is None:
            enough = min(max(math.ceil(UPDATES / x.shape[0]), FEWEST_EPOCHS), MOST_EPOCHS)
            settings["epochs"] = 1 if once else enough
        resume = self.run_ if neuron is None else None
        if resume is not None and weight is not None and not weight.any():
            return  # one batch of a stream may hold no row that counts
        if resume is None:
            seed = self.random_state
            whole = isinstance(seed, int | np.integer)
            settings["seed"] = seed if whole else check_random_state(seed).randint(2**31)
        neuron = self.neuron_ if neuron is None else neuron
        if self.lr is None:
            lr = self._stable_lr(
                x, weight, math.isfinite(neuron.formulas.high) and rule != "adaline"
            )
            settings["lr"] = lr if resume is None else min(lr, resume.settings.lr)
        run = fit(
            neuron, x, targets, sample_weight=weight, resume=resume, progress=False, **settings
        )
        if once:  # or each call of a long stream would copy a longer history
            run = replace(run, history=run.history[-1000:])
        self.neuron_, self.run_, self.n_iter_ = neuron, run, run.epochs
        self.coef_ = neuron.weight.numpy(force=True).copy()
        bias = torch.zeros_like(neuron.weight[:, 0]) if neuron.bias is None else neuron.bias
        self.intercept_ = bias.numpy(force=True).copy()

    def _stable_lr(self, x: Any, weight: Array | None, bounded: bool) -> float:
        """A step that does not overshoot: on any row if δ is unbounded, else on a typical one."""
        every = slice(None, None, -(-x.shape[0] // SAMPLE) if bounded else 1)
        with np.errstate(all="ignore"):
            squares = row_norms(x[every] if every.step > 1 else x, squared=True) + bool(self.bias)
            squares = squares if weight is None else squares * weight[every]
            size = float(squares.mean() if bounded else squares.max())
        size += Settings(weight_decay=self.weight_decay).weight_decay
        # Data that leaves no usable size is all zeros, or is about to be refused by `fit`.
        return (1 - Settings(momentum=self.momentum).momentum) / (
            size if 0 < size < math.inf else 1
        )

    def _new_neuron(self, x: Any, outputs: int, activation: str) -> Neuron:
        dtype = torch.float32 if x.dtype == np.float32 else torch.float64
        bias = 0 if checks.flag("bias", self.bias) else None
        zeros = np.zeros((outputs, x.shape[1]))
        return Neuron.from_weights(zeros, bias, activation, dtype=dtype, device=self.device)

    def _net(self, x: Any) -> Array:
        check_is_fitted(self)
        x = validate_data(self, x, reset=False, accept_sparse="csr", dtype=FLOATS)
        return output_z(self.neuron_, x).numpy(force=True)


def _row_weights(values: Any, rows: int) -> Array | None:
    if values is None:
        return None
    weights = check_array(values, ensure_2d=False, dtype=FLOATS, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {rows} row(s)")
    return np.asarray(weights)


class NeuronClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """One neuron for two classes, or one for each class, from zero weights.

    By default it is an averaged logistic neuron. `lr=None` and `epochs=None` are chosen from the
    data; `random_state` is `fit`'s seed. The fitted `neuron_` and its `run_` are at hand.

    >>> NeuronClassifier().fit([[-2], [-1], [1], [2]], ["no", "no", "yes", "yes"]).predict([[3]])
    array(['yes'], dtype='<U3')
    """

    def __init__(
        self,
        activation: str = "sigmoid",
        *,
        rule: str | None = None,
        method: str = "manual",
        lr: float | None = None,
        momentum: float = 0.0,
        epochs: int | None = None,
        batch_size: int | None = 1,
        shuffle: bool = True,
        weight_decay: float = 0.0,
        margin: float = 0.0,
        keep: str = "average",
        goal: float | None = None,
        goal_on: str = "loss",
        bias: bool = True,
        class_weight: Any = None,
        backend: str = "auto",
        device: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._learn(X, y, sample_weight, None, first=True, once=False)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One more epoch on these rows. The first call must list all `classes`."""
        first = not self.__sklearn_is_fitted__()
        if first and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        if (
            not first
            and classes is not None
            and not np.array_equal(unique_labels(classes), self.classes_)
        ):
            raise ValueError(
                f"classes={classes!r} is not the same as on the first call: {self.classes_!r}"
            )
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight 'balanced' needs all rows; give partial_fit a dict instead"
            )
        return self._learn(X, y, sample_weight, classes, first, once=True)

    def _learn(self, x: Any, y: Any, weight: Any, given: Any, first: bool, once: bool) -> Self:
        x, y = self._checked(x, y, first)
        if y.dtype.kind not in "biu":  # those are classes for sure, and the check is slow
            check_classification_targets(y)
        classes = np.unique(y if given is None else given) if first else self.classes_
        if len(classes) < 2:
            raise ValueError("a classifier needs at least two classes, but y has 1 class")
        if once and len(unseen := np.setdiff1d(y, classes)):
            raise ValueError(f"y has the label {unseen.tolist()[0]!r}, which is not in classes")
        activation = ACTIVATIONS[checks.choice("activation", self.activation, ACTIVATIONS)]
        if activation.name == "relu":
            raise ValueError("a relu neuron cannot leave zero weights, where its slope is 0")
        index = (
            (y == classes[1]).astype(np.int8) if len(classes) == 2 else np.searchsorted(classes, y)
        )
        weight = _row_weights(weight, len(y))
        if self.class_weight is not None:
            by_class = compute_class_weight(self.class_weight, classes=classes, y=y)[index]
            weight = by_class if weight is None else by_class * weight

        outputs = 1 if len(classes) == 2 else len(classes)
        targets = 2 * index - 1 if outputs == 1 and activation.low < 0 else index
        neuron = self._new_neuron(x, outputs, activation.name) if first else None
        rule = self.rule or ("logistic" if activation.name == "sigmoid" else None)
        self._train(x, targets, weight, neuron, once, rule)
        self.classes_: Array = classes
        return self

    def decision_function(self, X: Any) -> Array:
        """The net input: (rows,) for two classes, positive for the second; else (rows, classes)."""
        net = self._net(X)
        return net if net.shape[1] > 1 else net[:, 0]

    def predict(self, X: Any) -> Array:
        net = self.decision_function(X)
        return np.asarray(self.classes_[net.argmax(1) if net.ndim > 1 else (net > 0).astype(int)])

    @available_if(lambda self: self.activation == "sigmoid")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Each class's sigmoid output; with more than two classes, scaled to sum to 1."""
        net = torch.from_numpy(self.decision_function(X))
        if net.ndim == 1:
            return torch.stack([-net, net], 1).sigmoid_().numpy()
        return torch.nn.functional.logsigmoid(net).softmax(1).numpy()


class NeuronRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A linear neuron for each target, trained by the adaline rule from zero weights.

    The parameters are those of `NeuronClassifier`.

    >>> line = NeuronRegressor(keep="last").fit([[0], [1], [2]], [1, 3, 5])
    >>> line.coef_.round(6), line.intercept_.round(6)
    (array([2.]), array([1.]))
    """

    def __init__(
        self,
        *,
        method: str = "manual",
        lr: float | None = None,
        momentum: float = 0.0,
        epochs: int | None = None,
        batch_size: int | None = 1,
        shuffle: bool = True,
        weight_decay: float = 0.0,
        keep: str = "average",
        goal: float | None = None,
        goal_on: str = "loss",
        bias: bool = True,
        backend: str = "auto",
        device: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._learn(X, y, sample_weight, first=True, once=False)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One more epoch on these rows."""
        return self._learn(X, y, sample_weight, not self.__sklearn_is_fitted__(), once=True)

    def _learn(self, x: Any, y: Any, weight: Any, first: bool, once: bool) -> Self:
        x, y = self._checked(x, y, first, y_numeric=True, multi_output=True)
        targets = y.reshape(len(y), -1)
        neuron = self._new_neuron(x, targets.shape[1], "identity") if first else None
        self._train(x, targets, _row_weights(weight, len(y)), neuron, once, "adaline")
        if y.ndim == 1:
            self.coef_ = self.coef_.ravel()
        return self

    def predict(self, X: Any) -> Array:
        return self._net(X).reshape(-1, *self.coef_.shape[:-1])
