"""A user's own function or layer, as an activation."""

import uuid
from dataclasses import dataclass, field
from typing import Any

import keras

from nlrelu_tf.errors import InputError
from nlrelu_tf.internals.seeds import global_seed
from nlrelu_tf.internals.snapshot import Snapshot

# An activation may insist on images or sequences. Many sizes of groups divide the channels.
_EXAMPLE_SHAPES = ((48,), (4, 4, 48), (4, 48))


@dataclass(frozen=True)
class CustomActivation:
    """An unbuilt layer to make copies of.

    Attributes:
        fingerprint: A hash of its graph and its gradient's, or None if they don't show what it computes.
        token: Tells apart those without a fingerprint.
    """

    name: str
    fingerprint: str | None
    token: str
    snapshot: Snapshot = field(compare=False)

    @classmethod
    def of(cls, value: Any) -> "CustomActivation":
        if isinstance(value, keras.Layer):
            name, layer = _describe(value), _unbuilt(value)
        else:
            name = getattr(getattr(value, "func", value), "__name__", type(value).__name__).strip("<>")
            layer = keras.layers.Activation(value)
        snapshot = Snapshot.of(layer)
        fingerprint = _fingerprint(snapshot, name) if keras.backend.backend() == "tensorflow" else None
        return cls(name, fingerprint, fingerprint or uuid.uuid4().hex, snapshot)

    def layer(self, name: str, dtype: Any) -> keras.Layer:
        layer = self.snapshot.restore()
        layer.name = name
        layer.dtype_policy = dtype
        return layer


def _describe(layer: keras.Layer) -> str:
    try:
        config = layer.get_config()
    except NotImplementedError:
        config = {}
    shown = (key for key, item in config.items() if isinstance(item, str | int | float))
    settings = [f"{key}={config[key]}" for key in shown if key not in ("name", "trainable", "dtype")]
    return f"{type(layer).__name__}({', '.join(settings)})"


def _unbuilt(layer: keras.Layer) -> keras.Layer:
    """Weights that were built for one shape suit no other."""
    if layer.built and any(weight.shape for weight in layer.weights):
        return type(layer).from_config(layer.get_config())
    return layer


def _fingerprint(snapshot: Snapshot, name: str) -> str | None:
    import tensorflow as tf

    from nlrelu_tf.internals.fingerprint import fingerprint

    def trace(shape: tuple[int, ...]) -> Any:
        layer = snapshot.restore()
        layer.name = "activation"
        outputs = layer(tf.ones((2, *shape)))
        if getattr(outputs, "shape", None) != (2, *shape):
            raise ValueError("it must return one tensor, of the shape that it was given")

        def compute(x: tf.Tensor) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = layer(x, training=True)
            losses = layer.losses
            constrained = [weight.constraint(weight) for weight in layer.weights if weight.constraint]
            return y, tape.gradient(y, [x, *layer.trainable_weights]), losses, constrained, layer(x, training=False)

        seeds = [variable for variable in layer.variables if variable.name == "seed_generator_state"]
        return tf.function(compute).get_concrete_function(tf.TensorSpec((None, *shape))), seeds

    errors = []
    for shape in _EXAMPLE_SHAPES:
        try:
            with tf.device("CPU:0"), global_seed(0):
                return fingerprint(*trace(shape))
        except Exception as error:
            errors.append(error)
    if issubclass(snapshot.classes[0], keras.layers.Activation):
        raise InputError(f"{name} doesn't work as an activation: {errors[0]}") from errors[0]
    return None
