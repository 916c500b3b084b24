"""NLReLU, f(x) = ln(β·max(0, x) + 1), for TensorFlow and Keras.

Each name loads on first use. The layers register with Keras as soon as both packages are imported, in either order.
"""

import importlib
from typing import TYPE_CHECKING, Any

import wrapt

from nlrelu_tf.errors import InputError

if TYPE_CHECKING:
    from nlrelu_tf.activations.function import nlrelu
    from nlrelu_tf.activations.layer import NLReLU
    from nlrelu_tf.analysis.diagnostics import diagnose
    from nlrelu_tf.data.dataset import Dataset
    from nlrelu_tf.data.sources import load_dataset
    from nlrelu_tf.models.classes import load_classes
    from nlrelu_tf.models.replacement import replace_activations
    from nlrelu_tf.networks.catalogue import build_model
    from nlrelu_tf.papers.loading import load_study
    from nlrelu_tf.papers.reproduce import reproduce
    from nlrelu_tf.reports.diagnostic_figure import plot_diagnostics
    from nlrelu_tf.studies.beta_study import BetaStudy
    from nlrelu_tf.studies.compare import compare, train
    from nlrelu_tf.studies.estimate import DryRun
    from nlrelu_tf.studies.hypermodel import NLReLUHyperModel
    from nlrelu_tf.studies.study import Study
    from nlrelu_tf.studies.tune import tune_beta

__version__ = "0.2.0"

__all__ = [
    "BetaStudy",
    "Dataset",
    "DryRun",
    "InputError",
    "NLReLU",
    "NLReLUHyperModel",
    "Study",
    "__version__",
    "build_model",
    "compare",
    "diagnose",
    "load_classes",
    "load_dataset",
    "load_study",
    "nlrelu",
    "plot_diagnostics",
    "replace_activations",
    "reproduce",
    "train",
    "tune_beta",
]

_MODULES = {
    "BetaStudy": "studies.beta_study",
    "Dataset": "data.dataset",
    "DryRun": "studies.estimate",
    "NLReLU": "activations.layer",
    "NLReLUHyperModel": "studies.hypermodel",
    "Study": "studies.study",
    "build_model": "networks.catalogue",
    "compare": "studies.compare",
    "diagnose": "analysis.diagnostics",
    "load_classes": "models.classes",
    "load_dataset": "data.sources",
    "load_study": "papers.loading",
    "nlrelu": "activations.function",
    "plot_diagnostics": "reports.diagnostic_figure",
    "replace_activations": "models.replacement",
    "reproduce": "papers.reproduce",
    "train": "studies.compare",
    "tune_beta": "studies.tune",
}
_NEED_TENSORFLOW = {"NLReLUHyperModel", "compare", "diagnose", "reproduce", "train", "tune_beta"}
# These define all that a saved model may hold.
_REGISTERING_MODULES = (
    "activations.function",
    "activations.layer",
    "activations.prelu",
    "models.placing",
    "networks.response_normalization",
)


def _register_layers(keras: Any) -> None:
    for module in _REGISTERING_MODULES:
        importlib.import_module(f"{__name__}.{module}")


def _require_tensorflow(name: str) -> None:
    import keras

    if keras.backend.backend() != "tensorflow":
        raise ImportError(
            f"nlrelu_tf.{name} needs the TensorFlow backend of Keras: set KERAS_BACKEND=tensorflow before importing "
            f"Keras. A model saved as .keras on any backend loads there. Received: backend={keras.backend.backend()!r}"
        )


def _load(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _NEED_TENSORFLOW:
        _require_tensorflow(name)
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)


# A type checker that saw this would accept any misspelt name.
if not TYPE_CHECKING:
    __getattr__ = _load

wrapt.register_post_import_hook(_register_layers, "keras")
