"""The papers' networks, by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import keras

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.errors import InputError, one_of, whole_number
from nlrelu_tf.internals.variables import unallocated
from nlrelu_tf.models.seeding import SeededModel
from nlrelu_tf.networks import alexnet, lenet, mlp, resnet, vgg
from nlrelu_tf.networks.blocks import INITIALIZER_ALIASES, INITIALIZERS, Blocks

_MNIST, _CIFAR = (28, 28, 1), (32, 32, 3)
_SMALLEST_IMAGE = 8


@dataclass(frozen=True)
class _Entry:
    features: Callable[..., keras.KerasTensor]
    input_shape: tuple[int, ...]
    learning_rate: float
    initializer: str = "glorot_uniform"
    options: dict[str, Any] = field(default_factory=dict)


NETWORKS = {
    **{name: _Entry(partial(lenet.features, variant=name), _MNIST, 1e-3) for name in lenet.VARIANTS},
    "alexnet": _Entry(alexnet.features, _MNIST, 1e-4),
    **{name: _Entry(partial(vgg.features, variant=name), _CIFAR, 1e-4) for name in vgg.VARIANTS},
    **{
        name: _Entry(
            partial(resnet.features, variant=name), _CIFAR, 1e-3, "he_normal", {"positions": "ABC", "stem": "7x7"}
        )
        for name in resnet.VARIANTS
    },
    "mlp": _Entry(mlp.features, _MNIST, 1e-3, options={"hidden_layers": 2}),
}
_OPTION_PARSERS: dict[str, Callable[[Any], Any]] = {
    "positions": resnet.parse_positions,
    "stem": lambda value: one_of("stem", value, resnet.STEMS),
    "hidden_layers": lambda value: whole_number("hidden_layers", value, high=mlp.MAX_HIDDEN_LAYERS),
}


def is_catalogue_name(network: Any) -> bool:
    """Whether `network` is a bare name, and no model, file or `module:function`."""
    return isinstance(network, str) and ":" not in network and not Path(network).suffix


@dataclass(frozen=True)
class CatalogueNetwork:
    """One of the papers' networks with all its options settled. Options that don't apply are None."""

    name: str
    initializer: str
    positions: str | None = None
    stem: str | None = None
    hidden_layers: int | None = None

    @classmethod
    def parse(cls, name: str, initializer: str | None = None, **options: Any) -> "CatalogueNetwork":
        name = one_of("network", name, NETWORKS)
        entry = NETWORKS[name]
        settled = dict(entry.options)
        for option, value in options.items():
            if value is None:
                continue
            if option not in settled:
                raise InputError(f"{option} doesn't apply to {name}. Received: {option}={value!r}")
            settled[option] = _OPTION_PARSERS[option](value)
        initializer = one_of("initializer", initializer or entry.initializer, [*INITIALIZERS, *INITIALIZER_ALIASES])
        return cls(name, INITIALIZER_ALIASES.get(initializer, initializer), **settled)

    @property
    def identity(self) -> str:
        return repr(self)

    @property
    def learning_rate(self) -> float:
        return NETWORKS[self.name].learning_rate

    @property
    def original(self) -> Activation:
        return Activation("relu")

    @property
    def notes(self) -> list[str]:
        return []

    @property
    def code_modules(self) -> frozenset[str]:
        return frozenset()

    def build(self, activation: Activation, seed: int, input_shape: tuple[int, ...], outputs: int) -> SeededModel:
        """A new model with `outputs` linear units: logits, or the values of a regression."""
        model = self.outline(activation, input_shape, outputs)
        studied = [layer for layer in model.layers if layer.name.endswith("_activation")]
        inside = {id(variable) for layer in studied for variable in layer.variables}
        return SeededModel(model, studied, seed, [v for v in model.variables if id(v) not in inside])

    def outline(self, activation: Activation, input_shape: tuple[int, ...], outputs: int) -> keras.Model:
        """The model, with variables that have no values yet."""
        if self.name != "mlp" and (len(input_shape) != 3 or min(input_shape[:2]) < _SMALLEST_IMAGE):
            raise InputError(
                f"{self.name} takes images of shape (height, width, channels), from 8×8 up; mlp takes any shape. "
                f"Received: input_shape={input_shape}"
            )
        entry = NETWORKS[self.name]
        blocks = Blocks((self.original if activation.is_original else activation).layer, INITIALIZERS[self.initializer])
        with unallocated():
            inputs = keras.Input(input_shape, name="input")
            x = entry.features(inputs, blocks, **{option: getattr(self, option) for option in entry.options})
            return keras.Model(inputs, blocks.dense(x, outputs, "logits"), name=self.name)


def build_model(
    name: str,
    activation: Any = "nlrelu",
    beta: float = 1.0,
    input_shape: Sequence[int] | None = None,
    num_classes: int = 10,
    seed: int = 0,
    *,
    positions: str | None = None,
    stem: str | None = None,
    hidden_layers: int | None = None,
    initializer: str | None = None,
) -> keras.Model:
    """Builds one of the papers' networks. It takes pixels in [0, 1] and returns logits.

    Args:
        name: `simplecnn`, `lenet5`, `lenet5-1998`, `alexnet`, `vgg11`, `vgg16`, `vgg19`, `resnet50`, `resnet101`,
            `resnet152`, `resnet200` or `mlp`.
        activation: A name such as `"relu"` or `"nlrelu:0.7"`, or a layer.
        beta: NLReLU's β, unless `activation` names one.
        input_shape: The shape of one example. By default CIFAR-10's for VGG and ResNet, and MNIST's for the rest.
        num_classes: The number of logits, or of values to predict in a regression.
        seed: One seed gives the same kernels and dropout masks, whatever the activation.
        positions: Where a ResNet has activations: some of `"ABC"` (the default), or `"none"`.
        stem: A ResNet's first layers: `"7x7"` with a max pool (the default), or `"3x3"` without.
        hidden_layers: The depth of `mlp`; 2 by default.
        initializer: `glorot_uniform` (or `xavier`), `he_normal` (or `msra`), `glorot_normal`, `lecun_normal`,
            `fan_in` or `fan_out`. By default the paper's.
    """
    network = CatalogueNetwork.parse(name, initializer, positions=positions, stem=stem, hidden_layers=hidden_layers)
    sizes = NETWORKS[network.name].input_shape if input_shape is None else input_shape
    shape = tuple(whole_number("input_shape", size) for size in sizes)
    outputs = whole_number("num_classes", num_classes)
    return network.build(Activation.parse(activation, beta), whole_number("seed", seed, low=0), shape, outputs).model
