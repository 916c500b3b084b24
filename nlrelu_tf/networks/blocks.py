"""The pieces that the networks share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
from keras import KerasTensor, layers

_scaled = partial(keras.initializers.VarianceScaling, 1.0)

# Pedamonti's Gaussians are whole, where Keras's namesakes are truncated.
INITIALIZERS: dict[str, Callable[[], keras.Initializer]] = {
    "glorot_uniform": keras.initializers.GlorotUniform,
    "glorot_normal": partial(_scaled, "fan_avg", "untruncated_normal"),
    "fan_in": partial(_scaled, "fan_in", "uniform"),
    "fan_out": partial(_scaled, "fan_out", "uniform"),
    "lecun_normal": partial(_scaled, "fan_in", "untruncated_normal"),
    "he_normal": keras.initializers.HeNormal,
}
INITIALIZER_ALIASES = {"xavier": "glorot_uniform", "msra": "he_normal"}


@dataclass(frozen=True)
class Blocks:
    """Makes named layers with one activation and one initialiser, so that no network knows which it holds."""

    make_activation: Callable[[str], keras.Layer]
    make_initializer: Callable[[], keras.Initializer]

    def activate(self, x: KerasTensor, name: str) -> KerasTensor:
        return self.make_activation(f"{name}_activation")(x)

    def conv(self, x: KerasTensor, filters: int, size: int, name: str, **options: Any) -> KerasTensor:
        initializer = self.make_initializer()
        return layers.Conv2D(filters, size, padding="same", kernel_initializer=initializer, name=name, **options)(x)

    def dense(self, x: KerasTensor, units: int, name: str) -> KerasTensor:
        return layers.Dense(units, kernel_initializer=self.make_initializer(), name=name)(x)

    def activated_conv(self, x: KerasTensor, filters: int, size: int, name: str) -> KerasTensor:
        return self.activate(self.conv(x, filters, size, name), name)

    def hidden_layers(self, x: KerasTensor, widths: tuple[int, ...], keep: float = 1.0) -> KerasTensor:
        """Flattens, then applies activated dense layers, each followed by dropout if `keep` is below 1."""
        x = layers.Flatten(name="flatten")(x)
        for number, units in enumerate(widths, 1):
            x = self.activate(self.dense(x, units, f"dense{number}"), f"dense{number}")
            if keep < 1:
                x = layers.Dropout(1 - keep, name=f"dropout{number}")(x)
        return x


def max_pool(x: KerasTensor, name: str, size: int = 2) -> KerasTensor:
    return layers.MaxPooling2D(size, strides=2, padding="same", name=name)(x)
