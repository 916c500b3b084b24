"""What each activation of a model does to some data."""

import functools
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from nlrelu_tf.activations.layer import NLReLU
from nlrelu_tf.analysis.examples import Examples
from nlrelu_tf.analysis.probes import Use, hidden_sites, probing
from nlrelu_tf.data.dataset import Dataset
from nlrelu_tf.errors import InputError, blaming_input, whole_number
from nlrelu_tf.models.inspection import usable_names
from nlrelu_tf.models.selection import Where


def diagnose(
    model: keras.Model,
    x: Any,
    y: Any = None,
    *,
    batch_size: int = 128,
    replace: Any = None,
    where: Where = None,
    task: str | None = None,
) -> pd.DataFrame:
    """Measures each hidden activation of a model, in inference mode and in batches.

    Args:
        model: Any Keras model.
        x: Inputs as `model.predict` takes them, or a `Dataset`, whose test split is then scaled as in a study.
        y: Targets as `model.fit` takes them. Without them there is no gradient. It is that of the compiled loss, or
            else of the task's default.
        batch_size: Examples at a time. The results don't depend on it.
        replace: Which activations to measure, as in `replace_activations`. By default, hidden ones of every kind.
        where: In which layers, as in `replace_activations`.
        task: `classification`, `multilabel` or `regression`, where neither a compiled loss nor the targets say.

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
    uses: list[Use] = []

    def measure(batch: dict[str, Any]) -> list[dict[str, tf.Tensor]]:
        inputs = examples.feed(batch["x"])
        with tf.GradientTape() as tape, usable_names(model):
            with probing(model, sites, tape) as found:
                outputs = model(inputs, training=False)
            loss = examples.total_loss(model, batch, inputs, outputs)
        uses[:] = found
        if not uses:
            raise InputError(f"{model.name} has no hidden activation to measure.")
        gradients = [None] * len(uses) if loss is None else tape.gradient(loss, [use.inputs for use in uses])
        return [_sums(use.outputs, gradient) for use, gradient in zip(uses, gradients, strict=True)]

    with blaming_input(f"{model.name} can't take this data"):
        is_dataset = isinstance(x, Dataset)
        examples = Examples.of_dataset(model, x, task) if is_dataset else Examples.of_arrays(model, x, y, task)
        first = next(examples.batches(2))
        inputs = examples.feed(first["x"])
        symbols = tf.nest.map_structure(lambda x: keras.KerasTensor((None, *x.shape[1:]), x.dtype.name), inputs)
        sites = hidden_sites(model, symbols, replace, where)
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), first)
        traced = tf.function(measure, autograph=False).get_concrete_function(specs)
        batches = (tf.nest.map_structure(lambda x: x.numpy(), traced(batch)) for batch in examples.batches(size))
        totals = functools.reduce(functools.partial(tf.nest.map_structure, np.add), batches)
    table = pd.DataFrame([_row(use, total) for use, total in zip(uses, totals, strict=True)])
    table.insert(table.columns.get_loc("variance") + 1, "variance_spread", table["variance"].std(ddof=0))
    return table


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


def _row(use: Use, total: dict[str, np.ndarray]) -> dict[str, Any]:
    mean = total["sum"] / total["count"]
    return {
        "layer": use.site.name,
        "activation": use.site.kind.name,
        "units": len(total["active"]),
        "dead_fraction": np.mean(total["active"] == 0),
        "sparsity": 1 - total["active"].sum() / total["count"],
        "mean": mean,
        "variance": np.maximum(total["squares"] / total["count"] - mean**2, 0.0),
        "gradient": np.sqrt(total["squared_gradient"] / total["count"]),
        "beta": _beta(use),
    }


def _beta(use: Use) -> float:
    activation = use.activation.activation if isinstance(use.activation, keras.layers.Activation) else use.activation
    if isinstance(activation, NLReLU):
        return float(np.mean(activation.current_beta))
    return 1.0 if use.site.kind.spelling == "nlrelu" else np.nan
