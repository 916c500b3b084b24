"""What goes into a training run, and what comes out."""

import hashlib
from dataclasses import dataclass, fields, replace
from functools import cached_property

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.data.dataset import HOLDOUT
from nlrelu_tf.networks.sources import Network

# Raise this when a change alters what a spec computes, so that old and new results never pool.
RESULTS_VERSION = 1

PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")
METRICS = ("train_loss", "train_accuracy", "val_loss", "val_accuracy", "test_loss", "test_accuracy")
CURVE_COLUMNS = ("step", "epoch", "train_loss", "train_accuracy", "val_loss", "val_accuracy")


@dataclass(frozen=True)
class RunSpec:
    """Everything that determines one training run.

    Attributes:
        data: The data set's fingerprint.
        loss: `"logits"`, or `"unguarded"` for the bare logarithm of the softmax.
        folds, fold: The validation split, as in `Dataset.partition`.
        diagnose: Whether to measure the trained model's activations too.
    """

    network: Network
    data: str
    activation: Activation
    seed: int
    steps: int
    batch_size: int
    learning_rate: float
    optimizer: str = "adam"
    precision: str = "float32"
    loss: str = "logits"
    folds: int = HOLDOUT
    fold: int = 0
    diagnose: bool = False

    @cached_property
    def key(self) -> str:
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        values["network"] = self.network.identity
        values["activation"] = (self.activation.name, self.activation.beta, self.activation.identity)
        return hashlib.sha256(repr((RESULTS_VERSION, values)).encode()).hexdigest()[:24]

    @cached_property
    def program(self) -> str:
        """Equal for runs that can share one compiled step."""
        activation = Activation("nlrelu", 1.0) if self.activation.name == "nlrelu" else self.activation
        return replace(self, activation=activation, seed=0, steps=0, learning_rate=0, folds=0, fold=0).key
