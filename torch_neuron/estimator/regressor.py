"""`NeuronRegressor`: one target or several."""

from typing import Any, Self

from sklearn.base import RegressorMixin

from torch_neuron.estimator.base import Estimator, row_weights
from torch_neuron.tensors import Array
from torch_neuron.training.sgd_defaults import Rows


class NeuronRegressor(RegressorMixin, Estimator):  # type: ignore[misc]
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
        weight = row_weights(weight, len(y))
        targets = y.reshape(len(y), -1)
        rows = Rows(x, targets, weight, classifies=False, standardised=False)
        self._train(rows, targets.shape[1], "identity", once)
        self._target_shape = y.shape[1:]
        if hasattr(self, "coef_"):
            self.coef_ = self.coef_.reshape(*self._target_shape, -1)
        return self

    def predict(self, X: Any) -> Array:
        return self._z(X).reshape(-1, *self._target_shape)
