"""`NeuronClassifier`: labels in, and labels and probabilities out."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, is_multilabel, unique_labels
from sklearn.utils.validation import column_or_1d
from torch.nn.functional import logsigmoid

from torch_neuron.activations import Activation
from torch_neuron.estimator.base import Estimator, row_weights
from torch_neuron.network import neurons_of
from torch_neuron.prediction import log_probabilities
from torch_neuron.tensors import Array
from torch_neuron.training import defaults
from torch_neuron.training.sgd_defaults import Rows


class NeuronClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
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
        weight = row_weights(weight, len(y))
        if y.ndim == 2:
            if self.class_weight is not None:
                raise ValueError("class_weight needs one label a row; use sample_weight instead")
            outputs = y.shape[1]
            classes = np.arange(outputs)
            targets = (y > 0).astype(np.int8)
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
        rows = Rows(x, targets, weight, classifies=True, standardised=False)
        self._train(rows, outputs, activation.name, once)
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
        indices = z.argmax(1) if z.ndim > 1 else (z > 0).astype(int)
        return np.asarray(self.classes_[indices])

    def _has_probabilities(self) -> bool:
        return self._activation(chooses_one=False).probability

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`. It keeps its digits where that rounds to 0."""
        z = torch.from_numpy(self._z(X))
        if self._is_multi_label:
            return logsigmoid(z).numpy()
        return log_probabilities(neurons_of(self.neuron_)[-1], z).numpy()

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """The probability of each class. They sum to 1, unless a row may have several labels."""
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
