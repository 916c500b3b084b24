"""What a model is asked to predict."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

TASKS = ("classification", "multilabel", "regression")
# Whatever else a compiled loss defines, such as an autoencoder, segmentation or several outputs.
CUSTOM = "custom"
_CLEAR_GAIN = 0.02
_SMALLEST_SHARE = 1e-7


@dataclass(frozen=True)
class Task:
    """
    Attributes:
        name: One of TASKS, or CUSTOM.
        outputs: The width of the model's output. One unit may stand for the second of two classes.
        one_hot: Whether the loss takes classes as one-hot rows.
        probabilities: Whether a classifier outputs probabilities, and not logits.
        imbalanced: Whether accuracy would say little, since one class has most of the examples.
        flat_output: Whether a lone unit's output has no axis but the batch's.
    """

    name: str
    outputs: int = 1
    one_hot: bool = False
    probabilities: bool = False
    imbalanced: bool = False
    flat_output: bool = False

    def __str__(self) -> str:
        return {
            "classification": f"classification into {max(self.outputs, 2)} classes",
            "multilabel": f"classification with {self.outputs} labels",
            CUSTOM: "what the loss defines",
        }.get(self.name, self.name)

    @property
    def metric(self) -> str:
        """What is judged unless the user says."""
        if self.name == "classification":
            return "accuracy" if not self.imbalanced else "auc" if self.outputs <= 2 else "balanced_accuracy"
        return {"multilabel": "auc", "regression": "rmse", CUSTOM: "loss"}[self.name]

    def loss(self) -> keras.Loss:
        if self.name == "regression":
            return keras.losses.MeanSquaredError()
        if self.name == "multilabel" or self.outputs == 1:
            return keras.losses.BinaryCrossentropy(from_logits=not self.probabilities)
        return keras.losses.SparseCategoricalCrossentropy(from_logits=not self.probabilities)

    def keras_metrics(self) -> list[keras.Metric]:
        """What a model is compiled with if it comes without a loss."""
        if self.name == "regression":
            return [keras.metrics.RootMeanSquaredError("rmse")]
        if self.name == CUSTOM:
            return []
        if self.name == "multilabel" or self.outputs == 1:
            return [keras.metrics.BinaryAccuracy("accuracy", threshold=0.5 if self.probabilities else 0.0)]
        return [
            (keras.metrics.CategoricalAccuracy if self.one_hot else keras.metrics.SparseCategoricalAccuracy)("accuracy")
        ]

    def targets(self, y: Any) -> Any:
        """A batch of the data's targets, in the form that the loss takes."""
        if self.name == "classification" and self.outputs == 1:
            # Code of the user's own would broadcast any other shape against the output, or refuse the type.
            return ops.cast(ops.reshape(y, (-1,) if self.flat_output else (-1, 1)), "float32")
        return ops.one_hot(y, self.outputs) if self.one_hot else y

    def predictions(self, outputs: Any) -> np.ndarray:
        """A batch of the model's outputs, in the form that the metrics take."""
        values = np.asarray(outputs, float)
        if self.probabilities or self.name not in ("classification", "multilabel"):
            return values
        if self.name == "multilabel" or self.outputs == 1:
            return np.exp(-np.logaddexp(0, -values))
        return np.exp(values - np.logaddexp.reduce(values, axis=1, keepdims=True))

    def clearly_beats(self, score: float, constant: float, higher_is_better: bool) -> bool:
        """Whether a run has learned anything, given what a constant prediction scores."""
        if higher_is_better:
            return score > constant + min(_CLEAR_GAIN, 0.2 * abs(constant), 0.2 * abs(1 - constant))
        return score < constant - _CLEAR_GAIN * abs(constant)


def holds_classes(y: np.ndarray, shape: tuple[Any, ...]) -> bool:
    """Whether targets number the entries of the last axis of an output, whose `shape` has no batch axis."""
    width, per_position = shape[-1] if shape else 1, y.ndim == len(shape) or y.shape[-1] == 1
    return bool(width and width > 1 and per_position and y.min() >= 0 and (y % 1 == 0).all())


def constant_output(y: np.ndarray, shape: tuple[Any, ...], from_logits: bool) -> np.ndarray:
    """The output that suits the targets `y` best without a look at the inputs: their mean, or the classes' shares."""
    if holds_classes(y, shape):
        shares = np.bincount(y.ravel().astype(int), minlength=shape[-1])[: shape[-1]] / y.size
        return np.log(np.maximum(shares, _SMALLEST_SHARE)) if from_logits else shares
    mean = y.mean(0, dtype=float)
    mean = mean.reshape(shape) if None not in shape and mean.size == np.prod(shape) else mean.mean()
    if not from_logits:
        return mean
    mean = np.clip(mean, _SMALLEST_SHARE, 1 - _SMALLEST_SHARE)
    return np.log(mean / (1 - mean))
