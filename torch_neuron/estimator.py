"""scikit-learn's interface to `fit`, with the defaults that tables have."""

import copy
import warnings
from typing import Any, Self

import numpy as np
import torch

from torch_neuron import checks
from torch_neuron.activations import Activation
from torch_neuron.network import Model, neurons_of, output_z, params_of, set_params
from torch_neuron.neuron import Neuron
from torch_neuron.settings import NAMES
from torch_neuron.tensors import Array, finite_tensor, is_sparse
from torch_neuron.training import defaults
from torch_neuron.training.learner import Learned, learn, learn_once
from torch_neuron.training.run import Run
from torch_neuron.training.sgd_defaults import Rows

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
except ModuleNotFoundError as error:
    error.add_note('The estimators need scikit-learn: pip install "scikit-learn>=1.6"')
    raise
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, is_multilabel, unique_labels
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

FLOATS = [np.float64, np.float32]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """What both estimators share. Parameters named as in `Settings` go to `fit`."""

    neuron_: Model
    run_: Run

    def _keep(self, parameters: dict[str, Any]) -> None:
        """Store each argument of `__init__` under its own name, as scikit-learn requires."""
        for name, value in parameters.items():
            if name != "self":
                setattr(self, name, value)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "run_")

    def _checked(self, x: Any, y: Any, first: bool, **options: Any) -> tuple[Any, Array]:
        # `fit` finds NaN cells in a pass that it makes anyway.
        options |= {"accept_sparse": "csr", "dtype": FLOATS, "ensure_all_finite": False}
        if first and _needs_no_conversion(x, y) and not hasattr(self, "feature_names_in_"):
            self.n_features_in_ = x.shape[1]
            return x, y
        x, y = validate_data(self, x, y, reset=first, multi_output=True, **options)
        if not first:
            x = x.astype(self._params.dtype, copy=False)
        return x, y.toarray() if is_sparse(y) else y

    def _given(self) -> dict[str, Any]:
        """The settings that the user has given."""
        own = {name: getattr(self, name, None) for name in NAMES}
        given = defaults.unsaid_removed({n: value for n, value in own.items() if value is not None})
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        return given | {"seed": seed}

    def _train(self, rows: Rows, outputs: int, activation: str, once: bool) -> None:
        """Train afresh, or else from the present weights. `once` is one epoch of a stream."""
        if rows.sample_weight is not None and not rows.sample_weight.any():
            if once and self.__sklearn_is_fitted__():
                return  # One batch of a stream may hold no row that counts.
            raise ValueError("sample_weight is zero for every row")
        given = self._given()
        form = {"hidden": self.hidden, "hidden_activation": self.hidden_activation}
        form |= {"bias": self.bias, "device": self.device}
        model = defaults.new_model(rows, outputs, activation, given["seed"], **form)
        goes_on = (once or checks.flag("warm_start", self.warm_start)) and self._copy_into(model)
        if once:
            # Momentum and the average belong to the run's own weights, not to any that were set.
            is_unchanged = np.array_equal(params_of(model), getattr(self, "_params", ()))
            earlier = self._learned if goes_on and is_unchanged else None
            learned = learn_once(model, rows, given, not goes_on, earlier)
        else:
            learned = learn(model, rows, given, not goes_on)
        self._publish(model, learned)

        run = learned.run
        if run.settings.optimizer == "lbfgs" and run.stop not in ("converged", "plateau"):
            warnings.warn(f"{run.verdict} {run.advice}", ConvergenceWarning, stacklevel=4)

    def _publish(self, model: Model, learned: Learned) -> None:
        self.neuron_, self.run_, self.n_iter_ = model, learned.run, learned.run.epochs
        self._learned, self._params = learned, params_of(model)
        for name in {"coef_", "intercept_"} & set(vars(self)):
            delattr(self, name)
        if isinstance(model, Neuron):
            matrix = self._params.reshape(model.out_features, -1)
            self.coef_, self.intercept_ = matrix[:, :-1].copy(), matrix[:, -1].copy()

    def _copy_into(self, model: Model) -> bool:
        """Give `model` the present weights, and say whether there are any."""
        if isinstance(model, Neuron) and hasattr(self, "coef_"):
            set_params(model, self._coefficients(model))
            return True
        if not self.__sklearn_is_fitted__():
            return False
        have, need = ([tuple(n.weight.shape) for n in neurons_of(m)] for m in (self.neuron_, model))
        if have != need:
            raise ValueError(f"cannot go on from layers of shapes {have} to layers of {need}")
        set_params(model, params_of(self.neuron_))
        return True

    def _coefficients(self, neuron: Neuron) -> Array:
        """`coef_` and `intercept_` as flat parameters. The user may have set them."""
        w = np.atleast_2d(finite_tensor("coef_", self.coef_).numpy())
        b = finite_tensor("intercept_", getattr(self, "intercept_", 0.0)).numpy().reshape(-1, 1)
        if w.shape != neuron.weight.shape or len(b) not in (1, len(w)):
            raise ValueError(
                f"coef_ has shape {w.shape} and intercept_ {len(b)} value(s), but this data needs "
                f"{tuple(neuron.weight.shape)} and {neuron.out_features}"
            )
        return np.hstack([w, np.broadcast_to(b, (len(w), 1))]).ravel()

    def _z(self, x: Any) -> Array:
        check_is_fitted(self)
        x = validate_data(self, x, reset=False, accept_sparse="csr", dtype=FLOATS, order="C")
        model = self.neuron_
        if isinstance(model, Neuron):
            params = self._coefficients(model)
            if not np.array_equal(params, params_of(model)):
                model = copy.deepcopy(model)
                set_params(model, params)
        if not is_sparse(x):
            x = torch.from_dlpack(x).to(neurons_of(model)[0].weight.device)  # type: ignore[attr-defined]
        return output_z(model, x).numpy(force=True)


