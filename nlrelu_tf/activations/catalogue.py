"""The activations that a study can compare, by name."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import keras

from nlrelu_tf.activations.custom import CustomActivation
from nlrelu_tf.activations.function import nlrelu
from nlrelu_tf.activations.kinds import ALIASES, is_keras_function, kind_of
from nlrelu_tf.activations.layer import NLReLU
from nlrelu_tf.activations.prelu import ChannelPReLU
from nlrelu_tf.errors import InputError, one_of, positive_number
from nlrelu_tf.internals.importing import import_object

ORIGINAL = "original"
_WITH_BETA: dict[str, Callable[..., keras.Layer]] = {
    "nlrelu": NLReLU,
    "nlrelu-trainable": partial(NLReLU, trainable_beta=True),
}
# The layer, and its parameter's default.
_WITH_PARAMETER: dict[str, tuple[Callable[..., keras.Layer], float]] = {
    "lrelu": (keras.layers.LeakyReLU, 0.01),
    "elu": (keras.layers.ELU, 1.0),
}
_PLAIN: dict[str, Callable[..., keras.Layer]] = {"relu": keras.layers.ReLU, "prelu": ChannelPReLU}
_KERAS_LEAK = 0.2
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
    """One activation, as a value. Two are equal if they compute the same, however they are labelled.

    Attributes:
        name: A name from the catalogue, that of the user's function or layer, or `original` for a model as written.
        beta: NLReLU's β.
        parameter: The slope of `lrelu` or the α of `elu`, unless it is the default.
        custom: The user's own function or layer.
        given_label: What the user called it.
    """

    name: str
    beta: float | None = None
    parameter: float | None = None
    custom: CustomActivation | None = field(default=None, repr=False)
    given_label: str | None = field(default=None, compare=False, repr=False)

    @classmethod
    def parse(cls, value: Any, beta: float = 1.0) -> "Activation":
        """From a name such as `"elu"` or `"nlrelu:0.7"`, `"module:function"`, a layer or a function.

        `"label=..."` or `(label, value)` gives it a label. `beta` serves a name without one.
        """
        if isinstance(value, Activation):
            return value
        if isinstance(value, str) and "=" in value:
            value = tuple(value.split("=", 1))
        if isinstance(value, tuple) and len(value) == 2:
            return replace(cls.parse(value[1], beta), given_label=_checked_label(value[0]))
        if isinstance(value, str):
            return cls._from_text(value.strip(), positive_number("beta", beta))
        if inspect.isclass(value) and issubclass(value, keras.Layer):
            return cls.parse(_layer_of(value), beta)
        if value is nlrelu or is_keras_function(value):
            return cls.parse(value.__name__, beta)
        if not callable(value) or inspect.isclass(value):
            raise InputError(f"An activation is a name, a layer or a function. Received: activation={value!r}")
        if _is_stock_activation(value) and (kind := kind_of(value)) and kind.spelling:
            return cls.parse(kind.spelling)
        custom = CustomActivation.of(value)
        return cls(custom.name, custom=custom)

    @classmethod
    def _from_text(cls, text: str, beta: float) -> "Activation":
        written_name, has_number, written_number = text.rpartition(":") if ":" in text else (text, "", "")
        names = dict.fromkeys([*_WITH_BETA, *_WITH_PARAMETER, *_PLAIN, *_KERAS_NAMES, ORIGINAL])
        if written_number.isidentifier() and written_name not in [*_WITH_BETA, *_WITH_PARAMETER]:
            return cls.parse(import_object(text), beta)
        name = one_of("activation", written_name, names)
        family = ALIASES.get(name, name)
        if has_number and family not in (*_WITH_BETA, *_WITH_PARAMETER):
            raise InputError(f"Only nlrelu, nlrelu-trainable, lrelu and elu take a number. Received: {text!r}")
        try:
            number = float(written_number) if has_number else None
        except ValueError:
            raise InputError(f"Write a number as in '{name}:0.7'. Received: activation={text!r}") from None
        if name in _WITH_BETA:
            return cls(name, positive_number("beta", beta if number is None else number))
        if number is None:
            return cls(family, parameter=_KERAS_LEAK if name == "leaky_relu" else None, given_label=name)
        if not 0 <= number < math.inf:
            raise InputError(f"The number of {name} must be finite, and 0 or more. Received: activation={text!r}")
        return cls(family, parameter=None if number == _WITH_PARAMETER[family][1] else number)

    @property
    def label(self) -> str:
        number = self.parameter if self.beta in (None, 1.0) else self.beta
        if self.given_label not in (None, self.name):
            return str(self.given_label)
        return self.name if number is None else f"{self.name}:{number:.10g}"

    @property
    def is_original(self) -> bool:
        """Whether it stands for whatever activations a model was written with."""
        return self.name == ORIGINAL and self.custom is None

    @property
    def identity(self) -> str | None:
        """What it computes, for a run's key. None if its graph doesn't show that."""
        return self.custom.fingerprint if self.custom else f"{self.name} {self.beta} {self.parameter}"

    @property
    def code_modules(self) -> frozenset[str]:
        """The names of the user's modules whose code it holds."""
        return self.custom.snapshot.code_modules if self.custom else frozenset()

    @property
    def function(self) -> Callable[..., Any] | None:
        """Keras's own function for it, if there is one."""
        is_plain = self.custom is None and self.parameter is None and self.name in _KERAS_NAMES
        return keras.activations.get(self.name) if is_plain else None

    def layer(self, name: str, dtype: Any = None) -> keras.Layer:
        """A new layer that computes this activation."""
        if self.is_original:
            raise InputError("'original' is a model as it was written, which only a study can take as an activation.")
        if self.custom:
            return self.custom.layer(name, dtype)
        if self.name in _WITH_BETA:
            return _WITH_BETA[self.name](self.beta, name=name, dtype=dtype)
        if self.name in _WITH_PARAMETER:
            make, default = _WITH_PARAMETER[self.name]
            return make(default if self.parameter is None else self.parameter, name=name, dtype=dtype)
        return _PLAIN.get(self.name, partial(keras.layers.Activation, self.name))(name=name, dtype=dtype)


def _checked_label(label: Any) -> str:
    if not isinstance(label, str) or not label.strip() or not label.isprintable():
        raise InputError(f"An activation's label must be a line of text, as in 'mine=module:f'. Received: {label!r}")
    return label.strip()


def _layer_of(layer_class: type) -> keras.Layer:
    try:
        return layer_class()
    except TypeError as error:
        raise InputError(f"{layer_class.__name__} needs arguments, so give an instance of it: {error}") from error


def _is_stock_activation(value: Any) -> bool:
    """Whether `value` is no more than its values, unlike a function of the user's, which may have its own gradient."""
    if type(value) is keras.layers.Activation:
        return value.activity_regularizer is None and _is_stock_activation(value.activation)
    if isinstance(value, keras.Layer):
        return type(value) in _ACTIVATION_LAYERS and value.activity_regularizer is None
    return inspect.isfunction(value) and value.__module__.partition(".")[0] in ("keras", "tensorflow", "nlrelu_tf")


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
