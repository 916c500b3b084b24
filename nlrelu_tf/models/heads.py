"""Finds the logits behind whatever a classifier outputs."""

import tensorflow as tf

_TRANSPARENT = ("Identity", "Cast", "Reshape", "Squeeze", "EnsureShape")
_SMALLEST_PROBABILITY = 1e-7


def final_operation(outputs: tf.Tensor) -> tf.Operation:
    """The last operation of a traced model that changes any value."""
    while outputs.op.type in _TRANSPARENT:
        outputs = outputs.op.inputs[0]
    return outputs.op


def to_logits(outputs: tf.Tensor, are_probabilities: bool) -> tf.Tensor:
    """A float32 logit per class, from traced outputs. One unit stands for the second of two classes."""
    operation = final_operation(outputs)
    if operation.type in ("Softmax", "Sigmoid"):
        logits = tf.cast(tf.reshape(operation.inputs[0], tf.shape(outputs)), tf.float32)
    elif are_probabilities:
        logits = tf.math.log(tf.maximum(tf.cast(outputs, tf.float32), _SMALLEST_PROBABILITY))
    else:
        logits = tf.cast(outputs, tf.float32)
    if outputs.shape.rank == 1 or outputs.shape[-1] == 1:
        logits = tf.reshape(logits, [-1, 1])
        return tf.concat([tf.zeros_like(logits), logits], axis=1)
    return logits
