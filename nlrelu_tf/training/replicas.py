"""Takes Keras's training step on several devices, with the result of one.

Left to itself, Keras clips each replica's gradients before it adds them up, weights uneven shares of a batch alike,
and divides by the number of replicas only those losses that it computes. So each replica here computes what one device
would for its share, and the optimiser gets the weighted mean.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from keras.src.losses import loss as keras_loss

from nlrelu_tf.models.inspection import all_layers, overriding
from nlrelu_tf.training.compiling import has_own_step, metric_variables


def synchronize_batch_norm(model: keras.Model) -> None:
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable:
            layer.synchronized = True


def run_on_replicas(strategy: Any, model: keras.Model, step: Callable[[Any], tf.Tensor], batch: Any) -> tf.Tensor:
    """`step` takes a share of the batch, and returns the loss so far."""
    replicas, size = strategy.num_replicas_in_sync, tf.nest.flatten(batch)[0].shape[0]
    rows = np.array_split(np.arange(size), replicas)
    # oneDNN convolves an empty share to the wrong shape, and a step of the user's own can't weight uneven ones.
    if size < replicas or (size % replicas and has_own_step(model)):
        rows = [np.arange(size)] * replicas
    shares = strategy.experimental_distribute_values_from_function(
        lambda context: tf.nest.map_structure(partial(tf.gather, indices=rows[context.replica_id_in_sync_group]), batch)
    )
    sizes = np.array([len(share) for share in rows])
    with _as_one_device(model, sizes / sizes.mean()):
        return strategy.reduce("mean", strategy.run(step, (shares,)), None)


@contextmanager
def metrics_of_first_replica(model: keras.Model) -> Iterator[None]:
    """Wraps a trace outside the replicas. A mirrored metric would share each sum out, and round an integer one."""
    with ExitStack() as stack:
        for variable in metric_variables(model):
            if isinstance(variable.value, tf.distribute.DistributedValues):
                stack.enter_context(mock.patch.object(variable, "_value", variable.value.values[0]))
        yield


@contextmanager
def _as_one_device(model: keras.Model, weights: np.ndarray) -> Iterator[None]:
    compute_loss = model.compute_loss

    def weighted_loss(*arguments: Any, **options: Any) -> tf.Tensor:
        # Synchronised BatchNorm mixes the replicas' gradients, so the weight must come before them.
        loss = compute_loss(*arguments, **options)
        weight = tf.constant(weights, loss.dtype)[tf.distribute.get_replica_context().replica_id_in_sync_group]
        return loss + (weight - 1) * (loss - tf.stop_gradient(loss))

    outer = [item for item in vars(model).values() if isinstance(item, keras.Optimizer)]
    inner = [getattr(optimizer, "inner_optimizer", optimizer) for optimizer in outer]
    with ExitStack() as stack:
        for name in ("scale_loss_for_distribution", "unscale_loss_for_distribution"):
            stack.enter_context(mock.patch.object(keras_loss, name, lambda loss: loss))
        stack.enter_context(overriding("compute_loss", {model: weighted_loss}))
        stack.enter_context(overriding("apply", {each: partial(_apply_mean, each.apply) for each in outer}))
        stack.enter_context(overriding("_all_reduce_sum_gradients", dict.fromkeys(inner, list)))
        yield


def _apply_mean(apply: Callable[..., Any], gradients: Any, trainable_variables: Any = None) -> Any:
    present = [gradient for gradient in gradients if gradient is not None]
    means = iter(tf.distribute.get_replica_context().all_reduce("mean", present))
    return apply([None if gradient is None else next(means) for gradient in gradients], trainable_variables)
