"""Ties all of a step's random numbers to the run's seed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common import global_state
from tensorflow.python.framework import op_callbacks

_ops = tf.raw_ops
_KERAS_GENERATOR = "global_seed_generator"
_STATELESS: dict[str, Callable[..., tf.Tensor]] = {
    "RandomUniform": lambda seed, dtype, shape: _ops.StatelessRandomUniform(shape=shape, seed=seed, dtype=dtype),
    "RandomStandardNormal": lambda seed, dtype, shape: _ops.StatelessRandomNormal(shape=shape, seed=seed, dtype=dtype),
    "TruncatedNormal": lambda seed, dtype, shape: _ops.StatelessTruncatedNormal(shape=shape, seed=seed, dtype=dtype),
    "RandomUniformInt": lambda seed, dtype, shape, low, high: _ops.StatelessRandomUniformInt(
        shape=shape, seed=seed, minval=low, maxval=high
    ),
    "RandomShuffle": lambda seed, dtype, values: _ops.StatelessShuffle(
        value=values, key=tf.cast(seed[:1], tf.uint64), counter=tf.cast(seed[::-1], tf.uint64), alg=1
    ),
    "Multinomial": lambda seed, dtype, logits, count: tf.random.stateless_categorical(logits, count, seed, dtype),
    "RandomGamma": lambda seed, dtype, shape, alpha: _ops.StatelessRandomGammaV2(
        shape=tf.concat([shape, tf.shape(alpha, shape.dtype)], 0), seed=seed, alpha=alpha
    ),
    "RandomPoissonV2": lambda seed, dtype, shape, rate: _ops.StatelessRandomPoisson(
        shape=tf.concat([shape, tf.shape(rate, shape.dtype)], 0), seed=seed, lam=rate, dtype=dtype
    ),
}


@contextmanager
def drawing_from(generator: keras.random.SeedGenerator) -> Iterator[None]:
    """Wraps a trace, in which `tf.random` and unseeded `keras.random` then draw from `generator`.

    Their own state belongs to the process, where no run could seed or checkpoint it. Both hooks are per thread.
    """
    graph = tf.compat.v1.get_default_graph()

    def without_state(kind: Any, inputs: Any, attributes: Any, outputs: Any, *_: Any, **__: Any) -> Any:
        kind = tf.compat.as_str(kind)
        # A layer that is built during the trace draws its weights outside the graph.
        if kind not in _STATELESS or not _is_inside(getattr(outputs[0], "graph", None), graph):
            return None
        drawn = _STATELESS[kind](generator.next(), outputs[0].dtype, *inputs)
        drawn.set_shape(outputs[0].shape)
        return [drawn]

    earlier = global_state.get_global_attribute(_KERAS_GENERATOR)
    global_state.set_global_attribute(_KERAS_GENERATOR, generator)
    op_callbacks.add_op_callback(without_state)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(without_state)
        global_state.set_global_attribute(_KERAS_GENERATOR, earlier)


def _is_inside(graph: Any, outer: Any) -> bool:
    return graph is outer or (graph is not None and _is_inside(getattr(graph, "outer_graph", None), outer))
