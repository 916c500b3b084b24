"""NLReLU and its gradient on TensorFlow, which needs help to fuse and to export them."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

# Below these sizes a fused kernel saves less than it costs to launch.
_FUSE_EAGER_FROM = 1 << 19
_FUSE_GRAPH_FROM = 1 << 14
_ASSUMED_UNKNOWN_DIMENSION = 32
_MOST_FUSED_EAGER_SHAPES = 16
_fused_eager_shapes: set[tuple[int, ...]] = set()

# The raw ops skip Python-side dispatch, which is most of the cost on small eager tensors.
_ops = tf.raw_ops


def apply(x: tf.Tensor, beta: float | tf.Tensor) -> tf.Tensor:
    """NLReLU of a dense float32 or float64 tensor. A tensor β has the same type."""
    if not isinstance(x, tf.Tensor):
        x = tf.convert_to_tensor(x)
    if isinstance(beta, float):
        return _with_fixed_beta(x, beta=beta)
    return _with_learned_beta(x, tf.convert_to_tensor(beta))


def elementwise(function: Callable[[Any, Any], tf.Tensor], x: Any, parameter: Any) -> Any:
    if not isinstance(x, tf.RaggedTensor):
        return function(x, parameter)
    if not isinstance(parameter, float) and len(parameter.shape) >= x.flat_values.shape.rank:
        # The parameter varies along an axis that the flat values have merged.
        parameter = (tf.ones_like(x) * tf.convert_to_tensor(parameter)).flat_values
    return x.with_flat_values(function(x.flat_values, parameter))


def known_value(tensor: Any) -> np.ndarray | None:
    return tf.get_static_value(tf.convert_to_tensor(tensor))


def _with_fixed_beta(x: tf.Tensor, beta: float) -> tf.Tensor:
    @tf.custom_gradient
    def activate(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        return _run(_value, beta, _unwatched(x)), lambda upstream: _run(_input_gradient, beta, x, upstream)

    return activate(x)


@tf.custom_gradient
def _with_learned_beta(x: tf.Tensor, beta: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], Any]]:
    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        to_x = _run(_input_gradient, beta, x, upstream)
        # ∂f/∂β = x / (βx + 1) = ∂f/∂x · x / β.
        broadcast_axes = _ops.BroadcastGradientArgs(s0=tf.shape(x), s1=tf.shape(beta))[1]
        return to_x, tf.reshape(tf.reduce_sum(to_x * tf.nn.relu(x), broadcast_axes), tf.shape(beta)) / beta

    return _run(_value, _unwatched(beta), _unwatched(x)), gradient


def _unwatched(x: tf.Tensor) -> tf.Tensor:
    # A tape would otherwise have the fused kernel write out every intermediate result.
    return tf.stop_gradient(x) if tf.executing_eagerly() else x


def _value(beta: Any, x: tf.Tensor) -> tf.Tensor:
    scaled = _ops.Mul(x=_ops.Maximum(x=x, y=0.0), y=beta)
    if tf.executing_eagerly():
        return _ops.Log1p(x=scaled)
    # A graph may be exported, and ONNX has no Log1p. So take the log of the rounded sum, then add back what the
    # rounding lost, times the slope (2 − total is near enough to 1 / total, and past 2 nothing is needed). The maximum
    # stops optimisers from cancelling the correction. relu6 keeps it finite; a minimum would spoil int8 exports.
    total = tf.maximum(scaled + 1, 1)
    slope = tf.nn.relu(2 - total)
    return tf.math.log(total) + (tf.nn.relu6(scaled) - (1 - slope)) * slope


def _input_gradient(beta: Any, x: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
    """The paper's Eq. 2: β / (βx + 1) from 0 upwards, and 0 below."""
    total = _ops.AddV2(x=_ops.Mul(x=_ops.Maximum(x=x, y=0.0), y=beta), y=1.0)
    above = _ops.RealDiv(x=_ops.Mul(x=upstream, y=beta), y=total)
    # A bare 0.0 is quickest, but a graph would take it for float32.
    zero = 0.0 if x.dtype == tf.float32 else tf.zeros((), x.dtype)
    return _ops.SelectV2(condition=_ops.Less(x=x, y=0.0), t=zero, e=above)


def _run(formula: Callable[..., tf.Tensor], beta: Any, x: tf.Tensor, *others: tf.Tensor) -> tf.Tensor:
    """Evaluates an element-wise formula, in one pass over memory if the tensor is large."""
    if tf.executing_eagerly():
        if not _has_fused_kernel(x):
            return formula(beta, x, *others)
        tensors = [tf.convert_to_tensor(tensor, x.dtype) for tensor in (beta, x, *others)]
        return _compiled(formula, x.dtype, *(tuple(tensor.shape) for tensor in tensors))(*tensors)
    sizes = None if x.shape.rank is None else [_ASSUMED_UNKNOWN_DIMENSION if size is None else size for size in x.shape]
    large = sizes is None or math.prod(sizes) >= _FUSE_GRAPH_FROM
    # Unlike `jit_compile`, a scope leaves plain ops for exporters, and TensorFlow compiles it only for shapes that
    # recur, so ever-changing shapes don't cause a storm of compiles.
    with tf.xla.experimental.jit_scope() if large and _has_xla(x) else contextlib.nullcontext():
        return formula(beta, x, *map(tf.convert_to_tensor, others))


def _has_xla(x: tf.Tensor) -> bool:
    """Whether the ops will surely run where XLA does. Not every accelerator has it; Keras turns it on where one has."""
    devices = [x.device or "CPU", *(device.device_type for device in tf.config.list_logical_devices())]
    return all("CPU" in device for device in devices) and tf.test.is_built_with_xla()


def _has_fused_kernel(x: tf.Tensor) -> bool:
    """Only the first large shapes get one, so compiles are bounded and a shape always rounds the same way."""
    shape = tuple(x.shape)
    if math.prod(shape) < _FUSE_EAGER_FROM or not _has_xla(x):
        return False
    if len(_fused_eager_shapes) < _MOST_FUSED_EAGER_SHAPES:
        _fused_eager_shapes.add(shape)
    return shape in _fused_eager_shapes


@functools.cache
def _compiled(formula: Callable[..., tf.Tensor], dtype: tf.DType, *shapes: tuple[int, ...]) -> Any:
    function = tf.function(lambda *tensors: formula(*tensors), jit_compile=True, autograph=False)
    return function.get_concrete_function(*(tf.TensorSpec(shape, dtype) for shape in shapes))
