"""Keras's optimisers as one fused update per variable."""

from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

_ops = tf.raw_ops
# TensorFlow 1's value, which the NLReLU paper used. Keras's is 1e-7.
ADAM_EPSILON = 1e-8


@dataclass(frozen=True)
class Optimizer:
    """`update(variable, slots, gradient, learning_rate, count)` takes handles, and counts updates from 1."""

    slots: int
    update: Callable[[tf.Tensor, list[tf.Tensor], tf.Tensor, tf.Tensor, tf.Tensor], object]
    learning_rate: float | None = None


def _adam(variable: tf.Tensor, slots: list[tf.Tensor], gradient: tf.Tensor, rate: tf.Tensor, count: tf.Tensor) -> None:
    _ops.ResourceApplyAdam(
        var=variable,
        m=slots[0],
        v=slots[1],
        beta1_power=0.9**count,
        beta2_power=0.999**count,
        lr=rate,
        beta1=0.9,
        beta2=0.999,
        epsilon=ADAM_EPSILON,
        grad=gradient,
    )


OPTIMIZERS = {
    "adam": Optimizer(2, _adam),
    "sgd": Optimizer(
        0, lambda v, slots, g, rate, count: _ops.ResourceApplyGradientDescent(var=v, alpha=rate, delta=g), 0.05
    ),
    "momentum": Optimizer(
        1,
        lambda v, slots, g, rate, count: _ops.ResourceApplyKerasMomentum(
            var=v, accum=slots[0], lr=rate, grad=g, momentum=0.9
        ),
        0.01,
    ),
    "rmsprop": Optimizer(
        2,
        lambda v, slots, g, rate, count: _ops.ResourceApplyRMSProp(
            var=v, ms=slots[0], mom=slots[1], lr=rate, rho=0.9, momentum=0.0, epsilon=1e-7, grad=g
        ),
    ),
}
