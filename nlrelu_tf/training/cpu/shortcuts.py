"""Cheaper ways to compute a model's layers on a CPU, with the same maths.

While a step is traced, some layers' `call` is swapped. Each swapped layer still returns what Keras expects, and notes
how that tensor came about, so that the next layer can start from a handier form. TensorFlow prunes whatever ends up
unused, so no layer needs to know what follows it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from nlrelu_tf.activations.catalogue import is_activation_layer, is_rising
from nlrelu_tf.models.inspection import all_layers, is_stock
from nlrelu_tf.networks.response_normalization import LocalResponseNormalization
from nlrelu_tf.training.cpu.normalization import can_normalize, normalize_batch
from nlrelu_tf.training.cpu.product_convolution import plan_convolution
from nlrelu_tf.training.cpu.windows import Axis, materialize, max_pool

_Step = Callable[[tf.Tensor], tf.Tensor]
_TO_SPATIAL_FIRST, _TO_BATCH_FIRST = (1, 2, 0, 3), (2, 0, 1, 3)
# Outside XLA, TensorFlow's own convolution is good unless the products save this much.
_WORTHWHILE_COST = 0.55


@dataclass(frozen=True)
class _Map:
    """A feature map in the working layout. `value` is `source` after the rising steps in `pending`."""

    value: tf.Tensor
    source: tf.Tensor
    pending: tuple[_Step, ...]


class Shortcuts:
    """The swapped calls for one trace of a model.

    With `fused`, XLA will compile the trace, and maps pass from layer to layer as (height, width, batch, channels).
    """

    def __init__(self, model: keras.Model, fused: bool):
        self._fused = fused
        self._maps: dict[Any, _Map] = {}
        self.calls = {}
        for layer in all_layers(model):
            if type(layer) is layers.Dropout and layer.noise_shape is None and layer.rate > 0 and fused:
                self.calls[layer] = partial(_drop_out, layer)
            elif type(layer) is layers.BatchNormalization and not fused and can_normalize(layer):
                self.calls[layer] = partial(_normalize_batch, layer, layer.call)
            elif shortcut := self._shortcut_for(layer):
                self.calls[layer] = partial(_on_static_maps, partial(shortcut, layer), layer.call)

    def _shortcut_for(self, layer: keras.Layer) -> Callable[..., tf.Tensor] | None:
        kind = type(layer)
        if getattr(layer, "data_format", "channels_last") != "channels_last":
            return None
        if kind is layers.Conv2D and layer.groups == 1 and layer.dilation_rate == (1, 1):
            return self._convolve
        if kind is layers.MaxPooling2D:
            return self._pool
        if kind is LocalResponseNormalization:
            return self._normalize_responses
        if kind is layers.Add or (kind is layers.BatchNormalization and layer.axis in (-1, 3)):
            return self._in_any_layout
        if is_activation_layer(layer) and kind is not layers.PReLU and is_stock(layer):
            return self._activate
        return None

    def _working(self, x: tf.Tensor) -> tf.Tensor:
        if x.ref() in self._maps:
            return self._maps[x.ref()].value
        return materialize(tf.transpose(x, _TO_SPATIAL_FIRST)) if self._fused else x

    def _publish(self, value: tf.Tensor, source: tf.Tensor | None = None, pending: tuple[_Step, ...] = ()) -> tf.Tensor:
        """Notes a map, and returns it in Keras's layout."""
        result = materialize(tf.transpose(materialize(value), _TO_BATCH_FIRST)) if self._fused else value
        self._maps[result.ref()] = _Map(value, value if source is None else source, pending)
        return result

    def _convolve(self, layer: layers.Conv2D, plain: _Step, x: tf.Tensor) -> tf.Tensor:
        plan = plan_convolution(*_axes(x, layer.kernel_size, layer), x.shape[0], x.shape[3], layer.filters)
        kernel = tf.convert_to_tensor(layer.kernel)
        # The transforms need float32's precision.
        if plan is None or x.dtype != tf.float32 or not (self._fused or plan.relative_cost < _WORTHWHILE_COST):
            y = self._working(layer.convolution_op(x, kernel))
        elif self._fused:
            y = materialize(plan.convolve(materialize(self._working(x)), kernel))
        else:
            y = tf.transpose(plan.convolve(tf.transpose(x, _TO_SPATIAL_FIRST), kernel), _TO_BATCH_FIRST)
        if layer.use_bias:
            add_bias = partial(tf.nn.bias_add, bias=tf.convert_to_tensor(layer.bias))
            y = self._publish(add_bias(y), y, (add_bias,))
        else:
            y = self._publish(y)
        if layer.activation is keras.activations.linear:
            return y
        if isinstance(layer.activation, keras.Layer):
            return layer.activation(y)
        return self._activate(layer.activation, layer.activation, y)

    def _activate(self, activation: Any, plain: _Step, x: tf.Tensor) -> tf.Tensor:
        known = self._maps.get(x.ref())
        function = getattr(activation, "activation", activation)
        # A user's own function may not be element-wise.
        if known is None or not is_stock(function):
            return plain(x)
        if is_rising(activation):
            return self._publish(plain(known.value), known.source, (*known.pending, plain))
        return self._publish(plain(known.value))

    def _pool(self, layer: layers.MaxPooling2D, plain: _Step, x: tf.Tensor) -> tf.Tensor:
        # Pooling commutes with a bias and a rising activation, so pool first and activate a quarter as many.
        known = self._maps.get(x.ref())
        source, pending = (known.source, known.pending) if known else (self._working(x), ())
        value = pooled = max_pool(source, *_axes(x, layer.pool_size, layer)) if self._fused else plain(source)
        for step in pending:
            value = step(value)
        return self._publish(value, pooled, pending)

    def _in_any_layout(self, layer: keras.Layer, plain: Any, inputs: Any) -> tf.Tensor:
        if not any(x.ref() in self._maps for x in keras.tree.flatten(inputs)):
            return plain(inputs)
        return self._publish(plain(keras.tree.map_structure(self._working, inputs)))

    def _normalize_responses(self, layer: LocalResponseNormalization, plain: _Step, x: tf.Tensor) -> tf.Tensor:
        value = tf.cast(self._working(x), tf.float32)
        channels = tf.range(x.shape[3])
        neighbours = tf.cast(tf.abs(channels[:, None] - channels) <= layer.radius, tf.float32)
        sums = tf.reshape(tf.matmul(tf.reshape(tf.square(value), [-1, x.shape[3]]), neighbours), value.shape)
        scale = tf.exp(-layer.exponent * tf.math.log(layer.bias + layer.alpha * sums))
        return self._publish(tf.cast(value * scale, x.dtype))


