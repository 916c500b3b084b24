"""Adam's update as one op, for steps that XLA doesn't compile. Keras's takes a dozen passes over each weight."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf


def fused_updates(optimizer: keras.Optimizer | None) -> dict[Any, Callable[..., None]]:
    """A replacement for the optimiser's `update_step`, if there is one."""
    adam = getattr(optimizer, "inner_optimizer", optimizer)
    is_plain = type(adam) in (keras.optimizers.Adam, keras.optimizers.AdamW) and not adam.amsgrad  # type: ignore[union-attr]
    return {adam: partial(_update, adam, type(adam).update_step)} if is_plain else {}  # type: ignore[union-attr]


def _update(adam: Any, plain: Callable[..., None], gradient: Any, variable: tf.Variable, learning_rate: Any) -> None:
    if isinstance(gradient, tf.IndexedSlices) or variable.dtype != tf.float32:
        plain(adam, gradient, variable, learning_rate)
        return
    place, count = adam._get_variable_index(variable), tf.cast(adam.iterations + 1, tf.float32)
    tf.raw_ops.ResourceApplyAdam(
        var=variable.handle,
        m=_handle(adam._momentums[place]),
        v=_handle(adam._velocities[place]),
        beta1_power=adam.beta_1**count,
        beta2_power=adam.beta_2**count,
        lr=tf.cast(learning_rate, tf.float32),
        beta1=adam.beta_1,
        beta2=adam.beta_2,
        epsilon=adam.epsilon,
        grad=tf.cast(gradient, tf.float32),
    )


def _handle(variable: keras.Variable) -> tf.Tensor:
    # A graph lists only the variables that it was told of, and a run's checkpoint holds those.
    tf.compat.v1.get_default_graph().watch_variable(variable.value)
    return variable.handle
