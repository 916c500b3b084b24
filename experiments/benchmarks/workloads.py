"""The networks that the benchmarks time, and our study of each."""

import tempfile
import time
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import layers

import nlrelu_tf as nl
from nlrelu_tf.networks.catalogue import NETWORKS


@dataclass(frozen=True)
class Workload:
    """A network at its paper's batch size, on random pixels.

    `steps` is the length of one timed stretch. `like` names a smaller relative whose Keras setting serves.
    """

    network: str
    steps: int
    batch_size: int = 100
    optimizer: str = "adam"
    like: str | None = None

    @property
    def source(self) -> Any:
        return {"own-cnn": own_cnn, "own-separable": own_separable}.get(self.network, self.network)

    def dataset(self, examples: int) -> nl.Dataset:
        shape = NETWORKS[self.network].input_shape if self.network in NETWORKS else (40, 40, 3)
        held = max(20, examples // 5)
        x = np.random.default_rng(0).integers(0, 256, (examples + 2 * held, *shape), np.uint8)
        (x, x_val, x_test), (y, y_val, y_test) = (np.split(a, [examples, -held]) for a in (x, np.arange(len(x)) % 10))
        return nl.Dataset.from_arrays(x, y, x_test, y_test, x_val=x_val, y_val=y_val)


WORKLOADS = [
    Workload("mlp", 1000, 50, "sgd"),
    Workload("simplecnn", 6),
    Workload("lenet5", 12),
    *(Workload(name, 4) for name in ("own-cnn", "own-separable")),
    *(Workload(name, 1) for name in ("alexnet", "vgg11")),
    Workload("resnet50", 1, 128),
    *(Workload(name, 1, like="vgg11") for name in ("vgg16", "vgg19")),
    *(Workload(name, 1, 128, like="resnet50") for name in ("resnet101", "resnet152", "resnet200")),
]


def our_study(workload: Workload, seeds: int, epochs: int, precision: str = "float32") -> tuple[pd.DataFrame, float]:
    """The runs, and the seconds that the whole call took."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        study = nl.compare(
            workload.source,
            workload.dataset(workload.steps * workload.batch_size),
            ["nlrelu:0.9"],
            seeds,
            baseline="nlrelu:0.9",
            epochs=epochs,
            batch_size=workload.batch_size,
            optimizer=workload.optimizer,
            learning_rate=0.01 if workload.optimizer == "sgd" else 1e-4,
            precision=precision,
            out=folder,
            verbose=False,
        )
        return study.runs, time.perf_counter() - began


def own_cnn(convolution: Any = layers.Conv2D) -> keras.Model:
    """A user's model, of a shape that nothing was tuned for."""
    x = inputs = keras.Input((40, 40, 3))
    x = layers.Conv2D(24, 3, activation="relu")(x)
    for filters in (48, 96, 144):
        x = layers.MaxPooling2D()(
            layers.ReLU()(layers.BatchNormalization()(convolution(filters, 3, padding="same")(x)))
        )
    return keras.Model(inputs, layers.Dense(10)(layers.Dropout(0.3)(layers.GlobalAveragePooling2D()(x))))


def own_separable() -> keras.Model:
    """The same with layers that XLA can't run quickly on a CPU."""
    return own_cnn(layers.SeparableConv2D)