def _on_static_maps(shortcut: Callable[..., tf.Tensor], plain: Any, inputs: Any, **options: Any) -> Any:
    masked = any(mask is not None for mask in keras.tree.flatten(options.get("mask")))
    if masked or not all(x.shape.rank == 4 and x.shape.num_elements() for x in keras.tree.flatten(inputs)):
        return plain(inputs, **options)
    return shortcut(partial(plain, **options), inputs)


def _axes(x: tf.Tensor, window: tuple[int, int], layer: keras.Layer) -> tuple[Axis, Axis]:
    rows, columns = (Axis(x.shape[1 + axis], window[axis], layer.strides[axis], layer.padding) for axis in (0, 1))
    return rows, columns


def _normalize_batch(layer: keras.Layer, plain: Any, inputs: tf.Tensor, training: Any = None, mask: Any = None) -> Any:
    rank = inputs.shape.rank
    on_static_maps = inputs.shape.num_elements() and rank > 2 and layer.axis in (-1, rank - 1)
    if training is True and mask is None and on_static_maps:
        return normalize_batch(layer, inputs)
    return plain(inputs, training=training, mask=mask)


def _drop_out(layer: layers.Dropout, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
    if not training:
        return inputs
    # XLA compiles Keras's default generator, Philox, to scalar code.
    seed = tf.cast(layer.seed_generator.next(), tf.int32)
    return tf.nn.experimental.stateless_dropout(inputs, layer.rate, seed, rng_alg="threefry")