def _needs_no_conversion(x: Any, y: Any) -> bool:
    """Whether both are plain arrays that fit. Checking a small one takes as long as training."""
    if type(x) is not np.ndarray or type(y) is not np.ndarray or x.dtype not in FLOATS:
        return False
    return x.ndim == 2 and x.size > 0 and y.shape == x.shape[:1] and y.dtype.kind in "biu"


def _row_weights(values: Any, rows: int) -> Array | None:
    if values is None:
        return None
    weights = check_array(values, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {rows} row(s)")
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative in row {weights.argmin()} (counting from 0)")
    return np.asarray(weights)


class NeuronClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Logistic regression by default, or a network with `hidden` layers of those sizes.

    The columns may be in any units. A setting that is None is chosen from the data, and
    `random_state` is `fit`'s seed. The fitted `neuron_` and its `run_` are at hand.

    >>> NeuronClassifier().fit([[-2], [-1], [1], [2]], ["no", "no", "yes", "yes"]).predict([[3]])
    array(['yes'], dtype='<U3')
    """

    def __init__(
        self,
        activation: str | None = None,
        *,
        hidden: Any = (),
        hidden_activation: str | None = None,
        rule: str | None = None,
        method: str = "manual",
        optimizer: str = "auto",
        lr: float | None = None,
        momentum: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        shuffle: bool | None = None,
        weight_decay: float | None = None,
        margin: float = 0.0,
        keep: str | None = None,
        goal: float | None = None,
        goal_on: str = "loss",
        schedule: str | None = None,
        patience: int | None = None,
        bias: bool = True,
        class_weight: Any = None,
        warm_start: bool = False,
        backend: str | None = None,
        device: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`y` has a label for each row, or a column of 0 and 1 for each of several labels."""
        return self._learn(X, y, sample_weight, None, once=False)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One more epoch of SGD on these rows. The first call must list all `classes`."""
        if classes is not None:
            classes = unique_labels(classes)
        if self.__sklearn_is_fitted__():
            if classes is not None and not np.array_equal(classes, self.classes_):
                raise ValueError(
                    f"classes={classes!r} is not the same as on the first call: {self.classes_!r}"
                )
            classes = self.classes_
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        if isinstance(self.class_weight, str):
            raise ValueError(
                f"class_weight {self.class_weight!r} needs all rows; give partial_fit a dict"
            )
        return self._learn(X, y, sample_weight, classes, once=True)

    def _learn(self, x: Any, y: Any, weight: Any, classes: Array | None, once: bool) -> Self:
        is_fitted = self.__sklearn_is_fitted__()
        x, y = self._checked(x, y, first=not (is_fitted and (once or self.warm_start)))
        if y.ndim == 2 and not is_multilabel(y):
            y = column_or_1d(y, warn=True)
        weight = _row_weights(weight, len(y))
        if y.ndim == 2:
            if self.class_weight is not None:
                raise ValueError("class_weight needs one label a row; use sample_weight instead")
            classes, targets, outputs = np.arange(y.shape[1]), (y > 0).astype(np.int8), y.shape[1]
        else:
            classes, targets = _class_indices(y, classes)
            outputs = 1 if len(classes) == 2 else len(classes)
            weight = defaults.with_class_weights(
                self.class_weight, classes.tolist(), targets, weight
            )
        if is_fitted and self.warm_start and not np.array_equal(classes, self.classes_):
            raise ValueError(f"warm_start needs the classes of the last fit, {self.classes_!r}")

        chooses_one = y.ndim == 1 and outputs > 1
        activation = self._activation(chooses_one)
        if activation.has_ties and not activation.hard:
            raise ValueError(f"a {activation.name} output cannot name a class; try 'sigmoid'")
        if activation.low < 0 and not chooses_one:
            targets = 2 * targets - 1
        self._train(Rows(x, targets, weight, True, False), outputs, activation.name, once)
        self.classes_: Array = classes
        self._is_multi_label = y.ndim == 2
        return self

    def _activation(self, chooses_one: bool) -> Activation:
        rule = self.rule or ("margin" if self.margin else None)
        return defaults.activation_for(self.activation, rule, chooses_one)

    def decision_function(self, X: Any) -> Array:
        """z: (rows,) for two classes, positive for the second. Otherwise it is (rows, classes)."""
        z = self._z(X)
        return z if z.shape[1] > 1 else z[:, 0]

    def predict(self, X: Any) -> Array:
        z = self.decision_function(X)
        if self._is_multi_label:
            return (z > 0).astype(int)
        return np.asarray(self.classes_[z.argmax(1) if z.ndim > 1 else (z > 0).astype(int)])

    def _has_probabilities(self) -> bool:
        return self._activation(chooses_one=False).probability

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`. It keeps its digits where that rounds to 0."""
        z = torch.from_numpy(self.decision_function(X))
        if neurons_of(self.neuron_)[-1].formulas.joint:
            return z.log_softmax(1).numpy()
        if z.ndim == 1:
            z = torch.stack([-z, z], 1)
        log_y = torch.nn.functional.logsigmoid(z)
        return (log_y if self._is_multi_label else log_y.log_softmax(1)).numpy()

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """The probability of each class. A row's sum to 1, unless it may have several labels."""
        return np.asarray(np.exp(self.predict_log_proba(X)))


def _class_indices(y: Array, classes: Array | None) -> tuple[Array, Array]:
    """The classes, from `y` unless they are given, and the place of each label among them."""
    if y.dtype.kind not in "biu":  # Those are classes for sure, and the check is slow.
        check_classification_targets(y)
    if classes is None:
        classes = _distinct(y)
    elif len(unseen := np.setdiff1d(y, classes)):
        raise ValueError(f"y has the label {unseen.tolist()[0]!r}, which is not in classes")
    if len(classes) < 2:
        raise ValueError("a classifier needs at least two classes, but y has 1 class")
    if len(classes) == 2:
        return classes, (y == classes[1]).astype(np.int8)
    return classes, np.searchsorted(classes, y)


def _distinct(y: Array) -> Array:
    """The labels in order. Counting small whole numbers is much quicker than sorting them."""
    if y.dtype.kind == "i" and y.min() >= 0 and y.max() <= len(y):
        return np.flatnonzero(np.bincount(y)).astype(y.dtype)
    return np.unique(y)


class NeuronRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Least squares by default, or a network with `hidden` layers of those sizes.

    The parameters are those of `NeuronClassifier`.

    >>> line = NeuronRegressor().fit([[0], [1], [2]], [1, 3, 5])
    >>> line.coef_.round(6), line.intercept_.round(6)
    (array([2.]), array([1.]))
    """

    def __init__(
        self,
        *,
        hidden: Any = (),
        hidden_activation: str | None = None,
        method: str = "manual",
        optimizer: str = "auto",
        lr: float | None = None,
        momentum: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        shuffle: bool | None = None,
        weight_decay: float | None = None,
        keep: str | None = None,
        goal: float | None = None,
        goal_on: str = "loss",
        schedule: str | None = None,
        patience: int | None = None,
        bias: bool = True,
        warm_start: bool = False,
        backend: str | None = None,
        device: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._learn(X, y, sample_weight, once=False)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One more epoch of SGD on these rows."""
        return self._learn(X, y, sample_weight, once=True)

    def _learn(self, x: Any, y: Any, weight: Any, once: bool) -> Self:
        is_fitted = self.__sklearn_is_fitted__()
        first = not (is_fitted and (once or self.warm_start))
        x, y = self._checked(x, y, first, y_numeric=True)
        weight = _row_weights(weight, len(y))
        targets = y.reshape(len(y), -1)
        rows = Rows(x, targets, weight, False, False)
        self._train(rows, targets.shape[1], "identity", once)
        self._target_shape = y.shape[1:]
        if hasattr(self, "coef_"):
            self.coef_ = self.coef_.reshape(*self._target_shape, -1)
        return self

    def predict(self, X: Any) -> Array:
        return self._z(X).reshape(-1, *self._target_shape)
