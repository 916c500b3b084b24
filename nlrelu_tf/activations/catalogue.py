"""The activations that a study can compare, by name."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import keras

from nlrelu_tf.activations.function import nlrelu
from nlrelu_tf.activations.layer import NLReLU
from nlrelu_tf.activations.prelu import ChannelPReLU
from nlrelu_tf.errors import InputError, one_of, positive_number
from nlrelu_tf.models.configs import Description

_WITH_BETA: dict[str, Callable[..., keras.Layer]] = {
    "nlrelu": NLReLU,
    "nlrelu-trainable": partial(NLReLU, trainable_beta=True),
}
_WITHOUT_BETA: dict[str, Callable[..., keras.Layer]] = {
    "relu": keras.layers.ReLU,
    "lrelu": partial(keras.layers.LeakyReLU, 0.01),
    "prelu": ChannelPReLU,
}
# The rest of keras.activations aren't functions of one tensor, or change its shape.
_KERAS_NAMES = sorted(
    name
    for name, function in vars(keras.activations).items()
    if inspect.isfunction(function) and name not in ("get", "serialize", "deserialize", "threshold", "glu")
)
_ACTIVATION_LAYERS = (
    NLReLU,
    ChannelPReLU,
    keras.layers.Activation,
    keras.layers.ELU,
    keras.layers.LeakyReLU,
    keras.layers.PReLU,
    keras.layers.ReLU,
)
_RISING_FUNCTIONS = (
    nlrelu,
    *map(keras.activations.get, ["linear", "relu", "softplus", "elu", "selu", "sigmoid", "tanh"]),
)


@dataclass(frozen=True)
class Activation:
    """One activation, as a value. `identity` tells apart custom layers that share a name."""

    name: str
    beta: float | None = None
    identity: str = ""
    custom: Description | None = field(default=None, compare=False, repr=False)

    @classmethod
    def parse(cls, value: Any, beta: float = 1.0) -> "Activation":
        """From a name such as `"elu"` or `"nlrelu:0.7"`, a layer or a function. `beta` serves a name without one."""
        if isinstance(value, Activation):
            return value
        if isinstance(value, str):
            return cls._from_name(value, positive_number("beta", beta))
        if type(value) is NLReLU and not value.per_channel:
            return cls("nlrelu-trainable" if value.trainable_beta else "nlrelu", value.beta)
        if value is nlrelu or getattr(keras.activations, getattr(value, "__name__", ""), None) is value is not None:
            return cls.parse(value.__name__, beta)
        if inspect.isfunction(value) and value.__name__ != "<lambda>":
            description = Description.of(keras.layers.Activation(value))
            return cls(value.__name__, None, description.fingerprint(), description)
        if not isinstance(value, keras.Layer):
            raise InputError(f"An activation is a name, a layer or a named function. Received: activation={value!r}")
        description = Description.of(value)
        description.config.pop("build_config", None)
        base = keras.Layer().get_config()
        settings = [f"{key}={item}" for key, item in value.get_config().items() if key not in base and _is_plain(item)]
        return cls(f"{type(value).__name__}({', '.join(settings)})", None, description.fingerprint(), description)

    @classmethod
    def _from_name(cls, text: str, beta: float) -> "Activation":
        written_name, has_beta, written_beta = text.partition(":")
        name = one_of("activation", written_name, dict.fromkeys([*_WITH_BETA, *_WITHOUT_BETA, *_KERAS_NAMES]))
        if name not in _WITH_BETA:
            if has_beta:
                raise InputError(f"Only nlrelu and nlrelu-trainable take a beta. Received: activation={text!r}")
            return cls(name)
        try:
            named_beta = float(written_beta) if has_beta else beta
        except ValueError:
            raise InputError(f"Write a beta as in 'nlrelu:0.7'. Received: activation={text!r}") from None
        return cls(name, positive_number("beta", named_beta))

    @property
    def label(self) -> str:
        return self.name if self.beta in (None, 1.0) else f"{self.name}:{self.beta:.10g}"

    def layer(self, name: str) -> keras.Layer:
        """A new layer that computes this activation."""
        if self.custom:
            config = {**self.custom.config, "config": {**self.custom.config["config"], "name": name}}
            return Description(config, self.custom.custom_objects).build()
        if self.name in _WITH_BETA:
            return _WITH_BETA[self.name](self.beta, name=name)
        return _WITHOUT_BETA.get(self.name, partial(keras.layers.Activation, self.name))(name=name)


def _is_plain(setting: Any) -> bool:
    return isinstance(setting, str | int | float)


def is_activation_layer(layer: Any) -> bool:
    return isinstance(layer, _ACTIVATION_LAYERS)


def is_rising(activation: Any) -> bool:
    """Whether a layer or function is known never to fall, the same way all over a channel."""
    kind = type(activation)
    if kind is keras.layers.Activation:
        return is_rising(activation.activation)
    if kind is keras.layers.ReLU:
        return activation.threshold == 0
    if kind is keras.layers.ELU:
        return activation.alpha >= 0
    return kind in (NLReLU, keras.layers.LeakyReLU) or activation in _RISING_FUNCTIONS
