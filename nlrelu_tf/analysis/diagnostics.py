"""What each activation of a model does to some data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from nlrelu_tf.activations.catalogue import is_activation_layer
from nlrelu_tf.activations.function import nlrelu
from nlrelu_tf.activations.layer import NLReLU
from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.data.targets import read_labels
from nlrelu_tf.errors import InputError, whole_number
from nlrelu_tf.models.heads import final_operation, to_logits
from nlrelu_tf.models.inspection import all_layers, call_in_graph, example_shape, is_graph, overriding, steps_of
from nlrelu_tf.models.user import outputs_probabilities, scales_its_inputs
from nlrelu_tf.training.feed import Feed

_ACTIVATION_OPERATIONS = (
    *("Relu", "ReLU", "Relu6", "LeakyRelu", "Elu", "Selu"),
    *("Gelu", "Silu", "Softplus", "Sigmoid", "Tanh"),
)
_NOT_HIDDEN_ACTIVATIONS = (keras.activations.linear, keras.activations.softmax, keras.activations.log_softmax)


@dataclass(frozen=True)
class _Call:
    name: str
    activation: Any
    inputs: tf.Tensor
    outputs: tf.Tensor


def diagnose(model: keras.Model, x: Any, y: Any = None, *, batch_size: int = 128) -> pd.DataFrame:
    """Measures each hidden activation of a model, in inference mode and in batches.

    Args:
        model: Any Keras model.
        x: Inputs as `model.predict` takes them, or a `Dataset`, whose test split is then scaled as in a study.
        y: A classifier's labels, as output numbers or one-hot rows. Without them there is no gradient.
        batch_size: Examples at a time. The results don't depend on it.

    Returns:
        A row per activation, in the order of use. A unit is an entry of the last axis, such as a channel.
        `dead_fraction` is the share of units that are 0 for every example; `sparsity` the share of values that are 0;
        `mean` (the bias shift) and `variance` are over all values; `variance_spread` is the standard deviation of
        `variance` across the rows; `gradient` is the root mean square of an example's loss gradient at the
        activation's input; `beta` is NLReLU's β, averaged over channels.
    """
    if not isinstance(model, keras.Model):
        raise InputError(f"Expected a keras.Model. Received: {type(model).__name__}")
    size = whole_number("batch_size", batch_size)
    prepare: Callable[[Any], Any] = lambda inputs: inputs  # noqa: E731
    if isinstance(x, Dataset):
        if is_graph(model):
            prepare = Feed.for_model(model.name, example_shape(model), scales_its_inputs(model), x)
        x, y = x.x_test, x.y_test
    x, count = _read_inputs(model, x)
    labels = np.zeros(count, np.int32) if y is None else _read_labels(y, count)
    are_probabilities = y is not None and is_graph(model) and outputs_probabilities(model)
    calls: list[_Call] = []

    def measure(inputs: Any, batch_labels: tf.Tensor) -> list[dict[str, tf.Tensor]]:
        with tf.GradientTape() as tape, _recording(model, tape) as recorded:
            outputs = call_in_graph(model, prepare(inputs))
            loss = None if y is None else _loss(outputs, batch_labels, are_probabilities, labels)
        heads = [final_operation(output) for output in outputs]
        calls[:] = [call for call in recorded if final_operation(call.outputs) not in heads]
        gradients = [None] * len(calls) if loss is None else tape.gradient(loss, [call.inputs for call in calls])
        return [_sums(call.outputs, gradient) for call, gradient in zip(calls, gradients, strict=True)]

    specs = keras.tree.map_structure(lambda array: tf.TensorSpec([None, *array.shape[1:]], array.dtype), x)
    try:
        traced = tf.function(measure, autograph=False).get_concrete_function(specs, tf.TensorSpec([None], tf.int32))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{model.name} can't take these inputs: {error}") from error
    if not calls:
        raise InputError(f"{model.name} has no hidden activation to measure.")
    totals = None
    for start in range(0, count, size):
        batch = keras.tree.map_structure(lambda array: tf.constant(array[start : start + size]), (x, labels))  # noqa: B023
        sums = [{name: value.numpy() for name, value in part.items()} for part in traced(*batch)]
        totals = sums if totals is None else keras.tree.map_structure(np.add, totals, sums)
    table = pd.DataFrame([_row(call, total) for call, total in zip(calls, totals or [], strict=True)])
    table.insert(table.columns.get_loc("variance") + 1, "variance_spread", table["variance"].std(ddof=0))
    return table


def _read_inputs(model: keras.Model, x: Any) -> tuple[Any, int]:
    several = isinstance(x, dict) or (isinstance(x, list | tuple) and all(hasattr(part, "shape") for part in x))
    several = several and (isinstance(x, dict) or not is_graph(model) or len(x) == len(model.inputs))
    x = keras.tree.map_structure(np.asarray, x) if several else np.asarray(x)
    arrays = keras.tree.flatten(x)
    lengths = {len(array) if array.ndim else 0 for array in arrays}
    if len(lengths) != 1 or 0 in lengths:
        raise InputError(f"x must hold examples, equally many for each input. Received: lengths {sorted(lengths)}")
    if any(array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all() for array in arrays):
        raise InputError("x holds NaN or infinity.")
    return x, lengths.pop()


def _read_labels(y: Any, count: int) -> np.ndarray:
    labels = read_labels(y, "y")
    if len(labels) != count:
        raise InputError(f"x has {count:,} examples but y has {len(labels):,} labels.")
    return (np.unique(labels, return_inverse=True)[1] if labels.dtype.kind == "U" else labels).astype(np.int32)


def _loss(outputs: list[tf.Tensor], labels: tf.Tensor, are_probabilities: bool, numbers: np.ndarray) -> tf.Tensor:
    if len(outputs) != 1 or outputs[0].shape.rank > 2:
        raise InputError("Gradients need a classifier with one output and one label per example. Leave y out.")
    logits = to_logits(outputs[0], are_probabilities)
    if numbers.min() < 0 or numbers.max() >= logits.shape[1]:
        raise InputError(
            f"y runs from {numbers.min()} to {numbers.max()}, but the model has classes 0 to {logits.shape[1] - 1}."
        )
    return tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


@contextmanager
def _recording(model: keras.Model, tape: tf.GradientTape) -> Iterator[list[_Call]]:
    """Notes each call of an activation while the model is traced."""
    calls: list[_Call] = []
    graph = tf.compat.v1.get_default_graph()

    def record(name: str, activation: Any, function: Any, *arguments: Any, **options: Any) -> tf.Tensor:
        inputs = arguments[0] if arguments else options.pop("x")
        # A recurrent layer's activations live inside a loop, out of reach.
        if tf.compat.v1.get_default_graph() is not graph:
            return function(inputs, *arguments[1:], **options)
        inputs = tf.identity(inputs)
        tape.watch(inputs)
        outputs = function(inputs, *arguments[1:], **options)
        calls.append(_Call(name, activation, inputs, outputs))
        return outputs

    layers = all_layers(model)
    hosts = [layer for layer in layers if callable(vars(layer).get("activation")) and not is_activation_layer(layer)]
    hosts = [
        layer for layer in hosts if layer.activation not in _NOT_HIDDEN_ACTIVATIONS and not hasattr(layer, "state_size")
    ]
    hosted = {id(layer.activation) for layer in hosts}
    steps = [
        layer
        for layer in layers
        if is_activation_layer(layer)
        and id(layer) not in hosted
        and getattr(layer, "activation", None) not in _NOT_HIDDEN_ACTIVATIONS
    ]
    operations = (
        step for layer in layers if is_graph(layer) for step in steps_of(layer) if not isinstance(step, keras.Layer)
    )
    steps += [step for step in operations if type(step).__name__ in _ACTIVATION_OPERATIONS]
    with (
        overriding("call", {step: partial(record, step.name, step, step.call) for step in steps}),
        overriding(
            "activation", {host: partial(record, host.name, host.activation, host.activation) for host in hosts}
        ),
    ):
        yield calls


def _sums(outputs: tf.Tensor, gradient: tf.Tensor | None) -> dict[str, tf.Tensor]:
    """One batch's totals in float64. Large tensors stay in float32, and are centred before they are squared."""
    values = tf.cast(tf.reshape(outputs, [-1, tf.shape(outputs)[-1]]), tf.float32)
    mean = tf.reduce_mean(values)
    variance = tf.reduce_mean(tf.math.squared_difference(values, mean))
    squared_gradient = np.nan if gradient is None else 2 * tf.nn.l2_loss(tf.cast(gradient, tf.float32))
    active = tf.reduce_sum(tf.cast(tf.not_equal(values, 0), tf.int32), axis=0)
    count, mean, variance, squared_gradient, active = (
        tf.cast(value, tf.float64) for value in (tf.size(values), mean, variance, squared_gradient, active)
    )
    return {
        "count": count,
        "active": active,
        "sum": count * mean,
        "squares": count * (variance + mean**2),
        "squared_gradient": squared_gradient,
    }


def _row(call: _Call, total: dict[str, np.ndarray]) -> dict[str, Any]:
    activation = call.activation.activation if isinstance(call.activation, keras.layers.Activation) else call.activation
    mean = total["sum"] / total["count"]
    beta = (
        np.mean(activation.current_beta) if isinstance(activation, NLReLU) else 1.0 if activation is nlrelu else np.nan
    )
    return {
        "layer": call.name,
        "activation": getattr(activation, "__name__", type(activation).__name__).lower(),
        "units": len(total["active"]),
        "dead_fraction": np.mean(total["active"] == 0),
        "sparsity": 1 - total["active"].sum() / total["count"],
        "mean": mean,
        "variance": np.maximum(total["squares"] / total["count"] - mean**2, 0.0),
        "gradient": np.sqrt(total["squared_gradient"] / total["count"]),
        "beta": float(beta),
    }
