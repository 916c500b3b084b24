"""Tells which activation a layer or function is.

A function is known by its values, so `tf.nn.relu`, `keras.ops.relu` and `lambda x: maximum(x, 0)` are all ReLU.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from nlrelu_tf.activations.layer import NLReLU
from nlrelu_tf.activations.prelu import ChannelPReLU

RECTIFIERS = (
    *("relu", "relu6", "capped_relu", "thresholded_relu", "lrelu", "prelu", "nlrelu"),
    *("elu", "selu", "celu", "gelu", "swish", "mish", "hard_swish"),
)
OTHERS = ("tanh", "sigmoid", "hard_sigmoid", "hard_tanh", "softplus", "softsign", "squareplus", "log_sigmoid")
CAPPED = ("relu6", "capped_relu")
ALIASES = {"silu": "swish", "hard_silu": "hard_swish", "leaky_relu": "lrelu"}

_PROBE = np.concatenate([[-1e4, -40.0], np.linspace(-8, 8, 65)[1:], [40.0, 1e4]]).astype("float32")
_MINUS_ONE, _ONE = np.searchsorted(_PROBE, [-1, 1])
_ACTIVATION_OPS = ("keras.src.ops.nn", "keras.src.activations.activations")


@dataclass(frozen=True)
class Kind:
    """A family of activations.

    Attributes:
        name: One of `RECTIFIERS` or `OTHERS`, `softmax`, or the name of the user's own function or class.
        spelling: What `Activation.parse` takes for this very function, if anything.
        top: The largest value of a capped ReLU.
    """

    name: str
    spelling: str | None = None
    top: float | None = None


def kind_of(item: Any) -> Kind | None:
    """The kind of one of Keras's activation layers or ops, of a Lambda layer, or of a function of a tensor."""
    kind = type(item)
    if kind is NLReLU:
        name = "nlrelu-trainable" if item.trainable_beta else "nlrelu"
        return Kind("nlrelu", None if item.per_channel else f"{name}:{item.beta!r}")
    if kind in (ChannelPReLU, keras.layers.PReLU):
        return Kind("prelu", "prelu" if kind is ChannelPReLU else None)
    if kind is keras.layers.Softmax or item is keras.activations.softmax:
        return Kind("softmax")
    if kind is keras.layers.Activation:
        return kind_of(item.activation)
    if kind is keras.layers.Lambda:
        found = _kind_by_values(functools.partial(item.function, **item.arguments))
        return None if found and found.name == "capped_relu" else found  # More likely, it clips values to a range.
    if kind in (keras.layers.ReLU, keras.layers.LeakyReLU, keras.layers.ELU):
        return _kind_of_layer(item, ("max_value", "negative_slope", "threshold", "alpha"))
    if isinstance(item, keras.Operation):
        is_candidate = kind.__module__ in _ACTIVATION_OPS or (kind.__name__, kind.__module__[:6]) == ("Tanh", "keras.")
        return _kind_by_values(item.call) if is_candidate else None
    return _kind_of_keras_function(item) if is_keras_function(item) else _kind_by_values(item)


def is_keras_function(item: Any) -> bool:
    return hasattr(item, "__name__") and item is getattr(keras.activations, str(item.__name__), None)


@functools.cache
def _kind_of_keras_function(function: Callable[..., Any]) -> Kind | None:
    return _kind_by_values(function)


def _kind_of_layer(layer: keras.Layer, settings: tuple[str, ...]) -> Kind | None:
    values = tuple((name, getattr(layer, name)) for name in settings if hasattr(layer, name))
    return _kind_of_settings(layer.__class__, values)


@functools.lru_cache(maxsize=256)
def _kind_of_settings(layer_class: type, settings: tuple[tuple[str, Any], ...]) -> Kind | None:
    return _kind_by_values(layer_class(**dict(settings), dtype="float32", name="probe").call)


def _values_of(function: Callable[..., Any]) -> np.ndarray | None:
    probe = _PROBE.reshape(2, -1)
    try:
        values = np.asarray(keras.ops.convert_to_numpy(function(keras.ops.convert_to_tensor(probe))), "float64")
    except Exception:  # It is no function of one such tensor.
        return None
    return values.ravel() if values.shape == probe.shape else None


@functools.cache
def _fixed_forms() -> list[tuple[Kind, Any]]:
    names = ["relu", "relu6", "elu", "selu", "gelu", "swish", "mish", "hard_swish", *OTHERS]
    forms = [(Kind(name, name), _values_of(keras.activations.get(name))) for name in names]
    return [*forms, (Kind("gelu"), _values_of(functools.partial(keras.activations.gelu, approximate=True)))]


def _kind_by_values(function: Callable[..., Any]) -> Kind | None:
    y, x = _values_of(function), _PROBE.astype("float64")
    if y is None or not np.isfinite(y).all():
        return None

    def fits(expected: np.ndarray) -> bool:
        # maximum(x, 1e-7) guards a logarithm, and is no ReLU.
        return bool(np.allclose(y, expected, rtol=1e-5, atol=2e-6) and np.all(y[expected == 0] <= 0))

    for kind, expected in _fixed_forms():
        if fits(expected):
            return Kind(kind.name, kind.spelling, 6.0 if kind.name == "relu6" else None)
    slope, floor, top = (float(f"{value:.6g}") for value in (-y[_MINUS_ONE], -y[0], y[-1]))
    negative = np.minimum(x, 0)
    if 0 < slope < 1 and fits(np.where(x > 0, x, slope * x)):
        return Kind("lrelu", f"lrelu:{slope!r}")
    if floor > 0 and fits(np.where(x > 0, x, floor * np.expm1(negative))):
        return Kind("elu", f"elu:{floor!r}")
    if floor > 0 and fits(np.where(x > 0, x, floor * np.expm1(negative / floor))):
        return Kind("celu")
    if 0 < y[_ONE] < 10 and fits(np.log1p(math.expm1(y[_ONE]) * np.maximum(x, 0))):
        return Kind("nlrelu", f"nlrelu:{math.expm1(y[_ONE]):.6g}")
    # What is left of Keras's ReLU: the identity from a threshold up to a cap, and a flatter line below.
    passed = np.flatnonzero(np.isclose(y, np.minimum(x, top), rtol=1e-6) & (x > 0) & (x < x[-1]))
    slope = (y[1] - y[0]) / (x[1] - x[0])
    if top > 0 and passed.size and 0 <= slope < 0.999 and np.all(y[: passed[0]] <= 0):
        expected = np.where(x >= x[passed[0]], np.minimum(x, top), y[_MINUS_ONE] + slope * (x + 1))
        if np.allclose(y, expected, rtol=1e-5, atol=1e-4) and (slope > 0 or floor == 0):
            return Kind("capped_relu", top=top) if top < x[-1] else Kind("thresholded_relu")
    return None
