"""Batch normalisation as one op each way, for steps that XLA doesn't compile. Keras's takes a dozen passes."""

import keras
import tensorflow as tf


def normalize_batch(layer: keras.layers.BatchNormalization, x: tf.Tensor) -> tf.Tensor:
    """What the layer does in training to its last axis, with the update of its moving statistics."""
    batch, channels = x.shape[0], x.shape[-1]
    gamma = tf.cast(layer.gamma, tf.float32) if layer.scale else tf.ones(channels)
    beta = tf.cast(layer.beta, tf.float32) if layer.center else tf.zeros(channels)
    maps = tf.reshape(x if x.dtype == tf.bfloat16 else tf.cast(x, tf.float32), [batch, -1, 1, channels])
    y, mean, variance = tf.compat.v1.nn.fused_batch_norm(maps, gamma, beta, epsilon=layer.epsilon)
    # The op returns the unbiased variance, and Keras keeps the biased one.
    count = x.shape.num_elements() // channels
    for moving, value in ((layer.moving_mean, mean), (layer.moving_variance, variance * ((count - 1) / count))):
        moving.assign(moving * layer.momentum + value * (1 - layer.momentum))
    return tf.cast(tf.reshape(y, x.shape), layer.compute_dtype)


def can_normalize(layer: keras.layers.BatchNormalization) -> bool:
    return layer.trainable and layer.variable_dtype == "float32" and not getattr(layer, "renorm", False)
