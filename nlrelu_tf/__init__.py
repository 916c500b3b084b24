"""NLReLU, f(x) = ln(β·max(0, x) + 1), for TensorFlow and Keras.

Importing the package registers the layer and the function with Keras. Everything else loads on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

_NEEDS_TENSORFLOW = "nlrelu_tf needs the TensorFlow backend of Keras: set KERAS_BACKEND=tensorflow before importing it."
try:
    import keras
except ImportError as error:  # Keras was told to use a backend that isn't installed.
    raise ImportError(f"{_NEEDS_TENSORFLOW} Importing Keras failed: {error}") from error
if keras.backend.backend() != "tensorflow":
    raise ImportError(f"{_NEEDS_TENSORFLOW} Received: backend={keras.backend.backend()!r}")

# These two hold the other layers that a saved model may contain.
import nlrelu_tf.activations.prelu
import nlrelu_tf.networks.response_normalization  # noqa: F401
from nlrelu_tf.activations.function import nlrelu
from nlrelu_tf.activations.layer import NLReLU

if TYPE_CHECKING:
    from nlrelu_tf.analysis.diagnostics import diagnose
    from nlrelu_tf.data.dataset import Dataset
    from nlrelu_tf.data.sources import load_dataset
    from nlrelu_tf.models.replacement import replace_activations
    from nlrelu_tf.networks.catalogue import build_model
    from nlrelu_tf.papers.loading import load_study
    from nlrelu_tf.papers.reproduce import reproduce
    from nlrelu_tf.reports.diagnostic_figure import plot_diagnostics
    from nlrelu_tf.studies.compare import compare, train
    from nlrelu_tf.studies.hypermodel import NLReLUHyperModel
    from nlrelu_tf.studies.study import Study
    from nlrelu_tf.studies.tune import tune_beta

_LAZY = {
    "Dataset": "data.dataset",
    "NLReLUHyperModel": "studies.hypermodel",
    "Study": "studies.study",
    "build_model": "networks.catalogue",
    "compare": "studies.compare",
    "diagnose": "analysis.diagnostics",
    "load_dataset": "data.sources",
    "load_study": "papers.loading",
    "plot_diagnostics": "reports.diagnostic_figure",
    "replace_activations": "models.replacement",
    "reproduce": "papers.reproduce",
    "train": "studies.compare",
    "tune_beta": "studies.tune",
}

__all__ = [
    "Dataset",
    "NLReLU",
    "NLReLUHyperModel",
    "Study",
    "build_model",
    "compare",
    "diagnose",
    "load_dataset",
    "load_study",
    "nlrelu",
    "plot_diagnostics",
    "replace_activations",
    "reproduce",
    "train",
    "tune_beta",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
