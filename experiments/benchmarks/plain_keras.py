"""The baseline: the same networks with `log(β·relu(x) + 1)`, trained by Keras's `fit`.

Each measurement runs in a process of its own, since TensorFlow fixes its threads and kernels when it starts.
"""

import os
import time
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import nlrelu_tf as nl
from experiments.benchmarks.workloads import Workload
from nlrelu_tf.networks.catalogue import NETWORKS


def plain_nlrelu(x: tf.Tensor) -> tf.Tensor:
    return tf.math.log(0.9 * tf.nn.relu(x) + 1)


def compiled_model(workload: Workload, jit_compile: bool, steps_per_execution: int, seed: int = 0) -> keras.Model:
    if workload.network in NETWORKS:
        model = nl.build_model(workload.network, plain_nlrelu, seed=seed)
    else:
        model = nl.replace_activations(workload.source(), plain_nlrelu, verbose=False)
    optimizer = keras.optimizers.SGD(0.01) if workload.optimizer == "sgd" else keras.optimizers.Adam(1e-4, epsilon=1e-8)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(
        optimizer, loss, metrics=["accuracy"], jit_compile=jit_compile, steps_per_execution=steps_per_execution
    )
    return model


def pin(core: int) -> None:
    os.sched_setaffinity(0, {core})
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)


class _EpochTimer(keras.callbacks.Callback):
    """Gives up on a setting once it is clearly slower than the best so far."""

    def __init__(self, give_up_above: float):
        self.seconds: list[float] = []
        self._give_up_above = give_up_above

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._began = time.perf_counter()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.seconds.append(time.perf_counter() - self._began)
        self.model.stop_training = epoch > 0 and self.seconds[-1] > self._give_up_above


def time_fit(workload: Workload, jit_compile: bool, steps_per_execution: int, best: float) -> tuple[float, float]:
    """Seconds a step (the median of three stretches), and the seconds to build and compile."""
    data, began = workload.dataset(workload.steps * workload.batch_size), time.perf_counter()
    size, timer = workload.steps * workload.batch_size, _EpochTimer(1.2 * best * workload.steps)
    model = compiled_model(workload, jit_compile, steps_per_execution)
    model.fit(data.x[:size] / np.float32(255), data.y[:size], workload.batch_size, 4, verbose=0, callbacks=[timer])
    stretch = float(np.median(timer.seconds[1:]))
    return stretch / workload.steps, time.perf_counter() - began - sum(timer.seconds[1:]) - stretch


def fit_study(workload: Workload, jit_compile: bool, steps_per_execution: int, seeds: int, epochs: int) -> None:
    """The runs of a study one after another, each with a validation curve and the final metrics."""
    size = workload.steps * workload.batch_size
    data = workload.dataset(size)
    x, x_test = data.x / np.float32(255), data.x_test / np.float32(255)
    splits = [(x[:size], data.y[:size]), (x[size:], data.y[size:]), (x_test, data.y_test)]
    for seed in range(seeds):
        model = compiled_model(workload, jit_compile, steps_per_execution, seed)
        model.fit(
            *splits[0], workload.batch_size, epochs, verbose=0, validation_data=splits[1], validation_batch_size=1000
        )
        for split in splits:
            model.evaluate(*split, batch_size=1000, verbose=0)
