"""scikit-learn's interface to `fit`, with the defaults that tables have."""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note('The estimators need scikit-learn: pip install "scikit-learn>=1.6"')
    raise

from torch_neuron.estimator.classifier import NeuronClassifier
from torch_neuron.estimator.regressor import NeuronRegressor

__all__ = ["NeuronClassifier", "NeuronRegressor"]
