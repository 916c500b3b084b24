"""The layer against the plain formula and ReLU. Run it on an idle machine; it takes about two minutes.

python -m experiments.benchmarks.layer
"""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import nlrelu_tf as nl
from experiments.benchmarks.plain_keras import plain_nlrelu
from experiments.benchmarks.workloads import own_cnn

FUNCTIONS: dict[str, Any] = {"nlrelu": partial(nl.nlrelu, beta=0.9), "plain": plain_nlrelu, "relu": tf.nn.relu}
MODES: dict[str, Any] = {"eager": lambda f: f, "graph": tf.function, "XLA": partial(tf.function, jit_compile=True)}


def median_seconds(calls: dict[str, Callable[[], Any]], rounds: int, warm_up: int = 4) -> dict[str, float]:
    """Takes turns, so that a slow moment hits every contender."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(warm_up + rounds):
        for name, call in calls.items():
            began = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - began)
    return {name: float(np.median(values[warm_up:])) for name, values in seconds.items()}


def forward_and_backward(function: Any, x: tf.Tensor, upstream: tf.Tensor) -> Any:
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return y, tape.gradient(y, x, upstream)


def print_row(case: str, seconds: dict[str, float]) -> None:
    times = " | ".join(f"{1e3 * seconds[name]:.3g}" for name in FUNCTIONS)
    ratios = f"{seconds['plain'] / seconds['nlrelu']:.2f}× | {seconds['nlrelu'] / seconds['relu']:.2f}×"
    print(f"| {case} | {times} | {ratios} |", flush=True)


def changing_shapes(function: Any) -> Callable[[], None]:
    traced = tf.function(partial(forward_and_backward, function), input_signature=[tf.TensorSpec([None, 1024])] * 2)
    rows = iter(range(200, 10_000))

    def hundred_new_shapes() -> None:
        for _ in range(100):
            x = tf.ones((next(rows), 1024))
            traced(x, x)

    return hundred_new_shapes


def dense_model() -> keras.Model:
    return keras.Sequential([keras.Input((784,)), *(layers.Dense(n, "relu") for n in (512, 256)), layers.Dense(10)])


def fitting(build: Callable[[], keras.Model], activation: Any, examples: int) -> Callable[[], Any]:
    model = nl.replace_activations(build(), activation, verbose=False)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    x = np.random.default_rng(0).random((examples, *model.input_shape[1:]), np.float32)
    return partial(model.fit, x, np.arange(examples) % 10, batch_size=100, verbose=0)


def main() -> None:
    print("| Case | NLReLU, ms | Plain formula, ms | ReLU, ms | Speed against plain | Time against ReLU |")
    print("|---|---|---|---|---|---|")
    for shape, rounds in (((5000, 1000), 40), ((32, 64), 1000)):
        x, upstream = tf.random.normal(shape), tf.random.normal(shape)
        for mode, wrap in MODES.items():
            calls = {
                name: partial(wrap(partial(forward_and_backward, f)), x, upstream) for name, f in FUNCTIONS.items()
            }
            print_row(f"{np.prod(shape):,} floats, {mode}", median_seconds(dict(calls), rounds))
    print_row(
        "100 new shapes, graph", median_seconds({name: changing_shapes(f) for name, f in FUNCTIONS.items()}, 2, 0)
    )
    activations = {"nlrelu": "nlrelu:0.9", "plain": plain_nlrelu, "relu": "relu"}
    for case, build, examples in (("an MLP", dense_model, 10_000), ("a CNN", own_cnn, 300)):
        print_row(
            f"`fit` of {case}",
            median_seconds({name: fitting(build, a, examples) for name, a in activations.items()}, 11, 2),
        )
    script = "import time, keras; t = time.perf_counter(); import nlrelu_tf; print(time.perf_counter() - t)"
    added = float(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    print(f"\nImporting nlrelu_tf adds {added:.3f} s to importing Keras.")


if __name__ == "__main__":
    main()
