"""What both estimators share: their checks, their training and their coefficients."""

import copy
import warnings
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from torch_neuron import checks
from torch_neuron.checks import counted
from torch_neuron.engines.precision import full_precision
from torch_neuron.network import Model, neurons_of, output_z, params_of, set_params
from torch_neuron.neuron import Neuron
from torch_neuron.settings import NAMES
from torch_neuron.tensors import Array, finite_tensor, is_sparse
from torch_neuron.training import defaults
from torch_neuron.training.learner import Learned, learn, learn_once
from torch_neuron.training.run import Run
from torch_neuron.training.sgd_defaults import Rows

FLOATS = [np.float64, np.float32]


class Estimator(BaseEstimator):  # type: ignore[misc]
    """Parameters named as in `Settings` go to `fit`."""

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
        # Here a `batch_size` of None is left to the default too, and does not mean all rows.
        own = {name: value for name, value in own.items() if value is not None}
        given = defaults.unsaid_removed(own)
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
        may_go_on = once or checks.flag("warm_start", self.warm_start)
        goes_on = may_go_on and self._copy_into(model)
        if once:
            # Momentum and the average belong to the run's own weights, not to any that were set.
            is_unchanged = np.array_equal(params_of(model), getattr(self, "_params", ()))
            earlier = self._learned if goes_on and is_unchanged else None
            learned = learn_once(model, rows, given, is_new=not goes_on, earlier=earlier)
        else:
            learned = learn(model, rows, given, is_new=not goes_on)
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
        have, need = _shapes(self.neuron_), _shapes(model)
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
                f"coef_ has shape {w.shape} and intercept_ {counted(len(b), 'value')}, but this "
                f"data needs {tuple(neuron.weight.shape)} and {neuron.out_features}"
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
        weight = neurons_of(model)[0].weight
        if not is_sparse(x):
            x = torch.from_dlpack(x).to(weight)  # type: ignore[attr-defined]
        with full_precision(weight.device):
            return output_z(model, x).numpy(force=True)


def _shapes(model: Model) -> list[tuple[int, int]]:
    return [(neuron.out_features, neuron.in_features) for neuron in neurons_of(model)]


def _needs_no_conversion(x: Any, y: Any) -> bool:
    """Whether both are plain arrays that fit. Checking a small one takes as long as training."""
    if type(x) is not np.ndarray or type(y) is not np.ndarray or x.dtype not in FLOATS:
        return False
    return x.ndim == 2 and x.size > 0 and y.shape == x.shape[:1] and y.dtype.kind in "biu"


def row_weights(values: Any, rows: int) -> Array | None:
    if values is None:
        return None
    weights = check_array(values, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but the data has {counted(rows, 'row')}"
        )
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative in row {weights.argmin()} (counting from 0)")
    return np.asarray(weights)
